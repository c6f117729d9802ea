"""Solving on a sequence of grids, each started from the last, for every grid method.

The sequence ends at the stated grid or, where a state's resolution is left to dp, at the first grid whose estimated
error at the starts is within `solver.accuracy`.
"""

import gc
import math
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.budget import (
    HEADROOM,
    gpu_that_pays,
    may_refine,
    needs_disk,
    refuse_the_hopeless,
    seconds_on_one_core,
)
from dpcli.grid.calibration import tuning_for, with_regulators
from dpcli.grid.devices import RANKS, Cpu, Gpu
from dpcli.grid.first_guess import first_guess, inherit
from dpcli.grid.grid import Grid
from dpcli.grid.operator import Tables
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import (
    LARGE,
    SHORT_EVALUATIONS,
    Recipe,
    first_grid,
    free_axes,
    grid_at,
    lowest_level,
    settings_for,
)
from dpcli.grid.sizes import bytes_a_node
from dpcli.grid.solution import GridSolution
from dpcli.iterate.backward import Backward
from dpcli.iterate.error_estimate import (
    arrives_anyway,
    best_trial,
    estimate_errors,
    is_accurate,
    tune_policy,
    watched_states,
)
from dpcli.iterate.fixed_point import Stationary
from dpcli.iterate.schedule import Pace
from dpcli.iterate.solution import Checkpoint, Context, Plan, Snapshot
from dpcli.iterate.tolerance import standard_for
from dpcli.jit.threads import deferred_interrupt
from dpcli.model.diagnosis import NotANumber
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput

if TYPE_CHECKING:
    from dpcli.grid.mpi.layout import Layout

REDRAWS, STUDENT_95 = 5, 2.776
"""The sampling error is the half-width of a 95% interval, from solves on this many sets of draws."""

Iteration = Stationary | Backward


class Levels:
    def __init__(self, model: Model, context: Context, recipe: Recipe) -> None:
        self.model, self.context, self.recipe = model, context, recipe
        wanted, grid = context.device, first_grid(model)
        if context.resume:  # the device decides the schedule, and so what the tables mean
            if wanted not in ("auto", saved := context.resume.facts["device"]):
                raise BadInput(f"this checkpoint was made with --device {saved}, and goes on only with that")
            wanted = saved
        self.device = (Gpu if wanted == "gpu" else Cpu)(context.threads, RANKS.get())
        settings = settings_for(model, recipe, self.device.in_order)
        refuse_the_hopeless(model, settings, grid, self.device)
        self.rest, settings = with_regulators(model, settings)
        self.scheme = Scheme(model, settings, grid)
        if wanted == "auto" and (gpu := gpu_that_pays(self.scheme, grid, recipe, self.device)):
            self.device, self.scheme = gpu, Scheme(model, replace(settings, in_place=False), grid)
        self._storage(grid)
        self.lowest = 0 if context.warm_start and not model.problem.horizon else lowest_level(model)
        self.level = self.lowest
        self.starts: list[Array] = []
        """The values at the starts on each grid that is done."""
        self.sizes: list[tuple[int, ...]] = []
        self.iteration: Iteration
        self._solution: GridSolution | None = None
        self._concluding: tuple[float, int] | None = None
        """From a grid's last sweep until another grid is decided on: its residual, and how many came before it."""

    def plan(self) -> Plan:
        grid = first_grid(self.model)
        tuning = tuning_for(self.scheme, grid, [])
        seconds = seconds_on_one_core(self.scheme, grid, self.recipe, tuning["longest"]) / self.device.cores
        memory = int(HEADROOM * grid.size * bytes_a_node(self.scheme)[1])
        return Plan(grid.size, memory, 0.5 + seconds, self._choices(0, tuning))

    def _choices(self, level: int, tuning: dict[str, Any]) -> dict[str, Any]:
        counts = {axis.state.name: axis.count for axis in grid_at(self.model, level).axes}
        return {"method": self.recipe.method, "grid": counts, "levels": level - self.lowest + 1} | self.scheme.describe(
            tuning
        )

    def snapshots(self) -> Generator[Snapshot, None, None]:
        self.context.choices["method"], self.context.device = self.recipe.method, self.device.name
        with deferred_interrupt() as self.device.stop:
            if self.context.resume:
                self._restore(self.context.resume)
                if self._concluding:
                    yield self._snapshot(self._concluding[0])
            else:
                self.iteration = self._opened(self.level, None)
            while True:
                self._solution = None
                if self.iteration.ending:
                    # Until the finer grid is ready, Ctrl-C checkpoints the coarser one.
                    self.iteration, self.level = self._opened(self.level + 1, self.iteration), self.level + 1
                    if self.iteration.tables.grid.size >= 10 * LARGE:
                        gc.collect()  # the coarser solution's readers refer to one another, and to its tables
                try:
                    residual = self.iteration.sweep().residual
                except NotANumber:
                    if self.level >= 0:
                        raise
                    self.iteration = self._opened(0, None)  # the stated grid may never meet that state
                    self.level = self.lowest = 0
                    continue
                if isinstance(self.iteration, Stationary) and self.iteration.referee.wants_trial:
                    trial = self._solution_of(self.iteration)
                    self.iteration.referee.note_trial(
                        best_trial(trial)[0], float(trial.values(watched_states(trial.model)).sum())
                    )
                yield self._snapshot(residual)

    def _opened(
        self, level: int, coarser: Iteration | None, final: bool = False, recipe: Recipe | None = None
    ) -> Iteration:
        """With `coarser`, its values and policy are the first guess."""
        model, grid, context = self.model, grid_at(self.model, level), self.context
        legacy = coarser.legacy() if coarser else None
        tables = self._tables(grid)
        if legacy:
            inherit(tables, *legacy)
        else:
            first_guess(tables, context.warm_start)
        if model.problem.horizon:
            return Backward(tables)
        warm = legacy is not None or context.warm_start is not None
        recipe, final = recipe or self.recipe, final or level >= 0
        standard = standard_for(self.scheme, grid, recipe, final, self._blur(grid, level >= 0))
        pace, salt = Pace(self.scheme, grid, recipe, standard, final, warm), model.problem.options.seed * 1000 + level
        return Stationary(tables, pace, salt + 500, coarser if isinstance(coarser, Stationary) else None)

    def _storage(self, grid: Grid) -> tuple[bool, bool, "Layout | None"]:
        """Whether the tables are files, whether the other ranks' are, and who has what. Refuses what cannot fit."""
        scheme, device, scratch = self.scheme, self.device, self.context.scratch
        if not device.ranks:
            return *needs_disk(scheme, grid, device, scratch), None
        from dpcli.grid.mpi.layout import lay_out, reach_of

        # Another run's policy may hold actions that are out of bounds here, and lead anywhere.
        reach = math.inf if self.context.warm_start else reach_of(scheme, grid, tuning_for(scheme, grid, self.rest))
        layout = lay_out(scheme, grid, device.ranks.size, device.cores if device.in_order else 1, reach)
        return *needs_disk(scheme, grid, device, scratch, layout.share(layout.held), layout.share(layout.owned)), layout

    def _tables(self, grid: Grid) -> Tables:
        on_disk, others_on_disk, layout = self._storage(grid)
        tuning, scratch = tuning_for(self.scheme, grid, self.rest), self.context.scratch if on_disk else None
        if not layout:
            return Tables(self.scheme, grid, tuning, self.device, scratch)
        from dpcli.grid.mpi.spread import Spread

        held = round(100 * layout.share(layout.held))
        self.context.choices |= {"ranks": len(layout.owned), "values a rank": f"{held}%"}
        return Spread(self.scheme, grid, tuning, self.device, scratch, layout, others_on_disk)

    def _blur(self, grid: Grid, final: bool) -> float:
        """The last change from grid to grid or, before there is one, a guess from the resolution."""
        if len(self.starts) < 2 or not np.isfinite(self.starts[-2:]).all():
            return 100 / math.prod(axis.cells for axis in grid.continuous) ** (2 / max(len(grid.continuous), 1))
        changes = np.abs(np.diff(self.starts[-3 if final else -2 :], axis=0))  # two grids can agree by luck
        return float((np.fmax.reduce(changes) / (np.abs(self.starts[-1]) + 1e-300)).min())

    def _snapshot(self, residual: float) -> Snapshot:
        self._concluding = (residual, len(self.starts)) if self.iteration.ending else None
        snapshot = self._judged(residual)
        self._concluding = self._concluding if snapshot.verdict else None
        return snapshot

    def _judged(self, residual: float) -> Snapshot:
        iteration, grid = self.iteration, self.iteration.tables.grid
        below, top = (grid_at(self.model, level).size for level in (self.level - 1, max(self.level, 0)))
        below *= self.level > self.lowest
        done = (below + iteration.share_done * (grid.size - below)) / top
        snapshot = Snapshot(
            grid.size, residual, self.solution, done, None, iteration.error, checkpoint=self._checkpoint
        )
        if not iteration.ending:
            return snapshot
        if iteration.ending == "unbounded":
            return replace(snapshot, verdict=self._unbounded_verdict()) if self.level >= 0 else snapshot
        solution = self._solution = self._solution_of(iteration)
        self.starts.append(solution.values(watched_states(solution.model)).copy())
        self.sizes.append(grid.shape)
        if self.level < 0:
            return snapshot
        tune_policy(solution)
        errors = estimate_errors(solution, self.starts, self.sizes, iteration.error_left)
        if errors is not None and free_axes(self.model) and self._should_refine(solution, errors):
            return snapshot
        sampling = self._sampling_error()
        errors = errors if sampling is None else sampling if errors is None else errors + sampling
        verdict = iteration.verdict(self.context.warnings)
        return replace(snapshot, done=1.0, verdict=verdict, discretisation_error=errors, sampling_error=sampling)

    def _unbounded_verdict(self) -> Literal["unbounded", "limit"] | None:
        """A start that shares a cell with a node which never arrives drifts with it, until the grid is finer."""
        if not (self.iteration.tables.grid.continuous and arrives_anyway(self._solution_of(self.iteration))):
            return "unbounded"
        if free_axes(self.model) and self._may_refine():
            return None
        self.context.warnings.append("the values grow without bound although the starts arrive; state a finer grid")
        return "limit"

    def _may_refine(self) -> bool:
        iteration, finer = self.iteration, grid_at(self.model, self.level + 1)
        return may_refine(self.scheme, finer, iteration.tries, iteration.tables.tuning["longest"], self.device)

    def _should_refine(self, solution: GridSolution, errors: Array) -> bool:
        if is_accurate(solution, self.starts[-1], errors, self.level):
            return False
        if self._may_refine():
            return True
        self.context.warnings.append(
            "solver.accuracy is not met, and a finer grid would take more than dp spends unasked; state a finer grid, "
            "narrower ranges or another accuracy"
        )
        return False

    def _sampling_error(self) -> Array | None:
        """It hardly depends on the grid, so it is measured on a coarse one."""
        if self.scheme.settings.expectation != "monte-carlo" or not self.scheme.segment.expectation.arguments(0):
            return None
        values = []
        for redraw in range(REDRAWS):
            iteration = self._opened(max(lowest_level(self.model), -2), None, final=True, recipe=SHORT_EVALUATIONS)
            iteration.tables.draw(self.model.problem.options.seed + redraw)
            while not iteration.ending:
                iteration.sweep()
            solution = self._solution_of(iteration)
            values.append(solution.values(watched_states(solution.model)).copy())
        with np.errstate(invalid="ignore"):
            return STUDENT_95 * np.std(values, axis=0, ddof=1)

    def _solution_of(self, iteration: Iteration) -> GridSolution:
        return GridSolution(self.scheme, iteration.stored(), dict(iteration.tables.tuning), self.context.threads)

    def solution(self) -> GridSolution:
        """On the stated grid, even if a limit cut the solve short on a coarser one."""
        if self.level < 0:
            solution = self._solution_of(self._opened(0, self.iteration, final=True))
        else:
            solution = self._solution or self._solution_of(self.iteration)
        if solution is not self._solution and self.iteration.ending != "unbounded":
            tune_policy(solution)
        self.context.choices |= self._choices(max(self.level, 0), solution.tuning)
        return solution

    def _checkpoint(self) -> Checkpoint:
        saved, done = self.iteration.checkpoint(), self._concluding[1] if self._concluding else None
        facts = {
            "device": self.device.name,
            "level": self.level,
            "lowest": self.lowest,
            "concluding": self._concluding,
            "sizes": self.sizes[:done],
            "starts": [each.tolist() for each in self.starts[:done]],
        }
        return Checkpoint(facts | saved.facts, {name: self.device.host(array) for name, array in saved.arrays.items()})

    def _restore(self, checkpoint: Checkpoint) -> None:
        facts = checkpoint.facts
        self.level, self.lowest, self.starts = facts["level"], facts["lowest"], list(map(np.array, facts["starts"]))
        self.iteration = self._opened(self.level, None)
        self.sizes, self._concluding = list(facts["sizes"]), facts["concluding"]
        self.iteration.restore(checkpoint)
        checkpoint.arrays.clear()
