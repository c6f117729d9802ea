"""Each problem of data/classics.yaml must be answered well, and its error must be owned up to."""

import numpy as np
import pytest
from folders import PROBLEMS
from pytest import approx
from solving import classics, solve, start

import dpcli
from dpcli.iterate.method import Context
from dpcli.model.step import Model
from dpcli.simulate.rollout import bounded, roll_out
from dpcli.spec.load import load_problem
from dpcli.trajectory.attraction import region_of_attraction
from dpcli.trajectory.equilibrium import distinct_equilibria

BY_NAME = classics()
SLOW = ("dubins_uturn", "slit", "bushaw_grid")


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=name, marks=[pytest.mark.slow] * (name in SLOW)) for name, case in BY_NAME.items()]
)
def test_a_classic_with_default_settings(case, tmp_path):
    (file := tmp_path / "classic.yaml").write_text(case["spec"])
    result = solve(file, status=case.get("status", "converged"))
    if "value" in case:
        found, known = start(result), case["value"]
        assert abs(found["value"] - known) <= 3 * found["error_estimate"] + 1e-4 * abs(known) + 1e-12
        assert found["value"] == approx(known, rel=0.06 if case.get("coarse") else 0.02)
        if not (result.problem.criterion == "average" and result.problem.noises):  # else it may mix too slowly
            assert found["simulated"] == approx(known, abs=0.02 * abs(known) + 4 * found.get("simulated_error", 0))


def test_a_singular_end_on_a_stated_even_grid():
    for utility, known in (("log(c)", -79.4061), ("-1 / c", -((1 - 0.95**0.5) ** -2))):
        found = start(solve(BY_NAME["cake_log"]["spec"], {"grid.w": 201, "reward.running": utility}))
        assert [found["value"], found["simulated"]] == approx([known, known], rel=0.005)


def test_solving_for_a_policy_that_never_arrives_finds_no_value():
    solve(BY_NAME["jugs_impossible"]["spec"], method="policy-iteration", status="unbounded")


def test_value_iteration_extrapolates_a_very_long_tail():
    case = BY_NAME["upgrade_discounted"]
    result = solve(case["spec"], method="value-iteration")
    assert start(result)["value"] == approx(case["value"], rel=1e-5)
    assert len(result.history) < 5000


def test_a_kinked_rest_is_found_beside_a_smooth_one():
    result = solve("""
        system: {dt: 0.1, states: {x: {range: [-3, 3]}}, actions: {u: {range: [-1, 1]}}, derivatives: {x: u}}
        cost: {running: "min((x + 1)^2, abs(x - 1)) + u^2"}
        starts: [{x: 1.5}]
        """)
    assert start(result)["value"] == approx(4 / 3 * 0.5**1.5, rel=0.015)


def test_a_step_too_long_for_the_integrator_is_named():
    spec = """
        system:
          dt: 0.05
          states: {i: {range: [-2, 2]}}
          actions: {u: {range: [-1, 1]}}
          derivatives: {i: rate * (u - i)}
        cost: {running: i^2 + u^2}
        starts: [{i: 0.01}]
        """
    for rate, named in ((100, True), (5, False)):
        warnings = solve(spec, {"parameters": {"rate": rate}}, method="lqr").warnings
        assert any("dt is too long for rk4 to follow i" in warning for warning in warnings) == named


def test_values_that_never_settle_end_as_a_limit(monkeypatch):
    monkeypatch.setattr("dpcli.iterate.rules.FINAL_SWEEPS", ((0, 1), (5, 5)))
    result = solve("pendulum", {"grid": {"theta": 40, "omega": 41}}, levels=1, status="limit")
    assert "had not settled" in result.warnings[0]


def test_a_very_costly_grid_ends_once_its_policy_stops_improving(monkeypatch):
    monkeypatch.setattr("dpcli.iterate.rules.VERY_COSTLY", ((0, 1), (1, 1)))
    monkeypatch.setattr("dpcli.grid.solution.LARGE", 0)
    result = solve("pendulum", {"grid": {"theta": 64, "omega": 65}}, levels=1, initial_value="100")
    assert "real cost stopped improving" in result.warnings[0]
    assert start(result)["simulated"] == approx(5.634, rel=0.03)


def test_a_start_that_rests_between_the_nodes_gets_under_way():
    result = solve("pendulum", {"grid": {"theta": 30, "omega": 30}})
    assert start(result)["simulated"] == approx(5.634, rel=0.1)


def test_the_region_of_attraction_bounds_what_the_local_policy_costs():
    model = Model(load_problem(PROBLEMS / "two_link.yaml", {"system.actions.tau1.range": [-3, 3]}))
    local = distinct_equilibria(model)[0].local
    region, (low, high) = region_of_attraction(local), model.problem.ranges
    stiffness, axes = np.linalg.eigh(local.hessian * np.outer(high - low, high - low))
    generator = np.random.default_rng(0)
    shares = axes @ (generator.normal(size=(4, 500)) / stiffness[:, None] ** generator.uniform(0, 0.5, 500))
    radii = generator.uniform(0, region.reach / 2, 500)
    states = shares / np.linalg.norm(shares, axis=0) * radii * (high - low)[:, None]
    bound = region.spare * local.values(states) + region.bend * radii**6
    inside = local.values(states) <= region.level
    real = roll_out(model, bounded(model, lambda x, _: local.actions(x)), states, steps=400).cost
    assert inside.sum() > 100
    assert (real <= bound)[inside].mean() > 0.98


def test_values_lost_in_rounding_are_not_called_converged():
    result = solve(BY_NAME["bigm_mdp"]["spec"], precision="single", status="limit")
    assert "the error stopped falling" in result.warnings[0]


@pytest.mark.parametrize("name", ["ruin_prob", "mm1_heavy", "dispatch"])
def test_the_accelerations_and_the_simplex_give_the_same_bits_on_any_threads(name):
    one, three = (solve(BY_NAME[name]["spec"], context=Context(threads=count)) for count in (1, 3))
    assert np.array_equal(one.solution.stored.values, three.solution.stored.values)


def test_a_solve_resumed_around_its_linear_solves_ends_with_the_same_bits(tmp_path):
    (file := tmp_path / "queue.yaml").write_text(BY_NAME["mm1_heavy"]["spec"])
    whole = dpcli.solve(file, output=tmp_path / "whole", report=False)
    cut = {"solver.max_sweeps": whole.summary["sweeps"] - 3}
    assert dpcli.solve(file, set=cut, output=tmp_path / "cut", report=False).status == "limit"
    dpcli.solve(file, output=tmp_path / "cut", resume=True, report=False)
    assert (tmp_path / "cut/value.npy").read_bytes() == (tmp_path / "whole/value.npy").read_bytes()


def test_a_crowded_grid_is_saved_whole(tmp_path):
    (file := tmp_path / "cake.yaml").write_text(BY_NAME["cake_log"]["spec"])
    solved = dpcli.solve(file, output=tmp_path / "run", report=False).summary["starts"][0]
    nodes, run = np.load(tmp_path / "run/axes.npz")["w"], dpcli.load(tmp_path / "run")
    assert nodes[1] < 1e-3 * (nodes[-1] - nodes[-2])
    assert run.value([1.0]) == solved["value"]
    assert run.action([0.01])[0] == approx(0.05 * 0.01, rel=0.02)
    assert run.value([0.0]) == -np.inf
