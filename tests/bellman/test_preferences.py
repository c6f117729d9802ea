"""Opponents, risk and random choice, against a plain NumPy solver and closed forms."""

import ctypes
import math
import runpy
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
import yaml
from pytest import approx
from scipy.special import logsumexp
from solving import meets, solve, start, values

import dpcli

STATES, ACTIONS, REPLIES, OUTCOMES = 7, 3, 2, 4
RISKS = {
    "mean": None,
    "worst": {"measure": "worst"},
    "cvar": {"measure": "cvar", "tail": 0.3},
    "blend": {"measure": "cvar", "tail": 0.15, "weight": 0.4},
    "averse": {"measure": "entropic", "aversion": 0.8},
    "seeking": {"measure": "entropic", "aversion": -0.5},
}


def measure(risk, x, chances):
    if risk is None:
        return x @ chances
    if risk["measure"] == "worst":
        return x[..., chances > 0].max(axis=-1)
    if risk["measure"] == "entropic":
        return logsumexp(risk["aversion"] * x, b=chances, axis=-1) / risk["aversion"]
    tail = (x + np.maximum(x[..., None, :] - x[..., None], 0) @ chances / risk["tail"]).min(axis=-1)
    return x @ chances + risk.get("weight", 1) * (tail - x @ chances)


def finite_game(seed, opposed=True):
    generator = np.random.default_rng(seed)
    shape = STATES, ACTIONS, REPLIES if opposed else 1, OUTCOMES
    following, cost = generator.integers(STATES, size=shape), generator.normal(size=shape)
    chances = np.append(generator.dirichlet(np.ones(OUTCOMES - 1)), 0)
    place = f"[s][a][{'d' if opposed else 0}][w]"
    system = {
        "states": {"s": {"range": [0, STATES - 1], "integer": True}},
        "actions": {"a": {"values": list(range(ACTIONS))}},
        "disturbances": {"d": {"range": [0, REPLIES - 1], "integer": True}} if opposed else None,
        "noise": {"w": {"probabilities": chances.tolist()}},
        "next": {"s": f"following{place}"},
    }
    spec = {"parameters": {"following": following, "price": cost}, "system": system, "starts": [{"s": 0}]}
    return spec | {"cost": {"running": f"price{place}"}}, following, cost, chances


@pytest.mark.parametrize(("name", "opposed", "shock"), list(product(RISKS, (False, True), (None, 0.4))))
def test_every_combination_against_numpy(name, opposed, shock):
    seed = sum(map(ord, name)) + 2 * opposed + bool(shock)
    spec, following, cost, chances = finite_game(seed, opposed)
    horizon, expected = [None, 5][seed % 2], np.zeros(STATES)
    for _ in range(horizon or 300):
        q = measure(RISKS[name], cost + 0.9 * expected[following], chances).max(axis=2)
        expected = -shock * logsumexp(-q / shock, axis=1) if shock else q.min(axis=1)
    result = solve(spec | {"discount": 0.9, "horizon": horizon, "risk": RISKS[name], "taste_shock": shock})
    assert values(result, range(STATES)) == approx(expected, abs=1e-5)
    assert start(result)["error_estimate"] < 1e-4 and not result.warnings


@pytest.mark.parametrize(("aversion", "elasticity"), [(5, 1.5), (1, 0.5), (3, 1), (1, 1), (0.5, 2)])
def test_epstein_zin_against_numpy(aversion, elasticity):
    spec, following, cost, chances = finite_game(3, opposed=False)
    reward, expected, r = np.exp(cost[:, :, 0, 0]), np.ones(STATES), 1 - 1 / elasticity
    for _ in range(400):
        later = expected[following[:, :, 0]]
        sure = (
            np.exp(np.log(later) @ chances)
            if aversion == 1
            else (later ** (1 - aversion) @ chances) ** (1 / (1 - aversion))
        )
        expected = ((0.1 * reward**r + 0.9 * sure**r) ** (1 / r) if r else reward**0.1 * sure**0.9).max(axis=1)
    spec["parameters"]["price"] = reward
    risk = {"measure": "epstein-zin", "aversion": aversion, "elasticity": elasticity}
    result = solve(spec | {"cost": None, "reward": {"running": "price[s][a]"}, "discount": 0.9, "risk": risk})
    assert values(result, range(STATES)) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(("seed", "horizon"), list(product(range(3), (None, 2))))
def test_the_worst_step_with_a_stop_against_numpy(seed, horizon):
    spec, following, cost, _ = finite_game(seed)
    spec["system"]["noise"]["w"] = {"probabilities": [0.5, 0.5]}
    level = expected = cost[:, 0, 0, 0]
    stopped = np.arange(STATES) == 3
    expected = np.where(stopped, np.maximum(level, -0.2), np.maximum(level, 0.1) if horizon else level)
    for _ in range(horizon or 50):
        expected = np.where(
            stopped, expected, np.maximum(level, expected[following[..., :2]].max(axis=(2, 3)).min(axis=1))
        )
    aim = {"running": "price[s][0][0][0]", "stop": {"when": "s == 3", "value": -0.2}, "terminal": horizon and 0.1}
    result = solve(spec | {"cost": aim, "criterion": "worst-step", "horizon": horizon, "risk": RISKS["worst"]})
    assert values(result, range(STATES)) == approx(expected, abs=1e-12)


REGULATOR = yaml.safe_load("""
system:
  states: {x: {range: [-6, 6], edge: extend}}
  actions: {u: {range: [-6, 6]}}
  next: {x: x + u + w}
cost: {running: x^2 + u^2}
starts: [{x: 1}]
""")
GAME = {"system.disturbances": {"w": {"range": [-4, 4]}}, "cost.running": "x^2 + u^2 - 5 * w^2"}


def riccati(steps, penalty, discount=1.0):
    """The coefficient of x^2 at each step from the last, against an opponent who pays `penalty` w^2."""
    found = [0.0]
    for _ in range(steps):
        ahead = discount * found[-1] / (1 - discount * found[-1] / penalty)
        found.append(1 + ahead / (1 + ahead))
    return found


@pytest.mark.parametrize(
    ("time", "method"), [({"horizon": 6}, "auto"), ({"discount": 0.9}, "auto"), ({"discount": 0.9}, "adaptive-grid")]
)
def test_a_continuous_opponent_meets_riccati(time, method):
    exact = riccati(time.get("horizon", 200), 5, time.get("discount", 1))[-1]
    found = start(solve(REGULATOR | time, GAME, method=method))
    assert found["value"] == approx(exact, rel=0.01) and found["simulated"] == approx(exact, rel=0.01)
    assert abs(found["value"] - exact) <= 2 * found["error_estimate"] + 1e-6 and "simulated_error" not in found


def test_an_entropic_regulator_meets_jacobson_and_its_premium_is_no_error():
    changes = {"system.noise": {"w": {"distribution": "normal", "std": 0.4}}, "horizon": 5}
    found = start(solve(REGULATOR, changes | {"risk": {"measure": "entropic", "aversion": 0.5}}))
    slopes = riccati(5, 1 / 0.16)
    assert found["value"] == approx(slopes[-1] - sum(math.log(1 - 0.16 * p) for p in slopes[:-1]), rel=1e-5)
    assert found["value"] - found["simulated"] > 0.1 > 100 * found["error_estimate"]


ONE_DRAW = {
    "system": {"states": {"s": {"values": [0]}}, "next": {"s": "s"}},
    "cost": {"running": "3 + w"},
    "horizon": 1,
    "starts": [{"s": 0}],
}


@pytest.mark.parametrize(
    ("changes", "exact"),
    [
        (
            {
                "system.noise.w.distribution": "normal",
                "system.noise.w.std": 2,
                "risk": {"measure": "cvar", "tail": 0.05},
            },
            7.125426,
        ),
        (
            {
                "system.noise.w": {"distribution": "uniform", "low": 0, "high": 1},
                "cost.running": "1 + exp(-((w - 0.37) / 0.02)^2) + w / 2",
                "risk.measure": "worst",
            },
            2.185025,
        ),
    ],
)
def test_the_audit_finds_a_tail_and_a_narrow_worst_case(changes, exact):
    found = start(solve(ONE_DRAW, changes))
    assert found["value"] == approx(exact, rel=0.01)
    assert abs(found["value"] - exact) <= 2 * found["error_estimate"] + 1e-4


def test_continuous_actions_are_optimized_within_each_choice():
    changes = {"system.actions": {"far": {"values": [0, 1]}, "u": {"range": [-6, 6]}}, "system.next.x": "x"}
    changes |= {"cost.running": "(u - 3.3 * far + x)^2 + 200 * far", "taste_shock": 2, "horizon": 1}
    run = dpcli.Model(REGULATOR, changes).solve()
    assert run.probabilities([1.0]) == approx([1, math.exp(-100)], rel=1e-6, abs=0)
    assert run.choices == [{"far": 0}, {"far": 1}] and run.action([1.0]) == approx([0, -1], abs=1e-6)


def test_drawn_choices_agree_with_the_distribution_and_the_value():
    run = dpcli.Model("bus_engine", {"discount": 0.95, "parameters.new_engine": 2, "horizon": 30}).solve()
    simulation = run.simulate(episodes=4000)
    assert simulation.paths["choice"][0, :, 20].mean() == approx(run.distribution().mean("choice")[20], abs=0.02)
    assert simulation.costs.mean() == approx(run.value([0]), abs=4 * simulation.trajectories[0]["cost_error"])


def test_a_written_disturbance_replaces_the_opponent():
    run = dpcli.Model(REGULATOR | {"horizon": 6}, GAME).solve()
    idle = run.simulate(actions={"w": "0 * u"})
    assert not np.nansum(np.abs(idle.path()["w"])) and idle.costs[0, 0] < run.simulate().costs[0, 0] - 0.01
    assert run.distribution().mean("x")[1] == approx(run.simulate().path()["x"][1], abs=1e-6)


@pytest.fixture(scope="module")
def braking():
    system = {
        "dt": 0.05,
        "states": {"x": {"range": [-1.5, 1.5], "edge": "clip"}, "v": {"range": [-2, 2], "edge": "clip"}},
        "actions": {"u": {"range": [-1, 1]}},
        "disturbances": {"wind": {"range": [-0.3, 0.3]}},
        "derivatives": {"x": "v", "v": "u + wind"},
    }
    aim = {"reward": {"running": "1 - x"}, "criterion": "worst-step"}
    return dpcli.Model({"name": "car", "system": system, "starts": [{"x": -0.5, "v": 1}]} | aim).solve()


def test_the_clearance_of_a_braking_car(braking):
    assert braking.status == "converged" and braking.value([-0.5, 1]) == approx(1.5 - 1 / 1.4, abs=0.005)


def compiled_filter(file):
    library = file.with_suffix(".so")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", library, file, "-lm"], check=True)
    function = ctypes.CDLL(str(library)).car_safe_action

    def filtered(states, wanted):
        found = np.zeros((len(states), 1), np.float32)
        for x, w, u in zip(np.float32(states), np.float32(wanted), found, strict=True):
            function(x.ctypes, w.ctypes, ctypes.c_long(0), u.ctypes)
        return found

    return filtered


@pytest.mark.parametrize("form", ["run", "python", "c"])
def test_a_filter_lets_a_reckless_driver_near_the_wall_and_no_further(braking, form, tmp_path):
    if form == "c" and not shutil.which("cc"):
        pytest.skip("no C compiler")
    filtered, file, generator = braking.safe_action, tmp_path / f"car.{form}", np.random.default_rng(0)
    if form != "run":
        dpcli.export(braking, form, file)
        filtered = compiled_filter(file) if form == "c" else runpy.run_path(file)["safe_action"]
    states = np.array([[-0.5, 1.0]] * 50)
    for _ in range(80):
        push = filtered(states, generator.uniform(0, 1, (50, 1)))[:, 0] + 0.3
        states = states + 0.05 * np.column_stack([states[:, 1] + 0.025 * push, push])
        assert states[:, 0].max() < 1
    assert states[:, 0].min() > 0.8 and filtered([[-1, -1]], [[0.7]])[0] == approx([0.7])


def test_the_pursuit_takes_the_distance_over_the_difference_in_speed():
    meets(solve("pursuit"), math.hypot(3, 1) - 1, 0.002)


def test_the_cautious_reservoir_against_a_fine_table():
    storage, release, value = np.linspace(0, 100, 401), np.linspace(0, 30, 121), np.zeros(401)
    risk, chances = {"measure": "cvar", "tail": 0.25, "weight": 0.5}, np.array([0.15, 0.35, 0.35, 0.15])
    for _ in range(250):
        ahead = measure(risk, np.interp(storage[:, None] + [4, 15, 30, 55], storage, value), chances)
        left = storage[:, None] - release
        value = np.where(left < 0, np.inf, (30 - release) ** 2 / 30 + 0.95 * np.interp(left, storage, ahead)).min(
            axis=1
        )
    assert start(solve("cautious_reservoir"))["value"] == approx(value[200], rel=1e-3)


def test_the_epstein_zin_saver_against_the_recursion_for_its_slope():
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    returns = 1.01 + np.linspace(0, 1, 1001)[:, None] * (np.exp(0.05 + 0.15 * nodes) - 1.01)
    sure, slope = ((returns**-4 @ weights / weights.sum()) ** -0.25).max(), 1.0
    for _ in range(10):
        slope = (0.05**1.5 + 0.95**1.5 * (slope * sure) ** 0.5) ** 2
    assert start(solve("epstein_zin"))["value"] == approx(slope, rel=1e-5)


def test_the_bus_engines_keep_small_chances_precise():
    run = dpcli.Model("bus_engine").solve()
    assert run.value([0]) == approx(-1276.90726, rel=1e-8)
    assert run.probabilities([[0], [40], [89]])[:, 1] == approx([4.53979e-5, 0.0110350, 0.0734344], rel=1e-5)


@pytest.mark.slow
def test_the_two_aircraft_against_a_fifth_order_level_set_solver():
    run = dpcli.Model("air3d").solve()
    assert run.status == "converged"
    assert run.value(run.problem.starts) == approx([-0.6535, -2.6367, 1.874], abs=0.05)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"risk.measure": "worst"}, "no worst outcome"),
        ({"risk": {"measure": "cvar", "tail": 2}}, "a share lies in"),
        ({"risk": {"measure": "cvar", "aversion": 2}}, "cvar takes tail and weight"),
        ({"risk": {"measure": "epstein-zin", "aversion": 2, "elasticity": 2}}, "positive reward"),
        ({"criterion": "worst-step"}, "the worst so far"),
        ({"taste_shock": 1}, "listed or an integer action"),
        ({"risk": {"measure": "entropic", "aversion": 1}, "solver.method": "lqr"}, "lqr cannot take this risk"),
    ],
)
def test_a_combination_with_no_meaning_is_refused(changes, reason):
    with pytest.raises(dpcli.BadInput, match=reason):
        dpcli.check(REGULATOR, {"system.noise": {"w": {"distribution": "normal", "std": 1}}, "horizon": 2} | changes)
