"""The GPU against the CPU. Each test runs on the stand-in for CuPy, and again on a real GPU if there is one."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import SMALL_PROBLEMS
from gpu_stand_in import PTXAS, assemble, stand_in
from pytest import approx
from solving import classics, solve, start, supply_chain

import dpcli
from dpcli.bellman.points import Out
from dpcli.grid import budget, gpu_check, operator
from dpcli.grid.devices import Gpu
from dpcli.iterate.method import Context
from dpcli.jit import gpu
from dpcli.jit.memory import total
from dpcli.jit.trace import F64, Target

NOISY = """
system:
  states: {x: {range: [-2, 2], edge: clip}}
  actions: {u: {range: [-1, 1]}}
  noise: {w: {distribution: normal, mean: 0, std: 0.1}}
  next: {x: 0.9 * x + u + w * (1 + x * u)}
cost: {running: x^2 + u^2 + 0.1 * tanh(exp(x))}
discount: 0.8
grid: {x: 41}
starts: [{x: 1}]
"""
OPPOSED = {"system.disturbances": {"d": {"range": [-0.2, 0.2]}}, "system.next.x": "0.9 * x + u + w + d"}
SMALL = {"grid": {"theta": 24, "omega": 25}}
slow = pytest.mark.slow

CASES = {
    "integers and stops": (SMALL_PROBLEMS["walk"], {}, {}),
    "horizon": (SMALL_PROBLEMS["coins"], {}, {}),
    "constraints": (SMALL_PROBLEMS["ridge"], {}, {"interpolation": "multilinear"}),
    "shared expectation": ("inventory", {}, {}),
    "random actions": ("pendulum", SMALL, {"method": "random-actions", "precision": "single"}),
    "quadrature": (NOISY, {}, {"method": "value-iteration", "interpolation": "simplex"}),
    "monte carlo": (NOISY, {}, {"method": "monte-carlo", "samples": 8, "accuracy": 0.2, "interpolation": "nearest"}),
    "cvar": ("cautious_reservoir", {"grid": {"storage": 41}}, {}),
}
SLOW_CASES = {
    "an opponent": (NOISY, OPPOSED, {}),
    "entropic risk": (NOISY, {"risk": {"measure": "entropic", "aversion": 1}}, {}),
    "a safe set": ("air3d", {"grid": {"x": 13, "y": 13, "heading": 12}}, {}),
    **{name: (name, {}, {}) for name in ("epstein_zin", "bus_engine")},
    "sigma points": (NOISY, {}, {"expectation": "gaussian", "interpolation": "cubic", "initial_value": "x^2"}),
    "cell segments": ("pendulum", SMALL | {"discount": 0.99}, {"segment": "cell", "interpolation": "multilinear"}),
    **{name: (name, {}, {}) for name in ("home_battery", "machine_replacement", "reservoir", "growth")},
    "ladder": ("car_on_hill", {}, {}),
    "stages of noise": ("life_cycle", {"grid": {"cash": {"points": 300, "spacing": "log"}}, "horizon": 12}, {}),
}


@pytest.fixture
def fake(monkeypatch):
    gpu._loaded.cache_clear()
    monkeypatch.setitem(sys.modules, "cupy", cupy := stand_in(monkeypatch.setattr))
    yield cupy
    gpu._loaded.cache_clear()


@pytest.fixture(params=["stand-in", "real"])
def cupy(request):
    if request.param == "stand-in":
        return request.getfixturevalue("fake")
    module = pytest.importorskip("cupy")
    return module if module.cuda.is_available() else pytest.skip("no GPU")


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(name, marks=slow) for name in SLOW_CASES)])
def test_the_gpu_gets_the_cpu_s_answer(cupy, case):
    spec, changes, options = (CASES | SLOW_CASES)[case]
    there = solve(spec, changes, context=Context(1, "gpu"), **options)
    in_place = not (there.problem.is_random or there.problem.horizon)
    here = solve(spec, changes, context=Context(1, "cpu"), schedule="synchronous" if in_place else None, **options)
    assert (there.device, here.device) == ("gpu", "cpu")
    assert type(there.solution.stored.values) is np.ndarray
    within = 0.02 if options.get("precision") == "single" else 1e-4
    assert start(there)["value"] == approx(start(here)["value"], rel=within)
    gap = np.abs(there.solution.stored.values - here.solution.stored.values)
    assert np.median(gap) <= within * np.abs(here.solution.stored.values).mean()
    for ptx in getattr(cupy, "assembled", ()):
        assert not re.search(r"\b(ld|st)\.[bfsu]\d+|\.cas\.", ptx)  # generic addresses, loops of atomics
        assert ".local" not in ptx or case == "cvar"  # which keeps its outcomes on a stack
        assert not PTXAS or "Used" in assemble(ptx)


def test_there_is_a_ptxas_to_check_with():
    assert "Ptx" in subprocess.check_output([PTXAS or pytest.skip("pip install nvidia-cuda-nvcc"), "-V"], text=True)


@pytest.mark.parametrize("offset", [-1e6, 0, 1e6])
def test_totals_of_either_sign(cupy, offset):
    def body(block):
        total("most", "max", x := Out.rows.load(block))
        total("sum", "sum", x)

    numbers = np.random.default_rng(0).integers(-1000, 1000, 100_003) + float(offset)
    kernel = gpu.GpuKernel(body, [Out], Target(F64, 1, gpu=True))
    kernel.bind(Out(rows=numbers))
    kernel.run(0, 777)
    kernel.run(777, len(numbers))
    assert kernel.take_totals() == {"most": numbers.max(), "sum": numbers.sum()}
    assert kernel.take_totals() == {"most": -np.inf, "sum": 0}


def test_a_step_that_is_not_a_number_is_named(cupy):
    changes = {"cost.running": "log(x - 3)"}
    result = solve(SMALL_PROBLEMS["walk"], changes, context=Context(1, "gpu"), status="not-a-number")
    assert re.search("x=[123]", result.warnings[0])


def test_ctrl_c_between_launches_resumes_to_the_same_bits(cupy, workdir, monkeypatch):
    def run(folder, **more):
        return dpcli.solve("drift.yaml", {"discount": 0.8}, output=folder, report=False, **more)

    whole, launch, launches = run("whole", device="gpu"), gpu.GpuKernel.run, []

    def pressing(kernel, begin, end):
        launch(kernel, begin, end)
        launches.append(begin)
        if len(launches) == 14:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Gpu, "MOST_ITEMS", 60)
    monkeypatch.setattr(gpu_check, "check_gpu", lambda *_: None)
    monkeypatch.setattr(gpu.GpuKernel, "run", pressing)
    with pytest.raises(KeyboardInterrupt):
        run("cut", device="gpu")
    with pytest.raises(dpcli.BadInput, match="made with --device gpu"):
        run("cut", device="cpu", resume=True)
    resumed = run("cut", resume=True)
    assert (launches[13:15], resumed.summary["device"]) == ([60, 120], "gpu")
    assert np.array_equal(np.load("cut/value.npy"), np.load("whole/value.npy"))
    assert np.array_equal(resumed.history["residual"], whole.history["residual"])


def test_auto_takes_the_gpu_only_when_it_pays(fake, monkeypatch):
    walk = SMALL_PROBLEMS["walk"]
    assert solve(walk).device == "cpu"
    monkeypatch.setattr(budget, "GPU_NODES", 0)
    assert solve(walk).device == "cpu"
    monkeypatch.setattr(budget, "GPU_SECONDS", 0)
    card = fake.cuda.Device().attributes
    assert solve(walk, context=Context(8)).device == "cpu"
    card["MultiProcessorCount"] = 10_000
    assert solve(walk).device == "gpu"
    card["SingleToDoublePrecisionPerfRatio"] = 64
    assert solve(walk, context=Context(1000), precision="double").device == "cpu"
    assert solve(walk, schedule="in-place").device == "cpu"
    fake.cuda.runtime.memGetInfo = lambda: (10, 10)
    assert solve(walk).device == "cpu"
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert (result := solve(walk)).device == "cpu" and not result.warnings


def failing(message):
    def fail(*_):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize("fault", ["BUSY", "UNSUPPORTED_PTX_VERSION", "a small sum", "differs from the CPU"])
def test_a_gpu_that_fails_its_check_is_not_used(fault, dp, fake, monkeypatch, workdir):
    monkeypatch.setattr(budget, "GPU_NODES", 0)
    monkeypatch.setattr(budget, "GPU_SECONDS", 0)
    launch = gpu.GpuKernel._launch
    if fault == "BUSY":
        fake.cuda.runtime.memGetInfo = fake.asarray = failing(fault)
    elif fault == "UNSUPPORTED_PTX_VERSION":
        fake.cuda.Module.load = failing(fault)
    else:  # it leaves out items, of every kernel or only of the backups
        shortened = lambda k, a, b: launch(k, a, b - 5 * (fault == "a small sum" or b != gpu_check.ITEMS))  # noqa: E731
        monkeypatch.setattr(gpu.GpuKernel, "_launch", shortened)
    refused = dp("solve walk.yaml --device gpu")
    assert refused.code == 2 and fault in refused.err and "--device cpu" in refused.err
    assert not (workdir / "outputs").exists()
    result = solve(SMALL_PROBLEMS["walk"], context=Context(1))
    (warning,) = result.warnings
    assert result.device == "cpu" and fault in warning
    assert start(result) == start(solve(SMALL_PROBLEMS["walk"], context=Context(1, "cpu")))


def test_a_gpu_that_fails_later_leaves_a_checkpoint(dp, fake, monkeypatch):
    launch, left = gpu.GpuKernel._launch, iter(range(20))
    monkeypatch.setenv("DP_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(gpu.GpuKernel, "_launch", lambda *a: (failing("ECC") if next(left, -1) < 0 else launch)(*a))
    outcome = dp("solve drift.yaml --device gpu")
    assert outcome.code == 2 and "the GPU failed (RuntimeError: ECC)" in outcome.err and "--resume" in outcome.err


def test_a_small_problem_imports_neither_cupy_nor_mpi(workdir):
    for name in ("cupy", "mpi4py"):
        (workdir / f"{name}.py").write_text("raise SystemExit(9)")
    assert subprocess.run([sys.executable, "-m", "dpcli", "solve", "walk.yaml", "--no-report"]).returncode == 0


def test_a_gpu_that_cannot_be_had_is_bad_input(dp, fake, monkeypatch, workdir):
    def refusal(line):
        outcome = dp(f"solve {line} --device gpu")
        assert outcome.code == 2 and not (workdir / "outputs").exists()
        return outcome.err

    assert "adaptive-grid has no GPU form" in refusal("ridge.yaml --method adaptive-grid")
    assert "lqr has no GPU form" in refusal("lqg --set grid=null --set system.actions.u.range=[-1000,1000]")
    fake.cuda.runtime.memGetInfo = lambda: (1e9, 1e9)
    assert "would fit" in refusal("two_link")
    fake.cuda.is_available = lambda: False
    assert "no NVIDIA GPU" in refusal("walk.yaml")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "dpcli[gpu]" in refusal("walk.yaml")


def test_the_stand_in_keeps_host_and_device_apart(monkeypatch):
    array = stand_in(monkeypatch.setattr).zeros(3)
    with pytest.raises(TypeError, match="host"):
        array += np.ones(3)
    with pytest.raises(TypeError, match="host"):
        array[:] = np.ones(3)
    for convert in (np.asarray, np.array, np.ones(3).__getitem__, lambda x: np.ones(3).__setitem__(slice(3), x)):
        with pytest.raises((TypeError, IndexError)):
            convert(array)


def test_actions_are_searched_in_stages_as_on_the_cpu(cupy, monkeypatch):
    monkeypatch.setattr(operator, "stages_pay", lambda scheme, *_: bool(scheme.action_stages))
    chain = supply_chain(np.random.default_rng(2))
    there, here = (solve(chain, context=Context(1, device)) for device in ("gpu", "cpu"))
    assert "search" in there.choices and there.solution.stored.values == approx(here.solution.stored.values)


def test_a_slowly_mixing_chain_is_solved_for_as_on_the_cpu(cupy):
    result = solve(classics()["mm1_heavy"]["spec"], context=Context(1, "gpu"))
    assert start(result)["value"] == approx(49, rel=1e-3)
    assert len(result.history) < 1000
