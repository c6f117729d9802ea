"""States, actions and expressions given after a problem is read: starts, `--from`, `--at` and `--action`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpcli.expr.graph import Node
from dpcli.expr.operations import Array, wrap_into
from dpcli.expr.parse import did_you_mean, shown
from dpcli.expr.undecided import spoilt, undecided
from dpcli.spec.errors import BadInput
from dpcli.spec.faults import Faults, Refusal
from dpcli.spec.problem import Action, Problem, State
from dpcli.spec.scope import CLOCK, Scope


def parse_expression(problem: Problem, text: str, key: str) -> Node:
    """An expression of the states, the parameters, `let` and `step`. `key` names it in a message."""
    scope = _scope_of(problem)
    node = scope.formula(text, key, (*problem.state_names, *CLOCK))
    scope.faults.check()
    return spoilt(node, undecided(node, {}, ()))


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


def checked_states(problem: Problem, array: Any) -> Array:
    """A copy of one state, or of rows of states, wrapped into range and rounded to integer and listed values."""
    try:
        rows = np.array(array, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise BadInput(f"a state must be numbers, not {shown(array)}") from None
    if rows.shape[-1] != len(problem.states):
        names = ", ".join(problem.state_names)
        raise BadInput(f"a state has {len(problem.states)} numbers ({names}), not {rows.shape[-1]}")
    try:
        for i, state in enumerate(problem.states):
            rows[..., i] = checked_column(state, rows[..., i], "")
    except Refusal as refusal:
        raise BadInput(refusal.message) from None
    return rows


def checked_column(state: State, x: Array, key: str) -> Array:
    def require(holds: Array, message: str) -> None:
        if not holds.all():
            row = int(np.argmin(holds))
            place = f" (row {row + 1})" if x.size > 1 else ""
            raise Refusal(key, f"{state.name} = {x.flat[row]:.12g}{place} {message}")

    require(np.isfinite(x), "is not a finite number")
    if state.values is not None:
        ordered = np.sort(state.values)
        nearest = ordered[np.searchsorted(ordered[:-1] / 2 + ordered[1:] / 2, x)]
        # Loose enough for a value copied from a printed table, and far tighter than the gap to the next.
        gap = np.diff(ordered).min(initial=np.inf)
        slack = min(1e-5 * np.abs(ordered).max(), 1e-3 * gap)
        labels = list(state.words[:13]) or [f"{value:.8g}" for value in state.values[:13]]
        require(np.abs(x - nearest) <= slack, f"is not one of {', '.join(labels[:12])}{', ...' * (len(labels) > 12)}")
        return np.asarray(nearest)
    if state.kind == "integer":
        require(np.abs(x - np.rint(x)) <= 1e-9, "is not a whole number")
        x = np.rint(x)
    low, high = state.low, state.high
    if state.wraps:
        return wrap_into(x, np.asarray(low), np.asarray(high + (state.kind == "integer")))
    least = low if state.edges[0] == "forbid" else -np.inf
    most = high if state.edges[1] == "forbid" else np.inf
    slack = 0 if state.kind == "integer" else 1e-9 * (high - low)
    require((x >= least - slack) & (x <= most + slack), f"is outside its range [{low:.12g}, {high:.12g}]")
    return np.asarray(np.clip(x, least, most))


def _scope_of(problem: Problem) -> Scope:
    scope = Scope(Faults(None, {}), problem.source.arrays, problem.names)
    for kind, names in (
        ("a state", problem.state_names),
        ("an action", problem.action_names),
        ("a noise", problem.noise_names),
    ):
        scope.kinds |= dict.fromkeys(names, kind)
    return scope
