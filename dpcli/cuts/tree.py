"""What is known of each step in each mode, and the backup that adds to it.

Two convex functions are held from below: V of the state, and W of the post-decision state y, where

    V(x) = min over actions of cost + W(y),    W(y) = measure over outcomes of (late cost + discount V'(next state)).

A linear program gives a plane under V. The measure of V's planes at a y, each outcome taking its highest, is a cut
under W, even where only a few of the outcomes have been solved anew. A state with no feasible action gives a wall that
parts it from those with one, and that becomes a wall for every y from which an outcome crosses it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dpcli.cuts.mean_plan import MeanPlan, applies
from dpcli.cuts.outcomes import tilted
from dpcli.cuts.planes import Planes, through
from dpcli.cuts.program import NEAR, Program, Solved
from dpcli.cuts.stages import After, Before, Landing, Stages
from dpcli.expr.operations import Array
from dpcli.model.properties import discount_bound

MOST_CUTS, MOST_PLANES = 4000, 1500
MOST_PLANS = 4
HELD = ("cuts", "walls", "planes", "state_walls")


class Stage:
    def __init__(self, before: Before, after: After, most: int, unit: float) -> None:
        self.before, self.after, self._unit = before, after, unit
        self.cuts, self.walls = Planes(len(before.post), most), Planes(len(before.post), 2**62)
        self.planes, self.state_walls = Planes(before.states, MOST_PLANES), Planes(before.states, 2**62)
        self._program: Program | None = None

    def new_program(self) -> Program:
        program = Program(self.before, self.cuts, self._unit)
        if len(self.walls):
            program.hold_walls(self.walls.rows)
        return program

    @property
    def program(self) -> Program:
        self._program = self._program or self.new_program()
        return self._program

    @property
    def solves(self) -> int:
        return self._program.solves if self._program else 0

    def learn(self, states: Array, precision: float, planes: bool = True) -> Solved:
        """Solve at these states, and keep the walls and planes that this shows."""
        solved = self.program.solve(states, precision)
        for k in np.flatnonzero(solved.distances):
            if (
                not len(self.state_walls)
                or self.state_walls.highest(states[k, None])[0][0] < min(solved.distances[k], 1) / 2
            ):
                height = solved.distances[k, None] if np.isfinite(solved.distances[k]) else np.ones(1)
                self.state_walls.add(through(states[k, None], height, solved.normals[k, None]))
        if planes:
            self.planes.add(through(solved.states, solved.values, solved.slopes))
        return solved

    def add(self, cuts: Array, walls: Array) -> None:
        if len(walls):
            self.program.hold_walls(walls)
            self.walls.add(walls)
        if len(cuts):
            self.program.hold_cuts(cuts, self.cuts.add(cuts))


def by_mode(modes: Array) -> Iterator[tuple[int, Any]]:
    """Each mode, with an index of where it stands."""
    found = sorted(set(modes.tolist()))
    return ((mode, np.flatnonzero(modes == mode) if found[1:] else slice(None)) for mode in found)


class Tree:
    def __init__(self, stages: Stages) -> None:
        self.model, self.samples, self._least_costs = stages.model, stages.samples, stages.least_costs
        steps, most = list(stages), stages.model.problem.options.max_states or MOST_CUTS
        self.unit = _typical_cost(*steps[0][0], *steps[-1][0])
        self.stages = [[Stage(*parts, most, self.unit) for parts in modes] for modes in steps]
        self.counted_steps = self.model.problem.horizon or len(steps) / (1 - discount_bound(self.model))
        """About how many steps make up a value."""

    def __iter__(self) -> Iterator[Stage]:
        return (stage for modes in self.stages for stage in modes)

    def following(self, step: int) -> list[Stage] | None:
        return None if step + 1 == self.model.problem.horizon else self.stages[(step + 1) % len(self.stages)]

    def seed(self, starts: Array) -> None:
        """A first plane and a first cut for every stage, from the last step back."""
        problem = self.model.problem
        middle = problem.ranges.mean(axis=0)[None, [state.kind == "continuous" for state in problem.states]]
        for modes, floor in zip(self.stages, self._floors(), strict=True):
            for stage in modes if np.isfinite(floor) else ():
                stage.planes.add(through(middle, np.full(1, floor), 0 * middle))
        planned = self._planned(starts)
        for step in reversed(range(len(self.stages))):
            for stage in self.stages[step]:
                posts = np.zeros((1, len(stage.before.post)))
                stage.add(*self.backup(step, stage, posts, stage.after.landing(posts), None))
                if step < len(planned):
                    posts = planned[step]
                    stage.add(*self.backup(step, stage, posts, stage.after.landing(posts), None))
            for stage in self.stages[step]:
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

    def _planned(self, starts: Array) -> list[Array]:
        """Add the planes of `MeanPlan`, and return its post-decision states, step by step."""
        parts = [(stage.before, stage.after) for stage in self]
        if not self.model.problem.horizon or len(parts) > len(self.stages) or not applies(parts):
            return []
        plan = MeanPlan(parts, self.unit)
        found = [each for start in starts[:MOST_PLANS] if (each := plan.along(start))]
        for stage, steps in zip([*self][1:], zip(*found, strict=True), strict=False):
            stage.planes.add(np.vstack([plane for _, plane in steps]))
        return [np.vstack([post for post, _ in steps]) for steps in zip(*found, strict=True)]

    def outlook(self, step: int, stage: Stage, landing: Landing) -> tuple[Array, Array]:
        """By post-decision state and outcome: all the cost after the noise, and its slopes in the next state."""
        heights, slopes = np.zeros(landing.cost.shape), np.zeros(landing.next.shape)
        if following := self.following(step):
            for mode, own in by_mode(stage.after.modes):
                heights[:, own], slopes[:, own] = following[mode].planes.tangents(landing.next[:, own])
        return landing.cost + stage.after.discounts * heights, slopes * stage.after.discounts[:, None]

    def backup(
        self, step: int, stage: Stage, posts: Array, landing: Landing, precision: float | None
    ) -> tuple[Array, Array]:
        """The cuts and walls at `posts`: those that cut off more than `precision`, if that is given."""
        after = stage.after
        costs, of_next = self.outlook(step, stage, landing)
        weights = np.broadcast_to(tilted(self.model, costs, after.chances), costs.shape)
        heights = np.einsum("pk,pk->p", weights, costs)
        cuts = through(posts, heights, np.einsum("pk,pkc->pc", weights, after.slopes(landing, 1.0, of_next)))
        if precision is not None:
            cuts = cuts[heights > stage.cuts.highest(posts)[0] + precision]
        return _distinct(cuts), self._walls(step, stage, posts, landing)

    def _walls(self, step: int, stage: Stage, posts: Array, landing: Landing) -> Array:
        following, after = self.following(step), stage.after
        if not following or not any(len(each.state_walls) for each in following):
            return np.empty((0, posts.shape[1] + 1))
        beyond, normals = np.zeros(landing.cost.shape), np.zeros(landing.next.shape)
        for mode, own in by_mode(after.modes):
            if len(walls := following[mode].state_walls):
                beyond[:, own], normals[:, own] = walls.tangents(landing.next[:, own])
        worst = np.arange(len(posts)), beyond.argmax(axis=1)
        held = stage.walls.highest(posts)[0] if len(stage.walls) else np.zeros(len(posts))
        crossed = beyond[worst] > np.maximum(held, 0) + NEAR / 2
        return _distinct(through(posts, beyond[worst], after.slopes(landing, 0.0, normals)[worst])[crossed])

    def arrays(self) -> dict[str, Array]:
        """All stages' planes, each kind in one array of rows padded with zeros, and how many each stage has."""
        width = 1 + max(max(len(stage.before.post), stage.before.states) for stage in self)
        found = {"counts": np.array([[len(getattr(stage, name)) for name in HELD] for stage in self])}
        for name in HELD:
            rows = (getattr(stage, name).rows for stage in self)
            found[name] = np.vstack([np.pad(each, ((0, 0), (0, width - each.shape[1]))) for each in rows])
        return found

    def restore(self, arrays: Any) -> None:
        counts = arrays["counts"]
        if counts.shape != (len([*self]), len(HELD)) or counts[:, ::2].min() < 1:
            raise ValueError("the cuts do not fit the problem")
        for name, own in zip(HELD, counts.T, strict=True):
            rows = arrays[name]
            if len(rows) != own.sum() or not np.isfinite(rows).all():
                raise ValueError(f"the {name} do not fit their counts")
            for stage, part in zip(self, np.split(rows, own.cumsum()[:-1]), strict=True):
                planes = getattr(stage, name)
                planes.add(part[:, : planes.rows.shape[1]])


def _distinct(rows: Array) -> Array:
    return (
        rows[list({row.astype(np.float32).tobytes(): k for k, row in enumerate(rows)}.values())]
        if len(rows) > 1
        else rows
    )


def _typical_cost(before: Before, after: After, last: Before, at_end: After) -> float:
    """The median of what moving one column over its range costs."""
    found = []
    for early, late in ((before, after), (last, at_end)):
        spans = (np.abs(early.post) * early.sizes).max(axis=1)
        ends = late.landing(np.vstack([np.zeros(len(spans)), np.diag(spans), -np.diag(spans)])).cost @ late.chances
        found += [np.abs(early.cost.slopes[0, 0]) * early.sizes, np.abs(ends - ends[0])]
    sizes = np.sort(np.concatenate(found))
    return float(sizes[sizes > 0][np.count_nonzero(sizes) // 2]) if sizes.any() else 1.0
