"""Which rank backs up which nodes, and which values it must hold to do so.

A rank owns several runs of whole tiles, spread over the grid so that cheap and dear regions even out. It holds the
values within a backup's reach of its runs, which is all of them unless the reach along the first axis can be bounded.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np

from dpcli.bellman.expectation import Product
from dpcli.bellman.quadrature import exact
from dpcli.bellman.segment import STRIDE
from dpcli.expr.graph import Node, variable
from dpcli.expr.interval import bounds
from dpcli.expr.linear import summed, terms
from dpcli.grid.calibration import Calibration
from dpcli.grid.devices import merged
from dpcli.grid.grid import Grid
from dpcli.grid.operator import grid_traits
from dpcli.grid.scheme import Scheme
from dpcli.grid.sizes import tile_size
from dpcli.iterate.operator import Span
from dpcli.model.sampling import is_discrete
from dpcli.records import record
from dpcli.spec.problem import OUTCOME

RUNS_A_RANK = 16
STENCIL_ROWS = 3
"""Beyond where a segment lands: two for a cubic or for the filling of infeasible nodes, and one for rounding."""


def overlaps(first: Iterable[Span], second: Iterable[Span]) -> list[Span]:
    others = list(second)
    return [(max(a, c), min(b, d)) for a, b in first for c, d in others if max(a, c) < min(b, d)]


@record
class Layout:
    size: int
    tile: int
    owned: list[list[Span]]
    """By rank."""
    reach: int
    """In flat indices."""
    wraps: bool

    @cached_property
    def held(self) -> list[list[Span]]:
        shifts = (-self.size, 0, self.size) if self.wraps else (0,)
        windows = [[(a - self.reach + s, b + self.reach + s) for a, b in runs for s in shifts] for runs in self.owned]
        return [merged(overlaps(each, [(0, self.size)])) for each in windows]

    def share(self, spans: list[list[Span]]) -> float:
        """The largest part of the grid that any rank has."""
        return max(sum(end - begin for begin, end in each) for each in spans) / self.size


def lay_out(scheme: Scheme, grid: Grid, ranks: int, threads: int, reach: float) -> Layout:
    size, tile = grid.size, tile_size(grid.size, ranks * threads)
    if not scheme.settings.in_place:  # tiles then have no bearing on the result, so there can be enough for all
        tile = min(tile, -(-size // (16 * RUNS_A_RANK * ranks * threads)) * 16)
    if 2 * reach + size / ranks >= size:
        reach, runs = size, RUNS_A_RANK
    else:
        runs = min(max(size // (16 * ranks * int(reach)), 1), RUNS_A_RANK)
    tiles = -(-size // tile)
    count = min(tiles, runs * ranks)
    owned: list[list[Span]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for begin, end in pairwise(min(tiles * k // count * tile, size) for k in range(count + 1)):
        rank = loads.index(min(loads))
        owned[rank].append((begin, end))
        loads[rank] += end - begin
    return Layout(size, tile, [merged(each) for each in owned], int(reach), grid.axes[0].state.wraps)


def reach_of(scheme: Scheme, grid: Grid, calibration: Calibration) -> float:
    """A proven bound on how far, in flat indices, a backup reads from its node; infinite if there is none."""
    model, axis, motion, legs = scheme.model, grid.axes[0], scheme.segment.motion, calibration.longest
    if scheme.post_decision or grid_traits(scheme, grid).staged or axis.state.kind == "listed" or axis.count < 2:
        return math.inf
    ranges = model.ranges | {STRIDE: (1.0, calibration.strides.get("most", 1.0))}
    if isinstance(scheme.segment.expectation, Product):
        for noise in filter(is_discrete, model.noises):
            outcomes = exact(model, noise)
            ranges[noise.name] = bounds([outcomes.value], ranges | {OUTCOME: (0, outcomes.count - 1)})[0]
    distance, period = 0.0, axis.count * axis.width if axis.state.wraps else math.nan
    for _ in range(legs):  # a state may leave its range on the way, so the ranges grow
        distance += _farthest(motion.moved[0], axis.state.name, ranges, period)
        for name, (low, high) in zip(model.problem.state_names, bounds(motion.next, ranges), strict=True):
            ranges[name] = min(low, ranges[name][0]), max(high, ranges[name][1])
        ranges["step"] = 0.0, ranges["step"][1] + 1
    rows = distance / np.diff(axis.nodes).min()
    return (math.ceil(rows) + STENCIL_ROWS + 1) * (grid.size // axis.count) if rows < axis.count else math.inf


def _farthest(moved: Node, name: str, ranges: Mapping[str, tuple[float, float]], period: float) -> float:
    """The most that `moved` differs from the state `name`, the short way round its `period` (NaN if none)."""
    if moved.is_constant and moved.data != moved.data:  # a missed discrete state, whose value is not used
        return 0.0
    if moved.op == "where":
        return max(_farthest(branch, name, ranges, period) for branch in moved.args[1:])
    if moved.op == "round":
        return _farthest(moved.args[0], name, ranges, period) + 0.5
    wraps = moved.op == "wrap" and all(end.is_constant for end in moved.args[1:])
    if wraps and math.isclose(moved.args[2].data - moved.args[1].data, period):
        return _farthest(moved.args[0], name, ranges, period)
    low, high = bounds([summed(terms(moved - variable(name)))], ranges)[0]
    return max(-low, high)
