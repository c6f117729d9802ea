"""The names of a problem, and reading expressions, numbers and lists in terms of them."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from dpcli.expr.algebra import Algebra
from dpcli.expr.graph import Node, constant, variable
from dpcli.expr.operations import Array, Data
from dpcli.expr.parse import FUNCTIONS, KEYWORDS, NAME, did_you_mean, parse, shown
from dpcli.expr.values import (
    ExpressionError,
    Function,
    List,
    Listing,
    Value,
    Vector,
    as_number,
    fixed_numbers,
    from_numbers,
)
from dpcli.records import record
from dpcli.spec import limits
from dpcli.spec.faults import AlreadyReported, Faults, Refusal
from dpcli.spec.problem import Formula
from dpcli.spec.python_functions import PythonFunction

CLOCK = ("step", "time")
BUILT_IN = ("pi", "inf", "dt", *CLOCK)


@record
class Element:
    """A part of what the user wrote, already read. It may stand wherever an expression does."""

    written: Any
    value: Value

    def __str__(self) -> str:
        return str(self.written)

    def __repr__(self) -> str:
        return repr(self.written)


class Scope:
    """`names` maps a name to its value, or to the reason why it cannot be used. A name that has a `kind` and no
    value is one whose definition failed."""

    def __init__(self, faults: Faults, arrays: Mapping[str, Array], names: Mapping[str, Value | str]) -> None:
        self.faults, self.arrays = faults, arrays
        self.names = dict(names)
        self.kinds: dict[str, str] = {}
        self.used: set[str] = set()
        self.formulas: list[Formula] = []
        self.stored = self.variables = 0
        self.algebra = Algebra(limits.OPERATIONS)
        self.callables = {name for name, value in names.items() if isinstance(value, Data | Function)}

    def declare(self, name: str, kind: str, key: str) -> bool:
        if not NAME.fullmatch(name):
            self.faults.add(key, f"{shown(name)} is not a name: use letters, digits and _, and start with a letter")
        elif name in KEYWORDS or name in BUILT_IN:
            hint = "set it as system.dt" if name == "dt" else "choose another name"
            self.faults.add(key, f"{name!r} is built in; {hint}")
        elif name in self.kinds:
            self.faults.add(key, f"{name!r} is defined twice, as {self.kinds[name]} and as {kind}")
        else:
            self.kinds[name] = kind
            return True
        return False

    def named(self, *kinds: str) -> frozenset[str]:
        return frozenset(name for name, kind in self.kinds.items() if kind in kinds)

    def lookup(self, name: str) -> Value:
        self.used.add(name)
        value = self.names.get(name)
        if isinstance(value, str):
            raise ExpressionError(value)
        if value is not None:
            return value
        if name in self.kinds:
            raise AlreadyReported
        if name in FUNCTIONS:
            raise ExpressionError(f"{name} is a function; write {name}(x)")
        if name.lower() in ("true", "false"):
            return constant(name.lower() == "true")
        hint = "; write exp(1)" if name == "e" else did_you_mean(name, [*self.kinds, *self.names])
        raise ExpressionError(f"unknown name {shown(name)}{hint}")

    def value(self, raw: Any, key: str) -> Value:
        if isinstance(raw, int | float):
            return constant(raw)
        if isinstance(raw, Element):
            return raw.value
        if isinstance(raw, list | dict):
            return self.any_list(raw, key)
        if not isinstance(raw, str):
            found = "but it is missing" if raw is None else f"not {shown(raw)}"
            raise Refusal(key, f"a number or an expression is needed, {found}")
        if isinstance(raw, PythonFunction):
            raw = self.traced(raw, key)
        if len(raw) > limits.EXPRESSION_LENGTH:
            raise Refusal(key, f"the expression is longer than {limits.EXPRESSION_LENGTH:,} characters")
        try:
            return parse(raw, self.lookup, limits.EXPRESSION_DEPTH, self.algebra, self.callables)
        except ExpressionError as error:
            raise Refusal(key, str(error)) from None

    def traced(self, python: PythonFunction, key: str, own: Collection[str] = ()) -> str:
        """Its `own` arguments, those of an entry of `functions`, are traced as numbers."""

        def read(text: str, parts: Mapping[str, Value]) -> Value:
            def lookup(name: str) -> Value:
                return parts[name] if name in parts else self.lookup(name)

            return parse(text, lookup, limits.EXPRESSION_DEPTH, self.algebra, self.callables)

        known = {*own, *self.kinds, *self.names}
        names = [name for name, is_needed in python.needs.items() if is_needed or name in known]
        try:
            arguments = {name: variable(name) if name in own else self.lookup(name) for name in names}
            text = python.text or python.traced(arguments, read)
        except ExpressionError as error:
            raise Refusal(key, str(error)) from None
        if len(text) > limits.EXPRESSION_LENGTH:
            limit = f"the traced function is longer than {limits.EXPRESSION_LENGTH:,} characters"
            raise Refusal(key, f"{limit}; put its arrays under parameters, or parts of it under let")
        return text

    def expression(self, raw: Any, key: str, allowed: Collection[str] | None = None) -> Node:
        """An expression of the `allowed` variables, or of any."""
        try:
            node = as_number(self.value(raw, key))
        except ExpressionError as error:
            raise Refusal(key, str(error)) from None
        if node.is_constant and math.isnan(node.data):
            raise Refusal(key, f"{shown(raw)} is not a number")
        self.restrict(node, key, allowed)
        return node

    def restrict(self, node: Node, key: str, allowed: Collection[str] | None) -> None:
        extra = sorted(node.names.difference(allowed)) if allowed is not None else []
        if extra:
            found = ", ".join(f"{name} ({self.kinds[name]})" if name in self.kinds else name for name in extra)
            kinds = sorted({self.kinds[name].split()[-1] + "s" for name in allowed or () if name in self.kinds})
            may = ", ".join(["parameters", *kinds, *(name for name in CLOCK if name in (allowed or ()))])
            raise Refusal(key, f"this depends on {found}, but may use only {may}")

    def formula(self, raw: Any, key: str, allowed: Collection[str] | None = None) -> Node:
        """An expression of the model, remembered for messages. A fault is noted, and NaN stands in for the result."""
        with self.faults.at(key):
            node = self.expression(raw, key, allowed)
            self.formulas.append(Formula(key, str(raw), node))
            return node
        return constant(math.nan)

    def remember(self, key: str, raw: Any, nodes: Iterable[Node]) -> None:
        text = str(raw)
        self.formulas += [Formula(key, text, node) for node in nodes]

    def conditions(self, raw: Any, key: str, allowed: Collection[str] | None = None) -> list[Node]:
        """As `formula`, with a condition for each element of a vector."""
        with self.faults.at(key):
            nodes = self.elements(raw, key, allowed)
            self.remember(key, raw, nodes)
            return nodes
        return [constant(math.nan)]

    def condition(self, raw: Any, key: str, allowed: Collection[str] | None = None) -> Node:
        """As `formula`. A vector must hold in every element."""
        with self.faults.at(key):
            value = self.value(raw, key)
            whole = self.algebra.reduce("and", value) if isinstance(value, List) else value
            return self.formula(Element(raw, whole), key, allowed)
        return constant(math.nan)

    def elements(self, raw: Any, key: str, allowed: Collection[str] | None = None) -> list[Node]:
        return [
            self.expression(Element(raw, node), key, allowed) for node in self.algebra.nodes(self.value(raw, key)).flat
        ]

    def entry(self, value: Value, position: int) -> Value:
        assert isinstance(value, List)
        return self.algebra.entry(value, constant(position))

    def number(self, raw: Any, key: str) -> float:
        value = float(self.expression(raw, key, ()).data)
        if math.isinf(value):
            raise Refusal(key, "a finite number is needed")
        return value

    def positive(self, raw: Any, key: str) -> float:
        value = self.number(raw, key)
        if value <= 0:
            raise Refusal(key, f"must be greater than 0, not {value:g}")
        return value

    def whole(self, raw: Any, key: str, least: int, most: int = limits.WHOLE_NUMBER) -> int:
        value = self.number(raw, key)
        if isinstance(raw, bool) or not math.isclose(value, round(value), rel_tol=1e-14, abs_tol=1e-9):
            raise Refusal(key, f"a whole number is needed, not {raw if isinstance(raw, bool) else value}")
        if not least <= round(value) <= most:
            limit = f"at least {least:,}" if value < least else f"at most {most:,}"
            raise Refusal(key, f"must be {limit}, not {value:,.0f}")
        return round(value)

    def any_list(self, raw: Any, key: str) -> List:
        """A list of numbers, a part of one that variables choose, or a list of expressions."""
        if isinstance(raw, str | Element) and isinstance(value := self.value(raw, key), List):
            return value
        if not isinstance(raw, list | dict):
            raise Refusal(key, "a list is needed, " + ("but it is missing" if raw is None else f"not {shown(raw)}"))
        found, name = self._entries(raw, key), key.rpartition(".")[2]
        return Vector(found.nodes, name) if isinstance(found, Vector) else Listing(Data(name, found))

    def array(self, raw: Any, key: str, dimensions: int | None = None) -> Array:
        """A list of numbers that no variable changes."""
        value = self.any_list(raw, key)
        self.restrict_list(value, key, ())
        assert isinstance(value, Listing)
        if np.isnan(value.numbers).any():
            raise Refusal(key, f"{shown(raw)} holds an entry that is not a number")
        if dimensions and len(value.shape) != dimensions:
            wanted = "a flat list" if dimensions == 1 else f"a list nested {dimensions} deep"
            raise Refusal(key, f"{wanted} is needed, not one of shape {' x '.join(map(str, value.shape))}")
        return value.numbers

    def restrict_list(self, value: List, key: str, allowed: Collection[str]) -> None:
        for node in value.indices if isinstance(value, Listing) else value.nodes.flat:
            self.restrict(node, key, allowed)

    def increasing(self, raw: Any, key: str) -> Array:
        values = self.array(raw, key, 1)
        if not np.isfinite(values).all():
            raise Refusal(key, "the points must be finite")
        for i in np.flatnonzero(values[1:] <= values[:-1])[:1]:
            raise Refusal(key, f"the points must increase, but {values[i + 1]:g} follows {values[i]:g}")
        return values

    def _entries(self, raw: Any, key: str) -> Any:
        """Plain numbers wherever no variable enters, since a file may hold many."""
        if isinstance(raw, dict):
            if "file" not in raw:
                raise Refusal(key, f"a list or a {{file}} is needed, not {shown(raw)}")
            if str(raw["file"]) not in self.arrays:
                if raw["file"] is None and self.faults.found:
                    raise AlreadyReported
                raise Refusal(key, "a {file} cannot stand here; name it under parameters")
            return self.arrays[raw["file"]]
        if not isinstance(raw, list):
            if isinstance(raw, int | float) and raw == raw:
                return raw
            value = self.value(raw, key)
            if not isinstance(value, List):
                value = self.expression(Element(raw, value), key)
            numbers = fixed_numbers(value)
            if numbers is not None and np.isnan(numbers).any():
                raise Refusal(key, f"{shown(raw)} holds an entry that is not a number")
            return value if numbers is None else numbers
        if not raw:
            raise Refusal(key, "the list is empty")
        items, size = [], 0
        for i, item in enumerate(raw):
            items.append(self._entries(item, f"{key}.{i}"))
            size += getattr(items[-1], "size", 1)
            if getattr(items[-1], "shape", ()) != getattr(items[0], "shape", ()):
                raise Refusal(f"{key}.{i}", "this entry differs in length or nesting from the first of its list")
            if size > limits.LIST_ENTRIES or getattr(items[-1], "ndim", 0) >= limits.NESTING:
                limit = f"{limits.LIST_ENTRIES:,} entries, nested {limits.NESTING} deep"
                raise Refusal(key, f"a list may hold at most {limit}")
        self.stored += size
        if self.stored > limits.LIST_ENTRIES:
            raise Refusal(key, f"the lists written in the file hold more than {limits.LIST_ENTRIES:,} entries")
        if any(isinstance(item, Node | List) for item in items):
            return self.algebra.stack([item if isinstance(item, Node | List) else from_numbers(item) for item in items])
        return np.array(items, dtype=float)
