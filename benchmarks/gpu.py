"""Every check and timing that needs a GPU.

    python benchmarks/gpu.py [tests] [sweep] [solve] [larger] [huge]

With no names it runs all five, each in a process of its own, and exits with 1 if any missed its target. The targets are
for an H100. `huge` needs 40 GB on the GPU, and `sweep` needs JAX for CUDA. `--side N` shrinks the grids for a trial.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dpcli.bellman.arguments import Effort, Sweep
from dpcli.grid.calibration import Calibration
from dpcli.grid.devices import Gpu
from dpcli.grid.levels import first_grid
from dpcli.grid.operator import GridOperator
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import settings_for
from dpcli.iterate.operator import Move, slabs
from dpcli.jit.gpu import MOST_REGISTERS
from dpcli.jit.trace import F32
from dpcli.methods import random_actions
from dpcli.model.step import Model
from dpcli.runs.examples import find_spec
from dpcli.spec.load import load_problem

ROOT = Path(__file__).parent.parent
TEXTBOOK = {"solver.interpolation": "multilinear", "solver.segment": 1, "solver.precision": "single"}
"""One step of the file's integrator and one multilinear look-up, for the kept action and for one random action."""
SPEEDS, TORQUE, DT = (12, 33), 10, 0.01


def meets(label: str, value: float, most: float) -> bool:
    print(f"{label}: {value:.5g} (at most {most:.5g}) {'ok' if value <= most else 'MISSED'}", flush=True)
    return bool(value <= most)


def grid_of(side: int) -> dict:
    return {"grid": dict.fromkeys(("q1", "q2", "v1", "v2"), side)}


def textbook_tables(side: int) -> GridOperator:
    """With a smooth value table that any program can compute, and random actions."""
    model, device = Model(load_problem(find_spec("two_link"), TEXTBOOK | grid_of(side))), Gpu()
    grid, xp = first_grid(model), device.xp
    scheme = Scheme(model, settings_for(model, random_actions.RECIPE, in_order=False), grid)
    tables = GridOperator(scheme, grid, Calibration(), device)
    cube = tables.values[0].reshape(grid.shape)
    for k, axis in enumerate(grid.axes):
        cube += xp.asarray(np.cos(axis.nodes).astype(np.float32).reshape(-1, *[1] * (3 - k)))
    drawn = xp.asarray(np.random.default_rng(0).uniform(-TORQUE, TORQUE, (2, 1 << 22)).astype(np.float32))
    for part in slabs([(0, grid.size)]):
        tables.policy[0, :, part] = drawn[:, : part.stop - part.start]
    return tables


def q_values(xp, values_at, side, nodes, torques):
    """The same backup as plain array code, for NumPy or JAX."""

    def rates(x):
        q1, q2, v1, v2 = x
        rod, cosine, sine = 1.01 / 12, xp.cos(q2), xp.sin(q2)
        m11, m12, m22 = 2 * rod + 1.5 + cosine, rod + 0.25 + 0.5 * cosine, rod + 0.25
        outer = 0.5 * 9.81 * xp.sin(q1 + q2)
        f1 = torques[0] + 0.5 * sine * (2 * v1 * v2 + v2**2) + 1.5 * 9.81 * xp.sin(q1) + outer
        f2 = torques[1] - 0.5 * sine * v1**2 + outer
        det, angles = m11 * m22 - m12**2, [q - 2 * np.pi * xp.floor(q / (2 * np.pi) + 0.5) for q in (q1, q2)]
        cost = 0.1 * (angles[0] ** 2 + angles[1] ** 2) + torques[0] ** 2 + torques[1] ** 2
        return v1, v2, (m22 * f1 - m12 * f2) / det, (m11 * f2 - m12 * f1) / det, cost

    lows, widths = (
        (-np.pi, -np.pi, *(-s for s in SPEEDS)),
        (*[2 * np.pi / side] * 2, *(2 * s / (side - 1) for s in SPEEDS)),
    )
    x = [low + nodes // side ** (3 - k) % side * width for k, (low, width) in enumerate(zip(lows, widths, strict=True))]
    stages = [rates(x)]
    for share in (0.5, 0.5, 1.0):
        stages.append(rates([a + DT * share * b for a, b in zip(x, stages[-1], strict=False)]))
    *changes, cost = (DT / 6 * (a + 2 * b + 2 * c + d) for a, b, c, d in zip(*stages, strict=True))
    corners = [(0, 1)]
    for k in range(4):
        position = (x[k] + changes[k] - lows[k]) / widths[k]
        position = position if k < 2 else xp.clip(position, 0, side - 1)
        below = xp.floor(position) if k < 2 else xp.minimum(xp.floor(position), side - 2)
        digit, share = below.astype(nodes.dtype), position - below
        ends = (digit % side, 1 - share), ((digit + 1) % side, share)
        corners = [(offset * side + end, weight * part) for offset, weight in corners for end, part in ends]
    return cost + sum(weight * values_at(offset) for offset, weight in corners)


def sweeps_rightly(tables: GridOperator, side: int) -> bool:
    """Whether a sweep's values, at random nodes and the last ones, are what NumPy gets for the actions it chose."""
    size = tables.grid.size
    nodes = np.append(np.random.default_rng(1).integers(0, size, 100_000), np.arange(size - 1000, size))
    tables.improve(Move(0, 0, 1, 0), Effort(keep=True, draws=1), Sweep())
    torques = [tables.read(("policy", 0, k), nodes).astype(float) for k in range(2)]
    expected = q_values(np, lambda offsets: tables.read(("values", 0), offsets), side, nodes, torques)
    return meets(
        f"largest error of a sweep of {size:,} states", abs(tables.read(("values", 1), nodes) - expected).max(), 1e-3
    )


def fastest(work) -> float:
    seconds = []
    for _ in range(12):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return 1e3 * min(seconds)


def dp_milliseconds(tables: GridOperator) -> float:
    return fastest(lambda: tables.improve(Move(0, 0, 1, 0), Effort(keep=True, draws=1), Sweep(salt=1)))


def jax_milliseconds(tables: GridOperator, side: int) -> float:
    """One fused, compiled function on arrays that stay on the GPU, with the same work as dp's sweep."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    @jax.jit
    def sweep(values, policy, key):
        nodes = jnp.arange(len(values), dtype=jnp.int32)
        drawn = jax.random.uniform(key, policy.shape, jnp.float32, -TORQUE, TORQUE)
        kept, tried = (
            q_values(jnp, lambda at: values.at[at].get(mode="promise_in_bounds"), side, nodes, torques)
            for torques in (policy, drawn)
        )
        best = jnp.minimum(kept, tried)
        return best, jnp.where(tried < kept, drawn, policy), jnp.abs(best - values).max()

    print(f"JAX runs on {jax.devices()[0]}")
    arrays = [jnp.asarray(tables.device.host(table)) for table in (tables.values[0], tables.policy[0])]
    return fastest(lambda: jax.block_until_ready(sweep(*arrays, jax.random.key(0, impl="rbg"))))


def sweep(side: int | None) -> bool:
    tables = textbook_tables(side := side or 100)
    right = sweeps_rightly(tables, side)
    ours = dp_milliseconds(tables)
    quick = meets("ms a textbook sweep", ours, 4)
    theirs = jax_milliseconds(tables, side)
    for registers in (64, 96, 128, 168):
        MOST_REGISTERS[F32] = registers
        print(f"with at most {registers} registers a thread: {dp_milliseconds(textbook_tables(side)):.3g} ms")
    return all([right, quick, meets(f"that as a share of JAX's {theirs:.3g} ms", ours / theirs, 0.2)])


def dp(*arguments: str) -> dict:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "dpcli", *arguments, "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout) | {"wall": time.perf_counter() - began}


def solved(folder: str, side: int | None) -> dict:
    resized = ["--set", f"grid={grid_of(side)['grid']}"] * bool(side)
    run = dp("solve", "two_link", "--device", "gpu", "-o", folder, *resized)
    print(f"{run['status']}: {run['states']:,} states, {run['sweeps']} sweeps, {run['wall']:.1f} s, {run['seconds']}")
    return run


def solve(side: int | None) -> bool:
    with TemporaryDirectory() as folder:
        run = solved(folder, side)
        checks = [meets("seconds", run["wall"], 30), meets("real cost", run["starts"][0]["simulated"], 10.7)]
        refined = dp("simulate", folder, "--refine")["trajectories"][0]["refined_cost"]
    return meets("refined cost", refined, 10.17) and all(checks)


def larger(side: int | None) -> bool:
    with TemporaryDirectory() as folder:
        run = solved(folder, side or 148)
    return meets("real cost", run["starts"][0]["simulated"], 10.7) and run["status"] == "converged"


def huge(side: int | None) -> bool:
    return sweeps_rightly(textbook_tables(side or 216), side or 216)


def tests(side: int | None) -> bool:
    Gpu()  # or the tests would pass by skipping
    return not subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "", "tests/grid/test_gpu.py"], cwd=ROOT
    ).returncode


def main() -> None:
    parts = {part.__name__: part for part in (tests, sweep, solve, larger, huge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--side", type=int)
    options = parser.parse_args()
    if len(options.parts) == 1:
        print(f"== {options.parts[0]}", flush=True)
        sys.exit(not parts[options.parts[0]](options.side))
    side = ["--side", str(options.side)] * bool(options.side)
    codes = [subprocess.run([sys.executable, __file__, name, *side]).returncode for name in options.parts or parts]
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
