"""Post-decision states: expectations that many actions share, taken once a sweep instead of once an action.

Suppose that some noises move one state only, and that its next value F(y, w) and their distribution depend on the
state and the action through a single quantity y: the stock after ordering, say, or a Markov chain's present value.
Then W(.., y, ..) = E V(.., F(y, w), ..) is a matrix applied along one axis of V, and the backup reads W at y with no
sum over those noises. Each such state has its own matrix, so independent noises cost their sum, not their product.
Terms of the cost that depend on y and w alone are averaged into W too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from dpcli.bellman.quadrature import Outcomes, exact, finely
from dpcli.expr.graph import ONE, ZERO, Node, apply, evaluate, fold, ordered, variable
from dpcli.expr.interval import bounds, is_integer
from dpcli.expr.linear import inputs, slope, summed, terms
from dpcli.expr.operations import JUMPS, Array
from dpcli.grid.grid import Axis, Grid
from dpcli.model.edges import edge_margin, inside
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.sampling import is_discrete
from dpcli.model.step import Model, Motion
from dpcli.spec.problem import OUTCOME, Noise, Points, State

QUANTITY = "#post_decision"
SMOOTH_OUTCOMES, ROUGH_OUTCOMES = 96, 768
"""The second is for a value that jumps, since the cost does."""
MOST_ENTRIES = 2e7
BAND_ROWS = 48


@dataclass(frozen=True, eq=False)
class PostDecision:
    """`moved`, `cost` and `outcomes` are graphs over QUANTITY, which stands for `quantity`."""

    model: Model
    position: int
    quantity: Node
    moved: Node
    cost: Node
    outcomes: tuple[Outcomes, ...]

    @property
    def state(self) -> State:
        return self.model.problem.states[self.position]

    @property
    def timeless(self) -> bool:
        parts = [self.moved, self.cost, *(node for each in self.outcomes for node in (each.value, each.probability))]
        return not any("step" in node.names for node in parts)

    def axis(self, grid: Grid) -> Axis:
        """The values of y that W is held at: every one that a node can reach."""
        own = grid.axes[self.position]
        if self.quantity is variable(self.state.name):
            return own
        low, high = _reach(self.model, self.quantity, grid)
        if not own.points:
            return Axis(State(QUANTITY, "integer", round(low), round(high), ("clip", "clip")))
        first, last = (math.floor((end - self.state.low) / own.width + pad) for end, pad in ((low, -1), (high, 2)))
        ends = self.state.low + first * own.width, self.state.low + last * own.width
        cells = min(max(last - first, own.cells), 3 * own.cells)
        return Axis(State(QUANTITY, "continuous", *ends, ("clip", "clip")), Points(cells + 1))

    @property
    def outcome_count(self) -> int:
        return math.prod(each.count for each in self.outcomes)

    def band_width(self, grid: Grid) -> int:
        """About how many entries of V an entry of W is made from."""
        return min(grid.shape[self.position], BAND_ROWS + self.outcome_count)

    def landings(self, axis: Axis, step: int) -> tuple[Array, ...]:
        """By y and outcome: the next value, its probability, whether it binds, the cost and the edge's margin."""
        values: dict[str, Any] = {QUANTITY: axis.nodes[:, None], "step": step, SLACK.data: DOUBLE_SLACK}
        digits = np.indices([each.count for each in self.outcomes]).reshape(len(self.outcomes), 1, -1)
        chance, binds = np.ones(1), np.ones(1)
        for each, digit in zip(self.outcomes, digits, strict=True):
            values[each.name], own, binding = evaluate(
                [each.value, each.probability, each.binding], values | {OUTCOME: digit}
            )
            chance, binds = chance * own, binds * binding
        following, cost, margin = evaluate(
            [inside(self.state, self.moved), self.cost, edge_margin(self.state, self.moved)], values
        )
        return following, chance, binds > 0, cost, margin


def _reach(model: Model, quantity: Node, grid: Grid) -> tuple[float, float]:
    """The range of a quantity that is a straight line in each action, over the nodes and the actions' bounds."""
    problem = model.problem
    actions = {
        name: ends
        for name, ends in zip(problem.action_names, model.action_bounds, strict=True)
        if name in quantity.names
    }
    used = quantity.names.union(*(end.names for ends in actions.values() for end in ends))
    spans = {axis.state.name: axis.nodes for axis in grid.axes} | {
        "step": np.arange(problem.horizon or problem.period or 1)
    }
    spans = {name: nodes for name, nodes in spans.items() if name in used}
    if math.prod(map(len, spans.values())) > MOST_ENTRIES:
        return math.nan, math.nan
    values = dict(zip(spans, np.ix_(*spans.values()), strict=True))
    extremes = []
    for corner in product(*actions.values()):
        found = evaluate([quantity], values | dict(zip(actions, evaluate(corner, values), strict=True)))[0]
        extremes += [found.min(), found.max()]
    return float(np.min(extremes)), float(np.max(extremes))


def _regrouped(roots: Sequence[Node], names: Sequence[str]) -> list[Node]:
    """Each sum that uses the noises `names`, with all its other terms gathered into one, always in the same order."""

    def visit(node: Node, args: list[Node]) -> Node:
        if not node.uses(names) or not args:
            return node
        node = apply(node.op, *args, data=node.data)
        if node.op not in ("add", "sub"):
            return node
        parts = terms(node)
        free = sorted((p for p in parts if p is not ONE and not p.uses(names)), key=lambda part: sorted(part.names))
        sign = math.copysign(1, parts[free[0]]) if free else 1
        gathered = summed({part: sign * parts[part] for part in free})
        return gathered * sign + summed({part: weight for part, weight in parts.items() if part not in free})

    return fold(roots, visit)


def _try_axis(
    model: Model, motion: Motion, position: int, grid: Grid, noises: Sequence[Noise]
) -> tuple[PostDecision, Node] | None:
    """The post-decision axis for one state and what is left of the cost, if its noises can be taken out."""
    problem, state = model.problem, model.problem.states[position]
    own = [noise for noise in model.noises if noise.name in motion.moved[position].names]
    names = [noise.name for noise in own]
    others = [*motion.moved[:position], *motion.moved[position + 1 :], model.action_margin]
    tested = [model.stopped, model.stop_cost, model.state_margin, model.final_margin]
    jumps = state.kind == "continuous" and any(node.op in JUMPS for node in ordered([model.terminal]))
    tested += [model.terminal] * (jumps or bounds([model.terminal], model.ranges)[0][1] == math.inf)
    if not own or any(n not in noises for n in own) or any(node.uses(names) for node in others):
        return None
    if any(state.name in node.names for node in tested) or (state.kind == "continuous" and state.wraps):
        return None

    cost = terms(motion.cost)
    noisy = summed({part: weight for part, weight in cost.items() if part.uses(names)})
    if noisy is not ZERO and (model.stopped is not ZERO or not motion.discount.is_constant or not motion.discount.data):
        return None
    rough = len(own) == 1 and any(node.op in JUMPS and node.uses([state.name]) for node in ordered([motion.cost]))
    uses, count = [motion.moved[position], noisy], ROUGH_OUTCOMES if rough else SMOOTH_OUTCOMES
    lists = [
        exact(model, noise) if is_discrete(noise) else finely(noise, uses, count, model.rigour.outcomes)
        for noise in own
    ]
    graphs = _regrouped(uses, names)
    graphs += [node for each in lists for node in (each.value, each.probability, each.binding)]
    found = {part for part in inputs(graphs, [*names, OUTCOME]) if part.names - {"step", SLACK.data}}
    if all(part.names <= {state.name, "step"} for part in found):
        found = {variable(state.name)}
    quantity = found.pop()
    if found or quantity.uses(model.noise_names):
        return None
    if quantity is not variable(state.name):
        whole = problem.names_of("integer")
        points = grid.axes[position].points
        fits = points.spacing == "uniform" if points else state.kind == "integer" and is_integer(quantity, whole)
        straight = all(slope(quantity, name) is not None for name in problem.action_names)
        if not (fits and straight and abs(np.subtract(*_reach(model, quantity, grid))) < 4 * (state.high - state.low)):
            return None

    graphs = fold(
        graphs, lambda n, args: variable(QUANTITY) if n is quantity else apply(n.op, *args, data=n.data) if args else n
    )
    outcomes = tuple(Outcomes(each.name, each.count, *graphs[2 + 3 * k : 5 + 3 * k]) for k, each in enumerate(lists))
    shared = PostDecision(model, position, quantity, graphs[0], graphs[1], outcomes)
    axis, steps = shared.axis(grid), 1 if shared.timeless else problem.horizon or problem.period or 1
    if axis.count * shared.outcome_count * steps > MOST_ENTRIES:
        return None
    for step in range(steps):
        following, chance, binds, charge, margin = shared.landings(axis, step)
        sound = (
            np.isfinite(following + charge).all() and (abs(chance.sum(axis=1) - 1) < 1e-3).all() and chance.min() >= 0
        )
        if not sound or (binds & (margin > DOUBLE_SLACK)).any():
            return None  # the general backup knows how to forbid or report these
    return shared, summed({part: weight for part, weight in cost.items() if not part.uses(names)})


def post_decision_states(
    model: Model, grid: Grid, noises: Sequence[Noise], continuous: bool
) -> tuple[Motion, tuple[PostDecision, ...]]:
    """The motion with those of `noises` taken out that can be. `continuous` allows axes that need interpolating."""
    motion, axes = model.motion, list[PostDecision]()
    for position, state in enumerate(model.problem.states):
        found = _try_axis(model, motion, position, grid, noises) if continuous or state.kind != "continuous" else None
        if found:
            moved, following = list(motion.moved), list(motion.next)
            moved[position] = following[position] = found[0].quantity
            margin = model.landing_margin(moved, motion.arrives, [axis.position for axis in (*axes, found[0])])
            motion = replace(
                motion, moved=tuple(moved), next=tuple(following), cost=found[1], landing_margin=margin, overstep=ZERO
            )
            axes.append(found[0])
    return motion, tuple(axes)
