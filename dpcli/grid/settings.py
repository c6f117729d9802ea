"""Deciding every option that the user left to dp, and the sequence of grids."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dpcli.bellman.action_values import is_continuous
from dpcli.bellman.singular_ends import singular, sticky
from dpcli.expr.graph import ONE, ZERO, evaluate
from dpcli.expr.interval import bounds
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.scheme import Settings
from dpcli.jit.trace import F32, F64
from dpcli.model.sampling import is_discrete
from dpcli.model.step import Model
from dpcli.spec.problem import Points, State
from dpcli.spec.ranges import HUGE

LARGE = 300_000
"""From this many nodes on, speed decides between options that are equally safe."""

MOST_REFINED = 40_000_000
"""dp refines a grid of its own choosing no further than this many nodes."""

CROWDING = 3.0
LONGEST_CELL_SEGMENT = 256
MOST_SCANNED = 10_000_000


@dataclass(frozen=True)
class Recipe:
    """What tells one grid method from another."""

    method: str
    evaluations: int = 0
    """The most sweeps with the policy fixed between two searches."""
    reduction: float = 0.0
    """They end sooner, once they change the values by this share of what the search did."""
    random: bool = False
    leaps_after: int = 0
    """The sweeps on a grid before its values may be extrapolated."""
    sampled: bool = False


SHORT_EVALUATIONS = Recipe("policy-iteration", evaluations=200, reduction=0.05)


def first_grid(model: Model, powers: Mapping[str, float] | None = None) -> Grid:
    """The stated grid, with a modest count for each state that is left to dp. The nodes of those in `powers` crowd
    toward the low end; by default, wherever the value changes ever faster there."""
    problem = model.problem
    cells = {1: 128, 2: 64, 3: 32, 4: 32, 5: 12, 6: 8}.get(problem.dimensions, 4)
    if powers is None:
        powers = {s.name: CROWDING for s in (*singular(model), *sticky(model))} if free_axes(model) else {}

    def points(state: State) -> Points:
        even = Points(cells + (not state.wraps))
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
        return Grid(tuple(axis.scaled(factor, least=8) for axis in grid.axes))
    factor = (0.97 * growth(len(free))) ** level  # nested grids would put a jump beside the same node each time
    return Grid(tuple(axis.scaled(factor) if level and axis.state.name in free else axis for axis in grid.axes))


def lowest_level(model: Model) -> int:
    options, grid = model.problem.options, first_grid(model)
    if not grid.continuous or (options.levels == "auto" and model.problem.horizon and options.max_sweeps):
        return 0
    if isinstance(options.levels, int):
        wanted = options.levels - 1
    elif model.problem.horizon:
        wanted = 2  # no help as a first guess, but it measures the error
    else:
        finest, fewest = max(axis.cells for axis in grid.continuous), 24 if len(grid.continuous) <= 3 else 18
        wanted = max(2 if free_axes(model) else 1, int(math.log(finest / fewest, growth(len(grid.continuous)))))
    level = 0
    while -level < wanted and grid_at(model, level - 1).size < grid_at(model, level).size:
        if level < -1 and options.levels == "auto" and grid_at(model, level).size < 2000:
            break
        level -= 1
    return level


@lru_cache(maxsize=8)
def discount_bound(model: Model) -> float:
    """The most that one sweep's discount can be: one step's, or a whole period's."""
    problem = model.problem
    seen = evaluate([model.discount], model.samples)[0]
    if not ((seen >= 0) & (seen <= 1)).all():
        raise problem.refuse(
            "discount", f"discount must lie in [0, 1], but reaches {seen[np.argmax(abs(seen - 0.5))]:.6g}"
        )
    steps = range(problem.period or 1)
    if "step" not in model.discount.names:
        return min(1.0, bounds([model.discount], model.ranges)[0][1]) ** len(steps)
    return math.prod(min(1.0, bounds([model.discount], model.ranges | {"step": (k, k)})[0][1]) for k in steps)


def value_bounds(model: Model) -> tuple[float, float]:
    """What every value lies between. Where each step costs about the same, so does the total."""
    problem, discount = model.problem, model.discount
    least, most = (math.copysign(math.inf, end) if end else 0.0 for end in model.cost_range)
    if problem.stops or problem.horizon or not discount.is_constant or discount.data == 1:
        return least, most
    low, high = bounds([model.motion.cost], model.ranges | _beyond_the_ranges(model))[0]
    return max(low / (1 - discount.data), least), min(high / (1 - discount.data), most)


def _beyond_the_ranges(model: Model) -> dict[str, tuple[float, float]]:
    return {state.name: (-HUGE, HUGE) for state in model.problem.states if "extend" in state.edges}


def continuous_actions(model: Model) -> int:
    return sum(is_continuous(model, action) for action in model.problem.actions)


def scan_points(model: Model, pieces: int = 1) -> int:
    """For each continuous action."""
    nodes = first_grid(model).size
    cheap = not model.noises and nodes <= 3000 and nodes * (model.problem.horizon or 1) <= 100_000
    if continuous_actions(model) * pieces == 1 and cheap:
        return 49  # where it costs next to nothing, tell apart minima that lie close together
    return {0: 1, 1: 17, 2: 7, 3: 5, 4: 3, 5: 3, 6: 3}.get(continuous_actions(model) * pieces, 1)


def scanned_plans(model: Model, pieces: int = 1) -> float:
    """The most plans that a scan tries at one state."""
    problem, count = model.problem, 1.0
    for action in problem.actions:
        low, high = model.ranges[action.name]
        if action.name in problem.grid:
            count *= problem.grid[action.name].count
        elif action.kind == "continuous":
            count *= scan_points(model, pieces)
        elif action.values is not None:
            count *= len(action.values)
        else:
            ends = evaluate(model.action_bounds[problem.actions.index(action)], model.samples)
            count *= high - low + 1 if high - low < MOST_SCANNED else np.nanmax(ends[1] - ends[0]) + 1
    return count**pieces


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
    if not grid.continuous:
        interpolation, textbook = "nearest", True

    length, longest, strides = "step", 0, False
    if isinstance(options.segment, int):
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
    elif expectation == "auto" and sum(not is_discrete(noise) for noise in model.noises) > 6:
        expectation = "monte-carlo"
    samples = options.samples or (64 if expectation == "monte-carlo" else None)

    bound = discount_bound(model)
    benign = all(max(abs(s.low), abs(s.high)) < 100 * (s.high - s.low) and s.kind != "integer" for s in problem.states)
    forgiving = options.tolerance is None and not average and (bound <= 0.9995 or model.discount is ONE)
    if options.precision == "single" and 0.9998 < bound < 1 and not problem.horizon:
        raise problem.refuse(
            "solver.precision", "single precision cannot resolve a discount this close to 1; use double"
        )
    costs = np.sort(evaluate([problem.running + problem.per_step], model.samples)[0])
    benign = benign and (
        model.discount is ONE or abs(costs[128]) <= 30 * (costs[230] - costs[25]) or bool(problem.stops)
    )
    benign = benign and all(noise.distribution != "uniform" for noise in model.noises)  # draws come very near an end
    single = size >= LARGE and benign and forgiving and bool(grid.continuous) and max(grid.shape) < 20_000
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
        near_rest=False,
        dips=bool(model.noises or problem.horizon),
        textbook=textbook,
        wide=layer * max(len(problem.actions), 4 if model.noises else 2) >= 2**31,
    )
