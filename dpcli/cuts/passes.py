"""Forward and backward passes: a few paths follow the policy, and every stage on them gets cuts, from the last back.

The steps are split into legs, which work side by side. A leg's paths go on from where those of the leg before it ended
in the last pass, and its first cuts are handed back when all are done. The split is the same for any number of threads.
With no horizon the last leg leads to the first, where a path begins again at a start as often as the discount says.
"""

from functools import partial

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.cuts.convexity import chains
from dpcli.cuts.outcomes import pick_from, tilted
from dpcli.cuts.stages import Landing, modes_of
from dpcli.cuts.tree import Stage, Tree, by_mode
from dpcli.expr.operations import Array
from dpcli.jit.threads import available_threads, run_all
from dpcli.model.properties import discount_bound
from dpcli.records import record
from dpcli.spec.problem import Problem

PATHS, SOLVED = 8, 2
"""Of a pass; and the outcomes that are solved anew after each of their post-decision states."""
LEG_STEPS, MOST_LEGS = 6, 16
MOST_THREADS = 4
"""Only HiGHS runs outside the interpreter's lock, so more would wait for each other."""
EXPLORING = 0.05
"""The share of draws that take all outcomes as equally likely, so that what follows a rare one is learnt too."""
FINER = 1e-3
"""The precision of a value that is shown, as a share of the passes' own."""
TRIALS, TRIED_STEPS = 16, 100


@record
class Points:
    """States or post-decision states, one a row, with the mode of each."""

    modes: Array
    rows: Array


def split_states(problem: Problem, states: Array) -> Points:
    """From one row a variable."""
    smooth = np.array([state.kind == "continuous" for state in problem.states])
    modes = modes_of(problem, list(states[~smooth])) if chains(problem) else np.zeros(states.shape[1], int)
    return Points(modes, np.array(states[smooth].T, float))


@record
class _Visit:
    step: int
    stage: Stage
    posts: Array
    landing: Landing
    taken: Array
    """The outcome that each path went on with."""


class Passes:
    def __init__(self, tree: Tree, seed: list[int], threads: int | None) -> None:
        self._tree, self._threads, self.precision = tree, min(threads or available_threads(), MOST_THREADS), 0.0
        steps = len(tree.stages)
        self._legs = np.array_split(np.arange(steps), int(np.clip(steps // LEG_STEPS, 1, MOST_LEGS)))
        self._generators = np.random.default_rng(seed).spawn(len(self._legs))
        self.starts = split_states(tree.model.problem, watched_states(tree.model))
        self._paths = PATHS if tree.model.noises else min(len(self.starts.modes), PATHS)
        self._ends: list[Points] = []
        """The post-decision states at which each leg's paths ended."""

    def at_starts(self) -> Array:
        """The bound at each start."""
        values = np.empty(len(self.starts.modes))
        for mode, own in by_mode(self.starts.modes):
            solved = self._tree.stages[0][mode].program.solve(self.starts.rows[own], FINER * self.precision)
            values[own] = np.where(solved.distances > 0, np.inf, solved.values)
        return values

    def run(self) -> None:
        """One pass. The first takes the legs in turn."""
        earlier, handed = list(self._ends), dict[int, list[tuple[Stage, Array, Array]]]()

        def walk(k: int) -> None:
            leg, generator, ends = self._legs[k], self._generators[k], earlier or self._ends
            entry = ends[k - 1] if k or (earlier and not self._tree.model.problem.horizon) else None
            visits, end = self._forward(leg.tolist(), entry, self._paths, generator, None)
            self._ends[k : k + 1] = [end]
            entered = (
                [visit for visit in visits if visit.step == (leg[0] - 1) % len(self._tree.stages)] if entry else []
            )
            self._backward(visits[len(entered) :], generator)
            handed[k] = [(visit.stage, *self._revisit(visit, generator)) for visit in entered]

        run_all([partial(walk, k) for k in range(len(self._legs))], self._threads if earlier else 1)
        for k in sorted(handed):
            for stage, cuts, walls in handed[k]:
                stage.add(cuts, walls)

    def finds_walls(self) -> bool:
        """A pass along paths that a mean would seldom draw: each takes the dearest outcome at every step, or the one
        that goes furthest in a direction of its own. Returns whether it met a state with no feasible action."""
        tree, generator = self._tree, self._generators[0]
        size, steps = self.starts.rows.shape[1], len(tree.stages)
        axes = np.vstack([np.zeros(size), np.ones(size), np.eye(size), generator.standard_normal((TRIALS // 2, size))])
        directions = np.vstack([axes, -axes[1:]]) / tree.stages[0][0].before.sizes[:size]
        directions = np.tile(directions, (min(len(self.starts.modes), TRIALS), 1))
        walls = sum(len(stage.walls) for stage in tree)
        length = tree.model.problem.horizon or max(TRIED_STEPS, 2 * steps)
        self._backward(
            self._forward([k % steps for k in range(length)], None, len(directions), generator, directions)[0],
            generator,
        )
        return sum(len(stage.walls) for stage in tree) > walls

    def _forward(
        self,
        steps: list[int],
        posts: Points | None,
        count: int,
        generator: np.random.Generator,
        directions: Array | None,
    ) -> tuple[list[_Visit], Points]:
        """From the post-decision states of the step before, or else from the starts."""
        tree, starts, visits = self._tree, self.starts, list[_Visit]()
        for step in steps:
            states = self._draw((step - 1) % len(tree.stages), posts, generator, directions, visits) if posts else None
            if states is None or (step == 0 and directions is None):
                picks = generator.permutation(max(count, len(starts.modes)))[:count] % len(starts.modes)
                new = Points(starts.modes[picks], starts.rows[picks])
                if states:
                    old = generator.random(count) < discount_bound(tree.model)
                    new.modes[old], new.rows[old] = states.modes[old], states.rows[old]
                states = new
            posts = Points(states.modes, np.empty((count, len(tree.stages[step][0].before.post))))
            for mode, own in by_mode(states.modes):
                posts.rows[own] = tree.stages[step][mode].learn(states.rows[own], self.precision, planes=False).posts
        assert posts
        if steps[-1] + 1 == tree.model.problem.horizon:
            self._draw(steps[-1], posts, generator, None, visits)
        return visits, posts

    def _draw(
        self, step: int, posts: Points, generator: np.random.Generator, directions: Array | None, visits: list[_Visit]
    ) -> Points:
        tree, count = self._tree, len(posts.modes)
        states = Points(np.zeros(count, int), np.zeros((count, self.starts.rows.shape[1])))
        for mode, own in by_mode(posts.modes):
            stage = tree.stages[step][mode]
            landing, chances = stage.after.landing(posts.rows[own]), stage.after.chances
            if directions is not None:
                costs, way = tree.outlook(step, stage, landing)[0], directions[own]
                ties = 1e-9 * generator.random(costs.shape)
                taken = np.where(
                    way.any(axis=1)[:, None], (landing.next * way[:, None]).sum(axis=2) + ties, costs
                ).argmax(axis=1)
            else:
                if tree.model.problem.risk:
                    chances = (chances + tilted(tree.model, tree.outlook(step, stage, landing)[0], chances)) / 2
                shares = (1 - EXPLORING) * chances + EXPLORING / chances.shape[-1]
                taken = pick_from(np.broadcast_to(shares, landing.cost.shape), generator)
            visits.append(_Visit(step, stage, posts.rows[own], landing, taken))
            if tree.following(step):
                states.modes[own], states.rows[own] = (
                    stage.after.modes[taken],
                    landing.next[np.arange(len(taken)), taken],
                )
        return states

    def _backward(self, visits: list[_Visit], generator: np.random.Generator) -> None:
        for visit in reversed(visits):
            visit.stage.add(*self._revisit(visit, generator))

    def _revisit(self, visit: _Visit, generator: np.random.Generator) -> tuple[Array, Array]:
        """Solve the outcome that was taken and some others, and back up."""
        after, landing = visit.stage.after, visit.landing
        if following := self._tree.following(visit.step):
            paths = np.arange(len(visit.taken))
            luck = generator.random(landing.cost.shape) / (after.chances + 1 / len(after.chances))
            luck[paths, visit.taken] = -1
            picks = np.argsort(luck, axis=1)[:, :SOLVED]
            states = landing.next[paths[:, None], picks].reshape(picks.size, -1)
            for mode, own in by_mode(after.modes[picks].ravel()):
                following[mode].learn(states[own], self.precision)
        return self._tree.backup(visit.step, visit.stage, visit.posts, landing, self.precision)
