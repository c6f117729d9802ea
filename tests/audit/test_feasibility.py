"""Tight constraints, safety under bounded noise, and what is said when something is broken."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest import approx
from solving import solve, start

import dpcli
from dpcli.expr.breach import amount_broken
from dpcli.expr.graph import evaluate, variable
from dpcli.expr.parse import parse
from dpcli.model.numpy_step import take_step

ROOM = """\
system:
  states:
    Ti: {range: [14, 26]}
  actions:
    q: {range: [0, 10]}
  next:
    Ti: Ti + (q + 0.2 * (2 - Ti)) / 2
  constraints:
    - Ti >= 20
    - Ti <= 24
cost: {running: q}
horizon: 24
grid: {Ti: 49}
starts: [{Ti: 21}]
"""
PURSUIT = """
system:
  dt: 0.05
  states:
    x: {range: [-6, 20], edge: extend}
    y: {range: [-10, 10], edge: extend}
    psi: {range: [0, 2*pi], edge: wrap}
  actions: {a: {values: [-1, 0, 1]}}
  noise: {b: {values: [-1, 1]}}
  derivatives: {x: -5 + 5 * cos(psi) + a * y, y: 5 * sin(psi) - a * x, psi: b - a}
  constraints: ["hypot(x, y) >= 5"]
cost: {running: a^2}
horizon: 56
grid: {x: 41, y: 31, psi: 40}
starts: [{x: 19, y: 0, psi: pi}]
"""
TANK = """
system:
  states: {x: {range: [0, 10]}}
  actions: {u: {range: [0, 4]}}
  noise: {w: {distribution: uniform, low: 1, high: 3}}
  next: {x: x + u - w}
cost: {running: u + x}
horizon: 6
starts: [{x: 5}]
"""


@pytest.fixture
def room(workdir):
    Path("room.yaml").write_text(ROOM)
    return dpcli.solve("room.yaml", report=False)


def test_a_start_that_breaks_a_constraint_is_named_with_it(dp, room):
    done = dp("solve room.yaml --set starts.0.Ti=19.98 --json --no-report")
    assert (done.code, done.json["status"]) == (3, "infeasible")
    assert done.json["starts"][0]["violation"] == {"constraint": "Ti >= 20", "line": 9, "step": 0, "by": approx(0.02)}
    assert "the start itself breaks Ti >= 20 (line 9) by 0.02" in done.err


@pytest.mark.parametrize(
    ("changes", "broken", "step", "by"),
    [
        ({"system.final": "Ti >= 25"}, "Ti", None, None),
        ({"system.actions.q.range": [0, 3]}, "Ti >= 20", 3, 0.084),
        ({"system.constraints": None, "system.actions.q.range": [0, 0]}, "Ti in [14, 26]", 5, 0.78069),
    ],
)
def test_an_infeasible_problem_names_what_its_safest_path_breaks(changes, broken, step, by):
    found = start(solve(ROOM, changes, status="infeasible"))["violation"]
    assert found["constraint"].startswith(broken)
    assert step is None or (found["step"], found["by"]) == (step, approx(by, rel=1e-3))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_soft_constraint_is_paid_for(sign):
    aim = {} if sign > 0 else {"cost": None, "reward": {"running": "-q"}}
    soft = {"system.constraints.0": {"holds": "Ti >= 20", "price": 1000}, "starts.0.Ti": 19.98}
    assert start(solve(ROOM, soft | aim))["value"] == approx(sign * (20 + 3.636 + 23 * 3.6), rel=1e-3)


def test_a_soft_final_condition_is_bought_only_where_it_is_cheap():
    free = start(solve(ROOM))["value"]
    for price, extra in ((1, 2), (10, 4)):  # a degree takes 2 of heat
        found = start(solve(ROOM, {"system.final": {"holds": "Ti >= 22", "price": price}}))
        assert found["simulated"] == approx(free + extra, rel=2e-3)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"holds": "Ti > 20"}, "price"),
        ({"holds": "Ti > 20", "prize": 1}, "price"),
        ({"holds": "Ti > 20", "price": -1}, "at least 0"),
    ],
)
def test_a_faulty_soft_constraint_is_refused(entry, words):
    with pytest.raises(dpcli.BadInput, match=words):
        solve(ROOM, {"system.constraints.0": entry})


@pytest.mark.parametrize(
    ("condition", "amount"),
    [
        ("x <= 1", 2),
        ("x > 1", 0),
        ("0 <= x <= 2.5", 0.5),
        ("x < 1 or x > 4", 1),
        ("not x > 1", 2),
        ("x == 5", 2),
        ("x != 3", 1),
    ],
)
def test_the_amount_by_which_a_condition_is_broken(condition, amount):
    assert evaluate([amount_broken(parse(condition, variable, 20))], {"x": 3.0})[0] == amount


def test_no_sequence_of_outcomes_leads_a_feasible_state_into_the_obstacle(tmp_path):
    dpcli.solve(yaml.safe_load(PURSUIT), output=tmp_path, report=False)
    run, generator = dpcli.load(tmp_path), np.random.default_rng(1)
    states = generator.uniform([-6, -10, 0], [20, 10, 2 * np.pi], (3000, 3))
    feasible = np.isfinite(run.value(states))
    assert run.status == "converged"
    assert feasible.mean() > 0.6
    states, kinds = np.tile(states[feasible].T, 3), np.repeat([0, 1, 2], feasible.sum())
    for step in range(56):
        actions = run.action(states.T, step).T
        assert not np.isnan(actions).any()
        left, right = (take_step(run.model, states, actions, step, {"b": np.array(b)}).next for b in (-1.0, 1.0))
        dearer = run.value(right.T, step + 1) > run.value(left.T, step + 1)
        states = np.where(np.choose(kinds, [False, True, dearer]), right, left)
        assert np.hypot(*states[:2]).min() >= 5 - 1e-7


def test_a_policy_that_bounded_noise_can_break_is_violated():
    found = start(
        solve(PURSUIT, {"grid": {"x": 15, "y": 11, "psi": 12}, "starts.0.x": 19.9}, status="violated", policy="nearest")
    )
    assert found["violation"]["constraint"] == "hypot(x, y) >= 5"


@pytest.mark.parametrize(
    ("heat", "words"), [([3.6, 9], "its path is feasible"), ([9, 3.6, 0], "a feasible path leads")]
)
def test_a_feasible_path_that_the_table_misses_is_not_called_infeasible(heat, words):
    thread = {"system.actions.q": {"values": heat}, "system.final": "abs(Ti - 20.1) < 0.001", "horizon": 22}
    thread |= {"grid.Ti": 7, "starts.0.Ti": 20 + 0.1 / 0.9**22}
    result = solve(ROOM, thread, status="inaccurate", interpolation="multilinear", policy="nearest")
    assert words in " ".join(result.warnings)


def test_the_safe_action_is_the_nearest_that_survives_every_outcome(tmp_path):
    run = dpcli.solve(yaml.safe_load(TANK), output=tmp_path, report=False)
    states, wanted = [[0.5], [5], [9.5], [5]], [[0], [1.7], [4], [7]]
    assert run.safe_action(states, wanted)[:, 0] == approx([2.5, 1.7, 1.5, 4], abs=1e-5)
    assert run.safe_action([0.5], [0], step=5) == approx([2.5], abs=1e-5)


def test_where_no_action_is_safe_it_is_the_one_that_breaks_least(room):
    assert room.safe_action([14.5], [0]) == approx([10])


def test_keep_going_records_a_violation_and_gives_a_cost(dp, room):
    stopped, going = (
        dp(f"simulate room --from Ti=15 --json {flag}").json["trajectories"][0] for flag in ("", "--keep-going")
    )
    assert stopped["violation"] == going["violation"] == {"constraint": "Ti >= 20", "line": 9, "step": 0, "by": 5}
    assert (stopped["cost"], stopped["ended"], going["ended"], going["violations"]) == (None, "violation", "horizon", 2)
    assert going["cost"] == approx(10 + 2 * (20 - 18.7) + 0.2 * 16.7 + 22 * 3.6, rel=5e-3)


def test_an_action_can_be_a_share_of_the_policys(room):
    own, weak = (room.simulate(actions={"q": text}, keep_going=True) for text in ("policy_q", "0.9 * policy_q"))
    assert own.costs == approx(room.simulate().costs)
    assert weak.path()["q"][0] == approx(0.9 * own.path()["q"][0])
    assert weak.trajectories[0]["violation"]["constraint"] == "Ti >= 20"


def test_an_action_out_of_range_is_named(room):
    found = room.simulate(actions={"q": 11}).trajectories[0]["violation"]
    assert found == {"constraint": "q in [0, 10]", "line": 5, "step": 0, "by": 1}


def test_one_policy_on_several_plants(dp):
    dp("solve walk.yaml --no-report")
    rows = dp("simulate walk --vary parameters.price=1,2,3 --json").json["trajectories"]
    assert [(row["set"], row["cost"]) for row in rows] == [({"parameters.price": k}, 10 * k) for k in (1, 2, 3)]
    assert "parameters.price" in dp("simulate walk --vary parameters.price=1,2").out
    assert dp("simulate walk --vary parameters.price=1,2 --csv paths.csv").code == 2


def test_a_bad_index_behind_a_forbidding_edge_does_no_harm():
    gears = """
    parameters: {ratio: [3, 2, 1]}
    system:
      states: {g: {range: [0, 2], integer: true}, x: {range: [0, 10]}}
      actions: {shift: {values: [-1, 0, 1]}}
      next: {g: g + shift, x: "x + 0.1 * ratio[g + shift]"}
    cost: {running: "ratio[g + shift]"}
    horizon: 5
    grid: {x: 11}
    starts: [{g: 0, x: 0}]
    """
    assert start(solve(gears))["value"] == approx(6)
