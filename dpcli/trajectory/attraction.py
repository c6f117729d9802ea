"""An upper bound on the value around an equilibrium: what it costs to follow the local model's policy from there.

In several dimensions the states that slide to an unstable equilibrium almost for free form a valley far narrower than a
cell. No table can show it, so a policy misses it and all values are too high by the price of that. With q the local
model's value above the equilibrium's, and r the distance from the equilibrium in shares of the ranges, the bound is

    SPARE * q + bend * r^6,   where q <= level and r <= reach.

The last term pays for the valley's curving away from its tangent. The three numbers are fitted to simulated paths.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.margins import sample_points
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import bounded, roll_out
from dpcli.trajectory.equilibrium import LocalRegulator

SPARE = 1.3
RAYS, MOST_STEPS = 48, 1500
RADII = 0.25 * 0.75 ** np.arange(7)
LEVELS = 0.5 ** np.arange(14)


class Attraction(NamedTuple):
    """With no reach there is no bound."""

    spare: float = 0.0
    level: float = 0.0
    bend: float = 0.0
    reach: float = 0.0


@lru_cache(maxsize=8)
def region_of_attraction(local: LocalRegulator) -> Attraction:
    problem = local.model.problem
    low, high = problem.ranges
    stiffness, axes = np.linalg.eigh(local.hessian * np.outer(high - low, high - low))
    steps = math.log(1e-3) / math.log(max(local.contraction, 0.5))
    if stiffness[0] <= 0 or steps > MOST_STEPS:
        return Attraction()
    samples = sample_points(problem, RAYS)
    rays = (np.array([samples[name] for name in problem.state_names]).T - (low + high) / 2).T / (high - low)[:, None]
    along = _unit(axes @ (rays / np.sqrt(stiffness)[:, None]))

    def spent(offsets: Array) -> tuple[Array, Array, Array]:
        """For each ring of offsets: the real cost, q and r."""
        states = local.state[:, None] + np.hstack(list(offsets)) * (high - low)[:, None]
        runs = roll_out(local.model, bounded(local.model, lambda x, _: local.actions(x)), states, steps=int(steps))
        real = np.where(runs.ended == VIOLATION, np.inf, runs.cost + runs.weight * local.values(runs.final))
        real, q = ((x - local.value).reshape(-1, RAYS) for x in (np.nan_to_num(real, nan=np.inf), local.values(states)))
        return real, q, np.linalg.norm(offsets, axis=1)

    real, q, r = spent(RADII[:, None, None] * along)
    with np.errstate(over="ignore"):
        bends = np.maximum.accumulate((np.maximum(real - SPARE * q, 0) / r**6).max(axis=1)[::-1])[::-1]
    # Where the policy breaks down, the cost leaps beyond anything that the nearer rings foretell.
    holds = np.isfinite(bends) & (bends <= np.maximum(4 * bends[len(bends) // 2], q.mean(axis=1) / RADII**6))
    if not holds.any():
        return Attraction()
    reach, bend = RADII[holds.argmax()], 1.5 * bends[holds.argmax()]

    across = _unit(axes @ rays[:, ::-1])
    highest = 0.5 * stiffness[-1] * reach**2
    lengths = np.sqrt(2 * highest * LEVELS[:, None] / (stiffness @ (axes.T @ across) ** 2))
    real, q, r = spent(
        along * 0.8 * reach * np.linspace(0, 1, RAYS) ** 3 + across * np.minimum(lengths, reach)[:, None]
    )
    exceeds = (real > SPARE * q + bend * r**6) & (r <= reach)
    return Attraction(SPARE, float(0.7 * q[exceeds].min(initial=q.max())), float(bend), float(reach))


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=0)
