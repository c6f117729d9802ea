"""Low ends of ranges beside which the value changes on ever finer scales, as in cake eating or an epidemic."""

from collections.abc import Mapping
from functools import lru_cache, reduce
from operator import or_

import numpy as np

from dpcli.bellman.action_spans import span_to_try
from dpcli.expr.graph import Node, evaluate
from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.lanes import Lane, maximum, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import ACTIVE, BOOL, F32
from dpcli.model.step import Model
from dpcli.model.transition import slack
from dpcli.spec.problem import State

NEAR_THE_END = 0.05


@lru_cache(maxsize=8)
def singular(model: Model) -> dict[State, float]:
    """The states at whose low end every action costs infinitely much, though just inside it some do not. With each,
    the power p for which that cost grows as distance^-p; 0 for a logarithm."""
    found = {}
    for state in _with_ends(model) if model.cost_range[1] == np.inf else ():
        at, *inside = (_beside(model, state, share, model.motion.cost) for share in (0, 1e-8, 1e-7, 1e-6))
        costs = np.array([each[len(each) // 2] for each in inside])
        falls = -np.diff(costs[:, (at == np.inf).all(axis=0) & np.isfinite(costs).all(axis=0)], axis=0)
        if (steep := (falls > 0).all(axis=0)).any():
            found[state] = float(np.clip(np.log10(falls[0, steep] / falls[1, steep]).max(), 0, 8))
    return found


@lru_cache(maxsize=8)
def sticky(model: Model) -> tuple[State, ...]:
    """The states that never leave their low end, and start near it."""
    problem, found = model.problem, []
    for state in _with_ends(model):
        position = problem.states.index(state)
        shares, moved = (problem.starts[:, position] - state.low) / (state.high - state.low), model.motion.moved
        near = ((shares > 0) & (shares < NEAR_THE_END)).any() and moved[position].op != "var"
        if near and (_beside(model, state, 0, moved[position]) == state.low).all():
            found.append(state)
    return tuple(found)


def _with_ends(model: Model) -> list[State]:
    return [state for state in model.problem.states if state.kind == "continuous" and not state.wraps]


def _beside(model: Model, state: State, share: float, graph: Node) -> Array:
    """`graph` at sampled states this share of the range above the end, under low, middling and high actions."""
    values = model.few_samples() | {state.name: state.low + share * (state.high - state.low)}
    for position, action in enumerate(model.problem.actions):
        if action.kind == "continuous":
            span = span_to_try(model, position)
            least, most = evaluate([span.least, span.most], values)
            values[action.name] = least + np.array([[0], [0.5], [1]]) * (most - least)
    return np.atleast_2d(evaluate([graph], values)[0])


def on_a_singular_end(model: Model, state: Mapping[str, Lane]) -> Lane:
    return reduce(or_, (state[each.name] <= parameter(each.low) for each in singular(model)), number(False, BOOL))


def barely_failing() -> float:
    """The margin of a node on a singular end. Interpolating a greater one would make states inside the range fail."""
    return slack() * (1.001 if ACTIVE.get().target.real == F32 else 1 + 1e-14)


def steepened(share: Lane, position: Lane, power: float) -> Lane:
    """The share across the cell beside a singular end that turns a linear reading into A + B x^-power. `position` is
    x, in cells from the end. It presumes that the end's entry continues the line through the next two nodes."""
    power = max(power, 0.01)
    position = maximum(position, parameter(10 ** (-20 / max(power, 1))))
    steep = 1 - (maths.exp(parameter(-power) * maths.log(position)) - 1) * parameter(1 / (1 - 2**-power))
    return select(position < 1, steep, share)
