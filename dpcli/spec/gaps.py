"""Cells without a value, and what the key `missing` puts in their place."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.spec.errors import BadRow

Missing = str | float
"""One of RULES, or the number for every gap."""

RULES = ("skip", "previous", "linear")
CHOICES = f"{', '.join(RULES)} or a number"
_MARKS = frozenset(("", "n/a", "#n/a", "na", "nan", "null", "-", "–", "—", "−"))


def is_gap(cell: str) -> bool:
    return cell.strip().casefold() in _MARKS


def without_gaps(table: Array, missing: Missing) -> Array:
    """`table` has NaN at each gap, and each column is a series whose rows are evenly spaced."""
    gaps = np.isnan(table)
    if not isinstance(missing, str):
        return np.where(gaps, missing, table)
    incomplete: Array = gaps.sum(axis=1) > 0
    if missing == "skip":
        if incomplete.all():
            raise BadRow(0, "a value is missing in every row, so missing: skip leaves nothing")
        return table[~incomplete]
    if incomplete[0]:
        raise BadRow(0, f"missing: {missing} needs a value before this gap; use skip or a number")
    if missing == "linear" and incomplete[-1]:
        raise BadRow(len(table) - 1, "missing: linear needs a value after this gap; use skip, previous or a number")
    filled = table.copy()
    for column in np.flatnonzero(gaps.any(axis=0)):
        known, unknown = np.flatnonzero(~gaps[:, column]), np.flatnonzero(gaps[:, column])
        values = table[known, column]
        if missing == "linear":
            filled[unknown, column] = np.interp(unknown, known, values)
        else:
            filled[unknown, column] = values[np.searchsorted(known, unknown) - 1]
    return filled
