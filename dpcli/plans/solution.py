"""The solution under `policy: plan`: a library of local models, and a grid wherever none of them holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.expr.operations import Array
from dpcli.grid.solution import GridSolution
from dpcli.iterate.saved import shaped_arrays
from dpcli.model.numpy_step import following_step, take_step, unless_ended
from dpcli.model.step import Model
from dpcli.plans.library import PlanLibrary
from dpcli.simulate.rollout import Controller
from dpcli.trajectory.quadratic_models import Models


class PlanSolution(Solution):
    kind = "plan"
    remedy = "the plans do not reach this far"

    def __init__(self, table: GridSolution, library: PlanLibrary) -> None:
        self.model, self.table, self.library, self.threads = table.model, table, library, table.threads
        self.size, self.look_ups = table.size + len(library), table.look_ups + len(library) // 1000
        self.can_be_infeasible = table.can_be_infeasible

    def values(self, states: Array, step: int = 0) -> Array:
        rows = self.library.followed(states.T, step, self.threads)
        values, free = unless_ended(self.model, states, self.library.values(rows, states.T), step), rows < 0
        if free.any():
            values[free] = self.table.values(states[:, free], step)
        return values

    def margins(self, states: Array, step: int) -> Array:
        return np.where(self.library.followed(states.T, step, self.threads) < 0, self.table.margins(states, step), -1)

    def guess(self, states: Array) -> Array:
        return self.table.guess(states)

    def typical_value(self, known: Array) -> float:
        return float(np.abs(self.library.models.values).mean())

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        following = following_step(self.model.problem, step)
        return take_step(self.model, states, actions, step).followed_by(lambda x: self.values(x, following))

    def controller(self, policy: str | None = None) -> Controller:
        if policy not in (None, "auto", "plan"):
            return self.table.controller(policy)
        return self.library.over(self.model, table_policy(self.table), self.threads)

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.library.models.states.T}

    def save(self, folder: Path) -> dict[str, Any]:
        library = self.library
        arrays: dict[str, Any] = {"steps": library.steps, "is_core": library.is_core, "level": library.level}
        np.savez(folder / "plans.npz", **vars(library.models), **arrays)
        return {"grid": self.table.save(folder)}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        shapes = Models.shapes(model.problem) | {"steps": ("kept",), "is_core": ("kept",), "level": ()}
        saved = shaped_arrays(folder / "plans.npz", **shapes)
        own = saved.pop("steps").astype(int), saved.pop("is_core") > 0, float(saved.pop("level"))
        return cls(
            GridSolution.load(model, folder, settings["grid"]), PlanLibrary(model.problem, Models(**saved), *own)
        )


def table_policy(table: GridSolution) -> Controller:
    """Its stored actions. On so coarse a grid a new search gains little, and an export could not make one."""
    return table.controller("linear")
