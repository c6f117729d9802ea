"""A large finite problem that begins from a coarse, continuous one."""

import pytest
from pytest import approx
from solving import solve

from dpcli.grid import relaxation

SAVER = """
system:
  states: {wealth: {range: [0, 999], integer: true, edge: [forbid, clip]}}
  actions: {spent: {range: [1, 30], integer: true}}
  noise: {pay: {values: [2, 12]}}
  next: {wealth: wealth + pay - spent}
reward: {running: log(spent)}
discount: 0.98
starts: [{wealth: 100}]
"""
ONLY_WHOLE = {"parameters": {"bonus": [0, 0.1, 0.3]}, "reward.running": "log(spent) + bonus[wealth % 3]"}


@pytest.mark.parametrize(("changes", "helps"), [({}, True), (ONLY_WHOLE, False)])
def test_it_changes_the_sweeps_and_not_the_answer(monkeypatch, changes, helps):
    plain = solve(SAVER, changes)
    monkeypatch.setattr(relaxation, "LARGE", 0)
    guessed = solve(SAVER, changes)
    assert guessed.solution.stored.values == approx(plain.solution.stored.values, rel=1e-5)
    assert (len(guessed.history) < len(plain.history)) == helps
