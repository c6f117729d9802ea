"""States and actions, and the grid over them."""

import math
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from dpcli.expr.graph import Node, constant
from dpcli.expr.operations import Array
from dpcli.expr.parse import did_you_mean, shown
from dpcli.expr.values import List, Listing
from dpcli.spec import limits
from dpcli.spec.definitions import STATE, without_words, words_of
from dpcli.spec.elements import range_ends
from dpcli.spec.faults import Refusal
from dpcli.spec.noise import chances, normalised
from dpcli.spec.problem import Action, Edge, Points, State
from dpcli.spec.schema import ActionEntry, Ar1, GridEntry, StateEntry
from dpcli.spec.scope import CLOCK, Element, Scope


def read_state(name: str, entry: StateEntry, scope: Scope) -> State:
    key = f"system.states.{name}"
    _one_form(entry, key, {"range": ("integer", "edge"), "values": ("transition",), "ar1": ()})
    if entry.range is not None:
        ends = [(raw, f"{key}.range.{i}") for i, raw in enumerate(range_ends(entry.range, f"{key}.range", scope))]
        low, high = (scope.whole(*end, -limits.WHOLE_NUMBER) if entry.integer else scope.number(*end) for end in ends)
        if low > high or (low == high and not entry.integer) or math.isinf(high - low):
            raise Refusal(f"{key}.range", f"the low end {low:g} must be below the high end {high:g}")
        edges = _edges(entry.edge, f"{key}.edge")
        return State(name, "integer" if entry.integer else "continuous", float(low), float(high), edges)
    transition: Array | List | None = None
    if entry.ar1:
        values, transition = _rouwenhorst(entry.ar1, f"{key}.ar1", scope)
    else:
        values = _listed(entry.values, f"{key}.values", scope)
    if entry.transition is not None:
        transition = _transition(entry.transition, len(values), f"{key}.transition", scope)
    low, high = float(values.min()), float(values.max())
    return State(name, "listed", low, high, values=values, words=words_of(entry.values, scope), transition=transition)


def _transition(raw: Any, count: int, key: str, scope: Scope) -> Array | List:
    matrix = scope.any_list(raw, key)
    if matrix.shape != (count, count):
        hint = "; choose one matrix, as in P[step]" if len(matrix.shape) > 2 else ""
        found = " x ".join(map(str, matrix.shape))
        raise Refusal(key, f"{count} values need as many rows and columns, not {found}{hint}")
    if isinstance(matrix, Listing) and matrix.is_fixed:
        return normalised(matrix.numbers, key)
    matrix = chances(matrix, key, scope.named(STATE).union(CLOCK), scope)
    # So that a step or a state for which there is no matrix is found before the solve.
    nodes = [scope.entry(scope.entry(matrix, 0), 0)] if isinstance(matrix, Listing) else matrix.nodes.flat
    for node in nodes:
        scope.formula(Element(raw, node), key)
    return matrix


def read_action(name: str, entry: ActionEntry, scope: Scope, section: str = "actions") -> Action:
    key = f"system.{section}.{name}"
    _one_form(entry, key, {"range": ("integer",), "values": ()})
    if entry.range is None:
        values = _listed(entry.values, f"{key}.values", scope)
        words = words_of(entry.values, scope)
        return Action(name, "listed", constant(values.min()), constant(values.max()), values, words)
    allowed = scope.named(STATE).union(CLOCK)
    ends = range_ends(entry.range, f"{key}.range", scope)
    low, high = (scope.formula(raw, f"{key}.range.{i}", allowed) for i, raw in enumerate(ends))
    if any(end.is_constant and math.isinf(end.data) for end in (low, high)):
        raise Refusal(f"{key}.range", "the bounds of an action must be finite")
    if low.is_constant and high.is_constant and low.data > high.data:
        raise Refusal(f"{key}.range", f"the low end {low.data:g} is above the high end {high.data:g}")
    return Action(name, "integer" if entry.integer else "continuous", low, high)


def read_points(variable: State | Action, entry: GridEntry, scope: Scope) -> Points:
    key, is_state = f"grid.{variable.name}", isinstance(variable, State)
    if variable.kind == "listed" or (is_state and variable.kind == "integer"):
        raise Refusal(key, f"{variable.name} is {variable.kind}, so all its values are used; leave it out of the grid")
    _one_form(entry, key, {"points": ("spacing", "power"), "values": ()})
    if isinstance(variable, State) and variable.wraps and (entry.points is None or entry.spacing in ("log", "power")):
        raise Refusal(key, f"{variable.name} wraps, so its grid is uniform; give only a count")
    low, high = (_fixed(constant(end)) for end in (variable.low, variable.high))
    if entry.values is not None:
        values = scope.increasing(entry.values, f"{key}.values").copy()
        slack = 1e-9 * values[-1] - 1e-9 * values[0] + 1e-15 * np.abs(values).max()
        if is_state:
            if len(values) < 2 or abs(values[0] - low) > slack or abs(values[-1] - high) > slack:
                raise Refusal(key, f"the points must run from {low:.12g} to {high:.12g}, the ends of the range")
            values[0], values[-1] = low, high
        elif values[0] < low - slack or values[-1] > high + slack:
            raise Refusal(key, f"the points must lie in the range of {variable.name}")
        elif variable.kind == "integer" and (values != np.rint(values)).any():
            raise Refusal(key, f"{variable.name} is an integer, so its points must be whole numbers")
        return Points(len(values), "values", values=values)
    count = scope.whole(entry.points, key, 2 if is_state else 1)
    if (entry.spacing == "power") != (entry.power is not None):
        raise Refusal(key, "'spacing: power' and 'power' go together, as in {points: 50, spacing: power, power: 2}")
    if entry.spacing == "log" and (low <= 0 or high <= 0):
        raise Refusal(key, f"log spacing needs a range above 0; try spacing: power for {variable.name}")
    power = 1.0 if entry.power is None else scope.positive(entry.power, f"{key}.power")
    return Points(count, entry.spacing or "uniform", power)


def _fixed(node: Node) -> float:
    """NaN, which fails every comparison, for a bound that varies."""
    return float(node.data) if node.is_constant else math.nan


def _one_form(entry: ActionEntry | GridEntry, key: str, forms: Mapping[str, tuple[str, ...]]) -> None:
    """Check that an entry has one key of `forms`, and beside it only the keys that go with that one."""
    given = sorted(name for name in entry.model_fields_set - {"size"} if getattr(entry, name) is not False)
    chosen = [form for form in forms if form in given]
    if len(chosen) != 1:
        raise Refusal(key, f"give exactly one of {', '.join(forms)}")
    for name in given:
        if name not in (*chosen, *forms[chosen[0]]):
            raise Refusal(f"{key}.{name}", f"{name!r} does not go with {chosen[0]!r}")


def _edges(raw: Any, key: str) -> tuple[Edge, Edge]:
    edges: list[Any] = raw if isinstance(raw, list) else ["forbid" if raw is None else raw] * 2
    if len(edges) != 2:
        raise Refusal(key, "give one edge, or [low end, high end]")
    for edge in edges:
        if edge not in get_args(Edge):
            hint = did_you_mean(str(edge), get_args(Edge))
            raise Refusal(key, f"{shown(edge)} is not one of {', '.join(get_args(Edge))}{hint}")
    if edges.count("wrap") == 1:
        raise Refusal(key, "wrap takes both ends")
    return edges[0], edges[1]


def _listed(raw: Any, key: str, scope: Scope) -> Array:
    labels = words_of(raw, scope)
    if len(set(labels)) < len(labels):
        raise Refusal(key, "a word is listed twice")
    values = scope.array(without_words(raw, scope), key, 1)
    if not np.isfinite(values).all():
        raise Refusal(key, "the values must be finite")
    ordered = np.sort(values)
    for value in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
        raise Refusal(key, f"{value:g} is listed twice" + ("; a word stands for its position" if labels else ""))
    return values


def _rouwenhorst(entry: Ar1, key: str, scope: Scope) -> tuple[Array, Array]:
    """The chain counts the ones among n - 1 coins that each keep their side with probability (1 + rho) / 2, which
    gives the mean, variance and autocorrelation of the process exactly."""
    rho, mean = scope.number(entry.rho, f"{key}.rho"), scope.number(entry.mean, f"{key}.mean")
    if abs(rho) >= 1:
        raise Refusal(f"{key}.rho", f"must lie strictly between -1 and 1, not {rho:g}")
    std = scope.positive(entry.std, f"{key}.std")
    n = scope.whole(entry.points, f"{key}.points", 2, limits.AR1_POINTS)
    stay = (1 + rho) / 2
    kept = [np.ones(1)]
    for _ in range(n - 1):
        kept.append(np.convolve(kept[-1], [1 - stay, stay]))
    transition = np.array([np.convolve(kept[ones], kept[n - 1 - ones][::-1]) for ones in range(n)])
    with np.errstate(all="ignore"):  # values that are not finite are refused below
        values = mean + std * math.sqrt((n - 1) / (1 - rho**2)) * (2 * np.arange(n) - (n - 1)) / (n - 1)
    return _listed(values.tolist(), key, scope), normalised(transition, key)
