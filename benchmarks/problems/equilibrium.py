"""Aiyagari's equilibrium: the interest rate at which the households' mean assets equal the firms' capital."""

import time

from scipy.optimize import brentq

import dpcli

model = dpcli.Model("aiyagari", {"solver.accuracy": 1e-4})
seconds = []


def excess_capital(rate: float) -> float:
    began = time.perf_counter()
    households = model.solve({"parameters.rate": rate}).distribution()
    assets, labour = households.mean("assets"), households.mean("exp(income)")
    seconds.append(time.perf_counter() - began)
    return assets - labour * (0.36 / (rate + 0.08)) ** (1 / 0.64)


rate = brentq(excess_capital, 0.005, 0.04, xtol=1e-7)
print(f"{rate:.7f} {len(seconds)} {sorted(seconds)[len(seconds) // 2]:.4f}")
