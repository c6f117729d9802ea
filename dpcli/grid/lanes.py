"""A grid inside a kernel: from a flat index to a node's state, and from a state to its cell.

Only each axis's kind is compiled in. Sizes and ranges are arguments, so that refining a grid compiles nothing.
"""

import math

import numpy as np

from dpcli.expr.graph import variable
from dpcli.expr.operations import Array
from dpcli.grid.grid import Axis, Grid
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Each, Int, Long, Real, Reals
from dpcli.jit.graph import last_at_or_below, on_lanes
from dpcli.jit.lanes import Lane, clamp, floor, lane_numbers, maximum, minimum, number, select
from dpcli.jit.memory import Buffer
from dpcli.jit.trace import ACTIVE, BOOL, I32, I64, NUMPY_TYPES
from dpcli.model.edges import position_in_list
from dpcli.records import record
from dpcli.spec.problem import Points


class Axes(Arguments):
    """One entry an axis."""

    count: Each[int, Lane] = Each(Int())
    stride: Each[int, Lane] = Each(Long())
    low: Each[float, Lane] = Each(Real())
    high: Each[float, Lane] = Each(Real())
    width: Each[float, Lane] = Each(Real())
    scale: Each[float, Lane] = Each(Real())
    """Cells in a unit of the state or, on a log or sinh axis, of the coordinate in which it is even."""
    centre: Each[float, Lane] = Each(Real())
    crowding: Each[float, Lane] = Each(Real())
    origin: Each[float, Lane] = Each(Real())
    """Of a sinh axis: its centre, 1 over its spread, and the even coordinate of its low end."""
    zero: Each[int, Lane] = Each(Int())
    """The node that is exactly 0, or -1."""
    nodes: Each[Array, Buffer] = Each(Reals())


@record
class Bracket:
    """Where a point lies along one continuous axis."""

    offsets: tuple[Lane, Lane, Lane, Lane]
    """Flat offsets of the node before the cell, the cell's two ends, and the node after it, all inside the table."""
    share: Lane
    """How far across the cell, from 0 to 1."""
    interior: Lane
    """Whether the nodes before and after exist."""
    position: Lane
    ratios: tuple[Lane, Lane] | None
    """On an irregular axis, the cell's width over that of the cell before and of the cell after."""
    window: Lane | None
    """Where the axis is contiguous in memory: the offset of four neighbours that include the cell."""


@record
class Cell:
    offset: Lane
    """Of the discrete states."""
    spans: list[Bracket]


def _scale(axis: Axis) -> float:
    low, high, points = axis.state.low, axis.state.high, axis.points
    if points and points.spacing == "sinh":
        return axis.cells / (points.unfolded(high) - points.unfolded(low))
    return axis.cells / math.log(high / low) if points and points.spacing == "log" else 1 / axis.width


class GridLanes:
    """`axes` tells apart the grids of one kernel. `index` is I64 where offsets pass 2^31."""

    def __init__(self, grid: Grid, axes: type[Axes] = Axes, index: str = I32) -> None:
        self.grid, self.axes, self.index = grid, axes, index

    def arguments(self, grid: Grid, real: str, stride: int = 1) -> Axes:
        """For any `grid` with the same kinds of axes, and a table whose nodes lie `stride` apart."""
        axes, points = grid.axes, [axis.points or Points(1) for axis in grid.axes]
        return self.axes(
            count=grid.shape,
            stride=[stride * math.prod(grid.shape[k + 1 :]) for k in range(len(axes))],
            low=[axis.state.low for axis in axes],
            high=[axis.state.high for axis in axes],
            width=[axis.width for axis in axes],
            scale=list(map(_scale, axes)),
            centre=[each.centre for each in points],
            crowding=[1 / each.spread for each in points],
            origin=[each.unfolded(axis.state.low) for each, axis in zip(points, axes, strict=True)],
            zero=[next(iter((axis.nodes == 0).nonzero()[0]), -1) for axis in axes],
            nodes=[np.ascontiguousarray(axis.nodes, NUMPY_TYPES[real]) for axis in axes],
        )

    def count(self, k: int) -> Lane:
        return self.axes.count(k)

    def stride(self, k: int) -> Lane:
        return self.axes.stride(k).to(self.index)

    def width(self, k: int) -> Lane:
        return self.axes.width(k)

    def digits(self, start: Lane) -> list[Lane]:
        """The position along each axis of a block's nodes. Lanes past the end of the grid wrap to its start."""
        digits, carry = [], lane_numbers(I32)
        for k in reversed(range(len(self.grid.axes))):
            count = self.count(k)
            rest = start / count.to(I64) if k else number(0, I64)
            digit, start = (start - rest * count.to(I64)).to(I32) + carry, rest
            if ACTIVE.get().target.width > 1:
                beyond = digit - count  # under 16, so a 16-bit reciprocal divides it exactly
                carry = select(beyond < 0, 0, ((beyond * (number(1 << 16, I32) / count + 1)) >> 16) + 1)
                digit = digit - carry * count
            digits.append(digit)
        return digits[::-1]

    def node(self, digits: list[Lane]) -> list[Lane]:
        point = []
        for k, (axis, digit) in enumerate(zip(self.grid.axes, digits, strict=True)):
            low, high = self.axes.low(k), self.axes.high(k)
            if axis.state.kind == "integer":
                point.append(low + number(digit))
            elif axis.points and axis.points.spacing == "uniform":  # as `Axis.nodes`, and quicker than reading it
                x = select(digit == self.axes.zero(k), 0, number(digit) * self.width(k) + low)
                point.append(x if axis.state.wraps else select(digit == self.count(k) - 1, high, x))
            else:
                point.append(self.axes.nodes(k)[digit])
        return point

    def locate(self, point: list[Lane], curved: bool = False, packed: bool = True) -> Cell:
        """`curved` measures a log, power or sinh axis in the coordinate that makes it uniform. `packed` promises stride
        1."""
        offset, spans = number(0, self.index), []
        for k, (axis, x) in enumerate(zip(self.grid.axes, point, strict=True)):
            unit = packed and k == len(point) - 1
            stride = number(1, self.index) if unit else self.stride(k)
            if axis.points:
                spans.append(self._span(k, axis, x, stride, curved))
                continue
            if axis.state.kind == "listed":
                x = on_lanes([position_in_list(axis.state, variable("#x"))], {"#x": x})[0]
            else:
                x = x - self.axes.low(k)
            offset = offset + clamp(x, 0, number(self.count(k) - 1)).to(I32).to(self.index) * stride
        return Cell(offset, spans)

    def _span(self, k: int, axis: Axis, x: Lane, stride: Lane, curved: bool) -> Bracket:
        assert axis.points
        count, spacing, wraps = self.count(k), axis.points.spacing, axis.state.wraps
        low, scale = self.axes.low(k), self.axes.scale(k)
        last, nodes = count - (1 if wraps else 2), self.axes.nodes(k)
        if spacing == "values":
            position = number(last_at_or_below(nodes, count - 1, x))
        elif spacing == "log":
            position = maths.log(x / low) * scale
        elif spacing == "sinh":
            z = (x - self.axes.centre(k)) * self.axes.crowding(k)
            size = maths.log(abs(z) + maths.sqrt(z * z + 1))
            position = (select(z < 0, -size, size) - self.axes.origin(k)) * scale
        else:
            position = (x - low) * scale
        if spacing == "power":
            cells = number(count - 1)
            position = cells * maths.fixed_power(position / cells, 1 / axis.points.power)
        position = clamp(position, 0, number(last + 1))
        below = minimum(floor(position).to(I32), last)
        share = position - number(below)
        before, after = maximum(below - 1, 0), minimum(below + 2, count - 1)
        ratios = None
        if spacing == "values" or (spacing != "uniform" and not curved):
            left, right = nodes.run(below, 2)
            share = clamp((x - left) / (right - left), 0, 1)
            if curved:
                gaps = (select(below > 0, left - nodes[before], 1), select(below < last, nodes[after] - right, 1))
                ratios = (right - left) / gaps[0], (right - left) / gaps[1]
        digits, interior = [before, below, below + 1, after], (below > 0) & (below < last)
        if wraps:
            ahead = [select(below + shift >= count, below + shift - count, below + shift) for shift in (1, 2)]
            digits, interior = [select(below > 0, below, count) - 1, below, *ahead], number(True, BOOL)
        first, second, third, fourth = (digit.to(self.index) * stride for digit in digits)
        contiguous = stride.literal == 1 and not wraps and axis.count >= 4
        window = minimum(before, count - 4).to(self.index) if contiguous else None
        return Bracket(
            (first, second, third if wraps else second + stride, fourth),
            share,
            interior,
            number(below) + share,
            ratios,
            window,
        )
