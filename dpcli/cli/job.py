"""A command under an MPI launcher: rank 0 runs it, and the others work for it and end as it does."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dpcli.cli import launched_rank, open_mpi

if TYPE_CHECKING:
    from dpcli.grid.mpi.ranks import Ranks

SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def run(arguments: Sequence[str], began: float | None = None) -> int:
    if open_mpi.is_launcher():
        open_mpi.take_idle_cores()
        open_mpi.fork_worker()
    if next((os.environ[name] for name in SIZES if name in os.environ), None) == "1":
        with open_mpi.time_for_a_checkpoint():
            return _alone(arguments, began)
    try:
        from dpcli.grid.mpi.ranks import Ranks
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI library
        return _refuse(f"several ranks need mpi4py and an MPI library: pip install 'dpcli[mpi]' mpich ({error})")
    ranks = Ranks(arguments, open_mpi.abandoned)
    if ranks.launched == 1:
        if "SLURM_STEP_NUM_TASKS" in os.environ:
            return _refuse("the tasks of this srun cannot find one another; give it --mpi=pmix or --mpi=pmi2")
        return _refuse("mpi4py's MPI library is not the launcher's, so the ranks cannot find one another")
    with open_mpi.time_for_a_checkpoint():
        return _alone(arguments, began) if ranks.size == 1 else _together(ranks, arguments, began)


def _together(ranks: "Ranks", arguments: Sequence[str], began: float | None) -> int:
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

    if launched_rank() == "0":
        output.tell(f"{message}; DP_MPI=0 runs each process on its own", "error")
    return output.BAD_INPUT
