"""A saved run, and asking it for values and actions. Numbers here carry the user's sign."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dpcli.audit.solution import Solution
from dpcli.expr.operations import Array
from dpcli.expr.parse import shown
from dpcli.iterate.saved import unsealed
from dpcli.methods.driver import HISTORY_COLUMNS
from dpcli.methods.registry import solution_class
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import unless_ended
from dpcli.model.rigour import Rigour
from dpcli.model.step import Model
from dpcli.model.violation import constraint_lines
from dpcli.runs import migration
from dpcli.runs.identity import differences, fingerprint
from dpcli.runs.quick_check import QuickCheck
from dpcli.runs.summary import SUMMARY, damaged, read_summary
from dpcli.simulate.rollout import Controller
from dpcli.spec.errors import BadInput, Fault
from dpcli.spec.load import load_problem
from dpcli.spec.points import as_rows, checked_columns, checked_states
from dpcli.spec.problem import Problem

if TYPE_CHECKING:
    from dpcli.mass.chain import PolicyChain
    from dpcli.mass.distribution import Distribution
    from dpcli.runs.protection import Inputs
    from dpcli.runs.simulation import Simulation
POLICIES = ("auto", "nearest", "linear", "cubic", "plan")
HISTORY = "history.csv"
BATCH = 1 << 15
"""States that are checked and looked up together: few enough for the cache, and enough to share among threads."""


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
        self._open(problem, solution)

    def _open(self, problem: Problem | None, solution: Solution | None) -> None:
        self._controllers: dict[str | None, Controller] = {}
        self.lock = threading.RLock()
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

    @property
    def constraint_lines(self) -> Mapping[str, int]:
        """In the file that was solved or, where the run has not kept those, in its own copy."""
        return self.summary.get("lines") or constraint_lines(self.problem)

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
        problem, saved = self.problem, self.summary["solution"]
        try:
            if self.summary["format"] == 1:
                saved = migration.solution(saved, len(problem.states))
            model = Model(problem, Rigour(**unsealed(saved["rigour"])))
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
            if policy == "plan" and self.solution.kind != "plan":
                raise BadInput("this run holds no plans; solve it with solver.policy: plan")
            self._controllers[policy] = self.solution.controller(policy)
        return self._controllers[policy]

    def value(self, states: ArrayLike, step: int = 0) -> Any:
        """The best cost or reward from here on, a float or an (n,) array. It is infinite where infeasible."""
        step, sign = self.checked_step(step, last=True), self.problem.sign
        return self._at_each(states, lambda columns, _: sign * self.solution.values(columns, step) + 0.0)

    def action(self, states: ArrayLike, step: int = 0, policy: str | None = None) -> Array:
        """The best action, an (m,) or (n, m) array. It is NaN where the state is infeasible."""
        step = self.checked_step(step)

        def decide(columns: Array, _: slice) -> Array:
            actions = self.controller(policy)(columns, step).T.astype(float)
            if self.solution.can_be_infeasible:
                actions[self.has_no_way_on(columns, step)] = np.nan
            return actions

        return self._at_each(states, decide, (len(self.problem.actions),))

    def probabilities(self, states: ArrayLike, step: int = 0) -> Array:
        """Under a taste shock, the chance of each of `choices`: a (k,) or (n, k) array. It is NaN where the state is
        infeasible."""
        from dpcli.audit.choices import choices_at

        step, among = self.checked_step(step), self._combinations
        return self._at_each(
            states,
            lambda columns, _: np.exp(choices_at(self.solution, columns, step, among).log_chances),
            among.shape[1:],
        )

    @property
    def choices(self) -> list[dict[str, float]]:
        """Each combination of the listed and integer actions, in file order with the last changing fastest."""
        discrete = [(k, action.name) for k, action in enumerate(self.problem.actions) if action.kind != "continuous"]
        return [{name: column[k] for k, name in discrete} for column in self._combinations.T.tolist()]

    @cached_property
    def _combinations(self) -> Array:
        from dpcli.audit.choices import combinations

        if not self.problem.taste_shock:
            raise BadInput("choices have probabilities only under a taste_shock; this policy takes one action")
        return combinations(self.model)

    def has_no_way_on(self, columns: Array, step: int) -> Array:
        """Within its back-off from the boundary, where noise can take it, a policy still acts."""
        solution = self.solution
        lost = solution.values(columns, step) == math.inf
        if solution.back_off and lost.any():
            barred = np.isinf(unless_ended(self.model, columns, np.zeros(len(lost)), step))
            lost &= barred | (solution.margins(columns, step) > DOUBLE_SLACK)
        return lost

    def safe_action(self, states: ArrayLike, actions: ArrayLike, step: int = 0) -> Array:
        """The action nearest to the given one that keeps the run feasible under every outcome and disturbance or,
        where none does, the one that breaks least. Under worst-step, the value must stay on the good side of 0. An (m,)
        or (n, m) array."""
        from dpcli.audit.safety import safe_actions

        step = self.checked_step(step)
        rows, wanted = self._paired(states, actions)
        return self._at_each(
            rows,
            lambda columns, own: safe_actions(self.solution, columns, wanted(own), step).T,
            (len(self.problem.actions),),
        )

    def _paired(self, states: ArrayLike, actions: ArrayLike) -> tuple[Array, Callable[[slice], Array]]:
        """As many states as actions, and what gives the checked actions of some of them."""
        from dpcli.runs.actions import checked_actions

        problem = self.problem
        rows = as_rows(states, problem.state_names, "a state")
        tried = as_rows(actions, problem.action_names, "an action")
        try:
            shape = np.broadcast_shapes(rows.shape[:-1], tried.shape[:-1])
        except ValueError:
            raise BadInput(f"there are {len(rows)} states but {len(tried)} actions") from None
        rows, tried = (np.broadcast_to(part, shape + part.shape[-1:]) for part in (rows, tried))
        return rows, lambda own: checked_actions(problem, np.atleast_2d(tried)[own])

    def q(self, states: ArrayLike, actions: ArrayLike, step: int = 0) -> Any:
        """The cost or reward of taking `actions` for one step and the policy after it; infinite where not allowed."""
        from dpcli.runs.actions import allowed

        problem, step = self.problem, self.checked_step(step)
        rows, tried = self._paired(states, actions)

        def price(columns: Array, own: slice) -> Array:
            chosen = tried(own)
            costs = self.solution.q_values(columns, chosen, step)
            return problem.sign * np.where(allowed(self.model, columns, chosen, step), costs, np.inf) + 0.0

        return self._at_each(rows, price)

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
        keep_going: bool = False,
        record: bool | None = None,
        threads: int | None = None,
    ) -> Simulation:
        """Run the policy from `starts` (by default the file's), beginning at `step`.

        `set` changes the plant and not the policy; `actions` replaces actions by expressions; `noise` replays a CSV
        file or columns by name. `record` keeps the paths, and is the default with one episode a start. With
        `keep_going` a violation is recorded, and the episode goes on with the action that breaks least.
        """
        from dpcli.runs.simulation import Request, simulate

        request = Request(
            steps, self.checked_step(step), episodes, seed, set, policy, actions, noise, refine, keep_going, record
        )
        with self.lock:
            return simulate(self, starts, request, threads)

    def distribution(
        self, starts: ArrayLike | None = None, weights: ArrayLike | None = None, steps: int | None = None
    ) -> Distribution:
        """Where the policy takes the mass that begins at `starts` (by default the file's), without sampling: in the
        long run, or at each step of a horizon, a period or `steps`."""
        from dpcli.mass.distribution import distribution_from

        rows = (
            self.problem.starts
            if starts is None
            else checked_states(self.problem, starts).reshape(-1, len(self.problem.states))
        )
        with self.lock:
            return distribution_from(self._chain, rows.T, weights, steps)

    def transition_matrix(self, step: int = 0) -> Any:
        """The policy's chain over the nodes of `distribution`, as a SciPy sparse matrix. A row is where the mass comes
        from, and lacks what a stop ends."""
        with self.lock:
            return self._chain.matrix(self.checked_step(step))

    @cached_property
    def _chain(self) -> PolicyChain:
        from dpcli.mass.chain import PolicyChain

        return PolicyChain(self.solution, self.lock, self._fineness())

    def _fineness(self) -> float:
        from dpcli.mass.fineness import fineness

        return fineness(self.solution, self.lock)

    def protect(self, path: str | Path) -> None:
        """Refuse `path` as a place to write to if it is a file of any run, a problem file or a data file."""
        self.inputs().protect(Path(path))

    def inputs(self, files: Sequence[Path] = ()) -> Inputs:
        """What a command that reads this run and these files must not replace."""
        from dpcli.runs.protection import Inputs

        return Inputs.of_runs([self], files)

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

    def _at_each(self, states: ArrayLike, read: Callable[[Array, slice], Array], shape: tuple[int, ...] = ()) -> Any:
        """`read` takes checked states, with one row a variable, and their rows. It gives `shape` numbers for each."""
        column = self._quick_check(states)
        if column is None:
            rows = as_rows(states, self.problem.state_names, "a state")
            if rows.ndim == 2:
                return self._in_batches(rows, read, shape)
            column = checked_states(self.problem, rows)[:, None]
        with self.lock:
            result = read(column, slice(1))[0]
        return result if shape else float(result)

    def _in_batches(self, rows: Array, read: Callable[[Array, slice], Array], shape: tuple[int, ...]) -> Array:
        results = np.empty((len(rows), *shape))
        with self.lock:
            for first in range(0, len(rows), BATCH):
                own = slice(first, first + BATCH)
                results[own] = read(checked_columns(self.problem, rows[own], first), own)
        return results
