"""The conditions on an action that can be written down at a state, and moving a plan onto those that it breaks.

A search that only compares costs sticks where it first meets a slanted boundary, and meets an equality only by luck.
Once plans beyond the boundary are put back on it, they slide along it.
"""

from functools import lru_cache

import numpy as np

from dpcli.bellman.crossings import solutions
from dpcli.expr.graph import ONE, ZERO, Node, apply, clip, evaluate, substitute, variable, where
from dpcli.expr.linear import slope
from dpcli.model.edges import oversteps
from dpcli.model.step import STEP, Model
from dpcli.records import record

MOST_REPAIRS = 24


@record
class Limit:
    excess: Node
    """Must not be positive or, if `exact`, must be 0."""
    exact: bool = False
    binds: Node = ONE


@lru_cache(maxsize=8)
def limits(model: Model) -> list[Limit]:
    """Those that use an action and no noise."""
    problem, found = model.problem, list[Limit]()
    if model.quits is not ZERO:
        return found
    found += [limit for condition in problem.constraints for limit in _stated(model, condition)]
    if model.stopped is ZERO and not problem.events:  # else a landing may not be bound by them
        landed = dict(zip(problem.state_names, model.before_events, strict=True))
        for state in problem.states:
            if state.kind == "continuous" and state.name in problem.next:
                found += map(Limit, oversteps(state, landed[state.name]))
        for limit in (limit for condition in problem.final for limit in _stated(model, condition)):
            excess = substitute([limit.excess], landed | {"step": STEP + 1})[0]
            found.append(Limit(excess, limit.exact, apply("eq", STEP + 1, problem.horizon or 0)))
    chosen = [each for each in found if each.excess.uses(problem.action_names)]
    return [each for each in chosen if not each.excess.uses(model.noise_names)]


def _stated(model: Model, condition: Node) -> list[Limit]:
    if condition.op == "and":
        return [limit for part in condition.args if part.op != "and" for limit in _stated(model, part)]
    if condition.op not in ("lt", "le", "eq"):
        return []
    excess = model.timed(condition.args[0] - condition.args[1])
    if condition.op == "lt":
        excess += 1e-5 * float(np.nan_to_num(np.abs(evaluate([excess], model.samples)[0]), posinf=0).mean())
    return [Limit(excess, condition.op == "eq")]


def is_plain_bound(model: Model, limit: Limit) -> bool:
    """Whether it only narrows one action's range."""
    used = [name for name in model.problem.action_names if name in limit.excess.names]
    return len(used) == 1 and not limit.exact and limit.binds is ONE and slope(limit.excess, used[0]) is not None


@lru_cache(maxsize=8)
def repaired(model: Model, movable: tuple[str, ...]) -> list[Node] | None:
    """The actions after each broken limit has moved the `movable` ones, last first, to the nearest value that meets
    it. None if there is nothing to repair."""
    names, repairs = model.problem.action_names, 0
    plan = {name: variable(name) for name in names}
    for limit in (each for each in limits(model) if not is_plain_bound(model, each)):
        for name in (each for each in reversed(movable) if each in limit.excess.names):
            if (roots := solutions(limit.excess, ZERO, name)) and repairs < MOST_REPAIRS:
                broken = apply("and", limit.binds, ONE if limit.exact else apply("lt", 0, limit.excess))
                nearest = clip(_nearest(variable(name), roots), *model.action_bounds[names.index(name)])
                moved = where(apply("and", broken, apply("eq", nearest, nearest)), nearest, variable(name))
                plan[name], repairs = substitute([moved], plan)[0], repairs + 1
    return list(plan.values()) if repairs else None


def _nearest(x: Node, candidates: list[Node]) -> Node:
    best = candidates[0]
    for other in candidates[1:]:
        best = where(apply("lt", apply("abs", other - x), apply("abs", best - x)), other, best)
    return best
