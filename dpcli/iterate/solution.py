"""What every method produces, and what it is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from dpcli.expr.operations import Array
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller


class Solution(ABC):
    """A value function and its policy. Arrays hold one row a variable and one column a point; values are minimised
    costs (times `problem.sign` for the user), infinite where the state is infeasible."""

    kind: ClassVar[str]
    """Its name in a saved run, and its key in `solvers.registry`."""

    model: Model
    size: int
    """How many states it stores."""
    look_ups: int = 1
    """About how many table look-ups one decision of the default policy takes."""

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
