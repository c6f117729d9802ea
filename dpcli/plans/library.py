"""The local models along optimized paths, and the tube around each in which it is followed.

At an offset d from its state, a model promises the value v + g'd + d'Hd / 2, and takes the action u + K d. Its tube is
where d'Hd / 2 is at most `level`, and d no more than REACH of the ranges. A state follows the least promise among the
tubes that hold it. The paths from the starts and the equilibrium also have a narrow *core*, which comes before every
tube, so that they are followed exactly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dpcli.expr.graph import Node, apply, variable, where
from dpcli.expr.operations import Array, Data
from dpcli.expr.source import LEAST_TUBE
from dpcli.model.circles import periods
from dpcli.model.step import STEP, Model
from dpcli.plans.tubes import Tubes, greatest_falls
from dpcli.records import unique_record
from dpcli.simulate.rollout import Controller, bounded
from dpcli.spec.problem import Problem, State
from dpcli.trajectory.quadratic_models import Models

REACH = 0.2
CORE = 1 / 30
"""Of a tube's width."""


@unique_record
class PlanLibrary:
    """States are rows here. With a horizon, a model holds only at its own one of `steps`."""

    problem: Problem
    models: Models
    steps: Array
    is_core: Array
    level: float

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, rows: Any) -> PlanLibrary:
        return replace(self, models=self.models[rows], steps=self.steps[rows], is_core=self.is_core[rows])

    @staticmethod
    def along(problem: Problem, models: Models, level: float, first_step: int = 0, core: bool = False) -> PlanLibrary:
        steps = (first_step + np.arange(len(models))) * bool(problem.horizon)
        return PlanLibrary(problem, models, steps, np.full(len(models), core), level)

    @staticmethod
    def joined(parts: Sequence[PlanLibrary]) -> PlanLibrary:
        steps, is_core = (np.concatenate([getattr(part, name) for part in parts]) for name in ("steps", "is_core"))
        order = np.argsort(steps, kind="stable")  # so that neighbouring rows lie near each other
        models = Models.joined([part.models for part in parts])
        return replace(parts[0], models=models, steps=steps, is_core=is_core)[order]

    @cached_property
    def tubes(self) -> Tubes:
        problem, models, n = self.problem, self.models, len(self.problem.states)
        smooth = np.array([state.kind == "continuous" for state in problem.states] + [False] * bool(problem.horizon))
        size, reach = len(smooth), np.array([*map(_reach, problem.states), 0.5])[: len(smooth)]
        centres, slopes, forms = (
            np.zeros((len(self), size)),
            np.zeros((len(self), size)),
            np.zeros((len(self), size, size)),
        )
        centres[:, :n], centres[:, n:] = models.states, self.steps[:, None]
        slopes[:, :n], forms[:, :n, :n] = models.gradients / self.level, models.hessians / (2 * self.level)
        heights, axes = np.linalg.eigh(forms * np.outer(reach * smooth, reach * smooth))
        forms = (axes * heights.clip(1, 1e12)[:, None]) @ axes.swapaxes(1, 2)
        factors = np.linalg.cholesky(forms).swapaxes(1, 2) / reach / np.where(self.is_core, CORE, 1)[:, None, None]
        slopes *= smooth * ~self.is_core[:, None]
        constants = models.values / self.level
        lowest = (constants - greatest_falls(slopes, np.linalg.inv(factors))).min()
        constants = np.where(self.is_core, 0, constants - lowest + 2)
        rows = np.column_stack([centres, constants, slopes, factors.reshape(len(self), -1)])
        return Tubes(rows, np.append(periods(problem), 0)[:size])

    def followed(self, states: Array, steps: Any, threads: int | None = None) -> Array:
        """For each state, the model that it follows, or -1."""
        timed = np.column_stack([states, np.broadcast_to(steps, len(states))]) if self.problem.horizon else states
        return self.tubes(timed, threads)

    def values(self, rows: Array, states: Array) -> Array:
        return self.models.predicted(rows, states, self._circles)

    def actions(self, rows: Array, states: Array) -> Array:
        """Before the action bounds."""
        return self.models.acted(rows, states, self._circles)

    @cached_property
    def _circles(self) -> Array:
        return periods(self.problem)

    def formulas(self, elsewhere: Sequence[Node]) -> list[Node]:
        """The policy as one graph an action, given those for where no model holds."""
        problem, rows, size = self.problem, self.tubes.rows, len(self.tubes.circles)
        kept = np.append(np.ones(2 * size + 1, bool), np.triu(np.ones((size, size), bool)))
        coordinates = [*map(variable, problem.state_names), STEP][:size]
        row = apply(LEAST_TUBE, *coordinates, data=Data("#tubes", rows[:, kept], (self.tubes.circles,)))
        own = self.models.formulas(problem, apply("max", row, 0))
        return [where(apply("lt", row, 0), other, action) for other, action in zip(elsewhere, own, strict=True)]

    def over(self, model: Model, elsewhere: Controller, threads: int | None = None) -> Controller:
        """The policy that follows the models where they hold."""

        def decide(states: Array, step: int) -> Array:
            rows = self.followed(states.T, step, threads)
            actions, free = self.actions(rows, states.T).T, rows < 0
            if free.any():
                actions[:, free] = elsewhere(states[:, free], step)
            return actions

        return bounded(model, decide)


def _reach(state: State) -> float:
    if state.kind == "continuous":
        return REACH * (state.high - state.low)
    return 0.5 * (1 if state.values is None else np.diff(np.sort(state.values)).min(initial=1))
