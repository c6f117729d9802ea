"""Rust's random grid: the Bellman equation on sampled states, where an expectation is a weighted sum over them.

The weights are positive and sum to 1, so a backup is a contraction. Each grid has four times the states of the last,
until the error is within `solver.accuracy` or, if `solver.max_states` is given, until it has that many.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpcli.audit.solution import NodeTables
from dpcli.expr.operations import Array
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.method import Context, Plan
from dpcli.iterate.representation import Representation, Resolution
from dpcli.iterate.traits import SHORT_EVALUATIONS
from dpcli.model.step import Model
from dpcli.random_grid.lattice import neighbours_expected
from dpcli.random_grid.operator import RandomGridOperator
from dpcli.random_grid.samples import Samples, backup_parts
from dpcli.random_grid.solution import RandomGridSolution

RECIPE = replace(SHORT_EVALUATIONS, method="random-states", balanced=False)
USUAL_SIZES, MOST_STATES = (94, 375, 1500, 6000, 24_000, 96_000), 200_000
MOST_WEIGHTS = 2e7
"""Unasked, a size after the second is tried only if a sweep that keeps the actions sums no more weights."""


def _refuse_unsuitable(model: Model) -> None:
    problem, count = model.problem, model.problem.options.max_states or USUAL_SIZES[2]
    discrete = next((state for state in problem.states if state.kind != "continuous"), None)
    endless = not (problem.horizon or problem.stops) and model.discount.is_constant and model.discount.data == 1
    for key, applies, reason in (
        (f"system.states.{discrete and discrete.name}", discrete, "samples continuous states only"),
        ("period", problem.period, "takes no period"),
        ("discount", model.discount.uses(problem.noise_names), "needs a discount that no noise changes"),
        ("criterion", endless or problem.criterion == "average", "needs a discount, a horizon or a stop"),
        ("solver.keep", problem.options.keep != "auto", "keeps every state, so it takes no 'keep'"),
        ("solver.max_states", count > MOST_STATES, f"takes at most {MOST_STATES} states"),
        ("horizon", count * (problem.horizon or 1) > 1e8, "holds at most 100 million states over all steps"),
    ):
        if applies:
            raise problem.refuse(key, f"with noise, random-states {reason}; use method: value-iteration")


def _sizes(model: Model) -> list[int]:
    if count := model.problem.options.max_states:
        return sorted({max(1, count // 4), count})
    (segment, covariance), steps = backup_parts(model), model.problem.horizon or 1
    usual, work = USUAL_SIZES[len(covariance) > 1 :], segment.expectation.rows * max(1, steps / 50)
    return [*usual[:2], *(n for n in usual[2:] if n * work * neighbours_expected(covariance, n) <= MOST_WEIGHTS)]


class RandomGrids(Representation[RandomGridOperator]):
    order = 2
    averages_over_nodes = True

    def __init__(self, model: Model, context: Context) -> None:
        _refuse_unsuitable(model)
        super().__init__(model, context, RECIPE)
        self._sizes, self.is_stated = _sizes(model), model.problem.options.max_states is not None

    def plan(self) -> Plan:
        count = self._sizes[-1]
        return Plan(count, 16 * count * ((self.model.problem.horizon or 1) + 8), None, {"table": "random grid"})

    def first(self) -> RandomGridOperator:
        return self._operator(self._sizes[0])

    def finer(self, operator: RandomGridOperator, iteration: Iteration) -> Callable[[], RandomGridOperator] | None:
        size = next((size for size in self._sizes if size > operator.size), None)

        def build(size: int) -> RandomGridOperator:
            finer = self._operator(size)
            if not self.model.problem.horizon:
                values = self.solution(operator, iteration.tables()).values(finer.states)
                finite = np.isfinite(values)
                finer.values[0] = np.where(finite, values, values[finite].max() if finite.any() else 0)
            return finer

        return partial(build, size) if size else None

    def resolution(self, operator: RandomGridOperator) -> Resolution:
        level, count = self._sizes.index(operator.size), len(self._sizes)
        return Resolution((operator.size,), (level / count, (level + 1) / count), may_answer=level > 0, warm=level > 0)

    def ratio(self, coarse: Sequence[int], fine: Sequence[int]) -> float:
        """Of the spacings between states or, in one dimension, no more than sampling error would shrink by."""
        return (fine[0] / coarse[0]) ** (1 / max(self.model.problem.dimensions, 2))

    def solution(self, operator: RandomGridOperator, tables: NodeTables) -> RandomGridSolution:
        margins = np.full_like(tables.values, -1) if tables.margins is None else tables.margins
        read = slice(1, None) if self.model.problem.horizon else slice(1)
        return RandomGridSolution(operator.samples, np.stack([tables.values[read], margins[read]], axis=1))

    def choices(self, operator: RandomGridOperator, resolutions: int) -> dict[str, Any]:
        return {"table": "random grid", "widening": operator.samples.lattice.widening}

    def describe(self, operator: RandomGridOperator) -> dict[str, Any]:
        return {"states": operator.size}

    def rebuilt(self, facts: Mapping[str, Any], arrays: Mapping[str, Array]) -> RandomGridOperator:
        return self._operator(facts["states"])

    def _operator(self, size: int) -> RandomGridOperator:
        return RandomGridOperator(Samples(self.model, size, self.context.threads))
