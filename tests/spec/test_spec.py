import copy
import json
import math

import numpy as np
import pytest
import yaml
from folders import ROOT

from dpcli.expr.graph import evaluate
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem, parse_assignment, reload, save_problem
from dpcli.spec.points import checked_states, parse_expression, parse_point
from dpcli.spec.problem import OUTCOME
from dpcli.spec.schema import json_schema

EXAMPLES = sorted((ROOT / "problems").glob("*.yaml"))
CASES = yaml.safe_load((ROOT / "tests/data/edge_cases.yaml").read_text(encoding="utf-8"))
BASE = {
    "parameters": {"gain": 2, "price": [1, 5, 2]},
    "system": {
        "states": {"x": {"range": [0, 4]}},
        "actions": {"u": {"range": [-1, 1]}},
        "next": {"x": "x + u"},
    },
    "cost": {"running": "gain * x^2"},
}
NORMAL = {"system.noise.w": {"distribution": "normal", "std": 1}}
WORDS = {"system.states.m": {"values": ["new", "worn"]}, "system.next.m": "worn"}
CHAIN = {"system.states.z": {"values": [1, 2], "transition": [[0.5, 0.5], [0.333, 0.666]]}}


def number(node, **values):
    return evaluate([node], values)[0]


def fingerprint(problem):
    rng = np.random.default_rng(0)
    names = (*problem.state_names, *problem.action_names, *problem.noise_names, "step", "time")
    values = {name: rng.integers(0, 2, 8) for name in names}
    results = evaluate([formula.node for formula in problem.formulas], values)
    return repr((problem.name, problem.description, problem.states, problem.grid, problem.starts, results))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_load_and_survive_saving(path, tmp_path):
    problem = load_problem(path)
    save_problem(problem, tmp_path)
    assert fingerprint(load_problem(tmp_path / "problem.yaml")) == fingerprint(problem)


@pytest.mark.parametrize("case", [c for c in CASES if c["name"] != "grid_too_large"], ids=lambda case: case["name"])
def test_edge_case(case, tmp_path):
    path = tmp_path / "case.yaml"
    path.write_text(case["spec"])
    if case["exit"] != 2:
        assert load_problem(path).starts.shape == (1, 1)
        return
    with pytest.raises(BadInput) as caught:
        load_problem(path)
    (fault,) = caught.value.faults
    assert (fault.file, fault.line) == (str(path), case.get("line", fault.line))
    assert all(word in fault.message for word in case.get("mentions", []))


@pytest.mark.parametrize(
    ("changes", "mention"),
    [
        ({"cost.running": "gian * x"}, "did you mean 'gain'"),
        ({"cost.running": "step"}, "horizon or a period"),
        ({"cost.terminal": "x"}, "needs a horizon"),
        ({"cost.terminal": "u", "horizon": 2}, r"u \(an action\)"),
        ({"cost": None}, "needs a cost"),
        ({"reward.running": 1}, "not both"),
        ({"parameters.x": 1}, "defined twice"),
        ({"parameters.gian": 1}, "no such parameter; did you mean 'gain'"),
        ({"parameters.gain": "x"}, "cannot depend on x"),
        ({"parameters.price": [[1, 2], [3]]}, "differs in length"),
        ({"system.let.pi": 3}, "built in"),
        ({"system.let.top": "u + 1", "system.actions.u.range.1": "top"}, r"u \(an action\)"),
        ({**NORMAL, "system.noise.w.mean": "w"}, "in terms of itself"),
        ({**NORMAL, "system.noise.v": {"distribution": "poisson", "mean": "w"}}, r"w \(a noise\)"),
        ({**NORMAL, "system.noise.w.std": -1}, "negative"),
        ({**NORMAL, "cost.stop": [{"when": "w > 0"}]}, r"w \(a noise\)"),
        ({**NORMAL, "system.next.x": "x + w"}, "edge"),
        ({"system.noise.w": {"values": [0, 1], "probabilities": [1]}}, "2 values but 1"),
        ({"system.noise.w": {"values": [0, 1], "probabilities": [1.5, -0.5]}}, "between 0 and 1"),
        ({**CHAIN, "system.next.z": 1}, "moves by itself"),
        ({**CHAIN, "system.events": [{"when": 1, "set": {"z": 1}}]}, "moves by itself"),
        ({**CHAIN, "system.states.z.transition.0.0": 0.4}, r"row \[0\] sum to 0.9"),
        ({**WORDS, "system.states.m.edge": "clip"}, "does not go with"),
        ({**WORDS, "system.actions.u": {"values": ["worn", "new"]}}, "different positions"),
        ({"system.actions.u": {"values": [0, "gaim"]}}, "did you mean 'gain'"),
        ({"system.actions.u": {"values": [1, 1]}}, "twice"),
        ({"system.next": None}, "neither"),
        ({"system.dt": 1, "system.derivatives.x": 1}, "both"),
        ({"system.next": None, "system.derivatives.x": 1}, "system.dt"),
        ({"system.states.x.edge": ["wrap", "clip"]}, "both ends"),
        ({"system.states.x.range": [1, 1]}, "below"),
        ({"system.states.x.range": [0, "inf"]}, "finite"),
        ({"discount": 1.01}, r"\[0, 1\]"),
        ({"discount": -1, "horizon": 3}, "at least 0"),
        ({"criterion": "average", "discount": 0.9}, "no discount"),
        ({"horizon": 2.5}, "whole"),
        ({"horizon": 10**9}, "at most"),
        ({"horizon": 2, "period": 2}, "no horizon"),
        ({"name": "../elsewhere"}, "folder"),
        ({"name": ".."}, "folder"),
        ({"grid.x": 1}, "at least 2"),
        ({"grid.x": {"values": [0, 3]}}, "from 0 to 4"),
        ({"grid.x": {"points": 5, "spacing": "log"}}, "above 0"),
        ({"grid.x": [0, 1, 4], "system.states.x.edge": "wrap"}, "uniform"),
        ({"grid.xx": 5}, "did you mean 'x'"),
        ({"starts": [{"x": 5}]}, "outside"),
        ({"starts": [{}]}, "no value for x"),
        ({"solver.method": "value-iteraton"}, "did you mean 'value-iteration'"),
        ({"solver": {"method": "monte-carlo", "expectation": "gaussian"}}, "cannot use"),
        ({"solver": {"split": "value", "polish": True}}, "no single method"),
        ({"solver.initial_policy": {"v": 0}}, "not an action"),
        ({"system.let.a": {"file": "a.csv"}}, "under parameters"),
        ({"dt": 0.1}, "belongs under system"),
        ({"horizon": 4, "cost.running": "price[step]"}, "index 3 when step is 3"),
        ({"horizon": 3, "system.constraints": ["x < price[step]"]}, "index 3"),
        ({"horizon": 3, "cost.terminal": "price[step]"}, "index 3"),
        ({"period": 3, "cost.running": "price[step / 2]"}, "index 0.5"),
        ({"system.states.x.integer": True, "cost.running": "price[x]"}, "when x is 4"),
        ({"cost.running": "price[x + 3]"}, "3 entries"),
    ],
)
def test_refused(changes, mention):
    with pytest.raises(BadInput, match=mention):
        load_problem(BASE, changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"system.actions": None, "system.next.x": "x"},
        {**NORMAL, "system.next.x": "clip(x + w, 0, 4)"},
        {**NORMAL, "system.next.x": "x + w", "system.states.x.edge": "forbid"},
        {"horizon": 3, "system.constraints": ["u < price[step]"]},
        {"horizon": 3, "system.constraints": ["step == 3 or x < price[step]"]},
        {"horizon": 3, "system.let.later": "price[step + 1]", "cost.running": "later if step < 2 else 0"},
        {"horizon": 3, "cost.stop": [{"when": "u > 0", "value": "price[step]"}]},
        {"system.states.x.integer": True, "cost.running": "price[x] if x < 3 else 0"},
        {"parameters.floor": "floor(2.5)", "cost.running": "floor"},
        {"solver": {"method": "lqr", "interpolation": "auto", "segment": "auto", "seed": 3}},
        {"solver": {"method": "adaptive-grid", "segment": "cell", "interpolation": "simplex"}},
        {"parameters.span": [-1, 1], "system.actions.u.range": "span", "grid.u": {"values": "span"}},
    ],
)
def test_accepted(changes):
    assert load_problem(BASE, changes).state_names == ("x",)


def test_all_faults_are_listed_at_once(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(
        "system:\n  states:\n    x: {rnage: [0, 1]}\n  next: {x: x + v}\n"
        "cost: {running: 1}\ncost: {running: 2}\ndiscount: 2\nsolver: {method: fast}\nstarts: [{x: 3}]\n"
    )
    with pytest.raises(BadInput) as caught:
        load_problem(path)
    assert [fault.line for fault in caught.value.faults] == [3, 4, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("entry", "quoted"),
    [
        ("{range: [-10, min(10, 20 * mass)]}", '"min(10, 20 * mass)"'),
        ("{range: [0, cap[step] + 1]}", '"cap[step] + 1"'),
        ("{when: x > 1, value: max(x, 0) + 1}", '"max(x, 0) + 1"'),
        ("{value: price[step], when: 1}", '"price[step]"'),
    ],
)
def test_split_expression_is_shown_quoted(entry, quoted, tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(f"system:\n  θ: {entry}\n", encoding="utf-8")
    with pytest.raises(BadInput) as caught:
        load_problem(path)
    assert quoted in caught.value.faults[0].message
    assert caught.value.faults[0].line == 2


def test_definitions_in_any_order_and_long_chains():
    lets = {f"a{i}": f"a{i + 1} + 1" for i in range(2000)} | {"a2000": "x * dt"}
    problem = load_problem(BASE, {"system.let": lets, "system.dt": "1 / gain", "cost.running": "a0"})
    assert number(problem.running, x=4) == 2002
    assert problem.formulas[0].key == "system.let.a2000"


def test_tables():
    table = {"at": [[0, 1], "price2"], "values": [[0, 10], [1, 11]]}
    problem = load_problem(BASE, {"parameters.t": table, "parameters.price2": [0, 2], "cost.running": "t(x, u)"})
    assert number(problem.running, x=0.5, u=1) == 5.5


def test_finite_mdp_rows_are_renormalised():
    P = np.array([[[0.3333, 0.6666], [1, 0]], [[0, 0], [0.5, 0.5]]])
    changes = {"parameters.P": P, "system.noise.w": {"values": [3, 4], "probabilities": "P[u > 0][x > 0]"}}
    (noise,) = load_problem(BASE, changes).noises
    at = {OUTCOME: np.arange(2), "u": 0, "x": 0}
    assert number(noise.parameters["probability"], **at) == pytest.approx([1 / 3, 2 / 3], abs=1e-15)
    assert number(noise.parameters["value"], **at).tolist() == [3, 4]


def test_outcomes_may_be_expressions():
    entry = {"values": ["x", 1, "2 * x"], "probabilities": ["x / 4", 0.25, "0.75 - x / 4"]}
    (noise,) = load_problem(BASE, {"system.noise.w": entry}).noises
    at = {OUTCOME: np.arange(3), "x": 2}
    assert [number(node, **at).tolist() for node in noise.parameters.values()] == [[2, 1, 4], [0.5, 0.25, 0.25]]


def test_ar1_has_the_moments_of_the_process():
    state = load_problem(BASE, {"system.states.z.ar1": {"rho": 0.9, "std": 0.2, "mean": 3, "points": 7}}).states[1]
    expected = state.transition @ state.values
    assert expected == pytest.approx(3 + 0.9 * (state.values - 3))
    assert state.transition @ state.values**2 - expected**2 == pytest.approx(np.full(7, 0.04))


def test_words():
    problem = load_problem(BASE, {**WORDS, "cost.running": "m == worn", "starts": [{"m": "worn", "x": "gain"}]})
    assert problem.starts.tolist() == [[2, 1]]
    assert number(problem.running, m=np.arange(2)).tolist() == [0, 1]
    assert parse_point(problem.states, " m=worn, x=min(pi/2, 3)", problem).tolist() == [math.pi / 2, 1]


@pytest.mark.parametrize("text", ["", "x", "x=1,x=2", "x=1,y=2", "x=u", "x=1/0", "x="])
def test_bad_points(text):
    problem = load_problem(BASE)
    with pytest.raises(BadInput):
        parse_point(problem.states, text, problem)


def test_further_expressions():
    problem = load_problem(BASE, {"system.let.half": "x / 2"})
    assert number(parse_expression(problem, "-gain * half", "--action u"), x=3) == -3
    with pytest.raises(BadInput, match=r"--action u: .*an action"):
        parse_expression(problem, "u", "--action u")


def test_checked_states():
    changes = {"system.states.n": {"range": [1, 12], "integer": True, "edge": "wrap"}, "system.next.n": "n + 1"}
    problem = load_problem(BASE, {**changes, **CHAIN})
    assert checked_states(problem, [[4 + 1e-12, 13, 2 + 1e-9], [0, 12, 1]]).tolist() == [[4, 1, 2], [0, 12, 1]]
    assert checked_states(problem, [1, 0, 1]).tolist() == [1, 12, 1]
    for bad in ([4.1, 1, 1], [1, 1.5, 1], [1, 1, 1.5], [np.nan, 1, 1], [1, 1], "abc"):
        with pytest.raises(BadInput):
            checked_states(problem, bad)


def test_overrides_leave_their_source_alone():
    before = copy.deepcopy(BASE)
    problem = load_problem(BASE, dict(map(parse_assignment, ["grid.x=2e2", "parameters.price.1=7", "name=007"])))
    changed = reload(problem, {"grid.x.spacing": "power", "grid.x.power": 2, "parameters.gain": "price[1]"})
    assert (changed.name, changed.grid["x"].count, changed.grid["x"].power) == ("007", 200, 2)
    assert (number(problem.running, x=1), number(changed.running, x=1)) == (2, 7)
    assert reload(changed, {"grid": {}}).grid == {}
    assert before == BASE


def test_unusable_options_can_be_dropped(tmp_path):
    warnings = []
    problem = load_problem(BASE, {"solver": {"method": "lqr", "levels": 1, "seed": 4}}, drop_unusable=warnings)
    assert (problem.options.levels, problem.options.seed, len(warnings)) == ("auto", 4, 1)
    save_problem(problem, tmp_path)
    assert load_problem(tmp_path / "problem.yaml").options == problem.options


def test_a_saved_problem_needs_nothing_outside_its_folder(tmp_path):
    (tmp_path / "prices.csv").write_text("hour;EUR\n0;1,5\n1;2,5\n")
    np.save(tmp_path / "value.npy", np.array([10, 20]))
    parameters = {
        "price": {"file": tmp_path / "prices.csv", "column": "eur"},
        "value": {"file": str(tmp_path / "value.npy")},
        "big": np.arange(1000),
    }
    changes = {"parameters": parameters, "cost.running": "price[u] + value[u] + big[999]", "description": "1e3"}
    problem = load_problem(BASE, changes)
    for name in ("prices.csv", "value.npy"):
        (tmp_path / name).unlink()
    save_problem(reload(problem, {"name": "null"}), tmp_path / "run")
    (tmp_path / "run").rename(tmp_path / "moved")
    again = load_problem(tmp_path / "moved/problem.yaml")
    assert (number(again.running, u=1), again.name, again.description) == (1021.5, "null", "1e3")
    assert {path.name for path in (tmp_path / "moved").iterdir()} == {"data", "origins.txt", "problem.yaml"}


def test_arrays_of_objects_are_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(BadInput, match="array of numbers"):
        load_problem(BASE, {"parameters.price": {"file": tmp_path / "a.npy"}})


def test_schema():
    schema = json.loads(json.dumps(json_schema(), allow_nan=False))
    assert schema["additionalProperties"] is False
    assert "lqr" in schema["$defs"]["Solver"]["properties"]["method"]["enum"]
    assert {"$ref": "#/$defs/StopEntry"} in schema["$defs"]["Objective"]["properties"]["stop"]["anyOf"]
    assert {"type": "array"} in schema["properties"]["grid"]["additionalProperties"]["anyOf"]


def test_the_reference_shows_a_valid_problem_and_every_limit(tmp_path):
    from dpcli.spec import limits

    page = (ROOT / "docs/problem-file.md").read_text(encoding="utf-8")
    (tmp_path / "p.yaml").write_text(page.split("```yaml\n")[1].split("```")[0], encoding="utf-8")
    assert load_problem(tmp_path / "p.yaml").name == "battery"
    table = page.split("## Limits")[1]
    assert [name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in table] == []
