"""Policy iteration: improve the policy by a search, evaluate it by sweeps that keep it, and repeat.

Evaluation ends when its changes are a thousandth of the search's. Without a discount its length is limited, to a
number that grows with the sweeps done, since a policy that never arrives has no finite value. The present action wins
ties, so tied actions cannot cycle. The method stops by value iteration's rule, applied to a search.
"""

from collections.abc import Generator

from dpcli.grid.representation import Levels
from dpcli.grid.settings import Recipe
from dpcli.iterate.solution import Context, Plan, Snapshot
from dpcli.model.step import Model

RECIPE = Recipe("policy-iteration", evaluations=2000, reduction=1e-3)


def plan(model: Model) -> Plan:
    return Levels(model, Context(), RECIPE).plan()


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    return Levels(model, context, RECIPE).snapshots()
