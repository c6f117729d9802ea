"""The long-run mass of a chain, as the mean over time from a given first mass m0.

It is the limit, as e falls to 0, of the m that solves m = e m0 + (1 - e) P'm. That holds for a periodic chain and for
several recurrent classes alike. With a period, P carries each step's nodes to the next step's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.mass.chain import PolicyChain
from dpcli.spec.errors import BadInput

FORGETTING = 1e-10
MOST_DENSE, MOST_FACTORED = 1000, 300_000
"""Nodes. A dense solve of the first many is over before SciPy would be imported."""
SETTLED, MOST_ROUNDS = 1e-11, 200_000


def long_run(chain: PolicyChain, first: Array) -> Array:
    """A row for each step of the period, or one."""
    steps, size = chain.model.problem.period or 1, chain.grid.size
    mass = np.append(first, np.zeros((steps - 1) * size))
    if steps * size <= MOST_DENSE and not chain.is_one_of_many:
        system = np.eye(steps * size)
        for step in range(steps):
            for flows in chain.node_flows(step):
                np.add.at(
                    system,
                    ((step + 1) % steps * size + flows.target, step * size + flows.source),
                    (FORGETTING - 1) * flows.share,
                )
        solve: Callable[[Array], Array] = partial(np.linalg.solve, system)
    else:
        solve = _sparse_solver(chain, steps)
    for _ in range(2):  # the second round removes what is left of the way there
        mass = solve(FORGETTING * mass).clip(0)
    return mass.reshape(steps, size)


def _sparse_solver(chain: PolicyChain, steps: int) -> Callable[[Array], Array]:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    matrices = [chain.matrix(step) for step in range(steps)]
    blocks = [
        [matrix if (row + 1) % steps == column else None for column in range(steps)]
        for row, matrix in enumerate(matrices)
    ]
    forward = (matrices[0] if steps == 1 else sparse.bmat(blocks)).T.tocsc()
    if chain.model.problem.dimensions > 2 or forward.shape[0] > MOST_FACTORED:
        return partial(_by_steps, forward.tocsr())
    return splu(sparse.identity(forward.shape[0], format="csc") - (1 - FORGETTING) * forward).solve


def _by_steps(forward: Any, right: Array) -> Array:
    """Where a factorisation would fill in. Staying put half of the time evens out a cycle."""
    mass = right / FORGETTING
    for _ in range(MOST_ROUNDS):
        mass, before = (mass + forward @ mass) / 2, mass
        if np.abs(mass - before).sum() <= SETTLED:
            return mass
    raise BadInput(f"the mass has not settled after {MOST_ROUNDS:,} steps; give a number of steps")
