"""Iterating one grid's tables to their fixed point, for a problem with no horizon.

A *search* minimises over all actions; only a search can prove convergence. A *near* or *random* sweep tries the present
action against its neighbours or against random ones. An *evaluation* keeps the policy. Where actions can be forbidden,
searches first move the margins until their signs settle; they are then frozen, which leaves a fixed set of allowed
actions and so a contraction.

The average criterion is relative value iteration, damped so that a periodic chain converges too.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from dpcli.expr.operations import Array
from dpcli.solvers.budget import plans_tried
from dpcli.solvers.convergence import ROUGH, Convergence
from dpcli.solvers.grid_files import Stored
from dpcli.solvers.pace import Kind, Pace
from dpcli.solvers.restless import MOST_WATCHED, next_window, window_end
from dpcli.solvers.rounds import Place, Rounds
from dpcli.solvers.shortcuts import LEAP_EVERY, MOST_LEAPT, Aitken, Krylov
from dpcli.solvers.solution import Checkpoint
from dpcli.solvers.standards import sweeps_in_place
from dpcli.sweep.sizes import slabs
from dpcli.sweep.tables import Change, Tables
from dpcli.sweep.update import SETTLING_SWEEPS
from dpcli.tables.grid import Grid

DAMPING = 0.3
FAR_AHEAD = 1e7
MOST_SETTLING_SWEEPS = 5000
FULL_EVERY = 7
"""An adaptive schedule updates every node once in this many sweeps; odd, so that it does so in both directions."""
CALM = 0.3
"""Between those it skips the blocks that last changed by less than this share of the mean change."""
FOCUS = 1.4
"""Where no cost is negative, a best path never visits a state dearer than its start. Beyond this many times the
dearest start, nodes count as settled."""
TRIAL_EVERY, TRIAL_GAIN = 2 * FULL_EVERY, 0.02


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


class Stationary:
    def __init__(self, tables: Tables, pace: Pace, salt: int, coarser: "Stationary | None" = None) -> None:
        self.tables, self.pace, self.salt = tables, pace, salt
        self.model, self.standard, self.rounds = tables.scheme.model, pace.standard, Rounds(tables)
        self.progress = Progress(pace.first_kind, self.model.can_fail, DAMPING * self.standard.average)
        self.convergence, self.aitken, self.krylov = Convergence(), Aitken(), None
        if np.isfinite(after := pace.krylov_after) and tables.are_at_hand:
            self.krylov = Krylov(after, max(int(4 * after), 8 * max(tables.grid.shape)))
            if coarser and coarser.krylov and coarser.krylov.worked:
                self.krylov.due = LEAP_EVERY
        tables.margins[0] = -1
        self.window: Array | None = None

    @property
    def ending(self) -> str | None:
        return self.progress.ending

    @property
    def error(self) -> float:
        return self.convergence.error / (max(self.rounds.period, 1) if self.standard.average else 1)

    @property
    def error_left(self) -> float:
        """What the iteration adds to the error at the starts. An unproved bound is mostly that of a few nodes."""
        if self.convergence.error <= self.convergence.target:
            return self.error
        return self.convergence.estimate if self.pace.recipe.random or self.ending == "rounded" else 0.0

    @property
    def tries(self) -> float:
        return self.progress.tries + (self.krylov.sweeps if self.krylov else 0)

    @property
    def share_done(self) -> float:
        return self.convergence.share_done

    def sweep(self) -> Change:
        progress, pace, switches = self.progress, self.pace, self._switches()
        if progress.kind == "evaluate" and not progress.evaluations and self.tables.unfinished is None:
            self._solve_for_policy(switches)
        partial = pace.adaptive and progress.kind != "search" and progress.sweep % FULL_EVERY != 0
        effort = pace.effort(progress.kind, progress.searches, progress.settling and self.tables.margins_active)
        change = self.rounds.back_up(effort, switches | {"skipping": partial})
        progress.sweep += 1
        progress.tries += plans_tried(self.tables.scheme, effort) * max(self.rounds.period, 1)
        progress.middle = (change.least + change.greatest) / 2
        progress.evaluations += progress.kind == "evaluate"
        if not partial:
            progress.mean = change.mean
            self._plan_next(change)
        if self._may_leap and self.aitken.leap(self.rounds, self.standard):
            self.convergence.recent = []
        if progress.ending and self.standard.shifts:  # MacQueen's, to the middle of the bounds
            self.rounds.shift(self.convergence.shift, progress.middle)
        return change

    @property
    def _may_leap(self) -> bool:
        progress, standard = self.progress, self.standard
        able = progress.sweep >= self.pace.recipe.leaps_after and self.tables.grid.size <= MOST_LEAPT
        due = progress.sweep % LEAP_EVERY == 0 and not (progress.ending or progress.settling)
        return able and due and not (standard.average or standard.one_way or (self.krylov and self.krylov.worked))

    def _solve_for_policy(self, switches: dict[str, Any]) -> None:
        krylov, sweep, convergence = self.krylov, self.progress.sweep, self.convergence
        due = krylov and sweep >= krylov.due and not self.progress.skipped
        if not (krylov and due and (krylov.worked or convergence.lasts_longer_than(sweep))):
            return
        if memory := krylov.evaluate(self.rounds, self.standard, sweep, switches):
            convergence.start_over(sweep, memory)
            self.window, self.progress.opened = None, sweep

    def _switches(self) -> dict[str, Any]:
        progress, in_place, tuning = self.progress, sweeps_in_place(self.tables.scheme), self.tables.tuning
        progress.lowering = (1 - DAMPING) * progress.middle if self.standard.average else 0.0
        switches = {
            "in place": in_place,
            "backward": in_place and progress.sweep % 2,
            "salt": hash((self.salt, progress.sweep)) & 0x7FFFFFFF,
            "margins move": progress.settling,
            # A power of two, so that a steady change is rounded the same way every time.
            "per unit": 2.0 ** (11 - math.frexp(progress.mean or 1e-3 * self.convergence.scale or 1e-3)[1]),
            "calm below": max(CALM * progress.mean, 1e-30) if self.pace.adaptive else 0,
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

    def _plan_next(self, change: Change) -> None:
        progress, pace, standard = self.progress, self.pace, self.standard
        spread = (change.greatest - change.least) / 2
        size = spread if standard.shifts or standard.average else change.mean if standard.loose else change.residual
        if progress.kind == "evaluate":
            allowed = pace.evaluations if standard.bound < 1 else min(pace.evaluations, 4 + progress.sweep // 4)
            if progress.evaluations >= allowed or not size > pace.recipe.reduction * progress.searched:
                progress.kind = pace.after_evaluation(progress.searches)
            return
        progress.searches += progress.kind == "search"
        if progress.settling:
            self._settle_margins(change)
        ending = self._judge(change)
        if progress.settling and not ending:
            return
        if progress.kind == "search":
            progress.fully_searched = size
        exhausted = progress.kind == "near" and size < 0.01 * progress.fully_searched
        if (ending not in (None, "unbounded") and pace.needs_proof(progress.kind)) or (exhausted and not ending):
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
        few = change.unsettled <= 1e-4 * tables.grid.size and progress.sweep > 2
        if few or jitters or not tables.margins_active or progress.sweep >= MOST_SETTLING_SWEEPS:
            progress.settling = False
            self.rounds.freeze_margins()

    def _judge(self, change: Change) -> str | None:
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
        progress, standard = self.progress, self.standard
        exact = (
            (standard.loose is None or (standard.exact and self.pace.final))
            and standard.epsilon < 1e-10
            and np.isfinite(progress.middle)
        )
        drifts = ending == "stuck" if standard.average else exact and ending in ("unbounded", "drifting")
        settings = self.tables.scheme.settings  # a rest is a way out, and a cubic reading has a floor
        anchored = settings.near_rest and settings.interpolation == "cubic" and standard.epsilon < 1e-10
        drifts = drifts or (anchored and ending == "unbounded" and self.pace.final and np.isfinite(progress.middle))
        if not drifts or progress.skipped:
            return False
        if progress.damping:
            self.tables.extrapolate(self.rounds.present, self.rounds.previous, FAR_AHEAD)
            progress.skipped = FAR_AHEAD
        progress.damping = DAMPING
        return True

    def _drifting(self) -> Array:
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
        return slow and due and not (self.ending or self.progress.settling)

    def note_trial(self, real_cost: float, promised: float) -> None:
        """End if two trials in a row gained next to nothing, and the policy keeps the table's promise."""
        trials = self.progress.trials = [*self.progress.trials[-2:], real_cost]
        promised -= (1 - self.pace.promise_to_keep) * abs(promised)
        if len(trials) == 3 and trials[0] - TRIAL_GAIN * abs(trials[0]) <= real_cost <= promised:
            self.progress.ending = "policy settled"

    def verdict(self, warnings: list[str]) -> Literal["converged", "limit"]:
        standard, stalled = self.standard, self.ending in ("rounded", "stuck", "drifting") and not self.standard.average
        restless = self.ending == "stuck" and stalled and self.progress.mean > 0.01 * self._scale_of_a_sweep
        if self.ending == "exhausted" or (restless and not standard.tolerance):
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
        elif stalled and standard.tolerance:
            warnings.append(
                f"the error stopped falling at {self.error:.3g}, above solver.tolerance: rounding or cubic "
                "interpolation allows no less; try precision: double or interpolation: multilinear"
            )
            return "limit"
        return "converged"

    @property
    def _scale_of_a_sweep(self) -> float:
        """The change a sweep that, kept up for as long as the discount allows, would add up to the values' scale."""
        return self.convergence.scale * (1 - self.standard.bound or 1)

    def legacy(self) -> tuple[Grid, Array, Array] | None:
        """A finer grid's first guess."""
        tables = self.tables
        tables.collect()
        return None if self.ending == "unbounded" else (tables.grid, tables.row(self.rounds.present), tables.policy)

    def stored(self) -> Stored:
        tables, rounds, progress = self.tables, self.rounds, self.progress
        tables.collect()
        values, gain = rounds.on_host(tables.values), None
        margins = rounds.on_host(tables.margins) if tables.margins_active else None
        if self.standard.average:
            cost: Any = progress.middle
            if self.ending == "stuck":  # the long-run cost differs from state to state
                cost = (tables.device.host(rounds.last_change()) + progress.lowering) / (1 - DAMPING)
            floor = 0 if self.model.cost_range[0] == 0 else -np.inf  # a cubic reading can dip below it
            gain = np.asarray(np.maximum(cost / max(rounds.period, 1), floor))
        if self.ending == "drifting" and (drifting := self._drifting()).any():
            margins = np.where(drifting, 1, values.dtype.type(-1) if margins is None else margins)
            margins = np.ascontiguousarray(np.broadcast_to(margins, values.shape))
        return Stored(tables.grid, values, tables.device.host(tables.policy), margins, gain)

    def checkpoint(self) -> Checkpoint:
        facts, arrays = self.tables.state()
        parts: dict[str, Any] = {"progress": self.progress, "place": self.rounds.place, "convergence": self.convergence}
        parts |= {"aitken": self.aitken, "krylov": self.krylov}
        facts |= {name: part and asdict(part) for name, part in parts.items()}
        return Checkpoint(facts, arrays if self.window is None else arrays | {"window": self.window})

    def restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays = checkpoint.facts, checkpoint.arrays
        self.tables.restore(facts, arrays)
        self.progress, self.rounds.place = Progress(**facts["progress"]), Place(**facts["place"])
        self.convergence, self.aitken = Convergence(**facts["convergence"]), Aitken(**facts["aitken"])
        self.krylov = Krylov(**facts["krylov"]) if self.krylov and facts["krylov"] else self.krylov
        self.window = arrays.get("window")
