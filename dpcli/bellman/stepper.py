"""One step of the stated problem from many states at once, under given actions and noises."""

import math
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dpcli.bellman.arguments import Batch, Clock
from dpcli.bellman.points import Out, Reader, row_of
from dpcli.bellman.quadrature import exact
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import select
from dpcli.jit.memory import Block
from dpcli.model.sampling import as_listed, is_discrete
from dpcli.model.step import Model
from dpcli.model.transition import transition
from dpcli.spec.problem import OUTCOME


def _step(model: Model, block: Block) -> None:
    problem = model.problem
    names = (*problem.state_names, *problem.action_names, *model.noise_names)
    values = {name: row_of(Batch.states, k).load(block) for k, name in enumerate(names)} | {"step": Clock.step}
    taken = transition(model, model.motion, values)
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


def discrete_outcomes(model: Model, values: Mapping[str, Any]) -> tuple[dict[str, Array], Array, Array]:
    """Every combination of the discrete noises, along a last axis that `values` broadcast against: their values, its
    probability, and whether constraints must hold there."""
    lists = [exact(model, noise) for noise in model.noises if is_discrete(noise)]
    digits = np.indices([each.count for each in lists]).reshape(len(lists), -1) if lists else np.zeros((0, 1))
    noises, chance, binds = dict[str, Array](), np.ones(1), np.ones(1)
    for each, digit in zip(lists, digits, strict=True):
        graphs = [each.value, each.probability, each.binding]
        noises[each.name], own, binding = evaluate(graphs, {**values, **noises, OUTCOME: digit})
        chance, binds = chance * own, binds * binding
    return noises, chance, binds > 0


def joint_outcomes(model: Model) -> int:
    return math.prod(as_listed(model, noise).count for noise in model.noises if is_discrete(noise))
