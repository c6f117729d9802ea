"""Backward induction on one grid: V_N is the terminal cost, and V_k = min over u of Q(x, u; V_(k+1)).

It stops after N backups, which solve the discretised problem exactly.
"""

from typing import Literal

from dpcli.bellman.search import Effort
from dpcli.expr.graph import where
from dpcli.grid.budget import plans_tried
from dpcli.grid.files import Stored
from dpcli.grid.operator import Change, Tables, step_arguments
from dpcli.grid.settings import continuous_actions, scan_points
from dpcli.iterate.solution import Checkpoint


class Backward:
    error = error_left = 0.0

    def __init__(self, tables: Tables) -> None:
        self.tables, model = tables, tables.scheme.model
        self.steps_left = self._horizon = len(tables.policy)
        self.tries = self._horizon * plans_tried(tables.scheme, self._effort(False))
        tables.end_with(
            where(model.stopped, model.stop_cost, model.terminal), where(model.stopped, -1, model.final_margin)
        )

    @property
    def ending(self) -> str | None:
        return None if self.steps_left else "converged"

    @property
    def share_done(self) -> float:
        return 1 - self.steps_left / self._horizon

    def sweep(self) -> Change:
        tables, step = self.tables, self.steps_left - 1
        model, options = tables.scheme.model, tables.scheme.model.problem.options
        # The next step's action is a good first try, provided that it is sure to be one of this step's.
        keep = self.steps_left < self._horizon and 0 < continuous_actions(model) == len(model.problem.actions)
        if keep and tables.unfinished is None:
            tables.copy(("policy", step), ("policy", step + 1))
        switches = {"margins move": True, "salt": hash((options.seed, step)) & 0x7FFFFFFF}
        change = tables.back_up(step, step_arguments(tables.scheme, step)[0], step, self._effort(keep), switches)
        self.steps_left -= 1
        return change

    def _effort(self, keep: bool) -> Effort:
        model = self.tables.scheme.model
        scan = scan_points(model, self.tables.scheme.settings.pieces)
        return Effort(keep, scan, model.problem.options.candidates or (32 if scan == 1 else 1), local=0.5, polish=5)

    def verdict(self, warnings: list[str]) -> Literal["converged"]:
        return "converged"

    def legacy(self) -> None:
        """A coarser grid's values are no help to a finer one."""

    def stored(self) -> Stored:
        """Steps that a limit left unsolved repeat the earliest one that was solved."""
        tables, host, left = self.tables, self.tables.device.host, self.steps_left
        if left == self._horizon:
            self.sweep()
            left -= 1
        tables.collect()
        for table in (tables.values, tables.margins, tables.policy):
            table[:left] = table[left]
        return Stored(
            tables.grid,
            host(tables.values),
            host(tables.policy),
            host(tables.margins) if tables.margins_active else None,
        )

    def checkpoint(self) -> Checkpoint:
        facts, arrays = self.tables.state()
        return Checkpoint(facts | {"steps left": self.steps_left}, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.tables.restore(checkpoint.facts, checkpoint.arrays)
        self.steps_left = checkpoint.facts["steps left"]
