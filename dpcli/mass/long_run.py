"""The long-run mass of a chain, as the mean over time from a given first mass m0.

It is the limit, as e falls to 0, of the m that solves m = e m0 + (1 - e) P'm. That holds for a periodic chain and for
several recurrent classes alike. With a period, P carries each step's nodes to the next step's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.krylov import bicgstab
from dpcli.jit.threads import one_blas_thread
from dpcli.mass.chain import PolicyChain
from dpcli.spec.errors import BadInput

FORGETTING = 1e-10
MOST_DENSE, MOST_FACTORED = 1000, 300_000
"""Nodes. A dense solve of the first many is over before SciPy would be imported."""
SETTLED, MOST_KRYLOV_STEPS, MOST_ROUNDS = 1e-11, 1000, 200_000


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
        return _limit(partial(np.linalg.solve, system), mass).reshape(steps, size)
    forward = _forward(chain, steps)
    if (found := _by_krylov(forward, mass)) is None:
        found, (nodes, own) = np.zeros_like(mass), _where_it_goes(forward.T, mass)
        found[nodes] = _limit(_sparse_solver(forward[:, nodes][nodes], chain.model.problem.dimensions), own)
    return found.reshape(steps, size)


def _limit(solve: Callable[[Array], Array], mass: Array) -> Array:
    for _ in range(2):  # the second round removes what is left of the way there
        mass = solve(FORGETTING * mass).clip(0)
    return mass


def _where_it_goes(moves: Any, first: Array) -> tuple[Array, Array]:
    """The nodes that bear on the long run, and a first mass on them. They are those that the mass can reach or, where
    all of it ends in one recurrent class, that class."""
    from scipy.sparse.csgraph import connected_components, dijkstra

    nodes = np.flatnonzero(np.isfinite(dijkstra(moves, indices=np.flatnonzero(first), unweighted=True, min_only=True)))
    moves = moves[nodes][:, nodes]
    count, classes = connected_components(moves, connection="strong")
    source, target = (classes[ends] for ends in moves.nonzero())
    closed = np.setdiff1d(np.arange(count), source[source != target])
    if len(closed) > 1 or moves.sum(axis=1).min() < 1 - SETTLED:
        return nodes, first[nodes]
    nodes = nodes[classes == closed[0]]
    return nodes, np.full(len(nodes), first.sum() / len(nodes))


def _forward(chain: PolicyChain, steps: int) -> Any:
    from scipy import sparse

    matrices = [chain.matrix(step) for step in range(steps)]
    blocks = [
        [matrix if (row + 1) % steps == column else None for column in range(steps)]
        for row, matrix in enumerate(matrices)
    ]
    return (matrices[0] if steps == 1 else sparse.bmat(blocks, format="csr")).T


def _by_krylov(forward: Any, first: Array) -> Array | None:
    """Its corrections lie in the range of I - P', so each recurrent class keeps the mass that is due to it."""
    with one_blas_thread():  # so that no sum depends on the machine's threads
        correction = bicgstab(
            lambda x: x - forward @ x, forward @ first - first, SETTLED / 100, range(MOST_KRYLOV_STEPS)
        )
    if correction is None:
        return None
    mass = (first + correction).clip(0)
    return mass * (mass > SETTLED / len(mass)) if np.abs(forward @ mass - mass).sum() <= 10 * SETTLED else None


def _sparse_solver(forward: Any, dimensions: int) -> Callable[[Array], Array]:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    if dimensions > 2 or forward.shape[0] > MOST_FACTORED:
        return partial(_by_steps, forward)
    return splu((sparse.identity(forward.shape[0]) - (1 - FORGETTING) * forward).tocsc()).solve


def _by_steps(forward: Any, right: Array) -> Array:
    """Where a factorisation would fill in. Staying put half of the time evens out a cycle."""
    mass = right / FORGETTING
    for _ in range(MOST_ROUNDS):
        mass, before = (mass + forward @ mass) / 2, mass
        if np.abs(mass - before).sum() <= SETTLED:
            return mass
    raise BadInput(f"the mass has not settled after {MOST_ROUNDS:,} steps; give a number of steps")
