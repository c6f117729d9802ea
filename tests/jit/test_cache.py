"""Machine code is compiled once, whatever the problem's numbers, and no state of the cache does harm."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import SMALL_PROBLEMS
from pytest import approx
from solving import solve, start

from dpcli.jit import cache, kernel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*/*"))


def test_an_entry_is_built_once_and_is_private(folder):
    assert [cache.cached("a", lambda: b"one"), cache.cached("a", pytest.fail)] == [b"one", b"one"]
    assert cache.cached("b", lambda: b"two") == b"two"
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*")))


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b"x" * 99])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.cached("a", lambda: b"code")
    (file,) = entries(folder)
    file.write_bytes(damage(file.read_bytes()))
    assert [cache.cached("a", lambda: b"code"), cache.cached("a", pytest.fail)] == [b"code", b"code"]


def test_an_entry_under_another_name_is_not_taken(folder):
    cache.cached("a", lambda: b"one")
    (first,) = entries(folder)
    cache.cached("b", lambda: b"two")
    next(file for file in entries(folder) if file != first).write_bytes(first.read_bytes())
    assert cache.cached("b", lambda: b"two") == b"two"


def test_a_folder_that_cannot_be_made_or_written_only_costs_time(folder, monkeypatch):
    folder.write_text("a file")
    assert cache.cached("a", lambda: b"one") == b"one"
    folder.unlink()
    cache.cached("a", lambda: b"one")

    def read_only(*_, **__):
        raise PermissionError

    monkeypatch.setattr(cache, "NamedTemporaryFile", read_only)
    monkeypatch.setattr(Path, "touch", read_only)
    assert [cache.cached("a", pytest.fail), cache.cached("b", lambda: b"two")] == [b"one", b"two"]


def test_a_folder_that_others_can_write_to_is_not_read(folder):
    cache.cached("a", lambda: b"planted")
    folder.chmod(0o777)
    assert cache.cached("a", lambda: b"own") == b"own"


def test_the_least_used_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHELVES", 1)
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for name in "abc":
        cache.cached(name, lambda: bytes(1000))
    for file in entries(folder):
        os.utime(file, (1, 1))
    cache.cached("a", pytest.fail)
    for name in "de":
        cache.cached(name, lambda: bytes(1000))
    assert len(entries(folder)) == 3
    assert cache.cached("a", pytest.fail) == bytes(1000)


def test_processes_share_it_and_a_later_one_adds_nothing(folder, workdir):
    def value(name):
        command = [sys.executable, "-m", "dpcli", "solve", "ridge.yaml", "-o", name, "--json", "--no-report"]
        return json.loads(subprocess.check_output(command))["starts"][0]["value"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(value, "ab")) == approx([2, 2], rel=1e-3)
    written = [(file, file.stat().st_ino) for file in entries(folder)]
    assert value("c") == approx(2, rel=1e-3)
    assert written and [(file, file.stat().st_ino) for file in entries(folder)] == written


NUMBERS = """
parameters: {a: 0.9, b: 0.9, top: 2, risk: 1.3, prices: [3, 2, 4], gain: {at: [-2, 0, 2], values: [2, 3, 2]}}
system:
  states: {x: {range: [-2, top], edge: clip}}
  actions: {u: {range: [-1, 1]}}
  noise: {w: {distribution: poisson, mean: b}}
  next: {x: a * x + u - 0.1 * w * x * u}
cost: {running: "abs(x)^risk * prices[step % len(prices)] + b * gain(x) * u^2"}
horizon: 4
grid: {x: 21, u: 9}
starts: [{x: 1}]
"""


@pytest.mark.parametrize(
    ("spec", "changes"),
    [
        (NUMBERS, {"parameters.a": 0.7, "parameters.risk": 1.7, "parameters.top": 3}),
        (NUMBERS, {"parameters.b": 4, "horizon": 7, "grid": {"x": 33, "u": 14}}),
        (NUMBERS, {"parameters.prices": [1, 5, 2, 8, 3], "parameters.gain": {"at": [-2, 2], "values": [4, 5]}}),
        (SMALL_PROBLEMS["drift"], {"discount": 0.9, "cost.running": "x + 7 * u"}),
        ("pendulum", {"system.dt": 0.02, "system.states.omega.range": [-9, 9], "system.actions.tau.range": [-7, 7]}),
    ],
)
def test_changing_a_number_compiles_nothing(spec, changes, folder):
    kernel._machine_code.cache_clear()
    first, compiled = start(solve(spec))["value"], entries(folder)
    assert start(solve(spec, changes))["value"] != first
    assert compiled and entries(folder) == compiled
