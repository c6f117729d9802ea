import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from dpcli.local.regulator import LqrSolution
from dpcli.methods import driver
from dpcli.methods.lqr import exact_plan
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem

LQR = {"solver": {"method": "lqr"}}


def example(name, **changes):
    return load_problem(f"problems/{name}.yaml", {key.replace("__", "."): value for key, value in changes.items()})


def scalar(cost, move="x + u", state=None, action=(-100, 100), noise=None, **rest):
    system = {"states": {"x": state or {"range": [-50, 50], "edge": "extend"}}, "next": {"x": move}}
    system |= {"actions": {"u": {"range": list(action)}}} | ({"noise": {"w": noise}} if noise else {})
    cost = cost if isinstance(cost, dict) else {"running": cost}
    return load_problem({"system": system, "cost": cost, "starts": [{"x": 2}], **LQR, **rest})


def start(problem):
    return driver.solve(problem).summary()["starts"][0]


def test_lqg_matches_its_known_answer_and_survives_saving(tmp_path):
    result = driver.solve(example("lqg", **LQR))
    first = result.summary()["starts"][0]
    assert (result.status, result.warnings) == ("converged", [])
    assert first["value"] == pytest.approx(11.71047, abs=1e-5)
    assert first["action"]["u"] == pytest.approx(-2.02705, abs=1e-5)
    loaded = LqrSolution.load(result.solution.model, tmp_path, result.solution.save(tmp_path))
    states = np.random.default_rng(0).uniform(-1, 1, (2, 9))
    best = loaded.controller()(states, 0)
    assert loaded.q_values(states, best) == pytest.approx(result.solution.values(states))
    assert (loaded.q_values(states, best + 0.1) > loaded.values(states)).all()


@pytest.mark.parametrize("seed", range(4))
def test_random_systems_with_cross_terms_match_scipy(seed):
    generator, n, m, discount = np.random.default_rng(seed), 4, 2, [1, 0.9][seed % 2]
    motion, root = generator.normal(size=(n, n + m)) * 0.6, generator.normal(size=(n + m, n + m))
    names = [f"x{i}" for i in range(n)] + [f"u{i}" for i in range(m)]

    def dot(row):
        return " + ".join(f"({a!r}) * {name}" for a, name in zip(row.tolist(), names, strict=True))

    system = {
        "states": {name: {"range": [-99, 99]} for name in names[:n]},
        "actions": {name: {"range": [-99, 99]} for name in names[n:]},
        "next": {name: dot(row) for name, row in zip(names, motion, strict=False)},
    }
    cost = {"running": " + ".join(f"({dot(row)})^2" for row in root)}
    starts = [dict.fromkeys(names[:n], 1)]
    problem = load_problem({"system": system, "cost": cost, "discount": discount, "starts": starts, **LQR})
    h, scaled = root.T @ root, motion * discount**0.5
    value = solve_discrete_are(scaled[:, :n], scaled[:, n:], h[:n, :n], h[n:, n:], s=h[:n, n:]).sum()
    assert start(problem)["value"] == pytest.approx(value, rel=1e-9)
    assert exact_plan(Model(problem))


@pytest.mark.parametrize(
    "problem",
    [
        scalar({"running": "(x - sin(step))^2 + (1 + step) * u^2 + u", "terminal": "3 * x^2 - x"}, horizon=300),
        scalar("(x - 3)^2 + (u + 1)^2", "x + u + 1"),
        scalar("(x - 3)^2 + u^2 + 2", "1.2 * x + u + 1", discount=0.9),
        scalar("(x - step)^2 + u^2", period=4, discount="0.8 + 0.02 * step"),
        scalar("(x - step)^2 + u^2", period=4, criterion="average"),
        scalar("x^2", "2 * x + u"),
    ],
)
def test_the_value_is_what_the_policy_incurs_and_no_action_does_better(problem):
    result = driver.solve(problem)
    assert result.assessment.simulated == pytest.approx(result.assessment.value, rel=1e-4)
    states, best = problem.starts.T, result.assessment.action
    assert result.solution.q_values(states, best) == pytest.approx(result.assessment.value)
    assert all(result.solution.q_values(states, best + change) > result.assessment.value for change in (-0.01, 0.01))


@pytest.mark.parametrize(
    ("noise", "variance"),
    [
        ({"distribution": "normal", "mean": 0, "std": 0.5}, 0.25),
        ({"distribution": "uniform", "low": -1, "high": 1}, 1 / 3),
        ({"values": [-2, 1], "probabilities": ["1/3", "2/3"]}, 2),
    ],
)
def test_the_average_cost_is_the_golden_ratio_times_the_variance(noise, variance):
    problem = scalar("x^2 + u^2", "x + u + w", noise=noise, criterion="average")
    assert start(problem)["value"] == pytest.approx(variance * (1 + 5**0.5) / 2)


@pytest.mark.parametrize(
    "problem",
    [
        scalar("x^2 + u^2 + 1"),
        scalar("x^2 + u^2", "2 * x"),
        scalar("x^2 - u^2", horizon=3),
        scalar("x^2 + u^2", "x + u + w", noise={"distribution": "normal", "mean": 0, "std": 1}),
    ],
)
def test_a_total_with_no_limit_is_unbounded(problem):
    assert driver.solve(problem).status == "unbounded"
    assert not exact_plan(Model(problem))


def test_a_nonlinear_problem_is_answered_near_its_equilibrium():
    result = driver.solve(example("pendulum", starts=[{"theta": 0.05, "omega": 0}], **LQR))
    assert "local" in result.warnings[0]
    assert result.assessment.simulated == pytest.approx(result.assessment.value, rel=2e-3)


@pytest.mark.parametrize(
    ("problem", "cause"), [(example("inventory", **LQR), "stock is integer"), (scalar("abs(x) + u^2"), "derivatives")]
)
def test_what_lqr_cannot_take_is_refused_with_a_way_out(problem, cause):
    with pytest.raises(BadInput, match=f"{cause}.*value-iteration"):
        driver.plan(problem)


def test_the_plan_is_exact_only_while_no_limit_binds():
    normal = {"distribution": "normal", "mean": 0, "std": 1}
    exact = [example("lqg"), scalar("x^2 + u^2", action=(-1.3, 1.3)), example("lqg", system__constraints=["x < 2"])]
    inexact = [
        example("pendulum"),
        example("narrow_target"),
        example("lqg", system__constraints=["v > -1"]),
        scalar("x^2 + u^2", action=(-1.2, 1.2)),
        scalar("x^2 + u^2", state={"range": [1, 3]}),
        scalar("x^2 + u^2", "x + u + w", noise=normal, action=(-2, 2), discount=0.9),
        scalar("x^2 + u^2", "x + u + x * w", noise=normal, discount=0.9),
        scalar("0.001 * x^2 + u^2", "2 * x + u", state={"range": [-3, 3], "edge": "clip"}, discount=0.9),
    ]
    assert [exact_plan(Model(problem)) for problem in exact + inexact] == [True] * len(exact) + [False] * len(inexact)


@pytest.mark.parametrize("ending", [{}, {"discount": 0.99}, {"horizon": 40}, {"period": 2}])
@pytest.mark.parametrize(("shift", "units"), [(1e7, (1, 1, 1, 1)), (0, (1e-6, 1e3, 1e-4, 1e7))])
def test_shifts_and_units_change_no_answer(ending, shift, units):
    def value(shift, x, v, a, b):
        system = {
            "states": {"x": {"range": [shift - 9 * x, shift + 9 * x]}, "v": {"range": [-9 * v, 9 * v]}},
            "actions": {"a": {"range": [-99 * a, 99 * a]}, "b": {"range": [-99 * b, 99 * b]}},
            "next": {"x": f"x + 0.1 * {x} * (v / {v} + b / {b})", "v": f"v + 0.1 * {v} * a / {a}"},
        }
        cost = {"running": f"((x - {shift}) / {x} - 2)^2 + (a / {a})^2 + (b / {b})^2"}
        document = {"system": system, "cost": cost, "starts": [{"x": shift - 2 * x, "v": v}]}
        return start(load_problem(document | LQR | ending))["value"]

    assert value(shift, *units) == pytest.approx(value(0, 1, 1, 1, 1), rel=1e-6)
