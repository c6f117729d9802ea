"""The numbers of a backup that follow a grid's resolution: above all, the length of its segments.

A backup loses accuracy in two ways: by interpolating, once a segment, and by holding the action, with the square of
the segment's length. Segments therefore cross a few cells, and shrink as the cells do.
"""

import math
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from dpcli.audit.solution import Decision
from dpcli.bellman.arguments import Legs, Reading
from dpcli.bellman.regulators import Regulators
from dpcli.bellman.segment import STRIDE
from dpcli.expr.graph import ONE, ZERO, evaluate
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid, cells_apart
from dpcli.grid.levels import first_grid
from dpcli.grid.scheme import Scheme
from dpcli.grid.sweep import Strides
from dpcli.model.margins import DOUBLE_SLACK, SLACK, median
from dpcli.model.properties import value_bounds
from dpcli.records import record

LADDER_CELLS, LONGEST_LADDER = 16, 64
GHOST_CELLS = 10
"""An infeasible node is dearer than its neighbours by at most the cost of crossing this many cells."""
STRIDE_CELLS = 3.5
"""The cells that a long step crosses on a 128 x 128 grid; more with more states, whose grids are coarser."""
STRIDE_ERROR = 0.1
"""In cells: how far off a long step of the integrator may land, at nine states in ten."""


@record
class Calibration:
    """Plain data, saved with the run."""

    longest: int = 1
    """The most legs in a segment."""
    strides: dict[str, float] = field(default_factory=dict)
    """The fields of `Strides`, where a leg is a long step."""
    margin_rung: int = 0
    """Of a ladder: the shortest segment while margins move."""
    arrival_bonus: float = 0.0
    floor: float | None = None
    ghost_penalty: float | None = None
    regulators: list[list[float]] = field(default_factory=list)
    """The rows of `Regulators`, with those last that have no quadratic and are flat."""

    @property
    def segment_steps(self) -> float:
        return self.longest * self.strides.get("most", 1.0)

    def reading(self, sign: int = 1, decision: Decision | None = None) -> Reading:
        decision, floor = decision or Decision(), -math.inf if self.floor is None else self.floor
        return Reading(sign=sign, floor=floor, caution=decision.caution, back_off=decision.back_off)

    def regulator_arguments(self, flat: bool = True) -> Regulators:
        """A policy decides without the `flat` ones, on which it would let the state wander."""
        rows = [row for row in self.regulators if flat or row[-1]]
        return Regulators(count=len(rows), rows=np.array(rows, float))

    def for_decisions(self, look_ahead: float) -> tuple[Legs, Strides]:
        """A ladder goes further than in a sweep, to see a stop exactly. Long steps cover `look_ahead` times as much."""
        if self.margin_rung:
            longest = max(self.longest, min(4 * self.longest, LONGEST_LADDER))
            return Legs(longest=longest, arrival_bonus=self.arrival_bonus), Strides()
        legs = max(1, round(self.longest * look_ahead))
        if not self.strides:
            return Legs(longest=legs), Strides()
        least, most, cells = (
            self.strides[key] * look_ahead * self.longest / legs for key in ("least", "most", "cells")
        )
        strides = Strides(least=max(least, 1), most=max(most, 1), cells=cells, authority=self.strides["authority"])
        return Legs(longest=legs), strides


def calibrate(scheme: Scheme, grid: Grid, regulators: Sequence[list[float]] = ()) -> Calibration:
    model, settings = scheme.model, scheme.settings
    found = Calibration(max(settings.longest, 1), regulators=sorted(regulators, key=lambda row: not row[-1]))
    floor = min(value_bounds(model)[0], 0 if settings.textbook else np.inf)  # a textbook table starts from 0
    if floor > -np.inf and model.problem.criterion == "total" and all(s.cost is ZERO for s in scheme.post_decision):
        found = replace(found, floor=floor)
    if not grid.continuous or model.problem.horizon:
        return found
    values = model.step_samples()
    moved = np.array(evaluate(model.motion.moved, values))
    speed = median(np.nan_to_num(cells_apart(grid, model.sampled_states, moved))) + 1e-6
    if model.discount is ONE and model.can_fail:
        costs = np.abs(evaluate([model.motion.cost], values)[0])
        penalty = costs[np.isfinite(costs)].sum() / len(costs) * max(GHOST_CELLS / speed, 1)
        found = replace(found, ghost_penalty=float(penalty))
    if settings.length == "ladder":
        rungs = round(math.log2(np.clip(np.nan_to_num(LADDER_CELLS / speed), 1, LONGEST_LADDER)))
        shortest = 2 ** int(math.log2(np.clip(2 / speed, 1, 2**rungs)))
        found = replace(found, longest=max(2**rungs, settings.pieces), margin_rung=shortest)
        if model.stopped is not ZERO:
            worth = np.abs(evaluate([model.motion.cost, model.stop_cost * (1 - model.discount)], values))
            found = replace(found, arrival_bonus=0.9 * float(np.nan_to_num(worth, posinf=0).min(axis=1).sum()))
    return replace(found, **_strides(scheme, grid)) if settings.strides else found


def _next(scheme: Scheme, values: dict[str, Any], stride: Any = 1.0) -> Array:
    return np.array(evaluate(scheme.segment.motion.moved, values | {SLACK.data: DOUBLE_SLACK, STRIDE: stride}))


def _strides(scheme: Scheme, grid: Grid) -> dict[str, Any]:
    model = scheme.model
    problem, here = model.problem, model.sampled_states
    middle = {name: sum(model.ranges[name]) / 2 for name in problem.action_names}
    drifted = _next(scheme, model.samples | middle)
    authority = median(np.nan_to_num(cells_apart(grid, drifted, _next(scheme, model.samples)) * 0.3)) ** 2 + 1e-12
    speed = np.sqrt(cells_apart(grid, here, drifted) ** 2 + authority)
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
        error = cells_apart(grid, _next(scheme, model.samples, stride), _next(scheme, model.samples | half, stride / 2))
        if error.max() < 100 * STRIDE_ERROR and np.sort(error)[9 * len(error) // 10] < STRIDE_ERROR:
            break
        legs += 1 + legs // 3
    limits = {"least": max(least / legs, 1), "most": max(most / legs, 1), "cells": cells / legs}
    return {"longest": legs, "strides": {key: float(x) for key, x in (limits | {"authority": authority}).items()}}
