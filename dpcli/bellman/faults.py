"""How a kernel reports the first step that is not a number."""

from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.arguments import Arguments, Doubles, Longs
from dpcli.jit.flow import branch
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, number
from dpcli.jit.memory import Block
from dpcli.jit.trace import ACTIVE, I64
from dpcli.model.diagnosis import diagnose
from dpcli.model.step import Model


class FaultReport(Arguments):
    flag: Longs = Longs()
    lanes: Doubles = Doubles()
    """The lanes of the first block that met one: which of them did, then each variable."""


def reported_names(model: Model) -> tuple[str, ...]:
    return (*model.problem.state_names, *model.problem.action_names, *model.noise_names, "step")


def report_fault(model: Model, values: dict[str, Lane], broken: Lane) -> None:
    with branch(broken), branch(FaultReport.flag.claim()):
        width = ACTIVE.get().target.width
        rows = [number(broken), *(values.get(name, number(0)) for name in reported_names(model))]
        for position, lane in enumerate(rows):
            FaultReport.lanes.shifted(position * width).store(Block(number(0, I64), number(width, I64)), lane)


class Faults:
    """Where a backup kernel reports its first broken step."""

    def __init__(self, model: Model, kernel: Kernel, xp: Any = np) -> None:
        self._model, self._flag = model, xp.zeros(1, np.int64)
        self._lanes: Array = xp.zeros((1 + len(reported_names(model)), kernel.target.width))
        kernel.bind(FaultReport(flag=self._flag, lanes=self._lanes))

    def take(self) -> dict[str, float] | None:
        """Where it happened, if it has."""
        if not self._flag[0]:
            return None
        self._flag[0] = 0
        point = self._lanes[1:, int(self._lanes[0].argmax())].tolist()
        return dict(zip(reported_names(self._model), point, strict=True))

    def check(self) -> None:
        if point := self.take():
            raise diagnose(self._model, point)
