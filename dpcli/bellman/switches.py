"""The values of a continuous action at which an expression switches: a threshold, a tier or a table's knot.

The best action often lies exactly there, where no scan or local optimizer lands. A switch that depends on discrete
noise has one such value for each outcome; one that depends on continuous noise is smoothed away.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from dpcli.bellman.action_values import ActionValues, continuous_actions, is_continuous
from dpcli.bellman.crossings import solutions
from dpcli.expr.graph import ZERO, Node, apply, element, ordered, substitute, variable
from dpcli.expr.interval import bounds
from dpcli.expr.operations import JUMPS, KINKS
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import I32
from dpcli.model.edges import inside
from dpcli.model.rigour import SEARCH_GROWTH
from dpcli.model.sampling import as_listed, is_discrete
from dpcli.model.step import Model
from dpcli.model.transition import slack, with_slack
from dpcli.records import record
from dpcli.spec.problem import OUTCOME

MOST_SWITCHES, MOST_VALUES = 12, 64
"""Graphs in a kernel, and values of each at the lowest rigour."""
SIDES = 3
"""At a jump, just below it and just above it."""


@record
class Switch:
    position: int
    """Of the action."""
    value: Node
    """Over the state, the other actions and OUTCOME, which counts up to `count`."""
    count: int
    jumps: bool
    """Whether both its sides must be tried too."""

    @property
    def tries(self) -> int:
        return self.count * (SIDES if self.jumps else 1)


@lru_cache(maxsize=8)
def switches(model: Model, one_step: bool) -> tuple[Switch, ...]:
    """Jumps first. Along a longer segment the state moves on, so only those that are the same at every state count."""
    problem, motion, found = model.problem, model.motion, dict[tuple[int, Node], Switch]()
    if not (model.rigour.reads_expressions and continuous_actions(model)):
        return ()
    roots = [
        motion.cost,
        *(inside(s, x) if "clip" in s.edges else x for s, x in zip(problem.states, motion.moved, strict=True)),
        motion.discount,
        motion.arrives,
        motion.arrival_cost,
        model.quits,
        model.quit_cost,
    ]
    roots += [node for noise in model.noises for node in noise.parameters.values() if OUTCOME not in node.names]
    roots += [
        substitute([noise.parameters["probability"]], {OUTCOME: 0})[0]
        for noise in model.noises
        if noise.distribution == "listed"
    ]
    if problem.horizon:
        roots += substitute([model.terminal], dict(zip(problem.state_names, motion.moved, strict=True)))
    most = MOST_VALUES * SEARCH_GROWTH**model.rigour.search
    for node in ordered(roots):
        for k, action in enumerate(problem.actions):
            if node.op in (*JUMPS, *KINKS) and action.name in node.names and is_continuous(model, action):
                for value, count in _values_at(model, node, action.name, most):
                    # A kink for every outcome is nearly smooth, and the local optimizer follows it.
                    wanted = node.op in JUMPS or not node.uses(model.noise_names) or model.rigour.search > 0
                    jumps = node.op in JUMPS or ((k, value) in found and found[k, value].jumps)
                    if wanted and (one_step or not value.uses(problem.state_names)):
                        found[k, value] = Switch(k, value, count, jumps)
    return tuple(sorted(found.values(), key=lambda each: not each.jumps)[:MOST_SWITCHES])


def _values_at(model: Model, node: Node, name: str, most: int) -> Iterator[tuple[Node, int]]:
    for side, target, count in _equations(model, node, name, most):
        for value in solutions(side, target, name) or []:
            outcome, total, given = variable(OUTCOME), count, dict[str, Node]()
            for noise in (noise for noise in model.noises if noise.name in value.names):
                if not is_discrete(noise):
                    return
                listed = as_listed(model, noise)
                digit = apply("mod", apply("floor", (outcome + 0.5) / total), listed.count)
                given[noise.name], total = (
                    substitute([listed.parameters["value"]], {OUTCOME: digit})[0],
                    total * listed.count,
                )
            if total <= most:
                yield substitute([value], given | {"#knot": apply("mod", outcome, count)})[0], total


def _equations(model: Model, node: Node, name: str, most: int) -> list[tuple[Node, Node, int]]:
    """A side, what it equals at a switch, and over how many values of the variable #knot."""
    first, knot = node.args[0], variable("#knot")
    if node.op == "table":
        return [
            (x, element(axis, knot), len(axis))
            for x, axis in zip(node.args, node.data.axes, strict=True)
            if name in x.names
        ]
    if node.op not in ("floor", "ceil", "round", "mod"):
        return [(first - node.args[1] if len(node.args) == 2 else first, ZERO, 1)]
    side = first / node.args[1] if node.op == "mod" else first + 0.5 * (node.op == "round")
    low, high = bounds([side], model.ranges)[0]
    if high - low < most - 1:
        return [(side, knot + math.ceil(low), math.floor(high) - math.ceil(low) + 1)]
    return [(side, apply("floor", side) + knot, 2)]  # the two beside the best action so far


def propose(
    found: Sequence[Switch],
    attempt: Lane,
    values: Mapping[str, Lane],
    trial: list[Variable],
    allowed: list[ActionValues],
) -> None:
    """Set `trial` to the plan of this try. `values` hold the state and the best actions so far."""
    first = number(0, I32)
    for switch in found:
        own, first = attempt - first, first + parameter(switch.tries, I32)
        with branch((own >= 0) & (attempt < first)):
            outcome = own / SIDES if switch.jumps else own
            at = on_lanes([switch.value], with_slack({**values, OUTCOME: outcome}))[0]
            each = allowed[switch.position]
            if switch.jumps:
                side = own - outcome * SIDES
                room = slack() * (abs(at) + 1e-3 * (each.most - each.least))
                at = at + select(side == 0, 0, select(side == 1, -room, room))
            trial[switch.position].set(each.inside(at))
