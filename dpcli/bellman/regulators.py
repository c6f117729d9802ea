"""Near an equilibrium, the quadratic value of its local regulator takes the place of the table."""

from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Doubles, Int
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.lanes import Lane, clamp, minimum, number
from dpcli.jit.memory import parameter
from dpcli.model.step import Model


class Regulators(Arguments):
    """A row holds the equilibrium's value, the four numbers of its region of attraction, its state, the inverse radius
    of its ball along each axis, and the Hessian."""

    count: Int = Int(default=0)
    rows: Doubles = Doubles(default=None)


def with_regulator(model: Model, point: list[Lane], read: Lane) -> Lane:
    """Inside each equilibrium's ball, `read` is blended into the quadratic. In the wider region of attraction it is
    capped by the bound on what the regulator costs from there."""
    value, size = Variable(read), len(point)
    with loop(Regulators.count) as position:
        row = Regulators.rows.shifted(position * (5 + size * (2 + size)))
        (own, spare, level, bend, reach), centre = (row[k] for k in range(5)), row.shifted(5)
        scales, hessian, away = centre.shifted(size), centre.shifted(2 * size), list[Lane]()
        depth = distance = number(0)
        for k, (state, x) in enumerate(zip(model.problem.states, point, strict=True)):
            half = (state.high - state.low) / 2
            away.append(maths.wrap(x - centre[k], parameter(-half), parameter(half)) if state.wraps else x - centre[k])
            depth += (away[k] * scales[k]) * (away[k] * scales[k])
            distance += away[k] * away[k] * parameter(0.25 / half**2)
        with branch((depth < 1) | (distance < reach * reach)):
            quadratic, share = number(0), clamp(1.5 - 1.5 * depth, 0, 1)
            for i, x in enumerate(away):
                quadratic += x * sum(
                    (hessian[i * size + j] * away[j] for j in range(i)), 0.5 * hessian[i * size + i] * x
                )
            bound = own + spare * quadratic + bend * distance * distance * distance
            value.set(minimum(bound, value.get()), where=(quadratic <= level) & (distance < reach * reach))
            blend = share * share * (3 - 2 * share)
            value.set(value.get() + blend * (own + quadratic - value.get()), where=depth < 1)
    return value.get()
