"""Collecting every fault of a problem, so that the user sees them all at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dpcli.expr.values import ExpressionError
from dpcli.spec import limits
from dpcli.spec.errors import BadInput, Fault


class Refusal(Exception):
    """A fault at a dotted key."""

    def __init__(self, key: str, message: str) -> None:
        self.key, self.message = key, message


class AlreadyReported(Exception):
    """This part cannot be checked, because it rests on a part whose fault is already listed."""


def is_within(key: str, outer: str) -> bool:
    return key == outer or key.startswith((outer + ".", outer + "["))


def line_of(key: str, lines: Mapping[str, int]) -> int | None:
    """Of a dotted `key`, or of the nearest key above it. An element is under its vector."""
    while key and key not in lines:
        key = key.rpartition("[" if key.endswith("]") else ".")[0]
    return lines.get(key)


class Faults:
    def __init__(self, file: str | None, lines: Mapping[str, int], overridden: tuple[str, ...] = ()) -> None:
        self.file, self.lines, self.overridden = file, lines, overridden
        self.found: list[Fault] = []
        self.muted: set[str] = set()

    def add(self, key: str, message: str) -> None:
        if key in self.muted:
            return
        message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
        if any(is_within(key, outer) for outer in self.overridden):
            self.extend(Fault(self.file, None, f"{_printable(key)} (overridden): {message}"))
            return
        self.extend(Fault(self.file, line_of(key, self.lines), f"{_printable(key)}: {message}" if key else message))

    def rename(self, old: str, new: str) -> None:
        """Let the faults under a mended key keep their lines."""
        self.lines = {new + key[len(old) :] if is_within(key, old) else key: line for key, line in self.lines.items()}

    def extend(self, *faults: Fault) -> None:
        self.found.extend(fault for fault in faults if fault not in self.found)
        if len(self.found) >= limits.FAULTS:
            self.check()

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Note a fault of the block, and go on after it."""
        try:
            yield
        except Refusal as refusal:
            self.add(refusal.key, refusal.message)
        except ExpressionError as error:
            self.add(key, str(error))
        except AlreadyReported:
            pass

    def check(self) -> None:
        if self.found:
            raise BadInput(*sorted(self.found, key=lambda fault: (fault.file != self.file, fault.line or 0)))


def _printable(key: str) -> str:
    return key if key.isprintable() and len(key) <= 120 else repr(key[:120])
