"""What the solver's search over actions leaves to gain, by a global search of another kind.

Random actions cover the bounds. The best of them then evolve. Last, the best few are
each improved by random steps that shrink. Both searches minimise the same Q, that of one step.
"""

from functools import partial

import numpy as np

from dpcli.audit.evolution import evolved
from dpcli.audit.rivals import nearby_actions, priced, random_actions
from dpcli.audit.solution import IteratedSolution
from dpcli.audit.visits import Sample, by_step, distinct_visits
from dpcli.bellman.action_values import continuous_actions
from dpcli.expr.operations import Array
from dpcli.model.rigour import SEARCH_GROWTH

BUDGET = 2e5
"""Evaluations of Q, each outcome of the noise counted, at the lowest rigour."""
LEADERS, ROUNDS, STEPS = 4, 5, 8
AN_ACTION = 20
"""Generations, times the square of the number of actions."""
MEMBERS, GENERATIONS = (16, 256), 200
"""Each step's visits evolve by themselves. The first step may take all the generations, and the rest share as many."""


def search_regrets(solution: IteratedSolution, visits: Sample, generator: np.random.Generator) -> tuple[Array, Array]:
    """At each visit, and the actions that were found there."""
    model, problem = solution.model, solution.model.problem
    distinct, copies = distinct_visits(visits)
    effort, steps = (SEARCH_GROWTH / 2) ** model.rigour.search, len(set(distinct.steps.tolist()))
    count = int(np.clip(BUDGET * effort / (len(distinct) * solution.q_cost), 64 * effort, 1 << 20))
    members = int(np.clip(count // GENERATIONS, *MEMBERS))

    def regrets(some: Sample, step: int) -> Array:
        price = partial(priced, solution, some.states, step=step)
        own = np.minimum(solution.least_q(some.states, step), price(some.actions.copy()))
        tried = random_actions(model, some, step, count, generator)
        if problem.taste_shock:  # each choice is searched by itself
            discrete = [action.kind != "continuous" for action in problem.actions]
            own, tried[discrete] = (
                solution.best_within(some.states, some.actions, step)[1],
                some.actions[discrete, :, None],
            )
        costs, spread = price(tried), np.ptp(tried, axis=2, keepdims=True)
        generations = min(count // members, GENERATIONS // (steps if step else 1), AN_ACTION * len(tried) ** 2)
        if generations > ROUNDS:
            tried, costs = evolved(model, *_leading(tried, costs, members), price, generations, generator)
        (best, least), radius = _leading(tried, costs, LEADERS), count ** (-1 / continuous_actions(model))
        for _ in range(ROUNDS):
            tried = nearby_actions(model, best, spread, radius, STEPS, generator)
            costs, radius = price(tried), radius / 2
            winners = np.take_along_axis(tried, costs.argmin(axis=2)[None, ..., None], 3)[..., 0]
            best, least = np.where(costs.min(axis=2) < least, winners, best), np.minimum(costs.min(axis=2), least)
        best, least = _leading(best, least, 1)
        return np.vstack([np.where(np.isfinite(own), own, -np.inf) - np.nan_to_num(least[:, 0]), best[..., 0]])

    with np.errstate(over="ignore"):
        found = by_step(distinct, regrets)[:, copies]
    return np.maximum(found[0], 0), found[1:]


def _leading(plans: Array, costs: Array, count: int) -> tuple[Array, Array]:
    picks = np.argpartition(costs, count - 1, axis=1)[:, :count]
    return np.take_along_axis(plans, picks[None], 2), np.take_along_axis(costs, picks, 1)
