"""Maps of where two runs differ. Both are read at the same states, so their grids and methods need not match."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.report.atlas import Dimension, atlas, dimensions
from dpcli.report.fields import affordable_points, searched
from dpcli.runs.run import Run


def _shared_dimensions(run: Run, baseline: Run) -> list[Dimension] | None:
    """The baseline's, cut down to the states and steps that both runs cover."""
    states, own = {state.name: state for state in run.problem.states}, run.problem
    if states.keys() != set(baseline.problem.state_names):
        return None
    shared = []
    for dim in dimensions(baseline.problem):
        if dim.state is None:
            covered = dim.nodes < (own.horizon or np.inf)
        elif (state := states[dim.name]).values is not None:
            covered = np.isin(dim.nodes, state.values)
        else:
            covered = (dim.nodes >= state.low) & (dim.nodes <= state.high)
            covered &= (state.kind == "continuous") | (dim.nodes == np.rint(dim.nodes))
        shared.append(replace(dim, nodes=dim.nodes[covered]))
    return shared if all(len(dim.nodes) for dim in shared) else None


def difference_atlas(run: Run, baseline: Run, points: float) -> dict[str, Any] | None:
    """`run` less `baseline`, or None where they share no states. The value's difference is +inf where both call a
    state infeasible and -inf where only one does."""
    if (dims := _shared_dimensions(run, baseline)) is None:
        return None
    problem, base = run.problem, baseline.problem
    order = [base.state_names.index(name) for name in problem.state_names]
    actions = [action for action in base.actions if action.name in problem.action_names]
    own_rows, base_rows = ([0, *(1 + p.action_names.index(a.name) for a in actions)] for p in (problem, base))
    fields: list[dict[str, Any]] = [{"name": "difference", "title": "Value less the baseline's", "kind": "difference"}]
    fields += [
        {"name": a.name, "title": f"Policy: {a.name}", "kind": "action", "levels": [0, 1], "words": ["same", "differs"]}
        if a.words
        else {"name": "difference", "title": f"Policy: {a.name} less the baseline's", "kind": "difference"}
        for a in actions
    ]

    def read(states: Array, step: int) -> Array:
        here = searched(run)(states[order], run.checked_step(step))[own_rows]
        there = searched(baseline)(states, step)[base_rows]
        with np.errstate(invalid="ignore"):
            gaps = here - there
        for row, action in zip(gaps[1:], actions, strict=True):
            row[:] = np.abs(np.sign(row)) if action.words else row
        barred = np.isinf([here[0], there[0]])
        gaps[0] = np.where(barred.all(axis=0), np.inf, np.where(barred.any(axis=0), -np.inf, gaps[0]))
        return gaps

    return atlas(base, dims, fields, read, min(points / len(fields), 2 * affordable_points(run, baseline)))
