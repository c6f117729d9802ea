"""The kernel arguments that follow a grid's resolution: segment lengths, and where the model at rest takes over.

A backup loses accuracy in two ways: by interpolating, once a segment, and by holding the action, with the square of
the segment's length. Segments therefore cross a few cells, and shrink as the cells do.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dpcli.bellman.segment import STRIDE
from dpcli.expr.graph import ONE, ZERO, evaluate
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid
from dpcli.grid.scheme import Scheme, Settings
from dpcli.grid.settings import first_grid, value_bounds
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model

if TYPE_CHECKING:
    from dpcli.trajectory.equilibrium import Equilibrium


LADDER_CELLS, LONGEST_LADDER = 16, 64
GHOST_CELLS = 10
"""An infeasible node is dearer than its neighbours by at most the cost of crossing this many cells."""
STRIDE_CELLS = 3.5
"""The cells that a long step crosses on a 128 x 128 grid; more with more states, whose grids are coarser."""
STRIDE_ERROR = 0.1
"""In cells: how far off a long step of the integrator may land, at nine states in ten."""
MOST_RESTS, REST_CELLS, REST_MISMATCH = 8, 4, 0.2
ATTRACTION_DIMENSIONS = 3
"""With fewer states a grid is fine enough to show the way into a rest."""


def with_regulators(model: Model, settings: Settings) -> tuple[list["Equilibrium"], Settings]:
    """States to stay at, in a problem where nothing costs less: their value is the least there can be. Without a
    discount nothing else holds the table there, unless a node happens to be one."""
    problem = model.problem
    open_ended = not (problem.horizon or problem.period or problem.stops or model.noises)
    anchors = not settings.textbook or (settings.length != "step" and model.discount is ONE)
    if (
        not (open_ended and anchors)
        or any(state.kind != "continuous" for state in problem.states)
        or problem.criterion != "total"
        or (floor := value_bounds(model)[0]) == -np.inf
    ):
        return [], settings
    from dpcli.trajectory.equilibrium import distinct_equilibria

    rests: list[Equilibrium] = []
    for rest in distinct_equilibria(model):
        apart = (_cells_apart(first_grid(model), known.state[:, None], rest.state[:, None])[0] for known in rests)
        if math.isclose(rest.value, floor, rel_tol=1e-9) and min(apart, default=1) > 0.5 and len(rests) < MOST_RESTS:
            rests.append(rest)
    # Where there are several there may be more, and those are free only if the table may dip between its nodes.
    return rests, replace(settings, near_rest=bool(rests), dips=len(rests) > 1)


def tuning_for(scheme: Scheme, grid: Grid, rests: list["Equilibrium"]) -> dict[str, Any]:
    model, settings = scheme.model, scheme.settings
    tuning: dict[str, Any] = {"longest": max(settings.longest, 1), "shortest": 1}
    floor = min(value_bounds(model)[0], 0 if settings.textbook else np.inf)  # a textbook table starts from 0
    if floor > -np.inf and model.problem.criterion == "total" and all(s.cost is ZERO for s in scheme.shared):
        tuning["floor"] = floor
    speed = 1.0
    if grid.continuous and not model.problem.horizon:
        values = model.samples | {noise.name: 0.0 for noise in model.noises if noise.name not in model.samples}
        moved = np.array(evaluate(model.motion.moved, values | {SLACK.data: DOUBLE_SLACK}))
        speed = _middle(_cells_apart(grid, model.sampled_states, moved)) + 1e-6
        if model.discount is ONE and model.can_fail:
            costs = np.abs(evaluate([model.motion.cost], values)[0])
            tuning["ghost penalty"] = float(costs[np.isfinite(costs)].sum() / len(costs) * max(GHOST_CELLS / speed, 1))
    if settings.length == "ladder":
        rungs = round(math.log2(np.clip(np.nan_to_num(LADDER_CELLS / speed), 1, LONGEST_LADDER)))
        tuning["longest"] = max(2**rungs, settings.pieces)
        if model.stopped is not ZERO:
            worth = np.abs(evaluate([model.motion.cost, model.stop_cost * (1 - model.discount)], values))
            tuning["step's worth"] = 0.9 * float(np.sort(np.nan_to_num(worth, posinf=0))[:, len(worth.T) // 2].sum())
        tuning["margin rung"] = 2 ** int(math.log2(np.clip(2 / speed, 1, 2**rungs)))
    if settings.strides:
        tuning |= _strides(scheme, grid)
    if rests:
        regions = sorted((_rest_region(model, grid, rest) for rest in rests), key=lambda region: not region[-1])
        tuning |= {"rest count": len(rests), "rests": [x for region in regions for x in region]}
        tuning["modelled rests"] = sum(bool(region[-1]) for region in regions)
    return tuning


def for_decisions(tuning: dict[str, Any]) -> dict[str, Any]:
    """The arguments that differ when the policy decides. A ladder goes further, to see a stop exactly; a segment of
    long steps is "look ahead" times as long, but at least one step; and a flat anchor would let the state wander."""
    changes = {"rest count": tuning.get("modelled rests", 0), "arrival bonus": tuning.get("step's worth", 0)}
    if "margin rung" in tuning:
        return changes | {"longest": max(tuning["longest"], min(4 * tuning["longest"], LONGEST_LADDER))}
    if "stride cells" not in tuning:
        return changes
    share = tuning.get("look ahead", 1)
    legs = max(1, round(tuning["longest"] * share))
    least, most, cells = (
        tuning[f"stride {key}"] * share * tuning["longest"] / legs for key in ("least", "most", "cells")
    )
    return changes | {
        "longest": legs,
        "stride least": max(least, 1),
        "stride most": max(most, 1),
        "stride cells": cells,
    }


def _middle(distances: Array) -> float:
    """As `np.median`, which would import numpy.ma."""
    return float(np.sort(np.nan_to_num(distances))[len(distances) // 2])


def _next(scheme: Scheme, values: dict[str, Any], stride: Any = 1.0) -> Array:
    return np.array(evaluate(scheme.segment.motion.moved, values | {SLACK.data: DOUBLE_SLACK, STRIDE: stride}))


def _cells_apart(grid: Grid, here: Array, there: Array) -> Array:
    squares = np.zeros(there.shape[1])
    with np.errstate(all="ignore"):
        for axis, a, b in zip(grid.axes, here, there, strict=True):
            if axis.points:
                apart = np.abs(b - a) / axis.width
                squares += (np.minimum(apart, axis.cells - apart) if axis.state.wraps else apart) ** 2
    return np.sqrt(squares)


def _strides(scheme: Scheme, grid: Grid) -> dict[str, Any]:
    model = scheme.model
    problem, here = model.problem, model.sampled_states
    middle = {name: sum(model.ranges[name]) / 2 for name in problem.action_names}
    drifted = _next(scheme, model.samples | middle)
    authority = _middle(_cells_apart(grid, drifted, _next(scheme, model.samples)) * 0.3) ** 2 + 1e-12
    speed = np.sqrt(_cells_apart(grid, here, drifted) ** 2 + authority)
    dimensions = len(grid.shape)
    along = grid.size ** (1 / dimensions)
    # A stated grid of a dozen nodes an axis suits only a nearly quadratic value, which short segments read exactly.
    share = min(max(first_grid(model).size ** (1 / dimensions) / 130, 0.1), 0.25)
    cells = min(STRIDE_CELLS * max(dimensions / 2, 0.8) ** 1.8 * (along / 128) ** (1 / 3), share * along)
    typical = cells / np.sort(speed)[len(speed) // 10]
    least, most = 0.4 * typical, typical
    steps, legs = np.clip(cells / speed, least, most), 1
    while legs < min(most, LONGEST_LADDER):
        stride = np.maximum(steps / legs, 1)
        half = dict(zip(problem.state_names, _next(scheme, model.samples, stride / 2), strict=True))
        error = _cells_apart(
            grid, _next(scheme, model.samples, stride), _next(scheme, model.samples | half, stride / 2)
        )
        if error.max() < 100 * STRIDE_ERROR and np.sort(error)[9 * len(error) // 10] < STRIDE_ERROR:
            break
        legs += 1 + legs // 3
    limits = {"least": max(least / legs, 1), "most": max(most / legs, 1), "cells": cells / legs}
    return {f"stride {key}": float(value) for key, value in (limits | {"authority": authority}).items()} | {
        "longest": legs
    }


def _rest_region(model: Model, grid: Grid, rest: "Equilibrium") -> list[float]:
    """The largest ball, up to a few cells, on which the quadratic model keeps Bellman's equation and every bound.
    With no such model, the value is flat within about half a cell of the rest state."""
    from dpcli.trajectory.attraction import Attraction, region_of_attraction

    widths, local, problem = np.array([axis.width for axis in grid.axes]), rest.local, model.problem
    funnel = region_of_attraction(local) if local and problem.dimensions >= ATTRACTION_DIMENSIONS else Attraction()

    def ball(radius: float, hessian: Array) -> list[float]:
        return np.concatenate([[rest.value], funnel, rest.state, 1 / (radius * widths), hessian.ravel()]).tolist()

    if local:
        low, high = problem.ranges[..., None]
        rays = (model.sampled_states[:, :64] - (low + high) / 2) / (high - low)
        rays *= widths[:, None] / np.linalg.norm(rays, axis=0)
        radii = REST_CELLS * 0.8 ** np.arange(24)
        states = rest.state[:, None] + (rays[:, None] * radii[:, None]).reshape(len(rays), -1)
        values = dict(
            zip((*problem.state_names, *problem.action_names), (*states, *local.actions(states)), strict=True)
        )
        roots = [model.motion.cost, model.motion.landing_margin, model.action_margin, *model.motion.next]
        cost, landing, margin, *following = evaluate(roots, values | {"step": 0, SLACK.data: DOUBLE_SLACK})
        mismatch = np.abs(cost + model.discount.data * local.values(np.array(following)) - local.values(states))
        mismatch, cost, margin = (x.reshape(len(radii), -1) for x in (mismatch, cost, np.maximum(landing, margin)))
        trusted = (mismatch.mean(axis=1) <= REST_MISMATCH * cost.mean(axis=1)) & (margin.max(axis=1) <= 0)
        if trusted[-1]:
            return ball(radii[np.flatnonzero(np.logical_and.accumulate(trusted[::-1])[::-1])[0]], local.hessian)
    return ball(0.8, np.zeros((len(widths), len(widths))))
