"""The kernel arguments that follow a grid's resolution: segment lengths, and where the model at rest takes over.

A backup loses accuracy in two ways: by interpolating, once a segment, and by holding the action, with the square of
the segment's length. Segments therefore cross a few cells, and shrink as the cells do.
"""

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from dpcli.bellman.segment import STRIDE
from dpcli.expr.graph import ONE, ZERO, evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.sweep.scheme import Scheme, Settings
from dpcli.tables.grid import Grid

if TYPE_CHECKING:
    from dpcli.trajectory.rest import Rest


def E(n, d):
    return float(os.environ.get(n, d))


LADDER_CELLS, LONGEST_LADDER = E("LC", 16), 64
STRIDE_CELLS = E("SC", 5)
STRIDE_ERROR = E("SE", 0.1)
"""In cells: how far off a long step of the integrator may land, at nine states in ten."""
REST_CELLS, REST_MISMATCH = E("RC", 4), E("RM", 0.25)


def rest_of(model: Model, settings: Settings) -> "Rest | None":
    """A state that costs nothing to stay at, in a problem where nothing costs less: its value is exactly 0."""
    problem = model.problem
    open_ended = not (problem.horizon or problem.period or problem.stops or model.noises)
    if not open_ended or problem.criterion != "total" or model.cost_range[0] < 0:
        return None
    if settings.textbook and (settings.length == "step" or model.discount is not ONE):
        return None
    from dpcli.trajectory.rest import find_rest

    rest = find_rest(model)
    return rest if rest and rest.value == 0 else None


def tuning_for(scheme: Scheme, grid: Grid, rest: "Rest | None") -> dict[str, Any]:
    model, settings = scheme.model, scheme.settings
    tuning: dict[str, Any] = {"longest": max(settings.longest, 1), "shortest": 1}
    if model.cost_range[0] >= 0 and model.problem.criterion == "total" and all(s.cost is ZERO for s in scheme.shared):
        tuning["floor"] = 0.0
    if settings.length == "ladder":
        speed = np.nanmedian(np.sqrt(_cells_apart(grid, _states(model), _next(scheme, model.samples)) ** 2 + 1e-12))
        rungs = round(math.log2(np.clip(np.nan_to_num(LADDER_CELLS / speed), 1, LONGEST_LADDER)))
        tuning["longest"] = max(2**rungs, settings.pieces)
    if settings.strides:
        tuning |= _strides(scheme, grid)
    return tuning | (_rest_region(model, grid, rest) if rest else {})


def _states(model: Model) -> Array:
    return np.array([model.samples[name] for name in model.problem.state_names])


def _next(scheme: Scheme, values: dict[str, Any], stride: Any = 1.0) -> Array:
    return np.array(evaluate(scheme.segment.motion.moved, values | {SLACK.data: DOUBLE_SLACK, STRIDE: stride}))


def _cells_apart(grid: Grid, here: Array, there: Array) -> Array:
    squares = np.zeros(here.shape[1])
    with np.errstate(all="ignore"):
        for axis, a, b in zip(grid.axes, here, there, strict=True):
            if axis.points:
                apart = np.abs(b - a) / axis.width
                squares += (np.minimum(apart, axis.cells - apart) if axis.state.wraps else apart) ** 2
    return np.sqrt(squares)


def _strides(scheme: Scheme, grid: Grid) -> dict[str, Any]:
    model = scheme.model
    problem, here = model.problem, _states(model)
    middle = {name: sum(model.ranges[name]) / 2 for name in problem.action_names}
    drifted = _next(scheme, model.samples | middle)
    authority = float(np.nanmedian(_cells_apart(grid, drifted, _next(scheme, model.samples))) ** 2) + 1e-12
    speed = np.sqrt(_cells_apart(grid, here, drifted) ** 2 + authority)
    typical = STRIDE_CELLS / np.nanmedian(speed)
    least, most = typical * E("SL", 0.7), typical * E("SM", 1.5)
    steps, legs = np.clip(STRIDE_CELLS / speed, least, most), 1
    while legs < min(most, LONGEST_LADDER):
        stride = np.maximum(steps / legs, 1)
        half = dict(zip(problem.state_names, _next(scheme, model.samples, stride / 2), strict=True))
        error = _cells_apart(
            grid, _next(scheme, model.samples, stride), _next(scheme, model.samples | half, stride / 2)
        )
        if error.max() < 100 * STRIDE_ERROR and np.sort(error)[9 * len(error) // 10] < STRIDE_ERROR:
            break
        legs += 1 + legs // 3
    limits = {"least": max(least / legs, 1), "most": max(most / legs, 1), "cells": STRIDE_CELLS / legs}
    return {f"stride {key}": float(value) for key, value in (limits | {"authority": authority}).items()} | {
        "longest": legs
    }


def _rest_region(model: Model, grid: Grid, rest: "Rest") -> dict[str, Any]:
    """The largest ellipsoid, up to a few cells, in which the quadratic model keeps Bellman's equation and every bound.
    With no such model, the value is 0 within about half a cell of the rest state."""
    widths = np.array([axis.width for axis in grid.axes])
    region = {
        "rest state": rest.state.tolist(),
        "rest shape": np.diag(1.5 / widths**2).ravel().tolist(),
        "rest level": 0.0,
    }
    local, problem = rest.local, model.problem
    if local is None:
        return region
    curvatures, directions = np.linalg.eigh(local.hessian * widths * widths[:, None] / 2)
    if curvatures[0] <= 1e-9 * curvatures[-1]:
        return region
    rays = (_states(model)[:, :64] - [[(s.low + s.high) / 2] for s in problem.states]) / [
        [s.high - s.low] for s in problem.states
    ]
    rays = widths[:, None] * ((directions / np.sqrt(curvatures)) @ (rays / np.linalg.norm(rays, axis=0)))
    levels = REST_CELLS**2 * curvatures[-1] * 0.5 ** np.arange(30)
    states = rest.state[:, None] + (rays[:, None] * np.sqrt(levels)[:, None]).reshape(len(rays), -1)
    values = dict(zip((*problem.state_names, *problem.action_names), (*states, *local.actions(states)), strict=True))
    motion = model.motion
    cost, landing, margin, *following = evaluate(
        [motion.cost, motion.landing_margin, model.action_margin, *motion.next],
        values | {"step": 0, SLACK.data: DOUBLE_SLACK},
    )
    mismatch = np.abs(cost + model.discount.data * local.values(np.array(following)) - local.values(states))
    mismatch, cost, margin = (part.reshape(len(levels), -1) for part in (mismatch, cost, np.maximum(landing, margin)))
    trusted = (mismatch.mean(axis=1) <= REST_MISMATCH * cost.mean(axis=1) / 4) & (margin.max(axis=1) <= 0)
    if not trusted[-1]:
        return region
    level = levels[0 if trusted.all() else np.flatnonzero(~trusted)[-1] + 1]
    return region | {"rest shape": (local.hessian / (2 * level)).ravel().tolist(), "rest level": float(level)}
