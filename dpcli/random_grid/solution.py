"""A value function on a random grid. The backup that solved it gives the value and the action at any other state."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.solution import IteratedSolution, NodeTables
from dpcli.bellman.action_values import continuous_actions
from dpcli.bellman.arguments import KEEP, Ahead, Clock, Effort
from dpcli.bellman.point_backup import PointBackup
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.iterate.saved import shaped_arrays
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import action_limits, named, unless_ended
from dpcli.model.step import Model
from dpcli.random_grid.samples import Samples
from dpcli.simulate.rollout import Controller


class RandomGridSolution(IteratedSolution):
    """`tables` is (steps, 2, states): the values and the margins that the backup at each step reads."""

    kind = "random-grid"

    def __init__(self, samples: Samples, tables: Array) -> None:
        self.samples, self.tables, self.model, self.threads = samples, tables, samples.model, samples.threads
        self.size, self.stored = tables.shape[-1], NodeTables(tables[:, 0], np.zeros((0, 0, 0)), tables[:, 1])
        tries = 2 + 14 * continuous_actions(self.model)
        self.look_ups = samples.segment.expectation.rows * tries * samples.lattice.neighbours // 8 + 1
        self.read_cost, self.q_cost = self.look_ups, max(self.look_ups // tries, 1)
        self._backup = PointBackup(samples.segment, samples.kernel(), self.threads)
        self._search = Effort(scan=samples.scan, polish=3)

    def _at(self, step: int, effort: Effort) -> PointBackup:
        values, margins = self.tables[min(step, len(self.tables) - 1)]
        self._backup.kernel.bind(Ahead(values=values, margins=margins), Clock(step=step), effort)
        return self._backup

    def values(self, states: Array, step: int = 0) -> Array:
        model = self.model
        if step != model.problem.horizon:
            return self._at(step, self._search).costs(states)
        terminal, margin = evaluate([model.terminal, model.final_margin], named(model, states, None, step))
        return unless_ended(model, states, np.where(margin > DOUBLE_SLACK, np.inf, terminal), step)

    def least_q(self, states: Array, step: int) -> Array:
        return self.values(states, step)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        low, high = action_limits(self.model, states, step)
        outside = ((actions < low) | (actions > high)).any(axis=0)
        return np.where(outside, np.inf, self._at(step, KEEP).costs(states, actions))

    def controller(self, policy: str | None = None) -> Controller:
        return lambda states, step: self._at(step, self._search).actions(states)

    def save(self, folder: Path) -> dict[str, Any]:
        samples = self.samples
        np.savez(folder / "random_grid.npz", states=samples.states.T, tables=self.tables, layout=samples.lattice.layout)
        return {"states": self.size}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        shape = (model.problem.horizon or 1, 2, "states")
        saved = shaped_arrays(folder / "random_grid.npz", tables=shape, layout=(2, len(model.problem.states)))
        tables = np.ascontiguousarray(saved["tables"])
        if tables.shape[-1] != settings["states"]:
            raise ValueError(f"random_grid.npz has {tables.shape[-1]} states, unlike summary.json")
        return cls(Samples(model, tables.shape[-1], layout=saved["layout"]), tables)

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.samples.states}
