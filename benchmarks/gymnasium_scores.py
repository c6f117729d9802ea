"""Solve the four Gymnasium examples, and score each policy in Gymnasium's own environment.

    python benchmarks/gymnasium_scores.py [EXAMPLE]... [--episodes N] [--set KEY=VALUE]...

A score is the mean return over the reset seeds 0 to N - 1. The policy sees only the environment's observations.
The exit code is 1 if a solve does not converge or a score misses its target.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np

import dpcli
from dpcli.spec.load import parse_assignment


@dataclass(frozen=True)
class Task:
    environment: str
    target: float
    angles: int = 0
    """The observation starts with this many pairs of a cosine and a sine."""
    action: Callable[[np.ndarray], object] = lambda action: action.astype(np.float32)

    def states(self, observations: np.ndarray) -> np.ndarray:
        pairs, rest = np.hsplit(observations.astype(float), [2 * self.angles])
        return np.hstack([np.arctan2(pairs[:, 1::2], pairs[:, ::2]), rest])


TASKS = {
    "gym_pendulum": Task("Pendulum-v1", -135.6, angles=1),
    "gym_mountain_car": Task("MountainCar-v0", -97.6, action=lambda action: int(action[0])),
    "gym_mountain_car_continuous": Task("MountainCarContinuous-v0", 99.4),
    "gym_acrobot": Task("Acrobot-v1", -65, angles=2, action=lambda action: int(action[0]) + 1),
}


def returns(task: Task, run: dpcli.Run, episodes: int) -> np.ndarray:
    """All episodes advance together, so that each step takes one call of the policy."""
    environments = [gymnasium.make(task.environment, disable_env_checker=True) for _ in range(episodes)]
    observations = np.array([environment.reset(seed=seed)[0] for seed, environment in enumerate(environments)])
    totals, going = np.zeros(episodes), np.ones(episodes, bool)
    while going.any():
        for i, action in zip(np.flatnonzero(going), run.action(task.states(observations[going])), strict=True):
            observations[i], reward, terminated, truncated, _ = environments[i].step(task.action(action))
            totals[i] += float(reward)
            going[i] = not (terminated or truncated)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help=", ".join(TASKS))
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments, missed = parser.parse_args(), False
    if unknown := set(arguments.examples) - set(TASKS):
        parser.error(f"no such example: {', '.join(unknown)}")
    print("| Environment | Status | Solve, s | CPU, s | Mean return | Worst | Target | Met |\n" + "|---" * 8 + "|")
    for name in arguments.examples or TASKS:
        task, wall, cpu = TASKS[name], time.perf_counter(), time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            changes = dict(map(parse_assignment, arguments.set))
            run = dpcli.solve(name, changes, output=Path(folder) / "run", report=False)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            scores = returns(task, run, arguments.episodes)
        met = run.status == "converged" and scores.mean() >= task.target
        missed |= not met
        print(
            f"| {task.environment} | {run.status} | {wall:.1f} | {cpu:.1f} | {scores.mean():.3f} | {scores.min():.2f} "
            f"| {task.target} | {'yes' if met else 'no'} |",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
