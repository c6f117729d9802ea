"""The long-run distribution of each state, drawn as inline SVG."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.grid.grid import Axis
from dpcli.mass.chain import PolicyChain
from dpcli.mass.distribution import distribution_from
from dpcli.report.document import Markup, number, section, tag
from dpcli.runs.run import Run
from dpcli.spec.errors import BadInput

QUICK_NODES, QUICK_ENTRIES = 1000, 1_000_000
"""A solve draws no larger chain; `dp report` draws any."""
MOST_STATES, BARS, WIDTH, HEIGHT = 6, 60, 300, 110
SHOWN = 0.999


def long_run_section(run: Run, patient: bool) -> Markup | None:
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
    figures = [
        _figure(axis, mass.sum(axis=tuple(j for j in range(mass.ndim) if j != k)))
        for k, axis in enumerate(chain.grid.axes[:MOST_STATES])
    ]
    note = "Where the policy keeps each state, computed without sampling. A bar's height is its share of the time."
    return section("In the long run", *figures, note=note)


def _figure(axis: Axis, mass: Array) -> Markup:
    order = np.argsort(axis.nodes)
    nodes, below = axis.nodes[order], mass[order].cumsum()
    first, last = np.searchsorted(below, np.array([1 - SHOWN, SHOWN]) * below[-1])
    low, high = nodes[first], nodes[last]
    if axis.points and high > low:
        bounds = np.append(nodes[0], np.append((nodes[1:] + nodes[:-1]) / 2, nodes[-1]))
        heights = np.diff(np.interp(np.linspace(low, high, BARS + 1), bounds, np.append(0, below)))
    else:
        heights = np.add.reduceat(
            mass[order][first : last + 1], np.arange(0, last + 1 - first, -(-(last + 1 - first) // BARS))
        )
    width = WIDTH / len(heights)
    bars = [
        tag("rect", x=f"{k * width:.1f}", y=f"{HEIGHT - tall:.1f}", width=f"{0.9 * width:.1f}", height=f"{tall:.1f}")
        for k, tall in enumerate(HEIGHT * heights / heights.max())
    ]
    extent, mean = " to ".join(number(end, digits=3) for end in (low, high)), float(mass @ axis.nodes)
    caption = f"{axis.state.name}: {extent}, mean {number(mean, digits=4)}"
    drawing = tag("svg", *bars, width=str(WIDTH), height=str(HEIGHT), fill="#4c78a8", role="img")
    return tag("figure", drawing, tag("figcaption", caption), style="display: inline-block; margin: 0 2em 1em 0")
