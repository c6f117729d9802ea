"""Grids that close in on the feasible set, in the last steps before a narrow `final`.

A table sees no feasible set that is thinner than a cell. So after a step is backed up, its margins show the box that
holds every node which is feasible or within a cell of being so. While that box is far narrower than the grid, the step
is backed up again on as many nodes inside it. Going back in time the set widens, until the whole grid is fine enough.
"""

from typing import Any

import numpy as np

from dpcli.bellman.arguments import Effort, Sweep
from dpcli.bellman.segment import MOST_OVERSTEP
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid
from dpcli.grid.operator import GridOperator
from dpcli.iterate.method import Checkpoint
from dpcli.iterate.operator import Change, Move

MOST_ZOOMS = 4
NARROW = 0.4
"""The share of an axis below which a box is worth a grid of its own."""


class Zooming(GridOperator):
    boxes: Array

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ranges = self.model.problem.ranges
        self.boxes = np.tile(self._ranges, (len(self.values), 1, 1))
        self._is_whole = True
        """Whether the kernel was last given the whole grid, to read and to write."""

    def improve(self, move: Move, effort: Effort, sweep: Sweep) -> Change:
        ahead, real = self.boxes[move.read], self.scheme.settings.real
        near_the_end = move.read == len(self.policy) or (ahead != self._ranges).any()
        if self._is_whole and not near_the_end:
            return super().improve(move, effort, sweep)
        self._is_whole, box = not near_the_end, self._ranges
        if near_the_end:
            self.abandon_sweep()
            effort = effort.changed(keep=False)
        self.kernel.bind(self.scheme.table.arguments(self.grid.within(ahead), real))
        for _ in range(MOST_ZOOMS + 1):
            self.boxes[move.write], grid = box, self.grid.within(box)
            self.kernel.bind(self.scheme.nodes.arguments(grid, real))
            change = super().improve(move, effort, sweep)
            if not near_the_end or ((narrower := self._narrowed(grid, move.write)) == box).all():
                break
            box = narrower
        return change

    def _narrowed(self, grid: Grid, layer: int) -> Array:
        margins = self.host(self.margins[layer]).reshape(grid.shape)
        rise = np.zeros_like(margins)
        for k in (k for k, axis in enumerate(grid.axes) if axis.points):
            beside = [margins.take(np.arange(grid.shape[k]) + shift, k, mode="clip") for shift in (-1, 1)]
            rise += np.maximum(*(np.where(each < 1, each - margins, 0) for each in beside)).clip(0)
        near, box = (margins <= self.slack) | (margins < rise.clip(max=MOST_OVERSTEP)), []
        for k, axis in enumerate(grid.axes):
            held = np.flatnonzero(near.any(axis=tuple(j for j in range(near.ndim) if j != k)))
            ends = axis.state.low, axis.state.high
            if axis.is_even and len(held):
                low, high = axis.nodes[[max(held[0] - 1, 0), min(held[-1] + 1, axis.cells)]]
                resolved = (high - low) / axis.cells > 100 * self.traits.epsilon * np.abs(self._ranges[:, k]).max()
                ends = (low, high) if resolved and high - low < NARROW * (ends[1] - ends[0]) else ends
            box.append(ends)
        return np.array(box).T

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"boxes": self.xp.asarray(self.boxes)}

    def restore(self, checkpoint: Checkpoint) -> None:
        super().restore(checkpoint)
        self.boxes[:], self._is_whole = checkpoint.arrays.get("boxes", self.boxes), False
