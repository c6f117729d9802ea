"""Value iteration: every sweep sets V(x) to the minimum over all actions of Q(x, u).

With a discount b < 1 the backup is a contraction, so a sweep that changes no value by more than tolerance (1 - b) / b
leaves the table within the tolerance of its fixed point. `convergence` has the sharper and the undiscounted rules.
The first thousand sweeps on a grid are plain; a tail that lasts longer is extrapolated.
"""

from collections.abc import Generator

from dpcli.grid.representation import Levels
from dpcli.grid.settings import Recipe
from dpcli.iterate.solution import Context, Plan, Snapshot
from dpcli.model.step import Model

RECIPE = Recipe("value-iteration", leaps_after=1000)


def plan(model: Model) -> Plan:
    return Levels(model, Context(), RECIPE).plan()


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    return Levels(model, context, RECIPE).snapshots()
