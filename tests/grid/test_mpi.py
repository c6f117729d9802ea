"""Real jobs of two and three ranks on this machine, against one process."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from folders import PROBLEMS, ROOT
from solving import classics

import dpcli
from dpcli.grid.calibration import Calibration
from dpcli.grid.devices import merged
from dpcli.grid.levels import first_grid
from dpcli.grid.mpi.layout import lay_out, reach_of
from dpcli.grid.representation import Grids
from dpcli.iterate.method import Context
from dpcli.iterate.traits import Recipe
from dpcli.model.step import Model
from dpcli.runs.folders import CHECKPOINT, WORK, is_in_use
from dpcli.spec.load import load_problem

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec and mpi4py")
pytestmark = pytest.mark.usefixtures("workdir")
DP = (sys.executable, "-m", "dpcli")
TELLING_ITS_CODE = ("sh", "-c", '"$@"; echo "ended with $?" >&2', "sh", *DP)
STAND_IN = (sys.executable, str(ROOT / "tests" / "gpu_stand_in.py"))

CART = """
system:
  dt: 0.1
  states: {x: {range: [-2, 2]}, v: {range: [-1, 1]}}
  actions: {u: {range: [-0.5, 0.5]}}
  next: {x: x + 0.1 * v, v: v + 0.1 * u}
cost: {running: x^2 + u^2}
discount: 0.9
grid: {x: 161, v: 21}
starts: [{x: 1, v: 0}]
"""
RING = """
system:
  states: {x: {range: [0, 299], integer: true, edge: wrap}}
  actions: {u: {values: [-2, 0, 1]}}
  noise: {w: {values: [-1, 1], probabilities: [0.5, 0.5]}}
  next: {x: x + u + w * (u != 0) * (x > 3)}
cost: {running: abs(x - 20) + u^2}
discount: 0.95
starts: [{x: 280}]
"""
SLOW_CART = {"discount": 0.995, "solver.method": "value-iteration", "solver.levels": 1, "grid.v": 41}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def problems(workdir):
    Path("cart.yaml").write_text(CART)
    Path("ring.yaml").write_text(RING)


def command(ranks, spec, changes=(), *more, program=DP):
    settings = [word for key, value in dict(changes).items() for word in ("--set", f"{key}={value}")]
    return [MPIEXEC, "-n", str(ranks), *program, "solve", spec, "-o", "job", "--no-report", "--json", *settings, *more]


def job(*arguments, **options):
    return subprocess.run(command(*arguments, **options), capture_output=True, text=True, timeout=120)


def wait_for_rank_0_to_die():
    """The launcher kills the ranks, and does not wait for them."""
    for _ in range(500):
        if is_in_use(Path("job")):
            time.sleep(0.01)


def assert_same_as_alone(spec, changes):
    alone = dpcli.solve(spec, changes, output="alone", report=False, device="cpu")
    for name in ("value.npy", "policy.npy"):
        assert Path("job", name).read_bytes() == Path("alone", name).read_bytes()
    assert np.array_equal(dpcli.load("job").history["residual"], alone.history["residual"])


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "spec", "changes", "sharded"),
    [
        (3, "cart.yaml", {"solver.schedule": "adaptive"}, True),
        (2, "cart.yaml", {"horizon": 6}, True),
        (2, "inventory", {}, False),
        pytest.param(3, "ring.yaml", {}, True, marks=slow),
        pytest.param(2, "ring.yaml", {"period": 3}, True, marks=slow),
        pytest.param(3, "ridge.yaml", {}, False, marks=slow),
        pytest.param(3, "walk.yaml", {}, False, marks=slow),
        pytest.param(3, "pendulum", {"solver.method": "random-actions"}, True, marks=slow),
        pytest.param(2, "lqg", {"solver.method": "monte-carlo", "solver.samples": 4, "grid.v": 21}, True, marks=slow),
        *(pytest.param(2, name, {}, None, marks=slow) for name in ("drift.yaml", "reservoir", "home_battery")),
        *(pytest.param(2, name, {}, None, marks=slow) for name in ("cautious_reservoir", "epstein_zin", "bus_engine")),
        pytest.param(2, "air3d", {"grid": {"x": 17, "y": 17, "heading": 16}}, None, marks=slow),
    ],
)
def test_ranks_get_the_bits_of_one_process(ranks, spec, changes, sharded):
    done = job(ranks, spec, changes, "--device", "cpu")
    assert done.returncode == 0, done.stderr
    choices = json.loads(done.stdout)["choices"]  # which is JSON only if one rank printed
    assert choices["ranks"] == ranks
    assert sharded in (None, choices["values a rank"] != "100%")
    assert_same_as_alone(spec, changes)


@needs_mpi
@pytest.mark.parametrize("sharded", [False, True])
def test_ranks_solve_for_a_slowly_mixing_chain_as_one_process_does(sharded):
    Path("queue.yaml").write_text(classics()["mm1_heavy"]["spec"])
    walk = {"system.actions.u.values": [0], "system.next.x": "x + w * (1 + u * x)", "discount": 0.99999}
    spec, changes = ("ring.yaml", walk) if sharded else ("queue.yaml", {})
    summary = json.loads(job(2, spec, changes).stdout)
    assert summary["sweeps"] < 1000 and sharded == (summary["choices"]["values a rank"] != "100%")
    assert_same_as_alone(spec, changes)


@needs_mpi
@slow
def test_ranks_with_a_gpu_each():
    done = job(2, "cart.yaml", {}, "--device", "gpu", program=STAND_IN)
    assert json.loads(done.stdout)["device"] == "gpu", done.stderr
    alone = dpcli.solve("cart.yaml", {"solver.schedule": "synchronous"}, report=False, device="cpu")
    assert np.allclose(np.load("job/value.npy"), np.load(alone.folder / "value.npy"), rtol=1e-4)


@needs_mpi
@pytest.mark.parametrize(
    ("spec", "changes", "code", "words"),
    [
        ("ring.yaml", {"cost.running": "sqrt(abs(x - 110) - 0.5)"}, 3, "x=110"),
        pytest.param("missing.yaml", {}, 2, "missing.yaml", marks=slow),
        pytest.param(
            "lqg", {"solver.method": "adaptive-grid", "grid": "null", "solver.max_sweeps": 2}, 3, "sweeps", marks=slow
        ),
    ],
)
def test_one_rank_speaks_and_all_end_alike(spec, changes, code, words):
    done = job(2, spec, changes, program=TELLING_ITS_CODE)
    assert done.stderr.count(f"ended with {code}") == 2 and words in done.stderr
    assert json.loads(done.stdout)["status"] != "converged"


@needs_mpi
@pytest.mark.parametrize(
    ("stop", "victims"),
    [("SIGKILL", ["1"]), *(pytest.param(*case, marks=slow) for case in [("SIGINT", ["0", "1"]), ("SIGTERM", ["1"])])],
)
def test_a_stopped_rank_ends_the_job_and_any_number_of_ranks_resume_it(stop, victims):
    environment = os.environ | {"DP_CHECKPOINT_SECONDS": "0"}
    line = command(2, "cart.yaml", SLOW_CART, "--device", "cpu")
    with subprocess.Popen(
        line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as started:
        while not Path("job", WORK, CHECKPOINT).exists() and started.poll() is None:
            time.sleep(0.005)
        for child in psutil.Process(started.pid).children(recursive=True):
            if child.environ().get("PMI_RANK", child.environ().get("PMIX_RANK")) in victims:
                if stop == "SIGKILL":  # killed in mid-transfer, it is rank 0 and not the launcher that tells of it
                    child.suspend()
                    time.sleep(0.3)
                child.send_signal(getattr(signal, stop))
        told = started.communicate(timeout=60)[0]
    assert started.returncode and ("signal 9" if stop == "SIGKILL" else "--resume") in told
    wait_for_rank_0_to_die()
    resumed = job(3, "cart.yaml", SLOW_CART, "--resume")
    assert not any("checkpoint" in warning for warning in json.loads(resumed.stdout)["warnings"])
    assert_same_as_alone("cart.yaml", SLOW_CART)


@needs_mpi
@slow
def test_a_rank_that_raises_says_so_and_leaves_a_checkpoint(monkeypatch):
    Path("failing.py").write_text(
        "import itertools, os\n"
        "from dpcli.cli import main\n"
        "from dpcli.grid.operator import GridOperator\n"
        "sweep, left = GridOperator.sweep_tiles, itertools.count(5, -1)\n"
        "if os.environ['PMI_RANK'] == '1':\n"
        "    GridOperator.sweep_tiles = lambda *arguments: 1 / next(left) and sweep(*arguments)\n"
        "main()\n"
    )
    monkeypatch.setenv("DP_CHECKPOINT_SECONDS", "0")
    done = job(2, "ring.yaml", program=(sys.executable, "failing.py"))
    assert done.returncode and "rank 1 failed (ZeroDivisionError" in done.stderr
    monkeypatch.delenv("DP_CHECKPOINT_SECONDS")
    wait_for_rank_0_to_die()
    assert not dpcli.solve("ring.yaml", output="job", resume=True, report=False).summary["warnings"]
    assert_same_as_alone("ring.yaml", {})


@needs_mpi
def test_ranks_in_different_folders_solve_their_own_problems():
    line = [MPIEXEC]
    for folder, ranks, discount in (("a", "2", 0.5), ("b", "1", 0.9)):
        Path(folder).mkdir()
        Path(folder, "ring.yaml").write_text(RING.replace("0.95", str(discount)))
        line += ["-wdir", str(Path(folder).absolute()), *command(ranks, "ring.yaml")[1:], ":"]
    done = subprocess.run(line[:-1], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    a, b = dpcli.load("a/job"), dpcli.load("b/job")
    assert (a.summary["choices"]["ranks"], b.summary["choices"].get("ranks")) == (2, None)
    assert 0 < a.value([280]) < b.value([280]) / 2


@needs_mpi
def test_which_processes_are_one_job():
    import mpi4py

    mpi4py.rc.initialize = False
    from dpcli.grid.mpi.ranks import Process, leaders_of

    places = [("a", "/job", b"1"), ("b", "/job", b"1"), ("c", "/job", None), ("d", "/home", None)]
    places += [("e", "/job", b"2"), ("a", "/other", b"1"), ("a", "/empty", None), ("b", "/other", b"1")]
    everyone = [Process(host, {0}, ["p"], folder, {"p": text} if text else {}) for host, folder, text in places[:6]]
    assert leaders_of(everyone) == [0, 0, 0, 0, 4, 5]
    everyone[4:] = [Process(host, {0}, ["p"], folder, {"p": text} if text else {}) for host, folder, text in places[5:]]
    assert leaders_of(everyone) == [0, 0, 0, 0, 4, 5, 4]


@needs_mpi
def test_the_tasks_of_a_plain_srun_do_not_each_solve_the_problem():
    def under(**slurm):
        environment = os.environ | {"SLURM_PROCID": "0", "SLURM_NTASKS": "2"} | slurm
        return subprocess.run([*DP, "check", "walk.yaml"], env=environment, capture_output=True, text=True)

    refused = under(SLURM_STEP_NUM_TASKS="2")
    assert refused.returncode == 2 and "--mpi=pmix" in refused.stderr
    assert under().returncode == under(SLURM_STEP_NUM_TASKS="2", SLURM_PTY_PORT="1").returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
def test_a_rank_that_is_launched_and_killed_as_open_mpi_does_has_every_core_and_a_checkpoint(monkeypatch):
    monkeypatch.setenv("DP_CHECKPOINT_SECONDS", "0")
    cores, line = os.sched_getaffinity(0), command(1, "cart.yaml", SLOW_CART)[3:]
    bound = ["taskset", "-c", str(min(cores)), "env", "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1"]
    with subprocess.Popen([*bound, *line], process_group=0, stderr=subprocess.PIPE, text=True) as rank:
        while not Path("job", WORK, CHECKPOINT).exists() and rank.poll() is None:
            time.sleep(0.005)
        assert set(psutil.Process(rank.pid).children()[0].cpu_affinity()) == cores
        os.killpg(rank.pid, signal.SIGTERM)
        os.killpg(rank.pid, signal.SIGKILL)
        assert "holds a checkpoint" in rank.communicate(timeout=60)[1]


def test_a_launcher_without_mpi4py_is_a_clear_error():
    Path("mpi4py.py").write_text("raise ImportError('absent')")
    environment = os.environ | {"PMI_RANK": "0", "PMI_SIZE": "2"}
    done = subprocess.run([*DP, "solve", "walk.yaml"], env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "dpcli[mpi]" in done.stderr


def scheme_of(spec, changes=None):
    model = Model(load_problem(yaml.safe_load(spec) if isinstance(spec, str) else spec, changes or {}))
    return Grids(model, Context(device="cpu"), Recipe("value-iteration")).scheme, first_grid(model)


def test_the_reach_is_bounded_only_where_it_can_be_proved():
    def rows(spec, changes=None, legs=1):
        scheme, grid = scheme_of(spec, changes)
        return reach_of(scheme, grid, Calibration(legs)) / (grid.size // grid.shape[0])

    assert 4 + 2 <= rows(CART) <= 9  # 0.1 a step is four cells, and a cubic reads two more
    assert 20 + 2 <= rows(CART, legs=5) <= 25
    assert rows(CART, {"system.states.v.edge": "extend"}, legs=5) >= 22 + 2  # the speed can pass its range
    assert 3 <= rows(RING) <= 8
    assert rows(CART, {"system.next.x": "-x"}) >= 161
    assert (
        rows(
            CART,
            {
                "system.noise.w": {"distribution": "normal", "mean": 0, "std": 1e-3},
                "system.next.x": "x + w * u",
                "system.states.x.edge": "clip",
            },
        )
        == math.inf
    )
    assert rows(PROBLEMS / "inventory.yaml") == math.inf


@pytest.mark.parametrize("ranks", [2, 3, 7, 64])
def test_runs_cover_the_grid_once_and_evenly(ranks):
    scheme, grid = scheme_of(PROBLEMS / "pendulum.yaml", {"grid": {"theta": 2000, "omega": 2001}})
    for reach in (math.inf, 2001 * 5):
        layout = lay_out(scheme, grid, ranks, 1, reach)
        runs = [run for each in layout.owned for run in each]
        assert merged(runs) == [(0, grid.size)] and sum(end - begin for begin, end in runs) == grid.size
        assert all(begin % layout.tile == 0 for begin, _ in runs)
        assert layout.share(layout.owned) <= 1 / ranks + 2 * layout.tile / grid.size
        assert (layout.share(layout.held) == 1) == (reach == math.inf)


@slow
@needs_mpi
@pytest.mark.parametrize(
    "changes",
    [
        {"system.states.x.range": [0, 299_999], "system.states.x.edge": "clip", "discount": 0.8},
        {
            "system.states.y": {"range": [0, 40], "integer": True},
            "system.actions": {name: {"range": [0, 39], "integer": True} for name in "uv"},
            "system.noise": {},
            "system.states.x.edge": "clip",
            "system.next": {"x": "x - u", "y": "y + v - u"},
            "cost.running": "abs(x - 20) + u^2 + (v - 3)^2 + y",
            "starts": [{"x": 280, "y": 0}],
            "horizon": 9,
        },
    ],
    ids=["a relaxed first guess", "a search in stages"],
)
def test_shortcuts_give_ranks_the_bits_of_one_process(changes):
    assert job(2, "ring.yaml", changes).returncode == 0
    assert_same_as_alone("ring.yaml", changes)
