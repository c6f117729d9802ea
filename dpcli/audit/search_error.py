"""What the solver's search over actions leaves to gain, by a global search of another kind.

Random actions cover the bounds, and the best few are each improved by random steps that shrink. Both searches minimise
the same Q, that of one step.
"""

import numpy as np

from dpcli.audit.rivals import nearby_actions, priced, random_actions
from dpcli.audit.solution import IteratedSolution
from dpcli.audit.visits import Sample, by_step, distinct_visits
from dpcli.bellman.action_values import continuous_actions
from dpcli.expr.operations import Array
from dpcli.model.rigour import SEARCH_GROWTH

BUDGET = 2e5
"""Evaluations of Q, each outcome of the noise counted, at the lowest rigour."""
LEADERS, ROUNDS, STEPS = 4, 5, 8


def search_regrets(solution: IteratedSolution, visits: Sample, generator: np.random.Generator) -> Array:
    """At each visit."""
    model = solution.model
    distinct, copies = distinct_visits(visits)
    affordable = BUDGET * (SEARCH_GROWTH / 2) ** model.rigour.search / (len(distinct) * solution.q_cost)
    count = int(np.clip(affordable, 64 * (SEARCH_GROWTH / 2) ** model.rigour.search, 1 << 20))

    def regrets(some: Sample, step: int) -> Array:
        own = np.minimum(solution.least_q(some.states, step), priced(solution, some.states, some.actions.copy(), step))
        tried = random_actions(model, some, step, count, generator)
        if model.problem.taste_shock:  # each choice is searched by itself
            discrete = [action.kind != "continuous" for action in model.problem.actions]
            own, tried[discrete] = (
                solution.best_within(some.states, some.actions, step)[1],
                some.actions[discrete, :, None],
            )
        costs, spread = priced(solution, some.states, tried, step), np.ptp(tried, axis=2, keepdims=True)
        picks = np.argpartition(costs, LEADERS, axis=1)[:, :LEADERS]
        best, least = np.take_along_axis(tried, picks[None], 2), np.take_along_axis(costs, picks, 1)
        radius = count ** (-1 / continuous_actions(model))
        for _ in range(ROUNDS):
            tried = nearby_actions(model, best, spread, radius, STEPS, generator)
            costs, radius = priced(solution, some.states, tried, step), radius / 2
            winners = np.take_along_axis(tried, costs.argmin(axis=2)[None, ..., None], 3)[..., 0]
            best, least = np.where(costs.min(axis=2) < least, winners, best), np.minimum(costs.min(axis=2), least)
        return np.where(np.isfinite(own), own, -np.inf) - np.nan_to_num(least.min(axis=1))

    with np.errstate(over="ignore"):
        return np.maximum(by_step(distinct, regrets), 0)[copies]
