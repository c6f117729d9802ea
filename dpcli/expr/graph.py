"""The expression graph. Equal expressions are one object, so shared work is done once on every back end."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from dpcli.expr.operations import OPERATIONS, Array, Data

T = TypeVar("T")


class Node:
    """`op` is "const" (`data` is the number), "var" (`data` is the name) or a key of `OPERATIONS`."""

    __slots__ = ("__weakref__", "args", "data", "names", "op")
    __array_ufunc__ = None

    def __init__(self, op: str, args: tuple[Node, ...], data: Any) -> None:
        self.op, self.args, self.data = op, args, data
        self.names: frozenset[str] = frozenset([data] if op == "var" else ()).union(*(arg.names for arg in args))

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    def uses(self, names: Iterable[str]) -> bool:
        return not self.names.isdisjoint(names)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Node:
        return apply("pow", self, other)

    def __neg__(self) -> Node:
        return apply("neg", self)


Operand = Node | float

_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def _intern(op: str, args: tuple[Node, ...], data: Any) -> Node:
    key = (op, *map(id, args), data.hex() if op == "const" else data)
    return _NODES.get(key) or _NODES.setdefault(key, Node(op, args, data))


def constant(value: Operand) -> Node:
    return value if isinstance(value, Node) else _intern("const", (), float(value) + 0.0)


def variable(name: str) -> Node:
    """Names that the product makes up start with '#', which no user's name can."""
    return _intern("var", (), name)


ZERO, ONE, NAN = constant(0), constant(1), constant(math.nan)


def apply(op: str, *operands: Operand, data: Data | None = None) -> Node:
    """The node for an operation, folded where that changes no result. "index" and "table" need `data`."""
    args = tuple(map(constant, operands))
    if all(arg.is_constant for arg in args):
        with np.errstate(all="ignore"):
            return constant(float(_compute(op, data, [np.float64(arg.data) for arg in args])))
    first, last = args[0], args[-1]
    if op == "where" and (first.is_constant or args[1] is last):
        return last if first is ZERO else args[1]
    if (op in ("add", "sub") and last is ZERO) or (op in ("mul", "div", "pow") and last is ONE):
        return first
    if (op == "add" and first is ZERO) or (op == "mul" and first is ONE):
        return last
    if op == "neg" and first.op == "neg":
        return first.args[0]
    if op in ("sin", "cos", "tan"):
        args = (_without_full_turns(first),)
    return _intern(op, args, data)


def _without_full_turns(angle: Node, depth: int = 4) -> Node:
    if angle.op == "wrap" and all(end.is_constant for end in angle.args[1:]):
        full_turn = math.isclose(angle.args[2].data - angle.args[1].data, math.tau, rel_tol=1e-15)
        return angle.args[0] if full_turn else angle
    if angle.op in ("add", "sub", "neg") and depth:
        return apply(angle.op, *(_without_full_turns(arg, depth - 1) for arg in angle.args))
    return angle


def where(condition: Operand, then: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, then, otherwise)


def clip(x: Operand, low: Operand, high: Operand) -> Node:
    return apply("min", apply("max", x, low), high)


def combine(op: str, nodes: Iterable[Operand], empty: float) -> Node:
    """`op` over all of `nodes`, or `empty` if there are none."""
    listed = list(map(constant, nodes))
    return reduce(lambda a, b: apply(op, a, b), listed) if listed else constant(empty)


def element(values: Any, *indices: Operand, name: str = "#list") -> Node:
    """One entry of an array of numbers."""
    return apply("index", *indices, data=Data(name, np.ascontiguousarray(values, dtype=float)))


def rank(x: Operand, points: Array) -> Node:
    """Where x lies among increasing `points`, counted in positions; beyond an end it is at that end."""
    return apply("table", x, data=Data("#rank", np.arange(len(points), dtype=float), (points,)))


def ordered(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots`, once, each after its arguments."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        for arg in stack[-1].args:
            if arg not in done:
                stack.append(arg)
                break
        else:
            done[stack.pop()] = None
    return list(done)


def fold(roots: Sequence[Node], visit: Callable[[Node, list[T]], T]) -> list[T]:
    """Compute `visit(node, results of its arguments)` bottom up. Every back end is one such `visit`."""
    results: dict[Node, T] = {}
    for node in ordered(roots):
        results[node] = visit(node, [results[arg] for arg in node.args])
    return [results[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[str, Operand]) -> list[Node]:
    """`roots` with variables replaced, all at once."""

    def visit(node: Node, args: list[Node]) -> Node:
        if not node.uses(replacements):
            return node
        return constant(replacements[node.data]) if node.op == "var" else apply(node.op, *args, data=node.data)

    return fold(roots, visit)


def evaluate(roots: Sequence[Node], values: Mapping[str, Any]) -> list[Array]:
    """The NumPy back end. Results are broadcast to the common shape of `values`."""

    def visit(node: Node, args: list[Array]) -> Array:
        if node.args:
            return _compute(node.op, node.data, args)
        return np.asarray(node.data if node.is_constant else values[node.data], dtype=float)

    shapes = {value.shape if isinstance(value, np.ndarray) else np.shape(value) for value in values.values()} - {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    with np.errstate(all="ignore"):
        return [np.broadcast_to(result, shape) for result in fold(roots, visit)]


def _compute(op: str, data: Data | None, args: Sequence[Any]) -> Array:
    return OPERATIONS[op](*args) if data is None else OPERATIONS[op](data, *args)
