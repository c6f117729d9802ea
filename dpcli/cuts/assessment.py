"""The audit of some cuts. The optimum lies between their bound and their policy's cost, so that gap is the error."""

import numpy as np

from dpcli.audit.accuracy import allowed_errors, watched_states
from dpcli.audit.assessment import Assessment, standard_error
from dpcli.audit.solution import Solution
from dpcli.cuts.policy_cost import PathCosts
from dpcli.cuts.tree import Tree
from dpcli.expr.operations import Array
from dpcli.records import record
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import expected_steps, roll_out

DEVIATIONS = 2
"""So many standard errors count toward each part of the error."""
EPISODES, MOST_STEPS = 32, 200
"""Of the simulation that tests the constraints, and its steps where there is no horizon."""


@record
class Gap:
    """One entry a start. Nothing is off at an infeasible one."""

    bound: Array
    simulated: Array
    simulated_error: Array
    gap: Array
    """From the bound to the policy's cost, for the outcomes that the cuts were made for."""
    chance: Array
    """What the paths may have missed of it."""
    expectation: Array
    allowed: Array
    is_lost: bool

    @classmethod
    def of(cls, tree: Tree, bound: Array, costs: PathCosts) -> "Gap":
        model, feasible = tree.model, np.isfinite(bound)
        halves = [slice(k, None, 2) for k in (0, 1)] if model.problem.risk and model.noises else [slice(None)]
        totals = [(costs.measured - costs.shift)[:, half] for half in halves]
        worse = np.argmax([each.mean(axis=1) for each in totals], axis=0)
        gap = np.choose(worse, [each.mean(axis=1) for each in totals]) - bound
        chance = DEVIATIONS * np.choose(worse, [standard_error(each) for each in totals])
        shift, plain = costs.shift[:, halves[-1]], costs.mean[:, halves[0]]
        expectation = np.abs(shift.mean(axis=1)) + DEVIATIONS * standard_error(shift)
        typical = max(
            costs.size.mean(axis=1)[feasible].max(initial=0), 1e-6 * tree.unit / model.problem.options.accuracy
        )
        gap, chance, expectation = np.where(feasible, np.maximum([gap, chance, expectation], 0), 0)
        return cls(
            bound,
            np.where(feasible, plain.mean(axis=1), np.inf),
            standard_error(plain),
            gap,
            chance,
            expectation,
            allowed_errors(model, bound, typical, bool(model.noises) & (costs.size.max(axis=1) > 0)),
            bool(costs.is_lost[feasible].any()),
        )

    def share(self, *parts: Array) -> float:
        """Of the allowed error, at the start that is worst off."""
        return float((np.sum(parts, axis=0) / self.allowed).max())

    @property
    def total_share(self) -> float:
        return self.share(self.gap, self.chance, self.expectation)


def assessment_of(solution: Solution, found: Gap, seed: int) -> Assessment:
    """With a simulation on the plant, which knows nothing of the linear programs and tests every constraint."""
    model, starts, controller = solution.model, watched_states(solution.model), solution.controller()
    random, feasible = bool(model.noises), np.isfinite(found.bound)
    count, steps = EPISODES if random else 1, None if model.problem.horizon else min(expected_steps(model), MOST_STEPS)
    runs = roll_out(
        model, controller, starts, episodes=count, steps=steps, seed=seed, record=True, threads=solution.threads
    )
    return Assessment(
        value=found.bound,
        action=np.where(feasible, controller(starts, 0), np.nan),
        simulated=found.simulated,
        simulated_error=found.simulated_error if random else None,
        violation_rate=(runs.ended.reshape(-1, count) == VIOLATION).mean(axis=1),
        allowed=found.allowed,
        gap=found.gap + found.chance,
        expectation=found.expectation,
        search=np.zeros(len(feasible)),
        elsewhere=(),
        episodes=runs,
        visits=None,
        warnings=[],
    )
