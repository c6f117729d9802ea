"""Constraints, bounds and forbidding edges: the feasible set is kept whole, and the policy stays inside it."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import lsq_linear, minimize
from solving import solve, start, values

RIDGE = """
    system:
      states: {x: {range: [-1, 1]}}
      actions: {u: {range: [-0.53, 0.53]}}
      next: {x: 2 * x + u}
    cost: {running: 1}
    discount: 0.5
    grid: {x: 41}
    """
BRAKING = """
    system:
      dt: 0.05
      states: {x: {range: [-1, 1]}, v: {range: [-2.5, 2.5]}}
      actions: {u: {range: [-1, 1]}}
      derivatives: {x: v, v: u}
    cost: {running: x^2 + 0.1 * u^2}
    grid: {x: 41, v: 41}
    starts: [{x: -0.5, v: 1.65}, {x: 0.9, v: 0.3}]
    """
WALK = """
    system:
      states: {x: {range: [0, 10]}}
      actions: {u: {range: [-1, 1]}}
      next: {x: x + u}
    cost: {running: u^2}
    horizon: 5
    grid: {x: 41}
    starts: [{x: 2}]
    """


def test_the_edge_of_the_feasible_set_is_found_between_nodes():
    assert values(solve(RIDGE), [-0.535, -0.525, 0.525, 0.535]) == approx([math.inf, 2, 2, math.inf], rel=1e-3)


def test_noise_shrinks_the_feasible_set_by_its_worst_outcome():
    for noise in (
        {"values": [-0.1, 0, 0.1], "probabilities": [1e-4, 0.9998, 1e-4]},
        {"distribution": "uniform", "low": -0.1, "high": 0.1},
    ):
        changes = {"system.noise": {"w": noise}, "system.next.x": "2 * x + u + w", "starts": [{"x": 0.42}]}
        result = solve(RIDGE, changes)
        assert values(result, [-0.435, -0.425, 0.425, 0.435]) == approx([math.inf, 2, 2, math.inf], rel=1e-3)
        assert start(result)["violation_rate"] == 0


def test_an_infeasible_start_is_reported():
    assert start(solve(RIDGE, {"starts": [{"x": 0.6}]}, status="infeasible"))["value"] == math.inf


@pytest.mark.parametrize("discount", [0.98, 1])
@pytest.mark.parametrize(
    "method", ["auto", *(pytest.param(m, marks=pytest.mark.slow) for m in ("value-iteration", "random-actions"))]
)
def test_every_state_that_can_brake_in_time_stays_feasible(method, discount):
    result = solve(BRAKING, {"discount": discount}, method=method)
    x, v = np.random.default_rng(0).uniform([-1, -2.5], [1, 2.5], (2000, 2)).T
    room, feasible = 1 - abs(x + v * abs(v) / 2), np.isfinite(values(result, [x, v]))
    assert feasible[room > 0.03].all()
    assert not feasible[room < -0.03].any()
    for found in result.summary()["starts"]:
        best = least_braking_cost(*found["state"].values(), discount)
        assert found["simulated"] == approx(best, rel=0.002)
        assert abs(found["value"] - best) <= min(0.05 * best, 1.01 * found["error_estimate"])


def least_braking_cost(x, v, discount, steps=200, dt=0.05):
    """Bounded least squares over the actions, with Simpson's rule along each step. No wall is touched."""
    times, begins = (np.arange(steps)[:, None] + [0, 0.5, 1]).ravel() * dt, np.arange(steps) * dt
    since = np.maximum(times[:, None] - begins, 0)
    weights = np.sqrt(np.outer(discount ** np.arange(steps), [1, 4, 1]).ravel() * dt / 6)
    pushed = weights[:, None] * (since**2 - np.maximum(since - dt, 0) ** 2) / 2
    effort = np.diag(np.sqrt(0.1 * dt * discount ** np.arange(steps)))
    wanted = np.append(-weights * (x + v * times), np.zeros(steps))
    return 2 * lsq_linear(np.vstack([pushed, effort]), wanted, (-1, 1), "bvls").cost


@pytest.mark.parametrize(
    ("changes", "cost"),
    [
        ({"system.final": ["x >= 5.1"]}, 3.1**2 / 5),
        ({"system.final": ["x >= 7"]}, 5),
        ({"system.final": ["abs(x - 5.1) <= 0.01"]}, 3.09**2 / 5),
        ({"system.final": ["x == 5.1"]}, 3.1**2 / 5),
        ({"grid": {}, "system.constraints": ["x >= 3.3 or step != 2"]}, 1.3**2 / 2),
        ({"system.constraints": ["x >= 0.9 * step"]}, 2.5**2 / 5),
        ({"system.constraints": ["u >= 0.123"]}, 5 * 0.123**2),
        ({"system.constraints": ["abs(u - 0.3) <= 0.01"]}, 5 * 0.29**2),
        ({"system.actions.u.range": ["0.1 * step", 1]}, 0.3),
        ({"system.actions.u.range": ["0.1 * x", 1]}, sum((0.2 * 1.1**k) ** 2 for k in range(5))),
        ({"system.actions.u.range": ["3 - x", 1]}, 1),
        ({"cost.running": "u^2 if u >= 0.37 else inf"}, 5 * 0.37**2),
        ({"cost.terminal": "0 if x >= 5.1 else inf"}, 3.1**2 / 5),
        ({"system.final": ["x >= 9"], "cost.stop": [{"when": "x <= 1", "value": 2}]}, 2 + 1 / 5),
    ],
    ids=lambda part: str(list(part.values())[-1]) if isinstance(part, dict) else "",
)
def test_least_effort_under_each_kind_of_limit(changes, cost):
    found = start(solve(WALK, changes))
    assert (found["value"], found["simulated"]) == approx((cost, cost), rel=0.01)


def test_a_final_set_out_of_reach_is_infeasible():
    assert start(solve(WALK, {"system.final": ["x >= 7.01"]}, status="infeasible"))["value"] == math.inf


def test_a_constraint_on_noise_holds_for_every_outcome():
    noise = {"w": {"distribution": "uniform", "low": -0.3, "high": 0.3}}
    found = start(solve(WALK, {"system.noise": noise, "system.constraints": ["u + w >= 0.1"]}))
    assert (found["value"], found["violation_rate"]) == approx((5 * 0.4**2, 0), rel=0.005)


def test_an_outcome_that_cannot_happen_binds_nothing():
    noise = {"w": {"values": [0, 100], "probabilities": [1, 0]}}
    changes = {"system.noise": noise, "system.next.x": "x + u + w", "system.final": ["x >= 4"]}
    assert start(solve(WALK, changes))["value"] == approx(4 / 5, rel=0.01)


@pytest.mark.slow
def test_unbounded_noise_is_cut_at_the_same_tail_under_every_rule():
    changes = {"system.noise": {"w": {"distribution": "normal", "std": 0.1}}, "system.constraints": ["u + w >= 0"]}
    found = [start(solve(WALK, changes, expectation=rule)) for rule in ("quadrature", "gaussian", "monte-carlo")]
    assert found[0]["action"]["u"] >= 0.3
    assert [one["value"] for one in found] == approx([found[0]["value"]] * 3, rel=1e-3)


def test_a_constraint_that_couples_two_actions():
    found = start(
        solve("""
        system:
          states: {x: {range: [0, 1]}}
          actions: {a: {range: [0, 1]}, b: {range: [0, 1]}}
          next: {x: x}
          constraints: [a + 2 * b <= 1.1]
        reward: {running: sqrt(a) + sqrt(b)}
        horizon: 1
        starts: [{x: 0.5}]
        """)
    )
    assert found["value"] == approx(math.sqrt(1.65), rel=0.002)


@pytest.mark.parametrize("bound", [{"system.actions.c.range": [0, "cake"]}, {}], ids=["bound", "edge"])
def test_eating_a_cake(bound):
    file = """
        system:
          states: {cake: {range: [0, 1]}}
          actions: {c: {range: [0, 1]}}
          next: {cake: cake - c}
        reward: {running: sqrt(c)}
        discount: 0.9
        starts: [{cake: 1}]
        """
    found = start(solve(file, bound))
    assert (found["value"], found["simulated"]) == approx([1 / math.sqrt(0.19)] * 2, rel=0.01)


def test_the_bryson_denham_problem():
    """With the limit l = 1/9 the least effort is 4 / (9 l)."""
    found = start(
        solve("""
        system:
          dt: 0.04
          states: {x: {range: [-0.05, 1 / 9]}, v: {range: [-1.2, 1.2]}}
          actions: {u: {range: [-10, 2]}}
          derivatives: {x: v, v: u}
          final: [x <= 0, v <= -1, x >= -0.005]
        cost: {running: u^2 / 2}
        horizon: 25
        starts: [{x: 0, v: 1}]
        """)
    )
    assert (found["value"], found["simulated"]) == approx((4, 4), rel=0.02)


@pytest.mark.slow
def test_a_speed_limit_with_no_horizon():
    changes = {"grid": {}, "system.constraints": ["v >= -0.27"], "starts": [{"x": 0.9, "v": 0}], "discount": 0.99}
    found, n, dt = start(solve(BRAKING, changes)), 160, 0.05
    speeds, weight = dt * np.tri(n, k=-1), dt * 0.99 ** np.arange(n)
    places = dt * np.tri(n, k=-1) @ (speeds + dt / 2 * np.eye(n))
    middles = places + dt / 2 * speeds + dt**2 / 8 * np.eye(n)

    def cost(u):
        x = 0.9 + middles @ u
        return weight @ (x**2 + 0.1 * u**2), 2 * (weight * x) @ middles + 0.2 * weight * u

    limit = {"type": "ineq", "fun": lambda u: speeds @ u + 0.27, "jac": lambda u: speeds}
    best = minimize(cost, np.zeros(n), jac=True, bounds=[(-1, 1)] * n, constraints=limit, tol=1e-7).fun
    assert (found["value"], found["simulated"]) == approx((best, best), rel=0.01)


def test_a_segment_does_not_jump_a_wall():
    file = """
        system:
          dt: 0.01
          states: {x: {range: [0, 10]}}
          actions: {u: {values: [-1, 1]}}
          derivatives: {x: u}
          constraints: [abs(x - 6.5) >= 0.3]
        cost: {running: 1, stop: [{when: x <= 0.5}, {when: x >= 7.5}]}
        grid: {x: 41}
        starts: [{x: 6}]
        """
    found = start(solve(file))
    assert (found["value"], found["simulated"]) == approx((5.5, 5.5), rel=0.01)


def test_a_dead_end_among_whole_numbers_is_avoided():
    result = solve("""
        system:
          states: {x: {range: [0, 9], integer: true}}
          actions: {u: {values: [2, 3]}}
          next: {x: x + u}
          constraints: [x != 6]
        cost: {running: 1, stop: [{when: x == 9}]}
        """)
    assert values(result, np.arange(10)) == approx([4, 3, 3, 3, 2, 2, math.inf, 1, math.inf, 0])


@pytest.mark.parametrize("policy", ["auto", "nearest", "linear", "cubic"])
def test_each_way_of_reading_the_policy_obeys_moving_bounds(policy):
    changes = {"system.actions.u.range": ["sin(3 * x) / 2 * (x < 7)", 1], "starts": None, "grid.x": 21}
    x = np.linspace(0, 6.9, 300)
    actions = solve(WALK, changes).solution.controller(policy)(x[None], 4)[0]
    assert (actions >= np.sin(3 * x) / 2 - 1e-9).all()


def test_an_obstacle_thinner_than_a_step_is_warned_of():
    changes = {"system.constraints": ["abs(x - 3.5) >= 0.1"], "system.final": ["x >= 6"], "system.dt": 1}
    result = solve(WALK, changes | {"system.next": None, "system.derivatives": {"x": "u"}})
    assert any("thin" in warning for warning in result.warnings), result.warnings


def test_a_path_that_leaves_an_extended_range_is_warned_of():
    result = solve(WALK, {"system.states.x.edge": "extend", "system.next.x": "x + u + 3"})
    assert any("leaves the range of x" in warning for warning in result.warnings)


def test_a_noisy_policy_keeps_a_reserve_for_the_final_set():
    changes = {
        "system.noise": {"w": {"values": [-0.2, 0.2]}},
        "system.next.x": "x + u + w",
        "system.final": ["x >= 5.9"],
        "cost.running": "u",
        "grid": {},
    }
    found = start(solve(WALK, changes))
    assert found["violation_rate"] == 0
    assert found["value"] == approx(4.1, rel=0.01)  # it ends 0.2 above the limit on average
