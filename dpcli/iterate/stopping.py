"""The rules that end an iteration at one resolution. Each sees the `Progress` of every improvement, in the order of
`rules.rules_for`, and the first that holds gives the run its `stopped_by`. Those that watch a drift are in `drift`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from dpcli.iterate.convergence import Progress
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Traits
from dpcli.records import record

Outcome = Literal["converged", "unbounded", "limit"]


@record
class Stop:
    rule: str
    outcome: Outcome = "converged"
    error: float = 0.0
    """What the iteration adds to the error at the starts, as far as the rule can tell."""
    warning: str = ""
    drifts: bool = False
    """Whether it rests on values that move steadily, which further sweeps might yet end."""
    outright: bool = False
    """Whether it holds whatever a search over all actions would find."""


OVERFLOW = Stop("overflow", "unbounded", outright=True)


class Rule:
    state: Any = None
    """A dataclass of all that changes, for a checkpoint."""

    def check(self, progress: Progress) -> Stop | None:
        raise NotImplementedError

    def restart(self, sweep: int) -> None:
        """The values have jumped, so what came before says nothing about what follows."""


class WithinTolerance(Rule):
    """Every node is within the target of its fixed point."""

    def check(self, progress: Progress) -> Stop | None:
        return Stop("tolerance", error=progress.error) if progress.error <= progress.target else None


@dataclass
class MeanWithinTolerance(Rule):
    """The starts, and the nodes on average, are within `share` of the scale."""

    share: float

    def check(self, progress: Progress) -> Stop | None:
        if progress.mean_error > self.share * progress.scale:
            return None
        return Stop("mean-error", error=min(progress.start_error, progress.mean_error, progress.error))


@dataclass
class RoundingFloor(Rule):
    """The changes are rounding errors. The rounding of the largest value can hide what still happens to small ones,
    so either that does not matter or the starts must be still."""

    traits: Traits
    tolerance: Tolerance

    def check(self, progress: Progress) -> Stop | None:
        traits, still = self.traits, progress.starts_are_still
        harmless = still or progress.rounding < progress.target or traits.shifts or traits.average
        if progress.size > 4 * progress.rounding or not harmless:
            return None
        error = 0.0 if still else progress.error
        if not traits.average and (self.tolerance.stated or error > 0.01 * progress.scale):
            return Stop("rounding", "limit", error, above_tolerance(progress))
        return Stop("rounding", error=error)


@dataclass
class SweepBudget(Rule):
    """Where nothing guarantees an end."""

    sweeps: float

    def check(self, progress: Progress) -> Stop | None:
        if progress.sweep < self.sweeps:
            return None
        return Stop("sweep-budget", "limit", warning=unsettled(progress), outright=True)


@dataclass
class Trials:
    costs: list[float] = field(default_factory=list)
    due: float = 0.0


@dataclass
class PolicySettled(Rule):
    """Two trials in a row have not lowered the policy's real cost from the starts, and that is at most `share` of
    their value. A finer grid lowers all values by nearly one amount, which takes hundreds of sweeps to spread from the
    goal and hardly changes the policy. `trial` returns the real cost and the value."""

    EVERY, GAIN = 14, 0.02
    trial: Callable[[], tuple[float, float]]
    share: float
    first_sweep: float = 0
    state: Trials = field(default_factory=Trials)

    def check(self, progress: Progress) -> Stop | None:
        if progress.sweep < max(self.state.due, self.EVERY * max(math.ceil(self.first_sweep / self.EVERY), 1)):
            return None
        cost, value = self.trial()
        self.state = Trials([*self.state.costs[-2:], cost], progress.sweep + self.EVERY)
        first, promised = self.state.costs[0], value - (1 - self.share) * abs(value)
        if len(self.state.costs) < 3 or not first - self.GAIN * abs(first) <= cost <= promised:
            return None
        warning = (
            "the policy's real cost stopped improving while the values were still falling, so they overstate it; "
            "state solver.tolerance to iterate further"
        )
        return Stop("policy-cost", warning=warning, outright=True)


def unsettled(progress: Progress) -> str:
    return f"the values had not settled after {progress.sweep:,} sweeps; the grid may be too coarse"


def above_tolerance(progress: Progress) -> str:
    return (
        f"the error stopped falling at {progress.error:.3g}, above the tolerance: rounding or cubic "
        "interpolation allows no less; try precision: double or interpolation: multilinear"
    )
