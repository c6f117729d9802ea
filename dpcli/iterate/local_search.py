"""Backward induction by local search, where the tables begin with a good policy for every step.

That policy comes from a global search at a coarser resolution, for nearby parameters, or of one action at a time. A few
rounds of the local optimizer then do as well as another global search wherever Q is convex in the action and the best
one moves steadily with the state. Whether they do is measured. At some steps a sample of the nodes is backed up both
ways, and the regret is the mean share of a node's value that the global search gains. If it would add up to more than
REGRET_SHARE of `solver.accuracy` over the steps so far, the local search gets another round, and at last gives way.
In a finite problem a search by stages is exact, and needs no check.
"""

from dataclasses import dataclass, field

import numpy as np

from dpcli.bellman.action_values import continuous_actions, polished_actions
from dpcli.bellman.arguments import Effort, Sweep, in_sample
from dpcli.expr.operations import Array
from dpcli.iterate.operator import Move, Operator, spread_nodes
from dpcli.model.margins import median
from dpcli.model.step import Model

REGRET_SHARE = 0.1
MOST_ROUNDS, LONGEST_GAP = 4, 16
THINNING, FEWEST_THINNED = 4, 256
"""A check takes one node in this many, in a table of at least that many."""
EFFORTS = [Effort(keep=True, scan=2, polish=rounds, reach=0.03) for rounds in range(MOST_ROUNDS + 1)]
"""The ends are tried too, since a bound that moves with the state leaves an inherited action short of it."""
LEAST_WORK = 1e6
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
    residual: float = 0.0
    fell_short: bool = False
    """Whether the present step is left to the global search, which can begin from what the local one found."""


class LocalSearch:
    def __init__(self, operator: Operator, warm: bool, global_tries: float) -> None:
        traits, self._operator, self._probes = operator.traits, operator, spread_nodes(operator.size)
        work = global_tries * traits.nodes * traits.outcomes
        inherits = warm and may_search_locally(traits.model) and work > LEAST_WORK
        self.state, self._staged = Checks(int(inherits or traits.staged)), traits.staged and not inherits
        self._is_exact = self._staged and not (traits.continuous or continuous_actions(traits.model))
        self._thinning = THINNING if operator.size >= FEWEST_THINNED else 1

    @property
    def _effort(self) -> Effort:
        effort = EFFORTS[self.state.rounds]
        return effort.changed(staged=True, scan=0) if self._staged else effort

    def back_up(self, move: Move, sweep: Sweep, done: int, global_effort: Effort) -> float | None:
        """The step's residual, or None if it needs a global search. `done` steps have come before it."""
        operator, state, row = self._operator, self.state, ("values", move.write)
        # Stages read a table, where the last step tests the terminal cost and `final` exactly.
        if state.fell_short or not state.rounds or (self._staged and not done):
            return None
        if not state.found:
            state.residual = operator.improve(move, self._effort, sweep).residual
            if self._is_exact:
                return state.residual
            if operator.margins_active:  # only a global search can call a node infeasible
                state.rounds = 0
                return None
            if done < state.due:
                return state.residual
        probes = self._probes[in_sample(self._probes, sweep.salt, self._thinning)]
        state.found = state.found or operator.read(row, probes).tolist()
        operator.improve(move._replace(compare=move.write), global_effort, sweep.changed(thinning=self._thinning))
        self.judge(done, operator.read(row, probes))
        return None if self.state.fell_short else state.residual

    def judge(self, done: int, best: Array) -> None:
        """`best` are the global search's values at the nodes where the local one `found` its own."""
        state, traits, sizes = self.state, self._operator.traits, np.abs(best)
        gains = np.subtract(state.found, best) / (np.maximum(sizes, 0.01 * median(sizes)) + 1e-300)
        duration = min(done + 1, 1 / (1 - traits.discount + 1e-9))
        if gains.clip(0, 1).mean() * duration <= REGRET_SHARE * traits.model.problem.options.accuracy:
            self.state = Checks(state.rounds, min(2 * state.gap, LONGEST_GAP), done + state.gap)
        else:
            self.state = Checks((state.rounds + 1) % (MOST_ROUNDS + 1), fell_short=True)
