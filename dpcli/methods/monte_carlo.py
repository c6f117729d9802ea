"""Value iteration on sampled noise: Q is a mean over `samples` trajectory segments.

The draws are the same at every state and sweep, so this is ordinary value iteration on a nearby problem, and stops by
the same rule. How near is measured by solving again with other draws, and reported as the sampling error.
"""

from dpcli.iterate.traits import Recipe
from dpcli.methods.on_grids import on_grids

RECIPE = Recipe("monte-carlo", sampled=True)
plan, solve = on_grids(RECIPE)
