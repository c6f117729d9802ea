"""Whether a solution meets `solver.accuracy`, and what that is relative to."""

import numpy as np

from dpcli.audit.solution import IteratedSolution
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import action_limits, named
from dpcli.model.step import Model
from dpcli.simulate.plant import SETTLED, STOP
from dpcli.simulate.rollout import roll_out


def error_scales(model: Model, values: Array, typical: float, spends: Array | bool = False) -> Array:
    """For each start: its own value, unless that is next to nothing. `typical` is the size of the table's values, which
    wide ranges make huge, so it counts only where a start may well be worth 0, which one that `spends` is not."""
    starts, sizes = model.problem.starts.T, np.where(np.isfinite(values), np.abs(values), 0)
    idle = named(model, starts, np.clip(0, *action_limits(model, starts))) | dict.fromkeys(model.noise_names, 0.0)
    cost, stopped = evaluate([model.motion.cost, model.stopped], idle)
    may_be_free = (stopped > 0) | (
        (np.abs(cost) <= 1e-12 * typical) & (model.motion.cost.is_constant or not model.noises)
    )
    cancels = model.cost_range[0] < 0 < model.cost_range[1]
    floors = np.where((may_be_free & np.logical_not(spends)) | cancels, 0.01, 1e-8) * typical
    if cancels and model.problem.criterion == "worst-step":  # a level passes through 0 just where it matters
        floors = np.full_like(floors, typical)
    return np.where(np.isfinite(values), np.maximum(sizes, np.maximum(floors, 0.01 * sizes.max())), np.inf)


def watched_states(model: Model) -> Array:
    """The starts or, if the file has none, a few states spread over the ranges."""
    problem = model.problem
    if len(problem.starts):
        return problem.starts.T
    return model.sampled_states[:, :16]


def allowed_errors(model: Model, values: Array, typical: float, spends: Array | bool = False) -> Array:
    """At the watched states, which have these values. Any error is allowed at an infeasible one."""
    if len(model.problem.starts):
        return model.problem.options.accuracy * error_scales(model, values, typical, spends)
    sizes = np.abs(values[np.isfinite(values)])
    least = max(sizes.sum() / max(len(sizes), 1), 0.01 * typical)
    return model.problem.options.accuracy * np.maximum(np.abs(values), least)


def starts_arrive(solution: IteratedSolution) -> bool:
    """Whether paths from all the starts reach a stop or a rest that is free, and so disprove values that grow without
    bound."""
    model = solution.model
    if model.noises or model.cost_range[0] < 0 or not len(model.problem.starts):
        return False
    controller = solution.controller("auto")
    runs = roll_out(model, controller, model.problem.starts.T, threads=solution.threads)
    staying = roll_out(model, controller, runs.final, steps=1).cost
    is_free = runs.cost + staying == runs.cost
    return bool(((runs.ended == STOP) | ((runs.ended == SETTLED) & is_free)).all())
