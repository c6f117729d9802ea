"""Telling a table that is done, but for nodes that will never be, from one that is still on its way.

Two things keep a continuous problem's residual up for ever. Without a discount, a few nodes at the rim of the feasible
set may never arrive. And cubic interpolation can circle around its fixed point at kinks. Both show in the net drift of
each node over a window of sweeps, a third of all so far: the starts are still, no new nodes have begun to move, and
the drift is confined to a few nodes or has stopped shrinking at a small size.
"""

import numpy as np

from dpcli.expr.operations import Array

FEW = 0.03
FIRST_WINDOW = 16
MOST_WATCHED = 1 << 20


def window_end(began: int) -> int:
    return began + max(FIRST_WINDOW, began // 2)


def is_done(drift: Array, earlier: Array, at_starts: float, tolerance: float, windows_ahead: float) -> bool:
    """`drift` and `earlier` are the sizes of this window's net change and the last's, node by node. A change can go on
    for at most `windows_ahead` more windows."""
    if not len(drift):
        return True
    restless = drift > tolerance / 4
    arriving = (drift > 4 * tolerance) & (earlier < tolerance / 20)  # news that is still crossing the grid
    if at_starts > tolerance / 4 or arriving.sum() > 0.05 * restless.sum():
        return False
    typical = np.median(drift)
    fading = typical <= 0.5 * np.median(earlier) or typical * windows_ahead <= tolerance
    circling = 0.6 * earlier.mean() < drift.mean() and typical <= 4 * tolerance and restless.mean() > FEW
    return bool(circling or (fading and restless.mean() <= FEW))
