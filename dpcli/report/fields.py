"""Reading a run's value and policy for its maps. Numbers carry the user's sign."""

from typing import Any

import numpy as np

from dpcli.exports.saved_tables import saved_tables
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.report.atlas import FEW, Reader, atlas, dimensions
from dpcli.report.document import packed
from dpcli.runs.run import Run
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Action, State

LOOK_UPS = 4e6
"""What the maps of a solution with no grid may cost."""
MOST_LANDMARKS = 6000
MOST_OUTLINES = 20_000


def affordable_points(*runs: Run) -> float:
    most = 120_000 / max(3, len(runs[0].problem.states))  # A look-up slows down with every state.
    return max(1500, min(most, LOOK_UPS / sum(run.solution.look_ups for run in runs)))


def searched(run: Run) -> Reader:
    """The value and the actions as the solution gives them at any state."""

    def read(states: Array, step: int) -> Array:
        values = run.problem.sign * run.solution.values(states, step)
        return _without_idle_actions(run, np.vstack([values, run.controller()(states, step)]), states, step)

    return read


def _without_idle_actions(run: Run, fields: Array, states: Array, step: int) -> Array:
    """Where the run has stopped or cannot go on, a stored action means nothing."""
    idle = ~np.isfinite(fields[0])
    if not run.model.stopped.is_constant:
        named = dict(zip(run.problem.state_names, states, strict=True)) | {"step": step, SLACK.data: DOUBLE_SLACK}
        idle |= evaluate([run.model.stopped], named)[0] != 0
    fields[1:, idle] = np.nan
    return fields


def levels(variable: State | Action) -> Array | None:
    """The values of a listed variable, if they are words or few enough to name each."""
    if variable.values is None or (len(variable.values) > FEW and not variable.words):
        return None
    return np.sort(variable.values)


def _action_field(action: Action) -> dict[str, Any]:
    field = {"name": action.name, "title": f"Policy: {action.name}", "kind": "action", "levels": levels(action)}
    return field | {"words": words_by_value(action), "stepped": action.kind != "continuous"}


def run_atlas(run: Run) -> dict[str, Any]:
    problem, tables = run.problem, saved_tables(run)
    title = "Relative value" if tables and problem.criterion == "average" else "Value"
    value = {"name": "value", "title": f"{title}: {run.summary['objective']} to go", "kind": "value"}
    fields = [value, *map(_action_field, problem.actions)]
    if tables is None:
        return atlas(problem, dimensions(problem), fields, searched(run), affordable_points(run))

    def read(states: Array, step: int) -> Array:
        nodes = tables.grid.nearest(states)
        stored = np.vstack([tables.values[step, nodes], tables.policy[step, nodes].T])
        return _without_idle_actions(run, stored, states, step)

    return atlas(problem, dimensions(problem, [axis.nodes for axis in tables.grid.axes]), fields, read, np.inf)


def landmarks(run: Run) -> dict[str, Any] | None:
    """The sampled states or the cells. Too many are thinned to a random sample, which keeps their density."""
    marks = run.solution.landmarks()
    count = max((array.shape[1] for array in marks.values()), default=0)
    if count < 2:
        return None
    most = min(MOST_LANDMARKS, 8 * MOST_LANDMARKS // (len(marks) * len(run.problem.states)))
    most = count if "low" in marks and len(run.problem.states) == 2 and count <= MOST_OUTLINES else most
    picks = np.random.default_rng(0).choice(count, most, replace=False) if count > most else np.arange(count)
    shown = {name: [packed(row[picks]) for row in array] for name, array in marks.items()}
    return shown | {"count": count, "shown": len(picks)}
