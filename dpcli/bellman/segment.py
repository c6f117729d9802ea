"""The cost Q of a plan at a state: follow it for a segment of steps, then read the table, and average over noise.

    Q = E[ sum over legs j < L of w_j c_j  +  w_L V(x_L) ],   w_0 = 1,  w_(j+1) = w_j * discount_j

Its margin is the worst along the segment and at its end, over every binding outcome. A segment's length is

- "step": one step, the textbook backup;
- "fixed": `longest` steps;
- "cell": until the end no longer depends on the start's node (Larson), at most `longest`;
- "ladder": the best of `shortest`, twice that, ... `longest`, along one rollout. Beside a goal the interpolated
  value is below what any action can get, so a policy would put off arriving for ever. When the policy decides, a
  segment that really arrives therefore has a bonus of less than one step's cost.

Every one of them is a policy that the real system could follow, so each converges to the same answer.

An `opponent`, a measure of `risk` and an aggregator take the place of the mean and the sum, in segments of one step.
"""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Literal, Protocol

from dpcli.bellman.arguments import Clock, Legs, Reading
from dpcli.bellman.expectation import Expectation, Product
from dpcli.bellman.faults import report_fault
from dpcli.bellman.opponent import best_reply, reply_search
from dpcli.bellman.ranking import Best, QValue
from dpcli.bellman.risk import measure_of
from dpcli.expr.graph import ZERO
from dpcli.jit.flow import Variable, branch, loop, repeat
from dpcli.jit.graph import on_lanes, read_early
from dpcli.jit.lanes import Lane, is_finite, maximum, minimum, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import BOOL, I32
from dpcli.model.aggregators import LATER
from dpcli.model.edges import position_in_list
from dpcli.model.step import Model, Motion
from dpcli.model.transition import Transition, slack, transition, with_slack
from dpcli.records import record

MOST_OVERSTEP = 0.25
SHORT_WEIGHT = 1e-4
STRIDE = "#stride"
"""The variable for how many of the problem's steps one leg covers, where a motion has been lengthened."""


class Continuation(Protocol):
    """The continuation value: a value function as the backup reads it."""

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        """The value and the margin at the end of a segment."""

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        """Whether the value at `point` no longer depends on that at `start`. Only the "cell" rule asks."""


@record
class Segment:
    model: Model
    motion: Motion
    expectation: Expectation = field(default_factory=Product)
    length: Literal["step", "fixed", "cell", "ladder"] = "step"
    pieces: int = 1
    """A plan holds this many actions, each for an equal part of `longest`."""
    may_idle: bool = False
    """Whether staying put at no cost is worth exactly 0. Without a discount, value iteration cannot find that out."""

    @property
    def reads(self) -> int:
        """Of the continuation value, in one Q."""
        return self.expectation.rows * reply_search(self.model).tries

    def read_early(self, values: dict[str, Lane]) -> None:
        """Ahead of a loop over whatever `values` lack."""
        if self.length == "step":
            motion, states = self.motion, self.model.problem.states
            listed = [position_in_list(s, x) for s, x in zip(states, motion.next, strict=True) if s.kind == "listed"]
            graphs = [motion.cost, motion.discount, motion.landing_margin, self.model.action_margin, *motion.next]
            read_early(graphs + listed, with_slack(values))

    @property
    def tie_discount(self) -> float:
        """Where a reward lies ahead and waiting is free, never going there ties with going. A discount far too slight
        to show in the values breaks that tie."""
        free = self.may_idle and self.length == "ladder" and self.motion.cost is ZERO
        return 1 - 1e-6 * (free and self.model.cost_range[0] < 0)


def q_value(
    segment: Segment,
    continuation: Continuation,
    start: dict[str, Lane],
    plan: list[Lane],
    length: Lane,
    checked: Lane,
    note_reply: Callable[[list[Lane]], None] = lambda _: None,
) -> tuple[QValue, Lane]:
    """Q, and the least margin met on the way. `start` holds the state, `step` and STRIDE. A positive `length` fixes a
    ladder's. A step that is not a number is reported in the lanes that are `checked`."""
    model = segment.model
    values = start | dict(zip(model.problem.action_names, plan, strict=False))

    def under(reply: dict[str, Lane]) -> tuple[QValue, Lane]:
        return over_noise(segment, continuation, start | reply, plan, length, checked)

    if model.opposed:
        found, reply = best_reply(model, values, lambda each: under(each)[0])
        safest = found.margin
        note_reply(reply)
    else:
        found, safest = under({})
    return joined(model, values, found) if joins_each_plan(model) else found, safest


def joins_each_plan(model: Model) -> bool:
    """If not, an aggregator is applied after the search, where it cannot make the plans tie."""
    return model.aggregator is not None and model.aggregator.uses(model.problem.action_names)


def joined(model: Model, values: dict[str, Lane], later: QValue) -> QValue:
    if model.aggregator is None:
        return later
    value = number(on_lanes([model.aggregator], with_slack(values | {LATER.data: later.value}))[0])
    return replace(later, value=select(is_finite(value), value, 0))


def over_noise(
    segment: Segment, continuation: Continuation, start: dict[str, Lane], plan: list[Lane], length: Lane, checked: Lane
) -> tuple[QValue, Lane]:
    expectation = segment.expectation
    if expectation == Product():
        return _Path(segment, continuation, start, plan, checked, number(0, I32)).follow(length)
    mass, margin, still = Variable(0), Variable(-1), Variable(True, BOOL)
    measure = measure_of(segment.model.problem.risk if expectation.rows > 1 else None, expectation.rows)
    values = start | dict(zip(segment.model.problem.action_names, plan, strict=False))
    segment.read_early(values)
    with loop(parameter(expectation.rows, I32)) as row:
        path = _Path(segment, continuation, start, plan, checked, row)
        ahead, _ = path.follow(length)
        measure.add(row, path.weight.get(), ahead.value)
        mass.add(path.weight.get())
        still.set(still.get() & (path.still.get() | (path.weight.get() == 0)))
        margin.set(maximum(ahead.margin, margin.get()), where=path.binding.get())
    worst = margin.get() if segment.model.can_fail else number(-1)
    unsound = ~(abs(mass.get() - 1) < 2e-3)
    if segment.model.can_fail:
        worst = select(unsound, 1, worst)
        checked = checked & (on_lanes([segment.model.quit_margin], with_slack(values))[0] <= slack())
    report_fault(segment.model, values | dict.fromkeys(segment.model.noise_names, number(0)), unsound & checked)
    value = select(unsound | still.get() if segment.may_idle else unsound, 0, measure.result(mass.get()))
    return QValue(value, worst, number(1)), worst


class _Path:
    """One row of the expectation, followed along the segment."""

    def __init__(
        self,
        segment: Segment,
        continuation: Continuation,
        start: dict[str, Lane],
        plan: list[Lane],
        checked: Lane,
        row: Lane,
    ) -> None:
        self.segment, self.continuation, self.start, self.plan, self.checked, self.row = (
            segment,
            continuation,
            start,
            plan,
            checked,
            row,
        )
        self.names = segment.model.problem.state_names
        self.weight, self.binding, self.still = Variable(1), Variable(True, BOOL), Variable(False, BOOL)
        self.overstep = Variable(0)

    def follow(self, length: Lane) -> tuple[QValue, Lane]:
        origin = [self.start[name] for name in self.names]
        if self.segment.length == "step":
            taken = self._leg(origin, number(0, I32), self.checked)
            ahead = self._close(taken.next, taken.cost, taken.discount, taken.margin, taken.ends, number(1))
            return ahead, ahead.margin

        state = [Variable(x) for x in origin]
        cost, weight, margin, legs = Variable(0), Variable(1), Variable(-1), Variable(0)
        ended, going, best, safest = Variable(False, BOOL), Variable(True, BOOL), Best(), Variable(1)
        leg, longest, ladder = Variable(0, I32, varying=False), Legs.longest, self.segment.length == "ladder"
        rung = Variable(longest, varying=False)
        if ladder:
            with branch(length <= 0):
                rung.set(Legs.shortest)
        with repeat() as climb_on:
            fresh = going.get()
            with repeat() as step_on:
                go = going.get()
                taken = self._leg(
                    [x.get() for x in state], leg.get(), self.checked & go & (margin.get() <= slack()), go
                )
                for x, following in zip(state, taken.next, strict=True):
                    x.set(following, where=go & ~taken.ends)
                cost.set(cost.get() + weight.get() * taken.cost, where=go)
                weight.set(weight.get() * taken.discount * self.segment.tie_discount, where=go)
                margin.set(maximum(margin.get(), taken.margin), where=go)
                ended.set(taken.ends, where=go)
                legs.add(number(go))
                leg.add(1)
                go = go & ~taken.ends & ~((length > 0) & (legs.get() >= length)) if ladder else go & ~taken.ends
                if self.segment.length == "cell":
                    go = go & ~self.continuation.left(origin, taken.next) & (taken.overstep <= slack())
                going.set(go)
                step_on(go & (leg.get() < rung.get()))
            ahead = self._close(
                [x.get() for x in state], cost.get(), weight.get(), margin.get(), ended.get(), legs.get()
            )
            if not ladder:
                climb_on(number(False, BOOL))
            best.offer(replace(ahead, value=ahead.value - select(ended.get(), Legs.arrival_bonus, 0)), fresh)
            safest.set(minimum(ahead.margin, safest.get()), where=fresh)
            going.set(going.get() & (margin.get() <= slack()))
            rung.set(minimum(rung.get() * 2, longest))
            climb_on(going.get() & (leg.get() < longest))
        if not ladder:
            return ahead, ahead.margin
        found = best.get()
        return (
            (found, safest.get())
            if self.segment.model.can_fail
            else (QValue(found.value, number(-1), found.length), number(-1))
        )

    def _leg(self, state: list[Lane], leg: Lane, checked: Lane, going: Lane | bool = True) -> Transition:
        segment, problem = self.segment, self.segment.model.problem
        values = self.start | dict(zip(self.names, state, strict=True)) | {"step": self.start["step"] + number(leg)}
        piece = leg * segment.pieces / Legs.longest if segment.pieces > 1 else leg
        for k, name in enumerate(problem.action_names):
            values[name] = self.plan[k]
            for later in range(1, segment.pieces):
                values[name] = select(piece >= later, self.plan[later * len(problem.actions) + k], values[name])
        row = segment.expectation.row(self.row, leg, values)
        self.weight.set(row.weight)
        self.binding.set(self.binding.get() & row.binding)
        values |= row.noises
        taken = transition(segment.model, segment.motion, values, bounded=segment.length != "step")
        self.overstep.add(select(going, taken.overstep, 0))
        report_fault(
            segment.model, values, (taken.broken & ((row.weight > 0) | row.binding) | (row.weight < 0)) & checked
        )
        return taken

    def _close(self, point: list[Lane], cost: Lane, weight: Lane, margin: Lane, ended: Lane, legs: Lane) -> QValue:
        value, later = self.continuation.read(point)
        if self.segment.may_idle:
            still = (cost == 0) & ~ended
            for name, x in zip(self.names, point, strict=True):
                still = still & (x == self.start[name])
            self.still.set(still)
            value = value if self.segment.model.noises else select(still, 0, value)
        if self.segment.model.can_fail:
            # Falling short of the back-off must never outweigh a real violation.
            short = select(Clock.at_horizon | (later <= -1), later, later + Reading.back_off)
            later = maximum(later, minimum(short, SHORT_WEIGHT * short))
        # What was cut off at an edge is added back. Margins would else be flat outside the feasible set, and
        # interpolation would enlarge it.
        later = select(
            self.overstep.get() > slack(), minimum(maximum(later, 0) + self.overstep.get(), MOST_OVERSTEP), later
        )
        worst = select(ended, margin, maximum(margin, later)) if self.segment.model.can_fail else number(-1)
        return QValue(select(ended, cost, cost + weight * value), worst, legs)
