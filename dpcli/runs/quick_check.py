"""Checking one state in plain Python: a control loop asks for one at a time, and NumPy would take longer than the
look-up. Whatever is not plainly valid is left to `checked_states`."""

import math
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.spec.problem import Problem, State

_FAR = 1e300
_NUMBERS = (float, int, np.floating, np.integer)


def _rule(state: State) -> tuple[float, float, float, bool, frozenset[float] | None]:
    """The least and greatest value, the period of an angle, whether it is whole, and its listed values."""
    turns = state.wraps and state.kind == "continuous"
    low = -_FAR if state.edges[0] in ("clip", "extend") else state.low
    high = _FAR if state.edges[1] in ("clip", "extend") else math.nextafter(state.high, low) if turns else state.high
    listed = None if state.values is None else frozenset(state.values.tolist())
    return low, high, state.high - state.low if turns else 0.0, state.kind == "integer", listed


class QuickCheck:
    def __init__(self, problem: Problem) -> None:
        self._rules = [_rule(state) for state in problem.states]

    def __call__(self, state: Any) -> Array | None:
        """The state as a column, or None."""
        if isinstance(state, np.ndarray) and state.shape == (len(self._rules),):
            state = state.tolist()
        if type(state) not in (list, tuple) or len(state) != len(self._rules):
            return None
        column = np.empty((len(state), 1))
        for i, (low, high, period, whole, listed) in enumerate(self._rules):
            if not isinstance(state[i], _NUMBERS):
                return None
            x = float(state[i])
            if period and abs(x) < 1e15 * period:
                x -= period * math.floor((x - low) / period)
            if not low <= x <= high or (whole and x % 1) or (listed and x not in listed):
                return None
            column[i, 0] = x
        return column
