"""The stopping rules for changes that no longer shrink."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.convergence import Progress
from dpcli.iterate.stopping import Rule, Stop, above_tolerance, unsettled
from dpcli.iterate.tolerance import FINE, ROUGH, Tolerance
from dpcli.iterate.traits import Traits
from dpcli.model.margins import median

FIRST_WINDOW = 64


@dataclass
class Windows:
    since: int = 0
    closed: list[list[float]] = field(default_factory=list)
    """At sweeps that double: the sweep, the mean change since the last, and the starts' values."""
    total: float = 0.0
    count: int = 0
    """With `total`, of the changes in the open window."""


@dataclass
class Stalled(Rule):
    """The mean change has not shrunk over three windows of doubling length. Under a discount that is the end of what
    the scheme can do. Without one, the total is unbounded wherever the values drift steadily. `some_drift` tells
    whether any node's does."""

    traits: Traits
    tolerance: Tolerance
    some_drift: Callable[[], bool]
    state: Windows = field(default_factory=Windows)

    def restart(self, sweep: int) -> None:
        self.state = Windows(sweep)

    def check(self, progress: Progress) -> Stop | None:
        state, traits = self.state, self.traits
        sweep = progress.sweep - state.since
        size = progress.size if traits.shifts or traits.average else progress.change.mean
        state.total, state.count = state.total + size, state.count + 1
        if sweep < (2 * state.closed[-1][0] if state.closed else FIRST_WINDOW):
            return None
        window = [sweep, state.total / state.count, *progress.starts.tolist()]
        self.state = Windows(state.since, [*state.closed, window])
        # Until a stop's value has had time to cross the nodes and come back, the rest drift whatever their future.
        if len(self.state.closed) < 4 or (traits.model.problem.stops and sweep < 2 * traits.diameter):
            return None
        return self._verdict(progress)

    def _verdict(self, progress: Progress) -> Stop | None:
        traits, tolerance = self.traits, self.tolerance
        sweeps, sizes, *starts = np.array(self.state.closed[-3:]).T
        decline = (1 - sizes[1:] / np.maximum(sizes[:-1], 1e-300)) / np.diff(sweeps)
        if (
            decline > min(1e-3 / traits.nodes if tolerance.mean_share else 1e-9, 0.1 * (1 - traits.discount) or 1)
        ).any():
            return None
        if traits.average:  # the long-run cost differs from state to state
            return Stop("stalled", drifts=True)
        stalled = Stop("stalled", "limit", warning=above_tolerance(progress)) if tolerance.stated else Stop("stalled")
        if traits.discount < 1:
            # Kept up for as long as the discount allows, the mean change would add up to this.
            far = progress.change.mean / (1 - traits.discount) > 0.01 * progress.scale
            return Stop("stalled", "limit", warning=unsettled(progress)) if far and not tolerance.stated else stalled
        moves = np.diff(np.reshape(starts, (-1, 3)), axis=1)
        rates = moves / np.diff(sweeps)
        steady = (rates[:, 0] * rates[:, 1] > 0) & (abs(rates[:, 1]) > 0.7 * abs(rates[:, 0]))
        moving = abs(moves[:, 1]) > max(progress.target, ROUGH * progress.scale)
        # Interpolation leaks a trace of a drift elsewhere into a start, but not a good part of it.
        moving |= steady & (abs(rates[:, 1]) > 0.1 * progress.change.residual)
        if moving.any():
            return Stop("drift", "unbounded", drifts=True, outright=True) if (steady & moving).any() else None
        if not self.some_drift():
            return replace(stalled, drifts=True)
        warning = "from some states, though not the starts, the total is unbounded; their value is infinite"
        return Stop("drift-elsewhere", warning=warning, drifts=True)


@dataclass
class Window:
    opened: int = 0
    nodes: Array | None = None
    """For a sample of nodes and then the starts: their values when it opened, and their drift in the window before."""


@dataclass
class NoNetDrift(Rule):
    """The table is done, but for nodes that never will be.

    Without a discount, a few nodes at the rim of the feasible set may never arrive, and cubic interpolation can circle
    around its fixed point at kinks. Both show in each node's net drift over a window of sweeps, a third of all so far:
    the starts are still, and the drift is confined to a few nodes or is small, no
    longer shrinks and keeps changing direction. `sample` returns the values of some nodes, and which of them count.

    A drift that coarser resolutions followed for `unfinished` sweeps, and did not see the end of, may last as long
    again.
    """

    FEW, FIRST_WINDOW = 0.03, 16
    discount: float
    tolerance: Tolerance
    sample: Callable[[], tuple[Array, Array]]
    unfinished: Callable[[], int]
    state: Window = field(default_factory=Window)

    def restart(self, sweep: int) -> None:
        self.state = Window(sweep)

    def check(self, progress: Progress) -> Stop | None:
        last, sweeps = self.state.nodes, progress.sweep - self.state.opened
        if sweeps < max(self.FIRST_WINDOW, self.state.opened // 2):
            return None
        values, counts = self.sample()
        now = np.append(values, progress.starts if self.tolerance.final else [])
        drift = np.full_like(now, np.nan) if last is None else now - last[0]
        self.state = Window(progress.sweep, np.array([now, drift]))
        if last is None or np.isnan(last[1, 0]) or progress.sweep < self.tolerance.least_sweeps:
            return None
        allowed, count = (self.tolerance.mean_share or 10 * FINE) * progress.scale, len(values)
        if (at_starts := float(np.abs(drift[count:]).max(initial=0))) > allowed / 4:
            return None
        done = not counts.any() or self._is_done(drift[:count][counts], last[1, :count][counts], allowed)
        return Stop("no-net-drift", error=at_starts * self.unfinished() / sweeps) if done else None

    def _is_done(self, drift: Array, earlier: Array, allowed: float) -> bool:
        size, before = np.abs(drift), np.abs(earlier)
        moving = size > allowed / 4
        steady = moving.any() and (drift * earlier > 0)[moving].mean() > 0.8
        if moving.mean() > self.FEW:
            return bool(not steady and size.mean() > 0.6 * before.mean() and median(size) <= 4 * allowed)
        return self.discount == 1 or not steady  # under a discount a steady drift has an end
