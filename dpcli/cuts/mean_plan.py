"""First planes for every step at once, from the whole horizon as one linear program with the noise at its mean.

Where noise only adds to forms, all that follows it is convex in it too. So by Jensen's inequality this problem's value
lies under the real one at every step, and its prices for the states give a plane under that. Passes alone would need
hundreds of sweeps to agree on such prices over many states and steps. A square counts as 0, which is below it too.
"""

from collections.abc import Sequence

import numpy as np

from dpcli.cuts.highs import Sparse, loaded
from dpcli.cuts.planes import through
from dpcli.cuts.stages import Affine, After, Before
from dpcli.expr.operations import Array

LEAST_WEIGHT = 1e-3
"""Past this discount, HiGHS's tolerance would leave the prices too loose to trust."""


def applies(stages: Sequence[tuple[Before, After]]) -> bool:
    parts = [part for _, after in stages for part in (after.results, *(atom[1] for atom in after.atoms))]
    return all(len(part.slopes) == 1 for part in parts) and not any(np.ptp(after.discounts) for _, after in stages)


class MeanPlan:
    """The columns of a step are those of its own program, and then the atoms that follow the noise."""

    def __init__(self, stages: Sequence[tuple[Before, After]], unit: float) -> None:
        self._unit, self._size, self._scales = unit, stages[0][0].states, stages[0][0].sizes[: stages[0][0].states]
        blocks, costs, leasts, mosts, links, constants = [], [], [], [], [], []
        lows, highs = list[Array](), list[Array]()
        self._posts = [before.post * before.sizes for before, _ in stages]
        self._firsts, first, count, size = [], 0, 0, self._size
        self._weights = np.cumprod([1.0, *(after.discounts[0] for _, after in stages[:-1])])
        for k, (before, after) in enumerate(stages):
            own, atoms, is_last = len(before.sizes), len(after.atoms), k + 1 == len(stages)
            sizes = np.concatenate([before.sizes, np.ones(atoms), self._scales])
            late, rows = np.eye(atoms, len(sizes), own), [np.pad(before.rows, ((0, 0), (0, atoms + size)))]
            inner = np.vstack([np.pad(before.post, ((0, 0), (0, atoms + size))), late])
            most = [before.limits]
            for j, (is_square, parts) in enumerate(after.atoms):
                slopes, offsets = _mean(parts, after, inner)
                sizes[own + j] = np.abs(slopes * sizes).max() or 1
                rows.append((0 if is_square else slopes) - late[j, None])
                most.append(np.zeros(1) if is_square else -offsets)
            slopes, offsets = _mean(after.results, after, inner)
            cost = (np.append(before.cost.slopes[0, 0], np.zeros(atoms + size)) + slopes[0]) * sizes
            least = np.where(np.arange(sum(map(len, most))) < before.balances, np.concatenate(most), -np.inf)
            if not is_last:
                rows.append(np.eye(size, len(sizes), own + atoms) - slopes[1:])
                most.append(offsets[1:])
                least = np.append(least, offsets[1:])
            block = np.vstack(rows) * sizes
            norms = np.abs(block).max(axis=1, initial=1e-300)
            norms[norms <= 1e-300] = 1
            row, place = np.nonzero(block)
            blocks.append((count + row, first + place, block[row, place] / norms[row]))
            count += len(block)
            links.append((np.arange(count - size, count), norms[len(norms) - size :]))
            leasts.append(least / norms)
            mosts.append(np.concatenate(most) / norms)
            costs.append(self._weights[k] * cost[:-size])
            constants.append(self._weights[k] * (before.cost.constants[0, 0] + offsets[0]))
            for ends, stated, free in ((lows, before.low, -np.inf), (highs, before.high, np.inf)):
                ends.append(np.concatenate([np.full(size, free), stated[size:], np.full(atoms, free)]) / sizes[:-size])
            self._firsts.append(first)
            first += own + atoms
        self._cost, self._constants, self._links = np.concatenate(costs), np.array(constants), links[:-1]
        matrix = Sparse(*map(np.concatenate, zip(*blocks, strict=True)))
        low, high, least, greatest = map(np.concatenate, (lows, highs, leasts, mosts))
        self._highs = loaded(self._cost / unit, low, high, matrix, least, greatest)

    def along(self, start: Array) -> list[tuple[Array, Array]]:
        """On the best plan from `start`, if HiGHS finds one: each post-decision state, and the next step's plane."""
        scaled = start / self._scales
        self._highs.changeColsBounds(self._size, np.arange(self._size, dtype=np.int32), scaled, scaled)
        self._highs.run()
        if self._highs.getModelStatus().name != "kOptimal":
            return []
        found = self._highs.getSolution()
        columns, duals = np.array(found.col_value), np.array(found.row_dual)
        to_go = (np.add.reduceat(self._cost * columns, self._firsts) + self._constants)[::-1].cumsum()[::-1]
        steps = []
        for k in range(int((self._weights[1:] > LEAST_WEIGHT).cumprod().sum())):
            (rows, norms), post, (first, following) = self._links[k], self._posts[k], self._firsts[k : k + 2]
            state = columns[None, following : following + self._size] * self._scales
            plane = through(state, to_go[k + 1, None], self._unit * duals[None, rows] / norms) / self._weights[k + 1]
            steps.append((post @ columns[first : first + post.shape[1]], plane))
        return steps


def _mean(parts: Affine, after: After, inner: Array) -> tuple[Array, Array]:
    constants = parts.constants
    return parts.slopes[0] @ inner, after.chances @ constants if len(constants) > 1 else constants[0]
