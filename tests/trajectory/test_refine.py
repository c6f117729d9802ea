import numpy as np
import pytest
from scipy.optimize import lsq_linear

from dpcli.expr.graph import evaluate
from dpcli.methods import driver
from dpcli.model.step import Model
from dpcli.simulate.rollout import ENDINGS, roll_out
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem
from dpcli.trajectory.limits import conjuncts
from dpcli.trajectory.refine import refine


def example(name, changes=None):
    return Model(load_problem(f"problems/{name}.yaml", changes))


def policy(*rules):
    return lambda x, step: np.array([np.broadcast_to(rule(*x), x.shape[1]) for rule in rules], float)


def refined(model, controller, **options):
    """Also checks that the recorded actions cost what is reported."""
    found = refine(model, controller, model.problem.starts[0], threads=1, **options)
    actions = iter(found.paths.actions)
    first = options.get("first_step", 0)
    again = roll_out(
        model, lambda *_: next(actions), model.problem.starts.T, steps=len(found.paths.actions), first_step=first
    )
    assert model.problem.discount.data < 1 or again.cost == pytest.approx(found.cost)
    return model.problem.sign * found.cost[0], ENDINGS[found.ended[0]], found


def cart(cost, system=None, actions=None, **rest):
    states = {"x": {"range": [-3, 3]}, "v": {"range": [-3, 3]}}
    system = {"dt": 0.02, "states": states, "actions": actions or {"u": {"range": [-1, 1]}}} | (system or {})
    system.setdefault("derivatives", {"x": "v", "v": "u"})
    return Model(load_problem({"system": system, "cost": cost, "starts": [{"x": -1, "v": 0}], **rest}))


BRAKING = policy(lambda x, v: np.clip(-x - 2 * v, -1, 1))


def test_the_pendulum_reaches_its_optimum_from_a_policy_that_never_balances():
    pumping = policy(lambda theta, omega: np.where(omega >= 0, 1.0, -1) * (omega**2 / 6 + 4.905 * np.cos(theta) < 4.8))
    model = example("pendulum", {"discount": 1})
    found = refine(model, pumping, model.problem.starts[0], threads=1)
    assert (found.cost[0], ENDINGS[found.ended[0]]) == (pytest.approx(5.6337, rel=1e-4), "settled")


@pytest.mark.parametrize(
    ("name", "action", "known"), [("reactor", 3, 0.13317), ("fishery", 0, 450.69), ("narrow_target", 0, 0.0125)]
)
def test_known_answers_from_a_constant_action_that_may_be_infeasible(name, action, known):
    cost, ended, _ = refined(example(name), policy(lambda *_: action))
    assert (cost, ended) == (pytest.approx(known, rel=1e-4), "horizon")


@pytest.mark.parametrize("seed", range(6))
def test_bounded_actions_match_bounded_least_squares(seed):
    generator, steps, discount = np.random.default_rng(seed), 8, 0.9
    push, drift = generator.normal(size=(2, 3)).round(2), (np.eye(2) + 0.3 * generator.normal(size=(2, 2))).round(2)
    system = {
        "states": {name: {"range": [-9, 9], "edge": "extend"} for name in "xy"},
        "actions": {name: {"range": [-0.2, 0.3]} for name in "abc"},
        "next": {
            name: " + ".join(f"({w}) * {v}" for w, v in zip(row, "xyabc", strict=True))
            for name, row in zip("xy", np.hstack([drift, push]), strict=True)
        },
    }
    cost = {"running": "x^2 + y^2 + 0.01 * (a^2 + b^2 + c^2)", "terminal": "x^2 + y^2"}
    problem = {
        "system": system,
        "cost": cost,
        "horizon": steps + 2,
        "discount": discount,
        "starts": [{"x": 2, "y": -1}],
    }
    state, rows = np.hstack([[[2], [-1]], np.zeros((2, 3 * steps))]), []
    for t in range(steps):
        action = np.eye(3, 1 + 3 * steps, 1 + 3 * t)
        rows.append(discount ** (t / 2) * np.vstack([state, 0.1 * action]))
        state = drift @ state + push @ action
    rows = np.vstack([*rows, discount ** (steps / 2) * state])
    best = 2 * lsq_linear(rows[:, 1:], -rows[:, 0], (-0.2, 0.3), method="bvls").cost
    found = refined(Model(load_problem(problem)), policy(*[lambda *_: 0] * 3), first_step=2)[0]
    assert found == pytest.approx(best, rel=1e-6)


def test_a_state_constraint_gives_the_bryson_denham_optimum():
    system = {"constraints": ["x <= 1 / 9"], "final": ["x == 0 and v == -1"], "dt": 0.01}
    model = cart({"running": "u^2 / 2"}, system, {"u": {"range": [-20, 20]}}, horizon=100, starts=[{"x": 0, "v": 1}])
    cost, ended, found = refined(model, policy(lambda x, v: np.where(v > -0.999, -5, 0)))
    assert (cost, ended) == (pytest.approx(4, rel=2e-3), "horizon")
    assert found.greatest[0] <= 1 / 9 + 1e-9


def test_the_time_of_a_stop_is_optimized():
    model = cart({"running": 1, "stop": [{"when": "abs(x) <= 0.02 and abs(v) <= 0.02"}]})
    cost, ended, _ = refined(model, BRAKING)
    assert (cost, ended) == (pytest.approx(1.97, abs=0.011), "stop")


def test_bounds_that_move_with_the_state_and_a_discounted_rest():
    model = example(
        "growth", {"system.states": {"k": {"range": [0.02, 0.5]}}, "parameters.z": 1, "starts": [{"k": 0.1}]}
    )
    saved = 0.36 * 0.96
    known = (np.log(1 - saved) + saved / (1 - saved) * np.log(saved)) / 0.04 + 0.36 / (1 - saved) * np.log(0.1)
    assert refined(model, policy(lambda k: 0.8 * k**0.36))[0] == pytest.approx(known, rel=1e-5)
    slow = cart({"running": "-v"}, None, {"u": {"range": [-1, "1 - v"]}}, horizon=50)
    assert refined(slow, policy(lambda *_: 0))[0] == pytest.approx(-np.exp(-1), rel=0.02)


def test_listed_actions_stay_and_the_result_is_never_worse():
    actions = {"u": {"range": [-1, 1]}, "gear": {"values": [1, 2]}}
    model = cart({"running": "x^2 + u^2"}, {"derivatives": {"x": "v", "v": "u * gear"}}, actions, horizon=40)
    seed = policy(lambda *_: 1, lambda *_: 1)
    cost, _, found = refined(model, seed)
    assert cost < roll_out(model, seed, model.problem.starts.T).cost[0]
    assert (found.paths.actions[:, 1] == 1).all()

    listed = cart({"running": "x^2"}, None, {"u": {"values": [0, 1]}}, horizon=5)
    assert not refined(listed, policy(lambda *_: 0))[2].paths.actions.any()


@pytest.mark.parametrize("cost", ["abs(x) + abs(u)", "floor(4 * abs(x)) + u^2", "x^2 + v^2 + u^2"])
@pytest.mark.parametrize("steps", [None, 5])
def test_rough_costs_and_short_runs_never_get_worse(cost, steps):
    model = cart({"running": cost}, {"dt": 0.2})
    own = roll_out(model, BRAKING, model.problem.starts.T, steps=steps)
    found, ended, _ = refined(model, BRAKING, steps=steps)
    assert found <= own.cost[0] * (1 if steps else 0.999)
    assert ended == ("steps" if steps else "settled")


def test_noise_is_refused():
    with pytest.raises(BadInput, match="noise"):
        refine(example("lqg"), BRAKING, np.zeros(2))


@pytest.mark.slow
def test_the_two_link_arm_from_a_coarse_table():
    problem = load_problem("problems/two_link.yaml", {"grid": dict.fromkeys(["q1", "q2", "v1", "v2"], 30)})
    solution = driver.solve(problem).solution
    assert refined(solution.model, solution.controller())[0] <= 10.31


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("max(abs(x), abs(v)) <= 0.5", 4),
        ("abs(x) + 2 * abs(v) < 1", 4),
        ("0.7 - max(x / -2, v) >= 0", 2),
        ("min(x, v) >= -abs(x)", 2),
        ("min(x, v) <= 0.3", 1),
        ("1 / abs(x) <= 2", 1),
    ],
)
def test_corners_of_a_condition_become_conditions_of_their_own(text, count):
    system = {"states": {name: {"range": [-1, 1]} for name in "xv"}, "next": {"x": "x", "v": "v"}}
    problem = load_problem({"system": system | {"constraints": [text]}, "cost": {"running": 1}, "horizon": 1})
    points = dict(zip("xv", np.random.default_rng(0).uniform(-1, 1, (2, 500)), strict=True))
    parts = conjuncts(problem.constraints)
    assert len(parts) == count
    assert np.array_equal(np.all(evaluate(parts, points), axis=0), evaluate(problem.constraints, points)[0] > 0)
