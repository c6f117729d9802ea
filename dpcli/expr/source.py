"""Printing graphs as straight-line source, one assignment a node. No text of the user's enters the result.

Beside `OPERATIONS`, the printers know NEAREST: the position of the row of `data.values` that is nearest to the
arguments, where `data.axes[0]` holds the length of each column's circle, or 0. LEAST_TUBE is the same for the rows of
`plans.tubes`, and -1 where none holds the arguments.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import product
from typing import ClassVar

import numpy as np

from dpcli.expr.graph import Node, Operand, apply, clip, combine, constant, fold
from dpcli.expr.operations import Array, Data

NEAREST, LEAST_TUBE = "nearest", "least_tube"
ARITHMETIC = {op: f"{{}} {sign} {{}}" for op, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items()}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def lookup(values: Array, *indices: Operand) -> Node:
    """One entry of `values`, which keeps its number type."""
    return apply("index", *indices, data=Data("#list", values))


class Source(ABC):
    """After `results`, `lines` holds the assignments, `arrays` the data that they read and `used` their operations."""

    TEMPLATES: ClassVar[Mapping[str, str]]
    """For each operation, and for `place` (an index as a whole number, or -1 if it is bad), `rank` (where a number
    lies among increasing points, as a fraction of positions) and `index`."""

    def __init__(self, real: type[np.floating], prefix: str = "") -> None:
        self.real, self.prefix = real, prefix
        self.lines: list[str] = []
        self.arrays: dict[str, Array] = {}
        self.used: set[str] = set()
        self._names: dict[int, tuple[str, Array]] = {}
        self._assigned: dict[str, str] = {}

    @abstractmethod
    def literal(self, value: float) -> str: ...

    @abstractmethod
    def assignment(self, name: str, text: str, whole: bool) -> str: ...

    @abstractmethod
    def subscript(self, places: Sequence[str], shape: Sequence[int]) -> str: ...

    def results(self, roots: Sequence[Node], variables: Mapping[str, str]) -> list[str]:
        """The source of each root, given that of each variable."""

        def visit(node: Node, args: list[str]) -> str:
            if not node.args:
                return self.literal(node.data) if node.is_constant else variables[node.data]
            if node.op == "index":
                shape = node.data.values.shape
                places = [self._assign("place", x, size) for x, size in zip(args, shape, strict=True)]
                return self._assign(
                    "index", " | ".join(places), self._array(node.data.values), self.subscript(places, shape)
                )
            if node.op == "rank":
                return self._assign("rank", *args, self._array(node.data.values), len(node.data.values))
            if node.op in (NEAREST, LEAST_TUBE):
                points, circles = self._array(node.data.values), self._array(node.data.axes[0])
                return self._assign(node.op, ", ".join(args), points, circles, len(node.data.values), len(args))
            return self._assign(node.op, *args)

        return fold(fold(roots, _without_tables), visit)

    def take_lines(self) -> list[str]:
        """Those so far. The next results begin another function, over the same arrays."""
        lines, self.lines, self._assigned = self.lines, [], {}
        return lines

    def _assign(self, op: str, *parts: object) -> str:
        text = self.TEMPLATES[op].format(*parts, p=self.prefix)
        if text not in self._assigned:
            self.used.add(op)
            self._assigned[text] = name = f"{'i' if op == 'place' else 't'}{len(self.lines)}"
            self.lines.append(self.assignment(name, text, op == "place"))
        return self._assigned[text]

    def _array(self, values: Array) -> str:
        if id(values) not in self._names:
            name = f"{self.prefix}table{len(self.arrays)}"
            self._names[id(values)] = name, values  # Kept alive, so that its id stays its own.
            too_wide = values.dtype.kind == "f" and values.itemsize > self.real().itemsize
            with np.errstate(over="ignore"):
                self.arrays[name] = values.astype(self.real) if too_wide else values
        return self._names[id(values)][0]


def _without_tables(node: Node, args: list[Node]) -> Node:
    """A look-up table as ranks and list entries, so that no language needs its own interpolation."""
    if node.op != "table":
        return apply(node.op, *args, data=node.data) if args else node
    ranks = [
        Node("rank", (x,), Data("#points", points)) if len(points) > 1 else constant(0)
        for x, points in zip(args, node.data.axes, strict=True)
    ]
    values = node.data.values
    if values.ndim == 1 and np.array_equal(values, np.arange(len(values))):
        return ranks[0]
    sides = []
    for position, size in zip(ranks, values.shape, strict=True):
        below = apply("floor", position)
        sides.append([(below, 1 - (position - below)), (clip(below + 1, 0, size - 1), position - below)])
    terms = (
        math.prod([weight for _, weight in corner], start=lookup(values, *(index for index, _ in corner)))
        for corner in product(*sides)
    )
    return combine("add", terms, 0)
