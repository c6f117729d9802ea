"""Joining a step to what follows it, where that is no sum. Each is a graph of the state, the action and LATER.

worst-step    max(c, LATER)
epstein-zin   -((1 - b) (-c)^r + b (-LATER)^r)^(1 / r),  r = 1 - 1 / elasticity
"""

from dpcli.expr.graph import Node, apply, variable, where
from dpcli.spec.problem import Problem

LATER = variable("#later")
"""The value after the step, once the opponent and the noise have been taken into account."""
LEAST_UTILITY = 1e-300


def aggregator(problem: Problem, cost: Node, discount: Node, quits: Node) -> Node | None:
    if problem.criterion == "worst-step":
        return apply("max", cost, LATER)
    if not (problem.risk and problem.risk.measure == "epstein-zin"):
        return None
    now, later = (apply("max", -each, LEAST_UTILITY) for each in (cost, LATER))
    if power := 1 - 1 / problem.risk.elasticity:
        utility = ((1 - discount) * now**power + discount * later**power) ** (1 / power)
    else:
        utility = now ** (1 - discount) * later**discount
    return where(quits, LATER, -utility)
