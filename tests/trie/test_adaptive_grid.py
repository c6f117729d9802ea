import copy

import numpy as np
import pytest
import yaml
from folders import PROBLEMS

import dpcli
from dpcli.bellman.arguments import KEEP, Ahead, Legs
from dpcli.bellman.point_backup import PointBackup
from dpcli.iterate.method import Context
from dpcli.methods import driver
from dpcli.model.step import Model
from dpcli.simulate.rollout import roll_out
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem
from dpcli.trie.kernels import back_up_states
from dpcli.trie.setup import uniform_grid
from dpcli.trie.trie import Trie, checked_links

RULES = ("auto", "value", "nonlinearity", "policy", "influence")

# Only |x| <= 0.5 can be held within the range.
RIDGE = {
    "system": {
        "states": {"x": {"range": [-1, 1]}},
        "actions": {"u": {"range": [-0.5, 0.5]}},
        "next": {"x": "2 * x + u"},
    },
    "cost": {"running": 1},
    "discount": 0.5,
    "starts": [{"x": 0.49}],
}

# The shorter way round a circle to a narrow goal that holds no node of the root grid.
CIRCLE = {
    "system": {
        "dt": 0.002,
        "states": {"a": {"range": [0, 1], "edge": "wrap"}},
        "actions": {"u": {"values": [-1, 1]}},
        "derivatives": {"a": "u"},
    },
    "cost": {"running": 1, "stop": [{"when": "abs(a - 0.11) <= 0.003"}]},
    "starts": [{"a": 0.9}, {"a": 0.4}],
}


def problem_of(source, **options):
    source = PROBLEMS / f"{source}.yaml" if isinstance(source, str) else copy.deepcopy(source)
    return load_problem(
        source, {f"solver.{key}": value for key, value in {"method": "adaptive-grid", **options}.items()}
    )


def solved(source, context=None, **options):
    return driver.solve(problem_of(source, **options), context or Context(threads=1))


def start_of(result, position=0):
    return result.summary()["starts"][position]


def box(dimensions):
    """Its first axis is periodic."""
    names = [f"x{k}" for k in range(dimensions)]
    states = {name: {"range": [-1, 2], "edge": "clip" if k else "wrap"} for k, name in enumerate(names)}
    system = {"states": states, "next": {name: f"0.8 * {name} + 0.1" for name in names}}
    return {"system": system, "cost": {"running": " + ".join(f"{name}^2" for name in names)}, "discount": 0.7}


@pytest.fixture(scope="module")
def car():
    return solved("car_on_hill", max_states=20_000)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 5])
def test_random_splits_tile_the_box_and_add_the_foretold_nodes(dimensions):
    generator = np.random.default_rng(dimensions)
    trie = Trie(uniform_grid(Model(problem_of(box(dimensions))), [2] * dimensions))
    for _ in range(6):
        cells = generator.permutation(len(trie.leaves))[: 1 + len(trie.leaves) // 3]
        axes = generator.integers(dimensions, size=len(cells))
        finer = trie.split(cells, axes)
        assert finer.size == trie.sizes_after(cells, axes)[-1]
        assert trie.split(cells[:1], axes[:1]).size == trie.sizes_after(cells, axes)[0]
        assert np.array_equal(finer.states[:, finer.nodes_of(trie)], trie.states)
        trie = finer
    assert trie.widths.prod(axis=0).sum() == pytest.approx(1)
    assert np.unique(trie.states, axis=1).shape[1] == trie.size
    assert trie.states[0].max() < 2
    assert np.array_equal(checked_links(trie.root, trie.links), trie.links)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
def test_look_up_agrees_with_a_plain_search_and_kuhn_interpolation(dimensions):
    solution = solved(box(dimensions), max_states=600, split="value").solution
    generator, cells = np.random.default_rng(0), solution.landmarks()
    table, points = generator.random(solution.size), generator.uniform(-1, 2, (dimensions, 100))
    for point, read, found in zip(points.T, *solution.cells.read(table, points), strict=True):
        (cell,) = np.flatnonzero(((point >= cells["low"].T) & (point < cells["high"].T)).all(axis=1))
        shares = (point - cells["low"][:, cell]) / (cells["high"] - cells["low"])[:, cell]
        order = np.argsort(-shares)
        vertices = solution.trie.corners[cell, np.cumsum([0, *(1 << order)])]
        assert found == cell
        assert read == pytest.approx(-np.diff([1, *shares[order], 0]) @ table[vertices])


def test_the_car_meets_its_target_within_the_cap(car):
    start = start_of(car)
    assert car.status == "converged" and not car.warnings
    assert car.solution.size <= 20_000
    assert start["simulated"] >= 0.385
    assert abs(start["value"] - 0.3954) <= 2 * start["error_estimate"] < 0.05


def test_the_chain_is_the_slope_of_the_backup(car):
    solution = car.solution
    nodes, weights = solution.cells.chain(Ahead(values=solution.table), solution.policy)
    nudge, backup, values = (
        np.random.default_rng(0).random(solution.size),
        PointBackup(solution.cells.scheme.segment, solution.cells.kernel(back_up_states), 1),
        [],
    )
    for table in (solution.table, solution.table + nudge):
        backup.kernel.bind(Ahead(values=table), KEEP, Legs(longest=solution.segment_steps))
        backup.actions(solution.trie.states, solution.policy)
        values.append(backup.q.copy())
    np.testing.assert_allclose(values[1] - values[0], (weights * nudge[nodes]).sum(axis=(0, 1)), atol=1e-12)


def test_a_segment_leaves_its_start_behind(car):
    solution = car.solution
    nodes, weights = solution.cells.chain(Ahead(values=solution.table), solution.policy)
    own = (weights * (nodes == np.arange(solution.size))).sum(axis=(0, 1))
    assert (own > 0).mean() < 1e-3


def test_every_policy_reader_drives_the_car_home(car):
    model = car.solution.model
    for how in ("nearest", "linear"):
        assert -roll_out(model, car.solution.controller(how), model.problem.starts.T).cost[0] > 0.3
    with pytest.raises(BadInput, match="cubic"):
        car.solution.controller("cubic")


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_fills_the_cap_and_beats_the_root_grid(rule):
    result = solved("car_on_hill", split=rule, max_states=4000)
    assert result.status == "converged"
    assert 3990 <= result.solution.size <= 4000
    assert 0.3 < start_of(result)["value"] < 0.4  # the root grid gives 0.24


def test_threads_and_a_resume_change_no_bit():
    whole, kept = solved("double_integrator", max_states=2500), []
    problem = problem_of("double_integrator", max_states=2500, max_sweeps=len(whole.history) // 2)
    cut = driver.solve(problem, Context(threads=2), lambda snapshot, _: kept.append(snapshot.checkpoint()))
    assert cut.status == "limit"
    resumed = solved("double_integrator", Context(threads=3, resume=kept[-1]), max_states=2500)
    for name in ("table", "node_margins", "policy"):
        assert np.array_equal(getattr(resumed.solution, name), getattr(whole.solution, name))


def test_least_time_with_forbidding_edges_and_no_discount():
    result = solved("double_integrator", accuracy=0.02)
    assert result.status == "converged" and result.solution.size < 50_000
    assert start_of(result)["value"] == pytest.approx(1.97, rel=0.02)
    assert start_of(result)["simulated"] == pytest.approx(1.97, rel=0.011)
    x, v = states = np.random.default_rng(0).uniform(-2, 2, (2, 500))
    overshoot = np.abs(x + v * np.abs(v) / 2) - 2
    wrong = np.isinf(result.solution.values(states)) != (overshoot > 0)
    assert np.abs(overshoot[wrong]).max(initial=0) < 0.05


def test_noise_against_the_riccati_equation():
    start = start_of(solved("lqg", accuracy=0.02))
    assert abs(start["value"] - 11.71047) <= start["error_estimate"] <= 0.02 * start["value"]


def test_a_markov_chain_beside_a_continuous_state():
    start = start_of(solved("growth", accuracy=1e-4))
    assert start["value"] == pytest.approx(-27.08986, rel=1e-4)
    assert start["action"]["c"] == pytest.approx(0.25709, rel=0.01)


def test_a_narrow_goal_is_found_across_the_seam():
    result = solved(CIRCLE)
    for position, (time, action) in enumerate([(0.208, 1), (0.288, -1)]):
        assert start_of(result, position)["value"] == pytest.approx(time, rel=0.015)
        assert start_of(result, position)["action"] == {"u": action}


def test_the_feasible_set_is_neither_eaten_nor_overstated():
    result = solved(RIDGE)
    assert result.status == "converged"
    assert result.solution.values(np.array([[-0.495, 0.495, 0.505]])) == pytest.approx([2, 2, np.inf], rel=1e-3)
    assert solved(RIDGE | {"starts": [{"x": 0.52}]}, max_states=100).status == "infeasible"


def test_each_start_comes_to_the_nearer_of_two_rests():
    system = {"dt": 0.01, "states": {"x": {"range": [-1, 1]}}, "actions": {"u": {"range": [-2, 2]}}}
    wells = {"system": system | {"derivatives": {"x": "u"}}, "cost": {"running": "(x^2 - 0.3)^2 + u^2"}}
    result = solved(wells | {"starts": [{"x": -0.9}, {"x": 0.9}]})
    exact = 2 * (0.9**3 / 3 - 0.3 * 0.9 + 2 / 3 * 0.3**1.5)  # the integral of 2 |x^2 - 0.3| from the rest
    for position in (0, 1):
        assert start_of(result, position)["value"] == pytest.approx(exact, rel=0.01)
        assert start_of(result, position)["simulated"] == pytest.approx(exact, rel=0.01)


def test_a_total_that_grows_for_ever_is_unbounded():
    assert solved(box(1) | {"discount": 1, "starts": [{"x0": 0}]}).status == "unbounded"


def test_states_that_never_arrive_do_not_spoil_those_that_do():
    states, actions = {"x": {"range": [-2, 2], "edge": "clip"}}, {"u": {"values": [-1, 1]}}
    system = {"dt": 0.02, "states": states, "actions": actions, "derivatives": {"x": "x + u"}}
    cost = {"running": 1, "stop": [{"when": "abs(x) <= 0.02"}]}
    result = solved({"system": system, "cost": cost, "starts": [{"x": 0.8}]})
    assert result.status == "converged"
    assert result.solution.values(np.array([[0.8, 1.5]])) == pytest.approx([np.log(0.98 / 0.2), np.inf], rel=0.015)


def test_a_stated_tolerance_bounds_the_residual():
    result = solved(box(2), max_states=500, tolerance=1e-9)
    assert result.status == "converged"
    assert result.last.residual * 0.7 / 0.3 <= result.last.error <= 1e-9


def test_the_saved_run_has_its_documented_arrays_and_loads_the_same(dp, workdir):
    (workdir / "ridge.yaml").write_text(yaml.safe_dump(RIDGE | {"solver": {"method": "adaptive-grid"}}))
    summary = dp("solve ridge.yaml -o run --no-report --json").json
    states, value, policy = (np.load(f"run/{name}.npy") for name in ("states", "value", "policy"))
    assert states.shape == policy.shape == (summary["states"], 1)
    assert np.array_equal(np.isinf(value), np.isnan(policy[:, 0]))
    assert np.array_equal(np.isinf(value), np.abs(states[:, 0]) > 0.5)
    with np.load("run/trie.npz") as saved:
        arrays = dict(saved)
    assert np.array_equal(states[arrays["corners"][:, 0]], arrays["low"])
    assert np.array_equal(states[arrays["corners"][:, -1]], arrays["high"])
    run = dpcli.load("run")
    assert run.value([0.49]) == summary["starts"][0]["value"]
    assert run.action([0.49])[0] == summary["starts"][0]["action"]["u"]

    arrays["links"][0] = 1 << 30
    np.savez("run/trie.npz", **arrays)
    assert dp("query run --at x=0").code == 2


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("reactor", {}, "no horizon.*value-iteration"),
        (box(1) | {"period": 2}, {}, "no period.*value-iteration"),
        (box(1) | {"discount": 1, "criterion": "average"}, {}, "average.*value-iteration"),
        (box(9), {}, "at most 8.*random-states"),
        (box(2), {"max_states": 5}, "have 6 states"),
        (box(2), {"max_states": 10**10}, "can be at most"),
    ],
)
def test_what_it_cannot_take_is_refused_before_solving(source, options, message):
    with pytest.raises(BadInput, match=message):
        driver.plan(problem_of(source, **options))


def test_the_plan_states_the_cap():
    plan = driver.plan(problem_of("car_on_hill", max_states=5000, split="policy"))
    assert (plan.states, plan.choices["split"], plan.choices["segment"]) == (5000, "policy", "cell")


@pytest.mark.slow
def test_the_pendulum_swings_up_with_no_discount():
    start = start_of(solved("pendulum"))
    assert start["value"] == pytest.approx(5.6337, rel=0.01)
    assert start["simulated"] == pytest.approx(5.6337, rel=0.01)


@pytest.mark.slow
def test_sampled_noise_along_cell_segments():
    start = start_of(solved("lqg", segment="cell", samples=16, max_states=3000))
    assert start["value"] == pytest.approx(11.71047, rel=0.1)


def test_ranges_far_wider_than_the_paths_do_not_loosen_the_accuracy():
    system = {"states": {"x": {"range": [-4000, 4000], "edge": "extend"}}, "actions": {"u": {"range": [-5, 5]}}}
    system |= {"noise": {"w": {"distribution": "normal", "mean": 0, "std": 0.3}}, "next": {"x": "0.9 * x + u + w"}}
    document = {"system": system, "cost": {"running": "(x - 1)^2 + u^2"}, "discount": 0.9, "starts": [{"x": -1}]}
    found, exact = (
        driver.solve(load_problem(document | {"solver": {"method": method}})).assessment.value
        for method in ("adaptive-grid", "lqr")
    )
    assert found == pytest.approx(exact, rel=0.01)
