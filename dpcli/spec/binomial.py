"""A binomial noise as a listed one, which every method sums exactly."""

import math
from dataclasses import replace

import numpy as np

from dpcli.expr.graph import ZERO, apply, element, evaluate, variable, where
from dpcli.expr.interval import bounds
from dpcli.spec import limits
from dpcli.spec.problem import OUTCOME, Noise, Problem
from dpcli.spec.ranges import Ranges, variable_ranges


def with_binomials_listed(problem: Problem) -> Problem:
    if all(noise.distribution != "binomial" for noise in problem.noises):
        return problem
    ranges = variable_ranges(problem, at_end=False)
    noises = (_listed(each, ranges, problem) if each.distribution == "binomial" else each for each in problem.noises)
    return replace(problem, noises=tuple(noises))


def _listed(noise: Noise, ranges: Ranges, problem: Problem) -> Noise:
    """The probabilities are NaN wherever n is no count or p no probability."""
    n, p, k = noise.parameters["n"], noise.parameters["p"], variable(OUTCOME)
    most = bounds([n], ranges)[0][1]
    if not most < limits.NOISE_OUTCOMES:
        message = f"the n of {noise.name} must stay below {limits.NOISE_OUTCOMES:,}; cap it with min(...)"
        raise problem.refuse(f"system.noise.{noise.name}", message)
    counts = np.arange(max(int(most), 0) + 1.0)
    log_factorials = np.array([math.lgamma(count + 1) for count in counts])
    rest = apply("max", n - k, 0)
    ways = element(log_factorials, n) - element(log_factorials, k) - element(log_factorials, rest)
    powers = where(k, k * apply("log", p), ZERO) + where(rest, rest * apply("log", 1 - p), ZERO)
    probability = where(apply("le", k, n), apply("exp", ways + powers), ZERO)
    if probability.names <= {OUTCOME}:
        probability = element(evaluate([probability], {OUTCOME: counts})[0], k)
    parameters = {"value": apply("min", element(counts, k), n), "probability": probability}
    return Noise(noise.name, "listed", parameters, len(counts))
