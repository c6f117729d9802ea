"""Damaged runs, input past a limit, odd text and racing solves: a clear error or the right result, never a crash."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

import dpcli
from dpcli.methods.registry import SOLUTIONS
from dpcli.spec import limits

LINE = {
    "system": {
        "states": {"x": {"range": [-2, 2], "edge": "clip"}},
        "actions": {"u": {"range": [-1, 1]}},
        "next": {"x": "x + u"},
    },
    "cost": {"running": "x^2 + u^2"},
    "discount": 0.8,
    "starts": [{"x": 1}],
}
NOISY = {"system.noise": {"w": {"distribution": "normal", "std": 0.3}}, "system.next.x": "x + u + w"}
RUNS = {
    "grid": {"grid": {"x": 21}},
    "grid with holes": {"grid": {"x": 21}, "system.states.x.edge": "forbid", "system.next.x": "1.8 * x + u"},
    "grid of averages": NOISY | {"grid": {"x": 21}, "discount": None, "criterion": "average"},
    "kd-trie": {"solver": {"method": "adaptive-grid", "max_states": 60}},
    "local-models": {"solver": {"method": "random-states", "max_states": 20, "max_sweeps": 1}},
    "random-grid": NOISY | {"solver": {"method": "random-states", "max_states": 40}},
    "reachable": {"system.actions.u": {"values": [-0.7, 0, 0.5]}, "horizon": 4},
    "plan": {"solver": {"policy": "plan"}},
    "grid that closes in": {
        "grid": {"x": 21},
        "horizon": 3,
        "system.actions.u.range": [-0.1, 0.1],
        "system.final": "x < -1.9",
    },
    "cuts": {"solver": {"method": "sddp"}, "system.states.x.edge": "forbid", "horizon": 3},
    "lqr": {"solver": {"method": "lqr"}},
    "lqr with a horizon": {"solver": {"method": "lqr"}, "horizon": 4},
}


@pytest.fixture(scope="module", params=RUNS)
def saved(request, tmp_path_factory):
    return dpcli.solve(LINE, RUNS[request.param], output=tmp_path_factory.mktemp("run"), report=False).folder


def misshapen(array):
    yield array[..., None]
    if array.ndim and array.size:
        yield from (array[:-1], array[..., :-1], array[..., :0])


def damaged_files(folder):
    """Each leaves one table of the run damaged, and says which."""
    for file in sorted(folder.glob("*.np[yz]")):
        whole = file.read_bytes()
        for data in (b"", whole[: len(whole) // 2], whole[:-4]):
            file.write_bytes(data)
            yield f"{file.name} cut to {len(data)} bytes"
        file.unlink()
        yield f"{file.name} missing"
        file.write_bytes(whole)
        if file.suffix == ".npy":
            for array in misshapen(np.load(file)):
                np.save(file, array)
                yield f"{file.name} of shape {array.shape}"
        else:
            with np.load(file) as archive:
                arrays = dict(archive)
            for name in arrays:
                for array in misshapen(arrays[name]):
                    np.savez(file, **arrays | {name: array})
                    yield f"{name} in {file.name} of shape {array.shape}"
        file.write_bytes(whole)


def edits(data):
    """Copies of JSON data, each with one entry changed or missing."""
    yield from (None, "x", [], {}, -1, 10**12)
    if isinstance(data, dict):
        for key, value in data.items():
            yield {other: item for other, item in data.items() if other != key}
            yield from (data | {key: edit} for edit in edits(value))
    elif isinstance(data, list) and data:
        yield from ([edit, *data[1:]] for edit in edits(data[0]))


def answers(folder):
    run, states = dpcli.load(folder), np.linspace(-2, 2, 9)[:, None]
    return [run.value(states), run.action(states), run.q(states, [0.5])]


def assert_refused_or_unharmed(folder, expected, damage):
    try:
        found = answers(folder)
    except dpcli.BadInput as error:
        assert str(folder) in error.faults[0].file, damage
    else:
        np.testing.assert_equal(found, expected, err_msg=damage)


def test_every_kind_of_solution_is_damaged_here():
    assert set(SOLUTIONS) <= set(RUNS)


def test_damaged_tables(saved, tmp_path):
    folder, expected = shutil.copytree(saved, tmp_path / "run"), answers(saved)
    for damage in damaged_files(folder):
        assert_refused_or_unharmed(folder, expected, damage)


def test_edited_settings_of_the_solution(saved, tmp_path):
    folder, expected = shutil.copytree(saved, tmp_path / "run"), answers(saved)
    summary = json.loads((saved / "summary.json").read_text())
    others = (summary["solution"] | {"kind": kind} for kind in SOLUTIONS)
    for edit in (*list(edits(summary["solution"]))[::5], *others):
        (folder / "summary.json").write_text(json.dumps(summary | {"solution": edit}))
        assert_refused_or_unharmed(folder, expected, str(edit))


@pytest.mark.parametrize(
    "change", [{"solver": {"seed": 5}}, {"grid": {"x": {"points": 21, "spacing": "power", "power": 2}}}], ids=str
)
def test_an_edited_problem_is_not_read_against_the_old_tables(saved, change, tmp_path):
    file = shutil.copytree(saved, tmp_path / "run") / "problem.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | change, sort_keys=False))
    with pytest.raises(dpcli.BadInput, match="changed after the solve"):
        answers(file.parent)


USES = ("query RUN --at x=1", "simulate RUN", "report RUN", "export RUN --to csv -o a.csv", "compare RUN RUN")


@pytest.mark.parametrize("line", [*USES, "solve walk.yaml --from-run RUN", "solve walk.yaml -o RUN --force"])
def test_every_command_refuses_a_newer_format(dp, line):
    file = dpcli.solve("walk.yaml", output="RUN", report=False).folder / "summary.json"
    file.write_text(file.read_text().replace('"format": 2', '"format": 3'))
    outcome = dp(line)
    assert outcome.code == 2 and "newer dp" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("line", [*USES, "compare RUN/summary.json walk.yaml --max-regression 1% -o page --force"])
def test_no_edit_of_a_summary_crashes_a_command(dp, line):
    file = dpcli.solve("walk.yaml", output="RUN", report=False).folder / "summary.json"
    summary, crashes = json.loads(file.read_text()), []
    for edit in edits({key: value for key, value in summary.items() if key not in ("solution", "fingerprint")}):
        if isinstance(edit, dict):
            file.write_text(json.dumps({key: summary[key] for key in ("solution", "fingerprint")} | edit))
            try:
                dp(line)
            except Exception as error:
                crashes.append(f"{error!r} with {[(key, edit[key]) for key in edit if edit[key] != summary[key]]}")
    assert not crashes, "\n".join(crashes)


def many(count, name, entry):
    return {f"{name}{k}": entry for k in range(count)}


def total(count, name):
    return " + ".join(many(count, name, None))


def with_system(**keys):
    return LINE | {"system": LINE["system"] | keys}


def many_states(count):
    states = many(count, "x", {"range": [0, 1]})
    plane = with_system(states=states, next={name: f"sin({name}) * u" for name in states})
    return plane | {"cost": {"running": "u^2"}, "starts": None}


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(20))
TOO_MUCH = {
    "file": ("#" * (limits.FILE_BYTES + 1), "larger than"),
    "nesting": ("a: " + "[" * 1_000_000, "nest"),
    "values": ("a: [" + "1," * 1_900_000 + "]", "values"),
    "aliases": (LAUGHS, "values"),
    "expression": (LINE | {"cost": {"running": "x+" * 1_000_000 + "x"}}, "longer than|characters"),
    "depth": (LINE | {"cost": {"running": "(" * 5000 + "x" + ")" * 5000}}, "nested"),
    "variables": (many_states(limits.VARIABLES + 1), f"{limits.VARIABLES:,}"),
    "horizon": (LINE | {"horizon": limits.STEPS + 1}, "1,000,000"),
    "period": (LINE | {"period": 1e15}, "1,000,000"),
    "ar1": (with_system(states={"x": {"ar1": {"rho": 0.5, "std": 1, "points": 1e5}}}, next=None), "1,000"),
    "listed outcomes": (with_system(noise={"w": {"values": [0] * (limits.NOISE_OUTCOMES + 1)}}), "100,000"),
    "joint outcomes": (
        with_system(noise=many(8, "w", {"values": list(range(20))}), next={"x": f"sin({total(8, 'w')}) * u"})
        | {"solver": {"expectation": "quadrature"}},
        "outcomes",
    ),
    "samples": (
        with_system(noise={"w": {"distribution": "normal", "std": 1}}, next={"x": "x + u + w"})
        | {"solver": {"method": "monte-carlo", "samples": 1e10}},
        "outcomes|samples",
    ),
    "quadrature nodes": (
        with_system(noise={"w": {"distribution": "normal", "std": 1}}, next={"x": "x + u + w"})
        | {"solver": {"expectation": "quadrature", "samples": 1e8}},
        "outcomes|samples",
    ),
    "poisson": (with_system(noise={"w": {"distribution": "poisson", "mean": 1e9}}, next={"x": "u + w"}), "mean"),
    "combinations": (
        with_system(actions=many(9, "u", {"values": list(range(10))}), let={"u": total(9, "u")}),
        "combinations",
    ),
    "integer action": (with_system(actions={"u": {"range": [0, 1e12], "integer": True}}), "combinations"),
    "action grid": (LINE | {"grid": {"u": 1e10}}, "combinations"),
    "one long axis": (LINE | {"grid": {"x": 1e12}}, "memory"),
    "many axes": (many_states(6) | {"grid": many(6, "x", 1000)}, "memory"),
    "many axes, no grid": (many_states(40) | {"solver": {"method": "value-iteration"}}, "memory"),
    "integer state": (with_system(states={"x": {"range": [0, 1e12], "integer": True}}, next={"x": "x"}), "memory"),
    "horizon and grid": (LINE | {"grid": {"x": 1e7}, "horizon": limits.STEPS}, "memory"),
    "more than the cap": (many_states(2) | {"grid": many(2, "x", 14_000)}, "memory"),
    "adaptive grid": (many_states(9) | {"solver": {"method": "adaptive-grid"}}, "8"),
    "random grid": (
        with_system(noise={"w": {"distribution": "normal", "std": 1}}, next={"x": "x + u + w"})
        | {"solver": {"method": "random-states", "max_states": 1e11}},
        "at most",
    ),
}
CAPPED = """
import resource
from dpcli.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize("case", TOO_MUCH)
def test_input_past_a_limit_is_refused_in_little_memory(case, tmp_path):
    problem, mention = TOO_MUCH[case]
    (tmp_path / "p.yaml").write_text(problem if isinstance(problem, str) else json.dumps(problem))
    command, one_thread = [sys.executable, "-c", CAPPED, "solve", "p.yaml", "--json"], {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | one_thread, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr[-500:]
    error = json.loads(done.stdout)["errors"][0]
    assert error["file"] == "p.yaml" and re.search(mention, error["message"]), error
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize("name", ["..", "../up", "/root", "a/b", "a\\b", "C:", ".", " ", "", "a\0b", "x" * 300])
def test_a_name_cannot_steer_a_path(dp, name):
    before = set(Path().rglob("*"))
    assert dp("solve walk.yaml --set", f"name={json.dumps(name)}").code == 2
    assert set(Path().rglob("*")) == before


def test_a_data_file_is_saved_inside_the_run_whatever_its_path(workdir):
    Path("price.csv").write_text("eur\n1\n2\n")
    Path("inner").mkdir()
    problem = LINE | {"parameters": {"p": {"file": "../price.csv", "column": "eur"}}, "cost": {"running": "p[1] * x^2"}}
    Path("inner/...yaml").write_text(json.dumps(problem | {"grid": {"x": 5}}))
    before = set(workdir.rglob("*.*"))
    folder = dpcli.solve("inner/...yaml", report=False).folder.resolve()
    assert folder.parent.parent == workdir / "outputs"
    assert all(path.is_relative_to(folder) for path in set(workdir.rglob("*.*")) - before if path.is_file())


MARKUP = "</script><b>&amp;]]> [bold]\x1b[31m\x9b\u202e */ ''' \"\"\"\n=1+1"


def test_odd_text_stays_text_in_every_output(dp):
    name = "=a&b [red] 'c' $(d) {0} %s"
    text = Path("coins.yaml").read_text().replace("toss", "投").replace("heads", "float").replace("move", "lambda")
    Path("odd.yaml").write_text(f"name: {json.dumps(name)}\ndescription: {json.dumps(MARKUP)}\n{text}", "utf-8")
    lines = [
        "check odd.yaml",
        "solve odd.yaml -o run",
        "simulate run --csv path.csv",
        "query run --at float=1",
        "compare run odd.yaml --junit junit.xml -o page",
        *(f"export run --to {to} -o out.{to}" for to in ("csv", "c", "python")),
    ]
    outcomes = [dp(line) for line in lines]
    assert [outcome.code for outcome in outcomes] == [0] * len(lines) and name in outcomes[1].out
    shown = [outcome.out + outcome.err for outcome in (*outcomes, dp("query run --at", MARKUP), dp("solve", MARKUP))]
    for text in (*shown, Path("out.c").read_text("utf-8"), Path("out.python").read_text("utf-8")):
        assert not set(text) & set("\x1b\x9b\u202e")
    for page in ("run/report.html", "page/comparison.html"):
        assert "</script><b>" not in Path(page).read_text("utf-8")
    assert ElementTree.parse("junit.xml").findall(".//testcase")
    with open("out.csv", encoding="utf-8", newline="") as stream:
        assert next(csv.DictReader(stream))["lambda"] == "投"
    controller = {}
    exec(Path("out.python").read_text("utf-8"), controller)
    assert controller["action"]([0]) == 0
    if compiler := shutil.which("cc"):
        subprocess.run([compiler, "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "out.c"], check=True)


@pytest.mark.parametrize("word", ["=1+x", "@SUM(A1)", "a,b", "<b>"])
def test_a_word_is_a_plain_name_so_no_spreadsheet_runs_it(dp, word):
    assert dp("check coins.yaml --set", f"system.actions.move.values=[{json.dumps(word)}, tip]").code == 2


def test_numbers_listed_beside_words_keep_their_values(dp):
    gears = {"values": [2, "idle", "min(0, 1)", 7]}
    problem = with_system(states={"x": gears}, actions={"u": gears}, next={"x": "u"}) | {"starts": [{"x": 7}]}
    run = dpcli.solve(problem, output="run")
    assert not run.summary["warnings"] and "x\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}7" in Path(
        "run/report.html"
    ).read_text("utf-8")
    assert dp("export run --to csv -o out.csv").code == 0
    with open("out.csv", encoding="utf-8", newline="") as stream:
        rows = [(row["x"], row["u"]) for row in csv.DictReader(stream)]
    assert rows == [("2", "0"), ("idle", "0"), ("0", "0"), ("7", "0")]


@pytest.mark.parametrize(("options", "codes"), [((), [0, 0, 0]), (("-o", "same"), [0, 2, 2])])
def test_solves_started_at_once_never_share_a_folder(workdir, options, codes):
    line = [sys.executable, "-m", "dpcli", "solve", "walk.yaml", "--no-report", "--json", *options, "--set"]
    racers = {n: subprocess.Popen([*line, f"parameters.price={n}"], stdout=subprocess.PIPE) for n in (1, 2, 3)}
    results = {price: json.loads(racer.communicate()[0]) for price, racer in racers.items()}
    assert sorted(racer.returncode for racer in racers.values()) == codes
    for price, result in results.items():
        assert result["status"] == "invalid" or dpcli.load(result["run"]).value([4]) == pytest.approx(10 * price)
