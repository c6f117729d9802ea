"""Solving for a policy's values, where sweeps would take long to find them.

With the policy fixed, a sweep is an affine map T(v) = c + P v, so the policy's values are v + x, where
(I - P) x = T(v) - v. BiCGSTAB solves that with sweeps as its only products, in about the square root of the number that
iterating would take. Under `criterion: average` the mean of x is added to the left side, and is the cost a step.
Where values are carried along a slow flow it can fail, and a small table is then solved directly. The inverse is kept:
with it as a preconditioner, the next policy's equation, or that for other parameters, takes a few products.
With several recurrent classes the average criterion's equation has no solution. A small finite problem then leaps
FAR_AHEAD sweeps by an implicit step, (I - P + I / FAR_AHEAD) x = T(v) - v, after which each node changes by its own
long-run cost.
The result is not trusted: the sweeps that follow still have to settle.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.bellman.arguments import KEEP, Sweep
from dpcli.iterate.acceleration import FAR_AHEAD
from dpcli.iterate.layers import Layers

VECTORS = 14
"""Of the size of a layer, at the peak."""
LONGEST_TIME_CONSTANT = 1e12
"""In sweeps. Beyond it rounding lets an equation that has no solution seem solved."""
MOST_ELIMINATED = 1200
LEAPS = 6
"""Each follows an improvement, and shrinks a transient by its time constant over FAR_AHEAD."""
FIRST_SWEEP, FIRST_WITH_NO_DIFFUSION = 150, 800
"""Values that are carried along paths settle once those have been crossed, and sweeps in place do that fastest."""
MOST_FRUITLESS = 12
"""Policy iteration with a monotone backup makes headway in fewer solves than this."""
LEAST_GAP = 16
"""Sweeps between two solves."""


def bicgstab(product: Callable[[Any], Any], right: Any, tolerance: float, most_steps: int) -> Any:
    """Van der Vorst's method for product(x) = right: an x whose residual is `tolerance` times the first in the 2-norm,
    or None. It takes NumPy's or CuPy's arrays, which SciPy's does not, and no sum depends on the threads."""

    def dot(a: Any, b: Any) -> float:
        return float((a * b).sum())

    x, residual, direction = 0 * right, right, right
    rho, enough = dot(right, right), tolerance**2 * dot(right, right)
    for _ in range(most_steps):
        if dot(residual, residual) <= enough:
            return x
        image = product(direction)
        if not (overlap := dot(right, image)) or not rho or not math.isfinite(overlap):
            return None
        alpha = rho / overlap
        x, residual = x + alpha * direction, residual - alpha * image
        if dot(residual, residual) <= enough:
            return x
        smoothed = product(residual)
        if not (omega := dot(smoothed, residual) / (dot(smoothed, smoothed) or math.inf)):
            return None
        x, residual = x + omega * residual, residual - omega * smoothed
        rho, before = dot(right, residual), rho
        direction = residual + rho / before * alpha / omega * (direction - omega * image)
    return None


def inverse_of(product: Callable[[Any], Any], unknown: Any, xp: Any) -> Any:
    """By Gaussian elimination, with a product for each column. None where the matrix is singular."""
    units = zip(xp.eye(len(unknown)), unknown.tolist(), strict=True)
    try:
        return xp.linalg.inv(xp.stack([product(unit) if free else unit for unit, free in units], axis=1))
    except np.linalg.LinAlgError:
        return None


@dataclass
class Attempts:
    due: float = math.inf
    """The sweep from which the next may be made."""
    worked: bool = False
    insoluble: bool = False
    """Whether the last one found no solution even by elimination."""
    succeeds: bool = False
    """Whether the last one did."""
    least_change: float = math.inf
    fruitless: int = 0
    """The solves since the change that they began from last halved."""
    leaps: int = 0
    sweeps: int = 0
    """That they have taken."""
    inverse: Any = None
    """From the last elimination, on the host."""


class Krylov:
    """It pays where values diffuse, and for the slow tail that a discount near 1 leaves.
    `proven` says that it has paid at a coarser resolution, and `inverse` is that of nearby parameters."""

    def __init__(self, layers: Layers, proven: bool, inverse: Any) -> None:
        traits = self._traits = layers.operator.traits
        self._layers = layers
        diffuses = bool(traits.model.noises) or traits.average
        self._least_budget = max(4 * FIRST_SWEEP, 8 * traits.diameter)
        first = FIRST_SWEEP if diffuses else FIRST_WITH_NO_DIFFUSION
        able = traits.double and (diffuses or traits.discount < 1)
        self.state = Attempts((LEAST_GAP / 2 if proven else first) if able else math.inf)
        if able and inverse is not None and len(inverse) == traits.nodes:
            self.state = Attempts(0, worked=True, inverse=inverse)

    @property
    def worked(self) -> bool:
        return self.state.worked

    @property
    def sweeps(self) -> int:
        return self.state.sweeps

    @property
    def fails_to_contract(self) -> bool:
        """Whether a policy has no values of its own in spite of a discount, or solving for them leads nowhere."""
        return (self._traits.discount < 1 and self.state.insoluble) or self.state.fruitless > MOST_FRUITLESS

    @property
    def has_leapt(self) -> bool:
        return self.state.leaps > 0

    def is_due(self, sweep: int) -> bool:
        return sweep >= self.state.due and self._layers.operator.has_room_for(VECTORS)

    def solve(self, sweep: int, options: Sweep) -> float | None:
        """Move the values to the present policy's own. Returns how many sweeps' worth of their present change that
        was, or None if it failed and they are as they were. Attempts are spaced so that failing costs little."""
        state = self.state
        may_leap = self._traits.average and not self._traits.continuous
        far_ahead = may_leap and (state.insoluble or state.leaps > 0)
        equation = _PolicyEquation(self._layers, options, far_ahead, state.inverse)
        time_constant = equation.solve(max(self._least_budget, sweep))
        state.sweeps += equation.sweeps
        state.inverse = None if time_constant is None else equation.inverse
        state.insoluble = time_constant is None and self._traits.nodes <= MOST_ELIMINATED
        state.leaps, state.succeeds = state.leaps + far_ahead, time_constant is not None
        if equation.change < state.least_change / 2:
            state.least_change, state.fruitless = equation.change, 0
        state.fruitless += state.succeeds
        if far_ahead or (may_leap and state.insoluble):
            state.due = sweep + LEAST_GAP if state.leaps < LEAPS else math.inf
        elif time_constant is None:
            state.due = sweep + max(equation.sweeps, sweep // 2)
        else:
            gap = max(equation.sweeps // 8, LEAST_GAP) if state.inverse is None or self._traits.continuous else 0
            state.due, state.worked = sweep + gap, True
        return time_constant


class _PolicyEquation:
    """T is two sweeps, one each way if they are in place. Infeasible nodes are no unknowns."""

    def __init__(self, layers: Layers, options: Sweep, far_ahead: bool, inverse: Any) -> None:
        self._far_ahead, self.inverse, self.change = far_ahead, inverse, math.inf
        self._layers, operator, self.sweeps = layers, layers.operator, 0
        self._directions = [options.changed(backward=backward, lowering=0) for backward in (False, True)]
        self._traits, self._start = operator.traits, operator.whole(layers.present)
        self._unknown = self._start == self._start
        if operator.margins_active:
            self._unknown = operator.whole(("margins", layers.layer)) <= operator.slack
        has_ghosts = operator.margins_active and self._traits.continuous
        self._affine = self._traits.monotone and operator.model.preserves.affinity and not has_ghosts

    def _swept(self, values: Any) -> Any:
        layers = self._layers
        layers.reset(values)
        for options in self._directions:
            layers.apply(KEEP, options)
        self.sweeps += 2
        return layers.operator.whole(layers.present)

    def solve(self, budget: int) -> float | None:
        values = self._start
        try:
            with np.errstate(all="ignore"):
                if not (found := self._correction(budget)):
                    return None
            values = values + found[0] * (0.999 if self._traits.must_not_overshoot else 1)
            return found[1]
        finally:
            self._layers.reset(values)

    def _correction(self, budget: int) -> tuple[Any, float] | None:
        start, unknown, base = self._start, self._unknown, self._swept(self._start)
        # Where T is only piecewise affine, a product is a finite difference and the solve is a step of Newton's.
        reach = (_largest(base * unknown) or 1) * (1 if self._affine else 1e-6)

        # A finite difference cannot resolve a constant's slow decay, and MacQueen's shift makes up for any constant.
        shifted = self._traits.shifts and not (self._affine or self._traits.continuous)
        is_relative = (self._traits.average or shifted) and not self._far_ahead
        right, count = (base - start) * unknown, max(int(unknown.sum()), 1)
        if is_relative:  # a change that all nodes share would use up the tolerance
            right = (right - float(right.sum()) / count) * unknown
        scale = self.change = _largest(right) or 1
        right = right / scale

        def product(x: Any) -> Any:
            size = reach / (_largest(x) or 1)
            left = x - (self._swept(start + size * x) - base) / size
            return (left + float(x.sum()) / count if is_relative else left) * unknown

        def solves(x: Any) -> bool:
            """BiCGSTAB updates its residual, and can lose touch with the true one."""
            if x is None or not _largest(x) <= LONGEST_TIME_CONSTANT:
                return False
            return _largest(product(x) - right) < (1e-3 if self._traits.must_not_overshoot else 0.1)

        operator, tolerance = self._layers.operator, 1e-7 if self._affine else 1e-4
        if self._far_ahead:
            leap = inverse_of(lambda x: product(x) + x / FAR_AHEAD, unknown, operator.xp)
            x = None if leap is None else _times(leap, right)
            return None if x is None or not math.isfinite(_largest(x)) else (x * scale, 1.0)
        x = None
        if self.inverse is not None:
            near = operator.xp.asarray(self.inverse)
            x = bicgstab(lambda y: product(_times(near, y) * unknown), right, tolerance, len(right) // 4)
            x = None if x is None else _times(near, x) * unknown
        elif not (shifted and len(right) <= budget // 4):  # a column each is then less work than BiCGSTAB may take
            x = bicgstab(product, right, tolerance, budget // 4)
        if not (solved := solves(x)) and len(right) <= MOST_ELIMINATED:
            if (inverse := inverse_of(product, unknown, operator.xp)) is None:
                return None
            x, self.inverse = _times(inverse, right), operator.host(inverse)
            solved = solves(x)
        return (x * scale, 2 * _largest(x)) if solved and x is not None else None


def _times(matrix: Any, vector: Any) -> Any:
    """Not by BLAS, whose sums may depend on its threads."""
    return (matrix * vector).sum(axis=1)


def _largest(vector: Any) -> float:
    return float(abs(vector).max())
