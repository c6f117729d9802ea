"""The page of `dp compare`."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from dpcli.comparison.outcome import Comparison, Entry
from dpcli.comparison.ranking import standings
from dpcli.model.diagnosis import NotANumber
from dpcli.report.atlas import MOST_NUMBERS
from dpcli.report.differences import difference_atlas
from dpcli.report.document import Markup, notices, number, section, table, tag, write_page
from dpcli.report.verdict import MOST_ROWS, badge, place, real_name
from dpcli.runs.folders import REPORT
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import Problem

MOST_STARTS = 8
MOST_MAPS = 6
MOST_NAMED = 5


def write_comparison(comparison: Comparison, stream: BinaryIO, folder: Path) -> None:
    """`folder` is where the page will be, which its links start from."""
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
    real = real_name(_problem(entries[0]), objective)
    data = {
        "name": f"{baseline['name']} comparison",
        "objective": objective,
        "real": real,
        "groups": list(runs.items()),
        "maps": maps,
    }
    data["starts"] = [place(start["state"]) for start in starts]
    body = [_verdict(comparison, real, folder)]
    if starts:
        better = "Lower" if objective == "cost" else "Higher"
        note = f"{better} and further left is better. A run with no finite result has no point."
        body.append(section(f"{real.capitalize()} against time", note=note, place="costs"))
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


def _problem(entry: Entry) -> Problem | None:
    with suppress(BadInput):  # Its file is damaged, which the maps tell.
        return entry.run.problem if entry.run else None
    return None


def _linked(entry: Entry, folder: Path) -> Markup | str:
    if not (entry.run and (report := entry.run.folder / REPORT).is_file()):
        return entry.label
    try:
        address = quote(os.fsencode(Path(os.path.relpath(report.resolve(), folder.resolve())).as_posix()))
    except ValueError:  # on another drive
        address = report.as_uri()
    return tag("a", entry.label, href=address)


def _best_in_words(comparison: Comparison, real: str) -> str:
    ranked, baseline = standings(comparison), comparison.entries[0]
    if not ranked:
        return "No run has a result to trust at every start, so none is best."
    (best, *others), starts = ranked, len(baseline.results)
    real = "value" if baseline.judged_by == "value" else real
    result = f"a {real} of {number(best.cost * baseline.sign + 0.0, best.error)}"
    result += f", on average over the {starts:,} starts" * (starts > 1)
    if not others:
        return f"{best.group} is the only one with a result to trust: {result}."
    if tied := [other.group for other in others if other.ties_with(best)]:
        names = f"{', '.join([best.group, *tied[:-1]])} and {tied[-1]}"
        names = names if len(tied) < MOST_NAMED else f"{best.group} and {len(tied)} others"
        return f"It is a tie between {names}{', to within chance' * bool(best.error)}: {result}."
    margin = others[0].cost - best.cost
    share = f" ({100 * margin / abs(others[0].cost):.3g}%)" if others[0].cost else ""
    return f"{best.group} is best, by {margin:.3g}{share} over {others[0].group}: {result}."


def _warnings(comparison: Comparison) -> list[str]:
    """The comparison's own, then each of its runs', once."""
    runs: dict[str, list[str]] = {}
    for entry in comparison.entries:
        for warning in entry.summary["warnings"]:
            if warning not in comparison.warnings:
                runs.setdefault(warning, []).append(entry.label)
    return [*comparison.warnings, *(f"{', '.join(labels)}: {warning}" for warning, labels in runs.items())][:MOST_ROWS]


def _verdict(comparison: Comparison, real: str, folder: Path) -> Markup:
    entries, groups = comparison.entries, list(comparison.groups)
    baseline, rows = entries[0].summary, []
    mean = " (mean of starts)" * (len(baseline["starts"]) > 1)
    for entry in entries:
        summary, is_baseline = entry.summary, entry is entries[0]
        regression = f"{entry.regression:+.3g} ({entry.relative_regression:+.2%})"
        row = {
            "run": tag("span", tag("i", class_=f"dot colour-{groups.index(entry.group) % 8}"), _linked(entry, folder)),
            "status": badge(summary["status"]),
            "method": summary["method"],
            "states": f"{summary['states']:,}",
            "seconds": number(summary["seconds"]["solve"], digits=3),
            "slowdown": None if is_baseline else number(entry.slowdown, digits=3),
            f"value{mean}": number(_mean(entry, "value")),
            f"{real}{mean}": number(_mean(entry, "simulated")),
            "regression": "baseline" if is_baseline else regression,
        }
        rows.append(row)
    failed, checks = len(comparison.failures), len(comparison.checks)
    is_gated = any(check.kind != "status" for check in comparison.checks)
    words = "Every check passed." if is_gated else "No threshold was set, so only the statuses were checked."
    words = f"{failed} of {checks} checks failed." if failed else words
    outcome = badge("failed") if failed else badge("passed") if is_gated else None
    return tag(
        "header",
        tag("h1", f"{baseline['name']}: comparison", outcome),
        tag("p", _best_in_words(comparison, real), class_="verdict"),
        tag("p", f"{words} A regression is how much worse than the baseline a run really does, at its worst start."),
        notices(comparison.failures, "failures"),
        notices(_warnings(comparison)),
        table(rows),
    )
