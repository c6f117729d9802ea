"""Solves of one problem with changing parameters, each of which builds on those before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dpcli.audit.solution import Solution
from dpcli.expr.operations import Array
from dpcli.iterate.banded import Elimination
from dpcli.iterate.method import Context, Snapshot
from dpcli.methods import driver
from dpcli.spec.problem import Problem

Watch = Callable[[Snapshot, driver.Result], None]


@dataclass
class Kept:
    """What was measured once for all the solves on one grid."""

    discretisation: Array | None = None
    """The error of the resolution at each start."""
    fineness: float | None = None
    """Of their distributions, once one is asked for."""


@dataclass
class Solved:
    result: driver.Result
    kept: Kept
    unaudited: Context | None
    """That of a solve which kept the resolution, until it is audited."""

    def audited(self) -> driver.Result:
        if self.unaudited:
            known = self.kept.discretisation
            fits = known is not None and len(known) == len(self.result.problem.starts)
            driver.conclude(self.result, self.unaudited, known if fits else None)
            self.unaudited = None
        return self.result


class Series:
    def __init__(self) -> None:
        self._last: Solution | None = None
        self._elimination: Elimination | None = None
        self._kept = Kept()

    def _suits(self, problem: Problem) -> bool:
        from dpcli.grid.again import can_keep_resolution

        return self._last is not None and can_keep_resolution(self._last, problem)

    def solve(self, problem: Problem, context: Context, watch: Watch | None = None) -> Solved:
        keeps = self._suits(problem)
        context = replace(context, keeps_resolution=keeps, warnings=list(context.warnings), choices={})
        context.warm_start, context.elimination = (self._last, self._elimination) if keeps else (None, None)
        result = driver.solve(problem, context, watch)
        if not keeps:
            self._kept = Kept(result.error_parts.get("resolution"))
        # With a horizon every solve begins from the first, and so does not depend on those in between.
        if result.solution and result.status != "unbounded" and not (keeps and problem.horizon):
            self._last, self._elimination = result.solution, context.elimination
        context.warm_start = context.elimination = None
        return Solved(result, self._kept, context if keeps else None)

    def solve_surely(self, problem: Problem, context: Context, watch: Watch | None) -> driver.Result:
        """Audited at once. Where the kept resolution does not do, it begins afresh."""
        if self._suits(problem):
            if (result := self.solve(problem, context, watch).audited()).status == "converged":
                return result
            self._last = None
        return self.solve(problem, context, watch).audited()
