"""A rectangular grid of states, on the host: its axes, how they are refined, and moving tables between grids."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dpcli.expr.graph import Node, evaluate
from dpcli.expr.operations import Array
from dpcli.iterate.operator import SLAB
from dpcli.records import unique_record
from dpcli.spec.problem import Points, Problem, State


@unique_record
class Axis:
    """`points` is None for an integer or listed state, whose every value is a node."""

    state: State
    points: Points | None = None

    @property
    def count(self) -> int:
        if self.points:
            return self.points.count
        return int(self.state.high - self.state.low) + 1 if self.state.values is None else len(self.state.values)

    @property
    def is_even(self) -> bool:
        """Whether its nodes are evenly spaced between two ends."""
        return self.points is not None and self.points.spacing == "uniform" and not self.state.wraps

    @property
    def cells(self) -> int:
        return self.count - (not self.state.wraps)

    @property
    def width(self) -> float:
        """Of a cell, on average."""
        return (self.state.high - self.state.low) / self.cells if self.points else 1.0

    @cached_property
    def nodes(self) -> Array:
        state = self.state
        if not self.points:
            return state.low + np.arange(self.count) if state.values is None else state.values
        nodes = np.array(replace(self.points, count=self.cells + 1).between(state.low, state.high)[: self.count])
        if self.points.spacing == "uniform":
            nodes[np.abs(nodes) < 1e-9 * self.width] = 0
        return nodes

    def scaled(self, factor: float, least: int = 4) -> Axis:
        """With about `factor` times the cells, an even number, so that the middle of the range is a node."""
        if not self.points:
            return self
        cells = max(2 * round(self.cells * factor / 2), min(least, self.cells))
        count, values = cells + (not self.state.wraps), self.points.values
        if values is not None:
            values = np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values)
        return Axis(self.state, replace(self.points, count=count, values=values))

    def position(self, x: Array) -> Array:
        """Where x lies, counted in nodes; a state beyond an end is at that end."""
        if self.points and self.state.wraps:
            return (x - self.state.low) / self.width % self.count
        order = np.argsort(self.nodes)
        rank = np.interp(x, self.nodes[order], np.arange(self.count))
        return rank if self.points else order[np.rint(np.nan_to_num(rank)).astype(np.intp)].astype(float)

    def nearest(self, x: Array) -> Array:
        return np.rint(self.position(x)).astype(np.intp) % self.count

    def stencil(self, x: Array, cubic: bool = False) -> list[tuple[Array, Array]]:
        """The nodes and weights that interpolate along this axis. The cubic is Lagrange's, with no limiter."""
        if not self.points:
            return [(self.nearest(x), np.ones(np.shape(x)))]
        position = self.position(x)
        below = np.minimum(position.astype(np.intp), self.cells - 1)
        if not cubic or self.count < 4:
            return [(below, 1 - (position - below)), ((below + 1) % self.count, position - below)]
        if self.state.wraps:
            indices = [below + shift for shift in range(-1, 3)]
            at, places = position, indices
        else:
            indices = [np.clip(below - 1, 0, self.count - 4) + shift for shift in range(4)]
            at, places = np.clip(x, self.nodes[0], self.nodes[-1]), [self.nodes[index] for index in indices]
        return [
            (
                indices[i] % self.count,
                np.prod([(at - places[j]) / (places[i] - places[j]) for j in range(4) if j != i], 0),
            )
            for i in range(4)
        ]


@unique_record
class Grid:
    axes: tuple[Axis, ...]

    @staticmethod
    def of(problem: Problem, points: Sequence[Points | None]) -> Grid:
        return Grid(tuple(map(Axis, problem.states, points)))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def continuous(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.points]

    def within(self, box: Array) -> Grid:
        """As many nodes, between the low and high ends that are the rows of `box`."""
        pairs = zip(self.axes, box.T.tolist(), strict=True)
        return Grid(tuple(Axis(replace(axis.state, low=low, high=high), axis.points) for axis, (low, high) in pairs))

    def nearest(self, states: Array) -> Array:
        """The flat index of the node nearest to each column of `states`."""
        return np.ravel_multi_index([axis.nearest(x) for axis, x in zip(self.axes, states, strict=True)], self.shape)

    def states(self, indices: Array) -> Array:
        digits = np.unravel_index(indices, self.shape)
        return np.array([axis.nodes[digit] for axis, digit in zip(self.axes, digits, strict=True)])

    def slabs(self) -> Iterator[tuple[slice, slice]]:
        """Runs of the first axis, each with its run of flat indices."""
        row = self.size // self.shape[0]
        rows = max(1, SLAB // row)
        for first in range(0, self.shape[0], rows):
            last = min(first + rows, self.shape[0])
            yield slice(first, last), slice(first * row, last * row)

    def evaluate(self, roots: Sequence[Node], rows: slice, **more: Any) -> list[Array]:
        """Graphs at the nodes of a slab, flat."""
        mesh = np.ix_(self.axes[0].nodes[rows], *(axis.nodes for axis in self.axes[1:]))
        values = {axis.state.name: x for axis, x in zip(self.axes, mesh, strict=True)}
        return [result.ravel() for result in evaluate(roots, values | more)]


def cells_apart(grid: Grid, here: Array, there: Array) -> Array:
    squares = np.zeros(there.shape[1])
    with np.errstate(all="ignore"):
        for axis, a, b in zip(grid.axes, here, there, strict=True):
            if axis.points:
                apart = np.abs(b - a) / axis.width
                squares += (np.minimum(apart, axis.cells - apart) if axis.state.wraps else apart) ** 2
    return np.sqrt(squares)
