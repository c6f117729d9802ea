"""The processes of an MPI job. Rank 0 runs dp as usual and gives orders; the others follow them.

Waiting polls and then sleeps, where MPI's own calls would spin: a rank that waits leaves its core to those that work.
"""

import hashlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from mpi4py import MPI

from dpcli.expr.operations import Array
from dpcli.jit.cgroups import cpu_quota
from dpcli.jit.threads import available_cores
from dpcli.records import record

ORDER, ANSWER, TABLE = 1, 2, 3
SPIN_SECONDS, NAP_SECONDS = 0.002, 0.0003
ABANDONED_SECONDS = 3.0
FAILED = 1

Message = tuple[int, Array]
"""The other rank, and a contiguous array."""


@record
class Process:
    host: str
    cores: set[int]
    command: list[str]
    folder: str
    files: dict[str, bytes]
    """A digest of each file or folder that the command names and this process finds."""

    def works_for(self, other: "Process") -> bool:
        """A machine that lacks the job's folder starts its ranks in another, where they find none of its files."""
        is_guest = self.host != other.host and not self.files
        same_place = self.folder == other.folder and self.files.items() <= other.files.items()
        return self.command == other.command and (same_place or is_guest)


def _digests(command: Sequence[str]) -> dict[str, bytes]:
    found = dict.fromkeys(filter(os.path.exists, command), b"")
    for word in filter(os.path.isfile, command):
        with suppress(OSError), open(word, "rb") as stream:
            found[word] = hashlib.file_digest(stream, "sha256").digest()
    return found


def leaders_of(everyone: Sequence[Process]) -> list[int]:
    """For each process, the first of its job."""
    firsts: list[int] = []
    leaders = []
    for rank, process in enumerate(everyone):
        leaders.append(next((first for first in firsts if process.works_for(everyone[first])), rank))
        firsts += [rank] * (leaders[-1] == rank)
    return leaders


class Ranks:
    """Those of a launcher's processes that were asked for the same thing. The others are separate jobs."""

    def __init__(self, command: Sequence[str], abandoned: threading.Event | None = None) -> None:
        """Once `abandoned` is set, no launcher will end this process if another has died."""
        own = Process(MPI.Get_processor_name(), available_cores(), list(command), os.getcwd(), _digests(command))
        everyone, me = MPI.COMM_WORLD.allgather(own), MPI.COMM_WORLD.rank
        leaders = leaders_of(everyone)
        self._world: Any = MPI.COMM_WORLD.Split(leaders[me], me)
        self.rank, self.size, self.launched = self._world.rank, self._world.size, len(everyone)
        neighbours = [rank for rank, each in enumerate(everyone) if each.host == own.host]
        self.on_machine, self.place_on_machine = len(neighbours), neighbours.index(me)
        sharing = sum(bool(everyone[rank].cores & own.cores) for rank in neighbours)
        self.threads = max(1, int(min(len(own.cores) / sharing, cpu_quota() / self.on_machine)))
        self._abandoned = abandoned or threading.Event()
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
        self._wait(lambda: self._world.Iprobe(rank, tag), SPIN_SECONDS)
        return self._world.recv(source=rank, tag=tag)

    def exchange(self, sent: Sequence[Message], received: Sequence[Message]) -> None:
        """Two ranks list the messages between them in the same order."""
        began = time.perf_counter()
        requests = [self._world.Irecv(array.view(np.uint8), rank, TABLE) for rank, array in received]
        requests += [self._world.Isend(array.view(np.uint8), rank, TABLE) for rank, array in sent]
        for request in requests:
            self._wait(request.Test, np.inf)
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

    def _wait(self, is_done: Callable[[], bool], spin_seconds: float) -> None:
        began = time.perf_counter()
        while not is_done():
            waited = time.perf_counter() - began
            if waited > ABANDONED_SECONDS and self._abandoned.is_set():
                os._exit(FAILED)
            if waited < spin_seconds and hasattr(os, "sched_yield"):
                os.sched_yield()
            else:
                time.sleep(NAP_SECONDS)
