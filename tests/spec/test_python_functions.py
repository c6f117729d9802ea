import math

import numpy as np
import pytest
from scipy.special import erf, ndtr

import dpcli
from dpcli.expr.graph import evaluate
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem, reload

MATRIX = np.array([[2.0, 1, 0], [0.5, 3, 1], [0, 1, 4]])
AT = {"x": np.array([0.3, -0.7, 1.1]), "u": 0.4, "k": 2.0, "M": MATRIX}


def problem_with(cost):
    states = {"x": {"size": 3, "range": [-2, 2]}}
    system = {"states": states, "actions": {"u": {"range": [-1, 1]}}, "next": {"x": lambda x: x / 2}}
    parameters = {"k": 2, "M": MATRIX, "drag": {"at": [0, 1], "values": [0, 10]}}
    return {"parameters": parameters, "system": system, "cost": {"running": cost}, "discount": 0.5}


def cost_of(problem):
    return evaluate([problem.running], {f"x[{i}]": x for i, x in enumerate(AT["x"])} | {"u": AT["u"]})[0]


def mass_matrix(a, b):
    return np.array([[3 + np.cos(a), b], [b, 1]])


def acceleration(x, u):
    first, second, _ = x
    return np.linalg.solve(mass_matrix(first, second), np.array([u, -np.sin(first)]))[1]


def newton(u, k):
    root = u + 1
    for _ in range(120):
        root -= (root * root - k) / (2 * root)
    return root


@pytest.mark.parametrize(
    "function",
    [
        lambda: 3,
        lambda x, u, k: -(u**k) - -2 * x[-1] ** 2 + (-2) ** 2 * 2**u % 0.3 - (u - k) // 0.3,
        lambda x, M: x @ M.T @ x + np.dot(MATRIX, x)[1] + (MATRIX @ x).sum() + M[1, 2] + np.sum(M[:, 0] * x),
        lambda x, u: np.where((u > 0) & ~(u > 1) | (u == 5), np.max(np.abs(x[1:])), 0) + sum(np.maximum(x, 0)),
        lambda x, u: np.clip(u, None, 0.1) + np.clip(x, 0, 1).mean() + np.arctan2(u, x[0]) + np.linalg.norm(x),
        lambda x, u: np.concatenate([x[::-1], [u]]) @ np.arange(4) + np.log1p(u) * np.expm1(u) / np.log2(u),
        lambda x, M: (M * x).sum(axis=0)[1] + np.min(M * x, axis=1)[2] + np.linalg.inv(M)[0][1] + len(x),
        lambda u: erf(u) + ndtr(u) + abs(-u) + np.float64(2) * u,
        acceleration,
        newton,
    ],
)
def test_the_trace_gives_what_the_function_does(function):
    problem = load_problem(problem_with(function))
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    assert cost_of(problem) == pytest.approx(function(*(AT[name] for name in names)), rel=1e-12)
    assert type(problem.source.document["cost"]["running"]) is str
    assert cost_of(reload(problem, {})) == cost_of(problem)


def test_parameters_tables_and_functions_stay_names():
    given = problem_with(lambda u, drag, scaled, unused=5: drag(u) + scaled(u) + unused)
    problem = load_problem(given | {"functions": {"scaled(c)": lambda c, k: k * c}})
    assert problem.source.document["functions"] == {"scaled(c)": "k * c"}
    assert cost_of(problem) == pytest.approx(9.8) and cost_of(reload(problem, {"parameters.k": 3})) == pytest.approx(
        10.2
    )


def test_it_is_called_once_and_the_run_needs_no_code(tmp_path):
    calls = []

    def motion(stock, order):
        calls.append(1)
        return stock + order - 1

    system = {
        "states": {"stock": {"range": [0, 3], "integer": True}},
        "actions": {"order": {"range": [0, lambda stock: 4 - stock], "integer": True}},
        "let": {"fee": lambda order: np.where(order > 0, 5, 0)},
        "next": {"stock": motion},
        "constraints": [lambda order: order <= 2],
    }
    problem = {"system": system, "cost": {"running": lambda fee, stock: fee + stock}, "horizon": 4}
    dpcli.solve(problem | {"starts": [{"stock": 0}]}, output=tmp_path / "run", report=False)
    assert len(calls) == 1 and dpcli.load(tmp_path / "run").value([0]) == 12
    assert "(stock + order) - 1" in (tmp_path / "run" / "problem.yaml").read_text()


@pytest.mark.parametrize(
    ("function", "mention"),
    [
        (lambda u: 1 if u > 0 else 0, r"test_python_functions.py:\d+: .*np.where"),
        (lambda u, k: u if k == 2 else 0, "np.where"),
        (lambda u: max(u, 0), "np.maximum"),
        (lambda u: math.sin(u), "np.sin"),
        (lambda u: [1, 2][u], "under parameters"),
        (lambda uu: uu, "unknown name 'uu'"),
        (lambda x: x + np.ones(2), "a list of 3 and a list of 2"),
        (lambda x: np.sort(x)[0], "np.sort cannot be traced"),
        (lambda u: None, "NoneType"),
        (lambda u: u + {}["key"], "KeyError"),
        (lambda *names: 0, "the problem's names"),
    ],
)
def test_refused(function, mention):
    with pytest.raises(BadInput, match=mention):
        load_problem(problem_with(function))
