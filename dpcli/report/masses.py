"""The long-run distribution of each state."""

from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.grid import Axis
from dpcli.mass.chain import PolicyChain
from dpcli.mass.distribution import distribution_from
from dpcli.report.document import packed
from dpcli.runs.run import Run
from dpcli.spec.errors import BadInput

QUICK_NODES, QUICK_ENTRIES = 1000, 1_000_000
"""A solve draws no larger chain; `dp report` draws any."""
MOST_STATES, BARS = 6, 60
SHOWN = 0.999


def long_run_bars(run: Run, patient: bool) -> list[dict[str, Any]] | None:
    problem = run.problem
    if not problem.is_random or problem.horizon or problem.stops or not (patient or run.solution.size <= QUICK_NODES):
        return None
    try:
        chain = PolicyChain(run.solution, run.lock)
        nodes = chain.grid.size * (problem.period or 1)
        if not patient and (nodes > QUICK_NODES or nodes * chain.entries_a_node > QUICK_ENTRIES):
            return None
        found = distribution_from(chain, problem.starts.T, None, None)
    except BadInput:  # too large, or from an infeasible start
        return None
    mass = found.rows.mean(axis=0).reshape(chain.grid.shape)
    return [
        _bars(axis, mass.sum(axis=tuple(j for j in range(mass.ndim) if j != k)))
        for k, axis in enumerate(chain.grid.axes[:MOST_STATES])
    ]


def _bars(axis: Axis, mass: Array) -> dict[str, Any]:
    order = np.argsort(axis.nodes)
    nodes, below = axis.nodes[order], mass[order].cumsum()
    first, last = np.searchsorted(below, np.array([1 - SHOWN, SHOWN]) * below[-1])
    if axis.points and last > first:
        bounds = np.append(nodes[0], np.append((nodes[1:] + nodes[:-1]) / 2, nodes[-1]))
        edges = np.linspace(bounds[first], bounds[last + 1], BARS + 1)
        places, shares = (edges[1:] + edges[:-1]) / 2, np.diff(np.interp(edges, bounds, np.append(0, below)))
    else:
        firsts = np.arange(first, last + 1, -(-(last + 1 - first) // BARS))
        places, shares = nodes[firsts], np.add.reduceat(mass[order][: last + 1], firsts)
    mean = float(mass @ axis.nodes)
    is_rounding = abs(mean) < 1e-9 * np.abs(places).max()
    return {"places": places.tolist(), "shares": packed(shares), "mean": 0 if is_rounding else mean}
