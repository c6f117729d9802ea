"""The record of one kernel: ordinary Python runs once, and what it does to lanes is kept as LLVM IR text.

A kernel is `void kernel(ptr arguments, i64 begin, i64 end)`. It walks [begin, end) a block of `width` items at a time.
On a CPU a block is a vector; on a GPU it is one thread's item. Arguments take their places in the order of first use.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from dpcli.records import record

F32, F64, BOOL, I8, I32, I64 = "float", "double", "i1", "i8", "i32", "i64"
NUMPY_TYPES: dict[str, Any] = {F32: np.float32, F64: np.float64, I8: np.int8, I32: np.int32, I64: np.int64}


@record
class Target:
    """`real` is the type that arithmetic is done in, and `stored` that of the tables it reads, if it is another."""

    real: str
    width: int
    gpu: bool = False
    stored: str | None = None


class Slot(NamedTuple):
    """One argument: a field of a group or, with no group, a value that belongs to the kernel."""

    group: type | None
    name: Any
    position: int | None = None


class Trace:
    def __init__(self, target: Target) -> None:
        self.target, width = target, target.width
        self.vector_types = {kind: f"<{width} x {kind}>" if width > 1 else kind for kind in (BOOL, *NUMPY_TYPES)}
        self.arguments: dict[Slot, str] = {}
        """How each is passed: as a double, a 64-bit integer or a pointer."""
        self.elements: dict[Slot, str] = {}
        """The type that each array is read as."""
        self.constants: dict[Slot, Any] = {}
        self.totals: dict[str, tuple[str, Any]] = {}
        self.keep_alive: list[Any] = []
        self.entry: list[str] = []
        self.body: list[str] = []
        self.declarations: set[str] = set()
        self._known: dict[Hashable, Any] = {}
        """The pure instructions that are sure to have run, in the order of their scopes."""
        self._first: dict[str, str] = {}
        self._places: dict[Slot, int] = {}
        self._count = 0

    def name(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str, pure: bool = True) -> str:
        """The register that holds `instruction`. A pure one is reused wherever an earlier copy is sure to have run."""
        if pure and (register := self._known.get(instruction)):
            return register
        self._count += 1
        register = f"%v{self._count}"
        self.body.append(f"{register} = {instruction}")
        if pure:
            self._known[instruction] = register
        return register

    def once(self, key: Hashable, work: Callable[[], Any]) -> Any:
        """As `emit`, for a result of many instructions."""
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    def emit_first(self, instruction: str, pure: bool = True) -> str:
        """As `emit`, but run once, before the first block."""
        if not pure or instruction not in self._first:
            self._first[instruction] = self.name()
            self.entry.append(f"{self._first[instruction]} = {instruction}")
        return self._first[instruction]

    def place_of(self, slot: Slot, passed_as: str) -> int:
        self.arguments.setdefault(slot, passed_as)
        return self._places.setdefault(slot, len(self._places))

    def argument(self, slot: Slot, passed_as: str) -> str:
        address = self.emit_first(f"getelementptr i64, ptr %arguments, i64 {self.place_of(slot, passed_as)}")
        return self.emit_first(f"load {passed_as}, ptr {address}")

    def call(self, result: str, function: str, *operands: tuple[str, str], pure: bool = True) -> str:
        self.declarations.add(f"declare {result} @{function}({', '.join(kind for kind, _ in operands)})")
        text = f"call {result} @{function}({', '.join(map(' '.join, operands))})"
        if result == "void":
            self.body.append(text)
            return ""
        return self.emit(text, pure)

    def label(self, name: str) -> None:
        self.body.append(f"{name}:")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may not run, so that nothing after it may reuse its registers."""
        known = len(self._known)
        yield
        for _ in range(len(self._known) - known):
            self._known.popitem()

    def module(self) -> str:
        convention = "ptx_kernel " if self.target.gpu else ""
        header = f"define {convention}void @kernel(ptr noalias %arguments, i64 %begin, i64 %end) #0 {{"
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        lines = [header, "entry:", *self.entry, *self.body, "ret void", "}", attributes, *sorted(self.declarations)]
        return "\n".join(lines)


ACTIVE: ContextVar[Trace] = ContextVar("trace")
