"""Distances along states that wrap."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.spec.problem import Problem


def periods(problem: Problem) -> Array:
    """The length of each state's circle, or 0 for a state that does not wrap."""
    return np.array([(state.high - state.low) * state.wraps for state in problem.states])


def shortest(offsets: Array, circles: Array) -> Array:
    """Differences of states, taken the short way round. `circles` broadcasts against them."""
    return offsets - circles * np.rint(offsets / np.where(circles > 0, circles, 1))
