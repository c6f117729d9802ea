"""Solves of one problem with changing parameters, each of which builds on those before it."""

from collections.abc import Callable
from dataclasses import replace

from dpcli.audit.solution import Solution
from dpcli.expr.operations import Array
from dpcli.iterate.method import Context, Snapshot
from dpcli.methods import driver
from dpcli.spec.problem import Problem

Watch = Callable[[Snapshot, driver.Result], None]


class Series:
    def __init__(self) -> None:
        self._last: Solution | None = None
        self._inverse: Array | None = None
        self._discretisation: Array | None = None

    def _suits(self, problem: Problem) -> bool:
        from dpcli.grid.again import can_keep_resolution

        return self._last is not None and can_keep_resolution(self._last, problem)

    def solve(
        self, problem: Problem, context: Context, watch: Watch | None = None
    ) -> tuple[driver.Result, Callable[[], driver.Result]]:
        """The result, and what audits it, which a solve that keeps the resolution leaves until it is asked."""
        keeps = self._suits(problem)
        context = replace(context, keeps_resolution=keeps, warnings=list(context.warnings), choices={})
        context.warm_start, context.inverse = (self._last, self._inverse) if keeps else (None, None)
        result = driver.solve(problem, context, watch)
        if not keeps:
            self._discretisation = result.error_parts.get("resolution")
        # With a horizon every solve begins from the first, and so does not depend on those in between.
        if result.solution and result.status != "unbounded" and not (keeps and problem.horizon):
            self._last, self._inverse = result.solution, context.inverse
        context.warm_start, known = None, self._discretisation
        discretisation = known if known is not None and len(known) == len(problem.starts) else None

        def audited() -> driver.Result:
            if keeps:
                driver.conclude(result, context, discretisation)
            return result

        return result, audited

    def solve_surely(self, problem: Problem, context: Context, watch: Watch | None) -> driver.Result:
        """Audited at once. Where the kept resolution does not do, it begins afresh."""
        if self._suits(problem):
            if (result := self.solve(problem, context, watch)[1]()).status == "converged":
                return result
            self._last = None
        return self.solve(problem, context, watch)[1]()
