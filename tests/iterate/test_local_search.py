"""Backward induction by local search, against the global one."""

import numpy as np
import pytest
from pytest import approx
from solving import solve, values

from dpcli.iterate import local_search

SAVER = """
system:
  states: {cash: {range: [0.5, 20], edge: clip}}
  actions: {eaten: {range: [0.05, cash]}}
  noise: {pay: {values: [0.6, 1.4]}}
  next: {cash: 1.03 * (cash - eaten) + pay}
reward: {running: log(eaten), terminal: log(cash)}
discount: 0.96
horizon: 40
grid: {cash: 200}
starts: [{cash: 3}]
"""
NEEDLE = {"reward.running": "log(eaten) + exp(-((eaten - 0.3 * cash * (1.5 + sin(9 * cash))) / (0.02 * cash))^2)"}
CASH = [np.linspace(0.5, 20, 200)]


@pytest.fixture
def verdicts(monkeypatch):
    """The rounds of the local search after each check."""
    found, judge = [], local_search.LocalSearch.judge

    def noted(self, *arguments):
        judge(self, *arguments)
        found.append(self.state.rounds)

    monkeypatch.setattr(local_search, "LEAST_WORK", 0)
    monkeypatch.setattr(local_search.LocalSearch, "judge", noted)
    return found


def test_a_concave_problem_needs_few_global_searches(verdicts):
    local, plain = solve(SAVER, levels=2), solve(SAVER, levels=1)
    assert 0 < len(verdicts) < 10 and all(verdicts)
    assert values(local, CASH) == approx(values(plain, CASH), abs=2e-3)


def test_it_gives_way_where_the_best_action_jumps_between_nodes(verdicts):
    local, plain = solve(SAVER, NEEDLE, accuracy=0.05), solve(SAVER, NEEDLE, levels=1, accuracy=0.05)
    assert verdicts[-1] == 0
    assert values(local, CASH) == approx(values(plain, CASH), rel=0.01)


def test_nodes_that_only_an_early_step_forbids_are_infeasible_there_alone(verdicts):
    result = solve(SAVER, {"system.constraints": ["eaten >= (2 if step == 1 else 0)"]})
    assert np.isinf(values(result, [[1.5, 2.5]], step=1)).tolist() == [True, False]
    assert values(result, CASH, step=2) == approx(values(solve(SAVER), CASH, step=2), abs=2e-3)
