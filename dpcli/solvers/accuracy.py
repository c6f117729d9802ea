"""How far a grid's values at the starts are from the stated problem's, and how cautious its policy must be.

The estimate is Richardson's: if the change from one grid to the next shrinks by a ratio r, what is left after a change
d is d / (r - 1). Without noise, the gap between the value and the policy's real cost is an error too.
"""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.solvers.choices import growth
from dpcli.solvers.grid_solution import GridSolution
from dpcli.trajectory.rollout import VIOLATION, roll_out

CAUTIONS = (0.01, 0.1, 0.5, 1.0)
"""How far the policy's view of a margin moves from the interpolated one toward the worst node of the cell."""


def watched_states(solution: GridSolution) -> Array:
    """The starts or, if the file has none, a few states spread over the ranges."""
    problem = solution.model.problem
    if len(problem.starts):
        return problem.starts.T
    return np.array([solution.model.samples[name][:16] for name in problem.state_names])


def richardson(values: list[Array], dimensions: int, order: float) -> Array:
    """From the values at the starts on successive grids; `order` is the best that the scheme can do."""
    with np.errstate(all="ignore"):
        changes, factor = np.abs(np.diff(values[-3:], axis=0)), growth(dimensions)
        ratio = np.clip(changes[0] / changes[-1], factor**0.7, factor**order) if len(changes) > 1 else factor
        errors = changes[-1] / (np.nan_to_num(ratio, nan=factor) - 1)
        if len(changes) > 1:  # two grids can agree by luck
            errors = np.fmax(errors, np.where(np.isfinite(changes[0]), changes[0], 0) / factor ** (2 * order + 1))
    return np.where(np.isfinite(errors), errors, np.inf)


def choose_caution(solution: GridSolution) -> None:
    """Interpolated margins can promise a little too much. Take the least caution with which the policy keeps to the
    constraints from the starts and, as far as any does, from feasible states all over the ranges."""
    model, problem = solution.model, solution.model.problem
    if solution.stored.margins is None or not solution.grid.continuous:
        return
    solution.tuning["caution"] = CAUTIONS[0]
    if model.noises:
        return
    others = np.array([model.samples[name][:23] for name in problem.state_names])
    others = solution.grid.states(solution.grid.nearest(others))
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
