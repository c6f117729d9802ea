"""Conditions as margins: numbers that are at most 0 where the condition holds and that can be interpolated.

Feasibility is kept apart from cost because an infinite cost, once interpolated, eats the feasible set a cell a sweep.
A comparison of continuous quantities becomes their difference, divided by its spread over the problem's ranges; any
other condition becomes -1 or 1. Margins lie in [-1, 1], and a condition that is not a number fails.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from dpcli.expr.graph import Node, apply, clip, combine, evaluate, ordered, variable, where
from dpcli.expr.operations import COMPARISONS, Array
from dpcli.model.moments import moments
from dpcli.spec.problem import Noise, Problem

SLACK = variable("#slack")
"""The rounding slack: a margin up to this passes."""

DOUBLE_SLACK, SINGLE_SLACK = 1e-9, 4e-6


def sample_points(problem: Problem, count: int = 256) -> dict[str, Array]:
    """Fixed pseudo-random values of every variable, for judging scales."""
    # A Kronecker sequence: importing numpy.random would cost more than everything that is done with the points.
    columns = (np.arange(1, count + 1) * math.sqrt(k + math.pi) % 1 for k in itertools.count(2))

    def spread(kind: str, low: Array | float, high: Array | float, values: Array | None) -> Array:
        share = next(columns)
        if values is not None:
            return values[(share * len(values)).astype(int)]
        with np.errstate(invalid="ignore"):
            return np.floor(low + share * (high - low + 1)) if kind == "integer" else low + share * (high - low)

    points = {"step": spread("integer", 0, (problem.horizon or problem.period or 1) - 1, None)}
    points["time"] = points["step"] * problem.dt
    for state in problem.states:
        points[state.name] = spread(state.kind, state.low, state.high, state.values)
    for action in problem.actions:
        low, high = evaluate([action.low, action.high], points)
        points[action.name] = spread(action.kind, low, high, action.values)
    for noise in problem.noises:
        outcomes = {"#outcome": spread("integer", 0, max(noise.count - 1, 0), None)}
        points[noise.name] = evaluate([_typical(noise)], points | outcomes)[0]
    return points


def _typical(noise: Noise) -> Node:
    """Its mean or, where that may be a value that it never takes, one that it does."""
    return noise.parameters["value"] if noise.count else noise.parameters.get("high") or moments(noise)[0]


def margin_of(
    conditions: Iterable[Node], continuous: Iterable[str], samples: Mapping[str, Array], most: float = 1
) -> Node:
    """The worst margin of `conditions`, given the names of the `continuous` variables. It is cut off at `most`."""
    smooth, conditions = frozenset(continuous), list(conditions)
    sides = [side for node in ordered(conditions) if node.op in COMPARISONS for side in node.args]
    sampled = dict(zip(sides, evaluate(sides, samples), strict=True))

    @cache
    def margin(condition: Node, wanted: bool, depth: int) -> Node:
        op, args = condition.op, condition.args
        if op == "not" and depth:
            return margin(args[0], not wanted, depth - 1)
        if op in ("and", "or") and depth:
            worst = (op == "and") == wanted
            return apply("max" if worst else "min", *(margin(arg, wanted, depth - 1) for arg in args))
        if op not in COMPARISONS or not condition.uses(smooth) or op == ("ne" if wanted else "eq"):
            return where(condition, -1 if wanted else 1, 1 if wanted else -1)
        lesser, greater = args if wanted else args[::-1]
        scaled = (lesser - greater) * (1 / spread_between(sampled[lesser], sampled[greater]))
        if op in ("eq", "ne"):
            scaled = apply("abs", scaled)
        elif (op == "lt") == wanted:
            scaled = scaled + 2 * SLACK
        return bounded(scaled, most)

    return worst_of(margin(condition, True, 100) for condition in conditions)


def bounded(margin: Node, most: float = 1) -> Node:
    return where(apply("eq", margin, margin), clip(margin, -1, most), 1)


def worst_of(margins: Iterable[Node]) -> Node:
    return combine("max", [margin for margin in margins if not (margin.is_constant and margin.data <= -1)], -1)


def spread_between(lesser: Array, greater: Array) -> float:
    with np.errstate(all="ignore"):
        values = lesser - greater
    finite = np.sort(values[np.isfinite(values)])
    width = 2 * (finite[3 * len(finite) // 4] - finite[len(finite) // 4]) if len(finite) else 0.0
    return float(width or np.abs(finite).max(initial=0) or 1)


def median(numbers: Array) -> float:
    """The upper of two middle ones; NaN counts as the largest. `np.median` would import numpy.ma, which is slow."""
    return float(np.sort(numbers)[len(numbers) // 2])
