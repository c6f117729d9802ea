"""Seeing sums and straight lines in a graph."""

from collections.abc import Collection

from dpcli.expr.graph import ONE, ZERO, Node, apply, combine, fold, ordered

Terms = dict[Node, float]


def terms(node: Node) -> Terms:
    """`node` as a sum of coefficients times nodes that are not sums. The constant is the coefficient of ONE."""
    weights, found = {node: 1.0}, Terms()
    for part in reversed(ordered([node])):
        weight = weights.pop(part, 0.0)
        if not weight:
            continue
        first, last = (part.args[0], part.args[-1]) if part.args else (part, part)
        shares = []
        if part.op in ("add", "sub", "neg"):
            shares = [(last, 1.0 if part.op == "add" else -1.0)] + [(first, 1.0)] * (part.op != "neg")
        elif part.op == "mul" and (first.is_constant or last.is_constant):
            shares = [(last, first.data) if first.is_constant else (first, last.data)]
        elif part.op == "div" and last.is_constant and last.data:
            shares = [(first, 1 / last.data)]
        elif part.is_constant:
            found[ONE] = found.get(ONE, 0.0) + weight * part.data
        else:
            found[part] = weight
        for inner, factor in shares:
            weights[inner] = weights.get(inner, 0.0) + weight * factor
    return dict(reversed(found.items()))


def summed(parts: Terms) -> Node:
    return combine("add", [node * coefficient for node, coefficient in parts.items()], 0)


def slope(node: Node, name: str) -> Node | None:
    """The slope of `node` in a variable, if `node` is a straight line in it."""

    def visit(part: Node, slopes: list[Node | None]) -> Node | None:
        if name not in part.names:
            return ZERO
        if part.op == "var":
            return ONE
        known = [each for each in slopes if each is not None]
        if len(known) < len(slopes):
            return None
        if part.op in ("add", "sub", "neg"):
            return apply(part.op, *known)
        if part.op in ("mul", "div") and name not in part.args[1].names:
            return apply(part.op, known[0], part.args[1])
        if part.op == "mul" and name not in part.args[0].names:
            return part.args[0] * known[1]
        return None

    return fold([node], visit)[0]


def inputs(roots: Collection[Node], names: Collection[str]) -> set[Node]:
    """The largest parts of `roots` that use none of `names`, constants aside: all that the rest depends on."""
    parts = [*roots, *(arg for node in ordered(roots) if node.uses(names) for arg in node.args)]
    return {part for part in parts if not part.uses(names) and not part.is_constant}
