"""Restating a problem does not change its answer, under the default scheme as under the textbook one."""

from functools import cache

import numpy as np
import pytest
from oracle import RandomProblem
from solving import solve, values

import dpcli
from dpcli.iterate.method import Context

PROBLEMS = {"plain": RandomProblem(21, (25, 24)), "noisy": RandomProblem(22, (9, 10, 8), noisy=True)}
each_problem = pytest.mark.parametrize("name", PROBLEMS)


@cache
def reference(name):
    return values(solve(PROBLEMS[name].file()), PROBLEMS[name].nodes)


@each_problem
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_scaling_the_cost_scales_the_value(name, scale):
    found = values(solve(PROBLEMS[name].file(scale=scale)), PROBLEMS[name].nodes)
    np.testing.assert_allclose(found / scale, reference(name), rtol=1e-4)


@each_problem
def test_a_reward_mirrors_a_cost(name):
    found = values(solve(PROBLEMS[name].file(scale=-1, sense="reward")), PROBLEMS[name].nodes)
    np.testing.assert_allclose(-found, reference(name), rtol=1e-9)


@each_problem
@pytest.mark.parametrize(("shift", "stretch"), [(1e4, 1), (0, 1e-7), (-3e7, 1e6)])
def test_shifting_or_rescaling_a_state_changes_nothing(name, shift, stretch):
    problem = PROBLEMS[name]
    result = solve(problem.file(low=shift + stretch * problem.low, width=stretch * problem.width))
    np.testing.assert_allclose(values(result, shift + stretch * problem.nodes), reference(name), rtol=1e-4)


@each_problem
@pytest.mark.parametrize(("interpolation", "within"), [("multilinear", 1e-6), ("auto", 5e-3)])
def test_the_order_of_states_does_not_matter(name, interpolation, within):
    problem = PROBLEMS[name]
    order = list(range(len(problem.shape)))[::-1]
    expected = problem.values()[0] if interpolation == "multilinear" else reference(name)
    result = solve(problem.file(order=order, interpolation=interpolation, segment=1, tolerance=1e-6))
    np.testing.assert_allclose(values(result, problem.nodes[order]), expected, rtol=within)


@pytest.mark.parametrize(
    "settings",
    [{}, {"noisy": True, "horizon": 3}, {"period": 2, "spacings": ("log",)}],
    ids=["plain", "horizon", "period"],
)
@pytest.mark.parametrize("precision", ["double", pytest.param("single", marks=pytest.mark.slow)])
def test_save_then_load_is_exact(settings, precision, tmp_path):
    problem = RandomProblem(23, **settings)
    run = dpcli.solve(problem.file(precision=precision), output=tmp_path / "run", report=False)
    loaded, step = dpcli.load(tmp_path / "run"), int(bool(settings))
    states = problem.low + problem.width * np.random.default_rng(0).random((200, 2))
    assert np.array_equal(run.value(states, step), loaded.value(states, step))
    assert np.array_equal(run.action(states, step), loaded.action(states, step))
    table = np.load(tmp_path / "run" / "value.npy")
    np.testing.assert_allclose(loaded.value(problem.nodes.T, step), (table[1] if step else table).ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    "solver",
    [{}, {"method": "random-actions", "schedule": "adaptive"}, {"method": "monte-carlo", "samples": 4}],
    ids=["auto", "random-actions", "monte-carlo"],
)
def test_the_thread_count_does_not_change_a_bit(solver):
    problem = RandomProblem(24, (150, 140), noisy="samples" in solver, discount=0.7)
    one, three = (solve(problem.file(**solver), context=Context(threads=n)) for n in (1, 3))
    assert np.array_equal(values(one, problem.nodes), values(three, problem.nodes))
    assert [row[3] for row in one.history] == [row[3] for row in three.history]


@pytest.mark.parametrize("method", ["value-iteration", "policy-iteration", "random-actions"])
@pytest.mark.parametrize(
    "guess",
    [{"initial_value": "-1000 * x0"}, {"initial_value": 1e4, "initial_policy": {"u": "sin(x1)"}}],
    ids=["low", "high"],
)
def test_a_first_guess_does_not_change_the_answer(method, guess):
    problem = RandomProblem(25)
    result = solve(problem.file(interpolation="multilinear", segment=1, tolerance=1e-6, method=method, **guess))
    np.testing.assert_allclose(values(result, problem.nodes), problem.values()[0], atol=1e-6, rtol=0)


def test_a_warm_start_from_another_problem_and_grid_does_not_change_the_answer():
    problem, options = RandomProblem(26), {"interpolation": "multilinear", "segment": 1, "tolerance": 1e-6}
    earlier = solve(RandomProblem(26, (12, 5), discount=0.5).file(scale=-30))
    result = solve(problem.file(**options), context=Context(warm_start=earlier.solution))
    np.testing.assert_allclose(values(result, problem.nodes), problem.values()[0], atol=1e-6, rtol=0)


def test_a_warm_start_from_the_answer_saves_sweeps():
    file = RandomProblem(27, discount=0.98).file(method="value-iteration", interpolation="multilinear", segment=1)
    cold = solve(file)
    assert len(solve(file, context=Context(warm_start=cold.solution)).history) < len(cold.history) / 3
