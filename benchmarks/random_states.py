"""The figures for `method: random-states`: states kept, value, real cost and seconds.

    python benchmarks/random_states.py [CASE ...] [--seconds N] [--direct N] [--seed N] [--threads N]

`--seconds` caps each solve. For the three-link arm, the best of `--direct` trajectory optimizations from random
torques is shown beside it. They use dp's own optimizer, and each runs until it converges or has had 600 iterations.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from dpcli.iterate.method import Context
from dpcli.methods import driver
from dpcli.model.step import Model
from dpcli.simulate.rollout import ENDINGS, roll_out
from dpcli.spec.load import load_problem
from dpcli.trajectory import ddp
from dpcli.trajectory.equilibrium import find_equilibrium
from dpcli.trajectory.seeds import Landing, disturbed, points_of, wander

PROBLEMS = Path(__file__).parent.parent / "problems"

# The file, changes to it, and the best known cost.
CASES = {
    "linear": ("lqg", {"system.noise": {}, "parameters.w": 0}, None),
    "lqg": ("lqg", {}, 11.71047),
    "pendulum": ("pendulum", {}, 5.6337),
    "two_link": ("two_link", {}, 9.9558),
    "three_link": ("three_link", {}, None),
    "four_link": ("four_link", {}, None),
}


def direct_costs(model: Model, count: int, seed: int, threads: int | None) -> np.ndarray:
    """Optimize `count` paths of 5 to 10 seconds, each from smooth random torques, and bring each to rest."""
    rest, generator, start = find_equilibrium(model), np.random.default_rng(seed), model.problem.starts[0]
    assert rest and rest.local
    optimizer, shape = ddp.Optimizer(model, 20, threads=threads), (len(rest.action), count)
    landing, longest = Landing(optimizer, rest.local), round(10 / model.problem.dt)
    torques = wander(generator, longest, shape, 50) * generator.uniform(0.5, 3, count)
    controller = disturbed(model, lambda *_: np.zeros(shape), torques)
    runs = roll_out(model, controller, np.tile(start[:, None], count), steps=longest, record=True, threads=threads)
    lengths = generator.integers(longest // 2, longest, count)
    seeds = [ddp.Path(start, points_of(runs, i)[:length], tail=landing.tail) for i, length in enumerate(lengths)]
    paths = landing.complete(optimizer.improve(seeds, 400, 1e-5), 100, 1e-3, 2)
    return np.array([path.cost if landing.arrives(path) else np.inf for path in paths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--direct", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is called {', '.join(sorted(unknown))}")

    print("| case | status | states | value | real cost | ends | above the best known | seconds |")
    print("|---" * 8 + "|")
    for case in options.cases or CASES:
        name, changes, known = CASES[case]
        solver = {"method": "random-states", "max_seconds": options.seconds, "seed": options.seed}
        began = time.perf_counter()
        problem = load_problem(PROBLEMS / f"{name}.yaml", {"solver": solver, **changes})
        result = driver.solve(problem, Context(threads=options.threads))
        found, seconds = result.assessment, time.perf_counter() - began
        assert found and result.solution
        value, cost = found.value[0], found.simulated[0]
        excess = f"{(value if problem.noises else cost) / known - 1:+.2%}" if known else ""
        cells = [case, result.status, result.solution.size, f"{value:.4f}", f"{cost:.4f}"]
        cells += [ENDINGS[found.episodes.ended[0]], excess, f"{seconds:.1f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if case == "three_link" and options.direct:
            began = time.perf_counter()
            costs = direct_costs(result.solution.model, options.direct, options.seed, options.threads)
            label = f"three_link, best of {len(costs)} direct (median {np.median(costs):.1f})"
            print(f"| {label} | | | | {costs.min():.4f} | | | {time.perf_counter() - began:.1f} |", flush=True)


if __name__ == "__main__":
    main()
