"""The solution that `lqr` gives: one quadratic value and one linear policy for each step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.expr.graph import ZERO, Node, apply, combine, constant, evaluate
from dpcli.expr.operations import Array
from dpcli.expr.source import lookup
from dpcli.iterate.saved import shaped_arrays
from dpcli.model.circles import offset_graphs, periods, shortest
from dpcli.model.moments import moments
from dpcli.model.numpy_step import named, take_step
from dpcli.model.step import STEP, Model
from dpcli.simulate.rollout import Controller, bounded
from dpcli.trajectory.linear import Regulator


class LqrSolution(Solution):
    kind = "lqr"
    size = 1
    remedy = "the local model does not reach this far"

    def __init__(self, model: Model, regulator: Regulator) -> None:
        self.model, self.regulator, self._circles = model, regulator, periods(model.problem)[:, None]
        self._wraps = bool(self._circles.any())

    def _offsets(self, states: Array) -> Array:
        offsets = np.ones((1 + len(states), states.shape[1]))
        offsets[1:] = states - self.regulator.state[:, None]
        if self._wraps:
            offsets[1:] = shortest(offsets[1:], self._circles)
        return offsets

    def _entry(self, step: int) -> int:
        return step if self.model.problem.horizon else step % len(self.regulator.gains)

    def continuation(self, states: Array, step: int) -> Array:
        offsets = self._offsets(states)
        return (offsets * (self.regulator.values[self._entry(step)] @ offsets)).sum(axis=0) / 2

    def values(self, states: Array, step: int = 0) -> Array:
        if self.model.problem.criterion == "average":
            return np.full(states.shape[1], self.regulator.rate)
        return self.continuation(states, step)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        total = self.relative_q(states, actions, step)
        if self.model.problem.criterion == "average":
            return total - self.continuation(states, step) + self.regulator.rate
        return total

    def relative_q(self, states: Array, actions: Array, step: int) -> Array:
        model, at = self.model, named(self.model, states, actions, step)
        means = dict(zip(model.noise_names, evaluate([moments(noise)[0] for noise in model.noises], at), strict=True))
        total = take_step(model, states, actions, step, means).followed_by(lambda x: self.continuation(x, step + 1))
        return total + self.regulator.noise_costs[self._entry(step)]

    def controller(self, policy: str | None = None) -> Controller:
        action, gains = self.regulator.action[:, None], self.regulator.gains
        return bounded(
            self.model,
            lambda states, step: action + gains[min(self._entry(step), len(gains) - 1)] @ self._offsets(states),
        )

    def formulas(self) -> dict[str, list[Node]]:
        regulator, gains = self.regulator, self.regulator.gains
        offsets = [constant(1), *offset_graphs(self.model.problem, regulator.state.tolist())]
        step = apply("min", STEP, len(gains) - 1) if len(gains) > 1 else ZERO
        return {
            "gains": [
                combine("add", [action, *(lookup(gains, step, k, j) * x for j, x in enumerate(offsets))], 0)
                for k, action in enumerate(regulator.action.tolist())
            ]
        }

    def save(self, folder: Path) -> dict[str, Any]:
        np.savez(folder / "regulator.npz", **vars(self.regulator))
        return {}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        problem = model.problem
        n, m, steps = len(problem.states), len(problem.actions), problem.horizon or problem.period or 1
        arrays = shaped_arrays(
            folder / "regulator.npz",
            state=(n,),
            action=(m,),
            values=(steps + 1, n + 1, n + 1),
            gains=(steps, m, n + 1),
            noise_costs=(steps,),
            rate=(),
        )
        return cls(model, Regulator(**arrays))

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.regulator.state[:, None]}
