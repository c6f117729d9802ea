"""The names of a problem, and reading expressions, numbers and lists in terms of them."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dpcli.expr.graph import Node, constant
from dpcli.expr.operations import Array, Data
from dpcli.expr.parse import (
    FUNCTIONS,
    KEYWORDS,
    NAME,
    ExpressionError,
    Listing,
    Value,
    as_number,
    did_you_mean,
    parse,
    shown,
)
from dpcli.spec import limits
from dpcli.spec.faults import AlreadyReported, Faults, Refusal
from dpcli.spec.problem import Formula

CLOCK = ("step", "time")
BUILT_IN = ("pi", "inf", "dt", *CLOCK)


class Scope:
    """`names` maps a name to its value, or to the reason why it cannot be used. A name that has a `kind` and no
    value is one whose definition failed."""

    def __init__(self, faults: Faults, arrays: Mapping[str, Array], names: Mapping[str, Value | str]) -> None:
        self.faults, self.arrays = faults, arrays
        self.names = dict(names)
        self.kinds: dict[str, str] = {}
        self.used: set[str] = set()
        self.formulas: list[Formula] = []
        self.stored = 0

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
        if not isinstance(raw, str):
            found = "but it is missing" if raw is None else f"not {shown(raw)}"
            raise Refusal(key, f"a number or an expression is needed, {found}")
        if len(raw) > limits.EXPRESSION_LENGTH:
            raise Refusal(key, f"the expression is longer than {limits.EXPRESSION_LENGTH:,} characters")
        try:
            return parse(raw, self.lookup, limits.EXPRESSION_DEPTH)
        except ExpressionError as error:
            raise Refusal(key, str(error)) from None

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

    def listing(self, raw: Any, key: str) -> Listing:
        """A list of numbers, or a part of one that variables choose."""
        if isinstance(raw, str) and isinstance(value := self.value(raw, key), Listing):
            return value
        if isinstance(raw, str | int | float) or raw is None:
            raise Refusal(key, "a list is needed, " + ("but it is missing" if raw is None else f"not {shown(raw)}"))
        return Listing(Data(key.rpartition(".")[2], self._numbers(raw, key)))

    def array(self, raw: Any, key: str, dimensions: int | None = None) -> Array:
        """A list of numbers that no variable changes."""
        values = self._fixed(self.listing(raw, key), key)
        if dimensions and values.ndim != dimensions:
            wanted = "a flat list" if dimensions == 1 else f"a list nested {dimensions} deep"
            raise Refusal(key, f"{wanted} is needed, not one of shape {' x '.join(map(str, values.shape))}")
        return values

    def increasing(self, raw: Any, key: str) -> Array:
        values = self.array(raw, key, 1)
        if not np.isfinite(values).all():
            raise Refusal(key, "the points must be finite")
        for i in np.flatnonzero(values[1:] <= values[:-1])[:1]:
            raise Refusal(key, f"the points must increase, but {values[i + 1]:g} follows {values[i]:g}")
        return values

    def _fixed(self, listing: Listing, key: str) -> Array:
        for index in listing.indices:
            self.restrict(index, key, ())
        return np.asarray(listing.data.values[tuple(int(index.data) for index in listing.indices)])

    def _numbers(self, raw: Any, key: str) -> Any:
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
            return self._fixed(value, key) if isinstance(value, Listing) else self.expression(raw, key, ()).data
        if not raw:
            raise Refusal(key, "the list is empty")
        items, size = [], 0
        for i, item in enumerate(raw):
            items.append(self._numbers(item, f"{key}.{i}"))
            size += getattr(items[-1], "size", 1)
            if getattr(items[-1], "shape", ()) != getattr(items[0], "shape", ()):
                raise Refusal(f"{key}.{i}", "this entry differs in length or nesting from the first of its list")
            if size > limits.LIST_ENTRIES or getattr(items[-1], "ndim", 0) >= limits.NESTING:
                limit = f"{limits.LIST_ENTRIES:,} entries, nested {limits.NESTING} deep"
                raise Refusal(key, f"a list may hold at most {limit}")
        self.stored += size
        if self.stored > limits.LIST_ENTRIES:
            raise Refusal(key, f"the lists written in the file hold more than {limits.LIST_ENTRIES:,} entries")
        return np.array(items, dtype=float)
