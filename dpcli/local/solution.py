"""The solution that `random-states` gives: local models, read from the nearest one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.expr.graph import Node, apply, variable
from dpcli.expr.operations import Array, Data
from dpcli.expr.source import NEAREST
from dpcli.iterate.saved import shaped_arrays
from dpcli.local.table import LocalTable
from dpcli.model.circles import periods
from dpcli.model.numpy_step import take_step, unless_ended
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller, bounded
from dpcli.trajectory.quadratic_models import Models


class LocalSolution(Solution):
    kind = "local-models"
    look_ups = 20

    def __init__(self, model: Model, models: Models) -> None:
        self.model, self.table, self.size = model, LocalTable(model.problem, models), len(models)

    def values(self, states: Array, step: int = 0) -> Array:
        return unless_ended(self.model, states, self.table.values(states.T))

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        return take_step(self.model, states, actions).followed_by(self.values)

    def controller(self, policy: str | None = None) -> Controller:
        return bounded(self.model, lambda states, _: self.table.actions(states.T).T)

    def formulas(self) -> dict[str, list[Node]]:
        problem, models, units = self.model.problem, self.table.models, self.table.nearest.units
        scaled = (variable(name) * (1 / unit) for name, unit in zip(problem.state_names, units.tolist(), strict=True))
        row = apply(NEAREST, *scaled, data=Data("#points", models.states / units, (periods(problem) / units,)))
        return {"local gains": models.formulas(problem, row)}

    def save(self, folder: Path) -> dict[str, Any]:
        np.savez(folder / "local_models.npz", **vars(self.table.models))
        return {}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        return cls(model, Models(**shaped_arrays(folder / "local_models.npz", **Models.shapes(model.problem))))

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.table.models.states.T}
