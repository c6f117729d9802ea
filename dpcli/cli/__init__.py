"""The `dp` command. Each command imports what it needs only when it runs, so that `dp --help` is instant."""

import atexit
import gc
import os
import signal
import sys
import time
from typing import NoReturn

COLLECT_AFTER = 200_000
"""New objects between collections. Imports make about this many and no garbage, so they are left in peace."""

LAUNCHERS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
"""MPICH and its kin, Open MPI, and Slurm with an MPI plugin set one of these."""


def launched_rank() -> str | None:
    """Slurm also gives a rank to a batch script, which is no step, and to an interactive shell."""
    is_task = "SLURM_STEP_NUM_TASKS" in os.environ and "SLURM_PTY_PORT" not in os.environ
    return next((os.environ[name] for name in (*LAUNCHERS, *["SLURM_PROCID"] * is_task) if name in os.environ), None)


def main() -> NoReturn:
    began = time.perf_counter()
    # dp shares its work among threads itself, and starting a pool of BLAS threads only slows NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Otherwise pydantic reads the metadata of every installed package, in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.set_threshold(COLLECT_AFTER)
    # A batch system's notice is passed on as Ctrl-C, which a sweep holds back until it can be checkpointed. A
    # background job starts with Ctrl-C ignored, so that is undone first.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    codes: list[int] = []
    try:
        if launched_rank() is not None and os.environ.get("DP_MPI") != "0":
            from dpcli.cli.job import run
        else:
            atexit.register(_leave_at_once, codes)  # The first to be registered is the last to run.
            from dpcli.cli.app import run

        codes.append(run(sys.argv[1:], began))
    except KeyboardInterrupt:
        codes.append(130)
    sys.exit(codes[0])


def _leave_at_once(codes: list[int]) -> None:
    """Every file is closed by now, and taking the modules apart would only cost time. MPI needs an orderly end."""
    if codes:
        print(end="", flush=True)  # Unlike sys.stdout.flush(), it allows a closed output.
        os._exit(codes[0])
