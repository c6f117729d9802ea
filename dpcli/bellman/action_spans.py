"""Where to look for a continuous action whose stated range is wider than what is any use.

Evenly spread tries can all miss a narrow allowed part. So where a constraint or a forbidding edge is a straight line in
the action, tries keep to the side that it allows, and one lands on it. And people write [-1e6, 1e6] for "no bound":
tries then go to the span that does not throw the state across its whole range in one step, and to the two bounds.
"""

from functools import lru_cache

import numpy as np

from dpcli.bellman.action_constraints import is_plain_bound, limits
from dpcli.expr.graph import Node, apply, clip, constant, evaluate, substitute, where
from dpcli.expr.linear import slope
from dpcli.model.step import Model
from dpcli.records import record

FAR_WIDER, HALVINGS = 8, 64


@record
class ActionSpan:
    least: Node
    most: Node
    guessed: bool = False
    """Whether actions outside it may be allowed too."""


@lru_cache(maxsize=8)
def span_to_try(model: Model, position: int) -> ActionSpan:
    least, most = low, high = model.action_bounds[position]
    name = model.problem.action_names[position]
    for limit in limits(model):
        if name in limit.excess.names and is_plain_bound(model, limit) and (rise := slope(limit.excess, name)):
            edge = clip(-substitute([limit.excess], {name: 0})[0] / rise, low, high)
            most = where(apply("and", apply("lt", 0, rise), apply("lt", edge, most)), edge, most)
            least = where(apply("and", apply("lt", rise, 0), apply("lt", least, edge)), edge, least)
    tight = np.array(evaluate([least, most, low, high], model.samples))
    if (tight[1] - tight[0] < 0.999 * (tight[3] - tight[2])).any():
        return ActionSpan(least, most)
    return _sensible(model, position) or ActionSpan(low, high)


def _sensible(model: Model, position: int) -> ActionSpan | None:
    problem, (low, high) = model.problem, model.action_bounds[position]
    name = problem.action_names[position]
    moves = zip(problem.states, model.motion.moved, strict=True)
    driven = {state: x for state, x in moves if state.kind == "continuous" and not state.wraps and name in x.names}
    if not (driven and low.is_constant and high.is_constant):
        return None
    idle = {each: float(np.clip(0, *model.ranges[each])) for each in problem.action_names}
    values = model.few_samples() | idle
    widths, ends = np.array([state.high - state.low for state in driven])[:, None, None], []
    unmoved = np.array(evaluate(list(driven.values()), values))[:, None]
    for end in (low.data, high.data):
        tried = idle[name] + 0.5 ** np.arange(HALVINGS)[:, None] * (end - idle[name])
        with np.errstate(invalid="ignore"):
            stays = abs(np.array(evaluate(list(driven.values()), values | {name: tried})) - unmoved) <= widths
        # Where the search has fallen short, an action counts as useful if it leaves any one state in range.
        useful = stays.any(axis=0) if model.rigour.search else stays.all(axis=0)
        ends.append(float(tried[max(useful.any(axis=1).argmax() - 1, 0), 0]))
    narrow = FAR_WIDER * (ends[1] - ends[0]) <= high.data - low.data
    return ActionSpan(constant(ends[0]), constant(ends[1]), guessed=True) if narrow else None
