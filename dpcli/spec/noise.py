"""The noise section, and probabilities wherever they stand."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dpcli.expr.algebra import by_position
from dpcli.expr.graph import NAN, Node, apply, constant, variable
from dpcli.expr.interval import possible_values
from dpcli.expr.operations import Array, Data
from dpcli.expr.values import List, Listing, Value, Vector, from_nodes, from_numbers, nodes_of, shape_of, shape_text
from dpcli.spec import limits
from dpcli.spec.definitions import ACTION, DISTURBANCE, NOISE, STATE, WORD, without_words, words_of
from dpcli.spec.elements import count_variables, declare_elements, spread
from dpcli.spec.faults import AlreadyReported, Refusal
from dpcli.spec.problem import OUTCOME, Noise
from dpcli.spec.schema import NoiseEntry
from dpcli.spec.scope import CLOCK, Element, Scope

AnyList = TypeVar("AnyList", bound=List)

ROUNDING = 0.001
LEAST_SHAPE, MOST_SHAPE = 1e-3, 1e6
_KEYS = {
    "normal": ("mean", "std"),
    "lognormal": ("mean", "std"),
    "uniform": ("low", "high"),
    "poisson": ("mean",),
    "exponential": ("scale",),
    "gamma": ("shape", "scale"),
    "beta": ("a", "b"),
    "binomial": ("n", "p"),
    None: ("values", "probabilities"),
}


def read_noise(name: str, entry: NoiseEntry, scope: Scope) -> tuple[list[Noise], Value]:
    """The independent scalar noises that it is made of, and what its name stands for."""
    key, kind = f"system.noise.{name}", entry.distribution
    if kind is None and entry.values is None and entry.probabilities is None:
        raise Refusal(key, "give a distribution, or values and probabilities")
    is_correlated = entry.covariance is not None and "std" in _KEYS[kind]
    keys = ("mean", "covariance") if is_correlated else _KEYS[kind]
    for extra in sorted(entry.model_fields_set - {"distribution", "size", *keys}):
        raise Refusal(f"{key}.{extra}", f"{kind or 'listed'} noise takes {' and '.join(keys)}, not {extra}")
    if is_correlated:
        return _correlated(name, entry, scope)
    if kind is None:
        return _listed(name, entry, scope)
    given = {part: raw for part in keys if (raw := getattr(entry, part)) is not None}
    shapes = [shape_of(scope.value(raw, f"{key}.{part}")) for part, raw in given.items()]
    size = next((shape[0] for shape in shapes if shape), None) if entry.size is None else entry.size
    if size is None:
        return [_distributed(name, entry, scope)], variable(name)
    vector = declare_elements(name, size, key, scope)
    parts = {part: spread(raw, name, len(vector.nodes), f"{key}.{part}", scope) for part, raw in given.items()}
    entries = (entry.model_copy(update={part: parts[part][i] for part in parts}) for i in range(len(vector.nodes)))
    return [_distributed(node.data, each, scope) for node, each in zip(vector.nodes, entries, strict=True)], vector


def _allowed(scope: Scope) -> frozenset[str]:
    return scope.named(STATE, ACTION, DISTURBANCE).union(CLOCK)


def _distributed(name: str, entry: NoiseEntry, scope: Scope) -> Noise:
    key, kind, allowed = f"system.noise.{name}", entry.distribution, _allowed(scope)
    assert kind is not None
    given = {part: getattr(entry, part) for part in _KEYS[kind]}
    if "std" in given and entry.mean is None:
        given["mean"] = 0
    if "scale" in given and entry.scale is None:
        given["scale"] = 1
    parameters = {part: scope.formula(raw, f"{key}.{part}", allowed) for part, raw in given.items()}
    fixed = {part: node.data for part, node in parameters.items() if node.is_constant}
    for part, value in fixed.items():
        if np.isinf(value):
            raise Refusal(f"{key}.{part}", "a finite number is needed")
        if value < 0 and (part in ("std", "scale", "n", "p") or kind == "poisson"):
            raise Refusal(f"{key}.{part}", f"cannot be negative, but is {value:g}")
    if fixed.get("low", -np.inf) > fixed.get("high", np.inf):
        raise Refusal(key, "low is above high")
    _check_shapes({part: node for part, node in parameters.items() if part in ("shape", "a", "b")}, key)
    if fixed.get("p", 0) > 1:
        raise Refusal(f"{key}.p", f"a probability is at most 1, not {fixed['p']:g}")
    if np.isfinite(fixed.get("n", np.nan)):
        parameters["n"] = constant(scope.whole(given["n"], f"{key}.n", 0))
    if kind == "exponential":
        return Noise(name, "gamma", {"shape": constant(1), **parameters})
    return Noise(name, kind, parameters)


def _check_shapes(shapes: Mapping[str, Node], key: str) -> None:
    combinations = 1
    for part, node in shapes.items():
        if node is NAN:
            raise AlreadyReported
        values = possible_values(node, limits.SHAPES)
        if values is None or (combinations := combinations * len(values)) > limits.SHAPES:
            most = f"{' and '.join(shapes)} may take at most {limits.SHAPES} values in all"
            raise Refusal(f"{key}.{part}", f"{most}; let a variable choose from a list, as in k[step]")
        for value in (value for value in values if not LEAST_SHAPE <= value <= MOST_SHAPE):
            raise Refusal(f"{key}.{part}", f"must lie between {LEAST_SHAPE:g} and {MOST_SHAPE:,.0f}, not {value:g}")


def _correlated(name: str, entry: NoiseEntry, scope: Scope) -> tuple[list[Noise], Value]:
    """The mean plus a triangular root of the covariance times independent standard normals."""
    key, allowed = f"system.noise.{name}", _allowed(scope)
    matrix = scope.any_list(entry.covariance, f"{key}.covariance")
    size = matrix.shape[0]
    if matrix.shape != (size, size):
        raise Refusal(f"{key}.covariance", f"a square matrix is needed, not {shape_text(matrix.shape)}")
    if not isinstance(matrix, Listing):
        raise Refusal(f"{key}.covariance", "numbers are needed; a variable may choose among matrices, as in C[regime]")
    _check_size(entry, size, key, scope)
    count_variables(size - 1, key, scope)
    matrix = _chosen(matrix, f"{key}.covariance", allowed, scope)
    scope.algebra.spend(matrix.data.values.size / 2)
    roots = _roots(matrix.data.values, f"{key}.covariance")
    names = [f"{name}.draw{i}" for i in range(size)]
    scope.kinds |= dict.fromkeys(names, NOISE)
    means = spread(entry.mean or 0, name, size, f"{key}.mean", scope)
    mean = [scope.formula(raw, f"{key}.mean", allowed) for raw in means]
    if any(node.is_constant and np.isinf(node.data) for node in mean):
        raise Refusal(f"{key}.mean", "a finite number is needed")
    draws = Vector(np.array(list(map(variable, names)), object))
    offsets = scope.algebra.product(from_numbers(roots, matrix.name, matrix.indices), draws)
    value = scope.algebra.apply("add", scope.algebra.stack(mean), offsets)
    value = scope.algebra.apply("exp", value) if entry.distribution == "lognormal" else value
    noises = [Noise(each, "normal", {"mean": constant(0), "std": constant(1)}) for each in names]
    return noises, from_nodes(nodes_of(value), name)


def _roots(covariances: Array, key: str) -> Array:
    """Cholesky's factor of each matrix in the last two axes. Unlike NumPy's, it takes one that is singular."""
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    if not np.isfinite(covariances).all() or (variances < 0).any():
        raise Refusal(key, "the entries must be finite, and the variances on the diagonal cannot be negative")
    room = 1e-6 * np.sqrt(variances[..., :, None] * variances[..., None, :])
    for *_, i, j in np.argwhere(np.abs(covariances - covariances.mT) > room)[:1]:
        raise Refusal(key, f"a covariance is symmetric, but its entries [{i}][{j}] and [{j}][{i}] differ")
    roots = np.zeros_like(covariances)
    for j in range(covariances.shape[-1]):
        rest = covariances[..., j:, j] - (roots[..., j:, :j] * roots[..., j : j + 1, :j]).sum(axis=-1)
        pivot = rest[..., :1]
        roots[..., j:, j] = rest / np.sqrt(np.where(pivot > 1e-13 * variances[..., j : j + 1], pivot, np.inf))
    if (np.abs(roots @ roots.mT - covariances) > 2 * room).any():
        raise Refusal(key, "no variables have this covariance, since it is not positive semidefinite")
    return roots


def _check_size(entry: NoiseEntry, size: int, key: str, scope: Scope) -> None:
    if entry.size is not None and (stated := scope.whole(entry.size, f"{key}.size", 1)) != size:
        raise Refusal(f"{key}.size", f"the size is {stated}, but the rows have {size} entries")


def normalised(rows: Array, key: str, *, may_be_empty: bool = False) -> Array:
    """Probabilities along the last axis, scaled to sum to 1. With `may_be_empty`, a row of zeros stays as it is."""
    if not ((rows >= 0) & (rows <= 1 + ROUNDING)).all():
        raise Refusal(
            key, f"probabilities lie between 0 and 1, but one is {rows.min() if rows.min() < 0 else rows.max():g}"
        )
    sums = rows.sum(axis=-1, keepdims=True)
    if may_be_empty and sums.any():
        sums[sums == 0] = 1
    for place in np.argwhere(np.abs(sums - 1) > ROUNDING * (1 + 1e-9))[:1]:
        row = " of row " + "".join(f"[{i}]" for i in place[:-1]) if rows.ndim > 1 else ""
        raise Refusal(key, f"the probabilities{row} sum to {sums[tuple(place)]:g}, not 1")
    return rows if (sums == 1).all() else rows / sums


def chances(given: List, key: str, allowed: Collection[str], scope: Scope) -> List:
    """Rows of probabilities. Those that are expressions are checked in the solve."""
    if isinstance(given := _chosen(given, key, allowed, scope), Vector):
        return given
    return Listing(
        Data(given.name, normalised(given.data.values, key, may_be_empty=bool(given.indices))), given.indices
    )


def _listed(name: str, entry: NoiseEntry, scope: Scope) -> tuple[list[Noise], Value]:
    key, allowed = f"system.noise.{name}", _allowed(scope)
    given = {"values": without_words(entry.values, scope), "probabilities": entry.probabilities}
    lists = {part: _outcomes(raw, part, key, allowed, scope) for part, raw in given.items() if raw is not None}
    count, *others = (one.shape[0] for one in lists.values())
    if others and others[0] != count:
        raise Refusal(f"{key}.probabilities", f"there are {count} values but {others[0]} probabilities")
    numbered = Listing(Data(name, np.arange(float(count))))
    values = lists.get("values", numbered)
    if isinstance(values, Listing) and not np.isfinite(values.data.values).all():
        raise Refusal(f"{key}.values", "the values must be finite")
    shares = lists.get("probabilities", Listing(Data(name, np.full(count, 1 / count))))
    probability = by_outcome(chances(shares, f"{key}.probabilities", allowed, scope))
    if len(values.shape) == 2:
        _check_size(entry, values.shape[1], key, scope)
        count_variables(values.shape[1] - 1, key, scope)
        row = variable(f"{name}.row")
        scope.kinds[row.data] = NOISE
        noise = Noise(row.data, "listed", {"value": by_outcome(numbered), "probability": probability}, count)
        drawn = scope.algebra.entry(values, row)
        scope.formula(Element(entry.values, scope.entry(drawn, 0)), f"{key}.values")  # so that its indices are checked
        return [noise], drawn
    words = tuple(label * (scope.kinds.get(label) == WORD) for label in words_of(entry.values, scope))
    value = variable(name) if entry.size is None else declare_elements(name, entry.size, key, scope)
    parameters = {"value": by_outcome(values), "probability": probability}
    return [Noise(node.data, "listed", parameters, count, words) for node in nodes_of(value).flat], value


def _outcomes(raw: Any, part: str, key: str, allowed: Collection[str], scope: Scope) -> List:
    key = f"{key}.{part}"
    found = scope.any_list(raw, key)
    if len(found.shape) > 1 + (part == "values"):
        wanted = "a number or a row" if part == "values" else "one entry"
        raise Refusal(
            key, f"each outcome takes {wanted}, but this is {shape_text(found.shape)}; choose a row, as in P[a][s]"
        )
    if found.shape[0] > limits.NOISE_OUTCOMES:
        raise Refusal(key, f"a noise has at most {limits.NOISE_OUTCOMES:,} outcomes")
    if isinstance(found, Vector):
        written = raw if isinstance(raw, list) else [raw] * found.shape[0]
        for i, row in enumerate(found.nodes.reshape(len(written), -1)):
            scope.remember(f"{key}.{i}", written[i], row)
    return _chosen(found, key, allowed, scope)


def _chosen(given: AnyList, key: str, allowed: Collection[str], scope: Scope) -> AnyList:
    """With no numbers but those that can be read."""
    scope.restrict_list(given, key, allowed)
    if not isinstance(given, Listing):
        return given
    varying = tuple(index for index in given.indices if index.names)
    return replace(given, data=Data(given.name, np.ascontiguousarray(given.numbers)), indices=varying)


def by_outcome(entries: List) -> Node:
    """The entry of a flat list at OUTCOME."""
    if isinstance(entries, Listing):
        return apply("index", *entries.indices, variable(OUTCOME), data=entries.data)
    return by_position(variable(OUTCOME), list(entries.nodes))
