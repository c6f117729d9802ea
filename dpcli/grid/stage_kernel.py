"""The table of a post-decision stage, by a kernel: at each node, the sum over its outcomes of what the table before it
holds.

A nested rule stops, node by node, once halving its spacing moves the mean by less than SETTLED times `solver.accuracy`
of the terms' mean deviation. Where a node may be infeasible it takes every outcome, so that none is stepped over.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from dpcli.bellman.arguments import Ahead, Clock, Reading
from dpcli.bellman.expectation import Product
from dpcli.bellman.quadrature import GUARDS
from dpcli.grid.continuation import GridContinuation
from dpcli.grid.devices import Cpu
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.lanes import Axes, GridLanes
from dpcli.grid.post_decision import PostDecision, grids_after, slot
from dpcli.grid.scheme import Scheme
from dpcli.jit.arguments import Arguments, Reals
from dpcli.jit.flow import Variable, branch, repeat
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, epsilon, maximum, number
from dpcli.jit.memory import Block, parameter, total
from dpcli.jit.trace import BOOL, I32, Target
from dpcli.model.transition import slack, with_slack
from dpcli.spec.problem import State

SETTLED = 0.1


class SourceAxes(Axes):
    """Of the table that a stage reads."""


class Averaged(Arguments):
    values: Reals = Reals()
    margins: Reals = Reals(default=None)


def _passed_through(stage: PostDecision, grid: Grid) -> Grid:
    """With every axis that the stage leaves alone as one of whole positions, along which nothing is interpolated."""
    counted = (Axis(State(axis.state.name, "integer", 0, axis.count - 1)) for axis in grid.axes)
    return Grid(
        tuple(
            own if k in stage.positions else other
            for k, (own, other) in enumerate(zip(grid.axes, counted, strict=True))
        )
    )


class _Halving:
    """Ends a nested rule in the lanes where halving its spacing has hardly moved the mean."""

    def __init__(self, coarsest: int, accuracy: float) -> None:
        self.going, self._last, self._spread = Variable(True, BOOL), Variable(math.nan), Variable(0)
        self._due, self._tolerance = Variable(parameter(coarsest, I32), varying=False), parameter(SETTLED * accuracy)

    def note(self, row: Lane, weight: Lane, term: Lane, summed: Lane, mass: Lane) -> None:
        self._spread.add(weight * abs(term - self._last.get()))
        with branch(row + (1 - GUARDS) == self._due.get()):
            # The new half of the nodes has half of the mass.
            moved, rounding = abs(summed - self._last.get() * mass), 8 * epsilon() * abs(summed)
            settled = (moved <= 2 * self._tolerance * self._spread.get() + rounding) & ~Ahead.margins.is_given
            self.going.set(False, where=settled)
            self._last.set(summed / mass)
            self._spread.set(0)
            self._due.add(self._due.get())


def stage_mean(
    stage: PostDecision, source: GridContinuation, point: list[Lane], given: Mapping[str, Lane], wanted: Lane
) -> tuple[Lane, Lane]:
    """The mean over a stage's outcomes at a `point` of its table, and the worst margin, in the lanes that are `wanted`.
    `given` holds the step, the quantities and the stage's actions."""
    outcomes, coarsest = Product(stage.outcomes), max([0, *(each.coarsest for each in stage.outcomes)])
    mean, mass, margin, counter = Variable(0), Variable(0), Variable(-1), Variable(0, I32, varying=False)
    halving = _Halving(coarsest, stage.model.problem.options.accuracy) if coarsest else None
    with repeat() as go_on:
        row, going = counter.get(), halving.going.get() if halving else number(True, BOOL)
        drawn = outcomes.row(row, number(0, I32), given)
        graphs = [stage.cost, stage.factor, stage.margin, *stage.moved]
        cost, factor, edges, *moved = on_lanes(graphs, with_slack({**given, **drawn.noises}))
        value, later = source.read(landing(stage, point, moved))
        term = cost * parameter(stage.cost_weight) + factor * value
        mean.set(mean.get() + drawn.weight * term, where=going)
        mass.set(mass.get() + drawn.weight, where=going)
        margin.set(maximum(maximum(edges, later), margin.get()), where=drawn.binding & going)
        if halving:
            halving.note(row, drawn.weight, term, mean.get(), mass.get())
            go_on(halving.going.get() & wanted)
        counter.set(row + 1)
        go_on(row + 1 < parameter(outcomes.rows, I32))
    return mean.get() / mass.get(), margin.get()


def landing(stage: PostDecision, point: list[Lane], moved: list[Lane]) -> list[Lane]:
    """Where in the table before it the stage has `moved` a point of its own."""
    landed = dict(zip(stage.positions, moved, strict=True))
    return [landed.get(k, x) for k, x in enumerate(point)]


def store_stage(block: Block, value: Lane, margin: Lane) -> None:
    Averaged.values.store(block, value * Reading.sign)
    with branch(Averaged.margins.is_given):
        Averaged.margins.store(block, margin)
        total("infeasible", "sum", number(block.active & (margin > slack())))


Body = Callable[[PostDecision, GridContinuation, list[Lane], dict[str, Lane], Block], None]
"""Takes a stage, the table that it reads, and a block's nodes as points and by name."""


def _average(
    stage: PostDecision, source: GridContinuation, point: list[Lane], given: dict[str, Lane], block: Block
) -> None:
    store_stage(block, *stage_mean(stage, source, point, given, block.active))


@lru_cache(maxsize=16)
def _compiled(
    body: Body,
    more: tuple[Any, ...],
    scheme: Scheme,
    place: int,
    target: Target,
    kernel_class: Callable[..., Kernel],
) -> tuple[Kernel, GridLanes, GridLanes]:
    stages, settings = scheme.stages_to(place), scheme.settings
    stage = stages[-1]
    before, after = (_passed_through(stage, grid) for grid in grids_after(stages, scheme.grid)[-2:])
    nodes, table = GridLanes(after, Axes, scheme.index), GridLanes(before, SourceAxes, scheme.index)
    source = GridContinuation(scheme.model, table, settings.interpolation, dips=settings.dips)

    def at_nodes(block: Block) -> None:
        point = nodes.node(nodes.digits(block.start))
        body(stage, source, point, {slot(k): point[k] for k in stage.positions} | {"step": Clock.step}, block)

    return kernel_class(at_nodes, (Axes, SourceAxes, Ahead, Reading, Clock, Averaged, *more), target), nodes, table


class StageKernel:
    """For the stage at `place` in the scheme, from a table on the grid `before` to one on `after`. Another `body` than
    the mean may take `more` groups of arguments."""

    def __init__(
        self,
        scheme: Scheme,
        place: int,
        before: Grid,
        after: Grid,
        device: Cpu,
        body: Body = _average,
        more: tuple[Any, ...] = (),
    ) -> None:
        stage, real = scheme.stages_to(place)[-1], scheme.settings.real
        kernel, nodes, table = _compiled(body, more, scheme, place, device.target(real), device.kernel_class)
        self.kernel, self._device, self._size = kernel.copy(), device, after.size
        self._fails = stage.can_fail or bool(stage.actions)
        self.kernel.bind(
            nodes.arguments(_passed_through(stage, after), real), table.arguments(_passed_through(stage, before), real)
        )

    def __call__(self, ahead: Ahead, step: int, sign: int, blank: Callable[[str], Any]) -> Ahead:
        """`blank` gives the array for the result's values or margins."""
        values, margins = blank("values"), blank("margins") if self._fails or ahead.margins is not None else None
        written = Averaged(values=values, margins=margins)
        self._device.run(self.kernel.bind(ahead, written, Reading(sign=sign), Clock(step=step)), self._size)
        # As in a sweep, margins that are all feasible are not read.
        counts = self.kernel.take_totals()["infeasible"] or ahead.margins is not None
        return Ahead(values=values, margins=margins if counts else None)
