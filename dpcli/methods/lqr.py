"""`method: lqr`: a quadratic value and a linear policy from the Riccati equation, in one sweep.

The answer is exact for linear dynamics, a quadratic cost and additive noise, as long as no limit binds. Any other
problem is expanded about its equilibrium, and the answer holds near there.
"""

from collections.abc import Generator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dpcli.audit.assessment import assess
from dpcli.iterate.method import Context, Plan, Snapshot
from dpcli.local.clipping import clipping_gain
from dpcli.local.regulator import LqrSolution
from dpcli.model.diagnosis import NotANumber
from dpcli.model.step import Model
from dpcli.trajectory.clearance import keeps_clear
from dpcli.trajectory.linear import Expansion, Regulator, Verdict, equilibrium, is_linear_quadratic

MOST_BYTES = 2e9
GRID_DIMENSIONS, MOST_GRID_DIMENSIONS = 4, 6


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
    if model.discount.uses(problem.state_names + problem.action_names + problem.noise_names):
        raise problem.refuse(
            "discount", f"{method} needs a discount that only the step changes; method: value-iteration does not"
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
    if not (_memory_bytes(model) <= MOST_BYTES and _answer(model)[2]):
        return False
    return len(problem.states) > MOST_GRID_DIMENSIONS or not clipping_gain(LqrSolution(model, _answer(model)[0])).any()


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
    solution = LqrSolution(model, regulator)
    solution.is_exact, solution.threads = exact, context.threads
    snapshot = Snapshot(1, 0.0, lambda: solution, 1.0, verdict, "riccati", 0.0)
    if exact and (gain := clipping_gain(solution)).any():
        assessment = assess(solution)
        snapshot = replace(snapshot, assessment=assessment, error_parts=assessment.parts(model) | {"search": gain})
    yield snapshot
