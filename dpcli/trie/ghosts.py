"""Values for the infeasible nodes of a trie that share a cell with feasible ones, which interpolation reads.

Such a ghost holds the mean of its feasible neighbours, plus a surcharge. Its own backup, the cost of its least
infeasible action, may be too low or grow for ever, so the surcharge follows that only between 0 and a few times the
rise of the value across the cells nearby. On a singular end a ghost continues the line through the next two nodes.
"""

from collections.abc import Iterator

import numpy as np

from dpcli.bellman.singular_ends import singular
from dpcli.expr.operations import Array
from dpcli.trie.cells import Cells
from dpcli.trie.sparse import Sparse


class TrieGhosts:
    def __init__(self, cells: Cells, feasible: Array) -> None:
        self._cells, self.feasible, corners = cells, feasible, cells.trie.corners
        inside = feasible[corners]
        mixed = corners[inside.any(axis=1) & ~inside.all(axis=1)]
        self.nodes = np.unique(mixed[~feasible[mixed]])
        rows = np.arange(len(mixed))[:, None]
        self._over_cells = Sparse(rows, mixed, feasible[mixed], len(mixed))
        self._over_ghosts = Sparse(np.searchsorted(self.nodes, mixed), rows, ~feasible[mixed], len(self.nodes))
        self._counts = self._over_ghosts @ (self._over_cells @ np.ones(len(feasible)))
        self._lines = list(self._lines_from_singular_ends())

    def _lines_from_singular_ends(self) -> Iterator[tuple[Array, Array]]:
        """For each end, its ghosts that have feasible states one and two cells in, and those states."""
        cells, trie = self._cells, self._cells.trie
        for axis, widths, k in zip(trie.root.continuous, trie.widths, trie.continuous, strict=True):
            if axis.state in singular(cells.scheme.model):
                nodes = self.nodes[trie.places[k, self.nodes] == 0]
                width = widths[cells.holding(trie.states[:, nodes])] * (axis.state.high - axis.state.low)
                inward = trie.states[:, None, nodes].repeat(2, axis=1)
                inward[k] += [width, 2 * width]
                shares = cells.read(1.0 * self.feasible, inward.reshape(len(inward), -1))[0].reshape(2, -1)
                usable = (shares > 1 - 1e-9).all(axis=0)
                yield nodes[usable], inward[..., usable].reshape(len(inward), -1)

    def mean(self, table: Array) -> Array:
        """Over each ghost's feasible neighbours."""
        return self._over_ghosts @ (self._over_cells @ table) / self._counts

    def surcharges(self, values: Array, margins: Array) -> Array:
        """From a backup's `values`."""
        corners, rise = self._cells.trie.corners, np.zeros(len(values))
        inner = corners[self.feasible[corners].all(axis=1)]
        np.maximum.at(rise, inner.ravel(), np.repeat(np.ptp(values[inner], axis=1), inner.shape[1]))
        return np.clip(values[self.nodes] - self.mean(values), 0, 2 * self.mean(rise)) * (margins[self.nodes] < 1)

    def fill(self, values: Array, surcharge: Array) -> None:
        values[self.nodes] = self.mean(values) + surcharge[self.nodes]
        for nodes, inward in self._lines:
            near, far = self._cells.read(values, inward)[0].reshape(2, -1)
            values[nodes] = np.maximum(near, 2 * near - far)
