"""Random actions to set against a policy's."""

import math
from typing import Any

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.audit.visits import Sample
from dpcli.bellman.action_spans import span_to_try
from dpcli.bellman.action_values import continuous_actions, is_continuous
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import action_limits, named
from dpcli.model.step import Model

AT_A_BOUND = 0.15


def random_actions(model: Model, visits: Sample, step: int, count: int, generator: np.random.Generator) -> Array:
    """(actions, visits, count), spread over what each action may be."""
    problem, values = model.problem, named(model, visits.states, visits.actions, step)
    found = visits.actions[..., None].repeat(count, axis=-1)
    strata = (np.arange(count) + generator.random(found.shape[1:])) / count
    for k, action in enumerate(problem.actions):
        shares = generator.permuted(strata, axis=1) if k else strata
        low, high = (end[:, None] for end in evaluate(model.action_bounds[k], values))
        if is_continuous(model, action):
            span = span_to_try(model, k)
            least, most = (end[:, None] for end in evaluate([span.least, span.most], values))
            if continuous_actions(model) > 1:  # the best plan often has some at a bound, where no even draw lands
                shares = ((shares - AT_A_BOUND) / (1 - 2 * AT_A_BOUND)).clip(0, 1)
            found[k] = least + shares * (most - least)
            if span.guessed:  # the solver's guess at what is any use must not be the audit's
                ratio = np.divide(high - low, most - least, out=np.ones(found[k, :, :1].shape), where=most > least)
                wider = ratio ** generator.random(found[k, :, ::4].shape)
                found[k, :, ::4] = (found[k, :, ::4] * wider).clip(low, high)
        elif points := problem.grid.get(action.name):
            if points.values is not None or points.spacing == "uniform":
                pick = (shares * points.count).astype(int)
                even = low + pick * (high - low) / max(points.count - 1, 1)
                found[k] = even if points.values is None else points.values[pick].clip(low, high)
        elif action.values is not None:
            found[k] = action.values[(shares * len(action.values)).astype(int)]
        else:
            found[k] = np.ceil(low) + np.floor(shares * (np.floor(high) - np.ceil(low) + 1))
    return found


def nearby_actions(
    model: Model, centres: Array, spread: Array, radius: Any, count: int, generator: np.random.Generator
) -> Array:
    """Around `centres`, (actions, ...), along a new last axis. Continuous ones move up to `radius` times `spread`."""
    moves = generator.uniform(-1, 1, (*centres.shape, count)) * radius
    if continuous_actions(model) > 1:  # some keep still, so that they can stay on a bound
        moves *= generator.random(moves.shape) > 2 * AT_A_BOUND
    moves[[not is_continuous(model, action) for action in model.problem.actions]] = 0
    return centres[..., None] + moves * spread[..., None]


def priced(solution: Solution, states: Array, actions: Array, step: int) -> Array:
    """Q for `actions`, (actions, states, ...), each first held to its bounds in place. NaN counts as infinite."""
    shape, count = actions.shape[1:], math.prod(actions.shape[2:])
    low, high = action_limits(solution.model, states, step).reshape(2, *actions.shape[:2], *[1] * (actions.ndim - 2))
    for k, action in enumerate(solution.model.problem.actions):
        if is_continuous(solution.model, action):
            actions[k] = actions[k].clip(low[k], high[k])
        elif action.kind == "integer":
            actions[k] = actions[k].clip(np.ceil(low[k] - 1e-6), np.floor(high[k] + 1e-6))
    found = solution.relative_q(states.repeat(count, axis=1), actions.reshape(len(actions), math.prod(shape)), step)
    return np.where(found == found, found, np.inf).reshape(shape)
