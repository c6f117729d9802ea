"""Telling a table that is done, but for nodes that will never be, from one that is still on its way.

Two things keep a continuous problem's residual up for ever. Without a discount, a few nodes at the rim of the feasible
set may never arrive. And cubic interpolation can circle around its fixed point at kinks. Both show in the net drift of
each node over a window of sweeps, a third of all so far: the starts are still, no new nodes have begun to move, and
the drift is confined to a few nodes or is small, no longer shrinks and keeps changing direction.
"""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.convergence import FINE, Standard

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
    following = np.array([now, np.full_like(now, np.nan) if window is None else now - window[0]])
    if window is None or np.isnan(window[1, 0]):
        return following, False
    tolerance = (standard.loose or 10 * FINE) * scale
    if np.abs(following[1, len(values) :]).max(initial=0) > tolerance / 4:
        return following, False
    drift, earlier = following[1, : len(values)][watched], window[1, : len(values)][watched]
    return following, not len(drift) or _is_done(drift, earlier, tolerance, sweeps, standard.bound)


def _is_done(drift: Array, earlier: Array, tolerance: float, sweeps: int, bound: float) -> bool:
    size, before = np.abs(drift), np.abs(earlier)
    restless = size > tolerance / 4
    arriving = (size > 4 * tolerance) & (before < tolerance / 20)  # news that is still crossing the grid
    if arriving.sum() > 0.05 * restless.sum():
        return False
    typical = np.median(size)
    steady = restless.any() and (drift * earlier > 0)[restless].mean() > 0.8
    if restless.mean() > FEW:
        return bool(not steady and size.mean() > 0.6 * before.mean() and typical <= 4 * tolerance)
    fading = typical <= 0.5 * np.median(before) or typical / sweeps / max(1 - bound, 1e-3) <= tolerance
    return bool(fading and (bound == 1 or not steady))  # under a discount a steady drift has an end to wait for
