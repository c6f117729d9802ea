"""Rust's random grid: the Bellman equation on sampled states, where an expectation is a weighted sum over them.

The weights are positive and sum to 1, so a backup is a contraction, and the same backup gives the value and the action
at any other state. With no horizon, searches alternate with sweeps that keep the actions, until the largest change
times b / (1 - b) is below the tolerance (b is the discount or, where that is 1, the rate at which changes shrink).
A solve on a quarter of the states comes first; the difference from it is the estimate of the error.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.bellman.expectation import quadrature
from dpcli.bellman.search import Effort
from dpcli.bellman.segment import Segment
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import maximum
from dpcli.jit.memory import Block, buffer, scalar
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import I64
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.step import Model
from dpcli.solvers.choices import continuous_actions
from dpcli.solvers.random_weights import Scatter, WeightedFuture, without_added_noise
from dpcli.solvers.saved import shaped_arrays
from dpcli.solvers.solution import Context, Plan, Snapshot, Solution
from dpcli.sweep.update import Faults, decide
from dpcli.trajectory.lookahead import named
from dpcli.trajectory.rest import action_limits
from dpcli.trajectory.rollout import Controller

FEWEST_STATES, STATES, MOST_STATES = 1000, 6000, 200_000
FEW_OUTCOMES = 16
"""Beyond this many quadrature outcomes, each a sum over states, the default takes fewer states."""
MOST_SEARCHES, MOST_EVALUATIONS = 300, 100
KEEP = Effort(keep=True)


@lru_cache(maxsize=2)
def _compiled(model: Model) -> tuple[Kernel, Array, int]:
    """With the covariance of the added noise, and the outcomes of the rest."""
    twin, covariance = without_added_noise(model)
    motion = twin.motion
    uses = [*motion.moved, motion.cost, motion.arrives, motion.arrival_cost]
    segment = Segment(twin, motion, quadrature(twin, twin.noises, uses, model.problem.options.samples))
    future = WeightedFuture(twin, int(np.argmin(np.diag(covariance))))

    def backup(block: Block) -> None:
        rows = (buffer("states").shifted(scalar("plane", I64) * k) for k in range(len(covariance)))
        values = {name: row.load(block) for name, row in zip(model.problem.state_names, rows, strict=True)}
        found, own_margin = decide(segment, future, block, values | {"step": scalar("step")})
        for k, lane in enumerate((found.outlook.value, found.safest, maximum(found.outlook.margin, own_margin))):
            buffer("found").shifted(scalar("plane", I64) * k).store(block, lane)

    kernel = Kernel(backup)
    kernel.bind_rest_to_zero()
    return kernel, covariance, segment.expectation.rows


class RandomGridSolution(Solution):
    """`tables` is (steps, 2, states): the values and the margins that the backup at each step reads."""

    kind = "random-grid"

    def __init__(self, model: Model, count: int, threads: int | None = None) -> None:
        kernel, covariance, rows = _compiled(model)
        problem, self._kernel = model.problem, kernel.copy()
        self.model, self.size, self.threads = model, count, threads
        self.scatter, self._faults = Scatter(covariance, count, problem.options.seed), Faults(model, self._kernel)
        self._kernel.bind(self.scatter.arguments)
        low, high = problem.ranges
        self.points = np.ascontiguousarray((low + self.scatter.shares * (high - low)).T)
        self.tables = np.zeros((problem.horizon or 1, 2, count)) - [[0], [1]]
        smooth = continuous_actions(model)
        self.search = Effort(scan=[1, 7, 5, 3][min(smooth, 3)], polish=3)
        self.look_ups = int(rows * (2 + 14 * smooth) * min(count, 4 * self.scatter.arguments["window"]) / 30) + 1

    def backup(self, states: Array, step: int, effort: Effort, actions: Array | None = None) -> tuple[Array, Array]:
        """The value, the least margin and the best action's margin, as rows, and the best actions."""
        count, table = states.shape[1], self.tables[min(step, len(self.tables) - 1)]
        order = np.argsort(states[self.scatter.axis], kind="stable")  # neighbours share most of their weights' run
        policy = np.zeros((len(self.model.problem.actions), count)) if actions is None else actions
        found, policy = np.zeros((3, count)), np.ascontiguousarray(policy[:, order], float)
        self._kernel.bind(effort.arguments() | {"values": table[0], "margins": table[1], "step": step, "plane": count})
        self._kernel.bind({"states": np.ascontiguousarray(states[:, order], float), "policy": policy, "found": found})
        run_shared(self._kernel, count, self.threads)
        self._faults.check()
        return found[:, np.argsort(order)], policy[:, np.argsort(order)]

    def at_horizon(self, states: Array) -> Array:
        """As the first result of `backup`."""
        model = self.model
        parts = [model.stopped, model.stop_cost, model.terminal, model.final_margin, model.state_margin]
        stopped, stop_cost, terminal, *margins = evaluate(parts, named(model, states, None, model.problem.horizon or 0))
        value = np.where(stopped, stop_cost, terminal)
        margin = np.where(np.isfinite(value), np.where(stopped, -1, np.maximum(*margins)), 1)
        return np.array([np.where(np.isfinite(value), value, 0), margin, margin])

    def values(self, states: Array, step: int = 0) -> Array:
        ended = step == self.model.problem.horizon
        value, _, margin = self.at_horizon(states) if ended else self.backup(states, step, self.search)[0]
        return np.where(margin > DOUBLE_SLACK, np.inf, value)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        (value, _, margin), (low, high) = (
            self.backup(states, step, KEEP, actions)[0],
            action_limits(self.model, states, step),
        )
        return np.where((margin > DOUBLE_SLACK) | ((actions < low) | (actions > high)).any(axis=0), np.inf, value)

    def controller(self, policy: str | None = None) -> Controller:
        return lambda states, step: self.backup(states, step, self.search)[1]

    def save(self, folder: Path) -> dict[str, Any]:
        np.savez(folder / "random_grid.npz", states=self.points.T, tables=self.tables)
        return {"states": self.size}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        shape = (model.problem.horizon or 1, 2, "states")
        tables = shaped_arrays(folder / "random_grid.npz", tables=shape)["tables"]
        if tables.shape[-1] != settings["states"]:
            raise ValueError(f"random_grid.npz has {tables.shape[-1]} states, unlike summary.json")
        solution = cls(model, tables.shape[-1])
        solution.tables[:] = tables
        return solution

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.points}


def plan(model: Model) -> Plan:
    problem, count = model.problem, model.problem.options.max_states or STATES
    discrete = next((state for state in problem.states if state.kind != "continuous"), None)
    endless = not (problem.horizon or problem.stops) and model.discount.is_constant and model.discount.data == 1
    for key, applies, reason in (
        (f"system.states.{discrete and discrete.name}", discrete, "samples continuous states only"),
        ("period", problem.period, "takes no period"),
        ("criterion", endless or problem.criterion == "average", "needs a discount, a horizon or a stop"),
        ("solver.keep", problem.options.keep != "auto", "keeps every state, so it takes no 'keep'"),
        ("solver.max_states", count > MOST_STATES, f"takes at most {MOST_STATES} states"),
        ("horizon", count * (problem.horizon or 1) > 1e8, "holds at most 100 million states over all steps"),
    ):
        if applies:
            raise problem.refuse(key, f"with noise, random-states {reason}; use method: value-iteration")
    if not problem.options.max_states:
        count = max(FEWEST_STATES, STATES * FEW_OUTCOMES // max(FEW_OUTCOMES, _compiled(model)[2]))
    return Plan(count, 16 * count * ((problem.horizon or 1) + 8), None, {"table": "random grid"})


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    problem, chosen = model.problem, plan(model)
    count, starts, rough = chosen.states or STATES, problem.starts.T, None
    context.choices |= chosen.choices
    for size in (max(1, count // 4), count):
        solution = RandomGridSolution(model, size, context.threads)
        if rough and not problem.horizon:
            solution.tables[0] = rough.backup(solution.points, 0, solution.search)[0][:2]
        last, done = Snapshot(size, 0.0, partial(_same, solution)), 1.0
        for residual, error, done in _backward(solution) if problem.horizon else _iterate(solution):
            last = replace(last, residual=residual, error=error, done=0.2 + 0.8 * done if rough else 0.2 * done)
            yield last
        if rough:
            context.choices["widening"] = solution.scatter.widening
            with np.errstate(invalid="ignore"):
                gap = np.abs(solution.values(starts) - rough.values(starts))
            yield replace(last, done=1.0, verdict="converged" if done >= 1 else "limit", discretisation_error=gap)
        rough = solution


def _same(solution: Solution) -> Solution:
    return solution


def _backward(solution: RandomGridSolution) -> Iterator[tuple[float, float, float]]:
    """Like `_iterate`, it yields the residual, the error and the share done."""
    tables = solution.tables
    tables[-1] = solution.at_horizon(solution.points)[:2]
    for step in range(len(tables) - 1, 0, -1):
        tables[step - 1] = solution.backup(solution.points, step, solution.search)[0][:2]
        yield float(np.abs(tables[step - 1, 0] - tables[step, 0]).max()), 0.0, (len(tables) - step) / (len(tables) - 1)


def _iterate(solution: RandomGridSolution) -> Iterator[tuple[float, float, float]]:
    model, table, actions = solution.model, solution.tables[0], None
    options, search = model.problem.options, Effort(True, solution.search.scan, polish=solution.search.polish)
    bound = float(evaluate([model.discount], named(model, solution.points))[0].max())

    def sweep(effort: Effort) -> tuple[float, bool]:
        nonlocal actions
        found, actions = solution.backup(solution.points, 0, effort, actions)
        feasible, before = found[1] <= DOUBLE_SLACK, table.copy()
        table[0], table[1] = found[0], table[1] if effort is KEEP else found[1]
        change = np.abs(table[0] - before[0])[feasible].max(initial=0)
        return float(change), bool((feasible == (before[1] <= DOUBLE_SLACK)).all())

    rate = min(bound, 1 - 1e-6)
    for _ in range(MOST_SEARCHES):
        residual, settled = sweep(search)
        error = residual * rate / (1 - rate)
        tolerance = options.tolerance or options.accuracy / 100 * float(
            np.median(np.abs(table[0])) or np.abs(table[0]).max()
        )
        yield residual, error, 1.0 if error <= tolerance and settled else 0.9 * min(1, tolerance / (error or 1)) ** 0.2
        if error <= tolerance and settled:
            return
        changes = [sweep(KEEP)[0]]
        while len(changes) < MOST_EVALUATIONS and changes[-1] > 0.05 * changes[0]:
            changes.append(sweep(KEEP)[0])
        if bound == 1 and len(changes) > 1:
            half = len(changes) // 2
            rate = min(1 - 1e-6, (changes[-1] / changes[half - 1]) ** (1 / (len(changes) - half)))
