"""A kernel runs only on exactly the arguments that it declares."""

import numpy as np
import pytest

from dpcli.expr.graph import variable
from dpcli.jit.arguments import Arguments, Int, Real, Reals
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import number


class Scaling(Arguments):
    table: Reals = Reals()
    factor: Real = Real(default=2.0)
    shift: Int = Int(default=0)
    extra: Reals = Reals(default=None)


class Other(Arguments):
    count: Int = Int()


def scale(block):
    result = Variable(Scaling.table.load(block) * Scaling.factor + number(Scaling.shift))
    with branch(Scaling.extra.is_given):
        result.add(Scaling.extra.load(block))
    Scaling.table.store(block, result.get())


def test_defaults_and_optional_arrays():
    kernel, x = Kernel(scale, [Scaling]), np.ones(5)
    kernel.bind(Scaling(table=x, extra=np.arange(5.0), shift=1)).run(0, 5)
    kernel.bind(Scaling(table=x)).run(0, 5)
    assert x.tolist() == [6, 8, 10, 12, 14]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Scaling(table=np.ones(1), facter=3), "no argument .*facter"),
        (lambda: Scaling(), "needs the argument table"),
        (lambda: Scaling(table=None), "needs the argument table"),
        (lambda: Kernel(scale, [Other]), "does not take: .*Scaling"),
        (lambda: Kernel(scale, [Scaling]).bind(Other(count=1)), "does not take Other"),
        (lambda: Kernel(scale, [Scaling]).run(0, 1), "unbound .*Scaling"),
        (lambda: Kernel(scale, [Scaling]).bind(Scaling(table=np.ones(1, np.float32))), "table must be .* of float64"),
        (lambda: Kernel(scale, [Scaling]).bind(Scaling(table=np.ones(4)[::2])), "contiguous"),
        (lambda: Kernel(scale, [Scaling]).bind(Scaling(table=np.ones(1), shift=0.5)), "integer"),
    ],
)
def test_a_mistake_is_an_error(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()


def test_a_copy_has_arguments_of_its_own():
    x, y = np.ones((2, 3))
    kernel = Kernel(scale, [Scaling]).bind(Scaling(table=x))
    kernel.copy().bind(Scaling(table=y, factor=5)).run(0, 3)
    kernel.run(0, 3)
    assert (x[0], y[0]) == (2, 5)


def test_numbers_past_the_limit_are_compiled_in(monkeypatch):
    monkeypatch.setattr("dpcli.jit.memory.MOST_PARAMETERS", 3)
    graph, x = sum((variable("x") * (k + 0.5) for k in range(10)), 0), np.array([2.0])
    kernel = Kernel(lambda b: Scaling.table.store(b, on_lanes([graph], {"x": Scaling.table.load(b)})[0]), [Scaling])
    kernel.bind(Scaling(table=x)).run(0, 1)
    assert x[0] == 100
