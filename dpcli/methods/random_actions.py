"""Random action search (Atkeson, 2007): each update tries a state's present action against a few random ones, keeps
the best, and sets V to its Q. Every action is tried sooner or later, and a sweep costs the same however many there are.

It stops when the changes are small by the rules of `iterate.rules`. Luck can make a sweep quiet, so where a tolerance
is stated, or a bound can be had cheaply, one search over all actions must confirm it.
"""

from dpcli.iterate.traits import Recipe
from dpcli.methods.on_grids import on_grids

RECIPE = Recipe("random-actions", random=True)
plan, solve = on_grids(RECIPE)
