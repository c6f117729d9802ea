"""The kernels of a kd-trie: the backup, the Markov chain of a policy, a sweep of that chain, and plain reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, replace
from functools import partial

from dpcli.bellman.arguments import Ahead, Clock, Plans, Reading, Written
from dpcli.bellman.backup import BACKUP_ARGUMENTS, back_up, store_value
from dpcli.bellman.expectation import Expectation, NoiseRow, Product
from dpcli.bellman.points import Out, point_of, row_of
from dpcli.bellman.regulators import with_regulator
from dpcli.bellman.segment import Segment, over_noise, q_value
from dpcli.bellman.singular_ends import singular
from dpcli.grid.continuation import beside_singular_ends
from dpcli.grid.grid import Grid
from dpcli.grid.interpolation import extremes, interpolate
from dpcli.grid.lanes import Axes, Cell
from dpcli.grid.lookup import PolicyTable, store_actions, store_values
from dpcli.jit.arguments import Arguments, Int, Ints, Reals
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.lanes import Lane, number, select
from dpcli.jit.memory import Block, parameter
from dpcli.jit.trace import BOOL, F64, I32
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.transition import slack, with_slack
from dpcli.records import record
from dpcli.trie.lanes import Leaf, Tree, TrieLanes, at_corners, stencil

HUGE = 2.0**400
"""Q is affine in the value that a segment reads. Reading this one swamps the cost, and leaves the slope."""


class Chain(Arguments):
    """With the policy fixed, the backup of a node is its `offset` plus `terms` weights times values: rows of these
    arrays, each with a column for each node."""

    terms: Int = Int()
    nodes: Ints = Ints()
    weights: Reals = Reals()
    offset: Reals = Reals()


class TrieScheme:
    """Everything that a trie's kernels are compiled from."""

    def __init__(self, segment: Segment, root: Grid, regulated: bool) -> None:
        self.segment, self.model, self.root, self.regulated = segment, segment.model, root, regulated
        self.lanes = TrieLanes(root)
        self._compiled: dict[Callable[[TrieScheme, Block], None], Kernel] = {}
        self._draws = segment.expectation.arguments(self.model.problem.options.seed)

    def kernel(self, body: Callable[[TrieScheme, Block], None], layout: Iterable[Arguments]) -> Kernel:
        """With arguments of its own, bound to a `layout`: a trie and its regulators."""
        if body not in self._compiled:
            takes = *BACKUP_ARGUMENTS, Axes, Tree, Out, PolicyTable, Chain
            self._compiled[body] = Kernel(partial(body, self), takes, cpu_target(F64, registers=2))
        return self._compiled[body].copy().bind(*layout, self._draws, Clock(), Reading())

    def with_regulator(self, point: list[Lane], value: Lane) -> Lane:
        return with_regulator(self.model, point, value) if self.regulated else value


@record
class TrieContinuation:
    scheme: TrieScheme

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        leaf, margin = self.scheme.lanes.locate(point), Variable(-1)
        if self.scheme.model.can_fail:
            with branch(Ahead.margins.is_given):
                margins = at_corners(Ahead.margins)
                margin.set(interpolate(margins, leaf.cell, "simplex"))
                with branch(Reading.caution > 0):
                    margin.add(Reading.caution * (extremes(margins, leaf.cell)[1] - margin.get()))
        value = interpolate(at_corners(Ahead.values), self.value_cell(leaf), "simplex")
        return self.scheme.with_regulator(point, value), margin.get()

    def value_cell(self, leaf: Leaf) -> Cell:
        model, beside_infeasible = self.scheme.model, Variable(False, BOOL)
        if singular(model):
            with branch(Ahead.margins.is_given):
                beside_infeasible.set(at_corners(Ahead.margins)(leaf.cell.offset, 1)[0] > slack())
        return beside_singular_ends(model, self.scheme.root, leaf.cell, beside_infeasible.get(), leaf.widths)

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        return self.scheme.lanes.left(start, point, singular(self.scheme.model))


def back_up_states(scheme: TrieScheme, block: Block) -> None:
    back_up(scheme.segment, TrieContinuation(scheme), block, point_of(scheme.model, block)[1])


@record
class _OneRow(Product):
    """One row of an expectation as if it were certain. Its probability goes to `chance`."""

    _: KW_ONLY
    whole: Expectation
    position: Lane
    chance: Variable

    def row(self, row: Lane, leg: Lane, values: Mapping[str, Lane]) -> NoiseRow:
        drawn = self.whole.row(self.position, leg, values)
        self.chance.set(drawn.weight)
        return replace(drawn, weight=number(1))


@record
class _Probe(TrieContinuation):
    """Notes the simplex that a segment ends in."""

    vertices: list[tuple[Variable, Variable]]

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        found = stencil(self.value_cell(self.scheme.lanes.locate(point)))
        for (node, weight), lanes in zip(self.vertices, found, strict=True):
            node.set(lanes[0])
            weight.set(lanes[1])
        return self.scheme.with_regulator(point, number(HUGE)), number(-1)


def find_chain(scheme: TrieScheme, block: Block) -> None:
    """Into `Chain`: each outcome's simplex and weights, and as the offset the outcomes' total probability."""
    segment, values = scheme.segment, point_of(scheme.model, block)[1]
    plan = [row_of(Plans.policy, k).load(block) for k in range(len(scheme.model.problem.actions))]
    stops = on_lanes([scheme.model.stopped], with_slack(values))[0].to(BOOL)
    probe = _Probe(scheme, [(Variable(0, I32), Variable(0)) for _ in range(len(scheme.root.continuous) + 1)])
    chance, mass, reply = Variable(1), Variable(0), dict[str, Lane]()
    if names := [noise.name for noise in scheme.model.opposed]:

        def note(lanes: list[Lane]) -> None:
            reply.update(zip(names, lanes, strict=True))

        q_value(segment, TrieContinuation(scheme), values, plan, number(0), number(False, BOOL), note)
    with loop(parameter(segment.expectation.rows, I32)) as row:
        one_row = _OneRow(whole=segment.expectation, position=row, chance=chance)
        certain = replace(segment, motion=scheme.model.motion, expectation=one_row)
        slope = over_noise(certain, probe, values | reply, plan, number(0), number(False, BOOL))[0].value * (1 / HUGE)
        reach = select(~stops & (slope > 1e-30) & (chance.get() > 0), slope * chance.get(), 0)
        mass.add(chance.get())
        for k, (node, weight) in enumerate(probe.vertices):
            row_of(Chain.nodes, row * len(probe.vertices) + k).store(block, node.get())
            row_of(Chain.weights, row * len(probe.vertices) + k).store(block, reach * weight.get())
    Chain.offset.store(block, select(mass.get() > 0, mass.get(), 1))


def follow_chain(scheme: TrieScheme, block: Block) -> None:
    value, counted = Variable(Chain.offset.load(block)), block.active
    with loop(Chain.terms) as term:
        node, weight = (row_of(array, term).load(block) for array in (Chain.nodes, Chain.weights))
        value.add(weight * Ahead.values[node])
    if scheme.model.can_fail:
        counted = counted & (Written.margin_before.load(block) <= slack())
    store_value(block, value.get(), Written.before.load(block), counted)


def read_table(scheme: TrieScheme, block: Block) -> None:
    """Into `Out`: the entry of any table, and the number of the cell."""
    leaf = scheme.lanes.locate(point_of(scheme.model, block)[0])
    row_of(Out.rows, 0).store(block, interpolate(at_corners(Ahead.values), leaf.cell, "simplex"))
    row_of(Out.rows, 1).store(block, number(leaf.number))


def read_values(scheme: TrieScheme, block: Block) -> None:
    point = point_of(scheme.model, block)[0]
    cell = scheme.lanes.locate(point).cell
    value = scheme.with_regulator(point, interpolate(at_corners(Ahead.values), cell, "simplex"))
    store_values(
        scheme.model,
        block,
        value,
        at_corners(Ahead.margins),
        cell,
        DOUBLE_SLACK,
        partial(interpolate, at_corners(Ahead.margins), cell, "simplex"),
    )


def _read_policy(how: str, scheme: TrieScheme, block: Block) -> None:
    store_actions(scheme.model, block, at_corners, scheme.lanes.locate(point_of(scheme.model, block)[0]).cell, how)


POLICY_READERS = {"nearest": partial(_read_policy, "nearest"), "linear": partial(_read_policy, "simplex")}
