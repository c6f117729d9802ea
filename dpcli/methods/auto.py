"""Choosing a method.

A linear-quadratic problem whose bounds do not bind goes to `lqr`, and a convex one with many states or actions to
`sddp`. Otherwise the answer is a grid: backward induction with a horizon; random actions where a search over all
actions would be slow; else policy iteration with short evaluations. An option that only one method takes chooses that
method. Where few states can be reached from the starts, they are solved exactly.
"""

from collections.abc import Generator
from contextlib import suppress
from importlib import import_module

from dpcli.bellman.action_values import continuous_actions
from dpcli.grid.levels import first_grid, free_axes
from dpcli.iterate.method import Context, Plan, Snapshot
from dpcli.iterate.traits import LARGE, SHORT_EVALUATIONS, Recipe
from dpcli.methods import monte_carlo, random_actions, value_iteration
from dpcli.methods.on_grids import SCHEME_OPTIONS, on_grids
from dpcli.methods.registry import method_module
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.options import methods_for

GRID_DIMENSIONS, MANY_VARIABLES = 6, 4


def _outgrows_a_grid(model: Model) -> bool:
    """Cuts are good only where the starts lead, and a regulator with no noise is better served by local models."""
    problem = model.problem
    is_large = max(problem.dimensions, len(problem.actions)) >= MANY_VARIABLES
    is_directed = len(problem.starts) or problem.dimensions > GRID_DIMENSIONS
    wants_a_table = problem.stops or any(map(problem.states_option, ("tolerance", "precision")))
    return bool(is_large and is_directed and (model.noises or problem.horizon) and not wants_a_table)


def _choose(model: Model) -> Recipe | str:
    problem, able = model.problem, methods_for(model.problem.options)
    stated = any(name in problem.grid for name in problem.state_names)
    smooth = 0 < continuous_actions(model) == len(problem.actions)
    if problem.beyond_the_mean:
        able = [method for method in able if method not in ("lqr", "random-states")] or able
    if "lqr" in able and smooth and not stated and method_module("lqr").exact_plan(model):
        return "lqr"
    if "sddp" in able and smooth and not stated and _outgrows_a_grid(model):
        with suppress(BadInput):  # it is not convex
            method_module("sddp").plan(model)
            return "sddp"
    if "random-actions" not in able:
        return able[0]
    if "random-states" in able and len(free_axes(model)) > GRID_DIMENSIONS and not (model.noises or problem.horizon):
        with suppress(BadInput):  # what it cannot take goes to a grid, which says if it does not fit
            method_module("random-states").plan(model)
            return "random-states"
    large = first_grid(model, {}).size >= LARGE or len(free_axes(model)) >= 4
    many_actions = continuous_actions(model) > (0 if large else 2) and not (model.noises or problem.beyond_the_mean)
    if "value-iteration" not in able or (many_actions and not problem.horizon and problem.options.tolerance is None):
        return random_actions.RECIPE
    if problem.horizon:
        return monte_carlo.RECIPE if problem.options.expectation == "monte-carlo" else value_iteration.RECIPE
    return SHORT_EVALUATIONS


def plan(model: Model) -> Plan:
    chosen = _choose(model)
    return method_module(chosen).plan(model) if isinstance(chosen, str) else on_grids(chosen)[0](model)


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    chosen = _choose(model)
    if isinstance(chosen, str):
        context.choices["method"] = chosen
        return method_module(chosen).solve(model, context)
    free = len(free_axes(model)) == model.problem.dimensions and not continuous_actions(model)
    free = free and not model.problem.beyond_the_mean
    if free and not context.keeps_resolution and not any(map(model.problem.states_option, SCHEME_OPTIONS)):
        from dpcli.reachable.search import exact_layers, suits

        if suits(model) and (layers := exact_layers(model, context.threads)):
            return import_module("dpcli.methods.reachable").over_a_grid(model, context, chosen, layers)
    return on_grids(chosen)[1](model, context)
