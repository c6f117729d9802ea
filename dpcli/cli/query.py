"""dp query"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpcli.cli import options, output
from dpcli.spec.errors import BadInput

if TYPE_CHECKING:
    from dpcli.expr.operations import Array
    from dpcli.spec.problem import Action, Problem, State

ROWS_AT_ONCE = 8192
WIDEST_NUMBER = len("-1.23456e-07")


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
    from dpcli.spec.points import checked_states, parse_point, read_states

    run = api.load(folder)
    problem = run.problem
    if file:
        states = read_states(problem, file)
    else:
        states = checked_states(problem, [parse_point(problem.states, text, problem) for text in at or ()])
    measures = {"value": run.value(states, step)}
    if action:
        measures["q"] = run.q(states, parse_point(problem.actions, ",".join(action), problem), step)
    at_horizon = step == problem.horizon
    best = np.full((len(states), len(problem.actions)), np.nan) if at_horizon else run.action(states, step, policy)
    columns, labels = [*states.T, *measures.values(), *best.T], list[str]()
    if problem.taste_shock and not at_horizon:
        labels = [f"P({output.point(choice, problem.actions)})" for choice in run.choices]
        columns += list(run.probabilities(states, step).T)
    pieces = (
        _json(problem, measures, columns, run.summary["run"], run.cautions)
        if as_json
        else _table(problem, measures, columns, labels)
    )
    for piece in pieces:
        output.write(piece)
    output.warn(run.cautions)


def _batches(columns: Sequence[Array]) -> Iterator[list[Array]]:
    """A file may hold millions of states, so their text is made a few rows at a time."""
    for first in range(0, len(columns[0]), ROWS_AT_ONCE):
        yield [column[first : first + ROWS_AT_ONCE] for column in columns]


def _json(
    problem: Problem, measures: Mapping[str, Array], columns: Sequence[Array], run: str, warnings: list[str]
) -> Iterator[str]:
    from dpcli.runs.numerals import json_numerals

    def blanks(names: Iterable[str]) -> str:
        return ", ".join(f"{json.dumps(name)}: %s" for name in names)

    state, action = blanks(problem.state_names), blanks(problem.action_names)
    choices = len(columns) - len(problem.states) - len(measures) - len(problem.actions)
    chances = f', "probabilities": [{", ".join(["%s"] * choices)}]' * bool(choices)
    point = f'{{"state": {{{state}}}, {blanks(measures)}, "action": {{{action}}}{chances}}}'
    yield f'{{"run": {json.dumps(run)}, "warnings": {json.dumps(warnings)}, "points": ['
    left = len(columns[0])
    for batch in _batches(columns):
        left -= len(batch[0])
        yield ",\n".join(map(point.__mod__, zip(*map(json_numerals, batch), strict=True))) + "," * bool(left)
    yield "]}"


def _table(
    problem: Problem, measures: Mapping[str, Array], columns: Sequence[Array], choices: list[str]
) -> Iterator[str]:
    headings = [*problem.state_names, *measures, *problem.action_names, *choices]
    variables: list[State | Action | None] = [*problem.states, *[None] * len(measures), *problem.actions]
    variables += [None] * len(choices)
    widths = [max(len(heading), WIDEST_NUMBER * (len(columns[0]) > ROWS_AT_ONCE)) for heading in headings]
    for number, batch in enumerate(_batches(columns)):
        cells = [output.cells(column.tolist(), variable) for column, variable in zip(batch, variables, strict=True)]
        widths = [max(width, *map(len, column)) for width, column in zip(widths, cells, strict=True)]
        rows = zip(*cells, strict=True)
        yield "\n".join(output.padded(rows if number else [tuple(headings), *rows], widths))
