"""Rust's random grid: the Bellman equation on sampled states, where an expectation is a weighted sum over them.

The weights are positive and sum to 1, so a backup is a contraction, and the same backup gives the value and the action
at any other state. With no horizon, searches alternate with sweeps that keep the actions, until the largest change
times b / (1 - b) is below the tolerance (b is the discount or, where that is 1, the rate at which changes shrink).
Each solve has four times the states of the last, until the change from one to the next puts the error well within
`solver.accuracy` or, if `solver.max_states` is given, until it has that many.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.bellman.expectation import quadrature
from dpcli.bellman.point_backup import Backup, allowed_costs, back_up
from dpcli.bellman.search import Effort
from dpcli.bellman.segment import Segment
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.grid.settings import continuous_actions
from dpcli.iterate.accuracy import error_scales
from dpcli.iterate.error_estimate import watched_states
from dpcli.iterate.saved import shaped_arrays
from dpcli.iterate.solution import Context, Plan, Snapshot, Solution
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import action_limits, named
from dpcli.model.step import Model
from dpcli.random_grid.lattice import Lattice, neighbours_expected
from dpcli.random_grid.weights import WeightedContinuation, without_added_noise
from dpcli.simulate.rollout import Controller

USUAL_SIZES, MOST_STATES = (94, 375, 1500, 6000, 24_000, 96_000), 200_000
MOST_WEIGHTS = 2e7
"""Unasked, a size after the second is tried only if a sweep that keeps the actions sums no more weights."""
MOST_SEARCHES, MOST_EVALUATIONS = 300, 100
KEEP = Effort(keep=True)


@lru_cache(maxsize=2)
def _compiled(model: Model) -> tuple[Kernel, Array, int]:
    """With the covariance of the added noise, and the outcomes of the rest."""
    twin, covariance = without_added_noise(model)
    motion = twin.motion
    uses = [*motion.moved, motion.cost, motion.arrives, motion.arrival_cost]
    segment = Segment(twin, motion, quadrature(twin, twin.noises, uses, model.problem.options.samples))
    kernel = Kernel(partial(back_up, segment, WeightedContinuation(twin)), cpu_target(registers=2))
    kernel.bind_rest_to_zero()
    return kernel, covariance, segment.expectation.rows


class RandomGridSolution(Solution):
    """`tables` is (steps, 2, states): the values and the margins that the backup at each step reads."""

    kind = "random-grid"

    def __init__(self, model: Model, count: int, threads: int | None = None, layout: Array | None = None) -> None:
        kernel, covariance, rows = _compiled(model)
        problem, self.model, self.size = model.problem, model, count
        self.lattice = Lattice(covariance, count, problem.options.seed, layout)
        self._backup = Backup(model, kernel.copy(), threads)
        self._backup.bind(self.lattice.arguments, KEEP)
        low, high = problem.ranges
        self.points = np.ascontiguousarray((low + self.lattice.shares * (high - low)).T)
        self.tables = np.zeros((problem.horizon or 1, 2, count)) - [[0], [1]]
        smooth = continuous_actions(model)
        self.search = Effort(scan=[1, 7, 5, 3][min(smooth, 3)], polish=3)
        self.look_ups = rows * (2 + 14 * smooth) * self.lattice.neighbours // 8 + 1

    def backup(self, states: Array, step: int, effort: Effort, actions: Array | float = 0.0) -> tuple[Array, Array]:
        """The value, the least margin and the best action's margin, as rows, and the best actions. The next call
        reuses both arrays."""
        values, margins = self.tables[min(step, len(self.tables) - 1)]
        self._backup.bind({"values": values, "margins": margins, "step": step}, effort)
        policy, found = self._backup(states, actions)
        return found, policy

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
        return allowed_costs(self.at_horizon(states) if ended else self.backup(states, step, self.search)[0])

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        low, high = action_limits(self.model, states, step)
        outside = ((actions < low) | (actions > high)).any(axis=0)
        return np.where(outside, np.inf, allowed_costs(self.backup(states, step, KEEP, actions)[0]))

    def controller(self, policy: str | None = None) -> Controller:
        return lambda states, step: self.backup(states, step, self.search)[1]

    def save(self, folder: Path) -> dict[str, Any]:
        np.savez(folder / "random_grid.npz", states=self.points.T, tables=self.tables, layout=self.lattice.layout)
        return {"states": self.size}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        shape = (model.problem.horizon or 1, 2, "states")
        saved = shaped_arrays(folder / "random_grid.npz", tables=shape, layout=(2, len(model.problem.states)))
        tables = saved["tables"]
        if tables.shape[-1] != settings["states"]:
            raise ValueError(f"random_grid.npz has {tables.shape[-1]} states, unlike summary.json")
        solution = cls(model, tables.shape[-1], layout=saved["layout"])
        solution.tables[:] = tables
        return solution

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.points}


def plan(model: Model) -> Plan:
    problem, count = model.problem, model.problem.options.max_states or USUAL_SIZES[2]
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
    count = _sizes(model)[-1]
    return Plan(count, 16 * count * ((problem.horizon or 1) + 8), None, {"table": "random grid"})


@lru_cache(maxsize=2)
def _sizes(model: Model) -> tuple[int, ...]:
    if count := model.problem.options.max_states:
        return max(1, count // 4), count
    (_, covariance, rows), steps = _compiled(model), model.problem.horizon or 1
    usual = USUAL_SIZES[len(covariance) > 1 :]
    sizes = list(usual[:2])
    for size in usual[2:]:
        if size * rows * max(1, steps / 50) * neighbours_expected(covariance, size) <= MOST_WEIGHTS:
            sizes.append(size)
    return tuple(sizes)


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    problem, rough = model.problem, None
    context.choices |= plan(model).choices
    sizes = _sizes(model)
    for level, size in enumerate(sizes):
        solution = RandomGridSolution(model, size, context.threads)
        if rough and not problem.horizon:
            solution.tables[0] = rough.backup(solution.points, 0, solution.search)[0][:2]
        last, done = Snapshot(size, 0.0, partial(_same, solution)), 1.0
        for residual, error, done in _backward(solution) if problem.horizon else _iterate(solution):
            last = replace(last, residual=residual, error=error, done=(level + done) / len(sizes))
            yield last
        if rough:
            errors, shortfall = _errors(solution, rough, last.error or 0)
            if shortfall <= 0.5 or done < 1 or level == len(sizes) - 1:
                break
        rough = solution
    if shortfall > 1 and not problem.options.max_states:
        context.warnings.append(
            f"solver.accuracy is not met with {size:,} states: the error may be {errors.max():.3g}; "
            "set solver.max_states higher, or use method: value-iteration"
        )
    context.choices["widening"] = solution.lattice.widening
    yield replace(last, done=1.0, verdict="converged" if done >= 1 else "limit", discretisation_error=errors)


def _same(solution: Solution) -> Solution:
    return solution


def _errors(fine: RandomGridSolution, rough: RandomGridSolution, bound: float) -> tuple[Array, float]:
    """At the watched states, and the largest of them in units of what `solver.accuracy` allows. The error shrinks as
    the variance that widening adds does. `bound` is that of the iteration."""
    (values, scales), now, before = _scales(fine), fine.lattice.widening, rough.lattice.widening
    factor = max(1 / 3, 1.5 * now**2 / (before**2 - now**2)) if before > now else 1
    with np.errstate(invalid="ignore"):
        errors = np.where(np.isfinite(values), factor * np.abs(values - _scales(rough)[0]) + bound, 0)
    return errors, float((errors / scales).max()) / fine.model.problem.options.accuracy


def _scales(solution: RandomGridSolution) -> tuple[Array, Array]:
    """The values at the watched states, and the sizes that their errors are measured against."""
    values = solution.values(watched_states(solution.model))
    sizes = np.abs(solution.tables[0, 0])
    typical = float(np.median(sizes) or sizes.max() or 1)
    if not len(solution.model.problem.starts):
        return values, np.maximum(np.abs(values), typical)
    return values, error_scales(solution.model, values, typical)


def _backward(solution: RandomGridSolution) -> Iterator[tuple[float, float, float]]:
    """Like `_iterate`, it yields the residual, the error and the share done."""
    tables = solution.tables
    tables[-1] = solution.at_horizon(solution.points)[:2]
    for step in range(len(tables) - 1, 0, -1):
        tables[step - 1] = solution.backup(solution.points, step, solution.search)[0][:2]
        yield float(np.abs(tables[step - 1, 0] - tables[step, 0]).max()), 0.0, (len(tables) - step) / (len(tables) - 1)


def _iterate(solution: RandomGridSolution) -> Iterator[tuple[float, float, float]]:
    model, table = solution.model, solution.tables[0]
    actions = np.zeros((len(model.problem.actions), solution.size))
    options, search = model.problem.options, Effort(True, solution.search.scan, polish=solution.search.polish)
    bound = float(evaluate([model.discount], named(model, solution.points))[0].max())

    def sweep(effort: Effort) -> tuple[float, bool]:
        found, actions[:] = solution.backup(solution.points, 0, effort, actions)
        feasible, before = found[1] <= DOUBLE_SLACK, table.copy()
        table[0], table[1] = found[0], table[1] if effort is KEEP else found[1]
        change = np.abs(table[0] - before[0])[feasible].max(initial=0)
        return float(change), bool((feasible == (before[1] <= DOUBLE_SLACK)).all())

    rate = min(bound, 1 - 1e-6)
    for _ in range(MOST_SEARCHES):
        residual, settled = sweep(search)
        error = residual * rate / (1 - rate)
        tolerance = options.tolerance or options.accuracy / 10 * _scales(solution)[1].min()
        if error <= tolerance and settled:
            yield residual, error, 1.0
            return
        yield residual, error, 0.9 * min(1, tolerance / (error or 1)) ** 0.2
        changes = [sweep(KEEP)[0]]
        while len(changes) < MOST_EVALUATIONS and changes[-1] > 0.05 * changes[0]:
            changes.append(sweep(KEEP)[0])
        if bound == 1 and len(changes) > 1:
            half = len(changes) // 2
            rate = min(1 - 1e-6, (changes[-1] / changes[half - 1]) ** (1 / (len(changes) - half)))
