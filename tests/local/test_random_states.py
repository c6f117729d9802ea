import numpy as np
import pytest
from solving import by_random_states, reloaded

import dpcli
from dpcli.iterate.method import Context
from dpcli.local.growth import Growth
from dpcli.local.neighbours import Neighbours
from dpcli.methods import driver
from dpcli.simulate.plant import SETTLED
from dpcli.simulate.rollout import roll_out
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem

CALM = {"system.noise": {}, "parameters.w": 0}
CERTAIN_GROWTH = {"system.states": {"k": {"range": [0.02, 0.5]}}, "parameters.z": 1, "starts": [{"k": 0.05}]}


def test_a_linear_quadratic_problem_keeps_one_state():
    result, exact = (
        driver.solve(by_random_states("lqg", CALM)),
        driver.solve(by_random_states("lqg", CALM, method="lqr")),
    )
    assert (result.status, result.solution.size) == ("converged", 1)
    assert result.assessment.value == pytest.approx(exact.assessment.value)


def test_the_pendulum_swings_up_at_its_optimum_and_settles_from_anywhere(tmp_path):
    result = driver.solve(by_random_states("pendulum"))
    assert (result.status, result.warnings) == ("converged", [])
    assert result.solution.size <= 1000
    assert [*result.assessment.value, *result.assessment.simulated] == pytest.approx([5.6337] * 2, rel=2e-3)
    solution, states = (
        reloaded(result.solution, tmp_path),
        np.random.default_rng(0).uniform(-1, 1, (2, 50)) * [[3], [9]],
    )
    runs, values = roll_out(solution.model, solution.controller(), states), solution.values(states)
    assert (runs.ended == SETTLED).all()
    assert np.median(np.abs(runs.cost - values)) < 0.05
    assert np.median(np.abs(solution.q_values(states, solution.controller()(states, 0)) - values)) < 0.01


@pytest.mark.parametrize("keep", ["surprise", "coverage"])
def test_the_growth_model_matches_its_closed_form(keep):
    solution, saved = (
        driver.solve(by_random_states("growth", CERTAIN_GROWTH, keep=keep, max_states=60)).solution,
        0.36 * 0.96,
    )
    k = np.linspace(0.04, 0.45, 20)
    known = (np.log(1 - saved) + saved / (1 - saved) * np.log(saved)) / 0.04 + 0.36 / (1 - saved) * np.log(k)
    assert -solution.values(k[None]) == pytest.approx(known, abs=0.02)
    assert 1 < solution.size <= 60


def on_a_line(cost, starts, move="x + 0.2 * u", **rest):
    system = {"states": {"x": {"range": [-3, 3]}}, "actions": {"u": {"range": [-2, 2]}}, "next": {"x": move}}
    document = {"system": system, "cost": {"running": cost}, "starts": [{"x": x} for x in starts]}
    return driver.solve(load_problem(document | {"solver": {"method": "random-states", "max_states": 100}} | rest))


def test_each_start_makes_for_the_rest_that_suits_it():
    found = on_a_line("(x^2 - 1)^2 + u^2", [1.5, -1.5]).assessment
    assert [found.value[0], *found.simulated] == pytest.approx([found.value[1]] * 3, rel=2e-3)


def test_a_start_at_a_costly_rest_leaves_it():
    cost = "1 - exp(-8 * x^2) / 2 - exp(-200 * (x - 1.5)^2) + 0.1 * u^2"
    found = on_a_line(cost, [0], "x + 0.5 * u", discount=0.95).assessment
    u = np.linspace(1, 2, 1001)  # the first of two steps
    least = (0.5 + 0.1 * u**2 + 0.95 * (1 - np.exp(-2 * u**2) / 2 + 0.1 * (3 - u) ** 2)).min()
    assert [*found.value, *found.simulated] == pytest.approx([least] * 2, rel=5e-3)


def test_a_rest_with_no_model_is_named():
    assert "as cheap to rest at x=1," in on_a_line("min((x + 1)^2, abs(x - 1)) + u^2", [1.5]).warnings[0]


@pytest.mark.parametrize("size", [1, 5, 700])
def test_neighbours_match_a_plain_search(size):
    generator, units, wraps = np.random.default_rng(size), np.array([2.0, 9.0, 0.5]), np.array([True, False, False])
    states, points = generator.normal(size=(size, 3)) * units, generator.normal(size=(99, 3)) * 2 * units
    away = (points[:, None] - states) / units
    gaps = np.linalg.norm(away - np.rint(away) * wraps, axis=2)
    distances, rows = Neighbours(states, units, wraps)(points, 3)
    assert np.array_equal(rows, gaps.argsort(axis=1)[:, :3])
    assert distances == pytest.approx(np.sort(gaps, axis=1)[:, :3])


def test_a_constraint_is_kept():
    result = driver.solve(by_random_states("lqg", CALM | {"system.constraints": ["v >= -0.3"]}, max_states=100))
    free = driver.solve(by_random_states("lqg", CALM, method="lqr")).assessment.value
    assert result.status == "converged"
    assert result.assessment.episodes.least[1] >= -0.3 - 1e-8
    assert result.assessment.simulated == pytest.approx(result.assessment.value, rel=0.01)
    assert result.assessment.value > 1.1 * free


def test_a_start_with_no_way_to_the_rest_is_not_called_solved():
    changes = CALM | {"system.states.x.edge": "forbid", "starts": [{"x": 3.9, "v": 3}]}
    result = driver.solve(by_random_states("lqg", changes, max_states=20))
    assert result.status == "violated"
    assert "no path was found" in result.warnings[0]


def test_threads_change_no_bit():
    problem = by_random_states("pendulum", {"system.dt": 0.03}, max_sweeps=2)
    one, three = (driver.solve(problem, Context(threads=threads)) for threads in (1, 3))
    assert one.status == "limit"
    for name, array in vars(one.solution.table.models).items():
        assert np.array_equal(array, getattr(three.solution.table.models, name))


def test_a_resumed_solve_has_the_bits_of_an_unbroken_one(tmp_path, monkeypatch):
    def run(folder, **more):
        changes = {"system.dt": 0.03, "solver.max_sweeps": 5}
        return dpcli.solve("pendulum", changes, method="random-states", output=tmp_path / folder, report=False, **more)

    def pressing(growth, *arguments):
        if growth.sweeps == 3:
            raise KeyboardInterrupt
        return grow(growth, *arguments)

    whole, grow = run("whole"), Growth.grow
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Growth, "grow", pressing)
        run("cut")
    resumed = run("cut", resume=True)
    assert np.array_equal(resumed.history["residual"], whole.history["residual"])
    for name, array in vars(whole.solution.table.models).items():
        assert np.array_equal(array, getattr(resumed.solution.table.models, name))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("pendulum", {"cost.running": "abs(theta) + tau^2"}, "no derivatives.*value-iteration"),
        ("pendulum", {"cost.running": "1 + tau^2"}, "no state to rest.*value-iteration"),
        ("reactor", {}, "horizon.*value-iteration"),
        ("car_on_hill", {}, "u is listed.*value-iteration"),
        ("car_on_hill", {"system.actions.u": {"range": [-4, 4]}}, "stop.*adaptive-grid"),
        ("growth", {}, "continuous states.*value-iteration"),
        ("lqg", {"discount": 1}, "needs a discount.*value-iteration"),
    ],
)
def test_what_it_cannot_take_is_refused_with_a_way_out(name, changes, message):
    with pytest.raises(BadInput, match=message):
        driver.plan(by_random_states(name, changes))


@pytest.mark.slow
def test_the_two_link_arm_swings_up_and_balances():
    found = driver.solve(by_random_states("two_link")).assessment
    assert found.episodes.ended[0] == SETTLED
    assert found.simulated[0] < 1.02 * 10.158
