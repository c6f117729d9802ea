"""The chance of each choice under a taste shock, and the players of a simulation.

A choice is a combination of the listed and integer actions. Its chance is in proportion to exp(-Q / s), and its shock
costs s log(chance) on average where it is taken.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.expr.graph import constant
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import action_limits
from dpcli.model.step import Model
from dpcli.simulate.rollout import Players

AT_ONCE = 1 << 20


class Choices(NamedTuple):
    actions: Array
    """(actions, states, choices)"""
    log_chances: Array
    """(states, choices); NaN at a state where none is allowed."""


def combinations(model: Model) -> Array:
    """A column a choice, in file order with the last action changing fastest. Continuous actions are 0."""
    values = [_values_of(model, position) for position in range(len(model.problem.actions))]
    return np.reshape(np.meshgrid(*values, indexing="ij"), (len(values), -1))


def _values_of(model: Model, position: int) -> Array:
    action, points = model.problem.actions[position], model.problem.grid.get(model.problem.action_names[position])
    if action.kind != "integer":
        return np.zeros(1) if action.values is None else action.values
    low, high = model.ranges[action.name]
    if points and points.values is None and (action.low is not constant(low) or action.high is not constant(high)):
        message = f"under a taste shock the values of {action.name} must not move with the state; list them"
        raise model.problem.refuse(f"grid.{action.name}", message)
    low, high = math.ceil(low - 1e-6), math.floor(high + 1e-6)
    return np.rint(points.between(low, high)) if points else np.arange(low, high + 1.0)


def choices_at(solution: Solution, states: Array, step: int, among: Array | None = None) -> Choices:
    model = solution.model
    among = combinations(model) if among is None else among
    count, scale = among.shape[1], model.problem.taste_shock or 1
    if states.shape[1] > (most := max(AT_ONCE // count, 1)):
        parts = [choices_at(solution, states[:, k : k + most], step, among) for k in range(0, states.shape[1], most)]
        return Choices(*(np.concatenate(each, axis=-2) for each in zip(*parts, strict=True)))
    actions, q = solution.best_within(states.repeat(count, axis=1), np.tile(among, states.shape[1]), step)
    actions, q = actions.reshape(len(among), -1, count), q.reshape(-1, count)
    whole = [action.kind == "integer" for action in model.problem.actions]
    if any(whole):
        low, high = action_limits(model, states, step)[:, whole, :, None]
        q[((among[whole, None] < low - 1e-6) | (among[whole, None] > high + 1e-6)).any(axis=0)] = np.inf
    with np.errstate(invalid="ignore"):
        exponents = (q.min(axis=1, keepdims=True) - q) / scale
    return Choices(actions, exponents - np.log(np.exp(exponents).sum(axis=1, keepdims=True)))


def _drawn(
    solution: Solution, among: Array, states: Array, step: int, generator: np.random.Generator
) -> tuple[Array, Array]:
    problem = solution.model.problem
    actions, log_chances = choices_at(solution, states, step if problem.horizon or problem.period else 0, among)
    rows, picks = np.arange(len(log_chances)), (log_chances + generator.gumbel(size=log_chances.shape)).argmax(axis=1)
    return actions[:, rows, picks], (problem.taste_shock or 0) * np.nan_to_num(log_chances[rows, picks])


def players_of(solution: Solution) -> Players:
    model, problem = solution.model, solution.model.problem
    timed = bool(problem.horizon or problem.period)

    def reply(states: Array, actions: Array, step: int) -> Array:
        return solution.replies(states, np.nan_to_num(actions), step * timed)

    choose = partial(_drawn, solution, combinations(model)) if problem.taste_shock else None
    return Players(reply if problem.disturbances else None, choose)
