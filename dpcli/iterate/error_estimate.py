"""How far a grid's values at the starts are from the stated problem's, and how cautious its policy must be.

The estimate is Richardson's: if the change from one grid to the next shrinks by a ratio r, what is left after a change
d is d / (r - 1). Without noise, the gap between the value and the policy's real cost is an error too.
"""

from typing import Any

import numpy as np

from dpcli.expr.graph import ordered
from dpcli.expr.operations import JUMPS, Array
from dpcli.grid.settings import LARGE, free_axes
from dpcli.grid.solution import GridSolution
from dpcli.iterate.accuracy import error_scales
from dpcli.model.step import Model
from dpcli.simulate.plant import STOP, VIOLATION
from dpcli.simulate.rollout import Episodes, roll_out

LOOK_AHEADS = (0.2, 0.35, 0.5, 0.75, 1.0, 1.25, 1.5)
STAGES, STAGE_SEGMENTS = 20, 10
CAUTIONS = (0.01, 0.1, 0.5, 1.0)
"""How far the policy's view of a margin moves from the interpolated one toward the worst node of the cell."""


def watched_states(model: Model) -> Array:
    """The starts or, if the file has none, a few states spread over the ranges."""
    problem = model.problem
    if len(problem.starts):
        return problem.starts.T
    return model.sampled_states[:, :16]


def richardson(earlier: Array, latest: Array, factor: float, least_order: float, most_order: float) -> Array:
    """What is left after two changes of these sizes, from cells that shrank by `factor` each time."""
    with np.errstate(all="ignore"):
        return latest / (np.nan_to_num(np.clip(earlier / latest, factor**least_order, factor**most_order), nan=2) - 1)


def real_gaps(runs: Episodes, values: Array) -> Array:
    """Between values and the costs of runs without noise, less the last step before a stop, which no cells settle."""
    a_step = np.abs(runs.cost) / np.maximum(runs.steps, 1) * (runs.ended == STOP)
    return np.where(runs.ended == VIOLATION, np.inf, np.maximum(np.abs(runs.cost - values) - a_step, 0))


def estimate_errors(
    solution: GridSolution, values: list[Array], shapes: list[tuple[int, ...]], bound: float
) -> Array | None:
    """From the starts' `values` on successive grids of these `shapes`, and the `bound` on the last one's iteration."""
    if not solution.grid.continuous:
        return np.full(len(values[-1]), bound)
    if len(values) < 2:
        return np.full(len(values[-1]), np.inf) if free_axes(solution.model) else None
    factor = max(np.max(np.divide(shapes[-1], shapes[-2])), 1.1)
    jumps = _has_jumps(solution.model)
    order = 3 if solution.scheme.settings.interpolation == "cubic" and not jumps else 1
    with np.errstate(all="ignore"):
        changes = np.diff(values[-3:], axis=0)
        latest = np.abs(changes[-1])
        errors = latest / (factor ** min(order, 1.5) - 1)
        if len(changes) > 1:
            earlier, steady = np.abs(changes[0]), changes[0] * changes[1] > 0
            left = richardson(earlier, latest, factor, 2 if order > 1 else 0.8, order)
            # Two grids can agree by luck, above all when the change has just turned round.
            luck = earlier / (factor if jumps else np.where(steady, factor ** (order + 2), factor**3))
            luck = np.where(latest > factor * earlier, latest, luck)  # changes that grow are not yet converging
            errors = np.where(np.isfinite(earlier), np.fmax(np.where(steady, left, errors), luck), errors)
    return np.where(np.isfinite(errors), errors, np.inf) + bound


def _has_jumps(model: Model) -> bool:
    """Whether a cost jumps at some state. Its error then depends on where the nearest node happens to lie."""
    problem = model.problem
    continuous = problem.names_of("continuous")
    costs = ordered([problem.running, problem.per_step, problem.terminal])
    # Under noise a run overshoots a stop's boundary, so the value just inside it is not the stop's.
    stops = bool(model.noises) and model.stopped.uses(continuous)
    return stops or any(node.op in JUMPS and node.uses(continuous) for node in costs)


def is_accurate(solution: GridSolution, values: Array, errors: Array, level: int) -> bool:
    """Whether `solver.accuracy` is met at the watched states."""
    model, problem, feasible = solution.model, solution.model.problem, np.isfinite(values)
    if not feasible.all() and len(problem.starts) and level < 2:
        return False  # a finer grid may find a way through
    if not len(problem.starts):
        sizes = np.abs(values[feasible])
        scales = np.maximum(sizes, max(sizes.sum() / max(len(sizes), 1), 0.01 * solution.stored.typical_value()))
        return bool((errors[feasible] <= problem.options.accuracy * scales).all())
    allowed = (problem.options.accuracy * error_scales(model, values, solution.stored.typical_value()))[feasible]
    if not (errors[feasible] <= allowed).all():
        return False
    # Under noise only a value that is held at its floor, where all coarse grids agree, is worth a simulation.
    if model.noises and (values > solution.tuning.get("floor", -np.inf)).all():
        return True
    count = 16 if model.noises else 1
    runs = roll_out(
        model, solution.controller(), problem.starts.T[:, feasible], episodes=count, threads=solution.threads
    )
    return bool((real_gaps(runs, values[feasible].repeat(count)).reshape(-1, count).mean(axis=1) <= allowed).all())


def arrives_anyway(solution: GridSolution) -> bool:
    """Whether paths from all the starts reach a stop, and so disprove values that grow without bound."""
    model = solution.model
    if model.noises or model.cost_range[0] < 0 or not (model.problem.stops and len(model.problem.starts)):
        return False
    runs = roll_out(model, solution.controller("auto"), model.problem.starts.T, threads=solution.threads)
    return bool((runs.ended == STOP).all())


def tune_policy(solution: GridSolution) -> None:
    _choose_look_ahead(solution)
    _choose_caution(solution)


def _choose_look_ahead(solution: GridSolution) -> None:
    """A policy decides anew at every step, so a short look ahead is right, unless the table is too rough to trust up
    close. Where solving took long anyway, the real cost from the starts decides."""
    if not solution.scheme.settings.strides:
        return
    if solution.size >= LARGE and len(solution.model.problem.starts):
        solution.tuning |= best_trial(solution)[1]
    else:
        _look_ahead(solution, LOOK_AHEADS[0])


def _look_ahead(solution: GridSolution, share: float) -> dict[str, Any]:
    solution.tuning["look ahead"] = share
    solution.tuning["escapes"] = bool(solution.stalls(watched_states(solution.model))[1].any())
    return {key: solution.tuning[key] for key in ("look ahead", "escapes")}


def best_trial(solution: GridSolution) -> tuple[float, dict[str, Any]]:
    """For a scheme of long steps: the least real cost, summed over the starts, and the way of deciding that has it."""
    best: tuple[float, dict[str, Any]] = np.inf, _look_ahead(solution, LOOK_AHEADS[0])
    for share in LOOK_AHEADS:
        manner = _look_ahead(solution, share)
        if (cost := _trial(solution, best[0])) < best[0]:
            best = cost, manner
    return best


def _trial(solution: GridSolution, to_beat: float) -> float:
    """In stages, so as to end once next to nothing is left to spend, or too much has been."""
    model, tuning, states = solution.model, solution.tuning, solution.model.problem.starts.T
    steps, spent, weight = int(STAGE_SEGMENTS * tuning["longest"] * tuning["stride most"]), 0.0, np.ones(1)
    for _ in range(STAGES):
        runs = roll_out(model, solution.controller("auto"), states, steps=steps, threads=solution.threads)
        if (runs.ended == VIOLATION).any():
            return np.inf
        states, spent, weight = runs.final, spent + float((weight * runs.cost).sum()), weight * runs.weight
        left = weight * solution.guess(states)
        if np.abs(left).sum() < 1e-3 * abs(spent) or (model.cost_range[0] >= 0 and spent > to_beat):
            break
    return spent + float(left.sum())


def _choose_caution(solution: GridSolution) -> None:
    """Interpolated margins can promise a little too much. Take the least caution with which the policy keeps to the
    constraints from the starts and, as far as any does, from feasible states all over the ranges."""
    model, problem = solution.model, solution.model.problem
    if solution.stored.margins is None or not solution.grid.continuous:
        return
    solution.tuning["caution"] = CAUTIONS[0]
    if model.noises:
        return
    others = solution.grid.states(solution.grid.nearest(model.sampled_states[:, :23]))
    states = np.concatenate([problem.starts.T, others[:, np.isfinite(solution.values(others))]], axis=1)
    faults = []
    for caution in CAUTIONS:
        solution.tuning["caution"] = caution
        steps = None if problem.horizon else 2 * sum(solution.grid.shape)
        fails = (
            roll_out(model, solution.controller("auto"), states, steps=steps, threads=solution.threads).ended
            == VIOLATION
        )
        faults.append((fails[: len(problem.starts)].sum(), fails.sum(), caution))
        if not fails.any():
            break
    solution.tuning["caution"] = min(faults)[2]
