"""The car on the hill: the reward that the policy really earns against the number of states.

One row for each uniform multilinear grid, and for each split rule at each cap. 0.3954 is the best reward known.
"""

import sys
import time
from pathlib import Path
from typing import Any

from dpcli.methods import driver
from dpcli.spec.load import load_problem

PROBLEM = Path(__file__).parents[1] / "problems" / "car_on_hill.yaml"
SIDES = (33, 65, 129, 257, 513, 1025)
CAPS = (1_000, 2_500, 5_000, 10_000, 20_000)
RULES = ("value", "nonlinearity", "policy", "influence", "auto")
TARGET_REWARD, TARGET_SECONDS = 0.385, 10


def measure(label: str, settings: dict[str, Any]) -> bool:
    """Prints a row, and returns whether it meets the target."""
    began = time.perf_counter()
    summary = driver.solve(load_problem(PROBLEM, settings)).summary()
    seconds, start = time.perf_counter() - began, summary["starts"][0]
    row = f"{summary['states']:,} | {start['value']:.4f} | {start['simulated']:.4f} | {seconds:.2f}"
    print(f"| {label} | {row} |", flush=True)
    return start["simulated"] >= TARGET_REWARD and seconds <= TARGET_SECONDS


def main() -> int:
    print("| table | states | value | real reward | seconds |\n|---|---|---|---|---|")
    for side in SIDES:
        measure("uniform", {"solver.interpolation": "multilinear", "grid.p": side, "grid.v": side})
    adaptive = {"solver.method": "adaptive-grid", "solver.accuracy": 1e-3}
    met = [measure(rule, adaptive | {"solver.split": rule, "solver.max_states": cap}) for rule in RULES for cap in CAPS]
    print(f"\nA reward of {TARGET_REWARD} with at most {CAPS[-1]:,} states in {TARGET_SECONDS} s:", end=" ")
    print("met" if any(met) else "missed")
    return 0 if any(met) else 1


if __name__ == "__main__":
    sys.exit(main())
