"""Variable elimination: finding the stages of `post_decision` in the expression graph of a step.

A noise can be taken out if all that it enters can be written in it and as many quantities as the states that it moves.
Stages are found from the end of the step backward, until no noise is left that allows one. The same then holds for
the actions, with a minimum in place of the mean.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpcli.bellman.expectation import MOST_ROWS
from dpcli.bellman.quadrature import Outcomes, exact, finely, nested
from dpcli.expr.graph import ONE, ZERO, Node, apply, combine, evaluate, fold, ordered, substitute, variable
from dpcli.expr.interval import bounds, is_integer
from dpcli.expr.linear import inputs, slope, summed, terms
from dpcli.expr.operations import JUMPS, Array
from dpcli.grid.grid import Grid
from dpcli.grid.post_decision import (
    FEW_OUTCOMES,
    MOST_ENTRIES,
    ROUGH_OUTCOMES,
    SMOOTH_OUTCOMES,
    PostDecision,
    reach,
    slot,
)
from dpcli.model.edges import edge_margin, inside
from dpcli.model.margins import DOUBLE_SLACK, SLACK, worst_of
from dpcli.model.sampling import is_discrete, is_gaussian
from dpcli.model.step import Model, Motion
from dpcli.spec.problem import OUTCOME, Noise

WIDEST, WIDEST_MATRIX = 8, 4
"""How many times its state's range a quantity may span."""
SMALL_TABLE = 20_000
READS_A_MATRIX, FEW_MATRICES = 100_000, 100
"""Making a stage's matrix takes as long as this many reads of a table, and compiling its kernel as that many
matrices."""


def eliminated(
    model: Model, grid: Grid, noises: Sequence[Noise], continuous: bool
) -> tuple[Motion, tuple[PostDecision, ...]]:
    """The motion with those of `noises` taken out that can be. `continuous` allows axes that need interpolating."""
    search = _Search(model, grid, continuous, model.motion)

    def moving(position: int) -> list[Noise]:
        own = [noise for noise in model.noises if noise.name in search.motion.moved[position].names]
        return own if all(noise in noises for noise in own) else []

    positions = range(len(model.problem.states))
    for position in positions:
        search.take_out(moving(position), only_matrix=True)
    while model.rigour.reads_expressions and any(
        map(search.take_out, [*([noise] for noise in reversed(noises)), *map(moving, positions)])
    ):
        pass
    return search.motion, tuple(search.stages)


def action_stages(
    model: Model, grid: Grid, motion: Motion, stages: Sequence[PostDecision], outcomes: Sequence[Outcomes]
) -> tuple[PostDecision, ...]:
    """For what `eliminated` has left, whose noises have these `outcomes`: stages that choose one action each, and a
    last one at the states for the other actions. Nothing, if no action can be taken out."""
    search, left = _Search(model, grid, True, motion, stages), list(range(len(model.problem.actions)))
    while len(left) > 1:
        # An action is chosen before any noise is known, so the first stage takes all that is left of it.
        if (taken := next((k for k in reversed(left) if search.take_out_action(k, outcomes)), None)) is None:
            break
        left, outcomes = [k for k in left if k != taken], ()
    found = search.stages[len(stages) :]
    return (*found, search.last_stage(left)) if found else ()


class _Search:
    def __init__(
        self, model: Model, grid: Grid, continuous: bool, motion: Motion, stages: Sequence[PostDecision] = ()
    ) -> None:
        self.model, self.grid, self.continuous = model, grid, continuous
        self.motion, self.stages = motion, list(stages)

    def take_out(self, noises: Sequence[Noise], only_matrix: bool = False) -> bool:
        """Add the stage that sums over these noises, if there is one."""
        stage = self._stage_of([noise.name for noise in noises], partial(self._outcomes, noises, only_matrix))
        if not stage:
            return False
        stage = replace(stage, is_matrix=self._is_matrix(stage))
        return (stage.is_matrix or (not only_matrix and self._is_sound(stage))) and self._add(stage)

    def take_out_action(self, position: int, outcomes: Sequence[Outcomes]) -> bool:
        """Add the stage that chooses this action and then sums over the `outcomes`, if there is one."""
        names = [self.model.problem.action_names[position], *(each.name for each in outcomes)]
        stage = self._stage_of(names, lambda *_: outcomes)
        if not stage or not all(
            end.names <= {*stage.known_states, "step"} for end in self.model.action_bounds[position]
        ):
            return False
        return self._add(replace(stage, actions=(position,)))

    def last_stage(self, actions: Sequence[int]) -> PostDecision:
        """All that is left of the step."""
        motion, states = self.motion, tuple(map(variable, self.model.problem.state_names))
        cost, discount, margin, *following = substitute(
            [motion.cost, motion.discount, worst_of([motion.landing_margin, self.model.action_margin]), *motion.next],
            {state.data: variable(slot(k)) for k, state in enumerate(states)},
        )
        positions = tuple(range(len(states)))
        return PostDecision(
            self.model, positions, states, tuple(following), cost, discount, margin, (), actions=tuple(actions)
        )

    def _parts(self, names: Sequence[str], using: bool) -> tuple[Node, Node]:
        """The terms of the cost and the factors of the discount that use these names, or the others."""
        costs = {part: weight for part, weight in terms(self.motion.cost).items() if part.uses(names) == using}
        factors = [part for part in _factors(self.motion.discount) if part.uses(names) == using]
        return summed(costs), combine("mul", factors, 1)

    def _stage_of(
        self, names: Sequence[str], outcomes_for: Callable[[Sequence[int], Node], Sequence[Outcomes]]
    ) -> PostDecision | None:
        """`outcomes_for` takes the states that these variables move, and their part of the cost."""
        model, motion = self.model, self.motion
        positions = [k for k, x in enumerate(motion.moved) if x.uses(names)]
        if not positions or model.action_margin.uses(names):
            return None
        (cost, factor), fixed = self._parts(names, True), model.discount.is_constant and model.discount.data
        if (cost is not ZERO and not fixed) or ((cost is not ZERO or factor is not ONE) and model.stopped is not ZERO):
            return None
        outcomes = outcomes_for(positions, cost)
        cost, factor, *graphs = _regrouped([cost, factor, *(motion.moved[k] for k in positions)], names)
        moved = dict(zip(positions, graphs, strict=True))
        drawn = [node for each in outcomes for node in (each.value, each.probability, each.binding)]
        quantities = self._quantities(moved, [cost, factor, *drawn], names)
        if not quantities or not all(self._fits(k, quantity) for k, quantity in quantities.items()):
            return None
        return self._stage(quantities, moved, cost, factor, outcomes)

    def _add(self, stage: PostDecision) -> bool:
        motion, quantities = self.motion, dict(zip(stage.positions, stage.quantities, strict=True))
        moved, following = ([quantities.get(k, x) for k, x in enumerate(each)] for each in (motion.moved, motion.next))
        cost, discount = self._parts(stage.names, False)
        self.stages.append(stage)
        self.motion = replace(
            motion,
            moved=tuple(moved),
            next=tuple(following),
            cost=cost,
            discount=discount,
            landing_margin=self.model.landing_margin(moved, motion.arrives, self._replaced),
            overstep=ZERO,
        )
        return True

    @property
    def _replaced(self) -> list[int]:
        return [position for stage in self.stages for position in stage.positions]

    def _outcomes(
        self, noises: Sequence[Noise], for_matrix: bool, positions: Sequence[int], cost: Node
    ) -> list[Outcomes]:
        model, moved = self.model, [self.model.problem.state_names[k] for k in positions]
        rough = len(noises) == 1 and any(node.op in JUMPS and node.uses(moved) for node in ordered([self.motion.cost]))
        count = ROUGH_OUTCOMES if rough else SMOOTH_OUTCOMES
        if not for_matrix and (self.grid.size > SMALL_TABLE or len(noises) > 1):
            count = FEW_OUTCOMES
        # An iteration to a fixed point needs the same rule in every sweep.
        may_stop_early = model.problem.horizon and len(noises) == 1 and not (rough or model.rigour.outcomes)
        if may_stop_early and not is_discrete(noises[0]) and is_gaussian(noises[0]):
            return [nested(noises[0], count)]
        uses = [*(self.motion.moved[k] for k in positions), cost]
        return [exact(model, n) if is_discrete(n) else finely(n, uses, count, model.rigour.outcomes) for n in noises]

    def _quantities(self, moved: Mapping[int, Node], others: Sequence[Node], names: Sequence[str]) -> dict[int, Node]:
        """For each axis of the stage, the quantity that takes its place; or nothing, if there are too many or too few.
        A state that the noises only depend on joins in, if it moves by itself."""
        problem, free = self.model.problem, [*names, OUTCOME]

        def needed(graphs: Sequence[Node]) -> list[Node]:
            found = inputs(graphs, free)
            return [node for node in ordered(graphs) if node in found and node.names - {"step", SLACK.data}]

        left, chosen = needed([*moved.values(), *others]), dict[int, Node]()
        for k, name in enumerate(problem.state_names):
            own = [node for node in left if node.names <= {name, "step"}]
            alone = len(moved) == 1 and k in moved and len(own) == len(left)
            if alone or (own and k not in moved and self.motion.moved[k].names <= {name, "step", SLACK.data}):
                chosen[k], left = variable(name), [node for node in left if node not in own]
        for k in sorted(set(moved) - set(chosen), key=lambda k: len(needed([moved[k]]))):
            options = [node for node in needed([moved[k]]) if node in left]
            if not options:
                return {}
            chosen[k] = max(options, key=lambda node: problem.state_names[k] in node.names)
            left.remove(chosen[k])
        return {} if left else dict(sorted(chosen.items()))

    def _fits(self, position: int, quantity: Node) -> bool:
        """Whether nothing needs the state itself after the step, and its axis suits the quantity."""
        model, axis = self.model, self.grid.axes[position]
        state, tested = axis.state, [model.stopped, model.stop_cost, model.state_margin, model.final_margin]
        jumps = state.kind == "continuous" and any(node.op in JUMPS for node in ordered([model.terminal]))
        tested += [model.terminal] * (jumps or bounds([model.terminal], model.ranges)[0][1] == math.inf)
        if any(state.name in node.names for node in tested) or (axis.points and (state.wraps or not self.continuous)):
            return False
        if quantity is variable(state.name):
            return True
        whole = [*model.problem.whole_names, *(n.name for n in model.noises if n.distribution == "poisson")]
        if not (axis.points or (state.kind == "integer" and is_integer(quantity, whole))):
            return False
        low, high = reach(model, quantity, not axis.points)
        return low <= high < low + WIDEST * (state.high - state.low) and (high > low or not axis.points)

    def _stage(
        self,
        quantities: Mapping[int, Node],
        moved: Mapping[int, Node],
        cost: Node,
        factor: Node,
        outcomes: Sequence[Outcomes],
    ) -> PostDecision:
        slots = {quantity: variable(slot(k)) for k, quantity in quantities.items()}

        def cut(graphs: Sequence[Node]) -> list[Node]:
            return fold(graphs, lambda n, args: slots.get(n) or (apply(n.op, *args, data=n.data) if args else n))

        def over_slots(each: Outcomes) -> Outcomes:
            value, probability, binding = cut([each.value, each.probability, each.binding])
            return replace(each, value=value, probability=probability, binding=binding)

        states, ends = self.model.problem.states, cut([moved.get(k, self.motion.moved[k]) for k in quantities])
        ruled = [(None if k in self._replaced else states[k], x) for k, x in zip(quantities, ends, strict=True)]
        return PostDecision(
            self.model,
            tuple(quantities),
            tuple(quantities.values()),
            tuple(inside(state, x) if state else x for state, x in ruled),
            cut([cost])[0],
            cut([factor])[0],
            worst_of(edge_margin(state, x) for state, x in ruled if state),
            tuple(map(over_slots, outcomes)),
            1 if cost is ZERO else 1 / self.model.discount.data,
        )

    def _is_matrix(self, stage: PostDecision) -> bool:
        model, problem, quantity, state = self.model, self.model.problem, stage.quantities[0], stage.states[0]
        if len(stage.positions) > 1 or stage.factor is not ONE or quantity.uses(model.noise_names):
            return False
        axis = stage.after(self.grid, self.grid).axes[stage.positions[0]]
        straight = all(slope(quantity, name) is not None for name in problem.action_names)
        narrow = quantity is variable(state.name) or np.ptp(reach(model, quantity, not axis.points)) < WIDEST_MATRIX * (
            state.high - state.low
        )
        steps = np.flatnonzero(stage.alike == np.arange(len(stage.alike))).tolist()
        # A matrix that changes with the step is dearer to make than a kernel is to run, but along a discrete axis
        # of a large table.
        repays = len(steps) <= FEW_MATRICES or self.grid.size * stage.outcome_count >= READS_A_MATRIX
        worthwhile = len(steps) == 1 or (repays and not axis.points)
        worthwhile = worthwhile if model.rigour.reads_expressions else straight and narrow
        if not worthwhile or axis.count * stage.outcome_count * len(steps) > MOST_ENTRIES:
            return False
        for step in steps:
            following, chance, binds, charge, margin = stage.landings(axis, step)
            if not _are_numbers(following + charge, chance) or (binds & (margin > DOUBLE_SLACK)).any():
                return False
        return True

    def _is_sound(self, stage: PostDecision) -> bool:
        """Whether it gives numbers all over its grid, as far as a sample shows. If not, the general backup knows how
        to forbid or report the step. With no actions there is nothing to share."""
        axes, samples = stage.after(self.grid, self.grid).axes, self.model.samples
        count = len(samples["step"])
        values: dict[str, Any] = {"step": samples["step"][:, None], SLACK.data: DOUBLE_SLACK}
        for k in stage.positions:
            shares = np.append([0, 1], np.arange(count - 2) * math.sqrt(k + 2.5) % 1)
            values[slot(k)] = axes[k].nodes[np.rint(shares * (axes[k].count - 1)).astype(int), None]
        noises = {}
        for each in stage.outcomes:
            drawn, chance = evaluate([each.value, each.probability], values | {OUTCOME: np.arange(each.count)})
            noises[each.name] = drawn if len(stage.outcomes) == 1 else drawn[:, [0, -1]]
            if not _are_numbers(drawn, chance):
                return False
        results = evaluate([*stage.moved, stage.cost, stage.factor], values | noises)
        return (
            bool(self.model.problem.actions)
            and stage.outcome_count <= MOST_ROWS / 100
            and bool(np.isfinite(results).all())
        )


def _are_numbers(results: Array, chance: Array) -> bool:
    return bool(np.isfinite(results).all() and (abs(chance.sum(axis=1) - 1) < 1e-3).all() and chance.min() >= 0)


def _factors(product: Node) -> list[Node]:
    return [part for arg in product.args for part in _factors(arg)] if product.op == "mul" else [product]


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
        rest = summed({part: weight for part, weight in parts.items() if part not in free})
        return gathered + rest if sign > 0 else rest - gathered

    return fold(roots, visit)
