"""What a kernel reads and writes: scalars, arrays, the problem's numbers, and totals over all items."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from dpcli.jit.flow import branch
from dpcli.jit.lanes import BITS, Lane, Value, across, lane_numbers, maximum, number, type_name, type_suffix
from dpcli.jit.trace import ACTIVE, BOOL, F32, F64, I32, I64, NUMPY_TYPES, Slot
from dpcli.records import record

TOTALS = Slot(None, "totals")
MOST_PARAMETERS = 1000
"""Further numbers are compiled in, since a GPU's kernel takes at most 32 kB of arguments."""


def scalar(slot: Slot, kind: str | None = None) -> Lane:
    """The number that is bound at launch; real by default."""
    trace = ACTIVE.get()
    kind = kind or trace.target.real
    passed_as = F64 if kind in (F32, F64) else I64
    return Lane(trace.argument(slot, passed_as), passed_as, False).to(kind)


def parameter(value: float, kind: str | None = None, use: Hashable = None) -> Lane:
    """A number of the problem. It is passed at launch, so that another value runs the same machine code; but 0, 1, -1
    and what is not finite simplify the code, and are compiled in. Calls for the same `use` share one argument."""
    constants = ACTIVE.get().constants
    slot = Slot(None, len(constants) if use is None else use)
    if slot not in constants and (value in (0, 1, -1) or not math.isfinite(value) or len(constants) > MOST_PARAMETERS):
        return number(value, kind)
    constants[slot] = value
    return scalar(slot, kind)


@record
class Block:
    """The items that one pass of a kernel works on: `width` of them from `start`, of which those below `end` exist."""

    start: Lane
    end: Lane

    @property
    def active(self) -> Lane:
        left = self.end - self.start
        return lane_numbers(I32) < (-maximum(-left, -ACTIVE.get().target.width)).to(I32)

    @property
    def index(self) -> Lane:
        return self.start + lane_numbers(I64)


@record
class Buffer:
    """A flat array. Floats are read as the kernel's real type and stored as `kind`. No index is checked."""

    pointer: str
    kind: str

    @property
    def is_given(self) -> Lane:
        """Whether the host bound an array, for one that it may leave out."""
        return Lane(ACTIVE.get().emit(f"icmp ne ptr {self.pointer}, null"), BOOL, False)

    def shifted(self, offset: Lane | int) -> Buffer:
        """The array from a shared `offset` on."""
        address = ACTIVE.get().emit(f"getelementptr {self.kind}, ptr {self.pointer}, {number(offset, I64).typed}")
        return Buffer(address, self.kind)

    def __getitem__(self, index: Lane | int) -> Lane:
        """One element for each lane, or one for all if `index` is shared."""
        return self.run(index if isinstance(index, Lane) else number(index, I64), 1)[0]

    def run(self, index: Lane, length: int) -> list[Lane]:
        """`length` (1, 2 or 4) neighbours from `index` on, for about the price of one."""
        trace = ACTIVE.get()
        if index.type == index.kind:
            first = self.shifted(Lane(index.text, index.kind, False))
            texts = [trace.emit(f"load {self.kind}, ptr {first.shifted(i).pointer}", False) for i in range(length)]
        else:
            texts = self._gather(index, length)
        return [self._as_read(Lane(text, self.kind, index.varying)) for text in texts]

    def _gather(self, index: Lane, length: int) -> list[str]:
        # Scalar loads, which beat the gather instructions of both x86 makers once they fetch two elements.
        trace, width = ACTIVE.get(), ACTIVE.get().target.width
        packed = length == 2 and BITS[self.kind] == 32
        piece = F64 if packed else self.kind if length == 1 else f"<{length} x {self.kind}>"
        pieces, typed, alignment = [], index.typed, BITS[self.kind] // 8
        for lane in range(width):
            offset = trace.emit(f"extractelement {typed}, i32 {lane}")
            if index.kind != I64:
                offset = trace.emit(f"zext {index.kind} {offset} to i64")
            address = trace.emit(f"getelementptr {self.kind}, ptr {self.pointer}, i64 {offset}")
            pieces.append(trace.emit(f"load {piece}, ptr {address}, align {alignment}", False))
        whole = f"<{width * length} x {self.kind}>"
        if packed or length == 1:
            joined = "poison"
            for lane, text in enumerate(pieces):
                joined = trace.emit(f"insertelement <{width} x {piece}> {joined}, {piece} {text}, i32 {lane}")
            if length == 1:
                return [joined]
            joined = trace.emit(f"bitcast <{width} x {piece}> {joined} to {whole}")
        else:
            size = length
            while len(pieces) > 1:
                pairs = zip(pieces[::2], pieces[1::2], strict=True)
                pieces = [_shuffle(f"<{size} x {self.kind}>", a, b, range(2 * size)) for a, b in pairs]
                size *= 2
            joined = pieces[0]
        return [_shuffle(whole, joined, "poison", range(i, width * length, length)) for i in range(length)]

    def load(self, block: Block) -> Lane:
        """The block's own elements; 0 in lanes past the end."""
        trace, wide = ACTIVE.get(), type_name(self.kind, True)
        address = self.shifted(block.start).pointer
        if wide == self.kind:
            text = trace.emit(f"load {wide}, ptr {address}", False)
        else:
            mask = block.active
            operands = ("ptr", address), (mask.type, mask.text), (wide, "zeroinitializer")
            text = trace.call(wide, f"llvm.masked.load.{type_suffix(self.kind, True)}.p0", *operands, pure=False)
        return self._as_read(Lane(text, self.kind, True))

    def store(self, block: Block, value: Value) -> None:
        """Write the block's own elements."""
        trace, lane = ACTIVE.get(), number(value, self.kind).spread()
        address = self.shifted(block.start).pointer
        whole = block.start + trace.target.width <= block.end
        with branch(whole):
            trace.body.append(f"store {lane.typed}, ptr {address}, align {BITS[self.kind] // 8}")
        if trace.target.width > 1:
            with branch(~whole):
                mask = block.active
                operands = (lane.type, lane.text), ("ptr", address), (mask.type, mask.text)
                trace.call("void", f"llvm.masked.store.{type_suffix(self.kind, True)}.p0", *operands)

    def put(self, index: Lane | int, value: Value) -> None:
        """Write one shared value at a shared index."""
        ACTIVE.get().body.append(f"store {number(value, self.kind).typed}, ptr {self.shifted(index).pointer}")

    def claim(self) -> Lane:
        """Set the first element to 1. True for the one thread that found it 0."""
        before = ACTIVE.get().emit(f"atomicrmw xchg ptr {self.pointer}, {self.kind} 1 monotonic", False)
        return Lane(before, self.kind, False) == 0

    def _as_read(self, lane: Lane) -> Lane:
        return number(lane) if lane.is_real else lane


def _shuffle(operand_type: str, a: str, b: str, picks: range) -> str:
    return ACTIVE.get().emit(f"shufflevector {operand_type} {a}, {operand_type} {b}, {_mask(picks)}")


@cache
def _mask(picks: range) -> str:
    return f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"


def buffer(slot: Slot, kind: str | None = None) -> Buffer:
    """The array that is bound at launch; real by default."""
    trace = ACTIVE.get()
    trace.elements[slot] = kind = kind or trace.target.real
    return Buffer(trace.argument(slot, "ptr"), kind)


def constant_buffer(values: Any, kind: str | None = None) -> Buffer:
    """An array that belongs to the kernel. Asking again for the same object costs nothing."""
    trace = ACTIVE.get()
    kind = kind or trace.target.real
    slot = Slot(None, (id(values), kind))
    if slot not in trace.constants:
        trace.constants[slot] = np.ascontiguousarray(values, NUMPY_TYPES[kind]).ravel()
        trace.keep_alive.append(values)
    return buffer(slot, kind)


def total(name: str, operation: str, value: Lane) -> None:
    """Fold `value` into a launch's total: "max", which ignores NaN, or "sum". A sum of whole numbers is exact, and so
    does not depend on how the work was shared out."""
    trace = ACTIVE.get()
    kind = F64 if operation == "sum" else value.kind
    wide = type_name(kind, True)
    if name not in trace.totals:
        slot = trace.emit_first(f"alloca {wide}", pure=False)
        empty = number(0 if operation == "sum" else -np.inf, kind).spread()
        trace.entry.append(f"store {empty.typed}, ptr {slot}")
        trace.totals[name] = (operation, (slot, kind))
    slot = trace.totals[name][1][0]
    so_far = Lane(trace.emit(f"load {wide}, ptr {slot}", False), kind, True)
    folded = so_far + value.to(kind) if operation == "sum" else maximum(value, so_far)
    trace.body.append(f"store {folded.typed}, ptr {slot}")


def publish_totals() -> None:
    """Merge this thread's totals into the launch's, at the end of the kernel."""
    trace = ACTIVE.get()
    for position, (operation, (slot, kind)) in enumerate(trace.totals.values()):
        wide = type_name(kind, True)
        lanes = Lane(trace.emit(f"load {wide}, ptr {slot}", False), kind, True)
        if operation == "sum" and wide != kind:
            function = f"llvm.vector.reduce.fadd.{type_suffix(kind, True)}"
            merged = Lane(trace.call(kind, function, (kind, "0.0"), (wide, lanes.text)), kind, False)
        else:
            merged = across("fmax", lanes).to(F64)
        address = buffer(TOTALS, F64).shifted(position).pointer
        trace.emit(
            f"atomicrmw {'fadd' if operation == 'sum' else 'fmax'} ptr {address}, {merged.typed} monotonic", False
        )
