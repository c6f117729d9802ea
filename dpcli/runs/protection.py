"""What no output may replace: a file that the command reads, a problem file or its data, or a file of any run."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dpcli.records import record
from dpcli.runs.examples import data_files
from dpcli.runs.folders import REPORT, WORK, refusal
from dpcli.runs.summary import SUMMARY, read_summary
from dpcli.spec import limits
from dpcli.spec.errors import BadInput
from dpcli.spec.origins import is_origin
from dpcli.spec.yamlfile import read_yaml_file

if TYPE_CHECKING:
    from dpcli.runs.run import Run

_YAML = (".yaml", ".yml")


@record
class Inputs:
    """The files and the folders of the runs that a command reads."""

    files: Sequence[Path] = ()
    runs: Sequence[Path] = ()

    @classmethod
    def of_runs(cls, runs: Sequence[Run], files: Sequence[Path] = ()) -> Inputs:
        # A run's own file may be a link to somewhere outside its folder.
        own = [run.folder / name for run in runs for name in (SUMMARY, *run.summary["files"])]
        return cls([*own, *map(Path.absolute, files)], [run.folder for run in runs])

    def protect(self, *outputs: Path) -> None:
        """Refuse outputs that would lose something, or that plainly cannot be written."""
        for i, path in enumerate(outputs):
            if cause := _why_unwritable(path):
                raise refusal(path, f"it cannot be written: {cause}")
            if cause := self._why_kept(path):
                raise refusal(path, f"{cause}; write somewhere else")
            if path.resolve() in map(Path.resolve, outputs[:i]):
                raise refusal(path, "two outputs of this command would have this name; write somewhere else")

    def _why_kept(self, path: Path) -> str | None:
        if run := _run_holding(path):
            return f"this file is part of the run {run}"
        if not path.is_file():
            return None
        if any(_is_same(path, file) for file in self.files):
            return "this command reads this file"
        if any(is_origin(path, folder) for folder in self.runs):
            return "the run was solved from this file"
        if path.resolve().suffix.lower() in _YAML or is_json_problem(path):
            return "this may be a problem file"
        if problem := next(_problems_reading(path), None):
            return f"this is a data file of {problem}"
        return None


def is_json_problem(path: Path) -> bool:
    """JSON is YAML too, so a `.json` file may be a problem."""
    if path.suffix.lower() != ".json" or path.stat().st_size > limits.FILE_BYTES:
        return False
    try:
        return "system" in json.loads(path.read_bytes())
    except (ValueError, TypeError, RecursionError):
        return False


def _is_same(one: Path, other: Path) -> bool:
    """Asking the file system sees through links, and through letter case where that does not count."""
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        return False


def _why_unwritable(path: Path) -> str | None:
    if path.is_dir():
        return "this is a folder"
    if path.exists() and not path.is_file():
        return None
    try:
        folder = next(parent for parent in path.resolve().parents if parent.exists())
    except RuntimeError:
        return "its links form a loop"
    if not folder.is_dir():
        return f"{folder} is a file, not a folder"
    return None if os.access(folder, os.W_OK) else f"there is no permission to write in {folder}"


def _run_holding(path: Path) -> Path | None:
    """The run, finished or not, that has a file at `path`. Other files may be kept in a run's folder."""
    for place in (path.resolve(), Path(os.path.abspath(path))):
        for folder in place.parents:
            if folder.name == WORK:
                return folder.parent
            if not (os.path.isfile(folder / SUMMARY) and os.path.isfile(folder / "problem.yaml")):
                continue
            try:
                names = read_summary(folder / SUMMARY)["files"]
            except (BadInput, OSError):  # Damaged, or from a newer dp: any file beside the summary may be its own.
                names = [place.name] if place.parent == folder and place.exists() else []
            if any(place == folder / name or _is_same(place, folder / name) for name in (SUMMARY, REPORT, *names)):
                return folder
    return None


def _problems_reading(path: Path) -> Iterator[Path]:
    """Those that name `path` as data, among the problem files beside it, one folder up, and in the current folder."""
    place = path.resolve()
    names = {os.fsencode(each.name).lower() for each in (path, place)}
    for folder in dict.fromkeys((place.parent, place.parent.parent, Path.cwd())):
        for file in (file for suffix in _YAML for file in folder.glob(f"*{suffix}")):
            with suppress(BadInput, OSError):
                is_readable = file.is_file() and file.stat().st_size <= limits.FILE_BYTES
                text = file.read_bytes().lower() if is_readable else b""
                content = read_yaml_file(file).data if any(name in text for name in names) else None
                is_problem = isinstance(content, dict) and "system" in content
                if is_problem and any(_is_same(place, folder / name) for name in data_files(content)):
                    yield file
