"""Machine code on disk, so that a kernel is compiled once on a machine.

An entry is named by the hash of all that its code depends on, and starts with a checksum. It is written aside and moved
in, so processes need no lock. The cache only ever saves time: whatever is wrong with it, the kernel is compiled anew.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from platformdirs import user_cache_path

FOLDER_VARIABLE = "DP_CACHE_DIR"
MOST_BYTES, SHELVES = 128 << 20, 16
"""Each shelf keeps to its share of the bytes, so that a write need not list them all."""


def cached(recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `recipe` states everything that this depends on."""
    key = sha256(recipe.encode()).hexdigest()
    try:
        file = _private_shelf(int(key, 16) % SHELVES) / key
    except OSError:
        return build()
    with suppress(OSError):
        content = file.read_bytes()
        if content[:32] == _checksum(key, content[32:]):
            with suppress(OSError):
                file.touch()
            return content[32:]
    code = build()
    with suppress(OSError):
        _write(file, _checksum(key, code) + code)
    with suppress(OSError):
        _drop_least_used(file.parent)
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def _private_shelf(number: int) -> Path:
    """Its entries are run as code, so nobody else may be able to write there."""
    root = Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("dpcli", appauthor=False))
    shelf = root / f"kernels-{number:x}"
    root.mkdir(0o700, parents=True, exist_ok=True)
    shelf.mkdir(0o700, exist_ok=True)
    for status in (root.stat(), shelf.lstat()) if os.name == "posix" else ():
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError(f"{shelf} is not private")
    return shelf


def _write(file: Path, content: bytes) -> None:
    with NamedTemporaryFile(dir=file.parent, delete=False) as stream:
        stream.write(content)
    os.replace(stream.name, file)


def _drop_least_used(shelf: Path) -> None:
    """What a killed write left behind is never used, and so goes too."""
    entries = sorted(((entry.stat(), entry) for entry in shelf.iterdir()), key=lambda pair: -pair[0].st_mtime_ns)
    room = MOST_BYTES // SHELVES
    for status, entry in entries:
        if (room := room - status.st_size) < 0:
            entry.unlink(missing_ok=True)
