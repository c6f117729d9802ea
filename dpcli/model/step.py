"""One step of a problem as graphs, so that lanes, NumPy, derivatives and exports all share one statement of it.

Everything here is minimised: a reward has changed sign. Graphs use the states, actions and noises by name, `step`,
SLACK, and for a Markov chain `z` a noise `#z` that is its next value.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from dpcli.expr.algebra import by_position
from dpcli.expr.graph import (
    ONE,
    ZERO,
    Node,
    Operand,
    apply,
    clip,
    combine,
    constant,
    element,
    evaluate,
    fold,
    substitute,
    variable,
    where,
)
from dpcli.expr.interval import bounds, is_integer
from dpcli.expr.operations import Array
from dpcli.expr.values import Listing, Vector
from dpcli.model.aggregators import aggregator
from dpcli.model.edges import edge_margin, inside, position_in_list, snapped, wrapped
from dpcli.model.margins import DOUBLE_SLACK, SLACK, margin_of, median, sample_points, worst_of
from dpcli.model.preserves import preserved_by
from dpcli.model.rigour import Rigour
from dpcli.records import record
from dpcli.spec.problem import OUTCOME, Action, Noise, Problem, State, Stop
from dpcli.spec.ranges import HUGE, Ranges, variable_ranges

STEP = variable("step")
POINTS_AT_A_STOP, MOST_AT_A_STOP = 17, 10_000


@record
class Motion:
    """From a state, an action and the noise to where the system lands."""

    moved: tuple[Node, ...]
    """After the dynamics, events and wrapping, before the other edge rules. NaN where a discrete state is missed."""
    next: tuple[Node, ...]
    cost: Node
    discount: Node
    arrives: Node
    """Whether a stop holds at the next state. The run then ends with `arrival_cost`, discounted."""
    arrival_cost: Node
    landing_margin: Node
    """Of the forbidding edges and the constraints on the next state; -1 on arrival."""
    overstep: Node
    """How far the step went past a forbidding edge, as a share of the range. `next` has been put back on the edge."""


class Model:
    def __init__(self, problem: Problem, rigour: Rigour | None = None) -> None:
        self.problem, self.rigour = problem, rigour or Rigour()
        self.samples = sample_points(problem)
        self.noises = (
            *problem.noises,
            *(_chain_noise(state) for state in problem.states if state.transition is not None),
        )
        self.noises = tuple(
            replace(n, parameters={key: self.timed(node) for key, node in n.parameters.items()}) for n in self.noises
        )
        self.noise_names = tuple(noise.name for noise in self.noises)
        is_worst = problem.risk is not None and problem.risk.measure == "worst"
        self.opposed = tuple(n for n in self.noises if n.is_disturbance or (is_worst and n.is_bounded and not n.count))
        """The noises whose worst value is searched for. The others are `averaged`, by the measure of risk."""
        self.averaged = tuple(noise for noise in self.noises if noise not in self.opposed)
        self.preserves = preserved_by(problem)
        self.action_bounds = tuple((self.timed(action.low), self.timed(action.high)) for action in problem.actions)
        self.terminal = self._best_over_actions(self.timed(problem.terminal * problem.sign))
        self.discount = self.timed(problem.discount)

        chosen = (*problem.action_names, *problem.noise_names)
        self.final_margin = self._margin(problem.final)
        self.state_margin = self._margin([c for c in problem.constraints if not c.uses(chosen)])
        self.action_margin = self._margin([c for c in problem.constraints if c.uses(chosen)])
        """Of the constraints that use an action or a noise, before the step."""
        self.quit_margin = self._margin(
            [c for c in problem.constraints if c.uses(problem.action_names) and not c.uses(problem.noise_names)]
        )

        stops = [Stop(self.timed(stop.when), self.timed(stop.value * problem.sign)) for stop in problem.stops]
        forced = [stop for stop in stops if not stop.when.uses(problem.action_names)]
        self.quits = combine("or", [stop.when for stop in stops if stop not in forced], 0)
        """Whether the action ends the run before the step, at `quit_cost`."""
        self.quit_cost = _first_that_holds(stops)
        self.stopped = combine("or", [stop.when for stop in forced], 0)
        """Whether the state alone ends the run, at `stop_cost`."""
        self.stop_cost = self._best_over_actions(
            _first_that_holds(stops[: stops.index(forced[-1]) + 1] if forced else [])
        )
        if problem.horizon is not None and forced:
            at_end = self._best_over_actions(_first_that_holds(forced))
            self.stop_cost = where(apply("eq", STEP, problem.horizon), at_end, self.stop_cost)

    def timed(self, node: Node) -> Node:
        return substitute([node], {"time": STEP * self.problem.dt})[0]

    def _margin(self, conditions: Sequence[Node]) -> Node:
        problem = self.problem
        smooth = problem.names_of("continuous")
        return self.timed(margin_of(conditions, [*smooth, *problem.noise_names], self.samples))

    def _best_over_actions(self, cost: Node) -> Node:
        """Where a stop is certain but what it costs depends on the action, the best action is taken."""
        choices = {
            action.name: self._tried_at_a_stop(action) for action in self.problem.actions if action.name in cost.names
        }
        if math.prod(map(len, choices.values())) > MOST_AT_A_STOP:
            message = f"a stop that the state forces can depend on at most {MOST_AT_A_STOP:,} combinations of actions"
            raise self.problem.refuse(
                f"{self.problem.objective}.stop", f"{message}; list it before those that use actions"
            )
        options = (
            substitute([cost], dict(zip(choices, values, strict=True)))[0] for values in product(*choices.values())
        )
        return combine("min", options, 0)

    def _tried_at_a_stop(self, action: Action) -> Sequence[Operand]:
        low, high = self.timed(action.low), self.timed(action.high)
        if action.values is not None:
            return action.values.tolist()
        if action.kind == "integer":
            least, most = np.clip(self.ranges[action.name], -HUGE, HUGE)
            whole = range(math.ceil(least), math.floor(most) + 1)[: MOST_AT_A_STOP + 1]
            return [clip(value, apply("ceil", low), apply("floor", high)) for value in whole] or [low]
        points = self.problem.grid.get(action.name)
        if points and points.values is not None:
            return [clip(value, low, high) for value in points.values.tolist()]
        count = min(points.count, MOST_AT_A_STOP + 1) if points and points.spacing == "uniform" else POINTS_AT_A_STOP
        return [low + (high - low) * share for share in np.linspace(0, 1, count).tolist()]

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Bounds on every variable inside the table. An unbounded noise counts as merely huge."""
        return variable_ranges(self.problem, at_end=False) | dict.fromkeys(self.problem.noise_names, (-HUGE, HUGE))

    @cached_property
    def sampled_states(self) -> Array:
        """Those of `samples`, one row a variable."""
        return np.array([self.samples[name] for name in self.problem.state_names])

    def step_samples(self, count: int | None = None) -> dict[str, Array | float]:
        """All that a graph of the step needs, at the first `count` of `samples` or at all."""
        own = {name: values[:count] for name, values in self.samples.items()}
        return {**dict.fromkeys(self.noise_names, 0.0), **own, SLACK.data: DOUBLE_SLACK}

    def few_samples(self) -> dict[str, Array | float]:
        """Few enough to be crossed with other trials."""
        return self.step_samples(32)

    @cached_property
    def cost_range(self) -> tuple[float, float]:
        """Bounds on every cost that the file states, and 0."""
        problem = self.problem
        costs = [problem.running, problem.per_step, problem.terminal, *(stop.value for stop in problem.stops)]
        ends = [0.0, *(problem.sign * end for pair in bounds(costs, self.ranges) for end in pair)]
        return min(ends) - (problem.taste_shock or 0), max(ends)

    @cached_property
    def can_fail(self) -> bool:
        """Whether any action can be forbidden. If not, kernels leave margins out."""
        margins = (self.motion.landing_margin, self.action_margin, self.final_margin)
        moving_bounds = any(not end.is_constant for ends in self.action_bounds for end in ends)
        return moving_bounds or any(margin is not constant(-1) for margin in margins) or self.cost_range[1] == np.inf

    @cached_property
    def motion(self) -> Motion:
        return self.motion_over(ONE)

    @cached_property
    def aggregator(self) -> Node | None:
        return aggregator(self.problem, self.motion.cost, self.discount, self.quits)

    @cached_property
    def backed_up(self) -> Motion:
        """The motion whose outcomes a backup combines. What an `aggregator` joins to them afterwards is left out."""
        if not self.aggregator:
            return self.motion
        cost = self.motion.cost
        is_sound = apply("lt", apply("abs", cost), math.inf)
        if self.problem.criterion == "worst-step":
            return replace(self.motion, cost=where(is_sound, self._change_past_the_edges(), cost))
        return replace(self.motion, cost=where(apply("le", cost, 0), 0, math.nan), discount=ONE)

    def _change_past_the_edges(self) -> Node:
        """A table is read at its nearest edge. Beyond it, the worst step is taken to change as the running cost
        does."""
        problem, motion = self.problem, self.motion
        if motion.cost.uses(problem.action_names) or not any("extend" in state.edges for state in problem.states):
            return ZERO
        pairs = zip(problem.states, motion.next, strict=True)
        at_edge = [clip(x, state.low, state.high) if "extend" in state.edges else x for state, x in pairs]
        (beyond,), (within,) = (self._at(state, [motion.cost]) for state in (motion.next, at_edge))
        is_exact = apply("or", motion.arrives, apply("eq", STEP + 1, problem.horizon or 0))
        return where(is_exact, 0, beyond - within)

    @cached_property
    def first_value(self) -> Node | None:
        """Where iteration must begin, if not anywhere: below the least fixed point, or at a positive utility."""
        if not self.aggregator:
            return None
        if self.problem.criterion == "worst-step":
            return self._best_over_actions(self.motion.cost)
        return constant(min(median(evaluate([self.motion.cost], self.samples)[0]), -1e-6))

    @property
    def before_events(self) -> list[Node]:
        """The state that the dynamics alone lead to."""
        return self._advance(ONE)[0]

    def motion_over(self, steps: Node) -> Motion:
        """The motion with the integrator's step lengthened to `steps` times dt. Only 1 is the stated problem."""
        problem = self.problem
        moved, cost = self._advance(steps)
        for event in problem.events:
            when, *values = self._at(moved, [self.timed(node) for node in (event.when, *event.assignments.values())])
            assigned = dict(zip(event.assignments, values, strict=True))
            moved = [
                where(when, wrapped(state, assigned[state.name]), x) if state.name in assigned else x
                for state, x in zip(problem.states, moved, strict=True)
            ]
        moved = [snapped(state, x) for state, x in zip(problem.states, moved, strict=True)]
        landed = [inside(state, x) for state, x in zip(problem.states, moved, strict=True)]
        arrives, arrival_cost = self._at(moved, [self.stopped, self.stop_cost], self._following)
        if self.stopped.uses(state.name for state in problem.states if "clip" in state.edges):
            clipped_into, clipped_cost = self._at(landed, [self.stopped, self.stop_cost], self._following)
            edges = worst_of(edge_margin(state, x) for state, x in zip(problem.states, moved, strict=True))
            arrival_cost = where(arrives, arrival_cost, clipped_cost)
            arrives = apply("or", arrives, apply("and", clipped_into, apply("le", edges, SLACK)))
        discount = self.discount
        if steps is not ONE and discount is not ONE:
            discount, cost = discount**steps, cost * discount ** ((steps - 1) * 0.5)
        margin = self.landing_margin(moved, arrives)
        pairs = zip(problem.states, moved, strict=True)
        edges = worst_of(edge_margin(state, x) for state, x in pairs if state.kind == "continuous")
        overstep = apply("max", edges, 0)
        return Motion(tuple(moved), tuple(landed), cost, discount, arrives, arrival_cost, margin, overstep)

    def landing_margin(self, moved: Sequence[Node], arrives: Node, safe: Sequence[int] = ()) -> Node:
        """The states at the positions `safe` are known to stay in range."""
        pairs = list(zip(self.problem.states, moved, strict=True))
        edges = [edge_margin(state, x) for k, (state, x) in enumerate(pairs) if k not in safe]
        constraints = self._at([inside(state, x) for state, x in pairs], [self.state_margin], self._following)
        return where(arrives, -1, worst_of([*edges, *constraints]))

    @property
    def _following(self) -> Node:
        return STEP + 1 if self.problem.period is None else apply("mod", STEP + 1, self.problem.period)

    def _at(self, state: Sequence[Node], nodes: Sequence[Node], step: Operand = STEP) -> list[Node]:
        return substitute(nodes, {**dict(zip(self.problem.state_names, state, strict=True)), "step": step})

    def _advance(self, steps: Node) -> tuple[list[Node], Node]:
        problem = self.problem
        flowing = [state for state in problem.states if state.name in problem.derivatives]
        rates = [*(problem.derivatives[state.name] for state in flowing), problem.running]
        h, lenient = steps * problem.dt, _past_the_edges(rates, self.ranges) if flowing else rates

        def stage(share: float, slopes: Sequence[Node]) -> list[Node]:
            shifted = {
                s.name: wrapped(s, variable(s.name) + h * share * k) for s, k in zip(flowing, slopes, strict=False)
            }
            return substitute(lenient, shifted | {"time": STEP * problem.dt + h * share})

        changes = [self.timed(rate) for rate in rates]
        if flowing and problem.integrator == "rk4":
            second = stage(0.5, changes)
            third = stage(0.5, second)
            slopes = zip(changes, second, third, stage(1, third), strict=True)
            changes = [h * a if a is b is c is d else h / 6 * (a + d + 2 * (b + c)) for a, b, c, d in slopes]
        elif flowing:
            changes = [h * rate for rate in changes]
        new = {state.name: variable(state.name) + change for state, change in zip(flowing, changes, strict=False)}
        new |= {name: self.timed(node) for name, node in problem.next.items()}
        moved = [wrapped(state, new.get(state.name, variable(f"#{state.name}"))) for state in problem.states]
        cost = changes[-1] + self.timed(problem.per_step)
        if problem.criterion == "worst-step":  # a level, not a rate
            cost = self.timed(problem.running)
        return moved, cost if problem.sign > 0 else -cost


def _past_the_edges(rates: Sequence[Node], ranges: Ranges) -> list[Node]:
    """An inner stage of the integrator can stray out of the ranges. A root or logarithm that is a number everywhere
    inside them then takes the least argument that it has there."""

    def visit(node: Node, args: list[Node]) -> Node:
        fractional = node.op == "pow" and not is_integer(args[1], ())
        least = bounds(node.args[:1], ranges)[0][0] if fractional or node.op in ("sqrt", "log", "log10") else -1
        if least >= 0 and node.args[0].op not in ("abs", "hypot", "exp"):
            args[0] = where(apply("lt", args[0], 0), least, args[0])
        return apply(node.op, *args, data=node.data) if args else node

    return fold(rates, visit)


def _first_that_holds(stops: Sequence[Stop]) -> Node:
    cost = stops[-1].value if stops else ZERO
    for stop in reversed(stops[:-1]):
        cost = where(stop.when, stop.value, cost)
    return cost


def _chain_noise(state: State) -> Noise:
    assert state.values is not None
    outcome, row = variable(OUTCOME), position_in_list(state, variable(state.name))
    if isinstance(matrix := state.transition, Vector):
        probability = by_position(row, [by_position(outcome, list(entries)) for entries in matrix.nodes])
    elif isinstance(matrix, Listing):
        probability = apply("index", *matrix.indices, row, outcome, data=matrix.data)
    else:
        probability = element(matrix, row, outcome)
    parameters = {"value": element(state.values, outcome), "probability": probability}
    return Noise(f"#{state.name}", "listed", parameters, len(state.values))
