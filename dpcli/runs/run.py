"""A saved run, and asking it for values and actions. Numbers here carry the user's sign."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dpcli.expr.operations import Array
from dpcli.expr.parse import shown
from dpcli.model.step import Model
from dpcli.runs.identity import differences, fingerprint
from dpcli.runs.quick_check import QuickCheck
from dpcli.runs.summary import SUMMARY, damaged, read_summary
from dpcli.solvers.driver import HISTORY_COLUMNS
from dpcli.solvers.registry import solution_class
from dpcli.solvers.solution import Solution
from dpcli.spec.errors import BadInput, Fault
from dpcli.spec.load import load_problem
from dpcli.spec.points import checked_states
from dpcli.spec.problem import Problem
from dpcli.trajectory.rollout import Controller

if TYPE_CHECKING:
    from dpcli.runs.simulation import Simulation

POLICIES = ("auto", "nearest", "linear", "cubic")
HISTORY = "history.csv"


class Run:
    """The files of a run are read when first needed. `value`, `action`, `q` and `simulate` take one state, or an
    (n, d) array of states in file order, and may be called from several threads."""

    def __init__(
        self,
        folder: Path,
        summary: dict[str, Any] | None = None,
        problem: Problem | None = None,
        solution: Solution | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.summary = summary or read_summary(folder / SUMMARY) | {"run": str(folder)}
        """The content of `summary.json`, with None for every number that is not finite."""
        self._controllers: dict[str | None, Controller] = {}
        self._lock = threading.RLock()
        if problem:
            self.problem = problem
        if solution:
            self.solution, self.model = solution, solution.model

    def __repr__(self) -> str:
        return f"<Run {self.summary['run']}: {self.status}>"

    @property
    def status(self) -> str:
        return self.summary["status"]

    @property
    def cautions(self) -> list[str]:
        """What whoever uses this run should be told."""
        return [] if self.status == "converged" else [f"this run ended as {self.status}, so it is not to be trusted"]

    @cached_property
    def problem(self) -> Problem:
        problem = load_problem(self.folder / "problem.yaml")
        if changed := differences(self.summary["fingerprint"], fingerprint(problem)):
            cause = f"{', '.join(changed)} changed after the solve; dp simulate --set tries another plant"
            raise damaged(self.folder / "problem.yaml", cause)
        return problem

    @cached_property
    def model(self) -> Model:
        return Model(self.problem)

    @property
    def has_solution(self) -> bool:
        """False where the solve ended on something that is not a number."""
        return self.summary.get("solution") is not None

    @cached_property
    def solution(self) -> Solution:
        from zipfile import BadZipFile

        if not self.has_solution:
            raise BadInput(Fault(self.summary["run"], None, f"this run ended as {self.status}, and holds no policy"))
        model, saved = self.model, self.summary["solution"]
        try:
            return solution_class(saved["kind"]).load(model, self.folder, saved["settings"])
        except BadInput:
            raise
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
            raise damaged(self.folder, f"its tables cannot be read ({type(error).__name__}: {error})") from error

    @cached_property
    def history(self) -> dict[str, Array]:
        """The columns sweep, seconds, states, residual and error, with one entry a sweep."""
        try:
            rows = [line.split(",") for line in (self.folder / HISTORY).read_text(encoding="utf-8").splitlines()[1:]]
            table = np.array(rows, dtype=float).reshape(len(rows), len(HISTORY_COLUMNS))
        except (OSError, ValueError) as error:
            raise damaged(self.folder / HISTORY, error) from error
        return dict(zip(HISTORY_COLUMNS, table.T, strict=True))

    def controller(self, policy: str | None = None) -> Controller:
        """The unchecked policy, with one row a variable, for one thread at a time."""
        if policy not in self._controllers:
            if policy is not None and policy not in POLICIES:
                raise BadInput(f"the policy is one of {', '.join(POLICIES)}, not {shown(policy)}")
            self._controllers[policy] = self.solution.controller(policy)
        return self._controllers[policy]

    def value(self, states: ArrayLike, step: int = 0) -> Any:
        """The best cost or reward from here on, a float or an (n,) array. It is infinite where infeasible."""
        columns, single = self._columns(states)
        with self._lock:
            return self._signed(self.solution.values(columns, self.checked_step(step, last=True)), single)

    def action(self, states: ArrayLike, step: int = 0, policy: str | None = None) -> Array:
        """The best action, an (m,) or (n, m) array. It is NaN where the state is infeasible."""
        columns, single = self._columns(states)
        step = self.checked_step(step)
        with self._lock:
            actions = self.controller(policy)(columns, step).T.astype(float, order="C")
            values = self.solution.values(columns, step)
            if single:
                return actions[0] if values[0] < math.inf else np.full(actions.shape[1], np.nan)
            actions[values == math.inf] = np.nan
        return actions

    def q(self, states: ArrayLike, actions: ArrayLike, step: int = 0) -> Any:
        """The cost or reward of taking `actions` for one step and the policy after it; infinite where not allowed."""
        from dpcli.runs.actions import allowed, paired

        columns, single = self._columns(states)
        step = self.checked_step(step)
        columns, chosen, one_action = paired(self.problem, columns, actions)
        with self._lock:
            costs = self.solution.q_values(columns, chosen, step)
            costs = np.where(allowed(self.model, columns, chosen, step), costs, np.inf)
        return self._signed(costs, single and one_action)

    def simulate(
        self,
        starts: ArrayLike | None = None,
        *,
        steps: int | None = None,
        step: int = 0,
        episodes: int | None = None,
        seed: int | None = None,
        set: Mapping[str, Any] | None = None,
        policy: str | None = None,
        actions: Mapping[str, str | float] | None = None,
        noise: str | Path | Mapping[str, Sequence[float]] | None = None,
        refine: bool = False,
        record: bool | None = None,
        threads: int | None = None,
    ) -> Simulation:
        """Run the policy from `starts` (by default the file's), beginning at `step`.

        `set` changes the plant and not the policy; `actions` replaces actions by expressions; `noise` replays a CSV
        file or columns by name. `record` keeps the paths, and is the default with one episode a start.
        """
        from dpcli.runs.simulation import Request, simulate

        request = Request(steps, self.checked_step(step), episodes, seed, set, policy, actions, noise, refine, record)
        with self._lock:
            return simulate(self, starts, request, threads)

    def protect(self, path: str | Path) -> None:
        """Refuse `path` as a place to write to if it is one of this run's own files."""
        if Path(path).resolve() in {(self.folder / name).resolve() for name in (SUMMARY, *self.summary["files"])}:
            raise BadInput(Fault(str(path), None, "this file is part of the run; write somewhere else"))

    def checked_step(self, step: int, last: bool = False) -> int:
        """`step` as the solution counts it. With `last` the horizon itself is allowed, which has values alone."""
        horizon, period = self.problem.horizon, self.problem.period
        try:
            step = operator.index(step)
        except TypeError:
            raise BadInput(f"the step is a whole number, not {shown(step)}") from None
        if step < 0 or (horizon is not None and step >= horizon + last):
            upto = "up" if horizon is None else f"to {horizon - 1 + last}"
            raise BadInput(f"step {step} is out of range: {'values' if last else 'actions'} count from 0 {upto}")
        return step if horizon is not None else step % period if period else 0

    @cached_property
    def _quick_check(self) -> QuickCheck:
        return QuickCheck(self.problem)

    def _columns(self, states: ArrayLike) -> tuple[Array, bool]:
        """Checked states with one row a variable, and whether a single state was given."""
        if (column := self._quick_check(states)) is not None:
            return column, True
        count = len(self.problem.states)
        rows = checked_states(self.problem, states)
        if rows.ndim > 2:
            raise BadInput(f"give one state, or an (n, {count}) array of states, not one of shape {rows.shape}")
        return np.ascontiguousarray(rows.reshape(-1, count).T), rows.ndim == 1

    def _signed(self, costs: Array, single: bool) -> Any:
        sign = self.problem.sign
        return sign * float(costs[0]) + 0.0 if single else sign * costs.astype(float) + 0.0
