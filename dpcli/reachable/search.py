"""Exact backward induction over the states that the starts can reach.

With no continuous action or noise, each step leads to finitely many states. They are listed step by step, equal ones
merged, until the horizon or until every path has ended. Then V_k(x) = min over u of E[c + discount V_(k+1)(x')] is
computed at exactly those states, with no interpolation. It gives up if the list grows past a budget.
"""

import math

import numpy as np

from dpcli.bellman.action_values import continuous_actions
from dpcli.bellman.stepper import joint_outcomes, noise_outcomes, take_steps
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import action_limits, named, unless_ended
from dpcli.model.sampling import is_discrete
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import Problem

MOST_EDGES, MOST_EDGES_WITH_NO_HORIZON = 4e6, 3e5
"""Steps from a state under one action and one outcome."""
MOST_DEPTH = 200
"""With no horizon."""


@record
class Layer:
    """The states after some number of steps, a column each, with their exact values and best actions."""

    states: Array
    values: Array
    actions: Array


@record
class _Edges:
    """By state, plan and outcome."""

    plans: Array
    cost: Array
    """The mean, by state and plan; infinite where the plan is not allowed."""
    weight: Array
    target: Array
    """In the next layer, or -1."""
    binds: Array


def keys_of(problem: Problem, states: Array) -> Array:
    """One integer for each column, the same for states that differ only by rounding."""
    keys = np.zeros(states.shape[1], np.uint64)
    for state, row in zip(problem.states, states, strict=True):
        cells = np.rint((row - state.low) * (2.0**36 / (state.high - state.low or 1))).clip(-(2.0**62), 2.0**62)
        keys = (keys ^ (keys >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + cells.astype(np.int64).view(np.uint64)
    return keys


def suits(model: Model) -> bool:
    problem = model.problem
    finite = not continuous_actions(model) and all(map(is_discrete, model.noises))
    ends = problem.horizon or (problem.stops and not problem.period and problem.criterion == "total")
    plain = all(points.values is not None or points.spacing == "uniform" for points in problem.grid.values())
    return bool(finite and ends and plain and problem.dimensions and len(problem.starts))


def _plans(model: Model, states: Array, step: int, most: float) -> tuple[Array, Array] | None:
    """(actions, states, plans), and which of them keep to their bounds; None if there are more than `most`."""
    problem, (lows, highs), options = model.problem, action_limits(model, states, step)[..., None], []
    for action, low, high in zip(problem.actions, lows, highs, strict=True):
        points = problem.grid.get(action.name)
        listed = action.values if points is None else points.values
        if listed is not None:
            options.append(np.broadcast_to(listed, (len(low), len(listed))))
        elif points:
            even = low + (high - low) * np.linspace(0, 1, points.count)
            options.append(np.rint(even) if action.kind == "integer" else even)
        elif (count := np.nan_to_num(high - low, nan=0).max() + 1) * len(low) > most:
            return None
        else:
            options.append(np.ceil(low - 1e-6) + np.arange(max(int(count + 1e-6), 1)))
    counts = [each.shape[1] for each in options]
    if math.prod(counts) * states.shape[1] > most:
        return None
    digits = np.indices(counts).reshape(len(counts), math.prod(counts))
    plans = np.array([each[:, digit] for each, digit in zip(options, digits, strict=True)])
    plans, room = plans.reshape(len(counts), states.shape[1], math.prod(counts)), 1e-9 * (np.abs(lows) + np.abs(highs))
    return plans, ((plans >= lows - room) & (plans <= highs + room)).all(axis=0)


def _expand(model: Model, states: Array, step: int, most: float, threads: int | None) -> tuple[_Edges, Array] | None:
    """The edges from `states`, and the distinct states that they lead to."""
    problem = model.problem
    if not (found := _plans(model, states, step, most / joint_outcomes(model))):
        return None
    plans, allowed = found
    values = named(model, states[:, :, None, None], plans[..., None], step)
    noises, chance, binds = noise_outcomes(model, values, ())
    values |= noises
    columns = [values[name] for name in (*problem.state_names, *problem.action_names, *model.noise_names)]
    shape = (*allowed.shape, chance.shape[-1])
    taken = take_steps(model, np.array([np.broadcast_to(x, shape).ravel() for x in columns]), step, threads)
    cost, margin = taken.cost.reshape(shape), taken.margin.reshape(shape)
    allowed &= ~(binds & (margin > DOUBLE_SLACK)).any(axis=2)
    if (np.isnan(cost) & allowed[..., None] & (chance > 0)).any():
        return None  # a grid reports what is not a number
    weight = np.where(allowed[..., None], chance * taken.weight.reshape(shape), 0)
    onward = np.flatnonzero(weight > 0)
    _, first, which = np.unique(keys_of(problem, taken.next[:, onward]), return_index=True, return_inverse=True)
    target = np.full(weight.size, -1, np.int32)
    target[onward] = which
    mean = np.where(allowed, (chance * np.nan_to_num(cost)).sum(axis=2), np.inf)
    return _Edges(plans, mean, weight, target.reshape(shape), binds), taken.next[:, onward[first]]


def exact_layers(model: Model, threads: int | None = None) -> list[Layer] | None:
    """One for each step at which an action is taken, or None if too many states can be reached."""
    problem, listed = model.problem, list[tuple[Array, _Edges]]()
    states, left = problem.starts.T, MOST_EDGES if problem.horizon else MOST_EDGES_WITH_NO_HORIZON
    states = states[:, np.isfinite(unless_ended(model, states, np.zeros(states.shape[1]))) & ~_stopped(model, states)]
    while states.shape[1] and len(listed) != problem.horizon:
        # Layers seldom shrink, so each step that is left will cost about as much as this one.
        to_go, step = (problem.horizon - len(listed), len(listed)) if problem.horizon else (1, 0)
        found = _expand(model, states, step, left / max(to_go / 2, 1), threads)
        if not found or (not problem.horizon and len(listed) == MOST_DEPTH):
            return None
        listed.append((states, found[0]))
        states, left = found[1], left - found[0].target.size
    terminal, margin = evaluate([model.terminal, model.final_margin], named(model, states, None, problem.horizon or 0))
    values, layers = np.where(margin > DOUBLE_SLACK, np.inf, terminal), []
    if np.isnan(values).any():
        return None
    for states, edges in reversed(listed):
        ahead = np.append(values, 0)[edges.target]
        fails = (np.isinf(ahead) & edges.binds).any(axis=2)
        q = np.where(fails, np.inf, edges.cost + (edges.weight * np.where(np.isinf(ahead), 0, ahead)).sum(axis=2))
        values, best = q.min(axis=1), q.argmin(axis=1)
        layers.append(Layer(states, values, edges.plans[:, np.arange(len(best)), best]))
    return layers[::-1] or None


def _stopped(model: Model, states: Array) -> Array:
    return evaluate([model.stopped], named(model, states))[0] > 0
