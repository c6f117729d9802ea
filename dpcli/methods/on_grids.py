"""What the grid methods share: they differ only in their `Recipe`."""

from collections.abc import Callable

from dpcli.grid.representation import Grids
from dpcli.iterate.method import Context, Method, Plan
from dpcli.iterate.refinement import Refinement
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model


def on_grids(recipe: Recipe) -> tuple[Callable[[Model], Plan], Method]:
    """A method's `plan` and `solve`."""
    return (
        lambda model: Grids(model, Context(), recipe).plan(),
        lambda model, context: Refinement(lambda each: Grids(each, context, recipe), model, context).snapshots(),
    )
