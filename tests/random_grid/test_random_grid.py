import numpy as np
import pytest
from solving import by_random_states, reloaded

import dpcli
from dpcli.iterate.method import Context
from dpcli.methods import driver
from dpcli.random_grid.lattice import Lattice


def test_a_narrow_density_visits_about_as_many_states_however_many_there_are():
    few, many = (Lattice(np.diag([0, 6e-4]), count, 0).neighbours for count in (1500, 24_000))
    assert many < 2 * few < 150


def test_the_random_grid_is_honest_where_one_noise_moves_two_states():
    changes = {"system.next.x": "x + 0.1 * v + 0.5 * w", "discount": 0.7}
    found = driver.solve(by_random_states("lqg", changes)).summary()["starts"][0]
    exact = driver.solve(by_random_states("lqg", changes, method="lqr")).assessment.value[0]
    assert abs(found["value"] - exact) <= found["error_estimate"] <= 0.01 * exact


def test_the_random_grid_matches_the_riccati_answer_where_noise_has_a_density(tmp_path):
    changes = {
        "system.noise.s": {"distribution": "normal", "mean": 0.02, "std": 0.2},
        "system.next.x": "x + 0.1 * v + s",
        "discount": 0.6,
    }
    problem = by_random_states("lqg", changes, max_states=500)
    result, exact = (
        driver.solve(problem, Context(threads=1)),
        driver.solve(by_random_states("lqg", changes, method="lqr")),
    )
    solution, states = reloaded(result.solution, tmp_path), np.random.default_rng(0).uniform(-1, 1, (2, 9))
    assert result.status == "converged"
    assert solution.values(states) == pytest.approx(exact.solution.values(states), rel=0.02)
    actions = solution.controller()(states, 0)
    assert solution.q_values(states, actions) == pytest.approx(solution.values(states))
    assert np.array_equal(driver.solve(problem, Context(threads=3)).solution.tables, solution.tables)


def test_the_random_grid_prices_the_put():
    first = driver.solve(by_random_states("american_put")).summary()["starts"][0]
    assert first["value"] == pytest.approx(4.478, rel=2e-3)
    assert abs(first["value"] - 4.478) < first["error_estimate"]


@pytest.mark.slow
def test_the_random_grid_solves_lqg_though_noise_moves_only_one_state():
    assert driver.solve(by_random_states("lqg")).assessment.value == pytest.approx(11.71047, rel=0.01)


@pytest.mark.parametrize("name", ["lqg", "american_put"])
def test_the_random_grid_resumes_to_the_same_bits(name, tmp_path):
    def run(folder, sweeps=None, **more):
        changes = {
            "solver.method": "random-states",
            "solver.max_states": 200,
            "solver.max_sweeps": sweeps,
            "grid": None,
        }
        changes |= {"discount": 0.6} if name == "lqg" else {}
        return dpcli.solve(name, changes, output=tmp_path / folder, report=False, **more)

    whole = run("whole")
    assert "checkpoint.npz" in run("cut", whole.summary["sweeps"] * 3 // 4).summary["files"]
    resumed = run("cut", resume=True)
    assert np.array_equal(resumed.solution.tables, whole.solution.tables)
    assert np.array_equal(resumed.history["residual"], whole.history["residual"])
