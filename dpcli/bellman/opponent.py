"""The opponent's reply to a plan: the disturbances that break the constraints most or, failing that, cost most.

It scans every listed value and a few of each continuous disturbance, and then runs the local optimizer on those.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache

from dpcli.bellman.polish import Polisher
from dpcli.bellman.ranking import QValue, violation
from dpcli.expr.graph import Node, variable
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, maximum, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import I32
from dpcli.model.properties import is_bang_bang
from dpcli.model.rigour import OUTCOME_GROWTH
from dpcli.model.sampling import continuous_value
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import OUTCOME, Noise


@record
class ReplySearch:
    counts: list[int]
    """That are scanned, of each of `Model.opposed`."""
    polished: list[int]
    rounds: int

    @property
    def tries(self) -> int:
        return math.prod(self.counts) + 3 * self.rounds * len(self.polished)


@lru_cache(maxsize=8)
def reply_search(model: Model) -> ReplySearch:
    level, continuous = model.rigour.outcomes, [k for k, noise in enumerate(model.opposed) if not noise.count]
    polished = [k for k in continuous if level or not is_bang_bang(model, model.opposed[k].name)]
    cells = 4 if len(continuous) == len(polished) == 1 else 2 if polished and len(continuous) <= 4 else 1
    points = round(cells * OUTCOME_GROWTH ** (level / max(len(continuous), 1))) + 1
    return ReplySearch([noise.count or points for noise in model.opposed], polished, level + 2)


def reply_at(noise: Noise) -> Node:
    """Over OUTCOME: the position in a list, or the share of a range."""
    if noise.distribution == "beta":
        return variable(OUTCOME)
    return noise.parameters["value"] if noise.count else continuous_value(noise, variable(OUTCOME))


class _Share:
    def __init__(self) -> None:
        self.low = self.least = number(0)
        self.high = self.most = number(1)


def best_reply(
    model: Model, values: Mapping[str, Lane], judge: Callable[[dict[str, Lane]], QValue]
) -> tuple[QValue, list[Lane]]:
    """With the reply. `values` hold the state and the action."""
    search, noises, polisher = reply_search(model), model.opposed, None
    if search.polished:
        reach = parameter(0.5 / (search.counts[search.polished[0]] - 1))
        polisher = Polisher([_Share()] * len(noises), search.polished, reach)
    trial = [Variable(0, varying=bool(polisher)) for _ in noises]
    places, reply = ([Variable(0) for _ in noises] for _ in range(2))
    value, margin, scanned = Variable(-math.inf), Variable(-1), parameter(math.prod(search.counts), I32)
    with loop(parameter(search.tries, I32)) as attempt:
        with branch(attempt < scanned):
            rest = attempt
            for noise, place, count in zip(noises, trial, search.counts, strict=True):
                size = parameter(count, I32)
                digit, rest = number(rest - rest / size * size), rest / size
                place.set(digit if noise.count else digit / number(size - 1))
        if polisher:
            with branch(attempt >= scanned):
                polisher.propose(attempt - scanned, trial, places, _negated(value.get()))
        picked: dict[str, Lane] = {}
        for noise, place in zip(noises, trial, strict=True):
            picked[noise.name] = number(on_lanes([reply_at(noise)], {**values, **picked, OUTCOME: place.get()})[0])
        found = judge(picked)
        new, old = violation(found.margin), violation(margin.get())
        wins = select(new == old, found.value > value.get(), new > old)
        tried = [found.value, *picked.values(), *(place.get() for place in trial)]
        for kept, lane in zip([value, *reply, *places], tried, strict=True):
            kept.set(lane, where=wins)
        margin.set(maximum(found.margin, margin.get()))
        if polisher:
            with branch(attempt >= scanned):
                polisher.observe(attempt - scanned, _negated(found.value))
    worst = margin.get() if model.can_fail else number(-1)
    return QValue(value.get(), worst, number(1)), [each.get() for each in reply]


def _negated(value: Lane) -> QValue:
    """The optimizer minimises."""
    return QValue(-value, number(-1), number(1))
