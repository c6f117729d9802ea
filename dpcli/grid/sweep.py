"""The kernel that backs up a block of states: the nodes of a grid, or with `at points` any states at all.

A sweep in place is cut into tiles that depend on the grid and the machine alone. A tile reads its own new values and
the last sweep's elsewhere, so the result is the same for any number of threads, and the update is still a contraction.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dpcli.bellman.action_constraints import repaired
from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.points import row_of
from dpcli.bellman.search import Found, search
from dpcli.bellman.segment import STRIDE, Continuation, QValue, Segment, outlook, reported_names
from dpcli.expr.graph import ZERO
from dpcli.expr.operations import Array
from dpcli.grid.continuation import Fresh, GridContinuation
from dpcli.grid.ghosts import barely_failing, on_a_singular_end
from dpcli.grid.scheme import Scheme
from dpcli.jit import maths
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, any_lane, clamp, floor, is_finite, maximum, minimum, number, select
from dpcli.jit.memory import Block, buffer, scalar, total
from dpcli.jit.trace import ACTIVE, BOOL, I8, I32, I64, Target
from dpcli.model.diagnosis import diagnose
from dpcli.model.step import Model
from dpcli.model.transition import slack, with_slack

SETTLING_SWEEPS = 50
"""A margin is unsettled if it changed sign, or would within this many sweeps at its present rate."""


def decide(
    segment: Segment, future: Continuation, block: Block, values: dict[str, Lane], key: Lane | None = None
) -> tuple[Found, Lane]:
    """Search at a block's states, given by name in `values` with `step`, and keep the best plan in the planes of
    "policy". Returns what was found, with a stop at the state itself applied, and the margin of the state itself."""
    model, count = segment.model, len(segment.model.problem.actions)
    stopped, stop_cost, own_margin = on_lanes([model.stopped, model.stop_cost, model.state_margin], with_slack(values))
    stops = stopped.to(BOOL)
    choices = [ActionValues(model, k, values) for k in range(count)]
    checked = block.active & ~stops & (own_margin <= slack())
    for each in choices:
        checked = checked & ~each.empty
    planes = [
        buffer("policy").shifted(scalar("plane", I64) * k - scalar("shard", I64)) for k in range(count * segment.pieces)
    ]
    lengths = buffer("lengths", I8).shifted(-scalar("shard", I64)) if segment.length == "ladder" else None
    names = model.problem.action_names
    repairs = repaired(model, tuple(name for name, each in zip(names, choices, strict=True) if each.continuous))

    def repair(plan: list[Lane]) -> list[Lane]:
        if not repairs:
            return plan
        pieces = (dict(zip(names, plan[first:], strict=False)) for first in range(0, len(plan), count))
        return [action for piece in pieces for action in on_lanes(repairs, with_slack(values | piece))]

    found = search(
        choices * segment.pieces,
        lambda plan, length: outlook(segment, future, values, plan, length, checked),
        repair,
        [plane.load(block) for plane in planes],
        number(lengths.load(block)) if lengths else number(0),
        key,
    )
    for plane, action in zip(planes, found.plan, strict=True):
        plane.store(block, action)
    if lengths:
        lengths.store(block, found.outlook.length.to(I32))
    if model.stopped is ZERO:
        return found, own_margin
    ahead, ending = found.outlook, select(is_finite(stop_cost), number(-1), 1)
    value = select(stops, select(ending < 0, stop_cost, 0), ahead.value)
    ended = QValue(value, select(stops, ending, ahead.margin), ahead.length)
    return Found(ended, found.plan, select(stops, ending, found.safest)), select(stops, -1, own_margin)


def _stride(scheme: Scheme, values: dict[str, Lane]) -> Lane:
    """The steps in a leg: as many as take the state across `stride cells` cells, between two limits."""
    model = scheme.model
    problem, speed = model.problem, scalar("stride authority")
    middle = on_lanes([(low + high) * 0.5 for low, high in model.action_bounds], values)
    rates = [model.timed(problem.derivatives[name]) for name in problem.state_names]
    for k, rate in enumerate(on_lanes(rates, values | dict(zip(problem.action_names, middle, strict=True)))):
        cells = rate * (problem.dt / scheme.nodes.width(k))
        speed = speed + cells * cells
    return clamp(scalar("stride cells") / maths.sqrt(speed), scalar("stride least"), scalar("stride most"))


def _update(scheme: Scheme, walk: Block) -> None:
    model, settings, width = scheme.model, scheme.settings, ACTIVE.get().target.width
    block, fresh = Block(walk.start, scalar("count", I64)), None
    if settings.in_place:
        tile, backward = scalar("tile", I64), scalar("backward", I32) > 0
        first = walk.start / tile * tile
        last = minimum(first + tile, (block.end + (width - 1)) / width * width)
        block = Block(select(backward, first + last - width - walk.start, walk.start), block.end)
        low = select(backward, block.start + width, first)
        count = select(backward, minimum(last, block.end), block.start) - low
        fresh = Fresh(low.to(scheme.index), (count * scalar("in place", I64)).to(scheme.index))
    future = GridContinuation(
        model,
        scheme.table,
        settings.real,
        settings.interpolation,
        fresh,
        settings.near_rest,
        scheme.exact_terminal,
        settings.dips,
    )

    calm, number_of_block = buffer("calm", I8), (block.start - scalar("shard", I64)) / width
    skipped = Variable(False, BOOL, varying=False)
    with branch(scalar("skipping", I32) > 0):
        skipped.set(calm[number_of_block] > 0)
    before = buffer("before").load(block)
    with branch(skipped.get()):
        buffer("after").store(block, before)
    with branch(~skipped.get()):
        at_points = scalar("at points", I32) > 0
        state = [Variable(0) for _ in model.problem.states]
        with branch(at_points):
            for k, x in enumerate(state):
                x.set(row_of("states", k).load(block))
        with branch(~at_points):
            for x, node in zip(state, scheme.nodes.node(scheme.nodes.digits(block.start)), strict=True):
                x.set(node)
        values = {name: x.get() for name, x in zip(model.problem.state_names, state, strict=True)} | {
            "step": scalar("step")
        }
        if settings.strides:
            values[STRIDE] = _stride(scheme, values)
        key = maths.scramble(block.index.to(I32) ^ scalar("salt", I32)) if settings.random else None
        found, own_margin = decide(scheme.segment, future, block, values, key)
        value, counted = found.outlook.value, block.active
        if model.can_fail:
            margin = Variable(buffer("margin before").load(block))
            with branch(scalar("margins move", I32) > 0):
                safest = select(on_a_singular_end(model, values), minimum(found.safest, barely_failing()), found.safest)
                margin.set(select(at_points, maximum(found.outlook.margin, own_margin), safest))
                _store_margin(block, margin.get())
            counted = counted & (margin.get() <= slack())
            with branch(scalar("holds back", I32) > 0):
                buffer("own").store(block, value)
            value = select(counted | (scalar("holds back", I32) <= 0), value, before)
        moving = _store_value(block, value, before, counted)
        with branch(scalar("calm below") > 0):
            calm.put(number_of_block, ~any_lane(moving))


def _store_margin(block: Block, margin: Lane) -> None:
    before = buffer("margin before").load(block)
    buffer("margin after").store(block, margin)
    fails, will_fail = margin > slack(), margin + SETTLING_SWEEPS * (margin - before) > slack()
    total("infeasible", "sum", number(block.active & fails))
    steepens = margin - before > 0.15 * margin  # which still moves the boundary between the nodes
    total("unsettled", "sum", number(block.active & select(before <= slack(), fails | will_fail, steepens)))


def _store_value(block: Block, value: Lane, before: Lane, counted: Lane) -> Lane:
    """Returns the lanes that still move."""
    change, damping = value - before, scalar("damping")
    value = select(damping > 0, value - damping * change, value) - scalar("lowering")
    buffer("after").store(block, select(abs(value) < 1e-30, 0, value))  # denormals would halve the speed
    change = select(change == change, change, math.inf)
    total("rise", "max", select(counted, change, -math.inf))
    total("fall", "max", select(counted, -change, -math.inf))
    watched = counted & (value <= scalar("focus"))
    total("motion", "sum", select(watched, floor(minimum(abs(change) * scalar("per unit"), 2.0**22)), 0))
    total("watched", "sum", number(watched))
    return watched & (abs(change) > scalar("calm below"))


class Faults:
    """Where a backup kernel reports its first broken step."""

    def __init__(self, model: Model, kernel: Kernel, xp: Any = np) -> None:
        self._model, self._flag = model, xp.zeros(1, np.int64)
        self._lanes: Array = xp.zeros((1 + len(reported_names(model)), kernel.target.width))
        kernel.bind({"fault flag": self._flag, "fault": self._lanes})

    def take(self) -> dict[str, float] | None:
        """Where it happened, if it has."""
        if not self._flag[0]:
            return None
        self._flag[0] = 0
        point = self._lanes[1:, int(self._lanes[0].argmax())].tolist()
        return dict(zip(reported_names(self._model), point, strict=True))

    def check(self) -> None:
        if point := self.take():
            raise diagnose(self._model, point)


@lru_cache(maxsize=4)
def _compiled(scheme: Scheme, target: Target, kernel_class: Callable[..., Kernel]) -> Kernel:
    kernel = kernel_class(lambda block: _update(scheme, block), target)
    kernel.bind_rest_to_zero()
    kernel.bind({"focus": math.inf, "floor": -math.inf, "sign": 1, "tile": 1 << 62})
    return kernel


def update_kernel(scheme: Scheme, target: Target, kernel_class: Callable[..., Kernel] = Kernel) -> Kernel:
    """A kernel with arguments of its own. Every switch starts off."""
    return _compiled(scheme, target, kernel_class).copy()
