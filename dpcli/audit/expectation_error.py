"""How far the solver's expectation is off, by an independent one with far more points that reach into the tails.

It is taken for the policy's action, where the error goes straight into the value, and for rival actions, which the
error may have made to look worse than they are.
"""

import math

import numpy as np

from dpcli.audit.measures import measured
from dpcli.audit.rivals import nearby_actions, priced, random_actions
from dpcli.audit.solution import Solution
from dpcli.audit.visits import Sample, by_step, distinct_visits
from dpcli.bellman.action_values import continuous_actions
from dpcli.bellman.lattice_rule import lattice_rule
from dpcli.bellman.opponent import reply_at
from dpcli.bellman.stepper import joint_outcomes, noise_outcomes, take_steps
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.aggregators import LATER
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import following_step, named
from dpcli.model.sampling import is_discrete, is_gaussian
from dpcli.model.step import Model
from dpcli.spec.problem import OUTCOME

RIVALS, REPLIES = 2, 32
CHUNK = 1 << 16
MOST_ENUMERATED = 1 << 13
"""Joint outcomes of the discrete noises."""


def reference_q(
    solution: Solution,
    states: Array,
    actions: Array,
    step: int,
    count: int,
    shifts: Array,
    strict: bool = False,
    reply: Array | None = None,
) -> Array:
    """For `actions`, (actions, states, rivals): Q by a lattice of `count` points with a column of `shifts` for each
    state, and every outcome of the discrete noises. Points whose Q is no finite number are left out or,
    with `strict`, make it infinite, as does a broken constraint. `reply` is the opponent's to each of the actions."""
    model, problem = solution.model, solution.model.problem
    smooth = [noise for noise in model.averaged if not is_discrete(noise)]
    values = named(model, states[:, :, None, None, None], actions[..., None, None], step)
    if reply is not None:
        values |= {noise.name: row[..., None, None] for noise, row in zip(model.opposed, reply, strict=True)}
    draws, own = (
        lattice_rule(list(map(is_gaussian, smooth)), count, shifts)
        if smooth
        else (np.zeros((0, 1, 1)), np.ones((1, 1)))
    )
    noises, weights, binds = noise_outcomes(model, values, draws[:, :, None, :, None])
    weights = weights * own[:, None, :, None]
    columns = [
        *(values[name] for name in (*problem.state_names, *problem.action_names)),
        *map((values | noises).get, model.noise_names),
    ]
    rows = np.empty((len(columns), *actions.shape[1:], count if smooth else 1, weights.shape[-1]))
    for row, column in zip(rows, columns, strict=True):
        row[...] = column
    taken = take_steps(model, rows.reshape(len(rows), -1), step, solution.threads)
    ahead = solution.continuation(taken.next, following_step(problem, step))
    with np.errstate(all="ignore"):
        q = (taken.cost + np.where(taken.weight > 0, taken.weight * ahead, 0)).reshape(rows.shape[1:])
        weights = np.where(np.isfinite(q), weights, 0)
        chances = (weights / weights.sum(axis=(2, 3), keepdims=True)).reshape(*q.shape[:2], -1)
        mean = measured(problem.risk, np.where(weights > 0, q, 0).reshape(chances.shape), chances)
    if model.aggregator:
        mean = evaluate([model.aggregator], named(model, states[..., None], actions, step) | {LATER.data: mean})[0]
    fails = strict and (binds & (~np.isfinite(q) | (taken.margin > DOUBLE_SLACK).reshape(q.shape))).any(axis=(2, 3))
    return np.where(fails, np.inf, mean)


def _against_replies(
    solution: Solution,
    states: Array,
    actions: Array,
    step: int,
    count: int,
    generator: np.random.Generator,
    shifts: Array,
) -> Array:
    """The worst `reference_q` under the solver's own reply and under replies spread at random."""
    model, shape = solution.model, actions.shape[1:]
    if not model.opposed:
        return reference_q(solution, states, actions, step, count, shifts)
    own = solution.replies(states.repeat(shape[1], axis=1), actions.reshape(len(actions), math.prod(shape)), step)
    tries = _reply_count(model)
    values = named(model, states[..., None, None], actions[..., None], step)
    for noise, first in zip(model.opposed, own.reshape(-1, *shape), strict=True):
        shares = (generator.permutation(tries) + generator.random((shape[0], 1, tries))) / tries
        shares = np.floor(shares * noise.count) if noise.count else (1.2 * shares - 0.1).clip(0, 1)
        values[noise.name] = drawn = evaluate([reply_at(noise)], values | {OUTCOME: shares})[0].copy()
        drawn[..., 0] = first
    reply = np.reshape([values[noise.name] for noise in model.opposed], (len(own), shape[0], -1))
    found = reference_q(solution, states, actions.repeat(tries, axis=2), step, count, shifts, reply=reply)
    return np.fmax.reduce(found.reshape(*shape, tries), axis=2)


def _reply_count(model: Model) -> int:
    """Where they are all listed, the solver has tried every one."""
    return REPLIES << model.rigour.outcomes if any(not noise.count for noise in model.opposed) else 1


def has_inexact_expectation(solution: Solution) -> bool:
    model = solution.model
    drawn = not all(map(is_discrete, model.noises)) or model.problem.options.samples is not None
    return drawn and not solution.is_exact and joint_outcomes(model, model.averaged) <= MOST_ENUMERATED


def expectation_errors(solution: Solution, visits: Sample, budget: float, generator: np.random.Generator) -> Array:
    """Three rows, with a column for each visit: the true Q less the solver's; the same from another shift, which tells
    its own error; and what a rival action would really gain. It reads the table about `budget` times."""
    model = solution.model
    rivals, smooth = RIVALS * bool(model.problem.actions), sum(not is_discrete(noise) for noise in model.averaged)
    a_point = joint_outcomes(model, model.averaged) * _reply_count(model)
    points = budget / (len(visits) * (2 + rivals) * a_point * solution.read_cost)
    count = 1 << max(int(points).bit_length() - 1, 5) if smooth else 1
    at_once = max(1, CHUNK // (count * (1 + rivals) * a_point))

    def errors(some: Sample, step: int) -> Array:
        if len(some) > at_once:
            return np.hstack([errors(some[first : first + at_once], step) for first in range(0, len(some), at_once)])
        tried = np.concatenate([some.actions[..., None], _rivals(model, some, step, generator)], axis=2)
        solvers, shifts = priced(solution, some.states, tried, step), generator.random((2, smooth, len(some)))
        true = _against_replies(solution, some.states, tried, step, count, generator, shifts[0])
        again = _against_replies(solution, some.states, tried[..., :1], step, count, generator, shifts[1])[:, 0]
        with np.errstate(invalid="ignore"):
            gains = np.where(np.isfinite(solvers), true[:, :1] - true - np.maximum(solvers[:, :1] - solvers, 0), 0)
            found = np.array([true[:, 0] - solvers[:, 0], again - solvers[:, 0], np.fmax.reduce(gains, axis=1)])
        return np.where(np.isfinite(found), found, 0)

    found, copies = by_step(visits, errors), distinct_visits(visits)[1]
    gains = np.zeros(len(visits))
    np.maximum.at(gains, copies, np.maximum(found[2] - np.abs(found[0] - found[1]), 0))
    return np.array([found[0], found[1], gains[copies]])


def _rivals(model: Model, visits: Sample, step: int, generator: np.random.Generator) -> Array:
    """One anywhere, and one whose continuous actions lie near the policy's."""
    if not model.problem.actions:
        return np.zeros((0, len(visits), 0))
    anywhere = generator.permuted(random_actions(model, visits, step, 8, generator), axis=2)
    radii = 10 ** generator.uniform(-2.5, -0.5, (len(visits), 1))
    near = nearby_actions(model, visits.actions, np.ptp(anywhere, axis=2), radii, 1, generator)
    return np.concatenate([anywhere[..., :1], near if continuous_actions(model) else anywhere[..., 1:2]], axis=2)
