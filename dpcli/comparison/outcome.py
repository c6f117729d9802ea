"""The outcome of `dp compare`, as plain data. Costs and rewards carry the user's sign."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dpcli.records import record

if TYPE_CHECKING:
    from dpcli.runs.run import Run


@dataclass
class Entry:
    """One run of a comparison."""

    label: str
    group: str
    """The label less the seed: the entries of one group differ in their seed alone."""
    summary: dict[str, Any]
    """The `solve` object, with `simulated` taken on the comparison's shared noise draws. None is not finite."""
    run: Run | None = None
    """None where only a `summary.json` was given."""
    regression: float = 0.0
    """How much worse than the baseline `results` are at the worst start; negative where it is better everywhere,
    and infinite where this run has no finite result and the baseline has."""
    relative_regression: float = 0.0
    """The same as a share of the baseline's result, at the start where that is largest."""
    slowdown: float = 1.0
    """`seconds.solve` over the baseline's."""

    @property
    def sign(self) -> int:
        """By which its results become costs."""
        return 1 if self.summary["objective"] == "cost" else -1

    @property
    def judged_by(self) -> str:
        """The key of a start that says how good the run is. A mean over paths would count caution as a loss."""
        return "value" if "risk" in self.summary["fingerprint"] else "simulated"

    @property
    def results(self) -> list[float | None]:
        return [start[self.judged_by] for start in self.summary["starts"]]

    @property
    def errors(self) -> list[float]:
        key = "error_estimate" if self.judged_by == "value" else "simulated_error"
        return [start.get(key) or 0.0 for start in self.summary["starts"]]


@record
class Check:
    """One test of one entry. `kind` is status, regression or slowdown."""

    label: str
    kind: str
    passed: bool
    message: str


@dataclass
class Comparison:
    entries: list[Entry]
    """The first is the baseline. All have the same starts, in the same order."""
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        return [f"{check.label}: {check.message}" for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def converged(self) -> bool:
        return all(entry.summary["status"] == "converged" for entry in self.entries)

    @property
    def groups(self) -> dict[str, list[Entry]]:
        groups: dict[str, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(entry.group, []).append(entry)
        return groups

    def summary(self) -> dict[str, Any]:
        """The `compare` object. It may hold non-finite numbers."""
        measures = ("label", "group", "regression", "relative_regression", "slowdown")
        runs = [entry.summary | {name: getattr(entry, name) for name in measures} for entry in self.entries]
        return {"passed": self.passed, "failures": self.failures, "warnings": self.warnings, "runs": runs}
