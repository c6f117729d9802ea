"""dp query"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcli.cli import options, output
from dpcli.spec.errors import BadInput, Fault

if TYPE_CHECKING:
    from dpcli.expr.operations import Array
    from dpcli.spec.problem import Problem


def query(
    folder: options.RunArgument,
    at: Annotated[list[str] | None, typer.Option(metavar="a=1,b=2", help="A state. Repeatable.")] = None,
    file: Annotated[
        Path | None, typer.Option("--states", metavar="FILE.csv", help="States, one a row, under their names.")
    ] = None,
    action: Annotated[list[str] | None, typer.Option(metavar="a=1", help="Also give Q of this action.")] = None,
    step: Annotated[int, typer.Option(metavar="N", help="The step of the horizon or period.")] = 0,
    policy: options.Policy = None,
    as_json: options.Json = False,
) -> None:
    """Look up the value and the best action at given states."""
    if bool(at) == (file is not None):
        raise BadInput("give the states with --at a=1,b=2 or with --states FILE.csv, and not with both")
    import numpy as np

    from dpcli import api
    from dpcli.spec.points import checked_states, parse_point

    run = api.load(folder)
    problem = run.problem
    if file:
        states = _read_states(problem, file)
    else:
        states = checked_states(problem, [parse_point(problem.states, text, problem) for text in at or ()])
    values = run.value(states, step)
    at_horizon = step == problem.horizon
    best = np.full((len(states), len(problem.actions)), np.nan) if at_horizon else run.action(states, step, policy)
    points: list[dict[str, Any]] = [
        {
            "state": dict(zip(problem.state_names, state, strict=True)),
            "value": value,
            "action": dict(zip(problem.action_names, chosen, strict=True)),
        }
        for state, value, chosen in zip(states.tolist(), values.tolist(), best.tolist(), strict=True)
    ]
    if action:
        tried = parse_point(problem.actions, ",".join(action), problem)
        for entry, q in zip(points, run.q(states, tried, step).tolist(), strict=True):
            entry["q"] = q
    result = {"run": run.summary["run"], "points": points, "warnings": run.cautions}
    output.finish(result, as_json, _lines(problem, points))


def _read_states(problem: Problem, file: Path) -> Array:
    from dpcli.spec.csvfile import read_columns
    from dpcli.spec.points import checked_states

    rows = read_columns(file, problem.state_names, words={state.name: state.words for state in problem.states})
    try:
        return checked_states(problem, rows)
    except BadInput as error:
        raise BadInput(*(Fault(str(file), None, fault.message) for fault in error.faults)) from None


def _lines(problem: Problem, points: list[dict[str, Any]]) -> Iterator[str]:
    measures = [key for key in ("value", "q") if key in points[0]]
    rows = (
        [
            *map(output.cell, entry["state"].values(), problem.states),
            *(output.number(entry[key]) for key in measures),
            *map(output.cell, entry["action"].values(), problem.actions),
        ]
        for entry in points
    )
    yield from output.aligned([[*problem.state_names, *measures, *problem.action_names], *rows])
