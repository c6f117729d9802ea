"""Backward induction by local search, where the tables begin with a good policy for every step.

That policy comes from a global search at a coarser resolution, or for nearby parameters, so a few rounds of the local
optimizer usually do as well as another global one. Whether they do is measured. Some steps are backed up both ways, and
the regret is the mean share of a node's value that the global search gains. If it would add up to more than
REGRET_SHARE of `solver.accuracy` over the steps so far, the local search gets another round, and at last gives way.
"""

from dataclasses import dataclass, field

import numpy as np

from dpcli.bellman.action_values import polished_actions
from dpcli.bellman.arguments import Effort
from dpcli.expr.operations import Array
from dpcli.iterate.traits import Traits
from dpcli.model.margins import median
from dpcli.model.step import Model

REGRET_SHARE = 0.1
MOST_ROUNDS, LONGEST_GAP = 4, 16
EFFORTS = [Effort(keep=True, scan=2, polish=rounds, reach=0.03) for rounds in range(MOST_ROUNDS + 1)]
"""The ends are tried too, since a bound that moves with the state leaves an inherited action short of it."""
LEAST_WORK = 5e6
"""Evaluations of Q in a whole pass, below which there is nothing worth saving."""


def may_search_locally(model: Model) -> bool:
    """A kept action must be sure to be allowed, which one from a `grid` is not, and the audit must be content."""
    problem = model.problem
    gridded = any(name in problem.grid for name in problem.action_names)
    return polished_actions(model) > 0 and not (gridded or problem.taste_shock or model.rigour.search)


@dataclass
class Checks:
    rounds: int
    """Of the local optimizer; 0 once it has given way."""
    gap: int = 1
    due: int = 0
    """The steps that will be done when the next check is made."""
    found: list[float] = field(default_factory=list)
    """By the local search, in a check that is half done."""


class LocalSearch:
    def __init__(self, traits: Traits, warm: bool, global_tries: float) -> None:
        self._traits, work = traits, global_tries * traits.nodes * traits.outcomes
        self.state = Checks(int(warm and may_search_locally(traits.model) and work > LEAST_WORK))

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.state.rounds]

    def is_checked(self, done: int) -> bool:
        return done >= self.state.due

    def judge(self, done: int, best: Array) -> None:
        """`best` are the global search's values at the nodes where the local one `found` its own."""
        state, sizes = self.state, np.abs(best)
        gains = np.subtract(state.found, best) / (np.maximum(sizes, 0.01 * median(sizes)) + 1e-300)
        duration = min(done + 1, 1 / (1 - self._traits.discount + 1e-9))
        if gains.clip(0, 1).mean() * duration <= REGRET_SHARE * self._traits.model.problem.options.accuracy:
            self.state = Checks(state.rounds, min(2 * state.gap, LONGEST_GAP), done + state.gap)
        else:
            self.state = Checks((state.rounds + 1) % (MOST_ROUNDS + 1))
