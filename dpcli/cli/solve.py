"""dp solve"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcli.cli import options, output
from dpcli.cli.output import number, point

if TYPE_CHECKING:
    from dpcli.runs.run import Run


def solve(
    context: typer.Context,
    spec: options.SpecArgument,
    folder: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Save here, not in outputs/NAME/N.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the run that DIR holds.")] = False,
    method: options.Method = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    from_run: Annotated[Path | None, typer.Option(metavar="RUN", help="Start from this run's values.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint.")] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no report.html.")] = False,
    as_json: options.Json = False,
) -> int:
    """Solve a problem and save the run."""
    from dpcli import api

    with output.telling_of_interruption():
        run = api.solve(
            spec,
            options.overrides(assignments),
            method=method,
            output=folder,
            force=force,
            device=device,
            threads=threads,
            from_run=from_run,
            resume=resume,
            report=not no_report,
            progress=output.shows_progress(),
            began=context.obj,
        )
    output.finish(run.summary, as_json, _lines(run))
    return 0 if run.status == "converged" else output.UNTRUSTED


def _lines(run: Run) -> Iterator[str]:
    summary, problem, seconds = run.summary, run.problem, run.summary["seconds"]
    yield f"{problem.name}: {run.status} in {seconds['total']:.2f} s"
    # The residual and the bound are those of the worst node, and say nothing where another rule ended the solve.
    bound, rule = summary["error_bound"], summary["stopped_by"]
    error = f", stopped by {rule}" if rule else ""
    error += f", within {bound:.2g} of the table's fixed point" if bound and rule == "tolerance" else ""
    error += f", residual {summary['residual']:.2g}" if run.status == "limit" and summary["residual"] else ""
    facts = {
        "method": f"{summary['method']} on the {summary['device'].upper()}, {summary['states']:,} states",
        "chose": output.choices(summary["choices"]),
        "sweeps": f"{summary['sweeps']:,}{error}",
        "time": f"{seconds['solve']:.2f} s solving, {seconds['compile']:.2f} s compiling",
        "run": summary["run"],
        "report": str(Path(summary["run"], "report.html")) if "report.html" in summary["files"] else "",
    }
    yield from output.aligned([(f"  {label}", text) for label, text in facts.items() if text])
    rows = [
        {
            "start": point(start["state"], problem.states),
            "value": number(start["value"], start.get("sampling_error")),
            "bound": number(start["bound"]) if "bound" in start else "",
            "estimated error": "" if start.get("error_estimate") is None else _estimate(start),
            f"simulated {summary['objective']}{' (plain mean)' * bool(problem.risk)}": number(
                start["simulated"], start.get("simulated_error")
            ),
            "violations": f"{start['violation_rate']:.2%}" if start.get("violation_rate") else "",
            "action": point(start["action"], problem.actions) if problem.actions else "",
        }
        for start in summary["starts"]
    ]
    if rows:
        yield from ["", *output.table(rows)]


def _estimate(start: dict[str, Any]) -> str:
    total, parts = start["error_estimate"], start.get("error_parts") or {}
    return f"{total:.2g}" + (f" ({max(parts, key=parts.__getitem__)})" if total and parts else "")
