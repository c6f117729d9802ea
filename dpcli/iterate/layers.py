"""One application of the operator to a problem with no horizon: which layer it reads and which it writes.

Two layers take turns. A period has one for each step, and is swept backward from the last pass's first step.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpcli.bellman.arguments import KEEP, Effort, Sweep
from dpcli.expr.operations import Array
from dpcli.iterate.operator import Change, Move, Operator, Row, spread_nodes


@dataclass
class Place:
    layer: int = 0
    step: int | None = None
    """The next step of a period that is part done."""
    unsettled: int = 0
    """The margins that moved in its steps so far."""


class Layers:
    def __init__(self, operator: Operator) -> None:
        self.operator, self.state, problem, size = operator, Place(), operator.model.problem, operator.size
        self.period = problem.period or 0
        self.probes = np.append(operator.nearest(problem.starts.T), spread_nodes(size))
        """The nodes nearest to the starts, then a sample of all."""

    @property
    def layer(self) -> int:
        return self.state.layer

    @property
    def present(self) -> Row:
        return "values", self.layer

    @property
    def previous(self) -> Row:
        return "values", self.period or 1 - self.layer

    def apply(self, effort: Effort, sweep: Sweep) -> Change:
        """With `KEEP` it evaluates the policy, and with any other effort improves it."""
        place, operator, period = self.state, self.operator, self.period
        if not period:
            change = self._back_up(Move(0, place.layer, 1 - place.layer, place.layer), effort, sweep)
            place.layer = 1 - place.layer
            return change
        if place.step is None:
            for name in ("values", "margins"):
                operator.copy((name, period), (name, 0))
            place.step, place.unsettled = period - 1, 0
        undamped = sweep.changed(damping=0, lowering=0)
        for step in range(place.step, -1, -1):
            move = Move(step, min(step + operator.traits.steps_back, period), step, step)
            change = self._back_up(move, effort, undamped if step else sweep)
            place.step, place.unsettled = step - 1 if step else None, place.unsettled + change.unsettled
        return replace(change, unsettled=place.unsettled)

    def _back_up(self, move: Move, effort: Effort, sweep: Sweep) -> Change:
        return self.operator.evaluate(move, sweep) if effort is KEEP else self.operator.improve(move, effort, sweep)

    def reset(self, values: Any) -> None:
        """Make `values` the present ones, even if Ctrl-C came in the middle of a sweep."""
        self.operator.abandon_sweep()
        self.state.step = None
        self.operator.assign(self.present, values)

    def read(self, nodes: Array) -> tuple[Array, Array]:
        """The present values at some nodes, and which of them are feasible."""
        operator = self.operator
        values = operator.read(self.present, nodes).astype(float)
        if not operator.margins_active:
            return values, np.ones(len(values), bool)
        return values, operator.read(("margins", self.layer), nodes) <= operator.slack

    def last_change(self, nodes: slice = slice(None)) -> Any:
        return self.operator.row(self.present)[nodes] - self.operator.row(self.previous)[nodes]

    def freeze_margins(self) -> None:
        self.operator.copy(("margins", self.previous[1]), ("margins", self.layer))

    def shift(self, amount: float, last_change: float) -> None:
        """Add to the first step's values, and to the later steps' what that is worth from there."""
        self.operator.add(self.present, amount)
        for step in range(1, self.period):
            weight = self.operator.model.discount.data ** (self.period - step)
            self.operator.add(("values", step), weight * (amount + last_change))

    def on_host(self, table: Any) -> Array:
        """The present layer of `table` or, with a period, each step's and then the first again."""
        operator = self.operator
        if not self.period:
            return operator.host(table[self.layer : self.layer + 1])
        closed = operator.allocate(*table.shape) if operator.xp is np else np.empty(table.shape, table.dtype)
        for step in range(self.period + 1):
            closed[step] = operator.host(table[step % self.period])
        return closed
