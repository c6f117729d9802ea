"""Backward induction at one resolution: V_N is the terminal cost, and V_k = min over u of Q(x, u; V_(k+1)).

It stops after N backups, which solve the discretised problem exactly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.audit.solution import NodeTables
from dpcli.bellman.action_values import polished_actions
from dpcli.bellman.arguments import Effort, Sweep
from dpcli.expr.graph import where
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.local_search import LocalSearch
from dpcli.iterate.operator import Move, Operator
from dpcli.iterate.stopping import Stop
from dpcli.model.diagnosis import diagnose_end
from dpcli.model.margins import DOUBLE_SLACK


@dataclass
class Steps:
    left: int
    residual: float = 0.0


class Backward(Iteration):
    """`warm` says that the tables hold a policy for every step."""

    def __init__(self, operator: Operator, warm: bool = False) -> None:
        self.operator, self._horizon = operator, len(operator.policy)
        # The next step's action is a good first try, provided that it is sure to be one of this step's.
        self._keeps = 0 < polished_actions(operator.model) == len(operator.model.problem.actions)
        self._efforts = self._effort(False), self._effort(True)
        self.state, self._local = Steps(self._horizon), LocalSearch(operator, warm, self.tries)
        self._fill_last_layer()

    @property
    def residual(self) -> float:
        return self.state.residual

    @property
    def tries(self) -> float:
        return self._horizon * self.operator.traits.plans_tried(self._efforts[False])

    @property
    def share_done(self) -> float:
        return 1 - self.state.left / self._horizon

    def sweep(self) -> None:
        operator, local, step = self.operator, self._local, self.state.left - 1
        done, read = self._horizon - self.state.left, min(step + operator.traits.steps_back, self._horizon)
        move = Move(step, read, step, read)
        options = Sweep(margins_move=True, salt=hash((operator.model.problem.options.seed, step)) & 0x7FFFFFFF)
        if (residual := local.back_up(move, options, done, self._efforts[True])) is None:
            follows = self._keeps and done > 0 and not local.state.fell_short
            if follows and not operator.is_mid_sweep:
                operator.copy(("policy", step), ("policy", step + 1))
            residual = operator.improve(move, self._efforts[follows or local.state.fell_short], options).residual
            local.state.fell_short = False
        self.state, self.stop = Steps(step, residual), None if step else Stop("horizon")

    def _effort(self, keep: bool) -> Effort:
        scan, candidates = self.operator.traits.scan, self.operator.model.problem.options.candidates
        return Effort(keep=keep, scan=scan, draws=candidates or (32 if scan == 1 else 1), local=0.5, polish=5)

    def _fill_last_layer(self) -> None:
        operator, model, xp, horizon = self.operator, self.operator.model, self.operator.xp, self._horizon
        values, margins = operator.values[horizon], operator.margins[horizon]
        operator.fill(values, where(model.stopped, model.stop_cost, model.terminal), horizon)
        broken = xp.isnan(values) | (values == -np.inf)
        if model.can_fail:
            operator.fill(margins, model.state_margin, horizon)
            allowed = margins <= DOUBLE_SLACK
            operator.fill(margins, where(model.stopped, -1, model.final_margin), horizon)
            broken &= allowed & (margins <= DOUBLE_SLACK)
        if broken.any():
            raise diagnose_end(model, operator.states_of(np.array([int(broken.argmax())]))[:, 0].tolist())
        if model.can_fail and not xp.isfinite(values).all():
            wanted, missing = margins.copy(), ~xp.isfinite(values)
            values[missing], margins[:] = 0, xp.where(missing, 1, -1)
            operator.fill_ghosts(horizon)
            margins[:] = xp.where(missing, 1, wanted)

    def tables(self) -> NodeTables:
        """Steps that a limit left unsolved repeat the earliest one that was solved."""
        if self.state.left == self._horizon:
            self.sweep()
        operator, host, left = self.operator, self.operator.host, self.state.left
        operator.collect()
        for table in (operator.values, operator.margins, operator.policy):
            table[:left] = table[left]
        margins = host(operator.margins) if operator.margins_active else None
        boxes = operator.boxes
        if boxes is not None:
            boxes = boxes[np.arange(len(boxes)).clip(left)] if (boxes != boxes[-1]).any() else None
        return NodeTables(host(operator.values), host(operator.policy), margins, boxes=boxes)

    def parts(self) -> dict[str, Any]:
        return {"Backward": self, "LocalSearch": self._local}
