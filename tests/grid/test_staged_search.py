"""Actions that are searched one after another, against the plain backup."""

import numpy as np
import pytest
from pytest import approx
from solving import solve, start, supply_chain

from dpcli.grid import operator
from dpcli.methods import driver
from dpcli.spec.load import load_problem

PORTFOLIO = """
system:
  states: {cash: {range: [0.5, 20], edge: clip}}
  actions: {eaten: {range: [0.05, cash]}, share: {range: [0, 1]}}
  noise: {stocks: {values: [0.8, 1.35]}}
  next: {cash: (cash - eaten) * (1.02 + share * (stocks - 1.02)) + 0.5}
reward: {running: -eaten^-3 / 3, terminal: -cash^-3 / 3}
discount: 0.95
horizon: 15
grid: {cash: 150}
starts: [{cash: 12}]
"""


def plain_and_staged(monkeypatch, *arguments, **options):
    monkeypatch.setattr(operator, "stages_pay", lambda *_: False)
    plain = solve(*arguments, **options)
    monkeypatch.setattr(operator, "stages_pay", lambda scheme, *_: bool(scheme.action_stages))
    return plain, solve(*arguments, **options)


@pytest.mark.parametrize("seed", range(8))
def test_a_finite_problem_gets_the_plain_backups_values_at_every_node(monkeypatch, seed):
    plain, staged = plain_and_staged(monkeypatch, supply_chain(np.random.default_rng(seed)))
    assert "search" in staged.choices and "search" not in plain.choices
    states = plain.solution.grid.states(np.arange(plain.solution.size))
    for step in range(5):
        assert staged.solution.values(states, step) == approx(plain.solution.values(states, step), abs=1e-10)


def test_a_share_is_chosen_over_the_savings_and_consumption_over_the_cash(monkeypatch):
    plain, staged = plain_and_staged(monkeypatch, PORTFOLIO, levels=1)
    assert staged.solution.scheme.action_stages[0].describe() == "share, stocks along cash"
    assert staged.solution.stored.values == approx(plain.solution.stored.values, rel=1e-3)
    assert start(staged)["action"] == approx(start(plain)["action"], abs=0.01)


def test_an_action_may_not_see_a_noise_that_is_drawn_after_it(monkeypatch):
    """Were `u` chosen inside the mean over `luck`, it would always guess right."""
    guess = supply_chain(np.random.default_rng(0))
    guess["system"]["noise"]["luck"] = {"values": [0, 2]}
    guess["cost"]["running"] += " + 5 * abs(u - luck) * (b + 1)"
    plain, staged = plain_and_staged(monkeypatch, guess)
    assert start(staged)["value"] == approx(start(plain)["value"], abs=1e-10)


def test_a_long_horizon_takes_the_stages_unasked_and_says_so():
    chains = [load_problem(supply_chain(np.random.default_rng(2), horizon)) for horizon in (5, 5000)]
    short, long = (driver.plan(each).choices for each in chains)
    assert "search" not in short and long["search"].count("then") == 2
