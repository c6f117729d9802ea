"""A policy as a Markov chain over the nodes of a grid.

From each node the policy's action is taken under every outcome of the noise. The mass that lands between nodes is
shared among the corners of its cell by multilinear weights, which keep its mean; cubic ones could go negative.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from dpcli.audit.choices import choices_at
from dpcli.audit.solution import Solution
from dpcli.bellman.lattice_rule import lattice_rule
from dpcli.bellman.quadrature import evenly, gauss
from dpcli.bellman.stepper import joint_outcomes, noise_outcomes
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid
from dpcli.grid.levels import first_grid, free_axes
from dpcli.model.numpy_step import named
from dpcli.model.sampling import is_discrete, is_gaussian
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput

DRAWS = (1, 65, 21, 11, 7, 5)
"""Of each continuous noise, by how many there are. Beyond these they share LATTICE points."""
LATTICE = 4096
AT_ONCE = 1 << 18
MOST_ENTRIES = 100_000_000


class Flows(NamedTuple):
    """The entries of a transition matrix. One pair of nodes may stand more than once."""

    source: Array
    target: Array
    share: Array


class PolicyChain:
    is_one_of_many = False
    """Whether it is solved in a loop, so that an import is soon repaid."""

    def __init__(self, solution: Solution, lock: AbstractContextManager[Any], fineness: float = 1) -> None:
        """`fineness` multiplies the cells of each state that is left to dp."""
        self.solution, self.model, self._lock, own = solution, solution.model, lock, solution.tabulated()
        self.grid = Grid.of(self.model.problem, own.points) if own else first_grid(self.model)
        self._stored = own.tables.policy if own and own.tables.boxes is None and fineness == 1 else None
        if fineness != 1:
            free = free_axes(self.model)
            self.grid = Grid(
                tuple(each.scaled(fineness) if each.state.name in free else each for each in self.grid.axes)
            )
        self._draws, self._weights = _standard_draws(self.model)
        self.entries_a_node = joint_outcomes(self.model) * len(self._weights) * 2 ** len(self.grid.continuous)

    def actions(self, states: Array, step: int, nodes: Array | None = None) -> Array:
        """At these states, which may be known to be `nodes`."""
        problem = self.model.problem
        if step == problem.horizon:
            return np.full((len(problem.actions), states.shape[1]), np.nan)
        if nodes is not None and self._stored is not None:
            return self._stored[step][: len(problem.actions), nodes].astype(float)
        with self._lock:
            return self.solution.controller()(states, step).copy()

    def corners(self, states: Array) -> tuple[Array, Array]:
        """For each column of `states`, a column of nodes and a column of their weights."""
        corners: list[tuple[Any, Any]] = [(0, 1.0)]
        for axis, x in zip(self.grid.axes, states, strict=True):
            sides = axis.stencil(x)
            corners = [
                (node * axis.count + digit, weight * share) for node, weight in corners for digit, share in sides
            ]
        return np.array([node for node, _ in corners], np.int32), np.array([weight for _, weight in corners])

    def choices(self, states: Array, step: int, nodes: Array | None = None) -> tuple[Array, Array, Array]:
        """Each action that the policy may take: the position of its state, the action, and its chance there."""
        problem, count = self.model.problem, states.shape[1]
        if not problem.taste_shock or step == problem.horizon:
            return np.arange(count), self.actions(states, step, nodes), np.ones(count)
        with self._lock:
            actions, log_chances = choices_at(self.solution, states, step)
        which, choice = np.nonzero(log_chances > -np.inf)
        return which, actions[:, which, choice], np.exp(log_chances[which, choice])

    def flows(self, states: Array, step: int, nodes: Array | None = None) -> Iterator[Flows]:
        """From the columns of `states`, by their position, some at a time."""
        (which, actions, chances), count = self.choices(states, step, nodes), max(AT_ONCE // self.entries_a_node, 1)
        for part in (slice(first, first + count) for first in range(0, len(which), count)):
            source, target, share = self._flows(states[:, which[part]], actions[:, part], step)
            yield Flows(which[part][source], target, share * chances[part][source])

    def _flows(self, states: Array, actions: Array, step: int) -> Flows:
        model, motion = self.model, self.model.motion
        values = named(model, states[:, :, None, None], actions[:, :, None, None], step)
        if disturbances := model.problem.disturbances:
            with self._lock:
                replies = self.solution.replies(states, actions, step).copy()
            values |= {each.name: row[:, None, None] for each, row in zip(disturbances, replies, strict=False)}
        noises, chance, _ = noise_outcomes(model, values, self._draws[..., None])
        shape = states.shape[1], len(self._weights), chance.shape[-1]
        graphs = [model.stopped, model.quits, motion.arrives, *motion.next]
        stopped, quits, arrives, *following = (np.broadcast_to(x, shape) for x in evaluate(graphs, values | noises))
        chance = np.broadcast_to(chance * self._weights[:, None], shape)
        chance = chance / chance.sum(axis=(1, 2), keepdims=True)
        going = np.flatnonzero((chance > 0) & (stopped + quits + arrives == 0) & np.isfinite(sum(following)))
        nodes, weights = self.corners(np.array([x.ravel()[going] for x in following]))
        sources = np.tile(going // (shape[1] * shape[2]), len(nodes))
        return Flows(sources, nodes.ravel(), (weights * chance.ravel()[going]).ravel())

    def moved(self, states: Array, mass: Array, step: int, nodes: Array | None = None) -> Array:
        """The mass at every node, one step after it lay at these states."""
        parts = (
            np.bincount(f.target, f.share * mass[f.source], self.grid.size) for f in self.flows(states, step, nodes)
        )
        return sum(parts, np.zeros(self.grid.size))

    def node_flows(self, step: int) -> Iterator[Flows]:
        if (entries := self.grid.size * min(self.entries_a_node, self.grid.size)) > MOST_ENTRIES:
            raise BadInput(
                f"this chain may have {entries:,} transitions, above {MOST_ENTRIES:,}; solve on a coarser grid"
            )
        nodes = np.arange(self.grid.size)
        return self.flows(self.grid.states(nodes), step, nodes)

    def matrix(self, step: int) -> Any:
        from scipy import sparse

        shape = self.grid.size, self.grid.size
        parts = [
            sparse.csr_matrix((f.share, (f.source.astype(np.int32), f.target.astype(np.int32))), shape=shape)
            for f in self.node_flows(step)
        ]
        # The parts come in the order of their sources, so their rows can be laid end to end.
        shares, targets = (np.concatenate([getattr(part, name) for part in parts]) for name in ("data", "indices"))
        matrix = sparse.csr_matrix((shares, targets, sum(part.indptr for part in parts)), shape=shape)
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        return matrix


def _standard_draws(model: Model) -> tuple[Array, Array]:
    """One row a continuous noise, and the weights. Even nodes fill the cells more smoothly than Gauss's would."""
    gaussian = [is_gaussian(noise) for noise in model.noises if not (is_discrete(noise) or noise.is_disturbance)]
    if len(gaussian) >= len(DRAWS):
        draws, weights = lattice_rule(gaussian, LATTICE, np.full((len(gaussian), 1), 0.3))
        return draws[:, 0], weights[0]
    count = DRAWS[len(gaussian)]
    rules = [evenly(each, count) if count > 20 else gauss(each, count) for each in gaussian]
    digits = np.indices([count] * len(rules)).reshape(len(rules), count ** len(rules))
    draws = np.reshape([nodes[digit] for (nodes, _), digit in zip(rules, digits, strict=True)], digits.shape)
    return draws, np.prod(
        [np.ones(digits.shape[1]), *(own[digit] for (_, own), digit in zip(rules, digits, strict=True))], axis=0
    )
