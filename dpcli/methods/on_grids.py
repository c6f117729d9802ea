"""What the grid methods share: they differ only in their `Recipe`."""

from collections.abc import Callable, Generator

from dpcli.bellman.action_values import continuous_actions
from dpcli.grid.again import Again
from dpcli.grid.relaxation import relaxed_solution
from dpcli.grid.representation import Grids
from dpcli.iterate.method import Context, Method, Plan, Snapshot
from dpcli.iterate.refinement import Refinement
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model
from dpcli.plans.planning import Planning

SCHEME_OPTIONS = ("interpolation", "segment", "expectation", "policy")
"""With one of these the user asks for a grid's own answer."""


def why_no_plans(model: Model) -> str | None:
    problem = model.problem
    obstacles = {
        "a start": not len(problem.starts),
        f"a problem with no {problem.beyond_the_mean}": bool(problem.beyond_the_mean),
        "a problem with no noise": bool(model.noises),
        "a continuous state": not problem.dimensions,
        "a continuous action that is not in grid": not continuous_actions(model),
        "a total cost with no period": problem.criterion != "total" or bool(problem.period),
        "a discount that no state changes, or a horizon": not (model.discount.is_constant or problem.horizon),
    }
    return next((f"policy: plan needs {needed}" for needed, missing in obstacles.items() if missing), None)


def _takes_plans(model: Model) -> bool:
    problem, reason = model.problem, why_no_plans(model)
    if problem.options.policy != "plan":
        return not reason and not any(map(problem.states_option, (*SCHEME_OPTIONS, "tolerance", "levels")))
    if reason:
        raise problem.refuse("solver.policy", reason)
    return True


def on_grids(recipe: Recipe) -> tuple[Callable[[Model], Plan], Method]:
    """A method's `plan` and `solve`."""

    def plan(model: Model) -> Plan:
        _takes_plans(model)
        return Grids(model, Context(), recipe).plan()

    def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
        if context.keeps_resolution:
            return Again(model, context, recipe).snapshots()
        if not _takes_plans(model):
            context.warm_start = context.warm_start or relaxed_solution(model, context, recipe)
            return Refinement(lambda each: Grids(each, context, recipe), model, context).snapshots()
        return Planning(model, context, recipe).snapshots()

    return plan, solve
