"""Simulated paths as columns and as CSV, and noise histories read back."""

import csv
import io
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.runs.atomic import replacing
from dpcli.simulate.plant import HORIZON, STOP
from dpcli.simulate.rollout import Episodes
from dpcli.spec.elements import vectors_among
from dpcli.spec.errors import BadInput, Fault
from dpcli.spec.problem import Problem

if TYPE_CHECKING:
    from dpcli.mass.distribution import Distribution

LEADING = ("start", "episode", "step", "time")
_CHUNK_ROWS = 8192


def path_columns(model: Model, episodes: Episodes, chosen: Array, first_step: int) -> dict[str, Array]:
    """One entry for each state that each `chosen` episode visited. Its last has NaN for what only a step would tell."""
    problem, paths = model.problem, episodes.paths
    assert paths is not None
    counts, ended = episodes.steps[chosen], episodes.ended[chosen]
    last, episode = np.cumsum(counts + 1) - 1, np.repeat(chosen, counts + 1)
    taken = np.arange(len(episode)) - np.repeat(last - counts, counts + 1)

    def of_steps(log: Array) -> Array:
        rows = np.full((len(episode), *log.shape[1:-1]), np.nan)
        moved = taken < episodes.steps[episode]
        rows[moved] = log[taken[moved], ..., episode[moved]]
        return rows.T

    steps = first_step + taken
    clock = steps % problem.period if problem.period else steps
    states, actions, noises, costs = map(of_steps, (paths.states, paths.actions, paths.noises, paths.costs))
    states[:, last] = episodes.final[:, chosen]
    named = dict(zip(problem.state_names, states, strict=True)) | dict(zip(problem.action_names, actions, strict=True))
    named |= dict(zip(problem.noise_names, noises, strict=False))
    values = {**named, "step": clock, "time": clock * problem.dt, SLACK.data: np.full(len(episode), DOUBLE_SLACK)}

    at_end = {name: value[last] for name, value in values.items()}
    terminal, stopped, stop_cost = evaluate([model.terminal, model.stopped, model.stop_cost], at_end)
    costs[last] = np.select([ended == HORIZON, (ended == STOP) & (counts == 0)], [terminal, stop_cost], np.nan)
    quits = (ended == STOP) & (stopped == 0) & (counts < len(paths.costs))
    actions[:, last[quits]] = paths.actions[counts[quits], :, chosen[quits]].T
    costs[last[quits]] = paths.costs[counts[quits], chosen[quits]]
    derived = {**problem.noise_elements, **problem.lets}
    for (name, node), result in zip(derived.items(), evaluate(list(derived.values()), values), strict=True):
        named[name] = result.copy()
        for used in node.names:
            named[name][np.isnan(values[used])] = np.nan
    named = {name: named[name] for name in (*problem.state_names, *problem.action_names, *derived)}
    # A variable may itself be called start, episode or cost; it then gives way to the fixed column.
    named = {f"{name}.1" if name in (*LEADING, "cost") else name: value for name, value in named.items()}
    return {"step": steps, "time": steps * problem.dt, **named, "cost": problem.sign * costs + 0.0}


def write_paths(file: Path, model: Model, outcomes: Sequence[Episodes], each: int, first_step: int) -> None:
    """All episodes of `outcomes` in turn, of which every start has `each`. Names are identifiers and cells are numbers,
    so no cell needs quotes and a spreadsheet finds no formula."""
    from dpcli.runs.numerals import csv_lines, csv_numerals

    written = 0
    with replacing(file) as stream:
        for episodes in outcomes:
            batches = np.flatnonzero(np.diff(np.cumsum(episodes.steps + 1) // _CHUNK_ROWS)) + 1
            for chosen in np.split(np.arange(len(episodes.steps)), batches):
                labels = np.divmod(np.repeat(written + np.arange(len(chosen)), episodes.steps[chosen] + 1), each)
                columns = dict(zip(LEADING, labels, strict=False)) | path_columns(model, episodes, chosen, first_step)
                stream.write(b"" if written else f"{','.join(columns)}\n".encode())
                for first in range(0, len(labels[0]), _CHUNK_ROWS):
                    stream.write(csv_lines([csv_numerals(x[first : first + _CHUNK_ROWS]) for x in columns.values()]))
                written += len(chosen)


def write_mass(file: Path, found: "Distribution", expressions: Sequence[str]) -> None:
    """A row for each step and each state that holds mass. A heading that is no plain name is put in brackets, so that
    a spreadsheet finds no formula."""
    from dpcli.runs.numerals import csv_lines, csv_numerals

    names = list(found.axes)
    expressions = [text for text in expressions if text not in names]
    headings, text = [text if text.isidentifier() else f"({text})" for text in expressions], io.StringIO()
    mass = "mass" + ".1" * ("mass" in (*names, *headings))
    csv.writer(text, lineterminator="\n").writerow([*["step"] * found.by_step, *names, mass, *headings])
    with replacing(file) as stream:
        stream.write(text.getvalue().encode())
        for row in range(len(found.rows)):
            states, shares, values = found.columns(expressions, row)
            if len(shares):
                columns = [*[np.full(len(shares), row)] * found.by_step, *states, shares, *values]
                stream.write(csv_lines(list(map(csv_numerals, columns))))


def read_history(problem: Problem, source: str | Path | Mapping[str, Sequence[float]]) -> Array:
    """One row a step and one column a noise, or an element of one."""
    from dpcli.spec.csvfile import read_columns

    names = list(problem.noise_elements)[len(problem.disturbances) :]
    file = None if isinstance(source, Mapping) else str(source)
    if not names:
        raise BadInput("this problem has no noise to replay")
    if not isinstance(source, Mapping):
        words = dict.fromkeys(names, ()) | {noise.name: noise.words for noise in problem.noises}
        own = _own_columns(Path(source), names)
        source = own or dict(zip(names, read_columns(source, names, words=words).T, strict=True))
    try:
        for vector, elements in vectors_among(names).items():
            if vector in source:
                source = dict(zip(elements, np.array(source[vector], float, ndmin=2).T, strict=True)) | dict(source)
        history = np.array([source[name] for name in names], dtype=float).T
    except (KeyError, TypeError, ValueError):
        history = np.empty(0)
    if history.ndim != 2 or not len(history) or not np.isfinite(history).all():
        raise BadInput(Fault(file, None, f"a history needs finite numbers, as many for each of {', '.join(names)}"))
    return history


def _own_columns(file: Path, names: Sequence[str]) -> dict[str, list] | None:
    """The noise of the first episode, if `write_paths` wrote the file: its last row, which is blank, is left out."""
    if not file.is_file():
        return None
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        header = stream.readline(1 << 16).strip().split(",")
        if tuple(header[: len(LEADING)]) != LEADING or not set(names) <= set(header):
            return None
        episodes = groupby(csv.DictReader(stream, header), itemgetter("start", "episode"))
        rows = next((list(rows) for _, rows in episodes), [])
    if rows and not rows[-1][names[0]]:
        rows.pop()
    return {name: [row[name] for row in rows] for name in names}
