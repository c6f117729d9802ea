"""A bound against time, with the policy's cost where it was measured."""

from typing import Any

import numpy as np

from dpcli.report.document import even_picks, packed
from dpcli.runs.run import Run

MOST_POINTS = 600


def bound_chart(run: Run) -> dict[str, Any] | None:
    progress = getattr(run.solution, "progress", None)
    if progress is None or not len(run.problem.starts) or not np.isfinite(progress[-1, 0]):
        return None
    seconds, sign = run.history["seconds"], run.problem.sign
    bounds, costs, errors = (progress[-len(seconds) :] * [sign, sign, 2]).T
    seconds, measured = seconds[-len(bounds) :], np.flatnonzero(np.isfinite(costs))
    later = np.concatenate([bounds[len(bounds) // 10 :], *((costs + side * errors)[measured[-6:]] for side in (-1, 1))])
    room = np.ptp(later) / 10 or abs(later[0]) / 100 or 1  # the first sweeps are far off, and would flatten the rest
    picks = even_picks(len(bounds), MOST_POINTS)
    return {
        "objective": run.problem.objective,
        "range": [float(later.min() - room), float(later.max() + room)],
        "bound": [packed(column[picks], "<f8") for column in (seconds, bounds)],
        "policy": [packed(column[measured], "<f8") for column in (seconds, costs, errors)],
    }
