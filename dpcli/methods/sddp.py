"""`method: sddp`: stochastic dual dynamic programming (Pereira and Pinto, 1991), for convex problems.

The value is held from below by cuts (`cuts.tree`), which passes along the policy's own paths add (`cuts.passes`). So
the value at a start is a bound that no policy beats, and the optimum lies between it and what the policy costs.
The policy is that of the cuts or of a smooth guide (`cuts.guide`), whichever costs less. While it is the guide's,
lattices laid over its paths (`cuts.lattice`) add cuts too.

It stops when, at every start, that gap with two standard errors, and the error of a sampled expectation, are together
within `solver.accuracy`, and paths through extreme outcomes find no state without a feasible action. It gives up where
the gap has stopped closing, or the work is spent. The gap is measured each time that the passes have grown by a share.
"""

import math
import time
from collections.abc import Generator
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.audit.verdict import shares_of_allowed, shortfall
from dpcli.cuts.assessment import Gap, assessment_of
from dpcli.cuts.guide import KEPT
from dpcli.cuts.lattice import Lattice, rows_a_node
from dpcli.cuts.outcomes import drawn_noises
from dpcli.cuts.passes import Passes
from dpcli.cuts.policy_cost import PathCosts
from dpcli.cuts.solution import CutSolution
from dpcli.cuts.stages import Stages
from dpcli.cuts.team import Team
from dpcli.cuts.tree import MOST_CUTS, MOST_PLANES, Tree
from dpcli.expr.operations import Array
from dpcli.iterate.method import Checkpoint, Context, Plan, Snapshot
from dpcli.jit.threads import deferred_interrupt
from dpcli.model.numpy_step import unless_ended
from dpcli.model.step import Model

FIRST_SAMPLES, MOST_SAMPLES, SAMPLE_GROWTH = 32, 2048, 4
FIRST_AUDIT, AUDIT_GROWTH = 8, 1.4
"""In sweeps."""
FIRST_PATHS, FEWEST_PATHS, MOST_PATHS = 32, 256, 4096
"""An audit begins with the first, and goes on to the second before it believes a small gap."""
LONG_PATH = 50
"""With no horizon, a path that goes through every step more often than this stands for several."""
NEGLIGIBLE = 0.1
"""Of the gap or the allowed error: what all the steps' linear programs together may leave out."""
PATIENCE, CLOSING = 8, 0.9
"""In so many audits, a gap must shrink to this share, or the bound close the rest of it."""
MOST_PROGRAMS = 3_000_000
"""dp solves no more than these, unless the file states a limit of its own."""
SHARED_AFTER = 10_000
"""Programs. A solve that ends sooner would not repay the start of other processes."""
FEWEST_NODES, MOST_NODES, FIRST_ROWS = 4, 64, 5000
LATTICE_ROWS, LATTICE_GROWTH = 160, 3
"""A lattice's work grows as the square of its rows, so it gets so many times the root of the programs solved so far.
The next waits until those have grown by the second factor."""
SLOW = 0.05
"""The guide learns while the bound has closed less than this share of the gap from one audit to the next."""
LOSSES = 3
"""The guide is given up when the cuts' policy has been no worse at so many audits in a row."""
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
    guided: bool = False
    """Whether the policy is the guide's."""
    losses: int = 0
    lattice: list[float] = field(default_factory=list)
    """At the last one: the programs solved so far, and the mean bound before and after it."""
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
    planes = (problem.options.max_states or MOST_CUTS) + MOST_PLANES + 3 * KEPT
    return Plan(None, programs * (8 * planes * (problem.dimensions + 3) + 300_000), None, _choices(model, samples))


class _Solver:
    def __init__(
        self, model: Model, context: Context, state: _State, saved: dict[str, Array] | None, deadline: float
    ) -> None:
        self.model, self.state, self._starts = model, state, watched_states(model)
        self._threads, self._deadline, self._is_shared = context.threads, deadline, False
        tree = Tree(_stages(model, state.samples))
        state.precision = state.precision or model.problem.options.accuracy * tree.unit / tree.counted_steps
        if not saved:
            tree.seed()
        self._begin(tree.restored(saved) if saved else tree)
        self._barred = unless_ended(model, self._starts, np.zeros(self._starts.shape[1]))
        if not saved:
            self._plan(1)
        self.bound = self.passes.at_starts() + self._barred

    def _begin(self, tree: Tree) -> None:
        self.tree, self._earlier_programs = tree, self.state.programs
        self._seed = [self.model.problem.options.seed, self.state.samples, self.state.sweeps]
        self.passes = Passes(Team(tree, self._seed), self.state.precision)

    def _plan(self, nodes: int) -> None:
        lattice = Lattice(self.passes.team.gathered(), self.passes.starts, nodes)
        with deferred_interrupt() as pressed:
            lessons = lattice.lessons(lambda: pressed.is_set() or time.perf_counter() > self._deadline)
        self.passes.hand(lessons)

    @property
    def _has_guide(self) -> bool:
        """The guide knows no values, by which a measure of risk would weigh the outcomes."""
        problem = self.model.problem
        return bool(self.model.noises) and not problem.risk and self.state.losses < LOSSES

    def sweep(self) -> float:
        """A pass or, with no horizon, as many as go through the steps that count. Returns the bound's largest rise."""
        state = self.state
        if not self._is_shared and state.programs >= SHARED_AFTER:
            self._begin(self.passes.team.gathered())
            self.passes.team.share(self._threads)
            self._is_shared = True
        count = min(round(self.tree.counted_steps / len(self.tree.stages)), 100)
        for _ in range(count):
            self.passes.run()
        if self._has_guide and state.gaps:
            (_, former), (gap, latest) = state.gaps[-2:][0], state.gaps[-1]
            for _ in range(math.isqrt(count) if latest - former < SLOW * gap else 0):
                self.passes.run(guided=True)
        state.sweeps += 1
        earlier, self.bound = self.bound, self.passes.at_starts() + self._barred
        state.programs = self._earlier_programs + self.passes.programs
        state.progress.append([float(self.bound[0]), math.nan, math.nan])
        feasible = np.isfinite(self.bound) & np.isfinite(earlier)
        rise = float(np.abs(self.bound[feasible] - earlier[feasible]).max(initial=0))
        if rise and not state.gaps:  # until an audit tells the gap, it is at least this
            self._tolerate(max(rise, self.model.problem.options.accuracy * np.abs(self.bound[feasible]).min()))
        return rise

    def _tolerate(self, error: float) -> None:
        self.passes.precision = self.state.precision = NEGLIGIBLE * float(error) / self.tree.counted_steps

    def _generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, self.state.sweeps, purpose])

    def _refine_lattice(self) -> None:
        """A small one first. Then, while the last has raised the bound more than the passes since, a larger one."""
        state, rows, before = self.state, rows_a_node(self.tree), self._mean_bound()
        if not state.lattice:
            nodes = max(FIRST_ROWS // rows, FEWEST_NODES)
        else:
            programs, earlier, later = state.lattice
            if state.programs < LATTICE_GROWTH * programs or later - earlier <= max(before - later, 0):
                return
            nodes = int(LATTICE_ROWS * state.programs**0.5 / rows)
        if nodes >= FEWEST_NODES:
            self._plan(min(nodes, MOST_NODES))
            self.bound = self.passes.at_starts() + self._barred
            state.lattice, state.progress[-1][0] = [state.programs, before, self._mean_bound()], float(self.bound[0])

    def _mean_bound(self) -> float:
        return float(np.where(np.isfinite(self.bound), self.bound, 0).mean())

    def _first_costs(self, count: int) -> PathCosts:
        """Of the better policy, on the same noise for both."""
        state, costs = self.state, self.passes.costs(count, False, self._generator(1))
        if self._has_guide:
            guided = self.passes.costs(count, True, self._generator(1))
            cuts, guide = (Gap.of(self.tree, self.bound, each) for each in (costs, guided))
            state.guided = (guide.is_lost, guide.share(guide.gap)) < (cuts.is_lost, cuts.share(cuts.gap))
            state.losses = 0 if state.guided else state.losses + 1
            if not (
                state.guided or state.gaps
            ):  # so far it holds to the plan for the mean, and cuts are a better start
                self.passes.team.ask_all("forget_guide")
        return guided if state.guided else costs

    def audit(self) -> Gap:
        """On more paths for as long as they might show that the accuracy is met."""
        state, generator = self.state, self._generator(0)
        if state.guided:
            self._refine_lattice()
        rounds = self.tree.counted_steps / len(self.tree.stages)
        fewest = FEWEST_PATHS // 2 ** int(np.log2(np.clip(rounds / LONG_PATH, 1, 8)))
        costs = self._first_costs(count := min(FIRST_PATHS, fewest // 4) if self.model.noises else 1)
        found, most = (
            Gap.of(self.tree, self.bound, costs),
            np.clip(8 * state.sweeps * fewest // FEWEST_PATHS, fewest, MOST_PATHS),
        )
        while (
            self.model.noises and count < most and found.share(found.gap, -found.chance / 2) <= 1 and not found.is_lost
        ):
            if count >= fewest and found.total_share <= 1:
                break
            costs = costs.joined(self.passes.costs(count, state.guided, generator))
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
        is_met = found.total_share <= 1
        is_small = is_met or found.share(found.gap, found.chance) <= found.share(found.expectation) / 2
        if not is_small and not self._has_stalled():
            return None
        finds_walls = partial(self.passes.finds_walls, self.state.guided, self._generator(2))
        if finds_walls() or (found.is_lost and not drawn_noises(self.model) and not self._has_stalled()):
            for _ in range(self.state.sweeps):
                if not finds_walls():
                    break
            return None
        return "converged" if is_met else "inaccurate"

    def _has_stalled(self) -> bool:
        if len(self.state.gaps) <= PATIENCE:
            return False
        (before, low), (now, high) = self.state.gaps[-1 - PATIENCE], self.state.gaps[-1]
        return now > CLOSING * before and high - low < (1 - CLOSING) * now

    def solution(self) -> CutSolution:
        state, tree = self.state, self.passes.team.gathered()
        for stage in () if state.guided else tree:
            stage.forget_guide()
        return CutSolution(tree, state.precision, np.array(state.progress), state.guided)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(asdict(self.state), self.passes.team.gathered().arrays())


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    options, resume = model.problem.options, context.resume
    state = _State(**resume.facts) if resume else _State(options.samples or FIRST_SAMPLES)
    deadline = time.perf_counter() + (options.max_seconds or math.inf)
    solver, done = _Solver(model, context, state, resume.arrays if resume else None, deadline), 0.0
    try:
        while True:
            context.choices |= _choices(model, solver.state.samples)
            rise, verdict, state = solver.sweep(), None, solver.state
            is_spent = state.programs >= MOST_PROGRAMS and not (options.max_seconds or options.max_sweeps)
            if is_spent or state.sweeps >= state.next_audit:
                verdict = solver.verdict(found := solver.audit()) or ("inaccurate" if is_spent else None)
                done = 1 / max(found.total_share, 1) ** 2
            context.choices["policy"] = "guide" if state.guided else "cuts"
            if ranks := solver.passes.team.ranks:
                context.choices["ranks"] = ranks
            samples, cuts = state.samples * SAMPLE_GROWTH, solver.passes.cuts
            is_coarse = verdict == "inaccurate" and found.share(found.expectation) > found.share(
                found.gap, found.chance
            )
            if is_coarse and not (is_spent or options.samples) and samples <= MOST_SAMPLES:
                solver.passes.team.disband()
                state = _State(samples, programs=state.programs, progress=state.progress[:-1])
                solver = _Solver(model, context, state, None, deadline)  # cuts for one sample are no bound for another
            elif verdict:
                break
            else:
                yield Snapshot(cuts, rise, solver.solution, done, checkpoint=solver.checkpoint)
    finally:
        solver.passes.team.disband()  # after Ctrl-C, the checkpoint is made once this has ended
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
