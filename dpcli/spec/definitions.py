"""Giving every name its meaning: variables, words, parameters, functions, `dt` and `let`, each after those it uses."""

import math
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from dpcli.expr.graph import Node, constant, variable
from dpcli.expr.operations import Data
from dpcli.expr.parse import FUNCTIONS, NAME, closest, did_you_mean, free_names, shown
from dpcli.expr.values import UNNAMED, Function, List, Listing, Value, Vector
from dpcli.spec import limits
from dpcli.spec.document import FILE_KEYS
from dpcli.spec.elements import declare_elements
from dpcli.spec.faults import Refusal
from dpcli.spec.functions import checked, read_function
from dpcli.spec.schema import ActionEntry, NoiseEntry, ProblemFile
from dpcli.spec.scope import BUILT_IN, CLOCK, Element, Scope

STATE, ACTION, NOISE, PARAMETER, LET, WORD = "a state", "an action", "a noise", "a parameter", "a let", "a word"


DISTURBANCE = "a disturbance"


def define_names(file: ProblemFile, scope: Scope, read_noise: Callable[[str, NoiseEntry], Value]) -> None:
    """Noises are read on the way, since only their entries tell their shapes."""
    system = file.system
    scope.names |= {"pi": constant(math.pi), "inf": constant(math.inf)}
    for name in CLOCK:
        has_clock = file.horizon is not None or file.period is not None
        scope.names[name] = variable(name) if has_clock else f"{name!r} needs a horizon or a period"
    definitions: dict[str, tuple[str, Any]] = {"dt": ("system.dt", 1 if system.dt is None else system.dt)}
    for name, raw in file.parameters.items():
        if scope.declare(name, PARAMETER, f"parameters.{name}"):
            definitions[name] = f"parameters.{name}", raw
            if isinstance(raw, dict) and "file" not in raw:
                scope.callables.add(name)
    for heading, body in file.functions.items():
        with scope.faults.at(key := f"functions.{heading}"):
            function = read_function(heading, body)
            if scope.declare(function.name, "a function", key):
                definitions[function.name] = key, function
                scope.callables.add(function.name)
    sections: dict[str, tuple[str, Mapping[str, Any]]] = {
        "states": (STATE, system.states),
        "actions": (ACTION, system.actions),
        "disturbances": (DISTURBANCE, system.disturbances),
        "noise": (NOISE, system.noise),
    }
    for section, (kind, entries) in sections.items():
        for name, entry in entries.items():
            if not scope.declare(name, kind, key := f"system.{section}.{name}"):
                continue
            if entry.size is not None or kind == NOISE:
                definitions[name] = key, entry
            if entry.size is None and not (kind == NOISE and _may_be_vector(entry)):
                scope.names[name] = variable(name)
    for name, raw in system.let.items():
        if scope.declare(name, LET, f"system.let.{name}"):
            definitions[name] = f"system.let.{name}", raw
    for section, (_, entries) in sections.items():
        for name, entry in entries.items():
            _define_words(entry.values, f"system.{section}.{name}.values", scope)
    scope.kinds["dt"] = PARAMETER
    for name in _in_order(definitions, scope):
        key, raw = definitions[name]
        with scope.faults.at(key):
            is_noise = isinstance(raw, NoiseEntry)
            scope.names[name] = read_noise(name, raw) if is_noise else _meaning(name, raw, key, scope)


def _may_be_vector(entry: NoiseEntry) -> bool:
    """If not, a fault in the entry does not keep the expressions that use the noise from being checked."""
    parts = [raw for part, raw in entry if part not in ("distribution", "probabilities", "values")]
    parts += entry.values if isinstance(entry.values, list) else [entry.values]
    return any(isinstance(raw, list | dict | str) for raw in parts)


def words_of(values: Any, scope: Scope) -> tuple[str, ...]:
    """A label for each entry of a `values` list that holds words; otherwise nothing."""
    if isinstance(values, list) and any(isinstance(item, str) and scope.kinds.get(item) == WORD for item in values):
        return tuple(map(str, values))
    return ()


def without_words(values: Any, scope: Scope) -> Any:
    labels = words_of(values, scope)
    return [i if scope.kinds.get(label) == WORD else values[i] for i, label in enumerate(labels)] or values


def _define_words(values: Any, key: str, scope: Scope) -> None:
    if not isinstance(values, list):
        return
    words = {
        position: item
        for position, item in enumerate(values)
        if isinstance(item, str) and NAME.fullmatch(item) and item not in BUILT_IN
        if scope.kinds.get(item, WORD) == WORD
    }
    # Among numbers, a word that is nearly a parameter is far more likely a slip than a label.
    parameters = sorted(scope.named(PARAMETER)) if 0 < len(words) < len(values) else []
    for position, word in words.items():
        if parameters and (meant := closest(word, parameters[:100], 0.75)) and len(word) > 1:
            scope.faults.add(f"{key}.{position}", f"unknown name {word!r}; did you mean {meant!r}?")
        if word not in scope.kinds and scope.declare(word, WORD, f"{key}.{position}"):
            scope.names[word] = constant(position)
        elif scope.names.get(word) is not constant(position):
            scope.names[word] = f"the word {word!r} stands at different positions in two lists; rename one"


def _texts(raw: Any) -> Iterator[str]:
    if isinstance(raw, str):
        yield raw
    elif isinstance(raw, Function):
        yield "".join(f"{name} := 0; " for name in raw.arguments) + raw.body
    elif isinstance(raw, ActionEntry):
        yield from _texts(raw.size)
    elif isinstance(raw, NoiseEntry):
        yield from _texts([given for part, given in raw if part != "distribution"])
    elif isinstance(raw, list) or (isinstance(raw, dict) and "file" not in raw):
        for item in raw.values() if isinstance(raw, dict) else raw:
            yield from _texts(item)


def _in_order(definitions: Mapping[str, tuple[str, Any]], scope: Scope) -> list[str]:
    needs = {
        name: [other for text in _texts(raw) for other in free_names(text) if other in definitions]
        for name, (_, raw) in definitions.items()
    }
    for name, others in needs.items():
        # A number may share its name with a function, and calling the function does not use it.
        text = " ".join(_texts(definitions[name][1])).replace(" ", "")
        others[:] = [
            o for o in others if o not in FUNCTIONS or o in scope.callables or others.count(o) > text.count(f"{o}(")
        ]
    while True:
        try:
            return [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cycle = error.args[1][::-1]
            scope.faults.add(definitions[cycle[0]][0], "defined in terms of itself: " + " -> ".join(cycle[:20]))
            for name in cycle[1:]:
                del needs[name]


def _meaning(name: str, raw: Any, key: str, scope: Scope) -> Value:
    if name == "dt":
        return constant(scope.positive(raw, key))
    if isinstance(raw, Function):
        return checked(raw, key, scope)
    if isinstance(raw, ActionEntry):
        return declare_elements(name, raw.size, key, scope)
    if isinstance(raw, dict) and "file" not in raw:
        return _table(name, raw, key, scope)
    value = scope.value(raw, key)
    if scope.kinds[name] == LET:
        nodes = value.nodes.flat if isinstance(value, Vector) else [value] if isinstance(value, Node) else []
        scope.remember(key, raw, nodes)
        if isinstance(value, Listing) and value.name == UNNAMED:
            return Listing(Data(name, value.data.values), value.indices)
        return Vector(value.nodes, name) if isinstance(value, Vector) else value
    if isinstance(value, List):
        return Listing(Data(name, scope.array(Element(raw, value), key)))
    if isinstance(value, Node) and value.names:
        raise Refusal(key, f"a parameter cannot depend on {', '.join(sorted(value.names))}; move it to system.let")
    if isinstance(value, Node) and math.isnan(value.data):
        raise Refusal(key, f"{shown(raw)} is not a number")
    return value


def _table(name: str, raw: dict[str, Any], key: str, scope: Scope) -> Data:
    for unknown in (entry for entry in raw if entry not in ("at", "values")):
        hint = did_you_mean(unknown, ["at", "values", *FILE_KEYS]) or "; write {at, values} or {file, column}"
        raise Refusal(f"{key}.{unknown}", f"unknown key {shown(unknown)}{hint}")
    values, at = scope.array(raw.get("values"), f"{key}.values"), raw.get("at")
    if values.ndim > limits.TABLE_ARGUMENTS:
        raise Refusal(key, f"a table takes at most {limits.TABLE_ARGUMENTS} arguments")
    if isinstance(at, list) and at and _is_list(at[0], f"{key}.at.0", scope):
        axes = tuple(scope.increasing(axis, f"{key}.at.{i}") for i, axis in enumerate(at))
    elif values.ndim > 1:
        axes = tuple(scope.increasing(axis.tolist(), f"{key}.at") for axis in scope.array(at, f"{key}.at", 2))
    else:
        axes = (scope.increasing(at, f"{key}.at"),)
    if values.shape != tuple(map(len, axes)):
        wanted, found = (" x ".join(map(str, shape)) for shape in (map(len, axes), values.shape))
        raise Refusal(f"{key}.values", f"'at' has {wanted} points, but there are {found} values")
    if not np.isfinite(values).all():
        raise Refusal(f"{key}.values", "the values of a table must be finite")
    return Data(name, values, axes)


def _is_list(raw: Any, key: str, scope: Scope) -> bool:
    return isinstance(raw, list | dict) or isinstance(scope.value(raw, key), Listing)
