"""The errors of the expectation and of the search at a sample of visits, summed for each start."""

from dataclasses import replace

import numpy as np

from dpcli.audit.expectation_error import expectation_errors, has_inexact_expectation
from dpcli.audit.search_error import search_regrets
from dpcli.audit.solution import IteratedSolution, Solution
from dpcli.audit.visits import Sample, by_step
from dpcli.bellman.action_values import continuous_actions
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import named

VISITS, ELSEWHERE = 64, 16
"""That are audited on the paths, and at states spread over the ranges, where rival paths may go."""
BETTER_PLANS = 4
FIRST_READS, MOST_READS = 1.5e5, 4e7
"""Of the table, for the independent expectation. They grow until its own error no longer matters."""


class BackupErrors:
    def __init__(
        self, solution: Solution, visits: Sample | None, allowed: Array, generator: np.random.Generator
    ) -> None:
        self.shift, self.chance, self.expectation, self.search = np.zeros((4, len(allowed)))
        """`shift` is what the true expectation adds to the real cost, with `chance` as its standard error."""
        self.elsewhere: tuple[str, ...] = ()
        self.better_plans: tuple[tuple[float, ...], ...] = ()
        self._solution, self._allowed, self._generator = solution, allowed, generator
        searches = isinstance(solution, IteratedSolution) and continuous_actions(solution.model) > 0
        averages = bool(solution.model.noises) and has_inexact_expectation(solution)
        if visits is None or not (searches or averages):
            return
        others = _spread_visits(solution)
        self._visits, self._visited = Sample.joined([visits, others]), len(visits)
        sizes = np.zeros(0)
        if len(others):  # a step's error is in the units of the table, which under `criterion: average` is relative
            sizes = by_step(others, lambda some, step: np.abs(solution.continuation(some.states, step)))
        self._allowed_elsewhere = np.maximum(solution.model.problem.options.accuracy * sizes, allowed.min())
        if averages:
            self._measure_expectation()
        if isinstance(solution, IteratedSolution) and searches:
            regrets, plans = search_regrets(solution, self._visits, generator)
            worth = regrets * np.maximum(self._visits.weights, 1e-9)
            found = dict.fromkeys(tuple(plans[:, k].tolist()) for k in np.argsort(-worth) if worth[k] > 0)
            self.better_plans = tuple(found)[:BETTER_PLANS]
            self.search = self._totals(regrets)
            self._note("search", regrets)

    def _totals(self, errors: Array, power: int = 1) -> Array:
        visits = self._visits
        return np.bincount(visits.starts, (visits.weights * errors) ** power, len(self._allowed))

    def _note(self, part: str, errors: Array) -> None:
        self.elsewhere += (part,) * bool((errors[self._visited :] > self._allowed_elsewhere).any())

    def _measure_expectation(self) -> None:
        reads = FIRST_READS * 2**self._solution.model.rigour.outcomes
        while True:
            first, second, gains = expectation_errors(self._solution, self._visits, reads, self._generator)
            self.shift, self.chance = self._totals((first + second) / 2), np.sqrt(self._totals((first - second) / 2, 2))
            self.expectation = np.abs(self.shift) + 2 * self.chance + self._totals(gains)
            clear = self.chance <= np.maximum(self._allowed / 20, np.abs(self.shift) / 8)
            if clear.all() or (reads := 8 * reads) > MOST_READS:
                break
        self._note("expectation", np.abs(first + second) / 2 - 2 * np.abs(first - second) + gains)


def _spread_visits(solution: Solution) -> Sample:
    """Feasible states all over the ranges, at a few steps, with no weight."""
    model, controller = solution.model, solution.controller()
    states, steps = model.sampled_states[:, -ELSEWHERE:], model.samples["step"][np.arange(ELSEWHERE) % 2].astype(int)
    nothing = np.zeros(ELSEWHERE)
    visits = Sample(states, np.zeros((0, ELSEWHERE)), steps, nothing.astype(int), nothing)
    visits = replace(visits, actions=by_step(visits, lambda some, step: controller(some.states, step).copy()))
    stopped = evaluate([model.stopped], named(model, states, None, 0) | {"step": steps})[0]
    return visits[
        np.isfinite(by_step(visits, lambda some, step: solution.values(some.states, step).copy())) & (stopped == 0)
    ]
