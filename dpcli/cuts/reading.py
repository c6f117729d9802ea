"""Reading a graph as a form. Whatever no state or action enters is computed, and may be any expression."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpcli.cuts.forms import Columns, Form, NotConvex, chosen, known
from dpcli.expr.graph import Node, ordered
from dpcli.expr.operations import OPERATIONS

STRICTNESS = 1e-8
"""A strict inequality holds by this share of the range of its gap."""


class Reader:
    def __init__(self, columns: Columns, variables: Mapping[str, Form]) -> None:
        self.columns, self.variables = columns, dict(variables)
        self._forms: dict[Node, Form] = {}
        self._faults: dict[Node, NotConvex] = {}

    def __call__(self, root: Node) -> Form:
        form = self._attempt(root)
        if form is None:
            raise self._faults[root]
        return form

    def _attempt(self, root: Node) -> Form | None:
        """A fault is kept until its node is needed: a comparison has no form, but a `where` on it may."""
        for node in () if root in self._forms or root in self._faults else ordered([root]):
            if node not in self._forms and node not in self._faults:
                try:
                    self._forms[node] = self._read(node)
                except NotConvex as fault:
                    self._faults[node] = fault
        return self._forms.get(root)

    def _fixed(self, node: Node) -> Any:
        """Its value, or None if a decision changes it."""
        form = self._attempt(node)
        return None if form is None or form.terms else form.constant

    def _read(self, node: Node) -> Form:
        op = node.op
        if not node.args:
            return known(np.float64(node.data)) if node.is_constant else self.variables[node.data]
        if op == "where":
            return self._where(node)
        for side in map(self._fixed, node.args) if op in ("and", "or") else ():
            if side is not None and np.all((side != 0) == (op == "or")):
                return known(np.float64(op == "or"))
        args = [self(arg) for arg in node.args]
        first, last = args[0], args[-1]
        if op == "ne" and node.args[0] is node.args[1]:  # the test for NaN
            return known(np.isnan(first.constant + sum(first.terms.values())) * 1.0)
        if not any(arg.terms for arg in args):
            data = () if node.data is None else (node.data,)
            return known(OPERATIONS[op](*data, *(np.asarray(arg.constant) for arg in args)))
        if op in ("add", "sub", "neg"):
            return first + last if op == "add" else first - last if op == "sub" else -first
        if op in ("mul", "div") and not last.terms:
            return first * (last.constant if op == "mul" else 1 / last.constant)
        if op == "mul":
            return self._product(first, last, node) if first.terms else last * first.constant
        if op == "pow" and not last.terms and np.all(last.constant == 2):
            return self._product(first, first, node)
        if op in ("max", "min", "abs"):
            return self.extreme(op, args, node)
        if op == "table" and sum(bool(arg.terms) for arg in args) == 1:
            return self._table(node, args)
        names = {
            "div": "a division by",
            "pow": "a power of",
            "index": "a list indexed by",
            "table": "a table of several of",
        }
        what = "a comparison of" if op in ("lt", "le", "eq", "ne") else names.get(op, f"{op} of")
        raise NotConvex(node, f"has {what} states or actions")

    def extreme(self, op: str, args: Sequence[Form], node: Node | None) -> Form:
        """max, min or abs. A side that the ranges keep from winning is left out."""
        if op == "min":
            return -self.extreme("max", [-arg for arg in args], node)
        first, second = (args[0], -args[0]) if op == "abs" else args
        for winner, loser in ((first, second), (second, first)):
            if np.all(self.columns.most(loser - winner) <= 0):
                return winner
        return self.columns.atom("max", [first, second], node)

    def _product(self, first: Form, second: Form, node: Node) -> Form:
        columns, factor = self.columns, first.multiple_of(second)
        if factor is None:
            return columns.atom("product", [first, second], node)
        for side in (second, -second):
            if columns.is_affine(side) or np.all(columns.least(side) >= 0):
                return columns.atom("square", [side], node) * factor
        raise NotConvex(node, "squares something that has kinks and changes sign")

    def _where(self, node: Node) -> Form:
        condition, then, otherwise = node.args
        if (truth := self._fixed(condition)) is not None:
            if np.all(truth) or not np.any(truth):
                return self(then if np.all(truth) else otherwise)
            return chosen(truth, self(then), self(otherwise))
        change = self(then) - self(otherwise)
        if condition.op in ("lt", "le"):
            gap = self(condition.args[1]) - self(condition.args[0])
            if (factor := change.multiple_of(gap)) is not None:
                return self(otherwise) + self.extreme("max", [gap, known(0.0)], node) * factor
        raise NotConvex(node, "has a condition on states or actions at which it may jump")

    def _table(self, node: Node, args: list[Form]) -> Form:
        """Over the range of its argument, the largest or the least of its segments' lines."""
        position = next(k for k, arg in enumerate(args) if arg.terms)
        x, axis = args[position], node.data.axes[position]
        low, high = float(np.min(self.columns.least(x))), float(np.max(self.columns.most(x)))
        points = np.concatenate(
            [[2 * axis[0] - axis[1]], axis, [2 * axis[-1] - axis[-2]]]
        )  # it is flat beyond its ends
        room = 1e-12 * np.ptp(axis)
        first = int(np.searchsorted(axis, low + room, "right"))
        points = points[first : max(int(np.searchsorted(axis, high - room)), first) + 2]
        others = [np.asarray(arg.constant) for arg in args]
        heights = np.array(
            [OPERATIONS["table"](node.data, *others[:position], p, *others[position + 1 :]) for p in points]
        )
        slopes = np.diff(heights, axis=0) / np.diff(points).reshape(-1, *[1] * (heights.ndim - 1))
        lines = [x * slope + known(y - slope * p) for slope, y, p in zip(slopes, heights, points, strict=False)]
        for sign in (1.0, -1.0):
            if np.all(sign * np.diff(slopes, axis=0) >= -1e-12 * np.abs(slopes).max()):
                return self.columns.atom("max", [line * sign for line in lines], node) * sign if lines[1:] else lines[0]
        raise NotConvex(
            node, f"has a table that bends both ways between {low:g} and {high:g} (it is flat past its ends)"
        )

    def gaps(self, condition: Node, wanted: bool = True) -> list[tuple[Form, bool]]:
        """Forms that are at most 0 exactly where `condition` is as `wanted`, each with whether it must be 0."""
        op, args, free = condition.op, condition.args, known(0.0)
        if (truth := self._fixed(condition)) is not None:
            return [(known(np.where((truth != 0) == wanted, 0.0, 1.0)), False)]
        if op == "not":
            return self.gaps(args[0], not wanted)
        if op == ("and" if wanted else "or"):
            return self.gaps(args[0], wanted) + self.gaps(args[1], wanted)
        for one, other in (args, args[::-1]) if op in ("and", "or") else ():
            if (truth := self._fixed(one)) is not None:
                return [(chosen((truth != 0) == wanted, free, gap), exact) for gap, exact in self.gaps(other, wanted)]
        if op == "where" and (truth := self._fixed(args[0])) is not None:
            sides = ((truth != 0, args[1]), (truth == 0, args[2]))
            return [(chosen(on, gap, free), exact) for on, side in sides for gap, exact in self.gaps(side, wanted)]
        if op == ("eq" if wanted else "ne"):
            return [(self(args[0]) - self(args[1]), True)]
        if op not in ("lt", "le"):
            raise NotConvex(condition, "allows one thing or another, with a gap between them")
        gap = (self(args[0]) - self(args[1])) * (1.0 if wanted else -1.0)
        if (op == "lt") == wanted:
            gap += known(STRICTNESS * np.nan_to_num(self.columns.most(gap) - self.columns.least(gap), posinf=1))
        return [(gap, False)]
