"""A kd-trie of cells, on the host.

Each cell of a coarse root grid, for each value of the discrete states, is the root of a binary tree whose branches
halve a cell along one axis. The leaves are the cells, and their distinct corners are the nodes that hold values. A node
may hang on the face of a larger cell, which does not read it.

Places are whole numbers: UNITS to a root cell along a continuous axis, and the value's position along a discrete one.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid

UNITS = 1 << 24
AXIS_BITS = 4
LEAF = -1


class Trie:
    """`links` has an entry for each tree node, first one for each node of `root`: the tree of the cell above that node.
    An entry is LEAF, or the first of two children, shifted by AXIS_BITS, plus the continuous axis that is halved."""

    def __init__(self, root: Grid, links: Array | None = None) -> None:
        self.root = root
        self.links = np.full(root.size, LEAF, np.int32) if links is None else links
        self.continuous = np.array([k for k, axis in enumerate(root.axes) if axis.points])
        self.dimensions = len(self.continuous)
        self._units = np.array([[UNITS if axis.points else 1] for axis in root.axes])
        self._circles = np.array([[axis.count] for axis in root.axes]) * self._units
        """One turn of a periodic axis. No place on another axis gets this far."""
        self.leaves, self.low, self.extent = self._walk()
        """For each cell: its entry in `links`, its lowest corner, and its size, which is 0 along a discrete axis."""
        places = self._corner_places(self.low, self.extent)
        _, first, corners = np.unique(_keys(places), return_index=True, return_inverse=True)
        self.places, self.size = places[:, first], len(first)
        self.corners = corners.reshape(len(self.leaves), -1).astype(np.int32)
        """For each cell, its nodes. Bit k of the column says which end of the k-th continuous axis."""

    def _walk(self) -> tuple[Array, Array, Array]:
        digits = np.indices(self.root.shape).reshape(len(self.root.axes), -1)
        cells = np.array([[axis.cells if axis.points else axis.count] for axis in self.root.axes])
        entries = np.flatnonzero((digits < cells).all(axis=0))
        low = digits[:, entries] * self._units
        extent, found = np.broadcast_to(self._units * (self._units > 1), low.shape), []
        while len(entries):
            links = self.links[entries]
            ends = links == LEAF
            found.append((entries[ends], low[:, ends], extent[:, ends]))
            child, axis = np.divmod(links[~ends], 1 << AXIS_BITS)
            low, upper, extent = self._halves(low[:, ~ends], extent[:, ~ends], axis)
            entries, low, extent = np.concatenate([child, child + 1]), np.hstack([low, upper]), np.tile(extent, 2)
        leaves, low, extent = (np.hstack(part) for part in zip(*found, strict=True))
        return leaves, low, extent

    def _halves(self, low: Array, extent: Array, axes: Array) -> tuple[Array, Array, Array]:
        """The lowest corners of both halves, and their size."""
        half = extent // 2 * (np.arange(len(low))[:, None] == self.continuous[axes])
        return low, low + half, extent - half

    def _corner_places(self, low: Array, extent: Array) -> Array:
        upper = np.zeros((len(low), 1, 1 << self.dimensions), np.int64)
        upper[self.continuous, 0] = np.arange(1 << self.dimensions) >> np.arange(self.dimensions)[:, None] & 1
        return (low[:, :, None] + extent[:, :, None] * upper).reshape(len(low), -1) % self._circles

    def states_at(self, places: Array) -> Array:
        """Places, which need not be whole along a continuous axis, as states."""
        rows = []
        for axis, place in zip(self.root.axes, places, strict=True):
            if axis.points:
                share = place / (UNITS * axis.cells)
                rows.append(axis.state.low * (1 - share) + axis.state.high * share)
            else:
                rows.append(axis.nodes[place.astype(np.intp)])
        return np.array(rows)

    @cached_property
    def states(self) -> Array:
        return self.states_at(self.places)

    @cached_property
    def widths(self) -> Array:
        """Of each cell along each continuous axis, as a share of the range."""
        return self.extent[self.continuous] / [[UNITS * axis.cells] for axis in self.root.continuous]

    def ends(self, table: Array, axis: int) -> tuple[Array, Array]:
        """A table's entries at the lower and at the upper end of each cell's edges along a continuous axis."""
        pairs = table[self.corners].reshape(len(self.leaves), -1, 2, 1 << axis)
        return pairs[:, :, 0].reshape(len(pairs), -1), pairs[:, :, 1].reshape(len(pairs), -1)

    def split(self, cells: Array, axes: Array) -> Trie:
        """With each of these distinct cells halved along its continuous axis."""
        links = np.concatenate([self.links, np.full(2 * len(cells), LEAF, np.int32)])
        links[self.leaves[cells]] = (len(self.links) + 2 * np.arange(len(cells)) << AXIS_BITS) + axes
        return Trie(self.root, links)

    def sizes_after(self, cells: Array, axes: Array) -> Array:
        """The number of nodes once the first, the first two, ... of these splits are made."""
        low, _, extent = self._halves(self.low[:, cells], self.extent[:, cells], axes)
        first = np.unique(_keys(np.hstack([self.places, self._corner_places(low, extent)])), return_index=True)[1]
        makers = (first[first >= self.size] - self.size) >> self.dimensions
        return self.size + np.bincount(makers, minlength=len(cells)).cumsum()

    def nodes_of(self, coarser: Trie) -> Array:
        """Where the nodes of a trie that this one was split from are now."""
        keys = _keys(np.hstack([self.places, coarser.places]))
        return np.searchsorted(keys[: self.size], keys[self.size :])


def _keys(places: Array) -> Array:
    """One integer for each column, in the columns' lexical order."""
    keys = np.zeros(places.shape[1], np.int64)
    for row in places:
        bits = int(np.bitwise_or.reduce(row))
        row = row // (bits & -bits or 1)
        span = int(row.max()) + 1
        if (int(keys.max()) + 1) * span >= 1 << 63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * span + row
    return keys


def checked_links(root: Grid, links: Array) -> Array:
    """Kernels check no index, so links from a file must be trees."""
    branches = np.flatnonzero(links != LEAF)
    child, axis = np.divmod(links[branches], 1 << AXIS_BITS)
    whole = links.ndim == 1 and np.array_equal(np.sort(child), np.arange(root.size, len(links), 2))
    if not whole or len(links) != root.size + 2 * len(child) or (child <= branches).any():
        raise ValueError("the links are not trees")
    if (axis >= len(root.continuous)).any():
        raise ValueError("a link splits an axis that the problem lacks")
    return links.astype(np.int32)
