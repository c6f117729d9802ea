"""The tables of one grid, and one backup of all its nodes.

Values and margins are held in layers. With a horizon or a period there is one for each step and one for the end;
otherwise there are two, which take turns at being read and written.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.bellman.search import Effort
from dpcli.bellman.shared import Averager
from dpcli.expr.graph import Node
from dpcli.jit.kernel import Kernel
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.model.diagnosis import NotANumber
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.sweep.devices import Cpu
from dpcli.sweep.ghosts import fill_ghosts
from dpcli.sweep.scheme import Scheme
from dpcli.sweep.update import Faults, update_kernel
from dpcli.tables.grid import Grid

TILE_NODES, FEWEST_TILES, MOST_TILES = 1 << 16, 4, 4096


def steps_of(scheme: Scheme) -> int:
    """The layers of the policy."""
    return scheme.model.problem.horizon or scheme.model.problem.period or 1


def bytes_a_node(scheme: Scheme) -> tuple[int, int]:
    """For one step's backup, and for all the tables."""
    size = np.dtype(NUMPY_TYPES[scheme.settings.real]).itemsize
    layer, plan = size * (1 + scheme.model.can_fail), size * scheme.slots + (scheme.settings.length == "ladder")
    working = 2 * layer + plan + size * scheme.model.can_fail + 4 * layer * bool(scheme.shared)
    return working, working + (steps_of(scheme) - 1) * (layer + plan)


def step_arguments(scheme: Scheme, step: int, longest: int | None = None) -> tuple[int, dict[str, Any]]:
    """The layer that a backup at `step` reads, and the arguments that depend on the step."""
    problem, longest = scheme.model.problem, longest or scheme.settings.longest
    if not (problem.horizon or problem.period):
        return 0, {}
    ahead = min(step + max(longest, 1), steps_of(scheme))
    return ahead, {"step": step, "longest": ahead - step, "at horizon": ahead == problem.horizon}


@dataclass(frozen=True)
class Change:
    """What a backup did to the feasible nodes' values, before any damping."""

    least: float
    greatest: float
    mean: float
    """Of the size of the change, over the nodes in focus."""
    infeasible: int = 0
    unsettled: int = 0

    @property
    def residual(self) -> float:
        return max(-self.least, self.greatest)


class Tables:
    def __init__(
        self, scheme: Scheme, grid: Grid, tuning: Mapping[str, Any], device: Cpu, scratch: Path | None = None
    ) -> None:
        """`tuning` holds the kernel's arguments that follow the grid. With `scratch`, the layers are files in it."""
        self.scheme, self.grid, self.tuning, self.device = scheme, grid, tuning, device
        settings, xp, size, steps = scheme.settings, device.xp, grid.size, steps_of(scheme)
        self.real = real = NUMPY_TYPES[settings.real]

        def table(name: str, *shape: int, dtype: Any = real) -> Any:
            if scratch is None or not math.prod(shape):
                return xp.zeros(shape, dtype)
            scratch.mkdir(parents=True, exist_ok=True)
            return np.lib.format.open_memmap(scratch / f"{name}-{size}.npy", "w+", dtype, shape)

        self.kernel = update_kernel(scheme, device.target(settings.real), device.kernel_class)
        self.values = table("values", steps + 1, size)
        self.margins = table("margins", steps + 1, size * scheme.model.can_fail)
        self.policy = table("policy", steps, scheme.slots, size)
        self.lengths = table("lengths", steps, size * (settings.length == "ladder"), dtype=np.int8)
        self.own = xp.zeros(size * (scheme.model.can_fail and settings.in_place and bool(grid.continuous)), real)
        """A sweep in place must not read an infeasible node's raw backup, so that waits here."""
        self.calm = xp.zeros(-(-size // self.kernel.target.width), np.int8)
        self.averager = Averager(scheme.shared, grid, settings.interpolation == "cubic", xp) if scheme.shared else None
        self.margins_active = False
        self.unfinished: list[list[int]] | None = None
        """What is left of a backup that Ctrl-C cut short."""
        self._faults = Faults(scheme.model, self.kernel, xp)
        tiles = min(max(size // TILE_NODES, FEWEST_TILES), MOST_TILES, max(FEWEST_TILES, int(size**0.5) // 64))
        self._tile = -(-size // (16 * tiles)) * 16
        self._grid_arguments = self.on_device(scheme.nodes.arguments(grid, settings.real))
        self.kernel.bind(self._grid_arguments | self.on_device(tuning))
        self.kernel.bind(
            self.on_device(scheme.table.arguments(self.averager.grid if self.averager else grid, settings.real))
        )
        self.kernel.bind({"count": size, "plane": size, "tile": self._tile, "calm": self.calm})
        self.kernel.bind({"own": self.own, "holds back": len(self.own) > 0})
        self.draw(scheme.model.problem.options.seed)

    def on_device(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {k: self.device.xp.asarray(v) if isinstance(v, list | np.ndarray) else v for k, v in arguments.items()}

    def draw(self, seed: int) -> None:
        self.kernel.bind(self.on_device(self.scheme.segment.expectation.arguments(seed)))

    def fill(self, table: Any, graph: Node, step: int = 0) -> None:
        for rows, flat in self.grid.slabs():
            values = self.grid.evaluate([graph], rows, step=step, **{SLACK.data: DOUBLE_SLACK})[0]
            table[flat] = self.device.xp.asarray(values.astype(self.real))

    def end_with(self, value: Node, margin: Node) -> None:
        """Fill the last layer of a problem with a horizon."""
        model, xp = self.scheme.model, self.device.xp
        horizon = model.problem.horizon or 0
        self.fill(self.values[horizon], value, horizon)
        values = self.values[horizon]
        broken = xp.isnan(values) | (values == -np.inf)
        if model.can_fail:
            margins = self.margins[horizon]
            self.fill(margins, model.state_margin, horizon)
            allowed = margins <= DOUBLE_SLACK
            self.fill(margins, margin, horizon)
            broken &= allowed & (margins <= DOUBLE_SLACK)
        if broken.any():
            state = self.grid.states(np.array([int(broken.argmax())]))[:, 0]
            place = ", ".join(f"{name}={x:.6g}" for name, x in zip(model.problem.state_names, state, strict=True))
            raise NotANumber(f"the terminal or stop value is not a number at the horizon, at state {place}")
        if model.can_fail and not xp.isfinite(values).all():
            wanted, missing = margins.copy(), ~xp.isfinite(values)
            values[missing], margins[:] = 0, xp.where(missing, 1, -1)
            self._fill_ghosts(horizon)
            margins[:] = xp.where(missing, 1, wanted)

    def back_up(self, step: int, read: int, write: int, effort: Effort, switches: Mapping[str, Any]) -> Change:
        """Write layer `write` from layer `read`. `switches` are further kernel arguments; "compare" among them is the
        layer that changes are measured from."""
        scheme, kernel, size = self.scheme, self.kernel, self.grid.size
        values, margins, compare = self.values[read], self.margins[read], switches.get("compare", read)
        if self.averager:
            values = self.averager.values(values, step)
            margins = self.averager.margins(margins, step) if self.margins_active else margins
        elif scheme.settings.in_place:
            values, margins = self.values, self.margins
            kernel.bind({"old offset": read * size, "new offset": write * size})
        kernel.bind({"values": values, "margins": margins, "margins active": self.margins_active})
        kernel.bind({"before": self.values[compare], "after": self.values[write]})
        kernel.bind({"margin before": self.margins[compare], "margin after": self.margins[write]})
        kernel.bind({"policy": self.policy[step], "lengths": self.lengths[step]})
        kernel.bind(effort.arguments() | step_arguments(scheme, step)[1] | dict(switches))
        if self.unfinished is None:
            self.unfinished = [[first, min(first + self._tile, size)] for first in range(0, size, self._tile)]
        self.device.run_tiles(kernel, self.unfinished)
        self.unfinished, totals = None, kernel.take_totals()
        self._faults.check()
        self.margins_active |= totals.get("infeasible", 0) > 0
        if self.margins_active:
            self._fill_ghosts(write)
        least, greatest = (-totals["fall"], totals["rise"]) if totals["rise"] > -np.inf else (0.0, 0.0)
        mean = totals["motion"] / max(totals["watched"], 1) / (switches.get("per unit") or 1)
        counts = int(totals.get("infeasible", 0)), int(totals.get("unsettled", 0))
        return Change(least, greatest, mean, *counts)

    def state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Plain data and arrays from which `restore` goes on, even in the middle of a backup."""
        facts = {"margins active": self.margins_active, "unfinished": self.unfinished, "totals": self.kernel.totals()}
        return facts, {name: getattr(self, name) for name in ("values", "margins", "policy", "lengths", "calm", "own")}

    def restore(self, facts: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        self.margins_active, self.unfinished = facts["margins active"], facts["unfinished"]
        self.kernel.restore_totals(facts["totals"])
        for name, table in self.state()[1].items():
            table[:] = self.device.xp.asarray(arrays[name])

    @cached_property
    def _ghosts(self) -> Kernel:
        kernel = self.device.kernel_class(lambda block: fill_ghosts(self.scheme, block), self.kernel.target)
        kernel.bind(self._grid_arguments | {"ghost penalty": self.tuning.get("ghost penalty", math.inf)})
        return kernel

    def _fill_ghosts(self, layer: int) -> None:
        if self.grid.continuous:
            own = self.own if len(self.own) else self.values[layer]
            self._ghosts.bind({"after": self.values[layer], "margin after": self.margins[layer], "own": own})
            self.device.run(self._ghosts, self.grid.size)
