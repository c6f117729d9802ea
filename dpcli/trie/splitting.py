"""Which cells to split. A rule gives each cell a score along each axis.

- `value`: how far the value departs from a constant, times the cell's volume.
- `nonlinearity`: how far it departs from a plane, times the volume. That is its second difference along the axis, plus
  the spread of its rise over the cell's parallel edges.
- `policy`: how far the actions depart from a plane, as they do most where they switch. That alone would never make the
  values right, so a quarter of the score is `nonlinearity`.
- `influence`: I times s. With P the slope of the backup, I = sum of (P')^k w is the slope in each node's cost of the
  values at the starts and on the switching boundaries, weighted by w. The variance s^2 = e + b P s^2 is that of the
  return which interpolation adds, where e is the variance of the value over the simplex that a segment ends in and b
  the segment's discount.
- `auto`: the influence times the departure from a plane, which is the cell's share in the error at the starts.

Where a cell lies near the boundary of the feasible set, the departure of the margin counts as that of the value does.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dpcli.bellman.action_values import is_continuous
from dpcli.bellman.arguments import Ahead
from dpcli.expr.operations import Array
from dpcli.grid.lookup import SWITCH
from dpcli.trie.solution import TrieSolution
from dpcli.trie.sparse import Sparse
from dpcli.trie.trie import Trie

MARKED = 0.7
"""A round splits the best cells that hold this share of the total score."""
LEAST_GROWTH, MOST_GROWTH = 1.2, 1.6
ELSEWHERE = 0.1
"""The weight of all states together against that of the starts: a better route may lie where the policy never goes."""
MOST_TERMS = 1000


class Scores:
    """Each rule returns a row for each continuous axis and a column for each cell."""

    def __init__(self, solution: TrieSolution, bounded: Array) -> None:
        """`bounded` are the feasible nodes whose totals do not grow for ever."""
        self._solution, self._trie = solution, solution.trie
        self._volume = self._trie.widths.prod(axis=0)
        self._bounded, table = bounded, self._solution.table
        self._usable = self._bounded[self._trie.corners].any(axis=1)
        self._endless, self._table = self._solution.feasible & ~self._bounded, table
        if self._endless.any() and self._bounded.any():  # values that grow for ever would draw every split to their rim
            self._table = np.minimum(table, 4 * np.median(np.abs(table[self._bounded])))

    def value(self) -> Array:
        return self._volume * (self._rise(self._table) * self._usable + self._boundary)

    def nonlinearity(self) -> Array:
        return self._volume * self._departure

    def policy(self) -> Array:
        departure = np.zeros_like(self._trie.widths)
        for actions, smooth in self._actions:
            departure += self._bend(actions) if smooth else self._rise(actions, np.sign)
        return 3 * _shares(self._volume * departure * self._usable) + _shares(self.nonlinearity())

    def influence(self) -> Array:
        nodes, weights = self._chain
        reach, entries, size = weights.sum(axis=1, keepdims=True), self._table[nodes], self._trie.size
        mean = (weights * entries).sum(axis=1, keepdims=True) / np.maximum(reach, 1e-300)
        discounted = reach.sum(axis=0) * weights
        added = (discounted * (entries - mean) ** 2).sum(axis=(0, 1))
        deviation = np.sqrt(np.abs(_series(Sparse(np.arange(size), nodes, discounted, size), added)))
        along = self._departure / np.maximum(self._departure.max(axis=0), 1e-300)
        return (self._influence * deviation)[self._trie.corners].mean(axis=1) * along

    def auto(self) -> Array:
        return self._influence[self._trie.corners].mean(axis=1) * self._departure

    def _rise(self, table: Array, measure: Callable[[Array], Array] = np.asarray) -> Array:
        edges = (self._trie.ends(table, k) for k in range(self._trie.dimensions))
        return np.array([np.abs(measure(upper - lower)).mean(axis=1) for lower, upper in edges])

    def _bend(self, table: Array) -> Array:
        trie, rows = self._trie, []
        for k, position in enumerate(trie.continuous):
            axis, line = trie.root.axes[position], []
            for across in (-1 + 1e-6, 1e-6, 1 - 1e-6, 2 - 1e-6):
                places = trie.low + 0.5 * trie.extent
                places[position] = trie.low[position] + across * trie.extent[position]
                states, low, high = trie.states_at(places), axis.state.low, axis.state.high
                if axis.state.wraps:
                    states[position] = low + (states[position] - low) % (high - low)
                inside = (states[position] >= low) & (states[position] <= high)
                line.append(np.where(inside, self._solution.cells.read(table, states)[0], np.nan))
            second = np.abs(np.diff(line, 2, axis=0))
            lower, upper = trie.ends(table, k)
            twist = (upper - lower).std(axis=1)
            # Splitting along any axis halves a twist, so it counts for a little more along the cell's longer sides.
            rows.append(
                np.nan_to_num(np.fmax(*second)) + 2 * twist * (trie.widths[k] / trie.widths.max(axis=0)) ** 0.25
            )
        return np.array(rows)

    @cached_property
    def _departure(self) -> Array:
        return self._bend(self._table) * self._usable + self._boundary

    @cached_property
    def _boundary(self) -> Array | float:
        solution = self._solution
        if solution.feasible.all():
            return 0.0
        margins = solution.node_margins[self._trie.corners]
        near = (np.abs(margins).min(axis=1) <= np.ptp(margins, axis=1)) | ~solution.feasible.any()
        scale = np.abs(solution.table[solution.feasible]).mean() if solution.feasible.any() else 0
        return (scale or 1) * near * (self._bend(solution.node_margins) + 0.25 * self._rise(solution.node_margins))

    @cached_property
    def _actions(self) -> list[tuple[Array, bool]]:
        """Each action at the nodes as a share of the range that it covers, and whether it is continuous."""
        model = self._solution.model
        return [
            (row / (np.ptp(row) or 1), is_continuous(model, action))
            for row, action in zip(self._solution.policy, model.problem.actions, strict=True)
        ]

    @cached_property
    def _chain(self) -> tuple[Array, Array]:
        nodes, weights = self._solution.cells.chain(Ahead(values=self._table), self._solution.policy)
        weights[..., self._endless] = 0
        return nodes, weights

    @cached_property
    def _influence(self) -> Array:
        solution, corners = self._solution, self._trie.corners
        backward = Sparse(self._chain[0], np.arange(solution.size), self._chain[1], solution.size)

        def spread(weights: Array) -> Array:
            """From cells to their corners."""
            return np.bincount(corners.ravel(), np.repeat(_shares(weights), corners.shape[1]), solution.size)

        starts = solution.cells.holding(solution.model.problem.starts.T)
        sources = spread(np.bincount(starts, minlength=len(corners))) + ELSEWHERE * spread(self._volume * self._usable)
        influence = _series(backward, sources)
        switches = np.zeros(len(corners), bool)
        for actions, _ in self._actions:
            switches |= np.ptp(actions[corners], axis=1) > SWITCH
        # A boundary matters as much as paths meet it, and both of its sides decide where it lies.
        return influence + 0.5 * _series(backward, spread(switches * influence[corners].mean(axis=1)))


def _shares(weights: Array) -> Array:
    return weights / (weights.sum() or 1)


def _series(matrix: Sparse, first: Array) -> Array:
    """first + M first + M^2 first + ..., until the terms are small."""
    total, term = first.copy(), first
    for count in range(MOST_TERMS):
        if count % 8 == 0 and term.sum() <= 1e-2 * first.sum():
            break
        term = matrix @ term
        total += term
    return total


def refined(solution: TrieSolution, bounded: Array, rule: str, cap: int) -> Trie | None:
    """The next trie, with at most `cap` nodes, or None if there is no room for it."""
    trie = solution.trie
    scores = _shares(np.nan_to_num(getattr(Scores(solution, bounded), rule)(), posinf=0))
    # Where the rule sees nothing, the widest cells come first.
    scores = (scores + 1e-6 * _shares(trie.widths * trie.widths.prod(axis=0))) * (trie.extent[trie.continuous] > 1)
    best = scores.max(axis=0)
    cells = np.argsort(-best, kind="stable")[: np.count_nonzero(best)]
    axes = scores.argmax(axis=0)[cells]
    if not len(cells):
        return None
    sizes = trie.sizes_after(cells, axes)
    marked = sizes[min(np.searchsorted(best[cells].cumsum(), MARKED * best.sum()), len(cells) - 1)]
    wanted = np.clip(marked, LEAST_GROWTH * trie.size + (1 << trie.dimensions), MOST_GROWTH * trie.size + 8)
    count = np.searchsorted(sizes, cap if 1.1 * wanted > cap else wanted, "right")
    return trie.split(cells[:count], axes[:count]) if count and sizes[count - 1] > trie.size else None
