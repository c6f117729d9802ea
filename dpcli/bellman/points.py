"""Running a kernel at states of the caller's choosing."""

import numpy as np

from dpcli.bellman.arguments import Batch, Clock
from dpcli.expr.operations import Array
from dpcli.jit.arguments import Arguments, Reals
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, number
from dpcli.jit.memory import Block, Buffer
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import I64
from dpcli.model.step import Model


class Out(Arguments):
    """A reader's results, one row a quantity."""

    rows: Reals = Reals()


def row_of(array: Buffer, position: Lane | int) -> Buffer:
    """One row of an array that has a column for each state of the batch."""
    return array.shifted(Batch.count * number(position, I64))


def point_of(model: Model, block: Block) -> tuple[list[Lane], dict[str, Lane]]:
    """A block's states, in order and by name with the step."""
    names = model.problem.state_names
    point = [row_of(Batch.states, k).load(block) for k in range(len(names))]
    return point, dict(zip(names, point, strict=True)) | {"step": Clock.step}


class Reader:
    """Runs a double-precision kernel that writes `rows` numbers for each state. Its arrays are kept from call to call,
    since a control loop asks for one state at a time."""

    def __init__(self, kernel: Kernel, rows: int, threads: int | None = None) -> None:
        self.kernel, self._threads = kernel, threads
        self._states: Array = np.zeros((0, 0))
        self._out = np.zeros((rows, 0))

    def __call__(self, states: Array) -> Array:
        if states.shape != self._states.shape:
            self._states, self._out = np.zeros(states.shape), np.zeros((len(self._out), states.shape[1]))
            self.kernel.bind(Batch(count=states.shape[1], states=self._states), Out(rows=self._out))
        self._states[:] = states
        run_shared(self.kernel, states.shape[1], self._threads)
        return self._out
