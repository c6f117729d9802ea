"""Iterating V <- T(V) to its fixed point at one resolution, for a problem with no horizon.

The schedule picks each sweep. Where actions can be forbidden, improvements first move the margins until their signs
settle. After that the meter measures each improvement, and the first stopping rule that holds ends the iteration. The
average criterion is relative value iteration.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.audit.solution import NodeTables
from dpcli.bellman.arguments import KEEP, Sweep
from dpcli.expr.graph import ONE
from dpcli.expr.operations import Array
from dpcli.iterate.acceleration import Aitken, DriftTest
from dpcli.iterate.banded import Elimination
from dpcli.iterate.convergence import ErrorMeter
from dpcli.iterate.feasibility import FeasibleSet
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.krylov import Krylov
from dpcli.iterate.layers import Layers
from dpcli.iterate.operator import Change, Operator, slabs
from dpcli.iterate.rules import rules_for
from dpcli.iterate.schedule import Schedule
from dpcli.iterate.stopping import OVERFLOW, Stop
from dpcli.iterate.tolerance import ROUGH, Tolerance
from dpcli.iterate.traits import LARGE, Recipe
from dpcli.model.margins import median

FOCUS = 1.4
"""Where no cost is negative, a best path never visits a state dearer than its start. Beyond this many times the
dearest start, nodes count as settled."""
CALM = 0.3
"""An adaptive schedule skips the blocks that last changed by less than this share of the mean change."""
MOST_SAMPLED = 1 << 20


@dataclass
class Tally:
    sweep: int = 0
    tries: float = 0.0
    residual: float = math.inf
    mean: float = 0.0
    middle: float = 0.0
    """With `mean`, of the last change."""
    lowering: float = 0.0
    focus: float = math.inf
    unfinished: int = 0
    """The sweeps of coarser resolutions that ran out before the values had settled."""


class FixedPoint(Iteration):
    """`trial` takes the tables, and returns the policy's real cost from the starts and their value."""

    def __init__(
        self,
        operator: Operator,
        recipe: Recipe,
        tolerance: Tolerance,
        trial: Callable[[NodeTables], tuple[float, float]],
        *,
        warm: bool = False,
        salt: int = 0,
        coarser: Iteration | None = None,
        elimination: Elimination | None = None,
    ) -> None:
        self.operator, self._recipe, self._trial, self._salt = operator, recipe, trial, salt
        self._traits, self.state, self._layers = operator.traits, Tally(), Layers(operator)
        if isinstance(coarser, FixedPoint):
            ran_out = coarser.final and coarser.stop is not None and coarser.stop.rule == "sweep-budget"
            self.state.unfinished = coarser.state.unfinished + coarser.state.sweep * ran_out
        self._feasible = FeasibleSet(self._traits)
        self._krylov = Krylov(self._layers, isinstance(coarser, FixedPoint) and coarser.solves_directly, elimination)
        self._hold_to(tolerance, warm)

    def _hold_to(self, tolerance: Tolerance, warm: bool) -> None:
        traits, recipe, model = self._traits, self._recipe, self.operator.model
        self.final, self.stop = tolerance.final, None
        self._schedule, self._meter = Schedule(traits, recipe, tolerance, warm), ErrorMeter(traits, tolerance)
        self._aitken, self._drift = Aitken(self._layers, recipe), DriftTest(self._layers, recipe, tolerance)
        self._rules = rules_for(
            traits,
            recipe,
            tolerance,
            self._sample,
            lambda: self.state.unfinished,
            lambda: bool(self.drifting().any()),
            lambda: self._trial(self.tables()),
        )
        plain = model.cost_range[0] >= 0 and model.discount is ONE and not (model.noises or model.problem.period)
        plain = plain and not model.problem.beyond_the_mean
        hurried = (self._schedule.adaptive or traits.nodes >= LARGE) and tolerance.mean_share is not None
        self._focuses = plain and hurried and not traits.average and len(model.problem.starts) > 0

    def tighten(self, tolerance: Tolerance) -> None:
        self._hold_to(tolerance, warm=True)
        self._restart(0.0)

    @property
    def layer(self) -> int:
        return self._layers.layer

    @property
    def residual(self) -> float:
        return self.state.residual

    @property
    def error(self) -> float:
        return self._meter.error * self._per_step

    @property
    def error_left(self) -> float:
        return self.stop.error * self._per_step if self.stop else 0.0

    @property
    def _per_step(self) -> float:
        return 1 / max(self._layers.period, 1) if self._traits.average else 1

    @property
    def tries(self) -> float:
        return self.state.tries + self._krylov.sweeps

    @property
    def share_done(self) -> float:
        return self._meter.share_done

    @property
    def evaluates_next(self) -> bool:
        return self._schedule.kind == "evaluation"

    @property
    def solves_directly(self) -> bool:
        return self._krylov.worked

    @property
    def elimination(self) -> Elimination | None:
        return self._krylov.elimination

    @property
    def fails_to_contract(self) -> bool:
        return self._krylov.fails_to_contract

    def sweep(self) -> None:
        state, schedule, layers, options = self.state, self._schedule, self._layers, self._options()
        if schedule.begins_evaluating and not self.operator.is_mid_sweep:
            self._solve_for_policy(options)
        effort = schedule.effort(self._feasible.is_settling and self.operator.margins_active)
        change = layers.apply(effort, options)
        state.sweep, state.residual, state.middle = state.sweep + 1, change.residual, change.middle
        state.tries += self._traits.plans_tried(effort) * max(layers.period, 1)
        schedule.note()
        if not options.skips_calm:
            state.mean = change.mean
            if effort is KEEP:
                schedule.after_evaluation(state.sweep, change)
            else:
                self.stop = self._after_improvement(change)
        if self.stop and self._traits.shifts:  # MacQueen's, to the middle of the bounds
            discount = self._traits.discount
            layers.shift(discount / (1 - discount) * change.middle, change.middle)
        # A solve for the policy's values leaves no slow tail, and would pass for the beginning of one.
        waits = self.stop or self._feasible.is_settling or self._krylov.state.succeeds
        if not waits and self._aitken.extrapolate(state.sweep):
            self._meter.restart()

    def _options(self) -> Sweep:
        state = self.state
        state.lowering = (1 - self._drift.damping) * state.middle if self._traits.average else 0.0
        return Sweep(
            margins_move=self._feasible.is_settling,
            salt=hash((self._salt, state.sweep)) & 0x7FFFFFFF,
            backward=state.sweep % 2 == 1,
            damping=self._drift.damping,
            lowering=state.lowering,
            # A power of two, so that a steady change is rounded the same way every time.
            quanta=2.0 ** (11 - math.frexp(state.mean or 1e-3 * self._meter.scale or 1e-3)[1]),
            focus=state.focus,
            calm_below=max(CALM * state.mean, 1e-30) if self._schedule.adaptive else 0,
            skips_calm=self._schedule.skips_calm(state.sweep),
        )

    def _solve_for_policy(self, options: Sweep) -> None:
        krylov, sweep = self._krylov, self.state.sweep
        if self._schedule.adaptive or self._drift.skipped or not krylov.is_due(sweep):
            return
        to_go = self._meter.sweeps_to_go
        if (krylov.worked or to_go > sweep) and (time_constant := krylov.solve(sweep, options, to_go)):
            self._restart(time_constant)

    def _restart(self, time_constant: float) -> None:
        self._meter.restart(time_constant)
        for rule in self._rules:
            rule.restart(self.state.sweep)

    def _after_improvement(self, change: Change) -> Stop | None:
        if self._feasible.is_settling:
            self._feasible.note(self.state.sweep, change, self.operator.margins_active)
            if not self._feasible.is_settling:
                self._layers.freeze_margins()
        starts, largest = self._probe()
        if not math.isfinite(change.residual):
            return OVERFLOW
        if self._feasible.is_settling:
            return None
        if self._focuses:
            self.state.focus = FOCUS * float(starts.max()) or math.inf
        progress = self._meter.measure(self.state.sweep, change, starts, largest)
        stop = next(filter(None, (rule.check(progress) for rule in self._rules)), None)
        if stop and self._drift.overrules(stop, change):
            self._restart(0.0)
            stop = None
        confirm = bool(stop and not stop.outright and self._schedule.needs_confirming)
        self._schedule.after_improvement(change, confirm, bool(self._drift.damping))
        return None if confirm else stop

    def _probe(self) -> tuple[Array, float]:
        """The values at the starts, or else the median one, and the size of the largest. The meter takes its scale."""
        count = len(self.operator.model.problem.starts)
        probed, feasible = self._layers.read(self._layers.probes)
        starts, sample = np.where(feasible, probed, 0)[:count], probed[count:][feasible[count:]]
        if not (self._drift.skipped or self._krylov.has_leapt):
            level = probed[feasible][:1].sum() * self._traits.average  # relative values have no zero of their own
            with np.errstate(invalid="ignore"):
                self._meter.rescale(starts - level, sample - level)
        if not count:
            starts = np.array([median(sample) if len(sample) else 0.0])
        return starts, float(np.abs(sample).max(initial=0))

    def _sample(self) -> tuple[Array, Array]:
        size = self.operator.size
        values, feasible = self._layers.read(np.arange(0, size, size // MOST_SAMPLED | 1))
        return values, feasible & (values <= self.state.focus)

    def drifting(self) -> Array:
        operator, layers, sweeps = self.operator, self._layers, self.state.sweep + self._drift.skipped
        operator.collect()
        drifting = np.empty(operator.size, bool)
        for part in slabs([(0, operator.size)]):
            allowed = 0.1 * abs(operator.row(layers.present)[part]) + self._meter.scale * ROUGH
            drifting[part] = operator.host(abs(layers.last_change(part)) * sweeps > allowed)
        return drifting

    def tables(self) -> NodeTables:
        operator, layers, stop = self.operator, self._layers, self.stop
        operator.collect()
        values, gain = layers.on_host(operator.values), None
        margins = layers.on_host(operator.margins) if operator.margins_active else None
        if self._traits.average:
            cost: Any = self.state.middle
            if stop and stop.drifts:
                cost = (operator.host(layers.last_change()) + self.state.lowering) / (1 - self._drift.damping)
            floor = 0 if operator.model.cost_range[0] == 0 else -np.inf  # a cubic reading can dip below it
            gain = np.asarray(np.maximum(cost / max(layers.period, 1), floor))
        elif stop and stop.drifts and stop.outcome != "unbounded" and (drifting := self.drifting()).any():
            margins = np.where(drifting, 1, values.dtype.type(-1) if margins is None else margins)
            margins = np.ascontiguousarray(np.broadcast_to(margins, values.shape))
        return NodeTables(values, operator.host(operator.policy), margins, gain)

    def parts(self) -> dict[str, Any]:
        own: list[Any] = [self, self._layers, self._feasible, self._schedule, self._meter]
        own += [self._aitken, self._krylov, self._drift]
        return {type(part).__name__: part for part in (*own, *self._rules) if part.state is not None}
