"""A value function and policy on a grid."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.solution import Decision, IteratedSolution, NodeTables, Tabulated
from dpcli.bellman.action_values import continuous_actions, polished_actions
from dpcli.bellman.arguments import KEEP, Ahead, Clock, Effort, Legs, timing
from dpcli.bellman.point_backup import PointBackup
from dpcli.bellman.points import Reader
from dpcli.bellman.switches import switches
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.grid.averager import Averager
from dpcli.grid.calibration import Calibration
from dpcli.grid.continuation import InPlace
from dpcli.grid.devices import Cpu
from dpcli.grid.files import load_tables, save_tables
from dpcli.grid.grid import Grid
from dpcli.grid.lanes import Axes, GridLanes
from dpcli.grid.levels import first_grid
from dpcli.grid.lookup import PolicyTable, reader_kernel
from dpcli.grid.scheme import Scheme, Settings
from dpcli.grid.settings import scan_points, scanned_plans
from dpcli.grid.sweep import Calm, Strides, sweep_kernel
from dpcli.iterate.saved import sealed, unsealed
from dpcli.iterate.traits import LARGE
from dpcli.jit.kernel import cpu_target
from dpcli.jit.trace import F32, F64, Target
from dpcli.model.numpy_step import named
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller

LOOK_AHEADS = (0.2, 0.35, 0.5, 0.75, 1.0, 1.25, 1.5)
DEAR_LOOK_UPS, POLISHED_SHARE = 64, 0.005
STALLED = 0.9
"""The share of a segment's cost by which its Q exceeds the value, where the state goes nowhere."""


class GridSolution(IteratedSolution):
    kind = "grid"
    remedy = "a finer grid may help"

    def __init__(
        self, scheme: Scheme, grid: Grid, stored: NodeTables, calibration: Calibration, threads: int | None = None
    ) -> None:
        self.scheme, self.grid, self.stored, self.calibration, self.threads = scheme, grid, stored, calibration, threads
        self.model, self.size, self.diameter = scheme.model, grid.size, sum(grid.shape)
        model, self.interpolates_margins = self.model, bool(grid.continuous)
        # These are tested at the state itself, so they can bar one that lies between feasible nodes.
        is_tested = model.problem.horizon or not (model.state_margin.is_constant and model.stopped.is_constant)
        self.can_be_infeasible = model.can_fail and bool(stored.margins is not None or is_tested)
        self.segment_steps, self.floor = calibration.segment_steps, calibration.reading().floor
        if scheme.settings.strides:  # trying them all pays only where solving took long
            self.look_aheads = LOOK_AHEADS if grid.size >= LARGE else LOOK_AHEADS[:1]
        if grid.continuous:
            tries = scanned_plans(self.model) + 12 * polished_actions(self.model)
            legs = calibration.for_decisions(1)[0].longest
            self.look_ups = int(tries * scheme.segment.reads * max(legs // 2, 1))
        self.q_cost = scheme.segment.reads
        self._readers: dict[str, Controller] = {}
        self._read_at: tuple[int, bool] | None = None
        self._axes = lru_cache(maxsize=4096)(self._axes_within)
        entries = 1 << (21 if self.model.problem.horizon else 25)  # only a period comes round again
        self._ahead = lru_cache(maxsize=max(1, entries // grid.size))(self._tables_at)

    def _target(self, registers: int = 1) -> Target:
        """Queries and decisions are made in double precision."""
        return cpu_target(F64, registers, F32 if self.scheme.settings.real == F32 else None)

    def values(self, states: Array, step: int = 0) -> Array:
        values, doubtful, _ = self._read(states, step, self.stored.margins)
        if self.stored.margins is not None and (unsure := doubtful > 0).any():
            # Only a backup can tell which side of the boundary these lie on.
            beside = states[:, unsure]
            values[unsure] = self._backed_off_pricer(step).costs(beside, self._decider(step).actions(beside))
        if self.stored.gain is None:
            return values
        gain = self.stored.gain
        return np.where(np.isinf(values), values, gain[self.grid.nearest(states)] if np.ndim(gain) else gain)

    def margins(self, states: Array, step: int) -> Array:
        return self._read(states, step, self.stored.margins)[2]

    def guess(self, states: Array) -> Array:
        return self._read(states, 0, None)[0]

    def continuation(self, states: Array, step: int) -> Array:
        return self._read(states, step, None)[0]

    def least_q(self, states: Array, step: int) -> Array:
        return self._searcher(step).costs(states)

    def _read(self, states: Array, step: int, margins: Array | None) -> Array:
        if self._read_at != (wanted := (step, margins is None)):
            self._read_at, ahead = wanted, None if margins is None else margins[step]
            self._value_reader.kernel.bind(Clock(step=step), Ahead(values=self.stored.values[step], margins=ahead))
            self._value_reader.kernel.bind(*self._box_of(step, self.scheme.nodes))
        return self._value_reader(states)

    def _box_of(self, step: int, lanes: GridLanes, stride: int = 1) -> list[Axes]:
        """The arguments for a step's grid, if they are not the same for all steps."""
        return [] if self.stored.boxes is None else [self._axes(self.stored.boxes[step].tobytes(), lanes, stride)]

    def _axes_within(self, box: bytes, lanes: GridLanes, stride: int) -> Axes:
        return lanes.arguments(self.grid.within(np.frombuffer(box).reshape(2, -1)), F64, stride)

    @cached_property
    def _value_reader(self) -> Reader:
        kernel = reader_kernel(self.scheme, None, self._target()).copy()
        kernel.bind(
            self.scheme.nodes.arguments(self.grid, F64), self.calibration.reading(self.stored.sign, self.decision)
        )
        return Reader(kernel, 3, self.threads)

    @cached_property
    def _averager(self) -> Averager:
        return Averager(self.scheme, self.grid, Cpu(self.threads))

    def _tables_at(self, step: int, layer: int) -> Ahead:
        stored = self.stored
        margins = None if stored.margins is None else stored.margins[layer]
        return self._averager.ahead(stored.values[layer], margins, step, stored.sign)

    def _backup(self, effort: Effort, legs: Legs, strides: Strides, decision: Decision) -> Callable[[int], PointBackup]:
        """The kernel that swept the table, made ready for a step."""
        scheme, calibration, problem = self.scheme, self.calibration, self.model.problem
        kernel = sweep_kernel(scheme, self._target(registers=2))
        kernel.bind(scheme.nodes.arguments(self.grid, F64), scheme.table.arguments(self._averager.grid, F64))
        kernel.bind(effort, strides, InPlace(), Calm(), calibration.regulator_arguments(flat=False))
        backup = PointBackup(scheme.segment, kernel.bind(calibration.reading(self.stored.sign, decision)), self.threads)
        steps = problem.horizon or problem.period

        @lru_cache(maxsize=1)
        def at(step: int) -> PointBackup:
            layer = min(step + legs.longest, steps) if steps else 0
            kernel.bind(
                self._ahead(step, layer), *timing(problem, step, layer, legs), *self._box_of(layer, scheme.table)
            )
            return backup

        return at

    @cached_property
    def _decider(self) -> Callable[[int], PointBackup]:
        decision = self.decision
        return self._backup(self._search, *self.calibration.for_decisions(decision.look_ahead), decision)

    @cached_property
    def _searcher(self) -> Callable[[int], PointBackup]:
        return self._backup(self._search, Legs(), Strides(), Decision(back_off=self.back_off))

    @cached_property
    def _search(self) -> Effort:
        settings = self.scheme.settings
        scan = scan_points(self.model, settings.pieces)
        return Effort(scan=scan, draws=64 * (scan == 1 and settings.random), local=0.5, polish=5)

    @cached_property
    def _pricer(self) -> Callable[[int], PointBackup]:
        return self._backup(KEEP, Legs(), Strides(), Decision())

    @cached_property
    def _backed_off_pricer(self) -> Callable[[int], PointBackup]:
        return self._backup(KEEP, Legs(), Strides(), Decision(back_off=self.back_off))

    def decide_by(self, decision: Decision) -> None:
        super().decide_by(decision)
        self._read_at = None
        for name in ("_decider", "_polisher", "_pinned", "_searcher", "_backed_off_pricer", "_value_reader"):
            vars(self).pop(name, None)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        return self._pricer(step).costs(states, actions)

    def replies(self, states: Array, actions: Array, step: int) -> Array:
        return self._pricer(step).replies(states, actions)

    def best_within(self, states: Array, actions: Array, step: int) -> tuple[Array, Array]:
        return self._pinned(step).best(states, actions)

    @cached_property
    def _pinned(self) -> Callable[[int], PointBackup]:
        return self._backup(self._search.changed(pinned=True), Legs(), Strides(), self.decision)

    def controller(self, policy: str | None = None) -> Controller:
        how = (policy or self.model.problem.options.policy).replace("plan", "auto")
        if how == "auto" and self._decides_from_the_table:
            return self._polishing
        if how == "auto" and self.grid.continuous:
            return self._escaping if self.decision.escapes else lambda states, step: self._decider(step).actions(states)
        how = "nearest" if how == "auto" else how
        if how not in self._readers:
            self._readers[how] = self._policy_reader(how)
        return self._readers[how]

    @cached_property
    def _decides_from_the_table(self) -> bool:
        """The nodes have had a global search. Where another is dear, it is enough to improve on their actions."""
        model = self.model
        plain = self.scheme.settings.length == "step" and not any(each.jumps for each in switches(model, True))
        smooth = continuous_actions(model) == len(model.problem.actions) and model.rigour.reads_expressions
        return plain and smooth and self.look_ups >= DEAR_LOOK_UPS and not model.rigour.search

    @cached_property
    def _polisher(self) -> Callable[[int], PointBackup]:
        return self._backup(Effort(keep=True, polish=1, reach=POLISHED_SHARE), Legs(), Strides(), self.decision)

    def _polishing(self, states: Array, step: int) -> Array:
        backup = self._polisher(step)
        actions = backup.actions(states, self.controller("linear")(states, step))
        if (barred := backup.is_barred).any():
            actions[:, barred] = self._decider(step).actions(states[:, barred])
        return actions

    def stalls_at(self, states: Array) -> bool:
        return self.scheme.settings.strides and bool(self._stalls(states)[1].any())

    def _stalls(self, states: Array) -> tuple[Array, Array]:
        """For a scheme of long steps: the best actions, and where even they lead no lower. That happens at an
        equilibrium between the nodes, around which a coarse table is flat."""
        problem, backup = self.model.problem, self._decider(0)
        legs, strides = self.calibration.for_decisions(self.decision.look_ahead)
        actions, value = backup.actions(states), self.guess(states)
        spent = np.abs(evaluate([problem.running], named(self.model, states, actions))[0])
        spent *= problem.dt * legs.longest * strides.most
        return actions, (backup.q - value > STALLED * spent) & (value > self._next_to_floor)

    @cached_property
    def _next_to_floor(self) -> float:
        """From a lower value there is nowhere to go."""
        return self.floor + 0.01 * (self.stored.typical_value() - self.floor) if self.floor > -np.inf else np.inf

    def _escaping(self, states: Array, step: int) -> Array:
        actions, stalled = self._stalls(states)
        return np.where(stalled, self.controller("nearest")(states, step), actions) if stalled.any() else actions

    def _policy_reader(self, how: str) -> Controller:
        kernel = reader_kernel(self.scheme, how, self._target()).copy()
        policy, reader = self.stored.policy, Reader(kernel, len(self.model.problem.actions), self.threads)
        action_stride, node_stride = (stride // policy.itemsize for stride in policy.strides[1:])
        kernel.bind(self.scheme.nodes.arguments(self.grid, F64, node_stride), Effort(scan=1))

        @lru_cache(maxsize=1)
        def at(step: int) -> Reader:
            kernel.bind(Clock(step=step), PolicyTable(actions=policy[step].ravel("K"), stride=action_stride))
            kernel.bind(*self._box_of(step, self.scheme.nodes, node_stride))
            return reader

        return lambda states, step: at(step)(states)

    def tabulated(self) -> Tabulated:
        return Tabulated(tuple(axis.points for axis in self.grid.axes), self.stored, self.scheme.slack)

    def save(self, folder: Path) -> dict[str, Any]:
        parts = {"settings": self.scheme.settings, "calibration": self.calibration, "decision": self.decision}
        facts: dict[str, Any] = {name: vars(part) for name, part in parts.items()}
        crowded = [axis for axis in self.grid.axes if axis.points and axis.points.spacing == "power"]
        facts["powers"] = {axis.state.name: axis.points.power for axis in crowded if axis.points}
        return sealed(facts | save_tables(self.scheme, self.grid, self.stored, folder, self))

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        unsealed(settings)
        scheme = Scheme(model, Settings(**settings["settings"]), first_grid(model, settings["powers"]))
        solution = cls(scheme, *load_tables(scheme, folder, settings), Calibration(**settings["calibration"]))
        solution.decide_by(Decision(**settings["decision"]))
        return solution
