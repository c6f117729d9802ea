"""The Bellman operator on one grid: a sweep of the kernel over tiles of nodes, on a device."""

import math
import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.bellman.arguments import Ahead, Batch, Effort, Legs, Plans, Sweep, Written, timing
from dpcli.bellman.faults import Faults
from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.grid.averager import Averager
from dpcli.grid.calibration import Calibration
from dpcli.grid.continuation import InPlace
from dpcli.grid.devices import SURELY_FITS, Cpu
from dpcli.grid.ghosts import Ghosts, fill_ghosts
from dpcli.grid.grid import Grid
from dpcli.grid.lanes import Axes
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import traits_of
from dpcli.grid.sizes import tile_size
from dpcli.grid.staged_search import StagedSearch, stages_pay
from dpcli.grid.sweep import Calm, Strides, sweep_kernel
from dpcli.iterate.method import Checkpoint
from dpcli.iterate.operator import Change, Move, Operator, Row
from dpcli.iterate.traits import Traits
from dpcli.jit.kernel import Kernel
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.model.diagnosis import diagnose
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.records import record


@record
class Swept:
    """What running the kernel over some tiles came to."""

    unfinished: list[list[int]]
    totals: dict[str, float]
    fault: dict[str, float] | None


def grid_traits(scheme: Scheme, grid: Grid) -> Traits:
    settings = scheme.settings
    traits = traits_of(
        scheme.model,
        settings,
        grid.size,
        sum(grid.shape),
        outcomes=scheme.segment.reads,
        evaluation_cost=1 + sum(each.band_width(grid) for each in scheme.post_decision) / 30,
        steps_back=max(settings.longest, 1),
        epsilon=float(np.finfo(NUMPY_TYPES[settings.real]).eps),
        textbook=settings.textbook,
        in_place=scheme.in_place,
    )
    return replace(
        traits, staged=stages_pay(scheme, grid, traits.plans_tried(Effort(scan=1, polish=5)) * traits.outcomes)
    )


class GridOperator(Operator):
    level = 0
    """In the sequence of `levels`."""
    warm = False

    def __init__(
        self, scheme: Scheme, grid: Grid, calibration: Calibration, device: Cpu, scratch: Path | None = None
    ) -> None:
        """With `scratch`, the layers are files in it."""
        self.scheme, self.grid, self.calibration = scheme, grid, calibration
        self.device, self.xp, self._scratch, settings = device, device.xp, scratch, scheme.settings
        super().__init__(grid_traits(scheme, grid), NUMPY_TYPES[settings.real])
        self.kernel = kernel = sweep_kernel(scheme, device.target(settings.real), device.kernel_class)
        self.tile = tile_size(grid.size)
        self.lengths = self.allocate(len(self.policy), grid.size * (settings.length == "ladder"), dtype=np.int8)
        self.held_back = self.allocate(grid.size * (self.model.can_fail and scheme.in_place and bool(grid.continuous)))
        self.calm = self.xp.zeros(-(-grid.size // kernel.target.width), np.int8)
        self._averager = Averager(scheme, grid, device, reuses=True)
        self._averaged: tuple[tuple[int, bool], Ahead] | None = None
        self._unfinished: list[list[int]] | None = None
        """What is left of a backup that Ctrl-C cut short, and in `_totals` what it has found so far."""
        self._totals: list[dict[str, float]] = []
        self._paces: dict[tuple[int, ...], float] = {}
        """Seconds a node, by effort. They decide only how the work is shared among threads."""
        self._faults, self._legs = Faults(self.model, kernel, self.xp), Legs(longest=calibration.longest)
        kernel.bind(
            scheme.nodes.arguments(grid, settings.real), scheme.table.arguments(self._averager.grid, settings.real)
        )
        kernel.bind(calibration.reading(), calibration.regulator_arguments(), Strides(**calibration.strides))
        kernel.bind(Batch(count=grid.size), Calm(blocks=self.calm))
        self.draw(self.model.problem.options.seed)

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

    def has_room_for(self, vectors: int) -> bool:
        needed = vectors * self.values[0].nbytes
        return needed < SURELY_FITS or (self._scratch is None and needed < self.device.free_bytes() / 2)

    def host(self, array: Any) -> Array:
        return self.device.host(array)

    def nearest(self, states: Array) -> Array:
        return self.grid.nearest(states)

    def states_of(self, nodes: Array) -> Array:
        return self.grid.states(nodes)

    def band_order(self) -> Array:
        shape = self.grid.shape
        return np.moveaxis(np.arange(self.size).reshape(shape), shape.index(max(shape)), 0).ravel()

    def draw(self, seed: int) -> None:
        self.kernel.bind(self.scheme.segment.expectation.arguments(seed))

    def fill(self, table: Any, graph: Node, step: int = 0) -> None:
        if graph.is_constant:
            table[:] = graph.data
            return
        for rows, flat in self.grid.slabs():
            values = self.grid.evaluate([graph], rows, step=step, **{SLACK.data: DOUBLE_SLACK})[0]
            table[flat] = self.xp.asarray(values.astype(self.real))

    def improve(self, move: Move, effort: Effort, sweep: Sweep) -> Change:
        size = self.size
        tiles = self._unfinished or [[first, min(first + self.tile, size)] for first in range(0, size, self.tile)]
        swept = self.sweep_tiles(tiles, move, effort, sweep, self.margins_active)
        if swept.fault:
            raise diagnose(self.model, swept.fault)
        totals = self.kernel.fold([*self._totals, swept.totals]) if self._totals else swept.totals
        self._unfinished, self._totals = swept.unfinished or None, [totals] if swept.unfinished else []
        if self._unfinished:
            raise KeyboardInterrupt
        if self.model.problem.horizon and not self.margins_active and totals.get("infeasible"):
            self.copy(("margins", move.write), ("margins", 0))
            self.add(("margins", slice(move.write + 1, -1)), -1)
        self.publish(("values", move.write), *[("margins", move.write)] * sweep.margins_move)
        return self.finish_backup(move, sweep, totals)

    @property
    def is_mid_sweep(self) -> bool:
        return self._unfinished is not None

    def abandon_sweep(self) -> None:
        self._unfinished, self._totals = None, []

    def sweep_tiles(self, tiles: list[list[int]], move: Move, effort: Effort, sweep: Sweep, margins: bool) -> Swept:
        """`margins` says whether they are read."""
        kernel, legs, (step, read, write, compare) = self.kernel, self._legs, move
        if self.scheme.in_place:
            kernel.bind(Ahead(values=self.values, margins=self.margins if margins else None))
            kernel.bind(InPlace(tile=self.tile, old=read * self.size, new=write * self.size))
        else:
            kernel.bind(ahead := self._ahead(step, read, margins))
            if effort.staged:
                plans = self._staged_search.plans(ahead, step)
                for begin, end in tiles:
                    self.policy[step, :, begin:end] = plans[:, begin:end]
        if margins and sweep.margins_move and (rung := self.calibration.margin_rung):
            # Margins grow from below, by the shortest segment a sweep, and long ones add nothing to them.
            legs = Legs(shortest=rung, longest=min(2 * rung, legs.longest))
        # Until a node is infeasible, all the steps of a horizon write one layer, so that the others take no memory.
        written = Written(
            before=self.values[compare],
            after=self.values[write],
            margin_before=self.margins[compare],
            margin_after=self.margins[0 if self.model.problem.horizon and not margins else write],
            held_back=self.held_back if len(self.held_back) else None,
        )
        kernel.bind(written, Plans(policy=self.policy[step], lengths=self.lengths[step]), effort, sweep)
        kernel.seconds_an_item = self._paces.get(kind := (effort.scan, effort.near, effort.polish), 1.0)
        try:
            self.device.run_tiles(kernel.bind(*timing(self.model.problem, step, read, legs)), tiles)
        except KeyboardInterrupt:
            if all(begin >= end for begin, end in tiles):
                raise
        self._paces[kind] = kernel.seconds_an_item
        return Swept([tile for tile in tiles if tile[0] < tile[1]], kernel.take_totals(), self._faults.take())

    def _ahead(self, step: int, layer: int, margins: bool) -> Ahead:
        """With a horizon a layer is final by the time it is read, so a step that is searched twice averages it once."""
        if not (self.model.problem.horizon and self._averaged and self._averaged[0] == (step, margins)):
            ahead = self._averager.ahead(self.values[layer], self.margins[layer] if margins else None, step)
            self._averaged = (step, margins), ahead
        return self._averaged[1]

    @cached_property
    def _staged_search(self) -> StagedSearch:
        return StagedSearch(self.scheme, self.grid, self.device, self.real)

    def publish(self, *rows: Row) -> None:
        """Pass what was just written on to the other ranks that hold it."""

    def fill_ghosts(self, layer: int) -> None:
        if self.grid.continuous:
            self.fill_own_ghosts(layer)
            self.publish(("values", layer))

    def fill_own_ghosts(self, layer: int) -> None:
        values, penalty = self.values[layer], self.calibration.ghost_penalty
        backups, penalty = self.held_back if len(self.held_back) else values, math.inf if penalty is None else penalty
        self._ghosts.bind(Ghosts(values=values, margins=self.margins[layer], backups=backups, penalty=penalty))
        for begin, end in self.owned:
            self.device.run(self._ghosts, end, begin)

    @cached_property
    def _ghosts(self) -> Kernel:
        kernel = self.device.kernel_class(partial(fill_ghosts, self.scheme), (Ghosts, Axes), self.kernel.target)
        return kernel.bind(self.scheme.nodes.arguments(self.grid, self.scheme.settings.real))

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"lengths": self.lengths, "calm": self.calm, "held_back": self.held_back}

    def checkpoint(self) -> Checkpoint:
        """It can be taken in the middle of a backup."""
        saved = super().checkpoint()
        return replace(
            saved, facts=saved.facts | {"unfinished": self._unfinished, "totals": self._totals, "tile": self.tile}
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays = checkpoint.facts, dict(checkpoint.arrays)
        if facts["tile"] == self.tile or not self.scheme.in_place:  # else it is from a machine with other cores
            self._unfinished, self._totals = facts["unfinished"], facts["totals"]
        if arrays["calm"].shape != self.calm.shape:  # from another vector width; without it, one sweep skips nothing
            del arrays["calm"]
        super().restore(Checkpoint(facts, arrays))
