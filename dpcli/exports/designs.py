"""The controllers that a run could be exported as: one graph an action, over the states and the step."""

import math
from collections.abc import Iterator

import numpy as np

from dpcli.audit.solution import Solution
from dpcli.exports.readings import MOST_AXES, MOST_AXES_UNASKED, Cell
from dpcli.exports.sampling import sampled_tables
from dpcli.exports.storage import stored_as
from dpcli.expr.graph import Node, apply, clip, constant
from dpcli.expr.operations import Array
from dpcli.grid.grid import Grid
from dpcli.model.step import Model
from dpcli.plans.library import PlanLibrary
from dpcli.plans.solution import PlanSolution
from dpcli.runs.run import Run
from dpcli.spec.errors import BadInput
from dpcli.trajectory.equilibrium import distinct_equilibria
from dpcli.trajectory.quadratic_models import Models

MOST_ENTRIES = 60_000_000
CAUTIOUS_NODES = 3
REGULATED_SHARES = (0.1, 0.03, 0.01)
"""Of the ranges, across the narrowest way."""
Designs = dict[str, list[Node]]


def designs(run: Run, policy: str | None, dtype: str, single: bool, warnings: list[str]) -> Iterator[Designs]:
    """Rounds of designs: a later round is for when all before it break a constraint. `single` says that they will be
    computed in single precision."""
    solution, policy = run.solution, policy or run.problem.options.policy
    rounds = _tabled(run, solution, policy, dtype, warnings)
    if policy == "plan":
        run.controller(policy)
    if isinstance(solution, PlanSolution):
        planned = policy in ("auto", "plan")
        rounds = _tabled(run, solution.table, _reading_under_plans(run) if planned else policy, dtype, warnings)
        if planned:
            rounds = iter([{f"plans over {how}": solution.library.formulas(x) for how, x in next(rounds).items()}])
    if formulas := solution.formulas():
        if policy != "auto" or dtype != "float":
            warnings.append("this solution is exported as its gains, in floats, so --policy and --dtype do nothing")
        rounds = iter([formulas])
    for found in rounds:
        yield {how: [_bounded(run.model, k, u, single) for k, u in enumerate(chosen)] for how, chosen in found.items()}


def with_regulators(run: Run, name: str, actions: list[Node], single: bool) -> Iterator[Designs]:
    """A table's design, with each equilibrium's regulator taking over in ever smaller regions around it. A table
    alone circles an equilibrium that lies between its nodes."""
    model, problem = run.model, run.problem
    if (
        run.solution.formulas()
        or isinstance(run.solution, PlanSolution)
        or problem.criterion != "total"
        or problem.beyond_the_mean
    ):
        return
    found = [each.local for each in distinct_equilibria(model) if each.local]
    found = [local for local in found if math.isclose(local.value, found[0].value, rel_tol=1e-6, abs_tol=1e-12)]
    if found:
        models, spans = Models.joined([local.as_models() for local in found]), np.ptp(problem.ranges, axis=0)
        steepest = np.linalg.eigvalsh(models.hessians * np.outer(spans, spans)).max() / 2
        for width in REGULATED_SHARES if steepest > 0 else ():
            chosen = PlanLibrary.along(problem, models, steepest * width**2).formulas(actions)
            yield {f"{name} and regulator": [_bounded(model, k, u, single) for k, u in enumerate(chosen)]}


def _reading_under_plans(run: Run) -> str:
    return "linear" if run.problem.dimensions <= MOST_AXES["linear"] else "nearest"


def _bounded(model: Model, position: int, chosen: Node, single: bool) -> Node:
    action, (low, high) = model.problem.actions[position], model.action_bounds[position]
    if action.kind == "listed":
        return chosen
    if action.kind == "integer":
        return clip(chosen, apply("ceil", low - 1e-6), apply("floor", high + 1e-6))
    if single:
        low, high = _inwards(low, 1), _inwards(high, -1)
    return clip(chosen, low, high)


def _inwards(end: Node, direction: int) -> Node:
    """Spending all of a stock that was rounded up to a float would overdraw the real one."""
    if not end.is_constant:
        return end + apply("abs", end) * (direction * 2.0**-22)
    rounded = np.float32(end.data)
    inside = direction * (float(rounded) - end.data) >= 0
    return constant(float(rounded if inside else np.nextafter(rounded, np.float32(direction * np.inf))))


def _tabled(run: Run, solution: Solution, policy: str, dtype: str, warnings: list[str]) -> Iterator[Designs]:
    problem, timed = run.problem, bool(run.problem.horizon or run.problem.period)
    if own := solution.tabulated():
        grid, table = Grid.of(problem, own.points), own.tables.policy
    else:
        sampled = sampled_tables(run, warnings, for_control=True)
        grid, table = sampled.grid, sampled.policy.swapaxes(1, 2)
    count, cell = len(problem.actions), Cell(grid, timed, own.tables.boxes if own else None)
    if (entries := len(table) * grid.size * count) > MOST_ENTRIES:
        size = f"{entries:,} actions, and the limit is {MOST_ENTRIES:,}"
        raise BadInput(f"this controller would hold {size}; solve on a coarser grid, or use --to npz")

    def read(table: Array, label: str) -> Designs:
        found: Designs = {how: [] for how in _readings(run, grid, policy)}
        for k, (action, (low, high)) in enumerate(zip(problem.actions, run.model.action_bounds, strict=True)):
            storage = stored_as(problem, action, table[k] if timed else table[k, 0], dtype)
            for how, chosen in found.items():
                chosen.append(cell.read(storage, how if action.kind == "continuous" else "nearest", high - low))
        return {label + how: chosen for how, chosen in found.items()}

    table = table[:, :count].swapaxes(0, 1).reshape(count, len(table), *grid.shape)
    yield read(table, "")
    if policy == "auto" and own and (margins := own.tables.margins) is not None:
        margins = margins[: table.shape[1]].reshape(table.shape[1:])
        for _ in range(CAUTIOUS_NODES if grid.continuous else 0):
            table, margins = _spread_caution(grid, table, margins, own.slack)
            yield read(table, "cautious ")


def _spread_caution(grid: Grid, table: Array, margins: Array, slack: float) -> tuple[Array, Array]:
    """The best path often runs along the edge of the feasible set, and reading between nodes can cross it. An
    infeasible node stores its safest action, so its neighbours take that action, and turn back a node earlier."""
    for k, axis in enumerate(grid.axes):
        before, around = table, margins
        for shift in (-1, 1) if axis.points else ():
            beside = np.arange(axis.count) + shift
            other = around.take(beside, k + 1, mode="wrap" if axis.state.wraps else "clip")
            yields = (other > slack) & (margins <= slack)
            taken = before.take(beside, k + 2, mode="wrap" if axis.state.wraps else "clip")
            table, margins = np.where(yields, taken, table), np.where(yields, other, margins)
    return table, margins


def _readings(run: Run, grid: Grid, policy: str) -> list[str]:
    """Simplest first. Unless asked to, none blends an action that `grid` restricts to some points."""
    axes, problem = len(grid.continuous), run.problem
    smooth = [action.name for action in problem.actions if action.kind == "continuous"]
    if not axes or not smooth or (policy == "auto" and any(name in problem.grid for name in smooth)):
        return ["nearest"]
    if policy != "auto" and axes > MOST_AXES[policy]:
        raise BadInput(f"a {policy} controller takes up to {MOST_AXES[policy]} continuous states, not {axes}")
    return [how for how, most in MOST_AXES_UNASKED.items() if axes <= most] if policy == "auto" else [policy]
