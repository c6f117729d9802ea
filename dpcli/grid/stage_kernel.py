"""The table of a post-decision stage, by a kernel: at each node, the sum over its outcomes of what the table before it
holds."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from dpcli.bellman.arguments import Ahead, Clock, Reading
from dpcli.bellman.expectation import Product
from dpcli.expr.graph import ZERO
from dpcli.grid.continuation import GridContinuation
from dpcli.grid.devices import Cpu
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.lanes import Axes, GridLanes
from dpcli.grid.post_decision import PostDecision, grids_after, slot
from dpcli.grid.scheme import Scheme
from dpcli.jit.arguments import Arguments, Real, Reals
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import maximum, number
from dpcli.jit.memory import Block, parameter
from dpcli.jit.trace import I32, Target
from dpcli.model.transition import with_slack
from dpcli.spec.problem import State


class SourceAxes(Axes):
    """Of the table that a stage reads."""


class Averaged(Arguments):
    values: Reals = Reals()
    margins: Reals = Reals(default=None)
    cost_weight: Real = Real()
    """The backup discounts all that it reads, which the stage's own cost must undo."""


def _passed_through(stage: PostDecision, grid: Grid) -> Grid:
    """With every axis that the stage leaves alone as one of whole positions, along which nothing is interpolated."""
    counted = (Axis(State(axis.state.name, "integer", 0, axis.count - 1)) for axis in grid.axes)
    return Grid(
        tuple(
            own if k in stage.positions else other
            for k, (own, other) in enumerate(zip(grid.axes, counted, strict=True))
        )
    )


def _average(stage: PostDecision, nodes: GridLanes, source: GridContinuation, block: Block) -> None:
    point = nodes.node(nodes.digits(block.start))
    values, outcomes = {slot(k): point[k] for k in stage.positions} | {"step": Clock.step}, Product(stage.outcomes)
    mean, mass, margin = Variable(0), Variable(0), Variable(-1)
    with loop(parameter(outcomes.rows, I32)) as row:
        drawn = outcomes.row(row, number(0, I32), values)
        graphs = [stage.cost, stage.factor, stage.margin, *stage.moved]
        cost, factor, edges, *moved = on_lanes(graphs, with_slack(values | drawn.noises))
        landed = dict(zip(stage.positions, moved, strict=True))
        value, later = source.read([landed.get(k, x) for k, x in enumerate(point)])
        mean.add(drawn.weight * (cost * Averaged.cost_weight + factor * value))
        mass.add(drawn.weight)
        margin.set(maximum(maximum(edges, later), margin.get()), where=drawn.binding)
    Averaged.values.store(block, mean.get() / mass.get() * Reading.sign)
    with branch(Averaged.margins.is_given):
        Averaged.margins.store(block, margin.get())


@lru_cache(maxsize=16)
def _compiled(
    scheme: Scheme, place: int, target: Target, kernel_class: Callable[..., Kernel]
) -> tuple[Kernel, GridLanes, GridLanes]:
    stage, settings = scheme.post_decision[place], scheme.settings
    before, after = (
        _passed_through(stage, grid) for grid in grids_after(scheme.post_decision, scheme.grid)[place : place + 2]
    )
    nodes, table = GridLanes(after, Axes, scheme.index), GridLanes(before, SourceAxes, scheme.index)
    source = GridContinuation(scheme.model, table, settings.interpolation, dips=settings.dips)
    takes = Axes, SourceAxes, Ahead, Reading, Clock, Averaged
    return kernel_class(partial(_average, stage, nodes, source), takes, target), nodes, table


class StageKernel:
    """For the stage at `place` in the scheme, from a table on the grid `before` to one on `after`."""

    def __init__(self, scheme: Scheme, place: int, before: Grid, after: Grid, device: Cpu) -> None:
        stage, real = scheme.post_decision[place], scheme.settings.real
        kernel, nodes, table = _compiled(scheme, place, device.target(real), device.kernel_class)
        self._kernel, self._device, self._size, self._fails = kernel.copy(), device, after.size, stage.can_fail
        self._kernel.bind(
            nodes.arguments(_passed_through(stage, after), real), table.arguments(_passed_through(stage, before), real)
        )
        self._cost_weight = 1 if stage.cost is ZERO else 1 / scheme.model.discount.data

    def __call__(self, ahead: Ahead, step: int, sign: int, blank: Callable[[str], Any]) -> Ahead:
        """`blank` gives the array for the result's values or margins."""
        values, margins = blank("values"), blank("margins") if self._fails or ahead.margins is not None else None
        written = Averaged(values=values, margins=margins, cost_weight=self._cost_weight)
        self._device.run(self._kernel.bind(ahead, written, Reading(sign=sign), Clock(step=step)), self._size)
        return Ahead(values=values, margins=margins)
