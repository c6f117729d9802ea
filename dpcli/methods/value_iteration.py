"""Value iteration: every sweep sets V(x) to the minimum over all actions of Q(x, u).

With a discount b < 1 the backup is a contraction, so a sweep that changes no value by more than tolerance (1 - b) / b
leaves the table within the tolerance of its fixed point. `iterate.convergence` has the sharper bounds.
The first thousand sweeps on a grid are plain; a tail that lasts longer is extrapolated.
"""

from dpcli.iterate.traits import Recipe
from dpcli.methods.on_grids import on_grids

RECIPE = Recipe("value-iteration", extrapolates_after=1000)
plan, solve = on_grids(RECIPE)
