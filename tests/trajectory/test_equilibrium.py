import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from dpcli.model.numpy_step import take_step
from dpcli.model.step import Model
from dpcli.spec.load import load_problem
from dpcli.trajectory.equilibrium import find_equilibrium

NEAR_THE_TOP = np.array([[0.2], [-0.3]])


def example(name, changes=None):
    return Model(load_problem(f"problems/{name}.yaml", changes))


def test_the_pendulum_rests_upright_with_the_riccati_model():
    rest = find_equilibrium(example("pendulum_table", {"grid": {}, "discount": 1, "solver": {}}), NEAR_THE_TOP)
    a, b = np.array([[1, 0.02], [0.02 * 3 * 4.905, 1]]), np.array([[0], [0.06]])
    assert np.append(rest.state, [*rest.action, rest.value]) == pytest.approx(0, abs=1e-9)
    assert rest.local.hessian == pytest.approx(2 * solve_discrete_are(a, b, np.diag([0.002, 0]), [[0.02]]))
    turned = NEAR_THE_TOP + np.array([[2 * np.pi], [0]])
    assert rest.local.values(turned) == pytest.approx(rest.local.values(NEAR_THE_TOP))
    assert rest.local.actions(np.array([[2.0], [0]])) == -5


def test_a_discounted_rest_matches_the_closed_form_of_the_growth_model():
    changes = {"system.states": {"k": {"range": [0.02, 0.5]}}, "parameters.z": 1, "starts": [{"k": 0.1}]}
    rest, saved = find_equilibrium(example("growth", changes), np.array([[0.4]])), 0.36 * 0.96
    k, weight = saved ** (1 / 0.64), 0.36 / (1 - saved)
    assert (rest.state[0], rest.action[0]) == pytest.approx((k, (1 - saved) * k**0.36))
    assert rest.value == pytest.approx(-np.log(rest.action[0]) / 0.04)
    assert (rest.local.gradient[0], rest.local.hessian[0, 0]) == pytest.approx((-weight / k, weight / k**2))


@pytest.mark.parametrize(
    "changes",
    [
        {"system.actions.tau": {"values": [-3, 0, 3]}},
        {"system.actions.tau": {"range": [0, 3]}},
        {"cost.running": "abs(theta) + tau^2"},
        {"cost.running": "theta^2 + abs(tau)"},
    ],
)
def test_without_a_quadratic_model_the_state_is_still_found(changes):
    rest = find_equilibrium(example("pendulum", changes), NEAR_THE_TOP)
    assert rest.local is None
    assert np.append(rest.state, rest.action) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("pendulum", {"cost.running": "(theta - 0.3)^2 + tau^2"}),
        ("pendulum", {"system.constraints": ["abs(theta) >= 0.1"]}),
        ("pendulum", {"horizon": 10}),
        ("car_on_hill", {}),
        ("lqg", {}),
    ],
)
def test_problems_with_no_rest(name, changes):
    assert find_equilibrium(example(name, changes), NEAR_THE_TOP) is None


@pytest.mark.parametrize("name", ["two_link", "three_link", "four_link"])
def test_an_arm_gains_exactly_the_work_of_its_motors(name):
    model = example(name, {"system.dt": 1e-3})
    links, generator = len(model.problem.actions), np.random.default_rng(1)
    states, torques = generator.uniform(-2, 2, (2 * links, 20)), generator.uniform(-10, 10, (links, 20))

    def energy(x):
        angles, rates = x[:links].cumsum(axis=0), x[links:].cumsum(axis=0)
        parts = np.cos(angles), rates * np.cos(angles), rates * np.sin(angles)
        height, sideways, down = (part.cumsum(axis=0) - part / 2 for part in parts)
        return (9.81 * height + (sideways**2 + down**2 + 1.01 / 12 * rates**2) / 2).sum(axis=0)

    following = take_step(model, states, torques).next
    work = (torques * (following - states)[:links]).sum(axis=0)
    assert energy(following) - energy(states) == pytest.approx(work, abs=1e-7)
    assert find_equilibrium(model).local is not None
