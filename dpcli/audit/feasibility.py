"""Whether the starts are feasible and their policy safe, and if not, what is broken."""

from collections.abc import Sequence

import numpy as np

from dpcli.audit.assessment import Assessment
from dpcli.audit.opponent import MOST_OUTCOMES, against_opponent, has_bounded_noise, outcome_count
from dpcli.audit.safety import has_feasible_path
from dpcli.audit.solution import IteratedSolution, Solution
from dpcli.bellman.action_values import continuous_actions
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import unless_ended
from dpcli.model.step import Model
from dpcli.model.violation import Violation, constraint_lines, violation_of
from dpcli.records import record
from dpcli.simulate.rollout import Episodes


@record
class Feasibility:
    status: str | None
    """`infeasible`, `violated`, or `inaccurate` where a start has a feasible path that the solution does not hold."""
    violations: list[Violation | None]
    """One a start."""
    warnings: list[str]


def judge_feasibility(solution: Solution, assessment: Assessment) -> Feasibility:
    model, problem, lost = solution.model, solution.model.problem, np.isinf(assessment.value)
    tried, bounded = [assessment.episodes], has_bounded_noise(model)
    inexact = bool(problem.dimensions or continuous_actions(model))
    searchable = model.can_fail and outcome_count(model) <= MOST_OUTCOMES
    if model.noises and searchable and (lost.any() or (bounded and inexact and _noise_can_break(solution))):
        tried.append(against_opponent(solution, problem.starts.T)[0])
    violations, warnings, statuses = list[Violation | None](), [], set[str]()
    for i, start in enumerate(problem.starts):
        violation = _first_violation(model, tried, i) if lost[i] or bounded or not model.noises else None
        violations.append(violation)
        place, broken = problem.place(start), f"breaks {violation}"
        if lost[i] and inexact and searchable and not solution.is_exact and has_feasible_path(solution, start):
            statuses.add("inaccurate")
            warnings.append(f"a feasible path leads from {place}, but the solution cannot hold it; {solution.remedy}")
        elif lost[i]:
            statuses.add("infeasible")
            if violation:
                path = "the start itself" if violation.step == 0 and _is_barred(model, start) else "the safest path"
                warnings.append(f"from {place}, {path} {broken}")
        elif violation:
            statuses.add("violated")
            warnings.append(f"from {place}, {'under some outcomes of the noise, ' * bounded}the policy {broken}")
        elif np.isinf(assessment.gap[i]) and not model.noises:  # its value is only that of the path that it took
            statuses.add("inaccurate")
    status = next((each for each in ("infeasible", "violated", "inaccurate") if each in statuses), None)
    return Feasibility(status, violations, warnings)


def _noise_can_break(solution: Solution) -> bool:
    """Not if every node has a way on, and a decision sees exactly whether its step is allowed."""
    model = solution.model
    if not isinstance(solution, IteratedSolution) or solution.stored.margins is not None or model.problem.final:
        return True
    forbidding = [model.motion.landing_margin, model.action_margin, *[model.motion.cost] * (np.inf in model.cost_range)]
    return any(graph.uses(model.noise_names) for graph in forbidding) or model.problem.options.policy != "auto"


def _is_barred(model: Model, start: Array) -> bool:
    return bool(np.isinf(unless_ended(model, start[:, None], np.zeros(1)))[0])


def _first_violation(model: Model, tried: Sequence[Episodes], start: int) -> Violation | None:
    for runs in tried:
        each = len(runs.violations) // len(model.problem.starts)
        for column in start * each + np.flatnonzero(runs.violations[start * each : (start + 1) * each])[:1]:
            return violation_of(model, runs.breaches[:, column], constraint_lines(model.problem))
    return None
