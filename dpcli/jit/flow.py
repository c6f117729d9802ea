"""Variables, branches and loops that run when the kernel does. A condition is one scalar for the whole block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dpcli.jit.lanes import Lane, Value, any_lane, number, select, type_name
from dpcli.jit.trace import ACTIVE, BOOL, I32


class Variable:
    """A lane that can be assigned inside a branch or a loop and read after it."""

    def __init__(self, initial: Value, kind: str | None = None, varying: bool = True) -> None:
        first = initial if isinstance(initial, Lane) and kind is None else number(initial, kind)
        self.kind, self.varying = first.kind, varying
        self._slot = ACTIVE.get().emit_first(f"alloca {type_name(self.kind, varying)}", pure=False)
        self.set(first)

    def get(self) -> Lane:
        text = ACTIVE.get().emit(f"load {type_name(self.kind, self.varying)}, ptr {self._slot}", pure=False)
        return Lane(text, self.kind, self.varying)

    def set(self, value: Value, where: Lane | bool = True) -> None:
        lane = number(value, self.kind)
        if lane.varying and not self.varying:
            raise TypeError("a varying lane does not fit in a shared variable")
        if where is not True:
            lane = select(where, lane, self.get())
        ACTIVE.get().body.append(f"store {lane.spread(self.varying).typed}, ptr {self._slot}")

    def add(self, value: Value) -> None:
        self.set(self.get() + value)


class Local:
    """`count` real lanes on the stack, read and written at a shared index."""

    def __init__(self, count: int) -> None:
        self._kind = ACTIVE.get().target.real
        self._type = type_name(self._kind, True)
        self._slots = ACTIVE.get().emit_first(f"alloca {self._type}, i32 {count}", pure=False)

    def _address(self, index: Lane) -> str:
        return ACTIVE.get().emit(f"getelementptr {self._type}, ptr {self._slots}, {index.typed}")

    def __getitem__(self, index: Lane) -> Lane:
        return Lane(ACTIVE.get().emit(f"load {self._type}, ptr {self._address(index)}", pure=False), self._kind, True)

    def put(self, index: Lane, value: Lane) -> None:
        ACTIVE.get().body.append(f"store {value.spread().typed}, ptr {self._address(index)}")


@contextmanager
def branch(condition: Lane | bool) -> Iterator[None]:
    """Run the body if `condition` holds in any lane. The body itself masks what it assigns."""
    trace = ACTIVE.get()
    body, after = trace.name("then"), trace.name("after")
    trace.body.append(f"br {any_lane(number(condition, BOOL)).typed}, label %{body}, label %{after}")
    trace.label(body)
    with trace.scope():
        yield
    trace.body.append(f"br label %{after}")
    trace.label(after)


@contextmanager
def repeat() -> Iterator[Callable[[Lane], None]]:
    """An endless loop. It yields `go_on(condition)`, which leaves the loop unless the condition holds in some lane."""
    trace = ACTIVE.get()
    top, after = trace.name("top"), trace.name("after")

    def go_on(condition: Lane) -> None:
        rest = trace.name("rest")
        trace.body.append(f"br {any_lane(condition).typed}, label %{rest}, label %{after}")
        trace.label(rest)

    trace.body.append(f"br label %{top}")
    trace.label(top)
    with trace.scope():
        yield go_on
    trace.body.append(f"br label %{top}")
    trace.label(after)


@contextmanager
def loop(count: Lane | int) -> Iterator[Lane]:
    """Run the body for 0, 1, ... count - 1. A count of 1 known while tracing leaves no loop behind."""
    if (count.literal if isinstance(count, Lane) else count) == 1:
        yield number(0, I32)
        return
    limit = count if isinstance(count, Lane) else number(count, I32)
    counter = Variable(0, limit.kind, varying=False)
    # The test stands at the bottom, so that LLVM can lift what does not change out of the body.
    with branch(limit > 0), repeat() as go_on:
        index = counter.get()
        yield index
        counter.set(index + 1)
        go_on(index + 1 < limit)
