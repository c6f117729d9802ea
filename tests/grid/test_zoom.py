"""A final window far narrower than a cell."""

import numpy as np
import pytest
from folders import DATA
from pytest import approx
from solving import meets, solve

import dpcli

CREEP = {
    "system": {
        "states": {"x": {"range": [0, 1]}},
        "actions": {"u": {"values": [-0.004, -0.002, 0, 0.002, 0.004]}},
        "next": {"x": "x + u"},
        "final": "abs(x - 0.512) <= 0.0012",
    },
    "cost": {"running": "(1000 * u)^2"},
    "horizon": 60,
    "grid": {"x": 41},
    "starts": [{"x": 0.392}],
}


@pytest.fixture(scope="module")
def creep(tmp_path_factory):
    return dpcli.load(dpcli.solve(CREEP, output=tmp_path_factory.mktemp("creep")).folder)


def test_the_feasible_set_is_followed_below_the_cell_size(creep):
    assert creep.status == "converged"
    assert creep.summary["starts"][0]["simulated"] == approx(240, rel=0.05)
    for step in (59, 55, 50):
        reach = 0.0012 + 0.004 * (60 - step)
        inside, outside = (creep.value(0.512 + np.array([[-1], [1]]) * reach * share, step) for share in (0.9, 1.2))
        assert np.isfinite(inside).all()
        assert np.isinf(outside).all()


def test_the_saved_table_is_on_the_stated_nodes(creep):
    table, nodes = np.load(creep.folder / "value.npy"), np.linspace(0, 1, 41)[:, None]
    assert table[50] == approx(creep.value(nodes, 50))
    assert 0 < np.isfinite(table[50]).sum() <= 4


def test_an_export_reads_the_grids_of_the_last_steps(creep, tmp_path):
    facts = dpcli.export(creep, "python", tmp_path / "policy.py")
    assert facts["starts"][0]["ended"] == "horizon"


def test_a_resumed_solve_gives_the_same_bits(creep, tmp_path):
    dpcli.solve(CREEP, {"solver.max_sweeps": 5}, output=tmp_path, report=False)
    resumed = dpcli.solve(CREEP, output=tmp_path, resume=True, report=False)
    assert np.array_equal(np.load(resumed.folder / "value.npy"), np.load(creep.folder / "value.npy"))


def test_a_hybrid_car_ends_at_the_charge_it_began_with():
    meets(solve(DATA / "hybrid" / "hybrid.yaml"), 745.5, within=0.003)
