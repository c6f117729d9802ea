import copy
import csv
import json
import runpy

import numpy as np
import pytest
import yaml
from scipy.linalg import solve_discrete_are

import dpcli
from dpcli.cli.app import run as dp
from dpcli.expr.graph import variable
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem
from dpcli.spec.points import read_states

LAKES = yaml.safe_load("""
name: lakes
parameters:
  rain: [[[0, 1], [2, 0]], [[1, 1], [0, 2]]]
  most: [2, 3]
functions:
  shortfall(d): max(d, 0)^2
system:
  states:
    water: {size: 2, range: [0, [4, 6]], edge: [forbid, clip]}
  actions:
    flow: {size: 2, range: [0, "min(most, water)"]}
  noise:
    inflow: {values: "rain[step % 2]", probabilities: [0.25, 0.75]}
  let:
    kept: water - flow
  next:
    water: kept + inflow
  constraints:
    - flow <= 2.5
cost:
  running: shortfall(4 - sum(flow))
horizon: 3
grid: {water: [5, 7], flow: [3, 4]}
starts:
  - {water: [1, 2]}
""")


def by_recursion(water, step):
    if step == 3:
        return 0
    rows = np.array(LAKES["parameters"]["rain"][step % 2])
    flows = map(np.array, np.ndindex(*np.minimum([2, 3], water) + 1))
    return min(
        max(4 - flow.sum(), 0) ** 2
        + np.dot([0.25, 0.75], [by_recursion(np.minimum(water - flow + row, [4, 6]), step + 1) for row in rows])
        for flow in flows
        if flow.max() <= 2.5
    )


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lakes") / "run"
    dpcli.solve(LAKES, output=folder)
    return folder


def printed(capsys, *words):
    assert dp([*map(str, words), "--json"]) == 0, capsys.readouterr()
    return json.loads(capsys.readouterr().out)


def test_a_vector_problem_has_the_value_of_a_plain_recursion(lakes):
    run = dpcli.load(lakes)
    assert run.problem.state_names == ("water[0]", "water[1]") and run.problem.action_names == ("flow[0]", "flow[1]")
    whole = dpcli.Model(LAKES, {"system.actions.flow.integer": True, "grid.flow": None}).solve()
    assert whole.value([1, 2]) == pytest.approx(by_recursion(np.array([1, 2]), 0))
    assert "water[1]" in (lakes / "report.html").read_text(encoding="utf-8")


def test_a_point_is_a_list_one_number_or_elements(lakes, capsys):
    points = ["water=[2,2]", "water=2", "water[1]=2,water[0]=2", "water=1,water[0]=2,water[1]=2"]
    answers = [printed(capsys, "query", lakes, "--at", point) for point in points]
    assert all(answer == answers[0] for answer in answers)
    assert dp(["query", str(lakes), "--at", "water=[1,2,3]"]) == 2
    assert "water has 2 elements" in capsys.readouterr().err


def test_paths_show_the_elements_and_replay(lakes, tmp_path, capsys):
    first = printed(capsys, "simulate", lakes, "--episodes", 1, "--csv", tmp_path / "paths.csv")
    with (tmp_path / "paths.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    names = [f"{name}[{i}]" for name in ("water", "flow", "inflow", "kept") for i in (0, 1)]
    assert list(rows[0]) == ["start", "episode", "step", "time", *names, "cost"]
    for step, row in enumerate(rows[:3]):
        assert [float(row["inflow[0]"]), float(row["inflow[1]"])] in LAKES["parameters"]["rain"][step % 2]
    again = printed(capsys, "simulate", lakes, "--noise", tmp_path / "paths.csv", "--seed", 5)
    assert again["trajectories"][0]["cost"] == first["trajectories"][0]["cost"]


def test_states_are_read_from_a_file_by_their_names(lakes, tmp_path):
    (tmp_path / "states.csv").write_text("Water[1];water[0]\n5;1\n0;3\n")
    assert read_states(dpcli.load(lakes).problem, tmp_path / "states.csv").tolist() == [[1, 5], [3, 0]]


def test_rows_that_are_not_listed_replay_too(lakes):
    paths = dpcli.load(lakes).simulate(noise={"inflow": [[0.5, 0.25]] * 3}, actions={"flow": 0}).paths
    assert paths["water[0]"].ravel().tolist() == [1, 1.5, 2, 2.5] and paths["water[1]"].ravel()[-1] == 2.75


def test_written_actions_and_their_violations(lakes, capsys):
    run = dpcli.load(lakes)
    own, halved = (run.simulate(episodes=1, actions=given).paths for given in (None, {"flow": "policy_flow / 2"}))
    assert halved["flow[1]"][0, 0, 0] == own["flow[1]"][0, 0, 0] / 2 > 0
    dp(["simulate", str(lakes), "--from", "water=4", "--action", "flow=[0, 3]", "--episodes", "1", "--json"])
    violation = json.loads(capsys.readouterr().out)["trajectories"][0]["violation"]
    assert (violation["constraint"], violation["by"]) == ("flow <= 2.5", 0.5)
    broken = run.simulate([[4, 4]], episodes=1, actions={"flow[0]": "water[0]"}).trajectories[0]["violation"]
    assert broken["constraint"].startswith("flow[0] in")


def test_exports_keep_the_names(lakes, tmp_path):
    for to, suffix in (("csv", "csv"), ("npz", "npz"), ("python", "py"), ("c", "c")):
        dpcli.export(lakes, to, tmp_path / f"policy.{suffix}")
    assert (tmp_path / "policy.csv").read_text().startswith("step,water[0],water[1],value,flow[0],flow[1]\n")
    assert len(np.load(tmp_path / "policy.npz")["axis_water[1]"]) == 7
    assert runpy.run_path(tmp_path / "policy.py")["STATES"] == ("water[0]", "water[1]")
    assert "u[1]  flow[1]" in (tmp_path / "policy.c").read_text()


def test_elements_can_be_set():
    changes = {"grid.water[1]": 13, "starts.0.water[0]": 3, "parameters.most[1]": 1, "system.next.water[0]": 0}
    problem = load_problem(LAKES, changes)
    assert [problem.grid[name].count for name in problem.state_names] == [5, 13]
    assert problem.starts.tolist() == [[3, 2]] and problem.actions[1].high.args[0].data == 1
    assert problem.next["water[0]"].is_constant and problem.next["water[1]"].names


def test_each_element_of_a_condition_is_a_constraint_or_a_charge():
    soft = {"holds": "water >= [1, 2]", "price": [10, 100]}
    problem = load_problem(LAKES, {"system.constraints": ["[water[0], flow[0]] <= 3", soft]})
    assert [constraint.names for constraint in problem.constraints] == [{"water[0]"}, {"flow[0]"}]
    assert dpcli.expr.graph.evaluate([problem.per_step], {"water[0]": 0.5, "water[1]": 0})[0] == 205


def test_a_stop_needs_every_element():
    when = load_problem(LAKES, {"cost.stop": {"when": "water < 1"}}).stops[0].when
    assert dpcli.expr.graph.evaluate([when], {"water[0]": 0, "water[1]": np.array([0, 2])})[0].tolist() == [1, 0]


def test_other_kinds_of_variable_are_vectors_too():
    changes = {
        "system.actions.gate": {"size": 2, "values": ["shut", "open"]},
        "system.disturbances.leak": {"size": 2, "range": [0, [0.1, 0.2]]},
        "system.noise.gust": {"distribution": "normal", "std": [1, 2]},
        "system.noise.coin": {"size": 2, "values": [0, 1]},
        "system.let.kept": "water - flow * (gate == open) - leak",
    }
    problem = load_problem(LAKES, changes)
    assert problem.noise_names == ("leak[0]", "leak[1]", "inflow.row", "gust[0]", "gust[1]", "coin[0]", "coin[1]")
    assert problem.noises[4].parameters["std"].data == 2 and problem.actions[3].words == ("shut", "open")
    assert problem.next["water[1]"].names == {"water[1]", "flow[1]", "gate[1]", "leak[1]", "inflow.row", "step"}


def test_a_vector_disturbance_is_opposed_written_and_left_out_of_a_history():
    changes = {"system.disturbances.leak": {"size": 2, "values": [0, 1]}, "system.let.kept": "water - flow + leak"}
    run = dpcli.Model(LAKES, changes | {"system.actions.flow.integer": True, "grid.flow": None}).solve()
    assert run.value([1, 2]) == pytest.approx(by_recursion(np.array([1, 2]), 0))  # more water never harms
    paths = run.simulate(actions={"flow": 0, "leak": "[0, 1]"}, noise={"inflow": [[1, 0]] * 3}).paths
    assert (paths["water[0]"].ravel()[-1], paths["water[1]"].ravel()[-1]) == (4, 5)


def test_a_heading_that_yaml_splits_is_shown_quoted(tmp_path):
    (tmp_path / "p.yaml").write_text("functions: {f(a, b): a + b}")
    with pytest.raises(BadInput, match=r'quote it: "f\(a, b\)"$'):
        load_problem(tmp_path / "p.yaml")


def test_many_states_with_correlated_noise_under_lqr():
    generator, size = np.random.default_rng(0), 12
    a, b, root = (generator.normal(size=(size, columns)) / 4 for columns in (size, 3, size))
    covariance = root @ root.T
    problem = {
        "parameters": {"A": a, "B": b},
        "system": {
            "states": {"x": {"size": "len(A)", "range": [-100, 100], "edge": "extend"}},
            "actions": {"u": {"size": 3, "range": [-1000, 1000]}},
            "noise": {"w": {"distribution": "normal", "covariance": covariance}},
            "next": {"x": "A @ x + B @ u + w"},
        },
        "cost": {"running": "x @ x + sum(u^2)"},
        "discount": 0.9,
        "solver": {"method": "lqr"},
        "starts": [{"x": 1}],
    }
    form = solve_discrete_are(0.9**0.5 * a, 0.9**0.5 * b, np.eye(size), np.eye(3))
    expected = form.sum() + 9 * np.trace(form @ covariance)
    assert dpcli.Model(problem).solve().value(np.ones(size)) == pytest.approx(expected, rel=1e-8)


def test_a_table_goes_before_a_built_in_function():
    table = {"at": [0, 1], "values": [0, 7]}
    assert load_problem(LAKES, {"parameters.erf": table, "cost.running": "erf(1)"}).running.data == 7


def test_an_argument_hides_a_name_only_inside_its_function():
    changes = {"functions": {"f(kept)": "g(1) * kept", "g(x)": "x * flow[0]"}, "system.let.kept": "water - f(1)"}
    assert load_problem(LAKES, changes | {"cost.running": "f(1)"}).running is variable("flow[0]")


@pytest.mark.parametrize(
    ("changes", "mention"),
    [
        ({"system.next.water": "[1, 2, 3]"}, "water has 2 elements.*a list of 3"),
        ({"system.next": {"water[0]": 1}}, r"water\[1\] stands in neither"),
        ({"system.next": None}, "water stands in neither"),
        ({"system.next.water[2]": 1}, "is not a state"),
        ({"system.actions.flow.range.1": [1, 2, 3]}, "flow has 2 elements.*a list of 3"),
        ({"system.states.water.range.0": [0, 7]}, r"water\[1\].range.*must be below"),
        ({"system.states.water.size": 0}, "at least 1"),
        ({"system.states.water.size": 10**9}, "at most 2,000"),
        ({"system.states.water.size": "len(water)"}, "itself"),
        ({"cost.running": "flow^2"}, r"a list of 2 where a number is needed.*sum"),
        ({"starts.0.water": [1]}, "water has 2 elements"),
        ({"starts.0.water": [1, -1]}, r"water\[1\] = -1 is outside"),
        ({"grid.water[2]": 5}, r"water\[0\] to water\[1\]"),
        ({"grid.water": [0, 2, 4]}, "water has 2 elements"),
        ({"system.noise.inflow.values": "rain"}, "shape 2 x 2 x 2"),
        ({"system.noise.inflow.values": "rain[step]", "system.next.water": "kept"}, "index 2 when step is 2"),
        ({"system.constraints": [{"holds": "water > 1", "price": [1, 2, 3]}]}, "3 prices.*2 elements"),
        ({"functions.shortfall(d)": "shortfall(d - 1)"}, "itself"),
        ({"functions.shortfall(d)": "dd^2"}, r"functions.shortfall\(d\).*unknown name 'dd'"),
        ({"functions.f": "1"}, "named with its arguments"),
        ({"functions.sin(x)": "x"}, "built-in"),
        ({"functions.most(x)": "x"}, "defined twice"),
    ],
)
def test_one_fault_gives_one_message(changes, mention):
    with pytest.raises(BadInput, match=mention) as caught:
        load_problem(LAKES, changes)
    assert len(caught.value.faults) == 1, caught.value


def test_the_fault_of_an_element_has_the_line_of_its_vector(tmp_path):
    problem = copy.deepcopy(LAKES)
    problem["system"]["states"]["water"]["range"][0] = [0, 7]
    (tmp_path / "p.yaml").write_text(text := yaml.safe_dump(problem, sort_keys=False))
    with pytest.raises(BadInput) as caught:
        load_problem(tmp_path / "p.yaml")
    assert text.splitlines()[caught.value.faults[0].line - 1].strip() == "water:"


def test_functions_cannot_unfold_without_end(monkeypatch):
    monkeypatch.setattr("dpcli.spec.limits.OPERATIONS", 10_000)
    functions = {f"f{i + 1}(x)": f"f{i}(x) + f{i}(x + 1)" for i in range(40)} | {"f0(x)": "x"}
    with pytest.raises(BadInput, match="more than 10,000 operations"):
        load_problem(LAKES, {"functions": functions, "cost.running": "f40(1)"})
