"""Recognising the files that a saved problem was read from.

A run may be passed on, so it keeps hashes and no paths. Each file has two: that of its path, which outlasts an edit,
and that of its name and size, which outlasts a move.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

ORIGINS = "origins.txt"


def _hashes(file: Path) -> list[str]:
    facts = [str(file.resolve())]
    if file.is_file():
        facts.append(f"{file.name.casefold()} {file.stat().st_size}")
    return [hashlib.sha256(os.fsencode(fact)).hexdigest() for fact in facts]


def save_origins(files: Iterable[Path], folder: Path) -> None:
    if lines := [f"{digest}\n" for file in files for digest in _hashes(file)]:
        (folder / ORIGINS).write_text("".join(lines), encoding="utf-8")


def is_origin(file: Path, folder: Path) -> bool:
    """Whether the problem saved in `folder` was read from `file`."""
    saved = (folder / ORIGINS).read_bytes() if (folder / ORIGINS).is_file() else b""
    return any(digest.encode() in saved for digest in _hashes(file.resolve()))
