"""What every method produces."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.model.margins import median
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.simulate.rollout import Controller
from dpcli.spec.problem import Points

if TYPE_CHECKING:
    from dpcli.audit.assessment import Assessment


class Solution(ABC):
    """A value function and its policy. Arrays hold one row a variable and one column a point; values are minimised
    costs (times `problem.sign` for the user), infinite where the state is infeasible."""

    kind: ClassVar[str]
    """Its name in a saved run, and its key in `methods.registry`."""

    model: Model
    size: int
    """How many states it stores."""
    look_ups: int = 1
    """About how many table look-ups one decision of the default policy takes."""
    q_cost = read_cost = 1
    """The same for one Q, and for one `continuation`."""
    is_exact = False
    """Whether its Q is a closed form."""
    is_bound = False
    """Whether no policy can beat its values."""
    threads: int | None = None
    remedy = "more states may help"
    """Where its value and its policy's real cost disagree."""
    can_be_infeasible = True
    """Whether its value may be infinite at a state that is in range."""

    back_off = 0.0
    """How far below 0 the margin of a state must lie for it to be called feasible."""

    @abstractmethod
    def values(self, states: Array, step: int = 0) -> Array: ...

    @abstractmethod
    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        """The cost of taking these actions for one step and following the policy after it."""

    @abstractmethod
    def controller(self, policy: str | None = None) -> Controller:
        """The policy, read as `policy` says (auto, nearest, linear or cubic; by default as `solver.policy` does)."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Write the arrays into `folder`, and return whatever else `load` needs, as plain JSON data."""

    @classmethod
    @abstractmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self: ...

    def margins(self, states: Array, step: int) -> Array:
        """The worst constraint ahead of each state under the safest policy, which is at most 0 if they can be kept."""
        return np.where(self.values(states, step) == np.inf, 1.0, -1.0)

    def continuation(self, states: Array, step: int) -> Array:
        """The value as a backup reads it: relative under `criterion: average`, and finite wherever that can be."""
        return self.values(states, step)

    def relative_q(self, states: Array, actions: Array, step: int) -> Array:
        """One step, and then the `continuation`."""
        return self.q_values(states, actions, step)

    def replies(self, states: Array, actions: Array, step: int) -> Array:
        """The worst values of `Model.opposed`. Only the methods that take an opponent give them."""
        raise NotImplementedError

    def best_within(self, states: Array, actions: Array, step: int) -> tuple[Array, Array]:
        """The best actions among those with these listed and integer ones, and their Q. Only the methods that take a
        taste shock give them."""
        raise NotImplementedError

    def own_assessment(self, draws: tuple[int, int] | None) -> Assessment | None:
        """If it has a better way to an audit than searching its backups again."""
        return None

    def typical_value(self, known: Array) -> float:
        """The size of its values, of which some are `known`."""
        return float(np.abs(known[np.isfinite(known)]).max(initial=0))

    def guess(self, states: Array) -> Array:
        """Values for another solve to start from."""
        return self.values(states)

    def landmarks(self) -> dict[str, Array]:
        """For drawing: `points` (states by count), or `low` and `high`, the corners of cells in the same layout."""
        return {}

    def tabulated(self) -> Tabulated | None:
        """Its policy at the nodes of a rectangular grid, if that is how it holds it."""
        return None

    def formulas(self) -> dict[str, list[Node]]:
        """Its policy as one graph an action, before their bounds and under a label, if that is how it holds it."""
        return {}


@record
class NodeTables:
    """Every table has a first axis for the step, of length 1 where there is no horizon or period."""

    values: Array
    """(steps, nodes), finite everywhere: minimised costs times `sign`."""
    policy: Array
    """(steps, actions, nodes)"""
    margins: Array | None
    """None where every node has a feasible future."""
    gain: Array | None = None
    """Under `criterion: average`, the long-run cost a step: one number, or one a node."""
    sign: int = 1
    boxes: Array | None = None
    """(steps, 2, states): the low and high ends of each step's grid, where some span less than the ranges."""

    def typical_value(self) -> float:
        sample = self.values[0, :: max(1, self.values.shape[1] // 997)] if self.gain is None else self.gain.ravel()
        return median(np.abs(sample))


@record
class Tabulated:
    points: tuple[Points | None, ...]
    """Along each state; None for a discrete one, whose every value is a node."""
    tables: NodeTables
    slack: float
    """A margin up to this passes."""


@record
class Decision:
    """How a policy minimises Q at the actual state."""

    look_ahead: float = 1.0
    """Its segments as a share of the sweeps', but at least one step."""
    caution: float = 0.0
    """As in `Reading`."""
    escapes: bool = False
    """Whether it takes the nearest node's action where no action leads to a lower value."""
    back_off: float = 0.0
    """As in `Reading`."""


class IteratedSolution(Solution):
    """What iterating an operator gives: tables at some nodes, and a policy that backs up any state from them."""

    stored: NodeTables
    decision = Decision()
    look_aheads: Sequence[float] = (1.0,)
    """Those worth trying, the default first."""
    segment_steps: float = 1
    """The most steps in a segment of the sweeps."""
    diameter: int = 1
    """As in `Traits`."""
    interpolates_margins = False
    floor = -math.inf
    """The value that readings are held above."""

    @abstractmethod
    def least_q(self, states: Array, step: int) -> Array:
        """The `relative_q` of the action that its search finds for one step."""

    def typical_value(self, known: Array) -> float:
        return self.stored.typical_value()

    def decide_by(self, decision: Decision) -> None:
        self.decision, self.back_off = decision, decision.back_off

    def stalls_at(self, states: Array) -> bool:
        """Whether, from one of these states, no action leads to a lower value."""
        return False
