"""Reading a run's value and policy for its maps. Numbers carry the user's sign."""

from typing import Any

import numpy as np

from dpcli.exports.saved_tables import Tables, saved_tables
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.report.atlas import FEW, Reader, atlas, dimensions
from dpcli.report.document import packed
from dpcli.report.ties import Ties
from dpcli.runs.run import Run
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Action, State

LOOK_UPS = 4e6
"""What the decisions of the maps may cost."""
SWEPT_SHARE = 0.1
"""On a grid, they may also be this share of the backups of its solve."""
GENEROSITY = 4
"""How much more `dp report` spends than a solve."""
FEWEST_POINTS = 1500
MOST_LANDMARKS = 6000
MOST_OUTLINES = 20_000


def affordable_points(*runs: Run) -> float:
    most = 120_000 / max(3, len(runs[0].problem.states))  # A look-up slows down with every state.
    return max(FEWEST_POINTS, min(most, LOOK_UPS / sum(run.solution.look_ups for run in runs)))


def searched(run: Run) -> Reader:
    """The value and the actions as the solution gives them at any state."""
    return lambda states, step: _with_actions(run, run.problem.sign * run.solution.values(states, step), states, step)


def _with_actions(run: Run, values: Array, states: Array, step: int, stored: Array | None = None) -> Array:
    """Below the values, the actions that the policy takes: NaN where the run has stopped or cannot go on."""
    acts = np.isfinite(values)
    if not run.model.stopped.is_constant:
        named = dict(zip(run.problem.state_names, states, strict=True)) | {"step": step, SLACK.data: DOUBLE_SLACK}
        acts &= evaluate([run.model.stopped], named)[0] == 0
    fields = np.full((1 + len(run.problem.actions), len(values)), np.nan)
    fields[0] = values
    if stored is not None:
        fields[1:] = np.where(acts, stored, np.nan)
    elif acts.all():
        fields[1:] = run.controller()(states, step)
    elif acts.any():
        fields[1:, acts] = run.controller()(states.compress(acts, 1), step)
    return fields


def levels(variable: State | Action) -> Array | None:
    """The values of a listed variable, if they are words or few enough to name each."""
    if variable.values is None or (len(variable.values) > FEW and not variable.words):
        return None
    return np.sort(variable.values)


def _action_field(action: Action, is_drawn: bool) -> dict[str, Any]:
    """`is_drawn` says that a taste shock makes the choice a matter of chance."""
    title = f"{'Likeliest choice' if is_drawn else 'Policy'}: {action.name}"
    field = {"name": action.name, "title": title, "kind": "action", "levels": levels(action)}
    return field | {"words": words_by_value(action), "stepped": action.kind != "continuous"}


def _on_nodes(run: Run, tables: Tables) -> tuple[Reader, float]:
    """And how many points it may be asked for. Over continuous states, the policy decides anew, with segments of its
    own length and from the settled values, so its action at a node need not be the one that is stored there."""
    is_stored = not tables.grid.continuous or run.problem.options.policy in ("nearest", "linear", "cubic")
    known: tuple[Array, Array] = np.zeros(0), np.zeros(0)

    def read(states: Array, step: int) -> Array:
        nonlocal known
        if not np.array_equal(states, known[0]):  # Most steps are read at the same states.
            known = states, tables.grid.nearest(states)
        stored = tables.policy[step, known[1]].T if is_stored else None
        return _with_actions(run, tables.values[step, known[1]], states, step, stored)

    decisions = max(LOOK_UPS / run.solution.look_ups, SWEPT_SHARE * run.history["states"].sum(), FEWEST_POINTS)
    return read, np.inf if is_stored else decisions


def run_atlas(run: Run, patient: bool = False) -> dict[str, Any]:
    problem, tables, ties = run.problem, saved_tables(run), Ties(run)
    title = "Relative value" if tables and problem.criterion == "average" else "Value"
    value: dict[str, Any] = {"name": "value", "title": f"{title}: {run.summary['objective']} to go", "kind": "value"}
    if problem.criterion == "worst-step":
        value |= {"title": f"Safe set: the worst {run.summary['objective']} ahead", "unsafe": problem.sign}
    plain, points = _on_nodes(run, tables) if tables else (searched(run), affordable_points(run))

    def read(states: Array, step: int) -> Array:
        fields = plain(states, step)
        ties.mark(fields[0], fields[1:], states, step)
        return fields

    dims = dimensions(problem, [axis.nodes for axis in tables.grid.axes] if tables else None)
    fields = [value, *(_action_field(action, bool(problem.taste_shock)) for action in problem.actions)]
    return atlas(problem, dims, fields, read, points, GENEROSITY if patient else 1)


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
