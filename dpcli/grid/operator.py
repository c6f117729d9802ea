"""The tables of one grid, and one backup of all its nodes.

Values and margins are held in layers. With a horizon or a period there is one for each step and one for the end;
otherwise there are two, which take turns at being read and written.
"""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.bellman.search import Effort
from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.grid.averager import Averager
from dpcli.grid.devices import Cpu
from dpcli.grid.ghosts import fill_ghosts
from dpcli.grid.grid import Grid
from dpcli.grid.scheme import Scheme
from dpcli.grid.sizes import slabs, steps_of, tile_size
from dpcli.grid.sweep import Faults, update_kernel
from dpcli.jit.kernel import Kernel
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.model.diagnosis import diagnose, diagnose_end
from dpcli.model.margins import DOUBLE_SLACK, SLACK

Row = tuple[Any, ...]
"""A table's name, and the indices that pick one entry a node from it."""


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


@dataclass(frozen=True)
class Outcome:
    """Of running the kernel over some tiles."""

    unfinished: list[list[int]]
    totals: dict[str, float]
    fault: dict[str, float] | None


class Tables:
    """After the first backup, the tables are read and changed only through these methods, or else after `collect`."""

    def __init__(
        self, scheme: Scheme, grid: Grid, tuning: Mapping[str, Any], device: Cpu, scratch: Path | None = None
    ) -> None:
        """`tuning` holds the kernel's arguments that follow the grid. With `scratch`, the layers are files in it."""
        self.scheme, self.grid, self.tuning, self.device, self._scratch = scheme, grid, tuning, device, scratch
        settings, xp, size, steps, table = scheme.settings, device.xp, grid.size, steps_of(scheme), self.allocate
        self.real = NUMPY_TYPES[settings.real]
        self.owned = self.held = [(0, size)]
        """The nodes that this process backs up, and those whose values it has."""
        self.kernel = update_kernel(scheme, device.target(settings.real), device.kernel_class)
        self.values = table(steps + 1, size)
        self.margins = table(steps + 1, size * scheme.model.can_fail)
        self.policy = table(steps, scheme.slots, size)
        self.lengths = table(steps, size * (settings.length == "ladder"), dtype=np.int8)
        self.own = table(size * (scheme.model.can_fail and settings.in_place and bool(grid.continuous)))
        """A sweep in place must not read an infeasible node's raw backup, so that waits here."""
        self.calm = xp.zeros(-(-size // self.kernel.target.width), np.int8)
        self.earlier: Any = None
        """A copy of the values, for a method that wants one."""
        self.averager = (
            Averager(scheme.shared, grid, settings.interpolation == "cubic", xp, device.threads)
            if scheme.shared
            else None
        )
        self.margins_active = False
        self.unfinished: list[list[int]] | None = None
        """What is left of a backup that Ctrl-C cut short."""
        self._faults = Faults(scheme.model, self.kernel, xp)
        self._totals: list[dict[str, float]] = []
        self.tile = tile_size(size)
        self._grid_arguments = self.on_device(scheme.nodes.arguments(grid, settings.real))
        self.kernel.bind(self._grid_arguments | self.on_device(tuning))
        self.kernel.bind(
            self.on_device(scheme.table.arguments(self.averager.grid if self.averager else grid, settings.real))
        )
        self.kernel.bind({"count": size, "plane": size, "tile": self.tile, "calm": self.calm})
        self.kernel.bind({"own": self.own, "holds back": len(self.own) > 0})
        self.draw(scheme.model.problem.options.seed)

    def allocate(self, *shape: int, dtype: Any = None) -> Any:
        """Zeros on the device or, with a scratch folder, in a file that has no name and so is never left behind."""
        dtype = np.dtype(dtype or self.real)
        if self._scratch is None or not math.prod(shape):
            return self.device.zeros(shape, dtype)
        from tempfile import TemporaryFile

        self._scratch.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=self._scratch) as file:
            if hasattr(os, "posix_fallocate"):  # else a full disk is met by a page fault, which kills the process
                os.posix_fallocate(file.fileno(), 0, math.prod(shape) * dtype.itemsize)
            return np.memmap(file, dtype, "r+", shape=shape)

    def row(self, row: Row) -> Any:
        return getattr(self, row[0])[row[1:]]

    def rows(self) -> list[Row]:
        tables = self._arrays().items()
        return [(name, *index) for name, table in tables if table.size for index in np.ndindex(table.shape[:-1])]

    def read(self, row: Row, nodes: Array) -> Array:
        return self.device.host(self.row(row)[self.device.xp.asarray(nodes)])

    def copy(self, target: Row, source: Row) -> None:
        to, origin = self.row(target), self.row(source)
        for begin, end in self.owned if target[0] == "policy" else self.held:
            to[..., begin:end] = origin[..., begin:end]

    def add(self, row: Row, amount: float) -> None:
        for begin, end in self.held:
            self.row(row)[begin:end] += amount

    def extrapolate(self, row: Row, origin: Row, gain: float) -> None:
        """Move on by `gain` times the way from `origin`."""
        for part in slabs(self.held):
            way = self.row(row)[part] - self.row(origin)[part]
            way *= gain
            self.row(row)[part] += way

    def make_earlier(self) -> None:
        if self.earlier is None:
            self.earlier = self.allocate(self.grid.size)

    def collect(self) -> None:
        """Make the arrays whole in this process, as they always are without MPI."""

    def on_device(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {k: self.device.xp.asarray(v) if isinstance(v, list | np.ndarray) else v for k, v in arguments.items()}

    def draw(self, seed: int) -> None:
        self.kernel.bind(self.on_device(self.scheme.segment.expectation.arguments(seed)))

    def fill(self, table: Any, graph: Node, step: int = 0) -> None:
        if graph.is_constant:
            table[:] = graph.data
            return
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
            raise diagnose_end(model, state.tolist())
        if model.can_fail and not xp.isfinite(values).all():
            wanted, missing = margins.copy(), ~xp.isfinite(values)
            values[missing], margins[:] = 0, xp.where(missing, 1, -1)
            self._fill_ghosts(horizon)
            margins[:] = xp.where(missing, 1, wanted)

    def back_up(self, step: int, read: int, write: int, effort: Effort, switches: Mapping[str, Any]) -> Change:
        """Write layer `write` from layer `read`. `switches` are further kernel arguments; "compare" among them is the
        layer that changes are measured from."""
        size = self.grid.size
        tiles = self.unfinished or [[first, min(first + self.tile, size)] for first in range(0, size, self.tile)]
        arguments = effort.arguments() | step_arguments(self.scheme, step)[1] | dict(switches)
        outcome = self._sweep(tiles, step, read, write, arguments | {"margins active": self.margins_active})
        if outcome.fault:
            raise diagnose(self.scheme.model, outcome.fault)
        totals = self.kernel.fold([*self._totals, outcome.totals]) if self._totals else outcome.totals
        self.unfinished, self._totals = outcome.unfinished or None, [totals] if outcome.unfinished else []
        if self.unfinished:
            raise KeyboardInterrupt
        self._publish(("values", write), *[("margins", write)] * bool(switches.get("margins move")))
        self.margins_active |= totals.get("infeasible", 0) > 0
        if self.margins_active:
            self._fill_ghosts(write)
        least, greatest = (-totals["fall"], totals["rise"]) if totals["rise"] > -np.inf else (0.0, 0.0)
        mean = totals["motion"] / max(totals["watched"], 1) / (switches.get("per unit") or 1)
        counts = int(totals.get("infeasible", 0)), int(totals.get("unsettled", 0))
        return Change(least, greatest, mean, *counts)

    def abandon_backup(self) -> None:
        self.unfinished, self._totals = None, []

    @property
    def are_at_hand(self) -> bool:
        """Whether they are plain arrays in this process's memory."""
        return self.device.xp is np and not self.device.ranks and self._scratch is None

    def _sweep(self, tiles: list[list[int]], step: int, read: int, write: int, arguments: dict[str, Any]) -> Outcome:
        kernel, size = self.kernel, self.grid.size
        values, margins, compare = self.values[read], self.margins[read], arguments.get("compare", read)
        if self.averager:
            values = self.averager.values(values, step)
            margins = self.averager.margins(margins, step) if arguments["margins active"] else margins
        elif self.scheme.settings.in_place:
            values, margins = self.values, self.margins
            kernel.bind({"old offset": read * size, "new offset": write * size})
        kernel.bind({"values": values, "margins": margins, "before": self.values[compare], "after": self.values[write]})
        kernel.bind({"margin before": self.margins[compare], "margin after": self.margins[write]})
        kernel.bind({"policy": self.policy[step], "lengths": self.lengths[step]} | arguments)
        try:
            self.device.run_tiles(kernel, tiles)
        except KeyboardInterrupt:
            if all(begin >= end for begin, end in tiles):
                raise
        return Outcome([tile for tile in tiles if tile[0] < tile[1]], kernel.take_totals(), self._faults.take())

    def _publish(self, *rows: Row) -> None:
        """Pass what was just written on to the other ranks that hold it."""

    def _arrays(self) -> dict[str, Any]:
        names = "values", "margins", "policy", "lengths", "calm", "own", "earlier"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Plain data and arrays from which `restore` goes on, even in the middle of a backup."""
        self.collect()
        facts = {"margins active": self.margins_active, "unfinished": self.unfinished, "totals": self._totals}
        return facts | {"tile": self.tile}, self._arrays()

    def restore(self, facts: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        self.margins_active, self.unfinished = facts["margins active"], facts["unfinished"]
        self._totals = facts["totals"]
        if facts["tile"] != self.tile and self.scheme.settings.in_place:  # saved on a machine with other cores
            self.abandon_backup()
        if "earlier" in arrays:
            self.make_earlier()
        for name, table in self._arrays().items():
            if name == "calm" and table.shape != arrays[name].shape:
                continue  # saved with another vector width; without it, one sweep skips nothing
            flat, saved = table.reshape(-1), arrays[name].reshape(-1)
            for part in slabs([(0, table.size)]):
                flat[part] = self.device.xp.asarray(saved[part])
                if isinstance(saved, np.memmap) and hasattr(mmap, "MADV_DONTNEED"):
                    arrays[name].base.madvise(mmap.MADV_DONTNEED)  # or the file's pages would count as a second copy

    @cached_property
    def _ghosts(self) -> Kernel:
        kernel = self.device.kernel_class(lambda block: fill_ghosts(self.scheme, block), self.kernel.target)
        kernel.bind(self._grid_arguments | {"ghost penalty": self.tuning.get("ghost penalty", math.inf)})
        return kernel

    def _fill_ghosts(self, layer: int) -> None:
        if self.grid.continuous:
            self._raise_ghosts(layer)
            self._publish(("values", layer))

    def _raise_ghosts(self, layer: int) -> None:
        own = self.own if len(self.own) else self.values[layer]
        self._ghosts.bind({"after": self.values[layer], "margin after": self.margins[layer], "own": own})
        for begin, end in self.owned:
            self.device.run(self._ghosts, end, begin)
