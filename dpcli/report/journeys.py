"""What the policy does from each start, thinned for drawing. Under noise: one episode, and bands over many."""

from typing import Any

import numpy as np

from dpcli.audit.assessment import FEWEST_EPISODES, Assessment
from dpcli.audit.choices import players_of
from dpcli.expr.operations import Array
from dpcli.model.circles import periods, shortest
from dpcli.report.document import packed
from dpcli.runs.run import Run
from dpcli.simulate.plant import RUNNING, SETTLED, STOP, VIOLATION
from dpcli.simulate.rollout import ENDINGS, Episodes, expected_steps, roll_out
from dpcli.spec.errors import BadInput

MOST_STARTS = 8
MOST_REFINED = 3
MOST_POINTS = 800
MOST_NUMBERS = 100_000
NOISY_STEPS = 150
"""How long episodes under noise are drawn, where there is no horizon."""
ENDLESS_STEPS = 2000
LOOK_UPS = 3e6
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def journeys(run: Run, assessment: Assessment | None) -> list[dict[str, Any]]:
    """With no `assessment` the caller is no solve and can wait, so the first paths are refined too."""
    model, problem = run.model, run.problem
    starts, count, steps = problem.starts[:MOST_STARTS], 1, None
    if not len(starts) or run.status == "unbounded":
        return []
    if problem.is_random:
        steps = problem.horizon or max(min(expected_steps(model), NOISY_STEPS), min(2 * (problem.period or 0), 1000))
        count = int(np.clip(LOOK_UPS / (run.solution.look_ups * steps * len(starts)), 32, 256))
    audited = len(assessment.episodes.cost) // len(problem.starts) if assessment and assessment.episodes.paths else 0
    if assessment and audited >= min(count, FEWEST_EPISODES):
        found, count = assessment.episodes, audited
    else:
        options: dict[str, Any] = {"seed": problem.options.seed, "players": players_of(run.solution), "record": True}
        found = roll_out(model, run.controller(), starts.T, episodes=count, steps=steps, **options)
    series = (len(problem.states) + len(problem.actions)) * len(starts) * (6 if count > 1 else 2)
    most = int(np.clip(MOST_NUMBERS // series, 50, MOST_POINTS))
    drawn = []
    for i, start in enumerate(starts):
        journey = _path(run, found, i * count, most) | {"episodes": count}
        if count > 1:
            journey["bands"] = _bands(run, found, slice(i * count, (i + 1) * count), most)
        elif assessment is None and i < MOST_REFINED:
            journey["refined"] = _refined(run, start, most)
        drawn.append(journey)
    return drawn


def _series(run: Run, found: Episodes, columns: slice, most: int, last: int) -> tuple[Array, Array]:
    """Steps up to `last`, and the states and actions at them, (steps, variables, episodes): NaN after the end."""
    assert found.paths is not None
    steps = np.rint(np.linspace(0, last, min(most, last + 1))).astype(int)
    states, taken = found.paths.states[steps, :, columns], found.paths.actions[:, :, columns]
    actions = np.concatenate([taken, np.full((1, *taken.shape[1:]), np.nan)])[steps]
    left = found.steps[columns] - steps[:, None, None]
    states = np.where(left > 0, states, np.where(left == 0, found.final[:, columns], np.nan))
    may_quit = (found.ended[columns] == STOP) & bool(run.model.quits.names)  # That last action takes no step.
    return steps, np.concatenate([states, np.where(left + may_quit > 0, actions, np.nan)], axis=1)


def _until_at_rest(run: Run, found: Episodes, column: int) -> int:
    """The last step worth drawing: a path that has settled spends most of its steps proving it."""
    assert found.paths is not None
    length = int(found.steps[column])
    if found.ended[column] == RUNNING:
        return min(length, ENDLESS_STEPS)
    if found.ended[column] != SETTLED or run.problem.is_random:
        return length
    away = np.abs(shortest(found.paths.states[:length, :, column] - found.final[:, column], periods(run.problem)))
    moving = np.flatnonzero((away > 0.01 * away.max(axis=0)).any(axis=1))
    return min(length, int(1.25 * moving.max(initial=0)) + 10)


def _path(run: Run, found: Episodes, column: int, most: int) -> dict[str, Any]:
    steps, series = _series(run, found, slice(column, column + 1), most, _until_at_rest(run, found, column))
    cost = np.inf if found.ended[column] == VIOLATION else found.cost[column]
    path = {"steps": packed(steps), "series": [packed(row) for row in series[:, :, 0].T], "length": found.steps[column]}
    return path | {"ended": ENDINGS[found.ended[column]], "cost": run.problem.sign * cost}


def _bands(run: Run, found: Episodes, columns: slice, most: int) -> dict[str, Any]:
    """Quantiles over the episodes that are still running. An angle's are taken about its circular mean."""
    steps, series = _series(run, found, columns, most, found.steps[columns].max())
    for k, circle in enumerate(periods(run.problem)):
        if circle and (state := run.problem.states[k]).kind == "continuous":
            turns = np.angle(np.nansum(np.exp(2j * np.pi * (series[:, k] - state.low) / circle), axis=1)) / (2 * np.pi)
            mean = state.low + circle * (turns[:, None] % 1)
            series[:, k] = mean + shortest(series[:, k] - mean, circle)
    last = np.maximum((~np.isnan(series)).sum(axis=2, keepdims=True) - 1, 0)
    levels = np.take_along_axis(np.sort(series, axis=2), np.rint(last * QUANTILES).astype(int), axis=2)
    return {"steps": packed(steps), "series": [list(map(packed, rows)) for rows in levels.transpose(1, 2, 0)]}


def _refined(run: Run, start: Array, most: int) -> dict[str, Any] | None:
    problem = run.problem
    if not problem.actions or problem.beyond_the_mean or any(each.kind != "continuous" for each in problem.actions):
        return None
    try:
        refined = run.simulate(start, refine=True).refined
    except BadInput:  # Not every problem can be refined.
        return None
    return _path(run, refined[0], 0, most) if refined else None
