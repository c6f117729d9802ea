"""The sweeps of `random-states`, whose module states the method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.iterate.method import Checkpoint, Context
from dpcli.local.library import Library
from dpcli.local.solution import LocalSolution
from dpcli.model.numpy_step import FIXED
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import Controller, Episodes, roll_out
from dpcli.trajectory.ddp import Optimizer, Path, Tail
from dpcli.trajectory.equilibrium import LocalRegulator
from dpcli.trajectory.quadratic_models import Models
from dpcli.trajectory.seeds import Landing, disturbed, points_of, wander
from dpcli.trajectory.splice import Splice, bridged, evolved, variation

SAMPLES, PAIRS, TRIALS = 24, 8, 32
"""Paths a sweep: from new states, from old ones, and from the starts."""
RISE, TOP = 1.8, 30
"""The limit on values, in units of the starts' values: its growth in a sweep, and its end."""
MANY_STATES = 10
"""Beyond this no table covers the ranges, so a solve is for the starts alone."""


class Growth:
    def __init__(self, equilibria: Sequence[LocalRegulator], capacity: int, context: Context) -> None:
        model, problem, self.local = equilibria[0].model, equilibria[0].model.problem, equilibria[0]
        self.model, self.options, self.starts, self.n = model, problem.options, problem.starts, len(problem.states)
        self.threads, self.warm_start = context.threads, context.warm_start
        self.optimizer = Optimizer(model, 1, threads=context.threads)
        self.landing = Landing(self.optimizer, *equilibria)
        # Until a path is known: the cost of a landing's worth of typical steps, unless the local model expects less.
        costs = evaluate([model.motion.cost], model.samples | FIXED)[0] - self.local.value * (1 - model.discount.data)
        typical = float(np.nanmedian(np.abs(costs))) * self.landing.steps
        expected = np.abs(self.local.values(self.starts.T) - self.local.value).max(initial=0)
        self.library = Library(self.landing, capacity, self.options.keep == "coverage")
        self.rescale(min(typical, expected) or typical or 1)
        self.pools: list[list[Path]] = [[] for _ in self.starts]
        self.best: list[Path | None] = [None for _ in self.starts]
        self.pool_idle = np.zeros(len(self.starts))
        self.tried: set[tuple[int, ...]] = set()
        self.sweeps, self.idle, self.reach, self.done = 0, 0, 0.1, 0.0
        if context.resume:
            self.restore(context.resume)

    def rescale(self, scale: float) -> None:
        self.optimizer.scale = scale
        self.landing = self.library.landing = Landing(self.optimizer, *self.landing.equilibria)

    @property
    def values(self) -> Array:
        return np.array([path.cost if path else np.inf for path in self.best])

    @property
    def patience(self) -> int:
        """The sweeps without a gain that end the search from the starts."""
        unrivalled = self.n > MANY_STATES and self.idle >= self.sweeps - 1  # nothing has beaten the first sweep
        return 8 if unrivalled else min(4 * self.n, 32)

    def sweep(self) -> float:
        """Returns what the starts gained."""
        self._before_sweep = self._saved()
        self.sweeps += 1
        generator, library, before = np.random.default_rng([self.options.seed, self.sweeps]), self.library, self.values
        scale, patience = self.optimizer.scale, self.patience
        tolerance = self.options.tolerance or self.options.accuracy * scale
        if self.idle < patience or self.sweeps % 4 == 0:
            leaders = self.breed(generator)
            library.drop_at([path.start for path in leaders])
            library.add(leaders, tolerance, np.inf)
        surprises = self.grow(generator, tolerance, self.reach * scale)

        with np.errstate(invalid="ignore"):
            gained = float(np.nan_to_num(before - self.values, posinf=scale).max(initial=0))
        self.idle = 0 if gained > self.options.accuracy * scale / 10 else self.idle + 1
        known = np.abs(self.values[np.isfinite(self.values)] - self.local.value).max(initial=0)
        typical = known
        if known <= 1e-6 * scale and self.reach >= 1:  # no start says what a typical value is
            typical = float(np.mean(np.abs(library.models.values - self.local.value)))
        if typical > 1e-6 * scale and not 0.67 < typical / scale < 1.5:
            self.rescale(typical)
        # If the local model alone explains everything up to twice the starts' values, nothing more is looked for.
        alone = len(library.models) == 1 and known > 1e-6 * scale
        top, full = 2 if alone else TOP, len(library.models) >= 0.97 * library.capacity
        grown = (self.reach >= top and surprises <= SAMPLES // 6) or (
            (full or self.n > MANY_STATES) and self.reach >= 1
        )
        if self.reach < 1 or surprises <= SAMPLES // 3:
            self.reach = min(top, self.reach * RISE)
        self.done = min(self.idle / (1 if alone else patience), 1 if grown else 0.95)
        return gained

    def grow(self, generator: np.random.Generator, tolerance: float, limit: float) -> int:
        """Try new states, and old ones on their neighbours' paths. Returns how many of the new held a surprise."""
        library, landing = self.library, self.landing
        states = library.sample(generator, SAMPLES, limit)
        runs = self.rollouts(LocalSolution(self.model, library.models).controller(), states)
        seeds = [library.joining(runs, i) for i in range(SAMPLES)]
        pairs = library.disagreements(tolerance, self.tried, PAIRS)
        seeds += [Splice(library.models.states[i], library.onward(j)[:0], library.onward(j)) for i, j in pairs]
        paths = landing.complete(self.optimizer.improve(bridged(landing, seeds), 50, 1e-4), 30, 1e-3, 2)
        paths = [landing.trimmed(path, 1e-4) for path in paths]
        better = {
            row: path
            for (row, _), path in zip(pairs, paths[SAMPLES:], strict=True)
            if landing.arrives(path) and path.cost < library.models.values[row] - tolerance / 2
        }
        library.drop_up_to(list(better))
        library.add(list(better.values()), tolerance, np.inf)
        return library.add(paths[:SAMPLES], tolerance, 1.5 * limit)

    def rollouts(self, controller: Controller, states: Array, lead: int = 0) -> Episodes:
        steps = lead + 3 * self.landing.steps
        return roll_out(self.model, controller, states.T, steps=steps, record=True, threads=self.threads)

    def newcomers(self, generator: np.random.Generator, states: Array, guided: Array) -> list[Splice]:
        """Seeds from random pushes, added to the policy where `guided`, and else to the action at rest."""
        longest, equilibrium = 6 * self.landing.steps, self.local.action[:, None]
        lasts = np.where(
            guided, generator.integers(0, longest, len(states)), generator.integers(longest // 2, longest, len(states))
        )
        lasts[guided & (np.cumsum(guided) % 4 == 1)] = 0
        pushes = wander(generator, longest, (len(equilibrium), len(states)), 40) * self.optimizer.spans[self.n :, None]
        pushes *= (np.arange(longest)[:, None, None] < lasts) * generator.uniform(0.02, 0.15, len(states))
        earlier = self.warm_start if self.sweeps == 1 else None
        policy = (earlier or LocalSolution(self.model, self.library.models)).controller()
        controller = disturbed(self.model, lambda x, step: np.where(guided, policy(x, step), equilibrium), pushes)
        runs, goals = (
            self.rollouts(controller, states, int(lasts.max())),
            [r.point[None] for r in self.landing.equilibria],
        )
        return [
            self.library.joining(runs, i, last)
            if guided[i]
            else Splice(states[i], points_of(runs, i)[:last], goals[i % len(goals)])
            for i, last in enumerate(lasts.tolist())
        ]

    def blind_share(self, start: int, generator: np.random.Generator) -> float:
        """Of a pool's newcomers, those that ignore the policy, which would lead a rival family back to the best one."""
        pool, best = self.pools[start], self.best[start]
        if pool and best:
            return float(pool[0].cost > best.cost + self.options.accuracy * self.optimizer.scale)
        return 1.0 if best and generator.random() < 0.8 else 0.5

    def breed(self, generator: np.random.Generator) -> list[Path]:
        """A generation for some of the starts, in turn. Returns the paths that clearly beat all before them."""
        count = len(self.starts) if self.sweeps == 1 else min(len(self.starts), TRIALS // 4)
        chosen = (self.sweeps * count + np.arange(count)) % max(1, len(self.starts))
        if not count:
            return []
        # A pool that has stopped gaining has become one family, and makes way for another.
        for i in chosen[self.pool_idle[chosen] > min(self.n, 4)]:
            self.pools[i], self.pool_idle[i] = [], 0
        trials = max(4, TRIALS // count)
        fresh = [trials // 4 if self.pools[i] else trials for i in chosen]
        blind = [round(new * self.blind_share(int(i), generator)) for i, new in zip(chosen, fresh, strict=True)]
        guided = np.concatenate([np.arange(new) >= without for new, without in zip(fresh, blind, strict=True)])
        newcomers = iter(self.newcomers(generator, np.repeat(self.starts[chosen], fresh, axis=0), guided))
        splices = [
            [next(newcomers) if k < new else variation(self.landing, self.pools[i], generator) for k in range(trials)]
            for i, new in zip(chosen, fresh, strict=True)
        ]
        leaders, margin = [], self.options.accuracy * self.optimizer.scale / 10
        for i, pool in zip(chosen, evolved(self.landing, [self.pools[i] for i in chosen], splices), strict=True):
            gains = bool(pool) and (not self.pools[i] or pool[0].merit < self.pools[i][0].merit - margin)
            self.pools[i], self.pool_idle[i] = pool, 0 if gains else self.pool_idle[i] + 1
            if pool and pool[0].cost < self.values[i] and self.landing.arrives(pool[0]):
                leaders += pool[:1] if pool[0].cost < self.values[i] - margin else []
                self.best[i] = pool[0]
        return leaders

    def solution(self) -> LocalSolution:
        """The kept states, and as many from the starts' best paths as it takes for the policy to follow those."""
        library, landing = self.library, self.landing
        paths = landing.complete(self.optimizer.improve([path for path in self.best if path], 300), 100, 1e-5)
        paths = [landing.trimmed(path, 1e-6) for path in paths if path.cost < np.inf]
        along, starts = library.models_of(paths), np.array([path.start for path in paths]).reshape(-1, self.n).T
        wanted = np.array([path.cost for path in paths])
        sizes = np.clip(np.abs(wanted), 0.01 * self.optimizer.scale, self.optimizer.scale)
        best, least = LocalSolution(self.model, library.models), np.inf
        for stride in (0, 16, 4, 2, 1):
            added = Models.joined([library.models[:1], *(models[::stride] for models in along if stride)])
            if len(added) > library.capacity or not paths:
                break
            kept = library.clear_of(added[1:])[: library.capacity - len(added)]
            trial = LocalSolution(self.model, Models.joined([added, kept]))
            steps = max(path.steps for path in paths) + 2 * landing.steps
            runs = roll_out(self.model, trial.controller(), starts, steps=steps, threads=self.threads)
            costs = runs.cost + self.model.discount.data**steps * trial.table.values(runs.final.T)
            misses = np.maximum(costs - wanted, np.abs(trial.values(starts) - wanted))
            miss = np.where(runs.ended == VIOLATION, 1e300, misses / sizes).max()
            if miss < least:
                best, least = trial, miss
            if miss <= self.options.accuracy / 10:
                break
        return best

    @property
    def checkpoint(self) -> Callable[[], Checkpoint]:
        """Of this moment, since Ctrl-C may come when the next sweep is half done. A last sweep is made again."""
        saved, is_last = self._before_sweep if self.done >= 1 else self._saved(), self.done >= 1
        return lambda: Checkpoint(saved.facts | {"concluding": is_last}, dict(saved.arrays))

    def _saved(self) -> Checkpoint:
        library = self.library
        arrays = vars(library.models) | {"places": library.places, "pool_idle": self.pool_idle.copy()}
        arrays |= {f"path {key}": points for key, points in library.paths.items()}
        facts: dict[str, Any] = {"sweeps": self.sweeps, "idle": self.idle, "reach": self.reach}
        facts |= {"scale": self.optimizer.scale, "tried": list(self.tried)}
        facts["best"] = [path and _stored(path, f"best {i}", arrays) for i, path in enumerate(self.best)]
        facts["pools"] = [
            [_stored(path, f"pool {i} {k}", arrays) for k, path in enumerate(pool)] for i, pool in enumerate(self.pools)
        ]
        return Checkpoint(facts, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays, library = checkpoint.facts, checkpoint.arrays, self.library
        arrays = {name: np.array(array) for name, array in arrays.items()}  # Its file is about to be replaced.
        checkpoint.arrays.clear()
        self.sweeps, self.idle, self.reach = facts["sweeps"], facts["idle"], facts["reach"]
        self.rescale(facts["scale"])
        library.paths = {int(key[5:]): points for key, points in arrays.items() if key.startswith("path ")}
        library.replace(Models(*(arrays[name] for name in vars(library.models))), arrays["places"])
        if "pools" in facts:  # A checkpoint of format 1 has only the library, from which the starts are bred anew.
            self.tried, self.pool_idle = set(map(tuple, facts["tried"])), arrays["pool_idle"]
            self.best = [each and _revived(each, arrays) for each in facts["best"]]
            self.pools = [[_revived(each, arrays) for each in pool] for pool in facts["pools"]]


def _stored(path: Path, name: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """A path as plain data, but for its points, which go into `arrays`."""
    arrays[name] = path.points
    return vars(path) | {"points": name, "tail": path.tail and vars(path.tail)}


def _revived(facts: dict[str, Any], arrays: dict[str, Array]) -> Path:
    tail = facts["tail"]
    tail = tail and Tail(np.array(tail["centre"]), tail["value"], np.array(tail["gradient"]), np.array(tail["hessian"]))
    path, points = Path(**facts), arrays[facts["points"]]
    return replace(path, start=np.array(path.start), points=points, tail=tail, controls=tuple(path.controls))
