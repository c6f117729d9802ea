"""The lane back end of the expression graph."""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np

from dpcli.expr.graph import Node, fold, ordered
from dpcli.expr.operations import Data
from dpcli.jit import maths
from dpcli.jit.flow import Variable, repeat
from dpcli.jit.lanes import Lane, Value, clamp, floor, intrinsic, maximum, minimum, number, select
from dpcli.jit.memory import Buffer, constant_buffer, parameter
from dpcli.jit.trace import ACTIVE, BOOL, I32

ON_MASKS: dict[str, Callable[..., Lane]] = {"and": operator.and_, "or": operator.or_, "not": operator.invert}

ON_REALS: dict[str, Callable[..., Lane]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne")},
    **{name: getattr(maths, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "wrap")},
    **{name: getattr(maths, name) for name in ("sinh", "cosh", "tanh", "exp", "log", "log10", "sqrt", "sign")},
    "div": operator.truediv,
    "mod": maths.modulo,
    "pow": maths.power,
    "erfc": maths.erfc,
    "floor": floor,
    "ceil": lambda x: intrinsic("ceil", x),
    "round": maths.rint,
}
EXTREMES = {"min": minimum, "max": maximum}
READS = "index", "table"


def on_lanes(roots: Sequence[Node], values: Mapping[str, Value]) -> list[Lane]:
    """Each root as a real lane. `.to(BOOL)` turns a condition into a mask at no cost.

    Each use of a constant is a parameter of its own, so that numbers which happen to be equal do not shape the code.
    """

    def visit(node: Node, found: list[Lane | None]) -> Lane | None:
        if node.is_constant:
            return None
        if not node.args:
            return value if isinstance(value := values[node.data], Lane) else number(value)
        if node.op == "pow" and found[0] is not None and found[1] is None:
            return maths.fixed_power(number(found[0]), node.args[1].data)
        args = [
            parameter(arg.data, use=(node, k)) if lane is None else lane
            for k, (arg, lane) in enumerate(zip(node.args, found, strict=True))
        ]
        if node.op in READS:  # the data never changes, so a read is as good as pure
            return ACTIVE.get().once((node.data, *(arg.text for arg in args)), lambda: _operation(node, args))
        return _operation(node, args)

    lanes = fold(roots, visit)
    return [parameter(root.data) if lane is None else number(lane) for root, lane in zip(roots, lanes, strict=True)]


def read_early(roots: Sequence[Node], values: Mapping[str, Value]) -> None:
    """Make the reads of data that need only these `values`, ahead of a loop. LLVM lifts only arithmetic out of one."""
    on_lanes([node for node in ordered(roots) if node.op in READS and node.names <= values.keys()], values)


def _operation(node: Node, args: list[Lane]) -> Lane:
    if node.op in ON_MASKS:
        return ON_MASKS[node.op](*(arg.to(BOOL) for arg in args))
    if node.op == "where":
        return select(args[0].to(BOOL), number(args[1]), number(args[2]))
    if node.op == "index":
        return _read_list(node.data, args)
    reals = [number(arg) for arg in args]
    if node.op in EXTREMES:  # they pass NaN on, which the machine's do only for their second operand
        (a, b), pick = reals, EXTREMES[node.op]
        if node.args[0].is_constant:
            return pick(a, b)
        return pick(b, a) if node.args[1].is_constant else select(a != a, a, pick(a, b))
    return _read_table(node.data, reals) if node.op == "table" else ON_REALS[node.op](*reals)


def _sizes(data: Data) -> list[Lane]:
    return [parameter(size, I32, use=(data, k)) for k, size in enumerate(data.values.shape)]


def last_at_or_below(points: Buffer, count: Lane, x: Lane) -> Lane:
    """Binary search in `count` increasing points: the last that is at most x, or 0."""
    found, left = Variable(0, I32, x.varying), Variable(count, varying=False)
    with repeat() as go_on:
        half = left.get() >> 1
        probe = found.get() + half
        found.set(probe, where=points[probe] <= x)
        left.set(left.get() - half)
        go_on(left.get() > 1)
    return found.get()


def _read_list(data: Data, indices: list[Lane]) -> Lane:
    offset, valid = number(0, I32), number(True, BOOL)
    for index, size in zip(indices, _sizes(data), strict=True):
        index = number(index) if index.kind == BOOL else index
        safe = clamp(index, 0, (size - 1).to(index.kind)).to(I32)
        offset, valid = offset * size + safe, valid & (safe.to(index.kind) == index)
    return select(valid, constant_buffer(data.values)[offset], np.nan)


def _read_table(data: Data, point: list[Lane]) -> Lane:
    sides = []
    for x, axis, size in zip(point, data.axes, _sizes(data), strict=True):
        points = constant_buffer(axis)
        below = last_at_or_below(points, maximum(size - 1, 1), x)
        above = minimum(below + 1, size - 1)
        gap = select(above == below, 1, points[above] - points[below])
        share = minimum(1, maximum(0, (x - points[below]) / gap))
        sides.append([(below, 1 - share), (above, share)])
    result = number(0)
    for corner in product(*sides):
        offset, weight = number(0, I32), number(1)
        for (index, share), size in zip(corner, _sizes(data), strict=True):
            offset, weight = offset * size + index, weight * share
        result = result + weight * constant_buffer(data.values)[offset]
    return result
