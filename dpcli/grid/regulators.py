"""Finding the equilibria whose local regulators take over from a table, and how far around them."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dpcli.expr.graph import ONE, evaluate
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid, cells_apart
from dpcli.grid.levels import first_grid
from dpcli.grid.scheme import Settings
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.properties import value_bounds
from dpcli.model.step import Model

if TYPE_CHECKING:
    from dpcli.trajectory.equilibrium import Equilibrium

MOST_EQUILIBRIA, MOST_CELLS, MOST_MISMATCH = 8, 4, 0.2
ATTRACTION_DIMENSIONS = 3
"""With fewer states a grid is fine enough to show the way into an equilibrium."""


def with_regulators(model: Model, settings: Settings) -> tuple[list["Equilibrium"], Settings]:
    """The equilibria at which a step costs the least that any can, so that their value is the least too. Without a
    discount nothing else fixes the table's value there, unless a node happens to be one."""
    problem = model.problem
    open_ended = not (problem.horizon or problem.period or problem.stops or model.noises or problem.beyond_the_mean)
    anchors = not settings.textbook or (settings.length != "step" and model.discount is ONE)
    if (
        not (open_ended and anchors)
        or any(state.kind != "continuous" for state in problem.states)
        or problem.criterion != "total"
        or (floor := value_bounds(model)[0]) == -np.inf
    ):
        return [], settings
    from dpcli.trajectory.equilibrium import distinct_equilibria

    found: list[Equilibrium] = []
    for equilibrium in distinct_equilibria(model):
        apart = (cells_apart(first_grid(model), known.state[:, None], equilibrium.state[:, None])[0] for known in found)
        if (
            math.isclose(equilibrium.value, floor, rel_tol=1e-9)
            and min(apart, default=1) > 0.5
            and len(found) < MOST_EQUILIBRIA
        ):
            found.append(equilibrium)
    # Several may be samples of a continuum, whose other points the table reads rightly only if it may dip.
    return found, replace(settings, regulated=bool(found), dips=len(found) > 1)


def regulator_row(model: Model, grid: Grid, equilibrium: "Equilibrium") -> list[float]:
    """A row of `Regulators`. Its ball is the largest, up to a few cells, on which the quadratic keeps Bellman's
    equation and every bound. With no regulator, the value is flat within about half a cell of the equilibrium."""
    from dpcli.trajectory.attraction import Attraction, region_of_attraction

    widths, local, problem = np.array([axis.width for axis in grid.axes]), equilibrium.local, model.problem
    attraction = region_of_attraction(local) if local and problem.dimensions >= ATTRACTION_DIMENSIONS else Attraction()

    def ball(radius: float, hessian: Array) -> list[float]:
        return np.concatenate(
            [[equilibrium.value], attraction, equilibrium.state, 1 / (radius * widths), hessian.ravel()]
        ).tolist()

    if local:
        low, high = problem.ranges[..., None]
        rays = (model.sampled_states[:, :64] - (low + high) / 2) / (high - low)
        rays *= widths[:, None] / np.linalg.norm(rays, axis=0)
        radii = MOST_CELLS * 0.8 ** np.arange(24)
        states = equilibrium.state[:, None] + (rays[:, None] * radii[:, None]).reshape(len(rays), -1)
        values = dict(
            zip((*problem.state_names, *problem.action_names), (*states, *local.actions(states)), strict=True)
        )
        roots = [model.motion.cost, model.motion.landing_margin, model.action_margin, *model.motion.next]
        cost, landing, margin, *following = evaluate(roots, values | {"step": 0, SLACK.data: DOUBLE_SLACK})
        mismatch = np.abs(cost + model.discount.data * local.values(np.array(following)) - local.values(states))
        mismatch, cost, margin = (x.reshape(len(radii), -1) for x in (mismatch, cost, np.maximum(landing, margin)))
        trusted = (mismatch.mean(axis=1) <= MOST_MISMATCH * cost.mean(axis=1)) & (margin.max(axis=1) <= 0)
        if trusted[-1]:
            return ball(radii[np.flatnonzero(np.logical_and.accumulate(trusted[::-1])[::-1])[0]], local.hessian)
    return ball(0.8, np.zeros((len(widths), len(widths))))
