"""Exact values and actions where the starts can lead, and a grid's everywhere else."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.expectation_error import reference_q
from dpcli.audit.solution import Solution, Tabulated
from dpcli.expr.operations import Array
from dpcli.grid.solution import GridSolution
from dpcli.iterate.saved import shaped_arrays
from dpcli.model.step import Model
from dpcli.reachable.search import Layer, keys_of
from dpcli.simulate.rollout import Controller


class ReachableSolution(Solution):
    """`steps` gives the step of each of the `states`, which are columns; with no horizon it is 0."""

    kind = "reachable"
    is_exact = True

    def __init__(self, grid: GridSolution, states: Array, steps: Array, values: Array, actions: Array) -> None:
        self.model, self.size, self.look_ups, self._grid = grid.model, grid.size, grid.look_ups, grid
        keys = self._keys(states, steps)
        order = np.argsort(keys, kind="stable")
        self._sorted, self._states, self._steps = keys[order], states[:, order], steps[order]
        self._values, self._actions = values[order], actions[:, order]

    @classmethod
    def of(cls, grid: GridSolution, layers: Sequence[Layer]) -> Self:
        steps = np.repeat(np.arange(len(layers)) * bool(grid.model.problem.horizon), [len(x.values) for x in layers])
        states, values, actions = (np.hstack(part) for part in zip(*(vars(x).values() for x in layers), strict=True))
        return cls(grid, states, steps, values, actions)

    def _keys(self, states: Array, steps: Any) -> Array:
        return keys_of(self.model.problem, states) + np.asarray(steps, np.uint64) * np.uint64(0xD1B54A32D192ED03)

    def _find(self, states: Array, step: int) -> tuple[Array, Array]:
        """Which of the states are listed, and where."""
        keys = self._keys(states, [step])
        places = np.searchsorted(self._sorted, keys).clip(max=len(self._sorted) - 1)
        known = self._sorted[places] == keys
        return known, places[known]

    def _overlaid(self, values: Array, states: Array, step: int) -> Array:
        known, places = self._find(states, step)
        values[known] = self._values[places]
        return values

    def values(self, states: Array, step: int = 0) -> Array:
        return self._overlaid(self._grid.values(states, step), states, step)

    def margins(self, states: Array, step: int) -> Array:
        margins, (known, places) = self._grid.margins(states, step), self._find(states, step)
        margins[known] = np.where(np.isinf(self._values[places]), margins[known].clip(1e-3), -1)
        return margins

    def guess(self, states: Array) -> Array:
        return self._grid.guess(states)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        found, known = self._grid.q_values(states, actions, step), self._find(states, step)[0]
        if known.any():
            exact = reference_q(self, states[:, known], actions[:, known, None], step, 1, np.zeros(0), strict=True)
            found[known] = exact[:, 0]
        return found

    def controller(self, policy: str | None = None) -> Controller:
        elsewhere = self._grid.controller(policy)

        def decide(states: Array, step: int) -> Array:
            known, places = self._find(states, step)
            actions = np.empty((len(self._actions), len(known))) if known.all() else elsewhere(states, step)
            actions[:, known] = self._actions[:, places]
            return actions

        return decide if (policy or self.model.problem.options.policy) == "auto" else elsewhere

    def tabulated(self) -> Tabulated:
        return self._grid.tabulated()

    def save(self, folder: Path) -> dict[str, Any]:
        arrays: dict[str, Any] = {
            "states": self._states.T,
            "steps": self._steps,
            "values": self._values,
            "actions": self._actions.T,
        }
        np.savez(folder / "reachable.npz", **arrays)
        return {"grid": self._grid.save(folder)}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        n, m = len(model.problem.states), len(model.problem.actions)
        shapes: dict[str, Any] = {
            "states": ("count", n),
            "steps": ("count",),
            "values": ("count",),
            "actions": ("count", m),
        }
        saved = shaped_arrays(folder / "reachable.npz", **shapes)
        grid = GridSolution.load(model, folder, settings["grid"])
        return cls(grid, saved["states"].T, saved["steps"].astype(int), saved["values"], saved["actions"].T)
