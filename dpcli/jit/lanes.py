"""The lane type: one number for each item of a block, or one that they all share, with Python's operators."""

from __future__ import annotations

import ctypes
import struct
from functools import cache
from typing import Any

import numpy as np

from dpcli.jit.trace import ACTIVE, BOOL, F32, F64, I8, I32, I64, NUMPY_TYPES

BITS = {BOOL: 1, I8: 8, I32: 32, I64: 64, F32: 32, F64: 64}

# For floats, then for integers. Integer division and right shifts take their operands as unsigned.
INSTRUCTIONS = {
    "+": ("fadd", "add"),
    "-": ("fsub", "sub"),
    "*": ("fmul", "mul"),
    "/": ("fdiv", "udiv"),
    "&": ("", "and"),
    "|": ("", "or"),
    "^": ("", "xor"),
    "<<": ("", "shl"),
    ">>": ("", "lshr"),
    "<": ("fcmp olt", "icmp slt"),
    "<=": ("fcmp ole", "icmp sle"),
    "==": ("fcmp oeq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne"),
}
NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "|": 0, "&": -1}


class Lane:
    """`kind` is an LLVM scalar type. A lane that is not `varying` is one scalar for the whole block."""

    __slots__ = ("kind", "literal", "text", "type", "varying")
    __array_ufunc__ = None

    def __init__(self, text: str, kind: str, varying: bool, literal: float | None = None) -> None:
        self.text, self.kind, self.varying, self.literal = text, kind, varying, literal
        self.type = ACTIVE.get().vector_types[kind] if varying else kind

    @property
    def is_real(self) -> bool:
        return self.kind in (F32, F64)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.text}"

    def spread(self, varying: bool = True) -> Lane:
        """This lane in the shape of a varying one."""
        if self.varying or not varying:
            return self
        trace = ACTIVE.get()
        wide = trace.vector_types[self.kind]
        if wide == self.kind:
            return Lane(self.text, self.kind, True)
        if self.literal is not None:
            return Lane(f"splat ({self.typed})", self.kind, True)
        first = trace.emit(f"insertelement {wide} poison, {self.typed}, i32 0")
        shuffle = f"shufflevector {wide} {first}, {wide} poison, {type_name(I32, True)} zeroinitializer"
        return Lane(trace.emit(shuffle), self.kind, True)

    def to(self, kind: str) -> Lane:
        """The same number in another type. A float must be in the integer's range, and loses its fraction."""
        if kind == self.kind:
            return self
        if self.literal is not None:
            return number(self.literal, kind)
        if kind == BOOL:
            return self != 0
        if self.kind == BOOL:
            return select(self, number(1, kind), 0)
        wider, to_real = BITS[kind] > BITS[self.kind], kind in (F32, F64)
        if self.is_real:
            instruction = ("fpext" if wider else "fptrunc") if to_real else "fptosi"
        else:
            instruction = "sitofp" if to_real else "sext" if wider else "trunc"
        cast = _result(f"{instruction} {self.typed} to {type_name(kind, self.varying)}", kind, self.varying)
        # An out-of-range float gives poison, which would defeat a later clamp.
        return _result(f"freeze {cast.typed}", kind, self.varying) if instruction == "fptosi" else cast

    def bits_as(self, kind: str) -> Lane:
        return _result(f"bitcast {self.typed} to {type_name(kind, self.varying)}", kind, self.varying)

    def __add__(self, other: Value) -> Lane:
        return _binary("+", self, other)

    def __sub__(self, other: Value) -> Lane:
        return _binary("-", self, other)

    def __rsub__(self, other: Value) -> Lane:
        return _binary("-", other, self)

    def __mul__(self, other: Value) -> Lane:
        return _binary("*", self, other)

    def __truediv__(self, other: Value) -> Lane:
        return _binary("/", self, other)

    def __rtruediv__(self, other: Value) -> Lane:
        return _binary("/", other, self)

    def __and__(self, other: Value) -> Lane:
        return _binary("&", self, other)

    def __or__(self, other: Value) -> Lane:
        return _binary("|", self, other)

    def __xor__(self, other: Value) -> Lane:
        return _binary("^", self, other)

    def __lshift__(self, other: Value) -> Lane:
        return _binary("<<", self, other)

    def __rshift__(self, other: Value) -> Lane:
        return _binary(">>", self, other)

    def __lt__(self, other: Value) -> Lane:
        return _binary("<", self, other)

    def __le__(self, other: Value) -> Lane:
        return _binary("<=", self, other)

    def __gt__(self, other: Value) -> Lane:
        return _binary("<", other, self)

    def __ge__(self, other: Value) -> Lane:
        return _binary("<=", other, self)

    def __eq__(self, other: Any) -> Lane:  # type: ignore[override]
        return _binary("==", self, other)

    def __ne__(self, other: Any) -> Lane:  # type: ignore[override]
        return _binary("!=", self, other)

    def __invert__(self) -> Lane:
        return self ^ True

    def __neg__(self) -> Lane:
        return _result(f"fneg {self.typed}", self.kind, self.varying) if self.is_real else 0 - self

    def __abs__(self) -> Lane:
        return intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a lane has no truth value while tracing: use select or branch")

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


Value = Lane | float


def type_name(kind: str, varying: bool) -> str:
    return ACTIVE.get().vector_types[kind] if varying else kind


def type_suffix(kind: str, varying: bool) -> str:
    """A type as it stands in the name of an LLVM intrinsic."""
    width, scalar = ACTIVE.get().target.width, {F32: "f32", F64: "f64"}.get(kind, kind)
    return f"v{width}{scalar}" if varying and width > 1 else scalar


def number(value: Value, kind: str | None = None) -> Lane:
    """A Python number or a lane as a lane of `kind`, by default the kernel's real type."""
    kind = kind or ACTIVE.get().target.real
    if isinstance(value, Lane):
        return value if value.kind == kind else value.to(kind)
    if kind in (F32, F64):
        rounded = ctypes.c_float(value).value if kind == F32 else float(value)
        return Lane("0x" + struct.pack(">d", rounded).hex(), kind, False, rounded)
    if kind == BOOL:
        return Lane("true" if value else "false", kind, False, bool(value))
    half = 1 << (BITS[kind] - 1)
    signed = (int(value) + half) % (2 * half) - half
    return Lane(str(signed), kind, False, signed)


def _result(instruction: str, kind: str, varying: bool) -> Lane:
    return Lane(ACTIVE.get().emit(instruction), kind, varying)


def _same_kind(a: Value, b: Value) -> tuple[Lane, Lane]:
    if not isinstance(a, Lane):
        a = number(a, b.kind if isinstance(b, Lane) else None)
    if not isinstance(b, Lane):
        return a, number(b, a.kind)
    if a.kind != b.kind:
        raise TypeError(f"lanes of different types: {sorted((a.kind, b.kind))}")
    return a, b


def _binary(symbol: str, left: Value, right: Value) -> Lane:
    a, b = _same_kind(left, right)
    kind = a.kind
    if a.literal is not None or b.literal is not None:
        neutral = True if symbol == "&" and kind == BOOL else NEUTRAL.get(symbol, np.nan)
        if b.literal == neutral:
            return a
        if a.literal == neutral and symbol not in "-/":
            return b
    if a.varying != b.varying:
        a, b = a.spread(), b.spread()
    instruction = INSTRUCTIONS[symbol][kind not in (F32, F64)]
    if kind == F32 and symbol in "+-*":
        instruction += " contract"  # double precision rounds exactly as NumPy does; single may fuse
    return _result(f"{instruction} {a.type} {a.text}, {b.text}", BOOL if "cmp" in instruction else kind, a.varying)


def select(condition: Lane | bool, then: Value, otherwise: Value) -> Lane:
    a, b = _same_kind(then, otherwise)
    test = number(condition, BOOL)
    if test.literal is not None or a.text == b.text:
        return a if test.literal else b
    if test.varying or a.varying or b.varying:
        a, b = a.spread(), b.spread()
    return _result(f"select {test.type} {test.text}, {a.type} {a.text}, {b.type} {b.text}", a.kind, a.varying)


def minimum(a: Value, b: Value) -> Lane:
    """One instruction. If either is NaN the result is `b`."""
    left, right = _same_kind(a, b)
    return select(left < right, left, right)


def maximum(a: Value, b: Value) -> Lane:
    """One instruction. If either is NaN the result is `b`."""
    left, right = _same_kind(a, b)
    return select(left > right, left, right)


def clamp(x: Lane, low: Value, high: Value) -> Lane:
    """NaN becomes `low`, which makes the result safe to use as an index."""
    return minimum(maximum(x, low), high)


def intrinsic(name: str, *values: Value) -> Lane:
    """One of fabs, sqrt, floor, ceil, roundeven, copysign and fma, which every target has."""
    given = [value for value in values if isinstance(value, Lane)]
    varying = any(lane.varying for lane in given)
    lanes = [_same_kind(value, given[0] if given else 0)[0].spread(varying) for value in values]
    first = lanes[0]
    function = f"llvm.{name}.{type_suffix(first.kind, first.varying)}"
    text = ACTIVE.get().call(first.type, function, *((lane.type, lane.text) for lane in lanes))
    return Lane(text, first.kind, first.varying)


def fma(a: Value, b: Value, c: Value) -> Lane:
    return intrinsic("fma", a, b, c)


def floor(x: Lane) -> Lane:
    return intrinsic("floor", x)


def epsilon() -> float:
    """Of the kernel's real type."""
    return float(np.finfo(NUMPY_TYPES[ACTIVE.get().target.real]).eps)


def is_finite(x: Lane) -> Lane:
    return abs(x) < np.inf


def across(operation: str, x: Lane) -> Lane:
    """One scalar from a block's lanes: "or" and "and" of masks, "smax" of integers, "fmax" of floats."""
    if x.type == x.kind:
        return Lane(x.text, x.kind, False)
    function = f"llvm.vector.reduce.{operation}.{type_suffix(x.kind, True)}"
    return Lane(ACTIVE.get().call(x.kind, function, (x.type, x.text)), x.kind, False)


def any_lane(mask: Lane) -> Lane:
    return across("or", mask)


def lane_numbers(kind: str) -> Lane:
    """0, 1, ... width - 1."""
    return Lane(_counting(kind, ACTIVE.get().target.width), kind, True)


@cache
def _counting(kind: str, width: int) -> str:
    entries = [number(i, kind) for i in range(width)]
    return f"<{', '.join(entry.typed for entry in entries)}>" if width > 1 else entries[0].text
