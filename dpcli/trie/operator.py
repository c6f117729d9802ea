"""The Bellman operator on one kd-trie.

With the policy fixed the backup is affine, with a sparse matrix P as its slope. So after an improvement has taken v to
T(v), an evaluation takes any w to T(v) + P (w - v), and needs no dynamics.
"""

from functools import cached_property
from typing import Any

import numpy as np

from dpcli.audit.solution import NodeTables
from dpcli.bellman.arguments import Ahead, Batch, Effort, Legs, Sweep
from dpcli.expr.operations import Array
from dpcli.grid.scheme import Settings
from dpcli.grid.settings import traits_of
from dpcli.iterate.operator import Change, Move
from dpcli.iterate.scattered import ScatteredOperator
from dpcli.jit.kernel import Kernel
from dpcli.jit.threads import run_shared
from dpcli.model.circles import periods, shortest
from dpcli.trie.cells import Cells
from dpcli.trie.ghosts import TrieGhosts
from dpcli.trie.kernels import Chain, back_up_states, follow_chain

EVALUATION_COST = 0.1


class TrieOperator(ScatteredOperator):
    def __init__(self, cells: Cells, settings: Settings) -> None:
        self.cells, self.trie, scheme = cells, cells.trie, cells.scheme
        own = {
            "outcomes": scheme.segment.reads,
            "evaluation_cost": EVALUATION_COST if scheme.model.preserves.affinity else 1,
        }
        traits = traits_of(scheme.model, settings, self.trie.size, cells.diameter, **own)
        legs = Legs(longest=cells.calibration.longest)
        super().__init__(traits, self.trie.states, cells.kernel(back_up_states), legs, cells.threads)
        self.surcharge = np.zeros(self.size)
        self.improved = np.zeros((2, self.size))
        """v and T(v)."""
        self._follower: Kernel | None = None
        self._ghosts: TrieGhosts | None = None
        self._resets_ghosts = False

    def nearest(self, states: Array) -> Array:
        corners = self.trie.corners[self.cells.holding(states)]
        gaps = shortest(self.states[:, corners] - states[..., None], periods(self.model.problem)[:, None, None])
        return corners[np.arange(len(corners)), np.abs(gaps).sum(axis=0).argmin(axis=1)]

    def layer_tables(self, layer: int) -> NodeTables:
        own = slice(layer, layer + 1)
        return NodeTables(self.values[own], self.policy, self.margins[own] if self.margins_active else None)

    def improve(self, move: Move, effort: Effort, sweep: Sweep) -> Change:
        self._follower, self._resets_ghosts = None, sweep.margins_move
        change = super().improve(move, effort, sweep)
        before, after = self.values[move.read], self.values[move.write]
        self.improved[:] = before, before + (after - before) / (1 - sweep.damping)
        return change

    def evaluate(self, move: Move, sweep: Sweep) -> Change:
        if not self.model.preserves.affinity:
            return super().evaluate(move, sweep)
        self._follower, self._resets_ghosts = self._follower or self._chain_of_policy(move), False
        self._follower.bind(Ahead(values=self.values[move.read]), self.written(move), sweep)
        run_shared(self._follower, self.size, self.threads)
        return self.finish_backup(move, sweep, self._follower.take_totals())

    def _chain_of_policy(self, move: Move) -> Kernel:
        (before, after), margins = self.improved, self.margins[move.read] if self.margins_active else None
        nodes, weights = (
            x.reshape(-1, self.size) for x in self.cells.chain(Ahead(values=before, margins=margins), self.policy[0])
        )
        if margins is not None:
            weights *= margins <= self.slack
        chain = Chain(
            terms=len(nodes), nodes=nodes, weights=weights, offset=after - (weights * before[nodes]).sum(axis=0)
        )
        return self.cells.kernel(follow_chain).bind(chain, Batch(count=self.size))

    def fill_ghosts(self, layer: int) -> None:
        values, margins = self.values[layer], self.margins[layer]
        if self._ghosts is None or self._resets_ghosts:
            feasible = margins <= self.slack
            if self._ghosts is None or not np.array_equal(feasible, self._ghosts.feasible):
                self._ghosts = TrieGhosts(self.cells, feasible)
        ghosts = self._ghosts
        if not ghosts.feasible.any():
            return
        if self._resets_ghosts:
            self.surcharge[ghosts.nodes] = ghosts.surcharges(values, margins)
        if not self._follower:  # nothing else holds back the values of nodes deep in the infeasible set
            inside = values[ghosts.feasible]
            np.minimum(values, inside.max() + np.ptp(inside), out=values)
        ghosts.fill(values, self.surcharge)

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"surcharge": self.surcharge, "improved": self.improved, "links": self.links}

    @cached_property
    def links(self) -> Array:
        return self.trie.links.copy()
