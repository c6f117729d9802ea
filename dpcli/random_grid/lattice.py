"""The sampled states of a random grid, and the sum over them that a normal density weights.

State j of N lies at (shift + j z / N) mod 1, in shares of the ranges: a lattice, shifted at random, whose z is the most
even of some random ones. Every state has its neighbours at the same differences of j, so a look-up rounds its point to
the lattice and visits only those that the density reaches. A density that is too narrow to cover several states, as in
a direction that no noise moves, is widened until it does. That acts as extra noise, and shrinks as states are added.
"""

import math
from collections.abc import Sequence

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Int, Real, Reals
from dpcli.jit.flow import Variable, loop
from dpcli.jit.lanes import Lane, floor, fma, minimum, number, select
from dpcli.jit.memory import Buffer
from dpcli.jit.trace import I32

REACH = 5.5
"""Standard deviations, beyond which a weight is left out."""
TRIES = 48


class LatticeArguments(Arguments):
    count: Real = Real()
    layout: Reals = Reals()
    """The shift, the inverse of a short basis, that basis, and what each of its steps adds to j."""
    whitening: Reals = Reals()
    neighbours: Int = Int()
    steps: Reals = Reals()
    """To each neighbour, with what it adds to j."""


class Lattice:
    """`covariance` is that of the density, in shares of the ranges. `layout` is that of a saved lattice."""

    def __init__(self, covariance: Array, count: int, seed: int, layout: Array | None = None) -> None:
        n, generator = len(covariance), np.random.default_rng(seed)
        heights, widths = np.linalg.eigvalsh(covariance).clip(0), np.append(0, np.geomspace(1e-9, 1, 2000))
        enough = np.sqrt(heights + widths[:, None] ** 2).prod(axis=1) >= _cover(count) ** n / count
        self.widening = float(widths[np.argmax(enough)])
        self._covariance = covariance + self.widening**2 * np.eye(n)
        self._whitening = np.linalg.inv(np.linalg.cholesky(self._covariance))

        shift, tries = generator.random(n), generator.integers(count, size=(TRIES if n > 1 else 1, n))
        tries[:, 0] = 1
        strides = max(tries, key=lambda z: self._lengths(_steps(z, count)[1 : count // 2 + 1]).min(initial=np.inf))
        self.layout = np.array([shift, strides]) if layout is None else layout
        """The shift, and z."""
        shift, steps = self.layout[0], _steps(self.layout[1], count)
        self.shares = (shift + steps) % 1
        basis, basis_numbers = self._basis(steps)
        near = self._reached(steps, float(np.linalg.norm(self._lengths(basis))) / 2)
        self.neighbours = len(near)
        self.arguments = LatticeArguments(
            count=count,
            layout=np.concatenate([shift, np.linalg.inv(basis).T.ravel(), basis.T.ravel(), basis_numbers]),
            whitening=np.ascontiguousarray(self._whitening * 0.5**0.5),
            neighbours=len(near),
            steps=np.column_stack([steps[near], near]),
        )

    def _lengths(self, steps: Array) -> Array:
        """In standard deviations."""
        return np.sqrt(((self._whitening @ steps.T) ** 2).sum(axis=0))

    def _basis(self, steps: Array) -> tuple[Array, Array]:
        """The shortest steps that span the space, as rows, and what each adds to j."""
        n = steps.shape[1]
        numbers, steps = np.append(np.arange(1, len(steps)), np.zeros(n)), np.vstack([steps[1:], np.eye(n)])
        lengths, left, chosen = self._lengths(steps), steps @ self._whitening.T, []
        for _ in range(n):
            heights = np.linalg.norm(left, axis=1)
            chosen.append(best := np.argmin(lengths / np.maximum(heights / lengths, 1e-9)))
            left = left - np.outer(left @ left[best], left[best] / heights[best] ** 2)
        return steps[chosen], numbers[chosen]

    def _reached(self, steps: Array, rounding: float) -> Array:
        """The steps to visit from a state that lies about `rounding` standard deviations from the point."""
        (count, n), radius = steps.shape, max(REACH, REACH - 1 + rounding)
        extents, near = radius * np.sqrt(self._covariance.diagonal()), self._lengths(steps) <= radius
        if np.count_nonzero(self._covariance) > n:  # a slanted density may leave the ranges and miss their corners
            near |= (np.abs(steps) <= extents).all(axis=1) & (extents > 0.5).any()
            near |= np.linalg.norm(steps, axis=1) <= 2 * count ** (-1 / n)
        return np.flatnonzero(near)


def _cover(count: int) -> float:
    """The least width of the density, in spacings between states. At a width c the sum ripples by exp(-2 pi^2 c^2),
    which a search over actions would exploit, so the ripple has to shrink as states are added."""
    return math.sqrt(math.log(max(count, 1000) / 2) / 2) / math.pi


def neighbours_expected(covariance: Array, count: int) -> float:
    """About how many states a look-up visits."""
    n, volume = len(covariance), math.sqrt(max(np.linalg.det(covariance), 0))
    return min(count, (math.pi * REACH**2) ** (n / 2) / math.gamma(n / 2 + 1) * max(_cover(count) ** n, count * volume))


def _steps(strides: Array, count: int) -> Array:
    """From state 0 to each state, the short way round."""
    steps = np.arange(count)[:, None] * (strides / count)
    return steps - np.rint(steps)


def weighted_means(shares: Sequence[Lane], wraps: Sequence[bool], tables: Sequence[Buffer]) -> list[Lane]:
    """Of `tables`, under the density about a point."""
    n, count = len(shares), LatticeArguments.count
    lattice, whitening = LatticeArguments.layout, LatticeArguments.whitening
    shifted = [x - lattice[i] for i, x in enumerate(shares)]
    digits = [maths.rint(_dot(lattice.shifted(n + n * i), shifted)) for i in range(n)]
    *corner, first = (_dot(lattice.shifted(n + n * (n + i)), digits) for i in range(n + 1))
    corner, first = [x + lattice[i] for i, x in enumerate(corner)], first - count * floor((first + 0.5) / count)
    sums, mass = [Variable(0) for _ in tables], Variable(0)
    with loop(LatticeArguments.neighbours) as k:
        step, away = LatticeArguments.steps.shifted(k * (n + 1)), []
        for i, (x, wrapped) in enumerate(zip(shares, wraps, strict=True)):
            place = corner[i] + step[i]
            away.append(place - x - (maths.rint(place - x) if wrapped else floor(place)))
        whitened = [_dot(whitening.shifted(i * n), away[: i + 1]) for i in range(n)]
        # Where the density reaches no state, the nearest ones count, so that the sum is never 0.
        weight = maths.exp(-minimum(_square(whitened), minimum(fma(_square(away), 2000, 100), 600)))
        j = first + step[n]
        j = select(j >= 0, select(j < count, j, j - count), 0).to(I32)  # 0 for a point that is not a number
        mass.add(weight)
        for total, table in zip(sums, tables, strict=True):
            total.add(weight * table[j])
    return [total.get() / mass.get() for total in sums]


def _dot(row: Buffer, lanes: Sequence[Lane]) -> Lane:
    return sum((row[i] * lane for i, lane in enumerate(lanes[1:], 1)), row[0] * lanes[0])


def _square(lanes: Sequence[Lane]) -> Lane:
    return sum((lane * lane for lane in lanes), number(0))
