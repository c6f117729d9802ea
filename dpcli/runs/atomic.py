"""Writing files so that each is either whole or as it was before.

A file is written beside its place and then renamed. The name that it has meanwhile tells its machine and process, so
the next write to that folder can remove what a killed process left.
"""

import os
import platform
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dpcli.runs.folders import has_run_since

ABANDONED_AFTER = 24 * 3600
"""Seconds without a write, after which a part goes even though its process cannot be asked."""

_CLOCK_SKEW = 600  # Seconds by which a file server may lag this machine.
_PART = re.compile(r"\.dp-(?:(?P<machine>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-)?[0-9a-f]{16}\.part")


class Batch:
    """Files that take their places only once all are whole."""

    def __init__(self) -> None:
        self._places: dict[Path, Path] = {}

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            for part, place in () if failure else self._places.items():
                with _naming(place, part):
                    part.replace(place)
        finally:
            for part in self._places:
                with suppress(OSError):
                    part.unlink()

    @contextmanager
    def replacing(self, path: Path) -> Iterator[BinaryIO]:
        if path.exists() and not path.is_file():  # A pipe or a device is written to, and a folder refuses.
            with _naming(path, path), path.open("wb") as stream:
                yield stream
            return
        place = path.resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        remove_litter(place.parent)
        part = place.with_name(f".dp-{_machine()}-{os.getpid()}-{os.urandom(8).hex()}.part")
        self._places[part], replaces = place, place.exists()
        with _naming(path, part), part.open("xb") as stream:
            if replaces:
                part.chmod(place.stat().st_mode)
            yield stream
            if replaces:  # The old file is about to go, so the new one must outlast a power cut first.
                stream.flush()
                os.fsync(stream.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with Batch() as batch, batch.replacing(path) as stream:
        yield stream


def remove_litter(folder: Path) -> None:
    for part in folder.glob(".dp-*.part"):
        if owner := _PART.fullmatch(part.name):
            with suppress(OSError):  # It may be another user's, or just have been renamed.
                written = part.stat().st_mtime
                if owner["machine"] == _machine():
                    is_abandoned = not has_run_since(int(owner["pid"]), written + _CLOCK_SKEW)
                else:
                    is_abandoned = time.time() - written > ABANDONED_AFTER
                if is_abandoned:
                    part.unlink()


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


@contextmanager
def _naming(path: Path, part: Path) -> Iterator[None]:
    """Let a failure name the user's file: a full disk names none, and the part means nothing to them."""
    try:
        yield
    except OSError as error:
        if error.filename in (None, str(part)):
            error.filename = str(path)
        raise
