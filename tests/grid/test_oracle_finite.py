"""Random finite problems with sparse moves, forbidden actions, dead ends and stops, against exact solves."""

import numpy as np
import oracle
import pytest
from solving import solve, values

METHODS = ["auto", "value-iteration", "policy-iteration", "random-actions"]
ACTIONS, STATES = 3, 24


def seeds(quick, all_told):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(all_told)]


def arrays(seed):
    """Each action leads to one or two nearby states, so that there are several closed classes and cycles."""
    rng = np.random.default_rng(seed)
    moves = np.zeros((ACTIONS, STATES, STATES))
    for a, s in np.ndindex(ACTIONS, STATES):
        ends = np.clip(s + rng.integers(-1, 3, rng.integers(1, 3)), 0, STATES - 1)
        np.add.at(moves[a, s], ends, rng.dirichlet(np.full(len(ends), 3)))
    return rng, rng.uniform(0.1, 5, (ACTIONS, STATES)), moves


def file(costs, moves, allowed=None, **more):
    system = {
        "states": {"s": {"range": [0, STATES - 1], "integer": True}},
        "actions": {"a": {"values": list(range(ACTIONS))}},
        "noise": {"w": {"probabilities": "P[a][s]"}},
        "next": {"s": "w"},
        "constraints": ["A[a][s]"],
    }
    parameters = {"P": moves, "C": costs, "A": np.ones_like(costs) if allowed is None else allowed * 1.0}
    return {"parameters": parameters, "system": system, "cost": {"running": "C[a][s]"}} | more


def safe_actions(moves, allowed):
    """Those that cannot lead to a dead end."""
    for _ in range(STATES):
        allowed = allowed & (moves @ ~allowed.any(axis=0) == 0)
    return allowed


@pytest.mark.parametrize("seed", seeds(4, 16))
def test_dead_ends_with_a_discount(seed):
    rng, costs, moves = arrays(seed)
    allowed = rng.random(costs.shape) > 0.35
    safe = safe_actions(moves, allowed)
    exact = np.where(
        safe.any(axis=0), oracle.fixed_point(np.where(safe, costs - 2, 1e9), 0.95 * moves * safe[..., None]), np.inf
    )
    result = solve(file(costs - 2, moves, allowed, discount=0.95), method=METHODS[seed % 4], tolerance=1e-6)
    np.testing.assert_allclose(values(result, range(STATES)), exact, atol=1e-5)


@pytest.mark.parametrize("seed", seeds(2, 8))
def test_dead_ends_with_a_horizon(seed):
    rng, costs, moves = arrays(seed)
    allowed = rng.random(costs.shape) > 0.45
    exact = oracle.backward([(np.where(allowed, costs, 1e30), moves)] * 6, np.zeros(STATES))
    result = solve(file(costs, moves, allowed, horizon=6), method=METHODS[seed % 4])
    for step, layer in enumerate(exact):
        np.testing.assert_allclose(values(result, range(STATES), step), np.where(layer > 1e9, np.inf, layer))


@pytest.mark.parametrize("seed", seeds(4, 16))
def test_shortest_paths_where_some_states_never_arrive(seed):
    _, costs, moves = arrays(seed)
    going = np.arange(STATES) != 17
    exact = oracle.fixed_point(np.where(going, costs, -3), (1 - 1e-11) * moves * going[:, None])
    stop = {"cost.stop": [{"when": "s == 17", "value": -3}], "starts": [{"s": 17}]}
    result = solve(file(costs, moves), stop, method=METHODS[seed % 4])
    np.testing.assert_allclose(
        values(result, range(STATES)), np.where(exact > 1e6, np.inf, exact), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("seed", seeds(4, 16))
def test_averages_over_several_classes(seed):
    _, costs, moves = arrays(seed)
    result = solve(file(costs, moves, criterion="average"), method=METHODS[seed % 4])
    np.testing.assert_allclose(values(result, range(STATES)), oracle.gains([(costs, moves)]), rtol=1e-3)


@pytest.mark.parametrize("seed", seeds(2, 8))
def test_a_discount_for_each_state_and_season(seed):
    rng, costs, moves = arrays(seed)
    factors = rng.choice([0, 0.9, 0.99, 1], (3, STATES), p=[0.05, 0.3, 0.3, 0.35])
    factors[0] *= 0.98
    exact = oracle.periodic([(costs, moves * factor[:, None]) for factor in factors])
    problem = file(costs, moves, period=3, discount="D[step][s]")
    result = solve(problem, {"parameters.D": factors}, method=METHODS[seed % 4], tolerance=1e-7)
    np.testing.assert_allclose([values(result, range(STATES), step) for step in range(3)], exact, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", seeds(2, 8))
@pytest.mark.parametrize("edge", ["clip", ["forbid", "clip"], "wrap"], ids=["clip", "forbid", "wrap"])
def test_a_stock_with_a_chain_and_two_noises(seed, edge):
    """The shape in which an expectation can be shared among actions."""
    rng = np.random.default_rng(seed)
    chain, level = rng.dirichlet(np.ones(3), 3), np.array([0, 1, 2])
    demand = ["d", "d + z", "d * (z > 0)", "min(d, stock + order)"][seed % 4]
    cost = "2 * (order > 0) + (1 + z) * order + 0.3 * stock + 4 * max(d - stock, 0) + e * z"
    costs, moves = np.zeros((6, 36)), np.zeros((6, 36, 36))
    for order, stock, z, d, e in np.ndindex(6, 12, 3, 3, 2):
        names, chance = {"order": order, "stock": stock, "z": z, "d": d, "e": e}, [0.2, 0.5, 0.3][d] * [0.9, 0.1][e]
        following = stock + order - eval(demand, names) + e
        outside = "forbid" in edge and following < 0
        following = following % 12 if edge == "wrap" else np.clip(following, 0, 11)
        costs[order, 3 * stock + z] += chance * (eval(cost, names) + 1e12 * outside)
        moves[order, 3 * stock + z, 3 * following + level] += 0.9 * chance * chain[z]
    system = {
        "states": {
            "stock": {"range": [0, 11], "integer": True, "edge": edge},
            "z": {"values": level, "transition": chain},
        },
        "actions": {"order": {"range": [0, 5], "integer": True}},
        "noise": {"d": {"probabilities": [0.2, 0.5, 0.3]}, "e": {"probabilities": [0.9, 0.1]}},
        "next": {"stock": f"stock + order - ({demand}) + e"},
    }
    exact = oracle.fixed_point(costs, moves)
    result = solve({"system": system, "cost": {"running": cost}, "discount": 0.9}, method=METHODS[seed // 2])
    found = values(result, np.indices((12, 3)).reshape(2, -1))
    np.testing.assert_allclose(found, exact, rtol=1e-4)
