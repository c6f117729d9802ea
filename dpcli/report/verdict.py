"""The head of a report: whether to trust the run, in words, and its numbers at each start."""

from collections.abc import Mapping, Sequence
from typing import Any

from dpcli.report.document import Markup, facts, notices, number, table, tag
from dpcli.runs.run import Run
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Action, State

MOST_ROWS = 200

MEANINGS = {
    "converged": "The values settled.",
    "inaccurate": "The values settled, but their estimated error is more than the accuracy that was asked for.",
    "limit": "The solve ran out of sweeps or seconds before the values settled. Do not rely on this policy.",
    "unbounded": "The total grows without bound, so there is no best policy. The maps show the last sweep.",
    "infeasible": "From at least one start, no policy keeps to the constraints.",
    "violated": "The policy breaks a constraint when it is simulated. Do not rely on it.",
    "not-a-number": "An expression gave something that is not a number, so there is no solution.",
}


def badge(status: str) -> Markup:
    return tag("span", status, class_="badge good" if status in ("converged", "passed") else "badge bad")


def place(values: Mapping[str, float | None], variables: Sequence[State | Action] = ()) -> str:
    words = {variable.name: words_by_value(variable) for variable in variables}
    shown = ((x is not None and words.get(name, {}).get(x)) or number(x, digits=4) for name, x in values.items())
    return ", ".join(
        f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{text}" for name, text in zip(values, shown, strict=True)
    )


def _gap(start: Mapping[str, Any]) -> float | None:
    value, real = start["value"], start["simulated"]
    return None if value is None or real is None else abs(real - value) / (max(abs(value), abs(real)) or 1)


def _in_words(run: Run) -> str:
    words, starts = [MEANINGS.get(run.status, "")], run.summary["starts"]
    if not starts and run.has_solution:
        words.append("The file lists no starts, so nothing was simulated to check them.")
    if judged := [start for start in starts if _gap(start) is not None]:
        start = max(judged, key=lambda each: _gap(each) or 0)
        origin = "the start" if len(starts) == 1 else f"start {starts.index(start) + 1}, where the two differ most,"
        verb = "costs" if run.problem.sign > 0 else "earns"
        each = " a step" * (run.problem.criterion == "average") + " on average" * run.problem.is_random
        words.append(
            f"From {origin} the policy really {verb} {number(start['simulated'], start.get('simulated_error'), 5)}"
            f"{each}, against a value of {number(start['value'], digits=5)}: a gap of {_gap(start):.2%}."
        )
        if start.get("error_estimate"):
            parts = ", ".join(f"{name} {x:.2g}" for name, x in start.get("error_parts", {}).items() if x)
            words.append(f"The value's estimated error is {start['error_estimate']:.2g}{f' ({parts})' * bool(parts)}.")
    return " ".join(words)


def _row(run: Run, position: int, start: Mapping[str, Any]) -> dict[str, object]:
    problem, gap = run.problem, _gap(start)
    assessed = run.status not in ("unbounded", "not-a-number")
    return {
        "start": tag("span", position + 1, class_=f"start colour-{position}"),
        "state": place(start["state"], problem.states),
        "first action": place(start["action"], problem.actions) if start["value"] is not None else None,
        "value": "infeasible" if assessed and start["value"] is None else number(start["value"]),
        f"real {run.summary['objective']}": number(start["simulated"], start.get("simulated_error")),
        "gap": None if gap is None else f"{gap:.2%}",
        "error estimate": start.get("error_estimate") and number(start["error_estimate"], digits=2),
        "sampling error": start.get("sampling_error") and number(start["sampling_error"], digits=2),
        "violations": f"{start['violation_rate']:.2%}" if start.get("violation_rate") else None,
    }


def verdict(run: Run) -> Markup:
    summary, problem = run.summary, run.problem
    rows = [_row(run, i, start) for i, start in enumerate(summary["starts"][:MOST_ROWS])]
    more = len(summary["starts"]) - len(rows)
    figures = {
        "method": summary["method"],
        "states": f"{summary['states']:,}",
        "sweeps": f"{summary['sweeps']:,}",
        "solve time": f"{summary['seconds']['solve']:.3g} s",
        "device": summary["device"],
    }
    return tag(
        "header",
        tag("h1", problem.name, badge(run.status)),
        tag("p", problem.description, class_="description") if problem.description else None,
        tag("p", _in_words(run), class_="verdict"),
        notices(summary["warnings"][:MOST_ROWS]),
        table(rows) if rows else None,
        tag("p", f"summary.json has {more:,} more starts.", class_="note") if more else None,
        facts(figures, "figures"),
    )
