"""One step of the stated problem in NumPy, for solutions that hold their values in NumPy too."""

from collections.abc import Callable, Mapping

import numpy as np

from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import Problem

FIXED = {"step": 0.0, SLACK.data: DOUBLE_SLACK}


@record
class Step:
    next: Array
    cost: Array
    """With that of a stop, if one is reached; infinite where the action is not allowed."""
    weight: Array
    """Of the value at `next`: the discount, or 0 where the run has ended."""

    def followed_by(self, values: Callable[[Array], Array]) -> Array:
        going = (self.weight > 0) & np.isfinite(self.cost)
        total = self.cost.copy()
        total[going] += self.weight[going] * values(self.next[:, going])
        return total


def named(model: Model, states: Array, actions: Array | None = None, step: int = 0) -> dict[str, Array | float]:
    names, rows = (
        model.problem.state_names + model.problem.action_names,
        [*states, *(() if actions is None else actions)],
    )
    return dict(zip(names, rows, strict=False)) | FIXED | {"step": step}


def take_step(model: Model, states: Array, actions: Array, step: int = 0, noise: Mapping[str, Array] = {}) -> Step:
    motion = model.motion
    parts = [motion.cost, motion.discount, motion.arrives, motion.arrival_cost, motion.landing_margin]
    cost, discount, arrives, arrival_cost, landing, margin, quits, quit_cost, quit_margin, *following = evaluate(
        [*parts, model.action_margin, model.quits, model.quit_cost, model.quit_margin, *motion.next],
        {**named(model, states, actions, step), **noise},
    )
    low, high = action_limits(model, states, step)
    room = 1e-9 * (np.abs(low) + np.abs(high))
    allowed = ((actions >= low - room) & (actions <= high + room)).all(axis=0)
    allowed &= np.where(quits, quit_margin, np.maximum(margin, landing)) <= DOUBLE_SLACK
    cost = np.where(quits, quit_cost, cost + discount * np.where(arrives, arrival_cost, 0))
    return Step(np.array(following), np.where(allowed, cost, np.inf), np.where(quits + arrives, 0, discount))


def unless_ended(model: Model, states: Array, values: Array, step: int = 0) -> Array:
    """`values`, but the stop's cost where one holds, and infinite where the state breaks a constraint."""
    stopped, cost, margin = evaluate(
        [model.stopped, model.stop_cost, model.state_margin], named(model, states, None, step)
    )
    return np.where(stopped, cost, np.where(margin > 2 * DOUBLE_SLACK, np.inf, values))


def action_limits(model: Model, states: Array, step: int = 0) -> Array:
    """(2, actions, points): the least and the greatest action allowed at each column of `states`."""
    values = dict(zip(model.problem.state_names, states, strict=True)) | FIXED | {"step": step}
    ends = evaluate([end for pair in model.action_bounds for end in pair], values)
    return np.array(ends).reshape(len(model.action_bounds), 2, states.shape[1]).swapaxes(0, 1)


def following_step(problem: Problem, step: int) -> int:
    """As a solution counts it."""
    return step + 1 if problem.horizon else (step + 1) % (problem.period or 1)
