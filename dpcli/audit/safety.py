"""Searching the actions for safety, with the exact step: the nearest safe action, and any feasible path at all."""

import math
from functools import lru_cache, partial

import numpy as np

from dpcli.audit.opponent import Worst, outcome_count, tested_steps, worst_outcomes
from dpcli.audit.solution import Solution
from dpcli.bellman.action_values import is_continuous
from dpcli.bellman.segment import SHORT_WEIGHT
from dpcli.bellman.stepper import noise_outcomes, take_steps
from dpcli.expr.graph import ZERO, evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, sample_points
from dpcli.model.numpy_step import action_limits, following_step, named, unless_ended
from dpcli.model.step import Model
from dpcli.simulate.rollout import roll_out

CANDIDATES, ROUNDS, MOVES = 64, 24, 8
"""For a safe action: the first plans, and then rounds of moves for each continuous action."""
PATH_STEPS, LEAST_BEAM, MOST_BEAM = 3e6, 8, 512
"""The search for a path takes about so many steps, of so many states at a time."""
CLEARANCE_STARTS = 1024
ENDLESS = 2000
"""A path with no end that lasts this many steps counts as feasible."""


def _spread_actions(model: Model, states: Array, step: int) -> Array:
    """(actions, states, plans): every listed action, and the same shares of each range at every state."""
    problem, (lows, highs), options = model.problem, action_limits(model, states, step)[..., None], []
    shares = np.linspace(0, 1, 2 * max(round(CANDIDATES ** (1 / max(len(problem.actions), 1)) / 2), 1) + 1)
    for action, low, high in zip(problem.actions, lows, highs, strict=True):
        points = problem.grid.get(action.name)
        if action.values is not None:
            options.append(np.broadcast_to(action.values, (len(low), len(action.values))))
        elif points:
            options.append(np.array([points.between(a, b) for a, b in zip(low[:, 0], high[:, 0], strict=True)]))
        elif action.kind == "integer":
            whole = np.arange(min(np.nan_to_num(high - low).max() + 1, 16 * len(shares)))
            options.append(low + whole * np.maximum((high - low) / max(whole[-1], 1), 1))
        else:
            options.append(low + (high - low) * shares)
    counts = [each.shape[1] for each in options]
    picks = np.unique(np.arange(min(math.prod(counts), 64 * CANDIDATES)) * 1_000_003 % math.prod(counts))
    plans = [each[:, digits] for each, digits in zip(options, np.unravel_index(picks, counts or 1), strict=False)]
    return _held(model, states, np.reshape(plans, (len(counts), states.shape[1], len(picks))), step)


def _held(model: Model, states: Array, plans: Array, step: int) -> Array:
    """`plans` within their bounds, and whole where they must be."""
    low, high = action_limits(model, states, step)[..., None]
    whole = np.array([action.kind == "integer" for action in model.problem.actions])[:, None, None]
    return np.where(whole, np.rint(plans).clip(np.ceil(low - 1e-6), np.floor(high + 1e-6)), plans.clip(low, high))


def _judged(solution: Solution, states: Array, plans: Array, step: int) -> Worst:
    flat = plans.reshape(len(plans), states.shape[1] * plans.shape[2])
    return worst_outcomes(solution, states.repeat(plans.shape[2], axis=1), flat, step)


def _breaches(solution: Solution, states: Array, plans: Array, step: int) -> Array:
    """By state and plan: 0 where it is safe. As in a backup, falling short of the back-off counts for little."""
    if solution.model.problem.criterion == "worst-step":
        flat = plans.reshape(len(plans), states.shape[1] * plans.shape[2])
        ahead = solution.q_values(states.repeat(plans.shape[2], axis=1), flat, step).reshape(plans.shape[1:])
        # No action can do better than the state itself allows.
        here = evaluate([solution.model.first_value or ZERO], named(solution.model, states, None, step))[0]
        return np.maximum(ahead - np.maximum(here, -clearance(solution))[:, None], 0)
    worst = _judged(solution, states, plans, step)
    back_off = solution.back_off * (step + 1 != solution.model.problem.horizon)
    margin = np.maximum(np.maximum(worst.now, worst.ahead), SHORT_WEIGHT * (worst.ahead + back_off))
    return np.maximum(margin - DOUBLE_SLACK, 0).reshape(plans.shape[1:])


@lru_cache(maxsize=8)
def clearance(solution: Solution) -> float:
    """Under worst-step, how far on the good side of 0 a filter keeps the value. The table errs a little, and an
    opponent adds that up, so it is twice the most that one gains on the policy from the states nearest to 0."""
    problem = solution.model.problem
    if not problem.dimensions:
        return 0.0
    points = sample_points(problem, 16 * CLEARANCE_STARTS)
    states = np.array([points[name] for name in problem.state_names])
    values = solution.values(states).copy()
    near = np.argsort(np.abs(values))[:CLEARANCE_STARTS]
    near = near[np.isfinite(values[near])]
    runs = roll_out(
        solution.model,
        solution.controller(),
        states[:, near],
        steps=tested_steps(solution),
        threads=solution.threads,
        opponent=partial(_worst_for_the_value, solution) if solution.model.noises else None,
    )
    return 2 * float((runs.cost - values[near]).max(initial=0))


def _worst_for_the_value(solution: Solution, states: Array, actions: Array, step: int) -> Array:
    model, count = solution.model, states.shape[1]
    values = named(model, states[..., None], np.nan_to_num(actions)[..., None], step)
    if model.opposed:
        replies = solution.replies(states, np.nan_to_num(actions), step)[..., None]
        values |= {noise.name: row for noise, row in zip(model.opposed, replies, strict=True)}
    noises, _, binds = noise_outcomes(model, values, ())
    names = (*model.problem.state_names, *model.problem.action_names, *model.noise_names)
    rows = np.array(np.broadcast_arrays(*((values | noises)[name] for name in names)))
    taken = take_steps(model, rows.reshape(len(rows), -1), step, solution.threads)
    ahead = solution.continuation(taken.next, following_step(model.problem, step))
    picks = np.where(binds, np.where(taken.weight > 0, ahead, taken.cost).reshape(count, -1), -np.inf).argmax(axis=1)
    return rows[-len(model.noises) :, np.arange(count), picks]


def safe_actions(solution: Solution, states: Array, wanted: Array, step: int) -> Array:
    """For each state, the action nearest to the `wanted` one that is safe, or else the one that breaks least. Distance
    is in shares of each action's range."""
    model = solution.model
    found = _held(model, states, wanted[..., None], step)[..., 0]
    unsafe = np.flatnonzero(_breaches(solution, states, found[..., None], step)[:, 0] > 0)
    for first in range(0, len(unsafe), 1024):
        some = unsafe[first : first + 1024]
        found[:, some] = _nearest_safe(solution, states[:, some], found[:, some], step)
    return found


def _nearest_safe(solution: Solution, states: Array, wanted: Array, step: int) -> Array:
    model, generator = solution.model, np.random.default_rng(0)
    spans = np.ptp(action_limits(model, states, step), axis=0)[..., None] + 1e-300
    smooth = np.array([is_continuous(model, action) for action in model.problem.actions])[:, None, None]

    def best_of(plans: Array) -> Array:
        distances = (((plans - wanted[..., None]) / spans) ** 2).sum(axis=0)
        order = np.lexsort((distances, _breaches(solution, states, plans, step)))
        return np.take_along_axis(plans, order[None, :, :1], 2)

    own = np.nan_to_num(solution.controller()(states, step))[..., None]
    best = best_of(np.concatenate([wanted[..., None], own, _spread_actions(model, states, step)], axis=2))
    for turn in range(ROUNDS * int(smooth.sum())):
        radius = 0.25 * 0.5 ** (turn / smooth.sum())
        moves = radius * spans * generator.uniform(-1, 1, (len(best), 1, MOVES * smooth.sum()))
        closer = (wanted[..., None] - best) * 0.5 ** np.arange(1, 4)
        nearby = best + np.concatenate([0 * best, moves, -moves, closer], axis=2) * smooth
        best = best_of(_held(model, states, nearby, step))
    return best[..., 0]


def has_feasible_path(solution: Solution, start: Array) -> bool:
    """By a beam search, against the worst outcome at each step. The beam holds the states with the best margins ahead,
    and as many others drawn at random, in case those margins mislead."""
    model, problem, generator = solution.model, solution.model.problem, np.random.default_rng(0)
    states, step, steps = start[:, None], 0, problem.horizon or ENDLESS
    if np.isinf(unless_ended(model, states, np.zeros(1)))[0]:
        return False
    a_state = steps * outcome_count(model) * _spread_actions(model, states, 0).shape[2]
    half = int(np.clip(PATH_STEPS / a_state, LEAST_BEAM, MOST_BEAM)) // 2
    for taken in range(1, steps + 1):
        own = np.nan_to_num(solution.controller()(states, step))[..., None]
        worst = _judged(solution, states, np.concatenate([own, _spread_actions(model, states, step)], axis=2), step)
        kept = np.flatnonzero(np.maximum(worst.now, worst.ahead if taken == problem.horizon else -1) <= DOUBLE_SLACK)
        if not len(kept) or worst.ends[kept].any():
            return bool(len(kept))
        kept = kept[np.unique(worst.next[:, kept].T @ generator.random(len(states)), return_index=True)[1]]
        kept = kept[np.argsort(worst.ahead[kept], kind="stable")]
        kept = np.append(kept[:half], generator.permutation(kept[half:])[:half])
        states, step = worst.next[:, kept], following_step(problem, step)
    return True
