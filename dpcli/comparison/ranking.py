"""Which run of a comparison really does best, and whether its lead is more than chance."""

import math

import numpy as np

from dpcli.audit.assessment import standard_error
from dpcli.comparison.outcome import Comparison, Entry
from dpcli.records import record

TRUSTED = ("converged", "inaccurate")
"""After any other status, a simulation may have been cut short."""
STANDARD_ERRORS = 2
SHOWN = 1e-6
"""A lead below this share of a cost is beyond the digits that are printed."""


@record
class Standing:
    """Of a group of runs: the mean of their results over starts and seeds, as a cost, and its standard error."""

    group: str
    cost: float
    error: float

    def ties_with(self, other: "Standing") -> bool:
        chance = STANDARD_ERRORS * math.hypot(self.error, other.error)
        return math.isclose(self.cost, other.cost, rel_tol=SHOWN, abs_tol=max(chance, SHOWN**2))


def standings(comparison: Comparison) -> list[Standing]:
    """The best first. A group is left out unless all its runs are trusted and have a finite result at every start."""
    found = [_standing(group, entries) for group, entries in comparison.groups.items() if all(map(_counts, entries))]
    return sorted(found, key=lambda standing: standing.cost)


def _counts(entry: Entry) -> bool:
    return entry.summary["status"] in TRUSTED and bool(entry.results) and None not in entry.results


def _standing(group: str, entries: list[Entry]) -> Standing:
    costs = entries[0].sign * np.array([entry.results for entry in entries], dtype=float).mean(axis=1)
    sampling = np.mean([entry.errors for entry in entries])
    seeds = standard_error(costs)
    return Standing(group, float(costs.mean()), math.hypot(sampling, seeds))
