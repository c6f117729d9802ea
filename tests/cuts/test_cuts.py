"""Cuts against closed forms, the whole tree as one linear program, and the grid."""

from itertools import product

import numpy as np
import pytest
import yaml
from folders import PROBLEMS
from pytest import approx
from scipy.optimize import linprog
from solving import reloaded, solve, start, values

import dpcli
from dpcli.methods import driver
from dpcli.simulate.rollout import roll_out
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem

STORE = """
name: store
system:
  states:
    x: {range: [0, 10], edge: [forbid, clip]}
  actions:
    u: {range: [0, "min(x, 6)"]}
  noise:
    w: {values: [0, 2, 7], probabilities: [0.3, 0.5, 0.2]}
  next: {x: x - u + w}
cost:
  running: (1 + step) * max(4 - u, 0) + 6 * max(2 - u, 0)
horizon: 4
discount: 0.9
starts: [{x: 5}]
"""

LQ = """
name: lq
system:
  states:
    x: {range: [-30, 30], edge: forbid}
  actions:
    u: {range: [-20, 20]}
  noise:
    w: {values: [-1, 1]}
  next: {x: x + u + w}
cost:
  running: x^2 + u^2
discount: 0.8
starts: [{x: 3}]
"""


def by_cuts(spec, changes=None, **options):
    return solve(spec, changes, method="sddp", **{"accuracy": 1e-4} | options)


def whole_tree(first=5.0):
    """STORE with an action at every node of its tree. A node's columns: u, what is kept, and the two shortfalls."""
    nodes = [path for depth in range(4) for path in product(range(3), repeat=depth)]
    cost, rows, limits = np.zeros((len(nodes), 4)), [], []
    for k, path in enumerate(nodes):
        cost[k, 2:] = np.prod([[0.3, 0.5, 0.2][i] * 0.9 for i in path]) * np.array([1 + len(path), 6])
        own = np.zeros((4, len(nodes), 4))
        own[:, k] = [[1, 1, 0, 0], [1, 1, 0, 0], [-1, 0, -1, 0], [-1, 0, 0, -1]]
        own[0, nodes.index(path[:-1]), 1] -= bool(path)
        rows += [*own.reshape(4, -1)]
        limits += [[0, 2, 7][path[-1]] if path else first, 10, -4, -2]
    return linprog(cost.ravel(), rows, limits, bounds=[(0, 6), (0, None), (0, None), (0, None)] * len(nodes)).fun


def test_the_bound_is_the_whole_trees_optimum():
    found, best = start(by_cuts(STORE, {"starts": [{"x": 5}, {"x": 1}]}), 1), whole_tree(1)
    assert best * (1 - 1e-4) <= found["bound"] <= best + 1e-8
    assert found["simulated"] == approx(best, rel=2e-4)
    assert abs(found["value"] - best) <= found["error_estimate"] + 1e-8


def test_a_reward_is_bounded_from_above():
    spec = yaml.safe_load(STORE)
    spec["reward"] = {"running": f"-({spec.pop('cost')['running']})"}
    assert -whole_tree() - 1e-8 <= start(by_cuts(spec))["bound"] <= -whole_tree() * (1 - 1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"cost.running": "(1 + step) * (abs(4 - u) + 4 - u) / 2 - 6 * min(u - 2, 0)"},
        {"cost.running": "(1 + step) * (4 - u if u < 4 else 0) + (0 if u >= 2 else 12 - 6 * u)"},
        {
            "cost.running": "0",
            "system.constraints": [{"holds": "u >= 4", "price": "1 + step"}, {"holds": "u >= 2", "price": 6}],
        },
        {
            "cost.running": "step * max(4 - u, 0) + f(u)",
            "parameters": {"f": {"at": [0, 2, 4, 6], "values": [16, 2, 0, 0]}},
        },
        {"system.states.x.edge": "forbid", "system.next.x": "min(x - u + w, 10)"},
        {"system.states.x.edge": "clip"},
        {"system.actions.u.range": [0, 6], "system.constraints": ["u <= x or step > 9"]},
    ],
)
def test_other_ways_to_write_it(changes):
    assert start(by_cuts(STORE, changes))["bound"] == approx(whole_tree(), rel=1e-4)


@pytest.mark.parametrize(
    "noise, variance, cost",
    [({"values": [-1, 1]}, 1, "x^2 + u^2"), ({"distribution": "normal", "std": 0.5}, 0.25, "(x + u)^2 - 2 * x * u")],
)
def test_a_quadratic_cost_with_no_horizon_meets_riccati(noise, variance, cost):
    p = max(np.roots([0.8, -0.6, -1]))
    result = by_cuts(LQ, {"system.noise.w": noise, "cost.running": cost}, accuracy=0.01)
    best = p * (9 + 4 * variance)
    assert start(result)["bound"] <= best
    assert best - start(result)["bound"] <= 1.5 * start(result)["error_estimate"] <= 0.015 * best
    assert start(result)["action"]["u"] == approx(-3 * 0.8 * p / (1 + 0.8 * p), abs=0.1)
    assert ("estimate" in result.choices["bound"]) == ("std" in noise)


NEWSVENDOR = """
name: newsvendor
system:
  states:
    x: {range: [0, 1]}
  actions:
    u: {range: [0, 10]}
  noise:
    d: {values: [1, 3, 5, 7, 9]}
  next: {x: x}
cost:
  running: u + 3 * max(d - u, 0)
horizon: 2
starts: [{x: 0}]
"""


@pytest.mark.parametrize(
    "risk, best, mean",
    [(None, 8.2, 8.2), ({"measure": "worst"}, 9, 9), ({"measure": "cvar", "tail": 0.4, "weight": 0.25}, 8.65, 8.2)],
)
def test_risk_is_nested_and_simulated_stays_the_mean(risk, best, mean):
    found = start(by_cuts(NEWSVENDOR, {"risk": risk} if risk else {}))
    assert (found["bound"], found["simulated"]) == approx((2 * best, 2 * mean), rel=1e-4)


def test_uniform_noise_takes_more_samples_until_it_is_accurate():
    result = by_cuts(NEWSVENDOR, {"system.noise.d": {"distribution": "uniform", "low": 0, "high": 10}}, accuracy=1e-5)
    assert start(result)["value"] == approx(2 * 25 / 3, rel=1e-5)
    assert result.choices["samples"] > 32
    by_cuts(result.problem.source.document, samples=3, status="inaccurate")


RESERVE = """
name: reserve
system:
  states:
    x: {range: [0, 20]}
  actions:
    u: {range: [0, 1]}
  noise:
    w: {values: [0, 2], probabilities: [0.999, 0.001]}
  next: {x: x + u - w}
  final: [x >= 3]
cost:
  running: (5 - step) * u
horizon: 5
starts: [{x: 9}]
"""


def test_a_rare_outcome_is_guarded_against_at_every_step():
    """Five draws of 2 must leave 3, so four units are needed in time. The first step is the dearest, and can wait."""
    result = by_cuts(RESERVE)
    assert start(result)["action"]["u"] == approx(0, abs=1e-7)
    result = by_cuts(RESERVE, {"starts": [{"x": 8.25}]})
    assert start(result)["action"]["u"] == approx(0.75)
    assert np.isinf(values(result, [[7.99, 8.01]])).tolist() == [True, False]


@pytest.mark.parametrize("changes", [{"starts": [{"x": 7.5}, {"x": 9}]}, {"system.final": ["x >= 30"]}])
def test_an_infeasible_start_is_told(changes):
    assert start(by_cuts(RESERVE, changes, status="infeasible"))["bound"] == np.inf


def random_problem(seed):
    """One to three stores, which cannot run over or dry if the actions are right."""
    generator, count = np.random.default_rng(seed), 1 + seed % 3

    def draw(low, high):
        return round(float(generator.uniform(low, high)), 2)

    names = [f"x{k}" for k in range(count)]
    states = {name: {"range": [-5, 5]} for name in names}
    moves = {
        name: f"{draw(0.3, 0.6)} * {name} + {draw(-0.2, 0.2)} * {names[k - 1]}"
        f" + {draw(-0.3, 0.3)} * u + {draw(-0.4, 0.4)} * w"
        for k, name in enumerate(names)
    }
    moves["x0"] = f"{draw(0.9, 1.1)} * x0 + (1 + {draw(0, 0.2)} * w) * u + w"
    terms = [f"{draw(0.2, 2)} * abs({name} - {draw(-2, 2)})" for name in names]
    terms += [f"max({draw(0, 1)} * u, -u, w + x0 - 2)", f"{draw(0, 0.3) * (seed % 2)} * (x0 + u * w)^2", "1"]
    if seed % 4 > 1:
        states["z"] = {"values": [0.5, 2], "transition": [[0.8, 0.2], [0.4, 0.6]]}
        terms.append("z * abs(u - z)")
    spec = {
        "name": "random",
        "system": {
            "states": states,
            "actions": {"u": {"range": [-2.5, 2.5]}},
            "noise": {"w": {"values": [draw(-1, -0.2), 0, draw(0.2, 1)]}},
            "next": moves,
            "constraints": [f"u + x0 <= {draw(1, 3)}"],
        },
        "cost": {"running": " + ".join(terms) + f" + {draw(0, 0.5)} * step * u"},
        "discount": 0.8,
        "starts": [{name: draw(-2, 2) for name in names} | ({"z": 2} if "z" in states else {})],
    }
    if seed % 5 == 4:
        return spec | {"period": 2}
    spec["cost"]["terminal"] = f"2 * max(x0, -{names[-1]}, 0)"
    return spec | {"horizon": 5}


@pytest.mark.parametrize("seed", [0, 3, 9, *(pytest.param(k, marks=pytest.mark.slow) for k in range(10, 34))])
def test_the_bound_never_passes_the_grids_answer(seed):
    spec = random_problem(seed)
    cuts, grid = start(by_cuts(spec, accuracy=0.003)), start(solve(spec, method="value-iteration"))
    assert cuts["bound"] <= grid["simulated"] + 3 * grid["simulated_error"] + 1e-6
    assert cuts["bound"] == approx(grid["value"], rel=0.013)


@pytest.mark.parametrize(
    "old, new, line, words",
    [
        ("max(2 - u, 0)", "min(2 - u, 0)", 12, "cost.running has a min that bends the wrong way"),
        ("max(2 - u, 0)", "exp(u)", 12, "exp of states or actions"),
        ("max(2 - u, 0)", "x * u", 12, "quadratic part"),
        ("max(2 - u, 0)", "(u > 1)", 12, "a comparison"),
        ("max(2 - u, 0)", "x", 5, "x can reach an edge that clips"),
        ("x - u + w}", "x - 0.1 * u * x + w}", 10, "'x - 0.1 \\* u \\* x \\+ w' in system.next.x multiplies"),
        ("w}\n", "w}\n  constraints: [u < 1 or u > 2]\n", 11, "one thing or another"),
        ("w}\n", "w}\n  constraints: [abs(u - 2) >= 1]\n", 11, "an abs that bends"),
        ('"min(x, 6)"', '"max(x, 6)"', 7, "a max that bends"),
        ('[0, "min(x, 6)"]', "[0, 6], integer: true", 7, "continuous actions with no grid, unlike u"),
        ("horizon: 4", "horizon: 4\nrisk: {measure: entropic, aversion: 1}", 14, "cvar or worst"),
    ],
)
def test_what_is_not_convex_is_refused_by_its_line(tmp_path, old, new, line, words):
    (file := tmp_path / "p.yaml").write_text(STORE.replace(old, new))
    with pytest.raises(BadInput, match=rf"p.yaml:{line}: sddp needs .*{words}"):
        driver.plan(load_problem(file, {"solver.method": "sddp"}))


def test_saved_cuts_give_the_same_answers(tmp_path):
    solution, states = by_cuts(STORE).solution, np.linspace(0, 10, 7)[None]
    again = reloaded(solution, tmp_path)
    assert np.array_equal(again.values(states, 1), solution.values(states, 1))
    assert np.array_equal(again.controller()(states, 2), solution.controller()(states, 2))


def test_it_is_a_run_like_any_other(tmp_path):
    spec, options = yaml.safe_load(STORE), {"method": "sddp", "output": tmp_path / "run"}
    early = dpcli.solve(spec, {"solver.max_sweeps": 1, "solver.accuracy": 1e-4}, **options)
    assert early.status == "limit" and early.summary["starts"][0]["bound"] <= whole_tree() + 1e-8
    dpcli.solve(spec, {"solver.accuracy": 1e-4}, resume=True, **options)
    run = dpcli.load(tmp_path / "run")
    assert (run.status, run.summary["warnings"]) == ("converged", [])
    assert run.value([5]) == approx(whole_tree(), rel=1e-4)
    assert run.q([5], run.action([5])) == approx(whole_tree(), rel=1e-4)
    assert run.q([5], [5.5]) == np.inf
    assert run.value([5], step=4) == 0
    assert "Bound against time" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_auto_takes_it_where_a_grid_would_not_do():
    def chosen(name, changes=None):
        return driver.plan(load_problem(PROBLEMS / f"{name}.yaml", changes or {})).choices.get("method")

    assert chosen("two_valleys") == "sddp"
    assert chosen("reservoir") != "sddp"
    assert chosen("two_valleys", {"cost.running": "sqrt(gas)", "horizon": 2}) != "sddp"


def test_the_example_against_a_plain_simulation():
    result = solve("two_valleys", {"horizon": 6})
    solution, found = result.solution, start(result)
    runs = roll_out(solution.model, solution.controller(), result.problem.starts.T, episodes=1000)
    assert not runs.violations.any()
    assert found["simulated"] == approx(runs.cost.mean(), abs=4 * runs.cost.std() / 1000**0.5)
    assert found["bound"] == approx(found["simulated"], rel=0.01)


def test_the_plan_for_the_mean_gives_the_optimum_with_no_noise_at_once():
    changes = {"system.noise.w": {"values": [2.5]}, "horizon": 30, "discount": 0.95, "cost.running": "max(4 - u, 0)"}
    first = start(by_cuts(STORE, changes, max_sweeps=1, status="limit"))
    # The stock of 5 meets one step's demand, and 3.5 of the next; after that 1.5 is short at every step.
    assert first["bound"] == approx(0.5 * 0.95 + 1.5 * sum(0.95**k for k in range(2, 30)))


def test_vectors_with_a_noise_of_rows_add_up():
    """Two stores that share nothing but the order of their outcomes."""
    changes = {
        "system.states.x.size": 2,
        "system.actions.u.size": 2,
        "system.noise.w.values": [[0, 0], [2, 2], [7, 7]],
        "cost.running": "sum((1 + step) * max(4 - u, 0) + 6 * max(2 - u, 0))",
        "starts": [{"x": [5, 1]}],
    }
    assert start(by_cuts(STORE, changes))["bound"] == approx(whole_tree(5) + whole_tree(1), rel=1e-4)


def test_exponential_demand_meets_the_newsvendors_fractile():
    found = start(by_cuts(NEWSVENDOR, {"system.noise.d": {"distribution": "exponential", "scale": 2}}, accuracy=0.01))
    assert found["value"] == approx(2 * 2 * (1 + np.log(3)), abs=found["error_estimate"])


def test_spent_work_ends_it_with_an_honest_error(monkeypatch):
    monkeypatch.setattr("dpcli.methods.sddp.MOST_PROGRAMS", 1)
    result = solve("two_valleys", status="inaccurate")
    assert result.stopped_by == "budget" and "max_seconds" in result.warnings[0]
    assert start(result)["error_estimate"] >= start(result)["simulated"] - start(result)["bound"] > 0
