"""One step on lanes, with the rules for forbidden actions and for results that are not numbers."""

import math
from collections.abc import Mapping

from dpcli.expr.graph import ZERO, apply, combine
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, Value, maximum, number, select
from dpcli.jit.trace import ACTIVE, BOOL, F32
from dpcli.model.edges import oversteps
from dpcli.model.margins import DOUBLE_SLACK, SINGLE_SLACK, SLACK
from dpcli.model.step import Model, Motion
from dpcli.records import record


def slack() -> float:
    return SINGLE_SLACK if ACTIVE.get().target.real == F32 else DOUBLE_SLACK


def with_slack(values: Mapping[str, Value]) -> dict[str, Value]:
    return {**values, SLACK.data: slack()}


@record
class Transition:
    next: list[Lane]
    cost: Lane
    """Of the step, and of the stop if the run `ends`. 0 where an infinite cost forbids the action."""
    discount: Lane
    ends: Lane
    quits: Lane
    """Whether the run ended before the step was taken."""
    margin: Lane
    overstep: Lane
    broken: Lane
    """The constraints allow the action, yet its cost or next state is not a number."""


def transition(model: Model, motion: Motion, values: Mapping[str, Value], bounded: bool = False) -> Transition:
    """Take one step from a state that no stop holds at. `bounded` also tests the action against bounds that move."""
    parts = [motion.cost, motion.discount, motion.arrives, motion.arrival_cost, motion.landing_margin]
    cost, discount, arrives, arrival_cost, landing, action_margin, *following = on_lanes(
        [*parts, model.action_margin, *motion.next], with_slack(values)
    )
    ends, quits = arrives.to(BOOL), number(False, BOOL)
    if motion.arrives is not ZERO:
        cost = select(ends, cost + discount * arrival_cost, cost)
    lost = number(False, BOOL) if motion.discount.is_constant else discount != discount
    for x, moved in zip(following, on_lanes(motion.moved, with_slack(values)), strict=True):
        lost = lost | (x != x) if x is moved else lost | (moved != moved)
    if model.quits is not ZERO:
        quitting, quit_cost, quit_margin = on_lanes(
            [model.quits, model.quit_cost, model.quit_margin], with_slack(values)
        )
        quits = quitting.to(BOOL)
        cost, action_margin = select(quits, quit_cost, cost), select(quits, quit_margin, action_margin)
        landing, lost, ends = select(quits, -1, landing), lost & ~quits, ends | quits
    for name, (low, high) in zip(model.problem.action_names, model.action_bounds, strict=True):
        if bounded and not (low.is_constant and high.is_constant):
            least, most = on_lanes([low, high], values)
            room = slack() * (abs(least) + abs(most))
            action_margin = select((least - room <= values[name]) & (most + room >= values[name]), action_margin, 1)
    if not model.can_fail:
        return Transition(following, cost, discount, ends, quits, number(-1), number(0), lost | ~(cost > -math.inf))
    unusable = ~(abs(cost) < math.inf)
    gaps = [gap for pair in zip(model.problem.states, motion.moved, strict=True) for gap in oversteps(*pair)]
    outside = on_lanes([combine("or", [apply("lt", SLACK, gap) for gap in gaps], 0)], with_slack(values))[0]
    unexcused = (lost & (ends | ~outside.to(BOOL))) | (unusable & (landing <= slack()))
    broken = (action_margin <= slack()) & (cost != math.inf) & unexcused
    margin = select(unusable | lost, 1, maximum(action_margin, landing))
    return Transition(
        following,
        select(unusable, 0, cost),
        discount,
        ends,
        quits,
        margin,
        on_lanes([motion.overstep], with_slack(values))[0],
        broken,
    )
