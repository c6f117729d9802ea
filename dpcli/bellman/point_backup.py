"""The backup at any states, for tables that are not grids."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dpcli.bellman.points import PointKernel, point_of, row_of
from dpcli.bellman.search import Effort
from dpcli.bellman.segment import Continuation, Segment
from dpcli.expr.operations import Array
from dpcli.grid.sweep import Faults, decide
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import maximum
from dpcli.jit.memory import Block
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.step import Model


def back_up(segment: Segment, future: Continuation, block: Block) -> None:
    found, own_margin = decide(segment, future, block, point_of(segment.model, block)[1])
    for position, lane in enumerate((found.outlook.value, found.safest, maximum(found.outlook.margin, own_margin))):
        row_of("out", position).store(block, lane)


class Backup:
    """Minimises Q, with a `kernel` that was compiled from `back_up`."""

    def __init__(self, model: Model, kernel: Kernel, threads: int | None) -> None:
        self._kernel, self._faults = kernel, Faults(model, kernel)
        self._points = PointKernel(kernel, {"policy": len(model.problem.actions), "out": 3}, threads)

    def bind(self, tables: Mapping[str, Any], effort: Effort) -> None:
        self._kernel.bind({**tables, **effort.arguments()})

    def __call__(self, states: Array, actions: Array | float = 0.0) -> tuple[Array, Array]:
        """The best actions, and the rows: their Q, the least margin of any action, and their own margin. The next
        call reuses both arrays."""
        self._points.take(states)["policy"][:] = actions
        arrays = self._points.run()
        self._faults.check()
        return arrays["policy"], arrays["out"]


def allowed_costs(found: Array) -> Array:
    """The Q of a backup's rows, infinite where its action is not allowed."""
    return np.where(found[2] > DOUBLE_SLACK, np.inf, found[0])
