"""Finding obstacles and goals that a step can jump clean over, since conditions are tested only where steps land."""

import numpy as np

from dpcli.expr.graph import apply, evaluate
from dpcli.model.margins import DOUBLE_SLACK, SLACK, sample_points
from dpcli.model.step import Model

STEPS_TRIED, POINTS_A_STEP = 4096, 12
JUMPED_SHARE = 0.3
"""Any region has its corners cut now and then; a thin one is jumped by this share of the steps that meet it."""


def thin_regions(model: Model) -> list[str]:
    """A warning for the constraints, and one for the stops, if sampled steps often pass through without landing."""
    problem = model.problem
    continuous = [state.name for state in problem.states if state.kind == "continuous"]
    regions = {"an obstacle": apply("lt", SLACK, model.state_margin), "a goal": model.stopped}
    regions = {name: region for name, region in regions.items() if region.uses(continuous)}
    if not regions or problem.events:
        return []
    values = dict.fromkeys(model.noise_names, 0.0) | sample_points(problem, STEPS_TRIED) | {SLACK.data: DOUBLE_SLACK}
    along, chords = np.linspace(0, 1, POINTS_A_STEP)[:, None], {}
    for state, end in zip(problem.states, evaluate(model.motion.moved, values), strict=True):
        start, length = values[state.name], state.high - state.low
        if state.kind == "continuous" and state.wraps:
            turn = (end - start + length / 2) % length - length / 2
            chords[state.name] = (start + along * turn - state.low) % length + state.low
        elif state.kind == "continuous":
            chords[state.name] = start + along * (end - start)
    warnings = []
    for name, inside in zip(regions, evaluate(list(regions.values()), values | chords), strict=True):
        meets = (inside[0] == 0) & inside.any(axis=0)
        jumps = (meets & (inside[-1] == 0)).sum()
        if jumps >= max(3, JUMPED_SHARE * meets.sum()):
            warnings.append(f"{name} is thinner than one step's travel, so a path can jump it; widen it or shorten dt")
    return warnings
