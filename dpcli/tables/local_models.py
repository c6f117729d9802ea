"""A value function and a policy held as local models at scattered states, read from the nearest one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.spec.problem import Problem
from dpcli.tables.neighbours import Neighbours


def periods(problem: Problem) -> Array:
    """The length of each state's circle, or 0 for a state that does not wrap."""
    return np.array([(state.high - state.low) * state.wraps for state in problem.states])


def shortest(offsets: Array, circles: Array) -> Array:
    """Differences of states, taken the short way round. `circles` broadcasts against them."""
    return offsets - circles * np.rint(offsets / np.where(circles > 0, circles, 1))


def neighbours_of(problem: Problem, states: Array) -> Neighbours:
    """With distance measured in each state's range."""
    units = np.array([state.high - state.low or 1 for state in problem.states], float)
    return Neighbours(states, units, periods(problem) > 0)


@dataclass(frozen=True)
class Models:
    """One model a row. At an offset d from its state, the value is value + gradient'd + d'hessian d / 2 and the action
    is action + gain d."""

    states: Array
    actions: Array
    values: Array
    gradients: Array
    hessians: Array
    gains: Array

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: Any) -> Models:
        return Models(*(part[rows] for part in vars(self).values()))

    @staticmethod
    def joined(parts: Sequence[Models]) -> Models:
        return Models(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def predicted(self, rows: Any, states: Array, circles: Array) -> Array:
        """The value that the models in `rows` give to `states`; the two broadcast."""
        away = shortest(states - self.states[rows], circles)
        slope = self.gradients[rows] + (self.hessians[rows] * away[..., None, :]).sum(axis=-1) / 2
        return self.values[rows] + (slope * away).sum(axis=-1)


class LocalTable:
    """States are rows here."""

    def __init__(self, problem: Problem, models: Models) -> None:
        self.models, self.circles, self.nearest = models, periods(problem), neighbours_of(problem, models.states)

    def values(self, states: Array) -> Array:
        return self.models.predicted(self.nearest(states)[1][:, 0], states, self.circles)

    def actions(self, states: Array) -> Array:
        """Before the action bounds."""
        rows = self.nearest(states)[1][:, 0]
        away = shortest(states - self.models.states[rows], self.circles)
        return self.models.actions[rows] + (self.models.gains[rows] * away[:, None]).sum(axis=-1)
