"""The worst outcome of the noise for an action, judged by the margin of the step and of where it leads.

The outcomes are those at which constraints must hold: every listed one, and the ends and the middle of each continuous
noise.
"""

from typing import Any, NamedTuple

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.bellman.expectation import MOST_GUARDED
from dpcli.bellman.quadrature import extreme_draws
from dpcli.bellman.stepper import joint_outcomes, noise_outcomes, take_steps
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import following_step, named
from dpcli.model.sampling import is_discrete
from dpcli.model.step import Model
from dpcli.simulate.rollout import Episodes, roll_out

MOST_OUTCOMES = 1 << 13
AT_ONCE = 1 << 18


class Worst(NamedTuple):
    """One entry, or column, for each pair of a state and an action."""

    now: Array
    """The worst margin of the step itself."""
    ahead: Array
    """The worst of the solution's margins where it leads."""
    noises: Array
    next: Array
    ends: Array
    """With the last two, of the worst outcome."""


def has_bounded_noise(model: Model) -> bool:
    return bool(model.noises) and all(noise.is_bounded for noise in model.noises)


def _extreme_draws(model: Model) -> Array:
    """One row a continuous noise."""
    ends = np.array([extreme_draws(noise) for noise in model.noises if not is_discrete(noise)]).reshape(-1, 2)
    free, count = min(len(ends), MOST_GUARDED), 3 if len(ends) <= 3 else 2
    shares = np.indices([count] * free).reshape(free, count**free)[np.arange(len(ends)) % MOST_GUARDED] / (count - 1)
    return ends[:, :1] + shares * (ends[:, 1:] - ends[:, :1])


def outcome_count(model: Model) -> int:
    return joint_outcomes(model) * _extreme_draws(model).shape[1]


def worst_outcomes(solution: Solution, states: Array, actions: Array, step: int, habits: Array | None = None) -> Worst:
    """A pair whose one of `habits` lies in [0, 1) gets the outcome at that place in the list, whatever its margin."""
    model, problem, count = solution.model, solution.model.problem, states.shape[1]
    if count > (most := max(AT_ONCE // outcome_count(model), 1)):
        parts = (slice(first, first + most) for first in range(0, count, most))
        found = [
            worst_outcomes(solution, states[:, k], actions[:, k], step, None if habits is None else habits[k])
            for k in parts
        ]
        return Worst(*(np.concatenate(each, axis=-1) for each in zip(*found, strict=True)))
    values = named(model, states[:, :, None, None], actions[:, :, None, None], step)
    draws = _extreme_draws(model)
    noises, _, binds = noise_outcomes(model, values, draws[..., None])
    columns = [(values | noises)[name] for name in (*problem.state_names, *problem.action_names, *model.noise_names)]
    shape = count, draws.shape[1], binds.shape[-1]
    rows = np.array([np.broadcast_to(column, shape).ravel() for column in columns])
    taken, binds = take_steps(model, rows, step, solution.threads), np.broadcast_to(binds, shape).reshape(count, -1)
    ahead = np.where(taken.weight > 0, solution.margins(taken.next, following_step(problem, step)), -1)
    now, ahead = (np.where(binds, each.reshape(count, -1), -2) for each in (taken.margin, ahead))
    picks = (np.maximum(now, ahead) + 1e-6 * (now + ahead)).argmax(axis=1)
    if habits is not None:
        habitual = (habits.clip(0) * binds.shape[1]).astype(int)
        picks = np.where((habits >= 0) & binds[np.arange(count), habitual], habitual, picks)
    picks += np.arange(count) * binds.shape[1]
    chosen = rows[len(states) + len(actions) :, picks]
    return Worst(now.max(axis=1), ahead.max(axis=1), chosen, taken.next[:, picks], taken.weight[picks] == 0)


def against_opponent(solution: Solution, starts: Array, first_step: int = 0) -> tuple[Episodes, float]:
    """Two runs from each start: one against the worst outcome at each step, and one against the same outcome
    throughout. With them, the worst of the solution's margins that a run could have been led to."""
    habits, worst = np.tile([-1.0, 0.0], starts.shape[1]), np.array([-1.0])
    habits[1::2] = np.arange(starts.shape[1]) * 0.618 % 1
    going = np.ones(len(habits), bool)

    def visit(_taken: int, _step: int, _states: Array, _actions: Array, weights: Array) -> None:
        going[:] = weights > 0

    def opponent(states: Array, actions: Array, step: int) -> Array:
        found = worst_outcomes(solution, np.where(going, states, starts[:, :1]), np.nan_to_num(actions), step, habits)
        if step + 1 != solution.model.problem.horizon:
            worst[0] = found.ahead[going].max(initial=worst[0])
        return found.noises

    options: dict[str, Any] = {"steps": tested_steps(solution), "first_step": first_step, "threads": solution.threads}
    runs = roll_out(
        solution.model, solution.controller(), starts, episodes=2, visit=visit, opponent=opponent, **options
    )
    return runs, float(worst[0])


def tested_steps(solution: Solution) -> int:
    """With no horizon, enough to cross the nodes."""
    problem = solution.model.problem
    return problem.horizon or max(min(getattr(solution, "diameter", 0), 300), 100, 2 * (problem.period or 0))
