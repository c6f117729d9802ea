"""A convex function held from below by planes."""

import numpy as np

from dpcli.expr.operations import Array

AT_ONCE = 1 << 16
"""Points times planes: few enough for the cache."""


class Planes:
    """`rows` has a row a plane: its slopes, and then its height at 0. Past `most`, those longest unused are dropped."""

    def __init__(self, size: int, most: int) -> None:
        self.most, self.rows = most, np.empty((0, size + 1))
        self.names, self._used = np.empty((2, 0), int)
        self._clock = self._made = 0

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, rows: Array) -> Array:
        """Returns their names, which no other plane ever has."""
        names = self._made + np.arange(len(rows))
        self._made, self._clock = self._made + len(rows), self._clock + 1
        self.rows, self.names = np.concatenate([self.rows, rows]), np.concatenate([self.names, names])
        self._used = np.concatenate([self._used, np.full(len(rows), self._clock)])
        if len(self) > self.most:
            kept = np.sort(np.argsort(self._used, kind="stable")[self.most // 8 - self.most :])
            self.rows, self.names, self._used = self.rows[kept], self.names[kept], self._used[kept]
        return names

    def highest(self, points: Array) -> tuple[Array, Array]:
        """At each row of `points`: the height, and the position of the plane that has it."""
        ones, places = np.ones((len(points), points.shape[1] + 1)), np.empty(len(points), int)
        ones[:, :-1], some, across = points, max(AT_ONCE // len(self), 8), np.ascontiguousarray(self.rows.T)
        for first in range(0, len(points), some):
            places[first : first + some] = (ones[first : first + some] @ across).argmax(axis=1)
        self._used[places] = self._clock
        return np.einsum("pc,pc->p", ones, self.rows[places]), places

    def tangents(self, points: Array) -> tuple[Array, Array]:
        """The height and the slopes at points that lie along the last axis."""
        heights, places = self.highest(points.reshape(-1, points.shape[-1]))
        return heights.reshape(points.shape[:-1]), self.rows[places, :-1].reshape(points.shape)


def through(points: Array, heights: Array, slopes: Array) -> Array:
    """Rows for `Planes`."""
    return np.concatenate([slopes, (heights - np.einsum("pc,pc->p", slopes, points))[:, None]], axis=1)
