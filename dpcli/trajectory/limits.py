"""Conditions taken apart into separate inequalities, which an optimizer needs where a table needs only the worst."""

from collections.abc import Iterable
from itertools import product

from dpcli.expr.graph import Node, apply, variable
from dpcli.model.step import Model

MOST_PIECES, DEEPEST = 32, 10
"""Of one inequality, since each corner in a sum doubles them; and the operations under which a corner is looked for."""


def conjuncts(conditions: Iterable[Node]) -> list[Node]:
    """Conditions that all hold exactly when `conditions` do, with no `and`, equality or corner left at the top."""
    parts, waiting = [], list(conditions)[::-1]
    while waiting:
        condition = waiting.pop()
        if condition.op == "and":
            waiting += condition.args
        elif condition.op == "eq":
            parts += [apply("le", *condition.args), apply("le", *condition.args[::-1])]
        elif condition.op in ("le", "lt"):
            sides = _pieces(condition.args[0], 1, DEEPEST), _pieces(condition.args[1], -1, DEEPEST)
            pairs = list(product(*sides))
            parts += [apply(condition.op, *pair) for pair in pairs] if len(pairs) <= MOST_PIECES else [condition]
        else:
            parts.append(condition)
    return list(dict.fromkeys(parts))


def _pieces(node: Node, sign: float, depth: int) -> list[Node]:
    """Expressions of which `node` is the greatest or, for a negative `sign`, the least."""
    op, args = node.op, node.args
    if not depth or op not in ("max", "min", "abs", "neg", "add", "sub", "mul", "div"):
        return [node]
    if op in ("max", "min", "abs"):
        if (op == "min") == (sign > 0):
            return [node]
        found = [
            piece for arg in ((*args, -args[0]) if op == "abs" else args) for piece in _pieces(arg, sign, depth - 1)
        ]
    else:
        signs = {"neg": [-sign], "add": [sign, sign], "sub": [sign, -sign]}.get(op)
        if signs is None:
            if not (factor := args[0] if op == "mul" and args[0].is_constant else args[1]).is_constant:
                return [node]
            signs = [sign if factor.data > 0 else -sign] * 2
        choices = [_pieces(arg, own, depth - 1) for arg, own in zip(args, signs, strict=True)]
        found = [apply(op, *choice) for choice in product(*choices)]
    return found if 1 < len(found) <= MOST_PIECES else [node]


def edge_conditions(model: Model, kinds: tuple[str, ...]) -> list[Node]:
    """That each state is within those ends of its range whose edge is one of `kinds`."""
    conditions = []
    for state in model.problem.states:
        ends = apply("le", state.low, variable(state.name)), apply("le", variable(state.name), state.high)
        conditions += [
            end for end, edge in zip(ends, state.edges, strict=True) if edge in kinds and state.kind != "listed"
        ]
    return conditions
