"""Whether values and actions away from the starts have settled, from one resolution to the next."""

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.audit.visits import Sample, by_step
from dpcli.bellman.action_values import is_continuous
from dpcli.expr.operations import Array
from dpcli.model.step import Model
from dpcli.simulate.rollout import Episodes

PROBED_STEPS, SETTLED_SHARE = 4, 0.9


def _probes(model: Model) -> Sample:
    count = model.sampled_states.shape[1]
    steps = model.samples["step"][np.arange(count) % PROBED_STEPS].astype(int)
    return Sample(model.sampled_states, np.zeros((0, count)), steps, steps, np.zeros(count))


def probe(solution: Solution) -> Array:
    """A row of values and, where segments are single steps and so actions improve as fast, one for each continuous
    action."""
    model, controller = solution.model, solution.controller()
    smooth = [
        is_continuous(model, each) and bool(model.noises or model.problem.horizon) for each in model.problem.actions
    ]

    def read(some: Sample, step: int) -> Array:
        values = solution.values(some.states, step).copy()
        return np.vstack([values, controller(some.states, step)[smooth]]) if any(smooth) else values[None]

    return by_step(_probes(model), read)


def has_settled(model: Model, coarse: Array, fine: Array, visited: Episodes) -> bool:
    """At nine in ten of the probes within the ranges that were `visited`, to `solver.accuracy`."""
    states = model.sampled_states
    counted = np.isfinite(coarse[0]) & np.isfinite(fine[0])
    if len(model.problem.starts):
        counted &= ((states >= visited.least[:, None]) & (states <= visited.greatest[:, None])).all(axis=0)
    if not counted.any():
        return True
    sizes = np.abs(fine[:, counted])
    allowed = model.problem.options.accuracy * np.maximum(sizes, 0.1 * sizes.mean(axis=1, keepdims=True))
    return bool(((np.abs(fine[:, counted] - coarse[:, counted]) <= allowed).mean(axis=1) >= SETTLED_SHARE).all())
