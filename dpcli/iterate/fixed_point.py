"""Iterating one grid's tables to their fixed point, for a problem with no horizon.

A *search* minimises over all actions; only a search can prove convergence. A *near* or *random* sweep tries the present
action against its neighbours or against random ones. An *evaluation* keeps the policy. Where actions can be forbidden,
searches first move the margins until their signs settle; they are then frozen, which leaves a fixed set of allowed
actions and so a contraction.

The average criterion is relative value iteration, damped so that a periodic chain converges too.
"""

import math
from dataclasses import asdict
from typing import Any, Literal

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.budget import plans_tried
from dpcli.grid.files import Stored
from dpcli.grid.grid import Grid
from dpcli.grid.operator import Change, Tables
from dpcli.grid.sweep import SETTLING_SWEEPS
from dpcli.iterate.acceleration import LEAP_EVERY, MOST_LEAPT, Aitken, Krylov
from dpcli.iterate.convergence import Convergence
from dpcli.iterate.layers import Place, Rounds
from dpcli.iterate.schedule import Pace
from dpcli.iterate.solution import Checkpoint
from dpcli.iterate.stopping import DAMPING, Progress, Referee

MOST_SETTLING_SWEEPS = 5000
FULL_EVERY = 7
"""An adaptive schedule updates every node once in this many sweeps; odd, so that it does so in both directions."""
CALM = 0.3
"""Between those it skips the blocks that last changed by less than this share of the mean change."""


class Stationary:
    def __init__(self, tables: Tables, pace: Pace, salt: int, coarser: "Stationary | None" = None) -> None:
        self.tables, self.pace, self.salt = tables, pace, salt
        self.model, self.standard, self.rounds = tables.scheme.model, pace.standard, Rounds(tables)
        self.progress = Progress(pace.first_kind, self.model.can_fail, DAMPING * self.standard.average)
        self.referee, self.aitken, self.krylov = Referee(self.rounds, pace, self.progress), Aitken(), None
        if np.isfinite(after := pace.krylov_after) and tables.are_at_hand:
            self.krylov = Krylov(after, max(int(4 * after), 8 * max(tables.grid.shape)))
            if coarser and coarser.krylov and coarser.krylov.worked:
                self.krylov.due = LEAP_EVERY
        tables.margins[0] = -1

    @property
    def ending(self) -> str | None:
        return self.progress.ending

    @property
    def error(self) -> float:
        return self.referee.error

    @property
    def error_left(self) -> float:
        return self.referee.error_left

    def verdict(self, warnings: list[str]) -> Literal["converged", "limit"]:
        return self.referee.verdict(warnings)

    @property
    def tries(self) -> float:
        return self.progress.tries + (self.krylov.sweeps if self.krylov else 0)

    @property
    def share_done(self) -> float:
        return self.referee.convergence.share_done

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
            self.referee.convergence.recent = []
        if progress.ending and self.standard.shifts:  # MacQueen's, to the middle of the bounds
            self.rounds.shift(self.referee.convergence.shift, progress.middle)
        return change

    @property
    def _may_leap(self) -> bool:
        progress, standard = self.progress, self.standard
        able = progress.sweep >= self.pace.recipe.leaps_after and self.tables.grid.size <= MOST_LEAPT
        due = progress.sweep % LEAP_EVERY == 0 and not (progress.ending or progress.settling)
        return able and due and not (standard.average or standard.one_way or (self.krylov and self.krylov.worked))

    def _solve_for_policy(self, switches: dict[str, Any]) -> None:
        krylov, sweep, convergence = self.krylov, self.progress.sweep, self.referee.convergence
        due = krylov and sweep >= krylov.due and not self.progress.skipped
        if not (krylov and due and (krylov.worked or convergence.lasts_longer_than(sweep))):
            return
        if memory := krylov.evaluate(self.rounds, self.standard, sweep, switches):
            self.referee.start_over(memory)

    def _switches(self) -> dict[str, Any]:
        progress, in_place, tuning = self.progress, self.tables.scheme.in_place, self.tables.tuning
        progress.lowering = (1 - DAMPING) * progress.middle if self.standard.average else 0.0
        switches = {
            "in place": in_place,
            "backward": in_place and progress.sweep % 2,
            "salt": hash((self.salt, progress.sweep)) & 0x7FFFFFFF,
            "margins move": progress.settling,
            # A power of two, so that a steady change is rounded the same way every time.
            "per unit": 2.0 ** (11 - math.frexp(progress.mean or 1e-3 * self.referee.convergence.scale or 1e-3)[1]),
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
        ending = self.referee.judge(change)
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
        if self.ending == "drifting" and (drifting := self.referee.drifting()).any():
            margins = np.where(drifting, 1, values.dtype.type(-1) if margins is None else margins)
            margins = np.ascontiguousarray(np.broadcast_to(margins, values.shape))
        return Stored(tables.grid, values, tables.device.host(tables.policy), margins, gain)

    def checkpoint(self) -> Checkpoint:
        facts, arrays = self.tables.state()
        parts: dict[str, Any] = {
            "progress": self.progress,
            "place": self.rounds.place,
            "convergence": self.referee.convergence,
        }
        parts |= {"aitken": self.aitken, "krylov": self.krylov}
        facts |= {name: part and asdict(part) for name, part in parts.items()}
        window = self.referee.window
        return Checkpoint(facts, arrays if window is None else arrays | {"window": window})

    def restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays = checkpoint.facts, checkpoint.arrays
        self.tables.restore(facts, arrays)
        self.progress, self.rounds.place = Progress(**facts["progress"]), Place(**facts["place"])
        self.referee.convergence, self.aitken = Convergence(**facts["convergence"]), Aitken(**facts["aitken"])
        self.krylov = Krylov(**facts["krylov"]) if self.krylov and facts["krylov"] else self.krylov
        self.referee.progress, self.referee.window = self.progress, arrays.get("window")
