"""How far the values at the starts are from the stated problem's, from their values at successive resolutions.

The estimate is Richardson's: if the change from one resolution to the next shrinks by a ratio r, what is left after a
change d is d / (r - 1).
"""

import numpy as np

from dpcli.expr.operations import Array


def discretisation_errors(values: Array, factor: float, order: int, jumps: bool = False) -> Array:
    """`values` has a row for each resolution, whose cells shrank by about `factor` each time. The error falls at best
    as the cells' width to the power `order`. With `jumps` it depends on where the nearest node happens to lie."""
    if len(values) < 2:
        return np.full(len(values[-1]), np.inf)
    order = 1 if jumps else order
    with np.errstate(all="ignore"):
        changes = np.diff(values[-3:], axis=0)
        latest = np.abs(changes[-1])
        errors = latest / (factor ** min(order, 1.5) - 1)
        if len(changes) > 1:
            earlier, steady = np.abs(changes[0]), changes[0] * changes[1] > 0
            ratio = np.nan_to_num(np.clip(earlier / latest, factor ** max(order - 1, 0.8), factor**order), nan=2)
            # Two resolutions can agree by luck, above all when the change has just turned round.
            luck = earlier / (factor if jumps else np.where(steady, factor ** (order + 2), factor**3))
            luck = np.where(latest > factor * earlier, latest, luck)  # changes that grow are not yet converging
            errors = np.where(
                np.isfinite(earlier), np.fmax(np.where(steady, latest / (ratio - 1), errors), luck), errors
            )
    return np.where(np.isfinite(errors), errors, np.inf)


def relative_change(values: Array) -> float:
    """The largest change between the rows, as a share of the last one, at the state where that is least."""
    return float((np.abs(np.diff(values, axis=0)).max(axis=0) / (np.abs(values[-1]) + 1e-300)).min())
