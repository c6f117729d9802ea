"""Where nothing is left to gain or lose, the action that a policy takes is an accident, and no decision."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.report.atlas import FEW
from dpcli.runs.run import Run

TIE = np.inf
"""In place of an action."""
NO_VALUE = 1e-7
"""Of the largest value: about what single precision resolves."""


class Ties:
    def __init__(self, run: Run) -> None:
        self._run, self._largest = run, max((abs(start["value"] or 0) for start in run.summary["starts"]), default=0)
        listed = {k: action.values for k, action in enumerate(run.problem.actions) if action.values is not None}
        self._choices = {k: values for k, values in listed.items() if 1 < len(values) <= FEW}

    def mark(self, values: Array, actions: Array, states: Array, step: int) -> None:
        """Put TIE for each listed action of which every choice has a Q of nothing."""
        if not self._choices:
            return
        self._largest = max(self._largest, np.abs(values[np.isfinite(values)]).max(initial=0))
        nothing = NO_VALUE * self._largest
        idle = np.flatnonzero((np.abs(values) <= nothing) & ~np.isnan(actions[0]))
        taken = actions[:, idle]
        for k, choices in self._choices.items():
            tied = np.ones(len(idle), bool)
            for choice in choices:
                if len(others := np.flatnonzero(tied & (taken[k] != choice))):
                    tried = taken.take(others, 1)
                    tried[k] = choice
                    costs = self._run.solution.q_values(states.take(idle[others], 1), tried, step)
                    tied[others] = np.abs(costs) <= nothing
            actions[k, idle[tied]] = TIE
