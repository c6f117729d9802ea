"""States, actions and expressions given after a problem is read: starts, `--from`, `--at` and `--action`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.expr.graph import Node
from dpcli.expr.operations import Array, wrap_into
from dpcli.expr.parse import did_you_mean, shown
from dpcli.expr.undecided import spoilt, undecided
from dpcli.expr.values import Vector
from dpcli.spec.elements import by_element, vectors_among
from dpcli.spec.errors import BadInput, BadRow
from dpcli.spec.faults import Faults, Refusal
from dpcli.spec.problem import Action, Problem, State
from dpcli.spec.scope import CLOCK, Element, Scope


def parse_expression(
    problem: Problem, text: Any, key: str, more: Mapping[str, Node] = {}, of_actions: bool = False
) -> Node:
    """An expression of the states, the parameters, `let` and `step`. `key` names it in a message. `more` maps further
    names, unless the problem has them, to variables."""
    scope = _scope_of(problem, more)
    node = scope.formula(
        text if isinstance(text, Element) else str(text),
        key,
        (*problem.state_names, *problem.action_names * of_actions, *CLOCK, *(each.data for each in more.values())),
    )
    scope.faults.check()
    return spoilt(node, undecided([node], {}, ())[node])


def formulas_by_element(
    problem: Problem, formulas: Mapping[str, Any], names: Sequence[str], more: Mapping[str, Node]
) -> dict[str, Any]:
    """`formulas` with one for each element, where it names a vector among `names`."""
    try:
        return by_element(formulas, names, "", _scope_of(problem, more))
    except Refusal as refusal:
        raise BadInput(f"{refusal.key[1:]}: {refusal.message}") from None


def parse_point(variables: Sequence[State | Action], text: str, problem: Problem) -> Array:
    """The numbers of "a=1,b=pi/2", in the order of `variables`."""
    scope, key = _scope_of(problem), shown(text)
    given: dict[str, str] = {}
    for part in split_at_commas(text):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals:
            example = ",".join(f"{variable.name}=0" for variable in variables)
            raise BadInput(f"{key}: write NAME=VALUE for each, as in {example}")
        if name in given:
            raise BadInput(f"{key}: {shown(name)} is given twice")
        given[name] = value
    try:
        return read_point(variables, given, "", scope)
    except Refusal as refusal:
        raise BadInput(f"{key}: {refusal.message}") from None


def split_at_commas(text: str) -> list[str]:
    """The non-empty parts of `text` between the commas that stand in no brackets."""
    parts, start, depth = [], 0, 0
    for end, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            parts.append(text[start:end])
            start = end + 1
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def read_point(variables: Sequence[State | Action], given: Mapping[str, Any], key: str, scope: Scope) -> Array:
    names = [variable.name for variable in variables]
    given = by_element(given, names, key, scope)
    for name in given:
        if name not in names:
            raise Refusal(f"{key}.{name}", f"{shown(name)} is not one of {', '.join(names)}{did_you_mean(name, names)}")
    if missing := [name for name in names if name not in given]:
        raise Refusal(key, f"no value for {', '.join(missing)}")
    point = []
    for variable in variables:
        raw, words = given[variable.name], word_values(variable)
        is_word = isinstance(raw, str) and raw in words
        point.append(words[raw] if is_word else scope.number(raw, f"{key}.{variable.name}"))
    return np.array(point, dtype=float)


def word_values(variable: State | Action) -> dict[str, float]:
    """The number that each word of a listed state or action stands for."""
    values = [] if variable.values is None else variable.values[: len(variable.words)].tolist()
    return dict(zip(variable.words, values, strict=True))


def words_by_value(variable: State | Action) -> dict[float, str]:
    """What to write for a value that has a word. A list may hold numbers beside its words, and those have none."""
    entries = enumerate(word_values(variable).items())
    return {position: word for position, (word, value) in entries if value == position and word.isidentifier()}


def read_states(problem: Problem, file: Path) -> Array:
    from dpcli.spec.csvfile import read_columns

    words = {state.name: state.words for state in problem.states}
    return read_columns(file, problem.state_names, words=words, check=lambda rows: checked_columns(problem, rows).T)


def as_rows(given: Any, names: Sequence[str], kind: str) -> Array:
    """One state or action, or an array with a row for each, as floats. It is no copy where `given` is that already."""
    try:
        rows = np.array(given, dtype=float, ndmin=1, copy=None)
    except (TypeError, ValueError):
        raise BadInput(f"{kind} must be numbers, not {shown(given)}") from None
    if rows.shape[-1] != len(names):
        raise BadInput(f"{kind} has {len(names)} numbers ({', '.join(names)}), not {rows.shape[-1]}")
    if rows.ndim > 2:
        raise BadInput(f"give {kind}, or an (n, {len(names)}) array of them, not one of shape {rows.shape}")
    return rows


def checked_states(problem: Problem, given: Any) -> Array:
    """A copy of one state, or of rows of states, wrapped into range and rounded to integer and listed values."""
    rows = as_rows(given, problem.state_names, "a state")
    try:
        return checked_columns(problem, np.atleast_2d(rows)).T.reshape(rows.shape)
    except BadRow as error:
        raise error if rows.size > len(problem.states) else BadInput(error.cause) from None


def checked_columns(problem: Problem, rows: Array, first_row: int = 0) -> Array:
    """As `checked_states`, with one row a variable. `first_row` is where a `BadRow` counts from."""
    columns = rows.T.copy()
    for state, column in zip(problem.states, columns, strict=True):
        column[:] = checked_column(state, column, first_row)
    return columns


def checked_column(state: State, x: Array, first_row: int = 0) -> Array:
    def require(holds: Array, message: str) -> None:
        if not holds.all():
            row = int(np.argmin(holds))
            raise BadRow(first_row + row, f"{state.name} = {x.flat[row]:.12g} {message}")

    low, high = state.low, state.high
    if state.kind == "continuous" and low <= x.min(initial=low) and x.max(initial=low) < high:
        return x
    require(np.isfinite(x), "is not a finite number")
    if state.values is not None:
        labels = list(state.words[:13]) or [f"{value:.8g}" for value in state.values[:13]]
        nearest = on_listed(state.values, x)
        require(~np.isnan(nearest), f"is not one of {', '.join(labels[:12])}{', ...' * (len(labels) > 12)}")
        return nearest
    if state.kind == "integer":
        require(np.abs(x - np.rint(x)) <= 1e-9, "is not a whole number")
        x = np.rint(x)
    if state.wraps:
        return wrap_into(x, np.asarray(low), np.asarray(high + (state.kind == "integer")))
    least = low if state.edges[0] == "forbid" else -np.inf
    most = high if state.edges[1] == "forbid" else np.inf
    slack = 0 if state.kind == "integer" else 1e-9 * (high - low)
    require((x >= least - slack) & (x <= most + slack), f"is outside its range [{low:.12g}, {high:.12g}]")
    return np.asarray(np.clip(x, least, most))


def nearest_listed(values: Array, x: Array) -> Array:
    ordered = np.sort(values)
    return ordered[np.searchsorted(ordered[:-1] / 2 + ordered[1:] / 2, x)]


def on_listed(values: Array, x: Array) -> Array:
    """`x` on the nearest of `values`, and NaN where it misses by more than rounding."""
    # Loose enough for a value copied from a printed table, and far tighter than the gap to the next.
    slack = min(1e-5 * np.abs(values).max(), 2e-3 * np.diff(np.sort(values) / 2).min(initial=np.inf))
    nearest = nearest_listed(values, x)
    return np.where(np.abs(x - nearest) <= slack, nearest, np.nan)


def _scope_of(problem: Problem, more: Mapping[str, Node] = {}) -> Scope:
    vectors = {
        name: Vector(np.array([more[e] for e in parts], object), name) for name, parts in vectors_among(more).items()
    }
    scope = Scope(Faults(None, {}), problem.source.arrays, {**more, **vectors, **problem.names})
    for kind, names in (
        ("a state", problem.state_names),
        ("an action", problem.action_names),
        ("a noise", problem.noise_names),
    ):
        scope.kinds |= dict.fromkeys(names, kind)
    return scope
