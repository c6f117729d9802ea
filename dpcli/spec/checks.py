"""Faults that show only in the problem as a whole."""

import math
from collections.abc import Collection

import numpy as np

from dpcli.expr.graph import Node, ordered
from dpcli.expr.interval import bounds
from dpcli.spec.faults import Faults
from dpcli.spec.indices import check_indices
from dpcli.spec.preferences import check_preferences
from dpcli.spec.problem import Problem
from dpcli.spec.ranges import Ranges, variable_ranges
from dpcli.spec.scope import CLOCK


def check_problem(problem: Problem, with_edge: Collection[str], faults: Faults) -> None:
    """`with_edge` names the states whose edge the file states."""
    ranges = variable_ranges(problem, at_end=True)
    _check_edges(problem, with_edge, ranges, faults)
    check_indices(problem, ranges, faults)
    _check_series(problem, faults)
    check_preferences(problem, faults)


def _check_edges(problem: Problem, with_edge: Collection[str], ranges: Ranges, faults: Faults) -> None:
    unbounded = [noise.name for noise in problem.noises if not noise.is_bounded]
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
    """A list may hold inf as a cost or a limit. In a series that moves a state, or in a price, it is a slip."""
    for formula in problem.formulas:
        if formula.key.startswith(("system.next.", "system.derivatives.")):
            parts, use = _factors([formula.node]), "moves a state"
        elif formula.key.startswith(problem.objective):
            products = [
                node for node in _factors([formula.node]) if node.op == "mul" and all(a.names for a in node.args)
            ]
            parts, use = _factors(products), "multiplies a variable"
        else:
            continue
        for node in (node for node in parts if node.op == "index" and node.names.issubset(CLOCK)):
            for place in np.argwhere(np.isinf(node.data.values))[:1]:
                entry = node.data.name + "".join(f"[{i}]" for i in place)
                faults.add(formula.key, f"{entry} is infinite, and a series that {use} must be finite")


def _factors(roots: list[Node]) -> list[Node]:
    """The parts of `roots` that leave them no finite number if they are infinite."""
    found = dict.fromkeys(roots)
    for node in reversed(ordered(roots)):
        if node in found and node.op in ("add", "sub", "mul", "neg", "div"):
            found |= dict.fromkeys(node.args[:1] if node.op == "div" else node.args)
    return list(found)
