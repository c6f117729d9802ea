"""Default settings on each problem with a known answer: the whole process's time, and true and estimated errors."""

import yaml
from timing import HERE, show, solve

if __name__ == "__main__":
    show("problem", "process", "known", "value", "simulated", "true error", "estimated")
    for answer in yaml.safe_load((HERE.parent / "tests/data/answers.yaml").read_text()):
        timing = solve(answer["problem"], answer.get("set"), repeats=2)
        start = timing.json["starts"][0]
        errors = (f"{error:.2g}" for error in (abs(start["value"] - answer["value"]), start["error_estimate"]))
        show(answer["problem"], timing, answer["value"], start["value"], start["simulated"], *errors)
