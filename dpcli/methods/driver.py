"""The one loop that runs every method. It owns the limits, the history and the status."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpcli.audit.assessment import Assessment, assess
from dpcli.audit.feasibility import Feasibility, judge_feasibility
from dpcli.audit.solution import IteratedSolution, Solution
from dpcli.audit.verdict import shares_of_allowed, shortfall
from dpcli.expr.operations import Array
from dpcli.grid.levels import free_axes
from dpcli.iterate.method import Context, Plan, Snapshot
from dpcli.jit.kernel import CompileClock
from dpcli.jit.threads import one_blas_thread
from dpcli.methods.registry import method_module
from dpcli.model.diagnosis import NotANumber
from dpcli.model.step import Model
from dpcli.model.violation import Violation
from dpcli.spec.options import refuse_idle_options
from dpcli.spec.problem import Problem

REMEDIES = {
    "limit": "the sweeps or seconds ran out before the values settled; raise solver.max_sweeps or solver.max_seconds",
    "unbounded": "the total grows without bound; add a discount, a horizon or a stop, or use criterion: average",
    "infeasible": "no policy keeps to the constraints and ranges from at least one start",
    "violated": "the policy breaks a constraint from at least one start; a finer grid may help",
}

REFINE_AGAIN = "make a new Model at these parameters, whose first solve chooses the resolution"
HISTORY_COLUMNS = ("sweep", "seconds", "states", "residual", "error")


@dataclass
class Result:
    """`solution` is None where the status is not-a-number, and `assessment` also where it is unbounded."""

    problem: Problem
    status: str = "limit"
    stopped_by: str = "not-a-number"
    method: str = "auto"
    device: str = "cpu"
    solution: Solution | None = None
    assessment: Assessment | None = None
    error_parts: dict[str, Array] = field(default_factory=dict)
    violations: list[Violation | None] = field(default_factory=list)
    """One a start."""
    last: Snapshot | None = None
    history: list[tuple[float, ...]] = field(default_factory=list)
    """One row of HISTORY_COLUMNS a sweep."""
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    choices: dict[str, Any] = field(default_factory=dict)

    is_bound: bool = False
    """As in `Solution`."""
    is_explained: bool = False
    """Whether a warning tells why it ended at a limit."""

    def fail(self, failure: NotANumber) -> None:
        self.status, self.stopped_by, self.solution = "not-a-number", "not-a-number", None
        self.warnings.append(str(failure))

    def summary(self) -> dict[str, Any]:
        """The `solve` object, in the user's sign, less `run` and `seconds.total`. It may hold non-finite numbers."""
        last = self.last
        return {
            "status": self.status,
            "stopped_by": self.stopped_by,
            "method": self.method,
            "device": self.device,
            "states": last.states if last else 0,
            "sweeps": len(self.history),
            "residual": last.residual if last else None,
            "error_bound": last.error if last else None,
            "seconds": dict(self.seconds),
            "choices": self.choices,
            "warnings": self.warnings,
            "starts": [self._start(i) for i in range(len(self.problem.starts))],
        }

    def _start(self, i: int) -> dict[str, Any]:
        problem, found = self.problem, self.assessment
        entry: dict[str, Any] = {"state": dict(zip(problem.state_names, problem.starts[i].tolist(), strict=True))}
        if not found or not self.last:
            return entry | {"value": None, "action": dict.fromkeys(problem.action_names), "simulated": None}
        entry["value"] = problem.sign * float(found.value[i]) + 0.0
        if self.is_bound:
            entry["bound"] = entry["value"]
        entry["action"] = dict(zip(problem.action_names, (found.action[:, i] + 0.0).tolist(), strict=True))
        entry["simulated"] = problem.sign * float(found.simulated[i]) + 0.0
        extras = {
            "simulated_error": found.simulated_error,
            "violation_rate": None if found.simulated_error is None else found.violation_rate,
            "error_estimate": sum(self.error_parts.values(), np.zeros(1)),
            "sampling_error": self.last.sampling_error,
        }
        entry |= {key: float(values[i]) for key, values in extras.items() if values is not None}
        if self.violations and (violation := self.violations[i]):
            entry["violation"] = vars(violation)
        return entry | {"error_parts": {name: float(part[i]) for name, part in self.error_parts.items()}}


def plan(problem: Problem) -> Plan:
    """What a solve would choose and take. Raises BadInput for whatever a solve would refuse before its first sweep."""
    refuse_idle_options(problem)
    return method_module(problem.options.method).plan(Model(problem))


def solve(
    problem: Problem,
    context: Context | None = None,
    watch: Callable[[Snapshot, Result], None] | None = None,
    history: list[tuple[float, ...]] | None = None,
) -> Result:
    """Run the problem's method. `watch` sees every sweep; `history` is that of the run which `context` resumes. If the
    context keeps an earlier resolution, the caller must `conclude` the result."""
    context, options = context or Context(), problem.options
    if not context.resume:  # a checkpoint goes on only with the options that it was made with
        refuse_idle_options(problem)
    result = Result(problem, history=list(history or []), warnings=context.warnings, choices=context.choices)
    began, compiled, earlier = time.perf_counter(), CompileClock.seconds, history[-1][1] if history else 0.0

    def solving_seconds() -> float:
        return earlier + time.perf_counter() - began - (CompileClock.seconds - compiled)

    stack = ExitStack()
    try:
        stack.enter_context(one_blas_thread())
        snapshots = method_module(options.method).solve(Model(problem), context)
        for snapshot in stack.enter_context(closing(snapshots)):
            error = math.nan if snapshot.error is None else snapshot.error
            result.history.append(
                (len(result.history) + 1, solving_seconds(), snapshot.states, snapshot.residual, error)
            )
            result.last = snapshot
            if watch:
                watch(snapshot, result)
            spent = len(result.history) >= (options.max_sweeps or math.inf)
            if snapshot.verdict or spent or time.perf_counter() - began >= (options.max_seconds or math.inf):
                result.status, result.solution = snapshot.verdict or "limit", snapshot.solution()
                result.stopped_by = snapshot.stopped_by or ("max_sweeps" if spent else "max_seconds")
                result.is_explained = snapshot.verdict == "limit" and bool(result.warnings)
                break
        stack.close()
        result.seconds["solve"] = solving_seconds()
    except NotANumber as failure:
        result.fail(failure)
    finally:
        stack.close()
    if not context.keeps_resolution:
        conclude(result, context)
    result.method = context.choices.pop("method", options.method)
    result.device = "gpu" if context.device == "gpu" else "cpu"
    result.seconds = {
        "compile": CompileClock.seconds - compiled,
        "solve": result.seconds.get("solve", solving_seconds()),
    }
    return result


def conclude(result: Result, context: Context, discretisation: Array | None = None) -> None:
    """`discretisation` is the error of the resolution at each start, where an earlier solve has measured it."""
    try:
        if result.solution and result.status != "unbounded":
            _judge(result, result.solution, context, discretisation)
    except NotANumber as failure:
        result.fail(failure)
    if result.status in REMEDIES and not result.is_explained:
        result.warnings.append(REMEDIES[result.status])


def _judge(result: Result, solution: Solution, context: Context, discretisation: Array | None) -> None:
    """Audit the solution, unless its method has, and let what the paths show overrule a good verdict."""
    last, problem, solution.threads = result.last, result.problem, context.threads
    assert last
    found = result.assessment = last.assessment or assess(solution)
    result.is_bound = solution.is_bound
    iteration = last.error if result.status == "limit" and last.error else 0.0
    result.error_parts = last.error_parts or found.parts(solution.model, iteration, discretisation)
    feasibility = judge_feasibility(solution, found) if len(problem.starts) else Feasibility(None, [], [])
    result.violations = feasibility.violations
    if result.status in ("converged", "inaccurate") and feasibility.status:
        result.status = feasibility.status
        result.warnings[:] = [warning for warning in result.warnings if not warning.startswith("solver.accuracy")]
    elif result.status == "converged" and (context.keeps_resolution or not isinstance(solution, IteratedSolution)):
        stated = context.keeps_resolution and not free_axes(solution.model) and not problem.states_option("accuracy")
        shares = shares_of_allowed(result.error_parts, found.allowed, counts_resolution=not stated)
        if sum(shares.values()) > 1:
            result.status = "inaccurate"
            result.warnings.append(
                shortfall(
                    shares,
                    problem.options.accuracy,
                    REFINE_AGAIN if context.keeps_resolution else "use a method with more states",
                )
            )
    result.warnings += feasibility.warnings + found.warnings
