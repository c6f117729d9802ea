"""The nearest of some scattered states, by a kernel, since a policy asks at every step of every rollout.

Halving at medians sorts the states into about sqrt(N) buckets. One state of each gives a first bound, and only the
buckets whose boxes lie within the bound are searched. Of two states at one distance, the earlier is the nearer.
"""

import math
from functools import lru_cache, partial

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Long, Reals
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, clamp, fma, maximum, number, select
from dpcli.jit.memory import Block, Buffer
from dpcli.jit.threads import run_shared

FARTHEST = 1e100
FEW_QUERIES = 64
"""This many are answered before another thread would wake."""


class Buckets(Arguments):
    """`count` buckets of `size` members. A member is a point and its position; a box, a centre and half its sides."""

    members: Reals = Reals()
    boxes: Reals = Reals()
    count: Long = Long()
    size: Long = Long()


class Queries(Arguments):
    """`found` has `ranks` rows of distances, then as many of positions."""

    points: Reals = Reals()
    found: Reals = Reals()
    count: Long = Long()
    ranks: Long = Long()


class Neighbours:
    """States are rows. Distance is in `units`, and an axis that `wraps` is a circle of one unit."""

    def __init__(self, states: Array, units: Array, wraps: Array) -> None:
        self.units, self.size = units, len(states)
        points = states / units
        points -= np.floor(points) * wraps
        rows = _buckets(points)
        low, high = points[rows].min(axis=1), points[rows].max(axis=1)
        self._kernel, self._shape = _compiled(tuple(wraps.tolist())).copy(), (0, 0)
        members = np.dstack([points[rows], rows])
        boxes = np.hstack([(low + high) / 2, (high - low) / 2 + 1e-12 * (abs(low) + abs(high))])
        self._kernel.bind(Buckets(members=members, boxes=boxes, count=len(rows), size=rows.shape[1]))

    def __call__(self, states: Array, count: int = 1) -> tuple[Array, Array]:
        """Distances and positions, (states, count), nearest first; fewer if there are not that many."""
        ranks, asked = shape = min(count, self.size), len(states)
        if shape != self._shape:
            self._shape, self._points, self._found = shape, np.empty((len(self.units), asked)), np.empty((2, *shape))
            self._kernel.bind(Queries(points=self._points, found=self._found, count=asked, ranks=ranks))
        np.divide(states, self.units, out=self._points.T)
        if asked <= FEW_QUERIES:
            self._kernel.run(0, asked)
        else:
            run_shared(self._kernel, asked, 1)
        return self._found[0].T.copy(), self._found[1].T.astype(np.intp)


def _buckets(points: Array) -> Array:
    """Positions in `points`, one row a bucket. A few stand twice, so that the rows are of one length."""
    halvings = int(math.log2(len(points)) / 2 + 0.5)
    size = -(-len(points) >> halvings)
    rows = (np.arange(size << halvings) % len(points))[None]
    for _ in range(halvings):
        widest = np.ptp(points[rows], axis=1).argmax(axis=1)
        order = np.argpartition(points[rows, widest[:, None]], rows.shape[1] // 2, axis=1)
        rows = np.take_along_axis(rows, order, axis=1).reshape(2 * len(rows), -1)
    return rows


@lru_cache(maxsize=4)
def _compiled(wraps: tuple[bool, ...]) -> Kernel:
    return Kernel(partial(_search, wraps), (Buckets, Queries))


def _search(wraps: tuple[bool, ...], block: Block) -> None:
    n, plane = len(wraps), Queries.count
    buckets, size, ranks = Buckets.count, Buckets.size, Queries.ranks
    point = [Queries.points.shifted(plane * k).load(block) for k in range(n)]
    point = [select(x == x, clamp(x, -FARTHEST, FARTHEST), 0) for x in point]
    least, nearest, last, last_row = Variable(0), Variable(0), Variable(-1), Variable(-1)

    def squared_distance(centre: Buffer, is_box: bool = False) -> Lane:
        total = number(0)
        for k, x in enumerate(point):
            away = x - centre[k]
            away = away - maths.rint(away) if wraps[k] else away
            away = maximum(abs(away) - centre[n + k], 0) if is_box else away
            total = fma(away, away, total)
        return total

    def consider(position: Lane) -> None:
        member = Buckets.members.shifted(position * (n + 1))
        distance, row = squared_distance(member), member[n]
        with branch(distance <= least.get()):
            nearer = (distance < least.get()) | ((distance == least.get()) & (row < nearest.get()))
            unused = (distance > last.get()) | ((distance == last.get()) & (row > last_row.get()))
            least.set(distance, where=nearer & unused)
            nearest.set(row, where=nearer & unused)

    with loop(ranks) as rank:
        least.set(math.inf)
        with loop(buckets) as bucket:
            consider(bucket * size)
        with loop(buckets) as bucket:
            box = Buckets.boxes.shifted(bucket * (2 * n))
            with branch(block.active & (squared_distance(box, True) <= least.get() * (1 + 1e-12))), loop(size) as i:
                consider(bucket * size + i)
        last.set(least.get())
        last_row.set(nearest.get())
        Queries.found.shifted(plane * rank).store(block, maths.sqrt(least.get()))
        Queries.found.shifted(plane * (ranks + rank)).store(block, nearest.get())
