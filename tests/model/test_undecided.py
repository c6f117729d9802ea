"""Something that is not a number is reported wherever it stands, and only where it is really read."""

import pytest
from folders import PROBLEMS
from solving import solve, start

from dpcli.expr.graph import NAN, ordered
from dpcli.model.diagnosis import diagnose_end
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem

WALK = {
    "parameters": {"toll": [1, 2, 3]},
    "system": {
        "states": {"x": {"range": [0, 4], "integer": True}},
        "actions": {"u": {"range": [-1, 1], "integer": True}},
        "next": {"x": "x + u"},
    },
    "cost": {"running": "x"},
    "horizon": 3,
    "starts": [{"x": 1}],
}
ENDLESS = WALK | {"horizon": None, "discount": 0.5, "cost": {"running": "x + w"}}
ENDLESS["system"] = WALK["system"] | {"noise": {"w": {"values": [0, 1]}}}
# In each, @ is an expression that is not a number for some x.
PLACES = {
    "cost.running": "@ > 1",
    "cost.per_step": "1 if @ else 2",
    "system.next.x": "x + u * (@ > 0)",
    "system.constraints.0": "@ + u < 9",
    "system.constraints": ["x >= 0", "@ < 9"],
    "system.actions.u.range.1": "min(@, 1)",
    "system.actions.u.range.0": "-(@ > 0)",
    "system.events.0": {"when": "@ > 9", "set": {"x": 0}},
    "system.events": [{"when": "x > 0", "set": {"x": "@ > 0"}}],
    "system.noise.w.probabilities": ["0.5 * (@ > 1)", "1 - 0.5 * (@ > 1)"],
    "system.noise.w": {"distribution": "normal", "std": "@ > 1"},
    "cost.stop.0": {"when": "@ > 9"},
    "cost.stop": [{"when": "x > 3", "value": "@ > 1"}],
    "discount": "0.9 if @ > 1 else 0.8",
}


def filled(value, text):
    if isinstance(value, dict):
        return {key: filled(item, text) for key, item in value.items()}
    return [filled(item, text) for item in value] if isinstance(value, list) else str(value).replace("@", text)


@pytest.mark.parametrize("key", PLACES)
def test_a_bad_index_is_an_error_wherever_it_stands(key):
    with pytest.raises(BadInput, match=r"toll\[[345]\] is not an entry"):
        solve(ENDLESS, {key: filled(PLACES[key], "toll[abs(x)]")})


@pytest.mark.parametrize("key", PLACES)
def test_not_a_number_is_named_wherever_it_stands(key):
    result = solve(ENDLESS, {key: filled(PLACES[key], "sqrt(3 - x)")}, status="not-a-number")
    assert "sqrt(3 - x)" in result.warnings[0] and "x=" in result.warnings[0]


@pytest.mark.parametrize("key", ["cost.terminal", "system.final.0", "system.constraints.0", "cost.stop.0.when"])
def test_at_the_horizon(key):
    changes = {key: "sqrt(3 - x + 9 * (step < 3)) > 9"}
    model = Model(solve(WALK, changes, status="not-a-number").problem)
    assert f"{key} = sqrt(3 - x" in str(diagnose_end(model, [4.0]))


@pytest.mark.parametrize("method", ["value-iteration", "random-actions", "adaptive-grid"])
def test_a_continuous_state_too(method):
    changes = {"system.states.x.integer": None, "system.actions.u.integer": None, "horizon": None, "discount": 0.5}
    solve(WALK, changes | {"cost.running": "x + (log(3 - x) > 0)"}, status="not-a-number", method=method)


@pytest.mark.parametrize(
    "changes",
    [
        {"cost.running": "x + (x < 3 and toll[x] > 9)"},
        {"cost.running": "x * (x > 2 or toll[x] > 0)"},
        {"cost.running": "x + (toll[x] > 9 if x < 3 else 0)"},
        {"cost.running": "x + (toll[7] > 9 if x > 5 else 0)"},
        {"cost.running": "x + (toll[x] > 9)", "system.constraints": ["x < 3"]},
        {"system.constraints": ["toll[x] > 0", "x < 3"]},
        {"system.final": ["toll[x] > 0", "x < 3"]},
        {"system.constraints": ["toll[x] + u > -1"], "cost.running": "x if x < 3 else inf"},
        {"system.states.x.range": [0, 2], "cost.stop": [{"when": "toll[x] - 1 and x != 1", "value": -0.0}]},
    ],
)
def test_what_is_never_really_read_is_no_error(changes):
    assert start(solve(WALK, changes))["value"] == pytest.approx(1)


def test_a_step_past_the_edge_of_a_list_of_goals_is_no_arrival():
    goals = {"system.states.x.range": [0, 2], "parameters.goal": [0, 0, 1], "cost.stop": [{"when": "goal[x]"}]}
    result = solve(WALK, goals | {"cost.running": 1, "starts": [{"x": 0}]})
    assert start(result)["value"] == pytest.approx(2)


def test_a_constant_that_is_not_a_number_is_not_folded_away():
    solve(WALK, {"cost.running": "x + (sqrt(-1) > 0)"}, status="not-a-number")
    solve(WALK, {"cost.running": "toll[7] > 0 if x > 3 else x"}, status="not-a-number")


@pytest.mark.parametrize("file", sorted(PROBLEMS.glob("*.yaml")), ids=lambda file: file.stem)
def test_the_examples_pay_for_no_guard(file):
    problem = load_problem(file)
    roots = [problem.running, problem.per_step, problem.terminal, *problem.next.values(), *problem.constraints]
    assert NAN not in ordered(roots)


def test_conditions_that_share_their_parts_are_read_once():
    lets = {"a0": "sqrt(x) < 9"} | {f"a{k + 1}": f"(a{k} and x < 9) or (a{k} and x > 20)" for k in range(30)}
    assert start(solve(WALK, {"system.let": lets, "system.constraints": ["a30"]}))["value"] == pytest.approx(1)
