"""Runs that each release saved, with the values and actions that it gave for them."""

import json
import shutil

import numpy as np
import pytest
from folders import DATA
from pytest import approx

import dpcli
from dpcli.methods.registry import SOLUTIONS

ANSWERS = {
    f"{file.parent.name}/{name}": known
    for file in sorted(DATA.glob("format_*/answers.json"))
    for name, known in json.loads(file.read_text()).items()
}


@pytest.mark.parametrize("name", ANSWERS)
def test_it_opens_with_the_same_values_and_actions(name):
    run, known = dpcli.load(DATA / name), ANSWERS[name]
    within = 1e-7  # another processor may round otherwise
    assert run.value(known["states"]) == approx(known["values"], rel=within)
    assert run.action(known["states"]) == approx(np.array(known["actions"]), rel=1e-4, abs=1e-6, nan_ok=True)
    assert len(run.history["sweep"]) == run.summary["sweeps"]
    assert name.startswith(f"format_{run.summary['format']}/")
    assert (run.summary["stopped_by"] is None) == (run.summary["format"] == 1)


def test_every_kind_is_here():
    assert {dpcli.load(DATA / name).solution.kind for name in ANSWERS} == set(SOLUTIONS)


@pytest.mark.parametrize("name", [name for name, known in ANSWERS.items() if "finished" in known])
def test_its_checkpoint_goes_on(name, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    before = dpcli.load(folder).history["residual"]
    run = dpcli.solve(
        DATA / name / "problem.yaml", {"solver.max_sweeps": None}, output=folder, resume=True, report=False
    )
    assert (run.status, run.summary["format"]) == ("converged", 2)
    assert np.array_equal(run.history["residual"][: len(before)], before)
    within = 0.05 if name.endswith("cut_trie") else 1e-3  # 300 states leave that much open
    assert run.summary["starts"][0]["value"] == approx(ANSWERS[name]["finished"], rel=within)


@pytest.mark.parametrize("name", ["format_1/grid_regulator", "format_1/trie", "format_1/lqr", "format_2/stages"])
def test_every_command_takes_it(name, dp):
    shutil.copytree(DATA / name, "run")
    for line in ("simulate run", "report run", "export run --to python -o policy.py", "compare run run"):
        assert dp(line).code == 0
    assert dpcli.load("run").value(ANSWERS[name]["states"]) == approx(ANSWERS[name]["values"], rel=1e-7)


def test_its_settings_are_still_guarded(tmp_path):
    file = shutil.copytree(DATA / "format_1/grid_regulator", tmp_path / "run") / "summary.json"
    file.write_text(file.read_text().replace('"rest count": 1', '"rest count": 9'))
    with pytest.raises(dpcli.BadInput, match="have been changed"):
        dpcli.load(file.parent).value([0, 0])
