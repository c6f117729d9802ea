"""What can be known about an expression without evaluating it: bounds on its value, and whether it is whole.

Bounds hold for every result that is a number. A result may also be NaN, which a comparison turns into 0 or 1, so each
interval carries whether that can happen. Rounding is monotone, so the arithmetic operations need no outward step.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from dpcli.expr.graph import NAN, Node, fold
from dpcli.expr.operations import CONDITIONS, OPERATIONS, Array

INF = math.inf


class _Span(NamedTuple):
    low: float
    high: float
    nan: bool = False

    def holds(self, x: float) -> bool:
        return self.low <= x <= self.high

    @property
    def is_wild(self) -> bool:
        return self.nan or math.isinf(self.low) or math.isinf(self.high)

    @property
    def truth(self) -> tuple[bool, bool]:
        """Whether it is surely true, and whether it may be. NaN counts as true."""
        return not self.holds(0), self.nan or self.low != 0 or self.high != 0


_ANY = _Span(-INF, INF, True)
_MONOTONE = {
    **dict.fromkeys(("neg", "atan", "sinh", "tanh", "exp", "erfc", "sign", "floor", "ceil", "round"), (-INF, INF)),
    **dict.fromkeys(("log", "log10", "sqrt"), (0.0, INF)),
    **dict.fromkeys(("asin", "acos"), (-1.0, 1.0)),
}


def bounds(roots: Sequence[Node], ranges: Mapping[str, tuple[float, float]]) -> list[tuple[float, float]]:
    """The least and greatest value of each root while the variables stay in `ranges`; one left out is unbounded."""
    return [(float(span.low), float(span.high)) for span in _spans(roots, ranges, ())]


def may_be_nan(nodes: Sequence[Node], ranges: Mapping[str, tuple[float, float]], whole: Collection[str]) -> set[Node]:
    """Those of `nodes` that may be NaN while the variables stay in `ranges` and those named in `whole` are whole."""
    integers = {node for node, is_whole in zip(nodes, _are_integers(nodes, whole), strict=True) if is_whole}
    return {node for node, span in zip(nodes, _spans(nodes, ranges, integers), strict=True) if span.nan}


def possible_values(root: Node, most: int) -> tuple[float, ...] | None:
    """All that it can be, in order, where variables enter only through list indices and conditions, and leave it at
    most `most` values."""

    def visit(node: Node, args: list[Array | None]) -> Array | None:
        known = [values for values in args[node.op == "where" :] if values is not None]
        if node.op in ("const", "index", *CONDITIONS):
            found = node.data if node.is_constant else node.data.values if node.op == "index" else [0.0, 1.0]
        elif node.op == "var" or len(known) < len(args) - (node.op == "where") or math.prod(map(len, known)) > most**2:
            return None
        elif node.op == "where":
            found = np.concatenate(known)
        else:
            found = OPERATIONS[node.op](*[node.data] * (node.op == "table"), *np.ix_(*known))
        distinct = np.unique(found)
        return distinct if len(distinct) <= most else None

    with np.errstate(all="ignore"):
        values = fold([root], visit)[0]
    return None if values is None else tuple(values.tolist())


def is_integer(node: Node, integer_names: Collection[str]) -> bool:
    """True only if every finite value of `node` is whole when the named variables are."""
    return _are_integers([node], integer_names)[0]


def _are_integers(roots: Sequence[Node], integer_names: Collection[str]) -> list[bool]:
    def visit(part: Node, args: list[bool]) -> bool:
        match part.op:
            case "const":
                return not math.isfinite(part.data) or part.data.is_integer()
            case "var":
                return part.data in integer_names
            case "add" | "sub" | "mul" | "mod" | "neg" | "abs" | "min" | "max" | "wrap":
                return all(args)
            case "where":
                return args[1] and args[2]
            case "pow":
                return all(args) and part.args[1].is_constant and part.args[1].data >= 0
            case "index":
                return bool(np.all(part.data.values == np.floor(part.data.values)))
        return part.op in (*CONDITIONS, "floor", "ceil", "round", "sign")

    return fold(roots, visit)


def _spans(roots: Sequence[Node], ranges: Mapping[str, tuple[float, float]], integers: Collection[Node]) -> list[_Span]:
    def visit(node: Node, args: list[_Span]) -> _Span:
        if node.op == "var":
            return _Span(*ranges.get(node.data, (-INF, INF)))
        if node.op == "index":
            axes = zip(node.args, args, node.data.values.shape, strict=True)
            valid = all(index in integers and not at.nan and 0 <= at.low <= at.high < size for index, at, size in axes)
            sizes = zip(args, node.data.values.shape, strict=True)
            read = node.data.values[
                tuple(int(at.low) if _is_one_place(at, size) else slice(None) for at, size in sizes)
            ]
            return _Span(read.min(), read.max(), not valid)
        span = _Span(node.data, node.data) if node.is_constant else _span(node, args)
        if node.op == "mod" and node in integers and args[1].low >= 1:
            span = span._replace(high=span.high - 1)
        return span if span.low <= span.high else _ANY

    with np.errstate(all="ignore"):
        return fold(roots, visit)


def _is_one_place(index: _Span, size: int) -> bool:
    return index.low == index.high and 0 <= index.low < size


def _span(node: Node, args: list[_Span]) -> _Span:
    op, a, b = node.op, args[0], args[-1]
    nan, wild = any(arg.nan for arg in args), any(arg.is_wild for arg in args)
    if op in _MONOTONE:
        low, high = _MONOTONE[op]
        return _corners(op, nan or a.low < low or a.high > high, _Span(max(a.low, low), min(a.high, high)))
    if op in CONDITIONS:
        surely, maybe = _condition(op, a, b)
        return _Span(float(surely), float(maybe))
    match op:
        case "add":
            return _Span(
                a.low + b.low, a.high + b.high, nan or math.isnan(a.low + b.high) or math.isnan(a.high + b.low)
            )
        case "sub":
            return _Span(
                a.low - b.high, a.high - b.low, nan or math.isnan(a.low - b.low) or math.isnan(a.high - b.high)
            )
        case "mul" if node.args[0] is node.args[1]:
            return _corners("pow", nan, _size(a), _Span(2, 2))
        case "mul":
            products = [x * y if x and y else 0.0 for x in a[:2] for y in b[:2]]
            return _Span(min(products), max(products), wild)
        case "div":
            return _ANY if b.holds(0) else _corners(op, wild, a, b)
        case "mod":
            return _Span(min(b.low, 0), max(b.high, 0), wild or b.holds(0))
        case "pow":
            return _power(a, b)
        case "min" | "max":
            return _corners(op, nan, a, b)
        case "abs":
            return _size(a)
        case "cosh" | "hypot":
            return _corners(op, nan, *map(_size, args))
        case "where":
            surely, maybe = a.truth
            if node.args[1] is NAN:
                return b._replace(nan=b.nan or maybe)
            if surely or not maybe:
                return args[1] if surely else b
            return _Span(min(args[1].low, b.low), max(args[1].high, b.high), args[1].nan or b.nan)
        case "wrap":
            return _Span(args[1].low, max(args[1].high, b.high), wild or args[1].high >= b.low)
        case "table":
            return _Span(node.data.values.min(), node.data.values.max(), nan)
        case "sin" | "cos":
            return _Span(-1, 1, True) if wild else _wave(op, a)
        case "tan" if -math.pi / 2 < a.low and a.high < math.pi / 2:
            return _corners(op, nan, a)
        case "atan2":
            return _Span(-math.pi, math.pi, nan)
    return _ANY


def _corners(op: str, nan: bool, *args: _Span) -> _Span:
    """For an operation that is monotone in each argument."""
    values = np.array([OPERATIONS[op](*map(float, corner)) for corner in product(*(arg[:2] for arg in args))])
    return _Span(float(values.min()), float(values.max()), nan) if all(a.low <= a.high for a in args) else _ANY


def _size(a: _Span) -> _Span:
    return _Span(max(a.low, -a.high, 0.0), max(-a.low, a.high) + 0.0, a.nan)


def _power(base: _Span, power: _Span) -> _Span:
    nan = base.nan or power.nan
    fixed = power.low == power.high and not power.is_wild
    if (base.nan and power.holds(0) and not fixed) or (power.nan and base.holds(1)):
        return _ANY
    if fixed and power.low % 2 == 0:
        return _corners("pow", nan, _size(base), power)
    if fixed and power.low % 2 == 1:
        return _ANY if power.low < 0 and base.holds(0) else _corners("pow", nan, base, power)
    if base.low > 0 or (fixed and base.low > -INF) or (base.low == 0 and power.low >= 0):
        return _corners("pow", nan or base.low < 0, _Span(max(base.low, 0.0) + 0.0, base.high), power)
    return _ANY


def _wave(op: str, a: _Span) -> _Span:
    ends, crest = _corners(op, False, a), math.pi / 2 if op == "sin" else 0.0
    margin = 1e-9 * (1 + max(-a.low, a.high))

    def reaches(angle: float) -> bool:
        return (angle - a.low + margin) % math.tau <= a.high - a.low + 2 * margin

    return _Span(-1 if reaches(crest + math.pi) else ends.low, 1 if reaches(crest) else ends.high)


def _condition(op: str, a: _Span, b: _Span) -> tuple[bool, bool]:
    """Whether it surely holds, and whether it may."""
    clean = not (a.nan or b.nan)
    overlap, same = a.low <= b.high and b.low <= a.high, clean and a.low == a.high == b.low == b.high
    return {
        "lt": (clean and a.high < b.low, a.low < b.high),
        "le": (clean and a.high <= b.low, a.low <= b.high),
        "eq": (same, overlap),
        "ne": (not overlap, not same),
        "and": (a.truth[0] and b.truth[0], a.truth[1] and b.truth[1]),
        "or": (a.truth[0] or b.truth[0], a.truth[1] or b.truth[1]),
        "not": (not a.truth[1], not a.truth[0]),
    }[op]
