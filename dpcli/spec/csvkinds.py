"""Telling a row of data from a title, a header or a row of units, among the first rows of a CSV file.

The columns under a row decide: a header, or a row of units, has a label above a column of values. A row that may be
either counts as data, and so is refused if it has no number, since dropping a row would shift a whole series.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from dpcli.spec.csvrows import Row, width_of
from dpcli.spec.decimals import is_number
from dpcli.spec.gaps import is_gap

_SAMPLED_CELLS = 5
_YEARS = range(1800, 2201)
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]*)?")
NEARLY_A_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?[.,]?[0-9][^a-zA-Z]*(?:[a-zA-Z][^a-zA-Z]*)?$|\s*[-+]?inf\s*$")
_STARTS_AS_VALUE = re.compile(r"\s*(?:[-+−(<>~]?\s*[$€£]?[.,]?\d|#[A-Z]|[-+]?(?i:inf(?:inity)?)\s*$)")
_RDB_FORMAT = re.compile(r"\s*[0-9]+[sdn]\s*$")  # A width and a type, as under the header of a gauge's file.
_PLAINLY_A_UNIT = re.compile(r"\s*(?:[\[(].*[\])]|.*/.*|units?|formats?)\s*$", re.IGNORECASE)


def cell_at(row: Row, place: int) -> str:
    return row[place] if place < len(row) else ""


def is_numeral(cell: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(cell)) or is_number(cell, ".") or is_number(cell, ",")


def has_number(row: Row) -> bool:
    return any(map(NEARLY_A_NUMBER.match, row))


def _shape(cell: str) -> str:
    """The same for two dates of one style, or for Q1 and Q2."""
    return re.sub(r"[0-9]+", "9", re.sub(r"[^\W\d]+", "a", cell.strip()))


def _shape_below(head: list[Row], i: int, place: int) -> str:
    """The usual shape in a column under row `i`. It holds a 9 where the column has numbers, dates or times."""
    cells = (cell for row in head[:i:-1] if not is_gap(cell := cell_at(row, place)))
    shapes = Counter("9" if is_numeral(cell) else _shape(cell) for cell in islice(cells, _SAMPLED_CELLS))
    return shapes.most_common(1)[0][0] if shapes else ""


def is_label(cell: str) -> bool:
    return not is_gap(cell) and (not _STARTS_AS_VALUE.match(cell) or bool(_RDB_FORMAT.match(cell)))


def _is_stamp(head: list[Row], i: int, place: int) -> bool:
    """Whether the cell is no number but a date, a time or a code like those under it."""
    cell = head[i][place]
    return not is_numeral(cell) and "9" in (shape := _shape(cell)) and shape == _shape_below(head, i, place)


def has_values(head: list[Row], i: int) -> bool:
    return any(map(is_numeral, head[i])) or any(_is_stamp(head, i, place) for place in range(len(head[i])))


def _labelled(head: list[Row], i: int) -> set[int]:
    """The places where row `i` has a label above values."""
    return {place for place, cell in enumerate(head[i]) if is_label(cell) and "9" in _shape_below(head, i, place)}


def has_headings(head: list[Row], i: int) -> bool:
    """Whether a row that holds values is a header even so: `hour,0.1,0.5`, `site,2023,2024` or `,0,1`."""
    row = head[i]
    if any(_is_stamp(head, i, place) for place in range(len(row))):
        return False
    if _labelled(head, i):
        return True
    whole = {place: int(cell) for place, cell in enumerate(row) if re.fullmatch(r"\s*[0-9]{1,9}\s*", cell)}
    counted = list(whole.values())
    if not counted or len(counted) < sum(map(is_numeral, row)) or i + 1 == len(head):
        return False
    if counted != list(range(counted[0], counted[0] + len(counted))):
        return False
    if not row[0].strip() and cell_at(head[i + 1], 0).strip():
        return counted[0] in (0, *_YEARS)
    under = [cell_at(head[i + 1], place).strip() for place in whole]
    are_years_under = all(len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS for cell in under)
    return len(counted) > 1 and counted[0] in _YEARS and not are_years_under


def may_be_header(head: list[Row], i: int) -> bool:
    def is_data(j: int) -> bool:
        return any(map(is_numeral, head[j])) and not has_headings(head, j)

    follows_data = i > 0 and len(head[i - 1]) == len(head[i]) and has_values(head, i) and is_data(i - 1)
    return not (is_data(i) or follows_data)


def is_units(head: list[Row], i: int, places: Sequence[int], width: int, words: set[str]) -> bool:
    """Whether row `i` holds units or formats, and is not a row of data whose value is missing or mistyped."""
    row = head[i]
    has_word = any(cell.strip().casefold() in words for cell in row)
    if has_word or has_values(head, i) or width_of(row) > width or len(row) < min(width, 2):
        return False
    if width == 1 and re.search("[,;|]", row[0]):
        return False  # The real header, under a title that has the column's name.
    labelled = _labelled(head, i)
    if len(labelled) > 1 or labelled.difference(places):
        return True
    others = [cell for place, cell in enumerate(row) if place not in places and not is_gap(cell)]
    is_plain = any(_PLAINLY_A_UNIT.match(cell) or _RDB_FORMAT.match(cell) for cell in row if not is_gap(cell))
    return not words and labelled == set(places) and (is_plain or not others)


def lacks_only_a_value(head: list[Row], i: int, position: int) -> bool:
    """Whether a row just above the first number is data too, with a gap or a slip at `position`."""
    row = head[i]
    if position >= len(row) or _labelled(head, i) or has_headings(head, i):
        return False
    return is_gap(row[position]) or bool(NEARLY_A_NUMBER.match(row[position]))
