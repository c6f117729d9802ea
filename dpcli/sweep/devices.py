"""Where tables live and kernels run."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.threads import run_shared, run_tiles
from dpcli.jit.trace import Target


class Cpu:
    """The threads of one process."""

    name = "cpu"
    xp: Any = np
    kernel_class: Callable[..., Kernel] = Kernel
    in_order = True
    """Whether a tile's blocks run one after another, as a sweep in place needs."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads
        self.stop: threading.Event | None = None

    def target(self, real: str) -> Target:
        return cpu_target(real, registers=2)

    def host(self, array: Any) -> Array:
        return array

    def free_bytes(self) -> int:
        import psutil

        process = psutil.Process()
        free = psutil.virtual_memory().available
        if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
        return free

    def run(self, kernel: Kernel, count: int) -> None:
        run_shared(kernel, count, self.threads)

    def run_tiles(self, kernel: Kernel, tiles: list[list[int]]) -> None:
        run_tiles(kernel, tiles, self.threads, self.stop)
