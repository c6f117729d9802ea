import errno
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dpcli
from dpcli.iterate.method import Context
from dpcli.runs import progress
from dpcli.runs.examples import examples
from dpcli.runs.folders import CHECKPOINT, WORK, claim_folder, claim_next
from dpcli.runs.identity import fingerprint
from dpcli.runs.solving import Destination, solve_and_save
from dpcli.spec.load import load_problem, save_problem

pytestmark = pytest.mark.usefixtures("workdir")


def solve(name, changes=None, **options):
    return dpcli.solve(f"{name}.yaml", changes, report=False, **options)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def same_tables(one, other):
    return all(np.array_equal(np.load(one / f), np.load(other / f)) for f in ("value.npy", "policy.npy"))


def interrupt(sweep, folder=None, failure=KeyboardInterrupt, **place):
    def watch(snapshot, result):
        if len(result.history) == sweep:
            raise failure

    with pytest.raises(failure) as caught:
        solve_and_save(load_problem("drift.yaml"), Context(), Destination(folder, **place), watch, None, 0)
    return caught.value


def test_a_run_holds_the_documented_files():
    folder = solve("coins").folder
    names = {path.name for path in folder.iterdir()}
    assert {"summary.json", "problem.yaml", "history.csv", "value.npy", "policy.npy", "axes.npz"} <= names
    assert names == {"summary.json", *json.loads((folder / "summary.json").read_text())["files"]}
    assert np.load(folder / "value.npy").shape == (5, 5)
    assert np.load(folder / "policy.npy").shape == (4, 5, 1)


@pytest.mark.parametrize("name", examples())
def test_saving_a_problem_keeps_its_fingerprint(name):
    problem = load_problem(examples()[name])
    save_problem(problem, "saved")
    assert fingerprint(load_problem("saved/problem.yaml")) == fingerprint(problem)


def test_numbers_count_up_and_the_newest_finished_run_is_meant():
    Path("outputs/walk/8").mkdir(parents=True)
    assert [solve("walk", {"parameters.price": price}).folder.name for price in (1, 2)] == ["9", "10"]
    claim_next(Path("outputs/walk"))
    for name in ("outputs/walk", "walk", "outputs/walk/10/summary.json"):
        assert dpcli.load(name).summary["starts"][0]["simulated"] == 20


def test_no_two_solves_share_a_folder():
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: claim_next(Path("outputs/x")), range(64)))
    assert len({claim.folder for claim in claims}) == 64
    claim = claim_folder(Path("mine"), may_hold_run=False)
    for options in ({}, {"force": True}, {"resume": True}):
        with pytest.raises(dpcli.BadInput, match="another solve"):
            solve("walk", output="mine", **options)
    claim.release()
    assert not Path("mine").exists()


def test_force_replaces_a_run_and_nothing_else():
    solve("walk", output="run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    with pytest.raises(dpcli.BadInput, match="--force"):
        solve("coins", output="run")
    with pytest.raises(dpcli.BadInput, match="not an integer"):
        solve("walk", {"parameters.stride": 0.5}, output="run", force=True)
    assert contents("run") == before
    summary = json.loads(Path("run/summary.json").read_text())
    Path("run/old.npy").touch()
    summary["files"] += ["old.npy", "../walk.yaml", str(Path("coins.yaml").absolute())]
    Path("run/summary.json").write_text(json.dumps(summary))
    solve("coins", output="run", force=True)
    assert dpcli.load("run").problem.name == "coins"
    assert [Path(name).exists() for name in ("run/notes.txt", "walk.yaml", "coins.yaml")] == [True] * 3
    assert not Path("run/old.npy").exists()


@pytest.mark.parametrize("name", ["thesis.tex", "summary.json"])
def test_force_refuses_a_folder_that_is_no_run(name):
    Path("mine").mkdir()
    Path("mine", name).write_text("{}")
    with pytest.raises(dpcli.BadInput):
        solve("walk", output="mine", force=True)
    assert contents("mine") == {Path(name): b"{}"}


def test_a_fault_found_while_solving_leaves_no_folder():
    for output in (None, "deep/er/run"):
        with pytest.raises(dpcli.BadInput):
            solve("walk", {"parameters.stride": 0.5}, output=output)
    assert not Path("outputs").exists() and not Path("deep").exists()


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("summary.json", lambda data: data[:50], "damaged"),
        ("summary.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "newer"),
        ("summary.json", lambda data: data.replace(b'"starts"', b'"other"'), "starts"),
        ("summary.json", lambda data: data.replace(b'"kind": "', b'"kind": "x'), "damaged"),
        ("value.npy", lambda data: data[:-8], "damaged"),
        ("value.npy", lambda data: data.replace(b"(11,)", b"(10,)"), "damaged"),
        ("policy.npy", lambda data: b"", "damaged"),
        ("problem.yaml", lambda data: b"", "problem.yaml"),
        ("problem.yaml", lambda data: data.replace(b"price * x", b"2 * x"), "changed"),
    ],
)
def test_a_damaged_run_gives_a_clear_error(dp, name, change, words):
    file = solve("walk").folder / name
    file.write_bytes(change(file.read_bytes()))
    outcome = dp("query walk --at x=10")
    assert outcome.code == 2
    assert words in outcome.err


def test_a_run_without_a_solution_says_so():
    run = solve("walk", {"cost.running": "sqrt(x - 5)"})
    assert run.status == "not-a-number"
    with pytest.raises(dpcli.BadInput, match="holds no policy"):
        dpcli.load("walk").value([1])


def test_a_full_disk_harms_no_finished_run(dp, monkeypatch):
    solve("walk", output="run")
    before = contents("run")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("dpcli.runs.saving.to_json", full)
    outcome = dp("solve coins.yaml -o run --force --json")
    assert (outcome.code, outcome.json["errors"]) == (2, [{"file": "run", "line": None, "message": os.strerror(28)}])
    assert contents("run") == before


def test_a_report_that_fails_does_not_lose_the_run(monkeypatch):
    monkeypatch.setattr("dpcli.report.page.write_report", lambda *_: 1 / 0)
    assert "report.html could not be written" in dpcli.solve("walk.yaml").summary["warnings"][-1]
    assert dpcli.load("walk").action([3]) == -1


def test_an_interrupted_solve_resumes_to_the_same_bits():
    whole = solve("drift", output="whole")
    assert "--resume" in interrupt(5).__notes__[0]
    interrupt(9, resume=True)
    with pytest.raises(dpcli.BadInput, match="--resume"):
        dpcli.load("outputs/drift")
    with pytest.raises(dpcli.BadInput, match="differs in discount"):
        solve("drift", {"discount": 0.9}, resume=True)
    resumed = solve("drift", {"solver.max_seconds": 1000}, resume=True)
    assert resumed.folder.name == "1"
    assert same_tables(whole.folder, resumed.folder)
    assert np.array_equal(resumed.history["residual"], whole.history["residual"])
    assert (resumed.summary["warnings"], set(contents(resumed.folder))) == ([], set(contents("whole")))


def test_a_crash_keeps_the_periodic_checkpoint(monkeypatch):
    interrupt(5, Path("run"), RuntimeError)
    assert not Path("run").exists()
    monkeypatch.setenv("DP_CHECKPOINT_SECONDS", "0")
    interrupt(5, Path("run"), RuntimeError)
    monkeypatch.delenv("DP_CHECKPOINT_SECONDS")
    with pytest.raises(dpcli.BadInput, match="unfinished"):
        solve("drift", output="run")
    file = Path("run", WORK, CHECKPOINT)
    saved = file.read_bytes()
    file.write_bytes(saved[:-100])
    with pytest.raises(dpcli.BadInput, match="damaged"):
        solve("drift", output="run", resume=True)
    file.write_bytes(saved)
    assert same_tables(solve("drift", output="run", resume=True).folder, solve("drift").folder)


def test_a_run_that_hit_its_limit_goes_on():
    whole = solve("drift", output="whole")
    limited = solve("drift", {"solver.max_sweeps": 7})
    before = contents(limited.folder)
    resumed = solve("drift", resume=True)
    assert (resumed.folder.name, resumed.summary["sweeps"]) == ("2", whole.summary["sweeps"])
    assert contents(limited.folder) == before
    in_place = solve("drift", output=limited.folder, resume=True)
    assert same_tables(whole.folder, resumed.folder) and same_tables(whole.folder, in_place.folder)
    assert not (limited.folder / CHECKPOINT).exists()


def test_resume_with_nothing_to_resume_says_so():
    assert "no checkpoint" in solve("walk", output="run", resume=True).summary["warnings"][0]
    assert "already ended" in solve("walk", output="run", resume=True).summary["warnings"][-1]
    with pytest.raises(dpcli.BadInput, match="another problem"):
        solve("coins", output="run", resume=True)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGKILL", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_a_real_process_is_stopped_and_resumed(stop):
    changes = {"discount": 0.99, "system.states.x.range": [0, 400]}
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    command = [sys.executable, "-m", "dpcli", "solve", "drift.yaml", "-o", "run", *settings]
    with subprocess.Popen(
        command,
        env=os.environ | {"DP_CHECKPOINT_SECONDS": "0"},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not Path("run", WORK, CHECKPOINT).exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(getattr(signal, stop))
        told = process.communicate()[1]
    assert process.returncode == (-9 if stop == "SIGKILL" else 130)
    assert stop == "SIGKILL" or "--resume" in told
    resumed = solve("drift", changes, output="run", resume=True)
    assert not any("checkpoint" in warning for warning in resumed.summary["warnings"])
    assert same_tables(resumed.folder, solve("drift", changes).folder)


def test_the_progress_bar_shows_the_residual_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    shown, deadline = "", time.monotonic() + 20
    with progress.progress_bar("[red]name") as bar:

        def watch(snapshot, result):
            nonlocal shown
            bar(snapshot, result)
            while len(result.history) == 5 and "sweep 5" not in shown and time.monotonic() < deadline:
                time.sleep(0.02)
                shown += capsys.readouterr().err

        solve_and_save(load_problem("drift.yaml"), Context(), Destination(), watch, None, 0)
    assert all(text in shown for text in ("[red]name", "sweep 5", "201 states", "residual"))


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs to see what is mapped")
@pytest.mark.parametrize("is_large", [False, True])
def test_no_file_is_moved_or_deleted_while_it_is_mapped(is_large, monkeypatch):
    def as_on_windows(operation):
        def checked(path, *arguments, **options):
            if str(path.absolute()) in Path("/proc/self/maps").read_text():
                raise PermissionError(f"{path} is mapped")
            return operation(path, *arguments, **options)

        return checked

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(Path, name, as_on_windows(getattr(Path, name)))
    monkeypatch.setattr("dpcli.runs.saving.LOCKS_MAPPED_FILES", True)
    monkeypatch.setattr("dpcli.runs.saving.RELOADED_STATES", 1 if is_large else 10**9)
    for name in ("drift.yaml", "ridge.yaml"):
        first = dpcli.solve(name, output=name[0]).summary
        again = dpcli.solve(name, output=name[0], from_run=name[0], force=True)
        assert again.value(again.problem.starts[0]) == pytest.approx(first["starts"][0]["value"], rel=0.01)
