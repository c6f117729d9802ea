"""How good a solution really is: its value at each start, what its policy incurs from there, and why they may be off.

The errors of the expectation and of the search are measured at a sample of the states that the policy visits, and
weighted by the discounted visits. What is left of the gap between value and real cost is the table's own.
"""

from functools import partial
from typing import Any

import numpy as np

from dpcli.audit.accuracy import allowed_errors, watched_states
from dpcli.audit.backup_errors import VISITS, BackupErrors
from dpcli.audit.choices import players_of
from dpcli.audit.expectation_error import has_inexact_expectation
from dpcli.audit.solution import Solution
from dpcli.audit.visits import Sample, Visits
from dpcli.audit.warnings import disagreement, path_warnings
from dpcli.bellman.action_values import continuous_actions
from dpcli.expr.operations import Array
from dpcli.model.properties import discount_bound
from dpcli.model.step import Model
from dpcli.model.stiffness import too_long_steps
from dpcli.model.thinness import thin_regions
from dpcli.records import record
from dpcli.simulate.plant import RUNNING, SETTLED, VIOLATION
from dpcli.simulate.rollout import NEGLIGIBLE, Episodes, expected_steps, roll_out

LOOK_UP_BUDGET, FEWEST_EPISODES, MOST_EPISODES = 4e7, 64, 4096
"""A plain mean takes the episodes that this many look-ups pay for. The residuals need only a share of them."""
RESIDUAL_SHARE = 16
KEPT_VISITS = 256
MOST_RECORDED = 1 << 20
"""Steps of all episodes that are kept for a report to draw."""
CLOSE_ENOUGH = 0.02
"""Of the allowed error: a standard error for which no more episodes are run."""
PARTS = ("iteration", "resolution", "expectation", "search")


@record
class Assessment:
    """One entry, or column, a start. Costs are minimised costs."""

    value: Array
    action: Array
    simulated: Array
    simulated_error: Array | None
    violation_rate: Array
    allowed: Array
    """The error that `solver.accuracy` allows."""
    gap: Array
    """Between value and real cost, less what the expectation and chance explain. Infinite where the path fails."""
    expectation: Array
    search: Array
    elsewhere: tuple[str, ...]
    """The parts that are off by more than `solver.accuracy` in one step at some state away from the paths."""
    episodes: Episodes
    """They hold their paths without noise, and mostly with a horizon."""
    visits: Sample | None
    warnings: list[str]
    better_plans: tuple[tuple[float, ...], ...] = ()
    """The actions with which the audit's search gained most."""

    @property
    def has_failures(self) -> bool:
        """Whether some start is infeasible or, without noise, its path breaks a constraint."""
        return bool(np.isinf(self.simulated).any() or np.isinf(self.gap).any())

    def parts(self, model: Model, iteration: Any = 0.0, discretisation: Array | None = None) -> dict[str, Array]:
        """With a method's own estimates of the first two. The gap is no less than they are together."""
        own = (
            np.zeros_like(self.gap)
            if discretisation is None
            else np.where(np.isfinite(discretisation), discretisation, 0)
        )
        iteration = np.full_like(own, iteration)
        if model.problem.dimensions:
            own = np.maximum(own, self.gap - iteration)
        else:
            iteration = np.maximum(iteration, self.gap)
        return dict(zip(PARTS, (iteration, own, self.expectation, self.search), strict=True))


def episode_count(solution: Solution, starts: int) -> int:
    if not solution.model.problem.is_random:
        return 1
    affordable = LOOK_UP_BUDGET / (solution.look_ups * expected_steps(solution.model) * max(starts, 1))
    return int(np.clip(affordable // 16 * 16, FEWEST_EPISODES, MOST_EPISODES))


def _residual_episodes(solution: Solution, starts: int) -> int:
    """Paths that break a constraint are counted one by one, and so need more. So does a plain mean under risk."""
    model, plain = solution.model, episode_count(solution, starts)
    fewest = min(plain, 16) if plain <= FEWEST_EPISODES else FEWEST_EPISODES
    return max(plain // (4 if model.can_fail or model.problem.risk else RESIDUAL_SHARE), fewest)


def assess(solution: Solution, draws: tuple[int, int] | None = None) -> Assessment:
    """From the file's starts or, if it has none, from the `watched_states`. `draws` are the seed and the episodes of
    another assessment, whose noise this one is to meet."""
    model = solution.model
    if own := solution.own_assessment(draws):
        return own
    if draws:
        return _assess_on(solution, *draws)
    seed, most = model.problem.options.seed, _residual_episodes(solution, watched_states(model).shape[1])
    if most > FEWEST_EPISODES and not ((model.can_fail and model.problem.dimensions) or model.problem.risk):
        found = _assess_on(solution, seed, FEWEST_EPISODES)
        if np.all(np.asarray(found.simulated_error) <= CLOSE_ENOUGH * found.allowed) and not found.violation_rate.any():
            return found
    return _assess_on(solution, seed, most)


def sampled_visits(solution: Solution) -> Sample | None:
    """Those of an assessment, without its cost."""
    model, starts = solution.model, watched_states(solution.model)
    count, seed = FEWEST_EPISODES // 2 if model.problem.is_random else 1, model.problem.options.seed
    visits = Visits(
        solution,
        starts.shape[1],
        count,
        max(2, KEPT_VISITS // starts.shape[1]),
        np.random.default_rng(seed),
        sums=False,
    )
    options: dict[str, Any] = {"episodes": count, "seed": seed, "threads": solution.threads, "visit": visits}
    roll_out(model, solution.controller(), starts, players=players_of(solution), **options)
    return visits.sample()


def standard_error(samples: Array) -> Array:
    """Of the mean along the last axis."""
    return samples.std(axis=-1, ddof=int(samples.shape[-1] > 1)) / np.sqrt(samples.shape[-1])


def _assess_on(solution: Solution, seed: int, count: int) -> Assessment:
    model, problem, random = solution.model, solution.model.problem, solution.model.problem.is_random
    starts, controller = watched_states(model), solution.controller()
    generator = np.random.default_rng([seed, 1])
    value, action = solution.values(starts).copy(), controller(starts, 0).copy()
    visits = Visits(solution, len(value), count, max(2, KEPT_VISITS // len(value)), generator)
    is_a_sum = random and not problem.risk and problem.criterion == "total"
    runs = roll_out(
        model,
        controller,
        starts,
        episodes=count,
        seed=seed,
        record=not random or 0 < (problem.horizon or 0) * count * len(value) <= MOST_RECORDED,
        threads=solution.threads,
        enough=partial(_has_told_enough, solution, visits, np.abs(value)) if is_a_sum else None,
        visit=visits,
        players=players_of(solution),
        shared_draws=True,
    )
    spends = random & (runs.cost != 0).reshape(-1, count).any(axis=1)
    allowed = allowed_errors(model, value, solution.typical_value(value), spends)
    costs, cut = _real_costs(solution, runs, visits, starts, count)
    simulated, chance = costs.mean(axis=1), standard_error(costs)
    with np.errstate(invalid="ignore"):
        gap = np.maximum(np.abs(value - simulated) - 2 * chance, 0)
    sample = visits.sample()
    errors = BackupErrors(
        solution, sample and sample.thinned(max(2, VISITS // len(value)), generator), allowed, generator
    )
    # The optimum lies below the real cost. So if the value does too, a better search errs on the gap's other side.
    gap = np.where(simulated > value, np.maximum(gap - errors.search, 0), gap)
    if problem.risk:  # what the residuals measure is the nested measure, and no path's cost
        plain = runs.cost.reshape(-1, count)
        simulated, chance = plain.mean(axis=1), standard_error(plain)
    elif random:
        simulated, chance = simulated + errors.shift, np.hypot(chance, errors.chance)
    ended = runs.ended.reshape(-1, count)
    violation_rate, warnings = (ended == VIOLATION).mean(axis=1), path_warnings(model, runs, cut)
    for i, start in enumerate(starts.T):
        place, fails = problem.place(start), not random and violation_rate[i]
        if np.isinf(value[i]) and not random and not fails and ended[i, 0] != RUNNING:
            value[i], gap[i] = simulated[i], np.inf
            allowed[i] = problem.options.accuracy * abs(value[i])
            warnings.append(f"the table calls {place} infeasible, but its path is feasible: its value is that path's")
        elif np.isinf(value[i]):
            action[:, i], simulated[i], gap[i] = np.nan, np.inf, 0
        elif fails:
            simulated[i] = gap[i] = np.inf
        elif not problem.risk:
            warnings += disagreement(solution, start, value[i], simulated[i], chance[i])
    if not len(problem.starts):  # these states are not the user's, so only the mechanisms are judged by them
        gap[:], warnings = 0, thin_regions(model) + too_long_steps(model)
    found = errors.expectation, errors.search, errors.elsewhere, runs, sample, warnings, errors.better_plans
    return Assessment(value, action, simulated, chance if random else None, violation_rate, allowed, gap, *found)


def _has_told_enough(
    solution: Solution, visits: Visits, sizes: Array, _taken: int, states: Array, _costs: Array, weights: Array
) -> bool:
    """Only the residuals that are left are lost: the table's small error in a small share of the value. In a finite
    problem the iteration bounds them at every state, so there it is enough that they have been negligible so far."""
    model, accuracy = solution.model, solution.model.problem.options.accuracy
    is_finite = not (model.problem.dimensions or continuous_actions(model) or has_inexact_expectation(solution))
    if (
        is_finite
        and visits.largest is not None
        and visits.largest < NEGLIGIBLE * (1 - discount_bound(model)) * sizes.min()
    ):
        return True
    if weights.max() > accuracy:
        return False
    left = (weights * np.abs(solution.continuation(states, 0))).reshape(len(sizes), -1).mean(axis=1)
    return bool((left <= accuracy * sizes).all())


def _real_costs(solution: Solution, runs: Episodes, visits: Visits, starts: Array, count: int) -> tuple[Array, bool]:
    """By start and episode, and whether any was cut with all still to come. The table prices the rest of a run that
    was cut short; but one that has spent nothing may be idling for ever by choice, and gets nothing."""
    problem, running = solution.model.problem, runs.ended == RUNNING
    costs = visits.residuals() if visits.sums_residuals else runs.cost
    if problem.criterion == "worst-step" and visits.sums_residuals:
        costs = costs + solution.continuation(starts, 0).repeat(count)
    if problem.criterion != "total":
        return costs.reshape(-1, count), False
    cut = running & (runs.weight == 1)
    idle = (runs.cost == 0) & (runs.weight == 1) & (running | (runs.ended == SETTLED)) & bool(problem.actions)
    step = int(runs.steps.max()) % (problem.period or 1)
    left = runs.weight * solution.values(runs.final, step) if (running | idle).any() else 0
    if visits.sums_residuals:
        costs = costs + solution.continuation(starts, 0).repeat(count) - np.where(idle, left, 0)
    else:
        costs = costs + np.where(running & ~idle, left, 0)
    return np.nan_to_num(costs, posinf=np.inf).reshape(-1, count), bool(cut.any())
