"""Cuts as a solution. A value or an action is one linear program away, and every value is a bound."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.audit.assessment import Assessment
from dpcli.audit.solution import Solution
from dpcli.cuts.assessment import Gap, assessment_of
from dpcli.cuts.outcomes import tilted
from dpcli.cuts.passes import BATCH, FINER, Passes
from dpcli.cuts.policy_cost import noise_values
from dpcli.cuts.stages import Stages
from dpcli.cuts.team import Team
from dpcli.cuts.tree import Tree, by_mode, split_states
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.iterate.saved import sealed, unsealed
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import following_step, named, take_step, unless_ended
from dpcli.model.step import Model
from dpcli.simulate.rollout import Controller

FEWEST_PATHS, MOST_PATHS, PATH_STEPS = 32, 256, 10_000
"""Of an audit that the solve has not made."""
FILE = "cuts.npz"


class CutSolution(Solution):
    """`progress` has a row a sweep: the bound at the first start, and where it was measured, the policy's cost there
    with its standard error. The policy follows the guide if `guided`, and otherwise the cuts."""

    kind = "cuts"
    is_exact = is_bound = True
    look_ups = 20_000
    remedy = "more cuts may help"

    def __init__(self, tree: Tree, precision: float, progress: Array, guided: bool) -> None:
        self.model, self.size = tree.model, sum(len(stage.cuts) for stage in tree)
        self._tree, self._precision, self.progress, self._guided = tree, precision, progress, guided

    def _solved(self, states: Array, step: int, guided: bool = False) -> tuple[Array, Array, Array]:
        """Values, actions and distances. Each call starts from no basis, so that ties owe nothing to earlier calls."""
        at, problem = split_states(self.model.problem, np.nan_to_num(states)), self.model.problem
        (values, distances), actions = np.empty((2, len(at.modes))), np.empty((len(at.modes), len(problem.actions)))
        for mode, own in by_mode(at.modes):
            solved = self._tree.stages[step][mode].new_program(guided).solve(at.rows[own], FINER * self._precision)
            values[own], actions[own], distances[own] = solved.values, solved.actions, solved.distances
        return values, actions.T, distances

    def values(self, states: Array, step: int = 0) -> Array:
        model = self.model
        if step == model.problem.horizon:
            values, margin = evaluate([model.terminal, model.final_margin], named(model, states, None, step))
            return unless_ended(model, states, np.where(margin > 2 * DOUBLE_SLACK, np.inf, values), step)
        values, _, distances = self._solved(states, step)
        return unless_ended(model, states, np.where(distances > 0, np.inf, values), step)

    def q_values(self, states: Array, actions: Array, step: int = 0) -> Array:
        model, found = self.model, np.empty(states.shape[1])
        for mode, own in by_mode(split_states(model.problem, states).modes):
            after = self._tree.stages[step][mode].after
            x, u = (part[:, own].repeat(len(after.chances), axis=1) for part in (states, actions))
            picks = {name: np.resize(pick, x.shape[1]) for name, pick in after.picks.items()}
            taken = take_step(model, x, u, step, noise_values(model, {**named(model, x, u, step), **picks}))
            totals = taken.followed_by(lambda x: self.values(x, following_step(model.problem, step)))
            allowed = np.isfinite(totals).reshape(-1, len(after.chances))
            totals = np.where(allowed, totals.reshape(allowed.shape), 0)
            found[own] = np.where(
                allowed.all(axis=1), (tilted(model, totals, after.chances) * totals).sum(axis=1), np.inf
            )
        return found

    def controller(self, policy: str | None = None) -> Controller:
        """Where no action is feasible, it takes that of the nearest state which has one."""
        return lambda states, step: self._solved(states, step, self._guided)[1]

    def own_assessment(self, draws: tuple[int, int] | None) -> Assessment:
        seed, bound = draws[0] if draws else self.model.problem.options.seed, self.values(watched_states(self.model))
        paths = BATCH * int(np.clip(PATH_STEPS / self._tree.counted_steps, FEWEST_PATHS, MOST_PATHS) / BATCH)
        passes = Passes(Team(self._tree, [seed]), self._precision)
        costs = passes.costs(paths if self.model.noises else 1, self._guided, np.random.default_rng(seed))
        return assessment_of(self, Gap.of(self._tree, bound, costs), seed)

    def save(self, folder: Path) -> dict[str, Any]:
        arrays: dict[str, Any] = self._tree.arrays()
        np.savez(folder / FILE, progress=self.progress, **arrays)
        return sealed({"samples": self._tree.samples, "precision": self._precision, "guided": self._guided})

    @classmethod
    def load(cls, model: Model, folder: Path, settings: Mapping[str, Any]) -> Self:
        stated = unsealed(settings)
        tree = Tree(Stages(model, stated["samples"]))
        with np.load(folder / FILE) as arrays:
            return cls(tree.restored(arrays), stated["precision"], arrays["progress"].reshape(-1, 3), stated["guided"])
