"""The processes of an MPI job. Rank 0 runs dp as usual and gives orders; the others follow them.

Waiting polls and then sleeps, where MPI's own calls would spin: a rank that waits leaves its core to those that work.
"""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI

from dpcli.expr.operations import Array
from dpcli.jit.threads import available_cores

ORDER, ANSWER, TABLE = 1, 2, 3
SPIN_SECONDS, NAP_SECONDS = 0.002, 0.0003
FAILED = 1

Message = tuple[int, Array]
"""The other rank, and a contiguous array."""


class Ranks:
    def __init__(self, command: Sequence[str]) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        own = MPI.Get_processor_name(), available_cores(), list(command)
        everyone = self._world.allgather(own)
        neighbours = [rank for rank, (host, _, _) in enumerate(everyone) if host == own[0]]
        self.on_machine, self.place_on_machine = len(neighbours), neighbours.index(self.rank)
        self.threads = max(1, len(own[1]) // sum(bool(everyone[rank][1] & own[1]) for rank in neighbours))
        self.agree = all(each[2] == own[2] for each in everyone)
        """Whether all were given the same command. If not, they are separate jobs under one launcher."""
        self.seconds_exchanging, self.bytes_received = 0.0, 0

    def order(self, *order: Any) -> None:
        for rank in range(1, self.size):
            self._world.send(order, rank, ORDER)

    def next_order(self) -> tuple[Any, ...]:
        return self._receive(0, ORDER)

    def answer(self, answer: Any) -> None:
        self._world.send(answer, 0, ANSWER)

    def answers(self) -> list[Any]:
        return [self._receive(rank, ANSWER) for rank in range(1, self.size)]

    def _receive(self, rank: int, tag: int) -> Any:
        _wait(lambda: self._world.Iprobe(rank, tag), SPIN_SECONDS)
        return self._world.recv(source=rank, tag=tag)

    def exchange(self, sent: Sequence[Message], received: Sequence[Message]) -> None:
        """Two ranks list the messages between them in the same order."""
        began = time.perf_counter()
        requests = [self._world.Irecv(array.view(np.uint8), rank, TABLE) for rank, array in received]
        requests += [self._world.Isend(array.view(np.uint8), rank, TABLE) for rank, array in sent]
        _wait(lambda: MPI.Request.Testall(requests), np.inf)
        self.seconds_exchanging += time.perf_counter() - began
        self.bytes_received += sum(array.nbytes for _, array in received)

    @contextmanager
    def or_abort(self) -> Iterator[None]:
        """Around work whose failure would leave the other ranks waiting for ever."""
        try:
            yield
        except BaseException as error:
            cause = ascii("".join(traceback.format_exception_only(error)).strip())[1:-1]
            message = f"error: rank {self.rank} failed ({cause}); --resume goes on from the last checkpoint"
            print(message, file=sys.stderr, flush=True)
            self._world.Abort(FAILED)


def _wait(is_done: Callable[[], bool], spin_seconds: float) -> None:
    began = time.perf_counter()
    while not is_done():
        if time.perf_counter() - began < spin_seconds and hasattr(os, "sched_yield"):
            os.sched_yield()
        else:
            time.sleep(NAP_SECONDS)
