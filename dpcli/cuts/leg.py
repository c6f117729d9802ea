"""Some consecutive steps, and all the work on their stages: paths follow a policy, and lessons go back along them.

A leg changes only its own stages, and of the others reads only what never changes. So it may be in any process.
"""

from copy import deepcopy

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.cuts.outcomes import pick_from, tilted
from dpcli.cuts.planes import Planes
from dpcli.cuts.policy_cost import Paths
from dpcli.cuts.stages import Landing
from dpcli.cuts.tree import Lesson, Points, Stage, Tree, by_mode, split_states
from dpcli.expr.operations import Array
from dpcli.model.properties import discount_bound
from dpcli.records import record

SOLVED = 2
"""The outcomes that are solved anew after each post-decision state."""
EXPLORING = 0.05
"""The share of draws that take all outcomes as equally likely, so that what follows a rare one is learnt too."""


@record
class Decided(Points):
    posts: Array


@record
class Walk:
    """How `count` paths go: by the guide or by the cuts, and by chance or as far as they can in `directions`."""

    count: int
    precision: float
    guided: bool = False
    directions: Array | None = None


@record
class _Visit:
    stage: Stage
    states: Array
    posts: Array
    landing: Landing
    taken: Array
    """The outcome that each path went on with."""


class Leg:
    def __init__(self, tree: Tree, steps: range, seed: list[int]) -> None:
        self._tree, self._steps, self._generator = tree, steps, np.random.default_rng([*seed, steps.start])
        self._starts = split_states(tree.model.problem, watched_states(tree.model))
        self._stages = [stage for step in steps for stage in tree.stages[step]]
        self._beyond: list[Planes] = []
        self._walked: list[tuple[list[_Visit], list[_Visit]]] = []
        """Of each walk forward: its visits to the step before the leg, and its others."""

    def held(self) -> list[list[Array]]:
        return [stage.held() for stage in self._stages]

    def take(self, lessons: list[Lesson], precision: float) -> Array:
        """Returns how many cuts and walls the leg then has, and how many programs it has solved."""
        self._tree.take(lessons, precision)
        return np.sum([(len(stage.cuts), len(stage.walls), stage.solves) for stage in self._stages], axis=0)

    def forget_guide(self) -> None:
        for stage in self._stages:
            stage.forget_guide()

    def at_starts(self, precision: float) -> Array:
        """The bound at each start."""
        values = np.empty(len(self._starts.modes))
        for mode, own in by_mode(self._starts.modes):
            solved = self._tree.stages[0][mode].program().solve(self._starts.rows[own], precision)
            values[own] = np.where(solved.distances > 0, np.inf, solved.values)
        return values

    def first_planes(self) -> list[Planes]:
        return [stage.planes for stage in self._tree.stages[self._steps.start]]

    def expect(self, beyond: list[Planes]) -> None:
        """The next leg's first planes, for `advance`."""
        self._beyond = deepcopy(beyond) if self._tree.following(self._steps[-1]) else []

    def advance(self, paths: Paths, precision: float, guided: bool) -> Paths:
        return paths.advance(self._tree, self._steps, self._beyond, precision, guided)

    def forward_and_back(self, walk: Walk, entry: Decided | None) -> tuple[Decided, list[Lesson]]:
        return self.forward(walk, entry), self.backward(walk, [])

    def forward(self, walk: Walk, decided: Decided | None) -> Decided:
        """From the decisions of the step before, or else from the starts."""
        tree, starts, generator, count = self._tree, self._starts, self._generator, walk.count
        entered, visits = list[_Visit](), list[_Visit]()
        for step in self._steps:
            noted = entered if step == self._steps.start else visits
            states = self._draw((step - 1) % len(tree.stages), decided, walk.directions, noted) if decided else None
            if states is None or (step == 0 and walk.directions is None):
                picks = generator.permutation(max(count, len(starts.modes)))[:count] % len(starts.modes)
                new = Points(starts.modes[picks], starts.rows[picks])
                if states:
                    old = generator.random(count) < discount_bound(tree.model)
                    new.modes[old], new.rows[old] = states.modes[old], states.rows[old]
                states = new
            decided = Decided(states.modes, states.rows, np.empty((count, len(tree.stages[step][0].before.post))))
            for mode, own in by_mode(states.modes):
                solved = tree.stages[step][mode].learn(states.rows[own], walk.precision, False, walk.guided)
                decided.posts[own] = solved.posts
        assert decided
        if self._steps.stop == tree.model.problem.horizon:
            self._draw(self._steps[-1], decided, None, visits)
        self._walked.append((entered, visits))
        return decided

    def backward(self, walk: Walk, lessons: list[Lesson]) -> list[Lesson]:
        """Take the next leg's lessons, go back along the latest walk, and return those for the leg before."""
        entered, visits = self._walked.pop()
        self._tree.take(lessons, walk.precision)
        for visit in reversed(visits):
            visit.stage.take(self._revisit(visit, walk), walk.precision)
        return [self._revisit(visit, walk) for visit in entered]

    def _draw(self, step: int, decided: Decided, directions: Array | None, visits: list[_Visit]) -> Points:
        tree, generator = self._tree, self._generator
        states = Points(np.zeros_like(decided.modes), np.zeros_like(decided.rows))
        for mode, own in by_mode(decided.modes):
            stage = tree.stages[step][mode]
            landing, chances = stage.after.landing(decided.posts[own]), stage.after.chances
            if directions is not None:
                costs, way = tree.outlook(stage, landing)[0], directions[own]
                ties = 1e-9 * generator.random(costs.shape)
                taken = np.where(
                    way.any(axis=1)[:, None], (landing.next * way[:, None]).sum(axis=2) + ties, costs
                ).argmax(axis=1)
            else:
                if tree.model.problem.risk:
                    chances = (chances + tilted(tree.model, tree.outlook(stage, landing)[0], chances)) / 2
                shares = (1 - EXPLORING) * chances + EXPLORING / chances.shape[-1]
                taken = pick_from(np.broadcast_to(shares, landing.cost.shape), generator)
            visits.append(_Visit(stage, decided.rows[own], decided.posts[own], landing, taken))
            if tree.following(step):
                states.modes[own], states.rows[own] = (
                    stage.after.modes[taken],
                    landing.next[np.arange(len(taken)), taken],
                )
        return states

    def _revisit(self, visit: _Visit, walk: Walk) -> Lesson:
        """For cuts, solve the outcome that was taken and some others, and back up."""
        stage, landing, paths = visit.stage, visit.landing, np.arange(len(visit.taken))
        if walk.guided and walk.directions is None:
            return self._sampled(visit, walk)
        if self._tree.following(stage.step):
            luck = self._generator.random(landing.cost.shape) / (stage.after.chances + 1 / len(stage.after.chances))
            luck[paths, visit.taken] = -1
            self._slopes_after(visit, np.argsort(luck, axis=1)[:, :SOLVED], walk.precision, False)
        return self._tree.backup(stage, visit.posts, landing)

    def _slopes_after(self, visit: _Visit, picks: Array, precision: float, guided: bool) -> Array:
        """Of the next step's value, by path and picked outcome."""
        states = visit.landing.next[np.arange(len(picks))[:, None], picks]
        slopes, modes = np.empty_like(states), visit.stage.after.modes[picks]
        for mode in np.unique(modes):
            stage = self._tree.stages[(visit.stage.step + 1) % len(self._tree.stages)][mode]
            slopes[modes == mode] = stage.learn(states[modes == mode], precision, guided=guided).slopes
        return slopes

    def _sampled(self, visit: _Visit, walk: Walk) -> Lesson:
        """For the guide, the slopes at each post-decision state. All outcomes take the mean slope in the next state,
        and a few are solved to tell how far that is off."""
        stage, after, landing = visit.stage, visit.stage.after, visit.landing
        of_next, count = np.zeros_like(landing.next), len(visit.taken)
        if self._tree.following(stage.step):
            shares = (self._generator.random((count, 1)) + np.arange(SOLVED)) / SOLVED
            picks = np.searchsorted(after.chances.cumsum(), shares * after.chances.cumsum()[-1])
            found = self._slopes_after(visit, picks, walk.precision, True)
            of_next += (mean := found.mean(axis=(0, 1)))
            misses = (found - mean) / (SOLVED * after.chances[picks, None])
            np.add.at(of_next, (np.arange(count)[:, None], picks), misses)
        slopes = after.chances @ after.slopes(landing, 1.0, of_next * after.discounts[:, None])
        walls, samples = self._tree.walls(stage, visit.posts, landing), np.hstack([visit.states, visit.posts, slopes])
        return Lesson(stage.step, stage.mode, visit.posts, walls=walls, samples=samples)
