"""A problem as a linear-quadratic one, and that problem's exact answer.

Everything is a matrix over z = (1, x - centre, u - centre): a step moves (1, x - centre) to F z plus noise and costs
z'Hz / 2. The value is a form in (1, x - centre), and one backup minimises H + discount F'PF over the action. Noise
changes only the constant. With no horizon, backups go round the period until P changes by less than 1e-11 of itself.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from dpcli.expr.derive import Taylor, degrees
from dpcli.expr.graph import ONE, Node, evaluate, substitute
from dpcli.expr.operations import Array
from dpcli.model.circles import periods, shortest
from dpcli.model.moments import moments
from dpcli.model.numpy_step import FIXED, action_limits, named
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import Problem
from dpcli.trajectory.equilibrium import LocalRegulator, find_equilibrium
from dpcli.trajectory.riccati import minimised, natural_units, stationary

MOST_BACKUPS = 200_000
STEPS_AT_ONCE = 256


def is_linear_quadratic(problem: Problem) -> bool:
    """Whether it is so as written, its limits aside."""
    names = (*problem.state_names, *problem.action_names, *problem.noise_names)
    kinds = [state.kind for state in problem.states] + [action.kind for action in problem.actions]
    if set(kinds) != {"continuous"} or problem.events or problem.stops or any(s.wraps for s in problem.states):
        return False
    fixed = [problem.discount, *(node for noise in problem.noises for node in noise.parameters.values())]
    return (
        not any(node.uses(names) for node in fixed)
        and max(degrees([problem.running, problem.per_step, problem.terminal], names)) <= 2
        and max(degrees([*problem.next.values(), *problem.derivatives.values()], names)) <= 1
    )


def equilibrium(model: Model) -> LocalRegulator | None:
    """The model at the equilibrium of the problem without its noise, its clock and its stops."""
    problem = model.problem
    means = {noise.name: moments(noise)[0] for noise in model.noises}

    def calm(node: Node) -> Node:
        return substitute(substitute([node], means), {"step": 0, "time": 0})[0]

    discount = calm(problem.discount)
    twin = replace(
        problem,
        actions=tuple(replace(action, low=calm(action.low), high=calm(action.high)) for action in problem.actions),
        next={name: calm(node) for name, node in problem.next.items()},
        derivatives={name: calm(node) for name, node in problem.derivatives.items()},
        constraints=tuple(map(calm, problem.constraints)),
        running=calm(problem.running),
        per_step=calm(problem.per_step),
        discount=discount,
        criterion="average" if discount is ONE else "total",
        noises=(),
        stops=(),
        horizon=None,
        period=None,
    )
    equilibrium = find_equilibrium(Model(twin))
    return equilibrium.local if equilibrium else None


@record
class Stage:
    motion: Array
    cost: Array
    discount: float
    shocks: Array
    """What one standard deviation of each noise adds to (1, x)."""
    shock_cost: float

    def backup(self, value: Array, noise_cost: float) -> tuple[Array, Array] | None:
        quadratic = self.cost + self.discount * (self.motion.T @ value @ self.motion)
        quadratic[0, 0] += 2 * noise_cost
        return minimised(quadratic, len(value))

    def noise_cost(self, value: Array) -> float:
        if not self.shocks.size:
            return 0.0
        return self.shock_cost + self.discount * float(np.vdot(self.shocks, value @ self.shocks)) / 2

    def closed(self, gain: Array) -> Array:
        states = len(self.motion)
        return self.motion[:, :states] + self.motion[:, states:] @ gain


@record
class Regulator:
    """One entry a step. Without a horizon the entries repeat."""

    state: Array
    action: Array
    values: Array
    gains: Array
    noise_costs: Array
    rate: Array
    """One number: the long-run cost of a step, where nothing is discounted."""


Verdict = Literal["converged", "unbounded", "limit"]


class Expansion:
    """The problem expanded about `local`'s equilibrium or, being linear-quadratic already, about any point."""

    def __init__(self, model: Model, local: LocalRegulator | None = None) -> None:
        problem = model.problem
        self.model, self.n, self.m = model, len(problem.states), len(problem.actions)
        self.state, self.action = (local.state, local.action) if local else _cheap_point(model)
        self._prices = local.gradient if local else np.zeros(self.n)
        self.names = (*problem.state_names, *problem.action_names, *model.noise_names)
        self._centre = dict(zip(self.names, [*self.state, *self.action], strict=False)) | FIXED
        self._moments = [node for noise in model.noises for node in moments(noise)]
        roots = [*model.motion.moved, model.motion.cost]
        self._taylor = Taylor(roots, self.names)
        self._varies = any(node.uses(["step"]) for node in (*roots, *self._moments, model.discount))
        self.steps = problem.horizon or problem.period or 1
        self._chunk: tuple[int, list[Stage]] = (-1, [])

    def noise(self, steps: Array) -> tuple[Array, Array]:
        """Means and standard deviations, one row a noise."""
        found = np.array(evaluate(self._moments, self._centre | {"step": steps})).reshape(-1, 2, len(steps))
        return found[:, 0], np.sqrt(found[:, 1])

    def stage(self, step: int) -> Stage:
        chunk, place = divmod(step if self._varies else 0, STEPS_AT_ONCE)
        if chunk != self._chunk[0]:
            end = min((chunk + 1) * STEPS_AT_ONCE, self.steps if self._varies else 1)
            self._chunk = chunk, self._stages(np.arange(chunk * STEPS_AT_ONCE, end, dtype=float))
        return self._chunk[1][place]

    def _stages(self, steps: Array) -> list[Stage]:
        n, size, (means, spreads) = self.n, self.n + self.m, self.noise(steps)
        at = self._centre | {"step": steps} | dict(zip(self.model.noise_names, means, strict=True))
        (results, slopes, curves), discounts = self._taylor(at), evaluate([self.model.discount], at)[0]
        curves = curves[:, n] + discounts[:, None, None] * np.tensordot(curves[:, :n], self._prices, (1, 0))
        motions, shocks = np.zeros((len(steps), 1 + n, 1 + size)), np.zeros((len(steps), 1 + n, len(spreads)))
        motions[:, 0, 0], motions[:, 1:, 1:] = 1, slopes[:, :n, :size]
        motions[:, 1:, 0] = shortest(results[:, :n] - self.state, periods(self.model.problem))
        shocks[:, 1:] = slopes[:, :n, size:] * spreads.T[:, None]
        costs = _forms(results[:, n], slopes[:, n, :size], curves[:, :size, :size])
        shock_costs = (curves.diagonal(axis1=1, axis2=2)[:, size:] * spreads.T**2).sum(axis=1) / 2
        return list(map(Stage, motions, costs, discounts.tolist(), shocks, shock_costs.tolist()))

    def solved(self) -> tuple[Regulator, Verdict]:
        n, problem = self.n, self.model.problem
        values, gains = np.zeros((self.steps + 1, n + 1, n + 1)), np.zeros((self.steps, self.m, n + 1))
        found = Regulator(self.state, self.action, values, gains, np.zeros(self.steps), np.zeros(()))
        with np.errstate(all="ignore"):
            if not problem.horizon:
                return found, self._endless(found)
            ending = Taylor([self.model.terminal], problem.state_names)
            values[-1] = _forms(*(part[0] for part in ending(self._centre | {"step": np.full(1, self.steps)})))[0]
            return found, "converged" if self._backward(found) else "unbounded"

    def _backward(self, found: Regulator) -> bool:
        for step in reversed(range(self.steps)):
            stage, later = self.stage(step), found.values[step + 1]
            found.noise_costs[step] = noise_cost = stage.noise_cost(later)
            if (best := stage.backup(later, noise_cost)) is None:
                return False
            found.values[step], found.gains[step] = best
        return True

    def _endless(self, found: Regulator) -> Verdict:
        values, first = found.values, self.stage(0)
        units = natural_units(first.motion[1:, 1:], first.cost[1:, 1:])[: self.n]
        if not self._varies and not self._stationary(values[-1], units):
            return "unbounded"
        for _ in range(max(2, MOST_BACKUPS // self.steps)):
            if not self._backward(found):
                return "unbounded"
            now, before = values[[0, -1], 1:] * units[:, None] * np.append(1, units)
            if np.abs(now - before).max() <= 1e-11 * np.abs(now).max() or not self._varies:
                break
            values[-1] = values[0]
            values[-1, 0, 0] = 0
        else:
            return "limit"
        return "converged" if self._level(found, units) and self._backward(found) else "unbounded"

    def _level(self, found: Regulator, units: Array) -> bool:
        """Set the constant of the last value, which the backups took for 0. False if the total has no limit."""
        last, twice_a_cycle = found.values[-1], found.values[0, 0, 0]
        weight = np.prod([self.stage(step).discount for step in range(self.steps)])
        if weight < 1:
            last[0, 0] = twice_a_cycle / (1 - weight)
            return True
        # The value is 0 where the path ends up, which has to cost nothing if the total is to be finite.
        cycle = np.eye(self.n + 1)
        for step in range(self.steps):
            cycle = self.stage(step).closed(found.gains[step]) @ cycle
        end = np.append(1, _fixed_point(cycle[1:, 1:], cycle[1:, 0], units)[0])
        last[0, 0], found.rate[()] = -end @ last @ end, twice_a_cycle / 2 / self.steps
        scale = abs(last[0, 0]) + sum(abs(self.stage(step).cost[0, 0]) for step in range(self.steps))
        rounding = 1e-9 * scale + 1e-24 * np.abs(self.state) @ np.abs(last[1:, 1:]) @ np.abs(self.state)
        free = max(abs(twice_a_cycle) - rounding, abs(found.noise_costs.sum()) - 1e-6 * rounding) <= 1e-30
        return free or self.model.problem.criterion == "average"

    def _stationary(self, value: Array, units: Array) -> bool:
        """Fill in all of `value` but its constant."""
        stage, n = self.stage(0), self.n
        solved = stationary(stage.motion[1:, 1:], stage.cost[1:, 1:], stage.discount)
        if solved is None:
            return False
        value[1:, 1:], policy = solved[0], np.vstack([np.eye(n), solved[1]])
        closed = stage.discount * (stage.motion[1:, 1:] @ policy).T
        pull = policy.T @ stage.cost[1:, 0] + closed @ solved[0] @ stage.motion[1:, 0]
        value[0, 1:], exists = _fixed_point(closed, pull, 1 / units)
        value[1:, 0] = value[0, 1:]
        return exists


def _cheap_point(model: Model) -> tuple[Array, Array]:
    """A state and an action to expand about. Far from where the cost is small, its terms would cancel each other."""
    problem = model.problem
    states = np.column_stack([np.clip(0, *problem.ranges), problem.starts.T])
    actions = np.nan_to_num(np.clip(0, *action_limits(model, states)))
    at = named(model, states, actions) | dict.fromkeys(model.noise_names, 0.0)
    best = np.argmin(np.abs(evaluate([model.motion.cost, model.terminal], at)).sum(axis=0))
    return states[:, best], actions[:, best]


def _fixed_point(matrix: Array, offset: Array, units: Array) -> tuple[Array, bool]:
    """The least x = matrix x + offset, and whether there is one."""
    system, offset = np.eye(len(units)) - matrix * units / units[:, None], offset / units
    if not (np.isfinite(system).all() and np.isfinite(offset).all()):
        return np.full(len(units), np.nan), False
    x = np.linalg.lstsq(system, offset)[0]
    return x * units, bool(np.abs(system @ x - offset).max() <= 1e-7 * np.abs(offset).max() + 1e-20)


def _forms(values: Array, gradients: Array, hessians: Array) -> Array:
    """Quadratics in d, one a row, as twice their matrices over (1, d)."""
    forms = np.pad(hessians, ((0, 0), (1, 0), (1, 0)))
    forms[:, 0, 0], forms[:, 0, 1:], forms[:, 1:, 0] = 2 * values, gradients, gradients
    return forms
