"""The values that an action may take at a state, in order or at random."""

from dpcli.bellman.action_spans import ActionSpan, span_to_try
from dpcli.bellman.arguments import Effort
from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.graph import last_at_or_below, on_lanes
from dpcli.jit.lanes import Lane, clamp, floor, maximum, minimum, number, select
from dpcli.jit.memory import constant_buffer, parameter
from dpcli.jit.trace import I32
from dpcli.model.properties import is_bang_bang
from dpcli.model.rigour import SEARCH_GROWTH
from dpcli.model.step import Model
from dpcli.model.transition import slack
from dpcli.spec.problem import Action, Points


def is_even(model: Model, action: Action) -> bool:
    """Whether the action takes evenly spaced values."""
    points = model.problem.grid.get(action.name)
    return action.values is None and (points.spacing == "uniform" if points else action.kind == "integer")


def is_continuous(model: Model, action: Action) -> bool:
    return action.kind == "continuous" and action.name not in model.problem.grid


def continuous_actions(model: Model) -> int:
    return sum(is_continuous(model, action) for action in model.problem.actions)


def keeps_to_ends(model: Model, action: Action) -> bool:
    """Whether the search tries only its ends and its middle."""
    return not model.rigour.search and is_bang_bang(model, action.name)


def polished_actions(model: Model) -> int:
    return sum(is_continuous(model, action) and not keeps_to_ends(model, action) for action in model.problem.actions)


def scanned_at_rigour(model: Model, count: int, pieces: int = 1) -> int:
    """The values that a scan tries of each continuous action, given the `count` at the lowest level."""
    growth = SEARCH_GROWTH ** (model.rigour.search / max(continuous_actions(model) * pieces, 1))
    return round((count - 1) * growth) + 1


class ActionValues:
    """The values that one action may take at a block's states. A continuous one is scanned over its `span`, by default
    the one that `action_spans` finds."""

    def __init__(self, model: Model, position: int, values: dict[str, Lane], span: ActionSpan | None = None) -> None:
        self.action = action = model.problem.actions[position]
        self.points: Points | None = model.problem.grid.get(action.name)
        self.continuous, self.is_even = is_continuous(model, action), is_even(model, action)
        self.is_polished = self.continuous and not keeps_to_ends(model, action)
        self.low, self.high = on_lanes(model.action_bounds[position], values)
        self.listed: Array | None = action.values
        self.empty = ~(self.low <= self.high + slack() * abs(self.high))
        if action.kind == "integer":
            self.low, self.high = -floor(1e-6 - self.low), floor(self.high + 1e-6)
            self.empty = ~(self.low <= self.high)
        self.first, self.pinned = number(0, I32), list[Lane]()
        if self.continuous:
            self.count = Effort.scan
        elif self.points and self.points.values is not None:
            self._between_bounds(self.points.values)
        elif self.points:
            self.count = parameter(self.points.count, I32)
        elif self.listed is not None:
            self.count = parameter(len(self.listed), I32)
        else:
            self.count = clamp(self.high - self.low + 1, 1, 2**30).to(I32)
        self.high = maximum(self.high, self.low)
        self.span = span or span_to_try(model, position) if self.continuous else ActionSpan(action.low, action.high)
        self.least, self.most = self.low, self.high
        if self.continuous:
            self.least, most = on_lanes([self.span.least, self.span.most], values)
            self.most = maximum(most, self.least)

    def _between_bounds(self, listed: Array) -> None:
        self.listed, points, size = listed, constant_buffer(listed), parameter(len(listed), I32)
        low, high = self.low - slack() * abs(self.low), self.high + slack() * abs(self.high)
        first, last = last_at_or_below(points, size, low), last_at_or_below(points, size, high)
        first = select(points[first] < low, first + 1, first)
        self.empty = self.empty | (first > last) | (points[last] > high)
        self.first, self.count = minimum(first, last), maximum(last - first + 1, 1)

    def pin(self, value: Lane) -> None:
        """Leave it this one value."""
        self.pinned, self.count, self.is_even = [value], number(1, I32), False

    def position(self, value: Lane) -> Lane:
        """Among evenly spaced values."""
        return (value - self.low) / (self.high - self.low) * number(self.count - 1)

    def window(self, kept: Lane) -> tuple[Lane, Lane]:
        """The first position that a scan tries, and how many."""
        if not self.is_even:
            return number(0, I32), self.count
        near = Effort.near
        count = select(near > 0, minimum(2 * near + 1, self.count), self.count)
        return clamp(self.position(kept) + (0.5 - number(near)), 0, number(self.count - count)).to(I32), count

    def at(self, digit: Lane) -> Lane:
        if self.pinned:
            return self.pinned[0]
        if self.listed is not None:
            return constant_buffer(self.listed)[self.first + digit]
        if self.action.kind == "integer" and not self.points:
            return self.low + number(digit)
        if self.points and self.action.low.is_constant and self.action.high.is_constant:
            value = constant_buffer(self.points.between(self.action.low.data, self.action.high.data))[digit]
        else:
            share = select(self.count > 1, number(digit) / number(self.count - 1), 0.5 * self.continuous)
            if self.points and self.points.spacing == "power":
                share = maths.fixed_power(share, self.points.power)
            value = self.least * (1 - share) + self.most * share
            if self.points and self.points.spacing == "log":
                value = self.low * maths.power(self.high / self.low, share)
        if self.continuous:  # doing nothing is often special, so the inner point nearest to 0 is moved there
            last = number(self.count - 1)
            nearest = clamp(maths.rint(self.least * last / (self.least - self.most)), 1, last - 1)
            if self.span.guessed:
                value = select(share == 0, self.low, select(share == 1, self.high, value))
            return select((self.least < 0) & (self.most > 0) & (number(digit) == nearest) & (last != 1), 0, value)
        return maths.rint(value) if self.action.kind == "integer" else value

    def inside(self, value: Lane) -> Lane:
        if self.pinned:
            return self.pinned[0]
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
