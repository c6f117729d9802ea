"""Extrapolating past the slow tail of an iteration. It is not trusted: the sweeps that follow still have to settle.

Aitken's: once values move along one direction by amounts that shrink by a ratio r, what is left is r / (1 - r) times
the latest move. Where they do not shrink at all, a very long step shows whether the drift has an end.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.layers import Layers
from dpcli.iterate.operator import Change
from dpcli.iterate.stopping import Stop
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Recipe

EVERY, MOST_NODES = 8, 20_000_000
EARLIER = ("earlier",)
DAMPING = 0.3
FAR_AHEAD, FARTHEST = 1e7, 1e11


@dataclass
class Trend:
    moves: list[float] = field(default_factory=list)
    """Of the probes, over the last EVERY sweeps."""


class Aitken:
    def __init__(self, layers: Layers, recipe: Recipe) -> None:
        self._layers, self.state = layers, Trend()
        traits = self._traits = layers.operator.traits
        able = traits.nodes <= MOST_NODES and not (traits.average or traits.must_not_overshoot)
        self._first_sweep = recipe.extrapolates_after if able else math.inf

    def extrapolate(self, sweep: int) -> bool:
        """Returns whether it moved the values."""
        if sweep % EVERY or sweep < self._first_sweep:
            return False
        layers, operator, gain = self._layers, self._layers.operator, 0.0
        if operator.earlier is None:
            operator.make_earlier()
        else:
            probed, feasible = layers.read(layers.probes)
            moves = (probed - operator.read(EARLIER, layers.probes)) * feasible
            gain = aitken_gain(moves, np.array(self.state.moves), self._traits.discount**EVERY)
            self.state.moves = [] if gain else moves.tolist()
        if gain:
            operator.extrapolate(layers.present, EARLIER, gain)
        operator.copy(EARLIER, layers.present)
        return bool(gain)


def aitken_gain(latest: Array, earlier: Array, most: float) -> float:
    """r / (1 - r), or 0 where two moves show no ratio r. Where `most` does not keep r below 1, a ratio near 1 may be
    a drift."""
    overlap = (latest * earlier).sum() if len(earlier) else 0
    alignment = overlap**2 / ((latest**2).sum() * (earlier**2).sum()) if overlap > 0 else 0
    if alignment < 0.998:
        return 0.0
    ratio = min(overlap / (earlier**2).sum(), most)
    return ratio / (1 - ratio) if most < 1 or ratio < 0.97 else 0.0


@dataclass
class Skip:
    damping: float = 0.0
    sweeps: float = 0.0
    """Of steady drift that were skipped."""


class DriftTest:
    """A steady drift can still end: at a dear way out, or at a dear way into states with a lower long-run cost. So
    before it is believed it is damped, which evens out cycles, and then followed far ahead in one step. The average
    criterion is damped from the start, so that a periodic chain converges."""

    def __init__(self, layers: Layers, recipe: Recipe, tolerance: Tolerance) -> None:
        self._layers, self._recipe, self._tolerance = layers, recipe, tolerance
        self.state = Skip(DAMPING * layers.operator.traits.average)

    @property
    def damping(self) -> float:
        return self.state.damping

    @property
    def skipped(self) -> float:
        return self.state.sweeps

    def overrules(self, stop: Stop, change: Change) -> bool:
        """Take the test's next step, if it has one, in place of this stop."""
        if self.skipped or not (stop.drifts and self._can_multiply()):
            return False
        sweeps = self._far_enough(change) if self.damping else 0.0
        if sweeps:
            self._layers.operator.extrapolate(self._layers.present, self._layers.previous, sweeps)
        self.state = Skip(DAMPING, sweeps)
        return True

    def _far_enough(self, change: Change) -> float:
        """For the drift to outweigh the dearest step that might end it, as far as rounding allows."""
        traits = self._layers.operator.traits
        drift = change.half_span if traits.average else change.residual
        dearest = max((abs(end) for end in traits.model.cost_range if math.isfinite(end)), default=0)
        return min(max(FAR_AHEAD, 100 * dearest / (drift or 1)), FARTHEST)

    def _can_multiply(self) -> bool:
        """Whether the drift is free enough of noise."""
        traits, tolerance = self._layers.operator.traits, self._tolerance
        if traits.average or not (traits.double and traits.model.preserves.one_fixed_point):
            return traits.average
        return tolerance.mean_share is None or (traits.is_exact(self._recipe) and tolerance.final)
