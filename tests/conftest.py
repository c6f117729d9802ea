import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from folders import ROOT

SMALL_PROBLEMS = {
    # From x the best walk costs price * x (x + 1) / 2.
    "walk": """\
parameters: {price: 1, stride: 1}
system:
  states:
    x: {range: [0, 10], integer: true, edge: clip}
  actions:
    u: {values: [-1, 0, 1]}
  let:
    toll: price * x
  next:
    x: x + stride * u
cost:
  running: toll
  stop:
    - when: x == 0
starts:
  - {x: 4}
""",
    # The reward is the number of heads in four tosses, plus ten times that at the end.
    "coins": """\
parameters: {p: 0.5}
system:
  states:
    heads: {range: [0, 4], integer: true, edge: clip}
  actions:
    move: {values: [toss, tip]}
  noise:
    w: {values: [0, 1], probabilities: [1 - p, p]}
  next:
    heads: heads + w
reward:
  running: w - (move == tip)
  terminal: 10 * heads
horizon: 4
starts:
  - {heads: 0}
""",
    # Only |x| <= 0.5 can be held within the range.
    "ridge": """\
system:
  states:
    x: {range: [-1, 1]}
  actions:
    u: {range: [-0.5, 0.5]}
  next:
    x: 2 * x + u
cost:
  running: 1
discount: 0.5
grid: {x: 41}
starts:
  - {x: 0.1}
""",
    # Takes value iteration some hundreds of sweeps.
    "drift": """\
system:
  states:
    x: {range: [0, 200], integer: true, edge: clip}
  actions:
    u: {values: [0, 1]}
  noise:
    w: {values: [-1, 1], probabilities: [0.5, 0.5]}
  next:
    x: x + w - u
cost:
  running: x + 30 * u
discount: 0.98
solver: {method: value-iteration, tolerance: 1e-6}
starts:
  - {x: 50}
""",
}


def pytest_configure(config):
    """Machine code is kept from run to run, but not in the user's own cache."""
    os.environ["DP_CACHE_DIR"] = str(ROOT / ".pytest_cache" / "kernels")


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current folder but for SMALL_PROBLEMS."""
    monkeypatch.chdir(tmp_path)
    for name, text in SMALL_PROBLEMS.items():
        Path(f"{name}.yaml").write_text(text)
    return tmp_path


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def dp(workdir, capsys):
    """Runs a command line in this process. The first argument is split at spaces."""
    from dpcli.cli.app import run

    def command(line, *more):
        code = run([*line.split(), *map(str, more)])
        return Outcome(code, *capsys.readouterr())

    return command
