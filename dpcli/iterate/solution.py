"""What every method produces, and what it is given."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from dpcli.expr.graph import Node
from dpcli.expr.operations import Array
from dpcli.model.margins import median
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller
from dpcli.spec.problem import Points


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
    remedy = "more states may help"
    """Where its value and its policy's real cost disagree."""
    can_be_infeasible = True
    """Whether its value may be infinite at a state that is in range."""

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


@dataclass(frozen=True)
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

    def typical_value(self) -> float:
        sample = self.values[0, :: max(1, self.values.shape[1] // 997)] if self.gain is None else self.gain.ravel()
        return median(np.abs(sample))


@dataclass(frozen=True)
class Tabulated:
    points: tuple[Points | None, ...]
    """Along each state; None for a discrete one, whose every value is a node."""
    tables: NodeTables
    slack: float
    """A margin up to this passes."""


@dataclass(frozen=True)
class Decision:
    """How a policy minimises Q at the actual state."""

    look_ahead: float = 1.0
    """Its segments as a share of the sweeps', but at least one step."""
    caution: float = 0.0
    """As in `Reading`."""
    escapes: bool = False
    """Whether it takes the nearest node's action where no action leads to a lower value."""


class IteratedSolution(Solution):
    """What iterating an operator gives: tables at some nodes, and a policy that backs up any state from them."""

    stored: NodeTables
    threads: int | None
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

    def decide_by(self, decision: Decision) -> None:
        self.decision = decision

    def stalls_at(self, states: Array) -> bool:
        """Whether, from one of these states, no action leads to a lower value."""
        return False


@dataclass(frozen=True)
class Checkpoint:
    """All that a method needs to go on: plain JSON data and arrays."""

    facts: dict[str, Any]
    arrays: dict[str, Array]


@dataclass
class Context:
    """How to run, as against what to solve. A method adds to `warnings` and records what it chose in `choices`."""

    threads: int | None = None
    device: str = "auto"
    """A method that uses the GPU sets this to "gpu"; anything else is reported as "cpu"."""
    warm_start: Solution | None = None
    resume: Checkpoint | None = None
    scratch: Path | None = None
    """A folder for tables that are too large for memory."""
    warnings: list[str] = field(default_factory=list)
    choices: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """A method's state after one sweep. Its callables are valid only until the method is asked for the next."""

    states: int
    residual: float
    """The largest change of a value in this sweep."""
    solution: Callable[[], Solution]
    done: float = 0.0
    """The method's guess at the share of its work that is behind it."""
    verdict: Literal["converged", "unbounded", "limit"] | None = None
    """Set in the last snapshot."""
    stopped_by: str | None = None
    """With it, the name of the rule that ended the solve."""
    error: float | None = None
    """How far the table may be from the discretised problem's fixed point."""
    discretisation_error: Array | None = None
    """For each start, an estimate of how far its value is from the stated problem's."""
    sampling_error: Array | None = None
    checkpoint: Callable[[], Checkpoint] | None = None


Method = Callable[[Model, Context], Generator[Snapshot, None, None]]


@dataclass(frozen=True)
class Plan:
    """What `dp check` tells before anything is allocated. A method's module has `plan(model)` and `solve`, a Method."""

    states: int | None = None
    memory_bytes: int | None = None
    seconds: float | None = None
    choices: dict[str, Any] = field(default_factory=dict)
