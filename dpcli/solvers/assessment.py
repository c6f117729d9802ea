"""How good a solution really is: its value at each start beside the cost that its policy incurs from there."""

from dataclasses import dataclass

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.thinness import thin_regions
from dpcli.solvers.solution import Solution
from dpcli.trajectory.rollout import MOST_STEPS, RUNNING, VIOLATION, Episodes, expected_steps, roll_out

DISAGREEMENT = 0.05
LOOK_UP_BUDGET = 4e7
"""Under noise, the number of episodes is what this many look-ups pay for, between 64 and 4096."""


@dataclass(frozen=True)
class Assessment:
    """One entry, or column, a start. Costs are minimised costs."""

    value: Array
    action: Array
    simulated: Array
    simulated_error: Array | None
    violation_rate: Array
    episodes: Episodes
    """Without noise, these hold their paths."""
    warnings: list[str]

    @property
    def status(self) -> str | None:
        if np.isinf(self.value).any():
            return "infeasible"
        return "violated" if self.simulated_error is None and self.violation_rate.any() else None

    def error_estimate(self, discretisation: Array | None) -> Array:
        """A method's own estimate, raised to the gap between value and real cost that chance does not explain."""
        with np.errstate(invalid="ignore"):
            gap = np.abs(self.value - self.simulated)
        own = np.full_like(gap, np.inf) if discretisation is None else discretisation
        if self.simulated_error is None:
            return np.where(np.isfinite(own), np.fmax(own, gap), gap)
        return np.where(np.isfinite(own), np.fmax(own, gap - 4 * self.simulated_error), gap + 2 * self.simulated_error)


def episode_count(solution: Solution, starts: int) -> int:
    if not solution.model.noises:
        return 1
    affordable = LOOK_UP_BUDGET / (solution.look_ups * expected_steps(solution.model) * max(starts, 1))
    return int(np.clip(affordable // 16 * 16, 64, 4096))


def assess(solution: Solution, threads: int | None = None) -> Assessment:
    model = solution.model
    problem, random = model.problem, bool(model.noises)
    starts, controller = problem.starts.T, solution.controller()
    count = episode_count(solution, len(problem.starts))
    value, action = solution.values(starts).copy(), controller(starts, 0).copy()
    runs = roll_out(
        model, controller, starts, episodes=count, seed=problem.options.seed, record=not random, threads=threads
    )
    costs, cut = runs.cost, (runs.ended == RUNNING) & (problem.criterion == "total")
    if runs.weight is not None and (discounted := cut & (runs.weight < 1)).any():  # the table prices what is left
        step = int(runs.steps.max()) % (problem.period or 1)
        costs, cut = costs + np.where(discounted, runs.weight * solution.values(runs.final, step), 0), cut & ~discounted
    costs, ended = costs.reshape(-1, count), runs.ended.reshape(-1, count)
    simulated, violation_rate = costs.mean(axis=1), (ended == VIOLATION).mean(axis=1)
    error = costs.std(axis=1, ddof=1) / np.sqrt(count) if random else None

    warnings = [
        f"a simulated path leaves the range of {state.name} (it reaches {reached:.4g}), where the table is only read "
        "at its edge; widen the range"
        for state, least, greatest in zip(problem.states, runs.least, runs.greatest, strict=True)
        for edge, reached, beyond in zip(
            state.edges, (least, greatest), (least < state.low, greatest > state.high), strict=True
        )
        if edge == "extend" and beyond
    ]
    warnings += thin_regions(model)
    if cut.any():
        warnings.append(f"a simulated path had neither ended nor settled after {MOST_STEPS:,} steps, and was cut there")
    for i, start in enumerate(problem.starts):
        place = problem.place(start)
        gap, noise = abs(value[i] - simulated[i]), 3 * error[i] if error is not None else 0
        if np.isinf(value[i]) and not random and not violation_rate[i] and ended[i, 0] != RUNNING:
            value[i] = simulated[i]
            warnings.append(f"the table calls {place} infeasible, but its path is feasible: its value is that path's")
        elif np.isinf(value[i]):
            action[:, i], simulated[i] = np.nan, np.inf
        elif violation_rate[i] and not random:
            simulated[i] = np.inf
            warnings.append(f"the simulated path from {place} breaks a constraint at step {runs.steps[i]}")
        elif gap > DISAGREEMENT * max(abs(value[i]), abs(simulated[i])) + noise + 1e-9:
            shown = f"value {problem.sign * value[i]:.6g} and simulated {problem.sign * simulated[i]:.6g}"
            warnings.append(f"at {place}, {shown} disagree by more than 5%; a finer grid may help")
    return Assessment(value, action, simulated, error, violation_rate, runs, warnings)
