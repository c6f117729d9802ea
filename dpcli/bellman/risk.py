"""Combining the outcomes X of the noise, which are costs, in a kernel.

mean          E X
worst         the greatest X that can happen
cvar          (1 - weight) E X + weight min over t of (t + E max(X - t, 0) / tail)
entropic      log E exp(a X) / a
epstein-zin   -(E (-X)^(1 - g))^(1 / (1 - g)), which is entropic in -log(-X) with a = g - 1
"""

import math

from dpcli.jit import maths
from dpcli.jit.flow import Local, Variable, loop, repeat
from dpcli.jit.lanes import Lane, maximum, minimum, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import I32
from dpcli.model.aggregators import LEAST_UTILITY
from dpcli.spec.problem import Risk

MOST_RANKED = 4096
"""Outcomes under cvar, which keeps them all on the stack."""


class Mean:
    def __init__(self) -> None:
        self._sum = Variable(0)

    def add(self, row: Lane, weight: Lane, x: Lane) -> None:
        self._sum.add(weight * x)

    def result(self, mass: Lane) -> Lane:
        """`mass` is the sum of the weights."""
        return self._sum.get() / mass


class Worst(Mean):
    def __init__(self) -> None:
        self._greatest = Variable(-math.inf)

    def add(self, row: Lane, weight: Lane, x: Lane) -> None:
        self._greatest.set(maximum(x, self._greatest.get()), where=weight > 0)

    def result(self, mass: Lane) -> Lane:
        return self._greatest.get()


class LogSumExp:
    """The sum is kept relative to its greatest exponent, so nothing overflows and small terms keep their precision."""

    def __init__(self) -> None:
        self._top, self._sum = Variable(-1e30), Variable(0)

    def add(self, weight: Lane, exponent: Lane) -> None:
        top, counts = self._top.get(), weight > 0
        leads, ratio = exponent > top, maths.exp(-abs(exponent - top))
        total = select(leads, self._sum.get() * ratio + weight, self._sum.get() + weight * ratio)
        self._sum.set(select(self._sum.get() > 0, total, weight), where=counts)
        self._top.set(exponent, where=counts & (leads | (top == -1e30)))

    def result(self, mass: Lane) -> Lane:
        return self._top.get() + maths.log(self._sum.get() / mass)


class Entropic(Mean):
    def __init__(self, aversion: float) -> None:
        self._aversion, self._terms = parameter(aversion), LogSumExp()

    def add(self, row: Lane, weight: Lane, x: Lane) -> None:
        self._terms.add(weight, self._aversion * x)

    def result(self, mass: Lane) -> Lane:
        return self._terms.result(mass) / self._aversion


class PowerMean(Mean):
    def __init__(self, aversion: float) -> None:
        self._of_logarithms = Mean() if aversion == 1 else Entropic(aversion - 1)

    def add(self, row: Lane, weight: Lane, x: Lane) -> None:
        self._of_logarithms.add(row, weight, -maths.log(maximum(-x, LEAST_UTILITY)))

    def result(self, mass: Lane) -> Lane:
        return -maths.exp(-self._of_logarithms.result(mass))


class TailMean(Mean):
    """The best t is one of the outcomes. Bisection finds it exactly, since each end moves onto an outcome."""

    def __init__(self, risk: Risk, rows: int) -> None:
        super().__init__()
        self._risk, self._rows, self._weights, self._outcomes = risk, parameter(rows, I32), Local(rows), Local(rows)
        self._low, self._high = Variable(math.inf), Variable(-math.inf)

    def add(self, row: Lane, weight: Lane, x: Lane) -> None:
        super().add(row, weight, x)
        self._weights.put(row, weight)
        self._outcomes.put(row, x)
        self._low.set(minimum(x, self._low.get()))
        self._high.set(maximum(x, self._high.get()))

    def result(self, mass: Lane) -> Lane:
        tail, excess = parameter(self._risk.tail) * mass, Variable(0)
        with repeat() as go_on:
            go_on(self._low.get() < self._high.get())
            self._halve(tail)
        with loop(self._rows) as row:
            excess.add(self._weights[row] * maximum(self._outcomes[row] - self._high.get(), 0))
        mean = super().result(mass)
        return mean + parameter(self._risk.weight) * (self._high.get() + excess.get() / tail - mean)

    def _halve(self, tail: Lane) -> None:
        low, high = self._low.get(), self._high.get()
        middle = 0.5 * low + 0.5 * high
        pivot, beyond, above, below = select(middle < high, middle, low), Variable(0), Variable(high), Variable(low)
        with loop(self._rows) as row:
            x = self._outcomes[row]
            beyond.add(select(x > pivot, self._weights[row], number(0)))
            above.set(minimum(x, above.get()), where=x > pivot)
            below.set(maximum(x, below.get()), where=x <= pivot)
        rises = beyond.get() > tail
        self._low.set(above.get(), where=rises)
        self._high.set(below.get(), where=~rises)


def measure_of(risk: Risk | None, rows: int) -> Mean:
    if risk is None or (risk.measure == "entropic" and not risk.aversion):
        return Mean()
    if risk.measure == "cvar":
        return TailMean(risk, rows)
    return (
        Worst() if risk.measure == "worst" else (Entropic if risk.measure == "entropic" else PowerMean)(risk.aversion)
    )
