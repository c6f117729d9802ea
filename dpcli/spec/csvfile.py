"""Numbers from CSV files as spreadsheets save them.

The decimal mark is the one under which every number of the file is readable; if both are and they disagree, the file
is refused unless its separator settles the matter.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from dpcli.expr.operations import Array
from dpcli.expr.parse import shown
from dpcli.spec import csvlayout
from dpcli.spec.csvkinds import is_label
from dpcli.spec.csvlayout import Layout, Words
from dpcli.spec.csvrows import CsvFile, Row, has_content, width_of
from dpcli.spec.decimals import is_number, to_floats
from dpcli.spec.errors import BadInput, BadRow, Fault
from dpcli.spec.gaps import CHOICES, Missing, is_gap, without_gaps

_CHUNK_CELLS = 1024  # Few enough rows to stay in the cache, and to be freed before the garbage collector looks.
_QUOTED_EMPTY_LINE = re.compile(r'^""$', re.MULTILINE)
_EMPTY_LINE = re.compile(r"(?<=\S)[ \t]*\n[ \t]*\n")
_TOTAL = re.compile(r"\s*(?:grand |sub)?(?:totals?|sum|summe|average|mean)\W*$", re.IGNORECASE)
_ABOUT_GAPS = f"; beside file, add missing: {CHOICES}"


def read_columns(
    path: str | Path, names: Sequence[str], *, words: Words | None = None, check: Callable[[Array], Array] | None = None
) -> Array:
    """Finite numbers, with one row for each data row and one column for each of `names`.

    `words` gives, by column, the words that it may hold; each stands for its position. `check` has the last say on the
    rows, and the `BadRow` that it raises is given its line.
    """
    file, words = CsvFile(path), words or {}
    layout = csvlayout.by_names(file, names, words, has_positions=False)
    numbers = _Body(file, layout, names, words).numbers()
    if np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        raise file.refuse(layout.start + row, f"{names[column]} is infinite in this row; a finite number is needed")
    try:
        return check(numbers) if check else numbers
    except BadRow as error:
        raise file.refuse(layout.start + error.row, error.cause) from None


def read_series(path: str | Path, column: str | int, missing: Missing | None = None) -> Array:
    """One column, by its heading or by its position."""
    file = CsvFile(path)
    if isinstance(column, str):
        layout, label = csvlayout.by_names(file, [column], {}, has_positions=True), column
    else:
        layout, label = csvlayout.by_position(file, column), f"position {column}"
    return _Body(file, layout, [label], {}, missing, _ABOUT_GAPS).filled().ravel()


def read_matrix(path: str | Path, missing: Missing | None = None) -> Array:
    """Every number of the file, without its title, header and row labels. One row or column gives a flat list."""
    file = CsvFile(path)
    layout = csvlayout.of_matrix(file, has_gaps=missing is not None)
    labels = [f"column {place + 1}" for place in layout.places]
    return _Body(file, layout, labels, {}, missing, _ABOUT_GAPS).filled()


class _Body:
    """The rows of data. Without `missing` a gap is refused, with `advice`."""

    def __init__(
        self,
        file: CsvFile,
        layout: Layout,
        labels: Sequence[str],
        words: Words,
        missing: Missing | None = None,
        advice: str = "",
    ) -> None:
        self.file, self.start, self.width, self.places = file, layout.start, layout.width, layout.places
        self.labels, self.words, self.missing, self.advice = labels, words, missing, advice
        self.first_row: Row = []
        self.last_row: tuple[int, Row] = 0, []

    def filled(self) -> Array:
        """The numbers without gaps. One row or column gives a flat list."""
        numbers = self.numbers()
        is_one_row = len(numbers) == 1
        table = numbers.T if is_one_row else numbers
        try:
            table = table if self.missing is None else without_gaps(table, self.missing)
        except BadRow as error:
            raise self.file.refuse(self.start + (0 if is_one_row else error.row), error.cause) from None
        return table.ravel() if 1 in numbers.shape else table

    def numbers(self) -> Array:
        """NaN stands for a gap."""
        if self.width == 1:
            self._mark_empty_cells()
        plain = self._plain_numbers()
        return self._judged_numbers() if plain is None else plain

    def _mark_empty_cells(self) -> None:
        """In a file of one column, `""` is an empty cell, and an empty line may be one or may be nothing."""
        file, fills = self.file, self.missing not in (None, "skip")
        if not fills and b'""' not in file.content:
            return
        above = file.lines_before(self.start)
        text, count = _QUOTED_EMPTY_LINE.subn("-", file.text_from(self.start).rstrip())
        if fills and (empty := _EMPTY_LINE.search(text)):
            cause = "this empty line may be a missing value or only spacing; write NaN in it, or remove it"
            raise BadInput(Fault(file.name, above + text.count("\n", 0, empty.end()), cause))
        if count:
            file.content = b"".join(file.content.splitlines(keepends=True)[:above]) + text.encode()

    def _plain_numbers(self) -> Array | None:
        """NumPy's faster reading of rows that need no judgement, or None if some row does."""
        separator, places, rows = self.file.separator, self.places, self.file.text_from(self.start).rstrip()
        if separator == ";" and "." not in rows:
            rows = rows.replace(",", ".")
        elif separator == ";":
            return None
        last = rows[rows.rfind("\n") + 1 :].split(separator)
        if not rows or '"' in rows or "#" in rows or max(places) >= self.width or any(map(_TOTAL.match, last)):
            return None
        wanted = set(places)
        cells = np.dtype([("", float if place in wanted else "U1") for place in range(self.width)])
        try:
            table = np.loadtxt(rows.split("\n"), cells, comments=None, delimiter=separator, ndmin=1)
        except ValueError:
            return None
        numbers = np.column_stack([table[f"f{place}"] for place in places])
        return None if np.isnan(numbers).any() else numbers

    def _chunks(self) -> Iterator[tuple[int, list[Row]]]:
        file, width, needed = self.file, self.width, max(self.places) + 1
        reader = file.reader(file.separator, strict=True)
        rows, first = islice(filter(has_content, reader), self.start, None), self.start
        last: Row = []
        try:
            while chunk := list(islice(rows, max(1, _CHUNK_CELLS // (width + 1)))):
                for i, row in enumerate(chunk if set(map(len, chunk)) != {width} else ()):
                    if len(row) < needed or width_of(row) > width:
                        hint = "; quote a number that holds a comma" * (file.separator == "," and len(row) > width)
                        raise file.refuse(first + i, f"this row should have {width} cells, not {width_of(row)}{hint}")
                self.first_row = self.first_row or chunk[0]
                yield first, chunk
                first, last = first + len(chunk), chunk[-1]
        except csv.Error as error:
            raise BadInput(Fault(file.name, reader.line_num, f"not valid CSV ({error}); check its quotes")) from None
        if not last:
            raise file.refuse(self.start - 1, "there are no rows under the header")
        self.last_row = first - 1, last

    def _columns(self, chunk: list[Row]) -> list[Row]:
        """The wanted cells, with its position for each word."""
        columns = [list(map(itemgetter(place), chunk)) for place in self.places]
        for i, label in enumerate(self.labels):
            if positions := {word: str(n) for n, word in enumerate(self.words.get(label, ())) if word.isidentifier()}:
                positions = {word.casefold(): n for word, n in positions.items()} | positions
                columns[i] = [positions.get(c.strip()) or positions.get(c.strip().casefold(), c) for c in columns[i]]
        return columns

    def _take_gaps(self, first: int, chunk: list[Row], columns: list[Row]) -> Array:
        """Where the gaps are. Each is made a 0 in `columns`, which either decimal mark reads."""
        gaps = np.array([list(map(is_gap, column)) for column in columns]).T
        is_numbered = not (is_label(self.first_row[0]) or is_gap(self.first_row[0])) and 0 not in self.places
        for row, column in np.argwhere(gaps).tolist():
            if is_numbered and self.missing != "skip" and is_label(chunk[row][0]):
                raise self.file.refuse(first + row, "this row looks like a note, not a missing value; remove it")
            columns[column][row] = "0"
        return gaps

    def _judged_numbers(self) -> Array:
        file = self.file
        readings: dict[str, list[Array]] = {".": [], ",": []}
        gaps: list[Array] = []
        first_doubt: tuple[int, str] | None = None
        for first, chunk in self._chunks():
            columns = self._columns(chunk)
            if self.missing is not None:
                gaps.append(self._take_gaps(first, chunk, columns))
            cells, marks = list(chain.from_iterable(columns)), list(readings)
            for mark in marks:
                try:
                    readings[mark].append(to_floats(cells, mark).reshape(len(columns), -1).T)
                except ValueError:
                    del readings[mark]
            if not readings:
                raise self._unreadable(first, columns, marks)
            if len(readings) == 2 and first_doubt is None:
                usual = "," if file.separator == ";" else "."
                for row, column in np.argwhere(readings["."][-1] != readings[","][-1]):
                    if usual not in columns[column][row]:
                        first_doubt = first + row, columns[column][row]
                        break
        if first_doubt and len(readings) == 2:
            message = "may hold a decimal mark or a thousands separator; save the file with commas between cells, "
            raise file.refuse(first_doubt[0], f"{shown(first_doubt[1])} {message}decimal points and no separators")
        index, last = self.last_row
        if any(_TOTAL.match(last[place]) for place in set(range(len(last))).difference(self.places)):
            raise file.refuse(index, "this row looks like a total, not data; remove it")
        mark = "," if "." not in readings or (file.separator == ";" and "," in readings) else "."
        numbers = np.concatenate(readings[mark])
        if gaps:
            numbers[np.concatenate(gaps)] = np.nan
        return numbers

    def _unreadable(self, first: int, columns: list[Row], marks: list[str]) -> BadInput:
        refuse = self.file.refuse
        for row, cells in enumerate(zip(*columns, strict=True), first):
            for label, cell in zip(self.labels, cells, strict=True):
                marks = [mark for mark in marks if is_number(cell, mark)]
                if marks:
                    continue
                if is_gap(cell):
                    return refuse(row, f"{label} is empty or marked as missing in this row{self.advice}")
                if is_number(cell, ".") or is_number(cell, ","):
                    return refuse(row, f"{label}: {shown(cell)} has another decimal mark than the rest")
                choices = " or one of " + ", ".join(self.words[label][:12]) if self.words.get(label) else ""
                return refuse(row, f"{label}: {shown(cell)} is not a plain number{choices}")
        raise AssertionError("every cell is a number")
