"""The bounds and the accelerations, against exact solves of random chains."""

import numpy as np
import pytest
from pytest import approx
from solving import classics, solve, start

from dpcli.iterate.acceleration import aitken_gain
from dpcli.iterate.convergence import ErrorMeter
from dpcli.iterate.error_estimate import discretisation_errors
from dpcli.iterate.krylov import bicgstab
from dpcli.iterate.operator import Change
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Traits
from dpcli.model.step import Model
from dpcli.spec.load import load_problem


def chain(seed, size=30):
    generator = np.random.default_rng(seed)
    matrix = generator.random((size, size)) ** 8
    return matrix / matrix.sum(axis=1, keepdims=True), generator.normal(size=size)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_error_bound_holds_at_every_sweep(seed, in_place):
    (matrix, cost), discount = chain(seed), 0.9
    system = {"states": {"x": {"values": [0, 1]}}, "next": {"x": "x"}}
    model = Model(load_problem({"system": system, "cost": {"running": "x"}, "discount": discount}))
    traits, values = Traits(model, len(cost), len(cost), 1, 1, in_place=in_place), np.zeros(len(cost))
    meter, exact = ErrorMeter(traits, Tolerance()), np.linalg.solve(np.eye(len(cost)) - discount * matrix, cost)
    for sweep in range(1, 60):
        moves = cost + discount * matrix @ values - values
        values, change = values + moves, Change(moves.min(), moves.max(), np.abs(moves).mean())
        shift = discount / (1 - discount) * change.middle * traits.shifts
        assert np.abs(values + shift - exact).max() <= meter.measure(sweep, change, values[:1], 100).error


@pytest.mark.parametrize("seed", range(5))
def test_bicgstab_solves_what_numpy_does(seed):
    matrix, cost = chain(seed)
    left = np.eye(len(cost)) - 0.999 * matrix
    assert bicgstab(left.dot, cost, 1e-12, range(200)) == approx(np.linalg.solve(left, cost), rel=1e-8)
    assert bicgstab(left.dot, cost, 1e-12, range(1)) is None


def test_bicgstab_gives_up_on_a_singular_equation():
    assert bicgstab(np.zeros_like, np.ones(3), 1e-9, range(50)) is None


def test_aitken_sums_a_geometric_tail_and_nothing_else():
    move = np.array([1.0, 2, 3])
    assert aitken_gain(0.9 * move, move, 1) == approx(9)
    assert aitken_gain(0.9 * move[::-1], move, 1) == aitken_gain(move, move, 1) == 0


@pytest.mark.parametrize("order", [1, 3])
def test_richardson_finds_what_is_left_of_a_power_law(order):
    errors = 0.5 ** (order * np.arange(3.0))[:, None]
    assert 0.999 * errors[-1] <= discretisation_errors(7 + errors, 2, order) <= 2 * errors[-1]
    assert discretisation_errors(7 + errors[:1], 2, order) == np.inf


@pytest.mark.parametrize("name", ["cake_log", "cake_sqrt"])
def test_the_adaptive_grid_reads_a_singular_end(name):
    found = start(solve(classics()[name]["spec"], method="adaptive-grid"))
    assert [found["value"], found["simulated"]] == approx([classics()[name]["value"]] * 2, rel=0.01)


def test_a_policy_far_from_its_best_among_many_actions_does_not_crawl_there():
    system = {
        "states": {"k": {"range": [1, 1500], "integer": True}},
        "actions": {"kept": {"range": [1, 1500], "integer": True}},
        "constraints": ["kept / 5000 < (k / 5000)^0.3"],
        "next": {"k": "kept"},
    }
    reward = {"running": "log((k / 5000)^0.3 - kept / 5000)"}
    result = solve({"system": system, "reward": reward, "discount": 0.96, "starts": [{"k": 500}]})
    assert start(result)["action"]["kept"] == approx(5000 * 0.3 * 0.96 * 0.1**0.3, abs=1.5)
    assert len(result.history) < 300
