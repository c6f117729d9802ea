"""A run that has not been saved."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.mass.chain import PolicyChain
from dpcli.methods import driver
from dpcli.model.violation import constraint_lines
from dpcli.runs.checkpoint import Checkpointer
from dpcli.runs.folders import CHECKPOINT, claim_folder
from dpcli.runs.protection import Inputs
from dpcli.runs.run import Run
from dpcli.runs.saving import Reporter, facts_of, save_run, summary_of
from dpcli.runs.series import Solved


class UnsavedRun(Run):
    """It is audited when its `status` or `summary` is first read. Whatever needs its files gets temporary ones."""

    def __init__(self, solved: Solved, threads: int | None, seconds: float, reporter: Reporter) -> None:
        self._solved, self._threads, self._seconds, self._reporter = solved, threads, seconds, reporter
        self._open(solved.result.problem, solved.result.solution)

    @cached_property
    def _result(self) -> driver.Result:
        with self.lock:
            return self._solved.audited()

    @cached_property
    def summary(self) -> dict[str, Any]:  # type: ignore[override]
        found = summary_of(self._result, "in memory", self._facts)
        found["seconds"]["total"] = self._seconds
        return found

    @property
    def _facts(self) -> dict[str, Any]:
        return facts_of(self.problem, self._threads)

    @property
    def has_solution(self) -> bool:
        return self._solved.result.solution is not None

    @property
    def constraint_lines(self) -> Mapping[str, int]:
        return constraint_lines(self.problem)

    @cached_property
    def history(self) -> dict[str, Array]:
        return dict(
            zip(
                driver.HISTORY_COLUMNS,
                np.reshape(self._solved.result.history, (-1, len(driver.HISTORY_COLUMNS))).T,
                strict=True,
            )
        )

    @cached_property
    def folder(self) -> Path:  # type: ignore[override]
        self._temporary = TemporaryDirectory()
        return self.save(self._temporary.name, report=False).folder

    @cached_property
    def _chain(self) -> PolicyChain:
        kept = self._solved.kept
        kept.fineness = kept.fineness or self._fineness()
        chain = PolicyChain(self.solution, self.lock, kept.fineness)
        chain.is_one_of_many = True
        return chain

    def inputs(self, files: Sequence[Path] = ()) -> Inputs:
        return Inputs([*self.problem.source.inputs, *map(Path.absolute, files)])

    def save(self, folder: str | Path, *, force: bool = False, report: bool = True) -> Run:
        """Write it to `folder`, which must be empty or new unless `force` replaces a run there. Returns the saved
        run."""
        claim, reporter = claim_folder(Path(folder), may_hold_run=force), self._reporter if report else None
        try:
            facts = self._facts
            keeper = Checkpointer(claim.work / CHECKPOINT, facts["fingerprint"])
            return save_run(claim, replace(self._result), facts, keeper, reporter, time.perf_counter() - self._seconds)
        finally:
            claim.release()
