"""How a controller stores one action's table: as floats, or as whole numbers that stand for them."""

from collections.abc import Callable

import numpy as np

from dpcli.exports.sampling import on_listed_values
from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.expr.source import lookup
from dpcli.records import record
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import Action, Problem


@record
class Storage:
    table: Array
    decoded: Callable[[Node], Node] = lambda entry: entry


def stored_as(problem: Problem, action: Action, table: Array, dtype: str) -> Storage:
    """Whole numbers are positions in a list for a discrete action, which loses nothing. For a continuous one they are
    evenly spaced over the actions that the table holds, with 0 exact if it lies among them."""
    table = on_listed_values(problem, action, np.nan_to_num(table, posinf=0, neginf=0))
    if dtype == "float":
        return Storage(table)
    most = np.iinfo(dtype).max
    if action.kind != "continuous" or action.name in problem.grid:
        levels = np.unique(table)
        if len(levels) <= 2 * most + 2:
            shift = (most + 1) * (len(levels) > most + 1)
            codes = (np.searchsorted(levels, table) - shift).astype(dtype)
            return Storage(codes, lambda code: lookup(levels, code + shift))
        if action.kind != "continuous":
            raise BadInput(f"the policy uses {len(levels):,} values of {action.name}, more than {dtype} tells apart")
    return evenly_coded(table, dtype)


def evenly_coded(table: Array, dtype: str) -> Storage:
    least, greatest, most = float(table.min()), float(table.max()), np.iinfo(dtype).max
    origin, shift = (0.0, 0) if least < 0 < greatest else (least, most) if least >= 0 else (greatest, -most)
    unit = max(greatest - origin, origin - least) / (most + abs(shift)) or 1.0
    codes = (np.rint((table - origin) / unit) - shift).astype(dtype)
    return Storage(codes, lambda code: origin + (code + shift) * unit)
