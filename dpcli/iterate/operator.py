"""The Bellman operator of one representation at one resolution: all that the loops of this package know about it.

Values and margins are held in layers, one entry a node. With a horizon or a period there is a layer for each step and
one for the end; otherwise there are two, which take turns at being read and written.
"""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from dpcli.bellman.arguments import KEEP, Effort, Sweep
from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.iterate.method import Checkpoint
from dpcli.iterate.traits import Traits
from dpcli.model.margins import DOUBLE_SLACK, SINGLE_SLACK
from dpcli.model.properties import value_bounds
from dpcli.records import record

SLAB = 1 << 21
"""NumPy works on about this many nodes at a time, so that its temporaries stay small."""

PROBES = 1024

Span = tuple[int, int]
Row = tuple[Any, ...]
"""A table's name, and the indices that pick one entry a node from it."""


def slabs(spans: list[Span]) -> Iterator[slice]:
    return (slice(first, min(first + SLAB, end)) for begin, end in spans for first in range(begin, end, SLAB))


def spread_nodes(size: int) -> Array:
    """A sample of all."""
    return (np.arange(PROBES) * 0.6180339887498949 % 1 * size).astype(np.intp) if size > PROBES else np.arange(size)


class Move(NamedTuple):
    """One backup of all nodes: at `step`, from the layer `read` to the layer `write`."""

    step: int
    read: int
    write: int
    compare: int
    """The layer that the change is measured from."""


@record
class Change:
    """What a backup did to the feasible nodes' values, before any damping."""

    least: float
    greatest: float
    mean: float
    """Of the size of the change, over the nodes in focus."""
    infeasible: int = 0
    unsettled: int = 0
    """The nodes whose margins still move."""

    @property
    def residual(self) -> float:
        return max(-self.least, self.greatest)

    @property
    def middle(self) -> float:
        return (self.greatest + self.least) / 2

    @property
    def half_span(self) -> float:
        return (self.greatest - self.least) / 2


class Operator(ABC):
    """After the first backup, the tables are read and changed only through these methods, or else after `collect`:
    they may lie on a GPU, or be divided among processes."""

    xp: Any = np
    """The array module that the tables belong to."""
    boxes: Array | None = None
    """As in `NodeTables`."""

    def __init__(self, traits: Traits, real: Any = np.float64) -> None:
        self.traits, self.model, self.size, self.real = traits, traits.model, traits.nodes, real
        problem = self.model.problem
        steps = problem.horizon or problem.period or 1
        self.slack = DOUBLE_SLACK if traits.double else SINGLE_SLACK
        self.owned = self.held = [(0, self.size)]
        """The nodes that this process backs up, and those whose values it has."""
        self.values = self.allocate(steps + 1, self.size)
        self.margins = self.allocate(steps + 1, self.size * self.model.can_fail)
        self.policy = self.allocate(steps, len(problem.actions) * traits.pieces, self.size)
        self.earlier: Any = None
        """A copy of the values, once extrapolation asks for one."""
        self.margins_active = False
        """Whether any node has been infeasible. Until then no backup reads the margins."""
        self.margins[0] = -1

    @abstractmethod
    def improve(self, move: Move, effort: Effort, sweep: Sweep) -> Change:
        """Give each node the best plan that `effort` finds, and that plan's Q."""

    def evaluate(self, move: Move, sweep: Sweep) -> Change:
        """Give each node the Q of the plan that it has. Under a taste shock every choice counts, and none is kept."""
        return self.improve(move, Effort(scan=1) if self.model.problem.taste_shock else KEEP, sweep)

    @abstractmethod
    def nearest(self, states: Array) -> Array:
        """The node nearest to each column of `states`."""

    @abstractmethod
    def states_of(self, nodes: Array) -> Array: ...

    @abstractmethod
    def fill(self, table: Any, graph: Node, step: int = 0) -> None:
        """Evaluate `graph` at every node."""

    def fill_ghosts(self, layer: int) -> None:  # noqa: B027
        """Give the infeasible nodes that interpolation reads the values that suit their feasible neighbours."""

    def band_order(self) -> Array:
        """The nodes in an order in which those that lie near one another in the states stand close together."""
        return np.arange(self.size)

    def allocate(self, *shape: int, dtype: Any = None) -> Any:
        return np.zeros(shape, dtype or self.real)

    def has_room_for(self, vectors: int) -> bool:
        """Whether this many more layers fit in memory."""
        return True

    def host(self, array: Any) -> Array:
        return array

    def collect(self) -> None:  # noqa: B027
        """Make the tables whole in this process."""

    @property
    def is_mid_sweep(self) -> bool:
        """Whether Ctrl-C cut a backup short. The same call then finishes it."""
        return False

    def abandon_sweep(self) -> None:  # noqa: B027
        """Let the next backup begin afresh."""

    def row(self, row: Row) -> Any:
        return getattr(self, row[0])[row[1:]]

    def read(self, row: Row, nodes: Array) -> Array:
        return self.host(self.row(row)[self.xp.asarray(nodes)])

    def whole(self, row: Row) -> Any:
        """A copy of every node's entry, on the device."""
        return self.row(row).copy()

    def assign(self, row: Row, entries: Any) -> None:
        self.row(row)[:] = entries

    def copy(self, target: Row, source: Row) -> None:
        to, origin = self.row(target), self.row(source)
        for begin, end in self.owned if target[0] == "policy" else self.held:
            to[..., begin:end] = origin[..., begin:end]

    def add(self, row: Row, amount: float) -> None:
        for begin, end in self.held:
            self.row(row)[..., begin:end] += amount

    def extrapolate(self, row: Row, origin: Row, gain: float) -> None:
        """Move on by `gain` times the way from `origin`, but not below all that a value can be. From there it would
        climb back by one step's cost a sweep."""
        floor = value_bounds(self.model)[0] if self.model.problem.criterion == "total" else -np.inf
        for part in slabs(self.held):
            way = self.row(row)[part] - self.row(origin)[part]
            way *= gain
            way += self.row(row)[part]
            self.xp.maximum(way, floor, out=self.row(row)[part])

    def make_earlier(self) -> None:
        if self.earlier is None:
            self.earlier = self.allocate(self.size)

    def arrays(self) -> dict[str, Any]:
        """All that a checkpoint holds, by attribute."""
        kept = {"values": self.values, "margins": self.margins, "policy": self.policy}
        return kept if self.earlier is None else kept | {"earlier": self.earlier}

    def checkpoint(self) -> Checkpoint:
        self.collect()
        return Checkpoint({"margins_active": self.margins_active}, {k: self.host(x) for k, x in self.arrays().items()})

    def restore(self, checkpoint: Checkpoint) -> None:
        self.margins_active, arrays = checkpoint.facts["margins_active"], checkpoint.arrays
        if "earlier" in arrays:
            self.make_earlier()
        for name, table in self.arrays().items():
            if name not in arrays or not table.size:
                continue
            flat, saved = table.reshape(-1), arrays[name].reshape(table.size)
            for part in slabs([(0, table.size)]):
                flat[part] = self.xp.asarray(saved[part])
                if isinstance(saved, np.memmap) and hasattr(mmap, "MADV_DONTNEED"):
                    cast(Any, arrays[name]).base.madvise(mmap.MADV_DONTNEED)  # or its pages count as a second copy

    def finish_backup(self, move: Move, sweep: Sweep, totals: Mapping[str, float]) -> Change:
        """From the totals of a kernel that `store_value` is part of."""
        self.margins_active |= totals.get("infeasible", 0) > 0
        if self.margins_active:
            self.fill_ghosts(move.write)
        least, greatest = (-totals["fall"], totals["rise"]) if totals["rise"] > -np.inf else (0.0, 0.0)
        mean = totals["motion"] / max(totals["watched"], 1) / (sweep.quanta or 1)
        return Change(least, greatest, mean, int(totals.get("infeasible", 0)), int(totals.get("unsettled", 0)))
