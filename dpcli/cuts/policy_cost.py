"""What the policy of some cuts really costs, on the problem's own expressions.

For any function U of the state, the cost from a start is the mean over paths of

    U(start) + sum over steps of discount^t (E[cost + discount U(next state)] - U(state)).

With the planes under the value as U, the terms are small and need no linear program. Under a measure of risk, that
takes the place of E, and half of the paths are drawn by the weights that it gives the outcomes. Rare outcomes are drawn
more often than they occur, and their paths count for that much less.
"""

from collections.abc import Mapping

import numpy as np

from dpcli.cuts.convexity import chains, mode_values
from dpcli.cuts.outcomes import drawn_noises, outcomes, pick_from, tilted, value_of
from dpcli.cuts.planes import Planes
from dpcli.cuts.tree import Points, Stage, Tree, by_mode, split_states
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.diagnosis import NotANumber
from dpcli.model.numpy_step import FIXED
from dpcli.model.step import Model
from dpcli.records import record

THINNED_BELOW = 0.25
"""With no horizon, a path whose discount falls below this keeps it, and ends by chance instead."""
RARE_DRAWS = 0.25
"""About so many draws of a path take all outcomes as equally likely."""
AT_ONCE = 1 << 17
"""Paths times outcomes."""


@record
class PathCosts:
    """Each by start and path."""

    mean: Array
    measured: Array
    """By the problem's measure."""
    shift: Array
    """What that gains from fresh draws of the noise, over the sample that the cuts were made for."""
    size: Array
    """The sum of the steps' costs without their signs."""
    is_lost: Array
    """Whether it met a state with no feasible action."""

    def joined(self, other: "PathCosts") -> "PathCosts":
        return PathCosts(*(np.hstack(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


def noise_values(model: Model, given: Mapping[str, Array | float]) -> dict[str, Array]:
    """`given` holds the picks of some outcomes."""
    values = evaluate([value_of(model, noise) for noise in model.noises], given)
    return dict(zip(model.noise_names, values, strict=True))


class Paths:
    """`count` from each column of `starts`, on their way. Under a measure of risk, the odd ones follow its weights."""

    def __init__(self, model: Model, starts: Array, count: int, generator: np.random.Generator) -> None:
        problem, total = model.problem, count * starts.shape[1]
        self._at, self._count, self._generator = split_states(problem, starts.repeat(count, axis=1)), count, generator
        self._sums, self._is_lost, self.taken = np.zeros((4, total)), np.zeros(total, bool), 0
        (self._weights, self._odds), self._ahead = np.ones((2, total)), np.zeros(total)
        self._ends = THINNED_BELOW * (1 - generator.random(total)) * (not problem.horizon)
        if not model.noises and not problem.horizon:
            self._ends[:] = 1e-3 * problem.options.accuracy  # one path cannot be thinned
        self._least, self._horizon = THINNED_BELOW if model.noises and not problem.horizon else 0, problem.horizon

    def go_on(self) -> bool:
        return self.taken != self._horizon and bool((self._weights > self._ends).any())

    def advance(self, tree: Tree, steps: range, beyond: list[Planes], precision: float, guided: bool) -> "Paths":
        """Until they end, or come to a step that is not among these. `beyond` has the planes of that step."""
        at, weights, odds = self._at, self._weights, self._odds
        while self.go_on() and (step := self.taken % len(tree.stages)) in steps:
            live = np.flatnonzero(weights > self._ends)
            ahead = [stage.planes for stage in tree.stages[step + 1]] if step + 1 in steps else beyond
            for mode, own in by_mode(at.modes[live]):
                stage, paths = tree.stages[step][mode], live[own]
                for some in np.array_split(
                    paths, min(len(paths), 1 + len(paths) * len(stage.after.chances) // AT_ONCE)
                ):
                    states, copies = (
                        (at.rows[some], slice(None))
                        if self.taken
                        else np.unique(at.rows[some], axis=0, return_inverse=True)
                    )
                    solved = stage.learn(states, precision, planes=False, guided=guided)
                    self._is_lost[some] |= solved.distances[copies] > 0
                    terms, then, heights, (discounts, ratios) = _step(
                        tree, stage, ahead, at.rows[some], solved.actions[copies], some % 2 == 1, self._generator
                    )
                    terms[:2] -= self._ahead[some]
                    self._sums[:, some] += np.maximum(weights[some], self._least) * odds[some] * terms
                    at.modes[some], at.rows[some], self._ahead[some] = then.modes, then.rows, heights
                    weights[some] *= discounts
                    odds[some] *= ratios
            self.taken += 1
        return self

    def costs(self) -> PathCosts:
        return PathCosts(*(part.reshape(-1, self._count) for part in (*self._sums, self._is_lost)))


def _step(
    tree: Tree,
    stage: Stage,
    ahead: list[Planes],
    states: Array,
    actions: Array,
    tilts: Array,
    generator: np.random.Generator,
) -> tuple[Array, Points, Array, Array]:
    """The step's share of each sum of `PathCosts`, and of one outcome: the next states, U there, and the discount
    with the odds that correct for how it was drawn."""
    model, problem, count = tree.model, tree.model.problem, len(states)
    step, mode, after = stage.step, stage.mode, stage.after
    given = {"step": np.full((1, 1), float(step))}
    given |= {s.name: np.full((1, 1), x) for s, x in zip(chains(problem), mode_values(problem)[mode], strict=True)}
    picks, chances, sampled = after.picks, after.chances, slice(len(after.chances))
    real = sampled
    if drawn_noises(model):
        fresh = outcomes(
            model, given | {"step": given["step"].repeat(count, axis=0)}, tree.samples, generator, fresh=True
        )
        picks = {
            name: np.hstack([np.broadcast_to(part, (count, part.shape[-1])) for part in (own, fresh.picks[name])])
            for name, own in picks.items()
        }
        chances, real = fresh.chances, slice(len(after.chances), None)
    given |= dict(zip(problem.names_of("continuous"), np.hstack([states, actions]).T[..., None], strict=True))
    given |= noise_values(model, given | picks)
    cost, discount, *following = evaluate([model.motion.cost, model.motion.discount, *model.motion.next], FIXED | given)
    landed = np.reshape(following, (len(following), -1))
    then, heights = split_states(problem, landed), np.empty(cost.size)
    if ahead:
        for each, own in by_mode(then.modes):
            heights[own] = ahead[each].highest(then.rows[own])[0]
    else:
        heights[:] = evaluate(
            [model.terminal], dict(zip(problem.state_names, landed, strict=True)) | {"step": step + 1}
        )[0]
    totals = cost + discount * heights.reshape(cost.shape)
    totals[:, real] = np.where(chances > 0, totals[:, real], 0)
    if not np.isfinite(totals).all():
        raise NotANumber(f"the cost or the next state is not a number at step {step}")
    weights = tilted(model, totals[:, real], chances)
    measured = (weights * totals[:, real]).sum(axis=1)
    shift = measured - (tilted(model, totals[:, sampled], after.chances) * totals[:, sampled]).sum(axis=1)
    paths = np.arange(count)
    due, even = np.where(tilts[:, None], weights, chances), (chances > 0) / (chances > 0).sum(axis=-1, keepdims=True)
    drawn = due + RARE_DRAWS / tree.counted_steps * (even - due)
    taken = pick_from(drawn, generator)
    ratios, taken = due[paths, taken] / drawn[paths, taken], taken + (real.start or 0)
    terms = np.array([(chances * totals[:, real]).sum(axis=1), measured, shift, np.abs(cost[paths, taken])])
    flat = paths * cost.shape[1] + taken
    return terms, Points(then.modes[flat], then.rows[flat]), heights[flat], np.array([discount[paths, taken], ratios])
