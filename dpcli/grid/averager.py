"""Applying the matrices of `post_decision` to a table."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dpcli.bellman.arguments import Ahead
from dpcli.expr.graph import ZERO
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid
from dpcli.grid.post_decision import BAND_ROWS, PostDecision
from dpcli.jit.threads import run_all

PIECE = 1 << 16
"""Entries in one matrix product. It does not depend on the threads, and so neither do the bits."""
MOSTLY_EMPTY = 16

Band = tuple[slice, Any, Any]
"""Some rows of a matrix, their columns and their weights. The columns are a slice or, row by row, indices."""


class Averager:
    """Turns tables over the states into tables over the post-decision states, with NumPy or CuPy as `xp`."""

    def __init__(
        self, axes_after: Sequence[PostDecision], grid: Grid, cubic: bool, xp: Any = np, threads: int | None = 1
    ) -> None:
        self._threads = threads if xp is np and grid.size >= PIECE else 1
        self._axes_after, self._source, self._cubic, self._xp = axes_after, grid, cubic, xp
        axes = list(grid.axes)
        for each in axes_after:
            axes[each.position] = each.axis(grid)
        self.grid = Grid(tuple(axes))
        self._operator = lru_cache(maxsize=400 * len(axes_after))(self._build)

    def _build(self, each: PostDecision, step: int, dtype: Any) -> tuple[list[Band], Any, Array, Array]:
        own, axis = self._source.axes[each.position], self.grid.axes[each.position]
        following, chance, binds, cost, _ = each.landings(axis, step)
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
        mean_cost = (chance * cost).sum(axis=1) / (each.model.discount.data if each.cost is not ZERO else 1)
        return bands, self._xp.asarray(mean_cost.astype(dtype)), following, binds

    def _each(self, table: Any, step: int, along: Any) -> Any:
        shape = list(self._source.shape)
        for each in self._axes_after:
            k = each.position
            cube = table.reshape(math.prod(shape[:k]), shape[k], -1)
            shape[k] = self.grid.shape[k]
            table = self._xp.empty((len(cube), shape[k], cube.shape[2]), table.dtype)
            along(each, cube, table, *self._operator(each, 0 if each.timeless else step, table.dtype))
        return table.ravel()

    def ahead(self, values: Any, margins: Any, step: int, sign: int = 1) -> Ahead:
        """What a backup at `step` reads. With no post-decision state, that is these tables."""
        if not self._axes_after:
            return Ahead(values=values, margins=margins)
        return Ahead(
            values=self._values(values, step, sign), margins=None if margins is None else self._margins(margins, step)
        )

    def _values(self, table: Any, step: int, sign: int) -> Any:
        """`table` holds costs times `sign`, and so does the result."""

        def along(each: PostDecision, cube: Any, out: Any, bands: Any, cost: Any, *_: Any) -> None:
            def product_of(part: slice, rows: slice, columns: Any, band: Any) -> None:
                if not isinstance(columns, slice):
                    count, (begin, end, _) = max(1, 16 * PIECE // (band.size * cube.shape[2])), part.indices(len(cube))
                    for few in (slice(first, min(first + count, end)) for first in range(begin, end, count)):
                        out[few, rows] = self._xp.matmul(band[:, None], cube[few][:, columns])[:, :, 0]
                elif cube.shape[2] == 1:
                    self._xp.matmul(cube[part, columns, 0], band.T, out=out[part, rows, 0])
                else:
                    self._xp.matmul(band, cube[part, columns], out=out[part, rows])
                if each.cost is not ZERO:
                    out[part, rows] += sign * cost[rows, None]

            height = max(1, PIECE // (cube.shape[2] * min(out.shape[1], BAND_ROWS))) if self._xp is np else len(cube)
            parts = [slice(first, first + height) for first in range(0, len(cube), height)]
            run_all([partial(product_of, part, *band) for part in parts for band in bands], self._threads)

        return self._each(table, step, along)

    def _margins(self, table: Any, step: int) -> Any:
        xp = self._xp

        def along(
            each: PostDecision, cube: Any, out: Any, _bands: Any, _cost: Any, following: Array, binds: Array
        ) -> None:
            out[:] = -1
            for outcome in np.flatnonzero(binds.any(axis=0)):
                stencil = self._source.axes[each.position].stencil(following[:, outcome])
                reached = sum(cube[:, xp.asarray(nodes)] * xp.asarray(weights[:, None]) for nodes, weights in stencil)
                xp.maximum(out, xp.where(xp.asarray(binds[:, outcome, None]), reached, -1).astype(out.dtype), out=out)

        return self._each(table, step, along)
