"""Distances along states that wrap."""

from collections.abc import Sequence

import numpy as np

from dpcli.expr.graph import Node, apply, variable
from dpcli.expr.operations import Array
from dpcli.spec.problem import Problem


def periods(problem: Problem) -> Array:
    """The length of each state's circle, or 0 for a state that does not wrap."""
    return np.array([(state.high - state.low) * state.wraps for state in problem.states])


def shortest(offsets: Array, circles: Array) -> Array:
    """Differences of states, taken the short way round. `circles` broadcasts against them."""
    return offsets - circles * np.rint(offsets / np.where(circles > 0, circles, 1))


def offset_graphs(problem: Problem, centre: Sequence[Node | float]) -> list[Node]:
    """From `centre` to the state, the short way round."""
    gaps = (variable(name) - at for name, at in zip(problem.state_names, centre, strict=True))
    return [
        gap - circle * apply("round", gap / circle) if circle else gap
        for gap, circle in zip(gaps, periods(problem).tolist(), strict=True)
    ]
