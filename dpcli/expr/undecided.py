"""Where a comparison, `and`, `or`, `not` or `if` meets something that is not a number, and would hide it.

On every back end these give 0, 1 or a branch whatever they are given, which is the fast way. So the places where that
hides a NaN are stated as a condition of their own, which is ZERO wherever intervals show that it cannot happen.
"""

from collections.abc import Collection, Mapping, Sequence

from dpcli.expr.graph import NAN, ONE, ZERO, Node, apply, combine, ordered, where
from dpcli.expr.interval import may_be_nan
from dpcli.expr.operations import CONDITIONS

Ranges = Mapping[str, tuple[float, float]]


def undecided(roots: Sequence[Node], ranges: Ranges, whole: Collection[str]) -> dict[Node, Node]:
    """For each node under `roots`, whether it rests on a NaN that it does not pass on. A branch not taken does not
    count, nor one side of an `and` or `or` that the other settles. `whole` names the variables that are integers."""
    nodes = ordered(roots)
    tested = [
        arg for node in nodes for arg in (node.args if node.op in CONDITIONS else node.args[: node.op == "where"])
    ]
    doubtful = may_be_nan(ordered(tested), ranges, whole)
    hides: dict[Node, Node] = {}

    def lost(node: Node) -> Node:
        return either(hides[node], apply("ne", node, node) if node in doubtful else ZERO)

    for node in nodes:
        if node.op == "where":
            condition, then, otherwise = node.args
            hides[node] = either(lost(condition), where(condition, hides[then], hides[otherwise]))
        elif node.op in ("and", "or"):
            first, second = map(lost, node.args)
            leaves_open = [apply("ne" if node.op == "and" else "eq", side, 0) for side in node.args]
            hides[node] = either(both(first, either(second, leaves_open[1])), both(second, leaves_open[0]))
        elif node.op not in CONDITIONS and all(hides[arg] is ZERO for arg in node.args):
            hides[node] = ZERO
        else:
            hides[node] = either(*(lost(arg) if node.op in CONDITIONS else hides[arg] for arg in node.args))
    return hides


def spoilt(root: Node, doubt: Node) -> Node:
    """`root`, or NaN where `doubt` holds."""
    return where(doubt, NAN, root)


def either(*conditions: Node) -> Node:
    return combine("or", dict.fromkeys(condition for condition in conditions if condition is not ZERO), 0)


def both(first: Node, second: Node) -> Node:
    return ZERO if ZERO in (first, second) else first if second is ONE else apply("and", first, second)
