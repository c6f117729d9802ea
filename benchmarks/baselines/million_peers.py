"""Solve ../problems/savings.yaml or inventory.yaml in JAX, and print the value at the start.

Usage: million_peers.py savings|inventory [tables]

The JAX loop uses what an expert would: modified policy iteration, MacQueen's bounds, and expectations taken once a
sweep by a matrix product or a Fourier transform. QuantEcon and mdpsolver store every transition; `tables`
prints how much memory that is.
"""

import math
import sys
from types import SimpleNamespace

import numpy as np

EVALUATIONS = 30


def savings(xp):
    count, most, rho, std = 40_000, 40, 0.9, 0.15
    chain, stay = np.ones((1, 1)), (1 + rho) / 2
    for size in range(2, 26):  # Rouwenhorst
        grown = np.zeros((size, size))
        for i, j in np.ndindex(2, 2):
            grown[i : size - 1 + i, j : size - 1 + j] += (stay if i == j else 1 - stay) * chain
        chain = grown / grown.sum(axis=1, keepdims=True)
    income = np.linspace(-1, 1, 25) * std * math.sqrt(24 / (1 - rho**2))
    cash = xp.asarray(1.03 * np.linspace(0, most, count) + np.exp(income)[:, None])
    shares, chain = xp.linspace(0.01, 1, 100), xp.asarray(chain)

    def q(expected, action):
        position = xp.minimum((1 - shares[action]) * cash * ((count - 1) / most), count - 1)
        below = xp.minimum(position.astype("int32"), count - 2)
        left, right = (xp.take_along_axis(expected, below + k, axis=1, mode="clip") for k in (0, 1))
        return 1 / (shares[action] * cash) + 0.96 * (left + (position - below) * (right - left))

    facts = {"shape": cash.shape, "actions": 100, "successors": 50, "discount": 0.96, "tolerance": 1e-4}
    return SimpleNamespace(**facts, expect=lambda values: chain @ values, q=q, start=lambda values: -values[12, 0])


def inventory(xp):
    after, demand = np.arange(-200, 1200)[:, None], np.arange(140)
    spectra, charges = [], []
    for mean, transform in ((40, np.fft.fft), (60, np.fft.rfft)):
        chance = np.exp(demand * math.log(mean) - mean - np.array([math.lgamma(k + 1) for k in demand]))
        spectra.append(transform(chance, 1600))
        charges.append((np.maximum(after - demand, 0) + 9 * np.maximum(demand - after, 0)) @ chance)
    charge, spectrum = xp.asarray(charges[0][:, None] + charges[1]), xp.asarray(np.outer(*spectra))

    def q(expected, action):
        import jax

        a, b = action // 11 * 40, action % 11 * 40
        fee = 500 * (a + b > 0) + 50 * (a > 0) + 50 * (b > 0)
        if action.ndim:
            return fee + expected[xp.arange(1000)[:, None] + a, xp.arange(1000) + b]
        return fee + jax.lax.dynamic_slice(expected, (a, b), (1000, 1000))

    def expect(values):
        padded = xp.fft.rfft2(xp.pad(values, (140, 460), mode="edge"))
        return charge + 0.98 * xp.fft.irfft2(padded * spectrum)[140:1540, 140:1540]

    facts = {"shape": (1000, 1000), "actions": 121, "successors": 60 * 70, "discount": 0.98, "tolerance": 1e-2}
    return SimpleNamespace(**facts, expect=expect, q=q, start=lambda values: values[200, 200])


def with_jax(build):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    model = build(jnp)

    @jax.jit
    def improve(values):
        expected = model.expect(values)

        def better(action, best):
            q = model.q(expected, action)
            return jnp.minimum(q, best[0]), jnp.where(q < best[0], action, best[1])

        first = jnp.full(model.shape, jnp.inf), jnp.zeros(model.shape, int)
        new, policy = jax.lax.fori_loop(0, model.actions, better, first)
        return new, policy, (new - values).min(), (new - values).max()

    @jax.jit
    def evaluate(values, policy):
        return jax.lax.fori_loop(0, EVALUATIONS, lambda _, values: model.q(model.expect(values), policy), values)

    values, ahead = jnp.zeros(model.shape), model.discount / (1 - model.discount)
    while True:
        values, policy, low, high = improve(values)
        if ahead * (high - low) / 2 <= model.tolerance:
            return model.start(values + ahead * (high + low) / 2)
        values = evaluate(values, policy)


if __name__ == "__main__":
    build = {"savings": savings, "inventory": inventory}[sys.argv[1]]
    if sys.argv[2:]:
        model = build(np)
        needed = 12 * math.prod(model.shape) * model.actions * model.successors  # a double and an index for each
        print(f"{needed / 1e9:,.0f} GB of transitions")
    else:
        print(f"{float(with_jax(build)):.5f}")
