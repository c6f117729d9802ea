"""Post-decision states: expectations that many actions share, taken once a sweep instead of once an action.

Suppose that a noise w reaches the next state, the cost and the discount only together with a few quantities y, as many
as the states that it moves: the stock after ordering, say, or a Markov chain's present value. Then

    W(.., y, ..) = E[ c(y, w) + d(y, w) V(.., F(y, w), ..) ]

is a table of the size of V, and the backup reads W at y with no sum over w. What is left of the step has one noise
fewer, and may allow the same again. Noises that are taken out in this way cost their sum, not their product.
`elimination` finds these stages in the expression graph, and `averager` computes their tables.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from dpcli.bellman.quadrature import Outcomes, extreme_draws
from dpcli.expr.graph import Node, evaluate, substitute, variable
from dpcli.expr.interval import bounds
from dpcli.expr.linear import inputs, slope
from dpcli.expr.operations import Array
from dpcli.grid.grid import Axis, Grid
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.sampling import as_listed, continuous_value, is_discrete
from dpcli.model.step import Model
from dpcli.records import unique_record
from dpcli.spec.problem import OUTCOME, Points, State

SMOOTH_OUTCOMES, ROUGH_OUTCOMES, FEW_OUTCOMES = 96, 768, 32
"""The second is for a value that jumps, since the cost does, and the third for a large table."""
MOST_ENTRIES = 2e7
BAND_ROWS = 48


def slot(position: int) -> str:
    """The variable that stands for the quantity which takes the place of this state."""
    return f"#post-decision {position}"


@unique_record
class PostDecision:
    """One stage. `moved`, `cost`, `factor` and `outcomes` are graphs over the `slot` of each of its `positions`, which
    stands for that one of the `quantities`."""

    model: Model
    positions: tuple[int, ...]
    quantities: tuple[Node, ...]
    moved: tuple[Node, ...]
    """Where it reads the table of the stage before, or V."""
    cost: Node
    factor: Node
    """Its part of the discount."""
    margin: Node
    """Of the forbidding edges that it may cross."""
    outcomes: tuple[Outcomes, ...]
    cost_weight: float = 1.0
    """What reads its table discounts all of it, which its own cost must undo."""
    is_matrix: bool = False
    """Whether it is a matrix along one axis that is worth keeping."""
    actions: tuple[int, ...] = ()
    """The positions of those that it chooses before its outcomes are known; see `staged_search`."""

    @property
    def names(self) -> list[str]:
        """Of the variables that it takes out."""
        return [*(self.model.problem.action_names[k] for k in self.actions), *(each.name for each in self.outcomes)]

    @property
    def known_states(self) -> dict[str, int]:
        """The states that are their own quantities, with their positions."""
        pairs = zip(self.states, self.positions, self.quantities, strict=True)
        return {state.name: k for state, k, quantity in pairs if quantity is variable(state.name)}

    @property
    def states(self) -> list[State]:
        return [self.model.problem.states[position] for position in self.positions]

    @cached_property
    def alike(self) -> Array:
        """For each step, the first at which the stage is the same. A season or a tariff has few different ones."""
        problem, drawn = self.model.problem, [node for each in self.outcomes for node in (each.value, each.probability)]
        graphs, steps = (
            [*self.moved, self.cost, self.factor, self.margin, *drawn],
            problem.horizon or problem.period or 1,
        )
        others = {name for graph in graphs for name in graph.names} - {"step"}
        if not (timed := list(inputs(graphs, others))):
            return np.zeros(steps, int)
        seen, found = dict[bytes, int](), np.stack(evaluate(timed, {"step": np.arange(steps)}), axis=1)
        return np.array([seen.setdefault(row.tobytes(), step) for step, row in enumerate(found)])

    @property
    def can_fail(self) -> bool:
        return not (self.is_matrix or self.margin.is_constant)

    @property
    def outcome_count(self) -> int:
        return math.prod(each.count for each in self.outcomes)

    def band_width(self, grid: Grid) -> int:
        """About how many entries of V an entry of W is made from."""
        return (
            min(grid.shape[self.positions[0]], BAND_ROWS + self.outcome_count)
            if self.is_matrix
            else 30 * self.outcome_count
        )

    def describe(self) -> str:
        taken_out = ", ".join(name.lstrip("#") for name in self.names)
        return f"{taken_out} along {', '.join(state.name for state in self.states)}"

    def after(self, source: Grid, grid: Grid) -> Grid:
        """The grid of W, given that of the table that it reads and that of the states."""
        axes = list(source.axes)
        for position, quantity in zip(self.positions, self.quantities, strict=True):
            axes[position] = axis_of(self.model, quantity, grid, position)
        return Grid(tuple(axes))

    def landings(self, axis: Axis, step: int) -> tuple[Array, ...]:
        """For a stage along one axis, by y and outcome: the next value, its probability, whether it binds, the cost
        and the edge's margin."""
        values: dict[str, Any] = {slot(self.positions[0]): axis.nodes[:, None], "step": step, SLACK.data: DOUBLE_SLACK}
        digits = np.indices([each.count for each in self.outcomes]).reshape(len(self.outcomes), 1, -1)
        chance, binds = np.ones(1), np.ones(1)
        for each, digit in zip(self.outcomes, digits, strict=True):
            graphs = [each.value, each.probability, each.binding]
            values[each.name], own, binding = evaluate(graphs, values | {OUTCOME: digit})
            chance, binds = chance * own, binds * binding
        following, cost, margin = evaluate([self.moved[0], self.cost, self.margin], values)
        return following, chance, binds > 0, cost, margin


def grids_after(stages: Sequence[PostDecision], grid: Grid) -> list[Grid]:
    """That of the states, and then that of each stage."""
    return list(accumulate(stages, lambda source, stage: stage.after(source, grid), initial=grid))


def axis_of(model: Model, quantity: Node, grid: Grid, position: int) -> Axis:
    """The values of a quantity that W is held at: every one that a node can reach, spaced as its state's are."""
    own = grid.axes[position]
    if quantity is variable(own.state.name):
        return own
    low, high = reach(model, quantity, not own.points)
    if not own.points:
        return Axis(State(slot(position), "integer", round(low), round(high), ("clip", "clip")))
    points, ends, cells, state = own.points, (low, high), own.cells, own.state
    if points.spacing == "log":  # the quantity may reach 0, where a sinh axis is even
        points = replace(points, spacing="sinh", centre=0, spread=state.low)
    if points.spacing == "sinh":
        lengths = np.diff(points.unfolded(np.array([ends, (state.low, state.high)])))[:, 0]
        cells = round(own.cells * lengths[0] / lengths[1])
    elif points.spacing == "uniform":
        first, last = (math.floor((end - state.low) / own.width + pad) for end, pad in ((low, -1), (high, 2)))
        ends, cells = (state.low + first * own.width, state.low + last * own.width), last - first
    else:
        points = _following_nodes(own, low, high)
        cells = points.count - 1
    points = replace(points, count=_count_beside(own, cells))
    return Axis(State(slot(position), "continuous", *ends, ("clip", "clip")), points)


def _count_beside(own: Axis, cells: int) -> int:
    return min(max(cells, own.cells), 3 * own.cells) + 1


def _following_nodes(own: Axis, low: float, high: float) -> Points:
    """As close as the nodes of `own` where it has any, and even beyond them."""
    below, above = (max(gap, 0) / own.width + 1 for gap in (own.state.low - low, high - own.state.high))
    known = np.r_[own.state.low - below * own.width, own.nodes, own.state.high + above * own.width]
    ranks = np.r_[-below, np.arange(own.count), own.cells + above]
    first, last = (float(np.interp(end, known, ranks)) for end in (low, high))
    count = _count_beside(own, round(last - first))
    return Points(count, "values", values=np.interp(np.linspace(first, last, count), ranks, known))


@lru_cache(maxsize=64)
def reach(model: Model, quantity: Node, whole: bool) -> tuple[float, float]:
    """The range of a quantity, over the states, the actions' bounds and the binding outcomes of the noises that are
    left. It is exact if the quantity is monotone in each, and for a `whole` one it is never too narrow."""
    problem, spans = model.problem, dict[str, Any]()
    straight = all(slope(quantity, name) is not None for name in problem.action_names)
    if whole and (not straight or quantity.uses(model.noise_names)):
        listed = (as_listed(model, noise) for noise in model.noises if is_discrete(noise))
        drawn = {n.name: bounds([n.parameters["value"]], model.ranges | {OUTCOME: (0, n.count - 1)})[0] for n in listed}
        return bounds([quantity], model.ranges | drawn)[0]
    actions = dict(zip(problem.action_names, model.action_bounds, strict=True))
    chosen = {name: low + (high - low) * variable(name) for name, (low, high) in actions.items()}
    for noise in (noise for noise in model.noises if noise.name in quantity.names):
        if is_discrete(noise):
            listed_noise = as_listed(model, noise)
            value, spans[noise.name] = listed_noise.parameters["value"], np.arange(listed_noise.count)
            quantity = substitute([quantity], {noise.name: substitute([value], {OUTCOME: variable(noise.name)})[0]})[0]
        else:
            spans[noise.name] = np.array(extreme_draws(noise))
            quantity = substitute([quantity], {noise.name: continuous_value(noise, variable(noise.name))})[0]
    quantity = substitute([quantity], chosen)[0]
    spans |= dict.fromkeys(actions, np.linspace(0, 1, 2 if straight else 5))
    spans["step"] = np.arange(problem.horizon or problem.period or 1)
    for state in problem.states:
        spans[state.name] = np.linspace(state.low, state.high, 9) if state.kind == "continuous" else Axis(state).nodes
    spans = {name: nodes for name, nodes in spans.items() if name in quantity.names}
    if math.prod(map(len, spans.values())) > MOST_ENTRIES:
        return math.nan, math.nan
    found = evaluate([quantity], dict(zip(spans, np.ix_(*spans.values()), strict=True)) | {SLACK.data: DOUBLE_SLACK})[0]
    return float(found.min()), float(found.max())
