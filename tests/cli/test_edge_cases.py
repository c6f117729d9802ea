"""Each case of data/edge_cases.yaml, through the command line, under each method that it lists."""

from pathlib import Path

import pytest
import yaml
from folders import DATA

CASES = yaml.safe_load((DATA / "edge_cases.yaml").read_text())


@pytest.mark.parametrize(
    ("case", "method"),
    [
        pytest.param(case, method, id=f"{case['name']}-{method or 'as written'}")
        for case in CASES
        for method in [None, *case.get("methods", ())]
    ],
)
def test_edge_case(dp, case, method):
    Path("case.yaml").write_text(case["spec"])
    outcome = dp("solve case.yaml --json --no-report", *(["--method", method] if method else []))
    result = outcome.json
    assert outcome.code == case["exit"], result
    assert result["status"] == case.get("status", result["status"])
    for key in ("value", "simulated"):
        if key in case:
            assert result["starts"][0][key] == pytest.approx(case[key], abs=case["within"] * (abs(case[key]) or 1))
    if case["exit"] == 2:
        messages = " ".join(error["message"] for error in result["errors"])
        assert all(word in messages for word in case.get("mentions", ()))
        assert "line" not in case or case["line"] in [error["line"] for error in result["errors"]]
        assert not Path("outputs").exists()
