"""Iterating the tables of one kd-trie to their fixed point, by modified policy iteration.

A search is one synchronous backup of every node, and changes the values by d. With its policy fixed the backup is
affine, with a sparse matrix P as its slope, so k more sweeps add P d + ... + P^k d and need no dynamics.

Where actions can be forbidden, searches first move the margins until their signs settle. An infeasible node beside
feasible ones is a ghost: interpolation reads it, and it holds their mean plus a surcharge that is soon frozen too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dpcli.bellman.search import Effort
from dpcli.expr.operations import Array
from dpcli.grid.operator import Change
from dpcli.grid.settings import discount_bound, scan_points
from dpcli.grid.sweep import SETTLING_SWEEPS
from dpcli.iterate.convergence import ROUGH, Convergence, Standard
from dpcli.iterate.error_estimate import watched_states
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.trie.kernels import chain
from dpcli.trie.solution import TrieSolution
from dpcli.trie.sparse import Sparse

MOST_EVALUATIONS, REDUCTION = 200, 0.03
MOST_SETTLING_SEARCHES = 300
PATIENCE = 4000
"""The sweeps before a steady drift counts as unbounded."""


@dataclass
class Progress:
    """Plain data, so that a checkpoint can hold it."""

    searches: int = 0
    sweeps: int = 0
    settled_at: int | None = None
    """The search after which the margins were frozen."""
    ending: str | None = None


class TrieIteration:
    def __init__(self, solution: TrieSolution) -> None:
        """Works on the tables of `solution` in place."""
        self.solution, model = solution, solution.model
        self.progress, self.convergence = Progress(settled_at=None if model.can_fail else 0), Convergence()
        self.surcharge, self.change = np.zeros((2, solution.size))
        """`change` is what the last search did."""
        self.standard = Standard(
            tolerance=None,
            bound=discount_bound(model),
            epsilon=float(np.finfo(float).eps),
            nodes=solution.size,
            patience=PATIENCE,
            least_sweeps=0,
            average=False,
            shifts=False,
            loose=ROUGH,
        )
        self._backup, self._watched = solution.scheme.backup(solution.threads), watched_states(solution.model)
        self._ghosts: tuple[Array, Array, Callable[[Array], Array]] | None = None

    def sweep(self) -> float:
        """Evaluate the last search's policy and search again. Returns the largest change that the search made."""
        solution, progress = self.solution, self.progress
        waits = progress.settled_at is None and progress.searches % 8 not in (1, 2)  # the margins set the pace
        table, sweeps = (solution.table, 0) if waits or not progress.searches else self._evaluated()
        scan = scan_points(solution.model)
        # The optimizer's first step cycles through scales, so that it also closes in on a minimum at a kink.
        reach = 0.5 / max(scan - 1, 1) * (1, 0.11, 0.013)[progress.searches % 3]
        effort = Effort(keep=progress.searches > 0, scan=scan, polish=2, reach=reach)
        self._backup.bind(solution.arguments() | {"values": table}, effort)
        policy, (values, safest, _) = self._backup(solution.trie.states, solution.policy)

        solution.policy[:], solution.table[:] = policy, table
        progress.searches, progress.sweeps = progress.searches + 1, progress.sweeps + sweeps + 1
        if progress.settled_at is None:
            self._move_margins(safest)
        feasible = solution.feasible
        self.change = self._with_ghosts(values, safest) - table
        solution.table += self.change
        counted = self.change[feasible & (safest <= DOUBLE_SLACK)]
        counted = counted if len(counted) else np.zeros(1)
        change = Change(float(counted.min()), float(counted.max()), float(np.abs(counted).mean()), 0, 0)
        starts = solution.guess(self._watched)[solution.read(solution.margins, self._watched)[0] <= DOUBLE_SLACK]
        self.convergence.measure(starts, solution.table[feasible])
        if not np.isfinite(change.residual):
            progress.ending = "unbounded"
        elif progress.settled_at is not None:
            largest = float(np.abs(solution.table).max())
            progress.ending = self.convergence.judge(self.standard, progress.sweeps, change, starts, largest)
            # Interpolation leaks a trace of an unbounded region into every start, and finer cells shrink it.
            if progress.ending == "unbounded" and not self._starts_drift():
                progress.ending = "drifting"
        return change.residual

    def chain(self) -> tuple[Array, Array]:
        solution = self.solution
        return chain(solution.scheme, solution.arguments(), solution.trie.states, solution.policy, solution.threads)

    def _evaluated(self) -> tuple[Array, int]:
        feasible, table, change = self.solution.feasible, self.solution.table.copy(), self.change
        nodes, weights = self.chain()
        slope = Sparse(np.arange(len(table)), nodes, weights * feasible, len(table))
        _, ghosts, mean = self._neighbourhood()
        # With no discount a poor policy's values grow for ever, so trust in a policy is built up slowly.
        most = MOST_EVALUATIONS if self.standard.bound < 1 else min(MOST_EVALUATIONS, 16 + self.progress.sweeps // 2)
        enough, sweeps = REDUCTION * np.abs(change[feasible]).sum(), 0
        while sweeps < most and (sweeps % 8 or np.abs(change[feasible]).sum() > enough):
            last, change = change, slope @ change
            if len(ghosts):
                change[ghosts] = mean(last)
            table += change
            sweeps += 1
        return table, sweeps

    def _move_margins(self, margins: Array) -> None:
        solution, progress = self.solution, self.progress
        before = solution.margins
        foreseen = margins + SETTLING_SWEEPS * (margins - before)
        unsettled = ((np.array([margins, foreseen]) > DOUBLE_SLACK) != (before > DOUBLE_SLACK)).any(axis=0)
        before[:] = margins
        few = unsettled.sum() <= 3e-3 * solution.size and progress.searches > 2
        if few or solution.feasible.all() or progress.searches >= MOST_SETTLING_SEARCHES:
            progress.settled_at = progress.searches

    def _neighbourhood(self) -> tuple[Array, Array, Callable[[Array], Array]]:
        """The feasible nodes, the ghosts, and what averages a table over each ghost's feasible neighbours."""
        feasible, corners = self.solution.feasible, self.solution.trie.corners
        if self._ghosts is None or not np.array_equal(self._ghosts[0], feasible):
            inside = feasible[corners]
            mixed = corners[inside.any(axis=1) & ~inside.all(axis=1)]
            ghosts = np.unique(mixed[~feasible[mixed]])
            cells, rows = np.arange(len(mixed))[:, None], np.searchsorted(ghosts, mixed)
            over_cells = Sparse(cells, mixed, feasible[mixed], len(mixed))
            over_ghosts = Sparse(rows, cells, ~feasible[mixed], len(ghosts))
            counts = over_ghosts @ (over_cells @ np.ones(len(feasible)))
            self._ghosts = feasible, ghosts, lambda table: over_ghosts @ (over_cells @ table) / counts
        return self._ghosts

    def _with_ghosts(self, values: Array, safest: Array) -> Array:
        """A ghost's own backup, the cost of its least infeasible action, may be too low or grow for ever. So its
        surcharge is held between 0 and a few times the rise of the value across the feasible cells nearby."""
        solution, (feasible, ghosts, mean) = self.solution, self._neighbourhood()
        if feasible.all() or not feasible.any():
            return values
        table, corners, progress = solution.table, solution.trie.corners, self.progress
        level = mean(table)
        if progress.settled_at is None or progress.searches <= progress.settled_at + 1:
            inner, rise = corners[feasible[corners].all(axis=1)], np.zeros(solution.size)
            np.maximum.at(rise, inner.ravel(), np.repeat(np.ptp(table[inner], axis=1), inner.shape[1]))
            self.surcharge[ghosts] = np.clip(values[ghosts] - level, 0, 2 * mean(rise)) * (safest[ghosts] < 1)
        top = values[feasible].max()
        values = np.where(feasible, values, np.minimum(values, top + np.ptp(values[feasible])))
        values[ghosts] = level + self.surcharge[ghosts]
        return values

    def bounded(self) -> Array:
        """The feasible nodes, less those whose total seems to grow for ever where that of the starts does not."""
        feasible = self.solution.feasible
        if self.standard.bound < 1 or self.progress.ending == "converged" or self._starts_drift():
            return feasible
        return feasible & ~self.drifting()

    def _starts_drift(self) -> bool:
        return bool((self.solution.read(1.0 * self.drifting(), self._watched)[0] > 0.5).any())

    def drifting(self) -> Array:
        """The feasible nodes whose values still grow steadily."""
        table, scale = self.solution.table, self.convergence.scale
        steady = np.abs(self.change) * self.progress.sweeps > 0.1 * np.abs(table) + ROUGH * scale
        return steady & self.solution.feasible
