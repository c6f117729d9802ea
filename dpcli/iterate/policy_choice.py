"""Choosing how a policy decides, by what each way really costs.

A policy decides anew at every step, so a short look ahead is right, unless the table is too rough to trust up close.
And interpolated margins can promise a little too much, so the policy takes the least caution with which it keeps to the
constraints from the starts and, as far as any caution does, from feasible states all over the ranges.
"""

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.audit.opponent import MOST_OUTCOMES, has_bounded_noise, outcome_count
from dpcli.audit.solution import Decision, IteratedSolution
from dpcli.expr.operations import Array
from dpcli.iterate.back_off import back_off_until_safe
from dpcli.simulate.plant import RUNNING, VIOLATION
from dpcli.simulate.rollout import roll_out

MOST_SEGMENTS = 200
CAUTIONS = (0.01, 0.1, 0.5, 1.0)


def choose_policy(solution: IteratedSolution) -> None:
    model = solution.model
    cautious = solution.stored.margins is not None and solution.interpolates_margins
    cautions = (0.0,) if not cautious else CAUTIONS[:1] if model.noises else CAUTIONS
    tried = []
    for caution in cautions:
        if len(solution.look_aheads) > 1 and len(model.problem.starts) and not model.noises:
            cost, decision = best_look_ahead(solution, caution)
        else:
            cost, decision = 0.0, _take(solution, solution.look_aheads[0], caution)
        solution.decide_by(decision)
        faults = (cost == np.inf, *_violations(solution)) if len(cautions) > 1 else ()
        tried.append((faults, decision))
        if not any(faults):
            break
    solution.decide_by(min(tried, key=lambda each: each[0])[1])
    if cautious and has_bounded_noise(model) and outcome_count(model) <= MOST_OUTCOMES:
        back_off_until_safe(solution)


def best_look_ahead(solution: IteratedSolution, caution: float = 0.0) -> tuple[float, Decision]:
    """The least real cost, summed over the starts, and the way of deciding that has it."""
    tried: list[tuple[float, Decision]] = []
    for share in solution.look_aheads:
        decision = _take(solution, share, caution)
        tried.append((_real_cost(solution, min((cost for cost, _ in tried), default=np.inf)), decision))
    return min(tried, key=lambda each: each[0] if each[0] == each[0] else np.inf)


def _take(solution: IteratedSolution, look_ahead: float, caution: float) -> Decision:
    solution.decide_by(Decision(look_ahead, caution))
    solution.decide_by(Decision(look_ahead, caution, escapes=solution.stalls_at(watched_states(solution.model))))
    return solution.decision


def _real_cost(solution: IteratedSolution, to_beat: float) -> float:
    """The run is cut once next to nothing is left to spend, or too much has been. The table prices the rest."""
    model = solution.model

    def enough(steps: int, states: Array, costs: Array, weights: Array) -> bool:
        spent, left = costs.sum(), np.abs(weights * solution.guess(states)).sum()
        beaten = model.cost_range[0] >= 0 and spent > to_beat
        return bool(beaten or left < 1e-3 * abs(spent) or steps >= MOST_SEGMENTS * solution.segment_steps)

    starts = model.problem.starts.T[:, np.isfinite(solution.values(model.problem.starts.T))]
    runs = roll_out(model, solution.controller("auto"), starts, threads=solution.threads, enough=enough)
    left = runs.weight * solution.guess(runs.final) * (runs.ended == RUNNING)
    return np.inf if (runs.ended == VIOLATION).any() else float((runs.cost + left).sum())


def _violations(solution: IteratedSolution) -> tuple[int, int]:
    """From the starts, and from those and some other feasible states together."""
    model, starts = solution.model, solution.model.problem.starts.T
    others = model.sampled_states[:, :23]
    states = np.hstack([starts, others[:, np.isfinite(solution.values(others))]])
    steps = None if model.problem.horizon else 2 * solution.diameter
    runs = roll_out(model, solution.controller("auto"), states, steps=steps, threads=solution.threads)
    fails = runs.ended == VIOLATION
    return int(fails[: starts.shape[1]].sum()), int(fails.sum())
