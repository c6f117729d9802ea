"""Exact search over the reachable states (`reachable.search`), over a grid that answers everywhere else.

It stops when the grid at its first resolution is solved: the starts' values owe nothing to that grid.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import cast

from dpcli.grid.representation import Grids
from dpcli.grid.solution import GridSolution
from dpcli.iterate.method import Context, Snapshot
from dpcli.iterate.refinement import Refinement
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model
from dpcli.reachable.search import Layer
from dpcli.reachable.solution import ReachableSolution


def over_a_grid(
    model: Model, context: Context, recipe: Recipe, layers: Sequence[Layer]
) -> Generator[Snapshot, None, None]:
    def unrefined(each: Model) -> Grids:
        grids = Grids(each, context, recipe)
        grids.adapts, grids.is_stated = False, True
        return grids

    earlier = len(context.warnings)
    with closing(Refinement(unrefined, model, context).snapshots()) as snapshots:
        for snapshot in snapshots:
            if snapshot.verdict:
                break
            yield snapshot
        solution = ReachableSolution.of(cast(GridSolution, snapshot.solution()), layers)
        context.choices["exact at"] = f"{sum(len(layer.values) for layer in layers):,} reachable states"
        del context.warnings[earlier:]  # the grid's own say nothing of the starts
        yield Snapshot(snapshot.states, snapshot.residual, lambda: solution, 1.0, "converged", "reachable", 0.0)
