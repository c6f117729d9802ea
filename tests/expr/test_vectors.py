import math
import random

import numpy as np
import pytest

from dpcli.expr.algebra import Algebra
from dpcli.expr.derive import derivatives
from dpcli.expr.graph import evaluate, ordered, variable
from dpcli.expr.operations import Data
from dpcli.expr.parse import FUNCTIONS, parse
from dpcli.expr.values import ExpressionError, Function, Listing, Vector, each, nodes_of

GENERATOR = np.random.default_rng(0)
VARYING = {"v": GENERATOR.normal(size=3), "w": GENERATOR.normal(size=2), "S": GENERATOR.normal(size=(3, 3))}
FIXED = {"c": np.array([1.0, 5, 2]), "M": GENERATOR.normal(size=(2, 3)), "T": GENERATOR.normal(size=(4, 2, 3))}
FIXED["C"] = GENERATOR.normal(size=(3, 3))
OWN = {
    "drag": Data("drag", np.array([0.0, 1.0]), (np.array([-10.0, 10.0]),)),
    "square": Function("square", ("v",), "v * v"),
    "length": Function("length", ("x",), "sqrt(sum(square(x)))"),
}


def symbols(name, shape):
    return Vector(each(lambda *at: variable(f"{name}{list(map(int, at))}"), *np.indices(shape)), name)


def read(text, varying=VARYING, algebra=None):
    names = {name: symbols(name, numbers.shape) for name, numbers in varying.items()} | {"i": variable("i")} | OWN
    names |= {name: Listing(Data(name, numbers)) for name, numbers in FIXED.items()}

    def lookup(name):
        if name not in names:
            raise ExpressionError(f"unknown name {name}")
        return names[name]

    return parse(text, lookup, 200, algebra, OWN)


def numbers(text, varying=VARYING, i=1):
    nodes = nodes_of(read(text, varying))
    at = {f"{name}{list(place)}": x[place] for name, x in varying.items() for place in np.ndindex(x.shape)}
    return np.reshape(evaluate(list(nodes.flat), at | {"i": i}), nodes.shape)


@pytest.mark.parametrize(
    "text",
    [
        *["v * c - 1", "-v**2", "M * v", "S + c", "2 * T[i] + c", "T[i] - T[i + 1]", "T[i][1] * T[i]", "0 < v"],
        *["M @ v", "w @ M", "v @ S @ v", "M @ S", "M @ c", "T[i] @ v", "C @ S @ C", "-M @ v * 2"],
        *["v[1:3]", "v[:-1]", "v[::-1]", "c[1:]", "S[:, 0]", "M[1, 2]", "T[i][1:]", "T[1:3, i, :2]", "S[1:, i]"],
        *["v[i]", "S[i]", "S[i][i + 1]", "v[i:i + 2]", "c[i - 1:i + 1]", "T[:, :, i]", "(v + c)[0]", "len(S[1:])"],
        *["sum(v)", "sum(S)", "sum(T[i])", "prod(v)", "min(v)", "max(T[i])", "all(v > 0)", "any(v > 0)", "all(c)"],
        *["[v[0], 2]", "[v, c]", "[[1, 2], w] @ w", "sin(v)", "clip(v, -0.1, c)", "hypot(v, c)", "diag(v)"],
        *["transpose(M)", "transpose(S) @ v", "solve(S, v)", "solve(C, v)", "solve(S, C)", "solve(C, c)"],
    ],
)
def test_it_agrees_with_numpy(text):
    names = vars(np) | VARYING | FIXED | {"i": 1, "solve": np.linalg.solve}
    expected = np.asarray(eval(text, names), float)
    assert numbers(text).shape == expected.shape
    np.testing.assert_allclose(numbers(text), expected, rtol=1e-12)


def test_what_numpy_writes_otherwise():
    v, c = VARYING["v"], FIXED["c"]
    assert numbers("v if v > 0 else c") == pytest.approx(np.where(v > 0, v, c))
    assert numbers("max(v, 0)") == pytest.approx(np.maximum(v, 0))
    assert numbers("concat(v[1:], 7, c)") == pytest.approx([*v[1:], 7, *c])
    assert numbers("drag(v)") == pytest.approx(0.5 + v / 20)
    assert numbers("length(c) + length(v)") == pytest.approx(np.linalg.norm(c) + np.linalg.norm(v))
    assert numbers("a := v + 1; v := 2; a * v") == pytest.approx(2 * v + 2)
    assert numbers("T[9] if len(T) > 9 else T[0]") == pytest.approx(FIXED["T"][0])
    assert numbers("v[9] if i > 5 else c") == pytest.approx(c)


@pytest.mark.parametrize("index", [-1, 0.5, 3])
def test_a_varying_index_that_misses_gives_no_number(index):
    assert np.isnan(numbers("v[i]", i=index))


@pytest.mark.parametrize("size", range(1, 8))
def test_solve_needs_no_diagonal(size):
    matrix, right = GENERATOR.normal(size=(size, size)), GENERATOR.normal(size=size)
    matrix -= np.diag(np.diag(matrix)) * (size > 1)
    assert numbers("solve(A, b)", {"A": matrix, "b": right}) == pytest.approx(np.linalg.solve(matrix, right))


def test_zeros_of_a_matrix_cost_nothing():
    assert list(nodes_of(read("[[0, 1, 0], [0, 0, 1]] @ v"))) == [variable("v[1]"), variable("v[2]")]
    assert isinstance(read("2 * T[i] + c"), Listing)


def test_the_normal_distribution_function():
    x = np.array([-30, -5, -0.3, 0, 1, 9.0])
    assert numbers("erf(x)", {"x": x}) == pytest.approx([math.erf(each) for each in x], rel=1e-14)
    exact = [math.erfc(-each / math.sqrt(2)) / 2 for each in x]
    assert numbers("normcdf(x)", {"x": x}) == pytest.approx(exact, rel=1e-12, abs=0)
    slope = evaluate(derivatives([read("normcdf(i)")], ["i"])[0], {"i": x})[0]
    assert slope == pytest.approx(np.exp(-(x**2) / 2) / math.sqrt(math.tau))


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("v + w", "a list of 3 and a list of 2"),
        ("M * w", "shape 2 x 3 and a list of 2"),
        ("v + [1]", "a list of 3 and a list of 1"),
        ("M @ w", "shape 2 x 3 and a list of 2"),
        ("2 @ v", "a number and a list of 3"),
        ("solve(M, w)", "square matrix.*shape 2 x 3"),
        ("solve([[1, 2], [2, 4]], w)", "singular"),
        ("[v, w]", "a list of 3 and a list of 2"),
        ("[v, 1]", "concat"),
        ("v[3]", "v has 3 entries"),
        ("S[3] + 1", "S has 3 entries"),
        ("v[1:4]", r"no slice \[1:4\]"),
        ("v[2:1]", "empty"),
        ("v[:i]", "fixed length"),
        ("v[0, 0]", "too many indices"),
        ("c[v]", "v is a list of 3 where a number"),
        ("[]", "a number or a name"),
        ("square(1, 2)", "1 argument, not 2"),
        ("square + 1", "is a function"),
        ("length(drag)", "in length: in square: drag is a table"),
    ],
)
def test_a_fault_names_the_shapes(text, mention):
    with pytest.raises(ExpressionError, match=mention):
        read(text)


def test_work_past_the_limit_is_refused_before_it_is_done():
    with pytest.raises(ExpressionError, match="more than 10,000 operations"):
        read("A @ A", {"A": np.zeros((40, 40))}, Algebra(10_000))


def test_random_text_gives_a_value_or_a_clean_error():
    generator, parsed = random.Random(0), 0

    def text(depth):
        if not depth:
            return generator.choice([*VARYING, *FIXED, "i", "0", "1", "5", "-1", "0.5", "1e999", "(0 / 0)", "drag"])
        a, b, c = (text(generator.randrange(depth)) for _ in range(3))
        name = generator.choice([*FUNCTIONS, *OWN])
        forms = [f"{a}[{b}]", f"{a}[{b}:{c}]", f"{a}[:, {b}]", f"[{a}, {b}]", f"({a} @ {b})", f"({a} * {b})"]
        return generator.choice([*forms, f"({a} if {b} else {c})", f"{name}({a})", f"{name}({a}, {b})"])

    for _ in range(4000):
        try:
            nodes = nodes_of(read(written := text(3)))
        except ExpressionError:
            continue
        parsed += 1
        assert not any(name.startswith("#") for node in ordered(nodes.flat) for name in node.names), written
    assert parsed > 300
