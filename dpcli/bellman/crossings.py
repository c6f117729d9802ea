"""Solving an equation for a variable, by undoing the operations around it one at a time."""

from collections.abc import Callable

from dpcli.expr.graph import Node, apply, substitute
from dpcli.expr.linear import slope

Undo = Callable[[Node, Node], list[Node]]
"""From the operation's result and its other argument, the values that the wanted argument may have."""


def _either_sign(size: Node) -> list[Node]:
    return [-size, size]


def _root(result: Node, power: Node) -> list[Node]:
    even = power.is_constant and power.data % 2 == 0
    return _either_sign(result ** (1 / power)) if even else [result ** (1 / power)]


_FIRST: dict[str, Undo] = {
    "add": lambda result, other: [result - other],
    "sub": lambda result, other: [result + other],
    "mul": lambda result, other: [result / other],
    "div": lambda result, other: [result * other],
    "pow": _root,
    "neg": lambda result, _: [-result],
    "abs": lambda result, _: _either_sign(result),
    "hypot": lambda result, other: _either_sign(apply("sqrt", result * result - other * other)),
    "sqrt": lambda result, _: [result * result],
    "exp": lambda result, _: [apply("log", result)],
    "log": lambda result, _: [apply("exp", result)],
    "min": lambda result, _: [result],
    "max": lambda result, _: [result],
}
_SECOND = _FIRST | {
    "sub": lambda result, other: [other - result],
    "div": lambda result, other: [other / result],
    "pow": lambda result, other: [apply("log", result) / apply("log", other)],
}
MOST_UNDONE = 40


def solutions(side: Node, target: Node, name: str, depth: int = MOST_UNDONE) -> list[Node] | None:
    """Values of `name` that include all at which `side` equals `target`; some may be spurious or NaN. None unless the
    variable enters through one straight line."""
    if (rise := slope(side, name)) is not None:
        return [(target - substitute([side], {name: 0})[0]) / rise]
    inner = [position for position, arg in enumerate(side.args) if name in arg.names]
    if len(inner) > 1 or side.op not in _FIRST or not depth:
        return None
    undo, found = (_FIRST, _SECOND)[inner[0]][side.op], list[Node]()
    for value in undo(target, side.args[-1 - inner[0]]):
        more = solutions(side.args[inner[0]], value, name, depth - 1)
        if more is None or len(found := found + more) > 4:
            return None
    return found
