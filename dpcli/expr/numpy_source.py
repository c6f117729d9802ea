"""Graphs as Python that needs only NumPy. It expects `np`, and `real` as the floating type."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dpcli.expr.operations import OPERATIONS
from dpcli.expr.source import ARITHMETIC, COMPARISONS, LEAST_TUBE, NEAREST, Source

_HELPERS = {
    "place": '''
def _place(x, size):
    """An index as a whole number, or -1 if it is not one of 0 to size - 1."""
    return np.where((x >= 0) & (x < size) & (x == np.floor(x)), x, -1).astype(np.intp)
''',
    "wrap": """
def _wrap(x, low, high):
    wrapped = x - (high - low) * np.floor((x - low) / (high - low))
    return np.where((wrapped >= high) | (wrapped < low), low, wrapped)
""",
    "erfc": """
def _erfc(x):
    import math

    return np.vectorize(math.erfc, otypes=[real])(x)
""",
    "rank": '''
def _rank(x, points):
    """Where x lies among increasing points, counted in positions."""
    below = np.clip(np.searchsorted(points, x, "right") - 1, 0, len(points) - 2)
    return real(below) + np.clip((x - points[below]) / (points[below + 1] - points[below]), real(0), real(1))
''',
    NEAREST: '''
def _nearest(columns, points, circles):
    """The row of points that is nearest to each state, going the short way round a circle."""
    states = np.stack(np.broadcast_arrays(*columns), axis=-1)
    rows, turns = states.reshape(-1, len(circles)), np.where(circles > 0, circles, real(1))
    found = np.empty(len(rows), real)
    for i, state in enumerate(rows):
        away = state - points
        away -= circles * np.rint(away / turns)
        found[i] = (away * away).sum(axis=1).argmin()
    return found.reshape(states.shape[:-1])
''',
    LEAST_TUBE: '''
def _least_tube(columns, tubes, circles):
    """Of the tubes that hold each state, the one with the least score, or -1. A row is a centre, a constant, a slope,
    and the rows of an upper triangular U. At an offset d, the tube holds the state if |U d| <= 1, and the score is
    constant + slope'd + |U d|^2."""
    states, n = np.stack(np.broadcast_arrays(*columns), axis=-1), len(circles)
    found = np.full(states.shape[:-1], -1, real)
    for place in np.ndindex(found.shape):
        rows, away, misfit, end = slice(None), {}, real(0), tubes.shape[1]
        for i in reversed(range(n)):
            away[i] = states[place][i] - tubes[rows, i]
            if circles[i] > 0:
                away[i] -= circles[i] * np.rint(away[i] / circles[i])
            misfit = misfit + sum(tubes[rows, end - n + k] * d for k, d in away.items()) ** 2
            held, end = np.flatnonzero(misfit <= 1), end - n + i
            rows, misfit, away = held if i == n - 1 else rows[held], misfit[held], {k: d[held] for k, d in away.items()}
        if len(rows):
            score = sum((tubes[rows, n + 1 + k] * d for k, d in away.items()), tubes[rows, n])
            found[place] = rows[np.argmin(score + misfit)]
    return found
''',
}


class NumpySource(Source):
    TEMPLATES: ClassVar = (
        {
            op: f"np.{function.__name__}({', '.join(['{}'] * function.nin)})"
            for op, function in OPERATIONS.items()
            if isinstance(function, np.ufunc)
        }
        | ARITHMETIC
        | {op: f"real({{}} {sign} {{}})" for op, sign in COMPARISONS.items()}
        | {
            "and": "real(np.logical_and({}, {}))",
            "or": "real(np.logical_or({}, {}))",
            "not": "real(np.logical_not({}))",
            "where": "np.where({}, {}, {})",
            "wrap": "_wrap({}, {}, {})",
            "erfc": "_erfc({})",
            "place": "_place({}, {})",
            "index": "np.where(({}) < 0, real(np.nan), real({}[{}]))",
            "rank": "_rank({}, {})",
            LEAST_TUBE: "_least_tube([{}], {}, {})",
            NEAREST: "_nearest([{}], {}, {})",
        }
    )

    def literal(self, value: float) -> str:
        text = repr(value) if math.isfinite(value) else f"{'-' * (value < 0)}np.{abs(value)}"
        return text if self.real is np.float64 else f"real({text})"

    def assignment(self, name: str, text: str, whole: bool) -> str:
        return f"{name} = {text}"

    def subscript(self, places: Sequence[str], shape: Sequence[int]) -> str:
        return ", ".join(places)

    def helpers(self) -> str:
        return "\n".join(text for op, text in _HELPERS.items() if op in self.used)
