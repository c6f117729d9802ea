"""Whether the parts of the error are within `solver.accuracy`, and what to do if not."""

import math
from collections.abc import Mapping

import numpy as np

from dpcli.expr.operations import Array

REMEDIES = {
    "iteration": "state a smaller solver.tolerance",
    "expectation": "raise solver.samples or leave it out, or use noise with lighter tails",
    "search": "put the action in grid or narrow its range",
}


def shares_of_allowed(parts: Mapping[str, Array], allowed: Array, counts_resolution: bool) -> dict[str, float]:
    """Of each part that counts, at the start that is worst off. The largest comes first, and they add up to at most 1
    where the accuracy is met."""
    names = [name for name in parts if counts_resolution or name != "resolution"]
    with np.errstate(all="ignore"):
        shares = np.array(
            [np.where(np.isfinite(allowed) & (parts[name] > 0), parts[name] / allowed, 0) for name in names]
        )
    worst = shares[:, shares.sum(axis=0).argmax()].tolist()
    return dict(sorted(zip(names, worst, strict=True), key=lambda pair: -pair[1]))


def shortfall(shares: Mapping[str, float], accuracy: float, finer: str) -> str:
    """`finer` is the remedy for the resolution."""
    largest, total = next(iter(shares)), sum(shares.values()) * accuracy
    size = f"{100 * total:.3g}% of the value" if math.isfinite(total) else "of any size"
    return (
        f"solver.accuracy is not met: the error may be {size}, most of it from the {largest}; "
        f"{REMEDIES.get(largest, finer)}, or ask for less"
    )
