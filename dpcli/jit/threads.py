"""Sharing a kernel's items among threads, and stopping them cleanly at Ctrl-C."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from dpcli.jit.cgroups import cpu_quota
from dpcli.jit.crew import Crew
from dpcli.jit.kernel import Kernel

CALL_SECONDS = 0.05
"""Ctrl-C waits for a native call, so calls are kept about this short."""

PIECE_SECONDS, WAKE_SECONDS, CREW_SECONDS = 1e-5, 2e-4, 1e-2
"""The least work that is worth handing to a thread that is awake, and waking one for; and the most that the `Crew`
does in one native call."""


def available_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def available_threads() -> int:
    return math.ceil(min(len(available_cores()), cpu_quota()))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "dp")


@cache
def _crew(threads: int, process: int) -> Crew:
    return Crew(threads - 1)


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, so that the caller can stop where its state is whole."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt


def one_blas_thread() -> AbstractContextManager[object]:
    """dp shares out its matrix products itself, and a pool of BLAS threads under each would only fight for the
    cores."""
    return nullcontext() if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else _blas().limit(limits=1)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def run_all(jobs: Sequence[Callable[[], object]], threads: int | None = None) -> None:
    """Independent calls that release the GIL, such as matrix products."""
    waiting, threads = iter(jobs), threads or available_threads()

    def work() -> None:
        for job in waiting:
            job()

    others = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, len(jobs)) - 1)]
    try:
        work()
    finally:
        for other in others:
            other.result()


def _run_timed(kernel: Kernel, begin: int, end: int) -> None:
    began = time.perf_counter()
    kernel.run(begin, end)
    kernel.seconds_an_item = (time.perf_counter() - began + 1e-9) / max(end - begin, kernel.target.width)


def run_shared(kernel: Kernel, end: int, threads: int | None = None, begin: int = 0) -> None:
    """Run the items [begin, end), in any order."""
    width, worth = kernel.target.width, int(kernel.seconds_an_item * (end - begin) / PIECE_SECONDS)
    if end - begin <= width or worth < 2:
        _run_timed(kernel, begin, end)
        return
    threads = threads or available_threads()
    size = -((begin - end) // (min(4 * threads, worth) * width)) * width
    run_tiles(kernel, [[first, min(first + size, end)] for first in range(begin, end, size)], threads)


def run_tiles(
    kernel: Kernel, tiles: list[list[int]], threads: int | None = None, stop: threading.Event | None = None
) -> None:
    """Run each [begin, end) of `tiles` in order on one thread, moving its begin up as the work is done. If `stop` is
    set the work ends early with KeyboardInterrupt, and the same `tiles` finish it."""
    items = sum([end - begin for begin, end in tiles])
    seconds, threads = kernel.seconds_an_item * items, threads or available_threads()
    if items and seconds <= CREW_SECONDS * threads and not (stop and stop.is_set()):
        began = time.perf_counter()
        if threads > 1 and seconds > 2 * PIECE_SECONDS:
            hands = _crew(threads, os.getpid()).run(kernel, tiles, seconds > WAKE_SECONDS)
        else:
            hands, is_whole = 1, items == tiles[-1][1] - tiles[0][0]
            for begin, end in [(tiles[0][0], tiles[-1][1])] if is_whole else tiles:
                kernel.run(begin, end)
        kernel.seconds_an_item = hands * (time.perf_counter() - began + 1e-9) / max(items, kernel.target.width)
        for tile in tiles:
            tile[0] = tile[1]
        return
    waiting, width, halt = iter(tiles), kernel.target.width, stop or threading.Event()

    def work() -> None:
        size = (
            64 * width if kernel.seconds_an_item == 1 else width * max(1, int(0.002 / kernel.seconds_an_item / width))
        )
        for tile in waiting:
            while tile[0] < tile[1] and not halt.is_set():
                upto = min(tile[0] + size, tile[1])
                _run_timed(kernel, tile[0], upto)
                size = min(8 * size, width * max(1, int(CALL_SECONDS / kernel.seconds_an_item / width)))
                tile[0] = upto

    others = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, len(tiles)) - 1)]
    try:
        work()
    except BaseException:
        halt.set()
        raise
    finally:
        for other in others:
            other.result()
    if any(begin < end for begin, end in tiles):
        raise KeyboardInterrupt
