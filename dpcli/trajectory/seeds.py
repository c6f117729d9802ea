"""Making seeds for the trajectory optimizer out of rollouts and other paths, and bringing paths to rest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.circles import periods, shortest
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller, Episodes, bounded
from dpcli.trajectory.ddp import Optimizer, Path, Tail
from dpcli.trajectory.equilibrium import LocalRegulator

PIN = 100
"""What it costs, in typical costs, to end a whole range away from where a path is pinned."""


def points_of(episodes: Episodes, column: int) -> Array:
    """The states and actions of one recorded episode, as `Path.points`."""
    paths, steps = episodes.paths, episodes.steps[column]
    assert paths is not None
    taken = np.minimum(np.arange(steps + 1), len(paths.actions) - 1)
    taken[-1] -= steps > 0 and np.isnan(paths.actions[taken[-1], :, column]).any()
    return np.hstack([paths.states[: steps + 1, :, column], paths.actions[taken, :, column]])


def spent_before(model: Model, episodes: Episodes, column: int) -> tuple[Array, Array]:
    """For each state of a recorded episode, the discounted cost before it and its own weight."""
    assert episodes.paths is not None
    weights = float(model.discount.data) ** np.arange(episodes.steps[column] + 1)
    return np.cumsum(np.append(0, weights[:-1] * episodes.paths.costs[: len(weights) - 1, column])), weights


def wander(generator: np.random.Generator, steps: int, shape: tuple[int, ...], knots: int) -> Array:
    """(steps, *shape) of noise of about unit size, linear between `knots` draws."""
    draws, place = generator.standard_normal((knots + 2, *shape)), np.linspace(0, knots, steps)
    below, share = place.astype(int), (place % 1).reshape(-1, *[1] * len(shape))
    return draws[below] * (1 - share) + draws[below + 1] * share


def disturbed(model: Model, controller: Controller, pushes: Array) -> Controller:
    """For one rollout: `controller`, with one of `pushes` added at each step while they last."""
    remaining = iter(pushes)
    return bounded(model, lambda states, step: controller(states, step) + next(remaining, 0))


def retimed(path: Path, steps: int) -> Path:
    """A seed that runs through the same points in another number of steps."""
    picks = np.append(np.arange(steps) * path.steps // steps, path.steps)
    return Path(path.start, path.points[picks], path.ending, path.tail)


def warped(path: Path, generator: np.random.Generator) -> Path:
    """A seed that runs through the same points, now a little earlier and now a little later."""
    steps = np.arange(path.steps + 1)
    delays = (
        wander(generator, len(steps), (), 3)
        * np.sin(np.pi * steps / path.steps)
        * path.steps ** generator.uniform(0, 0.6)
    )
    return Path(
        path.start, path.points[np.rint(steps + delays).astype(int).clip(0, path.steps)], path.ending, path.tail
    )


def pin(optimizer: Optimizer, firmness: float = 1) -> Array:
    return np.diag(firmness * PIN * optimizer.scale / optimizer.spans[: optimizer.objective.n] ** 2)


def tail_values(tail: Tail, states: Array, circles: Array) -> Array:
    """At the rows of `states`."""
    away = shortest(states - tail.centre, circles)
    return tail.value + away @ tail.gradient + ((away @ tail.hessian) * away).sum(axis=-1) / 2


class Landing:
    """Paths that end in the model of an equilibrium. That model holds only near the equilibrium, so the end is pinned
    there as well, and a path is lengthened until it ends so near that neither the model's error nor the pin counts. Of
    several equilibria, a path makes for the one nearest to its end. `local` and `tail` are those of the first, which is
    the cheapest."""

    def __init__(self, optimizer: Optimizer, *equilibria: LocalRegulator) -> None:
        model, self.equilibria, self.local = equilibria[0].model, equilibria, equilibria[0]
        self.optimizer, self.circles, self._discount = optimizer, periods(model.problem), float(model.discount.data)
        self.tails = [
            Tail(equilibrium.state, equilibrium.value, equilibrium.gradient, equilibrium.hessian + pin(optimizer))
            for equilibrium in equilibria
        ]
        self.tail = self.tails[0]
        radius = max(equilibrium.contraction for equilibrium in equilibria)
        self.steps = int(np.clip(math.log(0.05) / math.log(max(radius, 1e-9)), 3, 1000))
        """How many it takes an equilibrium's policy to close most of a gap."""

    def equilibrium_of(self, points: Array) -> int:
        """The position of the equilibrium that a path with these points makes for."""
        if len(self.equilibria) == 1:
            return 0
        n = len(self.circles)
        away = shortest(points[-1, :n] - np.array([equilibrium.state for equilibrium in self.equilibria]), self.circles)
        return int(np.argmin(np.linalg.norm(away / self.optimizer.spans[:n], axis=1)))

    def seed(self, start: Array, points: Array) -> Path:
        return Path(start, points, tail=self.tails[self.equilibrium_of(points)])

    def lengthened(self, path: Path, steps: int | None = None) -> Path:
        stay = np.tile(self.equilibria[self.equilibrium_of(path.points)].point, ((steps or self.steps) + 1, 1))
        return self.seed(path.start, np.vstack([path.points[:-1], stay]))

    def unpinned(self, path: Path) -> Path:
        """Ending in the model of its equilibrium alone, since the pin is no part of the problem."""
        equilibrium = self.equilibria[self.equilibrium_of((path.tail or self.tail).centre[None])]
        return replace(path, tail=Tail(equilibrium.state, equilibrium.value, equilibrium.gradient, equilibrium.hessian))

    def left_over(self, path: Path) -> Array:
        """The share of the path's cost that the tail's curvature would stand for, were it to end at each step."""
        tail = path.tail or self.tail
        away = shortest(path.points[:, : len(self.circles)] - tail.centre, self.circles)
        left = self._discount ** np.arange(len(away)) * ((away @ tail.hessian) * away).sum(axis=1) / 2
        return left / max(abs(path.merit - self.local.value), 1e-3 * self.optimizer.scale)

    def arrives(self, path: Path) -> bool:
        return path.cost < np.inf and self.left_over(path)[-1] < 0.01

    def trimmed(self, path: Path, share: float) -> Path:
        """Without the steps that it spends at rest."""
        needed = np.flatnonzero(self.left_over(path) > share).max(initial=0) + 2
        return replace(path, points=path.points[:needed])

    def complete(self, paths: Sequence[Path], iterations: int, share: float, times: int = 6) -> list[Path]:
        """Lengthen and improve each path, at most `times` times, until it leaves over no more than `share`."""
        paths = list(paths)
        for _ in range(times):
            short = [i for i, path in enumerate(paths) if path.merit < np.inf and self.left_over(path)[-1] > share]
            longer = self.optimizer.improve([self.lengthened(paths[i]) for i in short], iterations, share / 10)
            for i, path in zip(short, longer, strict=True):
                paths[i] = path
        return paths
