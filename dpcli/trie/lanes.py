"""A kd-trie inside a kernel: from a state to its cell. The trie is an argument, so splitting compiles nothing."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dpcli.grid.grid import Grid
from dpcli.grid.interpolation import Fetch, interpolate
from dpcli.grid.lanes import Axes, Cell, GridLanes
from dpcli.jit.arguments import Arguments, Ints
from dpcli.jit.flow import Variable, repeat
from dpcli.jit.lanes import Lane, number, select
from dpcli.jit.memory import Buffer
from dpcli.jit.trace import F64, I32
from dpcli.records import record
from dpcli.spec.problem import State
from dpcli.trie.trie import AXIS_BITS, Trie


class Tree(Arguments):
    """As a `Trie` has them, but that a leaf's link is the complement of its cell's number."""

    links: Ints = Ints()
    corners: Ints = Ints()


@record
class Leaf:
    number: Lane
    cell: Cell
    """Its offsets are into the flat table of corners."""
    widths: list[Lane]
    """In root cells."""


class TrieLanes:
    def __init__(self, root: Grid) -> None:
        self.root = GridLanes(root)

    def arguments(self, trie: Trie) -> tuple[Axes, Tree]:
        links = trie.links.copy()
        links[trie.leaves] = ~np.arange(len(trie.leaves))
        return self.root.arguments(trie.root, F64), Tree(links=links, corners=trie.corners)

    def locate(self, point: list[Lane]) -> Leaf:
        top, links = self.root.locate(point), Tree.links
        entry = Variable(sum((span.offsets[1] for span in top.spans), top.offset))
        shares, widths = [Variable(span.share) for span in top.spans], [Variable(1) for _ in top.spans]
        link = Variable(0, I32)
        with repeat() as go_on:
            link.set(links[entry.get()])
            branches = link.get() >= 0
            go_on(branches)
            axis, child = link.get() & (1 << AXIS_BITS) - 1, link.get() >> AXIS_BITS
            for k, (share, width) in enumerate(zip(shares, widths, strict=True)):
                halved = branches & (axis == k)
                upper = halved & (share.get() >= 0.5)
                share.set(2 * share.get() - number(upper), where=halved)
                width.set(0.5 * width.get(), where=halved)
                child = child + upper.to(I32)
            entry.set(child, where=branches)
        leaf, lower = -1 - link.get(), number(0, I32)
        spans = [
            replace(span, offsets=(lower, lower, lower + (1 << k), lower + (1 << k)), share=share.get(), window=None)
            for k, (span, share) in enumerate(zip(top.spans, shares, strict=True))
        ]
        return Leaf(leaf, Cell(leaf << len(spans), spans), [width.get() for width in widths])

    def left(self, start: list[Lane], point: list[Lane], singular: Collection[State]) -> Lane:
        """Whether `start` is a whole width of the point's cell away, and so has no weight there; or else the point is
        in the last cell before a `singular` low end, which a segment could leave only by reaching that end."""
        here, there, leaf = self.root.locate(start), self.root.locate(point), self.locate(point)
        gone = here.offset != there.offset
        for axis, a, b, width in zip(self.root.grid.continuous, here.spans, there.spans, leaf.widths, strict=True):
            apart = abs(b.position - a.position)
            if axis.state.wraps:
                apart = select(apart > axis.cells / 2, axis.cells - apart, apart)
            gone = gone | (apart >= width) | (b.position < width if axis.state in singular else False)
        return gone


def at_corners(table: Buffer) -> Fetch:
    """`table` has an entry for each node."""
    return lambda offset, _: [table[Tree.corners[offset]]]


def stencil(cell: Cell) -> list[tuple[Lane, Lane]]:
    """The nodes of the point's simplex, with their weights: what the Kuhn walk makes of a 1 at each in turn."""

    def vertex(position: int) -> tuple[Lane, Lane]:
        visited: list[Lane] = []

        def fetch(offset: Lane, _: int) -> list[Lane]:
            visited.append(offset)
            return [number(len(visited) == position + 1)]

        weight = interpolate(fetch, cell, "simplex")
        return Tree.corners[visited[position]], weight

    return [vertex(position) for position in range(len(cell.spans) + 1)]
