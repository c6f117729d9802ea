"""Simulated paths as columns and as CSV, and noise histories read back."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from dpcli.expr.graph import Node, evaluate
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput, Fault
from dpcli.spec.problem import Problem
from dpcli.trajectory.rollout import HORIZON, STOP, Episodes

LEADING = ("start", "episode", "step", "time")
_CHUNK_ROWS = 8192


def path_columns(model: Model, episodes: Episodes, column: int, first_step: int) -> dict[str, Array]:
    """One entry a state that the episode visited. The last has NaN for what only a step would have told."""
    problem, paths = model.problem, episodes.paths
    assert paths is not None
    count, ended = int(episodes.steps[column]), episodes.ended[column]

    def padded(rows: Array) -> Array:
        return np.concatenate([rows[:count, ..., column], np.full((1, *rows.shape[1:-1]), np.nan)]).T

    steps = first_step + np.arange(count + 1)
    clock = steps % problem.period if problem.period else steps
    states = np.concatenate([paths.states[:count, :, column], episodes.final[None, :, column]]).T
    actions, noises, costs = padded(paths.actions), padded(paths.noises), padded(paths.costs)
    named = dict(zip(problem.state_names, states, strict=True)) | dict(zip(problem.action_names, actions, strict=True))
    named |= dict(zip(problem.noise_names, noises, strict=False))
    values = {**named, "step": clock, "time": clock * problem.dt, SLACK.data: np.full(count + 1, DOUBLE_SLACK)}

    def at_end(node: Node) -> float:
        return float(evaluate([node], {name: value[-1] for name, value in values.items()})[0])

    if ended == HORIZON:
        costs[-1] = at_end(model.terminal)
    elif ended == STOP and at_end(model.stopped):
        costs[-1] = np.nan if count else at_end(model.stop_cost)
    elif ended == STOP and count < len(paths.costs) and model.quits.names:
        actions[:, -1], costs[-1] = paths.actions[count, :, column], paths.costs[count, column]
    unknown = [name for name, value in named.items() if np.isnan(value[-1])]
    for (name, node), result in zip(problem.lets.items(), evaluate(list(problem.lets.values()), values), strict=True):
        named[name] = np.append(result[:-1], np.nan if node.uses(unknown) else result[-1])
    # A variable may itself be called start, episode or cost; it then gives way to the fixed column.
    named = {f"{name}.1" if name in (*LEADING, "cost") else name: value for name, value in named.items()}
    return {"step": steps, "time": steps * problem.dt, **named, "cost": problem.sign * costs + 0.0}


def write_paths(file: Path, paths: Iterable[tuple[int, int, dict[str, Array]]]) -> None:
    """Names are identifiers and cells are numbers, so a spreadsheet finds no formula here."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", newline="") as stream:
        for index, (start, episode, columns) in enumerate(paths):
            if index == 0:
                csv.writer(stream, lineterminator="\n").writerow([*LEADING[:2], *columns])
            for first in range(0, len(columns["step"]), _CHUNK_ROWS):
                cells = [map(repr, values[first : first + _CHUNK_ROWS].tolist()) for values in columns.values()]
                lines = (f"{start},{episode},{','.join(row)}\n" for row in zip(*cells, strict=True))
                stream.write("".join(lines).replace("nan", ""))


def read_history(problem: Problem, source: str | Path | Mapping[str, Sequence[float]]) -> Array:
    """One row a step and one column a noise."""
    from dpcli.spec.csvfile import read_columns

    names, file = problem.noise_names, None if isinstance(source, Mapping) else str(source)
    if not names:
        raise BadInput("this problem has no noise to replay")
    if not isinstance(source, Mapping):
        source = _own_columns(Path(source), names) or dict(zip(names, read_columns(source, names).T, strict=True))
    try:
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
