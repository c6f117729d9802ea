"""Nelder and Mead's simplex search, one in each lane. It follows the valleys and creases across several actions that a
search along one action at a time cannot.

It starts small, around the best plan so far, so that it is over in a few tries where that plan is already the minimum.
Its vertices may leave the bounds; they are judged at the nearest plan inside. It ends when the vertices' costs agree.
"""

from dpcli.bellman.ranking import QValue, improves, violation
from dpcli.jit.flow import Variable, branch
from dpcli.jit.lanes import Lane, number, select
from dpcli.jit.trace import ACTIVE, BOOL, F32, I32

FIRST_SIZE, LEAST_SIZE = 2e-3, 1e-8
"""As shares of each action's span."""
REFLECT, EXPAND, CONTRACT = 1.0, -2.0, -0.5
"""A try lies this many times as far beyond the centre of the other vertices as the worst lies before it."""

Vertex = list[Lane]
"""Its cost, its margin, and then its coordinates."""


def _better(first: Vertex, second: Vertex) -> Lane:
    return improves(*(QValue(vertex[0], vertex[1], number(1)) for vertex in (first, second)))


class Simplex:
    def __init__(self, widths: list[Lane]) -> None:
        self._widths = widths
        self._vertices = [[Variable(0) for _ in range(2 + len(widths))] for _ in range(len(widths) + 1)]
        self._move, self._tried = Variable(REFLECT), [Variable(0) for _ in widths]
        self.going = Variable(True, BOOL)

    def _get(self, position: int) -> Vertex:
        return [entry.get() for entry in self._vertices[position]]

    def _put(self, position: int, vertex: Vertex, where: Lane | bool = True) -> None:
        for entry, value in zip(self._vertices[position], vertex, strict=True):
            entry.set(value, where=where)

    def propose(self, count: Lane, plan: list[Lane], best: QValue) -> list[Lane]:
        """The first tries step away from `plan` along each axis. Vertices are kept sorted, best first."""
        size = len(self._widths)
        with branch(count == 0):
            for position in range(size + 1):
                self._put(position, [number(float("inf")), number(float("inf")), *plan])
            self._put(0, [best.value, best.margin, *plan])
        corners = [self._get(position)[2:] for position in range(size + 1)]
        for k, (tried, width) in enumerate(zip(self._tried, self._widths, strict=True)):
            centre = sum((corner[k] for corner in corners[1:size]), corners[0][k]) * (1 / size)
            first = corners[0][k] + select(count == k, FIRST_SIZE * width, 0)
            tried.set(select(count < size, first, centre + self._move.get() * (centre - corners[size][k])))
        return [tried.get() for tried in self._tried]

    def observe(self, count: Lane, ahead: QValue) -> None:
        """A reflection that beats the best is kept and then tried twice as far. One that does not beat the second
        worst is followed by a contraction, which is kept whatever it costs: that takes the place of shrinking."""
        size, move = len(self._widths), self._move.get()
        new, building = [ahead.value, ahead.margin, *(tried.get() for tried in self._tried)], count < number(size, I32)
        reflected = (move == REFLECT) & ~building
        leads, passes = _better(new, self._get(0)), _better(new, self._get(size - 1))
        self._put(size, new, where=building | (move == CONTRACT) | _better(new, self._get(size)))
        following = select(reflected & ~passes, CONTRACT, select(reflected & leads, EXPAND, REFLECT))
        self._move.set(following)
        sorts = following != EXPAND
        for position in reversed(range(size)):
            upper, lower = self._get(position), self._get(position + 1)
            swaps = sorts & ~_better(upper, lower)
            self._put(position, lower, where=swaps)
            self._put(position + 1, upper, where=swaps)
        best, worst = self._get(0), self._get(size)
        agree = 1e-5 if ACTIVE.get().target.real == F32 else 1e-7
        differ = (abs(worst[0] - best[0]) > agree * abs(best[0])) | (violation(worst[1]) != violation(best[1]))
        wide = number(False, BOOL)
        for a, b, width in zip(best[2:], worst[2:], self._widths, strict=True):
            wide = wide | (abs(a - b) > LEAST_SIZE * width)
        self.going.set(self.going.get() & (building | (differ & wide)))
