"""Reading a table of actions between its nodes, as a graph, so that Python and C share one statement of it.

The rules are those of `grid.lookup` and `grid.interpolation`: a discrete action is the nearest node's, and so is a
continuous one in a cell that a switching curve crosses.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from dpcli.exports.storage import Storage
from dpcli.expr.graph import Node, Operand, apply, clip, combine, rank, variable, where
from dpcli.expr.operations import Array
from dpcli.expr.source import lookup
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.interpolation import LIMIT
from dpcli.grid.lookup import SWITCH
from dpcli.model.edges import position_in_list
from dpcli.model.step import STEP
from dpcli.records import record

MOST_AXES = {"nearest": 64, "linear": 8, "cubic": 4}
"""Of continuous states, since every corner of a cell is written out."""
MOST_AXES_UNASKED = {"nearest": 64, "linear": 6, "cubic": 2}


@record
class _Span:
    """Where the state lies along a continuous axis."""

    nodes: tuple[Node, Node, Node, Node]
    """The one before the cell, its two ends, and the one after it. An end with no weight is the other end."""
    share: Node
    nearest: Node
    interior: Operand
    ratios: tuple[Operand, Operand]
    """The cell's width over that of the cell before and of the cell after."""


def _discrete(axis: Axis) -> Node:
    state, x = axis.state, variable(axis.state.name)
    if state.values is not None:
        return position_in_list(state, x)
    position = apply("round", x - state.low)
    return apply("wrap", position, 0, axis.count) if state.wraps else clip(position, 0, axis.count - 1)


def _span(axis: Axis, ends: Array | None) -> _Span:
    """`ends` are the axis's own at each step."""
    state, x, count = axis.state, variable(axis.state.name), axis.count
    if ends is not None and (ends != ends[-1]).any():
        x = state.low + (x - lookup(ends[:, 0], STEP)) * lookup((state.high - state.low) / np.ptp(ends, axis=1), STEP)
    uniform = axis.points is not None and axis.points.spacing == "uniform"
    position = (x - state.low) * (1 / axis.width) if uniform else rank(x, axis.nodes)
    position = apply("wrap", position, 0, count) if state.wraps else clip(position, 0, count - 1)
    below = apply("min", apply("floor", position), axis.cells - 1)
    share = position - below
    before, above, after = (
        apply("wrap", below + shift, 0, count) if state.wraps else clip(below + shift, 0, count - 1)
        for shift in (-1, 1, 2)
    )
    corners = where(apply("lt", share, 1), below, above), where(apply("lt", 1e-9, share), above, below)
    interior = 1 if state.wraps else apply("and", apply("lt", 0, below), apply("lt", below, count - 2))
    ratios: tuple[Operand, Operand] = (1, 1)
    if not uniform:
        widths = np.pad(np.diff(axis.nodes), 1, "edge")
        ratios = lookup(widths[1:-1] / widths[:-2], below), lookup(widths[1:-1] / widths[2:], below)
    return _Span((before, *corners, after), share, where(apply("lt", 0.5, share), above, below), interior, ratios)


class Cell:
    """The cell of `grid` that holds the state. Tables have the grid's shape, after an axis for the step if `timed`."""

    def __init__(self, grid: Grid, timed: bool, boxes: Array | None) -> None:
        self._spans = {
            k + timed: _span(axis, None if boxes is None else boxes[..., k])
            for k, axis in enumerate(grid.axes)
            if axis.points
        }
        self._nearest = [STEP] * timed
        self._nearest += [
            self._spans[k + timed].nearest if axis.points else _discrete(axis) for k, axis in enumerate(grid.axes)
        ]

    def read(self, storage: Storage, how: str, action_range: Node) -> Node:
        entries: dict[tuple[Node, ...], Node] = {}

        def entry(places: dict[int, Node]) -> Node:
            indices = tuple(places.get(k, index) for k, index in enumerate(self._nearest))
            return entries.setdefault(indices, storage.decoded(lookup(storage.table, *indices)))

        if how == "nearest" or not self._spans:
            return entry({})
        ends = product(*(span.nodes[1:3] for span in self._spans.values()))
        corners = [entry(dict(zip(self._spans, places, strict=True))) for places in ends]
        blended = self._multilinear(entry, {}, list(self._spans))
        for k, span in self._spans.items() if how == "cubic" else ():
            others = [j for j in self._spans if j != k]
            blended = blended - _bend(span, *(self._multilinear(entry, {k: node}, others) for node in span.nodes))
        smooth = apply("le", combine("max", corners, 0) - combine("min", corners, 0), SWITCH * action_range)
        return where(smooth, blended, entry({}))

    def _multilinear(self, entry: Callable[[dict], Node], places: dict[int, Node], axes: Sequence[int]) -> Node:
        if not axes:
            return entry(places)
        span = self._spans[axes[0]]
        low, high = (self._multilinear(entry, places | {axes[0]: end}, axes[1:]) for end in span.nodes[1:3])
        return low + (high - low) * span.share


def _bend(span: _Span, before: Node, left: Node, right: Node, after: Node) -> Node:
    (a, b), t, rise = span.ratios, span.share, right - left
    first = (rise - (left - before) * a) * (2 * a / (1 + a))
    second = ((after - right) * b - rise) * (2 * b / (1 + b))
    blend = first + (second - first) * ((1 / a + t) / (1 / a + 1 + 1 / b))
    low = apply("min", 0, LIMIT * apply("max", first, second))
    high = apply("max", 0, LIMIT * apply("min", first, second))
    return where(span.interior, 0.5 * t * (1 - t) * clip(blend, low, high), 0)
