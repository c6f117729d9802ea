"""Quadratic values and linear policies at many states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dpcli.expr.graph import Node, combine
from dpcli.expr.operations import Array
from dpcli.expr.source import lookup
from dpcli.model.circles import offset_graphs, shortest
from dpcli.records import record
from dpcli.spec.problem import Problem


@record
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
    def shapes(problem: Problem) -> dict[str, tuple[int | str, ...]]:
        """Of its arrays in a file."""
        n, m = len(problem.states), len(problem.actions)
        own = {"states": (n,), "actions": (m,), "values": (), "gradients": (n,), "hessians": (n, n), "gains": (m, n)}
        return {name: ("kept", *shape) for name, shape in own.items()}

    @staticmethod
    def joined(parts: Sequence[Models]) -> Models:
        return Models(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def predicted(self, rows: Any, states: Array, circles: Array) -> Array:
        """The value that the models in `rows` give to `states`; the two broadcast."""
        away = shortest(states - self.states[rows], circles)
        slope = self.gradients[rows] + (self.hessians[rows] * away[..., None, :]).sum(axis=-1) / 2
        return self.values[rows] + (slope * away).sum(axis=-1)

    def formulas(self, problem: Problem, row: Node) -> list[Node]:
        """The actions of the model in `row`, as graphs of the state."""
        offsets = offset_graphs(problem, [lookup(self.states, row, j) for j in range(len(problem.states))])
        return [
            lookup(self.actions, row, k)
            + combine("add", (lookup(self.gains, row, k, j) * x for j, x in enumerate(offsets)), 0)
            for k in range(len(problem.actions))
        ]

    def acted(self, rows: Any, states: Array, circles: Array) -> Array:
        """The actions of the models in `rows` at `states`, before their bounds."""
        away = shortest(states - self.states[rows], circles)
        return self.actions[rows] + (self.gains[rows] * away[:, None]).sum(axis=-1)
