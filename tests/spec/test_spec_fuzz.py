"""Whatever the input, loading gives a problem or `BadInput`."""

import copy
import random

import numpy as np
import pytest
from folders import PROBLEMS

from dpcli.spec import limits
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem, parse_assignment, save_problem
from dpcli.spec.yamlfile import read_yaml

RICH = b"""
parameters:
  P: [[0.5, 0.5], [0.1, 0.9]]
  t: {at: [0, 1], values: [1, 2]}
system:
  states:
    x: {range: [0, 1], edge: [clip, extend]}
    m: {values: [new, worn]}
    z: {ar1: {rho: 0.5, std: 1, points: 3}}
  actions: {u: {range: [0, x]}, n: {range: [0, 3], integer: true}}
  noise:
    w: {values: [0, 1], probabilities: "P[m]"}
    r: {distribution: uniform, low: 0, high: 1}
  let: {row: "P[m]", first: "row[0]"}
  next: {x: t(x) * first, m: w}
  events: [{when: x > 1, set: {x: 0}}]
  constraints: ["x < P[step][0]"]
reward: {terminal: x, stop: [{when: m, value: "P[0][step]"}]}
horizon: 1
grid: {x: {values: [0, 1]}, n: 2}
solver: {segment: cell, initial_policy: {u: 0, n: 1}, tolerance: 0.1}
starts: [{x: 0, m: new, z: 0}]
"""
TEXTS = [path.read_bytes() for path in sorted(PROBLEMS.glob("*.yaml"))] + [RICH] * 8
VALUES = [
    *(None, True, 0, -1, 2, 0.5, 1e308, -1e308, 10**30, np.inf, np.nan, object(), b"x", 1j),
    *("", "x", "u", "P", "t", "P[m]", "auto", "step", "inf", "wrap", "a.b", "\0", "\ud800", "0/0", "not"),
    *([], [[]], [None], [1], [0, 1], ["x", "u"], [[1, 0], [0, 1]], [{}], [[1], 2], [-1e308, 1e308], [np.nan, "a"]),
    *({}, {"x": 1}, {1: 2}, {"file": "none.csv"}, {"file": []}, {"at": 1}, {"values": [1]}, {"range": [0, 1]}),
    *(np.zeros(300), np.zeros((300, 2)), np.zeros(0), np.array(["a"]), np.float32(1), [np.zeros(300)]),
]
KEYS = [
    "values",
    "range",
    "edge",
    "integer",
    "file",
    "when",
    "set",
    "mean",
    "std",
    "ar1",
    "transition",
    "power",
    "final",
    "period",
    "name",
    "dt",
    "x",
    "a.b",
    "points",
]


def outcome(source, folder):
    try:
        problem = load_problem(source)
    except BadInput as error:
        assert error.faults
        assert all(fault.message.isprintable() for fault in error.faults)
        return False
    save_problem(problem, folder)
    assert load_problem(folder / "problem.yaml").state_names == problem.state_names
    return True


def slots(data):
    if isinstance(data, dict | list):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from slots(data[key])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rounds", [800, pytest.param(15000, marks=pytest.mark.slow)])
def test_damaged_data(rounds, tmp_path):
    rng, loaded = random.Random(rounds), 0
    for _ in range(rounds):
        data = read_yaml(rng.choice(TEXTS), None).data
        for _ in range(rng.randint(1, 2)):
            holder, key = rng.choice(list(slots(data)))
            if isinstance(holder, dict) and rng.random() < 0.4:
                holder[rng.choice([*KEYS, f"{key}s", str(key)[1:]])] = holder.pop(key) if rng.random() < 0.5 else 1
            else:
                holder[key] = copy.deepcopy(rng.choice(VALUES))
        loaded += outcome(data, tmp_path)
    assert 0 < loaded < rounds


@pytest.mark.parametrize("rounds", [800, pytest.param(15000, marks=pytest.mark.slow)])
def test_damaged_text(rounds, tmp_path):
    rng, loaded = random.Random(rounds), 0
    pieces = [bytes([c]) for c in b"{}[](),:-\n\t \"'#&*!|>?%0x\xff\0"] + [b"", b"&a ", b"*a", b"<<: ", b"\n---\n"]
    for _ in range(rounds):
        text = bytearray(rng.choice(TEXTS))
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text))
            text[place : place + rng.randint(0, 3)] = rng.choice(pieces)
        (tmp_path / "p.yaml").write_bytes(text)
        loaded += outcome(tmp_path / "p.yaml", tmp_path)
    assert 0 < loaded < rounds


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("#" * (limits.FILE_BYTES + 1), "larger than"),
        ("a: " + "[" * 40 + "]" * 40, "nested more than"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: [" + "1," * limits.VALUES + "]", "values"),
        ("a: &a [*a]", "anchor"),
        ("a: &a " + "x" * 10_000 + "\nb: [" + "*a," * 1000 + "]", "characters"),
        (RICH.decode().replace("terminal: x", "terminal: " + "x+" * limits.EXPRESSION_LENGTH + "x"), "longer than"),
        (RICH.decode().replace("points: 3", "points: 1e6"), "at most"),
    ],
    ids=lambda text: text[:12],
)
def test_limits(text, mention, tmp_path):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(BadInput, match=mention):
        load_problem(tmp_path / "p.yaml")


def test_lists_of_lists_cannot_multiply_without_bound():
    data = read_yaml(RICH, None).data
    data["parameters"] |= {"a0": [1] * 100} | {f"a{i + 1}": [f"a{i}"] * 100 for i in range(9)}
    with pytest.raises(BadInput, match="at most"):
        load_problem(data)


def test_data_that_holds_itself():
    data = {}
    data["system"] = data
    with pytest.raises(BadInput, match="nested"):
        load_problem(data)


@pytest.mark.parametrize("text", ["grid.x", "=1", "a=", "a=[1", "a=!!binary x", "a={b: 1, b: 2}"])
def test_bad_assignments(text):
    with pytest.raises(BadInput):
        parse_assignment(text)
