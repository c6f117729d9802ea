"""`method: random-states`, after Atkeson and Stephens (2007): quadratic models, kept only where needed.

It begins with the Riccati model at each equilibrium. Each sweep then
1. samples states whose values are expected to be under a limit, rolls the policy out from them, optimizes those paths,
   and keeps the states along them whose values surprise the models so far;
2. optimizes kept states again from the paths of neighbours that promise less, and keeps the better;
3. breeds the best paths from each start, from one another and from rollouts under random pushes.
The limit rises to the starts' values, and beyond once surprises are rare. The solve has converged when the starts have
not gained a tenth of `accuracy` for 4 n sweeps (n states; at most 32), and the table is full or no longer surprised.
A value is the cost of a path that exists, so it errs upward; nothing proves that a better optimum was not missed.
With noise the method is Rust's random grid.
"""

from collections.abc import Generator
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from dpcli.iterate.method import Context, Plan, Snapshot
from dpcli.iterate.refinement import Refinement
from dpcli.local.growth import MANY_STATES, Growth
from dpcli.local.solution import LocalSolution
from dpcli.methods.lqr import exact_plan, require_continuous
from dpcli.model.step import Model
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import roll_out
from dpcli.trajectory.equilibrium import Equilibrium, LocalRegulator, distinct_equilibria
from dpcli.trajectory.linear import Verdict

MOST_SWEEPS = 400


@lru_cache(maxsize=2)
def _rests(model: Model) -> tuple[list[LocalRegulator], list[Equilibrium]]:
    """The models to grow from, cheapest first, and the equilibria that have none."""
    problem = model.problem
    for key, given in (
        ("horizon", problem.horizon),
        ("period", problem.period),
        ("criterion", problem.criterion != "total"),
    ):
        if given:
            reason = f"random-states needs a total cost with no end time or clock, so it cannot take this {key}"
            raise problem.refuse(key, f"{reason}; method: value-iteration can")
    require_continuous(model, "random-states")
    if problem.stops:
        key = "cost.stop" if problem.sign > 0 else "reward.stop"
        raise problem.refuse(key, "random-states grows from a rest, not from a stop; method: adaptive-grid takes stops")
    equilibria = distinct_equilibria(model)
    smooth = [equilibrium.local for equilibrium in equilibria if equilibrium.local]
    if not smooth:
        found = (
            "it found no state to rest at"
            if not equilibria
            else "at the rest the cost or the dynamics has no derivatives, a limit binds, or no linear policy holds it"
        )
        reason = f"random-states grows from a quadratic model at a rest, but {found}"
        raise problem.refuse("solver.method", f"{reason}; method: value-iteration needs no such model")
    return smooth, [equilibrium for equilibrium in equilibria if not equilibrium.local]


def _capacity(model: Model) -> int:
    usual = min(max(500, 125 * len(model.problem.states) ** 3), 64_000, int(2e8 / _bytes_a_state(model)))
    return model.problem.options.max_states or usual


def _bytes_a_state(model: Model) -> int:
    n, m = len(model.problem.states), len(model.problem.actions)
    return 8 * (n + 1) * (n + m + 1)


def _random_grids(model: Model, context: Context) -> Any:
    return import_module("dpcli.random_grid.representation").RandomGrids(model, context)


def plan(model: Model) -> Plan:
    if model.noises:
        return _random_grids(model, Context()).plan()
    local, options = _rests(model)[0][0], model.problem.options
    equilibrium = dict(zip(model.problem.state_names, local.state.tolist(), strict=True))
    choices = {"max_states": _capacity(model), "keep": options.keep.replace("auto", "surprise"), "rest": equilibrium}
    return Plan(_capacity(model), 6 * _capacity(model) * _bytes_a_state(model) + 200_000_000, None, choices)


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    if model.noises:
        yield from Refinement(lambda each: _random_grids(each, context), model, context).snapshots()
        return
    context.choices |= plan(model).choices
    equilibria, kinked = _rests(model)
    if rival := next((equilibrium for equilibrium in kinked if equilibrium.value <= equilibria[0].value), None):
        context.warnings.append(
            f"it is as cheap to rest at {model.problem.place(rival.state)}, but there is no quadratic model there, so "
            "paths that end there may have been missed; method: value-iteration finds them"
        )
    if len(model.problem.states) > MANY_STATES and exact_plan(model):
        yield Snapshot(1, 0.0, lambda: LocalSolution(model, equilibria[0].as_models()), 1.0, "converged", "riccati")
        return
    if len(model.problem.states) > MANY_STATES:
        context.warnings.append(
            f"with over {MANY_STATES} state variables, the answer holds only near the rest and along the starts' paths"
        )
    growth = Growth(equilibria, _capacity(model), context)
    while True:
        gained = growth.sweep()
        snapshot = Snapshot(
            len(growth.library.models), gained, growth.solution, growth.done, checkpoint=growth.checkpoint
        )
        if growth.done >= 1 or growth.sweeps >= MOST_SWEEPS:
            break
        yield snapshot
    solution, trusted, lost = growth.solution(), growth.done >= 1, growth.starts[np.isinf(growth.values)]
    if len(lost):
        context.warnings.append("from at least one start, no path was found that reaches the rest within the limits")
        # A violation gets a status of its own.
        trusted &= bool((roll_out(model, solution.controller(), lost.T).ended == VIOLATION).any())
    verdict: Verdict = "converged" if trusted else "limit"
    rule = "no-gain" if growth.done >= 1 else "sweep-budget"
    yield replace(snapshot, states=solution.size, solution=lambda: solution, verdict=verdict, stopped_by=rule)
