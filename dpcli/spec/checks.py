"""Faults that show only in the problem as a whole."""

import math
from collections.abc import Collection

import numpy as np

from dpcli.expr.graph import Node, ordered
from dpcli.expr.interval import bounds
from dpcli.spec.faults import Faults
from dpcli.spec.indices import check_indices
from dpcli.spec.problem import Problem
from dpcli.spec.ranges import Ranges, variable_ranges
from dpcli.spec.scope import CLOCK


def check_problem(problem: Problem, with_edge: Collection[str], faults: Faults) -> None:
    """`with_edge` names the states whose edge the file states."""
    ranges = variable_ranges(problem, at_end=True)
    _check_edges(problem, with_edge, ranges, faults)
    check_indices(problem, ranges, faults)
    _check_series(problem, faults)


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


def _check_series(problem: Problem, faults: Faults) -> None:
    """A list may hold inf as a cost or a limit. In a series that moves a state, an edge would hide it."""
    for formula in problem.formulas:
        if not formula.key.startswith(("system.next.", "system.derivatives.")):
            continue
        direct = {formula.node}
        for node in (node for node in reversed(ordered([formula.node])) if node in direct):
            direct.update(node.args if node.op in ("add", "sub", "mul", "neg") else node.args[: node.op == "div"])
            if node.op == "index" and node.names.issubset(CLOCK) and np.isinf(node.data.values).any():
                entry = "".join(f"[{i}]" for i in np.argwhere(np.isinf(node.data.values))[0])
                faults.add(formula.key, f"{node.data.name}{entry} is infinite, and a state moves by a finite amount")
