"""Lattices and the guide, against whole trees, closed forms and finished solves."""

import numpy as np
import pytest
import yaml
from pytest import approx
from solving import reloaded, start
from test_cuts import NEWSVENDOR, STORE, by_cuts, random_problem, whole_tree

from dpcli.cuts.lattice import Lattice
from dpcli.cuts.node import _kinks
from dpcli.cuts.passes import Passes
from dpcli.cuts.solution import CutSolution
from dpcli.cuts.stages import Stages
from dpcli.cuts.team import Team
from dpcli.cuts.tree import Tree
from dpcli.model.step import Model
from dpcli.simulate.rollout import roll_out
from dpcli.spec.load import load_problem


def planned(spec, nodes, changes=None, is_unwanted=lambda: False):
    """What lattices alone give, with no pass for cuts."""
    spec = yaml.safe_load(spec) if isinstance(spec, str) else spec
    tree = Tree(Stages(Model(load_problem(spec, changes or {})), 32))
    tree.seed()
    passes = Passes(Team(tree, [0]), 1e-9)
    passes.hand(Lattice(tree, passes.starts, 1).lessons(lambda: False))
    if nodes > 1:
        for _ in range(8):
            passes.run(guided=True)
        passes.hand(Lattice(tree, passes.starts, nodes).lessons(is_unwanted))
    return CutSolution(tree, 1e-9, np.empty((0, 3)), False)


def at_start(solution):
    return solution.values(solution.model.problem.starts.T)[0]


def test_more_nodes_come_nearer_to_the_whole_tree_and_never_pass_it():
    one, many = (planned(STORE, nodes) for nodes in (1, 16))
    assert at_start(one) < 0.9 * whole_tree() < 0.97 * whole_tree() < at_start(many)
    for x in (0.0, 2.5, 5.0, 10.0):
        assert many.values(np.array([[x]]))[0] <= whole_tree(x) + 1e-7


def test_a_lattice_that_is_stopped_adds_nothing():
    assert at_start(planned(STORE, 16, is_unwanted=lambda: True)) == approx(at_start(planned(STORE, 1)))


@pytest.mark.parametrize("count, within", [(5, 1e-9), (500, 1e-3)])
def test_one_node_prices_the_noise_of_its_own_step_at_any_discount(count, within):
    demands = np.linspace(1, 9, count)
    best = min(u + 3 * np.maximum(demands - u, 0).mean() for u in demands) / (1 - 0.9999)
    spec = yaml.safe_load(NEWSVENDOR) | {"discount": 0.9999}
    del spec["horizon"]
    found = at_start(planned(spec, 1, {"system.noise.d.values": demands.tolist()}))
    assert best * (1 - within) <= found <= best * (1 + 1e-9)


@pytest.mark.parametrize("seed", [2, 4, *(pytest.param(k, marks=pytest.mark.slow) for k in range(5, 20))])
def test_a_lattice_is_a_bound_with_chains_periods_and_noise_that_multiplies(seed):
    spec = random_problem(seed)
    best = start(by_cuts(spec, accuracy=0.003))
    assert 0.5 * best["bound"] < at_start(planned(spec, 8)) <= best["bound"] + best["error_estimate"] + 1e-7


@pytest.mark.parametrize("typical", [None, -9.0, -0.4, 0.3, 9.0])
def test_fewer_kinks_are_never_too_high_and_exact_where_it_matters(typical):
    shifts, points = np.random.default_rng(0).standard_normal(40).round(1), np.linspace(-9, 9, 181)[:, None]
    kept, taken, added = _kinks(shifts, typical)
    short = np.maximum(points + shifts, 0) - np.maximum(points + kept[taken], 0) - added
    assert short.min() > -1e-12
    assert short[slice(None) if typical is None else np.isclose(points[:, 0], typical)].max() < 1e-12


SHOPS = """
name: shops
parameters:
  demands: [[1, 5, 2, 8, 3, 6, 4, 7], [6, 2, 8, 1, 7, 3, 5, 4], [3, 8, 5, 4, 1, 7, 6, 2], [8, 4, 1, 6, 5, 2, 3, 9]]
system:
  states:
    x: {size: 8, range: [-20, 30], edge: extend}
  actions:
    u: {size: 8, range: [0, 12]}
  noise:
    day: {values: [0, 1, 2, 3]}
  next: {x: "x + u - demands[day]"}
cost:
  running: sum(u) + sum(max(x + u - demands[day], -1.5 * (x + u - demands[day])))
  terminal: -sum(x)
horizon: 10
starts: [{x: [0, 0, 0, 0, 0, 0, 0, 0]}]
"""


def test_the_guide_finds_the_base_stocks_of_many_shops(tmp_path):
    """All that is sold is bought once, and each shop is a newsvendor at every step."""
    demands = np.array(yaml.safe_load(SHOPS)["parameters"]["demands"])
    left = demands[:, None] - demands
    best = 10 * (demands.mean(axis=0) + np.maximum(left, -1.5 * left).mean(axis=1).min(axis=0)).sum()
    result = by_cuts(SHOPS, accuracy=0.02)
    assert result.choices["policy"] == "guide"
    assert start(result)["bound"] == approx(best, rel=1e-7)
    again, starts = reloaded(result.solution, tmp_path), result.problem.starts.T
    assert np.array_equal(again.controller()(starts, 3), result.solution.controller()(starts, 3))
    costs = roll_out(again.model, again.controller(), starts, episodes=200).cost
    assert start(result)["simulated"] == approx(costs.mean(), abs=4 * costs.std() / 200**0.5)
    assert start(result)["simulated"] < 1.02 * best
