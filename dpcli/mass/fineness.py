"""How much finer than the policy's grid that of its distribution must be.

Sharing mass among a cell's corners adds to its spread, which moves a mean by the square of the cells' width. A policy
is often right on a grid that is too coarse for that. So the states' means are found on it and on one half as fine, and
a third of their difference is the error.
"""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.expr.operations import Array
from dpcli.grid.levels import free_axes
from dpcli.mass.chain import MOST_ENTRIES, PolicyChain
from dpcli.mass.distribution import distribution_from
from dpcli.spec.errors import BadInput

AFFORDED_ENTRIES = MOST_ENTRIES / 10
"""Transitions of all steps together."""


def fineness(solution: Solution, lock: AbstractContextManager[Any]) -> float:
    """The factor for the cells of each state that is left to dp, which holds that error to half of
    `solver.accuracy`."""
    problem, free, own = solution.model.problem, free_axes(solution.model), PolicyChain(solution, lock)
    room = AFFORDED_ENTRIES / (own.grid.size * own.entries_a_node * (problem.horizon or problem.period or 1))
    if not (free and problem.is_random and solution.tabulated()) or room < 2:
        return 1.0
    try:
        (means, sizes), (coarser, _) = (_moments(chain, free) for chain in (own, PolicyChain(solution, lock, 0.5)))
    except BadInput:  # the file's starts have no distribution
        return 1.0
    errors = np.abs(means - coarser).max(axis=1) / 3 / (sizes.max(axis=1) + 1e-300)
    return float(np.clip(math.sqrt(errors.max() / (problem.options.accuracy / 2)), 1, room ** (1 / len(free))))


def _moments(chain: PolicyChain, names: list[str]) -> tuple[Array, Array]:
    """By state and step: the mean, and the root of the mean square."""
    rows = distribution_from(chain, chain.model.problem.starts.T, None, None).rows
    states = chain.grid.states(np.arange(chain.grid.size))[list(map(chain.model.problem.state_names.index, names))]
    return states @ rows.T, np.sqrt(states**2 @ rows.T)
