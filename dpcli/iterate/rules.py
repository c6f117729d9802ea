"""Which stopping rules an iteration is held to."""

from collections.abc import Callable

import numpy as np

from dpcli.expr.operations import Array
from dpcli.iterate.drift import NoNetDrift, Stalled
from dpcli.iterate.stopping import MeanWithinTolerance, PolicySettled, RoundingFloor, Rule, SweepBudget, WithinTolerance
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Recipe, Traits

ROUGH_SWEEPS = (-2.5, -1.5, 0, 1, 2), (2000, 300, 250, 150, 60)
"""The most sweeps at a resolution that is not final, by the logarithm of its costliness."""
FINAL_SWEEPS = (-2.5, -1, 0), (50_000, 3000, 1000)
"""The same for a final one, where nothing guarantees an end and the user has set no limit."""
VERY_COSTLY = (4, 50), (0.85, 1.0)
"""The share of `PolicySettled`, by costliness. Below the first, that rule is not used."""


def rules_for(
    traits: Traits,
    recipe: Recipe,
    tolerance: Tolerance,
    sample: Callable[[], tuple[Array, Array]],
    unfinished: Callable[[], int],
    some_drift: Callable[[], bool],
    trial: Callable[[], tuple[float, float]],
) -> list[Rule]:
    problem, undiscounted, on_mean = traits.model.problem, traits.discount == 1, tolerance.mean_share is not None
    rules: list[Rule] = [WithinTolerance()]
    if tolerance.mean_share:
        rules.append(MeanWithinTolerance(tolerance.mean_share))
    rules.append(RoundingFloor(traits, tolerance))
    if undiscounted or not traits.is_exact(recipe):
        rules.append(Stalled(traits, tolerance, some_drift))
    if traits.continuous and not traits.average and (on_mean or (undiscounted and not tolerance.stated)):
        rules.append(NoNetDrift(traits.discount, tolerance, sample, unfinished))
    weight = np.log10(traits.costliness)
    if not tolerance.final:
        return [*rules, SweepBudget(float(np.interp(weight, *ROUGH_SWEEPS)))]
    if on_mean and undiscounted and not (problem.options.max_sweeps or problem.options.max_seconds):
        rules.append(SweepBudget(float(np.interp(weight, *FINAL_SWEEPS))))
    share = float(np.interp(traits.costliness, *VERY_COSTLY, left=0))
    if share and traits.long_steps and len(problem.starts) and not tolerance.stated:
        rules.append(PolicySettled(trial, share, tolerance.least_sweeps / 2))
    return rules
