"""dp compare"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcli.cli import options, output
from dpcli.cli.output import number

if TYPE_CHECKING:
    from dpcli.comparison.outcome import Comparison


def compare(
    items: Annotated[
        list[Path], typer.Argument(metavar="(RUN | SPEC | summary.json)...", help="The first is the baseline.")
    ],
    methods: Annotated[str | None, typer.Option(metavar="a,b", help="Solve each SPEC by each of these.")] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=v1,v2", help="Solve each SPEC with each value. Repeatable.")
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="Solve each SPEC with this many seeds.")] = 1,
    assignments: options.Set = None,
    max_regression: Annotated[
        str | None, typer.Option(metavar="1%", help="Fail on a simulated cost worse by this share, or amount.")
    ] = None,
    max_slowdown: Annotated[
        float | None, typer.Option(metavar="2", help="Fail on a solve slower by this factor.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the checks as JUnit XML.")] = None,
    folder: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write an HTML page, and the new runs, here.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Allow a DIR that holds an earlier comparison.")] = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> int:
    """Compare runs, methods or settings, and fail on a regression."""
    from dpcli import api
    from dpcli.spec.points import split_at_commas

    with output.telling_of_interruption():
        comparison = api.compare(
            *items,
            methods=split_at_commas(methods or ""),
            vary=options.varied(vary),
            repeats=repeats,
            set=options.overrides(assignments),
            max_regression=max_regression,
            max_slowdown=max_slowdown,
            junit=junit,
            output=folder,
            force=force,
            device=device,
            threads=threads,
            progress=output.shows_progress(),
        )
    output.finish(comparison.summary(), as_json, _lines(comparison))
    return 0 if comparison.passed else output.FAILED if comparison.converged else output.UNTRUSTED


def _lines(comparison: Comparison) -> Iterator[str]:
    rows = []
    for entry in comparison.entries:
        summary, is_baseline = entry.summary, entry is comparison.entries[0]
        row = {"run": entry.label, "status": summary["status"], "method": summary["method"]}
        row |= {"states": f"{summary['states']:,}", "seconds": f"{summary['seconds']['solve']:.3g}"}
        row["slowdown"] = "" if is_baseline else f"{entry.slowdown:.3g}"
        row["regression"] = "baseline" if is_baseline else f"{entry.regression:+.3g} ({entry.relative_regression:+.2%})"
        for i, start in enumerate(summary["starts"] or [None]):
            rows.append((row if i == 0 else {}) | (_at_start(start, len(summary["starts"]) > 1) if start else {}))
    yield from output.table(rows)
    if spreads := list(_spreads(comparison)):
        yield from ["", *output.table(spreads)]
    yield from ["", *([f"FAILED {failure}" for failure in comparison.failures] or ["passed"])]


def _at_start(start: dict[str, Any], named: bool) -> dict[str, str]:
    simulated = number(start["simulated"], start.get("simulated_error"))
    return {"start": output.point(start["state"]) * named, "value": number(start["value"]), "simulated": simulated}


def _spreads(comparison: Comparison) -> Iterator[dict[str, str]]:
    import statistics

    for group, entries in comparison.groups.items():
        seconds = statistics.median(entry.summary["seconds"]["solve"] for entry in entries)
        for starts in zip(*(entry.summary["starts"] for entry in entries), strict=True):
            if len(costs := [start["simulated"] for start in starts if start["simulated"] is not None]) > 1:
                row = {"over seeds": group, "start": output.point(starts[0]["state"]), "runs": str(len(costs))}
                row |= {"mean": number(statistics.fmean(costs)), "std": f"{statistics.stdev(costs):.2g}"}
                yield row | {
                    "least": number(min(costs)),
                    "most": number(max(costs)),
                    "median seconds": f"{seconds:.3g}",
                }
