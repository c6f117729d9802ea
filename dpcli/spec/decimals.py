"""Numbers as spreadsheets print them: with a decimal point or comma, and perhaps grouped in thousands."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from dpcli.expr.operations import Array

_GROUPING = {".": ", '’\xa0\u202f", ",": ". '’\xa0\u202f"}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+(?:[{mark}][0-9]*)?")
    for mark, marks in _GROUPING.items()
}


def to_floats(cells: Sequence[str], mark: str) -> Array:
    """The cells as numbers with the decimal `mark`. Raises ValueError if one is not."""
    text = "\0".join(cells)
    plain: Iterable[str] = cells
    if any(character in text for character in _GROUPING[mark] + "−"):
        plain = (_ungrouped(cell.strip().replace("−", "-"), mark).replace(mark, ".") for cell in cells)
    elif mark != ".":
        plain = text.replace(mark, ".").split("\0")
    numbers = np.fromiter(map(float, plain), float, len(cells))
    if "_" in text or np.isnan(numbers).any():
        raise ValueError
    return numbers


def _ungrouped(cell: str, mark: str) -> str:
    if _GROUPED[mark].fullmatch(cell):
        return "".join(character for character in cell if character not in _GROUPING[mark])
    if mark == "," and "." in cell:
        raise ValueError
    return cell


def is_number(cell: str, mark: str) -> bool:
    try:
        to_floats([cell], mark)
    except ValueError:
        return False
    return True
