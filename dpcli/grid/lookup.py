"""Kernels that read a grid's stored tables at any states, with no search."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.arguments import Ahead, Batch, Clock, Effort, Reading
from dpcli.bellman.points import Out, point_of, row_of
from dpcli.grid.continuation import beyond_the_box
from dpcli.grid.interpolation import Fetch, extremes, interpolate
from dpcli.grid.lanes import Axes, Cell
from dpcli.grid.scheme import Scheme
from dpcli.jit.arguments import Arguments, Long, Stored
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, maximum, minimum, number, select
from dpcli.jit.memory import Block, Buffer, parameter
from dpcli.jit.trace import BOOL, Target
from dpcli.model.step import Model
from dpcli.model.transition import with_slack

SWITCH = 0.25
"""Stored actions further apart than this share of their range lie across a switching curve, and are not blended."""


class PolicyTable(Arguments):
    actions: Stored = Stored()
    stride: Long = Long()
    """From one action's entries to the next one's."""


def store_values(
    model: Model, block: Block, value: Lane, margins: Fetch, cell: Cell, slack: float, margin_at: Callable[[], Lane]
) -> None:
    """Into `Out`: `value`, or what holds instead at a stop, at the horizon or where the state is infeasible; whether
    the cell straddles the feasible set's boundary; and the margin, which `margin_at` interpolates."""
    values = point_of(model, block)[1]
    graphs = [model.stopped, model.stop_cost, model.state_margin, model.final_margin, model.terminal]
    stopped, stop_cost, own_margin, final_margin, terminal = on_lanes(graphs, with_slack(values))
    fails, doubtful, margin = Variable(False, BOOL), Variable(False, BOOL), Variable(-1)
    with branch(Ahead.margins.is_given):
        least, greatest = (end + Reading.back_off for end in extremes(margins, cell))
        fails.set(least > slack)
        doubtful.set((least <= slack) & (greatest > slack))
        margin.set(margin_at())
        margin.set(minimum(margin.get(), 0), where=greatest <= slack)  # single precision has a wider slack
    if model.problem.horizon is not None:
        ended = values["step"] == parameter(model.problem.horizon)
        value = select(ended, terminal, value)
        fails.set(final_margin > slack, where=ended)
        doubtful.set(False, where=ended)
        margin.set(final_margin, where=ended)
    stops, barred = stopped.to(BOOL), own_margin > slack
    Out.rows.store(block, select(stops, stop_cost, select(fails.get() | barred, math.inf, value)))
    row_of(Out.rows, 1).store(block, number(doubtful.get() & ~stops & ~barred))
    row_of(Out.rows, 2).store(block, select(stops, -1, margin.get()))


def action_in(fetch: Fetch, cell: Cell, how: str, width: Lane) -> Lane:
    """A stored action whose range has this `width`, interpolated but across a switch."""
    nearest = interpolate(fetch, cell, "nearest")
    if how == "nearest":
        return nearest
    least, greatest = extremes(fetch, cell)
    return select(greatest - least <= SWITCH * width, interpolate(fetch, cell, how), nearest)


def store_actions(model: Model, block: Block, table: Callable[[Buffer], Fetch], cell: Cell, how: str) -> None:
    """Into `Out`: the stored actions, interpolated as `how` says and held to their bounds at the state."""
    values = point_of(model, block)[1]
    for k, action in enumerate(model.problem.actions):
        fetch = table(PolicyTable.actions.shifted(PolicyTable.stride * k))
        allowed = ActionValues(model, k, values)
        chosen = action_in(fetch, cell, how if action.kind == "continuous" else "nearest", allowed.high - allowed.low)
        row_of(Out.rows, k).store(block, allowed.inside(chosen))


def _read_values(scheme: Scheme, block: Block) -> None:
    how = scheme.settings.interpolation
    point = point_of(scheme.model, block)[0]
    cell = scheme.nodes.locate(point, curved=how == "cubic")

    def margin() -> Lane:
        inside = interpolate(Ahead.margins.run, cell, "multilinear" if how == "cubic" else how)
        return beyond_the_box(scheme.model, scheme.nodes, point, inside) if scheme.zooms else inside

    value = interpolate(Ahead.values.run, cell, how, dips=scheme.settings.dips, sign=Reading.sign)
    store_values(scheme.model, block, maximum(Reading.floor, value), Ahead.margins.run, cell, scheme.slack, margin)


def _read_policy(scheme: Scheme, how: str, block: Block) -> None:
    cell = scheme.nodes.locate(point_of(scheme.model, block)[0], curved=how == "cubic", packed=False)
    store_actions(scheme.model, block, lambda table: table.run, cell, "multilinear" if how == "linear" else how)


@lru_cache(maxsize=8)
def reader_kernel(scheme: Scheme, policy: str | None, target: Target) -> Kernel:
    """For the actions, read as `policy` says, or with None for the values."""
    body = partial(_read_policy, scheme, policy) if policy else partial(_read_values, scheme)
    return Kernel(body, (Batch, Out, Clock, Effort, Ahead, Reading, Axes, PolicyTable), target)
