"""How good a solution really is: its value at each start beside the cost that its policy incurs from there."""

from dataclasses import dataclass

import numpy as np

from dpcli.expr.graph import evaluate, ordered
from dpcli.expr.operations import Array
from dpcli.iterate.solution import Solution
from dpcli.model.margins import median
from dpcli.model.step import Model
from dpcli.model.stiffness import too_long_steps
from dpcli.model.thinness import thin_regions
from dpcli.simulate.plant import RUNNING, VIOLATION
from dpcli.simulate.rollout import AVERAGED_STEPS, MOST_STEPS, Episodes, expected_steps, roll_out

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
    is_fair: bool = True
    """Whether a gap says anything of the value. A finite chain's long run is proved, and may outlast a simulation."""
    unknown: Array | bool = False
    """Where the value is only that of one feasible path, which may be any amount worse than the best."""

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
        chance = 0 if self.simulated_error is None else self.simulated_error
        unexplained = gap - 4 * chance if self.is_fair else 0
        estimate = np.where(np.isfinite(own), np.fmax(own, unexplained), gap + 2 * chance)
        return np.where(self.unknown, np.inf, estimate + 0.0)


def episode_count(solution: Solution, starts: int) -> int:
    if not solution.model.noises:
        return 1
    affordable = LOOK_UP_BUDGET / (solution.look_ups * expected_steps(solution.model) * max(starts, 1))
    return int(np.clip(affordable // 16 * 16, 64, 4096))


def _with_what_is_left(solution: Solution, runs: Episodes) -> tuple[Array, Array]:
    """The table prices the rest of a run that was cut short. Also returns which runs were cut with all of it still to
    come. One that has spent nothing may be idling for ever by choice, and gets nothing."""
    problem, running = solution.model.problem, runs.ended == RUNNING
    if problem.criterion != "total" or not running.any():
        return runs.cost, np.zeros_like(running)
    cut = running & (runs.weight == 1)
    priced = running & ~(cut & (runs.cost == 0) & bool(problem.actions))
    left = solution.values(runs.final, int(runs.steps.max()) % (problem.period or 1))
    return runs.cost + np.where(priced, runs.weight * left, 0), cut


def assess(solution: Solution, threads: int | None = None) -> Assessment:
    model = solution.model
    problem, random = model.problem, bool(model.noises)
    starts, controller = problem.starts.T, solution.controller()
    count = episode_count(solution, len(problem.starts))
    value, action = solution.values(starts).copy(), controller(starts, 0).copy()
    runs = roll_out(
        model, controller, starts, episodes=count, seed=problem.options.seed, record=not random, threads=threads
    )
    costs, cut = _with_what_is_left(solution, runs)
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
    warnings += thin_regions(model) + too_long_steps(model)
    if cut.any():
        warnings.append(f"a simulated path had neither ended nor settled after {MOST_STEPS:,} steps, and was cut there")
    unknown = np.zeros(len(value), bool)
    for i, start in enumerate(problem.starts):
        place = problem.place(start)
        gap, noise = abs(float(value[i]) - float(simulated[i])), 3 * error[i] if error is not None else 0
        if np.isinf(value[i]) and not random and not violation_rate[i] and ended[i, 0] != RUNNING:
            value[i], unknown[i] = simulated[i], True
            warnings.append(f"the table calls {place} infeasible, but its path is feasible: its value is that path's")
        elif np.isinf(value[i]):
            action[:, i], simulated[i] = np.nan, np.inf
        elif violation_rate[i] and not random:
            simulated[i] = np.inf
            warnings.append(f"the simulated path from {place} breaks a constraint at step {runs.steps[i]}")
        elif gap > DISAGREEMENT * max(abs(value[i]), abs(simulated[i])) + noise + _rounding(model):
            shown = f"value {problem.sign * value[i]:.6g} and simulated {problem.sign * simulated[i] + 0.0:.6g}"
            warnings.append(f"at {place}, {shown} disagree by more than 5%; {_likely_cause(solution)}")
    if (np.isinf(value) | np.isinf(simulated)).any() and _ends_on_a_point(model):
        warnings.append(
            "final asks a continuous state for one exact value, which a table can meet only by luck; allow a range, "
            "such as abs(x - 1) <= 0.01, or use a terminal cost"
        )
    fair = problem.criterion == "total" or not random or problem.dimensions > 0
    return Assessment(value, action, simulated, error, violation_rate, runs, warnings, fair, unknown)


def _rounding(model: Model) -> float:
    """A gap that is nothing beside the cost of a typical step."""
    problem = model.problem
    costs = np.abs(evaluate([problem.running + problem.per_step + problem.terminal], model.samples)[0])
    return 1e-9 * (median(np.nan_to_num(costs, posinf=0)) or 1)


def _likely_cause(solution: Solution) -> str:
    problem = solution.model.problem
    if problem.criterion == "average" and solution.model.noises:
        return f"{AVERAGED_STEPS:,} simulated steps may be too few to show the long run"
    if not problem.dimensions:
        return "the simulation may have missed a rare event"
    return solution.remedy


def _ends_on_a_point(model: Model) -> bool:
    problem = model.problem
    return any(node.op == "eq" and node.uses(problem.names_of("continuous")) for node in ordered(problem.final))
