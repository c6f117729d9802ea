"""Helper processes and MPI ranks, against one process."""

import json
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import psutil
import pytest
import yaml
from solving import start
from test_cuts import STORE, by_cuts
from test_lattice import SHOPS

import dpcli
from dpcli.iterate.method import Context
from dpcli.methods import driver
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
LONG = {"horizon": 24, "solver.method": "sddp", "solver.accuracy": 1e-6}


@pytest.fixture
def shared_at_once(monkeypatch):
    monkeypatch.setattr("dpcli.methods.sddp.SHARED_AFTER", 0)


def helpers():
    return [child for child in psutil.Process().children() if "dpcli.cuts.processes" in child.cmdline()]


@pytest.mark.usefixtures("shared_at_once")
@pytest.mark.parametrize(
    "changes", [{"horizon": 24}, pytest.param({"horizon": None, "period": 18}, marks=pytest.mark.slow)]
)
def test_the_number_of_processes_changes_nothing(changes):
    found = [by_cuts(STORE, changes, accuracy=0.01, context=Context(threads=k)) for k in (1, 3)]
    assert start(found[0]) == start(found[1])
    assert np.array_equal(found[0].solution.progress, found[1].solution.progress, equal_nan=True)
    assert not helpers()


@pytest.mark.usefixtures("shared_at_once")
def test_after_ctrl_c_the_checkpoint_has_the_helpers_cuts():
    seen = []

    def interrupt(snapshot, _):
        seen.append(snapshot)
        if len(seen) == 3:
            assert len(helpers()) == 1
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driver.solve(load_problem(yaml.safe_load(STORE), LONG), Context(threads=2), interrupt)
    assert not helpers()
    assert seen[-1].checkpoint().arrays["counts"][:, 0].sum() == seen[-1].states


@pytest.mark.usefixtures("shared_at_once")
def test_a_lost_helper_is_told():
    with pytest.raises(BadInput, match="a helper process has ended"):
        driver.solve(load_problem(yaml.safe_load(STORE), LONG), Context(threads=2), lambda *_: helpers()[0].kill())


@pytest.mark.slow
@pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec and mpi4py")
def test_two_ranks_get_the_bits_of_one_process(tmp_path):
    (file := tmp_path / "shops.yaml").write_text(SHOPS)
    changes = LONG | {"solver.max_sweeps": 17}
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    command = [MPIEXEC, "-n", "2", sys.executable, "-m", "dpcli", "solve", file, "-o", tmp_path / "job", *settings]
    done = subprocess.run([*command, "--no-report", "--json"], capture_output=True, text=True, timeout=120)
    summary = json.loads(done.stdout)
    alone = dpcli.solve(file, changes, output=tmp_path / "alone", report=False, threads=1)
    assert (summary["choices"]["ranks"], summary["choices"]["policy"]) == (2, "guide")
    assert summary["starts"] == alone.summary["starts"]
    with np.load(tmp_path / "job" / "cuts.npz") as shared, np.load(tmp_path / "alone" / "cuts.npz") as own:
        assert all(shared[name].tobytes() == own[name].tobytes() for name in own)
