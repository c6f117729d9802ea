"""What the loops may assume about an operator, and the choices that tell one iterative method from another."""

from functools import cached_property

import numpy as np

from dpcli.bellman.action_values import continuous_actions, polished_actions
from dpcli.bellman.arguments import Effort
from dpcli.model.properties import discount_bound, has_free_cycles
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import Options

LARGE = 300_000
"""From this many nodes on, speed decides between options that are equally safe."""
COSTLY = 5e6
"""Nodes times corners of a cell from which a sweep takes long enough for an early stop to matter."""
UNASKED_SECONDS, PATIENT_SECONDS = 60, 3600
"""What one more refinement may take on one core: under the default accuracy, and under one that the user chose."""


def patience(model: Model) -> float:
    return UNASKED_SECONDS if model.problem.options.accuracy == Options.accuracy else PATIENT_SECONDS


@record
class Recipe:
    method: str
    evaluations: int = 0
    """The most sweeps with the policy fixed between two improvements."""
    reduction: float = 0.0
    """They end sooner, once they change the values by this share of what the improvement did."""
    balanced: bool = False
    """Whether evaluations and improvements are sized by what each costs."""
    random: bool = False
    extrapolates_after: int = 0
    """The sweeps at one resolution before its values may be extrapolated."""
    sampled: bool = False


SHORT_EVALUATIONS = Recipe("policy-iteration", evaluations=200, reduction=0.05, balanced=True)


@record
class Traits:
    """Of the problem as one representation holds it at one resolution."""

    model: Model
    nodes: int
    diameter: int
    """The sweeps that a change needs to cross the nodes, at one node a sweep."""
    scan: int
    """The values that a full search tries of each continuous action."""
    plans: float
    """The plans that it tries at a node."""
    outcomes: int = 1
    """Of the noise, in one Q."""
    evaluation_cost: float = 1.0
    """Of a sweep with the policy fixed, in Qs a node."""
    pieces: int = 1
    """The actions along a segment."""
    steps_back: int = 1
    """With a horizon or a period, how many steps later the table lies that a backup reads."""
    one_step: bool = True
    """Whether every segment is one step of the problem."""
    long_steps: bool = False
    """Whether segments are long steps of the integrator."""
    epsilon: float = float(np.finfo(float).eps)
    monotone: bool = True
    """Whether raising an entry of the table can never lower a backup. Cubic interpolation is not monotone."""
    textbook: bool = False
    """Whether the discretised problem is the one that the user asked to have solved."""
    in_place: bool = False
    staged: bool = False
    """Whether it can search the actions one after another, and gains by that."""
    regulated: bool = False
    """Whether local regulators fix the value at the equilibria."""

    @property
    def continuous(self) -> bool:
        return self.model.problem.dimensions > 0

    @property
    def double(self) -> bool:
        return self.epsilon < 1e-10

    @property
    def average(self) -> bool:
        return self.model.problem.criterion == "average"

    @cached_property
    def discount(self) -> float:
        """The most that the discount of one sweep can be."""
        return discount_bound(self.model)

    @cached_property
    def shifts(self) -> bool:
        """Whether T(V + c) = T(V) + discount c for every constant c, as MacQueen's bounds need."""
        model = self.model
        endless = self.one_step and not (model.problem.stops or self.regulated)
        synchronous = not self.in_place and model.problem.options.schedule != "adaptive"
        return endless and synchronous and model.preserves.shifts and model.discount.is_constant and self.discount < 1

    @cached_property
    def must_not_overshoot(self) -> bool:
        """Whether values that pass the optimum would stay there, as a fixed point of a cycle that costs nothing."""
        cycles = not self.continuous and self.model.cost_range[0] < 0 and has_free_cycles(self.model)
        return cycles or not self.model.preserves.one_fixed_point

    @property
    def costliness(self) -> float:
        return self.nodes * 2**self.model.problem.dimensions / COSTLY

    def is_exact(self, recipe: Recipe) -> bool:
        """Whether the backup is monotone and tries every action. Under a discount only rounding can then stall it."""
        return self.monotone and not continuous_actions(self.model) and not (recipe.random and self.continuous)

    def near_plans(self, near: int = 1) -> int:
        """The kept plan, and those that move each action by at most `near` values."""
        return (2 * near + 1) ** (len(self.model.problem.actions) * self.pieces)

    def plans_tried(self, effort: Effort) -> float:
        """At each node, in one backup."""
        scanned = 0 if not effort.scan else self.near_plans(effort.near) if effort.near else self.plans
        return effort.keep + scanned + effort.draws + 3 * effort.polish * polished_actions(self.model)
