"""The arguments of a backup that do not depend on how the value is held. Arrays have one entry, or column, a state."""

import math
from typing import Any

from dpcli.jit.arguments import Arguments, Bytes, Flag, Int, Long, Real, Reals, Stored
from dpcli.spec.problem import Problem


class Effort(Arguments):
    """Which plans the search tries; see `search`."""

    keep: Flag = Flag(default=False)
    scan: Int = Int(default=0)
    draws: Int = Int(default=0)
    local: Real = Real(default=0.0)
    polish: Int = Int(default=0)
    reach: Real = Real(default=0.0)
    """The optimizer's first step as a share of the action's range; by default half the scan's spacing."""
    near: Int = Int(default=0)
    """If positive, the scan of an evenly spaced action keeps to this many values either side of the kept one."""
    pinned: Flag = Flag(default=False)
    """Under a taste shock: whether the listed and integer actions stay as they are kept."""
    staged: Flag = Flag(default=False)
    """Whether the operator first replaces the kept plans by those of its `staged_search`."""


KEEP = Effort(keep=True)


class Clock(Arguments):
    step: Real = Real(default=0)
    at_horizon: Flag = Flag(default=False)
    """Whether the segment ends there."""


class Legs(Arguments):
    """The length of a segment; see `segment`."""

    longest: Int = Int(default=1)
    shortest: Int = Int(default=1)
    arrival_bonus: Real = Real(default=0.0)


class Ahead(Arguments):
    """The tables that the continuation value is read from. Without margins, every node is feasible."""

    values: Stored = Stored()
    margins: Stored = Stored(default=None)


class Reading(Arguments):
    sign: Real = Real(default=1)
    """What turns the table's entries into costs."""
    floor: Real = Real(default=-math.inf)
    """A proved lower bound on the value, which a cubic could undershoot."""
    caution: Real = Real(default=0.0)
    """How far a margin moves from the interpolated one toward the worst corner of its cell."""
    back_off: Real = Real(default=0.0)
    """How far below 0 an interpolated margin must lie to pass."""


class Batch(Arguments):
    """The states to work on, one row a variable. A grid's sweep leaves them out, and computes its nodes."""

    count: Long = Long()
    states: Reals = Reals(default=None)


class Plans(Arguments):
    """Each state's actions and the length of its segment. The kept plan is read, and the best one written. `replies`
    takes the opponent's to the plan that was tried last."""

    policy: Reals = Reals()
    lengths: Bytes = Bytes(default=None)
    replies: Reals = Reals(default=None)


class Written(Arguments):
    """Where a backup writes, and what it measures its change from."""

    before: Reals = Reals()
    after: Reals = Reals()
    margin_before: Reals = Reals()
    margin_after: Reals = Reals()
    held_back: Reals = Reals(default=None)
    """If given, it takes the backups of infeasible nodes, which a sweep in place must not read."""


class Sweep(Arguments):
    """What varies from one sweep to the next."""

    margins_move: Flag = Flag(default=False)
    deciding: Flag = Flag(default=False)
    """Write the margin of the best plan, and not the least of any."""
    salt: Int = Int(default=0)
    """Of the random plans."""
    backward: Flag = Flag(default=False)
    """The direction of a sweep in place."""
    damping: Real = Real(default=0.0)
    """The share of the old value that is kept."""
    lowering: Real = Real(default=0.0)
    """Taken off every value, in relative value iteration."""
    quanta: Real = Real(default=0.0)
    """In a unit of cost. Changes are summed as whole quanta, so that the order of the sum changes no bit."""
    focus: Real = Real(default=math.inf)
    """Nodes with a higher value are left out of the mean change."""
    calm_below: Real = Real(default=0.0)
    """If positive, blocks of nodes that change by less are marked as calm."""
    skips_calm: Flag = Flag(default=False)
    thinning: Int = Int(default=1)
    """A power of two. Only the nodes that are `in_sample` are backed up."""


RUN_BITS = 4
"""A run of a sample is 16 nodes, so that no block of lanes is divided."""


def in_sample(nodes: Any, salt: Any, thinning: Any) -> Any:
    """Of arrays or lanes: one run of nodes in `thinning`."""
    return ((nodes >> RUN_BITS) + salt) & (thinning - 1) == 0


def timing(problem: Problem, step: int, layer: int, legs: Legs) -> tuple[Clock, Legs]:
    """The clock of a backup at `step`, and `legs` cut to end at the step of the `layer` that it reads."""
    if not (problem.horizon or problem.period):
        return Clock(), legs
    return Clock(step=step, at_horizon=layer == problem.horizon), Legs(longest=layer - step)
