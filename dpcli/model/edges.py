"""A state's edge rules and its discrete values, as graphs of where a step has put it."""

from functools import lru_cache

import numpy as np

from dpcli.expr.graph import Node, apply, clip, combine, constant, element, rank, substitute, variable, where
from dpcli.model.margins import SLACK, bounded
from dpcli.spec.problem import State


def wrapped(state: State, x: Node) -> Node:
    if not state.wraps:
        return x
    if state.kind == "integer":
        return apply("wrap", x, state.low - 0.5, state.high + 0.5)
    return apply("wrap", x, state.low, state.high)


def position_in_list(state: State, x: Node) -> Node:
    """The position, in file order, of the listed value nearest to x."""
    return substitute([_position(state)], {state.name: x})[0]


@lru_cache(maxsize=64)
def _position(state: State) -> Node:
    """One graph a state, so that a kernel searches its list only once."""
    assert state.values is not None
    x, order, gaps = variable(state.name), np.argsort(state.values), np.diff(state.values)
    if not len(gaps) or np.ptp(gaps) <= 1e-12 * abs(gaps[0]):
        return clip(apply("round", (x - state.values[0]) * (1 / gaps[0] if len(gaps) else 1)), 0, len(gaps))
    position = apply("round", rank(x, state.values[order]))
    return position if np.all(np.diff(order) > 0) else element(order, position)


def snapped(state: State, x: Node) -> Node:
    """x on the nearest value that a discrete state can take, or NaN if it misses by more than rounding."""
    if state.kind == "continuous" or state.transition is not None or x is variable(state.name):
        return x
    if state.values is None:
        nearest, scale = apply("round", x), 1.0
    else:
        nearest, scale = element(state.values, position_in_list(state, x)), max(abs(state.low), abs(state.high))
    return where(apply("le", apply("abs", x - nearest), SLACK * (8 * scale) + 1e-6 * scale), nearest, np.nan)


def inside(state: State, x: Node) -> Node:
    """x saturated at the ends that clip, and at those that forbid, which rounding may overstep."""
    if state.kind == "listed":
        return x
    for op, edge, end in zip(("max", "min"), state.edges, (state.low, state.high), strict=True):
        x = apply(op, x, end) if edge in ("clip", "forbid") else x
    return x


def oversteps(state: State, x: Node) -> list[Node]:
    """How far x lies beyond each end that forbids."""
    return [gap for gap, edge in zip((state.low - x, x - state.high), state.edges, strict=True) if edge == "forbid"]


def edge_margin(state: State, x: Node) -> Node:
    beyond = oversteps(state, x)
    if state.kind == "listed" or not beyond:
        return constant(-1)
    excess = combine("max", beyond, -1)
    if state.kind == "integer":
        return where(apply("le", excess, 0), -1, 1)
    return bounded(excess * (1 / (state.high - state.low)))
