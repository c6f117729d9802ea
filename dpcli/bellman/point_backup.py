"""The backup at any states, as a policy decides and as a Q value is priced."""

import numpy as np

from dpcli.bellman.arguments import Batch, Plans, Sweep, Written
from dpcli.bellman.faults import Faults
from dpcli.bellman.segment import Segment
from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel
from dpcli.jit.threads import run_shared
from dpcli.model.margins import DOUBLE_SLACK


class PointBackup:
    """Runs a double-precision kernel that was compiled around `back_up`. The caller binds its tables and its effort."""

    def __init__(self, segment: Segment, kernel: Kernel, threads: int | None) -> None:
        model = segment.model
        self.kernel, self._threads, self._faults = kernel, threads, Faults(model, kernel)
        self._actions, self._pieces = len(model.problem.actions), segment.pieces
        self._states, self._opposed = np.zeros((0, 0)), len(model.opposed)
        kernel.bind(Sweep(margins_move=True, deciding=True), segment.expectation.arguments(model.problem.options.seed))

    def _resize(self, shape: tuple[int, ...]) -> None:
        count = shape[1]
        self._states, self._plans = np.zeros(shape), np.zeros((self._pieces * self._actions, count))
        self._lengths = np.zeros(count, np.int8)
        zeros, self._q, self._margins = np.zeros((3, count))
        written = Written(before=zeros, after=self._q, margin_before=zeros, margin_after=self._margins)
        self._replies = np.zeros((self._opposed, count))
        plans = Plans(policy=self._plans, lengths=self._lengths, replies=self._replies)
        self.kernel.bind(Batch(count=count, states=self._states), plans, written)

    def actions(self, states: Array, kept: Array | None = None) -> Array:
        """The best of those that the effort tries. The next call reuses the array."""
        if states.shape != self._states.shape:
            self._resize(states.shape)
        self._states[:] = states
        self._plans[:] = 0 if kept is None else np.tile(kept, (self._pieces, 1))
        run_shared(self.kernel, states.shape[1], self._threads)
        self._faults.check()
        return self._plans[: self._actions]

    def replies(self, states: Array, actions: Array) -> Array:
        """The opponent's, where the effort is to keep the actions. The next call reuses the array."""
        self.actions(states, actions)
        return self._replies

    @property
    def q(self) -> Array:
        """Of the actions last returned, allowed or not."""
        return self._q

    @property
    def is_barred(self) -> Array:
        """Which of those actions are not allowed."""
        return self._margins > DOUBLE_SLACK

    def best(self, states: Array, kept: Array) -> tuple[Array, Array]:
        """The actions, and their `costs`."""
        costs = self.costs(states, kept)
        return self._plans[: self._actions].copy(), costs

    def costs(self, states: Array, kept: Array | None = None) -> Array:
        """The Q of those actions, infinite where they are not allowed."""
        self.actions(states, kept)
        return np.where(self.is_barred, np.inf, self._q)
