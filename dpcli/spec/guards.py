"""Rewriting a problem so that no NaN goes unnoticed inside a condition, for every method alike.

Solvers report a cost or a next state that is not a number. So an expression that hides a NaN becomes NaN itself, and
a constraint, stop or bound that cannot be decided stands aside and makes the cost NaN. Most problems are unchanged.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dpcli.expr.graph import ZERO, Node, apply, combine, where
from dpcli.expr.interval import is_integer
from dpcli.expr.undecided import both, either, spoilt, undecided
from dpcli.spec.problem import Action, Event, Formula, Problem, Stop
from dpcli.spec.ranges import HUGE, variable_ranges


def guarded(problem: Problem) -> Problem:
    chosen = (*problem.action_names, *problem.noise_names)
    of_state = [constraint for constraint in problem.constraints if not constraint.uses(chosen)]
    always, at_last = combine("and", problem.constraints, 1), combine("and", [*of_state, *problem.final], 1)
    conditions = [always, at_last, *problem.constraints, *problem.final, problem.discount]
    conditions += [each.when for each in problem.stops + problem.events]
    conditions += [end for action in problem.actions for end in (action.low, action.high)]
    roots = [apply("not", condition) for condition in conditions] + [formula.node for formula in problem.formulas]
    roots += [ZERO, problem.per_step, problem.terminal, problem.discount, *(stop.value for stop in problem.stops)]
    roots += [node for noise in problem.noises for node in noise.parameters.values()]
    acting, landing = _Guard(problem, roots), _Guard(problem, roots, free=problem.state_names, at_end=True)
    flowing, ending = _Guard(problem, roots, free=problem.derivatives), _Guard(problem, roots, at_end=True)

    step_doubts = [acting.doubt(always)]
    step_doubts += [acting.doubt(stop.when) for stop in problem.stops]
    step_doubts += [acting.doubt(end) for action in problem.actions for end in (action.low, action.high)]
    is_allowed = apply("ne", (problem.running + problem.per_step) * problem.sign, math.inf)
    end_doubts = [ending.doubt(at_last)]
    end_doubts += [ending.doubt(stop.when) for stop in problem.stops if not stop.when.uses(chosen)]
    return replace(
        problem,
        actions=tuple(map(acting.action, problem.actions)),
        noises=tuple(replace(noise, parameters=acting.values(noise.parameters)) for noise in problem.noises),
        next=acting.values(problem.next),
        derivatives=flowing.values(problem.derivatives),
        events=tuple(map(landing.event, problem.events)),
        constraints=tuple((acting if c.uses(chosen) else ending).lenient(c) for c in problem.constraints),
        final=tuple(map(ending.lenient, problem.final)),
        discount=acting.value(problem.discount),
        running=flowing.value(problem.running),
        per_step=spoilt(acting.value(problem.per_step), both(either(*step_doubts), is_allowed)),
        terminal=spoilt(ending.value(problem.terminal), either(*end_doubts) if problem.horizon else ZERO),
        stops=landing.stops(problem.stops),
        formulas=tuple(map(landing.formula, problem.formulas)),
    )


class _Guard:
    """For `roots` that are read with the `free` states anywhere and, with `at_end`, at the horizon too."""

    def __init__(
        self, problem: Problem, roots: Sequence[Node], free: Collection[str] = (), at_end: bool = False
    ) -> None:
        states = {}
        for state in problem.states:
            low, high = (edge == "extend" or (state.name in free and edge != "wrap") for edge in state.edges)
            if state.kind != "listed":  # A next state that misses its list is an error of its own.
                states[state.name] = -HUGE if low else state.low, HUGE if high else state.high
        found = variable_ranges(problem, at_end, states)
        ranges = {name: (max(low, -HUGE), min(high, HUGE)) for name, (low, high) in found.items()}
        whole = problem.whole_names
        whole += [noise.name for noise in problem.noises if noise.count and is_integer(noise.parameters["value"], ())]
        self._undecided = undecided(roots, ranges, [*whole, "step"])

    def doubt(self, node: Node) -> Node:
        """Whether `node` is not a number, or rests on one. Its negation is among the roots."""
        return self._undecided[apply("not", node)]

    def value(self, node: Node) -> Node:
        return spoilt(node, self._undecided[node])

    def values(self, nodes: Mapping[str, Node]) -> dict[str, Node]:
        return {name: self.value(node) for name, node in nodes.items()}

    def lenient(self, condition: Node) -> Node:
        return either(self.doubt(condition), condition)

    def action(self, action: Action) -> Action:
        doubt = either(self.doubt(action.low), self.doubt(action.high))
        return replace(action, low=where(doubt, 0, action.low), high=where(doubt, 0, action.high))

    def event(self, event: Event) -> Event:
        doubt = self.doubt(event.when)
        assignments = {name: spoilt(node, doubt) for name, node in self.values(event.assignments).items()}
        return Event(self.lenient(event.when), assignments)

    def stops(self, stops: tuple[Stop, ...]) -> tuple[Stop, ...]:
        """A stop that cannot be decided does not hold, so that a step past an edge meets that edge's rule."""
        found, earlier = [], ZERO
        for stop in stops:
            doubt = self.doubt(stop.when)
            when = stop.when if doubt is ZERO else apply("and", apply("not", doubt), stop.when)
            found.append(Stop(when, spoilt(self.value(stop.value), earlier)))
            earlier = either(earlier, doubt)
        return tuple(found)

    def formula(self, formula: Formula) -> Formula:
        """A `let` stays as it is, so that it can still be found inside the expressions that use it."""
        return formula if formula.is_let else replace(formula, node=self.value(formula.node))
