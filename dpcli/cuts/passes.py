"""Passes over all the steps, whose legs work side by side.

A leg's paths go on from where those of the leg before it ended in the last pass, and its first lessons are handed back
when all are done. With no horizon the last leg leads to the first, where a path begins again at a start as often as the
discount says. The legs, and what each is asked in what order, are the same for any number of processes.
"""

from functools import reduce

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.cuts.leg import Decided, Walk
from dpcli.cuts.policy_cost import PathCosts, Paths
from dpcli.cuts.team import Team
from dpcli.cuts.tree import Lesson, split_states
from dpcli.expr.operations import Array

PATHS, GUIDED_PATHS = 8, 16
"""Of a pass."""
FINER = 1e-3
"""The precision of a value that is shown, as a share of the passes' own."""
TRIALS, TRIED_STEPS = 16, 100
BATCH = 16
"""Of an audit's paths, the fewest that go through a leg together."""


class Passes:
    def __init__(self, team: Team, precision: float) -> None:
        self.team, self.precision, self._model = team, precision, team.tree.model
        self.starts = split_states(self._model.problem, watched_states(self._model))
        self._ends: dict[bool, list[Decided]] = {}
        """Where each leg's paths ended, by whether they were guided."""
        self.hand([])

    def at_starts(self) -> Array:
        """The bound at each start."""
        return self.team.ask("at_starts", [(0, FINER * self.precision)])[0]

    def hand(self, lessons: list[Lesson]) -> None:
        """To their stages."""
        legs = enumerate(self.team.legs)
        shares = [(k, [each for each in lessons if each.step in steps], self.precision) for k, steps in legs]
        self.cuts, self._walls, self.programs = np.sum(self.team.ask("take", shares), axis=0).tolist()

    def run(self, guided: bool = False) -> None:
        """One pass. The first takes the legs in turn."""
        team, count = self.team, GUIDED_PATHS if guided else PATHS
        walk = Walk(count if self._model.noises else min(len(self.starts.modes), count), self.precision, guided)
        if ends := self._ends.get(guided):
            entries = [None if self._model.problem.horizon else ends[-1], *ends[:-1]]
            found = team.ask("forward_and_back", [(k, walk, entry) for k, entry in enumerate(entries)])
            self._ends[guided] = [end for end, _ in found]
            self.hand([lesson for _, lessons in found for lesson in lessons])
        else:
            self._ends[guided] = self._in_turn(walk, 1)

    def _in_turn(self, walk: Walk, rounds: int) -> list[Decided]:
        """From the starts through all legs, so many times, and back."""
        order, ends, lessons = [*range(len(self.team.legs))] * rounds, list[Decided](), list[Lesson]()
        for k in order:
            ends += self.team.ask("forward", [(k, walk, ends[-1] if ends else None)])
        for k in reversed(order):
            (lessons,) = self.team.ask("backward", [(k, walk, lessons)])
        self.hand([])
        return ends

    def finds_walls(self, guided: bool, generator: np.random.Generator) -> bool:
        """A pass along paths that a mean would seldom draw: each takes the dearest outcome at every step, or the one
        that goes furthest in a direction of its own. Returns whether it met a state with no feasible action."""
        stages, size, walls = self.team.tree.stages, self.starts.rows.shape[1], self._walls
        axes = np.vstack([np.zeros(size), np.ones(size), np.eye(size), generator.standard_normal((TRIALS // 2, size))])
        directions = np.vstack([axes, -axes[1:]]) / stages[0][0].before.sizes[:size]
        directions = np.tile(directions, (min(len(self.starts.modes), TRIALS), 1))
        rounds = 1 if self._model.problem.horizon else max(-(-TRIED_STEPS // len(stages)), 2)
        self._in_turn(Walk(len(directions), self.precision, guided, directions), rounds)
        return self._walls > walls

    def costs(self, count: int, guided: bool, generator: np.random.Generator) -> PathCosts:
        """Of a policy, on `count` paths from each start. Batches of them follow one another through the legs."""
        legs, starts = self.team.legs, watched_states(self._model)
        self.team.ask(
            "expect", [((k - 1) % len(legs), each) for k, each in enumerate(self.team.ask_all("first_planes"))]
        )
        batches = 2 ** int(np.log2(np.clip(count // BATCH, 1, 4 * len(legs) - 3))) if count % BATCH == 0 else 1
        paths = [Paths(self._model, starts, count // batches, each) for each in generator.spawn(batches)]
        leg_of, begun = np.repeat(np.arange(len(legs)), [*map(len, legs)]), 1
        while going := [k for k, each in enumerate(paths[:begun]) if each.go_on()] or [*range(begun, batches)][:1]:
            asked = [(leg_of[paths[k].taken % len(leg_of)], paths[k], self.precision, guided) for k in going]
            for k, advanced in zip(going, self.team.ask("advance", asked), strict=True):
                paths[k] = advanced
            begun += 1
        return reduce(PathCosts.joined, (each.costs() for each in paths))
