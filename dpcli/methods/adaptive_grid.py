"""Variable resolution (Munos and Moore, 2002): solve on a kd-trie, split the cells that matter, and repeat.

The value is linear on the simplices of each cell's Kuhn triangulation, and a segment runs until its end no longer
depends on its start. Each round solves this finite problem by modified policy iteration, from the last round's values,
and a rule of `trie.splitting` then picks the cells to halve. The rounds end when the error at the starts is within
`solver.accuracy` of the value, or when `solver.max_states` leaves no room for another.
"""

from collections.abc import Generator

from dpcli.iterate.method import Context, Plan, Snapshot
from dpcli.iterate.refinement import Refinement
from dpcli.model.step import Model
from dpcli.trie.representation import Tries


def plan(model: Model) -> Plan:
    return Tries(model, Context()).plan()


def solve(model: Model, context: Context) -> Generator[Snapshot, None, None]:
    return Refinement(lambda each: Tries(each, context), model, context).snapshots()
