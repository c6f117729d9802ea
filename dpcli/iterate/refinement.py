"""Solving, auditing the answer, and spending more on whichever part of its error is largest, for every representation.

The parts are those of `audit`. More sweeps shrink that of the iteration; a finer resolution, started from the last,
that of the resolution; and a higher `Rigour`, with which the solve begins again, those of the expectation and the
search. It ends when together they are within `solver.accuracy` at every start, or when nothing more can be afforded.
"""

import gc
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from dpcli.audit.accuracy import allowed_errors, starts_arrive, watched_states
from dpcli.audit.assessment import Assessment, assess, sampled_visits
from dpcli.audit.solution import IteratedSolution, NodeTables
from dpcli.audit.verdict import shares_of_allowed, shortfall
from dpcli.audit.visits import Sample
from dpcli.bellman.noise_rules import LEAST_LATTICE
from dpcli.expr.operations import Array
from dpcli.iterate.backward import Backward
from dpcli.iterate.error_estimate import discretisation_errors, relative_change
from dpcli.iterate.fixed_point import FixedPoint
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.method import Checkpoint, Context, Snapshot
from dpcli.iterate.operator import Operator
from dpcli.iterate.policy_choice import best_look_ahead, choose_policy
from dpcli.iterate.probes import has_settled, probe
from dpcli.iterate.representation import Representation, Resolution
from dpcli.iterate.stopping import Stop
from dpcli.iterate.tolerance import Tolerance, tolerance_for
from dpcli.iterate.traits import SHORT_EVALUATIONS, Recipe, patience
from dpcli.jit.threads import deferred_interrupt
from dpcli.model.diagnosis import NotANumber
from dpcli.model.properties import has_jumps
from dpcli.model.rigour import OUTCOME_GROWTH, SEARCH_GROWTH, Rigour
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.errors import BadInput

REDRAWS, STUDENT_95 = 5, 2.776
"""The sampling error is the half-width of a 95% interval, from solves on this many sets of draws."""
COLLECTED_ENTRIES = 6_000_000
"""From this size on, a coarser resolution's tables are worth a pass of the garbage collector."""

RIGOROUS = ("expectation", "search")
SECONDS_A_Q = 8e-9
MOST_LEVEL, MOST_HINTS = 7, 16
CHEAP_SECONDS = 0.15
"""Of one core. For this much, errors are shrunk that are already within the accuracy or lie away from the starts."""
WORTH_SHRINKING = 0.25
"""Of the allowed error."""
FAR_OFF = 10
"""If the first two resolutions differ by this many times the allowed error, the nodes may lie in the wrong place."""


@record
class Record:
    """Of a resolution that is done."""

    shape: Sequence[int]
    values: Sequence[float]
    """At the watched states."""
    probed: Sequence[Sequence[float]] = ()
    audited: bool = False


class Audit(NamedTuple):
    solution: IteratedSolution
    assessment: Assessment
    record: Record


class Refinement:
    def __init__(self, build: Callable[[Model], Representation[Any]], model: Model, context: Context) -> None:
        if context.resume:
            model = Model(model.problem, Rigour(**context.resume.facts["rigour"]))
        self._build, self._context, self._representation = build, context, build(model)
        self._history: list[Record] = []
        """Of the resolutions before the present one."""
        self._iteration: Iteration
        self._resolution: Resolution
        self._is_strict = False
        """Whether the present iteration may not leave what the discretisation error hides."""
        self._tried: dict[str, Sequence[Any]] = {}
        """For the expectation and the search: what was last spent on for its sake, and its error before that."""
        self._go_on: Callable[[], None] | None = None
        """From a resolution's last sweep until the next is ready: what comes next."""
        self._answer: IteratedSolution | None = None

    @property
    def _model(self) -> Model:
        return self._representation.model

    def snapshots(self) -> Generator[Snapshot, None, None]:
        self._context.choices["method"] = self._representation.recipe.method
        with deferred_interrupt() as interrupt:
            self._interrupt = interrupt
            self._representation.heed(interrupt)
            if not self._context.resume:
                self._open(self._representation.first())
            elif (resumed := self._restore(self._context.resume)).verdict:
                yield resumed
            while True:
                if self._go_on:
                    self._go_on()
                    self._go_on = None
                    if self._iteration.operator.values.size >= COLLECTED_ENTRIES:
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
        resolution = self._representation.resolution(operator)
        if self._model.problem.horizon:
            return Backward(operator, resolution.warm)

        def trial(tables: NodeTables) -> tuple[float, float]:
            solution = self._representation.solution(operator, tables)
            return best_look_ahead(solution)[0], float(solution.values(watched_states(self._model)).sum())

        tolerance = self._tolerance(operator, recipe, final or resolution.final)
        elimination = self._context.elimination
        return FixedPoint(
            operator,
            recipe,
            tolerance,
            trial,
            warm=resolution.warm,
            salt=resolution.salt,
            coarser=coarser,
            elimination=elimination,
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
        return tolerance_for(operator.traits, recipe, final, 0.0 if self._is_strict else expected)

    def _compared(self, records: list[Record]) -> tuple[Array, float]:
        """The values at the last resolution and at those whole steps coarser, and the last ratio of widths."""
        representation, picked = self._representation, records[-1:]
        for earlier in reversed(records[:-1]):
            if representation.ratio(earlier.shape, picked[0].shape) >= representation.least_ratio:
                picked.insert(0, earlier)
        ratio = representation.ratio(picked[-2].shape, picked[-1].shape) if len(picked) > 1 else 1.0
        return np.array([record.values for record in picked]), max(ratio, 1.1)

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
            if iteration.fails_to_contract and iteration.final and self._representation.adapts:
                self._plan_contraction()
            return snapshot
        return self._if_unbounded(snapshot, stop) if stop.outcome == "unbounded" else self._reviewed(snapshot, stop)

    def _plan_finer(self, record: Record | None) -> bool:
        iteration = self._iteration
        if not (build := self._representation.finer(iteration.operator, iteration)):
            return False

        def go_on() -> None:
            operator = build()  # until it is ready, Ctrl-C checkpoints the coarser one
            self._history, self._is_strict = self._history + ([record] if record else []), False
            self._open(operator, iteration)

        self._go_on = go_on
        return True

    def _plan_tightening(self, strict: bool = False) -> None:
        def go_on() -> None:
            self._is_strict = strict
            self._iteration.tighten(self._tolerance(self._iteration.operator, self._representation.recipe, True))

        self._go_on = go_on

    def _plan_rigour(self, rigour: Rigour) -> bool:
        try:
            representation = self._build(Model(self._model.problem, rigour))
        except BadInput:  # it has passed a limit on outcomes, plans or memory
            return False

        def go_on() -> None:
            representation.heed(self._interrupt)
            operator = representation.first()
            self._representation, self._history, self._is_strict = representation, [], False
            self._open(operator)

        self._go_on = go_on
        return True

    def _plan_contraction(self) -> bool:
        """Monotone backups cannot stall under a discount, nor make a gain out of an overshoot."""
        model, traits = self._model, self._iteration.operator.traits
        free = model.problem.options.interpolation == "auto" and model.problem.options.tolerance is None
        able = free and not (traits.monotone or model.rigour.monotone)
        return able and self._plan_rigour(replace(model.rigour, monotone=True))

    def _seconds(self, growth: float) -> float:
        """On one core, for `growth` times the work at the present resolution. It is a formula, so that nothing decided
        by it depends on the load."""
        traits = self._iteration.operator.traits
        return growth * SECONDS_A_Q * self._iteration.tries * max(traits.nodes, 16) * traits.outcomes

    def _plan_more_resolution(self, audit: Audit) -> bool:
        """Nodes in better places if that gains much, and else more nodes."""
        adapts = self._representation.adapts
        return adapts and (
            self._plan_focus(audit.solution, lambda: audit.assessment.visits) or self._plan_finer(audit.record)
        )

    def _plan_focus(self, solution: IteratedSolution, visits: Callable[[], Sample | None]) -> bool:
        rigour = self._representation.refocused(solution, visits) if self._seconds(2) <= patience(self._model) else None
        return bool(rigour and self._plan_rigour(rigour))

    def _plan_shrinking(self, part: str, seconds: float, audit: Audit) -> bool:
        """Spend on one part of the error, if that is dp's to choose and takes no more than `seconds`."""
        model, options, rigour = self._model, self._model.problem.options, self._model.rigour
        if part == "resolution":
            return self._plan_more_resolution(audit)
        if part == "iteration":
            able = not (self._is_strict or options.tolerance or model.problem.horizon) and self._seconds(3) <= seconds
            if able:
                self._plan_tightening(strict=True)
            return able
        if part == "search":
            hinted = replace(rigour, hints=[*rigour.hints, *audit.assessment.better_plans][:MOST_HINTS])
            widens = self._iteration.operator.traits.scan > 1 and self._seconds(SEARCH_GROWTH) <= seconds
            learns = len(hinted.hints) > len(rigour.hints) and self._seconds(2) <= seconds
            wider = replace(hinted, search=rigour.search + 1)
            return (widens and self._plan_rigour(wider)) or (learns and self._plan_rigour(hinted))
        growth = max(OUTCOME_GROWTH, LEAST_LATTICE * OUTCOME_GROWTH / self._iteration.operator.traits.outcomes)
        able = options.samples is None and options.expectation != "gaussian" and rigour.outcomes < MOST_LEVEL
        return (
            able
            and self._seconds(growth) <= seconds
            and self._plan_rigour(replace(rigour, outcomes=rigour.outcomes + 1))
        )

    def _plan_remedy(self, part: str, seconds: float, audit: Audit) -> bool:
        """An expectation that is tabulated along an axis may need finer cells, not more outcomes, and so may a search
        among a table's ripples. So where one remedy has left the error as it was, the other is next."""
        if part not in RIGOROUS:
            return self._plan_shrinking(part, seconds, audit)
        (last, before), error = self._tried.get(part, (part, 0.0)), float(getattr(audit.assessment, part).sum())
        helped = not before or not error or error < 0.95 * before
        refines = self._model.problem.dimensions and (helped if last == "resolution" else not helped)
        refines = refines and self._seconds(4) <= seconds
        for remedy in ("resolution", part) if refines else (part,):
            if self._plan_shrinking(remedy, seconds, audit):
                self._go_on = partial(self._note_remedy, cast(Any, self._go_on), part, remedy, error)
                return True
        return False

    def _note_remedy(self, go_on: Callable[[], None], part: str, remedy: str, error: float) -> None:
        go_on()
        self._tried = self._tried | {part: (remedy, error)}

    def _if_unbounded(self, snapshot: Snapshot, stop: Stop) -> Snapshot:
        """A start that shares a cell with a node which never arrives drifts with it, until the cells are finer."""
        iteration, resolution = self._iteration, self._resolution
        if not iteration.final:
            if not ((resolution.coarse or not resolution.may_answer) and self._plan_finer(None)):
                self._plan_tightening()
            return snapshot
        if any(record.audited for record in self._history) and self._plan_contraction():  # a coarser table had settled
            return snapshot
        if not (self._model.problem.dimensions and starts_arrive(self._solution_of(iteration))):
            return replace(snapshot, verdict="unbounded", stopped_by=stop.rule)
        if self._representation.adapts and self._plan_finer(None):
            return snapshot
        self._context.warnings.append("the values grow without bound although the starts arrive; state a finer grid")
        return replace(snapshot, verdict="limit", stopped_by=stop.rule)

    def _reviewed(self, snapshot: Snapshot, stop: Stop) -> Snapshot:
        representation, iteration, model = self._representation, self._iteration, self._model
        discounted = iteration.operator.traits.discount < 1
        if stop.outcome == "limit" and stop.rule == "stalled" and discounted and self._plan_contraction():
            return snapshot
        solution = self._solution_of(iteration)
        values = solution.values(watched_states(model)).copy()
        is_small = representation.adapts and self._seconds(1) <= CHEAP_SECONDS
        record = Record(self._resolution.shape, values.tolist(), probe(solution).tolist() if is_small else ())
        errors = self._discretisation_errors([*self._history, record])
        eligible = self._resolution.may_answer and (iteration.final or stop.outcome == "converged")
        coarse = representation.adapts and not self._is_fine_enough(solution, values, errors)
        # An audit is dear. It comes at the first chance, in case finer cells are not what is needed, and at the last.
        # Under noise it is dearer than a small first grid, which is therefore refined without one.
        waits = coarse and eligible and is_small and bool(model.noises) and len(self._history) <= 2
        audits_now = eligible and not (waits or (coarse and any(each.audited for each in self._history)))
        far_off = (
            representation.adapts
            and len(self._history) == 1
            and np.isfinite(values).all()
            and not self._is_fine_enough(solution, values, errors / FAR_OFF)
        )
        if (far_off or waits) and self._plan_focus(solution, partial(sampled_visits, solution)):
            return snapshot
        if not audits_now and self._plan_finer(record):
            return snapshot
        # Unless an audit is due, a finer resolution has just been refused, and splitting a trie is dear.
        if not iteration.final and not (audits_now and representation.finer(iteration.operator, iteration)):
            self._plan_tightening()  # this is the last, so one audit will do
            return snapshot

        choose_policy(solution)
        assessment, record = assess(solution), replace(record, audited=True)
        if representation.averages_over_nodes:
            errors, others = np.maximum(errors, assessment.expectation), set(assessment.elsewhere) - {"expectation"}
            assessment = replace(assessment, expectation=np.zeros_like(errors), elsewhere=tuple(others))
        parts = assessment.parts(model, iteration.error_left, errors)
        counts = not representation.is_stated or model.problem.states_option("accuracy")
        shares = shares_of_allowed(parts, assessment.allowed, counts)
        if self._plan_spending(
            shares_of_allowed(parts, assessment.allowed, counts or representation.adapts),
            coarse,
            Audit(solution, assessment, record),
        ):
            return snapshot
        if not iteration.final:
            self._plan_tightening()
            return snapshot

        verdict, rule = cast(Any, stop.outcome), stop.rule
        unknown = counts and representation.adapts and not np.isfinite(errors[np.isfinite(values)]).all()
        if verdict == "converged" and (sum(shares.values()) > 1 or unknown):
            verdict, largest = "inaccurate", next(iter(shares))
            rule = representation.limit_rule if largest == "resolution" and representation.adapts else "error-budget"
            shares = {"resolution": math.inf} if unknown else shares
            self._context.warnings.append(shortfall(shares, model.problem.options.accuracy, representation.remedy))
        elif verdict == "converged" and representation.adapts:
            rule = representation.limit_rule if coarse else "accuracy"
        sampling, self._answer = self._sampling_errors(), solution
        self._context.elimination = iteration.elimination
        self._context.warnings += [stop.warning] * bool(stop.warning)
        return replace(
            snapshot,
            done=1.0,
            verdict=verdict,
            stopped_by=rule,
            assessment=assessment,
            error_parts=parts,
            sampling_error=sampling,
        )

    def _plan_spending(self, shares: dict[str, float], coarse: bool, audit: Audit) -> bool:
        """`shares` are of the allowed error, the largest first."""
        _, assessment, record = audit
        budget, needed = patience(self._model), sum(shares.values()) > 1
        # A higher rigour begins again, so a part that fits by itself waits for those that need not.
        for part in sorted(shares, key=lambda part: part in RIGOROUS and shares[part] < 1) if needed else ():
            if shares[part] > WORTH_SHRINKING and self._plan_remedy(part, budget, audit):
                return True
            if shares[part] > 1:
                break  # the accuracy is out of reach
        traits = self._iteration.operator.traits
        decisions = assessment.episodes.steps.sum() * traits.plans * traits.outcomes
        cheap = CHEAP_SECONDS - SECONDS_A_Q * decisions  # the audit would have to be made again
        for part in () if needed else RIGOROUS:
            wanted = shares[part] > WORTH_SHRINKING or part in assessment.elsewhere
            if wanted and self._plan_remedy(part, cheap, audit):
                return True
        if (
            not coarse
            and record.probed
            and self._history
            and self._history[-1].probed
            and self._seconds(4) <= CHEAP_SECONDS
        ):
            probed = np.array(self._history[-1].probed), np.array(record.probed)
            coarse = not has_settled(self._model, *probed, assessment.episodes)
        if coarse:
            return self._plan_shrinking("resolution", budget, audit)
        # Nodes that have had to crowd once may hide still finer detail, on which successive grids agree by luck.
        crowds = bool(self._model.rigour.focus) and self._seconds(2) <= cheap
        return crowds and self._plan_focus(audit.solution, lambda: assessment.visits)

    def _discretisation_errors(self, records: list[Record]) -> Array:
        if not self._model.problem.dimensions:
            return np.zeros(len(records[-1].values))
        return discretisation_errors(*self._compared(records), self._representation.order, has_jumps(self._model))

    def _is_fine_enough(self, solution: IteratedSolution, values: Array, errors: Array) -> bool:
        feasible = np.isfinite(values)
        if self._resolution.coarse and not (feasible.all() if len(self._model.problem.starts) else feasible.any()):
            return False  # finer cells may find a way through
        return bool((errors <= allowed_errors(self._model, values, solution.typical_value(values)))[feasible].all())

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
        facts: dict[str, Any] = {"rigour": vars(self._model.rigour), "strict": self._is_strict, "tried": self._tried}
        facts |= {
            "history": list(map(vars, self._history)),
            "final": iteration.final,
            "concluding": iteration.stop is not None,
        }
        facts |= {"resolution": self._representation.describe(iteration.operator), "iteration": saved.facts}
        return Checkpoint(facts, saved.arrays)

    def _restore(self, checkpoint: Checkpoint) -> Snapshot:
        facts = checkpoint.facts
        self._history, self._is_strict = [Record(**each) for each in facts["history"]], facts["strict"]
        self._tried = facts["tried"]
        self._open(self._representation.rebuilt(facts["resolution"], checkpoint.arrays), final=facts["final"])
        self._iteration.restore(Checkpoint(facts["iteration"], checkpoint.arrays))
        checkpoint.arrays.clear()
        return self._snapshot()
