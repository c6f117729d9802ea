"""Helpers on this machine, which take orders as MPI ranks do. Each ends when its pipe closes.

They are not those of `multiprocessing`, which would run the caller's script again, or fork its threads.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from dpcli.spec.errors import BadInput

LOST = "a helper process has ended, perhaps for lack of memory; fewer threads take less"


class Processes:
    def __init__(self, size: int) -> None:
        environment = {"OPENBLAS_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.size = size
        self._others: list[Any] = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(rank), str(size)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # out of the reach of Ctrl-C, after which a checkpoint needs their cuts
            )
            for rank in range(1, size)
        ]

    def order(self, *order: Any) -> None:
        message = pickle.dumps(order)
        for other in self._others:
            with suppress(BrokenPipeError):  # `answers` tells
                other.stdin.write(message)
                other.stdin.flush()

    def answers(self) -> list[Any]:
        try:
            return [pickle.load(other.stdout) for other in self._others]
        except (EOFError, pickle.UnpicklingError):
            self._end()
            raise BadInput(LOST) from None

    def _end(self) -> None:
        for other in self._others:
            other.kill()

    def close(self) -> None:
        self._end()
        for other in self._others:
            with suppress(BrokenPipeError), other:
                pass


def _serve(rank: int, size: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a batch system sends it to every process
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            _, function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump((None, function(rank, size, *arguments)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
