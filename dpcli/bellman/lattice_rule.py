"""A quadrature rule for several continuous noises together, which assumes little of what it averages.

Its points are a rank-1 lattice, shifted at random and taken in opposite pairs. A logistic map spreads them over each
noise's range and far into its tails, and the weights undo that spreading. The weighted integrand then vanishes at the
ends, which is what a lattice needs to converge fast where it is smooth; a jump costs about as much as on any grid.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dpcli.expr.operations import Array

CANDIDATES = 12
FARTHEST_DEVIATIONS = 12.0
RIM = 1e-12
"""A uniform draw stays this far inside its range, where a logarithm of it is finite."""


@lru_cache(maxsize=8)
def _lattice(count: int, dimensions: int) -> Array:
    """(dimensions, count), built one component at a time: the best of a few, by the worst-case error P2."""
    steps, generator = np.arange(count), np.random.default_rng(count)
    rows, products = [steps / count], np.ones(count)

    def with_row(row: Array) -> Array:
        return products * (1 + (row * row - row + 1 / 6) * (20 / dimensions))

    for _ in range(dimensions - 1):
        products = with_row(rows[-1])
        strides = [round(count * 0.381966) | 1, *(2 * generator.integers(count // 2 + 1, size=CANDIDATES) + 1)]
        rows.append(min((steps * stride % count / count for stride in strides), key=lambda row: with_row(row).sum()))
    return np.array(rows)


def lattice_rule(gaussian: Sequence[bool], count: int, shifts: Array) -> tuple[Array, Array]:
    """Standard draws, (noises, rules, count), and weights that sum to 1, (rules, count): a rule for each column of
    `shifts`, which lie in [0, 1). `count` is a power of 2."""
    half = (_lattice(count // 2, len(gaussian))[:, None] + shifts[:, :, None]) % 1
    half = half.clip(1e-15, 1 - 1e-15)
    odds, weights, draws = np.log(half / (1 - half)), 1 / (half * (1 - half)), np.empty((*shifts.shape, count))
    for k, normal in enumerate(gaussian):  # the more noises, the less they may be spread, or few points would count
        if normal:
            draw = (min(0.55 + 0.9 / len(gaussian), 1.3) * odds[k]).clip(-FARTHEST_DEVIATIONS, FARTHEST_DEVIATIONS)
            weights[k] *= np.exp(-0.5 * draw * draw)
        else:
            draw = (1 / (1 + np.exp(-(1 + 1.5 / len(gaussian)) * odds[k]))).clip(RIM, 1 - RIM)
            weights[k] *= draw * (1 - draw)
        draws[k] = np.hstack([draw, -draw if normal else 1 - draw])
    together = np.tile((weights / weights.mean(axis=2, keepdims=True)).prod(axis=0), 2)
    return draws, together / together.sum(axis=1, keepdims=True)
