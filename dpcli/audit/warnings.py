"""What a policy's paths have to tell the user."""

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import median
from dpcli.model.step import Model
from dpcli.model.stiffness import too_long_steps
from dpcli.model.thinness import thin_regions
from dpcli.simulate.rollout import AVERAGED_STEPS, MOST_STEPS, Episodes

DISAGREEMENT = 0.05


def path_warnings(model: Model, runs: Episodes, cut: bool) -> list[str]:
    warnings = [
        f"a simulated path leaves the range of {state.name} (it reaches {reached:.4g}), where the table is only read "
        "at its edge; widen the range"
        for state, least, greatest in zip(model.problem.states, runs.least, runs.greatest, strict=True)
        for edge, reached, beyond in zip(
            state.edges, (least, greatest), (least < state.low, greatest > state.high), strict=True
        )
        if edge == "extend" and beyond
    ]
    warnings += thin_regions(model) + too_long_steps(model)
    if cut:
        warnings.append(f"a simulated path had neither ended nor settled after {MOST_STEPS:,} steps, and was cut there")
    return warnings


def disagreement(solution: Solution, start: Array, value: float, simulated: float, chance: float) -> list[str]:
    problem = solution.model.problem
    gap = abs(value - simulated) - DISAGREEMENT * max(abs(value), abs(simulated)) - 3 * chance
    if not (gap > 0 and gap > rounding(solution.model)):
        return []
    shown = f"value {problem.sign * value:.6g} and simulated {problem.sign * simulated + 0.0:.6g}"
    return [f"at {problem.place(start)}, {shown} disagree by more than 5%; {_likely_cause(solution)}"]


def rounding(model: Model) -> float:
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
