"""The outcomes of one step: every combination of the discrete noises if they are few enough, and otherwise a sample.

A sample is a Latin hypercube. To it come outcomes of no weight at the extremes, at which only the constraints count.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpcli.bellman.quadrature import extreme_draws
from dpcli.expr.graph import Node, evaluate, substitute, variable
from dpcli.expr.operations import Array
from dpcli.model.sampling import as_listed, continuous_value, is_discrete, is_gaussian
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import OUTCOME, Noise

MOST_SUMMED, MOST_SUMMED_BESIDE_DRAWS = 5000, 16
MOST_CORNERED = 4
"""So many drawn noises meet in every combination of their extremes."""


@record
class Outcomes:
    """Arrays have a last axis for the outcome."""

    picks: dict[str, Array]
    """What `value_of` reads: each discrete noise's place in its list, and each other's standard draw."""
    chances: Array
    binds: Array
    """Whether the constraints must hold there."""


def _pick(noise: Noise) -> str:
    return f"#pick {noise.name}"


def value_of(model: Model, noise: Noise) -> Node:
    if not is_discrete(noise):
        return continuous_value(noise, variable(_pick(noise)))
    return substitute([as_listed(model, noise).parameters["value"]], {OUTCOME: variable(_pick(noise))})[0]


def drawn_noises(model: Model) -> list[Noise]:
    """Those that are sampled. A Markov chain never is."""
    counts = {noise.name: as_listed(model, noise).count for noise in model.noises if is_discrete(noise)}
    most = max(MOST_SUMMED, model.problem.options.samples or 0)
    if len(counts) == len(model.noises) and math.prod(counts.values()) <= most:
        return []
    drawn, summed = [], 1
    for noise in model.noises[: len(model.problem.noises)]:
        if summed * counts.get(noise.name, math.inf) <= MOST_SUMMED_BESIDE_DRAWS:
            summed *= counts[noise.name]
        else:
            drawn.append(noise)
    return drawn


def outcomes(
    model: Model, given: Mapping[str, Array], samples: int, generator: np.random.Generator, fresh: bool = False
) -> Outcomes:
    """`given` holds `step` and the chains' values, with a last axis of length 1; each row of `step` gets a sample.
    The draws stand at the means of their strata or, if `fresh`, anywhere in them, which leaves a mean with no bias."""
    drawn = drawn_noises(model)
    summed = [as_listed(model, noise) for noise in model.noises if noise not in drawn]
    corners = 2 ** min(len(drawn), MOST_CORNERED) * (not fresh)
    sizes = [noise.count for noise in summed] + [samples + corners if drawn else 1]
    *places, sample = np.indices(sizes).reshape(len(sizes), -1)
    picks, chances = {}, np.ones((*[1] * (given["step"].ndim - 1), len(sample)))
    for noise, place in zip(summed, places, strict=True):
        picks[_pick(noise)] = place.astype(float).reshape(*[1] * (chances.ndim - 1), -1)
        chances = chances * _chances(noise, given)[..., place]
    binds = chances > 0
    strata = _strata((*given["step"].shape[:-1], len(drawn), samples), generator, fresh) if drawn else chances
    for k, noise in enumerate(drawn):
        shares = (strata[..., k, :] + (generator.random(strata[..., k, :].shape) if fresh else 0.5)) / samples
        draws, ends = _draws(model, noise, given, shares, fresh)
        sides = ends[..., np.arange(corners) >> k % MOST_CORNERED & 1]
        picks[_pick(noise)] = np.concatenate([draws, np.broadcast_to(sides, (*draws.shape[:-1], corners))], -1)[
            ..., sample
        ]
    chances = chances * (sample < samples)
    return Outcomes(picks, chances / chances.sum(axis=-1, keepdims=True), binds)


def _chances(noise: Noise, given: Mapping[str, Array]) -> Array:
    chance = noise.parameters["probability"]
    places = np.arange(noise.count).reshape(*[1] * (given["step"].ndim - 1), -1)
    return evaluate([chance], {name: given[name] for name in chance.names - {OUTCOME}} | {OUTCOME: places})[0]


def _strata(shape: tuple[int, ...], generator: np.random.Generator, fresh: bool) -> Array:
    """Permutations along the last axis. Unless `fresh`, they are ranks of scores with no chance correlation."""
    scores = generator.standard_normal(shape)
    if not fresh and shape[-2] < shape[-1]:
        scores = np.linalg.qr((scores - scores.mean(axis=-1, keepdims=True)).swapaxes(-1, -2))[0].swapaxes(-1, -2)
    return scores.argsort(axis=-1).argsort(axis=-1)


def _draws(model: Model, noise: Noise, given: Mapping[str, Array], shares: Array, fresh: bool) -> tuple[Array, Array]:
    """The picks at these shares of the distribution, and its two extreme ones."""
    if is_discrete(noise):
        listed = as_listed(model, noise)
        chances = _chances(listed, given)
        below: Any = chances.cumsum(axis=-1) / chances.sum(axis=-1, keepdims=True)
        value = listed.parameters["value"]
        values = evaluate([value], {**dict.fromkeys(value.names, 0.0), **given, OUTCOME: np.arange(listed.count)})[0]
        ends = np.stack([np.where(chances > 0, sign * values, np.inf).argmin(axis=-1) for sign in (1, -1)], axis=-1)
        picks = sum(shares > below[..., k : k + 1] for k in range(listed.count))
        return np.broadcast_to(picks, (*ends.shape[:-1], shares.shape[-1])).astype(float), ends
    if is_gaussian(noise):
        from scipy.special import ndtri

        half = 0.5 / shares.shape[-1]
        low, high = (np.exp(-(ndtri((shares + side).clip(0, 1)) ** 2) / 2) for side in (-half, half))
        shares = ndtri(shares) if fresh else (low - high) / (2 * half * math.sqrt(math.tau))
    return shares, np.array(extreme_draws(noise))


def tilted(model: Model, costs: Array, chances: Array) -> Array:
    """The weights, along the last axis, whose sum with `costs` is the problem's measure of them."""
    risk = model.problem.risk
    if risk is None:
        return chances
    order = np.argsort(-costs, axis=-1, kind="stable")
    ranked = np.take_along_axis(np.broadcast_to(chances, costs.shape), order, axis=-1)
    tail, weight = (risk.tail, risk.weight) if risk.measure == "cvar" else (1e-300, 1.0)
    worst = np.empty_like(ranked)
    np.put_along_axis(worst, order, np.diff(ranked.cumsum(axis=-1).clip(max=tail), prepend=0, axis=-1) / tail, axis=-1)
    return weight * worst + (1 - weight) * chances


def pick_from(chances: Array, generator: np.random.Generator) -> Array:
    """One outcome for each row."""
    below = chances.cumsum(axis=1)
    return (below <= generator.random((len(below), 1)) * below[:, -1:]).sum(axis=1)
