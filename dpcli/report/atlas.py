"""Maps of any solution within a fixed budget of points.

The dimensions are the states and, with a horizon or period, the step. A view draws one or two of them finely and has a
slider with a few stops for each of the others. Where every combination of stops would not fit, one slider at a time
leaves the anchor, which is the first start.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.report.document import packed
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Problem, State

MOST_NUMBERS = 360_000
MOST_VIEWS = 4
MOST_NODES = {1: 1001, 2: 257}
"""Along one axis of a curve and of a map."""
MOST_STOPS = 41
FEW = 8
"""A discrete state with at most this many values is drawn as one curve for each."""

Reader = Callable[[Array, int], Array]
"""States (one row a variable) and the step to the fields that are drawn (one row each)."""


@dataclass(frozen=True)
class Dimension:
    name: str
    nodes: Array
    """Increasing."""
    anchor: float
    state: State | None = None
    """None for the step."""

    @property
    def is_discrete(self) -> bool:
        return self.state is None or self.state.kind != "continuous"

    @property
    def home(self) -> int:
        return int(np.abs(self.nodes - self.anchor).argmin())

    def thinned(self, count: int, keep_anchor: bool = False) -> Dimension:
        cells = len(self.nodes) - 1
        count = min(count, cells + 1)
        if keep_anchor:
            picks = np.rint(np.linspace(0, cells, count)).astype(int)
            picks[np.abs(picks - self.home).argmin()] = self.home
        else:  # A whole stride, since uneven gaps would show as stripes.
            picks = np.arange(0, cells + 1, -(-cells // max(count - 1, 1)) or 1)
            picks = np.append(picks[:-1] if len(picks) == count else picks, cells)
        return replace(self, nodes=self.nodes[sorted(set(picks.tolist()))])


def dimensions(problem: Problem, nodes: Sequence[Array] | None = None) -> list[Dimension]:
    """On a grid's `nodes`, or else evenly over each range."""
    found = []
    for k, state in enumerate(problem.states):
        own = _even_nodes(state) if nodes is None else nodes[k]
        anchor = problem.starts[0, k] if len(problem.starts) else (state.low + state.high) / 2
        found.append(Dimension(state.name, np.sort(own), float(anchor), state))
    steps = problem.horizon or problem.period or 1
    return [*found, Dimension("step", np.arange(steps), 0)] if steps > 1 else found


def _even_nodes(state: State) -> Array:
    if state.values is not None:
        return state.values
    if state.kind == "integer":
        return np.rint(np.linspace(state.low, state.high, int(min(state.high - state.low + 1, MOST_NODES[1]))))
    return np.linspace(state.low, state.high, 481)[: 481 - state.wraps]


def _planes(problem: Problem, dims: Sequence[Dimension]) -> list[tuple[int, ...]]:
    """The dimensions that each view draws, the most telling first."""
    count = len(problem.states)
    if count == 1:
        return [(1, 0), (0,)] if len(dims) > 1 else [(0,)]
    few = [dim.is_discrete and len(dim.nodes) <= FEW for dim in dims]
    order, names = sorted(range(count), key=lambda k: few[k]), problem.state_names
    rates = {name: rate.data for name, rate in problem.derivatives.items() if rate.op == "var" and rate.data != name}
    phases = [(names.index(name), names.index(rate)) for name, rate in rates.items() if rate in names]
    timed = [(count, order[0])] if len(dims) > count else []
    others = list(combinations(order, 2)) if count == 3 or not phases else []
    planes: dict[frozenset[int], tuple[int, ...]] = {}
    for plane in (tuple(order[:2]), *timed, *phases, *others):
        planes.setdefault(frozenset(plane), plane)
    return list(planes.values())[:MOST_VIEWS]


def _layout(dims: Sequence[Dimension], plane: tuple[int, ...], points: int) -> tuple[list[Dimension], list[tuple]]:
    """The dimensions thinned to fit `points`, and each slice as a position on every slider."""
    rest = [k for k in range(len(dims)) if k not in plane]

    def sliced(stops: int, together: bool) -> tuple[dict[int, Dimension], int]:
        sliders = {k: dims[k].thinned(stops, keep_anchor=True) for k in rest}
        sizes = [len(dim.nodes) for dim in sliders.values()]
        return sliders, math.prod(sizes) if together else 1 + sum(sizes) - len(sizes)

    wanted = math.prod(min(len(dims[k].nodes), 40 if len(plane) == 2 else 300) for k in plane)
    options = [(stops, True) for stops in (MOST_STOPS, 25, 17, 13, 9, 7, 5)] + [(stops, False) for stops in (9, 7, 5)]
    stops, together = next((option for option in options if sliced(*option)[1] * wanted <= points), (3, len(rest) < 2))
    chosen, slices = sliced(stops, together)
    room = max(points // slices, 9)
    for left, k in zip(range(len(plane), 0, -1), sorted(plane, key=lambda k: len(dims[k].nodes)), strict=True):
        chosen[k] = dims[k].thinned(min(MOST_NODES[len(plane)], max(3, int(room ** (1 / left)))))
        room //= len(chosen[k].nodes)
    ranges, home = [range(len(chosen[k].nodes)) for k in rest], tuple(chosen[k].home for k in rest)
    alone = ((*home[:i], stop, *home[i + 1 :]) for i, stops in enumerate(ranges) for stop in stops)
    return [chosen[k] for k in range(len(dims))], list(product(*ranges) if together else dict.fromkeys(alone))


def _view(dims: Sequence[Dimension], plane: tuple[int, ...], points: int, read: Reader) -> dict[str, Any]:
    dims, slices = _layout(dims, plane, points)
    rest = [k for k in range(len(dims)) if k not in plane]
    mesh = [x.ravel() for x in np.meshgrid(*(dims[k].nodes for k in plane))]
    places: Array = np.empty((len(dims), len(slices), len(mesh[0])))
    for k, x in zip(plane, mesh, strict=True):
        places[k] = x
    for i, k in enumerate(rest):
        places[k] = dims[k].nodes[[stops[i] for stops in slices]][:, None]
    places = places.reshape(len(dims), -1)
    if dims[-1].state:
        fields = read(places, 0)
    else:
        order = np.argsort(places[-1], kind="stable")
        steps = np.split(order, np.flatnonzero(np.diff(places[-1, order])) + 1)
        fields = np.hstack([read(places[:-1].take(own, 1), int(places[-1, own[0]])) for own in steps])
        fields[:, order] = fields.copy()
    return {
        "plane": plane,
        "nodes": [packed(dim.nodes, "<f8") for dim in dims],
        "sliders": [{"dimension": k, "home": dims[k].home} for k in rest],
        "slices": slices,
        "fields": [packed(field) for field in fields],
    }


def atlas(
    problem: Problem, dims: Sequence[Dimension], fields: Sequence[dict[str, Any]], read: Reader, points: float
) -> dict[str, Any]:
    """What `atlas.js` draws. `read` is asked for about `points` states at most, and gives a row for each field."""
    planes, points = _planes(problem, dims), min(points, MOST_NUMBERS / len(fields))
    shares = [2, *[1] * (len(planes) - 1)]
    views = [_view(dims, plane, int(points * n / sum(shares)), read) for plane, n in zip(planes, shares, strict=True)]
    described = [
        {
            "name": dim.name,
            "discrete": dim.is_discrete,
            "few": dim.state is not None and dim.is_discrete and len(dim.nodes) <= FEW,
            "words": words_by_value(dim.state) if dim.state else {},
            "circle": _circle(problem, dim.state),
            "log": dim.name in problem.grid and problem.grid[dim.name].spacing == "log",
        }
        for dim in dims
    ]
    return {"dimensions": described, "fields": fields, "views": views}


def _circle(problem: Problem, state: State | None) -> float:
    return (state.high - state.low) * state.wraps if state else problem.period or 0
