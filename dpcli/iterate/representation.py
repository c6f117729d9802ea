"""One way to hold a value function, as refinement sees it: an operator at each of a sequence of resolutions."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from dpcli.audit.solution import IteratedSolution, NodeTables
from dpcli.audit.visits import Sample
from dpcli.expr.operations import Array
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.method import Context
from dpcli.iterate.operator import Operator
from dpcli.iterate.traits import Recipe
from dpcli.model.rigour import Rigour
from dpcli.model.step import Model
from dpcli.records import record

AnOperator = TypeVar("AnOperator", bound=Operator)


@record
class Resolution:
    shape: tuple[int, ...]
    """The nodes along each axis, or else their number."""
    work: tuple[float, float] = (0.0, 1.0)
    """The shares of the whole solve that lie behind when it begins and when it ends."""
    final: bool = False
    """Whether it is iterated to an answer's tolerance at once, and not only when it has proved fine enough."""
    may_answer: bool = True
    coarse: bool = False
    """Whether it is too coarse to say that a start is infeasible or, unless it is final, unbounded."""
    warm: bool = False
    """Whether its first guess is the solution at another resolution, or of another problem."""
    salt: int = 0
    """Of its random actions."""


class Representation(ABC, Generic[AnOperator]):
    """It keeps no state of the solve: all of that is in its operators."""

    order = 1
    """At best, its error falls as this power of the cells' width."""
    averages_over_nodes = False
    """Whether an expectation is a sum over the nodes, so that its error is one of resolution."""
    least_ratio = 1.0
    """Of the cells' widths at two resolutions that are compared to estimate the error."""
    adapts = True
    """Whether it is refined until `solver.accuracy` is met."""
    limit_rule = "max_states"
    """The name of what ends the solve when it may be refined no further."""
    remedy = "raise solver.max_states"
    """For a resolution that falls short."""
    is_stated = False
    """Whether the user chose how far it is refined."""
    reports_evaluations = True
    """Whether a sweep that keeps the policy counts as a sweep for the user."""

    def __init__(self, model: Model, context: Context, recipe: Recipe) -> None:
        self.model, self.context, self.recipe = model, context, recipe

    @abstractmethod
    def first(self) -> AnOperator:
        """With its first guess."""

    @abstractmethod
    def finer(self, operator: AnOperator, iteration: Iteration) -> Callable[[], AnOperator] | None:
        """What builds the next operator, with its first guess from this one; None if that would take too much."""

    @abstractmethod
    def resolution(self, operator: AnOperator) -> Resolution: ...

    @abstractmethod
    def ratio(self, coarse: Sequence[int], fine: Sequence[int]) -> float:
        """Of the cells' widths at resolutions of these shapes."""

    @abstractmethod
    def solution(self, operator: AnOperator, tables: NodeTables) -> IteratedSolution: ...

    @abstractmethod
    def choices(self, operator: AnOperator, resolutions: int) -> dict[str, Any]:
        """What was chosen, for the user."""

    @abstractmethod
    def describe(self, operator: AnOperator) -> dict[str, Any]:
        """Plain data from which, with the operator's own arrays, `rebuilt` makes it anew."""

    @abstractmethod
    def rebuilt(self, facts: Mapping[str, Any], arrays: Mapping[str, Array]) -> AnOperator:
        """Before its tables are restored."""

    def stated(self, operator: AnOperator, iteration: Iteration | None) -> AnOperator | None:
        """If this operator only prepares for a resolution that the user stated: the one there, with its first guess
        from `iteration`, if given."""
        return None

    def refocused(self, solution: IteratedSolution, visits: Callable[[], Sample | None]) -> Rigour | None:
        """If nodes that crowd where these visits are would do far better: what to begin again with."""
        return None

    def redrawn(self, seed: int) -> AnOperator | None:
        """If expectations are sampled: a small operator on other draws."""
        return None

    def heed(self, interrupt: threading.Event) -> None:
        """Let long work stop early once this is set."""
