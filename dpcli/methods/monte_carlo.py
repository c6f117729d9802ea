"""Value iteration on sampled noise: Q is a mean over `samples` trajectory segments.

The draws are the same at every state and sweep, so this is ordinary value iteration on a nearby problem, and stops by
the same rule. How near is measured by solving again with other draws, and reported as the sampling error.
"""

from collections.abc import Generator

from dpcli.grid.representation import Levels
from dpcli.grid.settings import Recipe
from dpcli.iterate.solution import Context, Plan, Snapshot
from dpcli.model.step import Model

RECIPE = Recipe("monte-carlo", sampled=True)


def plan(model: Model) -> Plan:
    return Levels(model, Context(), RECIPE).plan()


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    return Levels(model, context, RECIPE).snapshots()
