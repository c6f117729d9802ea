"""Deciding every option that the user left to dp."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from dpcli.bellman.action_values import continuous_actions, is_continuous, keeps_to_ends, scanned_at_rigour
from dpcli.expr.graph import ONE, ZERO, evaluate
from dpcli.grid.levels import MOST_REFINED, first_grid, free_axes
from dpcli.grid.scheme import Settings
from dpcli.iterate.traits import LARGE, Recipe, Traits
from dpcli.jit.trace import F32, F64
from dpcli.model.properties import discount_bound
from dpcli.model.sampling import is_discrete
from dpcli.model.step import Model

LONGEST_CELL_SEGMENT = 256
MOST_SCANNED = 10_000_000
LONG_TABLES = 20 * LARGE
"""Nodes times steps from which halving the memory repays the kernels that queries then need of their own."""


@lru_cache(maxsize=8)
def scan_points(model: Model, pieces: int = 1) -> int:
    """For each continuous action."""
    nodes, smooth = first_grid(model).size, [each for each in model.problem.actions if is_continuous(model, each)]
    if smooth and all(keeps_to_ends(model, action) for action in smooth):
        return 3
    cheap = not model.noises and nodes <= 3000 and nodes * (model.problem.horizon or 1) <= 100_000
    if continuous_actions(model) * pieces == 1 and cheap:
        return scanned_at_rigour(model, 49)  # where it costs next to nothing, tell apart minima that lie close together
    return scanned_at_rigour(model, scan_for(continuous_actions(model) * pieces), pieces)


def scan_for(actions: int) -> int:
    """The values of each, where this many continuous actions are scanned together."""
    return {0: 1, 1: 17, 2: 7, 3: 5, 4: 3, 5: 3, 6: 3}.get(actions, 1)


@lru_cache(maxsize=8)
def scanned_plans(model: Model, pieces: int = 1, scan: int = 0) -> float:
    """The most plans that a scan tries at one state, with `scan` values of a continuous action or else the usual."""
    return scanned_among(model, range(len(model.problem.actions)), scan or scan_points(model, pieces)) ** pieces


def scanned_among(model: Model, positions: Iterable[int], scan: int) -> float:
    """The combinations of these actions."""
    problem, count = model.problem, 1.0
    for k in positions:
        action = problem.actions[k]
        low, high = model.ranges[action.name]
        if action.name in problem.grid:
            count *= problem.grid[action.name].count
        elif action.kind == "continuous":
            count *= scan
        elif action.values is not None:
            count *= len(action.values)
        else:
            ends = evaluate(model.action_bounds[k], model.samples)
            count *= high - low + 1 if high - low < MOST_SCANNED else np.nanmax(ends[1] - ends[0]) + 1
    return count


def _is_smooth(model: Model) -> bool:
    """Whether a long step of the integrator is as good as many short ones."""
    problem = model.problem
    plain = problem.integrator == "rk4" and not (problem.next or problem.events or problem.stops or model.noises)
    free = not problem.constraints and all(end.is_constant for ends in model.action_bounds for end in ends)
    unclipped = all("clip" not in state.edges for state in problem.states)
    steady = problem.per_step is ZERO and model.discount.is_constant and model.discount.data > 0
    return plain and free and unclipped and steady and continuous_actions(model) == len(problem.actions)


def settings_for(model: Model, recipe: Recipe, in_order: bool = True) -> Settings:
    problem, options, grid = model.problem, model.problem.options, first_grid(model)
    timed, average = bool(problem.horizon or problem.period), problem.criterion == "average"
    size = grid.size if len(free_axes(model)) < 3 else max(grid.size, LARGE)
    textbook = options.interpolation not in ("auto", "cubic")
    interpolation = options.interpolation if options.interpolation != "auto" else "cubic"
    if options.interpolation == "auto" and model.stopped is not ZERO and not model.noises and not timed:
        interpolation = "multilinear"  # the value jumps where a stop is just missed, and long segments do better there
    if options.interpolation == "auto" and model.rigour.monotone:
        interpolation = "multilinear"
    if not grid.continuous:
        interpolation, textbook = "nearest", True

    length, longest, strides = "step", 0, False
    if problem.beyond_the_mean:
        pass
    elif isinstance(options.segment, int):
        length, longest = "fixed" if options.segment > 1 else "step", options.segment
    elif options.segment == "cell" and not timed and not average:
        length, longest = "cell", LONGEST_CELL_SEGMENT
    elif not (timed or average or model.noises) and grid.continuous:
        strides = _is_smooth(model) and options.segment_actions == 1
        length = "fixed" if strides else "ladder" if problem.derivatives or problem.stops else "step"
    if average and length != "step":
        raise problem.refuse("solver.segment", "criterion: average takes segments of one step")
    if options.segment_actions > 1 and (length == "step" or 0 < longest < options.segment_actions):
        raise problem.refuse("solver.segment_actions", "segment_actions needs a segment of at least that many steps")
    if scanned_plans(model, options.segment_actions) > MOST_SCANNED:
        raise problem.refuse("system.actions", f"the actions have more than {MOST_SCANNED:,} combinations; use fewer")

    expectation = "monte-carlo" if recipe.sampled else options.expectation
    if model.noises and length != "step":
        if expectation == "quadrature" or (expectation == "gaussian" and any(map(is_discrete, model.noises))):
            message = (
                f"expectation: {expectation} cannot follow this noise along a segment; use monte-carlo or segment: 1"
            )
            raise problem.refuse("solver.segment", message)
        expectation = "monte-carlo" if expectation == "auto" else expectation
    elif expectation == "auto" and sum(not is_discrete(noise) for noise in model.averaged) > 6:
        expectation = "auto" if model.rigour.outcomes else "monte-carlo"
    samples = options.samples or (64 if expectation == "monte-carlo" else None)

    bound = discount_bound(model)
    benign = all(max(abs(s.low), abs(s.high)) < 100 * (s.high - s.low) and s.kind != "integer" for s in problem.states)
    forgiving = options.tolerance is None and not average and (bound <= 0.9995 or model.discount is ONE)
    # Rounding alone may put the values off by epsilon / (1 - discount) of their size.
    if options.precision == "single" and 0 < 1 - bound < 100 * np.finfo(np.float32).eps and not problem.horizon:
        raise problem.refuse(
            "solver.precision", "single precision cannot resolve a discount this close to 1; use double"
        )
    costs = np.sort(evaluate([problem.running + problem.per_step], model.samples)[0])
    benign = benign and (
        model.discount is ONE or abs(costs[128]) <= 30 * (costs[230] - costs[25]) or bool(problem.stops)
    )
    # Draws come very near an end.
    benign = benign and all(noise.distribution not in ("uniform", "beta") for noise in model.averaged)
    benign = benign and not (problem.risk or problem.taste_shock)  # exponents magnify rounding
    if options.precision == "single" and problem.risk and problem.risk.measure == "epstein-zin":
        raise problem.refuse("solver.precision", "the powers of epstein-zin need double precision")
    # A horizon keeps a table a step, and each step rounds the values once more.
    steps = problem.horizon or 0
    is_long = size * steps >= LONG_TABLES and steps * np.finfo(np.float32).epsneg <= options.accuracy / 10
    single = (size >= LARGE or is_long) and benign and forgiving and bool(grid.continuous) and max(grid.shape) < 20_000
    in_place = options.schedule != "synchronous" and not (timed or average) and in_order
    in_place = in_place and (options.schedule != "auto" or not model.noises)
    layer = grid.size if not free_axes(model) else max(grid.size, MOST_REFINED)
    return Settings(
        interpolation=interpolation,
        length=length,  # type: ignore[arg-type]
        longest=longest,
        strides=strides,
        pieces=options.segment_actions,
        expectation=expectation,
        samples=samples,
        real={"single": F32, "double": F64}.get(options.precision, F32 if single else F64),
        in_place=in_place,
        random=recipe.random or (scan_points(model, options.segment_actions) == 1 and continuous_actions(model) > 0),
        regulated=False,
        dips=bool(model.noises or problem.horizon),
        textbook=textbook,
        wide=layer * max(len(problem.actions), 4 if model.noises else 2) >= 2**31,
    )


def traits_of(model: Model, settings: Settings, nodes: int, diameter: int, **own: Any) -> Traits:
    """`own` are the traits that settings do not tell."""
    return Traits(
        model,
        nodes,
        diameter,
        scan_points(model, settings.pieces),
        scanned_plans(model, settings.pieces),
        pieces=settings.pieces,
        one_step=settings.length == "step",
        long_steps=settings.strides,
        monotone=settings.interpolation != "cubic",
        regulated=settings.regulated,
        **own,
    )
