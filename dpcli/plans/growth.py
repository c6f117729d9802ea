"""Widening a library, by policy iteration on sampled states.

A round draws states, near the plans, anywhere, and between the two. It runs the present policy from them, optimizes
those paths, and keeps the models that promise less than the library does. It also tries a wider and a narrower `level`
from the same states. The rounds end when optimizing gains less than twice `solver.accuracy` at the median state, and
the policy fails from no more than FAILING of the states that have a path.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.circles import shortest
from dpcli.model.margins import median
from dpcli.model.numpy_step import unless_ended
from dpcli.plans.library import REACH, PlanLibrary
from dpcli.simulate.plant import RUNNING, VIOLATION
from dpcli.simulate.rollout import Controller, Episodes, roll_out
from dpcli.trajectory.ddp import Path
from dpcli.trajectory.objective import IN_TAIL
from dpcli.trajectory.quadratic_models import Models
from dpcli.trajectory.routes import Routes, usable

PATHS = 256
"""A round's, where they can be afforded."""
DAMPING = 1.0
"""The price of straying from a path, which makes its feedback firm enough for a plant that is slightly off."""
MOST_MODELS = 30_000
SPACING = 0.1
"""The share of its value by which a model must differ from its neighbours to be kept."""
NEAREST = 0.005
"""Of the ranges: the least spread of the states that are drawn near a plan."""
BARRIER_LEVEL = -1
FAILING = 0.01
LEVELS = (1, 1 / 3, 3)
SECONDS_A_PATH, SECONDS_A_DECISION, SECONDS_A_MODEL = 1e-3, 1e-6, 6e-10


class Growth:
    def __init__(self, routes: Routes, library: PlanLibrary, elsewhere: Controller) -> None:
        self.routes, self.library, self._elsewhere = routes.coarse or routes, library, elsewhere
        self.model, self._plans = self.routes.model, library[library.is_core]
        self.loss = np.inf
        """What optimizing gained in the last round, as a share of the cost at the median state."""

    def grown(self, seconds: float) -> PlanLibrary:
        """In about `seconds` of one core at most."""
        problem, spent = self.model.problem, 0.0
        a_path = 100 * self.routes.length * self.routes.optimizer.objective.seconds_a_step
        count = int(np.clip(seconds / 3 / a_path, 16, PATHS))
        for turn in itertools.count():
            routes = self._from_step(int(problem.horizon * (turn * 0.382 % 1)) if problem.horizon else 0)
            before = routes.optimizer.seconds
            self._round(routes, self._draw(routes.first_step, count))
            decisions = len(LEVELS) * routes.length * (SECONDS_A_DECISION + SECONDS_A_MODEL * len(self.library))
            spent += routes.optimizer.seconds - before + count * (SECONDS_A_PATH + decisions)
            if spent >= seconds or self.loss <= 2 * problem.options.accuracy or len(self.library) >= MOST_MODELS:
                break
        return self.library

    def _from_step(self, step: int) -> Routes:
        if not step:
            return self.routes
        start = self._plans.models.states[self._plans.steps == min(step, self._plans.steps.max())][:1].T
        own = roll_out(self.model, self._policy(self.library), start, first_step=step, record=True, explore=True)
        return Routes(self.model, own, step, self.routes.threads)

    def _policy(self, library: PlanLibrary) -> Controller:
        return library.over(self.model, self._elsewhere, self.routes.threads)

    def _draw(self, step: int, count: int) -> Array:
        """Columns of states at which nothing is broken yet."""
        problem, generator = self.model.problem, self.routes.generator
        (low, high), circles = problem.ranges, self.routes.circles
        known = self._plans.models.states[self._plans.steps == min(step, self._plans.steps.max())]
        known = known[generator.integers(len(known), size=2 * count)]
        shares, kind = generator.random((len(known), 1)), np.arange(len(known))[:, None] % 3
        near = known + generator.standard_normal(known.shape) * (high - low) * NEAREST * (REACH / NEAREST) ** shares
        anywhere = generator.uniform(low, high, known.shape)
        between = np.where(circles > 0, anywhere, known + shares * (anywhere - known))
        states = np.choose(kind, [near, between, anywhere])
        states = np.where(circles > 0, low + (states - low) % np.where(circles > 0, circles, 1), states.clip(low, high))
        states = np.where([state.kind == "continuous" for state in problem.states], states, known).T
        return states[:, np.isnan(unless_ended(self.model, states, np.full(2 * count, np.nan), step))][:, :count]

    def _round(self, routes: Routes, starts: Array) -> None:
        optimizer = routes.optimizer
        trials = [replace(self.library, level=self.library.level * factor) for factor in LEVELS]
        runs = [routes.rollouts(self._policy(library), starts) for library in trials]
        costs = np.array([self._totals(routes, each) for each in runs])
        best = costs.argmin(axis=0)
        seeds = [routes.seed(runs[k], column).held_off(BARRIER_LEVEL) for column, k in enumerate(best)]
        paths = routes.at_rest(optimizer.improve(usable(seeds), 60, 1e-4), 40, 1e-3, 2)
        paths = list(filter(routes.arrives, paths))
        if not paths:
            return
        columns = [np.flatnonzero((path.start == starts.T).all(axis=1))[0] for path in paths]
        optimized = np.array([path.cost for path in paths])
        with np.errstate(over="ignore"):
            losses = (costs[:, columns] - optimized) / np.maximum(np.abs(optimized), 1e-3 * optimizer.scale)
        chosen = int(np.argmin(losses.clip(0, 1).mean(axis=1) * np.where(np.array(LEVELS) == 1, 0.9, 1)))
        self.library, self.loss = trials[chosen], median(losses[chosen])
        self.loss = self.loss if np.isinf(losses[chosen]).mean() <= FAILING else np.inf
        self._add(routes, paths)

    def _totals(self, routes: Routes, runs: Episodes) -> Array:
        """With what the library promises for the rest of a run that was cut short."""
        rows = self.library.followed(runs.final.T, 0)
        rest = np.where(rows < 0, np.inf, runs.weight * self.library.values(rows, runs.final.T))
        totals = runs.cost + np.where(runs.ended == RUNNING, rest, 0)
        return np.where(runs.ended == VIOLATION, np.inf, np.where(totals == totals, totals, np.inf))

    def _add(self, routes: Routes, paths: list[Path]) -> None:
        library, circles = self.library, routes.circles
        offered = PlanLibrary.joined(
            [library[:0], *(self._spaced(each) for each in tubes_along(routes, paths, library.level))]
        )
        rows = library.followed(offered.models.states, offered.steps)
        excess = library.values(rows, offered.models.states) - offered.models.values
        away = shortest(offered.models.states - library.models.states[rows], circles)
        strayed = np.einsum("pi,pij,pj->p", away, library.models.hessians[rows], away) / 2
        new = (rows < 0) | (np.maximum(excess, np.abs(strayed)) > self._tolerances(offered.models))
        self.library = PlanLibrary.joined([library, offered[np.flatnonzero(new)[: MOST_MODELS - len(library)]]])

    def _tolerances(self, models: Models) -> Array:
        above = np.abs(models.values - self._plans.models.values.min())
        return SPACING * (above + 0.1 * self.routes.optimizer.scale)

    def _spaced(self, along: PlanLibrary) -> PlanLibrary:
        """With no horizon one model serves several steps."""
        if self.model.problem.horizon or len(along) < 2:
            return along
        models, moves = along.models, shortest(np.diff(along.models.states, axis=0), self.routes.circles)
        misfits = np.abs(np.einsum("pi,pij,pj->p", moves, models.hessians[:-1], moves)) / (
            2 * self._tolerances(models)[:-1]
        )
        misfits += ((moves / (REACH * self.routes.optimizer.spans[: self.routes.n])) ** 2).sum(axis=1) / SPACING
        marks = np.append(0, np.sqrt(misfits).cumsum()).astype(int)
        return along[np.append(True, np.diff(marks) > 0)]


def tubes_along(routes: Routes, paths: Sequence[Path], level: float) -> list[PlanLibrary]:
    unpinned = [routes.landing.unpinned(path) if routes.landing and path.ending == IN_TAIL else path for path in paths]
    found = routes.optimizer.models(unpinned, DAMPING)
    return [PlanLibrary.along(routes.model.problem, models, level, routes.first_step) for models in found]
