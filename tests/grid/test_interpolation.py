"""Default settings where the value has kinks, jumps, poles or very different scales."""

import math

import numpy as np
import pytest
from pytest import approx
from solving import meets, solve, start, values

slow = pytest.mark.slow


def table_of(formula, **changes):
    """One step that reads the table of `formula` between its nodes."""
    file = f"""
        system:
          states: {{x: {{range: [1, 3], edge: clip}}}}
          next: {{x: x}}
        cost: {{running: "{formula}"}}
        discount: 0
        grid: {{x: 21}}
        """
    return solve(file, changes)


@pytest.mark.parametrize(
    "grid", [21, {"points": 21, "spacing": "log"}, {"points": 21, "spacing": "power", "power": 2}], ids=str
)
def test_a_smooth_slope_is_read_to_third_order_inside_the_grid(grid):
    x = np.linspace(1.15, 2.8, 500)
    assert values(table_of("exp(x)", **{"grid.x": grid}), x) == approx(np.exp(x), rel=4e-4)


def test_a_jump_is_read_with_no_overshoot():
    found = values(table_of("1 + 100 * (x > 2.03)"), np.linspace(1, 3, 500))
    assert (found.min(), found.max()) == approx((1, 101), abs=1e-6)


def test_no_false_sink_beside_a_jump():
    """The pendulum can be caught only within 0.41 of the top, so its value jumps there."""
    found = start(solve("gym_pendulum", {"grid": {"theta": 128, "omega": 129}}, interpolation="auto"))
    assert found["simulated"] == approx(found["value"], rel=0.05)


@slow
def test_no_value_passes_the_only_prize():
    result = solve("gym_mountain_car_continuous", {"grid": {"position": 81, "velocity": 81}, "parameters.hurry": 2e-4})
    assert values(result, np.random.default_rng(0).uniform([-1.2, -0.07], [0.6, 0.07], (999, 2)).T).max() <= 100


def test_a_probability_stays_between_0_and_1():
    result = solve("""
        system:
          states: {x: {range: [0, 1]}}
          actions: {stake: {range: [0, "min(x, 1 - x)"]}}
          noise: {w: {values: [-1, 1], probabilities: [0.6, 0.4]}}
          next: {x: x + w * stake}
        reward: {stop: [{when: x <= 0}, {when: x >= 1, value: 1}]}
        starts: [{x: 0.75}]
        """)
    meets(result, 0.64)
    found = values(result, np.linspace(0, 1, 999))
    assert found.min() >= -1e-9 and found.max() <= 1 + 1e-9


def test_a_logarithm_with_its_pole_on_the_edge():
    result = solve("""
        system:
          states: {cake: {range: [0, 1]}}
          actions: {c: {range: [0, cake]}}
          next: {cake: cake - c}
        reward: {running: log(c)}
        horizon: 5
        starts: [{cake: 1}]
        """)
    meets(result, 5 * math.log(0.2))


def test_a_huge_penalty_does_not_leak_into_the_rest():
    result = solve("""
        system:
          states: {x: {range: [-1, 3], edge: clip}}
          actions: {u: {range: [-1, 1]}}
          next: {x: x + 0.5 * u}
        cost: {running: (x - 2)^2 + u^2 + 1e9 * (x < 0)}
        discount: 0.95
        starts: [{x: 1}]
        """)
    p = 0
    for _ in range(200):
        p = 1 + 0.95 * p / (1 + 0.95 * p / 4)
    meets(result, p)


def test_a_large_constant_does_not_blur_the_policy():
    found = start(solve("lqg", {"cost.running": "1e5 + x^2 + 0.5 * v^2 + 0.1 * u^2", "grid": {"x": 33, "v": 33}}))
    assert found["action"]["u"] == approx(-2.02705, rel=0.01)


def test_a_start_in_a_small_corner_of_a_wide_range():
    result = solve("""
        system:
          states: {x: {range: [-200, 200]}}
          actions: {u: {range: [-1, 1]}}
          next: {x: x + 0.1 * u}
        cost: {running: abs(x)}
        discount: 0.9
        starts: [{x: 1}]
        """)
    meets(result, sum(0.9**k * (1 - 0.1 * k) for k in range(10)), 0.02)


@slow
def test_slow_motion_that_crosses_a_cell_in_many_steps():
    result = solve("""
        system:
          states: {x: {range: [0, 1]}}
          actions: {u: {values: [0, 1]}}
          next: {x: x + 1e-4 * u}
        cost: {running: 1, stop: [{when: x >= 0.90005}]}
        starts: [{x: 0.1}]
        """)
    meets(result, 8001)


def test_a_cheap_spot_between_the_nodes_of_the_first_grids():
    result = solve("""
        system:
          states: {x: {range: [0, 1]}}
          actions: {u: {range: [-0.1, 0.1]}}
          next: {x: x + u}
        cost: {running: 2 - exp(-((x - 0.3012) / 0.01)^2)}
        discount: 0.9
        starts: [{x: 0.35}]
        """)
    meets(result, 11)


@slow
def test_least_time_in_the_plane_in_any_direction():
    result = solve("""
        system:
          dt: 0.02
          states: {x: {range: [-1, 1]}, y: {range: [-1, 1]}}
          actions: {heading: {range: [-pi, pi]}}
          derivatives: {x: cos(heading), y: sin(heading)}
        cost: {running: 1, stop: [{when: "hypot(x, y) <= 0.1"}]}
        starts: [{x: 0.9, y: 0.04}]
        solver: {accuracy: 0.025}
        """)
    meets(result, 0.82, 0.025)


def test_least_fuel_with_no_charge_for_time():
    result = solve("""
        system:
          dt: 0.05
          states: {x: {range: [0, 2]}}
          actions: {u: {range: [0, 1]}}
          derivatives: {x: u - 0.3}
        cost: {running: u^2, stop: [{when: x >= 1.5}]}
        starts: [{x: 0.5}]
        """)
    meets(result, 1.2, 0.02)


def test_a_wrapped_state_takes_the_short_way_across_its_seam():
    result = solve("""
        system:
          states: {hour: {range: [0, 24], edge: wrap}}
          actions: {u: {range: [-3, 3]}}
          next: {hour: hour + u}
        cost: {running: u^2, terminal: "5 * min(abs(hour - 1), 25 - hour)^2"}
        horizon: 4
        starts: [{hour: 21}]
        """)
    meets(result, 16 / 4.2)


def test_a_fixed_charge_for_any_order():
    """Economic order quantity: the mean cost a step is sqrt(2 * 8 * 1 * 1), less half a step's holding."""
    result = solve("""
        system:
          states: {stock: {range: [0, 10]}}
          actions: {order: {range: [0, 10]}}
          next: {stock: stock + order - 1}
        cost: {running: 8 * (order > 0) + stock}
        criterion: average
        starts: [{stock: 0}]
        """)
    meets(result, 3.5)


def test_doing_nothing_is_found_inside_a_range_of_actions():
    result = solve("""
        system:
          states: {x: {range: [-2, 2]}}
          actions: {u: {range: [-1, 1.3]}}
          next: {x: x + u}
        cost: {running: (u != 0) + x^2}
        discount: 0.9
        starts: [{x: 0.1}]
        """)
    meets(result, 0.1)


def test_a_proportional_fee_leaves_a_band_of_no_trade():
    result = solve("""
        system:
          states: {x: {range: [-2, 2]}}
          actions: {u: {range: [-1, 1.3]}}
          next: {x: x + u}
        cost: {running: 5 * abs(u) + x^2}
        discount: 0.9
        starts: [{x: 0.2}]
        """)
    meets(result, 0.4)


def test_merton_s_portfolio():
    result = solve("""
        system:
          states: {wealth: {range: [0.05, 20], edge: extend}}
          actions: {share: {range: [0, 1]}}
          noise: {w: {values: [-0.2, 0.25]}}
          next: {wealth: wealth * (1 + share * w)}
        reward: {terminal: log(wealth)}
        horizon: 8
        starts: [{wealth: 1}]
        """)
    meets(result, 4 * math.log(0.9 * 1.125))
    assert start(result)["action"]["share"] == approx(0.5, rel=0.05)


def test_a_digital_payoff_after_a_random_walk():
    result = solve("""
        system:
          states: {x: {range: [-5, 5], edge: extend}}
          noise: {w: {distribution: normal, std: 0.5}}
          next: {x: x + w}
        reward: {terminal: x > 0.77}
        horizon: 4
        starts: [{x: 0}]
        """)
    meets(result, math.erfc(0.77 / math.sqrt(2)) / 2)


def test_a_discount_very_near_1():
    result = solve("machine_replacement", {"discount": 1 - 1e-6, "starts": None})
    gain = values(solve("machine_replacement", {"discount": None, "criterion": "average", "starts": None}), [0])
    assert 1e-6 * values(result, [0]) == approx(gain, rel=1e-3)


def test_a_rare_way_out_with_no_discount():
    result = solve("""
        system:
          states: {s: {values: [working, failed]}}
          noise: {w: {probabilities: [0.9999, 0.0001]}}
          next: {s: w}
        reward: {running: 1, stop: [{when: s == failed}]}
        """)
    assert values(result, [0]) == approx(1e4, rel=0.01)


def test_a_dear_way_out_is_not_taken_for_unbounded():
    result = solve("""
        system:
          states: {s: {values: [0, 1]}}
          actions: {u: {values: [stay, leave]}}
          next: {s: s}
        cost: {running: 1, stop: [{when: u == leave, value: 1e5 + s}]}
        """)
    assert values(result, [0, 1]) == approx([1e5, 1e5 + 1], rel=1e-3)


@slow
def test_a_long_corridor_is_not_taken_for_unbounded():
    result = solve("""
        system:
          states: {s: {range: [0, 5000], integer: true}}
          actions: {u: {values: [-1, 0, 1]}}
          next: {s: s + u}
        cost: {running: 1, stop: [{when: s == 2500}]}
        """)
    assert values(result, [0, 5000]) == approx([2500, 2500], rel=1e-3)


def test_a_mode_beside_a_continuous_state():
    result = solve("""
        system:
          dt: 0.05
          states: {x: {range: [0, 10]}, gear: {values: [1, 2]}}
          actions: {wanted: {values: [1, 2]}}
          derivatives: {x: gear}
          next: {gear: wanted}
        cost: {running: 1, per_step: gear != wanted, stop: [{when: x >= 9.01}]}
        starts: [{x: 1, gear: 1}, {x: 8, gear: 1}]
        """)
    meets(result, 5.05, 0.015)
    assert start(result, 1)["simulated"] == approx(1.05)


def test_a_rest_that_can_be_anywhere_on_a_line():
    """Only the speed costs anything, so every position is a rest."""
    result = solve("""
        system:
          dt: 0.02
          states: {x: {range: [-5, 5]}, v: {range: [-2, 2]}}
          actions: {u: {range: [-2, 2]}}
          derivatives: {x: v, v: u}
        cost: {running: v^2 + u^2}
        grid: {x: 40, v: 40}
        starts: [{x: 0, v: 1}]
        """)
    meets(result, 1, 0.03)


def test_two_rests_and_the_nearer_wins():
    result = solve("""
        system:
          dt: 0.01
          states: {x: {range: [-2, 2.1]}}
          actions: {u: {range: [-4, 4]}}
          derivatives: {x: u}
        cost: {running: (x^2 - 1)^2 + u^2}
        starts: [{x: 0.3}, {x: -0.3}]
        """)
    best = 2 * (2 / 3 - 0.3 + 0.009)
    for found in result.summary()["starts"]:
        assert (found["value"], found["simulated"]) == approx((best, best), rel=0.01)
