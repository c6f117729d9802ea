"""The backup of a block of states: V(x) = min over plans of Q(x, plan), with its margin and the size of the change.

Sweeps of every representation, and a policy's own decisions, are this one piece of code.
"""

import math
from dataclasses import replace

import numpy as np

from dpcli.bellman.action_constraints import repaired
from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.arguments import Ahead, Batch, Clock, Effort, Legs, Plans, Reading, Sweep, Written
from dpcli.bellman.expectation import Draws
from dpcli.bellman.faults import FaultReport
from dpcli.bellman.points import row_of
from dpcli.bellman.random_choice import over_choices
from dpcli.bellman.ranking import QValue
from dpcli.bellman.regulators import Regulators
from dpcli.bellman.search import Found, search
from dpcli.bellman.segment import Continuation, Segment, joined, joins_each_plan, q_value
from dpcli.bellman.singular_ends import barely_failing, on_a_singular_end
from dpcli.bellman.switches import switches
from dpcli.expr.graph import ZERO
from dpcli.jit import maths
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, floor, is_finite, maximum, minimum, number, select
from dpcli.jit.memory import Block, parameter, total
from dpcli.jit.trace import BOOL, I32
from dpcli.model.rigour import ROUNDS_A_LEVEL
from dpcli.model.transition import slack, with_slack

BACKUP_ARGUMENTS = Effort, Clock, Legs, Ahead, Reading, Batch, Plans, Written, Sweep, Draws, Regulators, FaultReport
SETTLING_SWEEPS = 50
"""A margin is unsettled if it changed sign, or would within this many sweeps at its present rate."""


def back_up(
    segment: Segment, continuation: Continuation, block: Block, values: dict[str, Lane], random: bool = False
) -> Lane:
    """At the states given by name in `values`, with `step`. Returns the lanes that changed by more than
    `Sweep.calm_below`. `random` compiles the random plans in."""
    model, before = segment.model, Written.before.load(block)
    key = maths.scramble(block.index.to(I32) ^ Sweep.salt) if random else None
    found, own_margin = _minimise(segment, continuation, block, values, key)
    value, counted = found.q.value, block.active
    if model.can_fail:
        margin = Variable(Written.margin_before.load(block))
        with branch(Sweep.margins_move):
            safest = select(on_a_singular_end(model, values), minimum(found.safest, barely_failing()), found.safest)
            margin.set(select(Sweep.deciding, maximum(found.q.margin, own_margin), safest))
            _store_margin(block, margin.get())
        counted = counted & (margin.get() <= slack())
        with branch(Written.held_back.is_given):
            Written.held_back.store(block, value)
        value = select(counted | ~Written.held_back.is_given, value, before)
    return store_value(block, value, before, counted)


def _minimise(
    segment: Segment, continuation: Continuation, block: Block, values: dict[str, Lane], key: Lane | None
) -> tuple[Found, Lane]:
    """What the search found, with a stop at the state itself applied, and the margin of the state itself."""
    model, count = segment.model, len(segment.model.problem.actions)
    stopped, stop_cost, own_margin = on_lanes([model.stopped, model.stop_cost, model.state_margin], with_slack(values))
    stops = stopped.to(BOOL)
    choices = [ActionValues(model, k, values) for k in range(count)]
    checked = block.active & ~stops & (own_margin <= slack())
    for each in choices:
        checked = checked & ~each.empty
    planes = [row_of(Plans.policy, k) for k in range(count * segment.pieces)]
    lengths = Plans.lengths if segment.length == "ladder" else None
    names = model.problem.action_names
    repairs = repaired(model, tuple(name for name, each in zip(names, choices, strict=True) if each.continuous))

    def repair(plan: list[Lane]) -> list[Lane]:
        if not repairs:
            return plan
        pieces = (dict(zip(names, plan[first:], strict=False)) for first in range(0, len(plan), count))
        return [action for piece in pieces for action in on_lanes(repairs, with_slack(values | piece))]

    def note_reply(reply: list[Lane]) -> None:
        with branch(Plans.replies.is_given):
            for k, lane in enumerate(reply):
                row_of(Plans.replies, k).store(block, lane)

    def search_among(allowed: list[ActionValues]) -> Found:
        return search(
            allowed * segment.pieces,
            lambda plan, length: q_value(segment, continuation, values, plan, length, checked, note_reply),
            repair,
            kept,
            number(lengths.load(block)) if lengths else number(0),
            key,
            np.array(model.rigour.hints, float),
            switches(model, segment.length == "step"),
            values,
            parameter(ROUNDS_A_LEVEL * model.rigour.search, I32),
        )

    segment.read_early(values)
    kept, scale = [plane.load(block) for plane in planes], model.problem.taste_shock
    found = over_choices(scale, choices, kept, search_among) if scale else search_among(choices)
    if not joins_each_plan(model):
        found = replace(found, q=joined(model, values, found.q))
    for plane, action in zip(planes, found.plan, strict=True):
        plane.store(block, action)
    if lengths:
        lengths.store(block, found.q.length.to(I32))
    if model.stopped is ZERO:
        return found, own_margin
    ahead, ending = found.q, select(is_finite(stop_cost), number(-1), 1)
    value = select(stops, select(ending < 0, stop_cost, 0), ahead.value)
    ended = QValue(value, select(stops, ending, ahead.margin), ahead.length)
    return Found(ended, found.plan, select(stops, ending, found.safest)), select(stops, -1, own_margin)


def _store_margin(block: Block, margin: Lane) -> None:
    before = Written.margin_before.load(block)
    Written.margin_after.store(block, margin)
    fails, will_fail = margin > slack(), margin + SETTLING_SWEEPS * (margin - before) > slack()
    total("infeasible", "sum", number(block.active & fails))
    steepens = margin - before > 0.15 * margin  # which still moves the boundary between the nodes
    total("unsettled", "sum", number(block.active & select(before <= slack(), fails | will_fail, steepens)))


def store_value(block: Block, value: Lane, before: Lane, counted: Lane) -> Lane:
    """Add the change of the `counted` lanes to the totals. Returns those that changed by more than `calm_below`."""
    change, damping = value - before, Sweep.damping
    value = select(damping > 0, value - damping * change, value) - Sweep.lowering
    Written.after.store(block, select(abs(value) < 1e-30, 0, value))  # denormals would halve the speed
    change = select(change == change, change, math.inf)
    total("rise", "max", select(counted, change, -math.inf))
    total("fall", "max", select(counted, -change, -math.inf))
    watched = counted & (value <= Sweep.focus)
    total("motion", "sum", select(watched, floor(minimum(abs(change) * Sweep.quanta, 2.0**22)), 0))
    total("watched", "sum", number(watched))
    return watched & (abs(change) > Sweep.calm_below)
