"""Sharing a kernel's items among threads."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from dpcli.jit.kernel import Kernel

CALL_SECONDS = 0.05
"""Ctrl-C waits for a native call, so calls are kept about this short."""

SHARE_ABOVE_SECONDS = 2e-4
"""Below this much work, waking another thread costs more than it saves."""


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "dp")


def run_shared(kernel: Kernel, end: int, threads: int | None = None, tile: int | None = None, begin: int = 0) -> None:
    """Run the items [begin, end). Each `tile` of items, a multiple of the width, is run in order by one thread."""
    threads, width = threads or available_threads(), kernel.target.width
    if end - begin <= width:
        kernel.run(begin, end)
        return
    tile = tile or -(-(end - begin) // (8 * threads * width)) * width
    tiles = iter(range(begin, end, tile))
    stopping = False

    def work() -> float:
        size, rate = 64 * width, 0.0
        for first in tiles:
            at, last = first, min(first + tile, end)
            while at < last and not stopping:
                began, upto = time.perf_counter(), min(at + size, last)
                kernel.run(at, upto)
                rate = (time.perf_counter() - began) / (upto - at)
                size, at = min(16 * size, max(1, int(CALL_SECONDS / (rate + 1e-12) / width)) * width), upto
        return rate

    if kernel.seconds_an_item * (end - begin) < SHARE_ABOVE_SECONDS:
        threads = 1
    others = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        kernel.seconds_an_item = work() or kernel.seconds_an_item
    except BaseException:
        stopping = True
        raise
    finally:
        for other in others:
            other.result()
