"""The ways in which a path from one start may end, and seeds for the optimizer that end in them."""

from functools import cached_property

import numpy as np

from dpcli.expr.graph import ONE, Node, apply, evaluate
from dpcli.expr.operations import Array
from dpcli.model.circles import periods, shortest
from dpcli.model.margins import DOUBLE_SLACK, SLACK, margin_of, median, sample_points
from dpcli.model.numpy_step import action_limits, named
from dpcli.model.step import Model
from dpcli.simulate.plant import STOP, VIOLATION
from dpcli.simulate.rollout import Episodes
from dpcli.spec.ranges import HUGE
from dpcli.trajectory.ddp import Optimizer, Path, Tail
from dpcli.trajectory.equilibrium import can_have_equilibrium, find_equilibrium
from dpcli.trajectory.limits import conjuncts
from dpcli.trajectory.objective import AT_HORIZON, FIRST_STOP, IN_TAIL
from dpcli.trajectory.seeds import PIN, Landing, pin, points_of, spent_before, tail_values, wander

MOST_STEPS = 10_000
"""Of a path with no horizon. The policy takes over after them."""
GOAL_SAMPLES = 4096


class Endings:
    """`own` is the policy's recorded episode from the start. It tells how long a path is and what it costs."""

    def __init__(self, model: Model, own: Episodes, first_step: int, threads: int | None) -> None:
        assert own.paths is not None
        problem, states = model.problem, own.paths.states[: own.steps[0] + 1, :, 0]
        self.model, self.first_step, self.n, self.start = model, first_step, len(problem.states), states[0]
        self.own, self.threads, self.circles = own, threads, periods(problem)
        self.generator = np.random.default_rng(problem.options.seed)
        self.longest = problem.horizon - first_step if problem.horizon else MOST_STEPS
        steps, scale = int(own.steps[0]), abs(float(own.cost[0]))
        if own.ended[0] == VIOLATION:  # cut short, it tells too little
            steps = max(steps, problem.horizon or self.crossing_steps)
            scale = scale / max(own.steps[0], 1) * steps
        self.length = self.longest if problem.horizon else min(self.longest, steps * 3 // 2 + 10)
        self.optimizer = Optimizer(model, scale or self._typical_cost(), first_step, threads)
        self.landing: Landing | None = None
        self.may_never_end = False
        """Whether there is no discount and no rest that is free, so that a path which does not stop has no total."""
        if not problem.horizon and own.ended[0] != STOP:
            self._land(states)

    def _typical_cost(self) -> float:
        running, terminal = np.abs(evaluate([self.model.motion.cost, self.model.terminal], self.model.few_samples()))
        return median(np.nan_to_num(running * self.length + terminal, posinf=0))

    def _land(self, states: Array) -> None:
        model, own = self.model, self.own
        assert own.paths is not None
        cheapest = int(np.argmin(own.paths.costs[: max(own.steps[0], 1), 0]))
        equilibrium = find_equilibrium(model, states[[-1, cheapest]].T)
        if not (equilibrium and equilibrium.local):
            equilibrium = find_equilibrium(model) or equilibrium
        if not equilibrium:
            self.may_never_end = can_have_equilibrium(model) and model.discount.data >= 1
            return
        away = (shortest(states - equilibrium.state, self.circles) / self.optimizer.spans[: self.n]) ** 2
        totals = np.abs(spent_before(model, own, 0)[0]) + abs(float(own.cost[0])) * 1e-9
        if equilibrium.local:
            totals += np.abs(equilibrium.local.values(states.T) - equilibrium.value)
            arrival = int(np.argmin(totals * (1 + PIN * away.sum(axis=1))))
            self.optimizer.scale = float(totals[arrival]) or self.optimizer.scale
            self.landing = Landing(self.optimizer, equilibrium.local)
            self.length = min(self.longest, 2 * arrival + 3 * self.landing.steps)
        else:
            arrival = int(np.argmax(away.sum(axis=1) <= 4 * away.sum(axis=1).min() + 1e-4))
            self.length = min(self.length, 2 * arrival + 50)

    def judge_by(self, path: Path) -> None:
        """Take the usual cost and length from an optimized path. The policy's own may be far off both."""
        rest = self.landing.local.value if self.landing else 0
        self.optimizer.scale = abs(path.cost - rest) or self.optimizer.scale
        if self.landing:
            self.landing = Landing(self.optimizer, self.landing.local)
        if path.ending != AT_HORIZON and (self.landing or path.ending != IN_TAIL):
            self.length = min(self.longest, 3 * path.steps // 2 + (self.landing.steps if self.landing else 10))

    @cached_property
    def crossing_steps(self) -> int:
        """In which a typical state moves by as much as its ranges."""
        moved = np.array(evaluate(self.model.motion.moved, self.model.samples | {SLACK.data: DOUBLE_SLACK}))
        spans = np.ptp(self.model.problem.ranges, axis=0)[:, None] + 1e-300
        speeds = np.linalg.norm(shortest(moved - self.model.sampled_states, self.circles[:, None]) / spans, axis=0)
        return int(np.clip(1 / (median(np.nan_to_num(speeds)) or 1), 2, self.longest))

    @cached_property
    def _stops(self) -> dict[int, Node]:
        """The margin of each stop that continuous states alone bring about, by its ending."""
        model, problem = self.model, self.model.problem
        smooth = problem.names_of("continuous")
        return {
            FIRST_STOP + k: model.timed(margin_of(conjuncts([stop.when]), smooth, model.samples, HUGE))
            for k, stop in enumerate(problem.stops)
            if stop.when.uses(smooth) and not stop.when.uses(problem.action_names)
        }

    @cached_property
    def goals(self) -> list[tuple[int, Array]]:
        """Each ending that can be aimed for, with a state at or near it."""
        model, problem = self.model, self.model.problem
        samples = sample_points(problem, GOAL_SAMPLES) | {SLACK.data: DOUBLE_SLACK}
        states = np.array([samples[name] for name in problem.state_names]).T
        found = [
            (ending, states[np.argmin(margin)])
            for ending, margin in zip(self._stops, evaluate(list(self._stops.values()), samples), strict=True)
        ]
        if problem.horizon:
            ranks = [model.motion.cost, model.terminal, apply("max", model.final_margin, 0)]
            found.append((AT_HORIZON, states[np.lexsort(evaluate(ranks, samples | {"step": problem.horizon - 1}))[0]]))
        return found + ([(IN_TAIL, self.landing.local.state)] if self.landing else [])

    def seed(self, episodes: Episodes, column: int) -> Path:
        """A recorded episode, cut or lengthened to an ending."""
        model, points = self.model, points_of(episodes, column)[: self.longest + 1]
        start = points[0, : self.n]
        if episodes.ended[column] == STOP and len(points) > episodes.steps[column]:
            step = self.first_step + len(points) - 1
            at = named(model, points[-1, : self.n], points[-1, self.n :], step % (model.problem.period or step + 1))
            holds = evaluate([model.timed(stop.when) for stop in model.problem.stops], at)
            return Path(start, points, FIRST_STOP + int(np.argmax(holds)))
        if model.problem.horizon:
            return Path(start, points[np.minimum(np.arange(self.longest + 1), len(points) - 1)], AT_HORIZON)
        points = points[: self.length + 1]
        if self.landing:
            spent, weights = (part[: len(points)] for part in spent_before(model, episodes, column))
            totals = spent + weights * tail_values(self.landing.tail, points[:, : self.n], self.circles)
            cut = Path(start, points[: np.argmin(totals) + 1], tail=self.landing.tail)
            return cut if cut.steps >= self.landing.steps else self.landing.lengthened(cut)
        if self._stops and (model.discount is ONE or self.own.ended[0] in (STOP, VIOLATION)):
            margins = np.array(evaluate(list(self._stops.values()), named(model, points[:, : self.n].T)))
            stop, nearest = np.unravel_index(np.argmin(margins), margins.shape)
            steps = nearest + 1 + int(self.crossing_steps * self.generator.random())
            return Path(start, points[np.minimum(np.arange(steps + 1), nearest)], list(self._stops)[stop])
        # With no model of what follows, the path has to end where the policy would have been.
        end = points[-1, : self.n]
        return Path(start, points, IN_TAIL, Tail(end, 0, 0 * end, pin(self.optimizer, 1e4)))

    def travel(self, path: Path) -> Array:
        """From its start to its end, with every turn counted."""
        return shortest(np.diff(path.points[:, : self.n], axis=0), self.circles).sum(axis=0)

    def detour(self, like: Path | None = None) -> Path:
        """A seed that owes nothing to the policy: each state goes to a goal in its own time, by a random way, and one
        that wraps by a random number of turns. It need not obey the dynamics. With `like`, it makes about as many turns
        as that path."""
        generator, n, problem = self.generator, self.n, self.model.problem
        ending, goal = self.goals[generator.integers(len(self.goals))]
        usual = 3 * self.landing.steps if self.landing else self.own.steps[0] * (self.own.ended[0] == STOP)
        steps = int(np.clip((usual or 2 * self.crossing_steps) * 2 ** generator.uniform(-1, 1.1), 2, self.longest))
        steps = self.longest if ending == AT_HORIZON else steps
        turns = np.rint(generator.standard_normal(n) * generator.choice([0.4, 3.0], n))
        if like:
            extra = (self.travel(like) - shortest(goal - self.start, self.circles)) / np.where(
                self.circles > 0, self.circles, 1
            )
            turns = np.rint(extra + generator.standard_normal(n) * (0.3 + 0.3 * np.abs(extra)))
        along, (begin, end) = np.linspace(0, 1, steps + 1)[:, None], np.sort(generator.random((2, n)), axis=0)
        shares = ((along - 0.9 * begin) / (end - 0.9 * begin)).clip(0, 1)
        swerves = wander(generator, steps + 1, (n,), int(generator.integers(1, 8))) * np.sin(np.pi * along)
        swerves *= self.optimizer.spans[:n] * generator.uniform(0, 0.25, n)
        states = self.start + shares * (shortest(goal - self.start, self.circles) + turns * self.circles) + swerves
        states = np.where(self.circles > 0, states, states.clip(*problem.ranges))
        if self.landing and ending == IN_TAIL:
            points = np.hstack([states, np.tile(self.landing.local.action, (steps + 1, 1))])
            return self.landing.lengthened(Path(self.start, points))
        idle = action_limits(self.model, states.T, self.first_step).mean(axis=0).T
        return Path(self.start, np.hstack([states, idle]), ending)
