"""The expectation over noise, as a weighted sum over rows. A row is one outcome of every noise along a segment.

`Product` takes every combination of each noise's own outcomes. `Paths` takes a fixed table of standard draws, the same
at every state and sweep, so that the backup stays one contraction and value iteration converges:

- Monte Carlo draws are a Latin hypercube in antithetic pairs, with normal columns scaled to unit variance.
- Gaussian draws are sigma points: rows of a Hadamard matrix, whose columns have exactly the noise's mean and
  covariance. As in an unscented Kalman filter, they carry the state's mean and covariance along the segment, exactly
  where the dynamics are linear.
- Lattice draws, which have weights, are those of `lattice_rule`.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from dpcli.bellman.lattice_rule import lattice_rule
from dpcli.bellman.quadrature import TAIL_DEVIATIONS, Outcomes, extreme_draws, for_uses
from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.jit.arguments import Arguments, Doubles
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, number
from dpcli.jit.memory import parameter
from dpcli.jit.trace import BOOL, I32
from dpcli.model.sampling import is_discrete, is_gaussian, sampled
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import OUTCOME, Noise

MOST_ROWS = 1_000_000
MOST_GUARDED = 8
"""Up to this many noises, constraints are tested at every combination of their extremes."""


class Draws(Arguments):
    paths: Doubles = Doubles(default=None)
    """The standard draws, for a rule that has them."""
    weights: Doubles = Doubles(default=None)
    """Of each path."""


@record
class NoiseRow:
    noises: dict[str, Lane]
    weight: Lane
    binding: Lane


@record
class Product:
    outcomes: tuple[Outcomes, ...] = ()

    @property
    def rows(self) -> int:
        return math.prod(each.count for each in self.outcomes)

    def row(self, row: Lane, leg: Lane, values: Mapping[str, Lane]) -> NoiseRow:
        noises, weight, binding = dict[str, Lane](), number(1), number(True, BOOL)
        for each in self.outcomes:
            count = parameter(each.count, I32)
            rest = number(0, I32) if each is self.outcomes[-1] else row / count
            given = {**values, **noises, OUTCOME: row - rest * count}
            noises[each.name], probability, binds = on_lanes([each.value, each.probability, each.binding], given)
            row, weight, binding = rest, weight * probability, binding & binds.to(BOOL)
        return NoiseRow(noises, weight, binding)

    def arguments(self, seed: int) -> Draws:
        return Draws()


def quadrature(model: Model, noises: Sequence[Noise], uses: Sequence[Node], count: int | None = None) -> Product:
    in_order = sorted(noises, key=lambda noise: not is_discrete(noise))
    share = sum(not is_discrete(noise) for noise in noises)
    guarded = model.can_fail
    return Product(
        tuple(
            for_uses(model, noise, uses, [later.name for later in in_order[k + 1 :]], share, count, guarded)
            for k, noise in enumerate(in_order)
        )
    )


@record
class Paths:
    """`summed` are the noises that are still summed exactly; the rest are drawn for each of `legs` steps."""

    model: Model
    drawn: tuple[Noise, ...]
    summed: Product
    legs: int
    samples: int | None
    """None for sigma points."""
    lattice: bool = False

    @property
    def _weighted(self) -> int:
        return self.samples or 2 << (self.legs * len(self.drawn) - 1).bit_length()

    @property
    def _guards(self) -> int:
        return 1 << min(len(self.drawn), MOST_GUARDED) if self.model.can_fail else 0

    @property
    def rows(self) -> int:
        return (self._weighted + self._guards) * self.summed.rows

    def row(self, row: Lane, leg: Lane, values: Mapping[str, Lane]) -> NoiseRow:
        outcomes = parameter(self.summed.rows, I32)
        path = row / outcomes
        inner = self.summed.row(row - path * outcomes, leg, values)
        noises, binding = dict(inner.noises), inner.binding
        for k, noise in enumerate(self.drawn):
            draw = Draws.paths[(path * parameter(self.legs, I32) + leg.to(I32)) * len(self.drawn) + k]
            noises[noise.name] = sampled(self.model, noise, draw, values)
            if is_gaussian(noise):
                binding = binding & (abs(draw) <= TAIL_DEVIATIONS)
        return NoiseRow(noises, inner.weight * Draws.weights[path], binding)

    def arguments(self, seed: int) -> Draws:
        noises = self.drawn * self.legs
        weights = np.full(self._weighted, 1 / self._weighted)
        if self.lattice:
            shifts = np.random.default_rng(seed).random((len(noises), 1))
            rule = lattice_rule([is_gaussian(noise) for noise in noises], self._weighted, shifts)
            draws, weights = rule[0][:, 0].T, rule[1][0]
        else:
            draws = (
                _latin_hypercube(noises, self.samples, seed) if self.samples else _sigma_points(noises, self._weighted)
            )
        ends = [
            [extreme_draws(n)[corner >> k % len(self.drawn) % MOST_GUARDED & 1] for k, n in enumerate(noises)]
            for corner in range(self._guards)
        ]
        return Draws(
            paths=np.concatenate([draws.ravel(), np.ravel(ends)]), weights=np.append(weights, np.zeros(self._guards))
        )


def _latin_hypercube(noises: Sequence[Noise], count: int, seed: int) -> Array:
    generator, pairs = np.random.default_rng(seed), (count + 1) // 2
    columns = []
    for noise in noises:
        half = (generator.permutation(pairs) + generator.random(pairs)) / (2 * pairs)
        half = np.where(generator.random(pairs) < 0.5, half, 1 - half).clip(1e-12, 1 - 1e-12)
        column = np.concatenate([half, 1 - half])[:count]
        if is_gaussian(noise):
            column = np.array([NormalDist().inv_cdf(share) for share in column])
            column /= np.sqrt(np.mean(column**2))
        columns.append(column)
    return np.stack(columns, axis=1)


def _sigma_points(noises: Sequence[Noise], count: int) -> Array:
    odd_columns = 2 * np.arange(len(noises)) + 1  # so that the rows come in opposite pairs
    signs = 1.0 - 2.0 * (np.bitwise_count(np.arange(count)[:, None] & odd_columns) % 2)
    return np.where([is_gaussian(noise) for noise in noises], signs, 0.5 + signs / math.sqrt(12))


Expectation = Product | Paths
