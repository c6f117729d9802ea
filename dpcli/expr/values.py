"""What an expression can stand for: a number, a list of numbers, a list of expressions, a table or a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dpcli.expr.graph import NAN, ZERO, Node, apply, constant
from dpcli.expr.operations import CONDITIONS, Array, Data
from dpcli.records import record, unique_record

UNNAMED = "this list"


class ExpressionError(ValueError):
    """A fault in one expression. The caller knows its file and line."""


@record
class Listing:
    """A list of numbers, or the part of it that is left after some `indices`."""

    data: Data
    indices: tuple[Node, ...] = ()

    @property
    def name(self) -> str:
        return self.data.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.values.shape[len(self.indices) :]

    @property
    def is_fixed(self) -> bool:
        return all(index.is_constant for index in self.indices)

    @property
    def numbers(self) -> Array:
        """With an axis in front for each index that varies."""
        return self.data.values[tuple(int(index.data) if index.is_constant else slice(None) for index in self.indices)]


@unique_record
class Vector:
    """A vector or a matrix of expressions, as an array of nodes."""

    nodes: Array
    name: str = UNNAMED

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes.shape


@record
class Function:
    """One of the user's. Its body is read anew at each call, so its arguments may have any shape."""

    name: str
    arguments: tuple[str, ...]
    body: str


List = Listing | Vector
Value = Node | Listing | Vector | Data | Function


def as_number(value: Value) -> Node:
    if isinstance(value, List):
        name, size = value.name, shape_text(value.shape)
        hint = "read one entry, or take sum(...)"
        if name != UNNAMED:
            hint = f"read one entry, as {name}{'[i]' * len(value.shape)}"
        raise ExpressionError(f"{'this' if name == UNNAMED else name} is {size} where a number is needed; {hint}")
    if not isinstance(value, Node):
        kind = "table" if isinstance(value, Data) else "function"
        raise ExpressionError(f"{value.name} is a {kind} where a number is needed; read it as {value.name}(x)")
    return value


def shape_of(value: Value) -> tuple[int, ...]:
    if isinstance(value, List):
        return value.shape
    as_number(value)
    return ()


def shape_text(shape: Sequence[int]) -> str:
    if len(shape) < 2:
        return f"a list of {shape[0]}" if shape else "a number"
    return f"a list of shape {' x '.join(map(str, shape))}"


def fixed_numbers(value: Value) -> Array | None:
    """Of a number or a list that no variable changes."""
    if isinstance(value, Listing):
        return value.numbers if value.is_fixed else None
    return np.asarray(value.data) if isinstance(value, Node) and value.is_constant else None


def from_numbers(numbers: Array, name: str = UNNAMED, indices: tuple[Node, ...] = ()) -> Node | Listing:
    if not np.ndim(numbers):
        return constant(float(numbers))
    data = Data(name, np.ascontiguousarray(numbers, dtype=float))
    return Listing(data, indices) if numbers.ndim > len(indices) else apply("index", *indices, data=data)


def from_nodes(nodes: Array | Node, name: str = UNNAMED) -> Node | List:
    """Constants alone become a list of numbers, which a variable can index at no cost."""
    if isinstance(nodes, Node) or not nodes.ndim:
        return nodes if isinstance(nodes, Node) else nodes.item()
    if all(node.is_constant for node in nodes.flat):
        return from_numbers(np.reshape([node.data for node in nodes.flat], nodes.shape), name)
    return Vector(nodes, name)


def each(operation: Callable[..., Node], *arrays: Array) -> Array:
    """`operation` on the elements of arrays that broadcast together."""
    together = np.broadcast(*arrays)
    return np.fromiter((operation(*items) for items in together), object, together.size).reshape(together.shape)


def nodes_of(value: Value) -> Array:
    """The scalar graph of each element."""
    if isinstance(value, Vector):
        return value.nodes
    if not isinstance(value, Listing):
        return np.array(as_number(value), object)
    if value.is_fixed:
        return each(constant, value.numbers)
    return each(lambda *at: apply("index", *value.indices, *at, data=value.data), *np.indices(value.shape))


def strictly(op: str, *args: Node, data: Data | None = None) -> Node:
    """As `apply`, but a condition on a constant that is not a number is none either, where folding would hide it."""
    first = args[0]
    is_settled = op in ("and", "or") and (not first.is_constant or (first is ZERO) == (op == "and"))
    tested = args[:1] if op == "where" or is_settled else args if op in CONDITIONS else ()
    return NAN if NAN in tested else apply(op, *args, data=data)
