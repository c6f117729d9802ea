"""Improving one trajectory of a policy by trajectory optimization.

`routes` searches among the local optima. The best results are run on the stated problem, and one replaces the
policy's path only if it costs less there.
"""

from itertools import count

import numpy as np

from dpcli.bellman.action_values import is_continuous
from dpcli.expr.operations import Array
from dpcli.model.step import Model
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import Controller, Episodes, roll_out
from dpcli.trajectory.ddp import Path
from dpcli.trajectory.endings import MOST_STEPS
from dpcli.trajectory.objective import FIRST_STOP
from dpcli.trajectory.routes import FINALISTS, Routes

SECONDS = 8
"""Of one core, for the search."""


def refine(
    model: Model,
    controller: Controller,
    start: Array,
    *,
    steps: int | None = None,
    first_step: int = 0,
    threads: int | None = None,
) -> Episodes:
    """One recorded episode from `start`: the refined one, or the policy's own if nothing better was found.
    `steps` shortens the episode, not the problem that is optimized."""
    problem, start = model.problem, np.asarray(start, float).reshape(-1)
    if model.noises:
        key = "system.noise" if problem.noises else "system.states"
        raise problem.refuse(key, "--refine optimizes one fixed path, which a problem with noise does not have")
    if problem.criterion == "average":
        raise problem.refuse("criterion", "--refine lowers a path's total cost, which criterion: average does not have")

    def run(policy: Controller, copies: int = 1, steps: int | None = steps) -> Episodes:
        starts = np.repeat(start[:, None], copies, axis=1)
        return roll_out(model, policy, starts, steps=steps, first_step=first_step, record=True, threads=threads)

    if not any(is_continuous(model, action) for action in problem.actions):
        return run(controller)
    # A policy that never settles is slow to follow to the end, and its first steps are seed enough.
    seed = run(_at_most(controller, problem.horizon or MOST_STEPS), steps=None)
    found = []
    if seed.steps[0]:
        search = Routes(model, seed, first_step, threads)
        paths = search.best(controller, SECONDS)
        local = search.landing.local if search.landing else None
        afterwards = controller if local is None else lambda states, _: local.actions(states)
        found = [run(_replaying(path, len(start), afterwards)) for path in paths[: FINALISTS if local else 2]]
    best = min((each for each in found if each.ended[0] != VIOLATION), key=lambda each: each.cost[0], default=None)

    whole = steps is None and (problem.horizon is not None or seed.steps[0] < MOST_STEPS)
    if best and steps is None and not whole and model.cost_range[0] >= 0 and best.cost[0] < seed.cost[0]:
        return best
    own = seed if whole else run(controller)
    return best if best and (own.ended[0] == VIOLATION or best.cost[0] < own.cost[0]) else own


def _at_most(controller: Controller, steps: int) -> Controller:
    """For one rollout, which an action that is not a number ends."""
    taken = count(1)
    return lambda states, step: controller(states, step) * (1 if next(taken) <= steps else np.nan)


def _replaying(path: Path, states: int, afterwards: Controller) -> Controller:
    actions = iter(path.points[: path.steps + (path.ending >= FIRST_STOP), states:, None])

    def act(states: Array, step: int) -> Array:
        planned = next(actions, None)
        return afterwards(states, step) if planned is None else planned

    return act
