"""When to stop iterating on one grid.

Let a search change the values by amounts between `least` and `greatest`, and let b bound the discount of a sweep.

- With b < 1 the table is within b / (1 - b) * max |change| of the fixed point. Where adding a constant to the table
  adds b times it to the backup, MacQueen's sharper bound holds: after a shift by b / (1 - b) times the mid-range of
  the change, the table is within b / (1 - b) times half its range.
- Under `criterion: average` the cost a step lies between `least` and `greatest`.
- With b = 1 there is no bound. The estimate is max |change| / (1 - r), with r the rate at which changes have shrunk.

Rounding adds to each: a change below one unit in the last place cannot be seen. Cubic interpolation and random or
continuous actions may keep a few nodes at kinks moving for ever. So under the default tolerance these schemes also
stop once the same estimate, applied to the mean change and to the change at the starts, is small.

If the changes stop shrinking while the starts' values drift steadily, the total is unbounded.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.operator import Change

EXACT, FINE, ROUGH = 1e-6, 1e-5, 2e-3
"""Default tolerances, as shares of the problem's scale."""

FIRST_WINDOW = 64
LONG_MEMORY = 1e4


@dataclass(frozen=True)
class Standard:
    """What one grid must meet."""

    tolerance: float | None
    bound: float
    epsilon: float
    nodes: int
    patience: int
    """The sweeps that news needs to cross the grid."""
    least_sweeps: int
    """Before these, the mean change says little about what is still to come."""
    average: bool
    shifts: bool
    loose: float | None
    """The share of the scale that the mean error may be, where that is enough."""
    lag: float = 1.0
    """How much larger the bound is made by tables that lag behind the sweep."""
    exact: bool = False
    """Whether the backup is monotone and tries every action. Under a discount only rounding can then stall it."""
    one_way: bool = False
    """Whether values that pass their fixed point would stay there, held by a cycle that costs nothing."""


@dataclass
class Convergence:
    """Plain data, so that a checkpoint can hold it."""

    resumed: int = 0
    """The sweep that windows count from."""
    scale: float = 0.0
    small: float = 0.0
    """A size that nine in ten of the values exceed."""
    error: float = math.inf
    estimate: float = 0.0
    """Of the error at the starts, where something other than `error` ended the iteration."""
    target: float = 0.0
    shift: float = 0.0
    share_done: float = 0.0
    first_gap: float = 0.0
    least_memory: float = 0.0
    """For how many sweeps changes are known to last."""
    recent: list[list[float]] = field(default_factory=list)
    """The sweep, the mean change and the starts' values at the last few searches."""
    windows: list[list[float]] = field(default_factory=list)
    """At sweeps that double: the sweep, the mean change since the last, its ripple, and the starts' values."""
    tally: list[float] = field(default_factory=lambda: [0.0, 0, 0.0, 0.0])
    """Of the changes in the open window: their sum, their count, the last, and the largest rise."""

    def start_over(self, sweep: int, memory: float = 0.0) -> None:
        """After the values have jumped, the changes before say nothing about those after."""
        self.resumed, self.recent, self.windows, self.tally = sweep, [], [], [0.0, 0, 0.0, 0.0]
        self.least_memory = max(self.least_memory, memory)

    def lasts_longer_than(self, sweeps: int) -> bool:
        """Whether the target looks more than `sweeps` away."""
        return self._memory() * math.log(max(self.error / (self.target or 1e-300), 1)) > sweeps

    def measure(self, starts: Array, sample: Array) -> None:
        """The scale is the smaller of the values' size and their spread, which a constant in the cost leaves alone."""
        sizes = np.sort(np.abs(sample)) if len(sample) else np.zeros(1)
        # A penalty or a singular end can make some values dwarf all that matter.
        typical = float(min(sizes.mean(), 100 * sizes[len(sizes) * 3 // 4] or math.inf))
        spread = 4 * float(np.abs(sample - sample.mean()).mean()) if len(sample) else 0.0
        self.small = float(sizes[sizes > 0][np.count_nonzero(sizes) // 10]) if sizes[-1] > 0 else 0.0
        self.scale = max(min(typical, np.abs(starts).max(initial=0) or typical), 1e-3 * self.small)
        self.scale = max(min(self.scale, spread), 1e-5 * self.scale)

    def judge(self, standard: Standard, sweep: int, change: Change, starts: Array, largest: float) -> str | None:
        """After a search: "converged", "unbounded", "drifting" (only away from the starts), "rounded" (the changes
        are rounding errors), "stuck" (they are larger, and no longer shrink), or None."""
        if not math.isfinite(change.residual):
            return "unbounded"
        now = [sweep, change.mean, *starts.tolist()]
        past = self.recent[0] if self.recent else None
        self.recent = [*self.recent[-5:], now]
        rounding, bound = standard.epsilon * largest, standard.bound
        spread, middle = (change.greatest - change.least) / 2, (change.greatest + change.least) / 2
        size = spread if standard.shifts or standard.average else change.residual

        memory = max(self._memory(), self.least_memory)
        if standard.average:
            self.scale, self.error, self.shift = max(abs(middle), 1e-3 * self.small), size + rounding, middle
        elif bound < 1:
            self.error = (standard.lag * bound * size + rounding) / (1 - bound)
            self.shift, memory = bound / (1 - bound) * middle * standard.shifts, min(memory, 1 / (1 - bound))
        else:
            self.error = size * memory if size > 4 * rounding else size
        self.target = standard.tolerance or (FINE if standard.loose else EXACT) * self.scale
        gap = self.error / (self.target or 1e-300)
        if standard.loose:
            typical = self.error if standard.shifts or standard.average else self._typical(standard, past, memory)
            gap = min(gap, typical / (standard.loose * self.scale or 1e-300))
            self.estimate = min(typical, self.error) if gap <= 1 else 0.0
        self.first_gap = max(self.first_gap, min(gap, 1e30))
        if gap <= 1:
            return "converged"
        self.share_done = max(self.share_done, 1 - math.log(min(gap, 1e30)) / math.log(self.first_gap))
        if size <= 4 * rounding:
            still = _are_still(now[2:], past, standard.epsilon)
            if still or rounding < self.target or standard.shifts or standard.average:
                self.estimate = 0.0 if still else self.error
                return "rounded"
        sweep, watched = sweep - self.resumed, size if standard.shifts or standard.average else change.mean
        total, count, last, rise = self.tally
        self.tally = [total + watched, count + 1, watched, max(rise, watched - last) if count else 0.0]
        if sweep >= (2 * self.windows[-1][0] if self.windows else FIRST_WINDOW):
            total, count, _, rise = self.tally
            self.windows.append([sweep, total / count, 8 * rise / count, *now[2:]])
            self.tally = [0.0, 0, 0.0, 0.0]
            may_stall = len(self.windows) >= 4 and sweep >= standard.patience and not (standard.exact and bound < 1)
            return self._stalled(standard) if may_stall else None
        return None

    def _typical(self, standard: Standard, past: list[float] | None, memory: float) -> float:
        """The estimate of the error, from the mean change and the change at the starts since the search `past`."""
        sweep, mean, *starts = self.recent[-1]
        if not past or sweep < standard.least_sweeps:
            return math.inf
        at_starts = np.abs(np.subtract(starts, past[2:])).max(initial=0) / (sweep - past[0])
        if standard.least_sweeps and (standard.loose or 0) > 0.01:  # a slow tail this small is not worth chasing
            memory = min(memory, 2 * standard.least_sweeps)
        return max(mean, at_starts) * max(memory, standard.least_sweeps)

    def _memory(self) -> float:
        """For how many more sweeps the changes will last, by the slower half of the recent searches: one quick fall,
        such as follows a leap, says little."""
        if len(self.recent) < 5:
            return LONG_MEMORY
        marks = self.recent[0], self.recent[len(self.recent) // 2], self.recent[-1]
        return max(
            1 / max(1 - (later[1] / earlier[1]) ** (1 / (later[0] - earlier[0])), 1e-7)
            if later[1] < earlier[1]
            else LONG_MEMORY
            for earlier, later in pairwise(marks)
        )

    def _stalled(self, standard: Standard) -> str | None:
        sweeps, sizes, ripples, *starts = np.array(self.windows[-3:]).T
        decline = (1 - (sizes[1:] + ripples[:-1]) / np.maximum(sizes[:-1], 1e-300)) / np.diff(sweeps)
        if (decline > min(1e-3 / standard.nodes if standard.loose else 1e-9, 0.1 * (1 - standard.bound) or 1)).any():
            return None
        if standard.bound < 1 or standard.average:
            return "stuck"
        moves = np.diff(np.reshape(starts, (-1, 3)), axis=1)
        rates = moves / np.diff(sweeps)
        drifts = (rates[:, 0] * rates[:, 1] > 0) & (abs(rates[:, 1]) > 0.7 * abs(rates[:, 0]))
        moving = abs(moves[:, 1]) > max(self.target, ROUGH * self.scale)
        return "unbounded" if (drifts & moving).any() else None if moving.any() else "drifting"


def _are_still(starts: list[float], past: list[float] | None, epsilon: float) -> bool:
    """The rounding of the largest value can hide what is still happening to small ones."""
    return past is not None and np.allclose(starts, past[2:], rtol=1000 * epsilon, atol=0)
