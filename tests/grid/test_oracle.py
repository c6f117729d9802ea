"""Every grid method gives the values that plain NumPy gives for the same finite problem."""

import numpy as np
import oracle
import pytest
from oracle import RandomProblem
from solving import solve, values

slow = pytest.mark.slow


def agrees(problem, *, interpolation="multilinear", segment=1, tolerance=1e-7, **solver):
    expected = problem.values(interpolation=interpolation, segment=segment)
    file = problem.file(interpolation=interpolation, segment=segment, **solver)
    result = solve(file, tolerance=None if file.get("horizon") else tolerance)
    for step, layer in enumerate(expected):
        np.testing.assert_allclose(values(result, problem.nodes, step), layer, rtol=0, atol=tolerance)
    return result


@pytest.mark.parametrize("interpolation", ["multilinear", "simplex"])
def test_the_oracle_reads_a_plane_exactly(interpolation):
    axes = [oracle.Axis(np.array([0, 0.2, 1])), oracle.Axis(np.linspace(0, 1, 4)), oracle.Axis(np.array([0.0, 1]))]
    points, slope = np.random.default_rng(0).random((3, 50)), np.array([1, -2, 5])
    matrix = oracle.weights(axes, points, interpolation)
    assert matrix.min() >= 0
    np.testing.assert_allclose(matrix @ (slope @ oracle.all_nodes(axes)), slope @ points, atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "value-iteration", "policy-iteration", "random-actions"])
@pytest.mark.parametrize(
    ("schedule", "noisy"),
    [
        ("auto", False),
        ("auto", True),
        *(pytest.param(s, False, marks=slow) for s in ("synchronous", "in-place", "adaptive")),
    ],
)
def test_methods(method, schedule, noisy):
    agrees(RandomProblem(1, (13, 11), noisy=noisy), method=method, schedule=schedule)


@pytest.mark.parametrize("schedule", ["synchronous", "in-place", "adaptive"])
def test_schedules(schedule):
    agrees(RandomProblem(2, (23, 19), discount=0.97), method="value-iteration", schedule=schedule)


@pytest.mark.parametrize("shape", [(17,), (5, 4, 6), (3, 4, 3, 5), (3, 3, 2, 4, 3), (2, 3, 3, 2, 3, 4)], ids=len)
@pytest.mark.parametrize("interpolation", ["multilinear", "simplex", pytest.param("nearest", marks=slow)])
def test_dimensions(shape, interpolation):
    agrees(RandomProblem(len(shape), shape), interpolation=interpolation)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("interpolation", ["nearest", "multilinear", "simplex"])
def test_uneven_axes(interpolation, noisy):
    problem = RandomProblem(4, (6, 7, 5), ("clip", "extend"), ("log", "power", "irregular"), noisy=noisy)
    agrees(problem, interpolation=interpolation)


@pytest.mark.parametrize("segment", [2, 5, "cell"])
@pytest.mark.parametrize("method", ["value-iteration", "policy-iteration"])
def test_segments(segment, method):
    agrees(RandomProblem(5, (9, 8), ("clip", "wrap")), segment=segment, method=method)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("time", [{"horizon": 5, "discount": 1}, {"horizon": 1}, {"period": 3}], ids=str)
def test_time(time, noisy):
    agrees(RandomProblem(6, noisy=noisy, **time))


@pytest.mark.parametrize("method", ["policy-iteration", "random-actions"])
@pytest.mark.parametrize("time", [{"horizon": 4}, {"period": 2}], ids=str)
def test_time_under_other_methods(time, method):
    agrees(RandomProblem(7, **time), method=method)


@pytest.mark.parametrize("method", ["value-iteration", "policy-iteration"])
def test_single_precision(method):
    agrees(RandomProblem(8, (9, 7, 5)), precision="single", tolerance=1e-3, method=method)


@pytest.mark.parametrize("tolerance", [1, 0.01])
@pytest.mark.parametrize("method", ["auto", "value-iteration", "random-actions"])
def test_the_tolerance_and_the_reported_error_are_bounds(method, tolerance):
    problem = RandomProblem(9, (15, 14), discount=0.995)
    result = agrees(problem, tolerance=tolerance, method=method)
    assert abs(values(result, problem.nodes) - problem.values()[0]).max() <= result.last.error + 1e-9
    assert result.last.error <= tolerance


@pytest.mark.parametrize("period", [None, 3])
@pytest.mark.parametrize("method", ["value-iteration", "policy-iteration"])
def test_average_cost(method, period):
    problem = RandomProblem(10, noisy=True, discount=1, period=period)
    file = problem.file(interpolation="multilinear", method=method, tolerance=1e-6) | {"criterion": "average"}
    del file["discount"]
    expected = oracle.gains([problem.stage(k) for k in range(period or 1)])
    np.testing.assert_allclose(values(solve(file), problem.nodes), expected, atol=1e-5)


@slow
@pytest.mark.parametrize("seed", range(100, 160))
def test_random_mixtures_of_everything(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    shape = pick((40,), (2,), (21, 17), (2, 33), (8, 7, 9), (5, 4, 5, 4))
    time, noisy = pick({}, {}, {"horizon": 3}, {"period": 2}), pick(False, True)
    edges = tuple(pick("clip", "wrap", "extend") for _ in shape)
    spacings = tuple(pick("even", "even", "log", "power", "irregular") for _ in shape)
    agrees(
        RandomProblem(seed, shape, edges, spacings, noisy, pick(0, 0.5, 0.9, 0.99), **time),
        interpolation=pick("nearest", "multilinear", "simplex"),
        segment=1 if noisy or time else pick(1, 3),
        tolerance=pick(0.1, 1e-6),
        method=pick("auto", "value-iteration", "policy-iteration", "random-actions"),
        schedule=pick("auto", *(() if noisy or "horizon" in time else ("synchronous", "in-place", "adaptive"))),
        levels=pick("auto", 1, 2),
    )
