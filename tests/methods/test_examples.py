"""Each example, with default settings, against an answer found in another way."""

import math

import numpy as np
import oracle
import pytest
import yaml
from folders import PROBLEMS
from pytest import approx
from scipy.optimize import linprog, minimize
from solving import meets, solve, start, values


def parameters(name):
    return yaml.safe_load((PROBLEMS / f"{name}.yaml").read_text())["parameters"]


def test_the_home_battery_against_a_linear_programme():
    _, price, load, solar = np.loadtxt(PROBLEMS / "home_battery.csv", delimiter=",", skiprows=2).T
    n = len(price)
    one, total = np.eye(n), np.tri(n)
    gained = np.hstack([0.95 * total, -total / 0.95, 0 * one, 0 * one])  # of charged, discharged, bought and sold
    best = linprog(
        np.concatenate([np.zeros(n), np.full(n, 0.02), price, np.full(n, -0.06)]),
        A_ub=np.vstack([gained, -gained, -gained[-1]]),
        b_ub=[*[5] * (2 * n), 0],
        A_eq=np.hstack([-one, one, one, -one]),
        b_eq=load - solar,
        bounds=[(0, 3)] * (2 * n) + [(0, None)] * (2 * n),
    ).fun
    result = solve("home_battery")
    meets(result, best, 0.01)
    assert start(result)["simulated"] >= best - 1e-9


def test_the_reservoir_against_a_fine_table():
    given, storage, years = parameters("reservoir"), np.linspace(0, 150, 1501), [np.zeros(1501)]
    for _ in range(15):
        value = years[-1]
        for inflow, demand in zip(given["usual_inflow"][::-1], given["demand"][::-1], strict=True):
            wetness = [(0.4, 0.25), (1, 0.5), (1.6, 0.25)]
            ahead = 0.995 * sum(p * np.interp(storage + w * inflow, storage, value) for w, p in wetness)
            shortage = np.linspace(demand, 0, 10 * demand + 1) ** 2 / demand
            # Both costs are convex, so each further drop goes wherever it saves most.
            savings = np.sort(np.concatenate([np.diff(ahead), np.diff(shortage)]))
            value = ahead[0] + shortage[0] + np.cumsum([0, *savings[:1500]])
        years.append(value)
    rest = (years[-1] - years[-2]) / (0.995**-12 - 1)
    meets(solve("reservoir"), (years[-1] + rest)[600], 0.003)


def test_savings_against_the_endogenous_grid_method():
    stay, income = 0.95, np.exp(np.linspace(-1, 1, 7) * 0.15 * math.sqrt(6 / 0.19))
    chain = np.ones((7, 7))
    for up in range(7):  # the state counts how many of six two-state chains are up
        chain[up] = np.polynomial.polynomial.polymul(
            np.polynomial.polynomial.polypow([1 - stay, stay], up),
            np.polynomial.polynomial.polypow([stay, 1 - stay], 6 - up),
        )
    assets = 40 * np.linspace(0, 1, 1000) ** 2
    cash = 1.03 * assets + income[:, None]
    consumption, value = cash, np.zeros_like(cash)
    for _ in range(400):
        wanted = (0.95 * 1.03 * chain @ consumption**-2) ** -0.5
        saved = np.array([np.interp(have, c + assets, assets) for have, c in zip(cash, wanted, strict=True)])
        consumption = cash - saved
        later = [np.interp(a, assets, v) for a, v in zip(saved, chain @ value, strict=True)]
        value = -1 / consumption + 0.95 * np.array(later)
    result = solve("savings")
    meets(result, np.interp(1, assets, value[3]), 2e-4)
    assert start(result)["action"]["consumption"] == approx(np.interp(1, assets, consumption[3]), rel=0.003)


def test_machine_replacement_against_an_exact_solve():
    given, restored = parameters("machine_replacement"), np.array([[0, 1, 2, 3], [0, 1, 1, 3], [0, 0, 0, 0]])
    costs = np.array(given["fee"])[:, None] + np.array(given["upkeep"])[restored]
    result = solve("machine_replacement")
    assert values(result, range(4)) == approx(
        oracle.fixed_point(costs, 0.99 * np.array(given["wear"])[restored]), rel=1e-5
    )
    assert [start(result, i)["action"]["decision"] for i in (0, 1)] == [0, 1]


@pytest.mark.parametrize("random", [False, True])
def test_the_finite_mdp_against_an_exact_solve(random):
    rng, given = np.random.default_rng(0), parameters("finite_mdp")
    if random:
        given = {"P": rng.dirichlet(np.full(40, 0.05), (6, 40)), "R": rng.normal(size=(6, 40))}
    exact = -oracle.fixed_point(-np.array(given["R"]), 0.95 * np.array(given["P"]))
    assert values(solve("finite_mdp", {"parameters": given}), range(len(exact))) == approx(exact, rel=1e-4)


@pytest.mark.slow
def test_the_cart_pole_against_direct_optimization():
    def rates(state, force):
        x, v, theta, omega, _ = state
        a = (force + 0.2 * np.sin(theta) * (0.5 * omega**2 - 9.81 * np.cos(theta))) / (1 + 0.2 * np.sin(theta) ** 2)
        cost = x**2 + 0.1 * v**2 + 2 * theta**2 + 0.02 * force**2
        return np.array([v, a, omega, (9.81 * np.sin(theta) - a * np.cos(theta)) / 0.5, cost])

    def cost_and_slopes(offsets):
        """The forces are offsets from a steadying feedback. Complex steps give the slopes."""
        plans = offsets[:, None] + 1e-20j * np.eye(len(offsets))
        state = np.outer([0, 0, 0.25, 0, 0], np.ones(len(offsets)))
        for offset in plans:
            force = offset + np.array([4, 5, 40, 8, 0]) @ state
            force = np.where(abs(force.real) > 8, 8 * np.sign(force.real), force)
            k1 = rates(state, force)
            k2 = rates(state + 0.01 * k1, force)
            k3 = rates(state + 0.01 * k2, force)
            state = state + 0.02 / 6 * (k1 + 2 * k2 + 2 * k3 + rates(state + 0.02 * k3, force))
        return state[4, 0].real, state[4].imag / 1e-20

    best = minimize(cost_and_slopes, np.full(250, -3.0) * (np.arange(250) < 2), jac=True, method="L-BFGS-B").fun
    meets(solve("cart_pole"), best, 0.05)


@pytest.mark.slow
def test_the_dubins_car_against_arcs_and_tangents():
    """It turns left, runs along the tangent to the first obstacle, follows its rim, and leaves for the goal."""
    to_centre = math.hypot(3, 1)  # from the centre of the first turn, at (-3, 0.8)
    climb = math.asin(1.8 / to_centre) - math.atan(1 / 3)
    to_goal = math.hypot(3, 0.2)
    descent = math.asin(1 / to_goal) - math.atan(0.2 / 3)
    length = 1.8 * climb + math.sqrt(to_centre**2 - 1.8**2) + descent + math.sqrt(to_goal**2 - 1) - 0.4
    result = solve("dubins_car")
    meets(result, length + 0.05, 0.02)
    assert start(result)["simulated"] >= length


def test_the_hopper_against_a_table_of_whole_hops():
    def hop(apex, seconds):
        """The cost and the discount of a flight, which lasts a whole number of steps."""
        discount = np.exp(-0.01 * np.ceil(seconds / 0.02))
        return 0.02 * 20 * (apex - 1) ** 2 * (1 - discount) / (1 - math.exp(-0.01)), discount

    def landing(speeds):
        kick = takeoffs - 0.8 * np.reshape(speeds, (-1, 1))
        return np.where((kick >= 0) & (kick <= 1.5), kick**2 * math.exp(0.01) + value, 1e9).min(axis=1)

    takeoffs, value = np.linspace(2.5, 5, 700), 0
    cost, discount = hop(takeoffs**2 / (2 * 9.81), 2 * takeoffs / 9.81)
    for _ in range(30):
        value = cost + discount * landing(takeoffs)
    cost, discount = hop(0.3, math.sqrt(0.6 / 9.81))
    meets(solve("hopper"), cost + discount * landing(math.sqrt(0.6 * 9.81)).item(), 0.015)
