"""Which of many local models a state is to follow, by a kernel, since a policy asks at every step.

At an offset d from its centre, a model has the misfit |U d|^2, and holds the state if that is at most 1. Of those that
do, the one with the least score, constant + slope'd + misfit, is followed. Models that come one after another along a
path share a bounding box and a least score. These are taken in the order of that score, so most are never looked at.
The lanes hold models, and a block is one query.
"""

import math
from functools import lru_cache, partial

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Long, Reals
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, across, lane_numbers, maximum, number, select
from dpcli.jit.memory import Block, parameter
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import ACTIVE, I32, I64
from dpcli.model.circles import shortest
from dpcli.trajectory.box_qp import dot
from dpcli.trajectory.passes import Rows


class TubeRows(Arguments):
    """Both are (groups, rows, lanes). A model's rows are its centre, constant, slope and U; a box's, its centre,
    half its sides and its least score. Each box bounds one group of models."""

    models: Reals = Reals()
    boxes: Reals = Reals()
    box_groups: Long = Long()


class TubeQueries(Arguments):
    points: Reals = Reals()
    """One row a query."""
    found: Reals = Reals()


def _search(circles: tuple[float, ...], block: Block) -> None:
    n, width = len(circles), ACTIVE.get().target.width
    query = block.start / width
    point, lanes = TubeQueries.points.run(query * n, n), lane_numbers(I32)
    least, chosen = Variable(math.inf), Variable(-1)

    def offsets(centre: Rows) -> list[Lane]:
        away = [x - centre[k] for k, x in enumerate(point)]
        turns = [parameter(circle) for circle in circles]
        return [x - c * maths.rint(x * (1 / c)) if on else x for x, c, on in zip(away, turns, circles, strict=True)]

    with loop(TubeRows.box_groups) as outer:
        box, beyond = Rows(TubeRows.boxes) + outer * (2 * n + 1), number(-1)
        beyond = select(box[2 * n] < -across("fmax", -least.get()), beyond, 1)
        for k, x in enumerate(offsets(box)):
            beyond = maximum(beyond, abs(x) - box[n + k])
        with branch(beyond <= 0), loop(width) as inner, branch((beyond <= 0) & (lanes == inner)):
            group = outer * width + inner.to(I64)
            model = Rows(TubeRows.models) + group * (2 * n + 1 + n * n)
            away = offsets(model)
            images = [dot((model + (2 * n + 1 + i * n + i)).read(n - i), away[i:]) for i in range(n)]
            misfit = dot(images, images)
            score = dot((model + (n + 1)).read(n), away, model[n] + misfit)
            better = (misfit <= 1) & (score < least.get())
            least.set(score, where=better)
            chosen.set(number(group * width) + number(lanes), where=better)
    best = least.get() == -across("fmax", -least.get())
    TubeQueries.found.put(query, -across("fmax", select(best, -chosen.get(), -math.inf)))


@lru_cache(maxsize=4)
def _compiled(circles: tuple[float, ...]) -> Kernel:
    return Kernel(partial(_search, circles), (TubeRows, TubeQueries))


def greatest_falls(slopes: Array, inverses: Array) -> Array:
    """By how much the score within each tube can lie below its constant, given the inverse of its U."""
    pull = np.linalg.norm((slopes[:, None] @ inverses)[:, 0], axis=1)
    return np.where(pull < 2, pull**2 / 4, pull - 1)


class Tubes:
    """`rows` has, for each model, its centre, constant, slope and upper triangular U. `circles` is the length of each
    coordinate's circle, or 0."""

    def __init__(self, rows: Array, circles: Array) -> None:
        self.rows, self.circles, n = rows, circles, len(circles)
        self._kernel = _compiled(tuple(circles.tolist())).copy()
        width = self._kernel.target.width
        inverses = np.linalg.inv(rows[:, 2 * n + 1 :].reshape(-1, n, n))
        scores = rows[:, n] - greatest_falls(rows[:, n + 1 : 2 * n + 1], inverses)
        groups = np.arange(-(-len(rows) // width**2) * width**2).clip(max=len(rows) - 1).reshape(-1, width)
        groups = groups[np.argsort(scores[groups].min(axis=1), kind="stable")]
        self._order, reach, centres = np.append(groups, -1), np.linalg.norm(inverses, axis=2)[groups], rows[groups, :n]
        centres = centres[:, :1] + shortest(centres - centres[:, :1], circles)
        low, high = (centres - reach).min(axis=1), (centres + reach).max(axis=1)
        boxes = np.column_stack([(low + high) / 2, (high - low) * 0.500001, scores[groups].min(axis=1)])
        models, boxes = (x.reshape(-1, width, x.shape[1]).swapaxes(1, 2).copy() for x in (rows[groups.ravel()], boxes))
        self._kernel.bind(TubeRows(models=models, boxes=boxes, box_groups=len(boxes)))
        self._points: Array = np.zeros((0, n))

    def __call__(self, points: Array, threads: int | None = None) -> Array:
        """For each row of `points`, the model to follow, or -1."""
        if points.shape != self._points.shape:
            self._points, self._found = np.empty(points.shape), np.empty(len(points))
            self._kernel.bind(TubeQueries(points=self._points, found=self._found))
        self._points[:] = points
        run_shared(self._kernel, len(points) * self._kernel.target.width, threads)
        return self._order[self._found.astype(np.intp)]
