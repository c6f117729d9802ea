"""Searching among the local optima of the paths from one start.

A route is the number of turns that each wrapping state makes. The first seeds are the policy's path, disturbed copies
of it, and detours that pass obstacles on any side and make any number of turns. A pool keeps the best few local optima
of each route, so that a route which begins badly is not lost. Each generation adds detours, and splices of the pool or,
where paths end at no equilibrium, copies with another timing. While nothing is gained, every other generation builds
on the routes that were tried least. The search stops after as many generations without a gain as the best path has
rivals.

Where a path takes many short steps of smooth derivatives, the search runs in longer ones, and only its best results are
optimized at the stated `dt`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller, Episodes, roll_out
from dpcli.trajectory.ddp import Path
from dpcli.trajectory.endings import Endings
from dpcli.trajectory.objective import FIRST_STOP, IN_TAIL
from dpcli.trajectory.seeds import disturbed, retimed, wander, warped
from dpcli.trajectory.splice import bridged, distinct, is_same_optimum, variation

FINALISTS, POOL, OF_A_ROUTE, MOST_SEEDS = 4, 40, 4, 256
PILOTS = 16
"""Detours from which the size of the search is judged."""
RIVALRY = 0.1
"""An optimum within this share of the best is a rival."""
STRIDES, FEWEST_STEPS, STRIDE_ERROR = (4, 2), 100, 0.03
"""Multiples of `dt` that leave a path so many steps, and change its cost by no more than this share."""
TOLERANCE = 1e-7


class Routes(Endings):
    last_gain = 0.0
    """What the last generation gained, if the search was cut short."""
    coarse: "Routes | None" = None
    """The search in longer steps, if there was one."""

    def best(self, controller: Controller, seconds: float) -> list[Path]:
        """The best few paths that keep to the constraints, in about `seconds` of one core at most."""
        pool = self._pooled(self._settled([self.seed(self.own, 0), *self._detours(PILOTS)]))
        if pool and self.arrives(pool[0]):
            self.judge_by(pool[0])
        pool = self._adopted(pool, 1)
        if coarse := pool and self._in_longer_steps(controller, pool[0]):
            search, stride = coarse
            found = search._evolved(search._adopted(pool, 1 / stride), controller, seconds)
            pool = self._settled(pool[:1] + self._adopted(found[: 2 * FINALISTS], stride))
            self.last_gain, self.coarse = search.last_gain, search
        else:
            pool = self._evolved(pool, controller, seconds)
        return self._polished(distinct(pool, FINALISTS))

    def _evolved(self, seeds: list[Path], controller: Controller, seconds: float) -> list[Path]:
        optimizer, landing, deadline = self.optimizer, self.landing, self.optimizer.seconds + seconds
        affordable = seconds / (1200 * self.length * optimizer.objective.seconds_a_step)
        count = int(np.clip(affordable, FINALISTS, min(MOST_SEEDS, 16 * self.n**2)))
        detours = self._detours(count)
        followers = self._followers(controller, max(count // 4, FINALISTS) if detours else count)
        pool, stale = self._pooled(self._settled(seeds + followers + detours)), 0
        while pool and optimizer.seconds < deadline and stale < len(self._rivals(pool)):
            leader, parents = pool[0], self._least_tried(pool) if stale % 2 else pool
            seeds, resting = self._detours(count // 2, parents), [path for path in parents if path.ending == IN_TAIL]
            if landing and resting:
                splices = [variation(landing, resting, self.generator) for _ in range(max(FINALISTS, count // 3))]
                seeds += bridged(landing, splices)
            else:
                seeds += [
                    warped(pool[int(len(pool) * r**3)], self.generator) for r in self.generator.random(count // 2)
                ]
            pool = self._pooled(self._settled(seeds, pool))
            stale = stale + 1 if is_same_optimum(pool[0], leader) else 0
            self.last_gain = max(leader.merit - pool[0].merit, 0) * (optimizer.seconds >= deadline)
        return pool

    def _in_longer_steps(self, controller: Controller, path: Path) -> tuple["Routes", int] | None:
        """A search with a multiple of `dt`, and that multiple, if `path` costs nearly the same there."""
        problem = self.model.problem
        if not (self.landing and self.arrives(path)) or problem.next or problem.events or problem.stops:
            return None
        for stride in (k for k in STRIDES if path.steps >= k * FEWEST_STEPS):
            twin = Model(
                replace(
                    problem,
                    dt=stride * problem.dt,
                    per_step=stride * problem.per_step,
                    discount=problem.discount**stride,
                )
            )
            own = roll_out(
                twin, controller, self.start[:, None], steps=self.length // stride, record=True, explore=True
            )
            search = Routes(twin, own, 0, self.threads)
            search.optimizer.interrupt = self.optimizer.interrupt
            if search.landing:
                search.judge_by(replace(path, points=path.points[::stride]))
                moved = search.optimizer.improve(search._adopted([path], 1 / stride), 100, 1e-5)[0]
                if abs(moved.cost - path.cost) <= STRIDE_ERROR * self.optimizer.scale:
                    return search, stride
        return None

    def _adopted(self, paths: Sequence[Path], stretch: float) -> list[Path]:
        """With `stretch` times the steps, and this search's own tail."""
        landing, paths = (
            self.landing,
            [path if stretch == 1 else retimed(path, int(path.steps * stretch) + 1) for path in paths],
        )
        return [replace(path, tail=landing.tail) if landing and path.ending == IN_TAIL else path for path in paths]

    def arrives(self, path: Path) -> bool:
        return self.landing.arrives(path) if self.landing and path.ending == IN_TAIL else path.cost < np.inf

    def _rivals(self, pool: list[Path]) -> list[Path]:
        return [path for path in pool if path.merit <= pool[0].merit + RIVALRY * abs(pool[0].merit)]

    def _route(self, path: Path) -> tuple[int, bytes]:
        turns = np.floor(self.travel(path) / np.where(self.circles > 0, self.circles, np.inf) + 0.25)
        return path.ending, np.nan_to_num(turns + 0.0).tobytes()

    @cached_property
    def _tries(self) -> Counter[tuple[int, bytes]]:
        """The seeds that have ended on each route."""
        return Counter()

    def _least_tried(self, pool: list[Path]) -> list[Path]:
        """A route that seeds seldom find is the furthest from its own best."""
        return sorted(self._rivals(pool), key=lambda path: self._tries[self._route(path)])

    def _detours(self, count: int, pool: Sequence[Path] = ()) -> list[Path]:
        """Three in four are like the better paths of `pool`."""
        if not (all(self.optimizer.objective.adjustable) and self.model.problem.dimensions == self.n and self.goals):
            return []
        picks = (len(pool) / 2 * self.generator.random(count)).astype(int)
        return [self.detour(pool[pick] if pool and k % 4 else None) for k, pick in enumerate(picks)]

    def _followers(self, controller: Controller, count: int) -> list[Path]:
        """The policy's own path, and those under pushes from a hundredth of each action's range to a third."""
        objective, generator = self.optimizer.objective, self.generator
        pushes = wander(generator, self.length, (objective.m, count - 1), 30) * np.geomspace(0.01, 0.3, count - 1)
        pushes *= np.arange(self.length)[:, None, None] < generator.uniform(0.1, 0.6, count - 1) * self.length
        pushes *= (self.optimizer.spans[self.n :] * objective.adjustable)[:, None]
        runs = self.rollouts(disturbed(self.model, controller, pushes), self.start[:, None].repeat(count - 1, axis=1))
        own, seeds = self.seed(self.own, 0), [self.seed(runs, column) for column in range(count - 1)]
        if not self.landing:
            # Paths that end in different places cannot be ranked, so all are pinned to the end of the policy's own.
            seeds = [seed for seed in seeds if not seed.tail or (own.tail and seed.steps == own.steps)]
            seeds = [replace(seed, tail=own.tail) if seed.tail else seed for seed in seeds]
        return [own, *seeds]

    def rollouts(self, controller: Controller, starts: Array) -> Episodes:
        return roll_out(
            self.model,
            controller,
            starts,
            steps=self.length,
            first_step=self.first_step,
            record=True,
            explore=True,
            threads=self.threads,
        )

    def _settled(self, seeds: list[Path], pool: Sequence[Path] = ()) -> list[Path]:
        """All are improved a little, and the most promising of each route much more, with `pool`."""
        paths = self.optimizer.improve(usable(seeds), 30, 1e-4)
        self._tries.update(map(self._route, paths))
        paths = [*pool, *self._pooled(paths, POOL)]
        paths = self.optimizer.improve(paths, 80, 1e-5)
        paths = self.at_rest(paths, 50, 1e-3, 1)
        return paths + self._retimed([path for path in self._pooled(paths)[:FINALISTS] if path.ending >= FIRST_STOP])

    def _retimed(self, paths: list[Path]) -> list[Path]:
        """Shorter and longer ones, since what a route to a stop costs depends on the time allowed."""
        if not all(self.optimizer.objective.adjustable):
            return []
        lengths = [(path, round(path.steps * share)) for path in paths for share in (0.6, 0.8, 0.92, 1.1, 1.3)]
        seeds = [retimed(path, steps) for path, steps in lengths if 0 < steps <= self.longest]
        return self.optimizer.improve(seeds, 100, 1e-4)

    def at_rest(self, paths: list[Path], iterations: int, share: float, times: int) -> list[Path]:
        """With those that end at the equilibrium as long as it takes to get there."""
        if not (landing := self.landing):
            return paths
        resting = landing.complete([path for path in paths if path.ending == IN_TAIL], iterations, share, times)
        others = [path for path in paths if path.ending != IN_TAIL]
        return [landing.trimmed(path, share / 10) for path in resting if path.merit < np.inf] + others

    def _pooled(self, paths: Sequence[Path], size: int = POOL) -> list[Path]:
        routes = defaultdict(list)
        for path in paths:
            routes[self._route(path)].append(path)
        most = max(OF_A_ROUTE, size // max(len(routes), 4))
        ranked = [(rank, path) for route in routes.values() for rank, path in enumerate(distinct(route, most))]
        ranked.sort(key=lambda pair: (pair[1].cost == np.inf, pair[1].merit))
        # Up to half of the pool goes to the best of each route, however it compares with the others.
        leaders = [path for rank, path in ranked if not rank][: size // 2]
        others = [path for _, path in ranked if not any(path is leader for leader in leaders)]
        return [*leaders, *others][:size]

    def _polished(self, paths: list[Path]) -> list[Path]:
        paths = self.at_rest(self.optimizer.improve(paths, 300, TOLERANCE), 300, 10 * TOLERANCE, 6)
        paths = sorted(self.optimizer.improve(paths, 600, TOLERANCE), key=lambda path: (path.cost, path.merit))
        if paths and paths[0].ending >= FIRST_STOP and all(self.optimizer.objective.adjustable):
            paths.insert(0, self._best_length(paths[0]))
        return [path for path in paths if path.cost < np.inf]

    def _best_length(self, path: Path) -> Path:
        """Search over the step at which the path stops, closer in each time that the best length is not at an end."""
        stride, tried = max(1, path.steps // 12), {path.steps}
        for _ in range(30):
            before = path.steps
            lengths = [before + k * stride for k in range(-4, 5)]
            lengths = [steps for steps in lengths if 0 < steps <= self.longest and steps not in tried]
            tried.update(lengths)
            others = self.optimizer.improve([retimed(path, steps) for steps in lengths], 300, TOLERANCE)
            path = min([path, *others], key=lambda path: path.cost)
            if abs(path.steps - before) < 4 * stride:
                if stride == 1:
                    break
                stride = -(-stride // 4)
        return path


def usable(seeds: Sequence[Path]) -> list[Path]:
    return [seed for seed in seeds if seed.steps and np.isfinite(seed.points).all()]
