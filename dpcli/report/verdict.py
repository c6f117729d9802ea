"""The head of a report: whether to trust the run, in words, and its numbers at each start."""

from collections.abc import Mapping, Sequence
from typing import Any

from dpcli.report.document import Markup, facts, notices, number, table, tag
from dpcli.runs.folders import REPORT
from dpcli.runs.run import Run
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Action, Problem, State

MOST_ROWS = 200

MEANINGS = {
    "inaccurate": "The estimated error is more than the accuracy that was asked for.",
    "limit": "The solve ran out of sweeps or seconds before the values settled. Do not rely on this policy.",
    "unbounded": "The total grows without bound, so there is no best policy. The maps show the last sweep.",
    "infeasible": "From at least one start, no policy keeps to the constraints.",
    "violated": "The policy breaks a constraint when it is simulated. Do not rely on it.",
    "not-a-number": "An expression gave something that is not a number, so there is no solution.",
}

ENDINGS = {
    "tolerance": "The values settled at every node.",
    "rounding": "The values settled at every node.",
    "mean-error": "The values settled at the starts and on average, though not at every node.",
    "no-net-drift": "The values settled, but for a few nodes that still move.",
    "stalled": "The changes of the values stopped shrinking.",
    "drift-elsewhere": "The values settled at the starts, and grow without bound at some other states.",
    "policy-cost": "The policy's real cost settled, before the values did.",
    "horizon": "Every step of the horizon was solved.",
    "reachable": "Every state that the starts can reach was solved.",
    "riccati": "The Riccati equation was solved.",
    "accuracy": "The estimated error at the starts is within the accuracy that was asked for.",
    "plans": "The policy follows optimized paths from the starts, and a coarser table elsewhere.",
    "no-gain": "The search found no better paths from the starts.",
}
"""Of a converged run, by the rule that stopped it."""


def badge(status: str) -> Markup:
    return tag("span", status, class_="badge good" if status in ("converged", "passed") else "badge bad")


def is_a_mean(problem: Problem) -> bool:
    """Whether the value is what simulation measures. A premium for risk, or the worth of a choice, is no error."""
    return not (problem.risk or problem.taste_shock)


def real_name(problem: Problem | None, objective: str) -> str:
    """What `simulated` is called."""
    if problem and problem.risk:
        return f"plain mean {objective}"
    return f"real {'worst ' * bool(problem and problem.criterion == 'worst-step')}{objective}"


def convergence_note(run: Run) -> str:
    note = "The residual is the largest change of any node's value in one sweep"
    if run.problem.horizon:
        return f"{note}. With a horizon, a sweep is one step back in time, so it need not shrink."
    if run.status in ("converged", "inaccurate") and run.summary["stopped_by"] not in ("tolerance", "rounding"):
        return f"{note}, so it can stay high far from the paths. The verdict rests on the error at the starts."
    return f"{note}."


def place(values: Mapping[str, float | None], variables: Sequence[State | Action] = ()) -> str:
    words = {variable.name: words_by_value(variable) for variable in variables}
    shown = ((x is not None and words.get(name, {}).get(x)) or number(x, digits=4) for name, x in values.items())
    return ", ".join(
        f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{text}" for name, text in zip(values, shown, strict=True)
    )


def _gap(run: Run, start: Mapping[str, Any]) -> float | None:
    value, real = start["value"], start["simulated"]
    if value is None or real is None or not is_a_mean(run.problem):
        return None
    return abs(real - value) / (max(abs(value), abs(real)) or 1)


def _in_words(run: Run) -> str:
    problem, starts = run.problem, run.summary["starts"]
    ending = ENDINGS.get(run.summary["stopped_by"], "The solve converged.")
    words = [ending if run.status == "converged" else MEANINGS.get(run.status, "")]
    if not starts and run.has_solution:
        words.append("The file lists no starts, so nothing was simulated to check them.")
    judged = [start for start in starts if None not in (start["value"], start["simulated"])]
    if judged and problem.criterion == "worst-step":
        safe = sum(start["value"] is not None and problem.sign * start["value"] <= 0 for start in starts)
        many = f"Safe starts: {safe:,} of {len(starts):,}."
        words.append(many if len(starts) > 1 else f"The start is {'safe' if safe else 'not safe'}.")
    if judged:
        start = max(judged, key=lambda each: _gap(run, each) or 0)
        origin = "the start" if len(starts) == 1 else f"start {starts.index(start) + 1}"
        origin += ", where the two differ most," * (len(starts) > 1 and is_a_mean(problem))
        words.append(_result_in_words(run, origin, start))
    return " ".join(words)


def _result_in_words(run: Run, origin: str, start: Mapping[str, Any]) -> str:
    problem, value = run.problem, number(start["value"], digits=5)
    each = " a step" * (problem.criterion == "average") + " at its worst step" * (problem.criterion == "worst-step")
    each += " as a plain mean" if problem.risk else " on average" * bool(problem.is_random or problem.taste_shock)
    real = number(start["simulated"], start.get("simulated_error"), 5)
    result = f"From {origin} the policy really {'costs' if problem.sign > 0 else 'earns'} {real}{each}"
    if not is_a_mean(problem):
        counted = "weighs the risk" if problem.risk else "counts the taste shocks"
        return f"{result}. The value of {value} {counted}, so their gap is no error."
    if problem.criterion == "worst-step":  # It is near 0 where it matters most, and a share of that says nothing.
        return f"{result}, against a value of {value}."
    return f"{result}, against a value of {value}: a gap of {_gap(run, start):.2%}."


def _error_parts(run: Run) -> Markup | None:
    """At the start whose error is the largest share of its value."""
    starts = run.summary["starts"]
    known = [start for start in starts if start.get("error_estimate") and start["value"] is not None]
    if not known:
        return None
    start = max(known, key=lambda each: each["error_estimate"] / (abs(each["value"]) or 1))
    total, parts = start["error_estimate"], start.get("error_parts") or {}
    share = total / abs(start["value"]) if start["value"] and run.problem.criterion != "worst-step" else 0
    words = f"The value's estimated error is {total:.2g}{f' ({number(100 * share, digits=3)}%)' * bool(share)}"
    words += f" at start {starts.index(start) + 1}." if len(starts) > 1 else "."
    is_stated = run.problem.grid.keys() & set(run.problem.state_names) and not run.problem.states_option("accuracy")
    if run.status == "converged" and is_stated and share > run.problem.options.accuracy:
        words += " The file states a grid and no accuracy, so the resolution's part does not count against the run."
    bars = {
        name: tag("span", tag("meter", value=f"{(part or 0) / total:.3f}"), number(part, digits=2))
        for name, part in parts.items()
    }
    return tag("div", tag("p", words), facts(bars, "figures parts"), class_="error")


def _row(run: Run, position: int, start: Mapping[str, Any]) -> dict[str, object]:
    problem, gap = run.problem, _gap(run, start)
    assessed, parts = run.status not in ("unbounded", "not-a-number"), start.get("error_parts")
    error = number(start["error_estimate"], digits=2) if start.get("error_estimate") else None
    largest = parts and max(parts, key=lambda name: parts[name] or 0)
    return {
        "start": tag("span", position + 1, class_=f"start colour-{position}"),
        "state": place(start["state"], problem.states),
        "first action": place(start["action"], problem.actions) if start["value"] is not None else None,
        "value": "infeasible" if assessed and start["value"] is None else number(start["value"]),
        real_name(problem, run.summary["objective"]): number(start["simulated"], start.get("simulated_error")),
        "gap": None if gap is None or problem.criterion == "worst-step" else f"{gap:.2%}",
        "error estimate": f"{error} ({largest})" if error and largest else error,
        "sampling error": number(start["sampling_error"], digits=2) if start.get("sampling_error") else None,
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
        notices(text for text in summary["warnings"][:MOST_ROWS] if not text.startswith(f"{REPORT} could not be")),
        table(rows) if rows else None,
        tag("p", f"summary.json has {more:,} more starts.", class_="note") if more else None,
        _error_parts(run),
        facts(figures, "figures"),
    )
