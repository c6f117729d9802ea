"""The Riccati equation for x' = F z at a cost of z'Hz / 2, where z is the state followed by the action.

A value is x'Px / 2 and a policy u = Kx. Affine problems fit by holding a constant 1 among the states.
"""

import numpy as np

from dpcli.expr.operations import Array

DOUBLINGS = 60


def minimised(quadratic: Array, states: int) -> tuple[Array, Array] | None:
    """P and K from a quadratic form in z, or None if it has no minimum over the action."""
    curvature, coupling = quadratic[states:, states:], quadratic[states:, :states]
    if not np.isfinite(quadratic).all():
        return None
    scale = np.sqrt(np.abs(np.diag(curvature)))
    scale = np.where(scale > 0, scale, 1)[:, None]
    heights, axes = np.linalg.eigh(curvature / scale / scale.T)
    flat = heights <= 1e-13
    pull = axes.T @ (coupling / scale)
    if (heights < -1e-10).any() or (np.abs(pull[flat]) > 1e-7 * np.abs(pull).max(initial=0)).any():
        return None
    gain = -(axes[:, ~flat] @ (pull[~flat] / heights[~flat, None])) / scale
    value = quadratic[:states, :states] + coupling.T @ gain
    return (value + value.T) / 2, gain


def stationary(motion: Array, cost: Array, discount: float) -> tuple[Array, Array] | None:
    """The limit of P and K as the horizon grows, or None if there is none. Each pass doubles the horizon."""
    n = len(motion)
    motion = motion * np.sqrt(discount)
    # Doubling needs a positive cost of acting. Where there is none, a terminal cost `shift` stands in for it.
    for shift in np.array([0, 1e-6, 1]) * (np.abs(cost).max() or 1):
        shifted = cost + shift * (motion.T @ motion - np.diag(np.arange(len(cost)) < n))
        with np.errstate(all="ignore"):
            value = _doubled(motion, shifted, definite=not shift)
            if value is None:
                continue
            value = value + shift * np.eye(n)
            again = minimised(cost + motion.T @ value @ motion, n)
        if again and np.abs(again[0] - value).max() <= 1e-7 * max(np.abs(value).max(), np.abs(cost).max()):
            return again
    return None


def _doubled(motion: Array, cost: Array, definite: bool) -> Array | None:
    n = len(motion)
    found, heights = minimised(cost, n), np.linalg.eigvalsh(cost[n:, n:])
    if found is None or (definite and (heights <= 1e-12 * heights.max(initial=0)).any()):
        return None
    value, push = found[0], motion[:, n:]
    drift, reach = motion[:, :n] + push @ found[1], push @ np.linalg.pinv(cost[n:, n:], hermitian=True) @ push.T
    for _ in range(DOUBLINGS):
        try:
            solved = np.linalg.solve(np.eye(n) + reach @ value, np.hstack([drift, reach]))
        except np.linalg.LinAlgError:
            return None
        change = drift.T @ value @ solved[:, :n]
        drift, reach, value = drift @ solved[:, :n], reach + drift @ solved[:, n:] @ drift.T, value + change
        if not np.isfinite(value).all():
            return None
        if np.abs(change).max() <= 1e-14 * np.abs(value).max():
            return value
    return None


def spectral_radius(matrix: Array) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max(initial=0))
