"""Finding a `dt` that is too long for the integrator, so that the steps no longer follow the derivatives."""

import numpy as np

from dpcli.expr.graph import constant, evaluate
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model

WORST_ERROR = 0.25
"""Of a typical step, as a share of its length."""


def too_long_steps(model: Model) -> list[str]:
    """A warning for each state that one step of RK4 and two half steps take to quite different places."""
    problem = model.problem
    if problem.integrator != "rk4" or problem.next or problem.events or len(problem.derivatives) < len(problem.states):
        return []
    values = model.samples | {SLACK.data: DOUBLE_SLACK}
    half = model.motion_over(constant(0.5)).moved
    midway = dict(zip(problem.state_names, evaluate(half, values), strict=True)) | {"step": values["step"] + 0.5}
    landings = zip(problem.states, evaluate(model.motion.moved, values), evaluate(half, values | midway), strict=True)
    with np.errstate(invalid="ignore"):
        return [
            f"dt is too long for rk4 to follow {state.name}, so the steps are not those of its derivative; shorten dt"
            for state, whole, halves in landings
            if not state.wraps
            and (abs(whole - halves) > WORST_ERROR * abs(whole - values[state.name]) + 1e-12 * abs(whole)).mean() > 0.5
        ]
