"""Where a comparison, `and`, `or`, `not` or `if` meets something that is not a number, and would hide it.

On every back end these give 0, 1 or a branch whatever they are given, which is the fast way. So the places where that
hides a NaN are stated as a condition of their own, which is ZERO wherever intervals show that it cannot happen.
"""

from collections.abc import Collection, Mapping

from dpcli.expr.graph import NAN, ONE, ZERO, Node, apply, combine, ordered, where
from dpcli.expr.interval import may_be_nan
from dpcli.expr.operations import CONDITIONS

Ranges = Mapping[str, tuple[float, float]]


def undecided(root: Node, ranges: Ranges, whole: Collection[str]) -> Node:
    """Whether `root` rests on a NaN that it does not pass on. A branch not taken does not count, and nor does one side
    of an `and` or `or` that the other side settles. `whole` names the variables that are whole numbers."""
    nodes = ordered([root])
    if not any(node.op in (*CONDITIONS, "where") for node in nodes):
        return ZERO
    doubtful = may_be_nan(nodes, ranges, whole)
    hides: dict[Node, Node] = {}

    def lost(node: Node) -> Node:
        return either(hides[node], apply("ne", node, node) if node in doubtful else ZERO)

    for node in nodes:
        if node.op == "where":
            condition, then, otherwise = node.args
            hides[node] = either(lost(condition), where(condition, hides[then], hides[otherwise]))
        elif node.op in ("and", "or"):
            first, second = node.args
            open_by = [apply("ne" if node.op == "and" else "eq", side, 0) for side in node.args]
            hides[node] = either(both(lost(first), either(lost(second), open_by[1])), both(lost(second), open_by[0]))
        else:
            hides[node] = either(*(lost(arg) if node.op in CONDITIONS else hides[arg] for arg in node.args))
    return hides[root]


def meaningless(root: Node, ranges: Ranges, whole: Collection[str]) -> Node:
    """Whether `root` is not a number, or rests on one."""
    return undecided(apply("not", root), ranges, whole) if root.names else apply("ne", root, root)


def spoilt(root: Node, doubt: Node) -> Node:
    """`root`, or NaN where `doubt` holds."""
    return where(doubt, NAN, root)


def either(*conditions: Node) -> Node:
    return combine("or", dict.fromkeys(condition for condition in conditions if condition is not ZERO), 0)


def both(first: Node, second: Node) -> Node:
    return ZERO if ZERO in (first, second) else first if second is ONE else apply("and", first, second)
