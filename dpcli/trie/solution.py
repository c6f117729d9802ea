"""A value function and policy on a kd-trie."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.solution import Decision, IteratedSolution, NodeTables
from dpcli.bellman.action_values import continuous_actions
from dpcli.bellman.arguments import KEEP, Ahead, Effort, Reading
from dpcli.bellman.point_backup import PointBackup
from dpcli.bellman.points import Reader
from dpcli.expr.operations import Array
from dpcli.grid.calibration import Calibration
from dpcli.grid.lookup import PolicyTable
from dpcli.grid.settings import scan_points, scanned_plans
from dpcli.iterate.saved import sealed, unsealed
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller
from dpcli.spec.errors import BadInput
from dpcli.trie.cells import Cells
from dpcli.trie.kernels import POLICY_READERS, TrieScheme, back_up_states, read_values
from dpcli.trie.setup import segment_for, trie_settings, uniform_grid
from dpcli.trie.trie import Trie, checked_links


class TrieSolution(IteratedSolution):
    kind = "kd-trie"
    interpolates_margins = True

    def __init__(self, cells: Cells, stored: NodeTables) -> None:
        self.cells, self.trie, self.stored, self.threads = cells, cells.trie, stored, cells.threads
        self.model, self.size, self.diameter, segment = (
            cells.scheme.model,
            cells.trie.size,
            cells.diameter,
            cells.scheme.segment,
        )
        self.table, self.policy = stored.values[0], stored.policy[0]
        self.node_margins = np.full(self.size, -1.0) if stored.margins is None else stored.margins[0]
        self._ahead = Ahead(values=self.table, margins=None if self.feasible.all() else self.node_margins)
        tries = scanned_plans(self.model) + 15 * continuous_actions(self.model)
        self.look_ups = int(2 * tries * segment.reads * (1 if segment.length == "step" else 8))
        self.q_cost = segment.reads
        self.segment_steps = cells.calibration.longest
        if self.segment_steps > 1:  # an action that is held for long can stall short of a goal
            self.look_aheads = 1.0, 0.0

    @property
    def feasible(self) -> Array:
        return self.node_margins <= DOUBLE_SLACK

    def guess(self, states: Array) -> Array:
        return self.cells.read(self.table, states)[0]

    @cached_property
    def _value_reader(self) -> Reader:
        return Reader(
            self.cells.kernel(read_values).bind(self._ahead, Reading(back_off=self.back_off)), 3, self.threads
        )

    def values(self, states: Array, step: int = 0) -> Array:
        values, doubtful, _ = self._value_reader(states)
        if doubtful.any():  # only a backup can tell which side of the boundary these lie on
            values[doubtful > 0] = self._judge.costs(states[:, doubtful > 0])
        return values

    def margins(self, states: Array, step: int) -> Array:
        return self._value_reader(states)[2].copy()

    def decide_by(self, decision: Decision) -> None:
        super().decide_by(decision)
        for name in ("_value_reader", "_judge", "_pinned"):
            vars(self).pop(name, None)

    def continuation(self, states: Array, step: int) -> Array:
        return self._reader_of_any(states)[0]

    @cached_property
    def _reader_of_any(self) -> Reader:
        return Reader(self.cells.kernel(read_values).bind(Ahead(values=self.table)), 3, self.threads)

    def least_q(self, states: Array, step: int) -> Array:
        return self._backup(Decision(look_ahead=0, back_off=self.back_off)).costs(states)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        return self._pricer.costs(states, actions)

    def replies(self, states: Array, actions: Array, step: int) -> Array:
        return self._pricer.replies(states, actions)

    def best_within(self, states: Array, actions: Array, step: int) -> tuple[Array, Array]:
        return self._pinned.best(states, actions)

    @cached_property
    def _pinned(self) -> PointBackup:
        return self._backup(self.decision, Effort(scan=scan_points(self.model), polish=5, pinned=True))

    def _backup(self, decision: Decision, effort: Effort | None = None) -> PointBackup:
        legs = self.cells.calibration.for_decisions(decision.look_ahead)[0]
        kernel = self.cells.kernel(back_up_states).bind(
            self._ahead, legs, Reading(caution=decision.caution, back_off=decision.back_off)
        )
        kernel.bind(effort or Effort(scan=scan_points(self.model), polish=5))
        return PointBackup(self.cells.scheme.segment, kernel, self.threads)

    @cached_property
    def _judge(self) -> PointBackup:
        return self._backup(Decision(back_off=self.back_off))

    @cached_property
    def _pricer(self) -> PointBackup:
        return self._backup(Decision(look_ahead=0), KEEP)

    def controller(self, policy: str | None = None) -> Controller:
        how = policy or self.model.problem.options.policy
        if how == "cubic":
            raise BadInput("the policy of an adaptive grid is read as auto, nearest or linear, not as cubic")
        if how == "auto":
            backup = self._backup(self.decision)
            return lambda states, step: backup.actions(states)
        kernel = self.cells.kernel(POLICY_READERS[how]).bind(
            PolicyTable(actions=self.policy, stride=self.size), Effort(scan=1)
        )
        reader = Reader(kernel, len(self.policy), self.threads)
        return lambda states, step: reader(states)

    def landmarks(self) -> dict[str, Array]:
        trie = self.trie
        return {"low": trie.states_at(trie.low), "high": trie.states_at(trie.low + trie.extent)}

    def save(self, folder: Path) -> dict[str, Any]:
        trie, feasible = self.trie, self.feasible
        np.save(folder / "states.npy", trie.states.T)
        np.save(folder / "value.npy", self.model.problem.sign * np.where(feasible, self.table, np.inf))
        np.save(folder / "policy.npy", np.where(feasible, self.policy, np.nan).T)
        arrays: dict[str, Any] = {name: corner.T for name, corner in self.landmarks().items()}
        arrays |= {"corners": trie.corners, "links": trie.links, "margin": self.node_margins}
        np.savez(
            folder / "trie.npz", **arrays, outside_cost=self.table[~feasible], outside_policy=self.policy.T[~feasible]
        )
        cells = [axis.cells for axis in trie.root.continuous]
        return sealed({"root": cells, "calibration": vars(self.cells.calibration), "decision": vars(self.decision)})

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        unsealed(settings)
        root, calibration = uniform_grid(model, settings["root"]), Calibration(**settings["calibration"])
        table = model.problem.sign * np.load(folder / "value.npy").astype(float)
        policy = np.load(folder / "policy.npy").astype(float)
        with np.load(folder / "trie.npz") as arrays:
            trie, margins = Trie(root, checked_links(root, arrays["links"])), arrays["margin"].astype(float)
            outside = ~(margins <= DOUBLE_SLACK)
            table[outside], policy[outside] = arrays["outside_cost"], arrays["outside_policy"]
        if not table.shape == margins.shape == (trie.size,) or policy.shape != (trie.size, len(model.problem.actions)):
            raise ValueError("the tables do not fit the trie")
        scheme = TrieScheme(segment_for(model, trie_settings(model)), root, bool(calibration.regulators))
        tables = NodeTables(table[None], np.ascontiguousarray(policy.T)[None], margins[None])
        solution = cls(Cells(scheme, trie, calibration, None), tables)
        solution.decide_by(Decision(**settings["decision"]))
        return solution
