"""sddp on a hydro-thermal system, on two systems of 20 states, and on a long and an endless inventory problem.

    python benchmarks/convex.py [FILE] [--peer SCRIPT] [--only WORD ...]

FILE is the problem file of the Brazilian system of Shapiro, Tekaya, da Costa and Soares (2013), with a parameter
`months`. Its data is published with msppy and is no part of this project. Without it the other problems are solved.

SCRIPT is a textbook SDDP on the same data. It is run as `SCRIPT MONTHS SECONDS`, and prints `bound NUMBER` as it goes.
The last such bound is then the one that dp has to reach.
"""

import argparse
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import HERE, timed

from dpcli.methods import driver
from dpcli.spec.load import load_problem

PEER = {12: (100, 20.49e6), 120: (330, 190.0e6)}
"""By months: the seconds that the textbook SDDP is given, and the bound that it has reached in them."""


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


def factory(products: int = 20, weeks: int = 40, markets: int = 12) -> dict[str, Any]:
    """Products that share three machines, and are built ahead of a peak. Stock spoils, and late orders wait."""
    generator, week = np.random.default_rng(1), np.arange(weeks)[:, None]
    usual = generator.uniform(5, 20, products) * (
        1 + 0.6 * np.exp(-(((week - generator.uniform(15, 35, products)) / 5) ** 2))
    )
    hours = (generator.uniform(0.5, 1.5, (3, products)) * (generator.random((3, products)) < 0.6)).round(2)
    luck = 0.15 * generator.standard_normal((markets, 1)) + 0.25 * generator.standard_normal((markets, products))
    parameters = {
        "usual": usual.round(1),
        "luck": np.exp(luck - luck.mean(axis=0)).round(2),
        "hours": hours,
        "shift": (1.05 * hours @ usual.mean(axis=0)).round(),
        "price": generator.uniform(1, 3, products).round(2),
    }
    return {
        "name": "factory",
        "parameters": {name: each.tolist() for name, each in parameters.items()},
        "system": {
            "states": {"stock": {"size": products, "range": [-100, 200], "edge": "extend"}},
            "actions": {"make": {"size": products, "range": [0, 60]}},
            "noise": {"market": {"values": list(range(markets))}},
            "let": {"left": "stock + make - usual[step] * luck[market]"},
            "next": {"stock": "0.99 * left"},
        },
        "cost": {"running": "price @ make + price @ max(0.1 * left, -left) + 4 * sum(max(hours @ make - shift, 0))"},
        "horizon": weeks,
        "starts": [{"stock": [5] * products}],
    }


def peer_bound(script: Path, months: int) -> float:
    seconds, _ = PEER[months]
    found = timed(sys.executable, script, months, seconds, limit=3 * seconds)
    if found.failure:
        sys.exit(f"{script}: {found.failure}")
    print(f"{months} months, textbook SDDP in {seconds} s: {found.output.splitlines()[-1]}", flush=True)
    return float(re.findall(r"bound ([\d.]+)", found.output)[-1])


def report(label: str, spec: Any, changes: dict[str, Any], target: float = np.inf) -> None:
    began, ends = time.perf_counter(), list[float]()
    result = driver.solve(load_problem(spec, changes), watch=lambda *_: ends.append(time.perf_counter() - began))
    start, bounds = result.summary()["starts"][0], result.solution.progress[::-1, 0]
    reached = [seconds for seconds, bound in zip(ends[::-1], bounds, strict=False) if bound >= target]
    print(
        f"{label}: {result.method} {result.status} in {time.perf_counter() - began:.1f} s, "
        f"bound {start['bound']:,.2f}, simulated {start['simulated']:,.0f} +- {start['simulated_error']:,.0f}, "
        f"a gap of {start['simulated'] / start['bound'] - 1:.1%}"
        + "".join(f"; a bound of {target:,.0f} after {seconds:.1f} s" for seconds in reached[-1:]),
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--peer", type=Path, metavar="SCRIPT")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="the cases whose labels start so")
    arguments, brief = parser.parse_args(), {"solver.max_seconds": 120}
    if arguments.peer and not arguments.file:
        parser.error("--peer needs FILE")
    large = {"solver.accuracy": 0.02, "solver.max_seconds": 300}
    cases = {
        "3 months (published: 782,309.19)": (arguments.file, {"parameters.months": 3, "solver.accuracy": 1e-4}),
        **{f"{months} months": (arguments.file, {"parameters.months": months} | brief) for months in PEER},
        "reservoirs": (reservoirs(), large),
        "factory": (factory(), large),
        "depots, 120 steps": (HERE / "problems/depots.yaml", {"horizon": 120} | brief),
        "depots, discount 0.999": (HERE / "problems/depots_for_ever.yaml", {"discount": 0.999} | brief),
    }
    for label, (spec, changes) in cases.items():
        if spec and label.startswith(tuple(arguments.only)):
            target, months = np.inf, changes.get("parameters.months")
            if months in PEER:
                target = peer_bound(arguments.peer, months) if arguments.peer else PEER[months][1]
            report(label, spec, changes, target)
