"""Timing whole processes, for the other scripts here."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MEMORY_LIMIT = 16 << 30
"""Of address space. Table-based peers would otherwise take all that the machine has."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    output: str
    failure: str | None

    def __str__(self) -> str:
        return self.failure or f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def timed(*command: object, repeats: int = 1, limit: float = 600, codes: tuple[int, ...] = (0,)) -> Timing:
    """The quickest of `repeats` runs, with its peak resident memory."""

    def once() -> Timing:
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            began = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=errors,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT)),
            )
            alarm = threading.Timer(limit, process.kill)
            alarm.start()
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
            alarm.cancel()
            output.seek(0), errors.seek(0)
            reason = (
                f"over {limit:g} s" if seconds >= limit else (errors.read().strip() or "failed").splitlines()[-1][:70]
            )
            return Timing(
                seconds, usage.ru_maxrss / 1024, output.read(), None if process.returncode in codes else reason
            )

    return min((once() for _ in range(repeats)), key=lambda timing: timing.seconds)


def dp(*arguments: object, repeats: int = 1, limit: float = 3600) -> Timing:
    return timed(sys.executable, "-m", "dpcli", *arguments, "--json", repeats=repeats, limit=limit, codes=(0, 3))


def solve(spec: object, changes: dict[str, Any] | None = None, *more: object, repeats: int = 1) -> Timing:
    """`dp solve` as a user runs it: the report is written too."""
    assignments = [part for key, value in (changes or {}).items() for part in ("--set", f"{key}={json.dumps(value)}")]
    with tempfile.TemporaryDirectory() as folder:
        return dp("solve", spec, *assignments, "-o", folder, "--force", *more, repeats=repeats)


def peer_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has the peers installed")
    parser.add_argument("--limit", type=float, default=120, help="seconds after which a peer is stopped")
    return parser


def show(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def show_ratio(ours: Timing, peers: dict[str, Timing]) -> None:
    finished = {name: timing for name, timing in peers.items() if not timing.failure}
    if finished:
        name, best = min(finished.items(), key=lambda item: item[1].seconds)
        speed, memory = best.seconds / ours.seconds, best.megabytes / ours.megabytes
        print(f"dp is {speed:.1f} times as fast as {name}, in 1/{memory:.1f} of its memory\n", flush=True)
