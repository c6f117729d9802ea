"""Elimination from products alone, against NumPy's solver."""

import numpy as np
import pytest
from pytest import approx
from solving import solve, values

from dpcli.iterate.banded import Elimination, band_width, blocks_of

QUEUE = """
system:
  states: {down: {values: [0, 1]}, jobs: {range: [0, 2000], integer: true, edge: clip}}
  noise: {move: {values: [-1, 1]}, fails: {values: [0, 1], probabilities: [0.9, 0.1]}}
  next: {jobs: jobs + move * (1 - down), down: fails}
cost: {running: jobs}
discount: 0.999999
"""


@pytest.mark.parametrize("seed", range(12))
def test_a_banded_chain_is_solved_from_few_products(seed):
    generator = np.random.default_rng(seed)
    size, reach, products = generator.integers(1, 300), generator.integers(0, 20), []
    moves = generator.random((size, size)) * (abs(np.subtract.outer(*2 * [np.arange(size)])) <= reach)
    left, right = np.eye(size) - 0.999 * moves / moves.sum(axis=1, keepdims=True), generator.normal(size=size)
    width = band_width(left.dot, size)
    blocks = blocks_of(lambda x: products.append(x) or left @ x, size, width)
    assert Elimination(blocks, size).solve(right) == approx(np.linalg.solve(left, right), rel=1e-8)
    assert len(products) <= (size if width == size else 3 * reach + 5)


def test_a_jump_to_one_end_fills_the_band():
    left = np.eye(100)
    left[:, 0] -= 0.5
    assert band_width(left.dot, 100) == 100


def test_a_long_random_walk_takes_few_sweeps_whatever_the_order_of_its_states():
    from scipy.sparse import csc_matrix, diags, identity, kron
    from scipy.sparse.linalg import spsolve

    result, jobs = solve(QUEUE), np.arange(2001.0)
    walk = diags([0.5, 0.5], [-1, 1], (2001, 2001)).tolil()
    walk[0, 0] = walk[-1, -1] = 0.5
    moves = kron([[0.9, 0.1], [0, 0]], walk) + kron([[0, 0], [0.9, 0.1]], identity(2001))
    exact = spsolve(csc_matrix(identity(4002) - 0.999999 * moves), np.tile(jobs, 2))
    assert values(result, [0 * jobs, jobs]) == approx(exact[:2001], rel=1e-5)
    assert len(result.history) < 500
