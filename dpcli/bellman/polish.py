"""A local optimizer along each continuous action in turn. A round tries a step either way, then the vertex of the
parabola through the three costs, or the point where the margin reaches zero or is least."""

from collections.abc import Sequence
from typing import Protocol

from dpcli.bellman.arguments import Effort
from dpcli.bellman.ranking import QValue
from dpcli.jit.flow import Variable, branch
from dpcli.jit.lanes import Lane, clamp, maximum, minimum, number, select
from dpcli.model.transition import slack


def first_reach() -> Lane:
    return select(Effort.reach > 0, Effort.reach, 0.5 / number(maximum(Effort.scan - 1, 1)))


class Bounded(Protocol):
    """Its bounds, and the part between them that is scanned."""

    low: Lane
    high: Lane
    least: Lane
    most: Lane


class Polisher:
    def __init__(self, choices: Sequence[Bounded], smooth: list[int], reach: Lane) -> None:
        self.choices, self.smooth = choices, smooth
        self.steps = {k: Variable(reach * (choices[k].most - choices[k].least)) for k in smooth}
        self.places, self.values, self.margins = ([Variable(0) for _ in range(3)] for _ in range(3))

    def propose(self, count: Lane, trial: list[Variable], plan: list[Variable], best: QValue) -> None:
        visit = count / 3
        phase, turn = count - visit * 3, visit - visit / len(self.smooth) * len(self.smooth)

        def current(lanes: dict[int, Lane]) -> Lane:
            picked = lanes[self.smooth[0]]
            for position, k in enumerate(self.smooth[1:], 1):
                picked = select(turn == position, lanes[k], picked)
            return picked

        low, high = (current({k: getattr(self.choices[k], end) for k in self.smooth}) for end in ("low", "high"))
        step, now = (current({k: source[k].get() for k in self.smooth}) for source in (self.steps, plan))
        place, next_step = Variable(0), Variable(step)
        with branch(phase == 0):
            for slot, value in zip(
                (self.places, self.values, self.margins), (now, best.value, best.margin), strict=True
            ):
                slot[0].set(value)
            # Close beside a bound the cost may bend on the scale of the gap, as a root or a logarithm does.
            gap = minimum(now - low, high - now)
            near = select((gap > 0) & (gap < step), maximum(0.5 * gap, 1e-3 * step), step)
            # At a bound both probes go inward, so that there are still three distinct points.
            self.places[1].set(clamp(select(now > low, now - near, now + 0.5 * step), low, high))
            self.places[2].set(clamp(select(now < high, now + near, now - 0.5 * step), low, high))
            place.set(self.places[1].get())
        with branch(phase == 1):
            place.set(self.places[2].get())
        with branch(phase == 2):
            centre = self.places[0].get()
            place.set(clamp(self._leap(now, step), maximum(low, centre - 3 * step), minimum(high, centre + 3 * step)))
            next_step.set(step * select(now == centre, 0.3, 0.6))
        for k, action in enumerate(trial):
            mine = turn == self.smooth.index(k) if k in self.smooth else False
            action.set(select(mine, place.get(), plan[k].get()))
            if k in self.smooth:
                self.steps[k].set(next_step.get(), where=mine)

    def observe(self, count: Lane, ahead: QValue) -> None:
        phase = count - count / 3 * 3
        for slot in (1, 2):
            self.values[slot].set(ahead.value, where=phase == slot - 1)
            self.margins[slot].set(ahead.margin, where=phase == slot - 1)

    def _leap(self, best: Lane, step: Lane) -> Lane:
        (x, a, b), (q, qa, qb), (m, ma, mb) = ([v.get() for v in s] for s in (self.places, self.values, self.margins))
        slope_a, slope_b = (qa - q) / (a - x), (qb - q) / (b - x)
        curvature = (slope_b - slope_a) / (b - a)
        downhill = select(qa < qb, a + (a - x), b + (b - x))
        vertex = select(curvature > 0, 0.5 * (x + a - slope_a / curvature), downhill)
        # Beside a constraint, stop where the margin, taken as a straight line from the best point, reaches zero.
        own = select(best == x, m, select(best == a, ma, mb))
        bad, bad_margin = select(ma > mb, a, b), maximum(ma, mb)
        bad, bad_margin = select(m > slack(), x, bad), select(m > slack(), m, bad_margin)
        edge = best + (bad - best) * select(bad_margin < 1, own / (own - bad_margin), 0.5)
        blocked = (bad_margin > slack()) & (((vertex - edge) * (bad - best) > 0) | (bad_margin >= 1))
        # With nothing feasible yet, aim at the bottom of the V through the three margins.
        trough = x + select(ma > mb, b - x, a - x) * (0.5 * abs(ma - mb) / (maximum(ma, mb) - m))
        leap = select(own > slack(), trough, select(blocked, edge, vertex))
        return select(leap == leap, leap, x + 0.25 * step)
