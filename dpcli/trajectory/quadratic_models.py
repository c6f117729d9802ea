"""Quadratic values and linear policies at many states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.circles import shortest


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
