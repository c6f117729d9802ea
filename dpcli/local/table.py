"""A value function and a policy held as local models at scattered states, read from the nearest one."""

from __future__ import annotations

import numpy as np

from dpcli.expr.operations import Array
from dpcli.local.neighbours import Neighbours
from dpcli.model.circles import periods
from dpcli.spec.problem import Problem
from dpcli.trajectory.quadratic_models import Models


def neighbours_of(problem: Problem, states: Array) -> Neighbours:
    """With distance measured in each state's range."""
    units = np.array([state.high - state.low or 1 for state in problem.states], float)
    return Neighbours(states, units, periods(problem) > 0)


class LocalTable:
    """States are rows here."""

    def __init__(self, problem: Problem, models: Models) -> None:
        self.models, self.circles, self.nearest = models, periods(problem), neighbours_of(problem, models.states)

    def values(self, states: Array) -> Array:
        return self.models.predicted(self.nearest(states)[1][:, 0], states, self.circles)

    def actions(self, states: Array) -> Array:
        """Before the action bounds."""
        return self.models.acted(self.nearest(states)[1][:, 0], states, self.circles)
