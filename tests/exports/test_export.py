import csv
import ctypes
import runpy
import shutil
import subprocess
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from folders import PROBLEMS

import dpcli
from dpcli.api import export
from dpcli.expr.c_source import CSource
from dpcli.expr.graph import apply, evaluate, variable
from dpcli.expr.numpy_source import NumpySource
from dpcli.expr.operations import OPERATIONS, Data
from dpcli.model.step import Model
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import roll_out
from dpcli.spec.load import reload

LIBRARIES = count()
FLOATS = np.ctypeslib.ndpointer(np.float32, flags="C")

# A wrapped axis, an irregular one, listed states out of order, a bound that moves, a word action and a period.
MIXED = {
    "name": "9 θ-mix",
    "description": '*/ #error no ??/\n""" /* \\\nraise SystemExit # coding: rot13 \u202e\0',
    "parameters": {"cap": {"at": [0, 1, 4], "values": [0.3, 0.5, 1.1]}, "price": [1, 3, 2]},
    "system": {
        "states": {
            "θ": {"range": [-1, 1], "edge": "wrap"},
            "float": {"range": [0.5, 4], "edge": "clip"},
            "value": {"values": [0.7, 0.1], "transition": [[0.9, 0.1], [0.2, 0.8]]},
        },
        "actions": {"lambda": {"range": ["-cap(float)", "cap(float)"]}, "gear": {"values": ["low", "high"]}},
        "next": {"θ": "θ + 0.2 * lambda + 0.1 * value", "float": "float + 0.3 * (gear == high) - 0.1"},
    },
    "cost": {"running": "2 * sin(pi * θ / 2)^2 + 0.1 * price[step] * lambda^2 + 0.1 * (float - 2)^2"},
    "period": 3,
    "discount": 0.8,
    "grid": {"θ": 24, "float": {"values": [0.5, 0.7, 1, 1.4, 2, 2.3, 3, 4]}},
    "starts": [{"θ": 0.9, "float": 1, "value": 0.1}],
}


def solved(folder, spec, changes=None, **options):
    return dpcli.load(dpcli.solve(spec, changes, output=folder, report=False, threads=1, **options).folder)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return solved(tmp_path_factory.mktemp("run"), PROBLEMS / "pendulum.yaml", {"grid": {"theta": 64, "omega": 65}})


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return solved(tmp_path_factory.mktemp("run"), MIXED)


def compiled(file, *flags):
    if not (compiler := shutil.which("cc")):
        pytest.skip("there is no C compiler")
    library = file.with_name(f"library{next(LIBRARIES)}.so")
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wconversion", "-Wdouble-promotion"]
    subprocess.run([compiler, *strict, "-shared", "-fPIC", "-o", library, file, *flags], check=True)
    return ctypes.CDLL(str(library.absolute()))


def controller_in(facts, run):
    """The file that was written, as `roll_out` takes it."""
    if facts["format"] == "python":
        action = runpy.run_path(facts["path"])["action"]
        return lambda states, step: action(states.T, step).T
    timed = bool(run.problem.horizon or run.problem.period)
    function = compiled(Path(facts["path"]), "-lm")[facts["function"] + "_at" * timed]
    function.argtypes, function.restype = [ctypes.c_void_p, *[ctypes.c_long] * timed, ctypes.c_void_p], None

    def control(states, step):
        x, u = states.T.astype(np.float32, order="C"), np.zeros((states.shape[1], len(run.problem.actions)), np.float32)
        into, out = x.ctypes.data, u.ctypes.data
        for i in range(len(x)):
            function(into + i * x.strides[0], *[step] * timed, out + i * u.strides[0])
        return u.T.astype(float)

    return control


def closed_loop(facts, run):
    found = roll_out(run.model, controller_in(facts, run), run.problem.starts.T)
    assert VIOLATION not in found.ended
    return run.problem.sign * found.cost


def scattered(run, size=300):
    random = np.random.default_rng(1)
    columns = [
        random.uniform(state.low, state.high, size) if state.values is None else random.choice(state.values, size)
        for state in run.problem.states
    ]
    return np.array(columns, np.float32).astype(float)


@pytest.mark.parametrize("to, dtype", [("c", "float"), ("c", "int16"), ("c", "int8"), ("python", "int8")])
def test_the_reported_cost_is_what_the_file_incurs(pendulum, tmp_path, to, dtype):
    facts = export(pendulum, to, tmp_path / f"policy.{to}", dtype=dtype)
    assert closed_loop(facts, pendulum) == pytest.approx([facts["starts"][0]["simulated"]], rel=1e-12)
    assert facts["simulated"] == pytest.approx(pendulum.summary["starts"][0]["simulated"], rel=0.03)
    assert facts["simulated"] == pytest.approx(min(facts["tried"].values()), rel=1e-5)
    assert facts["table_bytes"] == 64 * 65 * {"float": 4, "int16": 2, "int8": 1}[dtype]
    assert facts["bytes"] == Path(facts["path"]).stat().st_size and not facts["warnings"]


def test_a_table_in_c_needs_no_library_and_survives_any_input(pendulum, tmp_path):
    export(pendulum, "c", tmp_path / "p.c", policy="cubic")
    function = compiled(tmp_path / "p.c", "-nostdlib", "-fno-stack-protector").pendulum_action
    function.argtypes, u = [FLOATS, FLOATS], np.zeros(1, np.float32)
    for x in ([1e30, -1e30], [0, np.inf], [np.pi, 10], [-np.pi, -10], [np.nan, 0], [0, np.nan], [np.inf, 0]):
        function(np.array(x, np.float32), u)
        assert abs(u[0]) <= 10 if np.isfinite(x[0]) and not np.isnan(x[1]) else np.isnan(u[0])


@pytest.mark.parametrize("policy", ["nearest", "linear", "cubic"])
def test_each_reading_is_the_runs_own(mixed, tmp_path, policy):
    states = scattered(mixed)
    for to, tolerance in (("python", 1e-6), ("c", 2e-5)):
        control = controller_in(export(mixed, to, tmp_path / f"mixed.{to}", policy=policy), mixed)
        for step in (0, 1, 5, -1):
            assert control(states, step) == pytest.approx(mixed.controller(policy)(states, step % 3), abs=tolerance)


def test_quantised_actions_stay_legal(mixed, tmp_path):
    facts, states = export(mixed, "c", tmp_path / "mixed.c", policy="linear", dtype="int8"), scattered(mixed)
    push, gear = controller_in(facts, mixed)(states, 0)
    assert facts["function"] == "dp_9___mix_action"
    assert (np.abs(push) <= np.interp(states[1], [0, 1, 4], [0.3, 0.5, 1.1])).all() and set(gear) == {0, 1}
    assert np.median(np.abs(push - mixed.controller("linear")(states, 0)[0])) < 1.1 / 254


def test_blending_stops_at_a_switch(tmp_path):
    system = {"states": {"x": {"range": [-1, 1], "edge": "clip"}}, "actions": {"u": {"range": [-1, 1]}}}
    spec = {"system": system | {"next": {"x": "x"}}, "cost": {"running": "u * (x - 0.03)"}, "discount": 0.5}
    run = solved(tmp_path / "run", spec | {"grid": {"x": 11}})
    facts = export(run, "python", tmp_path / "switch.py", policy="linear")
    assert np.abs(controller_in(facts, run)(np.linspace(-1, 1, 999)[None], 0)) == pytest.approx(1)
    assert "no starts" in facts["warnings"][0] and len(facts["starts"]) == 8


def test_spending_a_whole_stock_does_not_overdraw_it(tmp_path):
    system = {"states": {"w": {"range": [0, 1]}}, "actions": {"c": {"range": [0, "w"]}}, "next": {"w": "w - c"}}
    spec = {"system": system, "reward": {"running": "c"}, "horizon": 2, "discount": 0.5, "grid": {"w": 41}}
    run = solved(tmp_path / "run", spec | {"starts": [{"w": w} for w in (0.1, 0.3, 0.6, 0.81)]})
    assert closed_loop(export(run, "c", tmp_path / "cake.c"), run) == pytest.approx([0.1, 0.3, 0.6, 0.81], rel=1e-5)


def test_a_path_along_the_edge_of_the_feasible_set_stays_inside(tmp_path):
    run = solved(tmp_path / "run", PROBLEMS / "fishery.yaml", {"system.dt": 1, "horizon": 200})
    facts = export(run, "c", tmp_path / "fishery.c")
    assert closed_loop(facts, run) == pytest.approx([facts["simulated"]])
    assert facts["simulated"] == pytest.approx(450, rel=0.04)


@pytest.mark.parametrize("horizon", [None, 6])
def test_lqr_exports_its_gains(tmp_path, horizon):
    run = solved(tmp_path / "run", PROBLEMS / "lqg.yaml", {"horizon": horizon} if horizon else None, method="lqr")
    facts, states = export(run, "c", tmp_path / "lqg.c"), scattered(run)
    assert facts["policy"] == "gains" and facts["bytes"] < 4000
    step = 4 if horizon else 0
    assert controller_in(facts, run)(states, step) == pytest.approx(run.controller()(states, step), abs=1e-5)
    assert facts["simulated"] == pytest.approx(run.simulate().trajectories[0]["cost"], rel=1e-5)
    export(run, "npz", tmp_path / "lqg.npz")
    saved = np.load(tmp_path / "lqg.npz")
    corner = saved["value"][0] if horizon else saved["value"]
    assert corner[3, 5] == pytest.approx(run.value([saved["axis_x"][3], saved["axis_v"][5]]))


@pytest.mark.slow
@pytest.mark.parametrize("method, most", [("random-states", 60), ("adaptive-grid", 4000)])
def test_solutions_without_a_grid(tmp_path, method, most):
    run = solved(tmp_path / "run", PROBLEMS / "pendulum.yaml", {"solver.max_states": most}, method=method)
    for to in ("c", "python"):
        facts = export(run, to, tmp_path / f"policy.{to}")
        assert closed_loop(facts, run) == pytest.approx([facts["simulated"]], rel=1e-6)
        assert facts["simulated"] < 1.05 * facts["run_simulated"]


def test_tables_carry_their_coordinates(mixed, tmp_path):
    value, policy = (np.load(mixed.folder / f"{name}.npy") for name in ("value", "policy"))
    export(mixed, "npz", tmp_path / "t.npz")
    saved = np.load(tmp_path / "t.npz")
    assert np.array_equal(saved["value"], value) and np.array_equal(saved["policy"], policy)
    assert saved["axis_value"].tolist() == [0.7, 0.1] and saved["words_gear"].tolist() == ["low", "high"]
    facts = export(mixed, "csv", tmp_path / "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["step", "θ", "float", "value", "value.1", "lambda", "gear"]
    assert len(rows) == facts["rows"] == 3 * 24 * 8 * 2
    for row in rows[::37]:
        step, *state, worth, push = map(float, row[:-1])
        assert worth == pytest.approx(mixed.value(state, int(step)), rel=1e-6)
        stored = mixed.action(state, int(step), "nearest")
        assert [push, ["low", "high"].index(row[-1])] == pytest.approx(stored)


def test_csv_marks_infeasible_states_and_the_horizon(dp):
    for name in ("ridge", "coins"):
        dp(f"solve {name}.yaml --no-report")
        assert dp(f"export outputs/{name} --to csv -o {name}.csv").code == 0
    assert Path("ridge.csv").read_text().splitlines()[1] == "-1.0,inf,"
    assert Path("coins.csv").read_text().splitlines()[-1] == "4,4,40.0,"
    facts = dp("export outputs/coins --to python -o coins.py --json").json
    assert facts["starts"][0]["simulated"] == facts["starts"][0]["run_simulated"]
    assert runpy.run_path("coins.py")["action"]([1], step=99).tolist() == [0]


def test_a_refusal_loses_nothing(pendulum, tmp_path):
    before, kept = (pendulum.folder / "policy.npy").read_bytes(), tmp_path / "kept"
    kept.write_text("mine")
    system = {"states": {"n": {"range": [0, 299], "integer": True}}, "next": {"n": "n"}}
    spec = {"system": system, "cost": {"running": "n"}, "discount": 0}
    idle = solved(tmp_path / "idle", spec)
    wide = {"system.actions": {"u": {"range": [0, 299], "integer": True}}, "cost.running": "abs(u - n)"}
    for run, to, path, options, cause in [
        (pendulum, "npz", pendulum.folder / "policy.npy", {}, "part of the run"),
        (pendulum, "csv", tmp_path, {}, "cannot be written"),
        (pendulum, "rust", kept, {}, "--to is one of"),
        (pendulum, "csv", kept, {"dtype": "int8"}, "is a table"),
        (idle, "c", kept, {}, "no actions"),
        (solved(tmp_path / "wide", spec, wide), "c", kept, {"dtype": "int8"}, "300 values of u"),
    ]:
        with pytest.raises(dpcli.BadInput, match=cause):
            export(run, to, path, **options)
    assert kept.read_text() == "mine" and (pendulum.folder / "policy.npy").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["idle", "kept", "wide"]


def test_every_operation_prints_as_it_evaluates(tmp_path):
    a, b, c = map(variable, "abc")
    grid = Data("t", np.arange(6.0).reshape(3, 2) ** 2, (np.array([-1, 0.5, 2]), np.array([0, 1.0])))
    special = {"where": (a, b, c), "wrap": (a, -1, 2), "index": (a, b), "table": (a, b)}
    binary = ("lt", "le", "eq", "ne", "and", "or")
    roots = [
        apply(
            op,
            *special.get(op, (a, b)[: getattr(function, "nin", 1 + (op in binary))]),
            data=grid if op in ("index", "table") else None,
        )
        for op, function in OPERATIONS.items()
    ]
    roots += [a - -2.0, apply("min", a, np.inf), apply("max", a, -1e300)]
    numbers = [-2.5, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, np.nan]
    points = np.array(np.meshgrid(numbers, numbers, [7])).reshape(3, -1)
    wanted = np.array(evaluate(roots, dict(zip("abc", points, strict=True))))
    names = {name: f"x[{k}]" for k, name in enumerate("abc")}

    python = NumpySource(np.float64)
    results = python.results(roots, names)
    (tmp_path / "all.py").write_text("\n".join([python.helpers(), *python.lines, f"found = [{', '.join(results)}]"]))
    with np.errstate(all="ignore"):
        found = runpy.run_path(tmp_path / "all.py", {"np": np, "real": np.float64, "x": points, **python.arrays})
    np.testing.assert_allclose(found["found"], wanted, rtol=1e-12)

    source = CSource("all_")
    stores = [f"u[{k}] = {result};" for k, result in enumerate(source.results(roots, names))]
    parts = ["#include <math.h>", *source.definitions(), source.helpers(), "void all(const float *x, float *u) {"]
    (tmp_path / "all.c").write_text("\n".join([*parts, *source.lines, *stores, "}\n"]))
    function, u = compiled(tmp_path / "all.c", "-lm").all, np.zeros(len(roots), np.float32)
    function.argtypes = [FLOATS, FLOATS]
    for x, expected in zip(points.T, wanted.T, strict=True):
        function(x.astype(np.float32, order="C"), u)
        np.testing.assert_allclose(u, expected, rtol=1e-5, atol=1e-6, err_msg=str(x))


@pytest.mark.parametrize("to", ["python", "c"])
def test_plans_are_exported_with_their_table(tmp_path, to):
    run = solved(tmp_path / "run", "pendulum", {"grid": {"theta": 16, "omega": 17}, "solver.policy": "plan"})
    facts, states = dpcli.export(run, to, tmp_path / f"policy.{to[:2]}"), scattered(run)
    assert facts["simulated"] == pytest.approx(5.6337, rel=1e-3)
    exported = controller_in(facts, run)(states, 0).T
    assert np.isclose(exported, run.action(states.T), atol=1e-3).mean() > 0.97


def test_a_table_hands_over_to_the_regulator(tmp_path):
    run = solved(tmp_path / "run", "pendulum", {"grid": {"theta": 41, "omega": 40}})  # upright is no node
    facts = dpcli.export(run, "python", tmp_path / "policy.py")
    assert facts["policy"].endswith("and regulator")
    assert facts["starts"][0]["ended"] == "settled"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "heavier"),
    [
        ("cart_pole_swing", {"parameters.m": 0.309, "parameters.M": 1.03}),
        ("two_link", {"parameters.rod": "1.03 * (1 + 0.1^2) / 12", "parameters.g": 9.81 * 1.03}),
    ],
)
def test_plans_swing_up_and_hold_a_plant_that_is_3_percent_off(tmp_path, name, heavier):
    run = dpcli.solve(name, {"grid": {}}, output=tmp_path / "run", report=False)
    plant = Model(reload(run.problem, heavier))
    exported = [controller_in(export(run, to, tmp_path / file), run) for to, file in (("python", "a.py"), ("c", "a.c"))]
    for controller in (run.controller(), *exported):
        found = roll_out(plant, controller, run.problem.starts.T, steps=1500)
        assert VIOLATION not in found.ended and np.abs(found.final).max() < 1e-2
