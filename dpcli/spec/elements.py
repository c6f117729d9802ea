"""Vector states and actions as their elements. `water[0]` is a variable like any other, under that name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from dpcli.expr.graph import Node, variable
from dpcli.expr.parse import shown
from dpcli.expr.values import ExpressionError, Vector, shape_of, shape_text
from dpcli.spec import limits
from dpcli.spec.faults import Refusal
from dpcli.spec.schema import ActionEntry, GridEntry, grid_entry
from dpcli.spec.scope import Element, Scope

Entry = TypeVar("Entry", bound=ActionEntry)


def element_names(name: str, size: int) -> list[str]:
    return [f"{name}[{i}]" for i in range(size)]


def vectors_among(names: Iterable[str]) -> dict[str, list[str]]:
    """The elements of each vector."""
    found: dict[str, list[str]] = {}
    for name in names:
        if name.endswith("]"):
            found.setdefault(name.partition("[")[0], []).append(name)
    return found


def declare_elements(name: str, size: Any, key: str, scope: Scope) -> Vector:
    count = scope.whole(size, f"{key}.size", 1)
    count_variables(count - 1, key, scope)
    names = element_names(name, count)
    scope.kinds |= dict.fromkeys(names, scope.kinds[name])
    return Vector(np.array([variable(each) for each in names], object), name)


def count_variables(count: int, key: str, scope: Scope) -> None:
    """Called before they are made."""
    scope.variables += count
    if scope.variables > limits.VARIABLES:
        scope.faults.add(key, f"a problem has at most {limits.VARIABLES:,} states, actions and noises")
        scope.faults.check()


def spread(raw: Any, name: str, size: int, key: str, scope: Scope) -> list[Any]:
    """What stands for each element of a vector, given a list or one number for all."""
    raw = raw.tolist() if isinstance(raw, np.ndarray) else list(raw) if isinstance(raw, tuple) else raw
    if isinstance(raw, list):
        shape, parts = (len(raw),), raw
    elif not isinstance(raw, str | dict) or (isinstance(raw, str) and scope.kinds.get(raw) == "a word"):
        return [raw] * size
    elif isinstance(value := scope.value(raw, key), Node):
        return [Element(raw, value)] * size
    elif (shape := shape_of(value)) == (size,):  # type: ignore[assignment]
        parts = [Element(raw, node) for node in scope.algebra.nodes(value)]
    if shape != (size,):
        raise Refusal(key, f"{name} has {size} elements, so it takes as many numbers or one, not {shape_text(shape)}")
    return parts


def by_element(given: Mapping[str, Any], names: Iterable[str], key: str, scope: Scope) -> dict[str, Any]:
    """`given` with each vector among `names` written out. An element that is given by itself goes first."""
    vectors, found = vectors_among(names), dict[str, Any]()
    for name in (name for name in given if name in vectors):
        try:
            parts = spread(given[name], name, len(vectors[name]), f"{key}.{name}", scope)
        except ExpressionError as error:
            raise Refusal(f"{key}.{name}", str(error)) from None
        found |= zip(vectors[name], parts, strict=True)
    return found | {name: raw for name, raw in given.items() if name not in vectors}


def range_ends(raw: Any, key: str, scope: Scope) -> list[Any]:
    if isinstance(raw, str | dict):
        value = scope.value(raw, key)
        if not (shape := shape_of(value)):
            raise Refusal(key, f"a list is needed, not {shown(raw)}")
        ends = [Element(f"({raw})[{i}]", scope.entry(value, i)) for i in range(min(shape[0], 3))]
    else:
        ends = raw if isinstance(raw, list) else scope.array(raw, key, 1)[:3].tolist()
    if len(ends) != 2:
        raise Refusal(key, "a range is [low, high]")
    return ends


def scalar_entries(name: str, entry: Entry, key: str, scope: Scope) -> Iterator[tuple[str, Entry]]:
    """The entry itself, or one for each of its elements."""
    if entry.size is None:
        yield name, entry
        return
    size = shape_of(scope.lookup(name))[0]
    ends = [] if entry.range is None else range_ends(entry.range, f"{key}.range", scope)
    bounds = [spread(end, name, size, f"{key}.range.{i}", scope) for i, end in enumerate(ends)]
    for i, element in enumerate(element_names(name, size)):
        yield element, entry.model_copy(update={"range": [side[i] for side in bounds]}) if bounds else entry


def grid_entries(name: str, entry: GridEntry, written: Any, size: int, scope: Scope) -> list[GridEntry | None]:
    """For a vector, a list in the grid has an entry for each element, and is no list of points."""
    key = f"grid.{name}"
    if not isinstance(written, list):
        counts = spread(entry.points, name, size, key, scope)
        return [entry if count is None else entry.model_copy(update={"points": count}) for count in counts]
    return [grid_entry(raw, f"{key}.{i}") for i, raw in enumerate(spread(written, name, size, key, scope))]
