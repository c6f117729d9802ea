"""A grid's value and margin tables, as the backup reads them."""

import math
from dataclasses import dataclass, replace
from functools import reduce

from dpcli.bellman.singular_ends import singular
from dpcli.grid.interpolation import Fetch, extremes, interpolate
from dpcli.grid.lanes import Cell, GridLanes
from dpcli.jit import maths
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import BITS, Lane, clamp, is_finite, maximum, minimum, number, select
from dpcli.jit.memory import buffer, scalar
from dpcli.jit.trace import BOOL, F64, I32
from dpcli.model.step import Model
from dpcli.model.transition import slack, with_slack


@dataclass(frozen=True)
class Fresh:
    """For a sweep in place: the `count` nodes from `first` on are read from the table that is being written."""

    first: Lane
    count: Lane


def with_regulator(model: Model, point: list[Lane], read: Lane) -> Lane:
    """From the rim of a ball around each rest to most of the way in, the table fades into a quadratic. Further out it
    is capped by the bound of the rest's funnel. A row of "rests" holds the value, that bound's four numbers, the state,
    the ball's inverse radius along each axis, and the Hessian."""
    value, size = Variable(read), len(point)
    with loop(scalar("rest count", I32)) as rest:
        row = buffer("rests", F64).shifted(rest * (5 + size * (2 + size)))
        (own, spare, level, bend, reach), centre = (row[k] for k in range(5)), row.shifted(5)
        scales, hessian, away = centre.shifted(size), centre.shifted(2 * size), list[Lane]()
        depth = distance = number(0)
        for k, (state, x) in enumerate(zip(model.problem.states, point, strict=True)):
            half = (state.high - state.low) / 2
            away.append(maths.wrap(x - centre[k], number(-half), number(half)) if state.wraps else x - centre[k])
            depth += (away[k] * scales[k]) * (away[k] * scales[k])
            distance += away[k] * away[k] * (0.25 / half**2)
        with branch((depth < 1) | (distance < reach * reach)):
            quadratic, share = number(0), clamp(1.5 - 1.5 * depth, 0, 1)
            for i, x in enumerate(away):
                quadratic += x * sum(
                    (hessian[i * size + j] * away[j] for j in range(i)), 0.5 * hessian[i * size + i] * x
                )
            bound = own + spare * quadratic + bend * distance * distance * distance
            value.set(minimum(bound, value.get()), where=(quadratic <= level) & (distance < reach * reach))
            blend = share * share * (3 - 2 * share)
            value.set(value.get() + blend * (own + quadratic - value.get()), where=depth < 1)
    return value.get()


@dataclass(frozen=True)
class GridContinuation:
    model: Model
    grid: GridLanes
    stored: str
    interpolation: str
    fresh: Fresh | None
    near_rest: bool
    """Whether a quadratic model takes over from the table around the rest state."""
    exact_terminal: bool
    dips: bool

    def _fetch(self, name: str) -> Fetch:
        table, fresh, kind = buffer(name, self.stored), self.fresh, self.grid.index
        if fresh is None:
            return table.run
        old, new, lowest = scalar("old offset", kind), scalar("new offset", kind), -(1 << BITS[kind] - 1)

        def fetch(offset: Lane, length: int) -> list[Lane]:
            room = maximum(fresh.count - (length - 1), 0)
            inside = offset + (lowest - fresh.first) < room + lowest  # one unsigned comparison tests both ends
            return table.run(offset + select(inside, new, old), length)

        return fetch

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        model, cell = self.model, self.grid.locate(point, curved=self.interpolation == "cubic")
        margin, worst = Variable(-1), Variable(-1)
        if model.can_fail:
            with branch(scalar("margins active", I32) > 0):
                margin.set(self._margin(cell, worst))
        # Beyond an infeasible corner lie nodes whose values mean nothing.
        clear = worst.get() <= slack() if model.can_fail else True
        cell = self._steepened(cell, worst.get() > slack())
        read = interpolate(self._fetch("values"), cell, self.interpolation, clear, self.dips, scalar("sign"))
        if self.interpolation == "cubic":
            read = maximum(scalar("floor"), read)
        value = Variable(with_regulator(model, point, read) if self.near_rest else read)
        if model.problem.horizon is not None and (model.can_fail or self.exact_terminal):
            with branch(scalar("at horizon", I32) > 0):
                end = with_slack(
                    dict(zip(model.problem.state_names, point, strict=True)) | {"step": model.problem.horizon}
                )
                final_margin, terminal = on_lanes([model.final_margin, model.terminal], end)
                margin.set(select(terminal == math.inf, 1, final_margin))
                if self.exact_terminal:
                    value.set(terminal, where=is_finite(terminal))
        return value.get(), margin.get()

    def _steepened(self, cell: Cell, beside_infeasible: Lane) -> Cell:
        """In the last cell before a singular end the value grows as the cost does. Read as a straight line, it would
        have the policy run right up to the end."""
        spans = list(cell.spans)
        for k, axis in enumerate(self.grid.grid.continuous):
            if axis.points and axis.state in singular(self.model) and self.interpolation == "cubic":
                power = singular(self.model)[axis.state] * (axis.points.power if axis.points.spacing == "power" else 1)
                power, position = max(power, 0.01), maximum(spans[k].position, 10 ** (-20 / max(power, 1)))
                share = 1 - (maths.exp(-power * maths.log(position)) - 1) * (1 / (1 - 2**-power))
                spans[k] = replace(spans[k], share=select(beside_infeasible & (position < 1), share, spans[k].share))
        return replace(cell, spans=spans)

    def _margin(self, cell: Cell, worst: Variable) -> Lane:
        """Also raises `worst` to the greatest margin among the corners."""
        fetch = self._fetch("margins")

        def watched(offset: Lane, length: int) -> list[Lane]:
            entries = fetch(offset, length)
            worst.set(reduce(maximum, entries, worst.get()))
            return entries

        margin = Variable(
            interpolate(watched, cell, "multilinear" if self.interpolation == "cubic" else self.interpolation)
        )
        with branch((scalar("caution") > 0) & (worst.get() > slack())):
            margin.add(select(worst.get() > slack(), scalar("caution") * (extremes(fetch, cell)[1] - margin.get()), 0))
        return margin.get()

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        here, there = self.grid.locate(start), self.grid.locate(point)
        gone = (here.offset != there.offset).to(BOOL)
        continuous = [(k, axis) for k, axis in enumerate(self.grid.grid.axes) if axis.points]
        for (k, axis), a, b in zip(continuous, here.spans, there.spans, strict=True):
            apart = abs(b.position - a.position)
            gone = gone | ((apart >= 1) & (apart <= number(self.grid.count(k)) - 1) if axis.state.wraps else apart >= 1)
        return gone
