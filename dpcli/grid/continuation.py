"""A grid's value and margin tables, as the backup reads them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from dpcli.bellman.arguments import Ahead, Clock, Reading
from dpcli.bellman.regulators import with_regulator
from dpcli.bellman.singular_ends import singular, steepened
from dpcli.grid.grid import Grid
from dpcli.grid.interpolation import Fetch, extremes, interpolate
from dpcli.grid.lanes import Cell, GridLanes
from dpcli.jit.arguments import Arguments, Long
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import BITS, Lane, Value, clamp, is_finite, maximum, minimum, number, select
from dpcli.jit.memory import Buffer, parameter
from dpcli.jit.trace import BOOL
from dpcli.model.step import Model
from dpcli.model.transition import slack, with_slack
from dpcli.records import record


class InPlace(Arguments):
    """In a sweep in place `Ahead` holds both layers, which begin at these offsets."""

    tile: Long = Long(default=1 << 62)
    old: Long = Long(default=0)
    new: Long = Long(default=0)


@record
class Fresh:
    """For a sweep in place: the `count` nodes from `first` on are read from the table that is being written."""

    first: Lane
    count: Lane


@record
class GridContinuation:
    model: Model
    grid: GridLanes
    interpolation: str
    fresh: Fresh | None = None
    regulated: bool = False
    exact_terminal: bool = False
    dips: bool = True
    zooms: bool = False
    holds_edges: bool = False
    """Whether the margins hold edges that post-decision stages cross, and so count at the horizon too."""

    def _fetch(self, table: Buffer) -> Fetch:
        fresh, kind = self.fresh, self.grid.index
        if fresh is None:
            return table.run
        old, new, lowest = InPlace.old.to(kind), InPlace.new.to(kind), -(1 << BITS[kind] - 1)

        def fetch(offset: Lane, length: int) -> list[Lane]:
            room = maximum(fresh.count - (length - 1), 0)
            inside = offset + (lowest - fresh.first) < room + lowest  # one unsigned comparison tests both ends
            return table.run(offset + select(inside, new, old), length)

        return fetch

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        model, cell = self.model, self.grid.locate(point, curved=self.interpolation == "cubic")
        margin, worst = Variable(-1), Variable(-1)
        if model.can_fail:
            with branch(Ahead.margins.is_given):
                margin.set(self._margin(cell, worst))
                if self.zooms:
                    margin.set(beyond_the_box(model, self.grid, point, margin.get()))
        # Beyond an infeasible corner lie nodes whose values mean nothing.
        clear = worst.get() <= slack() if model.can_fail else True
        if self.interpolation == "cubic":
            cell = beside_singular_ends(model, self.grid.grid, cell, worst.get() > slack())
        read = interpolate(self._fetch(Ahead.values), cell, self.interpolation, clear, self.dips, Reading.sign)
        if self.interpolation == "cubic":
            read = maximum(Reading.floor, read)
        value = Variable(with_regulator(model, point, read) if self.regulated else read)
        if model.problem.horizon is not None and (model.can_fail or self.exact_terminal):
            with branch(Clock.at_horizon):
                end = with_slack(
                    dict(zip(model.problem.state_names, point, strict=True))
                    | {"step": parameter(model.problem.horizon)}
                )
                final_margin, terminal = on_lanes([model.final_margin, model.terminal], end)
                final_margin = maximum(final_margin, margin.get()) if self.holds_edges else final_margin
                margin.set(select(terminal == math.inf, 1, final_margin))
                if self.exact_terminal:
                    value.set(terminal, where=is_finite(terminal))
        return value.get(), margin.get()

    def _margin(self, cell: Cell, worst: Variable) -> Lane:
        """Also raises `worst` to the greatest margin among the corners."""
        fetch = self._fetch(Ahead.margins)

        def watched(offset: Lane, length: int) -> list[Lane]:
            entries = fetch(offset, length)
            worst.set(reduce(maximum, entries, worst.get()))
            return entries

        margin = Variable(
            interpolate(watched, cell, "multilinear" if self.interpolation == "cubic" else self.interpolation)
        )
        with branch((Reading.caution > 0) & (worst.get() > slack())):
            margin.add(select(worst.get() > slack(), Reading.caution * (extremes(fetch, cell)[1] - margin.get()), 0))
        return margin.get()

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        here, there = self.grid.locate(start), self.grid.locate(point)
        gone = (here.offset != there.offset).to(BOOL)
        continuous = [(k, axis) for k, axis in enumerate(self.grid.grid.axes) if axis.points]
        for (k, axis), a, b in zip(continuous, here.spans, there.spans, strict=True):
            apart = abs(b.position - a.position)
            gone = gone | ((apart >= 1) & (apart <= number(self.grid.count(k)) - 1) if axis.state.wraps else apart >= 1)
        return gone


def beyond_the_box(model: Model, grid: GridLanes, point: list[Lane], margin: Lane) -> Lane:
    """Where a grid spans less than the ranges, all outside it is infeasible, the more so the further out."""
    beyond = number(0)
    for k, (state, x) in enumerate(zip(model.problem.states, point, strict=True)):
        if grid.grid.axes[k].is_even:
            x = clamp(x, parameter(state.low), parameter(state.high))
            gap = maximum(grid.axes.low(k) - x, x - grid.axes.high(k))
            beyond = maximum(beyond, gap * parameter(1 / (state.high - state.low)))
    return select(beyond > 0, minimum(maximum(margin, 0) + beyond, 1), margin)


def beside_singular_ends(
    model: Model, grid: Grid, cell: Cell, beside_infeasible: Lane, widths: Sequence[Value] | None = None
) -> Cell:
    """In the last cell before a singular end the value grows as the cost does. Read as a straight line, it would have
    the policy run right up to the end. `widths` are the cell's in those of `grid`."""
    spans = list(cell.spans)
    for k, axis in enumerate(grid.continuous):
        if axis.points and axis.state in singular(model):
            power = singular(model)[axis.state] * (axis.points.power if axis.points.spacing == "power" else 1)
            steep = steepened(spans[k].share, spans[k].position / (widths[k] if widths else 1), power)
            spans[k] = replace(spans[k], share=select(beside_infeasible, steep, spans[k].share))
    return replace(cell, spans=spans)
