"""The textbook finite problems against the peers in baselines/, and the costs of starting and compiling.

Needs gcc, and quantecon, mdpsolver and jax in the interpreter given by --python.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import HERE, dp, peer_arguments, show, show_ratio, solve, timed


def pendulum_table(python: str, limit: float, size: int, peers: list[str]) -> None:
    grid = {"grid": {"theta": size, "omega": size + 1, "tau": 41}}
    methods = ["auto", "policy-iteration", "value-iteration"] if size <= 300 else ["auto"]
    ours = {
        method: solve("pendulum_table", grid | {"solver.method": method}, repeats=3 if method == "auto" else 1)
        for method in methods
    }
    for method, timing in ours.items():
        show(f"{size} x {size + 1} x 41", f"dp, {method}", timing, timing.json["starts"][0]["value"])
    theirs = {}
    for peer in peers:
        theirs[peer] = timing = timed(python, HERE / "baselines/table_peers.py", peer, size, 41, limit=limit)
        show(f"{size} x {size + 1} x 41", peer, timing, *timing.output.split()[:1])
    show_ratio(ours["auto"], theirs)


def random_action_sweep(size: int = 50, sweeps: int = 8) -> None:
    options = "segment=1 interpolation=multilinear levels=1 candidates=1 proposal=uniform schedule=in-place"
    changes = [
        f"grid={{q1: {size}, q2: {size}, v1: {size + 1}, v2: {size + 1}}}",
        f"solver.max_sweeps={sweeps}",
        "starts=[]",
    ]
    changes += [f"solver.{option}" for option in options.split()]
    with tempfile.TemporaryDirectory() as folder:
        run, program = Path(folder, "run"), Path(folder, "sweep")
        summary = dp("solve", "two_link", *(f"--set={change}" for change in changes), "-o", run, "--no-report").json
        ours = np.diff(np.loadtxt(run / "history.csv", delimiter=",", skiprows=1)[:, 1]).min() / summary["states"] * 1e9
        flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp"]
        timed("gcc", *flags, HERE / "baselines/two_link_sweep.c", "-o", program, "-lm")
        theirs = float(timed(program, size).output)
    show(f"random-action sweep, {size}^4", f"dp {ours:.1f} ns a state", f"C {theirs:.1f}", f"{theirs / ours:.1f} times")
    show("compiling two_link", f"{summary['seconds']['compile']:.2f} s")


def overheads() -> None:
    show("dp --help", timed(sys.executable, "-m", "dpcli", "--help", repeats=5))
    show("compiling pendulum", f"{solve('pendulum').json['seconds']['compile']:.2f} s")
    for actions in (41, 4001):
        changes = {"grid.tau": actions, "solver.max_sweeps": 2, "solver.levels": 1, "starts": []}
        show(f"memory with {actions} actions", f"{solve('pendulum_table', changes).megabytes:.0f} MB")


if __name__ == "__main__":
    parser = peer_arguments(__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[300, 1000])
    parser.add_argument("--peers", nargs="*", default=["quantecon-mpi", "mdpsolver", "jax"])
    arguments = parser.parse_args()
    overheads()
    random_action_sweep()
    for size in arguments.sizes:
        pendulum_table(arguments.python, arguments.limit, size, arguments.peers)
