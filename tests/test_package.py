"""The package as a user gets it: installed into a fresh environment, and run outside the checkout."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
from folders import ROOT

import dpcli


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_version_is_the_packages():
    assert dpcli.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_does_the_main_job(source, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is no git repository")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    pip, dp = scripts / "pip", scripts / "dp"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "-w", "dist", ROOT, cwd=tmp_path)
    wanted = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(pip, "install", wanted, cwd=tmp_path)

    run(dp, "examples", "-o", "problems", cwd=tmp_path)
    assert (tmp_path / "problems" / "pendulum.yaml").is_file()
    solved = json.loads(run(dp, "solve", "problems/pendulum.yaml", "--json", cwd=tmp_path))
    assert solved["starts"][0]["simulated"] == pytest.approx(5.634, rel=0.02)
    assert (tmp_path / solved["run"] / "report.html").is_file()
    simulated = json.loads(run(dp, "simulate", "outputs/pendulum", "--json", cwd=tmp_path))
    assert simulated["trajectories"][0]["cost"] == pytest.approx(solved["starts"][0]["simulated"])
    compared = run(dp, "compare", "outputs/pendulum", "pendulum", "--max-regression", "0", "--json", cwd=tmp_path)
    assert json.loads(compared)["passed"]
