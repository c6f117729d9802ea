"""What a controller really costs: closed-loop runs on the stated problem, under the same noise as the run's own."""

from dataclasses import replace
from itertools import count
from typing import Any, cast

import numpy as np

from dpcli.audit.assessment import episode_count, standard_error
from dpcli.audit.choices import players_of
from dpcli.audit.opponent import has_bounded_noise
from dpcli.audit.warnings import DISAGREEMENT
from dpcli.exports.sampling import on_listed_values
from dpcli.expr.operations import Array
from dpcli.model.diagnosis import NotANumber
from dpcli.model.violation import violation_of
from dpcli.records import record
from dpcli.runs.run import Run
from dpcli.simulate.plant import RUNNING, VIOLATION
from dpcli.simulate.rollout import ENDINGS, Controller, roll_out

TIE = 1e-6
STAND_INS = 8
"""How many feasible states stand in for the starts of a file that lists none."""


@record
class Outcome:
    """(starts, episodes). Costs are minimised costs, up to the end of the episode whatever ended it."""

    costs: Array
    ended: Array
    breaches: Array | None = None
    """As in `Episodes`."""

    @property
    def violation_rates(self) -> Array:
        return (self.ended == VIOLATION).mean(axis=1)

    @property
    def means(self) -> Array:
        """Without noise, a violation is infinitely costly."""
        return (
            self.costs.mean(axis=1)
            if self.costs.shape[1] > 1
            else np.where(self.violation_rates, np.inf, self.costs[:, 0])
        )


class Trial:
    def __init__(self, run: Run, warnings: list[str]) -> None:
        problem = run.problem
        self._run, self.starts = run, problem.starts.T
        if not len(problem.starts):
            spread = run.model.sampled_states
            self.starts = spread[:, np.isfinite(run.solution.values(spread))][:, :STAND_INS]
            warnings.append("the file lists no starts, so the costs are from states spread over the ranges")
        self._episodes = episode_count(run.solution, self.starts.shape[1])
        self._opponent = replace(players_of(run.solution), choose=None)  # a controller takes the likeliest choice
        self._patience: int | None = None
        self.reference = self.outcome(run.controller())
        self._judged = np.isfinite(self.reference.means)

    def outcome(self, controller: Controller) -> Outcome:
        """A controller that has not settled after five times the steps of the run's own policy is cut there, and
        no later than that policy if it too was cut."""
        model, problem, calls, patience = self._run.model, self._run.problem, count(), self._patience

        def patient(states: Array, step: int) -> Array:
            if next(calls) == patience:
                return np.full((len(problem.actions), states.shape[1]), np.nan)
            actions = np.array(controller(states, step))
            for row, action in zip(actions, problem.actions, strict=True):
                row[:] = on_listed_values(problem, action, row) if action.kind == "listed" else row
            return actions

        shape = self.starts.shape[1], self._episodes
        try:
            found = roll_out(
                model,
                patient,
                self.starts,
                episodes=self._episodes,
                seed=problem.options.seed,
                shared_draws=True,
                players=self._opponent,
            )
        except NotANumber:
            return Outcome(np.full(shape, np.inf), np.full(shape, VIOLATION))
        if patience is None and problem.horizon is None and problem.criterion == "total":
            self._patience = int((np.where(found.ended == RUNNING, 1, 5) * found.steps).max(initial=3000))
        cut = (found.ended == VIOLATION) & (found.steps == patience)
        return Outcome(found.cost.reshape(shape), np.where(cut, RUNNING, found.ended).reshape(shape), found.breaches)

    def beats(self, outcome: Outcome, other: Outcome) -> bool:
        """By fewer violations, or else by cost where the run's own policy has one. A tie goes to `other`."""
        rates = outcome.violation_rates.sum(), other.violation_rates.sum()
        if rates[0] != rates[1]:
            return bool(rates[0] < rates[1])
        both = self._judged & np.isfinite(outcome.means) & np.isfinite(other.means)
        return bool((other.means[both] - outcome.means[both]).sum() > TIE * np.abs(other.means[both]).sum())

    def violates(self, outcome: Outcome) -> Array:
        """For each start, whether it breaks constraints more often than the run's own policy."""
        return outcome.violation_rates > self.reference.violation_rates

    def is_unsafe(self, outcome: Outcome) -> bool:
        """Whether it breaks a constraint from a start. Unbounded noise does that to any policy now and then."""
        model = self._run.model
        if not len(model.problem.starts):
            return False
        if not model.noises or has_bounded_noise(model):
            return bool(outcome.violation_rates.any())
        own = self.reference.violation_rates
        return bool((outcome.violation_rates > own + 3 * np.sqrt((own + 1 / self._episodes) / self._episodes)).any())

    def mean(self, outcome: Outcome) -> float:
        """Over the starts, in the user's sign."""
        means = outcome.means[self._judged] if self._judged.any() else outcome.means
        return self._run.problem.sign * float(means.mean()) + 0.0 if len(means) else np.nan

    def told(self, outcome: Outcome) -> list[dict[str, Any]]:
        """One entry a start, in the user's sign."""
        problem, entries = self._run.problem, []
        rows = zip(self.starts.T, outcome.means.tolist(), self.reference.means.tolist(), strict=True)
        for i, (start, mean, own) in enumerate(rows):
            entry: dict[str, Any] = {"state": dict(zip(problem.state_names, start.tolist(), strict=True))}
            entry |= {"simulated": problem.sign * mean + 0.0, "run_simulated": problem.sign * own + 0.0}
            if self._episodes == 1:
                entry["ended"] = ENDINGS[outcome.ended[i, 0]]
            else:
                error = standard_error(outcome.costs[i]) if np.isfinite(mean) else np.nan
                entry |= {
                    "simulated_error": float(error),
                    "violation_rate": float((outcome.ended[i] == VIOLATION).mean()),
                }
            for first in np.flatnonzero(outcome.ended[i] == VIOLATION)[: int(outcome.breaches is not None)]:
                breach = cast(Array, outcome.breaches)[:, i * self._episodes + first]
                entry["violation"] = vars(violation_of(self._run.model, breach, self._run.constraint_lines))
            entries.append(entry)
        return entries

    def doubts(self, outcome: Outcome) -> list[str]:
        own, means, found = self.reference, outcome.means, []
        with np.errstate(invalid="ignore"):
            worse = np.isfinite(means) & (means - own.means > DISAGREEMENT * np.abs(own.means) + 1e-9)
        cut = ((outcome.ended == RUNNING) & (own.ended != RUNNING)).any(axis=1) & (self._episodes == 1)
        faults = {
            "breaks a constraint": self.violates(outcome),
            f"has not settled after {self._patience} steps, where its cost is cut": cut,
            f"does more than {DISAGREEMENT:.0%} worse than the run's own policy": worse,
        }
        for fault, starts in faults.items():
            if starts.any():
                origin = f"from {starts.sum()} of {len(starts)} starts"
                found.append(f"{origin} the exported controller {fault}; a finer grid may help")
        return found
