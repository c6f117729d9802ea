"""The page of `dp compare`."""

import math
from typing import Any, BinaryIO

from dpcli.comparison.outcome import Comparison, Entry
from dpcli.model.diagnosis import NotANumber
from dpcli.report.atlas import MOST_NUMBERS
from dpcli.report.differences import difference_atlas
from dpcli.report.document import Markup, notices, number, section, table, tag, write_page
from dpcli.report.verdict import badge, place
from dpcli.spec.errors import BadInput

MOST_STARTS = 8
MOST_MAPS = 6


def write_comparison(comparison: Comparison, stream: BinaryIO) -> None:
    entries, groups = comparison.entries, comparison.groups
    baseline = entries[0].summary
    objective, starts = baseline["objective"], baseline["starts"][:MOST_STARTS]
    runs = {
        group: [
            {"label": entry.label, "seconds": entry.summary["seconds"]["solve"], "starts": _results(entry)}
            for entry in members
        ]
        for group, members in groups.items()
    }
    maps, remarks = _maps(comparison)
    data = {"objective": objective, "groups": list(runs.items()), "maps": maps}
    data["starts"] = [place(start["state"]) for start in starts]
    body = [_verdict(comparison)]
    if starts:
        better = "Lower" if objective == "cost" else "Higher"
        note = f"{better} and further left is better. A run with no finite result has no point."
        body.append(section(f"Real {objective} against time", note=note, place="costs"))
    if len(entries) > 1:
        note = " ".join([f"The baseline is {entries[0].label}.", *remarks])
        body.append(section("Where they differ", note=note, place="maps" if maps else None))
    write_page(stream, f"{baseline['name']}: comparison", body, data, "comparison.js")


def _results(entry: Entry) -> list[dict[str, float | None]]:
    keys = ("value", "simulated", "simulated_error")
    return [{key: start.get(key) for key in keys} for start in entry.summary["starts"][:MOST_STARTS]]


def _maps(comparison: Comparison) -> tuple[list[dict[str, Any]], list[str]]:
    """The first run of each other group against the baseline; with one group, the other seeds."""
    baseline, *others = comparison.entries
    others = [members[0] for members in comparison.groups.values()][1:] or others
    maps, remarks = [], [f"Maps are drawn for the first {MOST_MAPS} runs."] * (len(others) > MOST_MAPS)
    for entry in others[:MOST_MAPS]:
        if not (entry.run and baseline.run):
            remarks.append(f"{entry.label} has no map: a summary.json holds no tables.")
            continue
        try:
            found = difference_atlas(entry.run, baseline.run, MOST_NUMBERS / min(len(others), MOST_MAPS))
        except (BadInput, NotANumber) as failure:
            remarks.append(f"{entry.label} has no map: {failure}.")
            continue
        if found:
            maps.append({"label": entry.label, "atlas": found})
        else:
            remarks.append(f"{entry.label} has no map: it shares no states with the baseline.")
    return maps, remarks


def _mean(entry: Entry, key: str) -> float | None:
    found = [start[key] for start in entry.summary["starts"]]
    return None if not found or None in found else math.fsum(found) / len(found)


def _verdict(comparison: Comparison) -> Markup:
    entries, groups = comparison.entries, list(comparison.groups)
    baseline, rows = entries[0].summary, []
    mean = "mean " * (len(baseline["starts"]) > 1)
    for entry in entries:
        summary, is_baseline = entry.summary, entry is entries[0]
        regression = f"{entry.regression:+.3g} ({entry.relative_regression:+.2%})"
        row = {
            "run": tag("span", tag("i", class_=f"dot colour-{groups.index(entry.group) % 8}"), entry.label),
            "status": badge(summary["status"]),
            "method": summary["method"],
            "states": f"{summary['states']:,}",
            "seconds": number(summary["seconds"]["solve"], digits=3),
            "slowdown": None if is_baseline else number(entry.slowdown, digits=3),
            f"{mean}value": number(_mean(entry, "value")),
            f"{mean}real {baseline['objective']}": number(_mean(entry, "simulated")),
            "regression": "baseline" if is_baseline else regression,
        }
        rows.append(row)
    failed, checks = len(comparison.failures), len(comparison.checks)
    words = f"{failed} of {checks} checks failed." if failed else "Every check passed."
    return tag(
        "header",
        tag("h1", f"{baseline['name']}: comparison", badge("passed" if comparison.passed else "failed")),
        tag(
            "p",
            f"{words} A regression is how much worse than the baseline a run really does, at its worst start.",
            class_="verdict",
        ),
        notices(comparison.failures, "failures"),
        notices(comparison.warnings),
        table(rows),
    )
