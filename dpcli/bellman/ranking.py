"""A Q value with its margin, and which of two is the better."""

from dpcli.jit.flow import Variable
from dpcli.jit.lanes import Lane, maximum, select
from dpcli.jit.trace import ACTIVE, F64
from dpcli.model.transition import slack
from dpcli.records import record

TIE = 1e-14
"""In double precision, costs that differ by a smaller share are equal."""


@record
class QValue:
    value: Lane
    margin: Lane
    length: Lane


def violation(margin: Lane) -> Lane:
    return maximum(margin - slack(), 0)


def improves(new: QValue, old: QValue) -> Lane:
    """Feasibility first, then cost. What came first wins a tie, so that tied actions cannot cycle."""
    cheaper = new.value + (TIE * abs(new.value) if ACTIVE.get().target.real == F64 else 0) < old.value
    if new.margin.literal is not None:
        return cheaper
    return select(
        violation(new.margin) == violation(old.margin), cheaper, violation(new.margin) < violation(old.margin)
    )


class Best:
    """The best Q so far."""

    def __init__(self) -> None:
        self._parts = Variable(float("inf")), Variable(float("inf")), Variable(1)

    def get(self) -> QValue:
        return QValue(*(part.get() for part in self._parts))

    def offer(self, new: QValue, allowed: Lane | bool = True) -> Lane:
        wins = improves(new, self.get()) & allowed
        for part, value in zip(self._parts, (new.value, new.margin, new.length), strict=True):
            part.set(value, where=wins)
        return wins
