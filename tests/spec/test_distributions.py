import math

import numpy as np
import pytest
from scipy import stats

import dpcli
from dpcli.expr.graph import evaluate, variable
from dpcli.model.sampling import continuous_value, standard_draw
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem


def one_draw(noise, cost):
    system = {"states": {"x": {"range": [0, 8], "integer": True}}, "noise": {"w": noise}, "next": {"x": "x"}}
    return {"system": system, "cost": {"running": cost}, "horizon": 1, "starts": [{"x": 5}]}


def agrees(problem, expected, rel):
    run = dpcli.Model(problem).solve()
    assert run.summary["starts"][0]["value"] == pytest.approx(expected, rel=rel)
    assert run.status == "converged"
    simulated = run.simulate(episodes=20_000).trajectories[0]
    assert abs(simulated["cost"] - expected) < 4 * simulated["cost_error"]


COVARIANCE = [[0.04, -0.03], [-0.03, 0.09]]
GAMMA, BETA = stats.gamma(2.5, scale=2), stats.beta(0.6, 2)


@pytest.mark.parametrize(
    ("noise", "cost", "expected", "rel"),
    [
        ({"distribution": "exponential", "scale": "x"}, "w^2 + max(w - 3, 0)", 50 + 5 * math.exp(-0.6), 1e-3),
        ({"distribution": "gamma", "shape": 2.5, "scale": 2}, "w + 10 * (w > 6)", 5 + 10 * GAMMA.sf(6), 1e-3),
        ({"distribution": "beta", "a": 0.6, "b": 2}, "w^2 + (w < 0.1)", BETA.moment(2) + BETA.cdf(0.1), 1e-4),
        ({"distribution": "gamma", "shape": "[1, 4][x > 2] / 2"}, "max(w - 1, 0)", 3 / math.e, 1e-2),
        ({"distribution": "beta", "a": "3 if x > 2 else 1", "b": "[2, 5][x < 2]"}, "w^2", 0.4, 1e-5),
        ({"distribution": "binomial", "n": "x", "p": 0.3}, "w^2", 1.05 + 1.5**2, 1e-9),
        ({"distribution": "normal", "mean": [1, "x"], "covariance": COVARIANCE}, "w[0] * w[1]", 4.97, 1e-9),
        ({"distribution": "lognormal", "covariance": COVARIANCE}, "prod(w)", math.exp(0.035), 1e-8),
    ],
    ids=["exponential", "gamma", "beta", "varying gamma", "varying beta", "binomial", "normal", "lognormal"],
)
def test_the_solver_and_the_simulation_have_the_closed_form(noise, cost, expected, rel):
    agrees(one_draw(noise, cost), expected, rel)


@pytest.mark.parametrize("shape", [0.01, 0.5, 1, 30, 1e5])
def test_quantiles(shape):
    shares = np.array([0.01, 0.2, 0.5, 0.93, 1 - 1e-6])
    for entry, draws, exact in (
        ({"distribution": "gamma", "shape": shape}, stats.norm.ppf(shares), stats.gamma(shape)),
        ({"distribution": "beta", "a": shape, "b": 3}, shares, stats.beta(shape, 3)),
    ):
        noise = load_problem(one_draw(entry, "w")).noises[0]
        values = evaluate([continuous_value(noise, variable("d"))], {"d": draws})[0]
        assert exact.cdf(values) == pytest.approx(shares, rel=1e-5)
        assert evaluate([standard_draw(noise, variable("w"))], {"w": values})[0] == pytest.approx(draws, abs=1e-6)


@pytest.mark.parametrize(("n", "p"), [(0, 0.5), (4, 0), (4, 1), (900, 0.3)])
def test_binomial_probabilities(n, p):
    noise = load_problem(one_draw({"distribution": "binomial", "n": n, "p": p}, "w")).noises[0]
    chances = evaluate([noise.parameters["probability"]], {"#outcome": np.arange(n + 1)})[0]
    assert chances == pytest.approx(stats.binom(n, p).pmf(np.arange(n + 1)))


def test_the_worst_of_a_beta_is_an_end_of_its_range():
    problem = one_draw({"distribution": "beta", "a": 50, "b": 50}, "w") | {"risk": {"measure": "worst"}}
    assert dpcli.Model(problem).solve().value([5]) == pytest.approx(1)


def test_a_singular_covariance_ties_elements_together():
    problem = load_problem(one_draw({"distribution": "normal", "covariance": [[1, 2], [2, 4]]}, "w[0]"))
    assert evaluate(problem.joint_noises["w"], {"w.draw0": 3}) == [3, 6]


@pytest.mark.parametrize("transition", ["P[step]", [["1 - wear[step]", "wear[step]"], [0, 1]], "Q[step][weather]"])
def test_a_chain_that_changes_with_the_step(transition):
    wear = np.array([0.1, 0.3, 0.6])
    matrices = np.array([[[1 - each, each], [0, 1]] for each in wear])
    states = {"worn": {"values": [0, 1], "transition": transition}, "weather": {"values": [0, 1]}}
    problem = {
        "parameters": {"wear": wear, "P": matrices, "Q": np.stack([matrices[::-1], matrices], axis=1)},
        "system": {"states": states, "next": {"weather": "weather"}},
        "cost": {"running": "worn", "terminal": "worn"},
        "horizon": 3,
        "starts": [{"worn": 0, "weather": 1}],
    }
    agrees(problem, (1 - np.cumprod(1 - wear)).sum(), 1e-9)
    with pytest.raises(BadInput, match="index 3 when step is 3"):
        load_problem(problem, {"horizon": 4})


@pytest.mark.parametrize(
    ("noise", "mention"),
    [
        ({"distribution": "exponential", "mean": 2}, "takes scale, not mean"),
        ({"distribution": "gamma", "shape": 0}, "between 0.001"),
        ({"distribution": "gamma", "shape": "x + 1"}, "choose from a list"),
        ({"distribution": "beta", "a": 1}, "missing"),
        ({"distribution": "binomial", "n": 2.5, "p": 0.5}, "whole number"),
        ({"distribution": "binomial", "n": 2, "p": 1.5}, "at most 1"),
        ({"distribution": "binomial", "n": "1 / x", "p": 0.5}, "must stay below"),
        ({"distribution": "normal", "covariance": [[1, 2], [2, 1]]}, "not positive semidefinite"),
        ({"distribution": "normal", "covariance": [[0, 1], [1, 1]]}, "not positive semidefinite"),
        ({"distribution": "normal", "covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"distribution": "normal", "covariance": [1, 1]}, "square matrix.*a list of 2"),
        ({"distribution": "normal", "covariance": COVARIANCE, "mean": [0, 0, 0]}, "2 elements.*a list of 3"),
        ({"distribution": "normal", "covariance": COVARIANCE, "std": 1}, "not std"),
    ],
)
def test_refused(noise, mention):
    with pytest.raises(BadInput, match=mention):
        load_problem(one_draw(noise, "1"))


@pytest.mark.parametrize("given", [{"n": "x / 2", "p": 0.5}, {"n": 3, "p": "x / 4"}])
def test_a_binomial_that_goes_wrong_at_some_state_is_refused(given):
    with pytest.raises(BadInput, match="probabilities of w"):
        dpcli.Model(one_draw({"distribution": "binomial", **given}, "w")).solve()
