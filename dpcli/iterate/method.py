"""What every method is given, and what it reports as it goes."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dpcli.audit.assessment import Assessment
from dpcli.audit.solution import Solution
from dpcli.expr.operations import Array
from dpcli.iterate.banded import Elimination
from dpcli.model.step import Model
from dpcli.records import record


@record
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
    keeps_resolution: bool = False
    """Whether a grid is to be that of `warm_start`, with no refinement and no audit."""
    elimination: Elimination | None = None
    """Of the policy's equation, if that was eliminated: for `warm_start` and, once the solve has ended, its own."""
    resume: Checkpoint | None = None
    scratch: Path | None = None
    """A folder for tables that are too large for memory."""
    warnings: list[str] = field(default_factory=list)
    choices: dict[str, Any] = field(default_factory=dict)


@record
class Snapshot:
    """A method's state after one sweep. Its callables are valid only until the method is asked for the next."""

    states: int
    residual: float
    """The largest change of a value in this sweep."""
    solution: Callable[[], Solution]
    done: float = 0.0
    """The method's guess at the share of its work that is behind it."""
    verdict: Literal["converged", "inaccurate", "unbounded", "limit"] | None = None
    """Set in the last snapshot."""
    stopped_by: str | None = None
    """With it, the name of the rule that ended the solve."""
    error: float | None = None
    """How far the table may be from the discretised problem's fixed point."""
    assessment: Assessment | None = None
    """Of the solution, if the method has made one."""
    error_parts: dict[str, Array] | None = None
    """With it, for each start, how far its value may be from the stated problem's."""
    sampling_error: Array | None = None
    checkpoint: Callable[[], Checkpoint] | None = None


Method = Callable[[Model, Context], Generator[Snapshot, None, None]]


@record
class Plan:
    """What `dp check` tells before anything is allocated. A method's module has `plan(model)` and `solve`, a Method."""

    states: int | None = None
    memory_bytes: int | None = None
    seconds: float | None = None
    choices: dict[str, Any] = field(default_factory=dict)
    most_seconds: float | None = None
    """If the sweeps are many, or the audit asks for all that may be spent."""
