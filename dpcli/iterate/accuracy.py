"""What `solver.accuracy` is relative to."""

import numpy as np

from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.numpy_step import action_limits, named
from dpcli.model.step import Model


def error_scales(model: Model, values: Array, typical: float) -> Array:
    """For each start: its own value, unless that is next to nothing. `typical` is the size of the table's values, which
    wide ranges make huge, so it counts only where a start may well be worth 0."""
    starts, sizes = model.problem.starts.T, np.where(np.isfinite(values), np.abs(values), 0)
    idle = named(model, starts, np.clip(0, *action_limits(model, starts))) | dict.fromkeys(model.noise_names, 0.0)
    cost, stopped = evaluate([model.motion.cost, model.stopped], idle)
    may_be_free = (stopped > 0) | (
        (np.abs(cost) <= 1e-12 * typical) & (model.motion.cost.is_constant or not model.noises)
    )
    cancels = model.cost_range[0] < 0 < model.cost_range[1]
    floors = np.where(may_be_free | cancels, 0.01, 1e-8) * typical
    return np.where(np.isfinite(values), np.maximum(sizes, np.maximum(floors, 0.01 * sizes.max())), np.inf)
