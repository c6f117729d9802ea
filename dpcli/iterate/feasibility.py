"""When the margins have settled. They are then frozen, which leaves a fixed set of allowed actions and so a
contraction."""

from dataclasses import dataclass

from dpcli.bellman.backup import SETTLING_SWEEPS
from dpcli.iterate.operator import Change
from dpcli.iterate.traits import Traits

MOST_SWEEPS = 5000


@dataclass
class Settling:
    going: bool = False
    infeasible: int = 0
    grew_at: int = 0
    """The sweep at which that many nodes were first infeasible."""


class FeasibleSet:
    def __init__(self, traits: Traits) -> None:
        self._nodes, self.state = traits.nodes, Settling(traits.model.can_fail)

    @property
    def is_settling(self) -> bool:
        return self.state.going

    def note(self, sweep: int, change: Change, any_infeasible: bool) -> None:
        """They have settled once next to none moves, or once the infeasible set has long ceased to grow."""
        state = self.state
        if change.infeasible > 1.001 * state.infeasible:
            state.infeasible, state.grew_at = change.infeasible, sweep
        jitters = sweep > state.grew_at + max(SETTLING_SWEEPS, state.grew_at // 2)
        few = change.unsettled <= 1e-4 * self._nodes and sweep > 2
        state.going = any_infeasible and not (few or jitters or sweep >= MOST_SWEEPS)
