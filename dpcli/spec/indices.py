"""List indices that are sure to be wrong, found before solving.

A read is at fault only where it is sure to happen, so each node gets the steps at which it is surely reached: a branch
counts only if its condition depends on the step alone. What is left in doubt, the solver meets at run time.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from dpcli.expr.graph import ONE, Node, evaluate, ordered, where
from dpcli.expr.interval import bounds
from dpcli.expr.operations import Array
from dpcli.expr.parse import index_fault
from dpcli.spec.faults import Faults
from dpcli.spec.problem import Action, Problem, State
from dpcli.spec.scope import CLOCK

_ACTING, _LAST, _ALL = slice(0, -1), slice(-1, None), slice(None)


def check_indices(problem: Problem, ranges: Mapping[str, tuple[float, float]], faults: Faults) -> None:
    reading: set[Node] = set()
    for node in ordered(formula.node for formula in problem.formulas):
        if node.op == "index" or not reading.isdisjoint(node.args):
            reading.add(node)
    if not reading:
        return
    steps = np.arange((problem.horizon or problem.period or 1) + 1.0)
    discrete = _discrete_values(problem)
    first_keys: dict[tuple[str, str], str] = {}  # one element's fault speaks for the rest of its vector
    for key, root, span, guard in _uses(problem):
        if root not in reading:
            continue
        chosen = steps[span if problem.horizon else _ACTING]
        clock = {"step": chosen, "time": chosen * problem.dt}
        guarded = where(guard, root, 0)
        reading.add(guarded)
        for node, reached in _sure_reads(guarded, reading, clock):
            for axis, index in enumerate(node.args):
                taken = discrete.get(index.data) if index.op == "var" else None
                if message := _fault(node, axis, reached, clock, ranges, taken):
                    faults.add(first_keys.setdefault((key.partition("[")[0], message), key), message)


def _uses(problem: Problem) -> Iterator[tuple[str, Node, slice, Node]]:
    """Each expression, the steps at which it is read, and the condition under which it is."""
    by_key = {formula.key: formula.node for formula in problem.formulas}
    varying = (*problem.action_names, *problem.noise_names)
    for key, node in ((formula.key, formula.node) for formula in problem.formulas):
        parts = key.split(".")
        section = parts[1] if len(parts) > 1 else key
        is_guarded = section in ("stop", "events") and parts[3] != "when"
        guard = by_key[".".join([*parts[:3], "when"])] if is_guarded else ONE
        if section in ("final", "terminal"):
            yield key, node, _LAST, guard
        elif section in ("constraints", "stop") and not (guard if is_guarded else node).uses(varying):
            yield key, node, _ALL, guard
        elif section != "let":
            yield key, node, _ACTING, guard


def _discrete_values(problem: Problem) -> dict[str, Array]:
    """Values that each discrete variable is sure to take, where nothing in the problem can rule one out."""
    has_free_actions = all(action.low.is_constant and action.high.is_constant for action in problem.actions)
    if problem.constraints or problem.final or problem.stops or not has_free_actions:
        return {}
    if any(node.is_constant and np.isinf(node.data) for node in ordered([problem.running, problem.per_step])):
        return {}
    values = {state.name: np.array([state.low, state.high]) for state in problem.states if state.kind == "integer"}
    for action in problem.actions:
        if action.kind == "integer" and action.name not in problem.grid:
            values[action.name] = np.array([np.ceil(action.low.data), np.floor(action.high.data)])
    variables: list[State | Action] = [*problem.states, *problem.actions]
    return values | {one.name: one.values for one in variables if one.values is not None}


def _sure_reads(root: Node, reading: set[Node], clock: Mapping[str, Array]) -> Iterator[tuple[Node, Array]]:
    reached: dict[Node, Array] = {root: np.ones(len(clock["step"]), dtype=bool)}
    for node in reversed(ordered([root])):
        mask = reached.pop(node, None)
        if mask is None or node not in reading or not mask.any():
            continue
        if node.op == "index":
            yield node, mask
        masks = [mask] * len(node.args)
        if node.op in ("where", "and", "or"):
            masks = [mask]
            if node.args[0].names.issubset(CLOCK):
                holds = evaluate(node.args[:1], clock)[0] != 0
                masks += [mask & ~holds] if node.op == "or" else [mask & holds, mask & ~holds]
        for arg, part in zip(node.args, masks, strict=False):
            reached[arg] = reached[arg] | part if arg in reached else part


def _fault(
    node: Node,
    axis: int,
    reached: Array,
    clock: Mapping[str, Array],
    ranges: Mapping[str, tuple[float, float]],
    taken: Array | None,
) -> str | None:
    index, size = node.args[axis], node.data.values.shape[axis]
    if index.names.issubset(CLOCK):
        name, taken, indices = "step", clock["step"][reached], evaluate([index], clock)[0][reached]
    elif taken is not None:
        name, indices = index.data, taken
    else:
        low, high = bounds([index], ranges)[0]
        return index_fault(node.data.name, size, high if high < 0 else low) if high < 0 or low > size - 1 else None
    for i in np.flatnonzero(~((indices >= 0) & (indices < size) & (indices == np.floor(indices))))[:1]:
        return f"{index_fault(node.data.name, size, indices[i])} when {name} is {taken[i]:g}"
    return None
