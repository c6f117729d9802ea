"""The plan from a start: the best of its routes, held as far off the constraints as the accuracy allows."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.solution import GridSolution
from dpcli.iterate.policy_choice import MOST_SEGMENTS
from dpcli.plans.growth import tubes_along
from dpcli.plans.library import PlanLibrary
from dpcli.plans.solution import table_policy
from dpcli.records import record
from dpcli.simulate.rollout import roll_out
from dpcli.trajectory.ddp import Path
from dpcli.trajectory.endings import MOST_STEPS
from dpcli.trajectory.objective import IN_TAIL
from dpcli.trajectory.routes import Routes

SPARED = 0.25
"""Of the allowed error: what keeping clear of the constraints may cost."""
LEAST_BARRIER_LEVEL = -2
FIRST_LEVEL = 0.5
"""Of the tubes, as a share of a plan's cost."""


@record
class Planned:
    routes: Routes
    path: Path
    least: float
    """The least cost that any path was found to have."""


def plan_from(table: GridSolution, start: Array, seconds: float, interrupt: threading.Event) -> Planned | None:
    """None if no path was found that keeps to the constraints and has a total."""
    model, policy = table.model, table_policy(table)
    steps = model.problem.horizon or int(min(MOST_STEPS, MOST_SEGMENTS * table.segment_steps))
    own = roll_out(model, policy, start[:, None], steps=steps, record=True, explore=True, threads=table.threads)
    routes = Routes(model, own, 0, table.threads)
    routes.optimizer.interrupt = interrupt
    if routes.may_never_end and not model.problem.stops:
        return None
    if not (paths := routes.best(policy, seconds)) or (routes.may_never_end and paths[0].ending == IN_TAIL):
        return None
    best, levels = paths[0], range(LEAST_BARRIER_LEVEL, int(paths[0].controls[0]))
    cautious = routes.optimizer.improve([best.held_off(level) for level in levels], 100)
    most = best.cost + SPARED * model.problem.options.accuracy * abs(best.cost)
    return Planned(routes, next(path for path in [*cautious, best] if path.cost <= most), best.cost)


def first_library(plans: Sequence[Planned]) -> PlanLibrary:
    """The plans and their equilibrium, each as a tube and as a core."""
    parts, level = [], FIRST_LEVEL * max(plan.routes.optimizer.scale for plan in plans)
    for plan in plans:
        along = tubes_along(plan.routes, [plan.path], level)[0]
        if landing := plan.routes.landing:
            local = landing.local
            staying = tubes_along(plan.routes, [landing.lengthened(Path(local.state, local.point[None]))], level)[0][:1]
            parts.append(replace(staying, models=replace(local.as_models(), hessians=staying.models.hessians)))
            # The last models of a plan would hold the state just short of the equilibrium.
            along = along[_as_cores(parts[-1]).followed(along.models.states, 0) < 0]
        parts.append(along)
    tubes = PlanLibrary.joined(parts)
    return PlanLibrary.joined([_as_cores(tubes), tubes])


def _as_cores(tubes: PlanLibrary) -> PlanLibrary:
    return replace(tubes, is_core=np.ones(len(tubes), bool))
