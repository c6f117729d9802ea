"""A worst-step run's safety filter, as graphs over the state, the step and the wanted actions.

It moves from the wanted action toward the controller's own, in a few steps, until the value ahead is safe under every
listed outcome and at the ends and the middle of each continuous disturbance.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from dpcli.audit.safety import clearance
from dpcli.bellman.opponent import reply_at
from dpcli.exports.readings import MOST_AXES, Cell
from dpcli.exports.sampling import sampled_tables
from dpcli.exports.storage import Storage, evenly_coded
from dpcli.expr.graph import ONE, Node, apply, clip, combine, constant, substitute, variable, where
from dpcli.grid.grid import Grid
from dpcli.model.margins import SINGLE_SLACK, SLACK
from dpcli.model.step import STEP, Model
from dpcli.runs.run import Run
from dpcli.spec.problem import OUTCOME

SHARES = (0.75, 0.5, 0.25, 0.0)
MOST_OUTCOMES = 32
"""Each is written out for each of the shares."""


def safety_filter(run: Run, own: Sequence[Node], dtype: str, warnings: list[str]) -> list[Node]:
    """Nothing, where the run has none. `own` are the controller's actions."""
    model, problem = run.model, run.problem
    if problem.criterion != "worst-step":
        return []
    if (
        math.prod(noise.count or 3 for noise in model.noises) > MOST_OUTCOMES
        or problem.dimensions > MOST_AXES["linear"]
    ):
        warnings.append(f"safe_action is left out: it takes {MOST_OUTCOMES} outcomes and {MOST_AXES['linear']} states")
        return []
    worst_ahead = _worst_ahead(model, _value(run, dtype))
    is_safe = apply("le", worst_ahead, apply("max", model.first_value or 0, -clearance(run.solution)))
    wanted = [clip(variable(name), *ends) for name, ends in zip(problem.action_names, model.action_bounds, strict=True)]
    blends = [action.kind == "continuous" and action.name not in problem.grid for action in problem.actions]
    chosen = list(own)
    for share in SHARES if any(blends) else SHARES[-1:]:
        tried = [w + (u - w) * share if blend and share else w for w, u, blend in zip(wanted, own, blends, strict=True)]
        passes = substitute([is_safe], dict(zip(problem.action_names, tried, strict=True)))[0]
        chosen = [where(passes, new, old) for new, old in zip(tried, chosen, strict=True)]
    return substitute(chosen, {SLACK.data: SINGLE_SLACK})


def _value(run: Run, dtype: str) -> Node:
    problem, timed = run.problem, bool(run.problem.horizon or run.problem.period)
    if own := run.solution.tabulated():
        grid, values, boxes = Grid.of(problem, own.points), own.tables.values * own.tables.sign, own.tables.boxes
        if own.tables.margins is not None:
            values = np.where(own.tables.margins > own.slack, np.inf, values)
    else:
        sampled = sampled_tables(run, [])
        grid, values, boxes = sampled.grid, sampled.values * problem.sign, None
    values = np.minimum(values, np.abs(values[np.isfinite(values)]).max(initial=1)).reshape(-1, *grid.shape)
    table = values if timed else values[0]
    storage = Storage(table) if dtype == "float" else evenly_coded(table, "int16")
    return Cell(grid, timed, boxes).read(storage, "linear", constant(math.inf))


def _worst_ahead(model: Model, value: Node) -> Node:
    problem, motion = model.problem, model.backed_up
    following = STEP + 1 if problem.horizon else apply("mod", STEP + 1, problem.period or 1)
    later = substitute([value], dict(zip(problem.state_names, motion.next, strict=True)) | {"step": following})[0]
    ahead = where(model.quits, model.quit_cost, where(motion.arrives, motion.arrival_cost, motion.cost + later))
    ahead = apply("max", ahead, model.motion.cost)
    ahead = where(apply("le", apply("max", motion.landing_margin, model.action_margin), SLACK), ahead, 1e30)
    outcomes = []
    for places in product(*(range(noise.count) if noise.count else (0, 0.5, 1) for noise in model.noises)):
        picked, chance = dict[str, Node](), ONE
        for noise, place in zip(model.noises, places, strict=True):
            graphs = [reply_at(noise), noise.parameters.get("probability", ONE)]
            picked[noise.name], own = substitute(graphs, {**picked, OUTCOME: place})
            chance = chance * own
        outcomes.append(where(apply("lt", 0, chance), substitute([ahead], picked)[0], -1e30))
    return combine("max", outcomes, 0)
