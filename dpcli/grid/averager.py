"""Turning a table over the states into one over the post-decision states, stage by stage."""

from functools import cache, partial
from typing import Any

from dpcli.bellman.arguments import Ahead
from dpcli.grid.devices import Cpu
from dpcli.grid.grid import Grid
from dpcli.grid.post_decision import grids_after
from dpcli.grid.scheme import Scheme
from dpcli.grid.stage_kernel import StageKernel
from dpcli.grid.stage_matrix import StageMatrix


class Averager:
    """If it `reuses` its arrays, a table is good only until the next is asked for."""

    def __init__(self, scheme: Scheme, grid: Grid, device: Cpu, reuses: bool = False) -> None:
        grids, cubic = grids_after(scheme.post_decision, grid), scheme.settings.interpolation == "cubic"
        self.grid, self._scheme = grids[-1], scheme

        def blank(place: int, _name: str, dtype: Any) -> Any:
            return device.xp.empty(grids[place + 1].size, dtype)

        self._blank = cache(blank) if reuses else blank
        self._stages = [
            StageMatrix(stage, grids[k], grids[k + 1], cubic, device)
            if stage.is_matrix
            else StageKernel(scheme, k, grids[k], grids[k + 1], device)
            for k, stage in enumerate(scheme.post_decision)
        ]

    def ahead(self, values: Any, margins: Any, step: int, sign: int = 1) -> Ahead:
        """What a backup at `step` reads. With no post-decision state, that is these tables."""
        last = self._scheme.stages_can_fail and step + 1 == self._scheme.model.problem.horizon
        ahead = Ahead(values=values, margins=None if last else margins)  # a backup tests the horizon exactly
        for place, stage in enumerate(self._stages):
            ahead = stage(ahead, step, sign, partial(self._blank, place, dtype=values.dtype))
        return ahead
