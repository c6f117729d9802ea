"""`method: sddp`: stochastic dual dynamic programming (Pereira and Pinto, 1991), for convex problems.

The value is held from below by cuts (`cuts.tree`), which passes along the policy's own paths add (`cuts.passes`). So
the value at a start is a bound that no policy beats, and the optimum lies between it and what the policy costs.

It stops when, at every start, that gap with two standard errors, and the error of a sampled expectation, are together
within `solver.accuracy`, and paths through extreme outcomes find no state without a feasible action. It gives up where
the gap has stopped closing, or the work is spent. The gap is measured each time that the passes have grown by a share.
"""

import math
from collections.abc import Generator
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.audit.verdict import shares_of_allowed, shortfall
from dpcli.cuts.assessment import Gap, assessment_of
from dpcli.cuts.outcomes import drawn_noises
from dpcli.cuts.passes import Passes, split_states
from dpcli.cuts.policy_cost import path_costs
from dpcli.cuts.solution import CutSolution
from dpcli.cuts.stages import Stages
from dpcli.cuts.tree import MOST_CUTS, MOST_PLANES, Tree
from dpcli.expr.operations import Array
from dpcli.iterate.method import Checkpoint, Context, Plan, Snapshot
from dpcli.model.numpy_step import unless_ended
from dpcli.model.step import Model

FIRST_SAMPLES, MOST_SAMPLES, SAMPLE_GROWTH = 32, 2048, 4
FIRST_AUDIT, AUDIT_GROWTH = 8, 1.4
"""In sweeps."""
FIRST_PATHS, FEWEST_PATHS, MOST_PATHS = 32, 256, 4096
"""An audit begins with the first, and goes on to the second before it believes a small gap."""
NEGLIGIBLE = 0.1
"""Of the gap or the allowed error: what all the steps' linear programs together may leave out."""
PATIENCE, CLOSING = 8, 0.9
"""In so many audits, a gap must shrink to this share, or the bound close the rest of it."""
MOST_PROGRAMS = 3_000_000
"""dp solves no more than these, unless the file states a limit of its own."""
ESTIMATE = "an estimate, since the noise is sampled"

Verdict = Literal["converged", "inaccurate"]


@dataclass
class _State:
    """With the tree's planes, all that a checkpoint holds."""

    samples: int
    sweeps: int = 0
    """With these samples."""
    next_audit: int = FIRST_AUDIT
    precision: float = 0.0
    programs: int = 0
    """Solved so far."""
    gaps: list[tuple[float, float]] = field(default_factory=list)
    """At each audit: the mean gap, and the mean bound."""
    progress: list[list[float]] = field(default_factory=list)
    """As in `CutSolution`."""


@lru_cache(maxsize=1)
def _stages(model: Model, samples: int) -> Stages:
    stages = Stages(model, samples)
    if not model.problem.horizon and not math.isfinite(stages.least_costs[0]):
        needed = "with no horizon, sddp needs a cost that is bounded below within the ranges; use no edge: extend"
        raise model.problem.refuse(model.problem.objective, needed)
    return stages


def _choices(model: Model, samples: int) -> dict[str, object]:
    sampled = {"samples": samples, "bound": ESTIMATE} if drawn_noises(model) else {"bound": "proved"}
    return {"method": "sddp", **sampled}


def plan(model: Model) -> Plan:
    problem, samples = model.problem, model.problem.options.samples or FIRST_SAMPLES
    programs = _stages(model, samples).modes * (problem.horizon or problem.period or 1)
    planes = (problem.options.max_states or MOST_CUTS) + MOST_PLANES
    return Plan(None, programs * (8 * planes * (problem.dimensions + 3) + 300_000), None, _choices(model, samples))


class _Solver:
    def __init__(self, model: Model, context: Context, state: _State, saved: dict[str, Array] | None) -> None:
        self.model, self.state, self._starts = model, state, watched_states(model)
        self.tree = Tree(_stages(model, state.samples))
        if saved:
            self.tree.restore(saved)
        else:
            self.tree.seed(split_states(model.problem, self._starts).rows)
        self._earlier_programs = state.programs
        self._seed = [model.problem.options.seed, state.samples, state.sweeps]
        self._passes = Passes(self.tree, self._seed, context.threads)
        self._passes.precision = state.precision = (
            state.precision or model.problem.options.accuracy * self.tree.unit / self.tree.counted_steps
        )
        self._barred = unless_ended(model, self._starts, np.zeros(self._starts.shape[1]))
        self.bound = self._passes.at_starts() + self._barred

    def sweep(self) -> float:
        """A pass or, with no horizon, as many as go through the steps that count. Returns the bound's largest rise."""
        for _ in range(min(round(self.tree.counted_steps / len(self.tree.stages)), 100)):
            self._passes.run()
        earlier, self.bound = self.bound, self._passes.at_starts() + self._barred
        self.state.sweeps += 1
        self.state.programs = self._earlier_programs + sum(stage.solves for stage in self.tree)
        self.state.progress.append([float(self.bound[0]), math.nan, math.nan])
        feasible = np.isfinite(self.bound) & np.isfinite(earlier)
        rise = float(np.abs(self.bound[feasible] - earlier[feasible]).max(initial=0))
        if rise and not self.state.gaps:  # until an audit tells the gap, it is at least this
            self._tolerate(max(rise, self.model.problem.options.accuracy * np.abs(self.bound[feasible]).min()))
        return rise

    def _tolerate(self, error: float) -> None:
        self._passes.precision = self.state.precision = NEGLIGIBLE * float(error) / self.tree.counted_steps

    def audit(self) -> Gap:
        """On more paths for as long as they might show that the accuracy is met."""
        state, generator = self.state, np.random.default_rng([*self._seed, self.state.sweeps])
        count = FIRST_PATHS if self.model.noises else 1
        costs = path_costs(self.tree, self._starts, count, state.precision, generator)
        found, most = Gap.of(self.tree, self.bound, costs), np.clip(8 * state.sweeps, FEWEST_PATHS, MOST_PATHS)
        while (
            self.model.noises and count < most and found.share(found.gap, -found.chance / 2) <= 1 and not found.is_lost
        ):
            if count >= FEWEST_PATHS and found.share(found.gap, found.chance, found.expectation) <= 1:
                break
            costs = costs.joined(path_costs(self.tree, self._starts, count, state.precision, generator))
            found, count = Gap.of(self.tree, self.bound, costs), 2 * count
        state.progress[-1][1:] = float(found.simulated[0]), float(found.simulated_error[0])
        state.next_audit = math.ceil(AUDIT_GROWTH * state.sweeps)
        if (feasible := np.isfinite(self.bound)).any():
            state.gaps.append((float((found.gap + found.chance)[feasible].mean()), float(self.bound[feasible].mean())))
            self._tolerate(np.maximum(found.allowed, found.gap - found.chance).min())
        return found

    def verdict(self, found: Gap) -> Verdict | None:
        """Inaccurate with a small gap means that the sample is too small."""
        if not np.isfinite(self.bound).any():
            return "converged"
        is_met = found.share(found.gap, found.chance, found.expectation) <= 1
        if is_met or found.share(found.gap, found.chance) <= found.share(found.expectation) / 2:
            if self._passes.finds_walls() or (
                found.is_lost and not drawn_noises(self.model) and not self._has_stalled()
            ):
                for _ in range(self.state.sweeps):
                    if not self._passes.finds_walls():
                        break
                return None
            return "converged" if is_met else "inaccurate"
        return "inaccurate" if self._has_stalled() else None

    def _has_stalled(self) -> bool:
        if len(self.state.gaps) <= PATIENCE:
            return False
        (before, low), (now, high) = self.state.gaps[-1 - PATIENCE], self.state.gaps[-1]
        return now > CLOSING * before and high - low < (1 - CLOSING) * now

    def solution(self) -> CutSolution:
        return CutSolution(self.tree, self.state.precision, np.array(self.state.progress))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(asdict(self.state), self.tree.arrays())


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    options, resume = model.problem.options, context.resume
    state = _State(**resume.facts) if resume else _State(options.samples or FIRST_SAMPLES)
    solver, done = _Solver(model, context, state, resume.arrays if resume else None), 0.0
    while True:
        context.choices |= _choices(model, solver.state.samples)
        rise, verdict = solver.sweep(), None
        cuts = sum(len(stage.cuts) for stage in solver.tree)
        is_spent = solver.state.programs >= MOST_PROGRAMS and not (options.max_seconds or options.max_sweeps)
        if is_spent or solver.state.sweeps >= solver.state.next_audit:
            verdict = solver.verdict(found := solver.audit()) or ("inaccurate" if is_spent else None)
            done = 1 / max(found.share(found.gap, found.chance, found.expectation), 1) ** 2
        samples = solver.state.samples * SAMPLE_GROWTH
        is_coarse = verdict == "inaccurate" and found.share(found.expectation) > found.share(found.gap, found.chance)
        if is_coarse and not (is_spent or options.samples) and samples <= MOST_SAMPLES:
            # Cuts for one sample are no bound for another.
            solver = _Solver(
                model,
                context,
                _State(samples, programs=solver.state.programs, progress=solver.state.progress[:-1]),
                None,
            )
        elif verdict:
            break
        else:
            yield Snapshot(cuts, rise, solver.solution, done, checkpoint=solver.checkpoint)
    solution = solver.solution()
    solution.threads = context.threads
    found = replace(found, bound=solution.values(watched_states(model)))  # to the digit, as a query will give it
    assessment = assessment_of(solution, found, options.seed)
    if verdict == "inaccurate":
        shares = shares_of_allowed(assessment.parts(model), found.allowed, counts_resolution=True)
        remedy = "state solver.max_seconds to spend more" if is_spent else "raise solver.max_states"
        context.warnings.append(shortfall(shares, options.accuracy, remedy))
    yield Snapshot(
        cuts,
        rise,
        lambda: solution,
        1.0,
        verdict,
        "gap" if verdict == "converged" else "budget" if is_spent else "stalled",
        assessment=assessment,
    )
