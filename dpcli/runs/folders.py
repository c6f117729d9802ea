"""Finding a run's folder, and claiming one so that no two solves share it.

A solve works in WORK inside its folder. Whoever made the last `owner-N` file there owns the folder for as long as that
process lives; making the next one is atomic, so two processes cannot both take over from a dead one.
"""

import itertools
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from dpcli.runs.summary import SUMMARY, read_summary
from dpcli.spec.errors import BadInput, Fault

OUTPUTS = Path("outputs")
WORK = "dp-unfinished"
REPORT = "report.html"
CHECKPOINT = "checkpoint.npz"


def refusal(path: Path, message: str) -> BadInput:
    return BadInput(Fault(str(path), None, message))


def numbered(parent: Path) -> list[Path]:
    """The numbered entries of a folder, newest first."""
    found = [path for path in parent.glob("[0-9]*") if path.name.isascii() and path.name.isdigit()]
    return sorted(found, key=lambda path: int(path.name), reverse=True)


def find_run(given: str | Path) -> Path:
    """The folder that RUN means: a run, its summary, the parent of numbered runs, or the name of one in outputs."""
    path = Path(given)
    if not path.exists() and len(path.parts) == 1 and (OUTPUTS / path).is_dir():
        path = OUTPUTS / path
    if path.name == SUMMARY and path.is_file():
        return path.parent
    if not path.is_dir():
        cause = "this is a file; a run is the folder that dp solve makes" if path.exists() else "there is no such run"
        raise refusal(path, cause)
    candidates = [path, *numbered(path)]
    for folder in candidates:
        if (folder / SUMMARY).is_file():
            return folder
    if any((folder / WORK).is_dir() for folder in candidates):
        raise refusal(path, "no run here has finished; dp solve --resume goes on with one that was stopped")
    raise refusal(path, f"this folder holds no run: it has no {SUMMARY}")


def is_in_use(folder: Path) -> bool:
    return _owners(folder)[1]


def _owners(folder: Path) -> tuple[int, bool]:
    """How many processes have owned the folder, and whether the last still does."""
    count = next(n for n in itertools.count() if not (folder / WORK / f"owner-{n + 1}").exists())
    last = folder / WORK / f"owner-{count}"
    try:
        if not (text := last.read_text(encoding="utf-8")):
            return count, time.time() - last.stat().st_mtime < 2  # Its maker is about to write it.
        pid, claimed = text.split()
        return count, has_run_since(int(pid), float(claimed))
    except (FileNotFoundError, ValueError):
        return count, False


def has_run_since(pid: int, moment: float) -> bool:
    """A process that began later has only been given the same number."""
    import psutil

    try:
        process = psutil.Process(pid)
        return process.create_time() < moment + 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Claim:
    """A folder that this process alone may write. `work` holds whatever is not yet part of a finished run."""

    def __init__(self, folder: Path, made: list[Path]) -> None:
        """`made` are the folders, innermost first, that did not exist before this solve."""
        self.shown, self.folder, self._made = folder, folder.absolute(), [path.absolute() for path in made]
        self.work, self.staging, self.is_finished = self.folder / WORK, self.folder / WORK / "new", False
        self.work.mkdir(parents=True, exist_ok=True)
        count, in_use = _owners(folder)
        self._owner, self.is_fresh = self.work / f"owner-{count + 1}", count == 0
        if in_use:
            raise FileExistsError
        try:
            with self._owner.open("x", encoding="utf-8") as stream:
                stream.write(f"{os.getpid()} {time.time()}")
        except FileExistsError:
            raise
        except OSError:
            self.release(keep_work=not self.is_fresh)
            raise

    def release(self, keep_work: bool = False) -> None:
        """Give the folder up. Without `keep_work` the unfinished work goes, and with it any folder made for it."""
        if keep_work:
            with suppress(OSError):
                self._owner.write_text("released", encoding="utf-8")
            return
        shutil.rmtree(self.work, ignore_errors=True)
        with suppress(OSError):
            for folder in self._made:
                folder.rmdir()


def _missing(folder: Path) -> list[Path]:
    return list(itertools.takewhile(lambda path: not path.exists(), [folder, *folder.parents]))


def claim_next(parent: Path) -> Claim:
    """The next numbered folder in `parent`."""
    made, number = _missing(parent), 0
    if parent.exists() and not parent.is_dir():
        raise refusal(parent, "this is a file, where a folder for the runs is needed")
    while True:
        number = max([number, *(int(path.name) for path in numbered(parent)[:1])]) + 1
        folder = parent / str(number)
        parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError, FileNotFoundError):
            folder.mkdir()
            return Claim(folder, [folder, *made])


def claim_folder(folder: Path, may_hold_run: bool) -> Claim:
    """The folder that the user named, which must be empty unless it may hold a run and does."""
    if folder.exists() and not folder.is_dir():
        raise refusal(folder, "this is a file, where a folder for the run is needed")
    busy = refusal(folder, "another solve is writing to this folder")
    if is_in_use(folder):
        raise busy
    finished, unfinished = (folder / SUMMARY).is_file(), (folder / WORK).is_dir()
    if not (finished or unfinished) and folder.exists() and any(folder.iterdir()):
        raise refusal(folder, "this folder holds files and no run; name an empty or new one")
    if finished:
        read_summary(folder / SUMMARY)
    if (finished or unfinished) and not may_hold_run:
        held = "a run" if finished else "an unfinished run, which --resume continues"
        raise refusal(folder, f"this folder holds {held}; --force replaces it")
    try:
        claim = Claim(folder, _missing(folder))
    except FileExistsError:
        raise busy from None
    if not may_hold_run and (folder / SUMMARY).exists():
        claim.release()
        raise busy
    return claim
