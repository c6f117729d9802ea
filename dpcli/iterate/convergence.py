"""How far the tables are from their fixed point.

Let an improvement change the values by amounts between `least` and `greatest`, and let b bound a sweep's discount.

- With b < 1 the table is within b / (1 - b) * max |change| of the fixed point. Where adding a constant to the table
  adds b times it to the backup, MacQueen's sharper bound holds: after a shift by b / (1 - b) times the mid-range of
  the change, the table is within b / (1 - b) times half its range.
- Under `criterion: average` the cost a step lies between `least` and `greatest`.
- With b = 1 there is no bound. The estimate is max |change| / (1 - r), with r the rate at which changes have shrunk.

Rounding adds to each: a change below one unit in the last place cannot be seen. Cubic interpolation and random or
continuous actions may keep a few nodes at kinks moving for ever, so the same estimate is also made from the mean change
and the change at the starts.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.operator import Change
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Traits
from dpcli.records import record

UNKNOWN_TIME_CONSTANT = 1e4
"""In sweeps, until the changes have shown their rate."""


@record
class Progress:
    """What one improvement showed. The stopping rules decide from this."""

    sweep: int
    change: Change
    starts: Array
    """The values at the starts."""
    scale: float
    size: float
    """Of the change, in the norm that `error` rests on."""
    error: float
    """At any node."""
    target: float
    mean_error: float = math.inf
    """On average over the nodes, and at the starts."""
    rounding: float = 0.0
    starts_are_still: bool = False
    start_error: float = math.inf
    """The part of `mean_error` that bears on the starts."""


def _scale_of(starts: Array, sample: Array) -> tuple[float, float]:
    """The smaller of the values' size and their spread, which a constant in the cost leaves alone; and a size that
    nine in ten of the values exceed."""
    sizes = np.sort(np.abs(sample)) if len(sample) else np.zeros(1)
    typical = float(sizes.mean())
    spread = 4 * float(np.abs(sample - sample.mean()).mean()) if len(sample) else 0.0
    small = float(sizes[sizes > 0][np.count_nonzero(sizes) // 10]) if sizes[-1] > 0 else 0.0
    scale = min(typical, np.abs(starts).max(initial=0) or typical)
    return max(min(scale, spread), 1e-5 * scale), small


@dataclass
class Readings:
    scale: float = 0.0
    small: float = 0.0
    error: float = math.inf
    first_gap: float = 0.0
    share_done: float = 0.0
    least_time_constant: float = 0.0
    recent: list[list[float]] = field(default_factory=list)
    """The sweep, the mean change and the starts' values at the last few improvements."""


class ErrorMeter:
    def __init__(self, traits: Traits, tolerance: Tolerance) -> None:
        self._traits, self._tolerance, self.state = traits, tolerance, Readings()

    @property
    def scale(self) -> float:
        return self.state.scale

    @property
    def error(self) -> float:
        return self.state.error

    @property
    def share_done(self) -> float:
        return self.state.share_done

    def rescale(self, starts: Array, sample: Array) -> None:
        self.state.scale, self.state.small = _scale_of(starts, sample)

    def restart(self, time_constant: float = 0.0) -> None:
        """After the values were moved by `time_constant` sweeps' worth of their change, earlier rates say nothing.
        Nor does the time constant of an earlier policy."""
        self.state.recent, self.state.least_time_constant = [], time_constant or self.state.least_time_constant

    @property
    def sweeps_to_go(self) -> float:
        """How far away the target looks."""
        gap = self.error / (self._tolerance.target(self.scale) or 1e-300)
        return min(self._time_constant(), 1 / (1 - self._traits.discount or 1e-300)) * math.log(max(gap, 1))

    def measure(self, sweep: int, change: Change, starts: Array, largest: float) -> Progress:
        """`largest` is the size of the largest value."""
        state, traits, discount = self.state, self._traits, self._traits.discount
        past = state.recent[0] if state.recent else None
        state.recent = [*state.recent[-5:], [sweep, change.mean, *starts.tolist()]]
        rounding, spans = traits.epsilon * largest, traits.shifts or traits.average
        size = change.half_span if spans else change.residual
        time_constant = max(self._time_constant(), state.least_time_constant)
        if traits.average:
            state.scale, state.error = max(abs(change.middle), 1e-3 * state.small), size + rounding
        elif discount < 1:
            # The later steps of a period were computed from the first step's values of the pass before.
            factor = 1 if traits.model.problem.period and discount else discount
            state.error = (factor * size + rounding) / (1 - discount)
            time_constant = min(time_constant, 1 / (1 - discount))
        else:
            state.error = size * time_constant if size > 4 * rounding else size
        mean_error, start_error = (state.error,) * 2 if spans else self._mean_error(past, time_constant, largest)
        still = past is not None and size <= 4 * rounding and np.allclose(starts, past[2:], 1000 * traits.epsilon, 0)
        target = self._tolerance.target(state.scale)
        progress = Progress(
            sweep, change, starts, state.scale, size, state.error, target, mean_error, rounding, still, start_error
        )
        self._advance(progress)
        return progress

    def _mean_error(self, past: list[float] | None, time_constant: float, largest: float) -> tuple[float, float]:
        (sweep, mean, *starts), tolerance = self.state.recent[-1], self._tolerance
        if not past or sweep < tolerance.least_sweeps:
            return math.inf, math.inf
        at_starts = np.abs(np.subtract(starts, past[2:])).max(initial=0) / (sweep - past[0])
        if tolerance.least_sweeps and (tolerance.mean_share or 0) > 0.01:  # a slow tail hardly counts against so much
            time_constant = min(time_constant, 2 * tolerance.least_sweeps)
        sweeps, share = max(time_constant, tolerance.least_sweeps), min(max(map(abs, starts)) / (largest or 1), 1)
        return max(mean, at_starts) * sweeps, max(share * mean, at_starts) * sweeps

    def _time_constant(self) -> float:
        """1 / (1 - r), by the slower half of the recent improvements: one quick fall, as after extrapolating, says
        little."""
        recent = self.state.recent
        if len(recent) < 5:
            return UNKNOWN_TIME_CONSTANT
        return max(
            1 / max(1 - (later[1] / earlier[1]) ** (1 / (later[0] - earlier[0])), 1e-7)
            if later[1] < earlier[1]
            else UNKNOWN_TIME_CONSTANT
            for earlier, later in pairwise((recent[0], recent[len(recent) // 2], recent[-1]))
        )

    def _advance(self, progress: Progress) -> None:
        """The share done is that of the way to the target, on a logarithmic scale."""
        state, gap = self.state, min(progress.error / (progress.target or 1e-300), 1e30)
        if share := self._tolerance.mean_share:
            gap = min(gap, progress.mean_error / (share * progress.scale or 1e-300))
        state.first_gap = max(state.first_gap, gap)
        if gap > 1:
            state.share_done = max(state.share_done, 1 - math.log(gap) / math.log(state.first_gap))
