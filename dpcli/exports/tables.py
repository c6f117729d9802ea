"""The value and policy with their coordinates, as CSV or NPZ. Neither holds a whole table in memory."""

from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np

from dpcli.exports.sampling import on_listed_values, sampled_tables
from dpcli.exports.saved_tables import Tables, saved_tables
from dpcli.expr.operations import Array
from dpcli.runs.numerals import csv_lines, csv_numerals
from dpcli.runs.run import Run
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Action, Problem, State

_ROWS = 1 << 15


def write_table(run: Run, to: str, stream: BinaryIO) -> dict[str, Any]:
    problem, own = run.problem, saved_tables(run)
    warnings: list[str] = []
    tables = own or sampled_tables(run, warnings)
    value = "relative_value" if own and problem.criterion == "average" else "value"
    facts = (_write_csv if to == "csv" else _write_npz)(problem, tables, value, stream)
    return {"grid": dict(zip(problem.state_names, tables.grid.shape, strict=True)), **facts, "warnings": warnings}


def _cells(numbers: Array, variable: State | Action | None = None) -> list[str]:
    """The shortest text that reads back exactly; a word for a value that has one, and nothing for NaN."""
    if variable and variable.kind != "continuous":
        texts = words_by_value(variable)
        return [texts.get(x) or repr(x).removesuffix(".0") if x == x else "" for x in numbers.tolist()]
    return csv_numerals(numbers)


def _write_csv(problem: Problem, tables: Tables, value: str, stream: BinaryIO) -> dict[str, Any]:
    """Names and words are identifiers, so no cell needs quotes and a spreadsheet finds no formula."""
    grid, timed, names = tables.grid, bool(problem.horizon or problem.period), problem.state_names
    value += ".1" * (value in names + problem.action_names)
    header = [*["step"] * timed, *names, value, *problem.action_names]
    stream.write(f"{','.join(header)}\n".encode())
    coordinates = [np.array(_cells(axis.nodes, axis.state), object) for axis in grid.axes]
    steps = problem.period or len(tables.values)
    for step in range(steps):
        for first in range(0, grid.size, _ROWS):
            own = slice(first, min(first + _ROWS, grid.size))
            digits = np.unravel_index(np.arange(own.start, own.stop), grid.shape)
            columns = [[str(step)] * len(digits[0])] * timed
            columns += [texts[digit].tolist() for texts, digit in zip(coordinates, digits, strict=True)]
            columns.append(_cells(tables.values[step, own]))
            columns += [
                _cells(on_listed_values(problem, action, tables.policy[step, own, k]), action)
                if step < len(tables.policy)
                else [""] * len(digits[0])
                for k, action in enumerate(problem.actions)
            ]
            stream.write(csv_lines(columns))
    return {"rows": steps * grid.size, "columns": header}


def _write_npz(problem: Problem, tables: Tables, value: str, stream: BinaryIO) -> dict[str, Any]:
    grid, timed = tables.grid, bool(problem.horizon or problem.period)
    arrays = {
        value: tables.values.reshape(*[len(tables.values)] * timed, *grid.shape),
        "policy": tables.policy.reshape(*[len(tables.policy)] * timed, *grid.shape, len(problem.actions)),
        "states": np.array(problem.state_names, str),
        "actions": np.array(problem.action_names, str),
    }
    arrays |= {"step": np.arange(len(tables.values))} if timed else {}
    arrays |= {f"axis_{axis.state.name}": axis.nodes for axis in grid.axes}
    arrays |= {f"words_{each.name}": np.array(each.words) for each in problem.states + problem.actions if each.words}
    with ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return {"arrays": list(arrays)}
