"""Solving again on the grid of an earlier solution, from its tables, so that results are smooth in the parameters."""

from dataclasses import replace
from itertools import count
from typing import cast

from dpcli.audit.solution import Solution
from dpcli.grid.first_guess import first_guess
from dpcli.grid.levels import first_grid, grid_at
from dpcli.grid.operator import GridOperator
from dpcli.grid.representation import Grids
from dpcli.grid.solution import GridSolution
from dpcli.iterate.local_search import may_search_locally
from dpcli.iterate.method import Context, Snapshot
from dpcli.iterate.operator import Operator
from dpcli.iterate.refinement import Refinement
from dpcli.iterate.stopping import Stop
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model
from dpcli.spec.problem import Problem


class SameGrid(Grids):
    def __init__(self, model: Model, context: Context, recipe: Recipe, earlier: GridSolution) -> None:
        super().__init__(model, context, recipe)
        self._earlier, self.adapts, self.is_stated = earlier, False, True
        self._lowest = next(k for k in count() if grid_at(model, k).size >= earlier.grid.size)

    def first(self) -> GridOperator:
        stored, horizon = self._earlier.stored, self.model.problem.horizon
        operator = self._operator(self._lowest, warm=True)
        if operator.policy.shape != stored.policy.shape or not (horizon or self.model.preserves.one_fixed_point):
            operator.warm = not horizon
            first_guess(operator, self._earlier)
        elif horizon and (stored.margins is not None or not may_search_locally(self.model)):
            operator.warm = False
        else:
            operator.values[0], operator.policy[:] = (
                operator.xp.asarray(x) for x in (stored.values[0] * stored.sign, stored.policy)
            )
        return operator


class Again(Refinement):
    """It iterates as far as the last grid of a refinement would, and leaves the audit to whoever wants one."""

    def __init__(self, model: Model, context: Context, recipe: Recipe) -> None:
        earlier = cast(GridSolution, context.warm_start)
        super().__init__(
            lambda each: SameGrid(each, context, recipe, earlier), Model(model.problem, earlier.model.rigour), context
        )
        self._is_strict, self._decision = True, earlier.decision

    def _tolerance(self, operator: Operator, recipe: Recipe, final: bool) -> Tolerance:
        """Finite differences take steps of 1e-8, so a backup that can settle to rounding is left to do so. Elsewhere
        a policy errs by the root of what it loses, so the values are held to the square of the accuracy."""
        tolerance = super()._tolerance(operator, recipe, final)
        if operator.traits.is_exact(recipe):
            return replace(tolerance, mean_share=None, finest=0)
        finest = max(self._model.problem.options.accuracy**2, 100 * operator.traits.epsilon)
        return replace(tolerance, mean_share=tolerance.mean_share and min(tolerance.mean_share, finest), finest=finest)

    def _reviewed(self, snapshot: Snapshot, stop: Stop) -> Snapshot:
        self._answer = self._solution_of(self._iteration)
        self._answer.decide_by(self._decision)
        self._context.elimination = self._iteration.elimination
        self._context.warnings += [stop.warning] * bool(stop.warning)
        return replace(snapshot, done=1.0, verdict=stop.outcome, stopped_by=stop.rule)


def can_keep_resolution(earlier: Solution, problem: Problem) -> bool:
    """Whether `problem` differs from the earlier one so little that it has the same grid."""
    if not isinstance(earlier, GridSolution):
        return False
    before = earlier.model.problem
    same = all(before.source.document.get(key) == problem.source.document.get(key) for key in ("grid", "solver"))
    if not (same and before.state_names == problem.state_names and before.action_names == problem.action_names):
        return False
    first = [first_grid(each, {}) for each in (earlier.model, Model(problem, earlier.model.rigour))]
    reached = earlier.grid.size >= first[0].size  # a limit may have cut it short
    return reached and first[0].shape == first[1].shape and before.period == problem.period
