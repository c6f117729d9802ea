"""`method: lqr`: a quadratic value and a linear policy from the Riccati equation, in one sweep.

The answer is exact for linear dynamics, a quadratic cost and additive noise, as long as no limit binds. Any other
problem is expanded about its equilibrium, and the answer holds near there.
"""

from collections.abc import Generator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.model.diagnosis import NotANumber
from dpcli.model.step import Model
from dpcli.solvers.saved import shaped_arrays
from dpcli.solvers.solution import Context, Plan, Snapshot, Solution
from dpcli.tables.local_models import periods, shortest
from dpcli.trajectory.clearance import keeps_clear
from dpcli.trajectory.linear import Expansion, Regulator, Verdict, equilibrium, is_linear_quadratic, moments
from dpcli.trajectory.lookahead import named, take_step
from dpcli.trajectory.rest import bounded
from dpcli.trajectory.rollout import Controller

MOST_BYTES = 2e9
GRID_DIMENSIONS = 4


class LqrSolution(Solution):
    kind = "lqr"
    size = 1

    def __init__(self, model: Model, regulator: Regulator) -> None:
        self.model, self.regulator, self._circles = model, regulator, periods(model.problem)[:, None]
        self._wraps = bool(self._circles.any())

    def _offsets(self, states: Array) -> Array:
        offsets = np.ones((1 + len(states), states.shape[1]))
        offsets[1:] = states - self.regulator.state[:, None]
        if self._wraps:
            offsets[1:] = shortest(offsets[1:], self._circles)
        return offsets

    def _entry(self, step: int) -> int:
        return step if self.model.problem.horizon else step % len(self.regulator.gains)

    def _relative(self, states: Array, step: int) -> Array:
        offsets = self._offsets(states)
        return (offsets * (self.regulator.values[self._entry(step)] @ offsets)).sum(axis=0) / 2

    def values(self, states: Array, step: int = 0) -> Array:
        if self.model.problem.criterion == "average":
            return np.full(states.shape[1], self.regulator.rate)
        return self._relative(states, step)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        model, at = self.model, named(self.model, states, actions, step)
        means = dict(zip(model.noise_names, evaluate([moments(noise)[0] for noise in model.noises], at), strict=True))
        total = take_step(model, states, actions, step, means).followed_by(lambda x: self._relative(x, step + 1))
        total += self.regulator.noise_costs[self._entry(step)]
        if model.problem.criterion == "average":
            return total - self._relative(states, step) + self.regulator.rate
        return total

    def controller(self, policy: str | None = None) -> Controller:
        action, gains = self.regulator.action[:, None], self.regulator.gains
        return bounded(
            self.model,
            lambda states, step: action + gains[min(self._entry(step), len(gains) - 1)] @ self._offsets(states),
        )

    def save(self, folder: Path) -> dict[str, Any]:
        np.savez(folder / "regulator.npz", **vars(self.regulator))
        return {}

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        problem = model.problem
        n, m, steps = len(problem.states), len(problem.actions), problem.horizon or problem.period or 1
        arrays = shaped_arrays(
            folder / "regulator.npz",
            state=(n,),
            action=(m,),
            values=(steps + 1, n + 1, n + 1),
            gains=(steps, m, n + 1),
            noise_costs=(steps,),
            rate=(),
        )
        return cls(model, Regulator(**arrays))

    def landmarks(self) -> dict[str, Array]:
        return {"points": self.regulator.state[:, None]}


def _memory_bytes(model: Model) -> int:
    problem = model.problem
    side = len(problem.states) + 1
    return 8 * ((problem.horizon or problem.period or 1) + 1) * side * (side + len(problem.actions))


def require_continuous(model: Model, method: str) -> None:
    """Refuse what no method that differentiates can take."""
    problem = model.problem
    discrete: dict[str, str] = {f"system.states.{state.name}": state.kind for state in problem.states}
    discrete |= {f"system.actions.{action.name}": action.kind for action in problem.actions}
    discrete |= {f"grid.{name}": "on a grid" for name in problem.action_names if name in problem.grid}
    for key, kind in discrete.items():
        if kind != "continuous":
            reason = f"{method} needs continuous states and actions, but {key.rpartition('.')[2]} is {kind}"
            raise problem.refuse(key, f"{reason}; method: value-iteration takes it")
    if model.discount.uses(problem.state_names + problem.action_names):
        raise problem.refuse(
            "discount", f"{method} needs a discount that no state changes; method: value-iteration does not"
        )


@lru_cache(maxsize=2)
def _expansion(model: Model) -> Expansion:
    problem = model.problem
    require_continuous(model, "lqr")
    if _memory_bytes(model) > MOST_BYTES:
        needed = f"{_memory_bytes(model) / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:.0f}"
        raise problem.refuse("horizon" if problem.horizon else "period", f"a model for every step would take {needed}")
    if is_linear_quadratic(problem):
        return Expansion(model)
    local = equilibrium(model)
    if local is None:
        raise problem.refuse(
            "solver.method",
            "lqr needs a linear-quadratic problem, or an equilibrium that a linear policy can hold, away from every "
            "limit and with a cost that has derivatives there; none was found, and method: value-iteration needs none",
        )
    return Expansion(model, local)


@lru_cache(maxsize=2)
def _answer(model: Model) -> tuple[Regulator, Verdict, bool]:
    """With whether it is the stated problem's answer."""
    expansion = _expansion(model)
    regulator, verdict = expansion.solved()
    with np.errstate(all="ignore"):
        exact = verdict == "converged" and is_linear_quadratic(model.problem) and keeps_clear(expansion, regulator)
    return regulator, verdict, exact


def exact_plan(model: Model) -> bool:
    """Whether the Riccati equation answers the stated problem at its starts. `solve` reuses the work."""
    problem = model.problem
    if not is_linear_quadratic(problem) or any(name in problem.grid for name in problem.action_names):
        return False
    # Running into an edge that clips can pay even if the regulator never does; a grid finds out, where one fits.
    if len(problem.states) <= GRID_DIMENSIONS and any("clip" in state.edges for state in problem.states):
        return False
    return _memory_bytes(model) <= MOST_BYTES and _answer(model)[2]


def plan(model: Model) -> Plan:
    _expansion(model)
    about = "the whole problem" if is_linear_quadratic(model.problem) else "the equilibrium"
    return Plan(1, _memory_bytes(model), None, {"method": "lqr", "model_of": about})


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    problem, expansion = model.problem, _expansion(model)
    regulator, verdict, exact = _answer(model)
    context.choices |= plan(model).choices
    for step in range(expansion.steps if verdict == "unbounded" else 0):
        if np.isnan(expansion.stage(step).cost).any() or np.isnan(expansion.stage(step).motion).any():
            raise NotANumber(f"a coefficient of the dynamics or the cost is not a number at step {step}")
    if not is_linear_quadratic(problem):
        place = problem.place(regulator.state)
        context.warnings.append(
            f"the problem is not linear-quadratic: this answer is local, and holds only near {place}"
        )
    elif verdict == "converged" and not exact:
        context.warnings.append(
            "a bound, range or constraint may bind on the paths from the starts; lqr ignores them but for clipping its "
            "actions, and method: value-iteration does not"
        )
    error = np.zeros(len(problem.starts)) if exact else None
    yield Snapshot(1, 0.0, lambda: LqrSolution(model, regulator), 1.0, verdict, 0.0, error)
