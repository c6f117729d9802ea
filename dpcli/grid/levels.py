"""The sequence of grids that a solve goes through."""

import math
from collections.abc import Mapping
from dataclasses import replace

from dpcli.bellman.singular_ends import singular, sticky
from dpcli.grid.grid import Axis, Grid
from dpcli.model.step import Model
from dpcli.spec.problem import Points, State

MOST_REFINED = 40_000_000
"""dp refines a grid of its own choosing no further than this many nodes."""
CROWDING = 3.0
LONG_HORIZON = 2000
"""Steps that take long to launch, however coarse the grid."""


def first_grid(model: Model, powers: Mapping[str, float] | None = None) -> Grid:
    """The stated grid, with a modest count for each state that is left to dp. The nodes of those in `powers` crowd
    toward the low end; by default, wherever the value changes ever faster there."""
    problem = model.problem
    cells = {1: 128, 2: 64, 3: 32, 4: 32, 5: 12, 6: 8}.get(problem.dimensions, 4)
    if powers is None:
        powers = {s.name: CROWDING for s in (*singular(model), *sticky(model))} if free_axes(model) else {}

    def points(state: State) -> Points:
        even = Points(cells + (not state.wraps))
        if focus := model.rigour.focus.get(state.name):
            return replace(even, spacing="sinh", centre=focus[0], spread=focus[1])
        return replace(even, spacing="power", power=powers[state.name]) if state.name in powers else even

    return Grid(
        tuple(Axis(s, problem.grid.get(s.name, points(s)) if s.kind == "continuous" else None) for s in problem.states)
    )


def free_axes(model: Model) -> list[str]:
    problem = model.problem
    return [state.name for state in problem.states if state.kind == "continuous" and state.name not in problem.grid]


def growth(dimensions: int) -> float:
    """Of the cells along an axis from one grid to the next."""
    return {0: 2.0, 1: 3.0, 2: 2.0, 3: 1.6}.get(dimensions, 1.4)


def grid_at(model: Model, level: int) -> Grid:
    """Level 0 is the first grid. Below it every continuous axis is coarser; above it the free ones are finer."""
    grid, free = first_grid(model), free_axes(model)
    if level < 0:
        factor = growth(len(grid.continuous)) ** level
        return Grid(tuple(axis.scaled(factor, least=4 if axis.state.name in free else 8) for axis in grid.axes))
    factor = (0.97 * growth(len(free))) ** level  # nested grids would put a jump beside the same node each time
    return Grid(tuple(axis.scaled(factor) if level and axis.state.name in free else axis for axis in grid.axes))


def lowest_level(model: Model) -> int:
    options, grid = model.problem.options, first_grid(model)
    if not grid.continuous or (options.levels == "auto" and model.problem.horizon and options.max_sweeps):
        return 0
    if isinstance(options.levels, int):
        wanted = options.levels - 1
    elif model.problem.horizon:
        wanted = 2 if model.problem.horizon <= LONG_HORIZON else 1  # they measure the error
    else:
        finest, fewest = max(axis.cells for axis in grid.continuous), 24 if len(grid.continuous) <= 3 else 18
        wanted = max(2 if free_axes(model) else 1, int(math.log(finest / fewest, growth(len(grid.continuous)))))
    level = 0
    while -level < wanted and grid_at(model, level - 1).size < grid_at(model, level).size:
        if level < -1 and options.levels == "auto" and grid_at(model, level).size < 2000:
            break
        level -= 1
    return level
