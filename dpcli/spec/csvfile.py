"""Numbers from CSV files as spreadsheets save them.

The separator is the one that makes the header readable. The decimal mark is the one under which every number of the
file is readable; if both are and they disagree, the file is refused unless its separator settles the matter.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.expr.parse import did_you_mean, shown
from dpcli.spec import limits
from dpcli.spec.decimals import is_number, to_floats
from dpcli.spec.errors import BadInput, BadRow, Fault

Row = list[str]
Words = Mapping[str, Sequence[str]]

_SEPARATORS = "\t;|,"
_HEAD_ROWS = 50
_CHUNK_CELLS = 1024  # Few enough rows to stay in the cache, and to be freed before the garbage collector looks.
_STARTS_AS_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?[.,]?[0-9][^a-zA-Z]*(?:[a-zA-Z][^a-zA-Z]*)?$|\s*[-+]?inf\s*$")
# In a file of one column, this is how a missing value differs from an empty row.
_EMPTY_CELL = re.compile(rb'\n""\r?\n(?="?[-+.0-9])')
_TOTAL = re.compile(r"\s*(?:grand |sub)?(?:totals?|sum|summe|average|mean)\W*$", re.IGNORECASE)


def read_columns(
    path: str | Path,
    names: Sequence[str],
    *,
    words: Words | None = None,
    check: Callable[[Array], Array] | None = None,
    may_be_infinite: bool = False,
) -> Array:
    """One row for each data row, and one column for each of `names`.

    `words` gives, by column, the words that it may hold; each stands for its position. `check` has the last say on the
    rows, and the `BadRow` that it raises is given its line.
    """
    file = _File(path)
    header = file.find_header(names)
    numbers = file.numbers([file.place_of(name, header, names) for name in names], names, len(header), words or {})
    if not may_be_infinite and np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        raise file.refuse(file.skipped + row, f"{names[column]} is infinite in this row; a finite number is needed")
    try:
        return check(numbers) if check else numbers
    except BadRow as error:
        raise file.refuse(file.skipped + error.row, error.cause) from None


def read_matrix(path: str | Path) -> Array:
    """Every number of the file, without its title, header and row labels. One row or column gives a flat list."""
    file = _File(path)
    heads = {separator: file.head(separator) for separator in _SEPARATORS}
    splitting = (mark for mark, rows in heads.items() if any(len(row) > 1 and _has_number(row) for row in rows))
    file.separator = next(splitting, ",")
    head = heads[file.separator]
    start = next((i for i, row in enumerate(head) if _has_number(row)), None)
    if start is None:
        raise file.refuse(None, "the file holds no numbers")
    filled = [i for row in head[start:] for i, cell in enumerate(row) if cell.strip()]
    first, width = min(filled), _width(head[start])
    has_corner = len(head) > start + 1 and not head[start][first].strip() and _width(head[start + 1]) > first + 1
    if has_corner:
        raise file.refuse(start, "this row starts with an empty cell; remove numbered labels, or name a column")
    header = head[start - 1] if start else []
    if (
        _width(header) == 1
        and file.separator == ","
        and width == 2
        and all(is_number(",".join(row), ",") for row in head[start:])
    ):
        message = "this may be two columns, or one with decimal commas; name the column, or give each a header"
        raise file.refuse(start, message)
    is_under_corner = _width(header) == width > first + 1 and not header[first].strip()
    if is_under_corner or not any(_has_number(row[first : first + 1]) for row in head[start:]):
        first += 1  # The first column holds row labels.
    file.skipped = start
    places = list(range(first, max(width, first + 1)))
    rows = file.content.count(file.separator.encode()) // (width - 1) if width > 1 else file.content.count(b"\n")
    if len(places) * (rows - start) > limits.LIST_ENTRIES:
        raise file.refuse(None, f"a list holds at most {limits.LIST_ENTRIES:,} entries")
    numbers = file.numbers(places, [f"column {place + 1}" for place in places], width, {})
    return numbers.ravel() if 1 in numbers.shape else numbers


def _has_number(row: Row) -> bool:
    return any(map(_STARTS_AS_NUMBER.match, row))


def _width(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _holds_data(row: Row) -> bool:
    first = row[0].strip() if row else ""
    return not first.startswith("# ") if first else bool("".join(row).strip())


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("# ").casefold())


class _File:
    """Rows are counted among those that hold data; `skipped` of them come before the numbers."""

    def __init__(self, path: str | Path) -> None:
        self.name, self.separator, self.skipped = str(path), ",", 0
        self.last_row: tuple[int, Row] = 0, []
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

    def _reader(self, separator: str, *, strict: bool = False) -> Any:
        return csv.reader(self._text(), delimiter=separator, skipinitialspace=True, strict=strict)

    def head(self, separator: str) -> list[Row]:
        rows: list[Row] = []
        try:
            for row in islice(filter(_holds_data, self._reader(separator)), _HEAD_ROWS):
                rows.append(row)
        except csv.Error:
            pass  # Under the right separator the fault is met again, and reported, when the numbers are read.
        return rows

    def refuse(self, row: int | None, message: str) -> BadInput:
        if row is None:
            return BadInput(Fault(self.name, None, message))
        reader = self._reader(self.separator)
        next(islice(filter(_holds_data, reader), row, None))
        return BadInput(Fault(self.name, reader.line_num, message))

    def find_header(self, names: Sequence[str]) -> Row:
        """The fullest row near the top that holds the names."""
        known = set(map(_key, names))
        rows = [(mark, i, row) for mark in _SEPARATORS for i, row in enumerate(self.head(mark))]
        if not rows:
            raise self.refuse(None, "the file is empty")

        def merit(candidate: tuple[str, int, Row]) -> tuple[int, int, int]:
            cells = {_key(cell) for cell in candidate[2]} - {""}
            labels = sum(not _STARTS_AS_NUMBER.match(cell) for cell in cells)
            return len(cells & known), labels, -candidate[1]

        self.separator, index, header = max(rows, key=merit)
        self.skipped = index + 1
        cells = [cell.strip() for cell in header if cell.strip()]
        for name in (name for name in names if _key(name) not in map(_key, cells)):
            message = f"there is no column {shown(name)} in the header {shown(cells)}{did_you_mean(name, cells)}"
            raise self.refuse(index, message)
        return header[: _width(header)]

    def place_of(self, name: str, header: Row, wanted: Sequence[str]) -> int:
        places = [i for i, cell in enumerate(header) if cell.strip() == name] or [
            i for i, cell in enumerate(header) if _key(cell) == _key(name) and cell.strip() not in wanted
        ]
        if len(places) > 1:
            raise self.refuse(self.skipped - 1, f"the header has {len(places)} columns named {shown(name)}")
        if not places:
            raise self.refuse(self.skipped - 1, f"there is no column {shown(name)}; letter case matters here")
        return places[0]

    def _chunks(self, needed: int, width: int) -> Iterator[tuple[int, list[Row]]]:
        reader = self._reader(self.separator, strict=True)
        rows, first = islice(filter(_holds_data, reader), self.skipped, None), self.skipped
        last: Row = []
        try:
            while chunk := list(islice(rows, max(1, _CHUNK_CELLS // (width + 1)))):
                for i, row in enumerate(chunk if set(map(len, chunk)) != {width} else ()):
                    if len(row) < needed or _width(row) > width:
                        hint = "; quote a number that holds a comma" * (self.separator == "," and len(row) > width)
                        raise self.refuse(first + i, f"this row should have {width} cells, not {_width(row)}{hint}")
                yield first, chunk
                first, last = first + len(chunk), chunk[-1]
        except csv.Error as error:
            raise BadInput(Fault(self.name, reader.line_num, f"not valid CSV ({error}); check its quotes")) from None
        if not last:
            raise self.refuse(self.skipped - 1, "there are no rows under the header")
        self.last_row = first - 1, last

    def _plain_numbers(self, places: Sequence[int], width: int) -> Array | None:
        """NumPy's faster reading of rows that need no judgement, or None if some row does."""
        reader, text = self._reader(self.separator), self._text()
        for _ in islice(filter(_holds_data, reader), self.skipped):
            pass
        body = text.read().split("\n", reader.line_num)[reader.line_num :]
        rows = "".join(body).rstrip()
        if self.separator == ";" and "." not in rows:
            rows = rows.replace(",", ".")
        elif self.separator == ";":
            return None
        last = rows[rows.rfind("\n") + 1 :].split(self.separator)
        if not rows or '"' in rows or "#" in rows or max(places) >= width or any(map(_TOTAL.match, last)):
            return None
        wanted = set(places)
        cells = np.dtype([("", float if place in wanted else "U1") for place in range(width)])
        try:
            table = np.loadtxt(rows.split("\n"), cells, comments=None, delimiter=self.separator, ndmin=1)
        except ValueError:
            return None
        numbers = np.column_stack([table[f"f{place}"] for place in places])
        return None if np.isnan(numbers).any() else numbers

    def numbers(self, places: Sequence[int], labels: Sequence[str], width: int, words: Words) -> Array:
        if (plain := self._plain_numbers(places, width)) is not None:
            return plain
        if width == 1 and (gap := _EMPTY_CELL.search(self.content)):
            line = self.content.count(b"\n", 0, gap.start()) + 2
            raise BadInput(Fault(self.name, line, f"{labels[0]} is empty in this row"))
        readings: dict[str, list[Array]] = {".": [], ",": []}
        first_doubt: tuple[int, str] | None = None
        for first, chunk in self._chunks(max(places) + 1, width):
            columns = [list(map(itemgetter(place), chunk)) for place in places]
            for i, label in enumerate(labels):
                if positions := {word: str(n) for n, word in enumerate(words.get(label, ())) if word.isidentifier()}:
                    positions = {word.casefold(): n for word, n in positions.items()} | positions
                    columns[i] = [
                        positions.get(c.strip()) or positions.get(c.strip().casefold(), c) for c in columns[i]
                    ]
            cells, marks = list(chain.from_iterable(columns)), list(readings)
            for mark in marks:
                try:
                    readings[mark].append(to_floats(cells, mark).reshape(len(places), -1).T)
                except ValueError:
                    del readings[mark]
            if not readings:
                raise self._unreadable(first, columns, labels, marks, words)
            if len(readings) == 2 and first_doubt is None:
                usual = "," if self.separator == ";" else "."
                for row, column in np.argwhere(readings["."][-1] != readings[","][-1]):
                    if usual not in columns[column][row]:
                        first_doubt = first + row, columns[column][row]
                        break
        if first_doubt and len(readings) == 2:
            message = "may hold a decimal mark or a thousands separator; save the file with commas between cells, "
            raise self.refuse(first_doubt[0], f"{shown(first_doubt[1])} {message}decimal points and no separators")
        index, last = self.last_row
        if any(_TOTAL.match(last[place]) for place in set(range(len(last))).difference(places)):
            raise self.refuse(index, "this row looks like a total, not data; remove it")
        mark = "," if "." not in readings or (self.separator == ";" and "," in readings) else "."
        return np.concatenate(readings[mark])

    def _unreadable(
        self, first: int, columns: list[Row], labels: Sequence[str], marks: list[str], words: Words
    ) -> BadInput:
        for row, cells in enumerate(zip(*columns, strict=True)):
            for label, cell in zip(labels, cells, strict=True):
                marks = [mark for mark in marks if is_number(cell, mark)]
                if marks:
                    continue
                if not cell.strip():
                    return self.refuse(first + row, f"{label} is empty in this row")
                if is_number(cell, ".") or is_number(cell, ","):
                    return self.refuse(first + row, f"{label}: {shown(cell)} has another decimal mark than the rest")
                choices = " or one of " + ", ".join(words[label][:12]) if words.get(label) else ""
                return self.refuse(first + row, f"{label}: {shown(cell)} is not a plain number{choices}")
        raise AssertionError("every cell is a number")
