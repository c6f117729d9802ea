"""The legs of a tree, dealt out in turn to this process and its helpers: the other MPI ranks, or local processes.

Only HiGHS runs outside the interpreter's lock, so threads would wait for each other.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from dpcli.cuts.leg import Leg
from dpcli.cuts.processes import Processes
from dpcli.cuts.stages import Stages
from dpcli.cuts.tree import Tree
from dpcli.expr.operations import Array
from dpcli.grid.devices import RANKS
from dpcli.grid.mpi.orders import Helpers, files_of, problem_in, together
from dpcli.jit.threads import available_threads
from dpcli.model.diagnosis import NotANumber
from dpcli.model.rigour import Rigour
from dpcli.model.step import Model

LEG_STEPS, MOST_LEGS = 6, 16

Question = tuple[Any, ...]
"""A leg's number, and the arguments for it."""

_OWN: dict[int, Leg] = {}
"""In a helper."""


class Team:
    """`tree` is up to date only until the legs are shared; `gathered` always is."""

    def __init__(self, tree: Tree, seed: list[int]) -> None:
        steps = len(tree.stages)
        count = min(max(steps // LEG_STEPS, 1), MOST_LEGS)
        self.tree, self.legs = tree, [range(*ends) for ends in pairwise(steps * k // count for k in range(count + 1))]
        self._own, self._seed = {k: Leg(tree, steps, seed) for k, steps in enumerate(self.legs)}, seed
        self._helpers: Helpers | None = None
        self.ranks = 0
        """How many MPI ranks have legs."""

    def share(self, threads: int | None) -> None:
        """Before any leg has worked, since a program's basis does not travel."""
        if (size := min(len(self.legs), ranks.size if (ranks := RANKS.get()) else threads or available_threads())) > 1:
            self._helpers, model = ranks or Processes(size), self.tree.model
            self.ranks = size if ranks else 0
            stated = files_of(model.problem), model.rigour, self.tree.samples
            together(self._helpers, lambda: None, "do", _join, (*stated, self.tree.arrays(), self.legs, self._seed))
            self._own = {k: leg for k, leg in self._own.items() if k % self._helpers.size == 0}

    def ask(self, name: str, questions: Sequence[Question]) -> list[Any]:
        """Call a method of some legs. Each leg takes its questions in their order."""
        if all(k in self._own for k, *_ in questions):
            found = [_answers(self._own, name, questions)]
        else:
            assert self._helpers
            found = together(
                self._helpers, lambda: _answers(self._own, name, questions), "do", _help, (name, questions)
            )
        answers = sorted((pair for each in found for pair in each), key=lambda pair: pair[0])
        for _, answer in answers:
            if isinstance(answer, NotANumber):
                raise answer
        return [answer for _, answer in answers]

    def ask_all(self, name: str) -> list[Any]:
        return self.ask(name, [(k,) for k in range(len(self.legs))])

    def gathered(self) -> Tree:
        held = self.ask_all("held")
        return self.tree.holding([kinds for leg in held for kinds in leg])

    def disband(self) -> None:
        """Take all legs back."""
        if helpers := self._helpers:
            try:
                self.tree = self.gathered()
                together(helpers, lambda: None, "do", _leave, ())
            finally:
                self._own = {k: Leg(self.tree, steps, self._seed) for k, steps in enumerate(self.legs)}
                self._helpers = None
                if isinstance(helpers, Processes):
                    helpers.close()


def _answers(own: dict[int, Leg], name: str, questions: Sequence[Question]) -> list[tuple[int, Any]]:
    """Each with its question's place."""
    found: list[tuple[int, Any]] = []
    for place, (k, *arguments) in enumerate(questions):
        try:
            found += [(place, getattr(own[k], name)(*arguments))] if k in own else []
        except NotANumber as failure:
            found.append((place, failure))
    return found


def _join(
    rank: int,
    size: int,
    files: dict[str, bytes],
    rigour: Rigour,
    samples: int,
    arrays: dict[str, Array],
    legs: list[range],
    seed: list[int],
) -> None:
    tree = Tree(Stages(Model(problem_in(files), rigour), samples)).restored(arrays)
    _OWN.update({k: Leg(tree, legs[k], seed) for k in range(rank, len(legs), size)})


def _help(rank: int, size: int, name: str, questions: Sequence[Question]) -> list[tuple[int, Any]]:
    return _answers(_OWN, name, questions)


def _leave(rank: int, size: int) -> None:
    _OWN.clear()
