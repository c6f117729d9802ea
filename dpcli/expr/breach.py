"""By how much a condition is broken, in its own units."""

from dpcli.expr.graph import Node, apply, fold, where
from dpcli.expr.operations import COMPARISONS


def amount_broken(condition: Node) -> Node:
    """0 where it holds. A comparison is broken by the gap between its sides, an `and` by the sum of its parts, an `or`
    by the least of them, and anything else by 1."""

    def visit(node: Node, parts: list[tuple[Node, Node]]) -> tuple[Node, Node]:
        """How far `node` is from being true, and from being false."""
        if node.op == "not":
            return parts[0][::-1]
        if node.op in ("and", "or"):
            first, second = ("add", "min") if node.op == "and" else ("min", "add")
            return apply(first, parts[0][0], parts[1][0]), apply(second, parts[0][1], parts[1][1])
        if node.op == "where":
            return where(node.args[0], parts[1][0], parts[2][0]), where(node.args[0], parts[1][1], parts[2][1])
        untrue, true = where(node, 0, 1), where(node, 1, 0)
        if node.op not in COMPARISONS:
            return untrue, true
        gap = node.args[0] - node.args[1]
        if node.op in ("le", "lt"):
            return apply("max", gap, 0), apply("max", -gap, 0)
        return (apply("abs", gap), true) if node.op == "eq" else (untrue, apply("abs", gap))

    return fold([condition], visit)[0][0]
