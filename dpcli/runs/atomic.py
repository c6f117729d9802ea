"""Writing a file so that it is either whole or as it was before."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # A pipe or a device is written to, and a folder refuses.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".dp-{os.urandom(8).hex()}.part")
    try:
        with aside.open("xb") as stream:
            if path.exists():
                aside.chmod(path.stat().st_mode)
            yield stream
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
