"""One trie as its kernels see it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dpcli.bellman.arguments import Ahead, Batch, Legs, Plans
from dpcli.bellman.faults import Faults
from dpcli.bellman.points import Reader
from dpcli.expr.operations import Array
from dpcli.grid.calibration import Calibration
from dpcli.jit.kernel import Kernel
from dpcli.jit.memory import Block
from dpcli.jit.threads import run_shared
from dpcli.trie.kernels import Chain, TrieScheme, find_chain, read_table
from dpcli.trie.trie import Trie


class Cells:
    def __init__(self, scheme: TrieScheme, trie: Trie, calibration: Calibration, threads: int | None) -> None:
        self.scheme, self.trie, self.calibration, self.threads = scheme, trie, calibration, threads
        self._layout = *scheme.lanes.arguments(trie), calibration.regulator_arguments()

    @property
    def diameter(self) -> int:
        """That of a uniform grid with as many nodes."""
        return int(self.trie.dimensions * self.trie.size ** (1 / self.trie.dimensions))

    def kernel(self, body: Callable[[TrieScheme, Block], None]) -> Kernel:
        return self.scheme.kernel(body, self._layout)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.kernel(read_table), 2, self.threads)

    def read(self, table: Array, states: Array) -> tuple[Array, Array]:
        """Any table with an entry for each node, interpolated, and the cell that holds each state."""
        self._reader.kernel.bind(Ahead(values=table))
        entries, cells = self._reader(states)
        return entries.copy(), cells.astype(np.intp)

    def holding(self, states: Array) -> Array:
        return self.read(np.zeros(self.trie.size), states)[1]

    def chain(self, ahead: Ahead, policy: Array) -> tuple[Array, Array]:
        """The nodes that each node's backup reads under `policy`, and its slope in each: discount times probability
        times interpolation weight. Both are (outcomes of the noise, vertices of a simplex, nodes)."""
        kernel, count = self.kernel(find_chain), self.trie.size
        shape = (self.scheme.segment.expectation.rows, self.trie.dimensions + 1, count)
        nodes, weights, mass = np.empty(shape, np.int32), np.empty(shape), np.empty(count)
        kernel.bind(ahead, Batch(count=count, states=self.trie.states), Plans(policy=policy))
        kernel.bind(Legs(longest=self.calibration.longest), Chain(terms=0, nodes=nodes, weights=weights, offset=mass))
        Faults(self.scheme.model, kernel)
        run_shared(kernel, count, self.threads)
        weights /= mass
        return nodes, weights
