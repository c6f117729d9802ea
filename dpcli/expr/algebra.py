"""Arithmetic on vectors and matrices. Each result unfolds into scalar graphs, so no back end knows of shapes."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from dpcli.expr.graph import NAN, ONE, ZERO, Node, apply, constant, where
from dpcli.expr.linear import terms
from dpcli.expr.operations import OPERATIONS, Array, Data
from dpcli.expr.values import (
    ExpressionError,
    List,
    Listing,
    Value,
    Vector,
    as_number,
    each,
    fixed_numbers,
    from_nodes,
    from_numbers,
    nodes_of,
    shape_of,
    shape_text,
    strictly,
)

NUMBERS_A_NODE = 200
"""NumPy works out about this many numbers in the time and memory that one node takes."""

LARGEST_BY_MINORS = 4
_REDUCED = {"add": np.sum, "mul": np.prod, "min": np.min, "max": np.max}


class Algebra:
    """Counts its work, and refuses a step that would take it past `most` operations."""

    def __init__(self, most: float = math.inf) -> None:
        self.most, self.spent = most, 0.0

    def spend(self, operations: float) -> None:
        if self.spent + operations > self.most:
            raise ExpressionError(f"vectors and functions unfold into more than {self.most:,.0f} operations")
        self.spent += operations

    def nodes(self, value: Value) -> Array:
        self.spend(math.prod(shape_of(value)))
        return nodes_of(value)

    def apply(self, op: str, *values: Value, data: Data | None = None) -> Value:
        """Element by element. A number goes with every element, and a list with every row."""
        shapes = list(map(shape_of, values))
        shape = max(shapes, key=len)
        if not shape:
            return strictly(op, *map(as_number, values), data=data)
        for other in shapes:
            if other != shape[len(shape) - len(other) :]:
                first, second = (shape_text(one) for one in sorted((shape, other), key=shapes.index))
                raise ExpressionError(f"{first} and {second} cannot be combined element by element")
        if op == "where" and (test := fixed_numbers(values[0])) is not None and not test.ndim and test == test:
            taken = values[1 if test else 2]
            if shape_of(taken) == shape:
                return taken
        found = self._on_numbers(op, values, shape, data)
        if found is not None:
            return found
        self.spend(math.prod(shape))
        return from_nodes(each(partial(strictly, op, data=data), *map(nodes_of, values)))

    def _on_numbers(self, op: str, values: Sequence[Value], shape: tuple[int, ...], data: Data | None) -> Value | None:
        """Lists of numbers stay so, even where variables choose the part that is read."""
        indices, arrays = set(), []
        for value in values:
            numbers = fixed_numbers(value)
            if numbers is None:
                if not isinstance(value, Listing) or value.shape != shape:
                    return None
                numbers = value.numbers
                indices.add((tuple(index for index in value.indices if index.names), numbers.shape))
            arrays.append(numbers)
        if len(indices) > 1 or any(np.isnan(array).any() for array in arrays):
            return None
        self.spend(max(array.size for array in arrays) / NUMBERS_A_NODE)
        with np.errstate(all="ignore"):
            result = OPERATIONS[op](*arrays) if data is None else OPERATIONS[op](data, *arrays)
        if indices and np.isnan(result).any():
            return None
        return from_numbers(result, indices=indices.pop()[0] if indices else ())

    def reduce(self, op: str, value: Value) -> Node:
        """`op` over every element."""
        if op in _REDUCED and (numbers := fixed_numbers(value)) is not None:
            self.spend(numbers.size / NUMBERS_A_NODE)
            with np.errstate(all="ignore"):
                return constant(float(_REDUCED[op](numbers)))  # type: ignore[operator]
        nodes = list(self.nodes(value).flat)
        return _in_pairs(op, nodes * 2 if op in ("and", "or") and len(nodes) == 1 else nodes)

    def stack(self, values: Sequence[Value]) -> Value:
        shapes = list(map(shape_of, values))
        for shape in (shape for shape in shapes if shape != shapes[0]):
            found = f"{shape_text(shapes[0])} and {shape_text(shape)}"
            raise ExpressionError(f"the entries of a list must have one shape, not {found}; concat(a, b) joins lists")
        if len(shapes[0]) >= 32:
            raise ExpressionError("a list may be nested at most 32 deep")
        return self._joined(values, (1, *shapes[0]))

    def concat(self, values: Sequence[Value]) -> Value:
        rows = [shape_of(value)[1:] for value in values]
        for value in (value for value, row in zip(values, rows, strict=True) if row != rows[0]):
            raise ExpressionError(f"concat cannot join {shape_text(shape_of(values[0]))} and {_text(value)}")
        return self._joined(values, (-1, *rows[0]))

    def _joined(self, values: Sequence[Value], shape: tuple[int, ...]) -> Value:
        fixed = [numbers for value in values if (numbers := fixed_numbers(value)) is not None]
        if len(fixed) < len(values):
            return from_nodes(np.concatenate([self.nodes(value).reshape(shape) for value in values]))
        self.spend(sum(numbers.size for numbers in fixed) / NUMBERS_A_NODE)
        return from_numbers(np.concatenate([numbers.reshape(shape) for numbers in fixed]))

    def entry(self, value: List, index: Node) -> Value:
        """A constant `index` is one that the list has. Any other gives NaN where it is not."""
        if isinstance(value, Listing):
            part = Listing(value.data, (*value.indices, index))
            return part if part.shape else apply("index", *part.indices, data=part.data)
        if index.is_constant:
            return from_nodes(value.nodes[int(index.data)], value.name)
        self.spend(2 * value.nodes.size)
        place = apply("index", index, data=Data(value.name, np.arange(float(len(value.nodes)))))
        chosen = each(lambda *nodes: where(apply("eq", place, index), by_position(place, nodes), NAN), *_rows(value))
        return from_nodes(chosen, value.name)

    def part(self, value: List, start: Node | None, stop: Node | None, stride: Node | None) -> List:
        """A slice. Its ends may vary where its length does not."""
        size, name = value.shape[0], value.name
        if any(end is not None and end.names for end in (start, stop, stride)):
            gap = {} if start is None or stop is None else {n: c for n, c in terms(stop - start).items() if c}
            if start is None or stride is not None or set(gap) != {ONE} or gap[ONE] % 1 or not 0 < gap[ONE] <= size:
                raise ExpressionError(f"a slice of {name} needs a fixed length of 1 to {size}, as in [step:step + 2]")
            return _as_list(self.stack([self.entry(value, start + k) for k in range(int(gap[ONE]))]))
        ends = [None if end is None else end.data for end in (start, stop, stride)]
        written = ":".join("" if end is None else f"{end:g}" for end in ends).removesuffix(":" * (stride is None))
        if any(end is not None and (not abs(end) <= size or end % 1) for end in ends) or ends[2] == 0:
            raise ExpressionError(f"{name} has {size} entries, so it has no slice [{written}]")
        chosen = slice(*(None if end is None else int(end) for end in ends))
        if not range(size)[chosen]:
            raise ExpressionError(f"the slice [{written}] of {name} is empty")
        if isinstance(value, Vector):
            return _as_list(from_nodes(value.nodes[chosen], name))
        return self._rearranged(value, value.data.values[(*[slice(None)] * len(value.indices), chosen)])

    def moved(self, value: List, source: int, target: int) -> List:
        """With one axis in another place."""
        if source == target:
            return value
        if isinstance(value, Vector):
            return Vector(np.moveaxis(value.nodes, source, target), value.name)
        skipped = len(value.indices)
        return self._rearranged(value, np.moveaxis(value.data.values, skipped + source, skipped + target))

    def _rearranged(self, value: Listing, numbers: Array) -> Listing:
        self.spend(numbers.size / NUMBERS_A_NODE)
        return Listing(Data(value.name, np.ascontiguousarray(numbers)), value.indices)

    def transposed(self, value: Value) -> Value:
        if len(shape_of(value)) != 2:
            raise ExpressionError(f"transpose takes a matrix, not {_text(value)}")
        return self.moved(_as_list(value), 1, 0)

    def diagonal(self, value: Value) -> Value:
        """The matrix with this diagonal."""
        if len(shape := shape_of(value)) != 1:
            raise ExpressionError(f"diag takes a flat list, not {_text(value)}")
        self.spend(shape[0] ** 2 / 10)
        matrix = np.full(shape * 2, ZERO, object)
        np.fill_diagonal(matrix, self.nodes(value))
        return from_nodes(matrix)

    def product(self, left: Value, right: Value) -> Value:
        """`@`. Terms with a factor of 0 are left out, so a sparse matrix gives a small graph."""
        first, second = shape_of(left), shape_of(right)
        if not (0 < len(first) <= 2 and 0 < len(second) <= 2 and first[-1] == second[0]):
            rule = "@ takes vectors and matrices, with as many columns on the left as rows on the right"
            raise ExpressionError(f"{rule}, not {_text(left)} and {_text(right)}")
        a, b, shape = fixed_numbers(left), fixed_numbers(right), first[:-1] + second[1:]
        if a is not None and b is not None:
            self.spend(math.prod(shape) * (1 + second[0] / 100) / NUMBERS_A_NODE)
            with np.errstate(all="ignore"):
                return from_numbers(a @ b)
        (rows, in_rows), (columns, in_columns) = self._sparse(left), self._sparse(right)
        rows, in_rows = rows.reshape(-1, second[0]), in_rows.reshape(-1, second[0])
        columns, in_columns = columns.reshape(second[0], -1), in_columns.reshape(second[0], -1)
        self.spend(math.prod(shape) + 2 * int(in_rows.sum(axis=0) @ in_columns.sum(axis=1)))

        def inner(i: int, j: int) -> Node:
            used = np.flatnonzero(in_rows[i] & in_columns[:, j])
            return _in_pairs("add", [apply("mul", rows[i, k], columns[k, j]) for k in used] or [ZERO])

        return from_nodes(each(inner, *np.indices((len(rows), columns.shape[1]))).reshape(shape))

    def _sparse(self, value: Value) -> tuple[Array, Array]:
        """The elements, and which of them are not 0."""
        if (numbers := fixed_numbers(value)) is not None:
            self.spend(numbers.size / NUMBERS_A_NODE)
            return numbers, numbers != 0
        nodes = self.nodes(value)
        return nodes, np.reshape([node is not ZERO for node in nodes.flat], nodes.shape)

    def solve(self, matrix: Value, right: Value) -> Value:
        """The x of `matrix @ x == right`."""
        square, shape = shape_of(matrix), shape_of(right)
        if not 0 < len(shape) <= 2 or square != (shape[0], shape[0]):
            found = f"{_text(matrix)} and {_text(right)}"
            raise ExpressionError(f"solve takes a square matrix and a list with as many rows, not {found}")
        size = shape[0]
        if (numbers := fixed_numbers(matrix)) is not None:
            self.spend(size**3 / 10 / NUMBERS_A_NODE)
            if not np.isfinite(numbers).all() or _is_singular(numbers):
                raise ExpressionError("the matrix of solve is singular")
            return self.product(from_numbers(np.linalg.inv(numbers)), right)
        self.spend(2 * size**2 * (size + math.prod(shape[1:])))
        rows = np.hstack([self.nodes(matrix), self.nodes(right).reshape(size, -1)])
        return from_nodes((_by_minors if size <= LARGEST_BY_MINORS else _by_elimination)(rows).reshape(shape))


def by_position(position: Node, nodes: Sequence[Node], first: int = 0) -> Node:
    """The one of `nodes` at a valid `position`."""
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    early, late = by_position(position, nodes[:half], first), by_position(position, nodes[half:], first + half)
    return where(apply("lt", position, first + half), early, late)


def _rows(value: Vector) -> list[Array]:
    return [value.nodes[i, ...] for i in range(len(value.nodes))]


def _text(value: Value) -> str:
    return shape_text(shape_of(value))


def _as_list(value: Value) -> List:
    assert isinstance(value, List)
    return value


def _in_pairs(op: str, nodes: Sequence[Node]) -> Node:
    """A balanced tree, since each node keeps the names under it."""
    half = len(nodes) // 2
    return strictly(op, _in_pairs(op, nodes[:half]), _in_pairs(op, nodes[half:])) if half else nodes[0]


def _is_singular(matrix: Array) -> bool:
    """Whatever the units of its rows and columns."""
    for axis in (1, 0):
        largest = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(largest > 0, largest, 1)
    return bool(np.linalg.matrix_rank(matrix) < len(matrix))


def _times(a: Node, b: Node) -> Node:
    return ZERO if a is ZERO or b is ZERO else a * b


def _by_minors(rows: Array) -> Array:
    """Cramer's rule, for a matrix with its right sides beside it. It needs no pivot, so the result is smooth."""
    size = len(rows)

    @cache
    def minor(columns: tuple[int, ...]) -> Node:
        """Of the last rows."""
        total = ZERO if columns else ONE
        for k, column in enumerate(columns):
            term = _times(rows[size - len(columns), column], minor(columns[:k] + columns[k + 1 :]))
            total = total - term if k % 2 else total + term
        return total

    every = tuple(range(size))
    if minor(every) is ZERO:
        raise ExpressionError("the matrix of solve is singular")
    scale = 1 / minor(every)

    def unknown(i: int, j: int) -> Node:
        return _times(minor((*every[:i], *every[i + 1 :], size + int(j))), -scale if (size - 1 - i) % 2 else scale)

    return each(unknown, *np.indices((size, rows.shape[1] - size)))


def _by_elimination(augmented: Array) -> Array:
    """Gaussian elimination with partial pivoting, in which a swap of rows is a choice in the graph."""
    size, rows = len(augmented), [list(row) for row in augmented]
    for k in range(size):
        below = [i for i in range(k + 1, size) if rows[i][k] is not ZERO]
        for i in below:
            swaps = apply("lt", apply("abs", rows[k][k]), apply("abs", rows[i][k]))
            for j in range(k, len(rows[k])):
                rows[k][j], rows[i][j] = where(swaps, rows[i][j], rows[k][j]), where(swaps, rows[k][j], rows[i][j])
        for i in below:
            factor = rows[i][k] / rows[k][k]
            rows[i][k + 1 :] = [a - _times(factor, b) for a, b in zip(rows[i][k + 1 :], rows[k][k + 1 :], strict=True)]
    for k in reversed(range(size)):
        for j in range(size, len(rows[k])):
            known = _in_pairs("add", [ZERO, *(_times(rows[k][i], rows[i][j]) for i in range(k + 1, size))])
            rows[k][j] = (rows[k][j] - known) / rows[k][k]
    return np.array([row[size:] for row in rows], object)
