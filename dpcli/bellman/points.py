"""Running a kernel at states of the caller's choosing."""

from collections.abc import Mapping

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, number
from dpcli.jit.memory import Block, Buffer, buffer, scalar
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import I64
from dpcli.model.step import Model


def row_of(name: str, position: Lane | int, kind: str | None = None) -> Buffer:
    """One row of an array that has a column for each point."""
    return buffer(name, kind).shifted(scalar("plane", I64) * number(position, I64))


def point_of(model: Model, block: Block) -> tuple[list[Lane], dict[str, Lane]]:
    """A block's states, in order and by name."""
    names = model.problem.state_names
    point = [row_of("states", k).load(block) for k in range(len(names))]
    return point, dict(zip(names, point, strict=True)) | {"step": scalar("step")}


class PointKernel:
    """Gives a double-precision kernel "states" and its other arrays, each with `rows[name]` rows of "count" points.
    They are kept from call to call, since a control loop asks for one state at a time."""

    def __init__(self, kernel: Kernel, rows: Mapping[str, int], threads: int | None = None) -> None:
        self.kernel, self._rows, self._threads = kernel, rows, threads
        self.arrays: dict[str, Array] = {}
        self._count = -1

    def take(self, states: Array) -> dict[str, Array]:
        if states.shape[1] != self._count:
            self._count = count = states.shape[1]
            self.arrays = {
                name: np.zeros((rows, count)) for name, rows in {**self._rows, "states": len(states)}.items()
            }
            self.kernel.bind(self.arrays | {"count": count, "plane": count})
        self.arrays["states"][:] = states
        return self.arrays

    def run(self) -> dict[str, Array]:
        run_shared(self.kernel, self._count, self._threads)
        return self.arrays
