"""Writing a run. Its files are made aside and moved in when whole, with `summary.json` last."""

import gc
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from dpcli import __version__
from dpcli.audit.assessment import Assessment
from dpcli.iterate.saved import sealed
from dpcli.methods.driver import HISTORY_COLUMNS, Result
from dpcli.model.violation import constraint_lines
from dpcli.runs.checkpoint import Checkpointer
from dpcli.runs.folders import CHECKPOINT, REPORT, Claim
from dpcli.runs.identity import fingerprint, machine
from dpcli.runs.run import HISTORY, Run
from dpcli.runs.summary import FORMAT, SUMMARY, plain, read_summary, to_json
from dpcli.spec.load import save_problem
from dpcli.spec.problem import Problem

RELOADED_STATES = 10_000_000
"""A solution this large, over all its steps, is let go once it is saved, since the report maps its files, which would
be a second copy."""

LOCKS_MAPPED_FILES = os.name == "nt"
"""Windows moves and deletes no file that is mapped."""

Reporter = Callable[[Run, Assessment | None], object]


def save_run(
    claim: Claim, result: Result, facts: dict[str, Any], keeper: Checkpointer, report: Reporter | None, began: float
) -> Run:
    """`facts` go into the summary, and `began` is where `seconds.total` counts from."""
    problem, solution, staging = result.problem, result.solution, claim.staging
    shutil.rmtree(staging, ignore_errors=True)
    interrupted = False
    try:
        save_problem(problem, staging)
        rows = (f"{int(n)},{t:.6g},{int(size)},{float(r)!r},{float(e)!r}" for n, t, size, r, e in result.history)
        (staging / HISTORY).write_text("\n".join([",".join(HISTORY_COLUMNS), *rows, ""]), encoding="utf-8")
        stored = solution and {
            "kind": solution.kind,
            "settings": solution.save(staging),
            "rigour": sealed(vars(solution.model.rigour)),
        }
        if result.status == "limit":
            keeper.save(staging / CHECKPOINT)
        summary: dict[str, Any] = summary_of(result, str(claim.shown), facts) | {"solution": stored}
        summary["seconds"]["total"] = time.perf_counter() - began
        if is_reloaded := bool(solution and solution.size * (problem.horizon or 1) >= RELOADED_STATES):
            solution = result.solution = result.last = keeper.last = None
            gc.collect()
        run = Run(staging, summary, problem, solution)
        if report:
            try:
                report(run, result.assessment)
            except (Exception, KeyboardInterrupt) as error:  # The tables may have taken hours, unlike the page.
                interrupted = isinstance(error, KeyboardInterrupt)
                (staging / REPORT).unlink(missing_ok=True)
                summary["warnings"].append(f"{REPORT} could not be written ({type(error).__name__}: {error})")
        summary["files"] = sorted(path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
        summary["seconds"]["total"] = time.perf_counter() - began
        (staging / SUMMARY).write_text(to_json(summary), encoding="utf-8")
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    if is_reloaded:
        run = Run(staging, summary, problem)
    if LOCKS_MAPPED_FILES and (is_reloaded or (claim.folder / SUMMARY).is_file()):
        gc.collect()  # A solution's readers refer to one another.
    # Ctrl-C reaches only the main thread, so it cannot stop the move between the old run and the new.
    with ThreadPoolExecutor(1) as mover:
        mover.submit(_move_in, claim, summary["files"], durably=keeper.file.exists()).result()
    if interrupted:
        raise KeyboardInterrupt
    run.folder = claim.folder
    return run


def facts_of(problem: Problem, threads: int | None) -> dict[str, Any]:
    return {
        "machine": machine(threads),
        "fingerprint": fingerprint(problem),
        "lines": constraint_lines(problem),
        "files": [],
    }


def summary_of(result: Result, folder: str, facts: dict[str, Any]) -> dict[str, Any]:
    problem, found = result.problem, result.assessment
    episodes = len(found.episodes.cost) // len(found.value) if found else 1
    head = {"status": result.status, "run": folder, "name": problem.name}
    tail = {"simulation": {"seed": problem.options.seed, "episodes": episodes}, "format": FORMAT, "dp": __version__}
    return plain(head | {"objective": problem.objective} | result.summary() | tail | facts)


def _move_in(claim: Claim, names: list[str], durably: bool) -> None:
    staging, folder = claim.staging, claim.folder
    replacing = (folder / SUMMARY).is_file()
    if replacing or durably:
        # An old run or a checkpoint is about to go, so the new files must outlast a power cut first.
        for name in (*names, SUMMARY):
            with (staging / name).open("ab") as stream:
                os.fsync(stream.fileno())
    if replacing:
        _remove_run(folder)
    for name in (*names, SUMMARY):
        target = folder / name
        target.parent.mkdir(exist_ok=True, parents=True)
        if replacing and os.path.lexists(target):
            target.rename(target.with_name(f"{target.name}.kept-{time.time_ns()}"))  # The user's, not the run's.
        (staging / name).replace(target)
    claim.is_finished = True


def _remove_run(folder: Path) -> None:
    """Delete the files that the run's summary lists, and nothing outside its folder whatever the summary says."""
    root = folder.resolve()
    for name in (SUMMARY, REPORT, *read_summary(folder / SUMMARY)["files"]):
        path = folder / name
        if path.parent.resolve().is_relative_to(root) and path.is_file():
            path.unlink()
            if path.parent != folder:
                with suppress(OSError):
                    path.parent.rmdir()
