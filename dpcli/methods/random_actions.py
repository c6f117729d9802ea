"""Random action search (Atkeson, 2007): each update tries a state's present action against a few random ones, keeps
the best, and sets V to its Q. Every action is tried sooner or later, and a sweep costs the same however many there are.

It stops when the changes are small by the rules of `convergence`. Luck can make a sweep quiet, so where a tolerance
is stated, or a bound can be had cheaply, one search over all actions must confirm it.
"""

from collections.abc import Generator

from dpcli.grid.representation import Levels
from dpcli.grid.settings import Recipe
from dpcli.iterate.solution import Context, Plan, Snapshot
from dpcli.model.step import Model

RECIPE = Recipe("random-actions", random=True)


def plan(model: Model) -> Plan:
    return Levels(model, Context(), RECIPE).plan()


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    return Levels(model, context, RECIPE).snapshots()
