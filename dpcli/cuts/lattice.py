"""Planes for every stage at once, from one linear program over a lattice.

Each stage has a few nodes, and each outcome at a node leads to one node of the next stage. A node's columns stand for
the means of the states and actions over all the paths that reach it. By Jensen's inequality no policy costs less than
this program, wherever the outcomes lead, and its prices at a node give a plane under the value and a cut.

Those prices agree with one another over all states and steps, and at any discount, which passes achieve only slowly.
With one node a stage it is the plan for the mean. More nodes part the states that the guide visits by their worth.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, eye_array, vstack
from scipy.sparse.linalg import spsolve

from dpcli.cuts.highs import INTERIOR, SIMPLEX, Sparse, solved_once
from dpcli.cuts.node import merged, node_of
from dpcli.cuts.planes import through
from dpcli.cuts.stages import After
from dpcli.cuts.tree import Lesson, Points, Stage, Tree
from dpcli.expr.operations import Array
from dpcli.records import record

LEAST_MASS = 1e-4
"""At a node that is reached less than this, with the discount, HiGHS's tolerance leaves the prices too loose."""
MOST_ROWS, MOST_FIRST_ROWS = 200_000, 50_000
"""The first lattice, of one node a stage, is solved by the simplex method before any other work."""
ROUNDS = 20
"""Of k-means."""


@record
class _Bins:
    """A stage's nodes. A state belongs to the one between whose `edges` its product with `prices` lies."""

    prices: Array
    edges: Array
    posts: Array
    """A typical post-decision state of each."""

    @classmethod
    def of(cls, stage: Stage, count: int) -> "_Bins":
        states, posts, _ = stage.guide.recent()
        if count == 1 or not len(states):
            return cls(np.zeros(stage.before.states), np.empty(0), np.zeros((1, len(stage.before.post))))
        prices = stage.planes.tangents(states)[1].mean(axis=0)
        worth = states @ prices
        centres = np.unique(np.quantile(worth, (np.arange(count) + 0.5) / count))
        for _ in range(ROUNDS):
            nearest = np.abs(worth - centres[:, None]).argmin(axis=0)
            shares = nearest == np.unique(nearest)[:, None]
            shares = shares / shares.sum(axis=1, keepdims=True)
            centres = shares @ worth
        return cls(prices, (centres[1:] + centres[:-1]) / 2, shares @ posts)

    def holding(self, states: Array) -> Array:
        return np.searchsorted(self.edges, states @ self.prices)


def rows_a_node(tree: Tree) -> int:
    """About how many the program has for each node a stage. A row counts once for each mode that feeds it."""
    return len(tree.stages[0]) * sum(
        len(s.before.rows) + len(s.before.post) + len(s.after.atoms) + s.before.states for s in tree
    )


class Lattice:
    """With up to `count` nodes a stage. The tree may change while this is solved."""

    def __init__(self, tree: Tree, starts: Points, count: int) -> None:
        self._unit, self._size, self._stages = tree.unit, starts.rows.shape[1], [*tree]
        self._program: tuple[Array, Array, Array, Sparse, Array, Array] | None = None
        afters = [after for stage in tree if (after := merged(stage.after))]
        self._is_first = count == 1
        if len(afters) < len(self._stages) or count * rows_a_node(tree) > (
            MOST_FIRST_ROWS if count == 1 else MOST_ROWS
        ):
            return
        bins, modes = [_Bins.of(stage, count) for stage in tree], len(tree.stages[0])
        firsts = np.cumsum([0, *(len(each.posts) for each in bins)])

        def nodes_at(step: int, at: Array, states: Array) -> Array:
            found = np.empty(states.shape[:-1], int)
            for mode in np.unique(at):
                place = step % len(tree.stages) * modes + mode
                found[..., at == mode] = firsts[place] + bins[place].holding(states[..., at == mode, :])
            return found

        self._places = np.repeat(np.arange(len(bins)), np.diff(firsts))
        self._typical = [post if count > 1 else None for each in bins for post in each.posts]
        targets, weights = list[Array](), list[Array]()  # by node and outcome
        for place, after in enumerate(afters):
            landed, goes_on = after.landing(bins[place].posts).next, bool(tree.following(place // modes))
            targets += list(
                nodes_at(place // modes + 1, after.modes, landed) if goes_on else np.empty((len(landed), 0), int)
            )
            weights += [(after.chances * after.discounts)[: len(targets[-1])]] * len(landed)
        nodes, entered = len(targets), nodes_at(0, starts.modes, starts.rows)
        sources = np.repeat(np.arange(nodes), [*map(len, targets)])
        self._moves = coo_array((np.concatenate(weights), (sources, np.concatenate(targets))), (nodes, nodes)).tocsr()
        arriving = np.zeros((nodes, self._size + 1))
        np.add.at(arriving, entered, np.column_stack([starts.rows, np.ones(len(entered))]) / len(entered))
        self._masses = spsolve((eye_array(nodes) - self._moves.T).tocsc(), arriving[:, -1])
        self._assemble(afters, targets, weights, arriving[:, :-1].ravel())

    def _assemble(self, afters: list[After], targets: list[Array], weights: list[Array], arriving: Array) -> None:
        size, parts, first, count = self._size, list[tuple[Array, ...]](), 0, 0
        blocks, flows, firsts = list[tuple[Array, ...]](), list[tuple[Array, ...]](), list[int]()
        self._reached = np.flatnonzero(self._masses > 1e-12 * LEAST_MASS)
        self._ties = list[int]()
        for k in self._reached:
            node = node_of(self._stages[self._places[k]].before, afters[self._places[k]], self._typical[k])
            row, column = np.nonzero(node.rows)
            least = np.where(np.arange(len(node.rows)) < node.balances, 0, -np.inf)
            mass, width, led_to = self._masses[k], len(node.cost), np.unique(targets[k])
            blocks.append((count + row, first + column, node.rows[row, column]))
            if len(led_to):
                flow = np.tensordot((targets[k] == led_to[:, None]) * mass * weights[k], node.landed, 1)
                target, state, source = np.nonzero(flow)
                flows.append((led_to[target] * size + state, first + source, flow[target, state, source]))
            parts.append((mass * node.cost, mass * node.late_cost, node.low, node.high, node.sizes, least))
            firsts.append(first)
            self._ties.append(count)
            first, count = first + width, count + len(node.rows)
        self._cost, self._late_cost, low, high, self._sizes, least = map(np.concatenate, zip(*parts, strict=True))
        self._firsts, self._flows = np.array(firsts), _matrix(flows, (len(arriving), first))
        self._links, states = (
            (each[:, None] + np.arange(size)).ravel() for each in (self._reached * size, self._firsts)
        )
        own = _matrix([(self._links, states, self._masses[self._reached].repeat(size))], self._flows.shape)
        matrix = vstack([_matrix(blocks, (count, first)), (own - self._flows)[self._links]]) @ diags_array(self._sizes)
        moving = np.ones(first)
        moving[np.append(self._firsts[1:], first) - 1] = 0
        self._norms = abs(matrix @ diags_array(moving)).max(axis=1).toarray().ravel()
        self._norms[self._norms == 0] = 1
        scaled = (diags_array(1 / self._norms) @ matrix).tocsr().tocoo()
        least, most = (np.append(each, arriving[self._links]) / self._norms for each in (least, np.zeros(count)))
        cost, entries = self._cost * self._sizes / self._unit, Sparse(scaled.row, scaled.col, scaled.data)
        self._program = cost, low / self._sizes, high / self._sizes, entries, least, most

    def lessons(self, is_unwanted: Callable[[], bool]) -> list[Lesson]:
        """None at all where HiGHS finds no best plan, or is told to stop."""
        if not (
            found := self._program and solved_once(self._program, SIMPLEX if self._is_first else INTERIOR, is_unwanted)
        ):
            return []
        columns, duals = found[0] * self._sizes, found[1] * self._unit / self._norms
        reached, nodes, masses = self._reached, len(self._masses), self._masses[self._reached]
        prices = np.zeros((nodes, self._size))
        prices[reached] = duals[-len(self._links) :].reshape(len(reached), -1)
        states, ahead = columns[self._firsts[:, None] + np.arange(self._size)], prices.ravel() @ self._flows
        whole, late = (
            np.add.reduceat((c + ahead) * columns, self._firsts) / masses for c in (self._cost, self._late_cost)
        )
        at_zero = np.zeros(nodes)
        at_zero[reached] = whole - (prices[reached] * states).sum(axis=1)
        at_zero = spsolve((eye_array(nodes) - self._moves).tocsc(), at_zero)
        late += (self._moves @ at_zero)[reached]
        lessons = []
        for j in np.flatnonzero(masses > LEAST_MASS):
            k, stage = reached[j], self._stages[self._places[reached[j]]]
            span = np.arange(len(stage.before.post))[None]
            posts, slopes = columns[self._firsts[j] + len(stage.before.sizes) + span], -duals[self._ties[j] + span]
            cuts, planes = through(posts, late[j, None], slopes / masses[j]), np.append(prices[k], at_zero[k])[None]
            samples = np.hstack([states[j, None], posts, cuts[:, :-1]])[: self._is_first]
            lessons.append(Lesson(stage.step, stage.mode, posts, cuts, planes=planes, samples=samples))
        return lessons


def _matrix(entries: list[tuple[Array, ...]], shape: tuple[int, ...]) -> csr_array:
    rows, columns, values = map(np.concatenate, zip((np.empty(0, int),) * 3, *entries, strict=True))
    return coo_array((values.astype(float), (rows, columns)), shape).tocsr()
