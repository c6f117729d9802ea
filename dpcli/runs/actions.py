"""Actions that the user gives: for a Q value, or as a hand-written policy."""

from collections.abc import Mapping

import numpy as np

from dpcli.expr.graph import Node, constant, evaluate, variable
from dpcli.expr.operations import Array
from dpcli.expr.parse import did_you_mean, shown
from dpcli.model.numpy_step import named
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller, Opponent
from dpcli.spec.errors import BadInput
from dpcli.spec.points import formulas_by_element, on_listed, parse_expression, word_values
from dpcli.spec.problem import Action, Problem


def snapped(action: Action, given: Array) -> Array:
    """`given` on the nearest value that a discrete action can take, and NaN where it misses by more than rounding."""
    if action.kind == "continuous":
        return given
    if action.values is not None:
        return on_listed(action.values, given)
    return np.where(np.isclose(given, np.rint(given), rtol=0, atol=1e-9), np.rint(given), np.nan)


def checked_actions(problem: Problem, rows: Array) -> Array:
    """Rows of actions with one row a variable instead, each on a value that it can take."""
    columns = rows.T.copy()
    for action, column in zip(problem.actions, columns, strict=True):
        taken = snapped(action, column)
        if not np.isfinite(taken).all():
            raise BadInput(f"{action.name} = {column[~np.isfinite(taken)][0]:.12g} is not a value of that action")
        column[:] = taken
    return columns


def allowed(model: Model, states: Array, actions: Array, step: int) -> Array:
    """Whether each column of `actions` is within its bounds at that state."""
    values = {**dict(zip(model.problem.state_names, states, strict=True)), "step": step}
    within = np.ones(states.shape[1], bool)
    for action, ends in zip(actions, model.action_bounds, strict=True):
        low, high = evaluate(ends, values)
        room = 1e-6 * (np.abs(low) + np.abs(high))
        within &= (action >= low - room) & (action <= high + room)
    return within


def written_controller(model: Model, formulas: Mapping[str, str | float], others: Controller) -> Controller:
    """A controller that takes the actions in `formulas` from their expressions, and the rest from `others`. In an
    expression, `policy_NAME` is the action that `others` would take."""
    problem = model.problem
    hidden = [f"#policy {name}" for name in problem.action_names]
    own = {f"policy_{name}": variable(each) for name, each in zip(problem.action_names, hidden, strict=True)}
    nodes: dict[int, Node] = {}
    for name, formula in formulas_by_element(problem, formulas, problem.action_names, own).items():
        if name not in problem.action_names:
            raise BadInput(f"{shown(name)} is not an action{did_you_mean(name, problem.action_names)}")
        row = problem.action_names.index(name)
        words, text = word_values(problem.actions[row]), str(formula).strip()
        nodes[row] = (
            constant(words[text]) if text in words else model.timed(parse_expression(problem, formula, name, own))
        )

    asks = len(nodes) < len(problem.actions) or any(node.uses(hidden) for node in nodes.values())

    def controller(states: Array, step: int) -> Array:
        actions = others(states, step).copy() if asks else np.empty((len(problem.actions), states.shape[1]))
        values = dict(zip([*problem.state_names, *hidden, "step"], [*states, *actions.copy(), step], strict=True))
        for row, result in zip(nodes, evaluate(list(nodes.values()), values), strict=True):
            actions[row] = snapped(problem.actions[row], result)
        return actions

    return controller


def written_opponent(model: Model, formulas: Mapping[str, str | float], others: Opponent) -> Opponent:
    """One that takes the disturbances in `formulas` from their expressions, which may use the actions."""
    problem, nodes = model.problem, dict[int, Node]()
    formulas = formulas_by_element(problem, formulas, problem.noise_names, {})
    for row, noise in enumerate(problem.disturbances):
        if (text := str(formulas.get(noise.name)).strip()) in noise.words:
            nodes[row] = constant(noise.words.index(text))
        elif noise.name in formulas:
            nodes[row] = model.timed(parse_expression(problem, formulas[noise.name], noise.name, of_actions=True))

    def opponent(states: Array, actions: Array, step: int) -> Array:
        replies = others(states, actions, step).copy()
        replies[list(nodes)] = evaluate(list(nodes.values()), named(model, states, actions, step))
        return replies

    return opponent
