"""The weights that make an expectation a sum over the sampled states of a random grid.

Normal noise that is simply added to the state has a density, and the weight of a sampled state is that density there,
divided by the sum over all states (Rust, 1997). Any other noise is first summed by quadrature.
"""

from dataclasses import replace

import numpy as np

from dpcli.bellman.arguments import Ahead
from dpcli.expr.graph import Node, substitute
from dpcli.expr.linear import slope
from dpcli.expr.operations import Array
from dpcli.jit.lanes import Lane, clamp, number
from dpcli.jit.memory import parameter
from dpcli.model.step import Model
from dpcli.random_grid.lattice import REACH, weighted_means
from dpcli.records import record


def without_added_noise(model: Model) -> tuple[Model, Array]:
    """The model with each added normal noise at its mean, and the covariance that those add, in ranges."""
    problem, means = model.problem, {}
    spans = np.array([state.high - state.low for state in problem.states])
    moved = [x.args[0] if state.wraps else x for state, x in zip(problem.states, model.motion.moved, strict=True)]
    tested = [model.motion.cost, model.motion.arrives, model.motion.landing_margin, model.action_margin, model.quits]
    tested += [x for state, x in zip(problem.states, moved, strict=True) if "clip" in state.edges]
    covariance, wraps = np.zeros((len(spans), len(spans))), [state.wraps for state in problem.states]
    for noise in problem.noises:
        normal = noise.distribution == "normal" and noise.parameters["std"].is_constant
        slopes = [rise.data for x in moved if (rise := slope(x, noise.name)) and rise.is_constant]
        if normal and len(slopes) == len(moved) and not any(noise.name in node.names for node in tested):
            shock = np.array(slopes) * noise.parameters["std"].data / spans
            wider = covariance + np.outer(shock, shock)
            if (REACH * np.sqrt(wider.diagonal()[wraps]) <= 0.5).all():  # the sum goes round a circle only once
                means[noise.name], covariance = noise.parameters["mean"], wider

    def calm(nodes: dict[str, Node]) -> dict[str, Node]:
        return dict(zip(nodes, substitute(list(nodes.values()), means), strict=True))

    noises = tuple(noise for noise in problem.noises if noise.name not in means)
    twin = replace(problem, noises=noises, next=calm(dict(problem.next)), derivatives=calm(dict(problem.derivatives)))
    return Model(twin, model.rigour), covariance


@record
class WeightedContinuation:
    """Reads the tables at a lattice's states."""

    model: Model

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        states, can_fail = self.model.problem.states, self.model.can_fail
        shares = [
            clamp((x - parameter(s.low)) * parameter(1 / (s.high - s.low)), 0, 1)
            for x, s in zip(point, states, strict=True)
        ]
        means = weighted_means(shares, [state.wraps for state in states], [Ahead.values, Ahead.margins][: 1 + can_fail])
        return means[0], means[1] if can_fail else number(-1)

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        raise TypeError("sampled states have no cells")
