"""Joining the beginning of one path to the end of another, which is how a path leaves its local optimum."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.circles import shortest
from dpcli.records import record
from dpcli.trajectory.ddp import Path, Tail
from dpcli.trajectory.seeds import Landing, pin, retimed, wander

POOL, GENERATION = 8, 50
DISTINCT = 0.004
"""Paths whose costs differ by less than this share are taken for the same optimum."""


@record
class Splice:
    """From `start` along the points `before`, then along the points `after`, which end at rest."""

    start: Array
    before: Array
    after: Array


def bridged(landing: Landing, splices: Sequence[Splice]) -> list[Path]:
    """Seeds in which a short optimization has closed the gap, so that feedback can follow them to the end."""
    optimizer, n, reach = landing.optimizer, len(landing.circles), max(2, landing.steps // 2)
    bridges, ends = [], []
    for splice in splices:
        after = landing.lengthened(Path(splice.start, splice.after), max(1, 2 * reach - len(splice.after))).points
        leaves = max(0, len(splice.before) - reach)
        points = np.vstack([splice.before[leaves:], after[: reach + 1]])
        target = Tail(after[reach, :n], 0, np.zeros(n), pin(optimizer, 10))
        bridges.append(Path(splice.before[leaves, :n] if leaves else splice.start, points, tail=target))
        ends.append((splice.before[:leaves], after[reach:]))
    return [
        landing.seed(splice.start, np.vstack([head, bridge.points[:-1], rest]))
        for splice, bridge, (head, rest) in zip(splices, optimizer.improve(bridges, 12, 1e-3), ends, strict=True)
    ]


def variation(landing: Landing, paths: Sequence[Path], generator: np.random.Generator) -> Splice:
    """A random relative of `paths`, which share a start and are sorted best first."""
    n, spans = len(landing.circles), landing.optimizer.spans
    first, second = (paths[int(len(paths) * generator.random() ** 2)] for _ in range(2))
    start, points, kind = first.start, first.points, generator.choice(["wait", "stretch", "kick", "loop", "cross"])
    if kind == "wait":
        wait = int(generator.integers(1, 3 * landing.steps))
        return Splice(start, np.tile(np.append(start, points[-1, n:]), (wait, 1)), points)
    if kind == "stretch":
        return Splice(start, points[:0], retimed(first, int(first.steps * generator.uniform(0.85, 1.3)) + 1).points)
    places = generator.integers(max(1, first.steps - landing.steps), size=8)
    if kind == "kick":
        end = min(first.steps, places[0] + int(landing.steps * generator.uniform(0.5, 2)) + 2)
        width, pushed = end - places[0], points[:end].copy()
        bump = np.sin(np.linspace(0, np.pi, width))[:, None] * wander(generator, width, (len(spans),), 2)
        pushed[places[0] :] += bump * spans * generator.uniform(0.05, 0.3)
        return Splice(start, pushed, points[end:])
    # Of several places to leave, take the one nearest to the other path, but not where the two are the same.
    other = first if kind == "loop" else second
    away = shortest(points[places, None, :n] - other.points[: max(1, other.steps - landing.steps), :n], landing.circles)
    gaps = np.linalg.norm(away / spans[:n], axis=2)
    same = np.abs(np.arange(gaps.shape[1]) - gaps.argmin(axis=1)[:, None]) < landing.steps // 3
    gaps[same & (gaps.min(axis=1, keepdims=True) < 0.02)] = np.inf
    place, joins = np.unravel_index(gaps.argmin(), gaps.shape)
    return Splice(start, points[: places[place]], other.points[joins:])


def evolved(landing: Landing, pools: Sequence[Sequence[Path]], splices: Sequence[Sequence[Splice]]) -> list[list[Path]]:
    """One generation for each pool of paths from one start: its best few distinct paths, old or from its splices."""
    optimizer = landing.optimizer
    new = iter(optimizer.improve(bridged(landing, list(chain(*splices))), GENERATION, 1e-4))
    groups = [[*pool, *distinct(list(islice(new, len(own))))] for pool, own in zip(pools, splices, strict=True)]
    paths = iter(landing.complete(optimizer.improve(list(chain(*groups)), GENERATION, 1e-5), GENERATION, 1e-3, 1))
    return [[landing.trimmed(path, 1e-4) for path in distinct(list(islice(paths, len(group))))] for group in groups]


def is_same_optimum(path: Path, other: Path) -> bool:
    return abs(path.merit - other.merit) <= DISTINCT * abs(other.merit)


def distinct(paths: Sequence[Path], most: int = POOL) -> list[Path]:
    """The best few local optima among `paths`, best first."""
    kept: list[Path] = []
    for path in sorted(paths, key=lambda path: (path.cost, path.merit)):
        if len(kept) < most and path.merit < np.inf and not any(is_same_optimum(path, other) for other in kept):
            kept.append(path)
    return kept
