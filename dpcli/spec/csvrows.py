"""A CSV file as rows of text, within the limits on its size, and the line that each row stands on."""

import csv
import io
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from dpcli.spec import limits
from dpcli.spec.errors import BadInput, Fault

Row = list[str]

SEPARATORS = "\t;|,"
HEAD_ROWS = 50


def width_of(row: Row) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)


def has_content(row: Row) -> bool:
    first = row[0].strip() if row else ""
    is_comment = first.startswith("# ") or (first == "#" and len(row) == 1)
    return not is_comment if first else bool("".join(row).strip())


class CsvFile:
    """Rows are counted from 0, among those that are neither empty nor comments."""

    def __init__(self, path: str | Path) -> None:
        self.name, self.separator = str(path), ","
        try:
            if Path(path).stat().st_size > limits.CSV_BYTES:
                raise self.refuse(None, f"a CSV file holds at most {limits.CSV_BYTES:,} bytes; use a .npy array")
            with open(path, "rb") as stream:
                self.content = stream.read(limits.CSV_BYTES)
        except OSError as error:
            raise self.refuse(None, f"cannot be read: {error.strerror}") from None
        if b"\0" in self.content:
            raise self.refuse(None, "this is not UTF-8 text; save it as CSV in UTF-8")
        if any(len(line) > limits.CSV_LINE for line in self._lines_at_risk()):
            raise self.refuse(None, f"a line of a CSV file holds at most {limits.CSV_LINE:,} bytes")

    def _lines_at_risk(self) -> Iterator[bytes]:
        """The line through every CSV_LINE-th byte: a line that is too long holds one of them."""
        for middle in range(limits.CSV_LINE, len(self.content), limits.CSV_LINE):
            before = self.content[middle - limits.CSV_LINE : middle].replace(b"\r", b"\n").rpartition(b"\n")[2]
            yield before + self.content[middle : middle + limits.CSV_LINE].replace(b"\r", b"\n").partition(b"\n")[0]

    def _text(self) -> io.TextIOWrapper:
        # Numbers are ASCII, so a stray byte in a title or an unused column does no harm.
        return io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8-sig", errors="replace")

    def reader(self, separator: str, *, strict: bool = False) -> Any:
        return csv.reader(self._text(), delimiter=separator, skipinitialspace=True, strict=strict)

    @cached_property
    def heads(self) -> dict[str, list[Row]]:
        """The first rows, as each separator splits them."""
        heads: dict[str, list[Row]] = {separator: [] for separator in SEPARATORS}
        for separator, rows in heads.items():
            try:
                for row in islice(filter(has_content, self.reader(separator)), HEAD_ROWS):
                    rows.append(row)
            except csv.Error:
                pass  # Under the right separator the fault is met again, and reported, when the numbers are read.
        return heads

    def lines_before(self, row: int) -> int:
        """How many lines the rows above `row` take."""
        reader = self.reader(self.separator)
        for _ in islice(filter(has_content, reader), row):
            pass
        return reader.line_num

    def text_from(self, row: int) -> str:
        lines = self.lines_before(row)
        return "".join(self._text().read().split("\n", lines)[lines:])

    def refuse(self, row: int | None, message: str) -> BadInput:
        return BadInput(Fault(self.name, None if row is None else self.lines_before(row + 1), message))
