"""One solve from end to end: claim a folder, resume, checkpoint, save, and clean up after a failure."""

from pathlib import Path

from dpcli.iterate.method import Context, Snapshot
from dpcli.methods import driver
from dpcli.records import record
from dpcli.runs.checkpoint import Checkpointer, find_checkpoint, read_checkpoint
from dpcli.runs.folders import CHECKPOINT, OUTPUTS, Claim, claim_folder, claim_next, numbered, refusal
from dpcli.runs.identity import differences, fingerprint
from dpcli.runs.run import Run
from dpcli.runs.saving import Reporter, facts_of, save_run
from dpcli.runs.series import Series, Watch
from dpcli.runs.summary import SUMMARY
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import Problem

GPU_METHODS = ("value-iteration", "policy-iteration", "monte-carlo", "random-actions")


@record
class Destination:
    """`folder`, or else the next numbered folder in `parent`, which is by default `outputs/<name>`."""

    folder: Path | None = None
    force: bool = False
    resume: bool = False
    parent: Path | None = None


def solve_and_save(
    problem: Problem,
    context: Context,
    place: Destination,
    watch: Watch | None,
    report: Reporter | None,
    began: float,
    series: Series | None = None,
) -> Run:
    if context.device == "gpu":
        _require_gpu_form(problem)
    identity = fingerprint(problem)
    parent = place.parent or OUTPUTS / problem.name
    earlier, file = None, None
    if place.resume:
        earlier, file = find_checkpoint([place.folder] if place.folder else numbered(parent), identity)
        if not file and place.folder and (place.folder / SUMMARY).is_file() and not place.force:
            return _already_finished(place.folder, identity)
        if not file:
            context.warnings.append("there was no checkpoint to resume, so this solve began at the start")
    resumed = read_checkpoint(file) if file else None
    if place.folder:
        claim = claim_folder(place.folder, may_hold_run=place.force or earlier is not None)
    elif earlier and not (file and file.parent == earlier):
        claim = claim_folder(earlier, may_hold_run=True)
    else:
        claim = claim_next(parent)

    keeper = None
    try:
        keeper = Checkpointer(claim.work / CHECKPOINT, identity)
        context.resume, context.scratch = resumed.checkpoint if resumed else None, claim.work / "scratch"
        context.scratch.mkdir(exist_ok=True)
        watch, history = _both(keeper.watch, watch), resumed.history if resumed else None
        result = (
            series.solve_surely(problem, context, watch) if series else driver.solve(problem, context, watch, history)
        )
        context.warm_start = None  # It may map the files of the run that is replaced.
        run = save_run(claim, result, facts_of(problem, context.threads), keeper, report, began)
    except BaseException as failure:
        _give_up(claim, keeper, failure)
        raise
    claim.release()
    return run


def _require_gpu_form(problem: Problem) -> None:
    method = problem.options.method
    if method == "auto":
        method = driver.plan(problem).choices.get("method", "the method that suits this problem")
    if method not in GPU_METHODS:
        raise BadInput(f"{method} has no GPU form; use --device cpu, or a method among {', '.join(GPU_METHODS)}")


def _both(first: Watch, second: Watch | None) -> Watch:
    def watch(snapshot: Snapshot, result: driver.Result) -> None:
        first(snapshot, result)
        if second:
            second(snapshot, result)

    return watch


def _already_finished(folder: Path, identity: dict[str, str]) -> Run:
    """A job that is simply run again with --resume, after it had ended, gets its result."""
    run = Run(folder)
    if changed := differences(run.summary["fingerprint"], identity):
        raise refusal(folder, f"this is a finished run of another problem (it differs in {', '.join(changed)})")
    run.summary["warnings"].append("this run had already ended, and keeps no checkpoint; nothing was solved")
    return run


def _give_up(claim: Claim, keeper: Checkpointer | None, failure: BaseException) -> None:
    """Keep the folder if it holds a checkpoint that is worth resuming, and say so in a note on `failure`."""
    if claim.is_finished or (claim.staging / SUMMARY).exists():
        claim.release(keep_work=not claim.is_finished)
        failure.add_note(f"the run is in {claim.shown}" + ("" if claim.is_finished else f" and {claim.staging}"))
        return
    try:
        if keeper and isinstance(failure, KeyboardInterrupt):
            keeper.save(keeper.file)
    except OSError as error:
        failure.add_note(f"the last sweep could not be saved: {error.strerror}")
    finally:
        resumable = (claim.work / CHECKPOINT).exists() and not (isinstance(failure, BadInput) and claim.is_fresh)
        claim.release(keep_work=resumable)
    if isinstance(failure, OSError) and not failure.filename:
        failure.filename = str(claim.shown)
    if resumable:
        failure.add_note(f"{claim.shown} holds a checkpoint: the same command with --resume goes on from it")
