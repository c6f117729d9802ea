"""The standing decisions for iterating on one grid: which kinds of sweep it makes, and how hard each searches.

Work is counted in evaluations of Q and never in seconds, so that a result does not depend on the machine's load.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dpcli.bellman.action_values import is_even
from dpcli.bellman.search import Effort
from dpcli.expr.graph import ONE
from dpcli.grid.grid import Grid
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import LARGE, Recipe, continuous_actions, scan_points, scanned_plans
from dpcli.iterate.convergence import Standard
from dpcli.iterate.tolerance import costliness, has_free_cycles
from dpcli.jit.trace import F64

Kind = Literal["search", "near", "random", "evaluate"]

NEAR = 1
LOCAL_SHARE = 0.75
VERY_COSTLY = (4, 50), (0.85, 1.0)
"""A finer grid lowers all values by nearly one amount, which takes hundreds of sweeps to spread from the goal and
hardly changes the policy. By `costliness`: the share of their value that the starts must really cost for that not to
be worth waiting for."""
COARSE_SWEEPS = (-2.5, -1.5, 0, 1, 2), (2000, 300, 250, 150, 60)
"""The most sweeps on a grid that is not final, by the logarithm of its `costliness`."""
FINAL_SWEEPS = (-2.5, -1, 0), (50_000, 3000, 1000)
"""The same for the final grid, where nothing guarantees an end and the user has set no limit."""
PROOF_BUDGET = 3e8
"""Evaluations of Q that random actions will spend unasked on a search that proves convergence."""
LAUNCH_NODES = 8000
"""Launching a sweep costs about as much as evaluating this many nodes."""
KRYLOV_WORK = 6e6
"""About what importing SciPy's solvers costs."""


@dataclass(frozen=True)
class Pace:
    scheme: Scheme
    grid: Grid
    recipe: Recipe
    standard: Standard
    final: bool
    warm: bool
    """Whether the grid has had a first guess."""

    def effort(self, kind: Kind, searches: int, settling: bool) -> Effort:
        """`searches` have been done on this grid; `settling` margins need the same plans tried every sweep."""
        model = self.scheme.model
        options = model.problem.options
        local = {"uniform": 0.0, "local": 1.0}.get(options.proposal, LOCAL_SHARE)
        if kind == "evaluate":
            return Effort(keep=True)
        if kind == "random":
            draws = options.candidates or 1
            return Effort(keep=True, draws=draws, local=local, polish=int(bool(options.polish)), reach=0.03)
        if kind == "near":
            return Effort(keep=True, scan=1, near=NEAR)
        draws = 32 if self._scan == 1 and continuous_actions(model) else 0
        if settling:
            return Effort(scan=self._scan, draws=draws, polish=2)
        # The optimizer's first step cycles through scales, so that it also closes in on a minimum at a kink.
        reach = 0.5 / max(self._scan - 1, 1) * (1, 0.11, 0.013)[searches % 3] if searches > 2 else 0.0
        return Effort(searches > 0 or options.initial_policy is not None, self._scan, draws, local, 3, reach)

    @property
    def first_kind(self) -> Kind:
        if self.scheme.model.can_fail:
            return "search"
        if self.searches_near and self.warm:
            return "near"
        return "random" if self.recipe.random and (self.warm or not self._automatic) else "search"

    def after_evaluation(self, searches: int) -> Kind:
        return "near" if self.searches_near and (self.warm or searches > 1) else "search"

    @cached_property
    def searches_near(self) -> bool:
        """Whether most searches try only the actions next to the kept one, so that a full one must confirm them.
        That can stall at a local minimum, so a full search has to be dear even beside the evaluations that follow."""
        model = self.scheme.model
        even = all(is_even(model, action) for action in model.problem.actions) and self.scheme.settings.pieces == 1
        dear = self._plans > 4 * self._near_plans + 16 * self._averaging and self._work * self._plans > 1e6
        return self._automatic and even and dear and self.standard.bound < 1

    @cached_property
    def evaluations(self) -> int:
        """The most between two searches."""
        model = self.scheme.model
        if not self.grid.continuous and has_free_cycles(model) and self._plans > 1 and model.cost_range[1] > 0:
            return 0  # around a cycle that costs nothing, a policy's own values can pass for the best ones
        if not self._automatic:
            return self.recipe.evaluations
        tries = (self._near_plans if self.searches_near else self._plans) + 9 * continuous_actions(model)
        an_evaluation = self._work * (1 + self._averaging) + LAUNCH_NODES
        return min(self.recipe.evaluations, int(3 + 1.5 * tries * self._work / an_evaluation))

    @cached_property
    def krylov_after(self) -> float:
        """The sweeps after which a policy's values are solved for. That pays soon where values diffuse. Where they
        are carried along paths it pays only for the slow tail that a discount near 1 leaves."""
        diffuses = bool(self.scheme.model.noises) or self.standard.average
        able = self.evaluations and self.scheme.settings.real == F64 and not self.adaptive
        if not (able and (diffuses or self.standard.bound < 1)):
            return np.inf
        return max(KRYLOV_WORK / (self._work + LAUNCH_NODES), 150 if diffuses else 800)

    @cached_property
    def adaptive(self) -> bool:
        problem = self.scheme.model.problem
        return problem.options.schedule == "adaptive" and not (problem.period or self.standard.average)

    @cached_property
    def focuses(self) -> bool:
        """Whether nodes that no best path from a start can visit count as settled."""
        model, hurried = self.scheme.model, self.adaptive or self.grid.size >= LARGE
        plain = model.cost_range[0] >= 0 and model.discount is ONE and not (model.noises or model.problem.period)
        return hurried and plain and self.standard.loose is not None and not self.standard.average

    @cached_property
    def tolerant(self) -> bool:
        """Whether some nodes may go on moving for ever."""
        standard = self.standard
        unproved = standard.loose is not None or (standard.bound == 1 and not standard.tolerance)
        return unproved and bool(self.grid.continuous) and not standard.average

    def needs_proof(self, kind: Kind) -> bool:
        """Whether a search must confirm that sweeps of this kind have settled."""
        if kind != "random":
            return self.final and kind == "near"
        provable = self.standard.bound < 1 or not continuous_actions(self.scheme.model)
        cheap = provable and self._work * self._plans < PROOF_BUDGET
        return self.final and (self.standard.tolerance is not None or cheap)

    @cached_property
    def most_sweeps(self) -> float:
        options, weight = self.scheme.model.problem.options, np.log10(costliness(self.grid))
        if not self.final:
            return float(np.interp(weight, *COARSE_SWEEPS))
        unsure = self.standard.loose is not None and self.standard.bound == 1
        capped = unsure and not (options.max_sweeps or options.max_seconds)
        return float(np.interp(weight, *FINAL_SWEEPS)) if capped else np.inf

    @cached_property
    def promise_to_keep(self) -> float:
        """The `VERY_COSTLY` share, if the iteration may end once the policy has stopped improving; otherwise 0."""
        able = self.final and self.scheme.settings.strides and not self.standard.tolerance
        able = able and len(self.scheme.model.problem.starts) > 0
        return able * float(np.interp(costliness(self.grid), *VERY_COSTLY, left=0))

    @property
    def _automatic(self) -> bool:
        return self.scheme.model.problem.options.method == "auto"

    @cached_property
    def _scan(self) -> int:
        return scan_points(self.scheme.model, self.scheme.settings.pieces)

    @cached_property
    def _plans(self) -> float:
        return scanned_plans(self.scheme.model)

    @property
    def _near_plans(self) -> int:
        return (2 * NEAR + 1) ** len(self.scheme.model.problem.actions)

    @property
    def _work(self) -> int:
        """Of one evaluation sweep."""
        return self.grid.size * self.scheme.segment.expectation.rows

    @property
    def _averaging(self) -> float:
        """What the shared expectations add to a node's work in any sweep."""
        return sum(each.band_width(self.grid) for each in self.scheme.shared) / 30
