"""One stage's linear program in HiGHS, which keeps its basis from one state to the next.

The states are columns fixed by their bounds, so that their reduced costs are the value's slopes. A last column lies
above the cuts. HiGHS holds only the cuts, and the tangents of squares, that were tight of late; one that a solution
breaks is added, and the program is solved again. Columns, rows and costs are scaled to about 1.
"""

from typing import Any

import numpy as np

from dpcli.cuts.highs import TOLERANCE, add_rows, is_solved, loaded, sparse
from dpcli.cuts.planes import Planes
from dpcli.cuts.stages import Before
from dpcli.expr.operations import Array
from dpcli.model.diagnosis import NotANumber
from dpcli.records import record

NEAR = 1e-8
"""A state within this share of the ranges from a feasible one counts as feasible."""
SPARE_ROWS, MOST_ROUNDS, BATCH = 80, 60, 32


@record
class Solved:
    """One row a state. An infeasible one is solved at the nearest feasible state, if there is any."""

    states: Array
    values: Array
    slopes: Array
    actions: Array
    posts: Array
    distances: Array
    """To that state, as a sum of shares of the ranges: 0 where it is feasible, and infinite where none is."""
    normals: Array
    """The slopes of that distance."""


def _normalised(rows: Array, limits: Array) -> tuple[Array, Array]:
    sizes = np.abs(rows).max(axis=1)
    sizes[sizes == 0] = 1
    return rows / sizes[:, None], limits / sizes


class Program:
    """`cuts` lie under the cost that follows the post-decision state, and `unit` is a typical cost."""

    def __init__(self, before: Before, cuts: Planes, unit: float) -> None:
        self._before, self._cuts, self._unit, self.solves = before, cuts, unit, 0
        self._states, self._own = np.arange(before.states, dtype=np.int32), len(before.sizes)
        long = np.flatnonzero(np.count_nonzero(before.post, axis=1) > 1)  # these get columns, to keep the cuts sparse
        self._sizes = np.concatenate([before.sizes, (np.abs(before.post[long]) * before.sizes).max(axis=1), [unit]])
        self._post = self._widened(before.post)
        ties = self._post[long]
        self._post[long] = np.diag(self._sizes)[self._own : -1]
        rows, most = _normalised(
            np.vstack([ties - self._post[long], self._widened(before.rows)]),
            np.append(np.zeros(len(long)), before.limits),
        )
        least = np.where(np.arange(len(most)) < len(long) + before.balances, most, -np.inf)
        free = np.full(len(long) + 1, np.inf)
        self._bounds = np.append(before.low, -free) / self._sizes, np.append(before.high, free) / self._sizes
        self._cost, self._roots = self._widened(before.cost.slopes[0])[0], self._widened(before.roots.slopes[0])
        self._cost[-1], self._fixed = unit, (rows, least, most)
        self._highs = loaded(self._cost / unit, *self._bounds, sparse(rows), least, most)
        self._first, self._nearest = len(rows), None
        self._rows, self._limits = np.empty((0, len(self._sizes))), np.empty(0)
        self._names, self._tight = np.empty((2, 0), int)
        """Of the rows that come and go: each cut's name, or -1, and the count of solves when it was last tight."""

    def _widened(self, rows: Array) -> Array:
        """Over all the scaled columns."""
        wide = np.zeros((len(rows), len(self._sizes)))
        wide[:, : self._own] = rows * self._sizes[: self._own]
        return wide

    def _hold(self, rows: Array, limits: Array, names: Array, until: int = 0) -> tuple[Array, Array]:
        rows, limits = _normalised(rows, limits)
        add_rows(self._highs, sparse(rows), np.full(len(rows), -np.inf), limits)
        self._rows, self._limits = np.concatenate([self._rows, rows]), np.concatenate([self._limits, limits])
        self._names = np.concatenate([self._names, names])
        self._tight = np.concatenate([self._tight, np.full(len(rows), until or self.solves)])
        return rows, limits

    def hold_cuts(self, planes: Array, names: Array) -> None:
        rows = planes[:, :-1] @ self._post
        rows[:, -1] = -self._unit
        self._hold(rows, -planes[:, -1], names)

    def hold_walls(self, planes: Array) -> None:
        """These planes must be at most 0 at the post-decision state, from now on."""
        rows, most = self._hold(planes[:, :-1] @ self._post, -planes[:, -1], np.full(len(planes), -1), 2**62)
        added = rows, np.full(len(rows), -np.inf), most
        self._fixed = tuple(np.concatenate(pair) for pair in zip(self._fixed, added, strict=True))  # type: ignore[assignment]
        self._nearest = None

    def _shed(self, since: int) -> None:
        """Drop the rows that have long been slack, but none that was tight after `since` solves."""
        idle = np.flatnonzero(self._tight < since)
        if len(idle) > SPARE_ROWS * 5 // 4:
            dropped = np.sort(idle[np.argsort(self._tight[idle], kind="stable")[:-SPARE_ROWS]])
            self._highs.deleteRows(len(dropped), (self._first + dropped).astype(np.int32))
            kept = np.delete(np.arange(len(self._tight)), dropped)
            self._rows, self._limits = self._rows[kept], self._limits[kept]
            self._names, self._tight = self._names[kept], self._tight[kept]

    def solve(self, states: Array, precision: float) -> Solved:
        """No cut or square that is left out would raise a value by more than `precision`."""
        before, count, size = self._before, len(states), self._before.states
        scaled, sizes = states / self._sizes[:size], self._sizes
        columns, (duals, normals), distances = (
            np.zeros((count, len(sizes))),
            np.zeros((2, count, size)),
            np.zeros(count),
        )
        if not (self._names >= 0).any():
            self.hold_cuts(self._cuts.rows[-1:], self._cuts.names[-1:])
        order = np.argsort(scaled.sum(axis=1), kind="stable")  # neighbours need few pivots
        for first in range(0, count, BATCH):
            waiting = batch = order[first : first + BATCH]
            for _ in range(MOST_ROUNDS):
                began = self.solves
                for k in waiting.tolist():
                    if not self._solve_at(scaled[k], scaled[k], columns[k], duals[k]):
                        distances[k] = self._solve_nearby(scaled[k], columns[k], duals[k], normals[k])
                waiting = waiting[np.isfinite(distances[waiting])]
                self._undo_drift(waiting, columns, duals)
                tight = (columns[waiting] @ self._rows.T > self._limits - 1e-7).any(axis=0)
                self._tight[tight] = np.maximum(self._tight[tight], self.solves)
                if not len(waiting := waiting[self._tighten(columns[waiting], precision)]):
                    break
            if np.isfinite(distances[batch]).all():
                self._shed(began)
        chosen = slice(size, size + before.actions)
        return Solved(
            columns[:, :size] * sizes[:size],
            columns @ self._cost + before.cost.constants[0, 0],
            duals * (self._unit / sizes[:size]),
            (columns[:, chosen] * sizes[chosen]).clip(before.low[chosen], before.high[chosen]),
            columns @ self._post.T,
            np.where(distances > NEAR, distances, 0),
            normals / sizes[:size],
        )

    def _solve_at(self, low: Array, high: Array, columns: Array, duals: Array) -> bool:
        highs, self.solves = self._highs, self.solves + 1
        highs.changeColsBounds(len(low), self._states, low, high)
        if not is_solved(highs):
            return False
        found = highs.getSolution()
        columns[:], duals[:] = found.col_value, found.col_dual[: len(low)]
        return True

    def _undo_drift(self, solved: Array, columns: Array, duals: Array) -> None:
        """Updates of a factored basis can leave a row off by more than the tolerance. Setting it factors it anew."""
        rows, least, most = self._fixed
        found = columns[solved] @ rows.T
        for k in solved[((found > most + TOLERANCE) | (found < least - TOLERANCE)).any(axis=1)]:
            state = columns[k, : len(self._states)].copy()
            self._solve_at(state, state, columns[k], duals[k])
            self._highs.setBasis(self._highs.getBasis())
            self._solve_at(state, state, columns[k], duals[k])

    def _solve_nearby(self, state: Array, columns: Array, duals: Array, normal: Array) -> float:
        size, (rows, least, most) = len(state), self._fixed
        if self._nearest is None:  # further columns move each state up or down, at a cost of 1
            moves = np.hstack([rows, rows[:, :size], -rows[:, :size]])
            cost = np.append(np.zeros(rows.shape[1]), np.ones(2 * size))
            low, high = (
                np.append(own, np.full(2 * size, end)) for own, end in zip(self._bounds, (0, np.inf), strict=True)
            )
            self._nearest = loaded(cost, low, high, sparse(moves), least, most)
        highs: Any = self._nearest
        highs.changeColsBounds(size, self._states, state, state)
        if not is_solved(highs):
            return np.inf
        found = highs.getSolution()
        normal[:], (up, down) = found.col_dual[:size], np.reshape(found.col_value[-2 * size :], (2, size))
        for room in (0, TOLERANCE, NEAR, 100 * NEAR):
            if self._solve_at(state + up - down - room, state + up - down + room, columns, duals):
                return float((up + down).sum())
        raise NotANumber("HiGHS found a step both feasible and infeasible; give the problem narrower ranges")

    def _tighten(self, columns: Array, precision: float) -> Array:
        """Add what these solutions break, and tell which of them broke any."""
        heights, places = self._cuts.highest(columns @ self._post.T)
        broken = heights - columns[:, -1] * self._unit > precision
        if broken.any():
            held = set(self._names.tolist())
            broken &= [name not in held for name in self._cuts.names[places].tolist()]
            if new := sorted(set(places[broken].tolist())):
                self.hold_cuts(self._cuts.rows[new], self._cuts.names[new])
        if len(squares := self._before.squares):
            offsets, sizes = self._before.roots.constants[0], self._sizes[squares]
            roots = columns @ self._roots.T + offsets
            short = roots**2 / sizes - columns[:, squares]
            prices = np.where(self._cost[squares] > 0, self._cost[squares], np.abs(self._cost).max())
            point, k = np.nonzero(
                (short * prices > precision / len(squares)) & (short > 8 * TOLERANCE * (1 + np.abs(roots) / sizes**0.5))
            )
            if len(k):
                at = roots[point, k]
                rows = 2 * at[:, None] * self._roots[k]
                rows[np.arange(len(k)), squares[k]] = -sizes[k]
                self._hold(rows, at * (at - 2 * offsets[k]), np.full(len(k), -1))
                broken[point] = True
        return broken
