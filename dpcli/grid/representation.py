"""The grids of a solve, from coarse ones to the stated grid or, where a state's resolution is left to dp, beyond."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dpcli.audit.solution import IteratedSolution, NodeTables
from dpcli.audit.visits import Sample
from dpcli.bellman.action_values import continuous_actions
from dpcli.bellman.noise_rules import rule_name
from dpcli.expr.operations import Array
from dpcli.grid.budget import HEADROOM, gpu_that_pays, may_refine, needs_disk, refuse_the_hopeless, seconds_on_one_core
from dpcli.grid.calibration import Calibration, calibrate
from dpcli.grid.devices import RANKS, Cpu, Gpu, GpuFault, NoGpu
from dpcli.grid.first_guess import first_guess, inherit, inherit_policy
from dpcli.grid.focus import refocused
from dpcli.grid.grid import Grid
from dpcli.grid.levels import first_grid, free_axes, grid_at, lowest_level
from dpcli.grid.operator import GridOperator, grid_traits
from dpcli.grid.regulators import regulator_row, with_regulators
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import settings_for
from dpcli.grid.sizes import bytes_a_node
from dpcli.grid.solution import GridSolution
from dpcli.grid.zoom import Zooming
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.local_search import may_search_locally
from dpcli.iterate.method import Context, Plan
from dpcli.iterate.representation import Representation, Resolution
from dpcli.iterate.traits import Recipe, patience
from dpcli.model.rigour import Rigour
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput

if TYPE_CHECKING:
    from dpcli.grid.mpi.layout import Layout

SLOW_CASE = 10
"""How many times the guessed sweeps a problem that mixes slowly may take."""
COARSEST = -40
"""A level at which every axis has as few nodes as it may."""


class Grids(Representation[GridOperator]):
    limit_rule = "refinement-budget"
    remedy = "state a finer grid or narrower ranges"

    def __init__(self, model: Model, context: Context, recipe: Recipe, first_seconds: float = math.inf) -> None:
        """The first grid is coarser than usual if it would take more than `first_seconds` of one core."""
        super().__init__(model, context, recipe)
        wanted, grid = context.device, first_grid(model)
        if context.resume:  # the device decides the schedule, and so what the tables mean
            if wanted not in ("auto", saved := context.resume.facts["resolution"]["device"]):
                raise BadInput(f"this checkpoint was made with --device {saved}, and goes on only with that")
            wanted = saved
        try:
            self._take(wanted, grid)
        except GpuFault as fault:
            if wanted == "gpu":
                remedy = "this checkpoint goes on only on a GPU" if context.resume else "use --device cpu"
                raise BadInput(f"{fault.strerror}; {remedy}") from None
            if not isinstance(fault, NoGpu):
                context.warnings.append(f"{fault.strerror}, so the CPU was used")
        self._storage(grid)
        self._lowest = 0 if context.warm_start and not model.problem.horizon else lowest_level(model)
        while (
            first_seconds < math.inf
            and grid_at(model, self._lowest - 1).size < (lowest := grid_at(model, self._lowest)).size
        ):
            if (
                seconds_on_one_core(self.scheme, lowest, recipe, calibrate(self.scheme, lowest).longest)
                <= first_seconds
            ):
                break
            self._lowest -= 1
        self.adapts, self.order = bool(free_axes(model)), 3 if self.scheme.settings.interpolation == "cubic" else 1
        self.is_stated = not self.adapts
        context.device = self.device.name

    def _take(self, wanted: str, grid: Grid) -> None:
        """Choose the device and the scheme. Under `auto`, a GpuFault leaves them as the CPU's."""
        model = self.model
        self.device = (Gpu if wanted == "gpu" else Cpu)(self.context.threads, RANKS.get())
        settings = settings_for(model, self.recipe, self.device.in_order)
        refuse_the_hopeless(model, settings, grid, self.device)
        self._equilibria, settings = with_regulators(model, settings)
        self.scheme = Scheme(model, settings, grid)
        device = gpu_that_pays(self.scheme, grid, self.recipe, self.device) if wanted == "auto" else self.device
        if isinstance(device, Gpu):
            from dpcli.grid.gpu_check import check_gpu

            scheme, coarsest = Scheme(model, replace(settings, in_place=False), grid), grid_at(model, COARSEST)
            needs_disk(scheme, grid, device, None)  # A grid that is too large is no fault of the GPU.
            check_gpu(device, scheme, coarsest, calibrate(scheme, coarsest))
            self.device, self.scheme = device, scheme

    def plan(self) -> Plan:
        grid = first_grid(self.model)
        calibration = calibrate(self.scheme, grid)
        seconds = seconds_on_one_core(self.scheme, grid, self.recipe, calibration.longest)
        seconds /= self.device.speed(self.scheme.settings.real)
        memory = int(HEADROOM * grid.size * bytes_a_node(self.scheme)[1])
        choices = {"method": self.recipe.method} | self._choices(0, calibration)
        may_spend = self.adapts or self.model.noises or continuous_actions(self.model)
        most = SLOW_CASE * (0.5 + seconds) + patience(self.model) * bool(may_spend)
        return Plan(grid.size, memory, 0.5 + seconds, choices, most)

    def heed(self, interrupt: threading.Event) -> None:
        self.device.stop = interrupt

    def first(self) -> GridOperator:
        return self._guessed(self._lowest)

    def finer(self, operator: GridOperator, iteration: Iteration) -> Callable[[], GridOperator] | None:
        level, legs = operator.level + 1, operator.calibration.longest
        if level > 0 and not may_refine(self.scheme, grid_at(self.model, level), iteration.tries, legs, self.device):
            return None
        return lambda: self._following(level, operator, iteration)

    def stated(self, operator: GridOperator, iteration: Iteration | None) -> GridOperator | None:
        if operator.level >= 0:
            return None
        return self._following(0, operator, iteration) if iteration else self._guessed(0)

    def refocused(self, solution: IteratedSolution, visits: Callable[[], Sample | None]) -> Rigour | None:
        return refocused(cast(GridSolution, solution), visits)

    def redrawn(self, seed: int) -> GridOperator | None:
        if rule_name(self.scheme.segment.expectation) != "monte-carlo":
            return None
        operator = self._guessed(max(lowest_level(self.model), -2))
        operator.draw(seed)
        return operator

    def resolution(self, operator: GridOperator) -> Resolution:
        level, size = operator.level, operator.size
        below, top = (grid_at(self.model, each).size for each in (level - 1, max(level, 0)))
        work = below * (level > self._lowest) / top, size / top
        salt = self.model.problem.options.seed * 1000 + level + 500
        return Resolution(operator.grid.shape, work, level >= 0, level >= 0, level < 2, operator.warm, salt)

    def ratio(self, coarse: Sequence[int], fine: Sequence[int]) -> float:
        return float(np.max(np.divide(fine, coarse)))

    def solution(self, operator: GridOperator, tables: NodeTables) -> GridSolution:
        return GridSolution(self.scheme, operator.grid, tables, operator.calibration, self.context.threads)

    def choices(self, operator: GridOperator, resolutions: int) -> dict[str, Any]:
        return self._choices(operator.level, operator.calibration)

    def _choices(self, level: int, calibration: Calibration) -> dict[str, Any]:
        counts = {axis.state.name: axis.count for axis in grid_at(self.model, level).axes}
        strides = calibration.strides.get("least", 1), calibration.strides.get("most", 1)
        chosen = {"grid": counts, "levels": level - self._lowest + 1} | self.scheme.describe(
            calibration.longest, strides
        )
        if grid_traits(self.scheme, grid_at(self.model, level)).staged:
            *stages, last = self.scheme.action_stages
            chosen["search"] = ", then ".join([*(each.describe() for each in stages), ", ".join(last.names)])
        return chosen

    def describe(self, operator: GridOperator) -> dict[str, Any]:
        return {"device": self.device.name, "level": operator.level, "warm": operator.warm}

    def rebuilt(self, facts: Mapping[str, Any], arrays: Mapping[str, Array]) -> GridOperator:
        return self._operator(facts["level"], facts["warm"])

    @property
    def _inherits_a_policy(self) -> bool:
        """From another run, whose continuous actions `first_guess` takes over."""
        return bool(self.context.warm_start and continuous_actions(self.model) and not self.model.problem.horizon)

    def _guessed(self, level: int) -> GridOperator:
        operator = self._operator(level, self._inherits_a_policy)
        first_guess(operator, self.context.warm_start)
        return operator

    def _following(self, level: int, coarse: GridOperator, iteration: Iteration) -> GridOperator:
        """After values that grew or drifted apart without bound, the coarser tables are no help. With a horizon only
        their policy can be, for a local search."""
        stop, horizon = iteration.stop, self.model.problem.horizon
        if horizon and not (stop and may_search_locally(self.model) and not coarse.margins_active):
            return self._guessed(level)
        if stop and (stop.outcome == "unbounded" or (stop.drifts and coarse.traits.average)):
            return self._guessed(level)
        coarse.collect()
        operator = self._operator(level, warm=True)
        if horizon:
            inherit_policy(operator, coarse.grid, coarse.policy, blends=True)
        else:
            inherit(operator, coarse.grid, coarse.values[iteration.layer], coarse.policy)
        return operator

    def _calibration(self, grid: Grid) -> Calibration:
        return calibrate(self.scheme, grid, [regulator_row(self.model, grid, each) for each in self._equilibria])

    def _storage(self, grid: Grid) -> tuple[bool, bool, "Layout | None"]:
        """Whether the tables are files, whether the other ranks' are, and who has what. Refuses what cannot fit."""
        scheme, device, scratch = self.scheme, self.device, self.context.scratch
        if not device.ranks:
            return *needs_disk(scheme, grid, device, scratch), None
        from dpcli.grid.mpi.layout import lay_out, reach_of

        # Another run's policy may hold actions that are out of bounds here, and lead anywhere.
        reach = math.inf if self._inherits_a_policy else reach_of(scheme, grid, calibrate(scheme, grid))
        layout = lay_out(scheme, grid, device.ranks.size, device.cores if device.in_order else 1, reach)
        return *needs_disk(scheme, grid, device, scratch, layout.share(layout.held), layout.share(layout.owned)), layout

    def _operator(self, level: int, warm: bool) -> GridOperator:
        grid = grid_at(self.model, level)
        on_disk, others_on_disk, layout = self._storage(grid)
        parts = self.scheme, grid, self._calibration(grid), self.device, self.context.scratch if on_disk else None
        if layout:
            from dpcli.grid.mpi.spread import Spread

            held = round(100 * layout.share(layout.held))
            self.context.choices |= {"ranks": len(layout.owned), "values a rank": f"{held}%"}
        operator = (
            Spread(*parts, layout, others_on_disk)
            if layout
            else (Zooming if self.scheme.zooms else GridOperator)(*parts)
        )
        operator.level, operator.warm = level, warm
        return operator
