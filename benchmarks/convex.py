"""sddp on a hydro-thermal system, and on a chain of 20 reservoirs.

    python benchmarks/convex.py [FILE]

FILE is the problem file of the Brazilian system of Shapiro, Tekaya, da Costa and Soares (2013), with a parameter
`months`. Its data is published with msppy and is no part of this project. Without it only the reservoirs are solved.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.iterate.method import Snapshot
from dpcli.methods import driver
from dpcli.spec.load import load_problem

PEER_BOUNDS = {12: 20.49e6, 120: 190.0e6}
"""What a textbook SDDP on HiGHS reaches, in 100 s and in 330 s."""


def reservoirs(count: int = 20, weeks: int = 52, years: int = 30) -> dict[str, Any]:
    """Rivers of four dams each. A week's inflows are those of one of `years`, and share a part across the dams."""
    generator, week = np.random.default_rng(0), np.arange(weeks)[:, None, None]
    usual = generator.uniform(2, 6, count)
    season = 1 + 0.7 * np.sin(2 * np.pi * (week - generator.uniform(4, 12, count)) / 52)
    luck = 0.3 * generator.standard_normal((weeks, years, 1)) + 0.2 * generator.standard_normal((weeks, years, count))
    flow = usual.reshape(-1, 4).cumsum(axis=1).ravel()
    capacity, power = (flow * generator.uniform(3, 12, count)).round(), generator.uniform(0.6, 1.4, count).round(2)
    demand = (1.35 * power @ flow * (1 + 0.2 * np.cos(2 * np.pi * np.arange(weeks) / 52))).round()
    dams, unit = range(count), round(0.15 * demand.mean())
    from_above = [f" + turbine{k - 1} + spill{k - 1}" * bool(k % 4) for k in dams]
    actions = {f"turbine{k}": {"range": [0, round(1.6 * flow[k])]} for k in dams}
    return {
        "name": "reservoirs",
        "parameters": {"inflow": (usual * season * np.exp(luck)).round(2).tolist(), "demand": demand.tolist()},
        "system": {
            "states": {f"water{k}": {"range": [0, float(capacity[k])], "edge": ["forbid", "clip"]} for k in dams},
            "actions": actions | {f"spill{k}": {"range": [0, round(4 * flow[k])]} for k in dams},
            "noise": {"year": {"values": list(range(years))}},
            "let": {"thermal": "demand[step] - " + " - ".join(f"{power[k]} * turbine{k}" for k in dams)},
            "next": {
                f"water{k}": f"water{k} - turbine{k} - spill{k}{from_above[k]} + inflow[step][year][{k}]" for k in dams
            },
            "final": [{"holds": f"water{k} >= {capacity[k] / 2}", "price": 300} for k in dams],
        },
        "cost": {"running": " + ".join(f"{x} * max(thermal - {k * unit}, 0)" for k, x in enumerate([20, 30, 70, 400]))},
        "horizon": weeks,
        "starts": [{f"water{k}": float(capacity[k] / 2) for k in dams}],
    }


def timed(label: str, spec: Any, changes: dict[str, Any], target: float = np.inf) -> None:
    began, reached = time.perf_counter(), list[float]()

    def watch(snapshot: Snapshot, _: driver.Result) -> None:
        if not reached and snapshot.solution().progress[-1, 0] >= target:
            reached.append(time.perf_counter() - began)

    result = driver.solve(load_problem(spec, changes), watch=watch)
    start = result.summary()["starts"][0]
    print(
        f"{label}: {result.method} {result.status} in {time.perf_counter() - began:.1f} s, "
        f"bound {start['bound']:,.2f}, simulated {start['simulated']:,.0f} +- {start['simulated_error']:,.0f}"
        + "".join(f"; a bound of {target:,.0f} after {seconds:.1f} s" for seconds in reached),
        flush=True,
    )


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        timed("3 months (published: 782,309.19)", file, {"parameters.months": 3, "solver.accuracy": 1e-4})
        for months, bound in PEER_BOUNDS.items():
            timed(f"{months} months", file, {"parameters.months": months, "solver.max_seconds": 120}, bound)
    timed("20 reservoirs", reservoirs(), {"solver.accuracy": 0.02, "solver.max_seconds": 300})
