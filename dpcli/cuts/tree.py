"""What is known of each step in each mode, and the backup that adds to it.

Two convex functions are held from below: V of the state, and W of the post-decision state y, where

    V(x) = min over actions of cost + W(y),    W(y) = measure over outcomes of (late cost + discount V'(next state)).

A linear program gives a plane under V. The measure of V's planes at a y, each outcome taking its highest, is a cut
under W, even where only a few of the outcomes have been solved anew. A state with no feasible action gives a wall that
parts it from those with one, and that becomes a wall for every y from which an outcome crosses it.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import field
from typing import Any

import numpy as np

from dpcli.cuts.convexity import chains
from dpcli.cuts.guide import Guide
from dpcli.cuts.outcomes import tilted
from dpcli.cuts.planes import Planes, through
from dpcli.cuts.program import NEAR, Program, Solved
from dpcli.cuts.stages import After, Before, Landing, Stages, modes_of
from dpcli.expr.operations import Array
from dpcli.model.properties import discount_bound
from dpcli.records import record
from dpcli.spec.problem import Problem

MOST_CUTS, MOST_PLANES = 4000, 1500
HELD = ("cuts", "walls", "planes", "state_walls", "guide")


def _none() -> Array:
    return np.empty((0, 0))


@record
class Lesson:
    """What a stage learns from those after it. Each cut and wall was made at the same row of `posts`."""

    step: int
    mode: int
    posts: Array
    cuts: Array = field(default_factory=_none)
    walls: Array = field(default_factory=_none)
    planes: Array = field(default_factory=_none)
    samples: Array = field(default_factory=_none)
    """For the guide."""


class Stage:
    def __init__(self, step: int, mode: int, before: Before, after: After, most: int, unit: float) -> None:
        self.step, self.mode, self.before, self.after, self._unit, self.solves = step, mode, before, after, unit, 0
        self.cuts, self.walls = Planes(len(before.post), most), Planes(len(before.post), 2**62)
        self.planes, self.state_walls = Planes(before.states, MOST_PLANES), Planes(before.states, 2**62)
        self.guide = Guide(before)
        self._guided: Before | None = None
        self._programs: dict[bool, Program] = {}

    def held(self) -> list[Array]:
        return [getattr(self, name).rows for name in HELD]

    def emptied(self) -> "Stage":
        return Stage(self.step, self.mode, self.before, self.after, self.cuts.most, self._unit)

    def new_program(self, guided: bool) -> Program:
        """Where the guide is not ready, it goes by the cuts."""
        before, cuts = self.before, self.cuts
        if guided and self.guide.is_ready:
            before = self._guided = self._guided or self.guide.program()
            cuts = Planes(len(before.post), 1)
            cuts.add(np.zeros((1, len(before.post) + 1)))
        program = Program(before, cuts, self._unit)
        if len(self.walls):
            program.hold_walls(self.walls.rows)
        return program

    def program(self, guided: bool = False) -> Program:
        if (guided := guided and self.guide.is_ready) not in self._programs:
            self._programs[guided] = self.new_program(guided)
        return self._programs[guided]

    def learn(self, states: Array, precision: float, planes: bool = True, guided: bool = False) -> Solved:
        """Solve at these states, and keep the walls that this shows, and the planes unless it is `guided`."""
        program = self.program(guided)
        self.solves -= program.solves
        solved = program.solve(states, precision)
        self.solves += program.solves
        for k in np.flatnonzero(solved.distances):
            if (
                not len(self.state_walls)
                or self.state_walls.highest(states[k, None])[0][0] < min(solved.distances[k], 1) / 2
            ):
                height = solved.distances[k, None] if np.isfinite(solved.distances[k]) else np.ones(1)
                self.state_walls.add(through(states[k, None], height, solved.normals[k, None]))
        if planes and not guided:
            self.planes.add(through(solved.states, solved.values, solved.slopes))
        return solved

    def take(self, lesson: Lesson, precision: float) -> None:
        """Of its cuts, only those that cut off more than `precision`."""
        if len(walls := _above(self.walls, lesson.walls, lesson.posts, NEAR / 2, 0)):
            for program in self._programs.values():
                program.hold_walls(walls)
            self.walls.add(walls)
        if len(cuts := _above(self.cuts, lesson.cuts, lesson.posts, precision, -np.inf)):
            self.program().hold_cuts(cuts, self.cuts.add(cuts))
        if len(lesson.planes):
            self.planes.add(lesson.planes)
        if len(lesson.samples):
            self.guide.add(lesson.samples)
            self._guided = None
            self._programs.pop(True, None)

    def forget_guide(self) -> None:
        self.guide = Guide(self.before)


def _above(held: Planes, rows: Array, points: Array, margin: float, floor: float) -> Array:
    """The distinct rows that, each at its point, pass both `floor` and all that are held by `margin`."""
    if not len(rows):
        return rows
    heights = np.maximum(held.highest(points)[0], floor) if len(held) else floor
    rows = rows[np.einsum("pc,pc->p", rows[:, :-1], points) + rows[:, -1] > heights + margin]
    return rows[list({row.astype(np.float32).tobytes(): k for k, row in enumerate(rows)}.values())]


@record
class Points:
    """States, one a row, with the mode of each."""

    modes: Array
    rows: Array


def split_states(problem: Problem, states: Array) -> Points:
    """From one row a variable."""
    smooth = np.array([state.kind == "continuous" for state in problem.states])
    modes = modes_of(problem, list(states[~smooth])) if chains(problem) else np.zeros(states.shape[1], int)
    return Points(modes, np.array(states[smooth].T, float))


def by_mode(modes: Array) -> Iterator[tuple[int, Any]]:
    """Each mode, with an index of where it stands."""
    found = sorted(set(modes.tolist()))
    return ((mode, np.flatnonzero(modes == mode) if found[1:] else slice(None)) for mode in found)


class Tree:
    def __init__(self, stages: Stages) -> None:
        self.model, self.samples, self._least_costs = stages.model, stages.samples, stages.least_costs
        steps, most = list(stages), stages.model.problem.options.max_states or MOST_CUTS
        self.unit = _typical_cost(*steps[0][0], *steps[-1][0])
        self.stages = [
            [Stage(step, mode, *parts, most, self.unit) for mode, parts in enumerate(modes)]
            for step, modes in enumerate(steps)
        ]
        self.counted_steps = self.model.problem.horizon or len(steps) / (1 - discount_bound(self.model))
        """About how many steps make up a value."""

    def __iter__(self) -> Iterator[Stage]:
        return (stage for modes in self.stages for stage in modes)

    def following(self, step: int) -> list[Stage] | None:
        return None if step + 1 == self.model.problem.horizon else self.stages[(step + 1) % len(self.stages)]

    def take(self, lessons: list[Lesson], precision: float) -> None:
        for lesson in lessons:
            self.stages[lesson.step][lesson.mode].take(lesson, precision)

    def seed(self) -> None:
        """A plane and a cut for every stage, from the last step back."""
        problem = self.model.problem
        middle = problem.ranges.mean(axis=0)[None, [state.kind == "continuous" for state in problem.states]]
        for modes, floor in zip(self.stages, self._floors(), strict=True):
            for stage in modes if np.isfinite(floor) else ():
                stage.planes.add(through(middle, np.full(1, floor), 0 * middle))
        for modes in reversed(self.stages):
            for stage in modes:
                posts = np.zeros((1, len(stage.before.post)))
                stage.take(self.backup(stage, posts, stage.after.landing(posts)), 0)
            for stage in modes:
                stage.learn(middle, np.inf)

    def _floors(self) -> list[float]:
        """What each step's value cannot be less than."""
        least, discount, floors = self._least_costs, self.model.discount, [0.0]
        if not self.model.problem.horizon:
            # A whole period is worth no less than its steps' least costs, with or without the discount.
            by_periods = min(least[0], 0) * len(least) / (1 - discount_bound(self.model))
            floors = [least[0] / (1 - discount.data) if discount.is_constant else by_periods]
        for modes, cost in zip(self.stages[::-1], least[::-1], strict=True):
            ends = [float(end(stage.after.discounts)) for stage in modes for end in (np.min, np.max)]
            floors.append(cost + min(each and each * floors[-1] for each in ends))
        return floors[:0:-1]

    def outlook(self, stage: Stage, landing: Landing) -> tuple[Array, Array]:
        """By post-decision state and outcome: all the cost after the noise, and its slopes in the next state."""
        heights, slopes = np.zeros(landing.cost.shape), np.zeros(landing.next.shape)
        if following := self.following(stage.step):
            for mode, own in by_mode(stage.after.modes):
                heights[:, own], slopes[:, own] = following[mode].planes.tangents(landing.next[:, own])
        return landing.cost + stage.after.discounts * heights, slopes * stage.after.discounts[:, None]

    def backup(self, stage: Stage, posts: Array, landing: Landing) -> Lesson:
        """The cuts and walls at `posts`."""
        after = stage.after
        costs, of_next = self.outlook(stage, landing)
        weights = np.broadcast_to(tilted(self.model, costs, after.chances), costs.shape)
        heights = np.einsum("pk,pk->p", weights, costs)
        cuts = through(posts, heights, np.einsum("pk,pkc->pc", weights, after.slopes(landing, 1.0, of_next)))
        return Lesson(stage.step, stage.mode, posts, cuts, self.walls(stage, posts, landing))

    def walls(self, stage: Stage, posts: Array, landing: Landing) -> Array:
        following, after = self.following(stage.step), stage.after
        if not following or not any(len(each.state_walls) for each in following):
            return _none()
        beyond, normals = np.zeros(landing.cost.shape), np.zeros(landing.next.shape)
        for mode, own in by_mode(after.modes):
            if len(walls := following[mode].state_walls):
                beyond[:, own], normals[:, own] = walls.tangents(landing.next[:, own])
        worst = np.arange(len(posts)), beyond.argmax(axis=1)
        return through(posts, beyond[worst], after.slopes(landing, 0.0, normals)[worst])

    def holding(self, held: list[list[Array]]) -> "Tree":
        """Another tree, whose stages have these rows of each kind in HELD, and no program has yet been solved."""
        tree = copy(self)
        tree.stages = [[stage.emptied() for stage in modes] for modes in self.stages]
        for stage, kinds in zip(tree, held, strict=True):
            for name, rows in zip(HELD, kinds, strict=True):
                store = getattr(stage, name)
                store.add(rows[:, : store.rows.shape[1]])
        return tree

    def arrays(self) -> dict[str, Array]:
        """All stages' rows, each kind in one array padded with zeros, and how many each stage has."""
        held = [stage.held() for stage in self]
        found = {"counts": np.array([[*map(len, kinds)] for kinds in held])}
        for name, rows in zip(HELD, zip(*held, strict=True), strict=True):
            width = max(each.shape[1] for each in rows)
            found[name] = np.vstack([np.pad(each, ((0, 0), (0, width - each.shape[1]))) for each in rows])
        return found

    def restored(self, arrays: Any) -> "Tree":
        counts, kinds = arrays["counts"], []
        if counts.shape != (len([*self]), len(HELD)) or counts[:, [0, 2]].min() < 1:
            raise ValueError("the cuts do not fit the problem")
        for name, own in zip(HELD, counts.T, strict=True):
            rows = arrays[name]
            if len(rows) != own.sum() or not np.isfinite(rows).all():
                raise ValueError(f"the {name} do not fit their counts")
            kinds.append(np.split(rows, own.cumsum()[:-1]))
        return self.holding([[*each] for each in zip(*kinds, strict=True)])


def _typical_cost(before: Before, after: After, last: Before, at_end: After) -> float:
    """The median of what moving one column over its range costs."""
    found = []
    for early, late in ((before, after), (last, at_end)):
        spans = (np.abs(early.post) * early.sizes).max(axis=1)
        ends = late.landing(np.vstack([np.zeros(len(spans)), np.diag(spans), -np.diag(spans)])).cost @ late.chances
        found += [np.abs(early.cost.slopes[0, 0]) * early.sizes, np.abs(ends - ends[0])]
    sizes = np.sort(np.concatenate(found))
    return float(sizes[sizes > 0][np.count_nonzero(sizes) // 2]) if sizes.any() else 1.0
