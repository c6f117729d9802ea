"""Plans in two to six states with default settings, beside direct optimization by CasADi (`pip install casadi`).

With --elsewhere it also runs the two swing-ups from random starts, against `--refine` from each of those.
"""

import tempfile

import numpy as np
from timing import HERE, dp, peer_arguments, show, solve, timed

import dpcli

SWING_UPS = {"cart_pole_swing": [0.5, 1, np.pi, 3], "two_link": [np.pi, np.pi, 4, 8]}
"""With how far from 0 a random start may lie."""


def from_starts(python: str) -> None:
    show("problem", "dp", "status", "real cost", "CasADi", "its cost")
    for name in ("lander", "quadrotor", "train"):
        ours, peer = solve(name), timed(python, HERE / "baselines" / f"{name}_casadi.py")
        best = "" if peer.failure else peer.output.split()[-1]
        show(name, ours, ours.json["status"], ours.json["starts"][0]["simulated"], peer, best)
    others = [(HERE.parent / "tests/data/hybrid/hybrid.yaml", {}), ("cart_pole_swing", {})]
    for spec, changes in others + [("two_link", {"grid": {}, "solver.seed": seed}) for seed in range(8)]:
        ours = solve(spec, changes)
        show(ours.json["name"], ours, ours.json["status"], ours.json["starts"][0]["simulated"], "", "")


def elsewhere(count: int, refined: int) -> None:
    show("problem", "reach the goal", "median cost over the refined one")
    for name, reach in SWING_UPS.items():
        with tempfile.TemporaryDirectory() as folder:
            dp("solve", name, "--set", "grid={}", "-o", folder)
            run, starts = dpcli.load(folder), np.random.default_rng(0).uniform(-1, 1, (count, 4)) * reach
            arrived = sum(max(map(abs, each["final"].values())) < 0.01 for each in run.simulate(starts).trajectories)
            paths = run.simulate(starts[:refined], refine=True).trajectories
            ratios = [each["cost"] / each["refined_cost"] for each in paths if np.isfinite(each["refined_cost"])]
            show(name, f"{arrived} of {count}", float(np.median(ratios)))


if __name__ == "__main__":
    parser = peer_arguments(__doc__)
    parser.add_argument("--elsewhere", type=int, metavar="N", help="refine from N of 100 random starts")
    arguments = parser.parse_args()
    elsewhere(100, arguments.elsewhere) if arguments.elsewhere else from_starts(arguments.python)
