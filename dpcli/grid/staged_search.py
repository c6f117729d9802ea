"""Searching the actions one after another, so that they cost the sum of their tries and not the product.

Suppose that an action u, and the noise that is still left, reach the next state and the cost only together with a few
quantities y: the share of savings that is put in stocks, say, or one warehouse's order. Then

    W(.., y, ..) = min over u of E[ c(y, u, w) + d(y, u, w) V(.., F(y, u, w), ..) ]

is one more stage, and the other actions are chosen against W. Each stage keeps its best action beside those of the
stages before it, read where that action leads, so the last one has a whole plan for every state.

That plan is only proposed. The plain backup prices it, so these tables add no error of interpolation to the value.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from dpcli.bellman.action_spans import ActionSpan
from dpcli.bellman.action_values import ActionValues, is_continuous
from dpcli.bellman.arguments import Ahead, Effort
from dpcli.bellman.ranking import QValue
from dpcli.bellman.search import search
from dpcli.grid.continuation import GridContinuation
from dpcli.grid.devices import Cpu
from dpcli.grid.grid import Grid
from dpcli.grid.lookup import action_in
from dpcli.grid.post_decision import PostDecision, grids_after
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import scan_for, scanned_among
from dpcli.grid.stage_kernel import StageKernel, landing, stage_mean, store_stage
from dpcli.jit.arguments import Arguments, Long, Reals
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, is_finite, number, select
from dpcli.jit.memory import Block, parameter
from dpcli.jit.trace import I32
from dpcli.model.transition import with_slack

ROUNDS = 2
"""Of the local optimizer, in each stage."""
LEAST_SAVED = 5e7
"""Evaluations of Q in a whole pass, which take as long as compiling the stages does."""


class Chosen(Arguments):
    """The plans at the nodes of the stage before and of this one, a row an action."""

    before: Reals = Reals(default=None)
    before_nodes: Long = Long()
    after: Reals = Reals()
    after_nodes: Long = Long()


def _choose(
    earlier: tuple[int, ...],
    stage: PostDecision,
    source: GridContinuation,
    point: list[Lane],
    given: dict[str, Lane],
    block: Block,
) -> None:
    """`earlier` are the actions of the stages before."""
    model, names = stage.model, stage.names[: len(stage.actions)]
    states = {name: point[k] for name, k in stage.known_states.items()} | {"step": given["step"]}
    choices = [ActionValues(model, k, states, ActionSpan(*model.action_bounds[k])) for k in stage.actions]

    def judge(plan: list[Lane], length: Lane) -> tuple[QValue, Lane]:
        value, margin = stage_mean(stage, source, point, given | dict(zip(names, plan, strict=True)), block.active)
        margin = select(is_finite(value), margin, 1)
        return QValue(select(is_finite(value), value, 0), margin, length), margin

    lows, zero = [each.low for each in choices], number(0, I32)
    found = search(choices, judge, lambda plan: plan, lows, number(1), None, np.zeros(0), (), states, zero)
    store_stage(block, found.q.value, found.safest)
    plan = dict(zip(stage.actions, found.plan, strict=True))
    if earlier:
        moved = on_lanes(stage.moved, with_slack(given | dict(zip(names, found.plan, strict=True))))
        cell = source.grid.locate(landing(stage, point, moved))
    for k in earlier:
        action = model.problem.actions[k]
        low, high = model.ranges[action.name]
        how = "multilinear" if is_continuous(model, action) else "nearest"
        plan[k] = action_in(Chosen.before.shifted(Chosen.before_nodes * k).run, cell, how, parameter(high - low))
    for k, lane in plan.items():
        Chosen.after.shifted(Chosen.after_nodes * k).store(block, lane)


@cache
def _chooser(earlier: tuple[int, ...]) -> Any:
    """One object, so that its kernel is traced once."""
    return partial(_choose, earlier)


def _scan(stage: PostDecision) -> int:
    return scan_for(sum(is_continuous(stage.model, stage.model.problem.actions[k]) for k in stage.actions))


def stages_pay(scheme: Scheme, grid: Grid, plain: float) -> bool:
    """Whether they halve the work of a search that takes `plain` evaluations of Q at a node, and repay compiling."""
    model, passes = scheme.model, scheme.model.problem.horizon or 0
    if plain * grid.size * passes < LEAST_SAVED or not scheme.action_stages:
        return False
    grids = grids_after((*scheme.post_decision, *scheme.action_stages), grid)[-len(scheme.action_stages) :]
    work = sum(
        own.size * stage.outcome_count * (scanned_among(model, stage.actions, _scan(stage)) + 3 * ROUNDS)
        for stage, own in zip(scheme.action_stages, grids, strict=True)
    )
    return work < plain * grid.size / 2


class StagedSearch:
    def __init__(self, scheme: Scheme, grid: Grid, device: Cpu, real: Any) -> None:
        first, stages = len(scheme.post_decision), scheme.action_stages
        grids, actions = grids_after((*scheme.post_decision, *stages), grid)[first:], len(scheme.model.problem.actions)
        self._stages: list[tuple[StageKernel, dict[str, Any]]] = []
        self._plans: Any = None
        for k, stage in enumerate(stages):
            before, after = grids[k : k + 2]
            body = _chooser(tuple(action for each in stages[:k] for action in each.actions))
            own = StageKernel(scheme, first + k, before, after, device, body, (Chosen, Effort))
            plans = device.xp.empty((actions, after.size), real)
            own.kernel.bind(Chosen(before=self._plans, before_nodes=before.size, after=plans, after_nodes=after.size))
            self._plans = plans
            own.kernel.bind(Effort(scan=_scan(stage), polish=ROUNDS))
            self._stages.append((own, {name: device.xp.empty(after.size, real) for name in ("values", "margins")}))

    def plans(self, ahead: Ahead, step: int) -> Any:
        """A row an action and a column a node, given what a backup at `step` reads. The next call reuses the array."""
        for stage, tables in self._stages:
            ahead = stage(ahead, step, 1, tables.__getitem__)
        return self._plans
