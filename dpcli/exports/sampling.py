"""Any solution as tables on a grid: its own, or samples of its value and policy."""

import math

import numpy as np

from dpcli.exports.saved_tables import Tables
from dpcli.expr.operations import Array
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.levels import first_grid, free_axes
from dpcli.runs.run import Run
from dpcli.spec.errors import BadInput
from dpcli.spec.points import nearest_listed
from dpcli.spec.problem import Action, Points, Problem

LOOK_UPS = 1e8
"""What sampling may cost, if that gives between 20,000 and 300,000 nodes."""
MOST_SAMPLES = 20_000_000
_BATCH = 1 << 16


def _grid(run: Run, steps: int) -> Grid:
    """The file's grid if it states one for every state and that is not too large; otherwise an even one."""
    grid = first_grid(run.model)
    if free_axes(run.model) or grid.size * steps > MOST_SAMPLES:
        nodes = np.clip(LOOK_UPS / run.solution.look_ups, 20_000, 300_000) / math.sqrt(steps)
        nodes /= math.prod(axis.count for axis in grid.axes if not axis.points)
        cells = int(np.clip(nodes ** (1 / max(len(grid.continuous), 1)) // 2 * 2, 2, 4096))
        grid = Grid(tuple(Axis(a.state, a.points and Points(cells + (not a.state.wraps))) for a in grid.axes))
    if grid.size * steps > MOST_SAMPLES:
        size = f"{grid.size * steps:,} entries, and the limit is {MOST_SAMPLES:,}"
        raise BadInput(f"this solution is no grid, and the coarsest one to sample it on has {size}")
    return grid


def sampled_tables(run: Run, warnings: list[str], for_control: bool = False) -> Tables:
    """`for_control` keeps the actions at infeasible states, and leaves the values out."""
    problem, controller = run.problem, run.controller()
    steps = problem.horizon or problem.period or 1
    grid = _grid(run, steps)
    values = np.empty((0 if for_control else steps + bool(problem.horizon or problem.period), grid.size))
    policy = np.empty((steps, grid.size, len(problem.actions)))
    for step in range(max(steps, len(values))):
        for first in range(0, grid.size, _BATCH):
            own = slice(first, min(first + _BATCH, grid.size))
            states = grid.states(np.arange(own.start, own.stop))
            if not for_control:
                values[step, own] = problem.sign * run.solution.values(states, run.checked_step(step, last=True)) + 0.0
            if step < steps:
                policy[step, own] = controller(states, step).T
    if not for_control:
        policy[np.isinf(values[:steps])] = np.nan
    warnings.append(f"this solution is no grid, so it was sampled on {' x '.join(map(str, grid.shape))} nodes")
    return Tables(grid, values, policy)


def on_listed_values(problem: Problem, action: Action, stored: Array) -> Array:
    """Each entry on the nearest value of an action that has a fixed list, which single precision only comes near."""
    listed, points = action.values, problem.grid.get(action.name)
    if points and action.kind == "continuous" and action.low.is_constant and action.high.is_constant:
        listed = points.between(action.low.data, action.high.data)
    if listed is None:
        return stored
    return np.where(np.isnan(stored), np.nan, nearest_listed(listed, stored))
