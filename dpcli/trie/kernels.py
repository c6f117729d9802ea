"""The kernels of a kd-trie: the backup, the Markov chain of a policy, and plain reads. All work at any states."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.expectation import Expectation, Product, Row
from dpcli.bellman.point_backup import Backup, back_up
from dpcli.bellman.points import point_of, row_of
from dpcli.bellman.segment import Segment, outlook
from dpcli.expr.operations import Array
from dpcli.grid.continuation import with_regulator
from dpcli.grid.grid import Grid
from dpcli.grid.interpolation import extremes, interpolate
from dpcli.grid.lookup import SWITCH
from dpcli.grid.sweep import Faults
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.lanes import Lane, maximum, number, select
from dpcli.jit.memory import Block, buffer, scalar
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import BOOL, F64, I32, I64
from dpcli.model.transition import slack, with_slack
from dpcli.trie.lanes import TrieLanes, at_corners, stencil

HUGE = 2.0**400
"""Q is affine in the value that a segment reads. Reading this one swamps the cost, and leaves the slope."""


class TrieScheme:
    """Everything that a trie's kernels are compiled from. `near_rest` hands over to a quadratic model at the rest."""

    def __init__(self, segment: Segment, root: Grid, near_rest: bool) -> None:
        self.segment, self.model, self.root, self.near_rest = segment, segment.model, root, near_rest
        self.lanes = TrieLanes(root)
        self._compiled: dict[Callable[[TrieScheme, Block], None], Kernel] = {}

    def kernel(self, body: Callable[["TrieScheme", Block], None]) -> Kernel:
        """With arguments of its own."""
        if body not in self._compiled:
            kernel = self._compiled[body] = Kernel(lambda block: body(self, block), cpu_target(F64, registers=2))
            kernel.bind_rest_to_zero()
            kernel.bind(self.segment.expectation.arguments(self.model.problem.options.seed))
        return self._compiled[body].copy()

    def backup(self, threads: int | None) -> Backup:
        return Backup(self.model, self.kernel(_back_up), threads)

    def with_regulator(self, point: list[Lane], value: Lane) -> Lane:
        return with_regulator(self.model, point, value) if self.near_rest else value


@dataclass(frozen=True)
class TrieContinuation:
    scheme: TrieScheme

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        cell, margin = self.scheme.lanes.locate(point).cell, Variable(-1)
        if self.scheme.model.can_fail:
            with branch(scalar("margins active", I32) > 0):
                margin.set(interpolate(at_corners("margins"), cell, "simplex"))
                with branch(scalar("caution") > 0):
                    margin.add(scalar("caution") * (extremes(at_corners("margins"), cell)[1] - margin.get()))
        return self.scheme.with_regulator(point, interpolate(at_corners("values"), cell, "simplex")), margin.get()

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        return self.scheme.lanes.left(start, point)


def _back_up(scheme: TrieScheme, block: Block) -> None:
    back_up(scheme.segment, TrieContinuation(scheme), block)


@dataclass(frozen=True, kw_only=True)
class _OneRow(Product):
    """One row of an expectation as if it were certain. Its probability goes to `chance`."""

    whole: Expectation
    position: Lane
    chance: Variable

    def row(self, row: Lane, leg: Lane, values: Mapping[str, Lane]) -> Row:
        drawn = self.whole.row(self.position, leg, values)
        self.chance.set(drawn.weight)
        return replace(drawn, weight=number(1))


@dataclass(frozen=True)
class _Probe(TrieContinuation):
    """Notes the simplex that a segment ends in."""

    vertices: list[tuple[Variable, Variable]]

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        found = stencil(self.scheme.lanes.locate(point).cell)
        for (node, weight), lanes in zip(self.vertices, found, strict=True):
            node.set(lanes[0])
            weight.set(lanes[1])
        return self.scheme.with_regulator(point, number(HUGE)), number(-1)


def _chain(scheme: TrieScheme, block: Block) -> None:
    segment, values = scheme.segment, point_of(scheme.model, block)[1]
    plan = [row_of("policy", k).load(block) for k in range(len(scheme.model.problem.actions))]
    stops = on_lanes([scheme.model.stopped], with_slack(values))[0].to(BOOL)
    probe = _Probe(scheme, [(Variable(0, I32), Variable(0)) for _ in range(len(scheme.root.continuous) + 1)])
    chance, mass = Variable(1), Variable(0)
    with loop(segment.expectation.rows) as row:
        certain = replace(segment, expectation=_OneRow(whole=segment.expectation, position=row, chance=chance))
        slope = outlook(certain, probe, values, plan, number(0), number(False, BOOL))[0].value * (1 / HUGE)
        reach = select(~stops & (slope > 1e-30) & (chance.get() > 0), slope * chance.get(), 0)
        mass.add(chance.get())
        for k, (node, weight) in enumerate(probe.vertices):
            row_of("nodes", row * len(probe.vertices) + k, I32).store(block, node.get())
            row_of("weights", row * len(probe.vertices) + k).store(block, reach * weight.get())
    buffer("mass").store(block, select(mass.get() > 0, mass.get(), 1))


def chain(
    scheme: TrieScheme, tables: Mapping[str, Any], states: Array, policy: Array, threads: int | None
) -> tuple[Array, Array]:
    """The nodes that each state's backup reads under `policy`, and its slope in each: discount times probability
    times interpolation weight. Both are (outcomes of the noise, vertices of a simplex, states)."""
    kernel, count = scheme.kernel(_chain), states.shape[1]
    shape = (scheme.segment.expectation.rows, len(scheme.root.continuous) + 1, count)
    nodes, weights, mass = np.empty(shape, np.int32), np.empty(shape), np.empty(count)
    kernel.bind({**tables, "states": states, "policy": policy, "nodes": nodes, "weights": weights, "mass": mass})
    kernel.bind({"plane": count})
    Faults(scheme.model, kernel)
    run_shared(kernel, count, threads)
    weights /= mass
    return nodes, weights


def read_table(scheme: TrieScheme, block: Block) -> None:
    """Into "out": the entry of "table", and the number of the cell."""
    leaf = scheme.lanes.locate(point_of(scheme.model, block)[0])
    row_of("out", 0).store(block, interpolate(at_corners("table"), leaf.cell, "simplex"))
    row_of("out", 1).store(block, number(leaf.number))


def read_values(scheme: TrieScheme, block: Block) -> None:
    """Into "out": the value, infinite where infeasible, and whether the cell straddles the feasible set's boundary."""
    model, (point, values) = scheme.model, point_of(scheme.model, block)
    cell = scheme.lanes.locate(point).cell
    value = scheme.with_regulator(point, interpolate(at_corners("values"), cell, "simplex"))
    stopped, stop_cost, own = on_lanes([model.stopped, model.stop_cost, model.state_margin], with_slack(values))
    least, greatest = extremes(at_corners("margins"), cell)
    stops, fails = stopped.to(BOOL), maximum(least, own) > slack()
    row_of("out", 0).store(block, select(stops, stop_cost, select(fails, math.inf, value)))
    row_of("out", 1).store(block, number(~stops & ~fails & (greatest > slack())))


def read_policy(scheme: TrieScheme, block: Block) -> None:
    """Into "out": the nearest node's actions or, with "blend", the simplex's unless the policy switches there."""
    point, values = point_of(scheme.model, block)
    cell = scheme.lanes.locate(point).cell
    for k, action in enumerate(scheme.model.problem.actions):
        fetch, choices = at_corners("actions", scalar("size", I64) * k), ActionValues(scheme.model, k, values)
        chosen = interpolate(fetch, cell, "nearest")
        if action.kind == "continuous":
            least, greatest = extremes(fetch, cell)
            smooth = (scalar("blend") > 0) & (greatest - least <= SWITCH * (choices.high - choices.low))
            chosen = select(smooth, interpolate(fetch, cell, "simplex"), chosen)
        row_of("out", k).store(block, choices.inside(chosen))
