import numpy as np
import pytest

from dpcli.expr.graph import apply, evaluate, variable
from dpcli.expr.operations import OPERATIONS, Data
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Each, Int, Ints, Reals
from dpcli.jit.flow import Variable, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.lanes import floor, select
from dpcli.jit.memory import total
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import F32, F64, I32, NUMPY_TYPES, Target

X, Y = variable("x"), variable("y")
BINARY = "add sub mul div mod pow lt le eq ne and or min max atan2 hypot".split()  # noqa: SIM905
UNARY = sorted(set(OPERATIONS) - {*BINARY, "where", "wrap", "index", "table"})
GRID = Data("t", np.arange(12.0).reshape(4, 3) ** 2, (np.array([-3.0, 0, 1, 5]), np.array([-1.0, 0, 2])))
EXPRESSIONS = {
    **{name: apply(name, X) for name in UNARY},
    **{name: apply(name, X, Y) for name in BINARY},
    **{f"x^{power}": X**power for power in (0, 2, 3, -2, 0.5, -1.5, 0.36, 100)},
    "where": apply("where", apply("lt", X, Y), apply("log", Y - X), X),
    "wrap": apply("wrap", X, -1, 2.5),
    "index": apply("index", apply("round", X), Y, data=Data("a", GRID.values)),
    "table": apply("table", X, Y, data=GRID),
}


class Arrays(Arguments):
    x: Reals = Reals()
    y: Reals = Reals()
    out: Each = Each(Reals())


class Gather(Arguments):
    table: Reals = Reals()
    index: Ints = Ints()
    out: Reals = Reals()
    rounds: Int = Int()


def every_expression(block):
    values = {"x": Arrays.x.load(block), "y": Arrays.y.load(block)}
    for k, lane in enumerate(on_lanes(list(EXPRESSIONS.values()), values)):
        Arrays.out(k).store(block, lane)


@pytest.mark.parametrize("real", [F32, F64])
@pytest.mark.parametrize("one_lane", [False, True])
def test_every_operation_agrees_with_numpy(real, one_lane):
    rng, dtype = np.random.default_rng(0), NUMPY_TYPES[real]
    special = [0, 1, -1, 2, 3, 0.5, -2, np.nan]
    x, y = (
        np.concatenate([grid.ravel(), rng.uniform(-1, 1, 999), rng.normal(0, 8, 999), 10 ** rng.uniform(-6, 0, 99)])
        for grid in np.meshgrid(special, special)
    )
    x, y = x.astype(dtype), y.astype(dtype)
    outputs = {f"out {name}": np.empty_like(x) for name in EXPRESSIONS}
    kernel = Kernel(every_expression, [Arrays], Target(real, 1) if one_lane else cpu_target(real))
    kernel.bind(Arrays(x=x, y=y, out=list(outputs.values())))
    kernel.run(0, len(x))
    eps, tiny = np.finfo(dtype).eps, np.finfo(dtype).tiny
    for name, expected in zip(EXPRESSIONS, evaluate(list(EXPRESSIONS.values()), {"x": x, "y": y}), strict=True):
        units = 600 if name in ("pow", "x^100") else 8
        absolute = {"sin": 1, "cos": 4, "wrap": 32, "table": 200, "where": 4}.get(name, 0) * eps
        with np.errstate(over="ignore"):
            expected = expected.astype(dtype)
        np.testing.assert_allclose(outputs[f"out {name}"], expected, units * eps, absolute + tiny, err_msg=name)


@pytest.mark.parametrize("real", [F32, F64])
@pytest.mark.parametrize("name", ["exp", "log", "atan", "tanh", "sinh", "sin"])
def test_extreme_arguments(real, name):
    dtype = NUMPY_TYPES[real]
    x = np.array([np.inf, -np.inf, 1e4, -1e4, 80, -80, np.finfo(dtype).tiny / 8, 1e-20], dtype)
    kernel = Kernel(lambda b: Arrays.y.store(b, getattr(maths, name)(Arrays.x.load(b))), [Arrays], cpu_target(real))
    kernel.bind(Arrays(x=x, y=(y := np.empty_like(x)), out=[]))
    kernel.run(0, len(x))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(y, OPERATIONS[name](x), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("real", [F32, F64])
@pytest.mark.parametrize("length", [1, 2, 4])
def test_runs_loops_and_totals_on_threads(real, length):
    def body(block):
        index, result = Gather.index.load(block), Variable(0)
        with loop(Gather.rounds):
            for weight, lane in enumerate(Gather.table.run(index, length), 1):
                result.add(weight * lane)
        Gather.out.store(block, result.get())
        total("sum", "sum", select(block.active, floor(result.get()), 0))
        total("max", "max", select(block.active, result.get(), -np.inf))

    rng = np.random.default_rng(1)
    table, index = rng.integers(0, 99, 50).astype(NUMPY_TYPES[real]), rng.integers(0, 46, 10_001, np.int32)
    out = np.full(len(index) + 1, -1, table.dtype)
    kernel = Kernel(body, [Gather], cpu_target(real, 2))
    kernel.bind(Gather(table=table, index=index, out=out, rounds=3))
    run_shared(kernel, len(index), threads=3)
    expected = 3 * sum((k + 1) * table[index + k] for k in range(length))
    assert out.tolist() == [*expected, -1]
    assert kernel.take_totals() == {"sum": expected.sum(dtype=float), "max": expected.max()}


def test_random_numbers_are_uniform_and_streams_independent():
    def body(block):
        key = maths.scramble(block.index.to(I32))
        Arrays.x.store(block, maths.uniform(key, 0))
        Arrays.y.store(block, maths.uniform(key, 1))

    kernel, (a, b) = Kernel(body, [Arrays]), np.empty((2, 40_000))
    kernel.bind(Arrays(x=a, y=b, out=[]))
    kernel.run(0, len(a))
    counts = np.histogram2d(a, b, 10, [[0, 1], [0, 1]])[0]
    assert ((counts - 400) ** 2 / 400).sum() < 150


def test_blas_keeps_to_one_thread_during_a_solve(monkeypatch):
    from solving import solve
    from threadpoolctl import threadpool_info

    from dpcli.iterate.backward import Backward

    def pools():
        return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]

    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    before, during, sweep = pools(), set(), Backward.sweep
    monkeypatch.setattr(Backward, "sweep", lambda self: (during.update(pools()), sweep(self)))
    solve("car_rental", {"horizon": 2})
    assert during <= {1} and pools() == before
