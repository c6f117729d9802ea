"""How far inside the feasible set a policy must keep, so that no sequence of bounded noise can lead it out.

Interpolated margins err a little at each step, and an opponent adds these errors up. So one is played from the feasible
states nearest to the boundary, and the back-off grows by what it gains, until it can use up no more than USABLE of it.
"""

from dataclasses import replace

import numpy as np

from dpcli.audit.opponent import against_opponent, outcome_count, tested_steps
from dpcli.audit.solution import IteratedSolution
from dpcli.model.margins import DOUBLE_SLACK, sample_points

USABLE, FIRST_STEP, MOST_ROUNDS = 0.7, 0.01, 8
FIRST_LOOK_UPS, LOOK_UPS = 2e6, 2e7
"""For a round, before the opponent has gained anything and after."""
FEWEST_STARTS, MOST_STARTS, DRAWN = 32, 2048, 16


def back_off_until_safe(solution: IteratedSolution) -> None:
    """It stops short of calling a start infeasible, or half of the feasible states."""
    model, problem = solution.model, solution.model.problem
    a_start = 2 * tested_steps(solution) * (solution.look_ups + 4 * outcome_count(model))
    feasible_starts = np.isfinite(solution.values(problem.starts.T)).sum()
    for turn in range(MOST_ROUNDS):
        count = int(np.clip((LOOK_UPS if turn else FIRST_LOOK_UPS) / a_start, FEWEST_STARTS, MOST_STARTS))
        points = sample_points(problem, DRAWN * count + turn * count)
        states = np.array([points[name][turn * count :] for name in problem.state_names])
        margins, before = solution.margins(states, 0), solution.decision
        near = np.flatnonzero(margins + before.back_off <= DOUBLE_SLACK)
        near = near[np.argsort(-margins[near], kind="stable")]
        near = np.append(near[: count // 2], near[count // 2 :: DRAWN])
        if not len(near := near[np.isfinite(solution.values(states[:, near]))]):
            return
        runs, worst = against_opponent(solution, states[:, near])
        gained = worst + (1 - USABLE) * before.back_off
        if gained <= DOUBLE_SLACK and not runs.violations.any():
            return
        most = max(before.back_off, FIRST_STEP)
        back_off = before.back_off + (min(1.5 * gained / USABLE, most) if gained > DOUBLE_SLACK else most)
        solution.decide_by(replace(before, back_off=back_off))
        shrinks = 2 * (margins + back_off <= DOUBLE_SLACK).sum() < (margins <= DOUBLE_SLACK).sum()
        if shrinks or np.isfinite(solution.values(problem.starts.T)).sum() < feasible_starts:
            solution.decide_by(before)
            return
