"""Crowding a grid's nodes where the policy's paths are and the value bends.

A reading at x errs by about |V''(x)| h(x)^2 along an axis whose cells are h(x) wide. On a sinh axis with centre c and
spread s, h is in proportion to hypot(s, x - c). The c and s are taken for which that error, summed over a sample of the
discounted visits, is least.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dpcli.audit.visits import Sample, by_step
from dpcli.bellman.singular_ends import singular
from dpcli.expr.operations import Array
from dpcli.grid.levels import free_axes
from dpcli.grid.solution import GridSolution
from dpcli.model.rigour import Rigour

GAIN = 6
"""By which the error must fall for a new beginning to be worth more than a finer grid."""
FREE_TIMES = 2
"""After these, a new focus must be far narrower than the last, so that they come to an end."""
SPREADS = np.geomspace(1e-13, 1, 66)
"""As shares of the range."""


def refocused(solution: GridSolution, sample: Callable[[], Sample | None]) -> Rigour | None:
    model, rigour, focus = solution.model, solution.model.rigour, dict(solution.model.rigour.focus)
    if solution.scheme.settings.length != "step" or solution.scheme.settings.regulated:
        return None
    movable = [
        k
        for k, axis in enumerate(solution.grid.axes)
        if axis.state.name in free_axes(model) and not (axis.state.wraps or axis.state in singular(model))
    ]
    before, after, visits = 0.0, 0.0, sample() if movable else None
    for k, axis in enumerate(solution.grid.axes):
        if visits and k in movable:
            present, least, best = _errors(solution, visits, k)
            before, after = before + present, after + min(present, least)
            focus |= {axis.state.name: best} if least < present / 2 else {}
    narrows = any(spread < rigour.focus.get(name, (0, np.inf))[1] / GAIN for name, (_, spread) in focus.items())
    gains = after < before / GAIN and (narrows or rigour.refocused < FREE_TIMES)
    return replace(rigour, focus=focus, refocused=rigour.refocused + 1) if gains else None


def _errors(solution: GridSolution, visits: Sample, k: int) -> tuple[float, float, list[float]]:
    """Along one axis: the error as it is, the least that it could be, and the centre and spread for that."""
    axis = solution.grid.axes[k]
    (low, high), x = (axis.state.low, axis.state.high), visits.states[k].clip(axis.state.low, axis.state.high)

    def bends(some: Sample, step: int) -> Array:
        around = axis.nodes[axis.nearest(some.states[k]).clip(1, axis.count - 2) + np.arange(-1, 2)[:, None]]
        states = np.tile(some.states, 3)
        states[k] = around.ravel()
        values = solution.continuation(states, step).reshape(3, -1)
        with np.errstate(invalid="ignore"):  # beside an infeasible node
            slopes = np.diff(values, axis=0) / np.diff(around, axis=0)
            return np.array([np.abs(slopes[1] - slopes[0]), (around[2] - around[0]) / 2])

    kinks, widths = by_step(visits, bends)
    weights = np.nan_to_num(visits.weights * kinks / widths, posinf=0)
    centres = np.append(np.sort(x)[np.linspace(0, len(x) - 1, 17).astype(int)], [low, high])[:, None]
    # The visits are those of a policy that knows no finer detail than the present cells.
    rounding = 1e4 * np.finfo(solution.stored.values.dtype).eps * np.abs(x).min()
    spreads = np.maximum(SPREADS * (high - low), max(widths.min() / 16, rounding))
    lengths = (np.arcsinh((high - centres) / spreads) - np.arcsinh((low - centres) / spreads)) / axis.cells
    errors = lengths**2 * (spreads**2 * weights.sum() + ((x - centres) ** 2 @ weights)[:, None])
    centre, spread = np.unravel_index(errors.argmin(), errors.shape)
    return float(weights @ widths**2), float(errors.min()), [float(centres[centre, 0]), float(spreads[spread])]
