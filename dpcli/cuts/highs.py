"""Loading and running HiGHS, with the options that suit many small programs that are already scaled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.diagnosis import NotANumber

TOLERANCE = 5e-10
"""Within the slack that a simulation gives a constraint."""
OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,
    "simplex_dual_edge_weight_strategy": 1,  # Devex, whose weights need no fresh start after a new row
    "dual_simplex_cost_perturbation_multiplier": 0.0,
    "primal_feasibility_tolerance": TOLERANCE,
    "simplex_iteration_limit": 100_000,  # with no perturbation it could cycle
    "small_matrix_value": 1e-12,
}
RESCUES: tuple[dict[str, Any], ...] = (
    {"dual_simplex_cost_perturbation_multiplier": 1.0},
    {"simplex_scale_strategy": 2, "primal_feasibility_tolerance": 1e-7},
    {"presolve": "on", "solver": "ipm", "primal_feasibility_tolerance": 1e-7},
)
"""Tried in turn, each from no basis, where HiGHS ends with no answer."""
SIMPLEX: dict[str, Any] = {"output_flag": False, "small_matrix_value": 1e-12}
INTERIOR = SIMPLEX | {"solver": "ipx", "presolve": "off", "run_crossover": "off", "ipm_optimality_tolerance": 1e-10}
"""For a large program that is solved once. A crossover to a vertex may take many times as long as all the rest, and
with no vertex, undoing a presolve spoils the prices."""


class Sparse(NamedTuple):
    """The entries of a matrix, row by row."""

    rows: Array
    columns: Array
    values: Array


def sparse(matrix: Array) -> Sparse:
    rows, columns = np.nonzero(matrix)
    return Sparse(rows, columns, matrix[rows, columns])


def loaded(
    cost: Array, low: Array, high: Array, rows: Sparse, least: Array, most: Array, options: dict[str, Any] = OPTIONS
) -> Any:
    from highspy import _core

    highs = _core._Highs()  # the wrapper class adds only a modelling layer, which is slow to make
    for option in options.items():
        highs.setOptionValue(*option)
    highs.addVars(len(cost), low, high)
    highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
    add_rows(highs, rows, least, most)
    return highs


def add_rows(highs: Any, matrix: Sparse, least: Array, most: Array) -> None:
    starts = np.searchsorted(matrix.rows, np.arange(len(least))).astype(np.int32)
    highs.addRows(len(least), least, most, len(matrix.rows), starts, matrix.columns.astype(np.int32), matrix.values)


def solved_once(
    program: tuple[Any, ...], options: dict[str, Any], is_unwanted: Callable[[], bool]
) -> tuple[Array, Array] | None:
    """The best columns and the rows' prices of a large program, given as to `loaded`, if HiGHS finds them in time."""
    from highspy import _core

    def ask(_kind: int, _message: str, _told: Any, answer: Any, _own: None) -> None:
        answer.user_interrupt = is_unwanted()

    highs, kinds = loaded(*program, options=options), _core.cb.HighsCallbackType  # type: ignore[misc]
    highs.setCallback(ask, None)
    for kind in (kinds.kCallbackIpmInterrupt, kinds.kCallbackSimplexInterrupt):
        highs.startCallback(kind)
    highs.run()
    found = highs.getSolution()
    return (np.array(found.col_value), np.array(found.row_dual)) if highs.getModelStatus().name == "kOptimal" else None


def is_solved(highs: Any) -> bool:
    """False where it is infeasible."""
    highs.run()
    if (status := highs.getModelStatus().name) == "kOptimal":
        return True
    for options in RESCUES:
        if status in ("kOptimal", "kInfeasible"):
            break
        highs.clearSolver()
        for option in options.items():
            highs.setOptionValue(*option)
        highs.run()
        status = highs.getModelStatus().name
        for option in (OPTIONS | {"solver": "choose"}).items():
            highs.setOptionValue(*option)
    if status not in ("kOptimal", "kInfeasible"):
        raise NotANumber(f"HiGHS ended a step's linear program as {status[1:]}; give the problem narrower ranges")
    return status == "kOptimal"
