"""The states that a policy visits, and the Bellman residual along its paths.

For any table V and policy, the policy's real cost from a start is exactly

    V(start) + E[ sum over steps of discount^t (Q(x_t, u_t) - V(x_t)) ].

The residuals are small where the table is good, so a few paths measure what a plain mean would need millions for. Under
`criterion: average`, where V is relative, the residual's mean in the long run is the cost a step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dpcli.audit.solution import IteratedSolution, Solution
from dpcli.expr.operations import Array
from dpcli.simulate.rollout import warm_up_steps

BATCH = 1 << 14


@dataclass(slots=True)
class Sample:
    """Visits, drawn in proportion to their discounted weight. Arrays have a column a visit."""

    states: Array
    actions: Array
    steps: Array
    starts: Array
    weights: Array
    """The discounted visits that each stands for, on a path from its start."""

    def __getitem__(self, picks: Any) -> "Sample":
        return Sample(
            self.states[:, picks], self.actions[:, picks], self.steps[picks], self.starts[picks], self.weights[picks]
        )

    def __len__(self) -> int:
        return len(self.steps)

    @staticmethod
    def joined(parts: Sequence["Sample"]) -> "Sample":
        return Sample(*(np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in Sample.__slots__))

    def thinned(self, count: int, generator: np.random.Generator) -> "Sample":
        """`count` for each start, by systematic resampling. They come start by start."""
        order = np.argsort(self.starts, kind="stable")
        ends, totals = self.weights[order].cumsum(), np.bincount(self.starts, self.weights)
        present = np.flatnonzero(totals > 1e-12 * totals.max(initial=0))
        shares = (np.arange(count) + generator.random()) / count
        marks = (totals.cumsum() - totals)[present, None] + totals[present, None] * shares
        kept = self[order[np.searchsorted(ends, marks.ravel()).clip(max=len(ends) - 1)]]
        return replace(kept, starts=present.repeat(count), weights=(totals[present] / count).repeat(count))


class Visits:
    """Follows `episodes` paths from each start, as the `visit` of a rollout, and keeps `kept` visits of each start."""

    def __init__(
        self,
        solution: Solution,
        starts: int,
        episodes: int,
        kept: int,
        generator: np.random.Generator,
        sums: bool = True,
    ) -> None:
        self._solution, self._episodes, self._kept, self._generator = solution, episodes, kept, generator
        problem = solution.model.problem
        self._average = problem.criterion == "average"
        self.sums_residuals = sums and (problem.is_random or problem.risk is not None or self._average)
        self._first = warm_up_steps(problem) if self._average else 0
        self._sums, self._counts = np.zeros((2, starts * episodes))
        self._waiting: list[tuple[Array, Array, Array, int]] = []
        self._samples: list[Sample] = []
        self.largest: float | None = None
        """Of the residuals that have been summed."""

    def __call__(self, taken: int, step: int, states: Array, actions: Array, weights: Array) -> None:
        if taken >= self._first:
            self._waiting.append((states.copy(), actions.copy(), weights, step))
        if len(self._waiting) * len(weights) >= BATCH:
            self._digest()

    def _digest(self) -> None:
        if not self._waiting:
            return
        states, actions, weights = (np.concatenate([each[k] for each in self._waiting], axis=-1) for k in range(3))
        count = len(self._sums)
        steps, paths = np.repeat([each[3] for each in self._waiting], count), np.arange(len(weights)) % count
        self._waiting, live = [], (weights > 0) & ~np.isnan(actions).any(axis=0)
        visits, paths = (
            Sample(states, actions, steps, paths // self._episodes, weights / self._episodes)[live],
            paths[live],
        )
        if not len(visits):
            return
        if self.sums_residuals:
            with np.errstate(invalid="ignore"):
                residuals = np.nan_to_num(by_step(visits, self._residuals), posinf=0, neginf=0)
            self.largest = max(self.largest or 0, float(np.abs(residuals).max()))
            self._sums += np.bincount(paths, residuals * weights[live], count)
        self._counts += np.bincount(paths, minlength=count)
        self._samples.append(visits.thinned(self._kept, self._generator))

    def _residuals(self, visits: Sample, step: int) -> Array:
        solution = self._solution
        if isinstance(solution, IteratedSolution) and solution.model.problem.taste_shock:
            q = solution.least_q(visits.states, step)  # whichever choice is drawn, its mean shock makes up the rest
        else:
            q = solution.relative_q(visits.states, visits.actions, step)
        return q - solution.continuation(visits.states, step)

    def residuals(self) -> Array:
        """For each path, their discounted sum or their mean a step."""
        self._digest()
        return self._sums / np.maximum(self._counts, 1) if self._average else self._sums

    def sample(self) -> Sample | None:
        self._digest()
        if not self._samples:
            return None
        sample = Sample.joined(self._samples).thinned(self._kept, self._generator)
        return replace(sample, weights=np.full(len(sample), 1 / self._kept)) if self._average else sample


def by_step(visits: Sample, measure: Callable[[Sample, int], Array]) -> Array:
    """`measure` of the visits at each step, put together in their order along the last axis."""
    order = np.argsort(visits.steps, kind="stable")
    visits = visits[order]
    ends = [0, *(np.flatnonzero(np.diff(visits.steps)) + 1).tolist(), len(visits)]
    found = [measure(visits[begin:end], int(visits.steps[begin])) for begin, end in pairwise(ends)]
    return np.concatenate(found, axis=-1)[..., np.argsort(order)]


def distinct_visits(visits: Sample) -> tuple[Sample, Array]:
    """Those that differ in their state or step, and which of them each visit is."""
    seen: dict[bytes, int] = {}
    copies = np.array([seen.setdefault(key.tobytes(), len(seen)) for key in np.vstack([visits.states, visits.steps]).T])
    first = np.zeros(len(seen), int)
    first[copies] = np.arange(len(copies))
    return visits[first], copies
