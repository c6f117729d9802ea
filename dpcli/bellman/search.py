"""Minimising Q over plans at one state. One compiled loop tries, in order, as many as its `Effort` asks of:

1. the plan that the state already has, which wins ties;
2. a scan: every listed, integer or gridded action, and `scan` evenly spaced values of each continuous one;
3. after a full scan, the audit's `hints`, and each of the `switches`;
4. `draws` random plans, uniform over the bounds or, with probability `local`, near the best so far;
5. `polish` rounds of a local optimizer on each continuous action in turn;
6. where several actions are continuous, after three rounds or more, a simplex search across them all.

So value iteration, policy evaluation, random action search and a policy's own decisions are one kernel.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from dpcli.bellman.action_values import ActionValues
from dpcli.bellman.arguments import Effort
from dpcli.bellman.polish import Polisher, first_reach
from dpcli.bellman.ranking import Best, QValue
from dpcli.bellman.simplex import Simplex
from dpcli.bellman.switches import Switch, propose
from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.flow import Variable, branch, repeat
from dpcli.jit.lanes import Lane, across, any_lane, maximum, minimum, number, select
from dpcli.jit.memory import constant_buffer, parameter
from dpcli.jit.trace import BOOL, I32
from dpcli.model.transition import slack
from dpcli.records import record

MOST_IN_A_SIMPLEX = 8


@record
class Found:
    q: QValue
    plan: list[Lane]
    safest: Lane
    """The least margin of any plan that was tried."""


Judge = Callable[[list[Lane], Lane], tuple[QValue, Lane]]
"""A plan and its segment's length (0: still to be chosen) to its Q and the least margin on its way."""


Repair = Callable[[list[Lane]], list[Lane]]
"""A plan to one near it that keeps to the constraints."""


def search(
    choices: list[ActionValues],
    judge: Judge,
    repair: Repair,
    kept: list[Lane],
    kept_length: Lane,
    key: Lane | None,
    hints: Array,
    switches: Sequence[Switch],
    state: Mapping[str, Lane],
    more_rounds: Lane,
) -> Found:
    """`key` seeds the random plans; None leaves their code out."""
    keep, scanning = Effort.keep.to(I32), Effort.scan > 0
    windows = [each.window(value) for each, value in zip(choices, kept, strict=True)]
    combinations = across("smax", math.prod((count for _, count in windows), start=number(1, I32)))
    smooth = [k for k, each in enumerate(choices) if each.is_polished]
    scanned = keep + select(scanning, combinations, 0)
    fully = scanning & (Effort.near == 0)
    hinted = scanned + select(fully, parameter(len(hints), I32), 0)
    switched = hinted + select(fully, parameter(sum(each.tries for each in switches), I32), 0)
    drawn = switched + Effort.draws if key is not None else switched
    rounds = select(Effort.polish > 1, Effort.polish + more_rounds, Effort.polish)
    tries = drawn + rounds * (3 * len(smooth))

    best, safest = Best(), Variable(math.inf)
    plan = [Variable(each.inside(value)) for each, value in zip(choices, kept, strict=True)]
    trial = [Variable(value.get()) for value in plan]
    digits = [Variable(0, I32, any(each.count.varying for each in choices)) for _ in choices]
    polisher = Polisher(choices, smooth, first_reach()) if smooth else None
    simplex = None
    if 1 < len(smooth) <= MOST_IN_A_SIMPLEX:
        simplex = Simplex([choices[k].most - choices[k].least for k in smooth])
    simplex_steps = select(rounds > 2, 8 * rounds * rounds, 0)
    counter, most = Variable(0, I32, varying=False), tries + simplex_steps * len(smooth)
    # The test stands at the bottom, so that LLVM can lift what does not change out of the body.
    with branch(tries > 0), repeat() as go_on:
        attempt = counter.get()
        polishing = (attempt >= drawn) & (attempt < tries)
        with branch((attempt >= keep) & (attempt < scanned)):
            carry = number(1, I32)
            for each, value, digit, (first, count) in reversed(list(zip(choices, trial, digits, windows, strict=True))):
                place = Variable(each.at(digit.get()))
                if each.is_even:  # a full scan reads one value for the whole block
                    with branch(Effort.near > 0):
                        place.set(each.at(first + digit.get()))
                value.set(place.get())
                following = digit.get() + carry
                carry = (following >= count).to(I32)
                digit.set(select(following >= count, 0, following))
        if len(hints):
            with branch((attempt >= scanned) & (attempt < hinted)):
                for k, (each, value, own) in enumerate(zip(choices, trial, plan, strict=True)):
                    hint = constant_buffer(hints)[(attempt - scanned) * hints.shape[1] + k % hints.shape[1]]
                    value.set(own.get() if each.points else each.inside(hint))
        if switches:
            with branch((attempt >= hinted) & (attempt < switched)):
                for value, best_so_far in zip(trial, plan, strict=True):
                    value.set(best_so_far.get())
                actions = {each.action.name: value.get() for each, value in zip(choices[::-1], plan[::-1], strict=True)}
                propose(switches, attempt - hinted, {**state, **actions}, trial, choices)
        if key is not None:
            with branch((attempt >= switched) & (attempt < drawn)):
                _draw(choices, trial, plan, key, attempt - switched)
        if polisher:
            with branch(polishing):
                polisher.propose(attempt - drawn, trial, plan, best.get())
        if simplex:
            with branch(attempt >= tries):
                point = simplex.propose(attempt - tries, [plan[k].get() for k in smooth], best.get())
                for k, value in enumerate(trial):
                    value.set(choices[k].inside(point[smooth.index(k)]) if k in smooth else plan[k].get())
        wanted = [value.get() for value in trial]
        tried = [select(attempt < keep, *pair) for pair in zip(wanted, repair(wanted), strict=True)]
        ahead, least_margin = judge(tried, select(attempt < keep, kept_length, 0))
        # Margins should not jitter with the costs, so a plan that was tried for its cost counts only if it must.
        safest.set(minimum(least_margin, safest.get()), where=(attempt < scanned) | (safest.get() > slack()))
        wins = best.offer(ahead, simplex.going.get() if simplex else True)
        for value, new in zip(plan, tried, strict=True):
            value.set(new, where=wins)
        if polisher:
            with branch(polishing):
                polisher.observe(attempt - drawn, ahead)
        if simplex:
            with branch(attempt >= tries):
                simplex.observe(attempt - tries, ahead)
        counter.set(attempt + 1)
        go_on((attempt + 1 < most) & any_lane(simplex.going.get()) if simplex else attempt + 1 < tries)
    empty = number(False, BOOL)
    for each in choices:
        empty = empty | each.empty
    found = best.get()
    margin = select(empty, 1, found.margin)
    return Found(
        QValue(found.value, margin, found.length), [value.get() for value in plan], select(empty, 1, safest.get())
    )


def _draw(choices: list[ActionValues], trial: list[Variable], plan: list[Variable], key: Lane, count: Lane) -> None:
    stream = count * (len(choices) + 1)
    pick, share = maths.uniform(key, stream), Effort.local
    local = pick < share
    fraction = pick * (1 / maximum(share, 1e-9))
    radius = 0.003 + 0.25 * fraction * fraction * fraction  # many scales at once, so that none needs tuning
    for k, (each, value, near) in enumerate(zip(choices, trial, plan, strict=True), 1):
        value.set(each.drawn(maths.uniform(key, stream + k), near.get(), local, radius))
