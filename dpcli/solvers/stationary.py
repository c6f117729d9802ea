"""Iterating one grid's tables to their fixed point, for a problem with no horizon.

A *search* minimises over all actions; only a search can prove convergence. A *near* or *random* sweep tries the present
action against its neighbours or against random ones. An *evaluation* keeps the policy. Where actions can be forbidden,
searches first move the margins until their signs settle; they are then frozen, which leaves a fixed set of allowed
actions and so a contraction.

A period is swept backward through its steps, from the last sweep's first step. The average criterion is relative
value iteration, damped so that a periodic chain converges too.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from dpcli.expr.operations import Array
from dpcli.solvers.convergence import ROUGH, Convergence, aitken_gain
from dpcli.solvers.grid_files import Stored
from dpcli.solvers.pace import CALM, FOCUS, FULL_EVERY, TRIAL_EVERY, TRIAL_GAIN, Pace
from dpcli.solvers.restless import MOST_WATCHED, next_window, window_end
from dpcli.solvers.solution import Checkpoint
from dpcli.sweep.sizes import slabs
from dpcli.sweep.tables import Change, Row, Tables
from dpcli.sweep.update import SETTLING_SWEEPS
from dpcli.tables.grid import Grid

DAMPING = 0.3
FAR_AHEAD = 1e7
PROBES = 1024
LEAP_EVERY, MOST_LEAPT = 8, 20_000_000
MOST_SETTLING_SWEEPS = 5000


@dataclass
class Progress:
    """Plain data, so that a checkpoint can hold it."""

    kind: str
    settling: bool
    damping: float
    sweep: int = 0
    searches: int = 0
    evaluations: int = 0
    layer: int = 0
    step: int | None = None
    """The next step of a period that is part done."""
    unsettled: int = 0
    infeasible: int = 0
    grew_at: int = 0
    """The sweep at which that many nodes were first infeasible."""
    searched: float = 0.0
    """The size of the last search's change."""
    fully_searched: float = 0.0
    """The same, of the last search over all actions."""
    mean: float = 0.0
    middle: float = 0.0
    lowering: float = 0.0
    focus: float | None = None
    opened: int = 0
    """The sweep at which the window of `restless` opened."""
    skipped: float = 0.0
    """The sweeps of steady drift that were skipped."""
    trend: list[float] = field(default_factory=list)
    trials: list[float] = field(default_factory=list)
    """The policy's real cost, every TRIAL_EVERY sweeps."""
    ending: str | None = None


class Stationary:
    def __init__(self, tables: Tables, pace: Pace, salt: int) -> None:
        self.tables, self.pace, self.salt = tables, pace, salt
        self.model, self.standard, grid = tables.scheme.model, pace.standard, tables.grid
        self.period = self.model.problem.period or 0
        self.progress = Progress(pace.first_kind, self.model.can_fail, DAMPING * self.standard.average)
        self.convergence = Convergence()
        tables.margins[0] = -1
        self.window: Array | None = None
        starts = grid.nearest(self.model.problem.starts.T)
        spread = (np.arange(PROBES) * 0.6180339887498949 % 1 * grid.size).astype(np.intp)
        self._starts = len(starts)
        self._probes = np.append(starts, spread if grid.size > PROBES else np.arange(grid.size))

    @property
    def _present(self) -> Row:
        return "values", self.progress.layer

    @property
    def _previous(self) -> Row:
        return "values", self.period or 1 - self.progress.layer

    @property
    def ending(self) -> str | None:
        return self.progress.ending

    @property
    def error(self) -> float:
        return self.convergence.error / (max(self.period, 1) if self.standard.average else 1)

    @property
    def proven(self) -> bool:
        """Whether `error` is what ended the iteration."""
        return self.convergence.error <= self.convergence.target

    @property
    def share_done(self) -> float:
        return self.convergence.share_done

    def sweep(self) -> Change:
        progress, pace = self.progress, self.pace
        partial = pace.adaptive and progress.kind != "search" and progress.sweep % FULL_EVERY != 0
        change = self._back_up(self._switches() | {"skipping": partial})
        progress.sweep += 1
        progress.middle = (change.least + change.greatest) / 2
        progress.evaluations += progress.kind == "evaluate"
        if not partial:
            progress.mean = change.mean
            self._plan_next(change)
        if pace.recipe.extrapolates and not progress.ending and progress.sweep % LEAP_EVERY == 0:
            self._leap()
        if progress.ending and self.standard.shifts:
            self._shift()
        return change

    def _switches(self) -> dict[str, Any]:
        progress, pace, tuning = self.progress, self.pace, self.tables.tuning
        progress.lowering = (1 - DAMPING) * progress.middle if self.standard.average else 0.0
        switches = {
            "in place": pace.in_place,
            "backward": pace.in_place and progress.sweep % 2,
            "salt": hash((self.salt, progress.sweep)) & 0x7FFFFFFF,
            "margins move": progress.settling,
            "per unit": 2.0**10 / (progress.mean or 1e-3 * self.convergence.scale or 1e-3),
            "calm below": max(CALM * progress.mean, 1e-30) if pace.adaptive else 0,
            "focus": np.inf if progress.focus is None else progress.focus,
            "damping": progress.damping,
            "lowering": progress.lowering,
        }
        if "margin rung" in tuning:
            # Margins grow from below, by the shortest segment a sweep, and long ones add nothing to them.
            rung, longest = tuning["margin rung"], tuning["longest"]
            moving = progress.settling and self.tables.margins_active
            switches |= {"shortest": rung if moving else 1, "longest": min(2 * rung, longest) if moving else longest}
        return switches

    def _back_up(self, switches: dict[str, Any]) -> Change:
        progress, tables, period = self.progress, self.tables, self.period
        effort = self.pace.effort(progress.kind, progress.searches, progress.settling and tables.margins_active)
        if not period:
            change = tables.back_up(0, progress.layer, 1 - progress.layer, effort, switches)
            progress.layer, progress.unsettled = 1 - progress.layer, change.unsettled
            return change
        if progress.step is None:
            for name in ("values", "margins"):
                tables.copy((name, period), (name, 0))
            progress.step = period - 1
        for step in range(progress.step, -1, -1):
            own = {"compare": step} | ({"damping": 0, "lowering": 0} if step else {})
            ahead = min(step + max(tables.scheme.settings.longest, 1), period)
            change = tables.back_up(step, ahead, step, effort, switches | own)
            progress.step, progress.unsettled = step - 1 if step else None, progress.unsettled + change.unsettled
        return change

    def _plan_next(self, change: Change) -> None:
        progress, pace, standard = self.progress, self.pace, self.standard
        spread = (change.greatest - change.least) / 2
        size = spread if standard.shifts or standard.average else change.mean if standard.loose else change.residual
        if progress.kind == "evaluate":
            allowed = pace.evaluations if standard.bound < 1 else min(pace.evaluations, 4 + progress.sweep // 4)
            if progress.evaluations >= allowed or not size > pace.recipe.reduction * progress.searched:
                progress.kind = "near" if pace.searches_near and progress.searches > pace.cold else "search"
            return
        progress.searches += progress.kind == "search"
        if progress.settling:
            self._settle_margins(change)
        ending = self._judge(change)
        if progress.settling and not ending:
            return
        if progress.kind == "search":
            progress.fully_searched = size
        unproven = pace.proves if progress.kind == "random" else progress.kind == "near" and pace.final
        exhausted = progress.kind == "near" and size < 0.01 * progress.fully_searched
        if (ending not in (None, "unbounded") and unproven) or (exhausted and not ending):
            progress.kind, ending = "search", None
        elif pace.recipe.random and not progress.damping:
            progress.kind = "random"
        elif pace.evaluations:
            progress.kind, progress.evaluations, progress.searched = "evaluate", 0, size
        progress.ending = ending or ("exhausted" if progress.sweep >= pace.most_sweeps else None)

    def _settle_margins(self, change: Change) -> None:
        progress, tables = self.progress, self.tables
        if change.infeasible > 1.001 * progress.infeasible:
            progress.infeasible, progress.grew_at = change.infeasible, progress.sweep
        jitters = progress.sweep > progress.grew_at + max(SETTLING_SWEEPS, progress.grew_at // 2)
        few = progress.unsettled <= 1e-4 * tables.grid.size and progress.sweep > 2
        if few or jitters or not tables.margins_active or progress.sweep >= MOST_SETTLING_SWEEPS:
            progress.settling = False
            tables.copy(("margins", self.period or 1 - progress.layer), ("margins", progress.layer))
        progress.unsettled = 0

    def _read(self, nodes: Array) -> tuple[Array, Array]:
        """The present values at some nodes, and which of them are feasible."""
        tables = self.tables
        values = tables.read(self._present, nodes).astype(float)
        if not tables.margins_active:
            return values, np.ones(len(values), bool)
        return values, tables.read(("margins", self.progress.layer), nodes) <= tables.scheme.slack

    def _judge(self, change: Change) -> str | None:
        progress, (probed, feasible) = self.progress, self._read(self._probes)
        sample = probed[self._starts :][feasible[self._starts :]]
        starts = np.where(feasible, probed, 0)[: self._starts]
        if not progress.skipped:
            self.convergence.measure(starts, sample)
        if progress.settling:
            return None if np.isfinite(change.residual) else "unbounded"
        if self.pace.focuses and self._starts:
            progress.focus = FOCUS * float(starts.max()) or None
        if not self._starts:
            starts = np.median(sample, keepdims=True) if len(sample) else np.zeros(1)
        ending = self.convergence.judge(self.standard, progress.sweep, change, starts, np.abs(sample).max(initial=0))
        if self._looks_further(ending):
            self.convergence = Convergence(resumed=progress.sweep, scale=self.convergence.scale)
            return None
        if ending is None and self.pace.tolerant and progress.sweep >= window_end(progress.opened):
            size = self.tables.grid.size
            values, watched = self._read(np.arange(0, size, size // MOST_WATCHED | 1))
            watched &= values <= (np.inf if progress.focus is None else progress.focus)
            sweeps, progress.opened = progress.sweep - progress.opened, progress.sweep
            starts = starts if self.pace.final else starts[:0]
            self.window, done = next_window(
                self.window, values, watched, starts, sweeps, self.standard, self.convergence.scale
            )
            return "converged" if done else None
        return ending

    def _looks_further(self, ending: str | None) -> bool:
        """A steady drift can still end: at a dear way out, or at a dear way into states with a lower long-run cost. So
        before believing it, damp it, which evens out cycles, and then skip far ahead."""
        progress, standard = self.progress, self.standard
        exact = standard.loose is None and standard.epsilon < 1e-10 and np.isfinite(progress.middle)
        drifts = ending == "stuck" if standard.average else exact and ending in ("unbounded", "drifting")
        if not drifts or progress.skipped:
            return False
        if progress.damping:
            self.tables.extrapolate(self._present, self._previous, FAR_AHEAD)
            progress.skipped = FAR_AHEAD
        progress.damping = DAMPING
        return True

    def _leap(self) -> None:
        progress, tables, earlier = self.progress, self.tables, ("earlier",)
        if progress.settling or self.standard.average or self.tables.grid.size > MOST_LEAPT:
            return
        if tables.earlier is None:
            tables.make_earlier()
            tables.copy(earlier, self._present)
            return
        probed, feasible = self._read(self._probes)
        trend = (probed - tables.read(earlier, self._probes)) * feasible
        gain = aitken_gain(
            trend, np.array(progress.trend), self.standard.bound**LEAP_EVERY, self.standard.loose is None
        )
        progress.trend = [] if gain else trend.tolist()
        if gain:
            tables.extrapolate(self._present, earlier, gain)
            self.convergence.recent = []
        tables.copy(earlier, self._present)

    def _shift(self) -> None:
        """MacQueen's shift, to the middle of the bounds."""
        shift = self.convergence.shift
        self.tables.add(self._present, shift)
        for step in range(1, self.period):
            weight = self.model.discount.data ** (self.period - step)
            self.tables.add(("values", step), weight * (shift + self.progress.middle))

    def _last_change(self, nodes: slice = slice(None)) -> Any:
        return self.tables.row(self._present)[nodes] - self.tables.row(self._previous)[nodes]

    def _drifting(self) -> Array:
        """The nodes that owe a good part of their value to a drift that is still going on."""
        tables, sweeps = self.tables, self.progress.sweep + self.progress.skipped
        tables.collect()
        drifting = np.empty(tables.grid.size, bool)
        for part in slabs([(0, tables.grid.size)]):
            allowed = 0.1 * abs(tables.row(self._present)[part]) + self.convergence.scale * ROUGH
            drifting[part] = tables.device.host(abs(self._last_change(part)) * sweeps > allowed)
        return drifting

    @property
    def wants_trial(self) -> bool:
        due = self.progress.sweep % TRIAL_EVERY == 0 and self.progress.sweep >= self.standard.least_sweeps / 2
        slow = self.pace.judged_by_policy and self.tables.device.name == "cpu"
        return slow and due and not (self.ending or self.progress.settling)

    def note_trial(self, real_cost: float, promised: float) -> None:
        """End if two trials in a row gained next to nothing, and the policy keeps the table's promise."""
        trials = self.progress.trials = [*self.progress.trials[-2:], real_cost]
        if len(trials) == 3 and trials[0] - TRIAL_GAIN * abs(trials[0]) <= real_cost <= promised:
            self.progress.ending = "policy settled"

    def verdict(self, warnings: list[str]) -> Literal["converged", "limit"]:
        if self.ending == "exhausted":
            warnings.append(
                f"the values had not settled after {self.progress.sweep:,} sweeps; the grid may be too coarse"
            )
            return "limit"
        if self.ending == "policy settled":
            warnings.append(
                "the policy's real cost stopped improving while the values were still falling, so they overstate it; "
                "state solver.tolerance to iterate further"
            )
        elif self.ending == "drifting" and self._drifting().any():
            warnings.append("from some states, though not the starts, the total is unbounded; their value is infinite")
        elif self.ending in ("stuck", "drifting") and self.standard.tolerance and not self.standard.average:
            warnings.append(
                f"the error stopped falling at {self.error:.3g}, above solver.tolerance: rounding or cubic "
                "interpolation allows no less; try precision: double or interpolation: multilinear"
            )
            return "limit"
        return "converged"

    def legacy(self) -> tuple[Grid, Array, Array] | None:
        """A finer grid's first guess."""
        tables = self.tables
        tables.collect()
        return None if self.ending == "unbounded" else (tables.grid, tables.row(self._present), tables.policy)

    def stored(self) -> Stored:
        tables, host, progress = self.tables, self.tables.device.host, self.progress
        tables.collect()
        values, gain = self._stored_layers(tables.values), None
        margins = self._stored_layers(tables.margins) if tables.margins_active else None
        if self.standard.average:
            varies = self.ending == "stuck"  # the long-run cost differs from state to state
            cost = (host(self._last_change()) + progress.lowering) / (1 - DAMPING) if varies else progress.middle
            gain = np.asarray(cost / max(self.period, 1))
        if self.ending == "drifting" and (drifting := self._drifting()).any():
            margins = np.where(drifting, 1, values.dtype.type(-1) if margins is None else margins)
            margins = np.ascontiguousarray(np.broadcast_to(margins, values.shape))
        return Stored(tables.grid, values, host(tables.policy), margins, gain)

    def _stored_layers(self, table: Any) -> Array:
        tables, layer = self.tables, self.progress.layer
        if not self.period:
            return tables.device.host(table[layer : layer + 1])
        closed = tables.allocate(*table.shape) if tables.device.xp is np else np.empty(table.shape, table.dtype)
        for step in range(self.period + 1):
            closed[step] = tables.device.host(table[step % self.period])
        return closed

    def checkpoint(self) -> Checkpoint:
        facts, arrays = self.tables.state()
        facts |= {"progress": asdict(self.progress), "convergence": asdict(self.convergence)}
        return Checkpoint(facts, arrays if self.window is None else arrays | {"window": self.window})

    def restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays = checkpoint.facts, checkpoint.arrays
        self.tables.restore(facts, arrays)
        self.progress, self.convergence = Progress(**facts["progress"]), Convergence(**facts["convergence"])
        self.window = arrays.get("window")
