"""Many numbers as text. orjson prints them ten times as fast as `repr`, which would be most of a large file's time."""

import numpy as np
import orjson

from dpcli.expr.operations import Array


def json_numerals(numbers: Array) -> list[str]:
    """The shortest text that reads back exactly, in the precision of `numbers`, and null for what is not finite."""
    listed = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
    return listed.decode()[1:-1].split(",") if len(numbers) else []


def csv_numerals(numbers: Array) -> list[str]:
    """As `json_numerals`, with inf, -inf, and nothing for NaN."""
    cells = json_numerals(numbers)
    for text, is_odd in (("", np.isnan), ("inf", np.isposinf), ("-inf", np.isneginf)):
        for position in np.flatnonzero(is_odd(numbers)).tolist():
            cells[position] = text
    return cells


def csv_lines(columns: list[list[str]]) -> bytes:
    return ("\n".join(map(",".join, zip(*columns, strict=True))) + "\n").encode()
