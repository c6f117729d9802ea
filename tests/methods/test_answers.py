"""The examples meet their known answers with default settings."""

import pytest
import yaml
from folders import DATA
from pytest import approx
from solving import solve, start

ANSWERS = yaml.safe_load((DATA / "answers.yaml").read_text())
SLOW = {"double_integrator", "reactor", "car_on_hill"}


@pytest.mark.parametrize(
    "answer",
    [pytest.param(a, id=a["problem"], marks=[pytest.mark.slow] * (a["problem"] in SLOW)) for a in ANSWERS],
)
def test_known_answer(answer):
    result = solve(answer["problem"], answer.get("set"))
    found = start(result)
    assert found["value"] == approx(answer["value"], rel=answer["within"])
    if "simulated_within" in answer:
        noise = 3 * found.get("simulated_error", 0)
        assert found["simulated"] == approx(answer["value"], abs=answer["simulated_within"] * answer["value"] + noise)
    for name, action in answer.get("action", {}).items():
        assert found["action"][name] == (action if isinstance(action, int) else approx(action, rel=0.01))
