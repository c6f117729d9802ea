"""Checkpoints: one `.npz` file, replaced atomically, that holds all a solve needs to go on."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.iterate.method import Checkpoint, Snapshot
from dpcli.methods.driver import Result
from dpcli.records import record
from dpcli.runs import migration
from dpcli.runs.folders import CHECKPOINT, WORK, is_in_use, refusal
from dpcli.runs.identity import differences
from dpcli.runs.summary import FORMAT, SUMMARY, damaged
from dpcli.spec.errors import BadInput

INTERVAL_VARIABLE = "DP_CHECKPOINT_SECONDS"
LEAST_SECONDS = 30.0
MOST_SHARE = 0.05
MAPPED_BYTES = 1 << 24
"""A larger array is mapped, not read, so that resuming holds no second copy of the tables."""


@record
class Resumption:
    checkpoint: Checkpoint
    history: list[tuple[float, ...]]


class Checkpointer:
    """Watches a solve, and saves it every so often to `file`."""

    def __init__(self, file: Path, fingerprint: dict[str, str]) -> None:
        self.file, self._fingerprint = file, fingerprint
        self.last: tuple[Snapshot, Result, int] | None = None
        stated = os.environ.get(INTERVAL_VARIABLE)
        try:
            self._interval = float(stated) if stated else None
        except ValueError:
            raise BadInput(f"{INTERVAL_VARIABLE} is a number of seconds, not {stated!r}") from None
        self._schedule(0)

    def _schedule(self, spent: float) -> None:
        wait = max(LEAST_SECONDS, spent / MOST_SHARE) if self._interval is None else self._interval
        self._due = time.perf_counter() + wait

    def watch(self, snapshot: Snapshot, result: Result) -> None:
        self.last = snapshot, result, len(result.history)
        if not snapshot.verdict and (began := time.perf_counter()) >= self._due:
            self.save(self.file)
            self._schedule(time.perf_counter() - began)

    def save(self, file: Path) -> None:
        """Write the last sweep's checkpoint, if there has been one and the method makes them."""
        if not self.last or not self.last[0].checkpoint:
            return
        checkpoint, history = self.last[0].checkpoint(), self.last[1].history[: self.last[2]]
        if self.last[0].verdict and checkpoint.facts.get("concluding"):
            history = history[:-1]  # the method will give its verdict again
        header = {"format": FORMAT, "fingerprint": self._fingerprint, "facts": checkpoint.facts}
        entries: dict[str, Any] = {f"array.{name}": array for name, array in checkpoint.arrays.items()}
        text = json.dumps(header, default=lambda value: value.tolist())
        entries |= {"header": np.frombuffer(text.encode(), np.uint8), "history": np.array(history, float)}
        partial = file.with_suffix(".partial")
        try:
            with partial.open("wb") as stream:
                np.savez(stream, **entries)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def _read(file: Path, whole: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and, if `whole`, every entry."""
    from zipfile import BadZipFile

    try:
        with file.open("rb") as stream, np.load(stream) as entries:
            header = json.loads(entries["header"].tobytes())
            if header["format"] <= FORMAT:
                return header, {name: _entry(file, entries, name) for name in entries.files if whole}
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise damaged(file, f"its checkpoint cannot be read ({error}); solve without --resume") from None
    raise refusal(file, f"this checkpoint has format {header['format']}, and this dp reads up to format {FORMAT}")


def _entry(file: Path, entries: Any, name: str) -> Any:
    member = entries.zip.getinfo(f"{name}.npy")
    if member.file_size <= MAPPED_BYTES:
        return entries[name]
    with entries.zip.open(member) as stream:
        np.lib.format.read_magic(stream)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
        offset = stream.tell()
        while stream.read(1 << 22):  # which checks its CRC
            pass
    with file.open("rb") as stream:
        stream.seek(member.header_offset + 26)  # a zip member's header ends with the lengths of two fields
        lengths = np.frombuffer(stream.read(4), "<u2").tolist()
        offset += stream.tell() + sum(lengths)
    return np.memmap(file, dtype, "c", offset, shape, "F" if by_columns else "C")


def read_checkpoint(file: Path) -> Resumption:
    header, entries = _read(file, whole=True)
    arrays = {name.removeprefix("array."): array for name, array in entries.items() if name.startswith("array.")}
    saved = Checkpoint(header["facts"], arrays)
    return Resumption(
        migration.checkpoint(saved) if header["format"] == 1 else saved,
        [tuple(row) for row in entries["history"].tolist()],
    )


def find_checkpoint(folders: Sequence[Path], fingerprint: dict[str, str]) -> tuple[Path | None, Path | None]:
    """The first of `folders` that this problem can go on in, and its checkpoint; a solve that was killed early has
    none. Checkpoints of other problems only are refused, so that a slip in the command does not start all over."""
    idle = [folder for folder in folders if not is_in_use(folder)]
    mismatch = None
    for folder in idle:
        for file in filter(Path.is_file, (folder / WORK / CHECKPOINT, folder / CHECKPOINT)):
            changed = differences(_read(file, whole=False)[0]["fingerprint"], fingerprint)
            if not changed:
                return folder, file
            message = f"this run was of another problem (it differs in {', '.join(changed)}), so it cannot be resumed"
            mismatch = mismatch or refusal(folder, f"{message}; only max_sweeps and max_seconds may change")
    for folder in idle:
        unfinished = (folder / WORK).is_dir() and not (folder / SUMMARY).exists()
        if unfinished and not (folder / WORK / CHECKPOINT).exists():
            return folder, None
    if mismatch:
        raise mismatch
    return None, None
