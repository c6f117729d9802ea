"""Grids that strain offsets, memory and disk."""

import errno
import math
import re
import signal
import tracemalloc
import weakref
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from conftest import SMALL_PROBLEMS
from solving import solve

import dpcli
from dpcli.bellman.arguments import Effort, Sweep
from dpcli.grid import budget
from dpcli.grid import representation as levels
from dpcli.grid.calibration import Calibration
from dpcli.grid.devices import Cpu
from dpcli.grid.levels import first_grid
from dpcli.grid.operator import GridOperator
from dpcli.grid.scheme import Scheme
from dpcli.grid.settings import settings_for
from dpcli.iterate.operator import Move
from dpcli.iterate.traits import Recipe
from dpcli.jit import cgroups, threads
from dpcli.jit.kernel import Kernel
from dpcli.model.step import Model
from dpcli.runs import checkpoint, saving
from dpcli.runs.folders import CHECKPOINT, WORK
from dpcli.spec.load import load_problem

pytestmark = pytest.mark.usefixtures("workdir")

PLANE = """
system:
  states: {x: {range: [0, 1], edge: clip}, y: {range: [0, 1], edge: clip}}
  actions: {u: {values: [0, 1]}}
  next: {x: x - 0.00001 * u, y: y}
cost: {running: x + y}
discount: 0.5
grid: {x: 200, y: 200}
solver: {method: value-iteration, interpolation: multilinear, levels: 1}
starts: [{x: 1, y: 1}]
"""
GIGABYTE = 10**9


def same_tables(one, other):
    return all(Path(one, name).read_bytes() == Path(other, name).read_bytes() for name in ("value.npy", "policy.npy"))


@pytest.mark.parametrize(
    "spec", [SMALL_PROBLEMS["ridge"], SMALL_PROBLEMS["coins"], pytest.param("pendulum", marks=pytest.mark.slow)]
)
def test_wide_offsets_give_the_same_bits(spec, monkeypatch):
    narrow = solve(spec).solution
    monkeypatch.setattr(levels, "settings_for", lambda *arguments: replace(settings_for(*arguments), wide=True))
    wide = solve(spec).solution
    assert (narrow.scheme.index, wide.scheme.index) == ("i32", "i64")
    assert np.array_equal(narrow.stored.values, wide.stored.values)


def test_nodes_beyond_four_billion_are_backed_up_rightly():
    class Sparse(Cpu):
        def zeros(self, shape, dtype):
            with TemporaryFile(dir=".") as file:
                return np.memmap(file, dtype, "w+", shape=shape) if math.prod(shape) else np.zeros(shape, dtype)

    side = 70_001
    changes = {"grid": {"x": side, "y": side}, "solver.precision": "double"}
    model = Model(load_problem(yaml.safe_load(PLANE), changes))
    grid = first_grid(model)
    tables = GridOperator(Scheme(model, settings_for(model, Recipe(""), False), grid), grid, Calibration(), Sparse(1))
    first = (grid.size - side) // 16 * 16 + 16
    nodes = np.arange(first, grid.size)
    here, below = np.random.default_rng(0).random((2, len(nodes)))
    tables.values[0, nodes], tables.values[0, nodes - side] = here, below
    tables.sweep_tiles([[first, grid.size]], Move(0, 0, 1, 0), Effort(scan=1), Sweep(), margins=False)
    moved = here + 0.7 * (below - here)  # the action crosses 0.7 of a cell
    assert first > 2**32
    assert tables.values[1, nodes] == pytest.approx(grid.states(nodes).sum(axis=0) + 0.5 * np.minimum(here, moved))


@pytest.mark.parametrize(
    ("spec", "changes"),
    [
        ("two_link", {}),
        ("two_link", {"grid.q1": 10**6, "grid.q2": 4}),
        ("drift.yaml", {"system.states.x.range": [0, 10**9]}),
        ("coins.yaml", {"system.states.heads.range": [0, 10**7], "horizon": 1000}),
    ],
)
def test_a_grid_that_cannot_fit_is_refused_with_one_that_does(spec, changes, monkeypatch):
    monkeypatch.setattr(Cpu, "free_bytes", lambda self: GIGABYTE)
    monkeypatch.setattr(budget.shutil, "disk_usage", lambda _: SimpleNamespace(free=GIGABYTE))
    monkeypatch.setattr(GridOperator, "allocate", pytest.fail)
    with pytest.raises(dpcli.BadInput, match=r"1\.0 GB is free; .* would fit") as refusal:
        dpcli.solve(spec, changes, device="cpu")
    counts = yaml.safe_load(re.search("{.*}", str(refusal.value))[0])
    smaller = {f"system.states.{name}.range": [0, count - 1] for name, count in counts.items()}
    planned = dpcli.check(spec, changes | ({f"grid.{k}": n for k, n in counts.items()} if len(counts) > 1 else smaller))
    assert 0.2 * GIGABYTE < planned["memory_bytes"] <= GIGABYTE
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "max", "current", ""),
        ("4:memory:/", "memory", "limit_in_bytes", "usage_in_bytes", "total_"),
    ],
)
def test_a_cgroup_s_limit_counts(line, folder, limit, usage, prefix, monkeypatch, workdir):
    monkeypatch.setattr(cgroups, "CGROUPS", workdir)
    monkeypatch.setattr(cgroups, "OWN_CGROUP", workdir / "own")
    Path("own").write_text(f"3:cpu:/\n{line}\n")
    Path(folder).mkdir()
    for name, text in {limit: 9000, usage: 5000, "stat": f"{prefix}active_file 10\n{prefix}inactive_file 200"}.items():
        Path(folder, f"memory.{name}").write_text(f"{text}\n")
    assert Cpu().free_bytes() == 4210
    Path(folder, f"memory.{limit}").write_text("max\n")
    assert Cpu().free_bytes() > 10**6


@pytest.mark.parametrize("kind", ["horizon", pytest.param("period", marks=pytest.mark.slow)])
def test_a_long_horizon_streams_to_disk_and_is_never_copied_into_memory(kind, monkeypatch):
    def run(folder, changes=(), **options):
        changes = {kind: 100, "solver.precision": "double"} | dict(changes)
        return dpcli.solve(yaml.safe_load(PLANE), changes, output=folder, report=False, **options)

    run("memory")
    whole = 2 * Path("memory/value.npy").stat().st_size
    monkeypatch.setattr(budget, "SURELY_FITS", 0)
    monkeypatch.setattr(Cpu, "free_bytes", lambda self: whole // 4)
    tracemalloc.start()
    try:
        assert run("disk", {"solver.max_sweeps": 1}).status == "limit"
        run("disk", resume=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.45 * whole  # NumPy writes a checkpoint through a buffer of 16 MB
    assert same_tables("memory", "disk") and not Path("disk", WORK).exists()


def test_large_tables_are_let_go_before_the_report_and_outlive_ctrl_c_in_it(monkeypatch):
    allocate, tables, held = GridOperator.allocate, [], []

    def watched(*arguments, **options):
        tables.append(weakref.ref(table := allocate(*arguments, **options)))
        return table

    def report(*_):
        held.extend(table for table in tables if table() is not None)
        raise KeyboardInterrupt

    monkeypatch.setattr(saving, "RELOADED_STATES", 0)
    monkeypatch.setattr(GridOperator, "allocate", watched)
    monkeypatch.setattr("dpcli.report.page.write_report", report)
    with pytest.raises(KeyboardInterrupt):
        dpcli.solve("walk.yaml", output="run")
    assert tables and not held
    assert dpcli.load("run").value([4]) == 10


def press_ctrl_c_in_the_middle_of_a_sweep(monkeypatch):
    run, starts = Kernel.run, []

    def pressing(kernel, begin, end):
        run(kernel, begin, end)
        starts.append(begin)
        if starts.count(0) == 4 and begin == 0:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(threads, "CALL_SECONDS", 0)
    monkeypatch.setattr(threads, "CREW_SECONDS", 0)
    monkeypatch.setattr(Kernel, "run", pressing)


def press_ctrl_c_between_grids(monkeypatch):
    inherit = levels.inherit
    monkeypatch.setattr(levels, "inherit", lambda *given: signal.raise_signal(signal.SIGINT) or inherit(*given))


def press_ctrl_c_after_the_last_sweep(monkeypatch):
    monkeypatch.setattr("dpcli.methods.driver._judge", lambda *_: signal.raise_signal(signal.SIGINT))


def fill_the_disk_at_the_third_checkpoint(monkeypatch):
    save, calls = np.savez, []

    def filling(stream, **entries):
        calls.append(stream.write(b"PK") if len(calls) == 2 else save(stream, **entries))
        if len(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("DP_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(np, "savez", filling)


@pytest.mark.parametrize(
    ("mishap", "error"),
    [
        (press_ctrl_c_in_the_middle_of_a_sweep, KeyboardInterrupt),
        (press_ctrl_c_between_grids, KeyboardInterrupt),
        (press_ctrl_c_after_the_last_sweep, KeyboardInterrupt),
        (fill_the_disk_at_the_third_checkpoint, OSError),
    ],
)
def test_a_mishap_resumes_to_the_same_bits(mishap, error, monkeypatch):
    def run(folder, **options):
        return dpcli.solve(
            yaml.safe_load(PLANE), {"solver.levels": 2}, output=folder, report=False, threads=1, **options
        )

    whole = run("whole")
    with monkeypatch.context() as patches, pytest.raises(error):
        mishap(patches)
        run("cut")
    monkeypatch.setattr(checkpoint, "MAPPED_BYTES", 100_000)
    file = Path("cut", WORK, CHECKPOINT)
    operator = checkpoint.read_checkpoint(file).checkpoint.facts["iteration"]["operator"]
    assert bool(operator["unfinished"]) == ("middle" in mishap.__name__)
    saved = file.read_bytes()
    file.write_bytes(saved[:90_000] + bytes([saved[90_000] ^ 1]) + saved[90_001:])
    with pytest.raises(dpcli.BadInput, match="damaged"):
        run("cut", resume=True)
    file.write_bytes(saved)
    assert np.array_equal(run("cut", resume=True).history["residual"], whole.history["residual"])
    assert same_tables("whole", "cut")


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/pod/dp", {"pod/cpu.max": "250000 100000", "pod/dp/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_keep_to_a_containers_quota(own, files, expected, workdir, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (workdir / name).parent.mkdir(parents=True, exist_ok=True)
        (workdir / name).write_text(text)
    monkeypatch.setattr(cgroups, "CGROUPS", workdir)
    monkeypatch.setattr(cgroups, "OWN_CGROUP", workdir / "own")
    monkeypatch.setattr(threads, "cpu_quota", cgroups.cpu_quota.__wrapped__)
    monkeypatch.setattr(threads, "available_cores", lambda: set(range(64)))
    assert threads.available_threads() == expected
