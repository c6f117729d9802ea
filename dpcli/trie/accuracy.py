"""How far the adaptive grid's values are from the stated problem's, and how its policy decides best.

The error at a start is Richardson's estimate, from the rounds that had a fraction of the states, plus the gap between
the value and the policy's real cost.
"""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.settings import growth
from dpcli.iterate.accuracy import error_scales
from dpcli.iterate.error_estimate import CAUTIONS, real_gaps, richardson
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import roll_out
from dpcli.trie.operator import TrieIteration
from dpcli.trie.solution import TrieSolution

History = list[tuple[int, list[float]]]
"""For each round that is done: its states, and its values at the starts."""

MANY_STATES = 20_000
"""From this many states on, two resolutions are enough to estimate the error."""
FEW_STATES = 3000
"""Up to this many states, cells are too coarse to say that a problem is infeasible or unbounded."""


def is_accurate(iteration: TrieIteration, history: History) -> bool:
    solution, resolutions = iteration.solution, _resolutions(iteration.solution, history)
    values, feasible = resolutions[-1], np.isfinite(resolutions[-1])
    doubtful = not (feasible.all() if len(solution.model.problem.starts) else feasible.any())
    if not iteration.progress.ending:
        return False
    if doubtful and (solution.size <= FEW_STATES or np.isfinite(resolutions[-2:, ~feasible]).any()):
        return False
    if len(resolutions) < 3 and solution.size < MANY_STATES:  # two coarse tables can agree by luck
        return False
    errors = extrapolated_errors(solution, history)
    return is_within(iteration, values, errors) and is_within(iteration, values, errors + tuned_gaps(solution, values))


def is_within(iteration: TrieIteration, values: Array, errors: Array) -> bool:
    """`solver.accuracy`, at every feasible start or, if the file has none, on average over the ranges."""
    problem, feasible = iteration.solution.model.problem, np.isfinite(values)
    if not len(problem.starts):
        return bool(errors[feasible].sum() <= problem.options.accuracy * np.abs(values[feasible]).sum())
    bounded = np.abs(iteration.solution.table[iteration.bounded()])
    scales = error_scales(iteration.solution.model, values, float(np.median(bounded)) if len(bounded) else 0)
    return bool((errors <= problem.options.accuracy * scales)[feasible].all())


def _resolutions(solution: TrieSolution, history: History) -> Array:
    """The starts' values in the last round and in those whose cells were, on average, whole steps coarser."""
    dimensions, picked = solution.trie.dimensions, [history[-1]]
    for size, values in reversed(history):
        if size * growth(dimensions) ** dimensions <= picked[0][0]:
            picked.insert(0, (size, values))
    return np.array([values for _, values in picked])


def extrapolated_errors(solution: TrieSolution, history: History) -> Array:
    """If the change from one resolution to the next shrinks by r, what is left after a change d is d / (r - 1). Unlike
    a uniform grid's, these changes follow no steady law, so their signs say nothing."""
    values, order = _resolutions(solution, history), 1 if solution.scheme.segment.length == "cell" else 2
    if len(values) < 2:
        return np.full(len(values[0]), np.inf)
    factor = 2.0  # the states went where the error was, so they gain as much in any dimension as they do in two
    with np.errstate(all="ignore"):
        changes = np.abs(np.diff(values[-3:], axis=0))
        luck = np.where(np.isfinite(changes[0]), changes[0], 0) / factor ** (2 * order + 1)
        errors = np.maximum(richardson(changes[0], changes[-1], factor, 0.7, order), luck)
    return np.where(np.isfinite(errors), errors, np.inf)


def tuned_gaps(solution: TrieSolution, values: Array) -> Array:
    """Between the values and the real costs at the starts, where one run tells them. Of the ways to decide, the
    solution keeps that which does best: interpolated margins can promise a little too much, and a long held action
    can stall short of a goal."""
    model, tuning, gaps, feasible = solution.model, solution.tuning, np.zeros(len(values)), np.isfinite(values)
    cautions = (0.0,) if solution.feasible.all() else CAUTIONS
    tuning["decisions"] = {"caution": cautions[0]}
    if model.noises or not len(model.problem.starts) or not feasible.any():
        return gaps
    tried = []
    for caution in cautions:
        for longest in (tuning["longest"], 1):
            tuning["decisions"] = {"caution": caution, "longest": longest}
            runs = roll_out(model, solution.controller(), model.problem.starts[feasible].T, threads=solution.threads)
            fails = runs.ended == VIOLATION
            tried.append((fails.sum(), runs.cost[~fails].sum(), tuning["decisions"], runs))
        if min(each[0] for each in tried) == 0:
            break
    _, _, tuning["decisions"], runs = min(tried, key=lambda each: each[:2])
    gaps[feasible] = real_gaps(runs, values[feasible])
    return gaps
