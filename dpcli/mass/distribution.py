"""The mass at each node, in the long run or by step, and the means and quantiles of expressions under it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dpcli.expr.graph import Node, evaluate
from dpcli.expr.operations import CONDITIONS, Array
from dpcli.expr.parse import shown
from dpcli.mass.chain import PolicyChain
from dpcli.mass.long_run import long_run
from dpcli.model.numpy_step import named
from dpcli.records import record
from dpcli.spec.errors import BadInput
from dpcli.spec.points import parse_expression

MOST_NUMBERS = 200_000_000


@record
class Distribution:
    """Means and quantiles are of the mass that no stop has ended."""

    chain: PolicyChain
    rows: Array
    """The mass at each node, a row a step. The long run without a period has one."""
    by_step: bool
    starts: tuple[Array, Array] | None = None
    """The states and the weights of the first step, which need not lie on nodes."""

    @property
    def mass(self) -> Array:
        """In the shape of the grid, after an axis for the step if there are several."""
        return self.rows.reshape((len(self.rows),) * self.by_step + self.chain.grid.shape)

    @property
    def axes(self) -> dict[str, Array]:
        """The nodes of each state."""
        return {axis.state.name: axis.nodes for axis in self.chain.grid.axes}

    def mean(self, expression: str) -> Any:
        """A float in the long run, and otherwise an array by step. The expression may use states, actions and `let`."""
        return self._of_each_step(expression, lambda values, shares, _: float(values @ shares))

    def quantile(self, expression: str, q: float) -> Any:
        """The value below which the share `q` of the mass lies, as `mean` gives it."""
        if not (isinstance(q, int | float) and 0 <= q <= 1):
            raise BadInput(f"a quantile lies in [0, 1], not {shown(q)}")

        def at_share(values: Array, shares: Array, continuous: bool) -> float:
            levels, which = np.unique(values, return_inverse=True)
            own = np.bincount(which, shares)
            if continuous:  # a node stands for the mass on both its sides
                return float(np.interp(q, own.cumsum() - own / 2, levels))
            return float(levels[min(int(np.searchsorted(own.cumsum(), q - 1e-12)), len(levels) - 1)])

        return self._of_each_step(expression, at_share)

    def columns(self, expressions: Sequence[str], row: int) -> tuple[Array, Array, list[Array]]:
        """At one step: the states that hold mass, that mass, and the expressions there."""
        return self._at(list(map(self._parsed, expressions)), row)

    def _parsed(self, expression: str) -> Node:
        return self.chain.model.timed(
            parse_expression(self.chain.model.problem, expression, shown(expression), of_actions=True)
        )

    def _at(self, graphs: Sequence[Node], row: int) -> tuple[Array, Array, list[Array]]:
        chain, problem, nodes = self.chain, self.chain.model.problem, None
        if self.starts and not row:
            states, mass = self.starts
        else:
            nodes = np.flatnonzero(self.rows[row])
            states, mass = chain.grid.states(nodes), self.rows[row, nodes]
        step = row if problem.horizon else row % (problem.period or 1)
        actions = None
        if any(graph.uses(problem.action_names) for graph in graphs) and len(mass):
            which, actions, chances = chain.choices(states, step, nodes)
            states, mass = states[:, which], mass[which] * chances
        return states, mass, evaluate(graphs, named(chain.model, states, actions, step)) if len(mass) else []

    def _of_each_step(self, expression: str, measure: Callable[[Array, Array, bool], float]) -> Any:
        graph, found = self._parsed(expression), np.full(len(self.rows), np.nan)
        continuous = graph.uses(self.chain.model.problem.names_of("continuous")) and graph.op not in CONDITIONS
        for row in range(len(found)):
            _, mass, values = self._at([graph], row)
            if len(mass):
                found[row] = measure(values[0], mass / mass.sum(), continuous)
        return found if self.by_step else float(found[0])


def distribution_from(chain: PolicyChain, starts: Array, weights: ArrayLike | None, steps: int | None) -> Distribution:
    """`starts` are columns. With none, the mass begins evenly at the feasible nodes."""
    problem, grid = chain.model.problem, chain.grid
    if not starts.shape[1]:
        starts = grid.states(np.arange(grid.size))
        starts = starts[:, np.isfinite(chain.solution.values(starts))]
    elif not np.isfinite(chain.solution.values(starts) if chain.solution.can_be_infeasible else 0).all():
        raise BadInput("a start is infeasible, so the policy takes it nowhere")
    shares, (nodes, corner_weights) = _shares(weights, starts.shape[1]), chain.corners(starts)
    first = np.bincount(nodes.ravel(), (corner_weights * shares).ravel(), grid.size)
    if steps is None and not problem.horizon:
        rows = long_run(chain, first)
        if rows.sum() < 1e-3:
            raise BadInput("in the long run a stop has ended every path; give a number of steps")
        rows = np.where(rows > 1e-18, rows, 0) * (len(rows) if problem.stops else len(rows) / rows.sum())
        return Distribution(chain, rows, bool(problem.period))
    most = min(problem.horizon or MOST_NUMBERS, MOST_NUMBERS // grid.size)
    count = problem.horizon if steps is None else steps
    if not (isinstance(count, int | np.integer) and 0 <= count <= most):
        raise BadInput(f"steps is a whole number from 0 to {most:,}, not {shown(count)}")
    rows = np.zeros((count + 1, grid.size))
    rows[0] = first
    for row in range(count):
        step, held = row if problem.horizon else row % (problem.period or 1), np.flatnonzero(rows[row])
        rows[row + 1] = (
            chain.moved(grid.states(held), rows[row, held], step, held) if row else chain.moved(starts, shares, 0)
        )
    return Distribution(chain, rows, True, (starts, shares))


def _shares(weights: ArrayLike | None, count: int) -> Array:
    try:
        given = np.ones(count) if weights is None else np.array(weights, float).reshape(count)
    except (TypeError, ValueError):
        given = np.zeros(1)
    if not ((given >= 0).all() and 0 < given.sum() < np.inf):
        raise BadInput(f"the weights are {count} numbers, one a start, none below 0 and not all 0")
    return given / given.sum()
