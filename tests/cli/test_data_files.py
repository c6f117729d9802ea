"""Each case of data/data_files.yaml through the command line, and what a run keeps of its data."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from folders import DATA

import dpcli

CASES = yaml.safe_load((DATA / "data_files.yaml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(dp, case):
    for name, text in {"case.yaml": case["spec"], **case["files"]}.items():
        Path(name).write_text(text, encoding="utf-8")
    outcome = dp("solve case.yaml --json --no-report")
    assert outcome.code == case.get("exit", 0), outcome.err
    assert all(word in outcome.err for word in case.get("mentions", ()))
    if outcome.code == 0:
        start = outcome.json["starts"][0]
        for key in ("value", "simulated"):
            assert start[key] == pytest.approx(case[key], rel=case["within"])
        assert abs(start["value"] - case["value"]) <= max(2 * (start["error_estimate"] or 0), 1e-4 * case["value"])


def test_a_run_keeps_the_numbers_and_not_how_they_were_read(workdir):
    Path("tolls.csv").write_text("0,1\n1,N/A\n2,5\n")
    read, listed = (
        dpcli.solve("walk.yaml", {"parameters.tolls": tolls, "parameters.price": "tolls[1]"}, report=False)
        for tolls in ({"file": "tolls.csv", "position": 1, "missing": "linear"}, [1, 3, 5])
    )
    Path("tolls.csv").unlink()
    assert dpcli.load(read.folder).value([4]) == 30
    assert np.load(next(read.folder.glob("data/*.npy"))).tolist() == [1, 3, 5]
    assert read.summary["fingerprint"] == listed.summary["fingerprint"]
    with pytest.raises(dpcli.BadInput, match="only the numbers"):
        read.simulate(set={"parameters.tolls.missing": "skip"})


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("column: a, position: 0", "not both"),
        ("position: -1", "whole number"),
        ("position: 0.5", "whole number"),
        ("position: true", "whole number"),
        ("position: 2", "the last here is 1"),
        ("positon: 1", "did you mean 'position'"),
        ("column: b, missing: liner", "did you mean 'linear'"),
        ("column: b, missing: .nan", "or a number"),
        ("column: b, missing: [0]", "or a number"),
        ("column: b", "add missing: skip"),
    ],
)
def test_bad_keys(dp, entry, words):
    Path("d.csv").write_text("a,b\n0,1\n1,\n")
    outcome = dp("check walk.yaml --set", f"parameters.price={{file: d.csv, {entry}}}")
    assert outcome.code == 2 and words in outcome.err


def test_the_schema_has_the_keys(dp):
    entry = dp("schema").json["$defs"]["ActionEntry"]["properties"]["values"]["anyOf"][1]
    assert list(entry["properties"]) == ["file", "column", "position", "missing"]
    assert entry["properties"]["missing"]["anyOf"] == [{"enum": ["skip", "previous", "linear"]}, {"type": "number"}]
