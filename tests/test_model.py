"""Solving in a loop: `dpcli.Model`, distributions and panels."""

import json

import numpy as np
import pytest
from pytest import approx
from solving import solve, start, values

import dpcli
from dpcli.cli.app import run as dp

WEATHER = {
    "parameters": {"stay": 0.9},
    "system": {
        "states": {"wet": {"values": [0, 1], "transition": [["stay", "1 - stay"], [0.3, 0.7]]}},
    },
    "cost": {"running": "wet"},
    "discount": 0.9,
    "starts": [{"wet": 0}],
}
DRIFT = {
    "parameters": {"pull": 0.8},
    "system": {
        "states": {"x": {"range": [-10, 10], "edge": "clip"}},
        "actions": {"u": {"range": [-5, 5]}},
        "noise": {"w": {"distribution": "normal", "mean": 0.5, "std": 1}},
        "next": {"x": "pull * x + u + w"},
    },
    "cost": {"running": "x^2 + 20 * u^2"},
    "discount": 0.9,
    "starts": [{"x": 1}],
    "solver": {"method": "policy-iteration"},
}


def test_a_model_writes_nothing_until_a_run_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = dpcli.Model(DRIFT)
    model.solve()
    run = model.solve({"parameters.pull": 0.7})
    assert run.status == "converged" and not list(tmp_path.iterdir())
    assert run.value([1]) == approx(start(solve(DRIFT, {"parameters.pull": 0.7}))["value"], rel=1e-3)
    run.save("kept")
    assert dpcli.load("kept").value([1]) == run.value([1])


@pytest.mark.parametrize(("spec", "key", "at", "step"), [(WEATHER, "stay", 0.9, 1e-8), (DRIFT, "pull", 0.8, 1e-3)])
def test_results_are_smooth_enough_for_finite_differences(spec, key, at, step):
    model = dpcli.Model(spec)
    found = [model.solve({f"parameters.{key}": at + k}).value([1]) for k in (0.01, -0.01, 0.01, 0, step)]
    assert (found[4] - found[3]) / step == approx((found[2] - found[1]) / 0.02, rel=0.02)


def test_a_change_of_structure_is_allowed():
    model = dpcli.Model(WEATHER)
    model.solve()
    assert model.solve({"horizon": 2}).value([0]) == approx(0.09)


def test_a_chain_has_its_known_long_run_and_steps():
    run = dpcli.Model(WEATHER).solve()
    assert run.transition_matrix().toarray() == approx(np.array([[0.9, 0.1], [0.3, 0.7]]))
    assert run.distribution().mean("wet") == approx(0.25) and run.distribution().quantile("wet", 0.8) == 1
    assert run.distribution([[0], [1]], [3, 1], steps=2).mean("wet") == approx([0.25] * 3)


def test_each_recurrent_class_keeps_its_share():
    rows = [[1, 0, 0, 0], [0.2, 0.5, 0.3, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    changes = {"system.states.wet": {"values": [0, 1, 2, 3], "transition": rows}}
    assert dpcli.Model(WEATHER, changes).solve().distribution([1]).mass == approx([0.4, 0, 0.3, 0.3], abs=1e-9)


@pytest.mark.parametrize("ends", ["x <= 0", "x <= 0 or x >= 1200"])
def test_the_direct_solve_keeps_to_where_the_mass_goes(monkeypatch, ends):
    monkeypatch.setattr("dpcli.mass.long_run.MOST_KRYLOV_STEPS", 0)
    system = {
        "states": {"x": {"range": [0, 1500], "integer": True, "edge": "clip"}},
        "noise": {"w": {"values": [-1, 1]}},
        "next": {"x": f"x if {ends} else x + w"},
    }
    walk = {"name": "walk", "system": system, "cost": {"running": 1}, "discount": 0.5, "starts": [{"x": 300}]}
    found = dpcli.Model(walk).solve().distribution()
    assert found.mean("x == 0") == approx(1 if ends == "x <= 0" else 0.75, abs=1e-3)


def test_a_linear_policy_leads_to_its_normal_distribution():
    run = dpcli.Model(DRIFT).solve()
    offset, slope = run.action([0])[0], run.action([1])[0] - run.action([0])[0]
    mean, deviation = (0.5 + offset) / (0.2 - slope), (1 - (0.8 + slope) ** 2) ** -0.5
    found = run.distribution()
    assert found.mean("x") == approx(mean, abs=0.01) and found.mean("u") == approx(offset + slope * mean, abs=0.01)
    assert found.quantile("x", 0.8413) == approx(mean + deviation, abs=0.03)


def test_a_panel_has_its_own_draws_and_agrees_with_the_distribution():
    run = dpcli.Model(DRIFT).solve()
    paths = run.simulate(np.ones((5000, 1)), steps=10).paths
    assert paths["x"].shape == (5000, 1, 11) and np.isnan(paths["u"][..., -1]).all()
    assert paths["x"].mean(axis=(0, 1)) == approx(run.distribution(steps=10).mean("x"), abs=0.08)


def test_the_command_gives_means_and_a_table(tmp_path, capsys):
    dpcli.solve(WEATHER, output=tmp_path / "run", report=False)
    assert (
        dp(["distribution", str(tmp_path / "run"), "--of", "2 * wet", "--csv", str(tmp_path / "m.csv"), "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["means"] == {"2 * wet": approx(0.5)}
    assert np.loadtxt(tmp_path / "m.csv", delimiter=",", skiprows=1) == approx(np.array([[0, 0.75, 0], [1, 0.25, 2]]))


def test_a_discount_may_use_noise_and_pass_one():
    changes = {"system.noise.g": {"values": [0.5, 1.7]}, "discount": "g", "horizon": 3, "cost.running": "1"}
    assert start(solve(WEATHER, changes))["value"] == approx(1 + 1.1 + 1.21)


@pytest.mark.parametrize("seed", range(4))
def test_stages_agree_with_the_plain_backup(seed):
    generator = np.random.default_rng(seed)
    chances, prices = generator.dirichlet(np.ones(3), 2), generator.uniform(0.5, 2, 3)
    spec = {
        "system": {
            "states": {name: {"range": [0, 5], "integer": True, "edge": "clip"} for name in "ab"},
            "actions": {"move": {"range": ["-b", "a"], "integer": True}},
            "noise": {name: {"probabilities": own.tolist()} for name, own in zip("vw", chances, strict=True)},
            "next": {"a": "a - move - v + 1", "b": "b + move - w"},
        },
        "cost": {"running": f"{prices[0]} * abs(move) + {prices[1]} * max(w - b - move, 0) + {prices[2]} * a"},
        "discount": 0.9,
    }
    a, b, move, v, w = np.ix_(range(6), range(6), range(-5, 6), range(3), range(3))
    cost, expected = prices[0] * abs(move) + prices[1] * np.maximum(w - b - move, 0) + prices[2] * a, np.zeros((6, 6))
    for _ in range(250):
        q = (cost + 0.9 * expected[(a - move - v + 1).clip(0, 5), (b + move - w).clip(0, 5)]) @ chances[1] @ chances[0]
        expected = np.where(((move >= -b) & (move <= a))[..., 0, 0], q, np.inf).min(axis=2)
    result = solve(spec)
    assert result.choices["expectation"].count("along") == 2
    assert values(result, np.indices((6, 6)).reshape(2, -1)) == approx(expected.ravel(), abs=1e-4)


@pytest.mark.parametrize("first_rate", [0.005, 0.0162])
def test_aiyagaris_market_clears_at_the_known_rate(first_rate):
    model, rate = dpcli.Model("aiyagari", {"solver.accuracy": 1e-4}), 0.0162054
    model.solve({"parameters.rate": first_rate}).distribution()
    found = [model.solve({"parameters.rate": rate + k}).distribution() for k in (-1e-5, 1e-5)]
    excess = [
        each.mean("assets") - each.mean("exp(income)") * (0.36 / (rate + k + 0.08)) ** (1 / 0.64)
        for each, k in zip(found, (-1e-5, 1e-5), strict=True)
    ]
    assert excess[0] < 0 < excess[1]


@pytest.mark.parametrize(
    "points", [{"points": 80, "spacing": "log"}, {"points": 80, "spacing": "power", "power": 3}, {"values": "nodes"}]
)
def test_stages_are_found_on_uneven_axes(points):
    changes = {"parameters.nodes": np.geomspace(0.05, 200, 80), "grid.cash": points, "horizon": 8}
    changes["reward.terminal"] = "cash^(1 - aversion) / (1 - aversion) + 0 * nodes[0]"
    staged, plain = solve("life_cycle", changes), solve("life_cycle", changes, expectation="quadrature")
    assert [each.choices["expectation"].count("along") for each in (staged, plain)] == [2, 0]
    assert values(staged, [[0.7, 1, 3, 10]]) == approx(values(plain, [[0.7, 1, 3, 10]]), rel=0.005)


def test_with_a_horizon_a_solve_does_not_depend_on_those_before_it():
    model = dpcli.Model("life_cycle", {"horizon": 20})
    found = [model.solve({"parameters.safe": safe}).value([2]) for safe in (1.02, 1.025, 1.01, 1.025)]
    assert (
        found[1]
        == found[3]
        == approx(dpcli.Model("life_cycle", {"horizon": 20}).solve({"parameters.safe": 1.025}).value([2]), rel=2e-3)
    )


def test_a_small_table_is_solved_again_in_a_few_of_newtons_steps():
    model = dpcli.Model("bus_engine")
    model.solve()
    again, fresh = model.solve({"parameters.wear": 2.5}), dpcli.Model("bus_engine", {"parameters.wear": 2.5}).solve()
    assert len(again.history["sweep"]) < 16 and again.probabilities([60]) == approx(fresh.probabilities([60]), rel=1e-5)


def test_a_comparison_of_parameters_builds_on_the_first_solve_where_that_does(workdir):
    lake = DRIFT | {"cost": {"running": "hypot(x, width) + u^2"}, "parameters": {"pull": 0.8, "width": 2, "calm": 1}}
    lake["system"] = lake["system"] | {"next": {"x": "pull * x + u + calm * w"}}
    lake["starts"] = [{"x": 0.05}]
    entries = dpcli.compare(lake, vary={"parameters.width": [2, 2.1]}).entries
    assert [entry.summary["choices"]["levels"] > 1 for entry in entries] == [True, False]
    entries = dpcli.compare(lake, vary={"parameters.width": [2, 0.001]}, set={"parameters.calm": 0.001}).entries
    assert entries[1].summary["status"] == "converged" and entries[1].summary["choices"]["levels"] > 1


def test_there_is_no_action_inside_a_fatal_stop_between_the_nodes():
    system = {"states": {"x": {"range": [0, 1]}}, "actions": {"u": {"values": [0, 1]}}, "next": {"x": "x"}}
    cost = {"running": "1 + u", "stop": [{"when": "abs(x - 0.55) < 0.01", "value": "inf"}]}
    spec = {"name": "pit", "system": system, "cost": cost, "discount": 0.5, "grid": {"x": 11}, "solver": {"levels": 1}}
    run = dpcli.Model(spec).solve()
    assert run.value([0.55]) == np.inf and np.isnan(run.action([0.55])).all() and run.action([0.2]) == [0]
