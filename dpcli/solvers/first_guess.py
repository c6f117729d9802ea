"""What a grid's tables hold before their first sweep."""

import numpy as np

from dpcli.expr.graph import Node, apply, clip, element, where
from dpcli.expr.operations import Array
from dpcli.model.step import Model
from dpcli.solvers.solution import Solution
from dpcli.sweep.tables import Tables
from dpcli.tables.grid import SLAB, Grid, spaced


def _allowed(model: Model, position: int, wanted: Node | None) -> Node:
    """An action that is allowed, near `wanted` or else near 0: a kept action is tried as it stands."""
    action, (low, high) = model.problem.actions[position], model.action_bounds[position]
    points, near = model.problem.grid.get(action.name), clip(0 if wanted is None else model.timed(wanted), low, high)
    listed = action.values
    if points and low.is_constant and high.is_constant:
        listed = spaced(points, low.data, high.data)
    elif points:
        return low if points.values is None else element(points.values, 0)
    if listed is None:
        return near
    best: Node = element(listed, 0)
    for value in listed[1 : None if wanted is not None and len(listed) < 1000 else 1].tolist():
        best = where(apply("lt", apply("abs", near - value), apply("abs", near - best)), value, best)
    return best


def first_guess(tables: Tables, earlier: Solution | None) -> None:
    """From the file's `initial_value` and `initial_policy`, or from an earlier run, or else zero."""
    model, xp, grid = tables.scheme.model, tables.device.xp, tables.grid
    problem, options, count = model.problem, model.problem.options, len(model.problem.actions)
    if problem.horizon:
        return
    for slot in range(tables.scheme.slots):
        action = _allowed(model, slot % count, (options.initial_policy or {}).get(problem.action_names[slot % count]))
        for step, layer in enumerate(tables.policy):
            tables.fill(layer[slot], action, step)
    values = tables.values[0]
    if earlier:
        same_actions = earlier.model.problem.action_names == problem.action_names
        smooth = [
            k
            for k, action in enumerate(problem.actions)
            if action.kind == "continuous" and action.name not in problem.grid
        ]
        policy = earlier.controller("nearest" if earlier.kind == "grid" else None)
        for first in range(0, grid.size, SLAB):
            states = grid.states(np.arange(first, min(first + SLAB, grid.size)))
            values[first : first + SLAB] = xp.asarray(earlier.guess(states))
            if same_actions and smooth:
                tables.policy[:, smooth, first : first + SLAB] = xp.asarray(np.nan_to_num(policy(states, 0)[smooth]))
    elif options.initial_value is not None:
        tables.fill(values, model.timed(options.initial_value) * problem.sign)
    else:
        return
    finite = xp.isfinite(values)
    values[~finite] = values[finite].max() if finite.any() else 0


def inherit(tables: Tables, coarse: Grid, values: Array, policy: Array) -> None:
    """Interpolate the values; take each action from the nearest node, since a blend may be no action at all."""

    def take(out: Array, table: Array, nearest: bool) -> None:
        for flat, part in tables.grid.resampled(table, coarse, nearest):
            out[flat] = tables.device.xp.asarray(part)

    take(tables.values[0], values, nearest=False)
    for step, slot in np.ndindex(policy.shape[:2]):
        take(tables.policy[step, slot], policy[step, slot], nearest=True)
