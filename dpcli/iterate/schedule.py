"""Which kind of sweep comes next, and how hard it searches.

A *full* improvement minimises over all actions, and only it can prove convergence. A *near* or *random* one tries the
present action against its neighbours or against random ones; where Q is convex in the action, near ones alone reach the
best. An *evaluation* keeps the policy. Work is counted in evaluations of Q and never in seconds, so that a result does
not depend on the machine's load.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dpcli.bellman.action_values import continuous_actions, is_even
from dpcli.bellman.arguments import KEEP, Effort
from dpcli.iterate.operator import Change
from dpcli.iterate.tolerance import Tolerance
from dpcli.iterate.traits import Recipe, Traits
from dpcli.model.properties import has_free_cycles

Kind = Literal["full", "near", "random", "evaluation"]
LOCAL_SHARE = 0.75
WIDENING = 4
PROOF_BUDGET = 3e8
"""Evaluations of Q that random actions will spend unasked on a full improvement that proves convergence."""
LAUNCH_NODES = 8000
"""Launching a sweep costs about as much as evaluating this many nodes."""
FULL_EVERY = 7
"""An adaptive schedule updates every node once in this many sweeps; odd, so that it does so in both directions."""


@dataclass
class Turn:
    kind: Kind = "full"
    full_improvements: int = 0
    evaluations: int = 0
    """Since the last improvement."""
    improved_by: float = 0.0
    near: int = 1
    """The values to each side of the present action that a near improvement tries."""


class Schedule:
    """`warm` says that the tables hold a solution at another resolution, or of another problem."""

    def __init__(self, traits: Traits, recipe: Recipe, tolerance: Tolerance, warm: bool) -> None:
        self._traits, self._recipe, self._tolerance, self._warm = traits, recipe, tolerance, warm
        self._model, self._options = traits.model, traits.model.problem.options
        self._work = traits.nodes * traits.outcomes
        self.adaptive = self._options.schedule == "adaptive" and not (self._model.problem.period or traits.average)
        self.state = Turn(self._first_kind())

    def _first_kind(self) -> Kind:
        if self._model.can_fail:
            return "full"
        if self._improves_near and self._warm:
            return "near"
        return "random" if self._recipe.random else "full"

    @property
    def kind(self) -> Kind:
        return self.state.kind

    @property
    def begins_evaluating(self) -> bool:
        return self.kind == "evaluation" and not self.state.evaluations

    def skips_calm(self, sweep: int) -> bool:
        return self.adaptive and self.kind != "full" and sweep % FULL_EVERY != 0

    def effort(self, settling: bool) -> Effort:
        """`settling` margins need the same plans tried in every sweep."""
        options, scan, count = self._options, self._traits.scan, self.state.full_improvements
        if self.kind == "evaluation":
            return KEEP
        if self.kind == "near":
            return Effort(keep=True, scan=1, near=self.state.near)
        local = {"uniform": 0.0, "local": 1.0}.get(options.proposal, LOCAL_SHARE)
        if self.kind == "random":
            return Effort(
                keep=True, draws=options.candidates or 1, local=local, polish=bool(options.polish), reach=0.03
            )
        draws = 32 if scan == 1 and continuous_actions(self._model) else 0
        if self._model.problem.taste_shock:  # only the likeliest choice's plan is kept, so none may profit from it
            return Effort(scan=scan, draws=draws, polish=5)
        if settling:
            return Effort(scan=scan, draws=draws, polish=2)
        # The optimizer's first step cycles through scales, so that it also closes in on a minimum at a kink.
        reach = 0.5 / max(scan - 1, 1) * (1, 0.11, 0.013)[count % 3] if count > 2 else 0.0
        inherits = self._warm and continuous_actions(self._model) == len(self._model.problem.actions)
        keep = count > 0 or inherits or options.initial_policy is not None
        return Effort(keep=keep, scan=scan, draws=draws, local=local, polish=3, reach=reach)

    def note(self) -> None:
        """Count a sweep of the present kind."""
        self.state.evaluations += self.kind == "evaluation"
        self.state.full_improvements += self.kind == "full"

    def after_evaluation(self, sweep: int, change: Change) -> None:
        # Without a discount a poor policy's values grow for ever, so evaluations lengthen only as the sweeps go on.
        most = self.evaluations if self._traits.discount < 1 else min(self.evaluations, 4 + sweep // 4)
        if self.state.evaluations >= most or not self._size(change) > self._recipe.reduction * self.state.improved_by:
            near = self._improves_near and (self._warm or self.state.full_improvements > 1)
            is_narrow = 4 * self._traits.near_plans(self.state.near) < self._traits.plans
            self.state.kind = "near" if near and is_narrow else "full"

    def after_improvement(self, change: Change, confirm: bool, damped: bool) -> None:
        """`confirm` asks for a full improvement next."""
        state, size = self.state, self._size(change)
        # A policy that has far to go crawls there, and its changes hardly shrink.
        crawls = self.kind == "near" and size > state.improved_by / 2 > 0
        state.near = WIDENING * state.near if crawls else max(state.near // WIDENING, 1)
        if confirm:
            state.kind = "full"
        elif self._recipe.random and not damped:
            state.kind = "random"
        elif self.evaluations:
            state.kind, state.evaluations, state.improved_by = "evaluation", 0, size

    @property
    def needs_confirming(self) -> bool:
        """Whether a full improvement must confirm that sweeps of the present kind have settled."""
        traits, tolerance = self._traits, self._tolerance
        if self.kind != "random":
            return tolerance.final and self.kind == "near"
        provable = traits.discount < 1 or not continuous_actions(self._model)
        cheap = provable and self._work * traits.plans < PROOF_BUDGET
        return tolerance.final and (tolerance.stated is not None or cheap)

    @cached_property
    def evaluations(self) -> int:
        """The most between two improvements."""
        model, traits = self._model, self._traits
        if not model.preserves.one_fixed_point or (model.problem.taste_shock and continuous_actions(model)):
            return 0
        if not traits.continuous and has_free_cycles(model) and traits.plans > 1 and model.cost_range[1] > 0:
            return 0  # around a cycle that costs nothing, a policy's own values can pass for the best ones
        if not self._recipe.balanced:
            return self._recipe.evaluations
        tries = (traits.near_plans() if self._improves_near else traits.plans) + 9 * continuous_actions(model)
        an_evaluation = self._work * traits.evaluation_cost + LAUNCH_NODES
        return min(self._recipe.evaluations, int(3 + 1.5 * tries * self._work / an_evaluation))

    @cached_property
    def _improves_near(self) -> bool:
        """Near improvements can stall at a local minimum, so full ones must be dear even beside the evaluations."""
        model, traits = self._model, self._traits
        even = all(is_even(model, action) for action in model.problem.actions) and traits.pieces == 1
        even = even and not model.problem.taste_shock
        dear = traits.plans > 4 * traits.near_plans() + 16 * max(traits.evaluation_cost - 1, 0)
        return (
            self._options.method == "auto" and even and dear and self._work * traits.plans > 1e6 and traits.discount < 1
        )

    def _size(self, change: Change) -> float:
        if self._traits.shifts or self._traits.average:
            return change.half_span
        return change.mean if self._tolerance.mean_share else change.residual
