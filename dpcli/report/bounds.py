"""A bound against time, with the policy's cost where it was measured, drawn as inline SVG."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.report.document import Markup, even_picks, number, section, tag
from dpcli.runs.run import Run

WIDTH, HEIGHT, LEFT, BELOW, RIM = 720, 280, 90, 40, 12
MOST_POINTS = 600
BOUND, POLICY, GREY = "#2563eb", "#e8590c", "#445063"


def bound_section(run: Run) -> Markup | None:
    progress = getattr(run.solution, "progress", None)
    if progress is None or not len(run.problem.starts) or not np.isfinite(progress[-1, 0]):
        return None
    seconds, sign = run.history["seconds"], run.problem.sign
    bounds, costs, errors = (progress[-len(seconds) :] * [sign, sign, 2]).T
    seconds, measured = seconds[-len(bounds) :], np.flatnonzero(np.isfinite(costs))
    later = np.concatenate([bounds[len(bounds) // 10 :], *((costs + side * errors)[measured[-6:]] for side in (-1, 1))])
    room = np.ptp(later) / 10 or abs(later[0]) / 100 or 1  # the first sweeps are far off, and would flatten the rest
    low, high = later.min() - room, later.max() + room

    def across(time: Array) -> Array:
        return LEFT + time / seconds[-1] * (WIDTH - LEFT - RIM)

    def up(value: Array) -> Array:
        return RIM + (high - np.clip(value, low, high)) / (high - low) * (HEIGHT - BELOW - RIM)

    picks = even_picks(len(bounds), MOST_POINTS)
    marks = [
        _line(np.full(2, LEFT + np.array([0, WIDTH - LEFT - RIM])), up(np.full(2, y)), "#edf0f4")
        for y in np.linspace(low, high, 5)
    ]
    marks += [_label(LEFT - 8, up(y) + 4, number(y), "end") for y in np.linspace(low, high, 5)]
    marks += [_label(across(t), HEIGHT - BELOW + 20, f"{t:.2g} s", "end") for t in np.linspace(0, seconds[-1], 5)[1:]]
    marks.append(_line(across(seconds[picks]), up(bounds[picks]), BOUND))
    for k in measured[(costs[measured] > low) & (costs[measured] < high)]:
        marks.append(_line(across(seconds[[k, k]]), up(costs[k] + errors[k] * np.array([-1, 1])), POLICY))
        marks.append(tag("circle", cx=f"{across(seconds[k]):.1f}", cy=f"{up(costs[k]):.1f}", r="3.5", fill=POLICY))
    note = (
        f"At the first start. The line is the bound ({run.summary['choices']['bound']}), which no policy can beat. "
        f"Each dot is the policy's mean {run.problem.objective} then, with two standard errors to each side."
    )
    drawing = tag("svg", *marks, viewBox=f"0 0 {WIDTH} {HEIGHT}", style=f"max-width: {WIDTH}px", role="img")
    return section("Bound against time", drawing, note=note)


def _line(x: Array, y: Array, colour: str) -> Markup:
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return tag("polyline", points=points, style=f"fill: none; stroke: {colour}; stroke-width: 2")


def _label(x: float | Array, y: float | Array, text: str, anchor: str) -> Markup:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", style=f"font-size: 12px; fill: {GREY}; text-anchor: {anchor}")
