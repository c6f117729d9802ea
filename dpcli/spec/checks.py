"""Faults that show only in the problem as a whole."""

import math
from collections.abc import Collection

from dpcli.expr.graph import Node
from dpcli.expr.interval import bounds
from dpcli.spec.faults import Faults
from dpcli.spec.indices import check_indices
from dpcli.spec.problem import Problem
from dpcli.spec.ranges import Ranges, variable_ranges


def check_problem(problem: Problem, with_edge: Collection[str], faults: Faults) -> None:
    """`with_edge` names the states whose edge the file states."""
    ranges = variable_ranges(problem, at_end=True)
    _check_edges(problem, with_edge, ranges, faults)
    check_indices(problem, ranges, faults)


def _check_edges(problem: Problem, with_edge: Collection[str], ranges: Ranges, faults: Faults) -> None:
    unbounded = [noise.name for noise in problem.noises if noise.distribution in ("normal", "lognormal", "poisson")]
    for state in problem.states:
        if state.kind == "listed" or state.name in with_edge:
            continue
        sections = (problem.next, problem.derivatives, *(event.assignments for event in problem.events))
        moves: list[Node] = [section[state.name] for section in sections if state.name in section]
        for move in moves:
            if move.uses(unbounded) and any(map(math.isinf, bounds([move], ranges)[0])):
                noises = ", ".join(name for name in unbounded if name in move.names)
                message = f"unbounded noise ({noises}) can move {state.name} out of its range"
                faults.add(f"system.states.{state.name}", f"{message}; set its edge to clip, extend, wrap or forbid")
