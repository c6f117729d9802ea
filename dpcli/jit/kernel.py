"""Trace a Python function into a kernel, bind its arguments by name, and run it."""

import copy
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import native
from dpcli.jit.flow import Variable, repeat
from dpcli.jit.lanes import BITS, Lane, number
from dpcli.jit.memory import Block, publish_totals
from dpcli.jit.trace import ACTIVE, F64, I64, Target, Trace


class CompileClock:
    """Seconds that this process has spent tracing and compiling."""

    seconds = 0.0


def cpu_target(real: str = F64, registers: int = 1) -> Target:
    """A block of `registers` vector registers. Two hide the latency of long chains of arithmetic."""
    return Target(real, min(16, registers * native.vector_bits() // BITS[real]))


_machine_code = lru_cache(maxsize=64)(native.machine_code)


class Kernel:
    """`body(block)` compiled for the CPU, with one set of arguments. Tracing the same code again compiles nothing."""

    def __init__(self, body: Callable[[Block], None], target: Target | None = None) -> None:
        began = time.perf_counter()
        self.target = target or cpu_target()
        self.seconds_an_item = 1.0
        trace = self._traced(body)
        self._function = self._compile(trace.module())
        CompileClock.seconds += time.perf_counter() - began
        self._slots = {name: (position, kind) for position, (name, kind) in enumerate(trace.arguments.items())}
        self._integers = np.zeros(len(self._slots) + 1, np.int64)
        self._reals = self._integers.view(np.float64)
        self._address = self._integers.ctypes.data
        self._arrays: dict[str, Any] = {}
        self._total_names = list(trace.totals)
        self._is_max = np.array([how == "max" for how, _ in trace.totals.values()], bool)
        self._empty_totals = np.where(self._is_max, -np.inf, 0)
        self._unbound = set(self._slots)
        self.bind(trace.constants | {"totals": self._stored_totals(self._empty_totals)})

    def copy(self) -> Self:
        """The same code with arguments of its own, which start as these."""
        twin = copy.copy(self)
        twin._integers, twin._arrays, twin._unbound = self._integers.copy(), dict(self._arrays), set(self._unbound)
        twin._reals, twin._address = twin._integers.view(np.float64), twin._integers.ctypes.data
        twin.bind({"totals": self._stored_totals(self._empty_totals)})
        return twin

    def _traced(self, body: Callable[[Block], None]) -> Trace:
        return self._walk(
            Trace(self.target), body, lambda: (number(0, I64), number(self.target.width, I64)), publish_totals
        )

    @staticmethod
    def _walk(
        trace: Trace,
        body: Callable[[Block], None],
        first_and_stride: Callable[[], tuple[Lane, Lane]],
        finish: Callable[[], None],
    ) -> Trace:
        token = ACTIVE.set(trace)
        try:
            first, stride = first_and_stride()
            start, end = Variable(Lane("%begin", I64, False) + first, varying=False), Lane("%end", I64, False)
            with repeat() as go_on:
                block = Block(start.get(), end)
                go_on(block.start < end)
                body(block)
                start.set(block.start + stride)
            finish()
        finally:
            ACTIVE.reset(token)
        return trace

    def _compile(self, module: str) -> Any:
        return _machine_code(module)

    def _address_of(self, name: str, array: Any) -> int:
        if not array.flags.c_contiguous:
            raise ValueError(f"kernel argument {name} is not contiguous")
        self._arrays[name] = array
        return array.ctypes.data

    def bind(self, arguments: dict[str, Any]) -> None:
        """Set arguments, which then stay set. A name that the kernel does not use is ignored."""
        for name, value in arguments.items():
            if name in self._slots:
                position, kind = self._slots[name]
                self._unbound.discard(name)
                if kind == F64:
                    self._reals[position] = value
                else:
                    self._integers[position] = value if kind == I64 else self._address_of(name, value)

    def bind_rest_to_zero(self) -> None:
        """Leave the unbound arguments 0 or null, for a kernel whose switches guard its arrays."""
        self._unbound.clear()

    def run(self, begin: int, end: int) -> None:
        """Work on the items [begin, end) in this thread. Other threads may run other items at the same time."""
        if self._unbound:
            raise ValueError(f"unbound kernel arguments: {sorted(self._unbound)}")
        self._launch(begin, end)

    def _launch(self, begin: int, end: int) -> None:
        self._function(self._address, begin, end)

    def _stored_totals(self, totals: Array) -> Array:
        return totals.copy()

    def _read_totals(self) -> Array:
        return self._arrays["totals"]

    def _write_totals(self, totals: Array) -> None:
        self._arrays["totals"][:] = totals

    def restore_totals(self, totals: dict[str, float]) -> None:
        self._write_totals(np.array([totals[name] for name in self._total_names]))

    def fold(self, parts: list[dict[str, float]]) -> dict[str, float]:
        """The totals of several launches together."""
        folds: list[Any] = [max if is_max else sum for is_max in self._is_max]
        return {name: how(part[name] for part in parts) for name, how in zip(self._total_names, folds, strict=True)}

    def totals(self) -> dict[str, float]:
        return dict(zip(self._total_names, self._read_totals().tolist(), strict=True)) if self._total_names else {}

    def take_totals(self) -> dict[str, float]:
        """The totals since they were last taken."""
        taken = self.totals()
        if taken:
            self._write_totals(self._empty_totals)
        return taken
