"""Where tables live and kernels run."""

from __future__ import annotations

import errno
import math
import mmap
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.operator import Span
from dpcli.jit.cgroups import memory_room
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.threads import available_threads, run_shared, run_tiles
from dpcli.jit.trace import F64, Target

if TYPE_CHECKING:
    from dpcli.grid.mpi.ranks import Ranks

RANKS: ContextVar[Ranks | None] = ContextVar("ranks", default=None)
"""Set on rank 0 of an MPI job."""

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

    @cached_property
    def cores(self) -> int:
        """Of this process."""
        return self._threads or available_threads()

    def speed(self, real: str) -> float:
        """How many cores' worth of work the whole job does."""
        return self.cores * (self.ranks.size if self.ranks else 1)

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
        free = min([psutil.virtual_memory().available, *memory_room()])
        free //= self.ranks.on_machine if self.ranks else 1
        if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
        return free

    def heed_interrupt(self) -> None:
        """For long work to call wherever it can stop."""
        if self.stop and self.stop.is_set():
            raise KeyboardInterrupt

    def run(self, kernel: Kernel, end: int, begin: int = 0) -> None:
        run_shared(kernel, end, self.cores, begin)

    def run_tiles(self, kernel: Kernel, tiles: list[list[int]]) -> None:
        run_tiles(kernel, tiles, self.cores, self.stop)


class GpuFault(OSError):
    """A GPU that cannot be used. In the middle of a solve it leaves the checkpoint, as a full disk does."""

    def __init__(self, cause: str) -> None:
        super().__init__(errno.EIO, cause)


class NoGpu(GpuFault):
    """There is none, which is no cause for a warning."""


@contextmanager
def as_gpu_fault(kind: type[Exception] = Exception) -> Iterator[None]:
    """CuPy's errors have no base class of their own. Those of the driver are RuntimeErrors."""
    try:
        yield
    except GpuFault:
        raise
    except kind as error:
        raise GpuFault(f"the GPU failed ({type(error).__name__}: {' '.join(str(error).split())})") from error


class Gpu(Cpu):
    """One NVIDIA GPU. The ranks on a machine take its GPUs in turn."""

    name, in_order = "gpu", False
    CORES_A_MULTIPROCESSOR = 1.1
    LAUNCH_SECONDS, FEWEST_ITEMS, MOST_ITEMS = 0.2, 1 << 18, 1 << 27
    """Ctrl-C waits for a launch, so each is kept short."""

    def __init__(self, threads: int | None = None, ranks: Ranks | None = None) -> None:
        super().__init__(threads, ranks)
        with as_gpu_fault():
            try:
                import cupy
                from cupy import cuda
            except ModuleNotFoundError as error:
                raise NoGpu(f"the GPU needs CuPy: pip install 'dpcli[gpu]' ({error})") from None
            if not cuda.is_available():
                raise NoGpu("CuPy finds no NVIDIA GPU with a working driver")
            cards = cuda.runtime.getDeviceCount()
            if ranks:
                cuda.Device(ranks.place_on_machine % cards).use()
            if int(cuda.Device().compute_capability) < 70:
                raise GpuFault("this GPU is older than compute capability 7.0")
            self._card, self._sharing = cuda.Device().attributes, -(-ranks.on_machine // cards) if ranks else 1
        from dpcli.jit.gpu import GpuKernel

        self.xp, self.kernel_class = cupy, as_gpu_fault(RuntimeError)(GpuKernel)

    def speed(self, real: str) -> float:
        """A core too takes twice as long in double precision."""
        slower = self._card["SingleToDoublePrecisionPerfRatio"] / 2 if real == F64 else 1
        cards = self.ranks.size / self._sharing if self.ranks else 1
        return self.CORES_A_MULTIPROCESSOR * self._card["MultiProcessorCount"] * cards / slower

    def target(self, real: str) -> Target:
        return Target(real, 1, gpu=True)

    @as_gpu_fault(RuntimeError)
    def host(self, array: Any) -> Array:
        return self.xp.asnumpy(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.xp.zeros(shape, dtype)

    @as_gpu_fault(RuntimeError)
    def free_bytes(self) -> int:
        """The host must have room too, for checkpoints and the solution."""
        free = self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()
        return min(free // self._sharing, super().free_bytes())

    @as_gpu_fault(RuntimeError)
    def run(self, kernel: Kernel, end: int, begin: int = 0) -> None:
        kernel.run(begin, end)

    @as_gpu_fault(RuntimeError)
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
