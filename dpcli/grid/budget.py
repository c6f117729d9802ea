"""What a grid will take, known before anything is allocated."""

import math
import shutil
from pathlib import Path
from typing import NoReturn

from dpcli.bellman.arguments import Effort
from dpcli.expr.graph import ordered
from dpcli.grid.devices import SURELY_FITS, Cpu, Gpu
from dpcli.grid.grid import Grid
from dpcli.grid.levels import MOST_REFINED, free_axes
from dpcli.grid.operator import grid_traits
from dpcli.grid.post_decision import MOST_ENTRIES
from dpcli.grid.scheme import Scheme, Settings
from dpcli.grid.sizes import bytes_a_node, node_bytes
from dpcli.iterate.traits import Recipe, patience
from dpcli.model.step import Model

HEADROOM = 1.25
"""The coarser grid and NumPy's temporaries, on top of the tables."""

COPIES_ON_DISK = 3
"""Tables that are files, a checkpoint, and its successor or the saved run."""

GPU_NODES, GPU_SECONDS = 200_000, 3.0
"""Fewer nodes do not fill a GPU, and a shorter solve is over before CuPy has started."""

MOST_ALONG_AN_AXIS = (300_000, 1100, 400)
"""With one, two or more continuous states."""


REFINEMENT = 16
"""About how much larger than the first a grid of three or more free axes ends up."""


def gpu_that_pays(scheme: Scheme, grid: Grid, recipe: Recipe, cpu: Cpu) -> Gpu | None:
    """Raises GpuFault if one would pay and cannot be had."""
    growth = REFINEMENT if len(free_axes(scheme.model)) >= 3 else 1
    if grid.size * growth < GPU_NODES or scheme.model.problem.options.schedule in ("in-place", "adaptive"):
        return None
    real, seconds = scheme.settings.real, seconds_on_one_core(scheme, grid, recipe, max(scheme.settings.longest, 4))
    if growth * seconds < GPU_SECONDS * cpu.speed(real):
        return None
    gpu = Gpu(cpu.threads, cpu.ranks)
    fits = HEADROOM * grid.size * bytes_a_node(scheme)[1] < gpu.free_bytes()
    return gpu if fits and gpu.speed(real) > cpu.speed(real) else None


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def refuse_the_hopeless(model: Model, settings: Settings, grid: Grid, device: Cpu) -> None:
    """Before a scheme is made, which already lists the nodes of each axis."""
    least = grid.size * node_bytes(model, settings, False)[0] / (device.ranks.size if device.ranks else 1)
    if least > SURELY_FITS and least > (free := device.free_bytes()):
        _refuse(model, grid, HEADROOM * grid.size * node_bytes(model, settings, bool(model.noises))[1], free, device)


def needs_disk(
    scheme: Scheme, grid: Grid, device: Cpu, scratch: Path | None, held: float = 1.0, owned: float = 1.0
) -> tuple[bool, bool]:
    """Whether the whole tables, and whether a rank's part of them, must be files in `scratch`. A rank has the shares
    `held` of the values and `owned` of the policy. Refuses a grid that cannot fit at all."""
    nodes, on_cpu = HEADROOM * grid.size, device.name == "cpu"
    one_step, whole = (nodes * each for each in bytes_a_node(scheme))
    if whole < SURELY_FITS:
        return False, False
    working, part = (nodes * each for each in bytes_a_node(scheme, held, owned)) if on_cpu else (one_step, whole)
    free = device.free_bytes()
    if whole < free / 2 or (whole == one_step and whole < free):
        return False, False
    if scratch is not None and on_cpu and working < free:
        existing = next(folder for folder in (scratch, *scratch.absolute().parents) if folder.exists())
        if COPIES_ON_DISK * whole < shutil.disk_usage(existing).free:
            return True, part > free
    if whole < free:
        return False, False
    _refuse(scheme.model, grid, whole, free, device)


def _refuse(model: Model, grid: Grid, needed: float, free: int, device: Cpu) -> NoReturn:
    room = 0.97 * grid.size * free / needed
    continuous = math.prod(axis.count for axis in grid.continuous)
    # Integer ranges belong to the problem, so they shrink only if coarser continuous axes are not enough.
    enough = grid.size / continuous * 8 ** len(grid.continuous) <= room
    axes = sorted(grid.continuous if enough else grid.axes, key=lambda axis: axis.count)
    counts, size = {}, float(grid.size)
    for position, axis in enumerate(axes):
        shrunk = min(max(int(axis.count * (room / size) ** (1 / (len(axes) - position))), 2), axis.count)
        counts[axis.state.name], size = shrunk, size * shrunk / axis.count
    listed = ", ".join(f"{name}: {counts[name]}" for name in model.problem.state_names if name in counts)
    remedy = f"a grid of {{{listed}}} would fit" if enough else f"states with {{{listed}}} values would fit"
    if size > room:
        remedy = f"at most {int(room):,} nodes would fit"
    memory = "memory" if device.name == "cpu" else "memory on both the GPU and the host"
    message = f"this grid of {grid.size:,} nodes needs {size_text(needed)} of {memory}, and {size_text(free)} is free"
    raise model.problem.refuse("grid" if model.problem.grid and enough else "system.states", f"{message}; {remedy}")


def seconds_a_try(scheme: Scheme, grid: Grid, legs: int) -> float:
    """On one core, for one plan at every node. It is a formula, so that nothing decided by it depends on the load."""
    settings, dimensions, motion = scheme.settings, len(grid.continuous), scheme.segment.motion
    reads = {"cubic": 2**dimensions * (1 + dimensions), "multilinear": 2**dimensions}.get(
        settings.interpolation, dimensions + 1
    )
    operations = len(ordered([*motion.next, motion.cost]))
    nanoseconds = (2 + 0.5 * reads + 0.05 * operations * legs) * (2 if settings.real == "double" else 1)
    return 1e-9 * nanoseconds * grid.size * scheme.segment.reads


def seconds_on_one_core(scheme: Scheme, grid: Grid, recipe: Recipe, legs: int) -> float:
    """Good to a factor of a few: the number of sweeps is a guess from the problems that have been timed."""
    problem, search = scheme.model.problem, grid_traits(scheme, grid).plans_tried(Effort(scan=1, polish=4))
    tries = 100 if recipe.random else 200 + 10 * search if recipe.evaluations else 200 * search
    tries = problem.horizon * search if problem.horizon else (problem.period or 1) * tries
    return tries * seconds_a_try(scheme, grid, legs)


def may_refine(scheme: Scheme, finer: Grid, tries: float, legs: int, device: Cpu) -> bool:
    """Whether dp may take on `finer` unasked, if it takes as many `tries` at each node as the last grid did."""
    memory = finer.size * bytes_a_node(scheme)[1]
    speed = max(device.speed(scheme.settings.real) / 8, 1) if device.name == "gpu" else 1
    seconds = tries * seconds_a_try(scheme, finer, legs) / speed
    return (
        finer.size <= MOST_REFINED
        and max(finer.shape) <= MOST_ALONG_AN_AXIS[min(len(finer.continuous), 3) - 1]
        and all(
            max(each.after(finer, finer).shape[k] for k in each.positions) * each.outcome_count <= MOST_ENTRIES / 4
            for each in scheme.post_decision
            if each.is_matrix
        )
        and seconds <= patience(scheme.model)
        and (memory < SURELY_FITS or memory < device.free_bytes() / 2)
    )
