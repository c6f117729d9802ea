"""How closely one grid's tables must approach their fixed point, where the user has stated no tolerance.

A finite problem is solved to a millionth. Any other has an error from its resolution, and iterating far below that buys
nothing; so the dearer a sweep, the nearer to that error the iteration may stop.
"""

import numpy as np

from dpcli.expr.interval import bounds
from dpcli.grid.grid import Grid
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import Recipe, continuous_actions, discount_bound
from dpcli.iterate.convergence import EXACT, FINE, ROUGH, Standard
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.model.step import Model

COSTLY = 5e6
"""Nodes times corners from which a sweep takes long enough for an early stop to matter."""
MOST_BLUR = 0.12
LEAST_SWEEPS = 50
"""On a new grid values first rise, as its coarse policy is mended. A sweep costs less on a grid that is not final."""


def costliness(grid: Grid) -> float:
    return grid.size * 2 ** len(grid.continuous) / COSTLY


def has_free_cycles(model: Model) -> bool:
    """Whether a run might go on for ever at no cost. Bellman's equation then has many solutions."""
    undiscounted = discount_bound(model) == 1 and model.problem.criterion == "total"
    return undiscounted and bounds([model.motion.cost], model.ranges)[0][0] <= 0


def standard_for(scheme: Scheme, grid: Grid, recipe: Recipe, final: bool, blur: float) -> Standard:
    """A grid that is not `final` only has to give the next a good first guess. `blur` is the relative error that the
    resolution is expected to make."""
    model, settings = scheme.model, scheme.settings
    problem, bound = model.problem, discount_bound(model)
    loose, lost_in_blur = _loose_share(scheme, grid, recipe, final, blur), _lost_in_blur(scheme, grid, final, blur)
    early = costliness(grid) >= 1 or (loose is not None and lost_in_blur > loose)
    endless = not (problem.stops or settings.near_rest or settings.strides) and settings.length == "step"
    synchronous = not scheme.in_place and problem.options.schedule != "adaptive"
    return Standard(
        tolerance=problem.options.tolerance,
        bound=bound,
        epsilon=float(np.finfo(NUMPY_TYPES[settings.real]).eps),
        nodes=grid.size,
        patience=2 * sum(grid.shape) if problem.stops else 0,
        least_sweeps=int(min(LEAST_SWEEPS * (1 if final or costliness(grid) < 1 else 2), 2 / (1 - bound + 1e-9)))
        if early
        else 0,
        average=problem.criterion == "average",
        shifts=endless and model.discount.is_constant and bound < 1 and synchronous,
        loose=None if loose is None else max(loose, lost_in_blur),
        lag=1 / bound if problem.period and bound else 1.0,
        exact=not _is_inexact(scheme, grid, recipe),
        one_way=has_free_cycles(model) and model.cost_range[0] < 0 and not grid.continuous,
    )


def _is_inexact(scheme: Scheme, grid: Grid, recipe: Recipe) -> bool:
    """Whether a few nodes may keep moving for ever."""
    sampled = recipe.random and bool(grid.continuous)
    return scheme.settings.interpolation == "cubic" or continuous_actions(scheme.model) > 0 or sampled


def _loose_share(scheme: Scheme, grid: Grid, recipe: Recipe, final: bool, blur: float) -> float | None:
    """The share of the scale that the mean error may be; None where every node must meet the tolerance."""
    model, textbook = scheme.model, scheme.settings.textbook
    if not final:  # with noise or a textbook scheme the next grid differs so little that this one's error shows
        return min(ROUGH, max(0.1 * blur, FINE)) if textbook else EXACT if model.noises else ROUGH
    if model.problem.options.tolerance is not None or (textbook and not _is_inexact(scheme, grid, recipe)):
        return None
    rough = (costliness(grid) >= 1 and not textbook) or (recipe.random and continuous_actions(model) > 0)
    # With nothing to hold the values, a slight drift that never ends must not pass for the last of the error.
    held = discount_bound(model) < 1 or model.problem.stops or model.noises or scheme.settings.near_rest
    return ROUGH if rough and held else 10 * FINE


def _lost_in_blur(scheme: Scheme, grid: Grid, final: bool, blur: float) -> float:
    """The share of the scale that is not worth iterating away on a grid this costly."""
    weight = costliness(grid)
    if scheme.settings.textbook or scheme.model.noises:
        return 0.0
    if not final:
        return min(blur, MOST_BLUR) * min(weight, 1) ** 1.3
    # This error is the user's, so only a very costly grid takes all of it.
    return min(blur * min(0.1 * weight ** (0.5 if weight >= 1 else 0.8), 1), MOST_BLUR)
