"""No output replaces an input or a run's file, and a write that fails or is killed leaves nothing behind."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from folders import ROOT

import dpcli
from dpcli.runs.atomic import ABANDONED_AFTER, replacing

WRITERS = ("simulate a --csv", "export a --to csv -o", "compare a a --junit", "compare models/tolls.yaml --junit")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def project(workdir):
    """The runs a and b of a problem whose data lie in another folder."""
    for folder in ("models", "data/2024"):
        Path(folder).mkdir(parents=True)
    Path("data/2024/tolls.csv").write_text("toll\n1\n2\n")
    price = 'tolls: {file: ../data/2024/tolls.csv, column: toll}, price: "tolls[0]"'
    Path("models/tolls.yaml").write_text(Path("walk.yaml").read_text().replace("price: 1", price))
    run = dpcli.solve("models/tolls.yaml", output="a", report=False)
    shutil.copytree("a", "b")
    return run


def assert_refused(dp, line, *more):
    before = contents()
    outcome = dp(line, *more)
    assert outcome.code == 2 and "write somewhere else" in outcome.err
    assert contents() == before


@pytest.mark.parametrize("writer", WRITERS)
def test_no_command_replaces_an_input_or_a_run(dp, project, writer, monkeypatch):
    for work in ("dpcli.runs.simulation.roll_out", "dpcli.api.solve_and_save", "dpcli.exports.tables.write_table"):
        monkeypatch.setattr(work, lambda *_, **__: pytest.fail("the work began"))
    Path("link.csv").symlink_to("data/2024/tolls.csv")
    inputs = ["models/tolls.yaml", "walk.yaml", "data/2024/tolls.csv", "models/../data/2024/tolls.csv", "link.csv"]
    of_runs = ["a/value.npy", "b/summary.json", "b/report.html", "b/data/0_tolls.npy", "c/dp-unfinished/checkpoint.npz"]
    for target in inputs + of_runs:
        assert_refused(dp, writer, target)


@pytest.mark.parametrize("writer", WRITERS)
def test_an_earlier_output_is_replaced_even_in_a_run(dp, project, writer):
    Path("a/mine.txt").write_text("earlier")
    assert dp(writer, "a/mine.txt").code == 0
    assert Path("a/mine.txt").read_text() != "earlier"


def test_data_stay_protected_when_edited_or_moved(dp, project):
    Path("data").rename("moved")
    assert_refused(dp, "simulate a --csv moved/2024/tolls.csv")
    Path("moved").rename("data")
    Path("data/2024/tolls.csv").write_text("toll\n100\n200\n")
    assert_refused(dp, "simulate a --csv data/2024/tolls.csv")
    assert "tolls" not in Path("a/origins.txt").read_text()


def test_data_beside_any_problem_file_are_protected(dp, project):
    assert dp("examples home_battery -o .").code == 0
    assert_refused(dp, "simulate a --csv home_battery.csv")


def test_files_that_the_same_command_reads(dp, project):
    coins = dpcli.solve("coins.yaml", output="coins", report=False)
    Path("w.csv").write_text("w\n1\n0\n")
    shutil.copy("a/summary.json", "baseline.json")
    assert_refused(dp, "simulate coins --noise w.csv --csv ./w.csv")
    assert_refused(dp, "simulate a --csv w.csv --set", "parameters.tolls={file: ../w.csv}")
    assert_refused(dp, "compare baseline.json a --junit baseline.json")
    with pytest.raises(dpcli.BadInput, match="reads this file"):
        coins.simulate(noise="w.csv").write_csv("w.csv")
    with pytest.raises(dpcli.BadInput, match="solved from"):
        dpcli.load("a").simulate().write_csv("data/2024/tolls.csv")


@pytest.mark.parametrize(
    "line",
    ["-o c --junit c/comparison.json", "-o c --junit c/runs/1/summary.json", "-o c --junit c", "--junit outputs"],
)
def test_a_comparison_does_not_write_over_itself(dp, line):
    assert_refused(dp, f"compare walk.yaml {line}")


@pytest.mark.parametrize("line", ["--junit .", "--junit coins.yaml/junit.xml", "-o coins.yaml"])
def test_an_unwritable_place_is_refused_before_solving(dp, line):
    outcome = dp(f"compare walk.yaml {line}")
    assert outcome.code == 2 and "cannot be written" in outcome.err
    assert not Path("outputs").exists()


def test_a_failed_comparison_keeps_all_its_earlier_files(dp, project, monkeypatch):
    def full_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    assert dp("compare a b -o page --junit junit.xml").code == 0
    before = contents()
    monkeypatch.setattr("dpcli.report.document._plotly", full_disk)
    outcome = dp("compare b a a -o page --force --junit junit.xml")
    assert outcome.code == 2 and "comparison.html: No space" in outcome.err
    assert contents() == before


def test_the_next_write_removes_what_a_killed_one_left(workdir):
    script = "from pathlib import Path\nfrom dpcli.runs.atomic import replacing\nwith replacing(Path('walk.yaml')):\n"
    line = [sys.executable, "-c", script + "    print(flush=True)\n    input()"]
    before, environment = contents(), os.environ | {"PYTHONPATH": str(ROOT)}

    def parts_after_a_write():
        with replacing(Path("coins.yaml")) as stream:
            stream.write(before[Path("coins.yaml")])
        return len(list(Path().glob(".dp-*.part")))

    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as writer:
        writer.stdout.readline()
        assert parts_after_a_write() == 1
        writer.kill()
    assert parts_after_a_write() == 0
    foreign = Path(f".dp-00000000-1-{'0' * 16}.part")
    foreign.touch()
    assert parts_after_a_write() == 1
    os.utime(foreign, (0, foreign.stat().st_mtime - ABANDONED_AFTER - 1))
    assert parts_after_a_write() == 0
    assert contents() == before


def test_a_junit_failure_has_text(dp):
    assert dp("compare walk.yaml --vary parameters.price=1,2 --max-regression 1% --junit junit.xml").code == 1
    failure = ElementTree.parse("junit.xml").find(".//failure")
    assert failure.text == "parameters.price=2: the regression is 100%; the limit is 1%"
