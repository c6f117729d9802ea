"""Expectations, against closed forms."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from solving import solve, start, values

NORMAL = {"distribution": "normal", "mean": 0.3, "std": 0.5}
LOGNORMAL = {"distribution": "lognormal", "mean": 0.1, "std": 0.4}
UNIFORM = {"distribution": "uniform", "low": -1, "high": 2}
POISSON = {"distribution": "poisson", "mean": 3.5}
LISTED = {"values": [-1, 0.5, 4], "probabilities": [0.2, 0.7, 0.1]}
RICCATI = 11.71047


def one_draw(cost, **noise):
    """The value is the mean of `cost`."""
    system = {"states": {"x": {"values": [0, 2]}}, "noise": noise, "next": {"x": "x"}}
    return {"system": system, "cost": {"running": cost}, "horizon": 1, "starts": [{"x": 2}]}


@pytest.mark.parametrize(
    ("cost", "noise", "mean", "within"),
    [
        ("w + w^2", NORMAL, 0.3 + 0.34, 1e-9),
        ("w + w^2", LOGNORMAL, math.exp(0.18) + math.exp(0.52), 1e-5),
        ("w + w^2", UNIFORM, 1.5, 1e-9),
        ("w + w^2", POISSON, 7 + 3.5**2, 1e-9),
        ("w + w^2", LISTED, 0.7 * 0.75 + 2, 1e-9),
        ("w^2", {"distribution": "poisson", "mean": 900}, 900 * 901, 1e-9),
        ("w^2", {"distribution": "poisson", "mean": "3 * x"}, 42, 1e-9),
        ("w^2", {"distribution": "normal", "mean": "x", "std": "x"}, 8, 1e-9),
        ("w^2", {"distribution": "uniform", "low": "-x", "high": "x"}, 4 / 3, 1e-9),
        ("w", {"values": ["x", "-3 * x"], "probabilities": ["x / 8", "1 - x / 8"]}, -4, 1e-9),
        ("w < 0.137", UNIFORM, 0.379, 0.005),
        ("w > 1", NORMAL, stats.norm.sf(1.4), 0.005),
        ("w > 1.8", NORMAL, stats.norm.sf(3), 0.02),
        ("w^2 < 0.01", NORMAL, stats.norm.cdf(-0.4) - stats.norm.cdf(-0.8), 0.01),
        ("w > 2", LOGNORMAL, stats.norm.sf((math.log(2) - 0.1) / 0.4), 0.005),
        ("max(w - 1, 0)", NORMAL, 0.5 * (stats.norm.pdf(1.4) - 1.4 * stats.norm.sf(1.4)), 0.005),
        ("abs(w)", UNIFORM, 5 / 6, 0.002),
        ("floor(w)", {"distribution": "uniform", "low": 0, "high": 3.3}, 3.9 / 3.3, 0.005),
    ],
    ids=lambda part: part.get("distribution", "listed") if isinstance(part, dict) else str(part)[:14],
)
def test_the_mean_of_one_draw(cost, noise, mean, within):
    found = start(solve(one_draw(cost, w=noise)))
    assert found["value"] == approx(mean, rel=within)
    assert found["simulated"] == approx(mean, abs=4.5 * found["simulated_error"] + 1e-12 * mean)


def test_noises_are_independent():
    found = start(solve(one_draw("(a + b + c + d)^2", a=NORMAL, b=UNIFORM, c=POISSON, d=LISTED)))
    variance = 0.25 + 0.75 + 3.5 + (1.975 - 0.55**2)
    assert found["value"] == approx(4.85**2 + variance, rel=1e-8)


def test_two_noises_in_one_comparison():
    found = start(solve(one_draw("a > b + 1", a=NORMAL, b=NORMAL)))
    assert found["value"] == approx(stats.norm.sf(math.sqrt(2)), rel=0.01)


def test_many_noises():
    names = "abcdfghi"
    found = start(solve(one_draw(f"({' + '.join(names)})^2", **dict.fromkeys(names, NORMAL))))
    assert found["value"] == approx(2.4**2 + 2, abs=2 * found["error_estimate"])
    assert found["error_estimate"] < 0.01 * found["value"]


def test_a_rare_failure_drawn_from_a_uniform_noise():
    found = start(
        solve("""
        system:
          states: {alive: {values: [0, 1]}}
          noise: {r: {distribution: uniform, low: 0, high: 1}}
          next: {alive: 0 if r < 0.0007 else alive}
        reward: {running: alive}
        discount: 0.999
        starts: [{alive: 1}]
        """)
    )
    assert found["value"] == approx(1 / (1 - 0.999 * 0.9993), rel=0.005)


@pytest.mark.parametrize(
    "noise",
    [
        {"values": [0, 1], "probabilities": ["1 - effort", "effort"]},
        {"distribution": "uniform", "low": "effort", "high": "1 + effort"},
    ],
    ids=["listed", "uniform"],
)
def test_the_action_sets_the_odds(noise):
    file = """
        system:
          states: {x: {values: [0]}}
          actions: {effort: {range: [0, 1]}}
          next: {x: x}
        reward: {running: (w >= 1) - 1.3 * effort^2}
        discount: 0.5
        starts: [{x: 0}]
        """
    found = start(solve(file, {"system.noise": {"w": noise}}))
    assert found["value"] == approx(2 / 5.2, rel=0.005)
    assert found["action"]["effort"] == approx(1 / 2.6, rel=0.02)


def test_the_newsvendor_orders_the_critical_fractile():
    found = start(
        solve("""
        system:
          states: {x: {values: [0]}}
          actions: {order: {range: [0, 200]}}
          noise: {demand: {distribution: normal, mean: 100, std: 20}}
          next: {x: x}
        cost: {running: "max(order - demand, 0) + 9 * max(demand - order, 0)"}
        horizon: 1
        starts: [{x: 0}]
        """)
    )
    z = stats.norm.ppf(0.9)
    assert found["value"] == approx(200 * stats.norm.pdf(z), rel=0.005)
    assert found["action"]["order"] == approx(100 + 20 * z, rel=0.01)


def test_noise_that_grows_with_the_state_and_the_action():
    result = solve("""
        system:
          states: {x: {range: [-6, 6], edge: extend}}
          actions: {u: {range: [-6, 6]}}
          noise:
            a: {distribution: normal, std: 0.2 * abs(x)}
            b: {distribution: normal, std: 0.4 * abs(u)}
          next: {x: x + u + a + b}
        cost: {running: x^2 + u^2}
        discount: 0.9
        starts: [{x: 1}]
        """)
    p = 0
    for _ in range(200):
        p = 1 + 0.9 * p * 1.04 - (0.9 * p) ** 2 / (1 + 0.9 * p * 1.16)
    assert start(result)["value"] == approx(p, rel=0.005)


def test_a_chain_is_read_from_row_to_column_after_the_other_states_move():
    chain = np.array([[0.6, 0.4, 0], [0.1, 0.2, 0.7], [0.5, 0, 0.5]])
    result = solve(
        {
            "system": {
                "states": {"z": {"values": [1, 4, 9], "transition": chain}, "before": {"values": [1, 4, 9]}},
                "next": {"before": "z"},
            },
            "cost": {"running": "z * before"},
            "discount": 0.9,
        }
    )
    z = np.array([1, 4, 9])
    later = 0.9 * np.linalg.solve(np.eye(3) - 0.9 * chain, z * (chain @ z))
    assert values(result, [z, [4, 4, 4]]) == approx(4 * z + later, rel=1e-4)


def test_two_ar1_states_have_the_stated_moments():
    found = start(
        solve("""
        system:
          states:
            y: {ar1: {rho: 0.8, std: 0.3, mean: 2, points: 5}}
            z: {ar1: {rho: -0.5, std: 1, points: 3}}
        cost: {running: (y + z)^2}
        discount: 0.9
        starts: [{y: 2, z: 0}]
        """)
    )
    t = np.arange(500)
    mean = 0.9**t @ (4 + 0.09 * (1 - 0.64**t) / 0.36 + (1 - 0.25**t) / 0.75)
    assert found["value"] == approx(mean, rel=1e-4)
    assert found["simulated"] == approx(mean, abs=4 * found["simulated_error"])


def test_noise_is_held_through_a_step_of_the_integrator():
    result = solve("""
        system:
          dt: 0.5
          states: {x: {range: [-9, 9], edge: extend}}
          noise: {w: {distribution: normal, std: 1}}
          derivatives: {x: w}
        cost: {running: x^2}
        horizon: 4
        starts: [{x: 1}]
        """)
    assert start(result)["value"] == approx(sum(0.5 * (1 + 0.25 * k) + 0.5**3 / 3 for k in range(4)), rel=1e-3)


def test_a_random_walk_ends_at_a_stop_with_the_odds_of_the_gamblers_ruin():
    result = solve("""
        system:
          states: {x: {range: [0, 30], integer: true}}
          noise: {w: {values: [-1, 1], probabilities: [0.52, 0.48]}}
          next: {x: x + w}
        reward: {stop: [{when: x == 0}, {when: x == 30, value: 1}]}
        """)
    x, odds = np.arange(31), 0.52 / 0.48
    assert values(result, x) == approx((odds**x - 1) / (odds**30 - 1), abs=1e-3)


def test_noise_carries_the_state_into_a_stop():
    """Uniform draws pass a sum of 1 after e of them on average."""
    result = solve("""
        system:
          states: {x: {range: [0, 1]}}
          noise: {w: {distribution: uniform, low: 0, high: 1}}
          next: {x: x + w}
        cost: {running: 1, stop: [{when: x >= 1}]}
        starts: [{x: 0}, {x: 0.5}]
        """)
    assert [start(result, i)["value"] for i in (0, 1)] == approx([math.e, math.e**0.5], rel=0.01)


def test_job_search_has_the_known_reservation_wage():
    result = solve("""
        system:
          states: {offer: {range: [0, 1]}}
          actions: {answer: {values: [refuse, accept]}}
          noise: {w: {distribution: uniform, low: 0, high: 1}}
          next: {offer: w}
        reward: {stop: [{when: answer == accept, value: offer}]}
        discount: 0.98
        starts: [{offer: 0}]
        """)
    assert start(result)["value"] == approx((1 - math.sqrt(1 - 0.98**2)) / 0.98, rel=0.005)


@pytest.mark.parametrize("method", ["value-iteration", "policy-iteration"])
@pytest.mark.parametrize("expectation", ["quadrature", "gaussian", pytest.param("monte-carlo", marks=pytest.mark.slow)])
def test_each_rule_meets_the_riccati_equation(expectation, method):
    found = start(solve("lqg", {"grid": {"x": 33, "v": 33}}, method=method, expectation=expectation))
    sampling = found["sampling_error"] if expectation == "monte-carlo" else 0
    assert found["value"] == approx(RICCATI, abs=0.003 * RICCATI + 3 * sampling)
    assert sampling < 0.05 * RICCATI


@pytest.mark.slow
@pytest.mark.parametrize("expectation", ["gaussian", "monte-carlo"])
def test_each_rule_follows_noise_along_a_segment(expectation):
    """With no action to hold, a longer segment has the same answer."""
    file = """
        system:
          states: {x: {range: [-5, 5], edge: extend}}
          noise: {w: {distribution: normal, std: 0.4}}
          next: {x: 0.8 * x + w}
        cost: {running: x^2}
        discount: 0.9
        grid: {x: 81}
        starts: [{x: 1}]
        """
    found = start(solve(file, expectation=expectation, segment=4))
    exact = (1 + 9 * 0.16) / (1 - 0.9 * 0.64)
    assert found["value"] == approx(exact, abs=0.003 * exact + 3 * found.get("sampling_error", 0))


@pytest.mark.slow
def test_the_sampling_error_is_of_the_size_of_the_real_error():
    changes = {"grid": {"x": 33, "v": 33}}
    exact = start(solve("lqg", changes))["value"]
    found = [start(solve("lqg", changes, method="monte-carlo", samples=16, seed=seed)) for seed in range(6)]
    assert all(abs(one["value"] - exact) <= 3 * one["error_estimate"] for one in found), (exact, found)
    assert all(0 < one["sampling_error"] <= one["error_estimate"] for one in found)


def test_a_shared_expectation_with_far_apart_outcomes():
    """Its matrix is then held by rows, not in dense bands."""
    result = solve("""
        system:
          states:
            side: {values: [1, 2, 3]}
            x: {range: [0, 2999], integer: true, edge: clip}
          noise: {jump: {values: [-1200, 1500], probabilities: [0.25, 0.75]}}
          next: {side: side, x: x + jump}
        cost: {terminal: side * x^2}
        horizon: 2
        """)
    x = np.arange(3000)
    expected = x**2.0
    for _ in range(2):
        expected = 0.25 * expected[np.maximum(x - 1200, 0)] + 0.75 * expected[np.minimum(x + 1500, 2999)]
    assert "once a sweep: jump along x" in result.choices["expectation"]
    assert values(result, [np.full(3000, 3), x]) == approx(3 * expected)


def test_a_listed_action_of_whole_numbers_leaves_the_noises_their_stages():
    machine, wear = {"range": [0, 6], "integer": True, "edge": "clip"}, {"distribution": "poisson", "mean": 0.5}
    system = {
        "states": {"a": machine, "b": machine},
        "actions": {"fix": {"values": [0, 1]}},
        "noise": {"v": wear, "w": wear},
        "next": {"a": "a * (1 - fix) + v", "b": "b * (1 - fix) + w"},
    }
    spec = {"system": system, "cost": {"running": "9 * fix + a * b"}, "discount": 0.9}
    listed, ranged = solve(spec), solve(spec, {"system.actions.fix": {"range": [0, 1], "integer": True}})
    assert listed.choices["expectation"] == "once a sweep: v along a, then w along b"
    assert listed.solution.stored.values == approx(ranged.solution.stored.values)


def test_a_discount_is_judged_only_at_values_that_a_noise_can_take():
    system = {
        "states": {"x": {"range": [0, 1]}},
        "noise": {"growth": {"distribution": "lognormal", "mean": -0.1, "std": 0.1}},
        "next": {"x": "x"},
    }
    spec = {"system": system, "cost": {"terminal": 1}, "discount": "growth", "horizon": 2, "starts": [{"x": 0.5}]}
    assert start(solve(spec))["value"] == approx(np.exp(2 * (-0.1 + 0.1**2 / 2)))


def test_a_nested_rule_that_stops_early_agrees_with_the_whole_one(monkeypatch):
    changes = {"horizon": 8, "grid.cash": {"points": 80, "spacing": "log"}}
    early = solve("life_cycle", changes).solution.stored.values
    monkeypatch.setattr("dpcli.grid.stage_kernel.SETTLED", 0)
    whole = solve("life_cycle", changes).solution.stored.values
    assert early == approx(whole, rel=1e-3) and (early != whole).any()
