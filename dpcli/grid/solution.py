"""A value function and policy on a grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.bellman.points import PointKernel
from dpcli.bellman.search import Effort
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.grid.averager import Averager
from dpcli.grid.calibration import for_decisions
from dpcli.grid.files import Stored, load_tables, save_tables
from dpcli.grid.lookup import read_policy, read_values
from dpcli.grid.operator import step_arguments
from dpcli.grid.scheme import Scheme, Settings
from dpcli.grid.settings import continuous_actions, first_grid, scan_points, scanned_plans
from dpcli.grid.sweep import Faults, update_kernel
from dpcli.iterate.saved import require_sealed, sealed
from dpcli.iterate.solution import Solution
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.trace import F64
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import named
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller

STALLED = 0.9
"""The share of a segment's cost that is spent for nothing."""


@dataclass(eq=False)
class GridSolution(Solution):
    kind = "grid"

    scheme: Scheme
    stored: Stored
    tuning: dict[str, Any]
    """The kernel arguments of its backups, as plain data."""
    threads: int | None = None
    _readers: dict[str, Controller] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.model, self.grid, self.size = self.scheme.model, self.stored.grid, self.stored.grid.size
        if self.grid.continuous:
            tries = scanned_plans(self.model) + 12 * continuous_actions(self.model)
            self.look_ups = int(
                tries * self.scheme.segment.expectation.rows * max(for_decisions(self.tuning).get("longest", 1) // 2, 1)
            )

    def values(self, states: Array, step: int = 0) -> Array:
        values, doubtful = self._read(states, step, self.stored.values)
        if doubtful is not None:  # only a backup can tell which side of the boundary these lie on
            values[doubtful] = self._decider.costs(states[:, doubtful], step)
        if self.stored.gain is None:
            return values
        gain = self.stored.gain
        return np.where(np.isinf(values), values, gain[self.grid.nearest(states)] if np.ndim(gain) else gain)

    def guess(self, states: Array) -> Array:
        return self._read(states, 0, self.stored.values, feasible_only=False)[0]

    def _read(self, states: Array, step: int, table: Array, feasible_only: bool = True) -> tuple[Array, Array | None]:
        reader, margins = self._value_reader, self.stored.margins if feasible_only else None
        if self._value_layer != (step, feasible_only):
            self._value_layer = step, feasible_only
            reader.kernel.bind({"step": step, "values": table[step], "margins active": margins is not None})
            reader.kernel.bind({} if margins is None else {"margins": margins[step]})
        reader.take(states)
        values, doubtful = reader.run()["out"]
        return values, doubtful > 0 if margins is not None and reader.kernel.take_totals()["doubtful"] else None

    _value_layer = (-1, False)

    @cached_property
    def _value_reader(self) -> PointKernel:
        kernel = Kernel(lambda block: read_values(self.scheme, block))
        kernel.bind_rest_to_zero()
        kernel.bind(
            self.scheme.nodes.arguments(self.grid, F64) | {"sign": self.stored.sign, "slack": self.scheme.slack}
        )
        kernel.bind({"floor": self.tuning.get("floor", -np.inf)})
        return PointKernel(kernel, {"out": 2}, self.threads)

    @cached_property
    def _decider(self) -> _Decider:
        return _Decider(self)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        return self._decider.costs(states, step, actions)

    def controller(self, policy: str | None = None) -> Controller:
        how = policy or self.model.problem.options.policy
        if how == "auto" and self.grid.continuous:
            return self._escaping if self.tuning.get("escapes") else self._decider.actions
        how = "nearest" if how == "auto" else how
        if how not in self._readers:
            self._readers[how] = self._policy_reader(how)
        return self._readers[how]

    def stalls(self, states: Array) -> tuple[Array, Array]:
        """For a scheme of long steps: the best actions, and where even they lead no lower. That happens at a resting
        place between the nodes, around which a coarse table is flat."""
        problem, manner = self.model.problem, for_decisions(self.tuning)
        actions, q = self._decider.best(states)
        rate = evaluate([problem.running], named(self.model, states, actions))[0]
        longest = problem.dt * manner["longest"] * manner["stride most"]
        value = self.guess(states)
        return actions, (q - value > STALLED * np.abs(rate) * longest) & (value > self._next_to_least)

    @cached_property
    def _next_to_least(self) -> float:
        """From a lower value there is nowhere to go."""
        floor = self.tuning.get("floor")
        return np.inf if floor is None else floor + 0.01 * (self.stored.typical_value() - floor)

    def _escaping(self, states: Array, step: int) -> Array:
        """The nodes know the way out."""
        actions, stalled = self.stalls(states)
        return np.where(stalled, self.controller("nearest")(states, step), actions) if stalled.any() else actions

    def _policy_reader(self, how: str) -> Controller:
        kernel, policy = Kernel(lambda block: read_policy(self.scheme, how, block)), self.stored.policy
        reader = PointKernel(kernel, {"out": len(self.model.problem.actions)}, self.threads)
        action_stride, node_stride = (stride // policy.itemsize for stride in policy.strides[1:])
        kernel.bind(
            self.scheme.nodes.arguments(self.grid, F64, node_stride)
            | {"action stride": action_stride, "scan": 1, "near": 0}
        )
        bound = [-1]

        def read(states: Array, step: int) -> Array:
            if bound[0] != step:
                bound[0] = step
                kernel.bind({"step": step, "policy": policy[step].ravel("K")})
            reader.take(states)
            return reader.run()["out"]

        return read

    def save(self, folder: Path) -> dict[str, Any]:
        facts = {"settings": asdict(self.scheme.settings), "tuning": self.tuning}
        crowded = [axis for axis in self.grid.axes if axis.points and axis.points.spacing == "power"]
        facts["powers"] = {axis.state.name: axis.points.power for axis in crowded if axis.points}
        facts |= save_tables(self.scheme, self.stored, folder)
        return sealed(facts)

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        require_sealed(settings)
        scheme = Scheme(model, Settings(**settings["settings"]), first_grid(model, settings["powers"]))
        return cls(scheme, load_tables(scheme, folder, settings), dict(settings["tuning"]))


class _Decider:
    """Minimises Q again at the actual state, in double precision, with the kernel that swept the table."""

    def __init__(self, solution: GridSolution) -> None:
        self._scheme = scheme = solution.scheme
        self._stored, self._tuning, grid = solution.stored, solution.tuning, solution.grid
        kernel = update_kernel(scheme, cpu_target(F64, registers=2))
        rows = {"policy": scheme.slots, "lengths": 1, "before": 1, "after": 1, "margin before": 1, "margin after": 1}
        self._points, self._faults = PointKernel(kernel, rows, solution.threads), Faults(scheme.model, kernel)
        self._averager = (
            Averager(scheme.shared, grid, scheme.settings.interpolation == "cubic") if scheme.shared else None
        )
        kernel.bind(scheme.nodes.arguments(grid, F64))
        kernel.bind(scheme.table.arguments(self._averager.grid if self._averager else grid, F64))
        kernel.bind(scheme.segment.expectation.arguments(scheme.model.problem.options.seed))
        kernel.bind({"at points": True, "margins move": True, "sign": self._stored.sign})
        kernel.bind({"margins active": self._stored.margins is not None})
        scan = scan_points(scheme.model, scheme.settings.pieces)
        self._search = Effort(scan=scan, draws=64 * (scan == 1 and scheme.settings.random), local=0.5, polish=5)
        self._tables = lru_cache(maxsize=max(1, (1 << 25) // grid.size))(self._tables_at)
        self._bound: tuple[int, bool, tuple[float, float]] | None = None

    def _tables_at(self, step: int, layer: int) -> dict[str, Array]:
        stored, averager = self._stored, self._averager
        tables = {
            "values": averager.values(stored.values[layer], step, stored.sign) if averager else stored.values[layer]
        }
        if stored.margins is not None:
            tables["margins"] = averager.margins(stored.margins[layer], step) if averager else stored.margins[layer]
        return tables

    def _run(self, states: Array, step: int, actions: Array | None) -> dict[str, Array]:
        kernel, given = self._points.kernel, actions is not None
        manner = self._tuning.get("caution", 0), self._tuning.get("look ahead", 1)
        if self._bound != (step, given, manner):
            if self._bound is None or self._bound[1:] != (given, manner):
                kernel.bind({key: np.array(v) if isinstance(v, list) else v for key, v in self._tuning.items()})
                kernel.bind((Effort(keep=True) if given else self._search).arguments())
                kernel.bind(for_decisions(self._tuning))
            self._bound = step, given, manner
            layer, timed = step_arguments(self._scheme, step, 1 if given else None)
            one_step = (
                {"longest": 1, "stride least": 1, "stride most": 1, "caution": 0, "arrival bonus": 0} if given else {}
            )
            kernel.bind(self._tables(step, layer) | timed | one_step)
        arrays = self._points.take(states)
        arrays["policy"][:] = 0 if actions is None else np.tile(actions, (self._scheme.settings.pieces, 1))
        self._points.run()
        self._faults.check()
        return arrays

    def best(self, states: Array) -> tuple[Array, Array]:
        """The actions, and the cost of the segment that they begin."""
        found = self._run(states, 0, None)
        return found["policy"], found["after"][0]

    def actions(self, states: Array, step: int) -> Array:
        return self._run(states, step, None)["policy"][: len(self._scheme.model.problem.actions)]

    def costs(self, states: Array, step: int, actions: Array | None = None) -> Array:
        if actions is None:
            actions = self.actions(states, step).copy()
        arrays = self._run(states, step, actions)
        return np.where(arrays["margin after"][0] > DOUBLE_SLACK, np.inf, arrays["after"][0])
