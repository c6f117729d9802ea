"""The Bellman operator on one random grid."""

from dpcli.bellman.arguments import Legs
from dpcli.grid.settings import scanned_plans
from dpcli.iterate.scattered import ScatteredOperator
from dpcli.iterate.traits import Traits
from dpcli.random_grid.samples import Samples


class RandomGridOperator(ScatteredOperator):
    def __init__(self, samples: Samples) -> None:
        self.samples, model, (dimensions, count) = samples, samples.model, samples.states.shape
        work = samples.segment.expectation.rows * max(samples.lattice.neighbours // 8, 1)
        diameter, plans = int(dimensions * count ** (1 / dimensions)), scanned_plans(model, scan=samples.scan)
        traits = Traits(model, count, diameter, samples.scan, plans, outcomes=work)
        super().__init__(traits, samples.states, samples.kernel(), Legs(), samples.threads)
        self.margins_active = model.can_fail
