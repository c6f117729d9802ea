"""A value function and policy on a kd-trie."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.bellman.point_backup import Backup, allowed_costs
from dpcli.bellman.points import PointKernel
from dpcli.bellman.search import Effort
from dpcli.expr.operations import Array
from dpcli.grid.settings import continuous_actions, scan_points, scanned_plans
from dpcli.iterate.saved import require_sealed, sealed
from dpcli.iterate.solution import Solution
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller
from dpcli.spec.errors import BadInput
from dpcli.trie.kernels import TrieScheme, read_policy, read_table, read_values
from dpcli.trie.setup import segment_for, trie_settings, uniform_grid
from dpcli.trie.trie import Trie, checked_links


@dataclass(eq=False)
class TrieSolution(Solution):
    kind = "kd-trie"

    scheme: TrieScheme
    trie: Trie
    table: Array
    """The value at each node, finite at infeasible ones too, since interpolation reads them."""
    margins: Array
    policy: Array
    tuning: dict[str, Any]
    """The kernel arguments of its backups, as plain data."""
    threads: int | None = None

    def __post_init__(self) -> None:
        self.model, self.size = self.scheme.model, self.trie.size
        tries, segment = scanned_plans(self.model) + 15 * continuous_actions(self.model), self.scheme.segment
        self.look_ups = int(2 * tries * segment.expectation.rows * (1 if segment.length == "step" else 8))

    @property
    def feasible(self) -> Array:
        return self.margins <= DOUBLE_SLACK

    @cached_property
    def _layout(self) -> dict[str, Any]:
        return self.scheme.lanes.arguments(self.trie)

    def arguments(self) -> dict[str, Any]:
        tuning = {key: np.array(value) if isinstance(value, list) else value for key, value in self.tuning.items()}
        tables = {"values": self.table, "margins": self.margins, "margins active": not self.feasible.all()}
        return self._layout | tuning | tables

    def read(self, table: Array, states: Array) -> tuple[Array, Array]:
        """Any table with an entry for each node, interpolated, and the cell that holds each state."""
        reader = PointKernel(self.scheme.kernel(read_table), {"out": 2}, self.threads)
        reader.kernel.bind(self._layout | {"table": table})
        reader.take(states)
        entries, cells = reader.run()["out"]
        return entries, cells.astype(np.intp)

    def guess(self, states: Array) -> Array:
        return self.read(self.table, states)[0]

    @cached_property
    def _value_reader(self) -> PointKernel:
        reader = PointKernel(self.scheme.kernel(read_values), {"out": 2}, self.threads)
        reader.kernel.bind(self.arguments())
        return reader

    def values(self, states: Array, step: int = 0) -> Array:
        self._value_reader.take(states)
        values, doubtful = self._value_reader.run()["out"]
        if doubtful.any():  # only a backup can tell which side of the boundary these lie on
            values[doubtful > 0] = allowed_costs(self._judge(states[:, doubtful > 0])[1])
        return values

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        return allowed_costs(self._stepper(states, actions)[1])

    def _backup(self, effort: Effort | None = None, **changes: Any) -> Backup:
        backup = self.scheme.backup(self.threads)
        backup.bind(self.arguments() | changes, effort or Effort(scan=scan_points(self.model), polish=5))
        return backup

    @cached_property
    def _judge(self) -> Backup:
        return self._backup()

    @cached_property
    def _stepper(self) -> Backup:
        return self._backup(Effort(keep=True), longest=1)

    def controller(self, policy: str | None = None) -> Controller:
        how = policy or self.model.problem.options.policy
        if how == "cubic":
            raise BadInput("the policy of an adaptive grid is read as auto, nearest or linear, not as cubic")
        if how == "auto":
            backup = self._backup(**self.tuning.get("decisions", {}))
            return lambda states, step: backup(states)[0]
        reader = PointKernel(self.scheme.kernel(read_policy), {"out": len(self.policy)}, self.threads)
        reader.kernel.bind(self._layout | {"actions": self.policy, "size": self.size, "blend": how == "linear"})

        def read(states: Array, step: int) -> Array:
            reader.take(states)
            return reader.run()["out"]

        return read

    def landmarks(self) -> dict[str, Array]:
        trie = self.trie
        return {"low": trie.states_at(trie.low), "high": trie.states_at(trie.low + trie.extent)}

    def save(self, folder: Path) -> dict[str, Any]:
        trie, feasible = self.trie, self.feasible
        np.save(folder / "states.npy", trie.states.T)
        np.save(folder / "value.npy", self.model.problem.sign * np.where(feasible, self.table, np.inf))
        np.save(folder / "policy.npy", np.where(feasible, self.policy, np.nan).T)
        arrays: dict[str, Any] = {name: corner.T for name, corner in self.landmarks().items()}
        arrays |= {"corners": trie.corners, "links": trie.links, "margin": self.margins}
        np.savez(
            folder / "trie.npz", **arrays, outside_cost=self.table[~feasible], outside_policy=self.policy.T[~feasible]
        )
        cells = [axis.cells for axis in trie.root.continuous]
        return sealed({"root": cells, "tuning": self.tuning})

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        require_sealed(settings)
        root, tuning = uniform_grid(model, settings["root"]), dict(settings["tuning"])
        table = model.problem.sign * np.load(folder / "value.npy").astype(float)
        policy = np.load(folder / "policy.npy").astype(float)
        with np.load(folder / "trie.npz") as arrays:
            trie, margins = Trie(root, checked_links(root, arrays["links"])), arrays["margin"].astype(float)
            outside = ~(margins <= DOUBLE_SLACK)
            table[outside], policy[outside] = arrays["outside_cost"], arrays["outside_policy"]
        if not table.shape == margins.shape == (trie.size,) or policy.shape != (trie.size, len(model.problem.actions)):
            raise ValueError("the tables do not fit the trie")
        scheme = TrieScheme(segment_for(model, trie_settings(model)), root, "rests" in tuning)
        return cls(scheme, trie, table, margins, np.ascontiguousarray(policy.T), tuning)
