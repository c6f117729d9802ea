"""A grid run's `value.npy` and `policy.npy`: the user's sign, with an infinite value and NaN where infeasible."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid
from dpcli.records import record
from dpcli.runs.run import Run
from dpcli.runs.summary import damaged


@record
class Tables:
    """Each table has a first axis for the step, of length 1 where there is no horizon or period."""

    grid: Grid
    values: Array
    """(steps, nodes), with one more step at a horizon or period."""
    policy: Array
    """(steps, nodes, actions)"""


def saved_tables(run: Run) -> Tables | None:
    """Memory-mapped, or None where the solution is no grid."""
    if not (own := run.solution.tabulated()):
        return None
    grid, stored, count = Grid.of(run.problem, own.points), own.tables, len(run.problem.actions)
    try:
        values, policy = (np.asarray(np.load(run.folder / f"{name}.npy", "r")) for name in ("value", "policy"))
        shape = len(stored.policy), grid.size, count
        return Tables(grid, values.reshape(stored.values.shape), policy.reshape(shape))
    except (OSError, ValueError, EOFError) as error:
        raise damaged(run.folder, f"its tables cannot be read ({type(error).__name__}: {error})") from error
