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
    gain = -coupling / curvature if curvature.size == 1 and curvature[0, 0] > 0 else _gain(curvature, coupling)
    if gain is None:
        return None
    value = quadratic[:states, :states] + coupling.T @ gain
    return (value + value.T) / 2, gain


def _gain(curvature: Array, coupling: Array) -> Array | None:
    """An action that changes nothing stays at 0."""
    scale = np.sqrt(np.abs(curvature.diagonal()))
    scale = np.where(scale > 0, scale, 1)[:, None]
    heights, axes = np.linalg.eigh(curvature / scale / scale.T)
    pull, flat = axes.T @ (coupling / scale), heights <= 1e-13
    if flat.any():
        if heights[0] < -1e-10 or (np.abs(pull[flat]) > 1e-7 * np.abs(pull).max(initial=0)).any():
            return None
        heights[flat] = np.inf
    return -(axes @ (pull / heights[:, None])) / scale


def natural_units(motion: Array, cost: Array) -> Array:
    """For each entry of z, the amount that costs about 1, at once or through what it moves. In these units every
    tolerance means the same, whichever the user chose."""
    weights, feeds = np.abs(cost.diagonal()), (motion * (1 - np.eye(*motion.shape))).T ** 2
    for _ in range(len(motion)):
        weights = np.where(weights > 0, weights, feeds @ weights[: len(motion)])
    weights = weights + feeds @ weights[: len(motion)]
    return np.where(weights > 0, weights, weights.max() or 1) ** -0.5


def stationary(motion: Array, cost: Array, discount: float) -> tuple[Array, Array] | None:
    """The limit of P and K as the horizon grows, or None if there is none. Each pass doubles the horizon."""
    n, units = len(motion), natural_units(motion, cost)
    motion, cost = motion * np.sqrt(discount) * units / units[:n, None], cost * units * units[:, None]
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
            return again[0] / units[:n] / units[:n, None], again[1] / units[:n] * units[n:, None]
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
