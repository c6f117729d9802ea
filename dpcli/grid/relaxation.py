"""A first guess for a large finite problem, from a coarse grid on which its wide integer states are continuous.

The guess only saves sweeps: the problem has one fixed point, which is reached from anywhere.
"""

import math
import time
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import replace

from dpcli.audit.solution import Solution
from dpcli.grid.devices import RANKS
from dpcli.grid.levels import first_grid
from dpcli.grid.representation import Grids
from dpcli.iterate.method import Context, Snapshot
from dpcli.iterate.refinement import Refinement
from dpcli.iterate.stopping import Stop
from dpcli.iterate.traits import LARGE, Recipe
from dpcli.model.diagnosis import NotANumber
from dpcli.model.properties import discount_bound
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import Points, Problem

COARSENING, FEWEST_CELLS = 8, 8


class _Unaudited(Refinement):
    def _reviewed(self, snapshot: Snapshot, stop: Stop) -> Snapshot:
        if not self._resolution.final and self._plan_finer(None):
            return snapshot
        self._answer = self._solution_of(self._iteration)
        return replace(snapshot, verdict=stop.outcome)


def _relaxed(problem: Problem) -> Problem | None:
    cells = {state: int(state.high - state.low) // COARSENING for state in problem.states if state.kind == "integer"}
    wide = {state: count for state, count in cells.items() if count >= FEWEST_CELLS and not state.wraps}
    states = tuple(replace(state, kind="continuous") if state in wide else state for state in problem.states)
    grid = {**problem.grid, **{state.name: Points(count + 1) for state, count in wide.items()}}
    options = replace(problem.options, tolerance=None, segment=1)
    return replace(problem, states=states, grid=grid, options=options) if wide else None


def relaxed_solution(model: Model, context: Context, recipe: Recipe) -> Solution | None:
    """None where the problem is small, or has no meaning between its whole numbers."""
    problem, options = model.problem, model.problem.options
    settles = model.preserves.one_fixed_point and (discount_bound(model) < 1 or problem.criterion == "average")
    is_guided = context.resume or options.initial_value is not None or options.method != "auto"
    if problem.dimensions or problem.horizon or is_guided or not settles or first_grid(model).size < LARGE:
        return None
    if not (relaxed := _relaxed(problem)):
        return None
    alone = copy_context()
    alone.run(RANKS.set, None)  # other ranks would read the problem as it is stated
    return alone.run(_solved, relaxed, Context(context.threads, "cpu"), recipe)


def _solved(problem: Problem, context: Context, recipe: Recipe) -> Solution | None:
    deadline = time.perf_counter() + (problem.options.max_seconds or math.inf) / 2
    with suppress(NotANumber, BadInput):
        refinement = _Unaudited(lambda each: Grids(each, context, recipe), Model(problem), context)
        with closing(refinement.snapshots()) as sweeps:
            last = next(each for each in sweeps if each.verdict or time.perf_counter() > deadline)
            return last.solution() if last.verdict == "converged" else None
    return None
