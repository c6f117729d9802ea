"""One grid's tables, spread over the ranks of an MPI job.

Every rank has arrays of the full shape but touches only its own part, and untouched pages cost no memory. Rank 0 makes
the first guess, hands it out before the first backup, and collects the parts when a checkpoint or a solution needs
them. In between, each operation on its tables is repeated on the others'.
"""

import signal
import threading
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.calibration import Calibration
from dpcli.grid.devices import Cpu, Gpu, GpuFault
from dpcli.grid.gpu_check import run_small_kernel
from dpcli.grid.grid import Grid
from dpcli.grid.mpi.layout import Layout, overlaps
from dpcli.grid.mpi.orders import files_of, problem_in, together
from dpcli.grid.mpi.ranks import Ranks
from dpcli.grid.operator import GridOperator, Swept
from dpcli.grid.scheme import Scheme, Settings
from dpcli.iterate.operator import Row, Span
from dpcli.jit.threads import deferred_interrupt
from dpcli.model.rigour import Rigour
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import Points

HELD = ("values", "margins", "earlier")
"""The tables that a rank holds as far as its backups reach. Of the others it has only its own nodes."""

MESSAGE = 1 << 24
"""The most entries in one message."""


class Part(GridOperator):
    """What one rank has."""

    def __init__(
        self,
        scheme: Scheme,
        grid: Grid,
        calibration: Calibration,
        device: Cpu,
        scratch: Path | None,
        layout: Layout,
    ) -> None:
        assert device.ranks
        self.ranks, self.layout = device.ranks, layout
        super().__init__(scheme, grid, calibration, device, scratch)
        self.tile = layout.tile

    def keep_to_part(self) -> None:
        self.owned, self.held = self.layout.owned[self.ranks.rank], self.layout.held[self.ranks.rank]

    def read_owned(self, row: Row, nodes: Array) -> tuple[Array, Array]:
        mine = np.zeros(len(nodes), bool)
        for begin, end in self.owned:
            mine |= (begin <= nodes) & (nodes < end)
        return mine, GridOperator.read(self, row, nodes[mine])

    def sweep_owned(self, tiles: list[list[int]], *details: Any) -> Swept:
        mine = [list(tile) for tile in overlaps(((begin, end) for begin, end in tiles), self.owned)]
        return GridOperator.sweep_tiles(self, mine, *details)

    @cached_property
    def _halos(self) -> tuple[list[tuple[int, Span]], list[tuple[int, Span]]]:
        layout, me = self.layout, self.ranks.rank
        others = [rank for rank in range(self.ranks.size) if rank != me]
        return (
            [(rank, span) for rank in others for span in overlaps(layout.owned[me], layout.held[rank])],
            [(rank, span) for rank in others for span in overlaps(layout.owned[rank], layout.held[me])],
        )

    def move(self, rows: list[Row], way: str) -> None:
        """Each rank's own nodes go "across" to all who hold them, or "in" to rank 0; or rank 0's go "out"."""
        layout, me = self.layout, self.ranks.rank
        for row in rows:
            if way == "across":
                self._transfer(row, *self._halos)
                continue
            spans = layout.held if way == "out" and row[0] in HELD else layout.owned
            if me:
                parts = [(0, span) for span in spans[me]]
            else:
                parts = [(rank, span) for rank in range(1, self.ranks.size) for span in spans[rank]]
            self._transfer(row, *((parts, []) if (way == "out") == (me == 0) else ([], parts)))

    def _transfer(self, row: Row, sent: list[tuple[int, Span]], received: list[tuple[int, Span]]) -> None:
        table, nodes_an_entry = self.row(row), self.kernel.target.width if row[0] == "calm" else 1

        def pieces(parts: list[tuple[int, Span]]) -> list[tuple[int, Span]]:
            entries = ((rank, begin // nodes_an_entry, -(-end // nodes_an_entry)) for rank, (begin, end) in parts)
            return [
                (rank, (k, min(k + MESSAGE, end))) for rank, begin, end in entries for k in range(begin, end, MESSAGE)
            ]

        sent, received, direct = pieces(sent), pieces(received), self.device.xp is np
        staged = {span: self.device.host(table[slice(*span)]) for span in {span for _, span in sent}}
        landing = [(rank, table[a:b] if direct else np.empty(b - a, table.dtype)) for rank, (a, b) in received]
        self.ranks.exchange([(rank, staged[span]) for rank, span in sent], landing)
        for (_, span), (_, array) in zip(received, landing, strict=True) if not direct else ():
            table[slice(*span)].set(array)


@record
class Blueprint:
    """All that another rank needs to build its part. It reads no file of rank 0's."""

    files: dict[str, bytes]
    rigour: Rigour
    settings: Settings
    first_points: list[Points | None]
    points: list[Points | None]
    calibration: Calibration
    device: str
    threads: int | None
    width: int
    on_disk: bool
    layout: Layout


_NUMBERS = count()
_ALIVE: WeakValueDictionary[int, "Spread"] = WeakValueDictionary()


class Spread(Part):
    """Rank 0's part, which stands for the whole."""

    def __init__(
        self,
        scheme: Scheme,
        grid: Grid,
        calibration: Calibration,
        device: Cpu,
        scratch: Path | None,
        layout: Layout,
        others_on_disk: bool,
    ) -> None:
        assert device.ranks
        self._number, self._handed_out, self._collected = next(_NUMBERS), False, True
        self._seed = scheme.model.problem.options.seed
        files = files_of(scheme.model.problem)
        first_points, points = ([axis.points for axis in each.axes] for each in (scheme.grid, grid))
        machine = device.name, device.threads, device.target(scheme.settings.real).width, others_on_disk
        blueprint = Blueprint(
            files, scheme.model.rigour, scheme.settings, first_points, points, calibration, *machine, layout
        )
        _ALIVE[self._number] = self
        own = partial(Part.__init__, self, scheme, grid, calibration, device, scratch, layout)
        together(device.ranks, own, "open", self._number, blueprint)

    def _everywhere(self, name: str, *arguments: Any) -> list[Any]:
        """Call a method of `Part` on every rank that has its part."""
        if not self._handed_out:
            return [getattr(Part, name)(self, *arguments)]
        own = partial(getattr(Part, name), self, *arguments)
        return together(self.ranks, own, "call", self._number, name, arguments)

    def _moved(self, rows: list[Row], way: str) -> None:
        with deferred_interrupt(), self.ranks.or_abort():
            self.ranks.order("move", self._number, rows, way)
            self.move(rows, way)

    def rows(self) -> list[Row]:
        tables = self.arrays().items()
        return [(name, *index) for name, table in tables if table.size for index in np.ndindex(table.shape[:-1])]

    def _hand_out(self) -> None:
        self._handed_out = True
        self.ranks.order("keep", list(_ALIVE))
        self._everywhere("keep_to_part")
        self.draw(self._seed)
        if self.earlier is not None:
            self._everywhere("make_earlier")
        self._moved([row for row in self.rows() if self.row(row).any()], "out")

    def collect(self) -> None:
        if not self._collected:
            self._moved(self.rows(), "in")
            self._collected = True

    def sweep_tiles(self, tiles: list[list[int]], *details: Any) -> Swept:
        if not self._handed_out:
            self._hand_out()
        self._collected = False
        outcomes: list[Swept] = self._everywhere("sweep_owned", tiles, *details)
        return Swept(
            sorted(tile for each in outcomes for tile in each.unfinished),
            self.kernel.fold([each.totals for each in outcomes]),
            next((each.fault for each in outcomes if each.fault), None),
        )

    def publish(self, *rows: Row) -> None:
        if self._handed_out:
            self._moved([row for row in rows if len(self.row(row))], "across")

    def read(self, row: Row, nodes: Array) -> Array:
        if self._collected or (row[0] in HELD and self.held == [(0, self.grid.size)]):
            return super().read(row, nodes)
        found = np.empty(len(nodes), self.real)
        for mine, entries in self._everywhere("read_owned", row, nodes):
            found[mine] = entries
        return found

    def whole(self, row: Row) -> Any:
        if not self._collected and self.held != [(0, self.size)]:
            self._moved([row], "in")
        return super().whole(row)

    def assign(self, row: Row, entries: Any) -> None:
        super().assign(row, entries)
        if self._handed_out:
            self._moved([row], "out")

    def draw(self, seed: int) -> None:
        self._seed = seed
        self._everywhere("draw", seed)

    def make_earlier(self) -> None:
        self._everywhere("make_earlier")

    def _change(self, name: str, *arguments: Any) -> None:
        self._collected = not self._handed_out
        self._everywhere(name, *arguments)

    def copy(self, target: Row, source: Row) -> None:
        self._change("copy", target, source)

    def add(self, row: Row, amount: float) -> None:
        self._change("add", row, amount)

    def extrapolate(self, row: Row, origin: Row, gain: float) -> None:
        self._change("extrapolate", row, origin, gain)

    def fill_own_ghosts(self, layer: int) -> None:
        self._change("fill_own_ghosts", layer)


def follow(ranks: Ranks) -> int:
    """Obey rank 0 until it sends the job's exit code."""
    parts: dict[int, Part] = {}
    stop = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: stop.set())
    with ranks.or_abort():
        while True:
            match ranks.next_order():
                case "open", number, plan:
                    try:
                        parts[number] = _build(plan, ranks, stop)
                        ranks.answer((None, None))
                    except (BadInput, MemoryError, OSError) as failure:
                        ranks.answer((str(failure), None))
                case ("try the gpu",):
                    ranks.answer(_fault_of_gpu(ranks))
                case "call", number, name, arguments:
                    ranks.answer((None, getattr(parts[number], name)(*arguments)))
                case "do", function, arguments:
                    ranks.answer((None, function(ranks.rank, ranks.size, *arguments)))
                case "move", number, rows, way:
                    parts[number].move(rows, way)
                case "keep", numbers:
                    parts = {number: parts[number] for number in numbers if number in parts}
                case "exit", code:
                    break
    return code


def _fault_of_gpu(ranks: Ranks) -> str | None:
    try:
        run_small_kernel(Gpu(None, ranks))
    except GpuFault as fault:
        return fault.strerror
    return None


_schemes: list[tuple[Any, Scheme]] = []


def _build(plan: Blueprint, ranks: Ranks, stop: threading.Event) -> Part:
    if not _schemes or _schemes[0][0] != (
        plan.files,
        plan.rigour,
        plan.settings,
    ):  # the same scheme compiles nothing anew
        model = Model(problem_in(plan.files), plan.rigour)
        _schemes[:] = [
            (
                (plan.files, plan.rigour, plan.settings),
                Scheme(model, plan.settings, Grid.of(model.problem, plan.first_points)),
            )
        ]
    scheme, device = _schemes[0][1], (Gpu if plan.device == "gpu" else Cpu)(plan.threads, ranks)
    if device.target(plan.settings.real).width != plan.width:
        raise BadInput("its processor has another vector width than rank 0's; the ranks of a job must be alike")
    device.stop, scratch = stop, Path(gettempdir()) if plan.on_disk else None
    return Part(scheme, Grid.of(scheme.model.problem, plan.points), plan.calibration, device, scratch, plan.layout)
