"""Stops, events, seasons, averages and discounts, with default settings, against closed forms."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.linalg import solve_discrete_are
from solving import meets, solve, start, values

from dpcli.spec.errors import BadInput

METHODS = [
    "auto",
    pytest.param("value-iteration", marks=pytest.mark.slow),
    pytest.param("random-actions", marks=pytest.mark.slow),
]
pytestmark = pytest.mark.parametrize("method", METHODS)

REGULATOR = """
    system:
      states: {x: {range: [-2, 2]}}
      actions: {u: {range: [-3, 3]}}
      next: {x: x + 0.1 * u}
    cost: {running: (x - 0.0317)^2 + u^2}
    grid: {x: 40}
    starts: [{x: 1.0317}]
    """
REGULATOR_COST = solve_discrete_are([[1]], [[0.1]], [[1]], [[1]]).item()


@pytest.mark.parametrize("changes", [{}, {"grid": {}, "system.constraints": ["x < 1.9"]}], ids=["grid", "no grid"])
def test_an_undiscounted_rest_that_is_no_node(method, changes):
    meets(solve(REGULATOR, changes, method=method), REGULATOR_COST)


def test_with_no_starts_and_no_grid_the_whole_table_is_accurate(method):
    changes = {"grid": {}, "starts": None, "system.constraints": ["x < 3"], "discount": 0.9}
    p = solve_discrete_are([[0.9**0.5]], [[0.1 * 0.9**0.5]], [[1]], [[1]]).item()
    x = np.array([-1.9, -0.4, 0.7])
    assert values(solve(REGULATOR, changes, method=method), x) == approx(p * (x - 0.0317) ** 2, rel=0.01)


def test_a_goal_that_holds_no_node(method):
    changes = {
        "cost": {"running": 1, "stop": [{"when": "abs(x + 0.41) <= 0.02"}]},
        "system.next.x": "x + 0.01 * u",
        "grid.x": 21,
    }
    meets(solve(REGULATOR, changes, method=method), 48, 0.03)


def test_a_cost_that_never_ends_is_unbounded(method):
    assert (
        start(solve(REGULATOR, {"cost.running": "0.01 + x^2 + u^2"}, method=method, status="unbounded"))["value"]
        is None
    )


def test_no_actions(method):
    file = """
        system:
          dt: 0.05
          states: {x: {range: [-3, 3]}, v: {range: [-3, 3]}}
          derivatives: {x: v, v: -x - v}
        cost: {running: x^2}
        starts: [{x: 1, v: 0}]
        """
    meets(solve(file, method=method), 1)


def test_waiting_for_free_beats_a_costly_stop_and_loses_to_a_prize(method):
    file = """
        system:
          states: {x: {range: [0, 5], integer: true, edge: clip}}
          actions: {u: {values: [0, 1]}}
          next: {x: x + u}
        cost: {running: u, stop: [{when: x == 5, value: -2.5}]}
        """
    assert values(solve(file, method=method), np.arange(6)) == approx([0, 0, 0, -0.5, -1.5, -2.5], abs=1e-4)


def test_a_free_cycle_is_worth_nothing(method):
    file = """
        system:
          states: {x: {range: [0, 3], integer: true, edge: wrap}}
          actions: {u: {values: [go, quit]}}
          next: {x: x + 1}
        cost: {stop: [{when: u == quit, value: 5 + x}]}
        """
    assert values(solve(file, method=method), np.arange(4)) == approx([0] * 4, abs=1e-4)


def test_a_discount_that_depends_on_the_state(method):
    file = """
        system:
          states: {x: {range: [0, 2], integer: true, edge: wrap}}
          next: {x: x + 1}
        cost: {running: 1 + x}
        discount: 1 - 0.1 * x
        starts: [{x: 0}]
        """
    meets(solve(file, method=method), (1 + 2 + 0.9 * 3) / (1 - 0.72), 1e-3)


def test_a_discount_that_depends_on_a_continuous_state(method):
    file = """
        system:
          dt: 0.02
          states: {x: {range: [0, 1]}}
          derivatives: {x: 1 - x}
        cost: {per_step: dt}
        discount: exp(-x * dt)
        starts: [{x: 0}]
        """
    x = 1 - np.exp(-0.02 * np.arange(3000))
    meets(solve(file, method=method), 0.02 * np.exp(-0.02 * (np.cumsum(x) - x)).sum())


def test_when_to_fell_a_tree(method):
    file = """
        system:
          dt: 0.05
          states: {size: {range: [0, 20], edge: clip}}
          actions: {u: {values: [wait, fell]}}
          derivatives: {size: 1}
        reward: {stop: [{when: u == fell, value: size}]}
        discount: exp(-0.1 * dt)
        starts: [{size: 0}]
        """
    meets(solve(file, method=method), 10 / math.e, 0.002)


def test_the_secretary_problem(method):
    file = """
        system:
          states: {best_so_far: {values: [0, 1]}}
          actions: {u: {values: [pass, hire]}}
          noise: {w: {probabilities: [1 - 1 / (step + 2), 1 / (step + 2)]}}
          next: {best_so_far: w}
        reward: {stop: [{when: u == hire, value: best_so_far * (step + 1) / 10}]}
        horizon: 10
        starts: [{best_so_far: 1}]
        """
    meets(solve(file, method=method), 0.3 * sum(1 / k for k in range(3, 10)), 1e-9)


def test_an_event_resets_the_state(method):
    file = """
        system:
          states: {x: {range: [0, 1]}}
          next: {x: x + 0.07}
          events: [{when: x > 1, set: {x: 0.1}}]
        cost: {running: x}
        discount: 0.9
        starts: [{x: 0.1}]
        """
    k = np.arange(13)
    meets(solve(file, method=method), 0.9**k @ (0.1 + 0.07 * k) / (1 - 0.9**13))


STORE = """
    parameters: {price: [1, 3, 2, 6]}
    system:
      states: {x: {range: [0, 1]}}
      actions: {u: {range: [-1, 1]}}
      next: {x: x + u}
    reward: {running: "-price[step] * u"}
    period: 4
    starts: [{x: 0}]
    """


def test_seasons(method):
    meets(solve(STORE, {"discount": 0.9}, method=method), (-1 + 2.7 - 1.62 + 6 * 0.729) / (1 - 0.9**4), 2e-3)


def test_the_average_over_seasons(method):
    meets(solve(STORE, {"criterion": "average"}, method=method), 1.5)


def test_the_average_on_a_periodic_chain(method):
    file = """
        system:
          states: {x: {range: [0, 6], integer: true, edge: wrap}}
          next: {x: x + 1}
        cost: {running: x}
        criterion: average
        starts: [{x: 0}]
        """
    meets(solve(file, method=method), 3)


def test_an_average_that_depends_on_the_start(method):
    file = """
        parameters:
          P:
            - [[1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0.5, 0, 0], [0, 0, 0, 1]]
            - [[1, 0, 0, 0], [0, 1, 0, 0], [0.75, 0.25, 0, 0], [0, 0, 1, 0]]
          C: [[1, 5, 0, 2.5], [1, 5, 100, 100]]
        system:
          states: {s: {range: [0, 3], integer: true}}
          actions: {a: {values: [0, 1]}}
          noise: {w: {probabilities: "P[a][s]"}}
          next: {s: w}
        cost: {running: "C[a][s]"}
        criterion: average
        """
    assert values(solve(file, method=method), np.arange(4)) == approx([1, 5, 2, 2], rel=1e-3)


def test_the_average_cost_of_a_noisy_regulator(method):
    changes = {
        "system.states.x.edge": "extend",
        "system.noise": {"w": {"distribution": "normal", "std": 0.1}},
        "system.next.x": "x + 0.1 * u + w",
        "criterion": "average",
    }
    meets(solve(REGULATOR, changes, method=method), 0.01 * REGULATOR_COST)


def test_a_segment_whose_action_changes_along_it(method):
    """Two actions over two steps lose nothing, where one action held for both would."""
    changes = {"system.next.x": "x + u", "discount": 0.99}
    exact = solve_discrete_are([[0.99**0.5]], [[0.99**0.5]], [[1]], [[1]]).item()
    meets(solve(REGULATOR, changes, method=method, segment=2, segment_actions=2), exact, 0.003)


def test_time_advances_inside_a_step(method):
    file = """
        system:
          dt: 0.25
          states: {x: {range: [-1, 3], edge: extend}}
          derivatives: {x: cos(time)}
        cost: {running: time * x, per_step: 1, terminal: time * x}
        horizon: 8
        starts: [{x: 0}]
        """
    meets(solve(file, method=method), 3 * math.sin(2) - 2 * math.cos(2) + 8, 1e-3)


def test_a_knapsack(method):
    file = """
        parameters: {weight: [5, 4, 6, 3], worth: [10, 40, 30, 50]}
        system:
          states: {room: {range: [0, 10], integer: true}}
          actions: {taken: {range: [0, "room / weight[step]"], integer: true}}
          next: {room: "room - taken * weight[step]"}
        reward: {running: "taken * worth[step]"}
        horizon: 4
        starts: [{room: 10}]
        """
    meets(solve(file, method=method), 150, 1e-12)


def test_the_better_of_two_far_apart_actions(method):
    changes = {"cost.running": "min((u - 2.1)^2 + 1.02, 3 * (u + 1.31)^2 + 1)", "system.next.x": "x", "discount": 0.5}
    meets(solve(REGULATOR, changes, method=method), 2, 2e-3)


def test_a_first_policy_that_never_arrives(method):
    changes = {"cost": {"running": 1, "stop": [{"when": "x <= -1"}]}, "system.states.x.edge": "clip", "grid": {}}
    meets(solve(REGULATOR, changes, method=method, initial_policy={"u": 3}), 7, 0.02)


def test_a_first_value_far_too_low_with_no_discount(method):
    meets(solve(REGULATOR, method=method, initial_value="-100 - x"), REGULATOR_COST)


def test_the_first_stop_that_holds_wins_and_replaces_the_terminal_cost(method):
    file = """
        system:
          states: {x: {range: [0, 2.5]}}
          next: {x: x + 1}
        cost: {running: 1, terminal: 100, stop: [{when: x > 2.9, value: x}, {when: x > 2.8, value: 50}]}
        horizon: 3
        discount: 0.5
        starts: [{x: 0.2}]
        """
    meets(solve(file, method=method), 1.75 + 3.2 / 8, 1e-6)


def test_a_prize_that_can_be_had_for_ever_is_unbounded(method):
    solve(REGULATOR, {"cost.running": "x^2 + u^2 - 0.01"}, method=method, status="unbounded")


def test_single_precision_with_a_discount_near_1(method):
    changes = {"discount": 0.9999, "cost.running": "1 + (x - 0.0317)^2 + u^2", "grid.x": 400}
    with pytest.raises(BadInput, match="single precision"):
        solve(REGULATOR, changes | {"discount": 0.999999}, method=method, precision="single")
    root = 0.9999**0.5
    found = start(solve(REGULATOR, changes, method=method, precision="single"))
    assert found["value"] == approx(1e4 + solve_discrete_are([[root]], [[0.1 * root]], [[1]], [[1]]).item(), rel=0.002)
    assert found["action"]["u"] == approx(-0.95, rel=0.05)
