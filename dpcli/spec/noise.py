"""The noise section, and probabilities wherever they stand."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dpcli.expr.graph import Node, apply, constant, element, variable, where
from dpcli.expr.operations import Array, Data
from dpcli.expr.parse import Listing
from dpcli.spec import limits
from dpcli.spec.definitions import ACTION, DISTURBANCE, STATE, WORD, without_words, words_of
from dpcli.spec.faults import AlreadyReported, Refusal
from dpcli.spec.problem import OUTCOME, Noise
from dpcli.spec.schema import NoiseEntry
from dpcli.spec.scope import CLOCK, Scope

ROUNDING = 0.001
_KEYS = {
    "normal": ("mean", "std"),
    "lognormal": ("mean", "std"),
    "uniform": ("low", "high"),
    "poisson": ("mean",),
    None: ("values", "probabilities"),
}


def read_noise(name: str, entry: NoiseEntry, scope: Scope) -> Noise:
    key, kind = f"system.noise.{name}", entry.distribution
    allowed = scope.named(STATE, ACTION, DISTURBANCE).union(CLOCK)
    if kind is None and entry.values is None and entry.probabilities is None:
        raise Refusal(key, "give a distribution, or values and probabilities")
    for extra in sorted(entry.model_fields_set - {"distribution", *_KEYS[kind]}):
        raise Refusal(f"{key}.{extra}", f"{kind or 'listed'} noise takes {' and '.join(_KEYS[kind])}, not {extra}")
    if kind is None:
        return _listed(name, entry, allowed, scope)
    given = {part: getattr(entry, part) for part in _KEYS[kind]}
    if "std" in given and entry.mean is None:
        given["mean"] = 0
    parameters = {part: scope.formula(raw, f"{key}.{part}", allowed) for part, raw in given.items()}
    fixed = {part: node.data for part, node in parameters.items() if node.is_constant}
    for part, value in fixed.items():
        if np.isinf(value):
            raise Refusal(f"{key}.{part}", "a finite number is needed")
        if value < 0 and (part == "std" or kind == "poisson"):
            raise Refusal(f"{key}.{part}", f"cannot be negative, but is {value:g}")
    if fixed.get("low", -np.inf) > fixed.get("high", np.inf):
        raise Refusal(key, "low is above high")
    return Noise(name, kind, parameters)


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


def _listed(name: str, entry: NoiseEntry, allowed: Collection[str], scope: Scope) -> Noise:
    key = f"system.noise.{name}"
    given = {"values": without_words(entry.values, scope), "probabilities": entry.probabilities}
    lists = {part: _outcomes(raw, f"{key}.{part}", allowed, scope) for part, raw in given.items() if raw is not None}
    count, *others = (one.shape[0] if isinstance(one, Listing) else len(one) for one in lists.values())
    if others and others[0] != count:
        raise Refusal(f"{key}.probabilities", f"there are {count} values but {others[0]} probabilities")
    values = lists.get("values", Listing(Data(name, np.arange(float(count)))))
    chances = lists.get("probabilities", Listing(Data(name, np.full(count, 1 / count))))
    if isinstance(values, Listing) and not np.isfinite(values.data.values).all():
        raise Refusal(f"{key}.values", "the values must be finite")
    if isinstance(chances, Listing):
        rows = normalised(chances.data.values, f"{key}.probabilities", may_be_empty=bool(chances.indices))
        chances = Listing(Data(chances.data.name, rows), chances.indices)
    words = tuple(label * (scope.kinds.get(label) == WORD) for label in words_of(entry.values, scope))
    return Noise(name, "listed", {"value": _by_outcome(values), "probability": _by_outcome(chances)}, count, words)


def _outcomes(raw: Any, key: str, allowed: Collection[str], scope: Scope) -> Listing | list[Node]:
    if isinstance(raw, list) and len(raw) <= limits.NOISE_OUTCOMES and any(isinstance(item, str) for item in raw):
        nodes = [scope.formula(item, f"{key}.{i}", allowed) for i, item in enumerate(raw)]
        if any(node is constant(np.nan) for node in nodes):
            raise AlreadyReported
        if any(node.names for node in nodes):
            return nodes
        raw = [node.data for node in nodes]
    listing = scope.listing(raw, key)
    if len(listing.shape) != 1:
        raise Refusal(key, "a flat list is needed, one entry for each outcome; choose a row, as in P[a][s]")
    if listing.shape[0] > limits.NOISE_OUTCOMES:
        raise Refusal(key, f"a noise has at most {limits.NOISE_OUTCOMES:,} outcomes")
    for index in listing.indices:
        scope.restrict(index, key, allowed)
    chosen = tuple(int(index.data) if index.is_constant else slice(None) for index in listing.indices)
    rows = np.ascontiguousarray(listing.data.values[chosen])
    return Listing(Data(listing.data.name, rows), tuple(index for index in listing.indices if index.names))


def _by_outcome(entries: Listing | Sequence[Node], first: int = 0) -> Node:
    if isinstance(entries, Listing):
        return element(entries.data.values, *entries.indices, variable(OUTCOME), name=entries.data.name)
    if len(entries) == 1:
        return entries[0]
    half = len(entries) // 2
    is_early = apply("lt", variable(OUTCOME), first + half)
    return where(is_early, _by_outcome(entries[:half], first), _by_outcome(entries[half:], first + half))
