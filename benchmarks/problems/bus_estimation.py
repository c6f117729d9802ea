"""Rust's maximum likelihood on simulated engines, through dpcli.Model and through a NumPy nested fixed point."""

import time

import numpy as np
from scipy.optimize import minimize

import dpcli

model, miles = dpcli.Model("bus_engine"), np.arange(90)
paths = model.solve().simulate(np.zeros((200, 1)), steps=300, episodes=1, seed=1).paths
counts = np.zeros((90, 2))
np.add.at(counts, tuple(paths[name][..., :-1].astype(int) for name in ("mileage", "choice")), 1)
moves = sum(p * np.eye(90)[np.minimum(miles + k, 89)] for k, p in enumerate([0.39, 0.595, 0.015]))


def through_dp(new_engine: float, wear: float) -> np.ndarray:
    return model.solve({"parameters.new_engine": new_engine, "parameters.wear": wear}).probabilities(miles[:, None])


def through_numpy(new_engine: float, wear: float, value: np.ndarray = np.zeros(90)) -> np.ndarray:  # noqa: B008
    for _ in range(50):
        q = np.column_stack([-0.001 * wear * miles + 0.9999 * moves @ value, np.full(90, 0.9999 * moves[0] @ value)])
        q[:, 1] -= new_engine
        backed_up = np.logaddexp(*q.T)
        chances = np.exp(q - backed_up[:, None])
        if np.abs(backed_up - value).max() < 1e-12:
            break
        value += np.linalg.solve(
            np.eye(90) - 0.9999 * (chances[:, :1] * moves + chances[:, 1:] * moves[0]), backed_up - value
        )
    return chances


for probabilities in (through_dp, through_numpy):
    began = time.perf_counter()
    fit = minimize(lambda x, p=probabilities: -(counts * np.log(p(*x))).sum(), [7.0, 1.0], method="L-BFGS-B")
    seconds = (time.perf_counter() - began) / fit.nfev
    print(f"{probabilities.__name__} {fit.x[0]:.4f} {fit.x[1]:.4f} {fit.nfev} {seconds:.4f}")
