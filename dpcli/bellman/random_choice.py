"""Combining actions under a taste shock of scale s: V = -s log sum exp(-Q / s), over the allowed combinations of the
listed and integer actions, each with its best continuous ones. The plan that is kept is the likeliest."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace

from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.arguments import Effort
from dpcli.bellman.ranking import Best
from dpcli.bellman.risk import LogSumExp
from dpcli.bellman.search import Found
from dpcli.jit.flow import Variable, loop
from dpcli.jit.lanes import Lane, across, minimum, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import I32
from dpcli.model.transition import slack


def over_choices(
    scale: float, choices: list[ActionValues], kept: list[Lane], search: Callable[[list[ActionValues]], Found]
) -> Found:
    """With no scan, or with `Effort.pinned`, only the kept combination is tried."""
    discrete = [k for k, each in enumerate(choices) if each.action.kind != "continuous"]
    scanning = (Effort.scan > 0) & ~Effort.pinned
    count = select(scanning, math.prod((choices[k].count for k in discrete), start=number(1, I32)), 1)
    best, terms, safest, plan = Best(), LogSumExp(), Variable(math.inf), [Variable(value) for value in kept]
    with loop(across("smax", count)) as position:
        rest, pinned = position, list(choices)
        for k in reversed(discrete):
            size = choices[k].count
            digit, rest = rest - rest / size * size, rest / size
            pinned[k] = copy(choices[k])
            pinned[k].pin(select(scanning, choices[k].at(digit), choices[k].inside(kept[k])))
        found, exists = search(pinned), position < count
        terms.add(number(exists & (found.q.margin <= slack())), found.q.value * parameter(-1 / scale))
        safest.set(minimum(found.safest, safest.get()))
        wins = best.offer(found.q, exists)
        for value, new in zip(plan, found.plan, strict=True):
            value.set(new, where=wins)
    q = best.get()
    soft = select(scanning & (q.margin <= slack()), terms.result(number(1)) * parameter(-scale), q.value)
    return Found(replace(q, value=soft), [value.get() for value in plan], safest.get())
