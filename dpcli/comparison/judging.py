"""Measuring each run of a comparison against the first, and holding it to the thresholds."""

import math
from typing import Self

from dpcli.audit.assessment import assess, standard_error
from dpcli.comparison.outcome import Check, Comparison, Entry
from dpcli.expr.parse import shown
from dpcli.records import record
from dpcli.runs.identity import differences
from dpcli.runs.run import Run
from dpcli.runs.summary import plain
from dpcli.simulate.rollout import roll_out
from dpcli.spec.errors import BadInput

SIMULATED = ("simulated", "simulated_error", "violation_rate")
ROUNDING = 1e-9
"""A difference below this share of a cost, or of 1, is none."""


@record
class Thresholds:
    regression: float | None = None
    relative: bool = False
    slowdown: float | None = None

    @classmethod
    def read(cls, regression: str | float | None, slowdown: float | None) -> Self:
        if slowdown is not None and not slowdown > 0:
            raise BadInput(f"--max-slowdown is a factor above 0, such as 2, not {slowdown}")
        if regression is None:
            return cls(slowdown=slowdown)
        text = str(regression).strip()
        try:
            limit = float(text.removesuffix("%"))
        except ValueError:
            limit = math.nan
        if not math.isfinite(limit):
            raise BadInput(f"--max-regression is a share such as 1% or an amount such as 0.5, not {shown(text)}")
        return cls(limit / 100 if text.endswith("%") else limit, text.endswith("%"), slowdown)


def require_same_starts(starts: dict[str, list[dict[str, float]]], thresholds: Thresholds) -> None:
    """`starts` holds the start states of each labelled run."""
    (first, wanted), *others = starts.items()
    if not wanted and thresholds.regression is not None:
        raise BadInput(f"{first} has no starts, and --max-regression compares the cost from them")
    for label, found in others:
        if len(found) != len(wanted) or not all(map(_same_state, found, wanted)):
            raise BadInput(f"{label} and {first} have different starts, so their costs cannot be compared")


def _same_state(one: dict[str, float], other: dict[str, float]) -> bool:
    return one.keys() == other.keys() and all(math.isclose(one[k], other[k], abs_tol=1e-12) for k in one)


def judge(entries: list[Entry], thresholds: Thresholds, warnings: list[str]) -> Comparison:
    comparison, baseline = Comparison(entries, warnings=warnings), entries[0]
    _share_draws(entries, warnings)
    for entry in entries:
        status = entry.summary["status"]
        comparison.checks.append(Check(entry.label, "status", status == "converged", f"the status is {status}"))
        if entry is not baseline:
            _measure(entry, baseline)
            warnings += _caveats(entry, baseline)
            comparison.checks += _checks(entry, thresholds)
    return comparison


def _share_draws(entries: list[Entry], warnings: list[str]) -> None:
    """Simulate again each run that met other noise than the rest. A summary alone cannot be, so it sets the draws."""
    noisy = [entry for entry in entries if entry.summary["simulation"]["episodes"] > 1]
    for entry in noisy:
        setter = next((other for other in noisy if not other.run), noisy[0])
        draws, is_mean = setter.summary["simulation"], _is_plain_mean(setter)
        if entry.summary["simulation"] == draws and _is_plain_mean(entry) == is_mean:
            continue
        if not entry.run:
            warnings.append(f"{entry.label} and {setter.label} met different noise, so part of their gap is chance")
            continue
        found = _simulated_again(entry.run, draws["seed"], draws["episodes"], is_mean)
        starts = [
            start if start["simulated"] is None else start | dict(zip(SIMULATED, new, strict=True))
            for start, new in zip(entry.summary["starts"], found, strict=False)
        ]
        entry.summary = entry.summary | plain({"starts": starts, "simulation": draws})


def _is_plain_mean(entry: Entry) -> bool:
    """Whether its `simulated` is the mean over its episodes, and not taken from their Bellman residuals."""
    return bool(entry.summary["format"] == 1)


def _simulated_again(run: Run, seed: int, episodes: int, as_mean: bool) -> list[tuple[float, ...]]:
    """SIMULATED, for each start."""
    if as_mean:
        runs = roll_out(
            run.model, run.controller(), run.problem.starts.T, episodes=episodes, seed=seed, shared_draws=True
        )
        costs, broken = run.problem.sign * runs.cost.reshape(-1, episodes), runs.violations.reshape(-1, episodes) > 0
        return list(zip(costs.mean(axis=1), standard_error(costs), broken.mean(axis=1), strict=True))
    found = assess(run.solution, (seed, episodes))
    errors = 0 * found.simulated if found.simulated_error is None else found.simulated_error
    return list(zip(run.problem.sign * found.simulated + 0.0, errors, found.violation_rate, strict=True))


def _costs(entry: Entry) -> list[float]:
    return [math.inf if result is None else entry.sign * result for result in entry.results]


def _measure(entry: Entry, baseline: Entry) -> None:
    gaps, shares = [], []
    for cost, base in zip(_costs(entry), _costs(baseline), strict=True):
        gap = 0.0 if math.isclose(cost, base, rel_tol=ROUNDING, abs_tol=ROUNDING**2) else cost - base
        gaps.append(gap)
        shares.append(gap / abs(base) if 0 < abs(base) < math.inf else gap and math.copysign(math.inf, gap))
    entry.regression, entry.relative_regression = max(gaps, default=0.0), max(shares, default=0.0)
    entry.slowdown = max(entry.summary["seconds"]["solve"], 1e-9) / max(baseline.summary["seconds"]["solve"], 1e-9)


def _caveats(entry: Entry, baseline: Entry) -> list[str]:
    own, base, found = entry.summary, baseline.summary, []
    if changed := differences(own["fingerprint"], base["fingerprint"], model_only=True):
        found.append(f"{entry.label} is a different model from the baseline (it differs in {', '.join(changed)})")
    here, there = (summary["machine"] | {"device": summary["device"]} for summary in (own, base))
    if changed := [f"{key} {here[key]} against {there.get(key)}" for key in here if here[key] != there.get(key)]:
        found.append(f"{entry.label} ran on a different machine from the baseline ({', '.join(changed)})")
    rate, base_rate = (max((s.get("violation_rate") or 0 for s in run["starts"]), default=0) for run in (own, base))
    if rate > base_rate:
        found.append(
            f"{entry.label} breaks a constraint in {rate:.2%} of episodes and the baseline in {base_rate:.2%}; "
            "such an episode is cut short, which may flatter its cost"
        )
    return found


def _checks(entry: Entry, limits: Thresholds) -> list[Check]:
    checks = []
    if limits.regression is not None:
        found = entry.relative_regression if limits.relative else entry.regression
        amount, limit = (f"{100 * x:.4g}%" if limits.relative else f"{x:.6g}" for x in (found, limits.regression))
        passed = found <= limits.regression + ROUNDING * abs(limits.regression)
        checks.append(Check(entry.label, "regression", passed, f"the regression is {amount}; the limit is {limit}"))
    if limits.slowdown is not None:
        message = f"the slowdown is {entry.slowdown:.3g} times; the limit is {limits.slowdown:g}"
        checks.append(Check(entry.label, "slowdown", entry.slowdown <= limits.slowdown, message))
    return checks
