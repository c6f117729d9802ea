"""Minimising Q over plans at one state. One compiled loop tries, in order, as many as its arguments ask of:

1. the plan that the state already has, which wins ties;
2. a scan: every listed, integer or gridded action, and `scan` evenly spaced values of each continuous one;
3. `draws` random plans, uniform over the bounds or, with probability `local`, near the best so far;
4. `polish` rounds of a local optimizer on each continuous action in turn. A round tries a step either way, then the
   vertex of the parabola through the three costs, or the point where the margin reaches zero or is least.

So value iteration, policy evaluation, random action search and a policy's own decisions are one kernel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dpcli.bellman.action_spans import Span, span_to_try
from dpcli.bellman.segment import Best, Outlook
from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import last_at_or_below, on_lanes
from dpcli.jit.lanes import Lane, across, clamp, floor, maximum, minimum, number, select
from dpcli.jit.memory import constant_buffer, scalar
from dpcli.jit.trace import BOOL, I32
from dpcli.model.step import Model
from dpcli.model.transition import slack
from dpcli.spec.problem import Action, Points
from dpcli.tables.grid import spaced


@dataclass(frozen=True)
class Effort:
    keep: bool = False
    scan: int = 0
    draws: int = 0
    local: float = 0.0
    polish: int = 0
    reach: float = 0.0
    """The optimizer's first step as a share of the action's range; by default half the scan's spacing."""
    near: int = 0
    """If positive, the scan of an evenly spaced action keeps to this many values either side of the kept one."""

    def arguments(self) -> dict[str, Any]:
        reach = self.reach or 0.5 / max(self.scan - 1, 1)
        return {name: getattr(self, name) for name in ("keep", "scan", "near", "draws", "local", "polish")} | {
            "reach": reach
        }


def is_even(model: Model, action: Action) -> bool:
    """Whether the action takes evenly spaced values."""
    points = model.problem.grid.get(action.name)
    return action.values is None and (points.spacing == "uniform" if points else action.kind == "integer")


def is_continuous(model: Model, action: Action) -> bool:
    return action.kind == "continuous" and action.name not in model.problem.grid


class Choices:
    """The values that one action may take at a block's states."""

    def __init__(self, model: Model, position: int, values: dict[str, Lane]) -> None:
        self.action = action = model.problem.actions[position]
        self.points: Points | None = model.problem.grid.get(action.name)
        self.continuous, self.is_even = is_continuous(model, action), is_even(model, action)
        self.low, self.high = on_lanes(model.action_bounds[position], values)
        self.listed: Array | None = action.values
        self.empty = ~(self.low <= self.high + slack() * abs(self.high))
        if action.kind == "integer":
            self.low, self.high = -floor(1e-6 - self.low), floor(self.high + 1e-6)
            self.empty = ~(self.low <= self.high)
        self.first = number(0, I32)
        if self.continuous:
            self.count = scalar("scan", I32)
        elif self.points and self.points.values is not None:
            self._between_bounds(self.points.values)
        elif self.points:
            self.count = number(self.points.count, I32)
        elif self.listed is not None:
            self.count = number(len(self.listed), I32)
        else:
            self.count = clamp(self.high - self.low + 1, 1, 2**30).to(I32)
        self.high = maximum(self.high, self.low)
        self.span = span_to_try(model, position) if self.continuous else Span(action.low, action.high)
        self.least, self.most = self.low, self.high
        if self.continuous:
            self.least, most = on_lanes([self.span.least, self.span.most], values)
            self.most = maximum(most, self.least)

    def _between_bounds(self, listed: Array) -> None:
        self.listed, points, size = listed, constant_buffer(listed), number(len(listed), I32)
        low, high = self.low - slack() * abs(self.low), self.high + slack() * abs(self.high)
        first, last = last_at_or_below(points, size, low), last_at_or_below(points, size, high)
        first = select(points[first] < low, first + 1, first)
        self.empty = self.empty | (first > last) | (points[last] > high)
        self.first, self.count = minimum(first, last), maximum(last - first + 1, 1)

    def position(self, value: Lane) -> Lane:
        """Among evenly spaced values."""
        return (value - self.low) / (self.high - self.low) * number(self.count - 1)

    def window(self, kept: Lane) -> tuple[Lane, Lane]:
        """The first position that a scan tries, and how many."""
        if not self.is_even:
            return number(0, I32), self.count
        near = scalar("near", I32)
        count = select(near > 0, minimum(2 * near + 1, self.count), self.count)
        return clamp(self.position(kept) + (0.5 - number(near)), 0, number(self.count - count)).to(I32), count

    def at(self, digit: Lane) -> Lane:
        if self.listed is not None:
            return constant_buffer(self.listed)[self.first + digit]
        if self.action.kind == "integer" and not self.points:
            return self.low + number(digit)
        if self.points and self.action.low.is_constant and self.action.high.is_constant:
            value = constant_buffer(spaced(self.points, self.action.low.data, self.action.high.data))[digit]
        else:
            share = select(self.count > 1, number(digit) / number(self.count - 1), 0.5 * self.continuous)
            if self.points and self.points.spacing == "power":
                share = maths.power(share, number(self.points.power))
            value = self.least * (1 - share) + self.most * share
            if self.points and self.points.spacing == "log":
                value = self.low * maths.power(self.high / self.low, share)
        if self.continuous:  # doing nothing is often special, so the inner point nearest to 0 is moved there
            last = number(self.count - 1)
            nearest = clamp(maths.rint(self.least * last / (self.least - self.most)), 1, last - 1)
            if self.span.guessed:
                value = select(share == 0, self.low, select(share == 1, self.high, value))
            return select((self.least < 0) & (self.most > 0) & (number(digit) == nearest), 0, value)
        return maths.rint(value) if self.action.kind == "integer" else value

    def inside(self, value: Lane) -> Lane:
        if self.action.kind == "listed":
            return value
        return clamp(maths.rint(value) if self.action.kind == "integer" else value, self.low, self.high)

    def drawn(self, uniform: Lane, near: Lane, local: Lane, radius: Lane) -> Lane:
        width = self.most - self.least
        if self.continuous:
            return self.inside(select(local, near + width * radius * (2 * uniform - 1), self.least + width * uniform))
        count, share = number(self.count), uniform
        if self.is_even:
            nearby = (self.position(near) + 0.5 + (radius * count + 1.5) * (2 * uniform - 1)) / count
            share = select(local, nearby, uniform)
        return self.at(clamp(share * count, 0, count - 1).to(I32))


@dataclass(frozen=True)
class Found:
    outlook: Outlook
    plan: list[Lane]
    safest: Lane
    """The least margin of any plan that was tried."""


Judge = Callable[[list[Lane], Lane], tuple[Outlook, Lane]]
"""A plan and its segment's length (0: still to be chosen) to its outlook and the least margin on its way."""


def search(choices: list[Choices], judge: Judge, kept: list[Lane], kept_length: Lane, key: Lane | None) -> Found:
    """`key` seeds the random plans; None leaves their code out."""
    keep, scanning = scalar("keep", I32), scalar("scan", I32) > 0
    windows = [each.window(value) for each, value in zip(choices, kept, strict=True)]
    combinations = across("smax", math.prod((count for _, count in windows), start=number(1, I32)))
    smooth = [k for k, each in enumerate(choices) if each.continuous]
    scanned = keep + select(scanning, combinations, 0)
    drawn = scanned + scalar("draws", I32) if key is not None else scanned
    tries = drawn + scalar("polish", I32) * (3 * len(smooth))

    best, safest = Best(), Variable(math.inf)
    plan = [Variable(each.inside(value)) for each, value in zip(choices, kept, strict=True)]
    trial = [Variable(value.get()) for value in plan]
    digits = [Variable(0, I32, any(each.count.varying for each in choices)) for _ in choices]
    polisher = _Polisher(choices, smooth) if smooth else None
    with loop(tries) as attempt:
        with branch((attempt >= keep) & (attempt < scanned)):
            carry = number(1, I32)
            for each, value, digit, (first, count) in reversed(list(zip(choices, trial, digits, windows, strict=True))):
                place = Variable(each.at(digit.get()))
                if each.is_even:  # a full scan reads one value for the whole block
                    with branch(scalar("near", I32) > 0):
                        place.set(each.at(first + digit.get()))
                value.set(place.get())
                following = digit.get() + carry
                carry = (following >= count).to(I32)
                digit.set(select(following >= count, 0, following))
        if key is not None:
            with branch((attempt >= scanned) & (attempt < drawn)):
                _draw(choices, trial, plan, key, attempt - scanned)
        if polisher:
            with branch(attempt >= drawn):
                polisher.propose(attempt - drawn, trial, plan, best.get())
        tried = [value.get() for value in trial]
        ahead, least_margin = judge(tried, select(attempt < keep, kept_length, 0))
        # Margins should not jitter with the costs, so a plan that was tried for its cost counts only if it must.
        safest.set(minimum(least_margin, safest.get()), where=(attempt < scanned) | (safest.get() > slack()))
        wins = best.offer(ahead)
        for value, new in zip(plan, tried, strict=True):
            value.set(new, where=wins)
        if polisher:
            with branch(attempt >= drawn):
                polisher.observe(attempt - drawn, ahead)
    empty = number(False, BOOL)
    for each in choices:
        empty = empty | each.empty
    found = best.get()
    margin = select(empty, 1, found.margin)
    return Found(
        Outlook(found.value, margin, found.length), [value.get() for value in plan], select(empty, 1, safest.get())
    )


def _draw(choices: list[Choices], trial: list[Variable], plan: list[Variable], key: Lane, count: Lane) -> None:
    stream = count * (len(choices) + 1)
    pick, share = maths.uniform(key, stream), scalar("local")
    local = pick < share
    fraction = pick * (1 / maximum(share, 1e-9))
    radius = 0.003 + 0.25 * fraction * fraction * fraction  # many scales at once, so that none needs tuning
    for k, (each, value, near) in enumerate(zip(choices, trial, plan, strict=True), 1):
        value.set(each.drawn(maths.uniform(key, stream + k), near.get(), local, radius))


class _Polisher:
    def __init__(self, choices: list[Choices], smooth: list[int]) -> None:
        self.choices, self.smooth = choices, smooth
        self.steps = {k: Variable(scalar("reach") * (choices[k].most - choices[k].least)) for k in smooth}
        self.places, self.values, self.margins = ([Variable(0) for _ in range(3)] for _ in range(3))

    def propose(self, count: Lane, trial: list[Variable], plan: list[Variable], best: Outlook) -> None:
        visit = count / 3
        phase, turn = count - visit * 3, visit - visit / len(self.smooth) * len(self.smooth)

        def current(lanes: dict[int, Lane]) -> Lane:
            picked = lanes[self.smooth[0]]
            for position, k in enumerate(self.smooth[1:], 1):
                picked = select(turn == position, lanes[k], picked)
            return picked

        low, high = (current({k: getattr(self.choices[k], end) for k in self.smooth}) for end in ("low", "high"))
        step, now = (current({k: source[k].get() for k in self.smooth}) for source in (self.steps, plan))
        place, next_step = Variable(0), Variable(step)
        with branch(phase == 0):
            for slot, value in zip(
                (self.places, self.values, self.margins), (now, best.value, best.margin), strict=True
            ):
                slot[0].set(value)
            # At a bound both probes go inward, so that there are still three distinct points.
            self.places[1].set(clamp(select(now > low, now - step, now + 0.5 * step), low, high))
            self.places[2].set(clamp(select(now < high, now + step, now - 0.5 * step), low, high))
            place.set(self.places[1].get())
        with branch(phase == 1):
            place.set(self.places[2].get())
        with branch(phase == 2):
            centre = self.places[0].get()
            place.set(clamp(self._leap(now, step), maximum(low, centre - 3 * step), minimum(high, centre + 3 * step)))
            next_step.set(step * select(now == centre, 0.3, 0.6))
        for k, action in enumerate(trial):
            mine = turn == self.smooth.index(k) if k in self.smooth else False
            action.set(select(mine, place.get(), plan[k].get()))
            if k in self.smooth:
                self.steps[k].set(next_step.get(), where=mine)

    def observe(self, count: Lane, ahead: Outlook) -> None:
        phase = count - count / 3 * 3
        for slot in (1, 2):
            self.values[slot].set(ahead.value, where=phase == slot - 1)
            self.margins[slot].set(ahead.margin, where=phase == slot - 1)

    def _leap(self, best: Lane, step: Lane) -> Lane:
        (x, a, b), (q, qa, qb), (m, ma, mb) = ([v.get() for v in s] for s in (self.places, self.values, self.margins))
        slope_a, slope_b = (qa - q) / (a - x), (qb - q) / (b - x)
        curvature = (slope_b - slope_a) / (b - a)
        downhill = select(qa < qb, a + (a - x), b + (b - x))
        vertex = select(curvature > 0, 0.5 * (x + a - slope_a / curvature), downhill)
        # Beside a constraint, stop where the margin, taken as a straight line from the best point, reaches zero.
        own = select(best == x, m, select(best == a, ma, mb))
        bad, bad_margin = select(ma > mb, a, b), maximum(ma, mb)
        bad, bad_margin = select(m > slack(), x, bad), select(m > slack(), m, bad_margin)
        edge = best + (bad - best) * select(bad_margin < 1, own / (own - bad_margin), 0.5)
        blocked = (bad_margin > slack()) & (((vertex - edge) * (bad - best) > 0) | (bad_margin >= 1))
        # With nothing feasible yet, aim at the bottom of the V through the three margins.
        trough = x + select(ma > mb, b - x, a - x) * (0.5 * abs(ma - mb) / (maximum(ma, mb) - m))
        leap = select(own > slack(), trough, select(blocked, edge, vertex))
        return select(leap == leap, leap, x + 0.25 * step)
