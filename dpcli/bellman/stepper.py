"""One step of the stated problem from many states at once, under given actions and noises."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dpcli.bellman.arguments import Batch, Clock
from dpcli.bellman.points import Out, Reader, row_of
from dpcli.bellman.quadrature import exact
from dpcli.expr.graph import evaluate, variable
from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import select
from dpcli.jit.memory import Block
from dpcli.model.sampling import as_listed, continuous_value, is_discrete
from dpcli.model.step import Model
from dpcli.model.transition import transition
from dpcli.spec.problem import OUTCOME, Noise


def _step(model: Model, block: Block) -> None:
    problem = model.problem
    names = (*problem.state_names, *problem.action_names, *model.noise_names)
    values = {name: row_of(Batch.states, k).load(block) for k, name in enumerate(names)} | {"step": Clock.step}
    taken = transition(model, model.backed_up, values)
    cost = select(taken.broken, math.nan, taken.cost)
    for k, lane in enumerate([cost, select(taken.ends, 0, taken.discount), taken.margin, *taken.next]):
        row_of(Out.rows, k).store(block, lane)


@lru_cache(maxsize=4)
def _compiled(model: Model) -> Kernel:
    return Kernel(partial(_step, model), (Batch, Out, Clock))


class Steps(NamedTuple):
    cost: Array
    """With that of a stop, if one is reached; NaN where it is no finite number."""
    weight: Array
    """Of the value at `next`: the discount, or 0 where the run has ended."""
    margin: Array
    next: Array


def take_steps(model: Model, rows: Array, step: int, threads: int | None = None) -> Steps:
    """`rows` are the states, the actions and the noises, in the model's order."""
    kernel = _compiled(model).copy().bind(Clock(step=step))
    found = Reader(kernel, 3 + len(model.problem.states), threads)(rows)
    return Steps(found[0], found[1], found[2], found[3:])


def noise_outcomes(
    model: Model, values: Mapping[str, Any], draws: Iterable[Array]
) -> tuple[dict[str, Array], Array, Array]:
    """The noises that `values` lack: every combination of the discrete ones along a last axis, and each continuous one
    at its standard `draws`. With them, the combination's probability and whether constraints must hold there."""
    wanted, drawn = [noise for noise in model.noises if noise.name not in values], iter(draws)
    lists = {noise: exact(model, noise) for noise in wanted if is_discrete(noise)}
    counts = [each.count for each in lists.values()]
    digits = dict(zip(lists, np.indices(counts).reshape(len(lists), math.prod(counts)), strict=True))
    noises, chance, binds = dict[str, Array](), np.ones(1), np.ones(1)
    for noise in wanted:
        if each := lists.get(noise):
            graphs = [each.value, each.probability, each.binding]
            noises[noise.name], own, binding = evaluate(graphs, {**values, **noises, OUTCOME: digits[noise]})
            chance, binds = chance * own, binds * binding
        else:
            graph = continuous_value(noise, variable(OUTCOME))
            noises[noise.name] = evaluate([graph], {**values, **noises, OUTCOME: next(drawn)})[0]
    return noises, chance, binds > 0


def joint_outcomes(model: Model, noises: Sequence[Noise] | None = None) -> int:
    """Of the discrete ones among these, by default all."""
    among = model.noises if noises is None else noises
    return math.prod(as_listed(model, noise).count for noise in among if is_discrete(noise))
