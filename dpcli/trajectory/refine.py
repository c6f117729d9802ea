"""Improving one trajectory of a policy by trajectory optimization.

The policy's own path and disturbed copies of it seed the optimizer, since they may lie near different local optima.
Paths that come to rest are then varied and spliced for a few generations.
The best results are run on the stated problem, and one replaces the policy's path only if it costs less there.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from dpcli.bellman.action_values import is_continuous
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.circles import periods, shortest
from dpcli.model.numpy_step import named
from dpcli.model.step import Model
from dpcli.simulate.plant import STOP, VIOLATION
from dpcli.simulate.rollout import Controller, Episodes, roll_out
from dpcli.trajectory.ddp import Optimizer, Path, Tail
from dpcli.trajectory.equilibrium import find_equilibrium
from dpcli.trajectory.objective import AT_HORIZON, FIRST_STOP, IN_TAIL
from dpcli.trajectory.seeds import PIN, Landing, disturbed, pin, points_of, retimed, spent_before, tail_values, wander
from dpcli.trajectory.splice import evolved, variation

MOST_STEPS = 10_000
"""Of a path with no horizon. The policy takes over after them."""
WORK = 1.5e9
"""Operations of one backward pass over all seeds, which sets how many there are."""
FINALISTS, GENERATIONS = 4, 20
TOLERANCE = 1e-7


def refine(
    model: Model,
    controller: Controller,
    start: Array,
    *,
    steps: int | None = None,
    first_step: int = 0,
    threads: int | None = None,
) -> Episodes:
    """One recorded episode from `start`: the refined one, or the policy's own if nothing better was found.
    `steps` shortens the episode, not the problem that is optimized."""
    problem, start = model.problem, np.asarray(start, float).reshape(-1)
    if model.noises:
        key = "system.noise" if problem.noises else "system.states"
        raise problem.refuse(key, "--refine optimizes one fixed path, which a problem with noise does not have")
    if problem.criterion == "average":
        raise problem.refuse("criterion", "--refine lowers a path's total cost, which criterion: average does not have")

    def run(policy: Controller, copies: int = 1, steps: int | None = steps) -> Episodes:
        starts = np.repeat(start[:, None], copies, axis=1)
        return roll_out(model, policy, starts, steps=steps, first_step=first_step, record=True, threads=threads)

    if not any(is_continuous(model, action) for action in problem.actions):
        return run(controller)
    # A policy that never settles is slow to follow to the end, and its first steps are seed enough.
    seed = run(_at_most(controller, problem.horizon or MOST_STEPS), steps=None)
    found = []
    if seed.steps[0]:
        search = _Search(model, seed, first_step, threads)
        pushes = search.pushes()
        copies = run(disturbed(model, controller, pushes), pushes.shape[2], search.length)
        paths = search.optimized([seed, *[copies] * pushes.shape[2]], [0, *range(pushes.shape[2])])
        local = search.landing.local if search.landing else None
        afterwards = controller if local is None else lambda states, _: local.actions(states)
        found = [run(_replaying(path, len(start), afterwards)) for path in paths[: FINALISTS if local else 2]]
    best = min((each for each in found if each.ended[0] != VIOLATION), key=lambda each: each.cost[0], default=None)

    whole = steps is None and (problem.horizon is not None or seed.steps[0] < MOST_STEPS)
    if best and steps is None and not whole and model.cost_range[0] >= 0 and best.cost[0] < seed.cost[0]:
        return best
    own = seed if whole else run(controller)
    return best if best and (own.ended[0] == VIOLATION or best.cost[0] < own.cost[0]) else own


def _at_most(controller: Controller, steps: int) -> Controller:
    """For one rollout, which an action that is not a number ends."""
    taken = count(1)
    return lambda states, step: controller(states, step) * (1 if next(taken) <= steps else np.nan)


def _replaying(path: Path, states: int, afterwards: Controller) -> Controller:
    actions = iter(path.points[: path.steps + (path.ending >= FIRST_STOP), states:, None])

    def act(states: Array, step: int) -> Array:
        planned = next(actions, None)
        return afterwards(states, step) if planned is None else planned

    return act


class _Search:
    def __init__(self, model: Model, own: Episodes, first_step: int, threads: int | None) -> None:
        assert own.paths is not None
        problem, states = model.problem, own.paths.states[: own.steps[0] + 1, :, 0]
        self.model, self.first_step, self.n, self.start = model, first_step, len(problem.states), states[0]
        self.optimizer = Optimizer(model, abs(float(own.cost[0])), first_step, threads)
        self.generator = np.random.default_rng(problem.options.seed)
        self.longest = problem.horizon - first_step if problem.horizon else MOST_STEPS
        self.length = self.longest if problem.horizon else min(self.longest, own.steps[0] * 3 // 2 + 10)
        self.landing: Landing | None = None
        if problem.horizon or own.ended[0] == STOP:
            return
        cheapest = int(np.argmin(own.paths.costs[: own.steps[0], 0]))
        equilibrium = find_equilibrium(model, states[[-1, cheapest]].T) or find_equilibrium(model)
        if equilibrium:
            away = (shortest(states - equilibrium.state, periods(problem)) / self.optimizer.spans[: self.n]) ** 2
            totals = np.abs(spent_before(model, own, 0)[0]) + abs(float(own.cost[0])) * 1e-9
            if equilibrium.local:
                totals += np.abs(equilibrium.local.values(states.T) - equilibrium.value)
                arrival = int(np.argmin(totals * (1 + PIN * away.sum(axis=1))))
                self.optimizer.scale = float(totals[arrival]) or self.optimizer.scale
                self.landing = Landing(self.optimizer, equilibrium.local)
            else:
                arrival = int(np.argmax(away.sum(axis=1) <= 4 * away.sum(axis=1).min() + 1e-4))
            self.length = min(self.length, 2 * arrival + (3 * self.landing.steps if self.landing else 50))

    def pushes(self) -> Array:
        """(steps, actions, copies): from a hundredth of each action's range to a third, fading along the path."""
        objective, generator = self.optimizer.objective, self.generator
        work = self.length * (objective.size + 4 * self.n**2) * len(objective.names)
        copies = int(np.clip(WORK // work, FINALISTS, min(8 * self.n**2, 128))) - 1
        noise = wander(generator, self.length, (objective.m, copies), 30) * np.geomspace(0.01, 0.3, copies)
        fading = np.arange(self.length)[:, None, None] < generator.uniform(0.1, 0.6, copies) * self.length
        return noise * fading * (self.optimizer.spans[self.n :] * objective.adjustable)[:, None]

    def seed(self, episodes: Episodes, column: int) -> Path:
        model, points = self.model, points_of(episodes, column)[: self.longest + 1]
        if episodes.ended[column] == STOP and len(points) > episodes.steps[column]:
            step = self.first_step + len(points) - 1
            at = named(model, points[-1, : self.n], points[-1, self.n :], step % (model.problem.period or step + 1))
            holds = evaluate([model.timed(stop.when) for stop in model.problem.stops], at)
            return Path(self.start, points, FIRST_STOP + int(np.argmax(holds)))
        if model.problem.horizon:
            return Path(self.start, points[np.minimum(np.arange(self.longest + 1), len(points) - 1)], AT_HORIZON)
        points = points[: self.length + 1]
        if self.landing:
            spent, weights = (part[: len(points)] for part in spent_before(model, episodes, column))
            totals = spent + weights * tail_values(self.landing.tail, points[:, : self.n], self.landing.circles)
            cut = Path(self.start, points[: np.argmin(totals) + 1], tail=self.landing.tail)
            return cut if cut.steps >= self.landing.steps else self.landing.lengthened(cut)
        # With no model of what follows, the path has to end where the policy would have been.
        end = points[-1, : self.n]
        return Path(self.start, points, IN_TAIL, Tail(end, 0, 0 * end, pin(self.optimizer, 1e4)))

    def optimized(self, runs: list[Episodes], columns: list[int]) -> list[Path]:
        """The best few paths that keep to the constraints."""
        optimizer, landing, seeds = self.optimizer, self.landing, list(map(self.seed, runs, columns))
        own, offered = seeds[0], len(seeds)
        seeds = [seed for seed in seeds if seed.steps and np.isfinite(seed.points).all()]
        if landing:
            seeds = optimizer.improve(seeds, 25, 1e-4)
            seeds = [landing.lengthened(seed) if seed.ending == IN_TAIL else seed for seed in seeds]
        elif own.tail:
            # Paths that end in different places cannot be ranked, so all are pinned to the end of the policy's own.
            seeds = [replace(seed, tail=own.tail) if seed.tail else seed for seed in seeds]
            seeds = [seed for seed in seeds if not seed.tail or seed.steps == own.steps]
        else:
            seeds = [seed for seed in seeds if not seed.tail]
        paths = optimizer.race(seeds, 2 * FINALISTS, 40, 1e-5)
        if landing and (resting := [path for path in paths if path.ending == IN_TAIL]):
            paths = self.at_rest(landing, resting, offered) + [path for path in paths if path.ending != IN_TAIL]
        paths = sorted(optimizer.improve(paths, 600, TOLERANCE), key=lambda path: (path.cost, path.merit))
        if paths and paths[0].ending >= FIRST_STOP and all(optimizer.objective.adjustable):
            paths.insert(0, self.best_length(paths[0]))
        return [path for path in paths if path.cost < np.inf]

    def at_rest(self, landing: Landing, pool: list[Path], seeds: int) -> list[Path]:
        """The best of some generations of variations, each as long as it takes to come to rest."""
        stale = 0
        for _ in range(GENERATIONS):
            before = pool[0].merit
            splices = [variation(landing, pool, self.generator) for _ in range(max(FINALISTS, seeds // 4))]
            pool = evolved(landing, [pool], [splices])[0] or pool
            stale = 0 if pool[0].merit < before - 1e-3 * abs(before) else stale + 1
            # Where every seed and variation has led to one optimum, there is no other to breed from.
            if stale >= min(2 * self.n, 4 * len(pool) - 2):
                break
        return landing.complete(self.optimizer.improve(pool[:FINALISTS], 300, TOLERANCE), 300, 10 * TOLERANCE)

    def best_length(self, path: Path) -> Path:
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
