"""Where tables live and kernels run."""

from __future__ import annotations

import math
import mmap
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.operator import Span
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.threads import available_threads, run_shared, run_tiles
from dpcli.jit.trace import Target
from dpcli.spec.errors import BadInput

if TYPE_CHECKING:
    from dpcli.grid.mpi.ranks import Ranks

RANKS: ContextVar[Ranks | None] = ContextVar("ranks", default=None)
"""Set on rank 0 of an MPI job."""

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
MAP_NORESERVE = 0x4000
SURELY_FITS = 200_000_000
"""Bytes below which the machine is not even asked."""


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sorted, with those that touch joined."""
    joined: list[Span] = []
    for begin, end in sorted(spans):
        if joined and begin <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif begin < end:
            joined.append((begin, end))
    return joined


class Cpu:
    """The threads of one process."""

    name = "cpu"
    xp: Any = np
    kernel_class: Callable[..., Kernel] = Kernel
    in_order = True
    """Whether a tile's blocks run one after another, as a sweep in place needs."""

    def __init__(self, threads: int | None = None, ranks: Ranks | None = None) -> None:
        self.threads, self.ranks = threads, ranks
        self._threads = threads or (ranks.threads if ranks else None)
        self.stop: threading.Event | None = None

    @property
    def cores(self) -> int:
        """How many cores' worth of work it does."""
        return self._threads or available_threads()

    def target(self, real: str) -> Target:
        return cpu_target(real, registers=2)

    def host(self, array: Any) -> Array:
        return array

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not (self.ranks and size > 1 << 30 and sys.platform == "linux"):
            return self.xp.zeros(shape, dtype)
        # A rank touches only its part, but Linux refuses to promise more than the machine has unless told so.
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE), dtype).reshape(shape)

    def free_bytes(self) -> int:
        import psutil

        process = psutil.Process()
        free = min([psutil.virtual_memory().available, *_room_in_cgroups()])
        free //= self.ranks.on_machine if self.ranks else 1
        if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
        return free

    def heed_interrupt(self) -> None:
        """For long work to call wherever it can stop."""
        if self.stop and self.stop.is_set():
            raise KeyboardInterrupt

    def run(self, kernel: Kernel, end: int, begin: int = 0) -> None:
        run_shared(kernel, end, self._threads, begin)

    def run_tiles(self, kernel: Kernel, tiles: list[list[int]]) -> None:
        run_tiles(kernel, tiles, self._threads, self.stop)


def _room_in_cgroups() -> Iterator[int]:
    """What a container or a batch job may still take, at each level of its hierarchy. Cached files can be dropped."""
    for line in OWN_CGROUP.read_text(encoding="utf-8").splitlines() if OWN_CGROUP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        names = ("limit_in_bytes", "usage_in_bytes", "total_") if controller else ("max", "current", "")
        own = Path(path.lstrip("/"))
        for folder in (CGROUPS / controller / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError, KeyError):  # no such group, or a limit of "max"
                limit, used, stat = ((folder / f"memory.{name}").read_text("utf-8") for name in (*names[:2], "stat"))
                counts = dict(entry.split() for entry in stat.splitlines())
                yield int(limit) - int(used) + sum(int(counts[f"{names[2]}{k}active_file"]) for k in ("", "in"))


class Gpu(Cpu):
    """One NVIDIA GPU. The ranks on a machine take its GPUs in turn."""

    name, in_order = "gpu", False
    cores = 150
    LAUNCH_SECONDS, FEWEST_ITEMS, MOST_ITEMS = 0.2, 1 << 18, 1 << 27
    """Ctrl-C waits for a launch, so each is kept short."""

    def __init__(self, threads: int | None = None, ranks: Ranks | None = None) -> None:
        super().__init__(threads, ranks)
        try:
            import cupy
            from cupy import cuda
        except ImportError as error:
            raise BadInput(f"the GPU needs CuPy: pip install 'dpcli[gpu]', or use --device cpu ({error})") from None
        if not cuda.is_available():
            raise BadInput("CuPy finds no NVIDIA GPU with a working driver; use --device cpu")
        if ranks:
            cuda.Device(ranks.place_on_machine % cuda.runtime.getDeviceCount()).use()
        if int(cuda.Device().compute_capability) < 70:
            raise BadInput("this GPU is older than compute capability 7.0; use --device cpu")
        from dpcli.jit.gpu import GpuKernel

        self.xp, self.kernel_class = cupy, GpuKernel

    def target(self, real: str) -> Target:
        return Target(real, 1, gpu=True)

    def host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.xp.zeros(shape, dtype)

    def free_bytes(self) -> int:
        """The host must have room too, for checkpoints and the solution."""
        free = self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()
        sharing = -(-self.ranks.on_machine // self.xp.cuda.runtime.getDeviceCount()) if self.ranks else 1
        return min(free // sharing, super().free_bytes())

    def run(self, kernel: Kernel, end: int, begin: int = 0) -> None:
        kernel.run(begin, end)

    def run_tiles(self, kernel: Kernel, tiles: list[list[int]]) -> None:
        for begin, end in merged((begin, end) for begin, end in tiles):
            while begin < end:
                self.heed_interrupt()
                items = min(max(int(self.LAUNCH_SECONDS / kernel.seconds_an_item), self.FEWEST_ITEMS), self.MOST_ITEMS)
                began, upto = time.perf_counter(), min(begin + items, end)
                kernel.run(begin, upto)
                self.xp.cuda.get_current_stream().synchronize()
                kernel.seconds_an_item = (time.perf_counter() - began + 1e-9) / (upto - begin)
                for tile in tiles:
                    tile[0] = max(tile[0], min(tile[1], upto))
                begin = upto
