"""The audit finds each source of error, and a solve either mends it or owns up to it."""

import math

import pytest
import yaml
from folders import DATA
from pytest import approx
from solving import solve, start

import dpcli

CASES = yaml.safe_load((DATA / "audited.yaml").read_text())
SLOW = {"edge_pays_in_five_states", "lift_in_least_time"}
WALK = """
system:
  states: {x: {range: [-6, 6], edge: clip}}
  actions: {u: {range: [-3, 3]}}
  noise: {w: {distribution: normal, std: 0.3}}
  next: {x: x + u + w}
cost: {running: x^2 + u^2}
discount: 0.9
starts: [{x: 1}]
"""
ONE_DRAW = """
system:
  states: {s: {values: [0, 1]}}
  noise: {w: {distribution: normal, std: 1}}
  next: {s: s}
cost: {running: w^6}
horizon: 1
starts: [{s: 0}]
"""
CALM = {"system.noise": None, "system.next.x": "x + u"}


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case["name"], marks=[pytest.mark.slow] * (case["name"] in SLOW)) for case in CASES]
)
def test_no_source_of_error_hides(case, tmp_path):
    (file := tmp_path / "case.yaml").write_text(case["spec"])
    found, known = start(solve(file)), case["value"]
    assert found["value"] == approx(known, rel=case["within"])
    assert abs(found["value"] - known) <= max(2 * found["error_estimate"], 1e-4 * abs(known))
    assert found["error_estimate"] == approx(sum(found["error_parts"].values()))
    for name, action in case.get("action", {}).items():
        assert found["action"][name] == approx(action, rel=case["within"])


@pytest.mark.parametrize(("name", "truth"), [("lqg", 11.71047), ("growth", -27.08986), ("american_put", 4.4778)])
def test_the_real_cost_under_noise_is_measured_closely(name, truth):
    assert start(solve(name))["simulated"] == approx(truth, rel=1e-4)


def test_stated_samples_are_plain_nodes_and_their_error_is_measured():
    """Three Gauss nodes give w^6 a mean of 9, and the true one is 15."""
    result = solve(ONE_DRAW, samples=3, status="inaccurate")
    found = start(result)
    assert [found["value"], found["simulated"]] == approx([9, 15], rel=1e-3)
    assert found["error_parts"]["expectation"] == approx(6, rel=0.01)
    assert result.stopped_by == "error-budget" and "most of it from the expectation" in result.warnings[0]


def test_a_stated_grid_counts_only_with_a_stated_accuracy():
    coarse = {"grid": {"x": 7}, "solver.interpolation": "multilinear"}
    found = start(solve(WALK, coarse))
    assert found["error_parts"]["resolution"] > 0.05 * found["value"]
    assert "from the resolution" in solve(WALK, coarse, accuracy=0.01, status="inaccurate").warnings[0]


def test_the_residuals_price_a_poor_table_s_policy():
    result = solve(WALK, {"grid": {"x": 7}, "solver.interpolation": "multilinear"})
    gain = (0.8 + math.sqrt(0.64 + 3.6)) / 1.8  # of the Riccati equation
    best, found = gain * (1 + 0.09 * 9), start(result)
    assert best - 4 * found["simulated_error"] <= found["simulated"] < found["value"]
    assert found["value"] - best <= 2 * found["error_estimate"]


def test_an_inaccurate_run_is_saved_and_exits_with_3(dp, tmp_path):
    (tmp_path / "draw.yaml").write_text(ONE_DRAW)
    outcome = dp(f"solve {tmp_path / 'draw.yaml'} --set solver.samples=3 --json")
    assert (outcome.code, outcome.json["status"]) == (3, "inaccurate")
    assert dpcli.load(outcome.json["run"]).value([0]) == approx(9)


@pytest.mark.parametrize(
    ("changes", "option"),
    [
        ({}, {"schedule": "in-place"}),
        ({"horizon": 3}, {"tolerance": 1e-3}),
        ({"horizon": 3}, {"initial_value": "x"}),
        (CALM, {"samples": 3}),
        (CALM, {"expectation": "quadrature"}),
        ({"solver.method": "lqr"}, {"max_sweeps": 5}),
        ({"solver.method": "random-states"}, {"precision": "double"}),
    ],
    ids=str,
)
def test_an_option_that_does_nothing_is_refused(changes, option):
    with pytest.raises(dpcli.BadInput, match=f"'{next(iter(option))}' does nothing"):
        solve(WALK, changes, **option)


def test_check_gives_a_range_of_time():
    found = dpcli.check(yaml.safe_load(WALK), {"grid": {"x": 21}})
    assert found["seconds_range"][0] < found["seconds"] < found["seconds_range"][1]


def test_paths_that_carry_no_weight_are_left_out():
    found = start(solve(WALK, {"discount": 0, "grid": {"x": 13}, "starts": [{"x": x} for x in range(-6, 7)]}))
    assert [found["value"], found["simulated"]] == approx([36, 36])
