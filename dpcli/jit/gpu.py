"""Kernels as PTX, launched through CuPy.

A launch has as many threads as the GPU holds at once, and each strides through the items. Arguments are kernel
parameters, which cost no loads or registers and let LLVM see that pointers are global. A thread adds its totals once,
with native atomics, into one of SLOTS copies, which the host folds.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import native
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, select
from dpcli.jit.memory import TOTALS, buffer
from dpcli.jit.trace import F32, F64, I32, I64, Slot, Target, Trace

GROUP, SLOTS = 128, 256
MOST_REGISTERS = {F32: 128, F64: 255}
"""Of a thread. Fewer let more threads hide the latency of look-ups, until too many values spill to memory."""

MAGNITUDE = 2**63 - 1
"""Flipping these bits of a negative double makes doubles sort as integers do, for which an atomic maximum exists."""


class GpuTrace(Trace):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.singles: list[int] = []
        """The real arguments that are passed in single precision too, so that no thread has to convert them."""

    def argument(self, slot: Slot, passed_as: str) -> str:
        return f"%argument{self.place_of(slot, passed_as)}"

    def emit(self, instruction: str, pure: bool = True) -> str:
        if not (found := re.fullmatch(r"fptrunc double %argument(\d+) to float", instruction)):
            return super().emit(instruction, pure)
        if int(found[1]) not in self.singles:
            self.singles.append(int(found[1]))
        return f"%single{found[1]}"

    def module(self) -> str:
        parameters = [f"{kind} %argument{position}" for position, kind in enumerate(self.arguments.values())]
        parameters += [f"float %single{position}" for position in self.singles]
        text = super().module().replace("ptr noalias %arguments", ", ".join(parameters), 1)
        return text.replace("nounwind", f'nounwind "nvvm.maxnreg"="{MOST_REGISTERS[self.target.real]}"', 1)

    def first_and_stride(self) -> tuple[Lane, Lane]:
        thread, threads, group, groups = (
            Lane(self.call(I32, f"llvm.nvvm.read.ptx.sreg.{register}.x"), I32, False).to(I64)
            for register in ("tid", "ntid", "ctaid", "nctaid")
        )
        return group * threads + thread, groups * threads

    def publish_totals(self) -> None:
        slot = self.first_and_stride()[0] & (SLOTS - 1)
        for position, (operation, (variable, kind)) in enumerate(self.totals.values()):
            total = Lane(self.emit(f"load {kind}, ptr {variable}", False), kind, False).to(F64)
            if operation == "max":
                bits = total.bits_as(I64)
                total = select(bits < 0, bits ^ MAGNITUDE, bits)
            address = buffer(TOTALS, F64).shifted(slot + position * SLOTS).pointer
            how = "fadd" if operation == "sum" else "max"
            self.emit(f'atomicrmw {how} ptr {address}, {total.typed} syncscope("device") monotonic', False)


@lru_cache(maxsize=64)
def _loaded(text: str) -> tuple[Any, int]:
    """The kernel, and how many groups of its threads the GPU holds at once."""
    import cupy

    module = cupy.cuda.Module()
    module.load(native.ptx(text).encode())
    function = module.get_function("kernel")
    resident = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, GROUP, 0)
    return function, resident * cupy.cuda.Device().attributes["MultiProcessorCount"]


class GpuKernel(Kernel):
    """An array of the host's is copied to the GPU when it is bound."""

    def _traced(self, body: Any) -> Trace:
        trace = GpuTrace(self.target)
        self._singles = trace.singles
        return self._walk(trace, body, trace.first_and_stride, trace.publish_totals)

    def _compile(self, module: str) -> Any:
        return _loaded(module)

    def _resident(self, array: Any) -> Any:
        import cupy

        return cupy.asarray(array)

    def _address_of(self, array: Any) -> int:
        return array.data.ptr

    def _launch(self, begin: int, end: int) -> None:
        function, resident = self._function
        with np.errstate(over="ignore"):
            singles = self._block.view(np.float64)[self._singles].astype(np.float32)
        arguments = (*self._block[:-1], *singles, np.int64(begin), np.int64(end))
        function((min(resident, -(-(end - begin) // GROUP)),), (GROUP,), arguments)

    def _sortable(self, slots: Array) -> Array:
        """Its own inverse."""
        bits = slots.view(np.int64)
        return np.where(self._is_max[:, None] & (bits < 0), bits ^ MAGNITUDE, bits).view(np.float64)

    def _read_totals(self) -> Array:
        slots = self._sortable(self._totals.get())
        return np.array([row.max() if is_max else row.sum() for row, is_max in zip(slots, self._is_max, strict=True)])

    def _write_totals(self, totals: Array) -> None:
        self._totals.set(self._stored_totals(totals))

    def _stored_totals(self, totals: Array) -> Array:
        slots = np.repeat(self._empty_totals[:, None], SLOTS, axis=1)
        slots[:, 0] = totals
        return self._sortable(slots)
