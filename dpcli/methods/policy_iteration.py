"""Policy iteration: improve the policy by a search, evaluate it by sweeps that keep it, and repeat.

Evaluation ends when its changes are a thousandth of the search's. Without a discount its length is limited, to a
number that grows with the sweeps done, since a policy that never arrives has no finite value. The present action wins
ties, so tied actions cannot cycle. The method stops by value iteration's rule, applied to a search.
"""

from dpcli.iterate.traits import Recipe
from dpcli.methods.on_grids import on_grids

RECIPE = Recipe("policy-iteration", evaluations=2000, reduction=1e-3)
plan, solve = on_grids(RECIPE)
