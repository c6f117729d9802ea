"""A GPU is taken only once it has run a small kernel, and has backed up some of the problem's nodes as the CPU does."""

import numpy as np

from dpcli.bellman.arguments import Effort, Sweep
from dpcli.bellman.points import Out
from dpcli.expr.operations import Array
from dpcli.grid.calibration import Calibration
from dpcli.grid.devices import Cpu, Gpu, GpuFault, as_gpu_fault
from dpcli.grid.first_guess import first_guess
from dpcli.grid.grid import Grid
from dpcli.grid.operator import GridOperator
from dpcli.grid.scheme import Scheme
from dpcli.iterate.operator import Move, slabs
from dpcli.jit.memory import Block, total
from dpcli.jit.trace import F64

ITEMS = 1000
RUNS, NODES_A_RUN = 8, 64
TOLERANCE, AGREEING = 1e-3, 0.95
"""The two round differently, which can put a node on the other side of a jump."""


def run_small_kernel(gpu: Gpu) -> None:
    def body(block: Block) -> None:
        total("most", "max", x := Out.rows.load(block))
        total("sum", "sum", x)

    numbers = np.arange(ITEMS, dtype=float)
    with as_gpu_fault():
        kernel = gpu.kernel_class(body, [Out], gpu.target(F64)).bind(Out(rows=numbers))
        gpu.run(kernel, ITEMS)
        if kernel.take_totals() != {"most": numbers.max(), "sum": numbers.sum()}:
            raise GpuFault("the GPU gets a small sum wrong")


def check_gpu(gpu: Gpu, scheme: Scheme, grid: Grid, calibration: Calibration) -> None:
    """Raises GpuFault unless the GPU of every rank works."""
    run_small_kernel(gpu)
    if gpu.ranks:
        gpu.ranks.order("try the gpu")
        for rank, fault in enumerate(gpu.ranks.answers(), 1):
            if fault:
                raise GpuFault(f"on rank {rank}, {fault}")
    here = _some_backups(Cpu(gpu.threads), scheme, grid, calibration)
    with as_gpu_fault():
        there = _some_backups(gpu, scheme, grid, calibration)
    agree = np.isclose(there, here, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)
    if agree.mean() < AGREEING:
        raise GpuFault(f"the GPU differs from the CPU in {np.sum(~agree)} of {agree.size} backups")


def _some_backups(device: Cpu, scheme: Scheme, grid: Grid, calibration: Calibration) -> Array:
    """Of values that rise from 0 to 1 over the nodes."""
    operator = GridOperator(scheme, grid, calibration, device)
    first_guess(operator, None)
    for part in slabs([(0, grid.size)]):
        operator.values[1, part] = device.xp.asarray(np.arange(part.start, part.stop, dtype=operator.real) / grid.size)
    firsts = sorted({grid.size * run // (RUNS * NODES_A_RUN) * NODES_A_RUN for run in range(RUNS)})
    tiles = [[first, min(first + NODES_A_RUN, grid.size)] for first in firsts]
    nodes = np.concatenate([np.arange(*tile) for tile in tiles])
    move = Move(step=0, read=1, write=0, compare=1)
    if operator.sweep_tiles(tiles, move, Effort(scan=1), Sweep(), margins=False).unfinished:
        raise KeyboardInterrupt
    return operator.read(("values", 0), nodes)
