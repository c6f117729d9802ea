import numpy as np
import pytest

from dpcli.expr.derive import Taylor, along, degrees, derivatives, gradient
from dpcli.expr.graph import ZERO, apply, constant, evaluate, variable, where
from dpcli.expr.operations import OPERATIONS, Data

X, Y = variable("x"), variable("y")
NAMES = ["x", "y"]
TABLE = Data("t", np.array([[0.0, 1, 5], [2, 7, 3], [1, 0, 4]]), (np.array([0.1, 0.3, 0.6]), np.array([0, 1.5, 3])))
BINARY = ("add", "sub", "mul", "div", "mod", "pow", "lt", "le", "eq", "ne", "and", "or", "min", "max", "atan2", "hypot")


def use_of(op):
    a, b = X * Y, 1 + Y + X * X
    special = {
        "where": lambda: where(apply("lt", X, Y), a, b),
        "wrap": lambda: apply("wrap", 9 * a, X, b),
        "index": lambda: apply("index", apply("floor", b), data=Data("l", np.array([1.0, 2, 3]))),
        "table": lambda: apply("table", a, b, data=TABLE),
        "mod": lambda: apply("mod", 9 * a, b),
        "max": lambda: apply("max", X, Y * Y),
    }
    return (special[op]() if op in special else apply(op, a, b) if op in BINARY else apply(op, a)) * Y


@pytest.mark.parametrize("op", OPERATIONS)
def test_every_form_agrees_with_finite_differences(op):
    root, at = use_of(op), dict(zip(NAMES, np.random.default_rng(0).uniform(0.1, 0.9, (2, 20)), strict=True))

    def differences(nodes):
        shifted = [[evaluate(nodes, at | {name: at[name] + h}) for h in (1e-6, -1e-6)] for name in NAMES]
        return np.array([np.subtract(*pair) / 2e-6 for pair in shifted])

    first = derivatives([root], NAMES)[0]
    slopes, curves = differences([root])[:, 0], differences(first)
    _, numeric_slopes, numeric_curves = Taylor([root], NAMES)(at)
    directed = [along([root], {name: constant(1)})[0] for name in NAMES]
    for found in (*(evaluate(nodes, at) for nodes in (first, gradient(root, NAMES), directed)), numeric_slopes[:, 0].T):
        np.testing.assert_allclose(found, slopes, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(numeric_curves[:, 0].T, curves, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "root", [where(apply("lt", 0, X), apply("sqrt", X) * Y, 0), apply("sqrt", apply("max", X, 0)) * Y]
)
def test_the_branch_not_taken_spoils_nothing(root):
    at = {"x": np.array([-1.0]), "y": np.array([2.0])}
    assert not np.any(evaluate([*derivatives([root], NAMES)[0], *gradient(root, NAMES)], at))
    assert not any(part.any() for part in Taylor([root], NAMES)(at))


def test_structural_zeros_and_degrees():
    rows = derivatives([X * X, apply("floor", X) + Y], NAMES)
    assert [[entry is ZERO for entry in row] for row in rows] == [[False, True], [True, False]]
    roots = [constant(3), X / 2 + apply("sin", variable("t")) * Y, (X - Y) ** 2, X * Y * Y, 1 / X, apply("abs", X)]
    assert degrees(roots, NAMES) == [0, 1, 2, 3, np.inf, np.inf]
