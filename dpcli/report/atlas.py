"""Maps of any solution within a fixed budget of points.

The dimensions are the states and, with a horizon or period, the step. The page is given blocks, each a product of some
nodes of every dimension, and cuts any plane from the finest block that has the sliders' positions. One block spans all
dimensions. If it had to be thinned, finer planes pass through the anchor, which is the first start. With too many
dimensions for that block, one slider at a time leaves the anchor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.records import record
from dpcli.report.document import even_picks, packed
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Problem, State

MOST_NUMBERS = 360_000
MOST_TELLING = 4
MOST_NODES = {1: 1001, 2: 257}
"""Along one axis of a curve and of a map."""
MOST_STEPS = 1001
LEGIBLE = 8
"""Nodes along a state, below which it is not thinned for the sake of having every step."""
FEWEST_STOPS = 5
WHOLE_SHARE = 0.7
"""Of the points, for a thinned block that spans all dimensions."""
FEW = 8
"""A discrete state with at most this many values is drawn as one curve for each."""

Reader = Callable[[Array, int], Array]
"""States (one row a variable) and the step to the fields that are drawn (one row each)."""

Block = list[Array]
"""For each dimension, the positions of some of its nodes."""


@record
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
    def is_few(self) -> bool:
        return self.state is not None and self.is_discrete and len(self.nodes) <= FEW

    @property
    def home(self) -> int:
        return int(np.abs(self.nodes - self.anchor).argmin())

    def picks(self, count: int, keep_anchor: bool) -> Array:
        """At most `count` positions, with both ends."""
        picks = even_picks(len(self.nodes), count)
        if keep_anchor and self.home not in picks:
            picks[1 + np.abs(picks[1:-1] - self.home).argmin()] = self.home
        return picks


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


def _telling_planes(problem: Problem, dims: Sequence[Dimension]) -> list[tuple[int, ...]]:
    """The most telling first."""
    count = len(problem.states)
    if count == 1:
        return [(1, 0)] if len(dims) > 1 else [(0,)]
    order, names = sorted(range(count), key=lambda k: dims[k].is_few), problem.state_names
    rates = {name: rate.data for name, rate in problem.derivatives.items() if rate.op == "var" and rate.data != name}
    phases = [(names.index(name), names.index(rate)) for name, rate in rates.items() if rate in names]
    timed = [(count, order[0])] if len(dims) > count else []
    return _distinct([tuple(order[:2]), *timed, *phases, *combinations(order[:3], 2)])[:MOST_TELLING]


def _distinct(planes: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    found: dict[frozenset[int], tuple[int, ...]] = {}
    for plane in planes:
        found.setdefault(frozenset(plane), plane)
    return list(found.values())


def _size(block: Block) -> int:
    return math.prod(map(len, block))


def _block(dims: Sequence[Dimension], spanned: Iterable[int], points: float, given: dict[int, Array]) -> Block:
    """As even a share of `points` along each of the `spanned` dimensions as their nodes allow. The others are as
    `given`, or at the anchor."""
    block = [given[k] if k in given else np.array([dim.home]) for k, dim in enumerate(dims)]
    free = sorted(set(spanned) - given.keys(), key=lambda k: len(dims[k].nodes))
    most = MOST_NODES[1 if sum(not dims[k].is_few for k in free) == 1 else 2]
    for left, k in zip(range(len(free), 0, -1), free, strict=True):
        count = int((points / _size(block)) ** (1 / left) + 1e-9)
        block[k] = dims[k].picks(min(most, max(3, count)), keep_anchor=len(dims) > 2)
    return block


def _whole(dims: Sequence[Dimension], points: float, most_steps: int) -> Block:
    *states, last = dims
    legible = len(last.nodes) * math.prod(min(len(dim.nodes), LEGIBLE) for dim in states)
    every_step = last.state is None and len(last.nodes) <= most_steps and legible <= points
    return _block(dims, range(len(dims)), points, {len(states): np.arange(len(last.nodes))} if every_step else {})


def _spanning(dims: Sequence[Dimension], points: float, most_steps: int) -> list[Block]:
    """Many steps leave few nodes for three states or more, so the first step then has a finer block of its own."""
    if dims[-1].state or len(dims) <= 3 or math.prod(min(len(dim.nodes), FEWEST_STOPS) for dim in dims) > points / 2:
        return [_whole(dims, points, most_steps)]
    first = _block(dims, range(len(dims) - 1), points / 2, {})
    within = [replace(dim, nodes=dim.nodes[picks]) for dim, picks in zip(dims[:-1], first, strict=False)]
    *states, steps = _whole([*within, dims[-1]], points - _size(first), most_steps)
    return [[*(own[picks] for own, picks in zip(first, states, strict=False)), steps], first]


def _blocks(dims: Sequence[Dimension], telling: list[tuple[int, ...]], points: float, most_steps: int) -> list[Block]:
    if len(dims) <= 2 or math.prod(len(dim.nodes) for dim in dims) <= points:
        return [_whole(dims, points, most_steps)]
    if math.prod(min(len(dim.nodes), FEWEST_STOPS) for dim in dims) <= WHOLE_SHARE * points:
        blocks = _spanning(dims, WHOLE_SHARE * points, most_steps)
    else:
        moves = [(plane, k) for plane in telling for k in range(len(dims)) if k not in plane]
        each = WHOLE_SHARE * points / len(moves)
        moves = moves if each >= FEWEST_STOPS * (2 * LEGIBLE) ** 2 else moves[: len(dims) - 2]
        each = WHOLE_SHARE * points / len(moves)
        blocks = [_block(dims, plane, each, {k: dims[k].picks(FEWEST_STOPS, True)}) for plane, k in moves]
        blocks = blocks if sum(map(_size, blocks)) <= WHOLE_SHARE * points else []
    left = points - sum(map(_size, blocks))
    affordable = max(int(left / 2 / FEWEST_STOPS**2), len(telling))
    planes = _distinct(chain(telling, islice(combinations(range(len(dims)), 2), affordable)))[:affordable]
    shares = [max(len(planes) - 1, 1), *[1] * (len(planes) - 1)]  # Half goes to the plane that is seen first.
    return blocks + [_block(dims, plane, left * n / sum(shares), {}) for plane, n in zip(planes, shares, strict=True)]


def _read(dims: Sequence[Dimension], blocks: list[Block], read: Reader) -> list[Array]:
    """The fields of each block, with its first dimension running fastest. Each step is read once."""
    is_timed, states = dims[-1].state is None, []
    for block in blocks:
        own, run, rows = block[: len(dims) - is_timed], 1, []
        for dim, picks in zip(dims, own, strict=False):
            rows.append(np.tile(np.repeat(dim.nodes[picks].astype(float), run), _size(own) // (run * len(picks))))
            run *= len(picks)
        states.append(np.array(rows))
    wanted: dict[int, list[int]] = {}
    for i, block in enumerate(blocks):
        for step in dims[-1].nodes[block[-1]].tolist() if is_timed else [0]:
            wanted.setdefault(int(step), []).append(i)
    parts: list[list[Array]] = [[] for _ in blocks]
    for step, members in sorted(wanted.items()):
        fields, first = read(np.hstack([states[i] for i in members]), step), 0
        for i in members:
            parts[i].append(fields[:, first : (first := first + states[i].shape[1])])
    return [np.hstack(each) for each in parts]


def atlas(
    problem: Problem,
    dims: Sequence[Dimension],
    fields: Sequence[dict[str, Any]],
    read: Reader,
    points: float,
    generosity: int = 1,
) -> dict[str, Any]:
    """What `atlas.js` draws. `read` gives a row for each field, and is asked for about `points` states at most.
    `generosity` multiplies every limit."""
    telling, points = _telling_planes(problem, dims), generosity * min(points, MOST_NUMBERS / len(fields))
    blocks = _blocks(dims, telling, points, generosity**2 * MOST_STEPS)
    described = [
        {
            "name": dim.name,
            "home": float(dim.nodes[dim.home]),
            "count": len(dim.nodes),
            "discrete": dim.is_discrete,
            "few": dim.is_few,
            "words": words_by_value(dim.state) if dim.state else {},
            "circle": _circle(problem, dim.state),
            "log": dim.name in problem.grid and problem.grid[dim.name].spacing == "log",
        }
        for dim in dims
    ]
    drawn = [
        {
            "nodes": {
                k: packed(dims[k].nodes[picks], "<f8")
                for k, picks in enumerate(block)
                if picks.tolist() != [dims[k].home]
            },
            "fields": [packed(field) for field in found],
        }
        for block, found in zip(blocks, _read(dims, blocks, read), strict=True)
    ]
    return {"dimensions": described, "fields": fields, "planes": telling, "blocks": drawn}


def _circle(problem: Problem, state: State | None) -> float:
    return (state.high - state.low) * state.wraps if state else problem.period or 0
