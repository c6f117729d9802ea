"""A run's `report.html`."""

from typing import Any

from dpcli.audit.assessment import Assessment
from dpcli.model.diagnosis import NotANumber
from dpcli.report.bounds import bound_chart
from dpcli.report.document import Markup, even_picks, facts, number, packed, section, tag, write_page
from dpcli.report.fields import landmarks, levels, run_atlas
from dpcli.report.journeys import journeys
from dpcli.report.masses import long_run_bars
from dpcli.report.verdict import convergence_note, verdict
from dpcli.runs.atomic import replacing
from dpcli.runs.folders import REPORT
from dpcli.runs.run import Run
from dpcli.spec.points import words_by_value

MOST_SWEEPS = 1500
MOST_CHARACTERS = 100_000


def write_report(run: Run, assessment: Assessment | None = None) -> None:
    """A solve passes its `assessment`, whose paths are then drawn. Without one they are simulated and refined."""
    problem, patient = run.problem, assessment is None
    variables = [
        {
            "name": each.name,
            "words": words_by_value(each),
            "discrete": each.kind != "continuous",
            "levels": levels(each),
        }
        for each in problem.states + problem.actions
    ]
    data: dict[str, Any] = {"variables": variables, "states": len(problem.states), "dt": problem.dt}
    data |= {"name": problem.name, "total": "worst step" if problem.criterion == "worst-step" else "total"}
    body: list[Markup | None] = [verdict(run)]
    if run.has_solution:
        if bound := bound_chart(run):
            data["bound"], kind = bound, run.summary["choices"]["bound"]
            note = f"At the first start. No policy can beat the bound ({kind})."
            body.append(section("Bound against time", note=note, place="bound"))
        try:
            data |= {
                "journeys": journeys(run, assessment),
                "atlas": run_atlas(run, patient),
                "landmarks": landmarks(run),
                "masses": long_run_bars(run, patient),
            }
            body += _drawings(run, data)
        except NotANumber as failure:  # A map reaches states that the solve never had to.
            body.append(section("Value and policy", note=f"The maps could not be drawn: {failure}"))
    if (sweeps := len(run.history["sweep"])) > 1:
        picks = even_picks(sweeps, MOST_SWEEPS)
        data["history"] = {name: packed(column[picks]) for name, column in run.history.items()}
        body.append(section("Convergence", note=convergence_note(run), place="history"))
    text = (run.folder / "problem.yaml").read_text(encoding="utf-8")
    text = text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}\n# problem.yaml has the rest."
    body += [section("How it was solved", facts(_choices(run))), section("Problem file", tag("pre", text))]
    with replacing(run.folder / REPORT) as stream:
        write_page(stream, f"{problem.name}: {run.status}", body, data, "run.js")


def _drawings(run: Run, data: dict[str, Any]) -> list[Markup]:
    scattered = "points" in (data["landmarks"] or ())
    note = "Far from the sampled states, which are shown below, these maps are extrapolated." if scattered else None
    sections = [section("Value and policy", note=note, place="atlas")]
    if paths := data["journeys"]:
        note = None
        if (episodes := paths[0]["episodes"]) > 1:
            note = f"The bands hold 50% and 90% of {episodes} episodes, of those still running. The thin line is one."
        if len(paths) < len(run.problem.starts):
            note = f"The first {len(paths)} of {len(run.problem.starts):,} starts. {note or ''}"
        sections.append(section("Simulated paths", note=note, place="journeys"))
    if marks := data["landmarks"]:
        note = f"{marks['count']:,} in all" + f", of which {marks['shown']:,} are drawn" * (
            marks["shown"] < marks["count"]
        )
        sections.append(section("Cells" if "low" in marks else "Sampled states", note=f"{note}.", place="landmarks"))
    if data["masses"]:
        note = "Where the policy keeps each state, computed without sampling."
        sections.append(section("In the long run", note=note, place="masses"))
    return sections


def _choices(run: Run) -> dict[str, str]:
    summary = run.summary
    found = {key: summary.get(key) for key in ("method", "stopped_by")}
    # These are of the worst node, and say nothing where another rule ended the solve.
    found["residual"] = summary.get("residual") if run.status == "limit" else None
    found["error_bound"] = summary.get("error_bound") if summary.get("stopped_by") == "tolerance" else None
    found |= summary.get("choices", {})
    found |= {"seconds": summary["seconds"], "machine": summary["machine"]}
    return {key.replace("_", " "): _worded(value) for key, value in found.items() if value is not None}


def _worded(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_worded(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(map(_worded, value))
    return number(value, digits=3) if isinstance(value, float) else str(value)
