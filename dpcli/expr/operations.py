"""What each operation of the graph means, stated on NumPy arrays. Every other back end must agree with this table.

Every value is a float: true is 1 and false is 0. `min` and `max` pass NaN on, and a bad list index gives NaN.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpcli.records import unique_record

Array = NDArray[Any]


@unique_record
class Data:
    """The numbers behind a list, or behind a look-up table when `axes` holds its increasing points."""

    name: str
    values: Array
    axes: tuple[Array, ...] = ()


def read_list(data: Data, *indices: Array) -> Array:
    valid = [(i >= 0) & (i < size) & (i == np.floor(i)) for i, size in zip(indices, data.values.shape, strict=True)]
    safe = tuple(np.where(ok, i, 0).astype(np.intp) for ok, i in zip(valid, indices, strict=True))
    return np.where(reduce(np.logical_and, valid), data.values[safe], np.nan)


def read_table(data: Data, *point: Array) -> Array:
    sides = []
    for x, axis in zip(point, data.axes, strict=True):
        position = np.interp(x, axis, np.arange(len(axis)))
        below = np.nan_to_num(position).astype(np.intp)
        sides.append([(below, 1 - (position - below)), (np.minimum(below + 1, len(axis) - 1), position - below)])
    terms = (
        reduce(np.multiply, [weight for _, weight in corner]) * data.values[tuple(index for index, _ in corner)]
        for corner in product(*sides)
    )
    return reduce(np.add, terms)


def wrap_into(x: Array, low: Array, high: Array) -> Array:
    wrapped = x - (high - low) * np.floor((x - low) / (high - low))
    return np.where((wrapped >= high) | (wrapped < low), low, wrapped)


def _truth(test: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args: test(*args) * 1.0


COMPARISONS = ("lt", "le", "eq", "ne")
CONDITIONS = (*COMPARISONS, "and", "or", "not")
JUMPS = (*COMPARISONS, "sign", "floor", "ceil", "round", "mod")
KINKS = ("min", "max", "abs", "table")

OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.mod,
    "pow": np.power,
    "neg": np.negative,
    "lt": _truth(np.less),
    "le": _truth(np.less_equal),
    "eq": _truth(np.equal),
    "ne": _truth(np.not_equal),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": _truth(np.logical_not),
    "where": np.where,
    "min": np.minimum,
    "max": np.maximum,
    "wrap": wrap_into,
    "index": read_list,
    "table": read_table,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "hypot": np.hypot,
    "erfc": np.vectorize(math.erfc, otypes=[float]),
}
