"""The Python interface. Every command of `dp` is one of these calls, or a method of `Run`. Nothing is printed."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpcli.audit.assessment import Assessment
from dpcli.comparison.outcome import Comparison
from dpcli.expr.parse import shown
from dpcli.iterate.method import Context
from dpcli.methods import driver
from dpcli.runs.examples import Spec, find_spec
from dpcli.runs.folders import REPORT, find_run, refusal
from dpcli.runs.progress import progress_bar
from dpcli.runs.run import Run
from dpcli.runs.series import Series
from dpcli.runs.solving import Destination, solve_and_save
from dpcli.runs.summary import to_json
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem, reload
from dpcli.spec.problem import Problem

if TYPE_CHECKING:
    from dpcli.runs.in_memory import UnsavedRun

__all__ = ["BadInput", "Comparison", "Model", "Run", "check", "compare", "export", "load", "solve", "write_report"]

DEVICES = ("auto", "cpu", "gpu")
MOST_THREADS = 4096
MOST_REPORTS = 32
"""Of the runs of a comparison, for its page to link to. Each takes 5 MB."""


def load(run: str | Path | Run) -> Run:
    """A saved run. `outputs/<name>` means the newest finished one."""
    return run if isinstance(run, Run) else Run(find_run(run))


def solve(
    spec: Spec,
    set: Mapping[str, Any] | None = None,
    *,
    method: str | None = None,
    output: str | Path | None = None,
    force: bool = False,
    device: str = "auto",
    threads: int | None = None,
    from_run: str | Path | Run | None = None,
    resume: bool = False,
    report: bool = True,
    progress: bool = False,
    began: float | None = None,
) -> Run:
    """Solve a problem file, or a dict that may hold arrays, and save the run. Look at its `status`.

    `set` maps dotted keys to values. `began` is the `time.perf_counter()` that `seconds.total` counts from.
    """
    began = began or time.perf_counter()
    context, problem = _context(device, threads), _problem(spec, set, method)
    if from_run is not None:
        earlier = load(from_run)
        if earlier.problem.state_names != problem.state_names:
            theirs, ours = (", ".join(each.state_names) for each in (earlier.problem, problem))
            raise refusal(Path(earlier.summary["run"]), f"this run has the states {theirs}, and the problem has {ours}")
        context.warm_start = earlier.solution
        del earlier  # Its files may be replaced, which Windows refuses while they are mapped.
    with progress_bar(problem.name) if progress else nullcontext() as watch:
        place = Destination(None if output is None else Path(output), force, resume)
        return solve_and_save(problem, context, place, watch, write_report if report else None, began)


class Model:
    """A problem that is read once and solved with many parameters. It takes what `dpcli.solve` takes."""

    def __init__(
        self,
        spec: Spec,
        set: Mapping[str, Any] | None = None,
        *,
        method: str | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.problem, self._context = _problem(spec, set, method), _context(device, threads)
        self._series = Series()

    def solve(self, set: Mapping[str, Any] | None = None) -> UnsavedRun:
        """With these dotted keys changed for this solve alone. It begins from an earlier solution and, on a grid, keeps
        the resolution of the first, so that results are smooth in the parameters."""
        from dpcli.runs.in_memory import UnsavedRun

        began, problem = time.perf_counter(), reload(self.problem, set) if set else self.problem
        solved = self._series.solve(problem, self._context)
        return UnsavedRun(solved, self._context.threads, time.perf_counter() - began, write_report)


def check(spec: Spec, set: Mapping[str, Any] | None = None, *, method: str | None = None) -> dict[str, Any]:
    """What a problem means, and the states, memory and time that solving it would take."""
    from dpcli.runs.meaning import meaning

    problem = _problem(spec, set, method)
    return meaning(problem, driver.plan(problem))


def write_report(run: str | Path | Run, assessment: Assessment | None = None) -> Path:
    """Write a run's `report.html`, and return its path."""
    from dpcli.report import page

    run = load(run)
    page.write_report(run, assessment)
    return run.folder / REPORT


def export(
    run: str | Path | Run, to: str, path: str | Path, *, policy: str | None = None, dtype: str = "float"
) -> dict[str, Any]:
    """Write a run as csv, npz, python or c, and return facts about what was written."""

    from dpcli import exports

    return exports.export(load(run), to, Path(path), policy, dtype)


def compare(
    *items: Spec | Run,
    methods: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    repeats: int = 1,
    set: Mapping[str, Any] | None = None,
    max_regression: str | float | None = None,
    max_slowdown: float | None = None,
    junit: str | Path | None = None,
    output: str | Path | None = None,
    force: bool = False,
    device: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Measure runs, summaries and problems against the first. Each problem is solved once for every method, every
    combination of `vary` and every seed. `max_regression` is a share, as "1%", or an amount."""
    from dpcli.comparison.candidates import gather
    from dpcli.comparison.files import RUNS, Files
    from dpcli.comparison.judging import Thresholds, judge, require_same_starts

    thresholds, folder = Thresholds.read(max_regression, max_slowdown), None if output is None else Path(output)
    files = Files(None if junit is None else Path(junit), folder)
    files.require_free_folder(force)
    varied = {**({"solver.method": methods} if methods else {}), **(vary or {})}
    candidates = gather(items, set or {}, varied, repeats)
    files.protect(candidates)
    if len(candidates) == 1 and thresholds != Thresholds():
        raise BadInput("a threshold needs a baseline and at least one run to hold against it")
    require_same_starts({candidate.entry.label: candidate.starts for candidate in candidates}, thresholds)
    # Planning refuses a bad variant before any is solved, and keeps imports out of the first one's time.
    for problem in {each.entry.group: each.problem for each in candidates if each.problem}.values():
        driver.plan(problem)
    # Times can be compared only if every solve does the same work.
    chained = vary and repeats == 1 and max_slowdown is None and all(key.startswith("parameters.") for key in varied)
    series, item = None, None
    for number, candidate in enumerate(candidates, 1):
        if chained and candidate.item is not item:
            series, item = Series(), candidate.item
        if candidate.problem:
            context, place = _context(device, threads), Destination(parent=folder and folder / RUNS)
            context.warnings += candidate.warnings
            with progress_bar(f"{number} of {len(candidates)}") if progress else nullcontext() as watch:
                report = write_report if folder and number <= MOST_REPORTS else None
                saved = solve_and_save(candidate.problem, context, place, watch, report, time.perf_counter(), series)
            candidate.entry.summary, candidate.entry.run = saved.summary, Run(saved.folder, saved.summary)
            del saved  # Its tables need not stay in memory beside the next solve's.
    dropped = dict.fromkeys(warning for candidate in candidates for warning in candidate.warnings)
    comparison = judge([candidate.entry for candidate in candidates], thresholds, list(dropped))
    _write_comparison(comparison, files.junit, folder)
    return comparison


def _write_comparison(comparison: Comparison, junit: Path | None, folder: Path | None) -> None:
    """All of its files or none, so that they never tell of two different comparisons."""
    from dpcli.comparison.files import JSON, PAGE
    from dpcli.comparison.junit import write_junit
    from dpcli.runs.atomic import Batch

    with Batch() as batch:
        if junit:
            with batch.replacing(junit) as stream:
                write_junit(comparison, stream)
        if folder:
            from dpcli.report.comparison import write_comparison

            with batch.replacing(folder / JSON) as stream:
                stream.write(to_json(comparison.summary()).encode())
            with batch.replacing(folder / PAGE) as stream:
                write_comparison(comparison, stream, folder)


def _problem(spec: Spec, overrides: Mapping[str, Any] | None, method: str | None) -> Problem:
    return load_problem(find_spec(spec), {**(overrides or {}), **({} if method is None else {"solver.method": method})})


def _context(device: str, threads: int | None) -> Context:
    if device not in DEVICES:
        raise BadInput(f"the device is one of {', '.join(DEVICES)}, not {shown(device)}")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MOST_THREADS):
        raise BadInput(f"threads is a whole number from 1 to {MOST_THREADS}, not {shown(threads)}")
    return Context(threads, device)
