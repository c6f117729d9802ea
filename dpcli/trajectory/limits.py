"""Conditions taken apart into separate inequalities, which an optimizer needs where a table needs only the worst."""

from collections.abc import Iterable

from dpcli.expr.graph import Node, apply, variable
from dpcli.model.step import Model


def conjuncts(conditions: Iterable[Node]) -> list[Node]:
    """Conditions that all hold exactly when `conditions` do, with no `and` and no equality left at the top."""
    parts, waiting = [], list(conditions)[::-1]
    while waiting:
        condition = waiting.pop()
        if condition.op == "and":
            waiting += condition.args
        elif condition.op == "eq":
            parts += [apply("le", *condition.args), apply("le", *condition.args[::-1])]
        elif condition.op in ("le", "lt") and condition.args[0].op == "abs":
            inner, bound = condition.args[0].args[0], condition.args[1]
            parts += [apply(condition.op, inner, bound), apply(condition.op, -inner, bound)]
        else:
            parts.append(condition)
    return list(dict.fromkeys(parts))


def edge_conditions(model: Model, kinds: tuple[str, ...]) -> list[Node]:
    """That each state is within those ends of its range whose edge is one of `kinds`."""
    conditions = []
    for state in model.problem.states:
        ends = apply("le", state.low, variable(state.name)), apply("le", variable(state.name), state.high)
        conditions += [
            end for end, edge in zip(ends, state.edges, strict=True) if edge in kinds and state.kind != "listed"
        ]
    return conditions
