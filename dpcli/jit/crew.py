"""Threads that share launches which are too short to wake a thread for.

A sleeping thread takes some 50 microseconds to start, and must take its turn at the interpreter. A helper of the crew
stays in machine code between launches and watches a board, so it starts within about one. It gives up the core to any
other thread while it watches, and goes back to sleep when nothing has come for PATIENCE looks.

The pieces of all launches are numbered in one rising sequence. A thread takes a piece by moving `taken` up by one, and
reads the launch only then. The next launch is not posted until every piece is `done`.
"""

import ctypes
import sys
import threading
import time
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from dpcli.jit import native
from dpcli.jit.kernel import Kernel

PATIENCE, PATIENCE_SECONDS = 600, 3e-4
"""Looks at the board, and about how long they take."""
TAKEN, POSTED, DONE, FIRST, FUNCTION, ARGUMENTS, PIECES, YIELD = range(8)
"""The words of the board. `first` is the number of the present launch's first piece."""

_WORDS = "taken", "posted", "done", "first", "function", "arguments", "pieces", "yield"
_SERVE = f"""
define void @kernel(ptr %board, i64 %new, i64 %unused) nounwind {{
entry:
  {" ".join(f"%{name} = getelementptr i64, ptr %board, i64 {k}" for k, name in enumerate(_WORDS))}
  %leads = icmp ne i64 %new, 0
  %before = atomicrmw add ptr %posted, i64 %new release
  %goal = add i64 %before, %new
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %work], [%idle, %take], [%idler, %wait]
  %next = load atomic i64, ptr %taken monotonic, align 8
  %limit = load atomic i64, ptr %posted acquire, align 8
  %any = icmp slt i64 %next, %limit
  br i1 %any, label %take, label %none
take:
  %following = add i64 %next, 1
  %tried = cmpxchg ptr %taken, i64 %next, i64 %following acq_rel monotonic
  %won = extractvalue {{ i64, i1 }} %tried, 1
  br i1 %won, label %work, label %look
work:
  %origin = load i64, ptr %first
  %own = sub i64 %next, %origin
  %list = load ptr, ptr %pieces
  %begin.at = getelementptr [2 x i64], ptr %list, i64 %own, i64 0
  %end.at = getelementptr [2 x i64], ptr %list, i64 %own, i64 1
  %begin = load i64, ptr %begin.at
  %end = load i64, ptr %end.at
  %callee = load ptr, ptr %function
  %block = load ptr, ptr %arguments
  call void %callee(ptr %block, i64 %begin, i64 %end)
  %counted = atomicrmw add ptr %done, i64 1 release
  br label %look
none:
  %finished = load atomic i64, ptr %done acquire, align 8
  %all = icmp eq i64 %finished, %goal
  %tired = icmp sgt i64 %idle, {PATIENCE}
  %leaves = select i1 %leads, i1 %all, i1 %tired
  br i1 %leaves, label %leave, label %wait
wait:
  %pause = load ptr, ptr %yield
  call void %pause()
  %idler = add i64 %idle, 1
  br label %look
leave:
  ret void
}}"""
"""The thread that posts `new` pieces works until they are done. A helper posts none."""


class Crew:
    def __init__(self, helpers: int) -> None:
        self._helpers, self._asleep, self._pool = helpers, list(range(helpers)), ThreadPoolExecutor(helpers, "dp-crew")
        self._serve = native.machine_code(_SERVE)
        self._board, self._lock, self._ended = array("q", [0] * len(_WORDS)), threading.Lock(), 0.0
        self._address = self._board.buffer_info()[0]
        give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        self._board[YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0

    def run(self, kernel: Kernel, pieces: Sequence[Sequence[int]], wakes: bool) -> int:
        """Run each [begin, end) on one thread, and return how many threads were at hand. Helpers are woken if the
        launch alone `wakes` them, or if it follows the last so closely that they would have waited for it."""
        if not self._lock.acquire(blocking=False):  # another of the user's threads has the crew
            for piece in pieces:
                kernel.run(*piece)
            return 1
        try:
            board, ends = self._board, array("q", [end for piece in pieces for end in piece])
            board[FIRST], board[PIECES] = board[POSTED], ends.buffer_info()[0]
            board[FUNCTION], board[ARGUMENTS] = kernel.entry_point()
            awake, wanted = self._helpers - len(self._asleep), min(self._helpers, len(pieces) - 1)
            while awake < wanted and (wakes or time.perf_counter() - self._ended < PATIENCE_SECONDS):
                self._pool.submit(self._help, self._asleep.pop())
                awake += 1
            self._serve(self._address, len(pieces), 0)
            self._ended = time.perf_counter()
            return 1 + min(awake, wanted)
        finally:
            self._lock.release()

    def _help(self, helper: int) -> None:
        self._serve(self._address, 0, 0)
        self._asleep.append(helper)
