"""One random grid as its kernel sees it."""

from functools import lru_cache

import numpy as np

from dpcli.bellman.action_values import continuous_actions, scanned_at_rigour
from dpcli.bellman.backup import BACKUP_ARGUMENTS, back_up
from dpcli.bellman.noise_rules import expectation_for
from dpcli.bellman.points import point_of
from dpcli.bellman.segment import Segment
from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.memory import Block
from dpcli.model.step import Model
from dpcli.random_grid.lattice import Lattice, LatticeArguments
from dpcli.random_grid.weights import WeightedContinuation, without_added_noise


@lru_cache(maxsize=2)
def backup_parts(model: Model) -> tuple[Segment, Array]:
    """The segment that sums the other noises, and the covariance of those that the weights stand for."""
    twin, covariance = without_added_noise(model)
    expectation = expectation_for(twin, twin.motion, "quadrature", model.problem.options.samples, 1)
    return Segment(twin, twin.motion, expectation), covariance


@lru_cache(maxsize=2)
def _compiled(model: Model) -> Kernel:
    segment = backup_parts(model)[0]

    def body(block: Block) -> None:
        back_up(segment, WeightedContinuation(segment.model), block, point_of(model, block)[1])

    return Kernel(body, (*BACKUP_ARGUMENTS, LatticeArguments), cpu_target(registers=2))


class Samples:
    """`layout` is that of a saved lattice."""

    def __init__(self, model: Model, count: int, threads: int | None = None, layout: Array | None = None) -> None:
        self.model, self.threads, (self.segment, covariance) = model, threads, backup_parts(model)
        self.lattice = Lattice(covariance, count, model.problem.options.seed, layout)
        low, high = model.problem.ranges
        self.states = np.ascontiguousarray((low + self.lattice.shares * (high - low)).T)
        self.scan = scanned_at_rigour(model, [1, 7, 5, 3][min(continuous_actions(model), 3)])

    def kernel(self) -> Kernel:
        """With arguments of its own."""
        return (
            _compiled(self.model)
            .copy()
            .bind(self.lattice.arguments, self.segment.expectation.arguments(self.model.problem.options.seed))
        )
