"""Exact derivatives in forward mode, as graphs or as numbers, from one table of rules.

Only the branch that is taken counts. A jump has slope 0, and a tangent that is exactly 0 stays 0 through an infinite
slope, so that `sqrt(max(x, 0))` is flat below 0.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dpcli.expr.graph import (
    ONE,
    ZERO,
    Node,
    Operand,
    apply,
    constant,
    element,
    evaluate,
    fold,
    ordered,
    rank,
    variable,
    where,
)
from dpcli.expr.operations import Array


def _power(y: Node, base: Node, exponent: Node) -> tuple[Node, Node]:
    by_base = ZERO if exponent is ZERO else exponent * base ** (exponent - 1)
    return by_base, ZERO if exponent.is_constant else where(y, y * apply("log", base), 0)


def _turns(x: Node, y: Node, low: Node, high: Node) -> Node:
    return ZERO if low.is_constant and high.is_constant else (x - y) / (high - low)


_RULES: dict[str, Callable[..., Sequence[Operand]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1 / b, ZERO if b.is_constant else -y * (1 / b)),
    "mod": lambda y, a, b: (1, -apply("floor", a / b)),
    "pow": _power,
    "neg": lambda y, x: (-1,),
    "wrap": lambda y, x, low, high: (1, _turns(x, y, low, high), -_turns(x, y, low, high)),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
    "tan": lambda y, x: (1 + y * y,),
    "asin": lambda y, x: (1 / apply("sqrt", 1 - x * x),),
    "acos": lambda y, x: (-1 / apply("sqrt", 1 - x * x),),
    "atan": lambda y, x: (1 / (1 + x * x),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda y, x: (apply("cosh", x),),
    "cosh": lambda y, x: (apply("sinh", x),),
    "tanh": lambda y, x: (1 - y * y,),
    "exp": lambda y, x: (y,),
    "erfc": lambda y, x: (-2 / math.sqrt(math.pi) * apply("exp", -(x * x)),),
    "log": lambda y, x: (1 / x,),
    "log10": lambda y, x: (1 / math.log(10) / x,),
    "sqrt": lambda y, x: (0.5 / y,),
    "abs": lambda y, x: (apply("sign", x),),
    "hypot": lambda y, a, b: (a / y, b / y),
}


def _choice(node: Node) -> Node | None:
    """For a node that is one of its last two arguments, the condition under which it is the first of them."""
    if node.op == "where":
        return node.args[0]
    if node.op not in ("min", "max"):
        return None
    # At a tie the side that varies wins, so that a variable standing on its limit keeps its slope.
    a, b = node.args if node.op == "min" else node.args[::-1]
    return apply("lt" if node.args[0].is_constant else "le", a, b)


def _table_slope(node: Node, position: int) -> Node:
    x, axis = node.args[position], node.data.axes[position]
    if len(axis) < 2:
        return ZERO
    cell = apply("min", apply("floor", rank(x, axis)), len(axis) - 2)
    low, high = (element(axis, cell + side) for side in (0, 1))
    at_low, at_high = (
        apply("table", *node.args[:position], end, *node.args[position + 1 :], data=node.data) for end in (low, high)
    )
    within = apply("and", apply("le", float(axis[0]), x), apply("le", x, float(axis[-1])))
    return where(within, (at_high - at_low) / (high - low), 0)


def _slopes(node: Node) -> list[tuple[Node, Node]]:
    """Each argument with the node's slope in it, less those whose slope is 0 everywhere."""
    if node.op == "table":
        slopes: Sequence[Operand] = [_table_slope(node, i) for i in range(len(node.args))]
    else:
        slopes = _RULES[node.op](node, *node.args) if node.op in _RULES else ()
    pairs = zip(node.args, map(constant, slopes), strict=False)
    return [(arg, slope) for arg, slope in pairs if slope is not ZERO and not arg.is_constant]


def _may_be_steep(node: Node) -> bool:
    """Whether the slope can be infinite where the value is finite."""
    if node.op == "pow":
        return not (node.args[1].is_constant and node.args[1].data >= 1)
    return node.op in ("sqrt", "asin", "acos", "hypot", "atan2")


def derivatives(roots: Sequence[Node], names: Sequence[str]) -> list[list[Node]]:
    """One row a root and one column a name. What is 0 by structure is ZERO."""
    return [[row.get(name, ZERO) for name in names] for row in _forward(roots, {name: {name: ONE} for name in names})]


def along(roots: Sequence[Node], direction: Mapping[str, Node]) -> list[Node]:
    """The rate at which each root changes when each named variable changes at its rate in `direction`."""
    return [row.get("", ZERO) for row in _forward(roots, {name: {"": rate} for name, rate in direction.items()})]


def gradient(root: Node, names: Sequence[str]) -> list[Node]:
    """The derivatives of one root in reverse mode, for about twice the root's own work however many the names."""
    wanted, pulls = frozenset(names), {root: ONE}
    may_be_unused: set[Node] = set()

    def pull(node: Node, amount: Node) -> None:
        pulls[node] = pulls.get(node, ZERO) + amount

    for node in reversed(ordered([root])):
        amount = pulls.get(node, ZERO)
        if amount is ZERO or not node.uses(wanted):
            continue
        if (choice := _choice(node)) is not None:
            pull(node.args[-2], where(choice, amount, 0))
            pull(node.args[-1], where(choice, 0, amount))
        for arg, slope in _slopes(node):
            guarded = node in may_be_unused and not slope.is_constant
            term = -amount if slope.is_constant and slope.data == -1 else amount * slope
            pull(arg, where(amount, term, 0) if guarded else term)
        if choice is not None or node in may_be_unused:
            may_be_unused.update(node.args)
    return [pulls.get(variable(name), ZERO) for name in names]


def _forward(roots: Sequence[Node], seeds: Mapping[str, dict[str, Node]]) -> list[dict[str, Node]]:
    def visit(node: Node, inner: list[dict[str, Node]]) -> dict[str, Node]:
        if node.op == "var":
            return seeds.get(node.data, {})
        if not any(inner):
            return {}
        if (choice := _choice(node)) is not None:
            first, second = inner[-2:]
            result = {name: where(choice, first.get(name, ZERO), second.get(name, ZERO)) for name in first | second}
        else:
            result, tangents = {}, dict(zip(node.args, inner, strict=True))
            for arg, slope in _slopes(node):
                negative = slope.is_constant and slope.data == -1
                for name, tangent in tangents[arg].items():
                    term = tangent if negative else slope * tangent
                    term = where(tangent, term, 0) if _may_be_steep(node) else term
                    so_far = result.get(name, ZERO)
                    result[name] = so_far + term if not negative else -term if so_far is ZERO else so_far - term
        return {name: tangent for name, tangent in result.items() if tangent is not ZERO}

    return fold(roots, visit)


def degrees(roots: Sequence[Node], names: Sequence[str]) -> list[float]:
    """The degree of each root as a polynomial in `names`, as written; infinite where it is none."""
    wanted = frozenset(names)

    def visit(node: Node, inner: list[float]) -> float:
        if not any(inner):
            return float(node.op == "var" and node.data in wanted)
        if node.op in ("add", "sub", "neg") or (node.op == "where" and not inner[0]):
            return max(inner)
        if node.op == "mul" or (node.op == "div" and not inner[1]):
            return sum(inner)
        exponent = node.args[-1]
        if node.op == "pow" and exponent.is_constant and exponent.data >= 1 and exponent.data % 1 == 0:
            return inner[0] * exponent.data
        return math.inf

    return fold(roots, visit)


class Taylor:
    """Values and derivatives as NumPy numbers. It builds no graph for each name, so it suits a few points in many
    variables, where `derivatives` suits code that is compiled."""

    def __init__(self, roots: Sequence[Node], names: Sequence[str], order: int = 2) -> None:
        self._roots, self._names, self._order = list(roots), list(names), order
        self._rules: dict[Node, tuple[Node | None, list[tuple[Node, Node]]]] = {}
        self._curved = self._with_rules(self._roots)
        slopes = [slope for node in self._curved for _, slope in self._rules[node][1]]
        self._sloped = self._with_rules([*self._roots, *slopes]) if order > 1 else self._curved
        factors = [slope for _, pairs in self._rules.values() for _, slope in pairs]
        choices = [choice for choice, _ in self._rules.values() if choice is not None]
        self._needed = list(dict.fromkeys([*self._roots, *factors, *choices]))

    def _with_rules(self, roots: Sequence[Node]) -> list[Node]:
        names = frozenset(self._names)
        nodes = [node for node in ordered(roots) if node.args and node.uses(names)]
        self._rules |= {node: (_choice(node), _slopes(node)) for node in nodes if node not in self._rules}
        return nodes

    def __call__(self, values: Mapping[str, Any]) -> list[Array]:
        """At points that are arrays of one length: (points, roots), (points, roots, names) and, at order 2,
        (points, roots, names, names)."""
        at = dict(zip(self._needed, evaluate(self._needed, values), strict=True))
        size, count = len(self._names), at[self._roots[0]].size
        unit = np.eye(size)[:, :, None]
        first: dict[Node, Array] = {
            node: unit[self._names.index(node.data)]
            for node in {arg for rule in self._rules for arg in rule.args}.union(self._roots)
            if node.op == "var" and node.data in self._names
        }
        second: dict[Node, Array] = {}
        with np.errstate(all="ignore"):
            for node in self._sloped:
                self._carry(node, at, first, [])
            for node in self._curved if self._order > 1 else ():
                pairs = [(first[a], first[s]) for a, s in self._rules[node][1] if a in first and s in first]
                self._carry(node, at, second, [_times(node, slope, arg[:, None]) for arg, slope in pairs])
        results = []
        for order, found in enumerate([at, first, second][: self._order + 1]):
            stacked = np.zeros((len(self._roots), *[size] * order, count))
            for i, root in enumerate(self._roots):
                stacked[i] = found.get(root, 0)
            results.append(np.moveaxis(stacked, -1, 0))
        return results

    def _carry(self, node: Node, at: Mapping[Node, Array], found: dict[Node, Array], terms: list[Array]) -> None:
        choice, pairs = self._rules[node]
        if choice is not None and any(arg in found for arg in node.args[-2:]):
            found[node] = np.where(at[choice], *(found.get(arg, 0) for arg in node.args[-2:]))
        for arg, slope in pairs:
            if arg in found:
                factor = slope.data if slope.is_constant else at[slope]
                terms.append(found[arg] if slope is ONE else _times(node, factor, found[arg]))
        if terms:
            found[node] = sum(terms[1:], terms[0])


def _times(node: Node, slope: Array, tangent: Array) -> Array:
    return np.where(tangent == 0, 0, slope * tangent) if _may_be_steep(node) else slope * tangent
