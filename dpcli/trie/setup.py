"""Before the adaptive grid's first sweep: whether it can take the problem, its backup, and its first cells."""

import math
from dataclasses import replace

import numpy as np

from dpcli.bellman.segment import Segment
from dpcli.expr.graph import ONE, evaluate
from dpcli.expr.interval import bounds
from dpcli.grid.budget import size_text
from dpcli.grid.devices import SURELY_FITS, Cpu
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.scheme import Settings
from dpcli.grid.settings import settings_for
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model
from dpcli.spec.problem import Points
from dpcli.trie.kernels import TrieScheme
from dpcli.trie.trie import Trie

MOST_DIMENSIONS = 8
MOST_CORNERS = 1 << 27
"""States times the corners of a cell, which keeps every offset within 32 bits."""
USUAL_STATES, USUAL_OUTCOMES = 100_000, 400_000
"""The default cap, and under noise that on states times outcomes."""
LONGEST_SEGMENT = 64
MOST_SEARCHED_CELLS = 512


def refuse_unsuitable(model: Model) -> None:
    problem, dimensions = model.problem, model.problem.dimensions
    reasons = [
        (problem.horizon is not None, "horizon", "keeps one table for all steps, so it takes no horizon"),
        (problem.period is not None, "period", "keeps one table for all steps, so it takes no period"),
        (problem.criterion == "average", "criterion", "does not take criterion: average"),
        (not dimensions, "system.states", "splits continuous states, and this problem has none"),
        (problem.options.precision == "single", "solver.precision", "works in double precision only"),
    ]
    for holds, key, reason in reasons:
        if holds:
            raise problem.refuse(key, f"adaptive-grid {reason}; use method: value-iteration")
    if dimensions > MOST_DIMENSIONS:
        message = (
            f"adaptive-grid stores every corner of a cell, so it takes at most {MOST_DIMENSIONS} continuous states"
        )
        raise problem.refuse("system.states", f"{message}; use method: random-states")


def trie_settings(model: Model) -> Settings:
    """Under noise a segment is one step, whose expectation quadrature gets right, unless the file asks for `cell`."""
    settings = settings_for(model, Recipe("adaptive-grid"))
    length = settings.length if model.noises or model.problem.beyond_the_mean else "cell"
    longest = LONGEST_SEGMENT if length == "cell" else 1
    return replace(settings, interpolation="simplex", textbook=True, strides=False, length=length, longest=longest)


def segment_for(model: Model, settings: Settings) -> Segment:
    expectation = settings.expectation_of(model, model.motion)
    may_idle = model.discount is ONE and not model.noises and model.preserves.affinity
    return Segment(model, model.backed_up, expectation, settings.length, may_idle=may_idle)


def uniform_grid(model: Model, cells: list[int]) -> Grid:
    """With this many cells along each continuous axis."""
    counts = iter(cells)
    return Grid(
        tuple(
            Axis(state, Points(next(counts) + (not state.wraps)) if state.kind == "continuous" else None)
            for state in model.problem.states
        )
    )


def bytes_a_state(segment: Segment) -> int:
    """At the peak: the chain twice over, and the places of all corners while cells are split."""
    states, dimensions = segment.model.problem.states, segment.model.problem.dimensions
    return 400 + 40 * segment.expectation.rows * (dimensions + 1) + (24 * len(states) + 40 << dimensions)


def root_and_cap(segment: Segment) -> tuple[Grid, int]:
    """The root grid, which leaves most of the states to be placed by splitting, and the most states."""
    model = segment.model
    problem, dimensions = model.problem, model.problem.dimensions
    least = uniform_grid(model, [2] * dimensions).size
    usual = min(USUAL_STATES, MOST_CORNERS >> dimensions + 3, max(USUAL_OUTCOMES // segment.reads, 5000))
    cap = problem.options.max_states or max(usual, 8 * least)
    if cap < least:
        raise problem.refuse("solver.max_states", f"the coarsest cells have {least:,} states; allow at least that many")
    needed, key = cap * bytes_a_state(segment), "solver.max_states" if problem.options.max_states else "system.states"
    free = math.inf if needed < SURELY_FITS else Cpu().free_bytes()
    if needed > free or cap << dimensions > MOST_CORNERS:
        fits = int(min(free / bytes_a_state(segment), MOST_CORNERS >> dimensions))
        message = f"{cap:,} states need {size_text(needed)} of memory; solver.max_states can be at most {fits:,} here"
        raise problem.refuse(key, message)
    cells = {1: 32, 2: 16, 3: 8, 4: 8, 5: 4, 6: 4}.get(dimensions, 2)
    while cells > 2 and uniform_grid(model, [cells] * dimensions).size > cap / 8:
        cells //= 2
    return uniform_grid(model, [cells] * dimensions), cap


def first_trie(scheme: TrieScheme, cap: int) -> Trie:
    """A stop that no node holds may never be found, so the cells that may hide one are halved until a node does."""
    model, trie = scheme.model, Trie(scheme.root)
    names = model.problem.state_names
    for when in (stop.when for stop in model.problem.stops if stop.when.names <= set(names)):
        while not evaluate([when], dict(zip(names, trie.states, strict=True)))[0].any():
            boxes = np.array([trie.states_at(trie.low), trie.states_at(trie.low + trie.extent)]).T.tolist()
            cells = np.flatnonzero([bounds([when], dict(zip(names, box, strict=True)))[0] != (0, 0) for box in boxes])
            used = [[axis.state.name in when.names] for axis in scheme.root.continuous]
            widths = trie.widths[:, cells] * used
            if not 0 < len(cells) <= MOST_SEARCHED_CELLS or widths.max() < 1e-4:
                break
            finer = trie.split(cells, widths.argmax(axis=0))
            if finer.size > cap / 2:
                break
            trie = finer
    return trie
