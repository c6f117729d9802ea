"""Policies that follow optimized trajectories."""

import threading
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from solving import meets, solve

import dpcli
from dpcli.iterate.method import Context
from dpcli.model.circles import shortest
from dpcli.plans.search import plan_from
from dpcli.plans.tubes import Tubes

TO_A_POINT = """
system:
  states: {x: {range: [-2, 2]}, v: {range: [-1, 1]}}
  actions: {u: {range: [-1, 1]}}
  next: {x: x + v, v: v + u}
  final: [x == 0, v == 0]
cost: {running: u^2}
horizon: 10
starts: [{x: 1, v: 0}]
"""


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    changes = {"grid": {"theta": 16, "omega": 17}, "solver.policy": "plan"}
    return dpcli.load(dpcli.solve("pendulum", changes, output=tmp_path_factory.mktemp("plan")).folder)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_among_tubes_agrees_with_numpy(seed):
    generator, count, circles = np.random.default_rng(seed), 700, np.array([2.0, 0, 0])
    centres, slopes = generator.uniform(-1, 1, (2, count, 3))
    factors = np.triu(generator.uniform(-2, 2, (count, 3, 3)), 1) + 5 * np.eye(3)
    rows = np.column_stack([centres, generator.random(count), 5 * slopes, factors.reshape(count, -1)])
    points = generator.uniform(-1.3, 1.3, (300, 3))
    away = shortest(points[:, None] - centres, circles)
    misfits = (np.einsum("mij,pmj->pmi", factors, away) ** 2).sum(axis=2)
    scores = np.where(misfits <= 1, rows[:, 3] + (5 * slopes * away).sum(axis=2) + misfits, np.inf)
    expected = np.where(np.isinf(scores.min(axis=1)), -1, scores.argmin(axis=1))
    assert 0 < (expected < 0).mean() < 1
    assert Tubes(rows, circles)(points).tolist() == expected.tolist()


def test_a_coarse_grid_with_plans_gives_the_optimum(pendulum):
    found = pendulum.summary["starts"][0]
    assert (pendulum.status, pendulum.summary["choices"]["policy"]) == ("converged", "plan")
    assert [found["value"], found["simulated"], pendulum.simulate().costs[0, 0]] == approx([5.6337] * 3, rel=1e-3)
    state = pendulum.problem.starts[0]
    assert pendulum.q(state, pendulum.action(state)) == approx(pendulum.value(state), rel=1e-4)
    assert pendulum.simulate(policy="linear").costs[0, 0] > 1.05 * 5.6337


def test_plans_are_near_the_optimum_from_other_states(pendulum):
    states = np.random.default_rng(0).uniform([-3, -6], [3, 6], (40, 2))
    best = solve("pendulum").solution.values(states.T)
    assert np.median(pendulum.simulate(states).costs[:, 0] / best) < 1.03


def test_a_run_without_plans_refuses_to_follow_them(dp):
    dp("solve walk.yaml --no-report")
    assert "holds no plans" in dp("simulate walk --policy plan").err
    assert "policy: plan needs a continuous state" in dp("solve walk.yaml --set solver.policy=plan").err


def test_two_final_equalities():
    meets(solve(TO_A_POINT), 12 / (10**3 - 10), within=1e-3)


def test_an_export_that_breaks_a_constraint_exits_with_3(dp):
    Path("point.yaml").write_text(TO_A_POINT)
    dp("solve point.yaml --no-report")
    assert dp("export point --to python -o policy.py").code == 0
    rounded = dp("export point --to c -o policy.c --json")  # single precision cannot meet an equality
    assert (rounded.code, rounded.json["starts"][0]["violation"]["line"]) == (3, 6)


def test_refinement_passes_a_kink_in_the_cost(tmp_path):
    run = dpcli.solve(
        "train", {"grid": {"position": 101, "speed": 36}, "solver.policy": "linear"}, output=tmp_path, report=False
    )
    found = run.simulate(refine=True).trajectories[0]
    assert found["refined_cost"] == approx(18.65758, rel=0.007)
    assert (found["ended"], found["steps"], found["final"]["position"]) == ("horizon", 150, approx(5000, abs=5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "best"),
    [("cart_pole_swing", 4.82516), ("two_link", 9.9558), ("lander", 30.27141), ("quadrotor", 26.04018)],
)
def test_four_to_six_states_with_no_grid(name, best):
    meets(solve(name, {"grid": {}}, context=Context()), best, within=0.005)


def test_a_path_that_pays_for_ever_is_no_plan():
    system = {"states": {"x": {"range": [-2, 2]}}, "actions": {"u": {"range": [-1, 1]}}, "next": {"x": "1.2 * x + u"}}
    spec = {"system": system, "cost": {"running": "x^2 + u^2 + 0.01"}, "starts": [{"x": 1}], "grid": {"x": 21}}
    table = dpcli.Model(spec, {"solver.max_sweeps": 30}).solve().solution
    assert plan_from(table, np.ones(1), 1, threading.Event()) is None
