"""Kernels that read a grid's stored tables at any states, with no search."""

import math

from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.points import point_of, row_of
from dpcli.grid.interpolation import extremes, interpolate
from dpcli.grid.scheme import Scheme
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import maximum, number, select
from dpcli.jit.memory import Block, buffer, scalar, total
from dpcli.jit.trace import BOOL, I32, I64
from dpcli.model.transition import with_slack

SWITCH = 0.25
"""Stored actions further apart than this share of their range lie across a switching curve, and are not blended."""


def read_values(scheme: Scheme, block: Block) -> None:
    """Into "out": the value, infinite where infeasible, and whether the cell straddles the feasible set's boundary."""
    model, how, stored = scheme.model, scheme.settings.interpolation, scheme.settings.real
    point, values = point_of(scheme.model, block)
    cell = scheme.nodes.locate(point, curved=how == "cubic")
    value = maximum(
        scalar("floor"),
        interpolate(buffer("values", stored).run, cell, how, dips=scheme.settings.dips, sign=scalar("sign")),
    )
    graphs = [model.stopped, model.stop_cost, model.state_margin, model.final_margin, model.terminal]
    stopped, stop_cost, own_margin, final_margin, terminal = on_lanes(graphs, with_slack(values))
    fails, doubtful, slack = Variable(False, BOOL), Variable(False, BOOL), scalar("slack")
    with branch(scalar("margins active", I32) > 0):
        least, greatest = extremes(buffer("margins", stored).run, cell)
        fails.set(least > slack)
        doubtful.set((least <= slack) & (greatest > slack))
    if model.problem.horizon is not None:
        ended = values["step"] == model.problem.horizon
        value = select(ended, terminal, value)
        fails.set(final_margin > slack, where=ended)
        doubtful.set(False, where=ended)
    stops, barred = stopped.to(BOOL), own_margin > slack
    out, unsure = buffer("out"), doubtful.get() & ~stops & ~barred & block.active
    out.store(block, select(stops, stop_cost, select(fails.get() | barred, math.inf, value)))
    row_of("out", 1).store(block, number(unsure))
    total("doubtful", "sum", number(unsure))


def read_policy(scheme: Scheme, how: str, block: Block) -> None:
    """Into "out": the stored actions, read as `how` says and held to their bounds at the state."""
    point, values = point_of(scheme.model, block)
    cell = scheme.nodes.locate(point, curved=how == "cubic", packed=False)
    for k, action in enumerate(scheme.model.problem.actions):
        fetch = buffer("policy", scheme.settings.real).shifted(scalar("action stride", I64) * k).run
        choices, chosen = ActionValues(scheme.model, k, values), interpolate(fetch, cell, "nearest")
        if how != "nearest" and action.kind == "continuous":
            least, greatest = extremes(fetch, cell)
            blended = interpolate(fetch, cell, "cubic" if how == "cubic" else "multilinear")
            chosen = select(greatest - least <= SWITCH * (choices.high - choices.low), blended, chosen)
        row_of("out", k).store(block, choices.inside(chosen))
