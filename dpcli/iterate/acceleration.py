"""Two ways past the slow tail of an iteration. Neither is trusted: the sweeps that follow still have to settle.

Aitken's: once values move along one direction by amounts that shrink by a ratio r, what is left is r / (1 - r) times
the latest move.

Krylov's: with the policy fixed, a sweep is an affine map T(v) = c + P v, so the policy's values are v + x, where
(I - P) x = T(v) - v. BiCGSTAB solves that with sweeps as its only products, in about the square root of the number that
iterating would take. Under `criterion: average` the mean of x is added to the left side, and is the cost a step.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpcli.bellman.search import Effort
from dpcli.expr.operations import Array
from dpcli.iterate.convergence import Standard
from dpcli.iterate.layers import Rounds

LEAP_EVERY, MOST_LEAPT = 8, 20_000_000
LONGEST_MEMORY = 1e12
"""In sweeps. Beyond it rounding lets an equation that has no solution seem solved."""
EARLIER = ("earlier",)


@dataclass
class Aitken:
    """Plain data, so that a checkpoint can hold it."""

    trend: list[float] = field(default_factory=list)
    """The probes' last move."""

    def leap(self, rounds: Rounds, standard: Standard) -> bool:
        """To be called every LEAP_EVERY sweeps. Returns whether it moved the values."""
        tables, gain = rounds.tables, 0.0
        if tables.earlier is None:
            tables.make_earlier()
        else:
            probed, feasible = rounds.read(rounds.probes)
            trend = (probed - tables.read(EARLIER, rounds.probes)) * feasible
            if standard.shifts and feasible.any():  # what all values share is added at the end anyway
                trend -= trend[feasible].mean() * feasible
            gain = _gain(trend, np.array(self.trend), standard.bound**LEAP_EVERY, standard.loose is None)
            self.trend = [] if gain else trend.tolist()
        if gain:
            tables.extrapolate(rounds.present, EARLIER, gain)
        tables.copy(EARLIER, rounds.present)
        return bool(gain)


def _gain(trend: Array, last: Array, bound: float, exact: bool) -> float:
    """0 where the moves `last` and `trend` show no ratio; `bound` is the most that it can be. Without a discount, only
    an `exact` scheme can tell a ratio very near 1 from a drift."""
    overlap = (trend * last).sum() if len(last) else 0
    alignment = overlap**2 / ((trend**2).sum() * (last**2).sum()) if overlap > 0 else 0
    if alignment < 0.998:
        return 0.0
    ratio = min(overlap / (last**2).sum(), bound)
    highest = 1 if bound < 1 else 1 - 1e-6 if exact and alignment > 1 - 1e-9 else 0.97
    return ratio / (1 - ratio) if 0.5 < ratio < highest else 0.0


@dataclass
class Krylov:
    """Plain data, so that a checkpoint can hold it."""

    due: float
    """The sweep from which it may be tried next."""
    least_budget: int
    """A try may take this many sweeps, or as many as have been made."""
    worked: bool = False
    sweeps: int = 0
    """That its tries have taken."""

    def evaluate(self, rounds: Rounds, standard: Standard, sweep: int, switches: dict[str, Any]) -> float | None:
        """Move the values to the present policy's own. Returns how many sweeps' worth of their present change that
        was, or None if the budget ran out and they are as they were. Tries are spaced so that failing costs little."""
        equation, budget = _PolicyEquation(rounds, standard, switches), max(self.least_budget, sweep)
        try:
            correction = equation.solve(budget)
        finally:
            equation.put_back()
        self.sweeps += equation.sweeps
        if correction is None:
            self.due = sweep + max(equation.sweeps, sweep // 2)
            return None
        self.due, self.worked = sweep + max(equation.sweeps // 8, 2 * LEAP_EVERY), True
        if standard.one_way:
            correction *= 0.999
        rounds.tables.row(rounds.present)[:] += correction
        return float(2 * np.abs(correction).max() / (np.abs(equation.residual).max() or 1))


class _PolicyEquation:
    """T is two sweeps, which leaves the values in the layer that they came from. Infeasible nodes are no unknowns."""

    def __init__(self, rounds: Rounds, standard: Standard, switches: dict[str, Any]) -> None:
        self._rounds, self._standard, self._switches, tables = rounds, standard, switches, rounds.tables
        self._place, self._layers = rounds.place.layer, tables.values.copy()
        self._start, self._unknown = rounds.read(np.arange(tables.grid.size))
        settings = tables.scheme.settings
        self._affine = settings.interpolation != "cubic" and not (tables.margins_active and tables.grid.continuous)
        self.sweeps = 0

    def _swept(self, values: Array) -> Array:
        rounds = self._rounds
        rounds.tables.row(rounds.present)[:] = values
        for backward in (False, True):
            rounds.back_up(Effort(keep=True), self._switches | {"backward": backward, "lowering": 0})
        self.sweeps += 2
        return rounds.tables.row(rounds.present).copy()

    def solve(self, budget: int) -> Array | None:
        from scipy.sparse.linalg import LinearOperator, bicgstab

        start, unknown = self._start, self._unknown
        base = self._swept(start)
        self.residual = (base - start) * unknown
        # Where T is only piecewise affine, a product is a finite difference and the solve is a step of Newton's.
        reach = (np.abs(base[unknown]).max(initial=0) or 1) * (1 if self._affine else 1e-6)

        def product(x: Array) -> Array:
            size = reach / (np.abs(x).max() or 1)
            left = x - (self._swept(start + size * x) - base) / size
            return (left + x[unknown].mean() if self._standard.average else left) * unknown

        scale, wanted = np.abs(self.residual).max() or 1, 1e-7 if self._affine else 1e-4
        operator = LinearOperator((len(start), len(start)), product, dtype=float)
        with np.errstate(all="ignore"):
            x, failure = bicgstab(operator, self.residual / scale, rtol=wanted, maxiter=budget // 4)
            # Its own residual is updated, not measured, and can lose touch with the true one.
            missed = np.inf if failure else np.abs(product(x) - self.residual / scale).max()
        if np.abs(x).max() > LONGEST_MEMORY:
            return None
        return x * scale if missed < (1e-3 if self._standard.one_way else 0.1) else None

    def put_back(self) -> None:
        """Even if Ctrl-C came in the middle of a sweep."""
        rounds = self._rounds
        rounds.tables.abandon_backup()
        rounds.tables.values[:], rounds.place.layer, rounds.place.step = self._layers, self._place, None
