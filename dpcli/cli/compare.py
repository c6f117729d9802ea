"""dp compare"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dpcli.cli import options, output
from dpcli.cli.output import number

if TYPE_CHECKING:
    from dpcli.runs.comparison import Comparison


@click.command(epilog=f"The first run is the baseline. {options.RUN} {options.SPEC}")
@click.argument("items", nargs=-1, required=True, type=options.PATH, metavar="(RUN | SPEC | summary.json)...")
@click.option("--methods", default="", metavar="a,b", help="Solve each SPEC by each of these.")
@options.repeatable("--vary", "vary", "KEY=v1,v2", "Solve each SPEC with each value.")
@options.count("--repeats", "Solve each SPEC with this many seeds.", default=1)
@options.assignments
@click.option("--max-regression", metavar="1%", help="Fail on a simulated cost worse by this share, or amount.")
@click.option("--max-slowdown", type=float, metavar="2", help="Fail on a solve slower by this factor.")
@click.option("--junit", type=options.PATH, metavar="FILE", help="Write the checks as JUnit XML.")
@options.folder("Write an HTML page, and the new runs, here.")
@click.option("--force", is_flag=True, help="Allow a DIR that holds an earlier comparison.")
@options.device
@options.threads
@options.as_json
def compare(
    items: Sequence[Path],
    methods: str,
    vary: Sequence[str],
    assignments: Sequence[str],
    folder: Path | None,
    as_json: bool,
    **settings: Any,
) -> int:
    """Compare runs, methods or settings, and fail on a regression."""
    from dpcli import api
    from dpcli.spec.points import split_at_commas

    varied: dict[str, list[Any]] = {}
    for key, values in (options.named_parts(text, "KEY=v1,v2") for text in vary):
        varied.setdefault(key, []).extend(options.overrides([f"{key}={v}"])[key] for v in split_at_commas(values))
    with output.telling_of_interruption():
        comparison = api.compare(
            *items,
            methods=split_at_commas(methods),
            vary=varied,
            set=options.overrides(assignments),
            output=folder,
            progress=output.shows_progress(),
            **settings,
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
