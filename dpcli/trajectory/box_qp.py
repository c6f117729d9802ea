"""Minimising a small quadratic within bounds, on lanes, by the primal-dual active-set method."""

from collections.abc import Sequence
from functools import reduce

from dpcli.jit.flow import Variable, repeat
from dpcli.jit.lanes import Lane, Value, clamp, fma, number, select
from dpcli.jit.trace import BOOL, I32
from dpcli.records import record

Vector = Sequence[Lane]


def dot(left: Vector, right: Vector, start: Value = 0) -> Lane:
    return reduce(lambda total, pair: fma(pair[0], pair[1], total), zip(left, right, strict=True), number(start))


@record
class Face:
    """A face of the box, with the L D L' factors of the curvature along it. `side` is -1 or 1 at a bound, else 0."""

    curvature: Sequence[Vector]
    side: Vector
    lower: Sequence[Vector]
    inverse_pivots: Vector

    @staticmethod
    def of(curvature: Sequence[Vector], side: Vector) -> "Face":
        lower: list[list[Lane]] = []
        inverses: list[Lane] = []
        for i, row in enumerate(curvature):
            scaled: list[Lane] = []
            for j in range(i):
                scaled.append(select((side[i] == 0) & (side[j] == 0), row[j], 0) - dot(scaled, lower[j]))
            lower.append([entry * inverse for entry, inverse in zip(scaled, inverses, strict=True)])
            inverses.append(1 / (select(side[i] == 0, row[i], 1) - dot(scaled, lower[i])))
        return Face(curvature, side, lower, inverses)

    @property
    def convex(self) -> Lane:
        return reduce(lambda so_far, inverse: so_far & (inverse > 0), self.inverse_pivots, number(True, BOOL))

    def minimum(self, slope: Vector, low: Vector, high: Vector) -> list[Lane]:
        """The least point with each bound coordinate at its `low` or `high`."""
        held = [select(s < 0, a, select(s > 0, b, 0)) for s, a, b in zip(self.side, low, high, strict=True)]
        x: list[Lane] = []
        for i, row in enumerate(self.curvature):
            x.append(select(self.side[i] == 0, -dot(row, held, slope[i]), held[i]) - dot(self.lower[i], x))
        for i in reversed(range(len(x))):
            x[i] = x[i] * self.inverse_pivots[i] - dot([row[i] for row in self.lower[i + 1 :]], x[i + 1 :])
        return x


def solve_box(curvature: Sequence[Vector], slope: Vector, low: Vector, high: Vector) -> tuple[list[Lane], Face]:
    """The x in [low, high] with the least slope'x + x'curvature x / 2, and the face that it lies on."""
    pinned = [a >= b for a, b in zip(low, high, strict=True)]
    sides = [Variable(select(fixed, -1, 0)) for fixed in pinned]
    passes = Variable(0, I32, varying=False)
    with repeat() as go_on:
        face, changed = Face.of(curvature, [side.get() for side in sides]), number(False, BOOL)
        x = face.minimum(slope, low, high)
        for i, side in enumerate(face.side):
            crossed = select(x[i] < low[i], -1, select(x[i] > high[i], 1, 0))
            released = (side * dot(curvature[i], x, slope[i]) > 0) & ~pinned[i]
            new = select(side == 0, crossed, select(released, 0, side))
            # Changing every side at once is quick but can cycle; changing only the first cannot (Murty's rule).
            sides[i].set(new, where=~changed | (passes.get() < 2))
            changed = changed | (new != side)
        passes.add(1)
        go_on(changed & (passes.get() < 4 * len(sides) + 4))
    return [clamp(*entry) for entry in zip(x, low, high, strict=True)], face
