"""One pass over a grid's nodes, for a problem with no horizon: which layer it reads and which it writes.

Two layers take turns. A period has one for each step, and is swept backward from the last pass's first step.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpcli.bellman.search import Effort
from dpcli.expr.operations import Array
from dpcli.grid.operator import Change, Row, Tables

PROBES = 1024


@dataclass
class Place:
    """Plain data, so that a checkpoint can hold it."""

    layer: int = 0
    step: int | None = None
    """The next step of a period that is part done."""
    unsettled: int = 0
    """The margins that moved in its steps so far."""


class Rounds:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.place, grid, problem = tables, Place(), tables.grid, tables.scheme.model.problem
        self.period = problem.period or 0
        spread = (np.arange(PROBES) * 0.6180339887498949 % 1 * grid.size).astype(np.intp)
        self.probes = np.append(grid.nearest(problem.starts.T), spread if grid.size > PROBES else np.arange(grid.size))
        """The nodes nearest to the starts, then a sample of all."""

    @property
    def present(self) -> Row:
        return "values", self.place.layer

    @property
    def previous(self) -> Row:
        return "values", self.period or 1 - self.place.layer

    def back_up(self, effort: Effort, switches: dict[str, Any]) -> Change:
        place, tables, period = self.place, self.tables, self.period
        if not period:
            change = tables.back_up(0, place.layer, 1 - place.layer, effort, switches)
            place.layer = 1 - place.layer
            return change
        if place.step is None:
            for name in ("values", "margins"):
                tables.copy((name, period), (name, 0))
            place.step, place.unsettled = period - 1, 0
        for step in range(place.step, -1, -1):
            own = {"compare": step} | ({"damping": 0, "lowering": 0} if step else {})
            ahead = min(step + max(tables.scheme.settings.longest, 1), period)
            change = tables.back_up(step, ahead, step, effort, switches | own)
            place.step, place.unsettled = step - 1 if step else None, place.unsettled + change.unsettled
        return replace(change, unsettled=place.unsettled)

    def read(self, nodes: Array) -> tuple[Array, Array]:
        """The present values at some nodes, and which of them are feasible."""
        tables = self.tables
        values = tables.read(self.present, nodes).astype(float)
        if not tables.margins_active:
            return values, np.ones(len(values), bool)
        return values, tables.read(("margins", self.place.layer), nodes) <= tables.scheme.slack

    def last_change(self, nodes: slice = slice(None)) -> Any:
        return self.tables.row(self.present)[nodes] - self.tables.row(self.previous)[nodes]

    def freeze_margins(self) -> None:
        self.tables.copy(("margins", self.previous[1]), ("margins", self.place.layer))

    def shift(self, amount: float, last_change: float) -> None:
        """Add to the first step's values, and to the later steps' what that is worth from there."""
        self.tables.add(self.present, amount)
        for step in range(1, self.period):
            weight = self.tables.scheme.model.discount.data ** (self.period - step)
            self.tables.add(("values", step), weight * (amount + last_change))

    def on_host(self, table: Any) -> Array:
        """The present layer of `table` or, with a period, each step's and then the first again."""
        tables, layer = self.tables, self.place.layer
        if not self.period:
            return tables.device.host(table[layer : layer + 1])
        closed = tables.allocate(*table.shape) if tables.device.xp is np else np.empty(table.shape, table.dtype)
        for step in range(self.period + 1):
            closed[step] = tables.device.host(table[step % self.period])
        return closed
