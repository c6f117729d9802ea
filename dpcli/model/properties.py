"""What can be proved about a problem from its expressions alone."""

import math
from functools import lru_cache

import numpy as np

from dpcli.expr.graph import evaluate, ordered
from dpcli.expr.interval import bounds
from dpcli.expr.linear import slope
from dpcli.expr.operations import JUMPS
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.step import Model
from dpcli.spec.ranges import HUGE


@lru_cache(maxsize=8)
def discount_bound(model: Model) -> float:
    """The most that one sweep's discount can be: one step's, or a whole period's. It is 1 wherever a discount may pass
    1, since no bound on the error follows from either."""
    problem = model.problem
    seen, *margins = evaluate([model.discount, model.state_margin, model.action_margin], model.step_samples())
    if (negative := (seen < 0) & (np.maximum(*margins) <= DOUBLE_SLACK)).any():
        raise problem.refuse("discount", f"discount must be at least 0, but reaches {seen[negative].min():.6g}")
    steps = range(problem.period or 1)
    if "step" not in model.discount.names:
        return min(1.0, bounds([model.discount], model.ranges)[0][1]) ** len(steps)
    return min(1.0, math.prod(bounds([model.discount], model.ranges | {"step": (k, k)})[0][1] for k in steps))


@lru_cache(maxsize=8)
def value_bounds(model: Model) -> tuple[float, float]:
    """What every value lies between. Where each step costs about the same, so does the total."""
    problem, discount = model.problem, model.discount
    least, most = (math.copysign(math.inf, end) if end else 0.0 for end in model.cost_range)
    is_a_sum = not (model.aggregator or problem.taste_shock)
    if problem.stops or problem.horizon or not (is_a_sum and discount.is_constant) or discount.data >= 1:
        return least, most
    low, high = bounds([model.motion.cost], model.ranges | _beyond_the_ranges(model))[0]
    return max(low / (1 - discount.data), least), min(high / (1 - discount.data), most)


def _beyond_the_ranges(model: Model) -> dict[str, tuple[float, float]]:
    return {state.name: (-HUGE, HUGE) for state in model.problem.states if "extend" in state.edges}


def has_free_cycles(model: Model) -> bool:
    """Whether a run might go on for ever at no cost. Bellman's equation then has many solutions."""
    undiscounted = discount_bound(model) == 1 and model.problem.criterion == "total"
    return undiscounted and bounds([model.motion.cost], _ranges_under_way(model))[0][0] <= 0


def _ranges_under_way(model: Model) -> dict[str, tuple[float, float]]:
    """Less the ends of integer states at which a stop always holds."""
    ranges = dict(model.ranges)
    for name in model.problem.names_of("integer"):
        low, high = ranges[name]
        stops = [bounds([model.stopped], ranges | {name: (end, end)})[0][0] > 0 for end in (low, high)]
        ranges[name] = (low + stops[0], high - stops[1]) if high - low > 1 else (low, high)
    return ranges


def has_jumps(model: Model) -> bool:
    """Whether a cost jumps at some state."""
    problem = model.problem
    continuous = problem.names_of("continuous")
    costs = ordered([problem.running, problem.per_step, problem.terminal])
    # Under noise a run overshoots a stop's boundary, so the value just inside it is not the stop's.
    stops = bool(model.noises) and model.stopped.uses(continuous)
    return stops or any(node.op in JUMPS and node.uses(continuous) for node in costs)


@lru_cache(maxsize=64)
def is_bang_bang(model: Model, name: str) -> bool:
    """Whether, in a game or a worst-step problem, this action or disturbance is free and moves the derivatives along
    straight lines. As dt shrinks, its best value is then at an end. The audit finds out where that is not enough."""
    problem = model.problem
    others = [problem.running, problem.per_step, problem.discount, *problem.next.values(), *problem.constraints]
    others += [node for noise in problem.noises for node in noise.parameters.values()]
    opposes = bool(problem.disturbances) or problem.criterion == "worst-step"
    rates = [rate for rate in problem.derivatives.values() if name in rate.names]
    straight = bool(rates) and all(slope(rate, name) is not None for rate in rates)
    return opposes and straight and not any(name in node.names for node in others)
