"""Bad input, said so that the user can mend it."""

from dpcli.records import record


@record
class Fault:
    """`line` counts from 1, and is None where the input has no lines (an option, a dict)."""

    file: str | None
    line: int | None
    message: str

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class BadInput(ValueError):
    """One or more faults in what the user gave. The command line turns it into exit code 2."""

    def __init__(self, *faults: Fault | str) -> None:
        self.faults = tuple(Fault(None, None, fault) if isinstance(fault, str) else fault for fault in faults)
        super().__init__("\n".join(map(str, self.faults)))


class BadRow(BadInput):
    """A fault in one row of an array, counted from 0."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row + 1}: {cause}")
        self.row, self.cause = row, cause
