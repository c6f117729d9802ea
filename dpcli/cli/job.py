"""A command under an MPI launcher: rank 0 runs it, and the others work for it and end as it does."""

import os
from collections.abc import Sequence

from dpcli.cli import LAUNCHERS

SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def run(arguments: Sequence[str], began: float | None = None) -> int:
    if next((os.environ[name] for name in SIZES if name in os.environ), None) == "1":
        return _alone(arguments, began)
    try:
        from dpcli.grid.mpi.ranks import Ranks
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI library
        return _refuse(f"several ranks need mpi4py and an MPI library: pip install 'dpcli[mpi]' mpich ({error})")
    ranks = Ranks(arguments)
    if ranks.size == 1:
        return _refuse("mpi4py's MPI library is not the launcher's, so the ranks cannot find one another")
    if not ranks.agree:
        return _alone(arguments, began)
    if ranks.rank:
        from dpcli.grid.mpi.spread import follow

        return follow(ranks)
    from dpcli.grid.devices import RANKS

    RANKS.set(ranks)
    code = 1
    try:
        code = _alone(arguments, began)
    except KeyboardInterrupt:
        code = 130
    finally:
        ranks.order("exit", code)
    return code


def _alone(arguments: Sequence[str], began: float | None) -> int:
    from dpcli.cli import app

    return app.run(arguments, began)


def _refuse(message: str) -> int:
    from dpcli.cli import output

    if any(os.environ.get(name) == "0" for name in LAUNCHERS):
        output.tell(f"{message}; DP_MPI=0 runs each process on its own", "error")
    return output.BAD_INPUT
