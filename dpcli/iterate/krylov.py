"""Solving for a policy's values, where sweeps would take long to find them.

With the policy fixed, a sweep is an affine map T(v) = c + P v, so the policy's values are v + x, where
(I - P) x = T(v) - v. BiCGSTAB solves that with sweeps as its only products, in about the square root of the number that
iterating would take. Under `criterion: average` the mean of x is added to the left side, and is the cost a step.
Where it has taken as much work as an elimination would, as along a slow flow, the equation is solved directly; see
`banded`. That elimination is kept: with it as a preconditioner, the next policy's equation, or that for other
parameters, takes a few products.
With several recurrent classes the average criterion's equation has no solution. A small finite problem then leaps
FAR_AHEAD sweeps by an implicit step, (I - P + I / FAR_AHEAD) x = T(v) - v, after which each node changes by its own
long-run cost.
The result is not trusted: the sweeps that follow still have to settle.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpcli.bellman.arguments import KEEP, Sweep
from dpcli.expr.operations import Array
from dpcli.iterate.acceleration import FAR_AHEAD
from dpcli.iterate.banded import NARROWEST, Elimination, band_width, blocks_of
from dpcli.iterate.layers import Layers
from dpcli.iterate.schedule import LAUNCH_NODES

VECTORS = 14
"""Of the size of a layer, at the peak."""
LONGEST_TIME_CONSTANT = 1e12
"""In sweeps. Beyond it rounding lets an equation that has no solution seem solved."""
MOST_ELIMINATED = 1200**2
"""Nodes times the width of the band."""
ENTRIES_A_STEP = 12
"""Of the band, for each Q of a sweep: using an elimination of that size takes as long as a step of BiCGSTAB."""
FIRST_STEPS = 24
"""Of BiCGSTAB, before the band is measured."""
NEARLY_SINGULAR = 1e-10
"""Added to the diagonal of a relative equation, whose band alone is singular."""
LEAPS = 6
"""Each follows an improvement, and shrinks a transient by its time constant over FAR_AHEAD."""
FIRST_SWEEP, FIRST_WITH_NO_DIFFUSION = 150, 800
"""Values that are carried along paths settle once those have been crossed, and sweeps in place do that fastest."""
MOST_FRUITLESS = 12
"""Policy iteration with a monotone backup makes headway in fewer solves than this."""
LEAST_GAP = 16
"""Sweeps between two solves."""


def bicgstab(product: Callable[[Any], Any], right: Any, tolerance: float, steps: Iterable[object]) -> Any:
    """Van der Vorst's method for product(x) = right: an x whose residual is `tolerance` times the first in the 2-norm,
    or None once `steps` run out. It takes NumPy's or CuPy's arrays, which SciPy's does not."""

    def dot(a: Any, b: Any) -> float:
        return float(a @ b)

    x, residual, direction = 0 * right, right.copy(), right.copy()
    rho, enough = dot(right, right), tolerance**2 * dot(right, right)
    for _ in steps:
        if dot(residual, residual) <= enough:
            return x
        image = product(direction)
        if not (overlap := dot(right, image)) or not rho or not math.isfinite(overlap):
            return None
        alpha = rho / overlap
        x += alpha * direction
        residual -= alpha * image
        if dot(residual, residual) <= enough:
            return x
        smoothed = product(residual)
        if not (omega := dot(smoothed, residual) / (dot(smoothed, smoothed) or math.inf)):
            return None
        x += omega * residual
        residual -= omega * smoothed
        rho, before = dot(right, residual), rho
        direction -= omega * image
        direction *= rho / before * alpha / omega
        direction += residual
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
    width: int = 0
    """Of the band, once it is measured."""
    iterated: int = 0
    """Their steps of BiCGSTAB since the last elimination."""
    blocks: Any = None
    """Of the matrix that was last eliminated, on the host."""


class Krylov:
    """It pays where values diffuse, and for the slow tail that a discount near 1 leaves.
    `proven` says that it has paid at a coarser resolution, and `elimination` is that of nearby parameters."""

    def __init__(self, layers: Layers, proven: bool, elimination: Elimination | None) -> None:
        traits = self._traits = layers.operator.traits
        self._layers = layers
        diffuses = bool(traits.model.averaged) or traits.average
        self._least_budget = max(4 * FIRST_SWEEP, 8 * traits.diameter)
        first = FIRST_SWEEP if diffuses else FIRST_WITH_NO_DIFFUSION
        able = traits.double and (diffuses or traits.discount < 1)
        self.state = Attempts((LEAST_GAP / 2 if proven else first) if able else math.inf)
        self._elimination = elimination
        if able and elimination and elimination.size == traits.nodes:
            self.state = Attempts(0, worked=True, width=elimination.blocks.shape[-1], blocks=elimination.blocks)

    @property
    def elimination(self) -> Elimination | None:
        if (blocks := self.state.blocks) is None:
            return None
        if not self._elimination or self._elimination.blocks is not blocks:  # they come from a checkpoint
            self._elimination = Elimination(blocks, self._traits.nodes)
        return self._elimination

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

    def solve(self, sweep: int, options: Sweep, sweeps_to_go: float) -> float | None:
        """Move the values to the present policy's own. Returns how many sweeps' worth of their present change that
        was, or None if it failed and they are as they were. Attempts are spaced so that failing costs little, and
        none takes far more than the `sweeps_to_go` that iterating would."""
        state = self.state
        may_leap = self._traits.average and not self._traits.continuous
        far_ahead = may_leap and (state.insoluble or state.leaps > 0)
        equation = _PolicyEquation(self._layers, options, far_ahead, self.elimination, state)
        time_constant = equation.solve(int(min(max(self._least_budget, sweep), max(sweeps_to_go, 4 * FIRST_SWEEP))))
        state.sweeps += equation.sweeps
        self._elimination = None if time_constant is None else equation.elimination
        state.blocks = self._elimination.blocks if self._elimination else None
        state.insoluble = time_constant is None and self._traits.nodes**2 <= MOST_ELIMINATED
        state.leaps, state.succeeds = state.leaps + far_ahead, time_constant is not None
        if equation.change < state.least_change / 2:
            state.least_change, state.fruitless = equation.change, 0
        state.fruitless += state.succeeds
        if far_ahead or (may_leap and state.insoluble):
            state.due = sweep + LEAST_GAP if state.leaps < LEAPS else math.inf
        elif time_constant is None:
            state.due = sweep + max(equation.sweeps, sweep // 2)
        else:
            gap = max(equation.sweeps // 8, LEAST_GAP) if state.blocks is None or self._traits.continuous else 0
            state.due, state.worked = sweep + gap, True
        return time_constant


class _PolicyEquation:
    """T is two sweeps, one each way if they are in place. Infeasible nodes are no unknowns."""

    def __init__(
        self, layers: Layers, options: Sweep, far_ahead: bool, elimination: Elimination | None, attempts: Attempts
    ) -> None:
        self._attempts = attempts
        self._far_ahead, self.elimination, self.change = far_ahead, elimination, math.inf
        self._layers, operator, self.sweeps = layers, layers.operator, 0
        self._directions = [options.changed(backward=backward, lowering=0) for backward in (False, True)]
        traits = self._traits = operator.traits
        self._start = self._base = operator.whole(layers.present)
        self._unknown = self._start == self._start
        if operator.margins_active:
            self._unknown = operator.whole(("margins", layers.layer)) <= operator.slack
        self._count, self._reach = max(int(self._unknown.sum()), 1), 1.0
        has_ghosts = operator.margins_active and traits.continuous
        self._affine = traits.monotone and operator.model.preserves.affinity and not has_ghosts
        # A finite difference cannot resolve a constant's slow decay, and MacQueen's shift makes up for any constant.
        shifted = traits.shifts and not (self._affine or traits.continuous)
        self._is_relative = (traits.average or shifted) and not far_ahead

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

    def _swept(self, values: Any) -> Any:
        layers = self._layers
        layers.reset(values)
        for options in self._directions:
            layers.apply(KEEP, options)
        self.sweeps += 2
        return layers.operator.whole(layers.present)

    def _sparse_product(self, x: Any) -> Any:
        """(I - P) x. Where T is only piecewise affine, it is a finite difference and the solve a step of Newton's."""
        size = self._reach / (_largest(x) or 1)
        return (x - (self._swept(self._start + size * x) - self._base) / size) * self._unknown

    def _product(self, x: Any) -> Any:
        left = self._sparse_product(x)
        return left + self._unknown * (float(x.sum()) / self._count) if self._is_relative else left

    def _correction(self, budget: int) -> tuple[Any, float] | None:
        self._base, unknown = self._swept(self._start), self._unknown
        self._reach = (_largest(self._base * unknown) or 1) * (1 if self._affine else math.sqrt(self._traits.epsilon))
        right = (self._base - self._start) * unknown
        if self._is_relative:  # a change that all nodes share would use up the tolerance
            right = (right - float(right.sum()) / self._count) * unknown
        scale = self.change = _largest(right) or 1
        right = right / scale
        if self._far_ahead:
            leap = self._eliminated(len(right), 1 / FAR_AHEAD)
            x = self._preconditioner(leap)(right) if leap else None
            return None if x is None or not math.isfinite(_largest(x)) else (x * scale, 1.0)
        x = self._iterated(right, self._steps(budget))
        for width in dict.fromkeys([self._width, len(right)]) if x is None else ():
            if x is None and width * len(right) <= MOST_ELIMINATED:
                self.elimination = self._eliminated(width, NEARLY_SINGULAR * self._is_relative)
                self._attempts.iterated = 0
                x = self._directly(right, self.elimination) if self.elimination else None
        return None if x is None else (x * scale, 2 * _largest(x))

    def _iterated(self, right: Any, steps: Iterable[object]) -> Any:
        """A solution by BiCGSTAB, or None."""
        near = self._preconditioner(self.elimination) if self.elimination else lambda y: y
        y = bicgstab(lambda y: self._product(near(y)), right, 1e-7 if self._affine else 1e-4, steps)
        return None if y is None else self._checked(near(y), right)

    def _directly(self, right: Any, elimination: Elimination) -> Any:
        """Entries that lie outside the band leave BiCGSTAB something to do. Kinks may stop it from doing better."""
        x = self._iterated(right, range(FIRST_STEPS))
        return self._checked(self._preconditioner(elimination)(right), right) if x is None else x

    def _checked(self, x: Any, right: Any) -> Any:
        """BiCGSTAB updates its residual, and can lose touch with the true one."""
        if not _largest(x) <= LONGEST_TIME_CONSTANT:
            return None
        return x if _largest(self._product(x) - right) < (1e-3 if self._traits.must_not_overshoot else 0.1) else None

    def _steps(self, budget: int) -> Iterator[None]:
        """Of four sweeps each, within `budget`. An elimination costs about one step for each entry of its width. One
        that is quick to use also saves the steps of later solves, so those of earlier ones count toward it."""
        attempts, traits = self._attempts, self._traits
        for step in range(budget // 4):
            if (attempts.width or attempts.iterated >= FIRST_STEPS) and not (self.elimination and step < 2):
                entries = self._width * traits.nodes
                is_quick = entries <= ENTRIES_A_STEP * (traits.nodes * traits.outcomes + LAUNCH_NODES)
                if entries <= MOST_ELIMINATED and self._width <= (attempts.iterated if is_quick else step):
                    return
            attempts.iterated += 1
            yield

    @property
    def _width(self) -> int:
        attempts, nodes = self._attempts, self._traits.nodes
        if not attempts.width:
            may_fit = NARROWEST * nodes <= MOST_ELIMINATED
            attempts.width = band_width(self._on_host(self._sparse_product), nodes) if may_fit else nodes
        return attempts.width

    @cached_property
    def _order(self) -> Array:
        return self._layers.operator.band_order()

    def _on_host(self, product: Callable[[Any], Any]) -> Callable[[Array], Array]:
        """For vectors on the host, in the order of the band."""
        operator, places = self._layers.operator, np.argsort(self._order)
        return lambda x: operator.host(product(operator.xp.asarray(x[places])))[self._order]

    def _eliminated(self, width: int, shift: float) -> Elimination | None:
        """Of I - P + shift I. None where that is singular."""
        known = ~self._unknown
        product = self._on_host(lambda x: self._sparse_product(x * self._unknown) + x * (shift + known))
        try:
            return Elimination(blocks_of(product, self._traits.nodes, width), self._traits.nodes)
        except np.linalg.LinAlgError:
            return None

    def _preconditioner(self, elimination: Elimination) -> Callable[[Any], Any]:
        operator, places = self._layers.operator, np.argsort(self._order)

        def solve(right: Any) -> Any:
            return operator.xp.asarray(elimination.solve(operator.host(right)[self._order])[places]) * self._unknown

        if not self._is_relative:
            return solve
        ones = solve(self._unknown * 1.0)  # Sherman and Morrison's formula adds the mean
        weight = 1 / (self._count + float(ones.sum()))
        return lambda right: (x := solve(right)) - ones * (weight * float(x.sum()))


def _largest(vector: Any) -> float:
    return float(abs(vector).max())
