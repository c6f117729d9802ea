"""The operator of a representation whose nodes are a list of states."""

from typing import Any

import numpy as np

from dpcli.bellman.arguments import Ahead, Batch, Effort, Legs, Plans, Sweep, Written, timing
from dpcli.bellman.faults import Faults
from dpcli.expr.graph import Node, evaluate
from dpcli.expr.operations import Array
from dpcli.iterate.operator import Change, Move, Operator
from dpcli.iterate.traits import Traits
from dpcli.jit.kernel import Kernel
from dpcli.jit.threads import run_shared
from dpcli.model.circles import periods, shortest
from dpcli.model.numpy_step import named


class ScatteredOperator(Operator):
    """`kernel` was compiled around `back_up`, and has the arguments that describe the representation."""

    def __init__(self, traits: Traits, states: Array, kernel: Kernel, legs: Legs, threads: int | None) -> None:
        super().__init__(traits)
        self.states, self.threads, self._legs = np.ascontiguousarray(states), threads, legs
        self._kernel, self._faults = kernel.bind(Batch(count=self.size, states=self.states)), Faults(self.model, kernel)

    def written(self, move: Move) -> Written:
        return Written(
            before=self.values[move.compare],
            after=self.values[move.write],
            margin_before=self.margins[move.compare],
            margin_after=self.margins[move.write],
        )

    def improve(self, move: Move, effort: Effort, sweep: Sweep) -> Change:
        ahead = Ahead(values=self.values[move.read], margins=self.margins[move.read] if self.margins_active else None)
        self._kernel.bind(ahead, Plans(policy=self.policy[move.step]), self.written(move), effort, sweep)
        run_shared(
            self._kernel.bind(*timing(self.model.problem, move.step, move.read, self._legs)), self.size, self.threads
        )
        self._faults.check()
        return self.finish_backup(move, sweep, self._kernel.take_totals())

    def nearest(self, states: Array) -> Array:
        problem = self.model.problem
        circles, spans = periods(problem)[:, None], np.ptp(problem.ranges, axis=0)[:, None] + 1e-300
        gaps = (((shortest(self.states - x[:, None], circles) / spans) ** 2).sum(axis=0) for x in states.T)
        return np.array([each.argmin() for each in gaps], np.intp)

    def states_of(self, nodes: Array) -> Array:
        return self.states[:, nodes]

    def fill(self, table: Any, graph: Node, step: int = 0) -> None:
        table[:] = evaluate([graph], named(self.model, self.states, None, step))[0]
