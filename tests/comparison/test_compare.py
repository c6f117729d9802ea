import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import dpcli


def solve(name, folder, **changes):
    return dpcli.solve(
        f"{name}.yaml", {k.replace("__", "."): v for k, v in changes.items()}, output=folder, report=False
    )


def edited(folder, file, change):
    summary = json.loads(Path(folder, "summary.json").read_text())
    change(summary)
    Path(file).write_text(json.dumps(summary))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("a b", 0),
        ("a b --max-regression 9.9%", 1),
        ("a b --max-regression 10%", 0),
        ("a b --max-regression 0.99", 1),
        ("a b --max-regression 1.01", 0),
        ("b a --max-regression 0", 0),
        ("a a --max-regression 0% --max-slowdown 1", 0),
    ],
)
def test_thresholds_drive_the_exit_code(dp, line, code):
    solve("walk", "a")
    solve("walk", "b", parameters__price=1.1)
    outcome = dp(f"compare {line} --json")
    assert (outcome.code, outcome.json["passed"], len(outcome.json["failures"])) == (code, code == 0, code)
    assert ("different model" in outcome.err) == ("b" in line.split())
    assert [run["status"] for run in outcome.json["runs"]] == ["converged"] * 2


def test_under_a_measure_of_risk_runs_are_judged_by_their_value(workdir):
    runs = [
        dpcli.solve("cautious_reservoir", {"risk.weight": weight}, output=f"run{weight}", report=False)
        for weight in (0.5, 0.9)
    ]
    mild, wary = (run.summary["starts"][0]["value"] for run in runs)
    assert dpcli.compare(*runs).entries[1].regression == pytest.approx(wary - mild)


def test_less_reward_is_a_regression_on_shared_draws(dp):
    solve("coins", "a")
    other_seed = solve("coins", "b", solver__seed=5)
    solve("coins", "c", parameters__p=0.4)
    first, second = dp("compare a b --max-regression 0 --json").json["runs"]
    assert first["starts"][0]["simulated"] == second["starts"][0]["simulated"]
    assert second["simulation"] == first["simulation"] != other_seed.summary["simulation"]
    assert dp("compare a c --max-regression 10%").code == 1
    assert dp("compare c a --max-regression 0").code == 0
    shutil.copy("b/summary.json", "committed.json")
    assert dp("compare a committed.json --json").json["runs"][1]["regression"] == 0


def test_the_worst_start_counts(dp):
    solve("walk", "a", starts=[{"x": 1}, {"x": 4}])
    solve("walk", "b", starts=[{"x": 1}, {"x": 4}], cost__running="2")
    run = dp("compare a b --json").json["runs"][1]
    assert (run["regression"], run["relative_regression"]) == (1, 1)


def test_a_committed_summary_is_a_baseline(dp):
    solve("walk", "a")
    edited("a", "summary.json", lambda s: s.update(seconds=s["seconds"] | {"solve": 1e-8}, machine={"cpu": "other"}))
    shutil.rmtree("a")
    outcome = dp("compare summary.json walk.yaml --max-regression 1% --max-slowdown 2 --junit ci/junit.xml")
    assert outcome.code == 1
    assert "different machine" in outcome.err and "different model" not in outcome.err
    cases = ElementTree.parse("ci/junit.xml").findall(".//testcase")
    assert [(case.get("name"), case.find("failure") is not None) for case in cases] == [
        ("status", False),
        ("status", False),
        ("regression", False),
        ("slowdown", True),
    ]


def test_an_untrustworthy_run_outranks_a_failed_threshold(dp):
    outcome = dp("compare drift.yaml --vary solver.max_sweeps=10000,2 --max-regression 0 --json")
    assert (outcome.code, outcome.json["passed"]) == (3, False)
    assert "the status is limit" in outcome.json["failures"][0]


def test_methods_vary_and_repeats_multiply(dp):
    outcome = dp(
        "compare walk.yaml --methods value-iteration,policy-iteration --vary parameters.price=1,2 --repeats 2 --json"
    )
    runs = outcome.json["runs"]
    assert [run["method"] for run in runs] == ["value-iteration"] * 4 + ["policy-iteration"] * 4
    assert [run["starts"][0]["simulated"] for run in runs] == [10, 10, 20, 20] * 2
    assert [run["simulation"]["seed"] for run in runs] == [0, 1] * 4
    assert len({run["label"] for run in runs}) == len({run["run"] for run in runs}) == 8
    assert "over seeds" in dp("compare walk.yaml --repeats 2").out


def test_methods_drop_options_that_they_cannot_use(dp):
    outcome = dp("compare walk.yaml --set solver.candidates=2 --methods value-iteration,policy-iteration")
    assert outcome.code == 0
    assert "value-iteration cannot use" in outcome.err


def test_a_page_is_written_and_a_full_folder_refused(dp):
    line = "compare ridge.yaml --vary grid.x=21,41 -o page"
    assert dp(line).code == 0
    assert list(Path("page").glob("*.html")) and not Path("outputs").exists()
    assert dp(line).code == 2
    assert dp(f"{line} --force").code == 0
    assert dp("compare ridge.yaml --repeats 2 -o . --force").code == 2


def test_odd_names_stay_text_in_xml(dp):
    name = '<a>&"\x1b'
    solve("walk", name)
    outcome = dp("compare --junit junit.xml", name, name)
    assert "\x1b" not in outcome.out
    assert ElementTree.parse("junit.xml").find(".//testcase").get("classname") == '<a>&"?'


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a coins.yaml", "different starts"),
        ("walk.yaml --vary starts.0.x=3,4", "different starts"),
        ("a a --max-regression much", "--max-regression"),
        ("a a --max-regression nan", "--max-regression"),
        ("a a --max-slowdown 0", "--max-slowdown"),
        ("a --max-regression 1%", "baseline"),
        ("a a --repeats 2", "problem file"),
        ("walk.yaml --repeats 0", "--repeats"),
        ("walk.yaml --repeats 1000 --vary discount=0.5,0.9", "limit"),
        ("walk.yaml --vary discount", "KEY=v1,v2"),
        ("walk.yaml --methods value-iteration,lqr", "lqr needs"),
        ("a nowhere", "no such run"),
    ],
)
def test_bad_comparisons_solve_nothing(dp, line, words):
    solve("walk", "a")
    outcome = dp(f"compare {line} --json")
    assert (outcome.code, outcome.json["status"]) == (2, "invalid")
    assert words in outcome.err
    assert not Path("outputs").exists()
