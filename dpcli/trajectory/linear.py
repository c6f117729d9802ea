"""A problem as a linear-quadratic one, and that problem's exact answer.

Everything is a matrix over z = (1, x - centre, u - centre): a step moves (1, x - centre) to F z plus noise and costs
z'Hz / 2. The value is a form in (1, x - centre), and one backup minimises H + discount F'PF over the action. Noise
changes only the constant. With no horizon, backups go round the period until P changes by less than 1e-11 of itself.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dpcli.expr.derive import Taylor, degrees
from dpcli.expr.graph import ONE, Node, apply, combine, evaluate, substitute
from dpcli.expr.operations import Array
from dpcli.model.step import Model
from dpcli.spec.problem import OUTCOME, Noise, Problem
from dpcli.tables.local_models import periods, shortest
from dpcli.trajectory.rest import FIXED, LocalModel, find_rest
from dpcli.trajectory.riccati import minimised, stationary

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


def moments(noise: Noise) -> tuple[Node, Node]:
    """The mean and the variance."""
    given = noise.parameters
    if noise.distribution == "normal":
        return given["mean"], given["std"] ** 2
    if noise.distribution == "uniform":
        return (given["low"] + given["high"]) / 2, (given["high"] - given["low"]) ** 2 / 12
    if noise.distribution == "poisson":
        return given["mean"], given["mean"]
    if noise.distribution == "lognormal":
        mean = apply("exp", given["mean"] + given["std"] ** 2 / 2)
        return mean, mean**2 * (apply("exp", given["std"] ** 2) - 1)
    outcomes = [substitute([given["value"], given["probability"]], {OUTCOME: i}) for i in range(noise.count)]
    mean = combine("add", [value * chance for value, chance in outcomes], 0)
    return mean, combine("add", [(value - mean) ** 2 * chance for value, chance in outcomes], 0)


def equilibrium(model: Model) -> LocalModel | None:
    """The model at the rest of the problem without its noise, its clock and its stops."""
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
    rest = find_rest(Model(twin))
    return rest.local if rest else None


@dataclass(frozen=True)
class Stage:
    motion: Array
    cost: Array
    discount: float
    shocks: Array
    """What one standard deviation of each noise adds to (1, x)."""
    shock_cost: float

    def backup(self, value: Array) -> tuple[Array, Array] | None:
        quadratic = self.cost + self.discount * self.motion.T @ value @ self.motion
        quadratic[0, 0] += 2 * self.noise_cost(value)
        return minimised(quadratic, len(value))

    def noise_cost(self, value: Array) -> float:
        return self.shock_cost + self.discount * float((self.shocks * (value @ self.shocks)).sum()) / 2

    def closed(self, gain: Array) -> Array:
        return self.motion @ np.vstack([np.eye(len(self.motion)), gain])


@dataclass(frozen=True)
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
    """The problem expanded about `local`'s rest or, being linear-quadratic already, about the origin."""

    def __init__(self, model: Model, local: LocalModel | None = None) -> None:
        problem = model.problem
        self.model, self.n, self.m = model, len(problem.states), len(problem.actions)
        self.state: Array = local.state if local else np.zeros(self.n)
        self.action: Array = local.action if local else np.zeros(self.m)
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
        stages, circles = [], periods(self.model.problem)
        parts = zip(*self._taylor(at), evaluate([self.model.discount], at)[0], spreads.T, strict=True)
        for results, slopes, curves, discount, spread in parts:
            curve = curves[n] + discount * np.tensordot(self._prices, curves[:n], 1)
            moves = np.column_stack([shortest(results[:n] - self.state, circles), slopes[:n, :size]])
            shocks = np.vstack([0 * spread, slopes[:n, size:] * spread])
            cost = _form(results[n], slopes[n, :size], curve[:size, :size])
            shock_cost = np.diag(curve)[size:] @ spread**2 / 2
            stages.append(Stage(np.vstack([np.eye(1, 1 + size), moves]), cost, discount, shocks, shock_cost))
        return stages

    def solved(self) -> tuple[Regulator, Verdict]:
        n, problem = self.n, self.model.problem
        values, gains = np.zeros((self.steps + 1, n + 1, n + 1)), np.zeros((self.steps, self.m, n + 1))
        found = Regulator(self.state, self.action, values, gains, np.zeros(self.steps), np.zeros(()))
        with np.errstate(all="ignore"):
            if not problem.horizon:
                return found, self._endless(found)
            ending = Taylor([self.model.terminal], problem.state_names)
            values[-1] = _form(*(part[0, 0] for part in ending(self._centre | {"step": np.full(1, self.steps)})))
            return found, "converged" if self._backward(found) else "unbounded"

    def _backward(self, found: Regulator) -> bool:
        for step in reversed(range(self.steps)):
            stage = self.stage(step)
            if (best := stage.backup(found.values[step + 1])) is None:
                return False
            found.values[step], found.gains[step] = best
            found.noise_costs[step] = stage.noise_cost(found.values[step + 1])
        return True

    def _endless(self, found: Regulator) -> Verdict:
        values = found.values
        if not self._varies and not self._stationary(values[-1]):
            return "unbounded"
        for _ in range(max(2, MOST_BACKUPS // self.steps)):
            if not self._backward(found):
                return "unbounded"
            if np.abs(values[0, 1:] - values[-1, 1:]).max() <= 1e-11 * np.abs(values[0, 1:]).max() or not self._varies:
                break
            values[-1] = values[0]
            values[-1, 0, 0] = 0
        else:
            return "limit"
        weight, twice_a_cycle = np.prod([self.stage(step).discount for step in range(self.steps)]), values[0, 0, 0]
        if weight < 1:
            values[-1, 0, 0] = twice_a_cycle / (1 - weight)
        else:
            # The value is 0 where the path ends up, which has to cost nothing if the total is to be finite.
            cycle = np.eye(self.n + 1)
            for step in range(self.steps):
                cycle = self.stage(step).closed(found.gains[step]) @ cycle
            end = np.append(1, np.linalg.lstsq(np.eye(self.n) - cycle[1:, 1:], cycle[1:, 0])[0])
            values[-1, 0, 0] = -end @ values[-1] @ end
            found.rate[()] = twice_a_cycle / 2 / self.steps
            scale = abs(values[-1, 0, 0]) + sum(abs(self.stage(step).cost[0, 0]) for step in range(self.steps))
            if self.model.problem.criterion == "total" and abs(twice_a_cycle) > 1e-9 * scale + 1e-20:
                return "unbounded"
        self._backward(found)
        return "converged"

    def _stationary(self, value: Array) -> bool:
        """Fill in all of `value` but its constant."""
        stage, n = self.stage(0), self.n
        solved = stationary(stage.motion[1:, 1:], stage.cost[1:, 1:], stage.discount)
        if solved is None:
            return False
        value[1:, 1:], policy = solved[0], np.vstack([np.eye(n), solved[1]])
        closed = stage.discount * (stage.motion[1:, 1:] @ policy).T
        pull, system = policy.T @ stage.cost[1:, 0] + closed @ solved[0] @ stage.motion[1:, 0], np.eye(n) - closed
        value[0, 1:] = value[1:, 0] = np.linalg.lstsq(system, pull)[0]
        return bool(np.abs(system @ value[0, 1:] - pull).max() <= 1e-7 * np.abs(pull).max() + 1e-20)


def _form(value: Array, gradient: Array, hessian: Array) -> Array:
    return np.block([[2 * value.reshape(1, 1), gradient[None]], [gradient[:, None], hessian]])
