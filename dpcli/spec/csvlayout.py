"""Where the numbers of a CSV file are: its separator, its header, its first row of data and the wanted cells."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from dpcli.expr.parse import closest, shown
from dpcli.records import record
from dpcli.spec import limits
from dpcli.spec.csvkinds import (
    NEARLY_A_NUMBER,
    cell_at,
    has_headings,
    has_number,
    has_values,
    is_numeral,
    is_units,
    lacks_only_a_value,
    may_be_header,
)
from dpcli.spec.csvrows import HEAD_ROWS, CsvFile, width_of
from dpcli.spec.decimals import is_number
from dpcli.spec.errors import BadInput
from dpcli.spec.gaps import is_gap

Words = Mapping[str, Sequence[str]]

_LISTED_HEADINGS = 12
_ONE_OR_TWO = "this may be two columns, or one with decimal commas; name the column, or give each a header"
_SEPARATORS = "cells are parted by a comma, a semicolon, a tab or |"
_BY_POSITION = "position: N takes a column by its place, counted from 0"


@record
class Layout:
    """The data begin at row `start` and have `width` cells, of which those at `places` are wanted."""

    start: int
    width: int
    places: Sequence[int]


def by_names(file: CsvFile, names: Sequence[str], words: Words, has_positions: bool) -> Layout:
    """`has_positions` says whether an error may send the user to the key `position`."""
    if not any(file.heads.values()):
        raise file.refuse(None, "the file is empty")
    advice = f"; {_BY_POSITION}" * has_positions
    headers = _Headers(file)
    header = headers.find(names)
    for name in names:
        if header is None or _key(name) not in headers.keys[file.separator, header]:
            raise _no_column(headers, name, header, words, advice)
    assert header is not None
    return headers.layout(header, names, words, advice)


def by_position(file: CsvFile, position: int) -> Layout:
    file.separator = _separator_of_numbers(file) or ","
    head = file.heads[file.separator]
    numeric = [row for row in head if any(map(is_numeral, row))]
    if not numeric:
        raise file.refuse(None, f"there is no number in the first {HEAD_ROWS} rows; {_SEPARATORS}")
    cells = Counter(map(len, reversed(numeric))).most_common(1)[0][0]

    def is_data(i: int) -> bool:
        is_title = len(head[i]) != cells and not is_numeral(cell_at(head[i], position))
        return not is_title and has_values(head, i) and not has_headings(head, i)

    start = next(filter(is_data, range(len(head))), len(head) - 1)
    while start and lacks_only_a_value(head, start - 1, position):
        start -= 1
    above = head[start - 1] if start else []
    width = max(cells, min(len(above), max(map(len, head[start:]))))  # Rows may end early under a header.
    if position >= width:
        raise file.refuse(start, f"there is no position {position}: it counts from 0, and the last here is {width - 1}")
    if len(above) == cells and any(map(is_numeral, above)):
        cause = "this row may be a header or data; name the column, or start a row that is no data with '# '"
        raise file.refuse(start - 1, cause)
    is_uneven = len(set(map(len, head[start:]))) > 1
    if position == 0 and (width_of(above) == 1 or is_uneven) and _may_have_decimal_commas(file, start):
        raise file.refuse(start, _ONE_OR_TWO)
    return Layout(start, width, [position])


def of_matrix(file: CsvFile, has_gaps: bool) -> Layout:
    """Every number of the file, without its title, header and row labels."""
    file.separator = _separator_of_numbers(file) or ","
    head = file.heads[file.separator]
    start = next((i for i, row in enumerate(head) if has_number(row)), None)
    if start is None:
        raise file.refuse(None, "the file holds no numbers")
    filled = [i for row in head[start:] for i, cell in enumerate(row) if cell.strip()]
    first, width = min(filled), max(filled) + 1 if has_gaps else width_of(head[start])
    has_corner = len(head) > start + 1 and not head[start][first].strip() and width_of(head[start + 1]) > first + 1
    if has_corner:
        raise file.refuse(start, "this row starts with an empty cell; remove numbered labels, or name a column")
    while start and all(map(is_gap, head[start - 1])):
        start -= 1
    header = head[start - 1] if start else []
    if width_of(header) == 1 and width == 2 and _may_have_decimal_commas(file, start):
        raise file.refuse(start, _ONE_OR_TWO)
    is_under_corner = width_of(header) == width > first + 1 and not header[first].strip()
    if is_under_corner or not any(has_number(row[first : first + 1]) for row in head[start:]):
        first += 1  # The first column holds row labels.
    places = range(first, max(width, first + 1))
    rows = file.content.count(file.separator.encode()) // (width - 1) if width > 1 else file.content.count(b"\n")
    if len(places) * (rows - start) > limits.LIST_ENTRIES:
        raise file.refuse(None, f"a list holds at most {limits.LIST_ENTRIES:,} entries")
    return Layout(start, width, places)


def _separator_of_numbers(file: CsvFile) -> str | None:
    """The first that splits most rows of numbers. A comma comes last, since it may be a decimal mark."""
    split = {mark: sum(len(row) > 1 and has_number(row) for row in rows) for mark, rows in file.heads.items()}
    return next((mark for mark, count in split.items() if 2 * count > max(split.values())), None)


def _may_have_decimal_commas(file: CsvFile, start: int) -> bool:
    rows = [",".join(row) for row in file.heads[","][start:]]
    return file.separator == "," and "," in "".join(rows) and all(is_gap(row) or is_number(row, ",") for row in rows)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("# ").casefold())


class _Headers:
    """The rows near the top that may be the header, under each separator."""

    def __init__(self, file: CsvFile) -> None:
        self.file, self.splitting = file, _separator_of_numbers(file)
        self.keys = {
            (mark, i): set(map(_key, set(row))) - {""}
            for mark, head in file.heads.items()
            for i, row in enumerate(head)
        }
        self.labels = {row: sum(not NEARLY_A_NUMBER.match(key) for key in keys) for row, keys in self.keys.items()}

    def find(self, names: Sequence[str]) -> int | None:
        """The fullest row that holds the names and is not data. It settles the file's separator."""
        found = {row: len(keys.intersection(map(_key, names))) for row, keys in self.keys.items()}
        rows = [row for row, count in found.items() if count or self.splitting in (None, row[0])]
        for mark, i in sorted(rows, key=lambda row: (-found[row], -self.labels[row], row[1])):
            if may_be_header(self.file.heads[mark], i):
                self.file.separator = mark
                return i
        self.file.separator = self.splitting or ","
        return None

    def layout(self, header: int, names: Sequence[str], words: Words, advice: str) -> Layout:
        file, head = self.file, self.file.heads[self.file.separator]
        width, start = width_of(head[header]), header + 1
        places = [_place_of(file, header, name, names) for name in names]
        cells, is_one_column = set(map(width_of, head[start:])), width == 1 and self.splitting == ","
        if self.splitting not in (None, file.separator) and cells == {1} and not is_one_column:
            raise file.refuse(header, f"this header is not split into cells as the rows under it are{advice}")
        if file.separator != "," and cells and min(cells) > width:
            raise file.refuse(header, f"this header has {width} cells, and the rows under it {min(cells)}{advice}")
        known = {word.casefold() for name in names for word in words.get(name, ())}
        while start < len(head) and is_units(head, start, places, width, known):
            start += 1
        return Layout(start, width, places)


def _place_of(file: CsvFile, header: int, name: str, wanted: Sequence[str]) -> int:
    row = file.heads[file.separator][header]
    places = [i for i, cell in enumerate(row) if cell.strip() == name] or [
        i for i, cell in enumerate(row) if _key(cell) == _key(name) and cell.strip() not in wanted
    ]
    if len(places) > 1:
        raise file.refuse(header, f"the header has {len(places)} columns named {shown(name)}")
    if not places:
        raise file.refuse(header, f"there is no column {shown(name)}; letter case matters here")
    return places[0]


def _no_column(headers: _Headers, name: str, header: int | None, words: Words, advice: str) -> BadInput:
    """It offers only headings that lead to numbers, quoted as a problem file takes them."""
    file = headers.file
    if header is None:
        return file.refuse(0, f"there is no column {shown(name)}: the file has no header above its data{advice}")
    separator = file.separator
    cells = [" ".join(cell.split()) for cell in file.heads[separator][header]]
    headings = [cell for cell in cells if cell and cell.isprintable() and len(cell) <= 2 * limits.NAME_LENGTH]
    nearest = closest(name, headings)
    tried = dict.fromkeys([*headings[:_LISTED_HEADINGS], *([nearest] if nearest else [])])
    usable = [heading for heading in tried if _leads_to_numbers(headers, heading, words)]
    file.separator = separator
    quoted = {heading: "'" + heading.replace("'", "''") + "'" for heading in usable}
    listed = f"; there are numbers under {', '.join(quoted.values())}" * bool(usable)
    listed += " and perhaps more" * (bool(usable) and len(headings) > _LISTED_HEADINGS)
    meant = closest(name, usable)
    return file.refuse(
        header, f"there is no column {shown(name)}{listed}{f'; did you mean {quoted[meant]}?' if meant else advice}"
    )


def _leads_to_numbers(headers: _Headers, heading: str, words: Words) -> bool:
    file, header = headers.file, headers.find([heading])
    if header is None:
        return False
    try:
        layout = headers.layout(header, [heading], words, "")
    except BadInput:
        return False
    rows, (place,) = file.heads[file.separator][layout.start :], layout.places
    cells = [row[place] for row in rows if place < len(row) and not is_gap(row[place])]
    if not cells or any(len(row) <= place or width_of(row) > layout.width for row in rows):
        return False
    return any(words.values()) or all(map(is_numeral, cells))
