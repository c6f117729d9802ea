"""Variable resolution (Munos and Moore, 2002): solve on a kd-trie, split the cells that matter, and repeat.

The value is linear on the simplices of each cell's Kuhn triangulation, and a segment runs until its end no longer
depends on its start. Each round solves this finite problem (`trie_iteration`) from the last round's values, and a rule
(`trie_splitting`) then picks the cells to halve.

The rounds end when the error at the starts (`trie_accuracy`) is within `solver.accuracy` of the value, or when
`solver.max_states` leaves no room for another.
"""

from collections.abc import Generator
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np

from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.grid.calibration import with_regulators
from dpcli.iterate.convergence import ROUGH, Convergence
from dpcli.iterate.error_estimate import watched_states
from dpcli.iterate.solution import Checkpoint, Context, Plan, Snapshot
from dpcli.jit.threads import deferred_interrupt
from dpcli.model.step import Model
from dpcli.trie.accuracy import FEW_STATES, History, extrapolated_errors, is_accurate, is_within, tuned_gaps
from dpcli.trie.kernels import TrieScheme
from dpcli.trie.operator import Progress, TrieIteration
from dpcli.trie.setup import (
    bytes_a_state,
    first_trie,
    refuse_unsuitable,
    rest_regions,
    root_and_cap,
    segment_for,
    trie_settings,
)
from dpcli.trie.solution import TrieSolution
from dpcli.trie.splitting import refined
from dpcli.trie.trie import Trie

MOST_COARSE_SEARCHES, MOST_ROUGH_SEARCHES = 15, 60
"""After its margins have settled, a round of few states, or any that is not the last, ends by then."""


class Rounds:
    def __init__(self, model: Model, context: Context) -> None:
        refuse_unsuitable(model)
        self.model, self.context, self.options = model, context, model.problem.options
        self.settings = trie_settings(model)
        segment = segment_for(model, self.settings)
        root, self.cap = root_and_cap(segment)
        self.rests = with_regulators(model, self.settings)[0]
        self.scheme = TrieScheme(segment, root, bool(self.rests))
        self.history: History = []
        self.last = False
        self.iteration: TrieIteration

    def choices(self) -> dict[str, Any]:
        segment, rule = self.scheme.segment, self.settings.expectation.replace("auto", "quadrature")
        chosen = {"method": "adaptive-grid", "split": self.options.split, "max_states": self.cap}
        chosen |= {"interpolation": "simplex", "segment": "cell" if segment.length == "cell" else "1 step"}
        chosen |= {"expectation": f"{rule}, {segment.expectation.rows} outcomes"} if self.model.noises else {}
        return chosen | ({"near rest": "local model"} if self.rests else {})

    def snapshots(self) -> Generator[Snapshot, None, None]:
        self.context.choices |= self.choices()
        self.context.device = "cpu"
        if self.context.resume:
            self._restore(self.context.resume)
        else:
            self._open(self._first_guess(first_trie(self.scheme, self.cap)))
        while True:
            with deferred_interrupt():  # a checkpoint must not see half a sweep
                if self._round_is_over():
                    self._next_round()
                residual = self.iteration.sweep()
            solution, error = self.iteration.solution, self.iteration.convergence.error
            done = min(solution.size / self.cap, 0.95)
            snapshot = Snapshot(solution.size, residual, lambda: self.iteration.solution, done, None, error)
            if self.last and self.iteration.progress.ending:
                yield self._concluded(snapshot)
                return
            yield replace(snapshot, checkpoint=self._checkpoint)

    def _round_is_over(self) -> bool:
        progress = self.iteration.progress
        if progress.ending or self.last or progress.settled_at is None:
            return bool(progress.ending)
        most = MOST_COARSE_SEARCHES if self.iteration.solution.size <= FEW_STATES else MOST_ROUGH_SEARCHES
        return progress.searches >= progress.settled_at + most

    def _next_round(self) -> None:
        iteration, solution = self.iteration, self.iteration.solution
        self.history.append((solution.size, solution.values(self._watched()).tolist()))
        hopeless = iteration.progress.ending == "unbounded" and solution.size > FEW_STATES
        done = hopeless or is_accurate(iteration, self.history)
        trie = None if done else refined(iteration, self.options.split, self.cap)
        if trie:
            self._open(self._inherited(trie))
        else:
            self.history.pop()
            self.last, iteration.progress.ending = True, None
            self._set_standard()

    def _solution(self, trie: Trie, table: Array, margins: Array) -> TrieSolution:
        policy, tuning = np.zeros((len(self.model.problem.actions), trie.size)), {"longest": self.settings.longest}
        solution = TrieSolution(self.scheme, trie, table, margins, policy, tuning, self.context.threads)
        if self.rests:
            cells = solution.read(table, np.array([rest.state for rest in self.rests]).T)[1]
            tuning |= rest_regions(self.model, self.settings, self.rests, trie.widths[:, cells])
        return solution

    def _first_guess(self, trie: Trie) -> TrieSolution:
        problem, table = self.model.problem, np.zeros(trie.size)
        if self.context.warm_start:
            table[:] = self.context.warm_start.guess(trie.states)
        elif self.options.initial_value is not None:
            states = dict(zip(problem.state_names, trie.states, strict=True))
            table[:] = problem.sign * evaluate([self.options.initial_value], states)[0]
        finite = np.isfinite(table)
        table[~finite] = table[finite].max() if finite.any() else 0
        return self._solution(trie, table, np.full(trie.size, -1.0))

    def _inherited(self, trie: Trie) -> TrieSolution:
        coarse = self.iteration.solution
        tables, kept = [], trie.nodes_of(coarse.trie)
        for table in (coarse.table, coarse.margins):
            tables.append(coarse.read(table, trie.states)[0])
            tables[-1][kept] = table
        # What coarse cells took from the feasible set may never grow back, so while in doubt it is found anew.
        if trie.size <= FEW_STATES / 3 or (len(self.model.problem.starts) and np.isinf(self.history[-1][1]).any()):
            tables[1][:] = -1
        # With no discount, values that did not settle say only how long they grew.
        if trie.size <= FEW_STATES and self.iteration.standard.bound == 1 and not self.iteration.progress.ending:
            tables[0][:] = self._first_guess(trie).table
        elif self.iteration.progress.ending == "drifting":
            np.minimum(tables[0], 10 * (np.abs(coarse.guess(self._watched())).max() or np.inf), out=tables[0])
        return self._solution(trie, *tables)

    def _open(self, solution: TrieSolution) -> None:
        self.iteration = TrieIteration(solution)
        self._set_standard()

    def _set_standard(self) -> None:
        tolerance = self.options.tolerance if self.last else None
        loose = None if tolerance else min(ROUGH, 0.1 * self.options.accuracy) * (0.2 if self.last else 1)
        self.iteration.standard = replace(self.iteration.standard, tolerance=tolerance, loose=loose)

    def _watched(self) -> Array:
        return watched_states(self.iteration.solution.model)

    def _concluded(self, snapshot: Snapshot) -> Snapshot:
        iteration, solution, warnings = self.iteration, self.iteration.solution, self.context.warnings
        ending = iteration.progress.ending
        if ending == "unbounded":
            return replace(snapshot, verdict="unbounded")
        verdict: Literal["converged", "limit"] = "converged"
        if ending == "drifting" and (drifting := iteration.drifting()).any():
            solution.margins[drifting] = 1
            warnings.append("from some states, though not from the starts, the total is unbounded; they are infeasible")
        elif ending != "converged" and self.options.tolerance:
            verdict = "limit"
            warnings.append(f"the error stopped falling at {iteration.convergence.error:.3g}, above solver.tolerance")
        solution = iteration.solution = replace(solution)
        values = solution.values(self._watched()).copy()
        self.history.append((solution.size, values.tolist()))
        errors = extrapolated_errors(solution, self.history) + tuned_gaps(solution, values)
        if not self.options.max_states and not is_within(iteration, values, errors):
            warnings.append(
                f"solver.accuracy is not met with {solution.size:,} states: the error may be "
                f"{errors[np.isfinite(values)].max():.3g}; raise solver.max_states, or ask for less"
            )
        errors += min(iteration.convergence.error, (iteration.standard.loose or 1) * iteration.convergence.scale)
        self.context.choices["rounds"] = len(self.history)
        return replace(snapshot, done=1.0, verdict=verdict, discretisation_error=errors)

    def _checkpoint(self) -> Checkpoint:
        iteration, solution = self.iteration, self.iteration.solution
        facts = {"history": self.history, "last": self.last, "root": solution.trie.root.shape}
        facts |= {"progress": asdict(iteration.progress), "convergence": asdict(iteration.convergence)}
        arrays = {"links": solution.trie.links, "surcharge": iteration.surcharge, "change": iteration.change}
        return Checkpoint(facts, arrays | {name: getattr(solution, name) for name in ("table", "margins", "policy")})

    def _restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays = checkpoint.facts, {name: array.copy() for name, array in checkpoint.arrays.items()}
        self.history, self.last = [(size, values) for size, values in facts["history"]], facts["last"]
        self._open(self._solution(Trie(self.scheme.root, arrays["links"]), arrays["table"], arrays["margins"]))
        iteration = self.iteration
        iteration.solution.policy[:] = arrays["policy"]
        iteration.surcharge, iteration.change = arrays["surcharge"], arrays["change"]
        iteration.progress, iteration.convergence = Progress(**facts["progress"]), Convergence(**facts["convergence"])


def plan(model: Model) -> Plan:
    rounds = Rounds(model, Context())
    return Plan(rounds.cap, rounds.cap * bytes_a_state(rounds.scheme.segment), None, rounds.choices())


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    return Rounds(model, context).snapshots()
