"""The table of a post-decision stage that is a matrix along one axis, by matrix products."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np

from dpcli.bellman.arguments import Ahead
from dpcli.expr.graph import ZERO
from dpcli.expr.operations import Array
from dpcli.grid.devices import Cpu
from dpcli.grid.grid import Grid
from dpcli.grid.post_decision import BAND_ROWS, PostDecision
from dpcli.jit.threads import run_all

PIECE = 1 << 16
"""Entries in one matrix product. It does not depend on the threads, and so neither do the bits."""
MOSTLY_EMPTY = 16

Band = tuple[slice, Any, Any]
"""Some rows of a matrix, their columns and their weights. The columns are a slice or, row by row, indices."""


class StageMatrix:
    """From a table on the grid `before` to one on `after`."""

    def __init__(self, stage: PostDecision, before: Grid, after: Grid, cubic: bool, device: Cpu) -> None:
        self._stage, self._cubic, self._xp, k = stage, cubic, device.xp, stage.positions[0]
        self._threads = device.threads if device.xp is np and before.size >= PIECE else 1
        self._own, self._axis, self._outer = before.axes[k], after.axes[k], math.prod(before.shape[:k])
        self._operator = lru_cache(maxsize=400)(self._build)
        inner = math.prod(before.shape[k + 1 :])
        height = max(1, PIECE // (inner * min(self._axis.count, BAND_ROWS))) if device.xp is np else self._outer
        self._parts = [slice(first, first + height) for first in range(0, self._outer, height)]

    def _build(self, step: int, dtype: Any) -> tuple[list[Band], Any, Array, Array]:
        own, axis, stage = self._own, self._axis, self._stage
        following, chance, binds, cost, _ = stage.landings(axis, step)
        chance = chance / chance.sum(axis=1, keepdims=True)
        columns, weights = (
            np.concatenate(part, axis=1) for part in zip(*own.stencil(following, self._cubic), strict=True)
        )
        weights, bands = weights * np.tile(chance, weights.shape[1] // chance.shape[1]), list[Band]()
        for first in range(0, axis.count, BAND_ROWS):  # dense bands keep the work in BLAS
            rows = slice(first, first + BAND_ROWS)
            low, width, height = columns[rows].min(), np.ptp(columns[rows]) + 1, len(columns[rows])
            # Mostly empty bands would grow as the square of the nodes.
            if width > MOSTLY_EMPTY * (height + columns.shape[1]):
                bands.append((rows, self._xp.asarray(columns[rows]), self._xp.asarray(weights[rows].astype(dtype))))
                continue
            places = np.arange(height)[:, None] * width + columns[rows] - low
            band = np.bincount(places.ravel(), weights[rows].ravel(), height * width).reshape(height, width)
            bands.append((rows, slice(low, low + width), self._xp.asarray(band.astype(dtype))))
        mean_cost = (chance * cost).sum(axis=1) * stage.cost_weight
        return bands, self._xp.asarray(mean_cost.astype(dtype)), following, binds

    def __call__(self, ahead: Ahead, step: int, sign: int, blank: Callable[[str], Any]) -> Ahead:
        """The values are costs times `sign`, and so are those of the result, for which `blank` gives the arrays."""
        bands, cost, following, binds = self._operator(
            int(self._stage.alike[step % len(self._stage.alike)]), ahead.values.dtype
        )
        values, margins = blank("values"), None if ahead.margins is None else blank("margins")
        self._values(*self._cubes(ahead.values, values), bands, None if self._stage.cost is ZERO else sign * cost)
        if margins is not None:
            self._margins(*self._cubes(ahead.margins, margins), following, binds)
        return Ahead(values=values, margins=margins)

    def _cubes(self, table: Any, out: Any) -> tuple[Any, Any]:
        """Each with the stage's axis in the middle of three."""
        return table.reshape(self._outer, self._own.count, -1), out.reshape(self._outer, self._axis.count, -1)

    def _values(self, cube: Any, out: Any, bands: list[Band], cost: Any) -> None:
        def product_of(part: slice, rows: slice, columns: Any, band: Any) -> None:
            if not isinstance(columns, slice):
                count, (begin, end, _) = max(1, 16 * PIECE // (band.size * cube.shape[2])), part.indices(len(cube))
                for few in (slice(first, min(first + count, end)) for first in range(begin, end, count)):
                    out[few, rows] = self._xp.matmul(band[:, None], cube[few][:, columns])[:, :, 0]
            elif cube.shape[2] == 1:
                self._xp.matmul(cube[part, columns, 0], band.T, out=out[part, rows, 0])
            else:
                self._xp.matmul(band, cube[part, columns], out=out[part, rows])
            if cost is not None:
                out[part, rows] += cost[rows, None]

        if self._threads == 1:
            for part, band in product(self._parts, bands):
                product_of(part, *band)
        else:
            run_all([partial(product_of, part, *band) for part in self._parts for band in bands], self._threads)

    def _margins(self, cube: Any, out: Any, following: Array, binds: Array) -> None:
        xp = self._xp
        if (cube == cube[:, :1]).all():  # as where the noise is a price, which forbids nothing
            out[:] = cube[:, :1]
            return
        out[:] = -1
        for outcome in np.flatnonzero(binds.any(axis=0)):
            stencil = self._own.stencil(following[:, outcome])
            reached = sum(cube[:, xp.asarray(nodes)] * xp.asarray(weights[:, None]) for nodes, weights in stencil)
            xp.maximum(out, xp.where(xp.asarray(binds[:, outcome, None]), reached, -1).astype(out.dtype), out=out)
