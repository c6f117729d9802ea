"""The sampled states of a random grid, and the weights that make an expectation a sum over them.

Normal noise that is simply added to the state has a density, and the weight of a sampled state is that density there,
divided by the sum over all states (Rust, 1997). Any other noise is first summed by quadrature. Where the density is
too narrow to cover several states, as in a direction that no noise moves, it is widened until it does. That widening
acts as extra noise, and shrinks as states are added.
"""

from dataclasses import dataclass, replace

import numpy as np

from dpcli.expr.graph import Node, substitute
from dpcli.expr.linear import slope
from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.flow import Variable, loop
from dpcli.jit.lanes import Lane, across, clamp, floor, minimum, number, select
from dpcli.jit.memory import buffer, scalar
from dpcli.jit.trace import I32
from dpcli.model.step import Model
from dpcli.trajectory.box_qp import dot

COVER = 0.55
"""The least width of the density, in spacings between states."""
REACH = 4.5
"""Standard deviations, beyond which a weight is left out."""


def without_added_noise(model: Model) -> tuple[Model, Array]:
    """The model with each added normal noise at its mean, and the covariance that those add, in ranges."""
    problem, means = model.problem, {}
    spans = np.array([state.high - state.low for state in problem.states])
    moved = [x.args[0] if state.wraps else x for state, x in zip(problem.states, model.motion.moved, strict=True)]
    tested = [model.motion.cost, model.motion.arrives, model.motion.landing_margin, model.action_margin, model.quits]
    tested += [x for state, x in zip(problem.states, moved, strict=True) if "clip" in state.edges]
    covariance = np.zeros((len(spans), len(spans)))
    for noise in problem.noises:
        normal = noise.distribution == "normal" and noise.parameters["std"].is_constant
        slopes = [rise.data for x in moved if (rise := slope(x, noise.name)) and rise.is_constant]
        if normal and len(slopes) == len(moved) and not any(noise.name in node.names for node in tested):
            shock = np.array(slopes) * noise.parameters["std"].data / spans
            means[noise.name], covariance = noise.parameters["mean"], covariance + np.outer(shock, shock)

    def calm(nodes: dict[str, Node]) -> dict[str, Node]:
        return dict(zip(nodes, substitute(list(nodes.values()), means), strict=True))

    noises = tuple(noise for noise in problem.noises if noise.name not in means)
    twin = replace(problem, noises=noises, next=calm(dict(problem.next)), derivatives=calm(dict(problem.derivatives)))
    return Model(twin), covariance


class Scatter:
    """`count` states in shares of the ranges: a lattice of low discrepancy, shifted at random. They lie in order
    along `axis`, where the density is narrowest, so that those with any weight form one run."""

    def __init__(self, covariance: Array, count: int, seed: int) -> None:
        n, self.count, self.axis = len(covariance), count, int(np.argmin(np.diag(covariance)))
        root = np.abs(np.roots([1, *[0] * (n - 2), -1, -1])).max() if n > 1 else 1.0  # the golden ratio's relatives
        strides = np.insert(root ** -np.arange(1.0, n), self.axis, 1 / count)
        shift = np.random.default_rng(seed).random(n)
        shift[self.axis] /= count
        self.shares = (shift + np.arange(count)[:, None] * strides) % 1
        heights, widths = np.linalg.eigvalsh(covariance).clip(0), np.append(0, np.geomspace(1e-9, 1, 2000))
        enough = np.sqrt(heights + widths[:, None] ** 2).prod(axis=1) >= COVER**n / count
        self.widening = float(widths[np.argmax(enough)])
        covariance = covariance + self.widening**2 * np.eye(n)
        self.arguments = {
            "shares": self.shares,
            "whitening": np.linalg.inv(np.linalg.cholesky(covariance)) * 0.5**0.5,
            "window": REACH * covariance[self.axis, self.axis] ** 0.5 * count + 1,
            "stored": count,
        }


@dataclass(frozen=True)
class WeightedFuture:
    """Reads the arrays "values" and "margins" of a Scatter's states."""

    model: Model
    axis: int

    def read(self, point: list[Lane]) -> tuple[Lane, Lane]:
        states, count, window = self.model.problem.states, scalar("stored"), scalar("window")
        n, shares = (
            len(states),
            [clamp((x - s.low) * (1 / (s.high - s.low)), 0, 1) for x, s in zip(point, states, strict=True)],
        )
        whitening = [[buffer("whitening")[i * n + j] for j in range(i + 1)] for i in range(n)]
        place = shares[self.axis] * count
        first, last = floor(-across("fmax", -place) - window), across("fmax", place) + window
        if not states[self.axis].wraps:
            first, last = clamp(first, 0, count), clamp(last, 0, count)
        value, margin, mass = Variable(0), Variable(0), Variable(0)
        with loop(minimum(last - first, count).to(I32)) as k:
            j = maths.modulo(first + number(k), count).to(I32) if states[self.axis].wraps else first.to(I32) + k
            away = [share - buffer("shares")[j * n + i] for i, share in enumerate(shares)]
            away = [d - maths.rint(d) if state.wraps else d for d, state in zip(away, states, strict=True)]
            whitened = [dot(row, away[: len(row)]) for row in whitening]
            # Far states keep a tiny weight, so that the sum is never 0, but only within this lane's own window.
            weight = select(
                abs(away[self.axis]) * count < window - 0.75, maths.exp(-minimum(dot(whitened, whitened), 200)), 0
            )
            value.add(weight * buffer("values")[j])
            mass.add(weight)
            if self.model.can_fail:
                margin.add(weight * buffer("margins")[j])
        return value.get() / mass.get(), margin.get() / mass.get()

    def left(self, start: list[Lane], point: list[Lane]) -> Lane:
        raise TypeError("sampled states have no cells")
