"""Reading a table between its nodes, in any number of dimensions.

`cubic` is multilinear interpolation less, for each axis, t(1 - t)/2 times a second difference. That difference blends
d1 and d2, the second differences at the cell's two ends, each averaged multilinearly over the other axes; the result
is fourth-order accurate and reads 2^d (1 + d) nodes, where a tensor product reads 4^d. The blend is limited to LIMIT
times the smaller of d1 and d2, and to 0 where their signs differ. So a quadratic is exact, a smooth minimum is not
clipped, and a cell beside a kink or a jump is linear, which keeps value iteration stable. Edge cells are linear.

A reading below all the corners of its cell can feed on itself and dig a pit that the policy never leaves. So it may
dip below them only by what the two differences agree on, and not at all where a state can stay put for ever.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import product

from dpcli.grid.lanes import Bracket, Cell
from dpcli.jit.flow import Variable, loop
from dpcli.jit.lanes import Lane, Value, fma, maximum, minimum, number, select
from dpcli.records import record

LIMIT = 2.0
UNROLLED = 3
"""Corners of up to this many axes are written out; the rest are looped over, which keeps compiling quick."""

Fetch = Callable[[Lane, int], list[Lane]]
"""An offset and a length to that many neighbouring entries of a table."""


def interpolate(
    fetch: Fetch, cell: Cell, how: str, bends: Lane | bool = True, dips: bool = True, sign: Value = 1
) -> Lane:
    """The table times `sign`. `cubic` is multilinear in the lanes where `bends` is false, and goes below the cell's
    lowest corner only if it `dips`."""
    if how == "cubic" and cell.spans:
        return _cubic(fetch, cell, bends, dips, number(sign))
    if how == "nearest" or not cell.spans:
        offsets = (select(span.share > 0.5, span.offsets[2], span.offsets[1]) for span in cell.spans)
        return fetch(sum(offsets, cell.offset), 1)[0] * sign
    return (_multilinear(fetch, cell) if how == "multilinear" else _simplex(fetch, cell)) * sign


@record
class _Corner:
    offset: Lane
    upper: list[Lane | bool]
    weights: list[Lane]

    def weight(self, without: int | None = None) -> Lane:
        return math.prod((w for k, w in enumerate(self.weights) if k != without), start=number(1))


@contextmanager
def _corners(offset: Lane, spans: list[Bracket], unrolled: int = UNROLLED) -> Iterator[list[_Corner]]:
    """A loop over the corners of the leading axes, which yields for each the corners of the trailing ones."""
    looped = max(0, len(spans) - unrolled)
    with loop(1 << looped) as bits:
        leading: list[Lane | bool] = [(bits & (1 << k)) != 0 for k in range(looped)]
        corners = []
        for trailing in product((False, True), repeat=len(spans) - looped):
            pairs = list(zip([*leading, *trailing], spans, strict=True))
            place = sum((select(up, span.offsets[2], span.offsets[1]) for up, span in pairs), offset)
            weights = [select(up, span.share, 1 - span.share) for up, span in pairs]
            corners.append(_Corner(place, [*leading, *trailing], weights))
        yield corners


def _split(cell: Cell) -> tuple[list[Bracket], Bracket | None]:
    """The spans whose corners are visited one by one, and the one whose neighbours come in a single load."""
    contiguous = cell.spans and cell.spans[-1].window is not None
    return (cell.spans[:-1], cell.spans[-1]) if contiguous else (cell.spans, None)


def _ends(fetch: Fetch, offset: Lane, row: Bracket | None) -> list[Lane]:
    return fetch(offset + row.offsets[1], 2) if row else fetch(offset, 1)


def _along(ends: list[Lane], row: Bracket | None) -> Lane:
    return fma(ends[1] - ends[0], row.share, ends[0]) if row else ends[0]


def _multilinear(fetch: Fetch, cell: Cell) -> Lane:
    (spans, row), result = _split(cell), Variable(0)
    with _corners(cell.offset, spans) as corners:
        for corner in corners:
            result.set(fma(corner.weight(), _along(_ends(fetch, corner.offset, row), row), result.get()))
    return result.get()


def extremes(fetch: Fetch, cell: Cell) -> tuple[Lane, Lane]:
    """The least and the greatest entry among the corners that have weight."""
    least, greatest = Variable(math.inf), Variable(-math.inf)
    with _corners(cell.offset, cell.spans, unrolled=0) as (corner,):
        entry, counts = fetch(corner.offset, 1)[0], corner.weight() > 1e-9
        least.set(minimum(entry, least.get()), where=counts)
        greatest.set(maximum(entry, greatest.get()), where=counts)
    return least.get(), greatest.get()


def _simplex(fetch: Fetch, cell: Cell) -> Lane:
    """Kuhn's triangulation: walk from the lowest corner along the axes in order of falling share."""
    moves = [(span.share, span.offsets[2] - span.offsets[1]) for span in cell.spans]
    for last in reversed(range(len(moves))):
        for k in range(last):
            (a, a_step), (b, b_step) = moves[k : k + 2]
            moves[k] = maximum(a, b), select(a < b, b_step, a_step)
            moves[k + 1] = minimum(a, b), select(a < b, a_step, b_step)
    offset = sum((span.offsets[1] for span in cell.spans), cell.offset)
    result = previous = fetch(offset, 1)[0]
    for share, step in moves:
        offset = offset + step
        entry = fetch(offset, 1)[0]
        result, previous = fma(share, entry - previous, result), entry
    return result


def _cubic(fetch: Fetch, cell: Cell, bends: Lane | bool, dips: bool, sign: Lane) -> Lane:
    (spans, row), lowest = _split(cell), Variable(math.inf)
    lines = [[Variable(0) for _ in range(4)] for _ in cell.spans]  # for each axis, its four nodes' weighted entries

    def gather(line: list[Variable], place: int, weight: Lane, entry: Lane) -> None:
        line[place].set(fma(weight, entry, line[place].get()))

    with _corners(cell.offset, spans, unrolled=2 if len(spans) <= 2 else 1) as corners:
        for corner in corners:
            if row and row.window is not None:
                four = fetch(corner.offset + row.window, 4)
                for place, entry in enumerate(four):
                    gather(lines[-1], place, corner.weight(), entry)
                ends = _middle(four, row)
            else:
                ends = fetch(corner.offset, 1)
            own = _along(ends, row)
            lowest.set(reduce(minimum, [end * sign for end in ends], lowest.get()))
            for k, (span, up) in enumerate(zip(spans, corner.upper, strict=True)):
                outward = select(up, span.offsets[3] - span.offsets[2], span.offsets[0] - span.offsets[1])
                beyond = _along(_ends(fetch, corner.offset + outward, row), row)
                for side in (False, True) if isinstance(up, Lane) else (up,):
                    weight = select(up == side, corner.weight(without=k), 0)
                    gather(lines[k], 2 if side else 1, weight, own)
                    gather(lines[k], 3 if side else 0, weight, beyond)
    entries = [[entry.get() * sign for entry in line] for line in lines]
    linear = _along(_middle(entries[-1], row) if row else entries[-1][1:3], cell.spans[-1])
    bend, floor = number(0), lowest.get()
    for span, line in zip(cell.spans, entries, strict=True):
        limited, certain = _bend(span, *line)
        bend, floor = bend + limited, floor - certain if dips else floor
    return select(bends, maximum(floor, linear - bend), linear)


def _middle(four: list[Lane], row: Bracket) -> list[Lane]:
    """The cell's own two entries, which are not the middle ones in the first and last cell."""
    assert row.window is not None
    shift = row.offsets[1] - row.window
    return [select(row.interior, four[k + 1], select(shift == 0, four[k], four[k + 2])) for k in (0, 1)]


def _bend(span: Bracket, before: Lane, left: Lane, right: Lane, after: Lane) -> tuple[Lane, Lane]:
    """How far the cubic lies below the chord, and how much of that both second differences agree on."""
    rise, t = right - left, span.share
    first, second, mix = rise - (left - before), (after - right) - rise, (1 + t) * (1 / 3)
    if span.ratios:
        a, b = span.ratios
        first = (rise - (left - before) * a) * (2 * a / (1 + a))
        second = ((after - right) * b - rise) * (2 * b / (1 + b))
        mix = (1 / a + t) / (1 / a + 1 + 1 / b)
    blend = fma(second - first, mix, first)
    low, high = minimum(0, LIMIT * maximum(first, second)), maximum(0, LIMIT * minimum(first, second))
    arch = select(span.interior, 0.5 * t * (1 - t), 0)
    agreed = maximum(0, minimum(first, second) - 2 * abs(first - second))
    return arch * minimum(maximum(blend, low), high), arch * agreed
