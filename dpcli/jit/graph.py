"""The lane back end of the expression graph."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np

from dpcli.expr.graph import Node, fold
from dpcli.expr.operations import Data
from dpcli.jit import maths
from dpcli.jit.flow import Variable, loop
from dpcli.jit.lanes import Lane, Value, clamp, floor, intrinsic, maximum, minimum, number, select
from dpcli.jit.memory import Buffer, constant_buffer
from dpcli.jit.trace import BOOL, I32


def _passing_nan(pick: Callable[[Lane, Lane], Lane]) -> Callable[[Lane, Lane], Lane]:
    def picked(a: Lane, b: Lane) -> Lane:
        if a.literal is not None or b.literal is not None:
            return pick(a, b) if a.literal is not None else pick(b, a)
        return select(a != a, a, pick(a, b))

    return picked


ON_MASKS: dict[str, Callable[..., Lane]] = {"and": operator.and_, "or": operator.or_, "not": operator.invert}

ON_REALS: dict[str, Callable[..., Lane]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne")},
    **{name: getattr(maths, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "wrap")},
    **{name: getattr(maths, name) for name in ("sinh", "cosh", "tanh", "exp", "log", "log10", "sqrt", "sign")},
    "div": operator.truediv,
    "mod": maths.modulo,
    "pow": maths.power,
    "min": _passing_nan(minimum),
    "max": _passing_nan(maximum),
    "floor": floor,
    "ceil": lambda x: intrinsic("ceil", x),
    "round": maths.rint,
}


def on_lanes(roots: Sequence[Node], values: Mapping[str, Value]) -> list[Lane]:
    """Each root as a real lane. `.to(BOOL)` turns a condition into a mask at no cost."""

    def visit(node: Node, args: list[Lane]) -> Lane:
        if not node.args:
            value = node.data if node.is_constant else values[node.data]
            return value if isinstance(value, Lane) else number(value)
        if node.op in ON_MASKS:
            return ON_MASKS[node.op](*(arg.to(BOOL) for arg in args))
        if node.op == "where":
            return select(args[0].to(BOOL), number(args[1]), number(args[2]))
        if node.op == "index":
            return _read_list(node.data, args)
        reals = [number(arg) for arg in args]
        return _read_table(node.data, reals) if node.op == "table" else ON_REALS[node.op](*reals)

    return [number(lane) for lane in fold(roots, visit)]


def last_at_or_below(points: Buffer, count: Lane, x: Lane) -> Lane:
    """Binary search in `count` increasing points: the last that is at most x, or 0."""
    found, left = Variable(0, I32, x.varying), Variable(count, varying=False)
    with loop((maths.log(number(count)) * (1 / math.log(2)) + 1.001).to(I32)):
        half = left.get() >> 1
        probe = found.get() + half
        found.set(probe, where=points[probe] <= x)
        left.set(left.get() - half)
    return found.get()


def _read_list(data: Data, indices: list[Lane]) -> Lane:
    offset, valid = number(0, I32), number(True, BOOL)
    for index, size in zip(indices, data.values.shape, strict=True):
        index = number(index) if index.kind == BOOL else index
        safe = clamp(index, 0, size - 1).to(I32)
        offset, valid = offset * size + safe, valid & (safe.to(index.kind) == index)
    return select(valid, constant_buffer(data.values)[offset], np.nan)


def _read_table(data: Data, point: list[Lane]) -> Lane:
    sides = []
    for x, axis in zip(point, data.axes, strict=True):
        points = constant_buffer(axis)
        below = last_at_or_below(points, number(max(len(axis) - 1, 1), I32), x)
        above = minimum(below + 1, len(axis) - 1)
        gap = select(above == below, 1, points[above] - points[below])
        share = minimum(1, maximum(0, (x - points[below]) / gap))
        sides.append([(below, 1 - share), (above, share)])
    result = number(0)
    for corner in product(*sides):
        offset, weight = number(0, I32), number(1)
        for (index, share), size in zip(corner, data.values.shape, strict=True):
            offset, weight = offset * size + index, weight * share
        result = result + weight * constant_buffer(data.values)[offset]
    return result
