"""Differential evolution (Storn and Price) of the actions, with one population a state.

A trial is one member plus a share of the difference between two others, so its steps take on the size and the slant of
the valley that the population lies in. It replaces its parent if it is no worse. Listed and gridded actions are only
handed on.
"""

from collections.abc import Callable

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.step import Model

CROSSOVER, AGREED = 0.9, 1e-7


def evolved(
    model: Model,
    plans: Array,
    costs: Array,
    price: Callable[[Array], Array],
    generations: int,
    generator: np.random.Generator,
) -> tuple[Array, Array]:
    """`plans` are (actions, states, members). `price` gives their costs, and holds them to their bounds in place. It
    ends early once every population's costs agree."""
    actions, size = model.problem.actions, plans.shape[2]
    moves = np.array([each.kind != "listed" and each.name not in model.problem.grid for each in actions])[:, None, None]
    whole = [each.kind == "integer" for each in actions]
    for _ in range(generations):
        base, first, second = (plans[..., generator.permutation(size)] for _ in range(3))
        trials = base + moves * generator.uniform(0.3, 1, costs.shape) * (first - second)
        trials[whole] = np.floor(trials[whole] + generator.random(trials[whole].shape))
        trials = np.where(generator.random(plans.shape) < CROSSOVER, trials, plans)
        found = price(trials)
        plans, costs = np.where(found <= costs, trials, plans), np.minimum(found, costs)
        least = costs.min(axis=1)
        if (costs.max(axis=1) <= least + AGREED * np.abs(least)).all() and np.isfinite(least).all():
            break
    return plans, costs
