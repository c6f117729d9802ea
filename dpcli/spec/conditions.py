"""Reading `constraints` and `final`. A soft condition is no constraint to any solver: it becomes a cost."""

import math
from collections.abc import Collection, Sequence
from itertools import cycle
from typing import Any

from dpcli.expr.breach import amount_broken
from dpcli.expr.graph import Node
from dpcli.expr.parse import did_you_mean, shown
from dpcli.spec.faults import Refusal
from dpcli.spec.scope import Scope

SOFT_KEYS = ("holds", "price")


def read_conditions(
    entries: Sequence[Any], section: str, scope: Scope, allowed: Collection[str] | None = None
) -> tuple[tuple[Node, ...], list[Node]]:
    """The hard conditions, and what each soft one charges. A vector gives one for each element."""
    hard, charges = [], []
    for i, raw in enumerate(entries):
        key = f"system.{section}.{i}"
        if not isinstance(raw, dict):
            hard += scope.conditions(raw, key, allowed)
            continue
        with scope.faults.at(key):
            charges += _charges(raw, key, scope, allowed)
    return tuple(hard), charges


def _charges(entry: dict[str, Any], key: str, scope: Scope, allowed: Collection[str] | None) -> list[Node]:
    for name in (name for name in entry if name not in SOFT_KEYS):
        hint = did_you_mean(name, SOFT_KEYS) or "; a soft constraint is {holds: condition, price: number}"
        raise Refusal(f"{key}.{name}", f"unknown key {shown(name)}{hint}")
    holds = scope.elements(entry.get("holds"), f"{key}.holds", allowed)
    prices = scope.elements(entry.get("price"), f"{key}.price", allowed)
    if len(prices) not in (1, len(holds)):
        raise Refusal(f"{key}.price", f"there are {len(prices)} prices, but the condition has {len(holds)} elements")
    for price in prices:
        if price.is_constant and not 0 <= price.data < math.inf:
            raise Refusal(f"{key}.price", f"must be finite and at least 0, not {price.data:g}")
    charges = [price * amount_broken(condition) for condition, price in zip(holds, cycle(prices))]
    scope.remember(f"{key}.holds", entry["holds"], charges)
    return charges
