"""Reading `constraints` and `final`. A soft condition is no constraint to any solver: it becomes a cost."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from dpcli.expr.breach import amount_broken
from dpcli.expr.graph import Node
from dpcli.expr.parse import did_you_mean, shown
from dpcli.spec.faults import Refusal
from dpcli.spec.problem import Formula
from dpcli.spec.scope import Scope

SOFT_KEYS = ("holds", "price")


def read_conditions(
    entries: Sequence[Any], section: str, scope: Scope, allowed: Collection[str] | None = None
) -> tuple[tuple[Node, ...], list[Node]]:
    """The hard conditions, and what each soft one charges."""
    hard, charges = [], []
    for i, raw in enumerate(entries):
        key = f"system.{section}.{i}"
        if not isinstance(raw, dict):
            hard.append(scope.formula(raw, key, allowed))
            continue
        with scope.faults.at(key):
            charges.append(_charge(raw, key, scope, allowed))
    return tuple(hard), charges


def _charge(entry: dict[str, Any], key: str, scope: Scope, allowed: Collection[str] | None) -> Node:
    for name in (name for name in entry if name not in SOFT_KEYS):
        hint = did_you_mean(name, SOFT_KEYS) or "; a soft constraint is {holds: condition, price: number}"
        raise Refusal(f"{key}.{name}", f"unknown key {shown(name)}{hint}")
    holds, price = (scope.expression(entry.get(name), f"{key}.{name}", allowed) for name in SOFT_KEYS)
    if price.is_constant and not 0 <= price.data < math.inf:
        raise Refusal(f"{key}.price", f"must be finite and at least 0, not {price.data:g}")
    charge = price * amount_broken(holds)
    scope.formulas.append(Formula(f"{key}.holds", str(entry["holds"]), charge))
    return charge
