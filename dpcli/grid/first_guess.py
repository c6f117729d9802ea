"""What a grid's tables hold before their first sweep."""

import math
from itertools import cycle
from typing import Any

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.bellman.action_values import is_continuous
from dpcli.expr.graph import Node, apply, clip, element, where
from dpcli.grid.grid import Grid
from dpcli.grid.lookup import SWITCH
from dpcli.grid.operator import GridOperator
from dpcli.iterate.operator import SLAB, slabs
from dpcli.model.properties import value_bounds
from dpcli.model.step import Model


def _allowed(model: Model, position: int, wanted: Node | None) -> Node:
    """An action that is allowed, near `wanted` or else near 0: a kept action is tried as it stands."""
    action, (low, high) = model.problem.actions[position], model.action_bounds[position]
    points, near = model.problem.grid.get(action.name), clip(0 if wanted is None else model.timed(wanted), low, high)
    listed = action.values
    if points and low.is_constant and high.is_constant:
        listed = points.between(low.data, high.data)
    elif points:
        return low if points.values is None else element(points.values, 0)
    if listed is None:
        return near
    best: Node = element(listed, 0)
    for value in listed[1 : None if wanted is not None and len(listed) < 1000 else 1].tolist():
        best = where(apply("lt", apply("abs", near - value), apply("abs", near - best)), value, best)
    return best


def first_guess(operator: GridOperator, earlier: Solution | None) -> None:
    """From the file's `initial_value` and `initial_policy`, from an earlier run, or as near 0 as values get."""
    model, xp, grid = operator.scheme.model, operator.device.xp, operator.grid
    problem, options, count = model.problem, model.problem.options, len(model.problem.actions)
    if problem.horizon:
        return
    for slot in range(operator.scheme.slots):
        action = _allowed(model, slot % count, (options.initial_policy or {}).get(problem.action_names[slot % count]))
        for step, layer in enumerate(operator.policy):
            operator.fill(layer[slot], action, step)
    values = operator.values[0]
    if earlier and model.preserves.one_fixed_point:
        same_actions = earlier.model.problem.action_names == problem.action_names
        smooth = [k for k, action in enumerate(problem.actions) if is_continuous(model, action)]
        policy = earlier.controller("nearest" if earlier.tabulated() else None)
        for first in range(0, grid.size, SLAB):
            operator.device.heed_interrupt()
            states = grid.states(np.arange(first, min(first + SLAB, grid.size)))
            values[first : first + SLAB] = xp.asarray(earlier.guess(states))
            if same_actions and smooth:
                operator.policy[:, smooth, first : first + SLAB] = xp.asarray(np.nan_to_num(policy(states, 0)[smooth]))
    elif options.initial_value is not None:
        operator.fill(values, model.timed(options.initial_value) * problem.sign)
    elif model.first_value:
        operator.fill(values, model.first_value)
    else:
        if not operator.scheme.settings.textbook and (level := np.clip(0, *value_bounds(model))):
            values[:] = level
        return
    parts = [values[part] for part in slabs([(0, grid.size)])]
    dearest = max(float(xp.where(xp.isfinite(part), part, -np.inf).max()) for part in parts)
    for part in parts:
        part[~xp.isfinite(part)] = dearest if dearest > -np.inf else 0


def inherit(operator: GridOperator, coarse: Grid, values: Any, policy: Any) -> None:
    if not operator.model.preserves.one_fixed_point:
        first_guess(operator, None)
        return
    _resample(operator, operator.values[:1], values[None], coarse, blends_within=math.inf)
    inherit_policy(operator, coarse, policy)


def inherit_policy(operator: GridOperator, coarse: Grid, policy: Any, blends: bool = False) -> None:
    """Each action is that of the nearest node, since a blend may be no action at all. If it `blends`, a continuous one
    is interpolated but across a switch, and so stays on a limit that moves with the state."""
    model, at_once = operator.model, max(SLAB // 8 // operator.size, 1)
    for slot, action in zip(range(policy.shape[1]), cycle(model.problem.actions)):
        low, high = model.ranges[action.name]
        gap = SWITCH * (high - low) if blends and is_continuous(model, action) else 0
        for steps in (slice(first, first + at_once) for first in range(0, len(policy), at_once)):
            _resample(operator, operator.policy[steps, slot], policy[steps, slot], coarse, gap)


def _resample(operator: GridOperator, out: Any, tables: Any, coarse: Grid, blends_within: float) -> None:
    """A row a table. Between entries further apart than `blends_within` the nearer is taken. It goes one axis at a
    time, slab by slab, where the tables are."""
    xp, on_device = operator.xp, operator.xp.asarray
    for rows, flat in operator.grid.slabs():
        operator.device.heed_interrupt()
        part = tables.reshape(-1, *coarse.shape)
        for k, (axis, old) in enumerate(zip(operator.grid.axes, coarse.axes, strict=True), 1):
            x = axis.nodes[rows] if k == 1 else axis.nodes
            if not old.points and len(x) == old.count:
                continue
            if not (blends_within and old.points):
                part = part.take(on_device(old.nearest(x)), k)
                continue
            (below, _), (above, share) = old.stencil(x)
            low, part = part.take(on_device(below), k), part.take(on_device(above), k)
            part -= low
            share = on_device(share.astype(part.dtype).reshape(-1, *[1] * (part.ndim - k - 1)))
            part *= share if blends_within == math.inf else xp.where(abs(part) <= blends_within, share, share > 0.5)
            part += low
        out[:, flat] = part.reshape(len(out), -1)
