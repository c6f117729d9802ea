"""Solve ../../problems/pendulum.yaml with a peer, and print V at the hanging state and what its policy really costs.

Usage: accuracy_peers.py quantecon|jax|drake NODES ACTIONS STEPS TORQUE

Each gets NODES x (NODES + 1) states, ACTIONS torques within +-TORQUE, and backups that hold a torque for STEPS of the
problem's steps. The policy is the same for all: the best of 401 torques against the peer's table, chosen every step.
"""

import sys

import numpy as np

PEER, (N, ACTIONS, STEPS), TORQUE = sys.argv[1], map(int, sys.argv[2:5]), float(sys.argv[5])
DT, M, INERTIA, DISCOUNT, TOLERANCE = 0.01, N + 1, 1.01 / 12 + 0.25, 1 - 1e-7, 1e-4
theta, omega, tau = (
    -np.pi + 2 * np.pi * np.arange(N) / N,
    np.linspace(-10, 10, M),
    np.linspace(-TORQUE, TORQUE, ACTIONS),
)


def step(xp, a, w, u, h):
    def rate(a, w):
        return w, (u + 4.905 * xp.sin(a)) / INERTIA, 0.1 * ((a + np.pi) % (2 * np.pi) - np.pi) ** 2 + u**2

    slopes = [rate(a, w)]
    for share in (0.5, 0.5, 1):
        slopes.append(rate(a + share * h * slopes[-1][0], w + share * h * slopes[-1][1]))
    da, dw, cost = (h / 6 * (k1 + 2 * k2 + 2 * k3 + k4) for k1, k2, k3, k4 in zip(*slopes, strict=True))
    return a + da, w + dw, cost


def stencil(xp, a, w):
    p, q = (a + np.pi) * N / (2 * np.pi), xp.clip((w + 10) * N / 20, 0, N)
    i, j = xp.floor(p).astype("int32"), xp.minimum(q.astype("int32"), N - 1)
    f, g = p - i, q - j
    columns = [(i + di) % N * M + j + dj for di in (0, 1) for dj in (0, 1)]
    return columns, [(1 - f) * (1 - g), (1 - f) * g, f * (1 - g), f * g]


def transitions(xp):
    a, w, cost = step(xp, *xp.broadcast_arrays(theta[:, None, None], omega[:, None], tau), STEPS * DT)
    columns, weights = stencil(xp, a.reshape(-1, ACTIONS), w.reshape(-1, ACTIONS))
    return cost.reshape(-1, ACTIONS), columns, weights


def with_quantecon():
    import scipy.sparse
    from quantecon.markov import DiscreteDP

    cost, columns, weights = transitions(np)
    entries = np.stack(weights, -1).ravel(), np.stack(columns, -1).ravel(), np.arange(0, 4 * cost.size + 1, 4)
    moves = scipy.sparse.csr_matrix(entries, shape=(cost.size, N * M))
    pairs = np.repeat(np.arange(N * M), ACTIONS), np.tile(np.arange(ACTIONS), N * M)
    problem = DiscreteDP(-cost.ravel(), moves, DISCOUNT, *pairs)
    values = np.zeros(N * M)
    for _ in range(200):  # its own stopping rule is far too strict for a discount this close to 1
        policy = np.empty(N * M, int)
        improved = problem.bellman_operator(values, sigma=policy)
        if np.abs(improved - values).max() < TOLERANCE:
            break
        values, evaluate = improved, problem.T_sigma(policy)
        for _ in range(20):
            values = evaluate(values)
    return -values


def with_jax():
    import jax
    import jax.numpy as jnp

    @jax.jit
    def round_of_sweeps(values, cost, columns, weights):
        def q(values, cost, columns, weights):
            return cost + sum(values[column] * weight for column, weight in zip(columns, weights, strict=True))

        every = q(values, cost, columns, weights)
        policy, improved = every.argmin(1)[:, None], every.min(1)
        kept = jax.tree.map(lambda table: jnp.take_along_axis(table, policy, 1)[:, 0], (cost, columns, weights))
        return jax.lax.fori_loop(0, 20, lambda _, values: q(values, *kept), improved), jnp.abs(improved - values).max()

    values, tables = jnp.zeros(N * M), jax.jit(lambda: transitions(jnp))()
    for _ in range(200):
        values, residual = round_of_sweeps(values, *tables)
        if residual < TOLERANCE:
            break
    return np.asarray(values)


def with_drake():
    from pydrake.all import DynamicProgrammingOptions, FittedValueIteration, PeriodicBoundaryCondition, Simulator
    from pydrake.examples import PendulumPlant

    plant = PendulumPlant()
    simulator = Simulator(plant)
    bob = plant.get_mutable_parameters(simulator.get_mutable_context())
    bob.set_length(2 * INERTIA)
    bob.set_mass(0.25 / INERTIA)
    bob.set_damping(0)
    options = DynamicProgrammingOptions()
    options.discount_factor, options.convergence_tol = DISCOUNT, TOLERANCE
    options.periodic_boundary_conditions = [PeriodicBoundaryCondition(0, 0.0, 2 * np.pi)]

    def rate(context):
        return 0.1 * (context.get_continuous_state_vector()[0] - np.pi) ** 2 + plant.EvalVectorInput(context, 0)[0] ** 2

    mesh = [set(np.linspace(0, 2 * np.pi, M)), set(omega)]
    return FittedValueIteration(simulator, rate, mesh, [set(tau)], STEPS * DT, options)[1].reshape(M, M).T[:N].ravel()


def real_cost(values):
    a, w, total, torques = -np.pi, 0.0, 0.0, np.linspace(-TORQUE, TORQUE, 401)
    for _ in range(1000):
        *ahead, cost = step(np, a, w, torques, STEPS * DT)
        q = cost + sum(values[column] * weight for column, weight in zip(*stencil(np, *ahead), strict=True))
        a, w, cost = step(np, a, w, torques[q.argmin()], DT)
        total += cost
    return total


if __name__ == "__main__":
    table = {"quantecon": with_quantecon, "jax": with_jax, "drake": with_drake}[PEER]()
    print(f"{table[N // 2]:.4f} {real_cost(table):.4f}")
