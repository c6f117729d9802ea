import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pydantic
import pytest
import typer

import dpcli
from dpcli.cli import app
from dpcli.cli.options import METHOD_NAMES
from dpcli.methods.registry import METHODS
from dpcli.spec.load import load_problem
from dpcli.spec.schema import ProblemFile


def solved(dp, name, *more):
    outcome = dp(f"solve {name}.yaml --no-report --json", *more)
    assert outcome.code == 0, outcome.out
    return outcome.json


def rows_of(file):
    with open(file, newline="") as stream:
        return list(csv.DictReader(stream))


def test_solve_gives_the_solve_object(dp):
    result = solved(dp, "walk")
    assert {"method", "device", "states", "sweeps", "residual", "warnings"} <= result.keys()
    assert (result["status"], Path(result["run"])) == ("converged", Path("outputs/walk/1"))
    assert result["seconds"]["total"] >= result["seconds"]["compile"] + result["seconds"]["solve"]
    start = result["starts"][0]
    assert (start["state"], start["action"], start["simulated"]) == ({"x": 4}, {"u": -1}, 10)
    assert start["value"] == pytest.approx(10, rel=1e-4)
    assert json.loads(Path("outputs/walk/1/summary.json").read_text()) == result


def test_solve_tells_a_person_the_result_and_writes_the_report(dp):
    outcome = dp("solve coins.yaml --set parameters.p=0.25")
    assert outcome.code == 0
    assert all(text in outcome.out for text in ("coins: converged", "simulated reward", "move=toss", " 11 "))
    assert outcome.err == ""
    page = Path("outputs/coins/1/report.html")
    page.unlink()
    assert Path(dp("report outputs/coins").out.strip()).samefile(page)


def test_a_run_that_hits_its_limit_is_saved_and_flagged_when_used(dp):
    outcome = dp("solve drift.yaml --no-report --json --set solver.max_sweeps=3")
    assert (outcome.code, outcome.json["status"], outcome.json["sweeps"]) == (3, "limit", 3)
    assert "ended as limit" in dp("query outputs/drift --at x=3").err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve", "SPEC"),
        ("solv walk.yaml", "solve"),
        ("solve walk.yaml --frce", "--force"),
        ("solve nowhere.yaml", "nowhere.yaml"),
        ("solve walk.yaml --threads 0", "--threads"),
        ("solve walk.yaml --device tpu", "cpu"),
        ("solve walk.yaml --method value-iteraton", "value-iteration"),
        ("solve walk.yaml --set horizon", "KEY=VALUE"),
        ("solve walk.yaml --from-run nowhere", "no such run"),
        ("solve walk.yaml -o walk.yaml", "is a file"),
        ("solve walk.yaml -o walk.yaml/inside", "directory"),
        ("simulate walk.yaml", "folder"),
        ("simulate .", "no run"),
        ("query nowhere", "--at"),
        ("check nowhere.yaml", "nowhere.yaml"),
        ("examples pendulim", "pendulum"),
    ],
)
def test_bad_usage_is_strict_json_and_leaves_nothing(dp, line, words):
    outcome = dp(f"{line} --json")
    assert (outcome.code, outcome.json["status"]) == (2, "invalid")
    assert outcome.json["errors"][0].keys() == {"file", "line", "message"}
    assert words in outcome.err
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("query walk --at y=1", "not one of x"),
        ("query walk --at x=1.5", "whole number"),
        ("query walk --at x=1 --action u=0.5", "not a value"),
        ("query walk --at x=1 --step -1", "out of range"),
        ("query walk --at x=1 --policy best", "nearest"),
        ("query walk --states nowhere.csv", "nowhere.csv"),
        ("simulate walk --steps -1", "steps"),
        ("simulate walk --episodes 0", "episodes"),
        ("simulate walk --episodes 1000000000000", "episodes"),
        ("simulate walk --seed -1", "seed"),
        ("simulate walk --action v=1", "not an action"),
        ("simulate walk --action u", "NAME=EXPRESSION"),
        ("simulate walk --action u=y", "y"),
        ("simulate walk --set parameters.prize=2", "price"),
        ("simulate walk --set solver.seed=2", "plant"),
        ("simulate walk --noise walk.yaml", "no noise"),
        ("simulate walk --csv outputs/walk/1/history.csv", "part of the run"),
    ],
)
def test_bad_questions_about_a_run(dp, line, words):
    solved(dp, "walk")
    outcome = dp(f"{line} --json")
    assert outcome.code == 2
    assert words in outcome.err


def test_query_gives_values_actions_and_q(dp):
    solved(dp, "walk")
    points = dp("query outputs/walk --at x=3 --at x=2*3 --action u=1 --json").json["points"]
    assert [point["state"] for point in points] == [{"x": 3}, {"x": 6}]
    assert [point["action"] for point in points] == [{"u": -1}] * 2
    assert [point["value"] for point in points] == pytest.approx([6, 21], rel=1e-4)
    assert [point["q"] for point in points] == pytest.approx([3 + 10, 6 + 28], rel=1e-4)
    Path("states.csv").write_text("Some states\n\nnote;X\na;3\nb;6,0\n")
    assert dp("query outputs/walk --states states.csv --action u=1 --json").json["points"] == points


def test_query_follows_the_step_and_the_sign(dp):
    solved(dp, "coins")
    for step, value in ((0, 32), (3, 15.5), (4, 10)):
        (point,) = dp(f"query outputs/coins --at heads=1 --step {step} --json").json["points"]
        assert point["value"] == pytest.approx(value - (10 / 16 if step == 0 else 0), rel=1e-5)
        assert point["action"] == {"move": None if step == 4 else 0}
    assert dp("query outputs/coins --at heads=1 --step 5").code == 2
    assert "toss" in dp("query outputs/coins --at heads=1 --action move=tip").out


def test_an_infeasible_state_has_no_value_and_its_path_is_a_violation(dp):
    solved(dp, "ridge")
    assert dp("query ridge --at x=0.9 --json").json["points"] == [
        {"state": {"x": 0.9}, "value": None, "action": {"u": None}}
    ]
    (path,) = dp("simulate ridge --from x=0.9 --json").json["trajectories"]
    assert (path["ended"], path["cost"]) == ("violation", None)


def test_simulate_changes_the_plant_or_the_policy(dp):
    solved(dp, "walk")

    def path(options):
        (entry,) = dp(f"simulate outputs/walk --json {options}").json["trajectories"]
        return entry["cost"], entry["steps"], entry["final"]["x"], entry["ended"]

    assert path("") == (10, 4, 0, "stop")
    assert path("--from x=6 --steps 2") == (11, 2, 4, "steps")
    assert path("--set parameters.stride=2") == (6, 2, 0, "stop")
    assert path("--set parameters.stride=-1 --steps 3") == (15, 3, 7, "steps")
    assert path("--set horizon=2") == (7, 2, 2, "horizon")
    assert path("--action u=x<6 --steps 4") == (21, 4, 6, "steps")
    assert path("--action u=-0.5")[::3] == (None, "violation")


def test_simulate_writes_every_step(dp):
    solved(dp, "walk")
    dp("simulate walk --from x=2 --from x=0 --csv paths/all.csv")
    assert Path("paths/all.csv").read_text().splitlines() == [
        "start,episode,step,time,x,u,toll,cost",
        "0,0,0,0.0,2.0,-1.0,2.0,2.0",
        "0,0,1,1.0,1.0,-1.0,1.0,1.0",
        "0,0,2,2.0,0.0,,0.0,",
        "1,0,0,0.0,0.0,,0.0,0.0",
    ]


def test_the_csv_shows_the_action_that_stops_the_run(dp):
    stop = "cost.stop=[{when: u == 1, value: 2.5}]"
    solved(dp, "walk", "--set", stop)
    assert dp("simulate walk --csv path.csv --json").json["trajectories"][0]["cost"] == 2.5
    assert [(row["x"], row["u"], row["cost"]) for row in rows_of("path.csv")] == [("4.0", "1.0", "2.5")]


def test_simulate_under_noise_matches_the_binomial_law(dp):
    start = solved(dp, "coins")["starts"][0]
    assert start["simulated"] == pytest.approx(22)
    (entry,) = dp("simulate coins --episodes 10000 --seed 1 --json").json["trajectories"]
    assert entry["cost_error"] == pytest.approx(11 / 100, rel=0.05)
    assert entry["cost"] == pytest.approx(22, abs=4 * entry["cost_error"])
    assert entry["quantiles"] == {"0.05": 0, "0.25": 11, "0.5": 22, "0.75": 33, "0.95": 44}
    assert (entry["violation_rate"], entry["endings"]) == (0, {"horizon": 10000})
    limited = dp("simulate coins --episodes 10000 --json --set", "system.constraints=[heads < 4]")
    assert limited.json["trajectories"][0]["violation_rate"] == pytest.approx(1 / 16, abs=0.01)


def test_simulate_replays_a_history_and_its_own_csv(dp):
    solved(dp, "coins")
    Path("w.csv").write_text("day,w\n1,1\n2,0\n3,1\n4,1\n")
    first = dp("simulate coins --noise w.csv --csv path.csv --json").json
    assert (first["trajectories"][0]["cost"], first["trajectories"][0]["ended"]) == (33, "horizon")
    assert [float(row["cost"]) for row in rows_of("path.csv")] == [1, 0, 1, 1, 30]
    assert dp("simulate coins --noise path.csv --json").json == first
    assert dp("simulate coins --noise w.csv --action move=tip --json").json["trajectories"][0]["cost"] == 29
    assert dp("simulate coins --noise w.csv --csv w.csv").code == 2
    Path("w.csv").write_text("w\n1\n")
    assert "ends after 1 of 4" in dp("simulate coins --noise w.csv").err


def test_refine_reaches_the_optimum_from_a_poor_policy(dp):
    Path("push.yaml").write_text(
        "system: {states: {x: {range: [-2, 2]}}, actions: {u: {range: [-2, 2]}}, next: {x: x + u}}\n"
        "cost: {running: u^2, terminal: x^2}\nhorizon: 3\nstarts: [{x: 1}]\nsolver: {method: lqr}\n"
    )
    solved(dp, "push")
    (entry,) = dp("simulate push --action u=0 --refine --csv path.csv --json").json["trajectories"]
    assert (entry["cost"], entry["refined_cost"]) == pytest.approx((1, 0.25), rel=1e-5)
    assert [float(row["x"]) for row in rows_of("path.csv")] == pytest.approx([1, 0.75, 0.5, 0.25], abs=1e-3)


def test_a_plant_that_is_not_a_number_exits_with_3(dp):
    solved(dp, "walk")
    outcome = dp("simulate walk --json --set cost.running=sqrt(x-3)")
    assert (outcome.code, outcome.json["status"]) == (3, "not-a-number")
    assert "sqrt(x-3)" in outcome.err


def test_check_says_whether_running_is_a_rate(dp):
    assert "running is per step" in dp("check walk.yaml").out
    found = dp("check pendulum --set grid.theta=50 --set grid.omega=61 --method value-iteration --json").json
    assert (found["running"], found["states"]) == ("rate", 50 * 61)
    assert found["memory_bytes"] > 50 * 61 * 4
    assert not Path("outputs").exists()


def test_text_from_a_file_cannot_steer_the_terminal(dp):
    outcome = dp("check walk.yaml --set", r'description="red \e[31m [bold]"')
    assert r"red \x1b[31m [bold]" in outcome.out


def test_examples_are_listed_printed_and_copied_without_overwriting(dp):
    names = [entry["name"] for entry in dp("examples --json").json["examples"]]
    assert {"pendulum", "inventory"} <= set(names)
    assert dp("examples -o mine").code == dp("examples -o mine").code == 0
    assert dp("examples pendulum").out == Path("mine/pendulum.yaml").read_text()
    for name in names:
        assert load_problem(f"mine/{name}.yaml").description
    Path("mine/pendulum.yaml").write_text("my work")
    assert dp("examples pendulum -o mine").code == 2
    assert Path("mine/pendulum.yaml").read_text() == "my work"


def test_schema_version_and_bare_command(dp):
    assert "system" in dp("schema").json["properties"]
    assert dp("--version").out == f"dp {dpcli.__version__}\n"
    assert "simulate" in dp("").out


def test_help_and_import_load_nothing_heavy():
    code = (
        "import sys, dpcli; from dpcli.cli.app import run; run(['--help']);"
        "sys.exit(str({'numpy', 'pydantic', 'llvmlite', 'rich', 'yaml'} & set(sys.modules) or '') or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_typer_reads_the_command_line_and_pydantic_the_file(dp, monkeypatch):
    assert isinstance(app.application(), typer.Typer) and issubclass(ProblemFile, pydantic.BaseModel)
    assert dp("schema").json["$defs"].keys() == ProblemFile.model_json_schema()["$defs"].keys()
    with pytest.raises(pydantic.ValidationError):
        ProblemFile.model_validate({"system": {"integrator": "leapfrog"}})
    command, validate = Mock(wraps=typer.main.get_command), Mock(wraps=ProblemFile.model_validate)
    monkeypatch.setattr(typer.main, "get_command", command)
    monkeypatch.setattr(ProblemFile, "model_validate", validate)
    assert dp("check walk.yaml").code == 0 and command.called and validate.called


def test_the_shell_completes_methods():
    assert METHOD_NAMES.split() == list(METHODS)
    asked = {"_DP_COMPLETE": "complete_bash", "COMP_WORDS": "dp solve x --method random", "COMP_CWORD": "4"}
    done = subprocess.run([sys.executable, "-m", "dpcli"], env=os.environ | asked, capture_output=True, text=True)
    assert done.stdout.split() == ["random-actions", "random-states"]


@pytest.mark.parametrize(
    ("name", "line", "text", "words"),
    [
        ("walk", "query walk --states", "States\nx\n1\n\ninf\n", "x is infinite"),
        ("walk", "query walk --states", "States\nx\n1\n\n2.5\n", "x = 2.5 is not a whole number"),
        ("coins", "simulate coins --noise", "w\n1\n0\n1\n-inf\n", "w is infinite"),
    ],
)
def test_a_bad_cell_is_refused_with_its_line(dp, name, line, text, words):
    solved(dp, name)
    Path("a.csv").write_text(text)
    (error,) = dp(f"{line} a.csv --json").json["errors"]
    assert (error["file"], error["line"]) == ("a.csv", 5) and words in error["message"]


def test_a_data_file_holds_inf_as_a_limit_but_not_as_a_move(dp):
    Path("a.csv").write_text("day,most\n0,1\n1,inf\n2,1\n3,1\n")
    check = ("check coins.yaml --set", "parameters.most={file: a.csv, column: most}", "--set")
    assert dp(*check, "system.next.heads=min(heads + w, most[step])").code == 0
    assert "most[1] is infinite" in dp(*check, "system.next.heads=heads + w * most[step]").err
    assert "most[1] is infinite" in dp(*check, "reward.running=most[step] * w - 1").err
    assert dp(*check, "reward.running=w - 2 * most[step]").code == 0


def test_a_long_query_is_one_object_or_one_table(dp):
    solved(dp, "ridge")
    states = [0.1, 0.9] * 20_000
    Path("a.csv").write_text("\n".join(map(str, ["x", *states])))
    points = dp("query ridge --states a.csv --action u=0 --json").json["points"]
    assert [point["state"]["x"] for point in points] == states
    assert points[-2] == points[0] and points[0]["q"] == pytest.approx(2, rel=1e-3)
    assert points[-1] == {"state": {"x": 0.9}, "value": None, "q": None, "action": {"u": None}}
    lines = dp("query ridge --states a.csv").out.splitlines()
    assert len(lines) == 40_001 and len(set(lines)) == 3 and lines[-1].split() == ["0.9", "inf", "-"]
    with pytest.raises(dpcli.BadInput, match="row 40001: x = 2 is outside"):
        dpcli.load("ridge").value([[x] for x in [*states, 2]])


def test_the_csv_of_many_episodes_holds_each_path(dp):
    solved(dp, "coins")
    simulation = dpcli.load("coins").simulate([[0], [1]], episodes=2000, record=True)
    simulation.write_csv("a.csv")
    rows = rows_of("a.csv")
    assert len(rows) == 2 * 2000 * 5 and {(row["start"], row["episode"]) for row in rows[-5:]} == {("1", "1999")}
    assert [float(row["cost"]) for row in rows[-5:]] == simulation.path(1, 1999)["cost"].tolist()
    assert sum(float(row["cost"]) for row in rows) == simulation.costs.sum()


def test_a_bare_name_means_the_file_here_before_the_example(dp):
    Path("pendulum.yaml").write_text(Path("walk.yaml").read_text())
    assert list(dp("check pendulum --json").json["variables"]["states"]) == ["x"]


def test_a_history_may_hold_the_words_of_a_noise(dp):
    solved(dp, "coins", "--set", "system.noise.w.values=[tail, head]")
    Path("a.csv").write_text("w\nhead\nTail\nhead\n1\n")
    assert dp("simulate coins --noise a.csv --json").json["trajectories"][0]["cost"] == 33


def test_a_forced_stop_takes_the_best_of_every_integer_action(dp):
    stop = ("--set", "cost.stop.0.value=abs(u - 7)", "--set", "system.actions.u={range: [-1, 60], integer: true}")
    assert solved(dp, "walk", *stop)["starts"][0]["simulated"] == 10
