"""Refinement of a grid that hands over to optimized trajectories, where a table alone would be dear or inaccurate.

The present table seeds a search among the routes from each start, once a grid would take TABLE_SECONDS and the next
cannot be expected to meet the accuracy, or once all the grids would take GRIDS_SECONDS. A plan's cost is exact, so its
error is how far the optimum may lie below it:

- `resolution`: what keeping clear of the constraints costs, and the gap between value and real cost;
- `search`: what the search last gained if it was cut short, or by how much the table surely promises less.

Derivatives cannot see across a jump or choose a discrete action. In such a problem the table is refined to the end,
and the least value that it allows is the bound.
"""

from typing import Any, cast

import numpy as np

from dpcli.audit.accuracy import allowed_errors
from dpcli.audit.assessment import assess
from dpcli.audit.solution import Decision, IteratedSolution
from dpcli.audit.verdict import shares_of_allowed, shortfall
from dpcli.bellman.action_values import continuous_actions
from dpcli.expr.graph import ZERO, ordered
from dpcli.expr.operations import JUMPS, Array
from dpcli.grid.budget import seconds_a_try
from dpcli.grid.grid import Grid
from dpcli.grid.levels import free_axes, grid_at
from dpcli.grid.operator import GridOperator
from dpcli.grid.representation import Grids
from dpcli.grid.solution import GridSolution
from dpcli.iterate.method import Context, Snapshot
from dpcli.iterate.refinement import Record, Refinement
from dpcli.iterate.traits import Recipe
from dpcli.model.numpy_step import unless_ended
from dpcli.model.properties import has_jumps
from dpcli.model.step import Model

TABLE_SECONDS, GRIDS_SECONDS, SEARCH_SECONDS, GROWTH_SECONDS = 3, 9, 24, 10
"""Of one core."""


def is_smooth(model: Model) -> bool:
    problem = model.problem
    nodes = ordered([*problem.next.values(), *problem.derivatives.values(), problem.discount])
    jumps = has_jumps(model) or any(node.op in JUMPS and node.uses(problem.names_of("continuous")) for node in nodes)
    return continuous_actions(model) == len(problem.actions) and not (
        jumps or problem.events or model.quits is not ZERO
    )


def _error(snapshot: Snapshot) -> float:
    return float(np.sum(list(snapshot.error_parts.values()))) if snapshot.error_parts else np.inf


class Planning(Refinement):
    def __init__(self, model: Model, context: Context, recipe: Recipe) -> None:
        early = is_smooth(model) and len(free_axes(model)) == model.problem.dimensions
        super().__init__(lambda each: Grids(each, context, recipe, TABLE_SECONDS if early else np.inf), model, context)
        self._is_early, self._asked = early, model.problem.options.policy == "plan"
        self._earlier_warnings, self._seconds_taken = len(context.warnings), 0.0
        """By the grids so far, the next one included."""
        self._seconds_due: float = GRIDS_SECONDS

    def _snapshot(self) -> Snapshot:
        if (
            self._is_early
            and self._seconds_due == GRIDS_SECONDS
            and self._is_dear()
            and (planned := self._planned_early())
        ):
            return planned
        snapshot = super()._snapshot()
        is_due = self._is_early and self._go_on and self._seconds_taken > self._seconds_due
        if is_due and (planned := self._planned_early()):
            return planned
        if snapshot.verdict in (None, "unbounded"):
            return snapshot
        fails = snapshot.assessment and snapshot.assessment.has_failures
        wanted = self._asked or fails or (snapshot.verdict != "converged" and self._representation.adapts)
        planned = self._planned(self._solution_of(self._iteration)) if wanted else None
        takes = planned and (self._asked or fails or snapshot.verdict == "limit" or _error(planned) < _error(snapshot))
        return self._accepted(planned) if planned and (takes or planned.verdict == "converged") else snapshot

    def _planned_early(self) -> Snapshot | None:
        """A coarse table may promise too much for any plan to meet, so a finer one gets another try."""
        planned = self._planned(self._solution_of(self._iteration))
        self._is_early, self._seconds_due = bool(planned), 2 * max(self._seconds_taken, self._seconds_due)
        return self._accepted(planned) if planned and planned.verdict == "converged" else None

    def _plan_finer(self, record: Record | None) -> bool:
        if planned := super()._plan_finer(record):
            self._seconds_taken += self._seconds_on(self._next_grid)
        return planned

    @property
    def _next_grid(self) -> Grid:
        operator = cast(GridOperator, self._iteration.operator)
        return grid_at(self._model, operator.level + 1) if self._iteration.stop else operator.grid

    def _seconds_on(self, grid: Grid) -> float:
        operator = cast(GridOperator, self._iteration.operator)
        return self._iteration.tries * seconds_a_try(operator.scheme, grid, operator.calibration.longest)

    def _is_dear(self) -> bool:
        iteration, grid = self._iteration, self._next_grid
        if self._seconds_on(grid) <= TABLE_SECONDS or (self._model.problem.horizon and not iteration.stop):
            return False
        records = self._history + ([self._record()] if iteration.stop else [])
        if not records or not np.isfinite(values := np.array(records[-1].values)).all():
            return True
        shrinks = self._representation.ratio(records[-1].shape, grid.shape) ** self._representation.order
        return bool((self._discretisation_errors(records) > shrinks * self._allowed(values)).any())

    def _allowed(self, values: Array) -> Array:
        return allowed_errors(self._model, values, self._iteration.tables().typical_value())

    def _record(self) -> Record:
        return Record(
            self._resolution.shape, self._solution_of(self._iteration).values(self._model.problem.starts.T).tolist()
        )

    def _planned(self, table: IteratedSolution) -> Snapshot | None:
        from dpcli.plans.growth import Growth
        from dpcli.plans.search import first_library, plan_from
        from dpcli.plans.solution import PlanSolution, table_policy

        assert isinstance(table, GridSolution)
        model, problem, starts = self._model, self._model.problem, self._model.problem.starts.T
        share = min(1, (problem.options.max_seconds or np.inf) / (SEARCH_SECONDS + GROWTH_SECONDS))
        going = np.isnan(unless_ended(model, starts, np.full(starts.shape[1], np.nan)))
        seconds = share * SEARCH_SECONDS / max(going.sum(), 1)
        found = [plan_from(table, start, seconds, self._interrupt) for start in starts.T[going]]
        plans = [plan for plan in found if plan]
        if not plans or not all(found):
            return None
        table.decide_by(Decision(table.look_aheads[0]))
        library = Growth(plans[0].routes, first_library(plans), table_policy(table)).grown(share * GROWTH_SECONDS)
        solution = PlanSolution(table, library)
        assessment, record = assess(solution), self._record()
        if assessment.has_failures:
            return None
        least, gain, promised = assessment.value.copy(), np.zeros(len(going)), np.array(record.values)
        least[going], gain[going] = [plan.least for plan in plans], [plan.routes.last_gain for plan in plans]
        doubt = self._discretisation_errors([*self._history, record])
        with np.errstate(invalid="ignore"):
            below = least - promised + (-doubt if is_smooth(model) else doubt)
        unknown = 0 if is_smooth(model) else np.abs(least)
        parts = assessment.parts(model)
        parts["resolution"] += np.abs(assessment.value - least)
        parts["search"] = np.maximum(gain, np.where(np.isfinite(below), below, unknown)) * going
        counts = self._representation.adapts or problem.states_option("accuracy")
        met = not counts or sum(shares_of_allowed(parts, assessment.allowed, True).values()) <= 1
        verdict: Any = "converged" if met else "inaccurate"
        return Snapshot(
            solution.size, self._iteration.residual, lambda: solution, 1.0, verdict, "plans", None, assessment, parts
        )

    def _accepted(self, planned: Snapshot) -> Snapshot:
        context = self._context
        context.choices |= self._representation.choices(self._iteration.operator, len(self._history) + 1)
        context.choices |= {"policy": "plan", "local models": planned.states - self._iteration.operator.size}
        del context.warnings[self._earlier_warnings :]  # the table's own say nothing of the plans
        if planned.verdict == "inaccurate" and planned.error_parts and planned.assessment:
            parts = {"resolution": sum(planned.error_parts.values(), np.zeros(1))}
            shares = shares_of_allowed(parts, planned.assessment.allowed, True)
            context.warnings.append(
                shortfall(shares, self._model.problem.options.accuracy, self._representation.remedy)
            )
        return planned
