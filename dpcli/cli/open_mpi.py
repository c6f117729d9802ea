"""Undoing two habits of Open MPI's launcher: it binds a rank to one core, and at Ctrl-C kills it within a second."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PLACEMENTS = ("bind-to", "map-by", "cpu-set", "cpu-list", "rankfile", "binding_policy", "mapping_policy")
"""Parts of the options and variables by which a user places the ranks."""

MOST_SECONDS = 600
"""For a checkpoint, after the launcher has gone."""

interrupted, abandoned = threading.Event(), threading.Event()
"""Set once the launcher has told this rank to end, and once it has given it up, so that nothing else will end it."""


def is_launcher() -> bool:
    return "OMPI_COMM_WORLD_RANK" in os.environ


def take_idle_cores() -> None:
    """Unless the user placed the ranks, let them use every core that the launcher may."""
    import psutil

    with suppress(psutil.Error, OSError, AttributeError, StopIteration):  # macOS has no affinity
        launcher = next(each for each in psutil.Process().parents() if "OMPI_COMM_WORLD_RANK" not in each.environ())
        stated = [*launcher.cmdline(), *(name for name in os.environ if "_MCA_" in name)]
        cores, ranks = launcher.cpu_affinity(), int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
        if ranks * len(os.sched_getaffinity(0)) < len(cores) and not any(p in s for p in PLACEMENTS for s in stated):
            os.sched_setaffinity(0, cores)


def fork_worker() -> None:
    """Go on in a child. The process that the launcher knows only passes on a signal and the exit code, and its death
    counts as Ctrl-C."""
    notices, notifier = os.pipe()
    if child := os.fork():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: os.write(notifier, b"!"))
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            os.kill(os.getpid(), -code)
        os._exit(abs(code))
    os.close(notifier)

    def listen() -> None:
        os.read(notices, 1)
        interrupted.set()
        os.kill(os.getpid(), signal.SIGINT)  # Only once, since a second would cut the checkpoint short.
        while os.read(notices, 1):
            pass
        abandoned.set()
        signal.alarm(MOST_SECONDS)

    threading.Thread(target=listen, daemon=True).start()


@contextmanager
def time_for_a_checkpoint() -> Iterator[None]:
    """Keep the worker out of the process group that the launcher kills."""
    if not is_launcher():
        yield
        return
    group = os.getpgrp()
    os.setpgid(0, 0)
    try:
        yield
    finally:
        if interrupted.is_set():  # An orderly end would wait for the launcher.
            os._exit(130)
        os.setpgid(0, group)
