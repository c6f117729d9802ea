import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dpcli

pytestmark = pytest.mark.usefixtures("workdir")

TURNTABLE = {
    "system": {
        "states": {"angle": {"range": ["-pi", "pi"], "edge": "wrap"}, "gear": {"values": [0.5, 2]}},
        "actions": {"u": {"range": [-1, 1]}},
        "next": {"angle": "angle + 0.2 * gear * u", "gear": "gear"},
    },
    "cost": {"running": "1 - cos(angle) + u^2"},
    "discount": 0.8,
    "grid": {"angle": 32},
}


def test_solve_prints_nothing_and_answers_one_state_or_many(capfd):
    run = dpcli.solve("walk.yaml", set={"parameters.price": 2}, report=False)
    assert capfd.readouterr() == ("", "")
    assert run.status == "converged"
    assert isinstance(run.value([4]), float)
    assert run.value([4]) == run.value(4) == run.value(np.array([4])) == pytest.approx(20, rel=1e-4)
    x = np.arange(1, 11)
    assert run.value(x[:, None]) == pytest.approx(x * (x + 1), rel=1e-4)
    assert run.action([4]).tolist() == [-1]
    assert run.action(x[:, None], policy="nearest").tolist() == [[-1]] * 10
    assert run.q([4], [[-1], [0], [1]]) == pytest.approx([20, 28, 38], rel=1e-4)
    assert run.q([4], [1]) == pytest.approx(38, rel=1e-4)
    assert run.action(np.empty((0, 1))).shape == (0, 1)


def test_a_dict_with_arrays_gives_a_run_that_needs_nothing_outside_its_folder():
    prices = np.random.default_rng(0).random(300)
    spec = {
        "name": "shop",
        "parameters": {"price": prices},
        "system": {"states": {"x": {"range": [0, 299], "integer": True}}, "next": {"x": "x"}},
        "reward": {"running": "price[x]"},
        "discount": 0.5,
        "solver": {"tolerance": 1e-9},
    }
    run, states = dpcli.solve(spec, report=False), np.arange(300)[:, None]
    assert run.value(states) == pytest.approx(2 * prices, abs=1e-8)
    shutil.move("outputs/shop/1", "moved")
    loaded = dpcli.load("moved")
    assert np.array_equal(loaded.value(states), run.value(states))
    assert loaded.action([3]).shape == (0,)
    assert loaded.history["sweep"].tolist() == list(range(1, loaded.summary["sweeps"] + 1))
    with pytest.raises(dpcli.BadInput, match="no start"):
        loaded.simulate()


def test_infeasible_states_and_forbidden_actions():
    run = dpcli.solve("ridge.yaml", report=False)
    assert run.value([[0.1], [0.9]]) == pytest.approx([2, math.inf], rel=1e-3)
    assert np.isnan(run.action([[0.1], [0.9]])[:, 0]).tolist() == [False, True]
    assert np.isnan(run.action([0.9])).all()
    assert run.q([0.3], [[-0.5], [0.5], [-0.6]]) == pytest.approx([2, math.inf, math.inf], rel=1e-3)


def test_one_state_is_checked_as_a_batch_is():
    run = dpcli.solve(TURNTABLE, report=False)
    states = [[math.pi, 2], [-math.pi, 2], [7.0, 0.5], [0.3, 2.000001], [1, 2]]
    assert np.array_equal([run.action(state) for state in states], run.action(states))
    assert np.array_equal([run.value(state) for state in states], run.value(states))
    for bad in ([0.0], [0, 1], [math.nan, 2], ["a", 2], np.zeros((2, 2, 2)) + 2, None):
        with pytest.raises(dpcli.BadInput):
            run.action(bad)
    with pytest.raises(dpcli.BadInput, match="whole number"):
        run.action([0, 2], step=0.5)
    with pytest.raises(dpcli.BadInput, match="3 actions"):
        run.q([[0, 2], [1, 2]], [[0]] * 3)


@pytest.mark.parametrize("policy", ["nearest", "linear", "cubic"])
def test_every_reading_of_the_policy_is_close_to_the_best_action(policy):
    run = dpcli.solve(TURNTABLE, report=False)
    states = [[angle, 2] for angle in np.linspace(-2, 2, 30)]
    assert run.action(states, policy=policy) == pytest.approx(run.action(states), abs=0.1)


def test_answers_are_the_callers_own_and_threads_do_not_mix_them():
    dpcli.solve(TURNTABLE, output="run", report=False)
    run, states = dpcli.load("run"), [[angle, 2] for angle in np.linspace(-3, 3, 400).tolist()]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run.action, states))
    assert np.array_equal(together, run.action(states))
    assert np.ptp(together) > 0.1


def test_simulate_gives_paths_and_costs():
    run = dpcli.solve("coins.yaml", report=False)
    replay = run.simulate(noise={"w": [1, 1, 0, 1]})
    assert replay.path()["heads"].tolist() == [0, 1, 2, 2, 3]
    assert replay.costs.tolist() == [[33]]
    late = run.simulate([[0], [2]], step=3, episodes=50, record=True)
    assert set(late.costs[1]) == set(late.costs[0] + 20)
    assert not np.array_equal(late.costs[1], late.costs[0] + 20), "each start has draws of its own"
    assert late.path(1, 7)["step"].tolist() == [3, 4]
    with pytest.raises(dpcli.BadInput, match="longer"):
        run.simulate(set={"horizon": 5})


def test_a_warm_start_saves_sweeps_and_needs_the_same_states():
    cold = dpcli.solve("drift.yaml", report=False)
    warm = dpcli.solve("drift.yaml", from_run="outputs/drift", report=False)
    assert warm.summary["sweeps"] < cold.summary["sweeps"] / 2
    assert warm.value([50]) == pytest.approx(cold.value([50]), abs=2e-6)
    with pytest.raises(dpcli.BadInput, match="states x"):
        dpcli.solve("coins.yaml", from_run=cold)
    assert not Path("outputs/coins").exists()
