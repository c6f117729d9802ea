"""The tries of a solve: each is the last with the cells halved that a rule of `splitting` picks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.audit.solution import NodeTables
from dpcli.bellman.noise_rules import rule_name
from dpcli.expr.graph import ZERO
from dpcli.expr.operations import Array
from dpcli.grid.calibration import Calibration
from dpcli.grid.levels import growth
from dpcli.grid.regulators import regulator_row, with_regulators
from dpcli.iterate.iteration import Iteration
from dpcli.iterate.method import Context, Plan
from dpcli.iterate.representation import Representation, Resolution
from dpcli.iterate.stopping import Stop
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model
from dpcli.trie.cells import Cells
from dpcli.trie.kernels import TrieScheme
from dpcli.trie.operator import TrieOperator
from dpcli.trie.setup import (
    bytes_a_state,
    first_trie,
    refuse_unsuitable,
    root_and_cap,
    segment_for,
    trie_settings,
    uniform_grid,
)
from dpcli.trie.solution import TrieSolution
from dpcli.trie.splitting import refined
from dpcli.trie.trie import Trie, checked_links

RECIPE = Recipe("adaptive-grid", evaluations=200, reduction=0.03, balanced=True)
FEW_STATES = 3000
"""Up to this many states, cells are too coarse to say that a problem is infeasible or unbounded."""
MANY_STATES = 20_000
"""From this many states on, two resolutions are enough to estimate the error. Coarser ones can agree by luck."""


class Tries(Representation[TrieOperator]):
    least_ratio = 2.0
    reports_evaluations = False

    def __init__(self, model: Model, context: Context) -> None:
        refuse_unsuitable(model)
        super().__init__(model, context, RECIPE)
        self._options, settings = model.problem.options, trie_settings(model)
        segment = segment_for(model, settings)
        root, self._cap = root_and_cap(segment)
        self._equilibria, self._settings = with_regulators(model, settings)
        self.scheme, self.order = (
            TrieScheme(segment, root, bool(self._equilibria)),
            1 if segment.length == "cell" else 2,
        )
        self.is_stated, context.device = self._options.max_states is not None, "cpu"

    def plan(self) -> Plan:
        memory = self._cap * bytes_a_state(self.scheme.segment)
        return Plan(self._cap, memory, None, {"method": RECIPE.method} | self._choices())

    def first(self) -> TrieOperator:
        operator = self._operator(first_trie(self.scheme, self._cap))
        self._guess(operator)
        return operator

    def finer(self, operator: TrieOperator, iteration: Iteration) -> Callable[[], TrieOperator] | None:
        coarse = self.solution(operator, operator.layer_tables(iteration.layer))
        trie = refined(coarse, self._bounded(coarse, operator, iteration), self._options.split, self._cap)
        return (lambda: self._inherited(trie, coarse, iteration.stop)) if trie else None

    def resolution(self, operator: TrieOperator) -> Resolution:
        size, done = operator.size, min(operator.size / self._cap, 0.95)
        may_answer = size >= MANY_STATES or self.ratio([self.scheme.root.size], [size]) >= self.least_ratio**2
        return Resolution((size,), (done, done), may_answer=may_answer, coarse=size <= FEW_STATES, warm=True)

    def ratio(self, coarse: Sequence[int], fine: Sequence[int]) -> float:
        """States go where the error is, so the step from one uniform grid to the next counts as halving the cells."""
        dimensions = self.model.problem.dimensions
        return 2 ** math.log(fine[0] / coarse[0], growth(dimensions) ** dimensions)

    def solution(self, operator: TrieOperator, tables: NodeTables) -> TrieSolution:
        return TrieSolution(operator.cells, tables)

    def choices(self, operator: TrieOperator, resolutions: int) -> dict[str, Any]:
        return self._choices() | {"rounds": resolutions}

    def _choices(self) -> dict[str, Any]:
        segment, rule = self.scheme.segment, rule_name(self.scheme.segment.expectation)
        chosen = {"split": self._options.split, "max_states": self._cap}
        chosen |= {"interpolation": "simplex", "segment": "cell" if segment.length == "cell" else "1 step"}
        chosen |= {"expectation": f"{rule}, {segment.expectation.rows} outcomes"} if self.model.noises else {}
        return chosen | ({"near rest": "local model"} if self._equilibria else {})

    def describe(self, operator: TrieOperator) -> dict[str, Any]:
        return {}

    def rebuilt(self, facts: Mapping[str, Any], arrays: Mapping[str, Array]) -> TrieOperator:
        return self._operator(Trie(self.scheme.root, checked_links(self.scheme.root, np.array(arrays["links"]))))

    def _operator(self, trie: Trie) -> TrieOperator:
        cells = Cells(self.scheme, trie, Calibration(self._settings.longest), self.context.threads)
        if self._equilibria:
            widths = trie.widths[:, cells.holding(np.array([each.state for each in self._equilibria]).T)]
            grids = (uniform_grid(self.model, [round(1 / width) for width in own]) for own in widths.T)
            rows = [regulator_row(self.model, *pair) for pair in zip(grids, self._equilibria, strict=True)]
            cells = Cells(self.scheme, trie, replace(cells.calibration, regulators=rows), self.context.threads)
        return TrieOperator(cells, self._settings)

    def _guess(self, operator: TrieOperator) -> None:
        table = operator.values[0]
        if self.context.warm_start and self.model.preserves.one_fixed_point:
            table[:] = self.context.warm_start.guess(operator.states)
        elif self.model.first_value and not self._options.initial_value:
            operator.fill(table, self.model.first_value)
        else:
            operator.fill(table, self.model.timed(self._options.initial_value or ZERO) * self.model.problem.sign)
        finite = np.isfinite(table)
        table[~finite] = table[finite].max() if finite.any() else 0

    def _inherited(self, trie: Trie, coarse: TrieSolution, stop: Stop | None) -> TrieOperator:
        operator, kept, watched = self._operator(trie), trie.nodes_of(coarse.trie), watched_states(self.model)

        def inherit(to: Array, table: Array) -> None:
            to[:] = coarse.cells.read(table, trie.states)[0]
            to[kept] = table

        inherit(operator.values[0], coarse.table)
        # What coarse cells took from the feasible set may never grow back, so while in doubt it is found anew.
        lost = len(self.model.problem.starts) and np.isinf(coarse.values(watched)).any()
        if self.model.can_fail and trie.size > FEW_STATES / 3 and not lost:
            inherit(operator.margins[0], coarse.node_margins)
            operator.margins_active = bool((operator.margins[0] > operator.slack).any())
        # With no discount, values that did not settle say only how long they grew.
        unsettled = trie.size <= FEW_STATES and operator.traits.discount == 1 and stop and stop.outcome != "converged"
        if unsettled or not self.model.preserves.one_fixed_point:
            self._guess(operator)
        elif stop and stop.drifts:
            np.minimum(operator.values[0], 10 * (np.abs(coarse.guess(watched)).max() or np.inf), out=operator.values[0])
        return operator

    def _bounded(self, solution: TrieSolution, operator: TrieOperator, iteration: Iteration) -> Array:
        """The feasible nodes, less those whose total seems to grow for ever where that of the starts does not."""
        if operator.traits.discount < 1 or (iteration.stop and iteration.stop.rule in ("tolerance", "mean-error")):
            return solution.feasible
        drifting = iteration.drifting()
        at_starts = drifting[operator.nearest(watched_states(self.model))].any()
        return solution.feasible & (at_starts | ~drifting)
