"""Bounds on every variable that an expression may use."""

import math
from collections.abc import Mapping

from dpcli.expr.interval import bounds
from dpcli.spec.problem import Noise, Problem

Ranges = dict[str, tuple[float, float]]

HUGE = 1e30
"""Stands for no bound, where a variable is known to be finite."""


def variable_ranges(problem: Problem, at_end: bool, states: Mapping[str, tuple[float, float]] | None = None) -> Ranges:
    """While each state is in its range, or in the one that `states` gives. `at_end` counts the horizon as a step."""
    last = (problem.horizon or problem.period or 1) - 1.0 + (at_end and problem.horizon is not None)
    ranges: Ranges = {"step": (0.0, last), "time": (0.0, (last + 1) * problem.dt)}
    ranges |= {state.name: (state.low, state.high) for state in problem.states} | dict(states or {})
    for action in problem.actions:
        low, high = bounds([action.low, action.high], ranges)
        ranges[action.name] = low[0], max(low[0], high[1])
    for noise in problem.noises:
        ranges[noise.name] = _support(noise, ranges)
    return ranges


def _support(noise: Noise, ranges: Ranges) -> tuple[float, float]:
    if noise.distribution == "listed":
        return bounds([noise.parameters["value"]], ranges)[0]
    if noise.distribution == "uniform":
        low, high = bounds([noise.parameters["low"], noise.parameters["high"]], ranges)
        return min(low[0], high[0]), max(low[1], high[1])
    if noise.distribution == "beta":
        return 0, 1
    return -math.inf if noise.distribution == "normal" else 0, math.inf
