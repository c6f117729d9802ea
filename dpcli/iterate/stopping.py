"""Watching one grid's iteration: when it has ended, and what that ending is worth.

`convergence` and `restless` hold the rules. This feeds them, tests a drift before believing it, and tells the user.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.operator import Change
from dpcli.grid.sizes import slabs
from dpcli.iterate.convergence import ROUGH, Convergence
from dpcli.iterate.layers import Rounds
from dpcli.iterate.net_drift import MOST_WATCHED, next_window, window_end
from dpcli.iterate.schedule import Kind, Pace
from dpcli.jit.trace import F64

DAMPING = 0.3
FAR_AHEAD = 1e7
FOCUS = 1.4
"""Where no cost is negative, a best path never visits a state dearer than its start. Beyond this many times the
dearest start, nodes count as settled."""
TRIAL_EVERY, TRIAL_GAIN = 14, 0.02


@dataclass
class Progress:
    """Plain data, so that a checkpoint can hold it."""

    kind: Kind
    settling: bool
    damping: float
    sweep: int = 0
    searches: int = 0
    evaluations: int = 0
    tries: float = 0.0
    """The plans tried at each node so far."""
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
    trials: list[float] = field(default_factory=list)
    """The policy's real cost, every TRIAL_EVERY sweeps."""
    ending: str | None = None


class Referee:
    def __init__(self, rounds: Rounds, pace: Pace, progress: Progress) -> None:
        self.rounds, self.tables, self.pace, self.progress = rounds, rounds.tables, pace, progress
        self.model, self.standard = pace.scheme.model, pace.standard
        self.convergence = Convergence()
        self.window: Array | None = None

    @property
    def error(self) -> float:
        return self.convergence.error / (max(self.rounds.period, 1) if self.standard.average else 1)

    @property
    def error_left(self) -> float:
        """What the iteration adds to the error at the starts. An unproved bound is mostly that of a few nodes."""
        if self.convergence.error <= self.convergence.target:
            return self.error
        return self.convergence.estimate if self.pace.recipe.random or self.progress.ending == "rounded" else 0.0

    def start_over(self, memory: float) -> None:
        """After the values have been moved by `memory` sweeps' worth of their change."""
        self.convergence.start_over(self.progress.sweep, memory)
        self.window, self.progress.opened = None, self.progress.sweep

    def judge(self, change: Change) -> str | None:
        progress, count = self.progress, len(self.model.problem.starts)
        probed, feasible = self.rounds.read(self.rounds.probes)
        starts, sample = np.where(feasible, probed, 0)[:count], probed[count:][feasible[count:]]
        if not progress.skipped:
            level = probed[feasible][:1].sum() * self.standard.average  # relative values have no zero of their own
            self.convergence.measure(starts - level, sample - level)
        if progress.settling:
            return None if np.isfinite(change.residual) else "unbounded"
        if self.pace.focuses and count:
            progress.focus = FOCUS * float(starts.max()) or None
        if not count:
            starts = np.median(sample, keepdims=True) if len(sample) else np.zeros(1)
        ending = self.convergence.judge(self.standard, progress.sweep, change, starts, np.abs(sample).max(initial=0))
        if self._looks_further(ending):
            self.convergence.start_over(progress.sweep)
            return None
        if ending is None and self.pace.tolerant and progress.sweep >= window_end(progress.opened):
            return "converged" if self._close_window(starts if self.pace.final else starts[:0]) else None
        return ending

    def _close_window(self, starts: Array) -> bool:
        progress, size = self.progress, self.tables.grid.size
        values, watched = self.rounds.read(np.arange(0, size, size // MOST_WATCHED | 1))
        watched &= values <= (np.inf if progress.focus is None else progress.focus)
        sweeps, progress.opened = progress.sweep - progress.opened, progress.sweep
        self.window, done = next_window(
            self.window, values, watched, starts, sweeps, self.standard, self.convergence.scale
        )
        return done and progress.sweep >= self.standard.least_sweeps

    def _looks_further(self, ending: str | None) -> bool:
        """A steady drift can still end: at a dear way out, or at a dear way into states with a lower long-run cost. So
        before believing it, damp it, which evens out cycles, and then skip far ahead."""
        progress = self.progress
        if progress.skipped or not self._is_doubtful(ending):
            return False
        if progress.damping:
            self.tables.extrapolate(self.rounds.present, self.rounds.previous, FAR_AHEAD)
            progress.skipped = FAR_AHEAD
        progress.damping = DAMPING
        return True

    def _is_doubtful(self, ending: str | None) -> bool:
        """Whether this ending rests on a drift that is clean enough to be multiplied."""
        standard, settings, final = self.standard, self.tables.scheme.settings, self.pace.final
        if standard.average:
            return ending == "stuck"
        if settings.real != F64 or not np.isfinite(self.progress.middle):
            return False
        if standard.loose is None or (standard.exact and final):
            return ending in ("unbounded", "drifting")
        # A rest is a way out, and a cubic reading has a floor under whatever the leap does.
        return ending == "unbounded" and final and settings.near_rest and settings.interpolation == "cubic"

    def drifting(self) -> Array:
        """The nodes that owe a good part of their value to a drift that is still going on."""
        tables, sweeps = self.tables, self.progress.sweep + self.progress.skipped
        tables.collect()
        drifting = np.empty(tables.grid.size, bool)
        for part in slabs([(0, tables.grid.size)]):
            allowed = 0.1 * abs(tables.row(self.rounds.present)[part]) + self.convergence.scale * ROUGH
            drifting[part] = tables.device.host(abs(self.rounds.last_change(part)) * sweeps > allowed)
        return drifting

    @property
    def wants_trial(self) -> bool:
        due = self.progress.sweep % TRIAL_EVERY == 0 and self.progress.sweep >= self.standard.least_sweeps / 2
        slow = self.pace.promise_to_keep > 0 and self.tables.device.name == "cpu"
        return slow and due and not (self.progress.ending or self.progress.settling)

    def note_trial(self, real_cost: float, promised: float) -> None:
        """End if two trials in a row gained next to nothing, and the policy keeps the table's promise."""
        trials = self.progress.trials = [*self.progress.trials[-2:], real_cost]
        promised -= (1 - self.pace.promise_to_keep) * abs(promised)
        if len(trials) == 3 and trials[0] - TRIAL_GAIN * abs(trials[0]) <= real_cost <= promised:
            self.progress.ending = "policy settled"

    def verdict(self, warnings: list[str]) -> Literal["converged", "limit"]:
        standard, ending = self.standard, self.progress.ending
        stalled = ending in ("rounded", "stuck", "drifting") and not standard.average
        # Kept up for as long as the discount allows, the mean change would add up to this.
        unsettled = self.progress.mean / (1 - standard.bound or 1) > 0.01 * self.convergence.scale
        if ending == "exhausted" or (ending == "stuck" and stalled and unsettled and not standard.tolerance):
            warnings.append(
                f"the values had not settled after {self.progress.sweep:,} sweeps; the grid may be too coarse"
            )
            return "limit"
        if ending == "policy settled":
            warnings.append(
                "the policy's real cost stopped improving while the values were still falling, so they overstate it; "
                "state solver.tolerance to iterate further"
            )
        elif ending == "drifting" and self.drifting().any():
            warnings.append("from some states, though not the starts, the total is unbounded; their value is infinite")
        elif stalled and (standard.tolerance or self.convergence.estimate > 0.01 * self.convergence.scale):
            warnings.append(
                f"the error stopped falling at {self.error:.3g}, above the tolerance: rounding or cubic "
                "interpolation allows no less; try precision: double or interpolation: multilinear"
            )
            return "limit"
        return "converged"
