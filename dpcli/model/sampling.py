"""Turning standard draws into noise, for simulation and for sampled expectations alike."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpcli.expr.graph import ZERO, Node, apply, element, variable, where
from dpcli.expr.interval import bounds
from dpcli.expr.operations import Array
from dpcli.jit.flow import Variable, repeat
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, number
from dpcli.jit.memory import parameter
from dpcli.jit.trace import I32
from dpcli.model.quantiles import beta_draw, beta_value, gamma_draw, gamma_value
from dpcli.model.step import Model
from dpcli.spec.problem import OUTCOME, Noise

MOST_POISSON_OUTCOMES = 100_000


def is_discrete(noise: Noise) -> bool:
    return noise.distribution in ("listed", "poisson")


def is_gaussian(noise: Noise) -> bool:
    """Whether the standard draw is normal. Every other noise takes a draw that is uniform on [0, 1)."""
    return noise.distribution in ("normal", "lognormal", "gamma")


def continuous_value(noise: Noise, draw: Node) -> Node:
    given = noise.parameters
    if noise.distribution == "uniform":
        return given["low"] + (given["high"] - given["low"]) * draw
    if noise.distribution == "gamma":
        return given["scale"] * gamma_value(given["shape"], draw)
    if noise.distribution == "beta":
        return beta_value(given["a"], given["b"], draw)
    normal = given["mean"] + given["std"] * draw
    return apply("exp", normal) if noise.distribution == "lognormal" else normal


def standard_draw(noise: Noise, value: Node) -> Node | None:
    """The inverse of `continuous_value`, if it is known. It may be NaN where the noise cannot take `value`."""
    given = noise.parameters
    if noise.distribution == "uniform":
        return (value - given["low"]) / (given["high"] - given["low"])
    if noise.distribution == "gamma":
        return gamma_draw(given["shape"], value / given["scale"])
    if noise.distribution == "beta":
        return beta_draw(given["a"], given["b"], value)
    normal = apply("log", value) if noise.distribution == "lognormal" else value
    return (normal - given["mean"]) / given["std"]


def as_listed(model: Model, noise: Noise) -> Noise:
    """A discrete noise as a list of outcomes. A Poisson noise loses tails of less than 1e-12."""
    if noise.distribution == "listed":
        return noise
    mean = noise.parameters["mean"]
    least, most = bounds([mean], model.ranges)[0]
    if not most < MOST_POISSON_OUTCOMES / 2:
        limit = MOST_POISSON_OUTCOMES // 2
        raise model.problem.refuse(
            f"system.noise.{noise.name}", f"the mean of {noise.name} must stay below {limit}; cap it with min(...)"
        )
    least, most = max(least, 0), max(most, 0)
    counts = np.arange(max(0, int(least - 7.5 * least**0.5)), int(most + 7.5 * most**0.5 + 12))
    outcome = variable(OUTCOME)
    log_factorials = np.array([math.lgamma(count + 1) for count in counts])
    value = outcome + float(counts[0])
    if mean.is_constant and mean.data > 0:
        probability = element(np.exp(counts * math.log(mean.data) - mean.data - log_factorials), outcome)
    else:
        log_power = where(value, value * apply("log", mean), ZERO)
        probability = apply("exp", log_power - mean - element(log_factorials, outcome))
    return Noise(noise.name, "listed", {"value": value, "probability": probability}, len(counts))


def sampled(model: Model, noise: Noise, draw: Lane, values: Mapping[str, Lane]) -> Lane:
    """The noise that a standard `draw` stands for, at the state and action in `values`."""
    if not is_discrete(noise):
        return on_lanes([continuous_value(noise, variable("#draw"))], {**values, "#draw": draw})[0]
    listed = as_listed(model, noise)
    outcome, chosen, below = Variable(0, I32, varying=False), Variable(0, I32), Variable(0)
    with repeat() as go_on:
        probability = on_lanes([listed.parameters["probability"]], {**values, OUTCOME: outcome.get()})[0]
        chosen.set(outcome.get(), where=(below.get() <= draw) & (probability > 0))
        below.add(probability)
        outcome.add(1)
        go_on((below.get() <= draw) & (outcome.get() < parameter(listed.count, I32)))
    return number(on_lanes([listed.parameters["value"]], {**values, OUTCOME: chosen.get()})[0])


def random_draws(model: Model, generator: Any, count: int) -> Array:
    """One row of `count` standard draws for each noise."""
    rows = [generator.standard_normal(count) if is_gaussian(n) else generator.random(count) for n in model.noises]
    return np.array(rows).reshape(len(rows), count)
