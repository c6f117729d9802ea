"""Trace a Python function into a kernel, bind its arguments, and run it."""

import copy
import ctypes
import operator
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import native
from dpcli.jit.arguments import Arguments
from dpcli.jit.flow import Variable, repeat
from dpcli.jit.lanes import BITS, Lane, number
from dpcli.jit.memory import TOTALS, Block, publish_totals
from dpcli.jit.trace import ACTIVE, F64, I64, NUMPY_TYPES, Target, Trace


class CompileClock:
    """Seconds that this process has spent tracing and compiling."""

    seconds = 0.0


def cpu_target(real: str = F64, registers: int = 1, stored: str | None = None) -> Target:
    """A block of `registers` vector registers. Two hide the latency of long chains of arithmetic."""
    return Target(real, min(16, registers * native.vector_bits() // BITS[real]), stored=stored)


_machine_code = lru_cache(maxsize=64)(native.machine_code)


class _Place(NamedTuple):
    name: Any
    position: int | None
    at: int
    is_real: bool
    element: np.dtype | None
    """Of an array."""


class Kernel:
    """`body(block)` compiled for the CPU, with one set of arguments. It `takes` these groups of them and no others,
    and runs only when all that it reads are bound. Tracing the same code again compiles nothing."""

    def __init__(
        self, body: Callable[[Block], None], takes: Iterable[type[Arguments]], target: Target | None = None
    ) -> None:
        began = time.perf_counter()
        self.target = target or cpu_target()
        self.seconds_an_item = 1.0
        trace = self._traced(body)
        self._function = self._compile(trace.module())
        CompileClock.seconds += time.perf_counter() - began
        self._fields: dict[type | None, list[_Place]] = {group: [] for group in (None, *takes)}
        for at, (slot, passed_as) in enumerate(trace.arguments.items()):
            if slot.group not in self._fields:
                raise TypeError(
                    f"the kernel reads arguments that it does not take: {slot.group and slot.group.__name__}"
                )
            element = np.dtype(NUMPY_TYPES[trace.elements[slot]]) if slot in trace.elements else None
            self._fields[slot.group].append(_Place(slot.name, slot.position, at, passed_as == F64, element))
        own = self._fields.pop(None)
        self._totals_place = [place for place in own if place.name == TOTALS.name]
        self._total_names = list(trace.totals)
        self._is_max = np.array([how == "max" for how, _ in trace.totals.values()], bool)
        self._empty_totals = np.where(self._is_max, -np.inf, 0)
        self._unbound = {group for group, fields in self._fields.items() if group and fields}
        self._open(np.zeros(len(trace.arguments) + 1, np.int64), {})
        constants = {slot.name: value for slot, value in trace.constants.items()}
        self._set([place for place in own if place.name in constants], constants)

    def _open(self, block: Array, arrays: dict[int, Any]) -> None:
        """`block` has a word for each argument, and `arrays` keeps alive what they point to."""
        self._block, self._address, self._arrays = block, block.ctypes.data, arrays
        self._integers, self._reals = block.data, block.view(np.float64).data
        self._bound: dict[type, Arguments] = {}
        if self._total_names:
            self._totals = self._resident(self._stored_totals(self._empty_totals))
            self._set(self._totals_place, {TOTALS.name: self._totals})

    def copy(self) -> Self:
        """The same code with arguments of its own, which start as these."""
        twin = copy.copy(self)
        twin._unbound = set(self._unbound)
        twin._open(self._block.copy(), dict(self._arrays))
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

    def _resident(self, array: Any) -> Any:
        """`array` where the kernel can read it."""
        return array

    def _address_of(self, array: Any) -> int:
        if array.flags.writeable and array.size:  # in a third of the time
            return ctypes.addressof(ctypes.c_char.from_buffer(array))
        return array.ctypes.data

    def bind(self, *groups: Arguments) -> Self:
        """Set arguments, which then stay set."""
        for group in groups:
            kind = type(group)
            if self._bound.get(kind) is not group or self.target.gpu:  # a GPU holds copies of the host's arrays
                if kind not in self._fields:
                    raise TypeError(f"the kernel does not take {kind.__name__}")
                self._set(self._fields[kind], vars(group))
                self._bound[kind] = group
                self._unbound.discard(kind)
        return self

    def _set(self, places: list[_Place], values: Mapping[Any, Any]) -> None:
        integers, reals, arrays = self._integers, self._reals, self._arrays
        for name, position, at, is_real, element in places:
            value = values[name] if position is None else values[name][position]
            if is_real:
                reals[at] = value
            elif element is None:
                integers[at] = operator.index(value)
            elif value is None:
                integers[at], arrays[at] = 0, None
            elif value is not arrays.get(at):
                if value.dtype != element or not value.flags.c_contiguous:
                    raise TypeError(f"kernel argument {name} must be a contiguous array of {element}")
                arrays[at] = value = self._resident(value)
                integers[at] = self._address_of(value)

    def run(self, begin: int, end: int) -> None:
        """Work on the items [begin, end) in this thread. Other threads may run other items at the same time."""
        self._require_bound()
        self._launch(begin, end)

    def entry_point(self) -> tuple[int, int]:
        """The addresses of the code and of its arguments, for other machine code to call."""
        self._require_bound()
        return self._function.address, self._address

    def _require_bound(self) -> None:
        if self._unbound:
            raise TypeError(f"unbound kernel arguments: {sorted(group.__name__ for group in self._unbound)}")

    def _launch(self, begin: int, end: int) -> None:
        self._function(self._address, begin, end)

    def _stored_totals(self, totals: Array) -> Array:
        return totals.copy()

    def _read_totals(self) -> Array:
        return self._totals

    def _write_totals(self, totals: Array) -> None:
        self._totals[:] = totals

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
