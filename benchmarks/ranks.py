"""How much faster several single-threaded MPI ranks solve than one process does.

    python benchmarks/ranks.py [--ranks 2] [--side 30] [--problem two_link]

Every axis of the problem gets `side` nodes, and 150 sweeps. It also times the exchange of one table between ranks,
and prints the projection to more machines that docs/scale.md explains.
"""

import argparse
import json
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from shutil import which
from tempfile import TemporaryDirectory

import numpy as np

import dpcli

MPIEXEC = which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
SWEEPS = 150
EXCHANGED = 1 << 27


def solve(ranks: int, problem: str, grid: dict[str, int], folder: Path) -> dict:
    launcher = [MPIEXEC, "-n", str(ranks)] * (ranks > 1)
    options = ["--threads", "1", "--device", "cpu", "--no-report", "--json", "--set", f"grid={grid}", "-o", folder]
    options += ["--set", "solver.levels=1", "--set", f"solver.max_sweeps={SWEEPS}"]
    began = time.perf_counter()
    done = subprocess.run(
        [*launcher, sys.executable, "-m", "dpcli", "solve", problem, *options], stdout=subprocess.PIPE
    )
    if done.returncode not in (0, 3):
        sys.exit(done.stdout.decode())
    wall, history = time.perf_counter() - began, np.loadtxt(folder / "history.csv", delimiter=",", skiprows=1)
    return json.loads(done.stdout) | {"wall": wall, "sweeping": history[-1, 1]}


def time_an_exchange() -> None:
    from dpcli.grid.mpi.ranks import Ranks

    ranks, (sent, received) = Ranks([]), np.ones((2, EXCHANGED), np.uint8)
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        ranks.exchange([(1 - ranks.rank, sent)], [(1 - ranks.rank, received)])
        seconds.append(time.perf_counter() - began)
    if not ranks.rank:
        print(EXCHANGED / min(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--side", type=int, default=30)
    parser.add_argument("--problem", default="two_link")
    parser.add_argument("--cores", type=int, default=32, help="of each machine in the projection")
    parser.add_argument("--network", type=float, default=12.5, help="GB/s into each machine in the projection")
    parser.add_argument("--exchange", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.exchange:
        return time_an_exchange()

    grid = dict.fromkeys(dpcli.check(options.problem)["choices"]["grid"], options.side)
    with TemporaryDirectory() as folder:
        one, many = (solve(n, options.problem, grid, Path(folder, str(n))) for n in (1, options.ranks))
        values, others = (np.load(Path(folder, str(n), "value.npy")) for n in (1, options.ranks))
        run = dpcli.load(Path(folder, "1"))
        nanoseconds = 1e9 * one["sweeping"] / run.history["states"].sum()
    print(f"{options.problem}, {one['states']:,} states, {one['sweeps']} sweeps; same bits: {(values == others).all()}")
    for label, read in {"sweeping": lambda s: s["sweeping"], "whole command": lambda s: s["wall"]}.items():
        times = f"1 rank {read(one):.1f} s, {options.ranks} ranks {read(many):.1f} s"
        print(f"{label}: {times}, {read(one) / read(many):.2f} times faster")
    rate = float(subprocess.check_output([MPIEXEC, "-n", "2", sys.executable, __file__, "--exchange"]))
    print(f"t = {nanoseconds:.1f} ns a node and sweep; two ranks here exchange {rate / 1e9:.1f} GB/s each way")
    print(f"Projected sweeps, values replicated, {options.cores} cores and {options.network} GB/s a machine:")
    for machines in (1, 2, 4, 8, 16, 32, 64):
        work, wire = nanoseconds / options.cores, values.itemsize / options.network
        print(f"{machines:4} machines: {work / (work / machines + wire * (1 - 1 / machines)):.1f} times one")


if __name__ == "__main__":
    main()
