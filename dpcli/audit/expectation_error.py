"""How far the solver's expectation is off, by an independent one with far more points that reach into the tails.

It is taken for the policy's action, where the error goes straight into the value, and for rival actions, which the
error may have made to look worse than they are.
"""

import numpy as np

from dpcli.audit.rivals import nearby_actions, priced, random_actions
from dpcli.audit.solution import Solution
from dpcli.audit.visits import Sample, by_step, distinct_visits
from dpcli.bellman.action_values import continuous_actions
from dpcli.bellman.lattice_rule import lattice_rule
from dpcli.bellman.stepper import discrete_outcomes, joint_outcomes, take_steps
from dpcli.expr.graph import evaluate, variable
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import following_step, named
from dpcli.model.sampling import continuous_value, is_discrete, is_gaussian
from dpcli.model.step import Model

RIVALS = 2
CHUNK = 1 << 16
MOST_ENUMERATED = 1 << 13
"""Joint outcomes of the discrete noises."""


def reference_q(
    solution: Solution, states: Array, actions: Array, step: int, count: int, shifts: Array, strict: bool = False
) -> Array:
    """For `actions`, (actions, states, rivals): Q by a lattice of `count` points with a column of `shifts` for each
    state, and every outcome of the discrete noises. Points whose Q is no finite number are left out or,
    with `strict`, make it infinite, as does a broken constraint."""
    model, problem = solution.model, solution.model.problem
    smooth = [noise for noise in model.noises if not is_discrete(noise)]
    values = named(model, states[:, :, None, None, None], actions[..., None, None], step)
    noises, weights, binds = discrete_outcomes(model, values)
    if smooth:
        draws, own = lattice_rule([is_gaussian(noise) for noise in smooth], count, shifts)
        weights = weights * own[:, None, :, None]
        for noise, draw in zip(smooth, draws, strict=True):
            given = values | noises | {"#draw": draw[:, None, :, None]}
            noises[noise.name] = evaluate([continuous_value(noise, variable("#draw"))], given)[0]
    columns = [
        *(values[name] for name in (*problem.state_names, *problem.action_names)),
        *map(noises.get, model.noise_names),
    ]
    rows = np.empty((len(columns), *actions.shape[1:], count if smooth else 1, weights.shape[-1]))
    for row, column in zip(rows, columns, strict=True):
        row[...] = column
    taken = take_steps(model, rows.reshape(len(rows), -1), step, solution.threads)
    ahead = solution.continuation(taken.next, following_step(problem, step))
    with np.errstate(all="ignore"):
        q = (taken.cost + np.where(taken.weight > 0, taken.weight * ahead, 0)).reshape(rows.shape[1:])
        weights = np.where(np.isfinite(q), weights, 0)
        mean = (weights * np.where(weights > 0, q, 0)).sum(axis=(2, 3)) / weights.sum(axis=(2, 3))
    fails = strict and (binds & (~np.isfinite(q) | (taken.margin > DOUBLE_SLACK).reshape(q.shape))).any(axis=(2, 3))
    return np.where(fails, np.inf, mean)


def has_inexact_expectation(solution: Solution) -> bool:
    model = solution.model
    drawn = not all(map(is_discrete, model.noises)) or model.problem.options.samples is not None
    return drawn and not solution.is_exact and joint_outcomes(model) <= MOST_ENUMERATED


def expectation_errors(solution: Solution, visits: Sample, budget: float, generator: np.random.Generator) -> Array:
    """Three rows, with a column for each visit: the true Q less the solver's; the same from another shift, which tells
    its own error; and what a rival action would really gain. It reads the table about `budget` times."""
    model = solution.model
    rivals, smooth = RIVALS * bool(model.problem.actions), sum(not is_discrete(noise) for noise in model.noises)
    points = budget / (len(visits) * (2 + rivals) * joint_outcomes(model) * solution.read_cost)
    count = 1 << max(int(points).bit_length() - 1, 5)
    at_once = max(1, CHUNK // (count * (1 + rivals) * joint_outcomes(model)))

    def errors(some: Sample, step: int) -> Array:
        if len(some) > at_once:
            return np.hstack([errors(some[first : first + at_once], step) for first in range(0, len(some), at_once)])
        tried = np.concatenate([some.actions[..., None], _rivals(model, some, step, generator)], axis=2)
        solvers, shifts = priced(solution, some.states, tried, step), generator.random((2, smooth, len(some)))
        true = reference_q(solution, some.states, tried, step, count, shifts[0])
        again = reference_q(solution, some.states, tried[..., :1], step, count, shifts[1])[:, 0]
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
