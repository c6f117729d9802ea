"""Solving at a sequence of resolutions, each started from the last, for every representation.

The sequence ends at the resolution that the user stated or else at the first where, at every start, both the estimated
discretisation error and the gap between the value and the policy's real cost are within `solver.accuracy`.
"""

import gc
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.accuracy import allowed_errors, real_gaps, starts_arrive, watched_states
from dpcli.iterate.backward import Backward
from dpcli.iterate.error_estimate import discretisation_errors, relative_change
from dpcli.iterate.fixed_point import FixedPoint
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.operator import Operator
from dpcli.iterate.policy_choice import best_look_ahead, choose_policy
from dpcli.iterate.representation import Representation, Resolution
from dpcli.iterate.solution import Checkpoint, IteratedSolution, NodeTables, Snapshot
from dpcli.iterate.stopping import Stop
from dpcli.iterate.tolerance import Tolerance, tolerance_for
from dpcli.iterate.traits import SHORT_EVALUATIONS, Recipe
from dpcli.jit.threads import deferred_interrupt
from dpcli.model.diagnosis import NotANumber
from dpcli.model.properties import has_jumps

REDRAWS, STUDENT_95 = 5, 2.776
"""The sampling error is the half-width of a 95% interval, from solves on this many sets of draws."""
COLLECTED_NODES = 3_000_000
"""From this size on, a coarser resolution's tables are worth a pass of the garbage collector."""

Record = tuple[Sequence[int], Sequence[float]]
"""A resolution's shape, and its values at the watched states."""


class Refinement:
    def __init__(self, representation: Representation[Any]) -> None:
        self._representation, self._model, self._context = representation, representation.model, representation.context
        self._history: list[Record] = []
        """Of the resolutions before the present one."""
        self._iteration: Iteration
        self._resolution: Resolution
        self._go_on: Callable[[], None] | None = None
        """From a resolution's last sweep until the next is ready: what comes next."""
        self._answer: IteratedSolution | None = None

    def snapshots(self) -> Generator[Snapshot, None, None]:
        self._context.choices["method"] = self._representation.recipe.method
        with deferred_interrupt() as interrupt:
            self._representation.heed(interrupt)
            if not self._context.resume:
                self._open(self._representation.first())
            elif (resumed := self._restore(self._context.resume)).verdict:
                yield resumed
            while True:
                if self._go_on:
                    self._go_on()
                    self._go_on = None
                    if self._iteration.operator.size >= COLLECTED_NODES:
                        gc.collect()  # a solution's readers refer to one another, and to its tables
                if interrupt.is_set():
                    raise KeyboardInterrupt
                try:
                    self._sweep()
                except NotANumber:  # a stated resolution may never meet that state
                    if not (stated := self._representation.stated(self._iteration.operator, None)):
                        raise
                    self._open(stated)
                else:
                    yield self._snapshot()

    def _sweep(self) -> None:
        while self._iteration.evaluates_next and not self._representation.reports_evaluations:
            self._iteration.sweep()
        self._iteration.sweep()

    def _open(self, operator: Operator, coarser: Iteration | None = None, final: bool = False) -> None:
        self._iteration = self._iteration_on(operator, self._representation.recipe, coarser, final)
        self._resolution = self._representation.resolution(operator)

    def _iteration_on(self, operator: Operator, recipe: Recipe, coarser: Iteration | None, final: bool) -> Iteration:
        if self._model.problem.horizon:
            return Backward(operator)

        def trial(tables: NodeTables) -> tuple[float, float]:
            solution = self._representation.solution(operator, tables)
            return best_look_ahead(solution)[0], float(solution.values(watched_states(self._model)).sum())

        resolution = self._representation.resolution(operator)
        tolerance = self._tolerance(operator, recipe, final or resolution.final)
        return FixedPoint(
            operator, recipe, tolerance, trial, warm=resolution.warm, salt=resolution.salt, coarser=coarser
        )

    def _tolerance(self, operator: Operator, recipe: Recipe, final: bool) -> Tolerance:
        """The discretisation error is taken to be the last changes or, before there are any, that of a second-order
        scheme."""
        values = self._compared(self._history)[0][-3 if final else -2 :] if self._history else np.zeros(0)
        values = values[1:] if len(values) == 3 and not np.isfinite(values[0]).all() else values
        if len(values) < 2 or not np.isfinite(values).all():
            problem, shape = self._model.problem, self._representation.resolution(operator).shape
            cells = math.prod(shape)
            if len(shape) == len(problem.states):
                pairs = zip(shape, problem.states, strict=True)
                cells = math.prod(count - (not state.wraps) for count, state in pairs if state.kind == "continuous")
            expected = 100 / max(cells, 1) ** (2 / max(problem.dimensions, 1))
        else:
            expected = relative_change(values)
        return tolerance_for(operator.traits, recipe, final, expected)

    def _compared(self, records: list[Record]) -> tuple[Array, float]:
        """The values at the last resolution and at those whole steps coarser, and the last ratio of widths."""
        representation, picked = self._representation, records[-1:]
        for record in reversed(records[:-1]):
            if representation.ratio(record[0], picked[0][0]) >= representation.least_ratio:
                picked.insert(0, record)
        ratio = representation.ratio(picked[-2][0], picked[-1][0]) if len(picked) > 1 else 1.0
        return np.array([values for _, values in picked]), max(ratio, 1.1)

    def _snapshot(self) -> Snapshot:
        iteration, (begin, end) = self._iteration, self._resolution.work
        done = begin + iteration.share_done * (end - begin)
        snapshot = Snapshot(
            iteration.operator.size,
            iteration.residual,
            self._solution,
            done,
            error=iteration.error,
            checkpoint=self._save,
        )
        if not (stop := iteration.stop):
            return snapshot
        return self._if_unbounded(snapshot, stop) if stop.outcome == "unbounded" else self._reviewed(snapshot, stop)

    def _plan_finer(self, record: Record | None) -> bool:
        iteration = self._iteration
        if not (build := self._representation.finer(iteration.operator, iteration)):
            return False

        def go_on() -> None:
            operator = build()  # until it is ready, Ctrl-C checkpoints the coarser one
            self._history += [record] if record else []
            self._open(operator, iteration)

        self._go_on = go_on
        return True

    def _plan_tightening(self) -> None:
        iteration = self._iteration
        self._go_on = lambda: iteration.tighten(self._tolerance(iteration.operator, self._representation.recipe, True))

    def _if_unbounded(self, snapshot: Snapshot, stop: Stop) -> Snapshot:
        """A start that shares a cell with a node which never arrives drifts with it, until the cells are finer."""
        iteration, resolution = self._iteration, self._resolution
        if not iteration.final:
            if not ((resolution.coarse or not resolution.may_answer) and self._plan_finer(None)):
                self._plan_tightening()
            return snapshot
        if not (self._model.problem.dimensions and starts_arrive(self._solution_of(iteration))):
            return replace(snapshot, verdict="unbounded", stopped_by=stop.rule)
        if self._representation.adapts and self._plan_finer(None):
            return snapshot
        self._context.warnings.append("the values grow without bound although the starts arrive; state a finer grid")
        return replace(snapshot, verdict="limit", stopped_by=stop.rule)

    def _reviewed(self, snapshot: Snapshot, stop: Stop) -> Snapshot:
        representation, iteration, resolution = self._representation, self._iteration, self._resolution
        solution = self._solution_of(iteration)
        values = solution.values(watched_states(self._model)).copy()
        record = resolution.shape, values.tolist()
        errors = self._errors([*self._history, record])
        eligible = resolution.may_answer and (iteration.final or stop.outcome == "converged")
        accurate = chosen = eligible and representation.adapts and self._is_within(solution, values, errors)
        if chosen:
            choose_policy(solution)
            accurate = self._is_within(solution, values, real_gaps(solution, values))
        if not accurate and (representation.adapts or not resolution.may_answer) and self._plan_finer(record):
            return snapshot
        if not iteration.final:
            self._plan_tightening()
            return snapshot

        if not chosen:
            choose_policy(solution)
        rule = stop.rule
        if representation.adapts and stop.outcome == "converged":
            rule = "accuracy" if accurate else representation.limit_rule
        worst = float(errors[np.isfinite(values)].max(initial=0))
        shortfall = (
            representation.shortfall(iteration.operator, worst) if representation.adapts and not accurate else None
        )
        if (sampling := self._sampling_errors()) is not None:
            errors = np.where(np.isfinite(errors), errors, 0) + sampling
        self._answer = solution
        self._context.warnings += filter(None, (shortfall, stop.warning))
        return replace(
            snapshot,
            done=1.0,
            verdict=stop.outcome,
            stopped_by=rule,
            discretisation_error=errors,
            sampling_error=sampling,
        )

    def _errors(self, records: list[Record]) -> Array:
        if not self._model.problem.dimensions:
            return np.full(len(records[-1][1]), self._iteration.error_left)
        errors = discretisation_errors(*self._compared(records), self._representation.order, has_jumps(self._model))
        return errors + self._iteration.error_left

    def _is_within(self, solution: IteratedSolution, values: Array, errors: Array) -> bool:
        feasible = np.isfinite(values)
        if self._resolution.coarse and not (feasible.all() if len(self._model.problem.starts) else feasible.any()):
            return False  # finer cells may find a way through
        return bool((errors <= allowed_errors(self._model, values, solution.stored.typical_value()))[feasible].all())

    def _sampling_errors(self) -> Array | None:
        """They hardly depend on the resolution, so they are measured at a coarse one."""
        values = []
        for redraw in range(REDRAWS):
            if not (operator := self._representation.redrawn(self._model.problem.options.seed + redraw)):
                return None
            iteration = self._iteration_on(operator, SHORT_EVALUATIONS, None, final=True)
            while not iteration.stop:
                iteration.sweep()
            values.append(self._solution_of(iteration).values(watched_states(self._model)).copy())
        with np.errstate(invalid="ignore"):
            return STUDENT_95 * np.std(values, axis=0, ddof=1)

    def _solution_of(self, iteration: Iteration) -> IteratedSolution:
        return self._representation.solution(iteration.operator, iteration.tables())

    def _solution(self) -> IteratedSolution:
        """At the stated resolution, even if a limit cut the solve short at a coarser one."""
        representation, iteration, solution = self._representation, self._iteration, self._answer
        if not solution:
            if stated := representation.stated(iteration.operator, iteration):
                iteration = self._iteration_on(stated, representation.recipe, None, final=True)
            solution = self._solution_of(iteration)
            if not (iteration.stop and iteration.stop.outcome == "unbounded"):
                choose_policy(solution)
        self._context.choices |= representation.choices(iteration.operator, len(self._history) + 1)
        return solution

    def _save(self) -> Checkpoint:
        iteration, saved = self._iteration, self._iteration.checkpoint()
        facts = {"history": self._history, "final": iteration.final, "concluding": iteration.stop is not None}
        facts |= {"resolution": self._representation.describe(iteration.operator), "iteration": saved.facts}
        return Checkpoint(facts, saved.arrays)

    def _restore(self, checkpoint: Checkpoint) -> Snapshot:
        facts = checkpoint.facts
        self._history = [(shape, values) for shape, values in facts["history"]]
        self._open(self._representation.rebuilt(facts["resolution"], checkpoint.arrays), final=facts["final"])
        self._iteration.restore(Checkpoint(facts["iteration"], checkpoint.arrays))
        checkpoint.arrays.clear()
        return self._snapshot()
