import math
import random

import numpy as np
import pytest

from dpcli.expr.graph import apply, constant, element, evaluate, variable
from dpcli.expr.interval import bounds, is_integer
from dpcli.expr.operations import Data
from dpcli.expr.parse import FUNCTIONS, parse
from dpcli.expr.values import ExpressionError, Listing, as_number

NAMES = {
    "x": variable("x"),
    "y": variable("y"),
    "θ": variable("θ"),
    "inf": constant(math.inf),
    "price": Listing(Data("price", np.array([1.0, 5.0, 2.0]))),
    "P": Listing(Data("P", np.arange(6.0).reshape(2, 3))),
    "drag": Data("drag", np.array([0.0, 1.0, 9.0]), (np.array([0.0, 10.0, 30.0]),)),
}


def lookup(name):
    if name not in NAMES:
        raise ExpressionError(f"unknown name {name}")
    return NAMES[name]


def graph(text):
    return as_number(parse(text, lookup, 200))


def value(text, **variables):
    return float(evaluate([graph(text)], variables)[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("2^-x * 8", 2),
        ("-1 % 4", 3),
        ("8 / x / 2", 2),
        ("1 - x - 3", -4),
        ("3 > x > 1", 1),
        ("3 > x > 2", 0),
        ("not x == 1 and x", 1),
        ("1 or 0 and 0", 1),
        ("1 if x < 0 else 2 if x < 3 else 3", 2),
        ("log(x - 3) if x > 3 else 7", 7),
        ("min(5, x, 3) + max(1, x)", 4),
        ("hypot(1, x, 2)", 3),
        ("clip(x, 3, 4)", 3),
        ("wrap(x + 5)", 7 - math.tau),
        ("price[x] + P[1][x] + len(P) + len(P[x - 1])", 12),
        ("max(price) - min(price)", 4),
        ("drag(10 * x) + drag(99)", 14),
        ("1e-3 * 1E3 + .5 + 2.", 3.5),
        ("price[9] if len(price) > 9 else 4", 4),
        ("price[9] if x > 9 else 4", 4),
        ("θ + 1", 8),
    ],
)
def test_value(text, expected):
    assert value(text, x=2, θ=7) == pytest.approx(expected)


def test_equal_expressions_are_one_node():
    assert graph("x > y") is graph("y<x") is apply("lt", variable("y"), variable("x"))


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("", "ends"),
        ("2 x", r"write \*"),
        ("x = 1", "=="),
        ("x && y", "and"),
        ("(x", r"'\)'"),
        ("1 if x", "else"),
        ("sine(x)", "did you mean 'sin'"),
        ("atan2(x)", "2 arguments"),
        ("price + 1", "is a list"),
        ("price(1)", r"price\[i\]"),
        ("drag", "is a table"),
        ("x[0]", "not a list"),
        ("price[3] > 0", "index 3"),
        ("price[-1]", "index -1"),
        ("P[0.5][x]", "index 0.5"),
        ("x.real", "found '.'"),
        ("(" * 300 + "1" + ")" * 300, "nested"),
        ("-" * 5000 + "1", "nested"),
        ("sin(" * 300 + "1" + ")" * 300, "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_fault(text, mention):
    with pytest.raises(ExpressionError, match=mention):
        graph(text)


def test_a_long_sum_is_not_deep():
    assert value("+".join(["x"] * 3000), x=1) == 3000


def test_precedence_agrees_with_python():
    rng = random.Random(0)
    for _ in range(1000):
        parts = []
        for _ in range(rng.randint(2, 6)):
            parts += [
                rng.choice(["", "-"]) + rng.choice(["x", "y", "1.5"]),
                rng.choice(["+", "-", "*", "/", "%", "<", ">=", "=="]),
            ]
        text = " ".join(parts[:-1]).replace("y", "y**2", 1)
        assert value(text, x=0.7, y=1.3) == pytest.approx(float(eval(text, {"x": 0.7, "y": 1.3}))), text


def test_random_text_gives_a_graph_or_a_clean_error():
    rng = random.Random(1)
    tokens = [
        *NAMES,
        *FUNCTIONS,
        *[
            "(",
            "(",
            ")",
            ")",
            "[",
            "]",
            ",",
            "+",
            "-",
            "*",
            "/",
            "%",
            "^",
            "<",
            "==",
            "if",
            "else",
            "and",
            "not",
            "0",
            "1",
            "1e999",
            ".",
            "'",
            "²",
            "٣",
            "\x00",
        ],
    ]
    parsed = 0
    for _ in range(20000):
        try:
            node = graph(" ".join(rng.choices(tokens, k=rng.randint(1, 7))))
        except ExpressionError:
            continue
        parsed += 1
        assert node.names <= {"x", "y", "θ"}
    assert parsed > 100


def random_text(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", "x", "y", "0", "1", "2", "3", "(-1)", "(-2)", "0.5", "inf"])
    a, b, c = (random_text(rng, rng.randrange(depth)) for _ in range(3))
    function = rng.choice([name for name in FUNCTIONS if name not in ("len", "solve", "concat", "transpose", "diag")])
    operator = rng.choice(["+", "-", "*", "/", "%", "^", "^", "<", "<=", "==", "!=", "and", "or"])
    call = f"{function}({', '.join([a, b, c][: FUNCTIONS[function]])})"
    others = [f"({a} if {b} else {c})", f"(not {a})", f"({a} * {a})", f"drag({a})", f"price[floor(x) + 0 * {a}]"]
    return rng.choice([call, f"({a} {operator} {b})", f"({a} {operator} {b})", rng.choice(others)])


def test_bounds_hold_every_value():
    rng = random.Random(2)
    for _ in range(3000):
        text = random_text(rng, 4)
        ranges = {name: tuple(sorted(rng.choices([-7, -2, -1, -0.5, 0, 0, 1, 2, 3.5], k=2))) for name in "xy"}
        x, y = (np.union1d(np.linspace(*ranges[n], 15), np.clip([-1, 0, 1], *ranges[n])) for n in "xy")
        node = graph(text)
        values = evaluate([node], {"x": x[:, None], "y": y})[0]
        values = values[~np.isnan(values)]
        low, high = bounds([node], ranges)[0]
        inside = (values >= low) & (values <= high)
        assert (inside | np.isclose(values, low, rtol=1e-12) | np.isclose(values, high, rtol=1e-12)).all(), (
            text,
            ranges,
        )
        if is_integer(node, {"x", "y"}):
            whole = evaluate([node], {"x": np.rint(x)[:, None], "y": np.rint(y)})[0]
            assert np.array_equal(whole, np.rint(whole), equal_nan=True), text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x * x", (0, 4)),
        ("x^2 + y^4", (0, math.inf)),
        ("x^3", (-1, 8)),
        ("clip(y, 0, 1)", (0, 1)),
        ("price[y]", (1, 5)),
        ("drag(y)", (0, 9)),
        ("1 / x", (-math.inf, math.inf)),
        ("cos(x)", (math.cos(2), 1)),
        ("5 if x < 3 else y", (5, 5)),
    ],
)
def test_bounds_are_tight(text, expected):
    assert bounds([graph(text)], {"x": (-1, 2)})[0] == pytest.approx(expected)


def test_is_integer():
    assert is_integer(graph("max(2 * x - price[x], 0) % 3 + (y > 0) + floor(y)"), {"x"})
    assert not any(is_integer(graph(text), {"x"}) for text in ("x / 2", "x + y", "x^-1", "x + 0.5"))
    assert not is_integer(element([0.5, 1], variable("x")), {"x"})
