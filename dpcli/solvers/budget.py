"""What a grid will take, known before anything is allocated."""

import shutil
from pathlib import Path

from dpcli.expr.graph import ordered
from dpcli.model.step import Model
from dpcli.solvers.choices import Recipe, continuous_actions, scanned_plans
from dpcli.solvers.solution import Context
from dpcli.spec.errors import BadInput
from dpcli.sweep.devices import Cpu
from dpcli.sweep.scheme import Scheme
from dpcli.sweep.tables import bytes_a_node
from dpcli.tables.grid import Grid

SURELY_FITS = 200_000_000
"""Bytes below which the machine is not even asked."""

HEADROOM = 1.25
"""The coarser grid and NumPy's temporaries, on top of the tables."""


def choose_device(model: Model, context: Context) -> Cpu:
    if context.device == "gpu":
        raise BadInput("no GPU")
    return Cpu(context.threads)


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def needs_disk(scheme: Scheme, grid: Grid, device: Cpu, scratch: Path | None) -> bool:
    """Whether a long horizon's tables must be files in `scratch`. Refuses a grid that cannot fit at all."""
    working, whole = (HEADROOM * grid.size * each for each in bytes_a_node(scheme))
    if whole < SURELY_FITS:
        return False
    free = device.free_bytes()
    if whole < free / 2 or (whole == working and whole < free):
        return False
    on_disk = scratch is not None and device.name == "cpu" and working < free
    if on_disk and scratch is not None:
        disk = shutil.disk_usage(
            next(folder for folder in (scratch, *scratch.absolute().parents) if folder.exists())
        ).free
        if 2 * whole < disk:  # the saved run is a second copy
            return True
    if whole < free:
        return False
    shrink = (free / whole) ** (1 / max(len(grid.continuous), 1))
    counts = ", ".join(f"{axis.state.name}: {max(int(axis.count * shrink), 2)}" for axis in grid.continuous)
    remedy = f"a grid of {{{counts}}} would fit" if counts else "narrow the ranges of the integer states"
    message = (
        f"this grid of {grid.size:,} nodes needs {size_text(whole)} of memory, and {size_text(free)} is free; {remedy}"
    )
    raise scheme.model.problem.refuse("grid" if scheme.model.problem.grid else "system.states", message)


def seconds_on_one_core(scheme: Scheme, grid: Grid, recipe: Recipe, legs: int) -> float:
    """Good to a factor of a few: the number of sweeps is a guess from the problems that have been timed."""
    model, settings, dimensions = scheme.model, scheme.settings, len(grid.continuous)
    reads = {"cubic": 2**dimensions * (1 + dimensions), "multilinear": 2**dimensions}.get(
        settings.interpolation, dimensions + 1
    )
    operations = len(ordered([*scheme.segment.motion.next, scheme.segment.motion.cost]))
    nanoseconds = (2 + 0.5 * reads + 0.05 * operations * legs) * (2 if settings.real == "double" else 1)
    search = scanned_plans(model, settings.pieces) + 12 * continuous_actions(model)
    if model.problem.horizon:
        evaluations = model.problem.horizon * search
    else:
        evaluations = (model.problem.period or 1) * (
            100 if recipe.random else 200 + 10 * search if recipe.evaluations else 200 * search
        )
    return 1e-9 * nanoseconds * evaluations * grid.size * scheme.segment.expectation.rows
