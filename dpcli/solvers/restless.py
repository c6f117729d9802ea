"""Telling a table that is done, but for nodes that will never be, from one that is still on its way.

Two things keep a continuous problem's residual up for ever. Without a discount, a few nodes at the rim of the feasible
set may never arrive. And cubic interpolation can circle around its fixed point at kinks. Both show in the net drift of
each node over a window of sweeps, a third of all so far: the starts are still, no new nodes have begun to move, and
the drift is confined to a few nodes or has stopped shrinking at a small size.
"""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.solvers.convergence import FINE, Standard

FEW = 0.03
FIRST_WINDOW = 16
MOST_WATCHED = 1 << 20


def window_end(began: int) -> int:
    return began + max(FIRST_WINDOW, began // 2)


def next_window(
    window: Array | None, values: Array, watched: Array, starts: Array, sweeps: int, standard: Standard, scale: float
) -> tuple[Array, bool]:
    """Close a window of `sweeps`: the next one, and whether the table is done. A window holds, for a sample of nodes
    and then the starts, their values when it opened and their drift in the one before."""
    now = np.append(values, starts)
    following = np.array([now, np.full_like(now, np.nan) if window is None else np.abs(now - window[0])])
    if window is None or np.isnan(window[1, 0]):
        return following, False
    drift, earlier = following[1, : len(values)][watched], window[1, : len(values)][watched]
    at_starts, memory = following[1, len(values) :].max(initial=0), 1 / max(1 - standard.bound, 1e-3)
    return following, _is_done(drift, earlier, at_starts, (standard.loose or 10 * FINE) * scale, memory / sweeps)


def _is_done(drift: Array, earlier: Array, at_starts: float, tolerance: float, windows_ahead: float) -> bool:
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
