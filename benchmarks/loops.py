"""Models with structure, and models solved many times, beside hand-written code."""

import sys
import timeit

import numpy as np
from timing import HERE, peer_arguments, show, solve, timed

import dpcli

if __name__ == "__main__":
    arguments = peer_arguments(__doc__).parse_args()
    for name in ("car_rental", "life_cycle", "cascade", "battery_year"):
        ours = solve(name, repeats=2)
        show(name, ours, ours.json["status"], ours.json["starts"][0]["value"])
    for label, python, script in (
        ("equilibrium: rate, solves, seconds a solve", sys.executable, "problems/equilibrium.py"),
        ("the same by sequence-jacobian", arguments.python, "baselines/aiyagari_peer.py"),
        ("life_cycle by endogenous grids", sys.executable, "baselines/life_cycle_egm.py"),
        ("estimates, solves, seconds a solve", sys.executable, "problems/bus_estimation.py"),
    ):
        found = timed(python, HERE / script, repeats=2, limit=arguments.limit)
        show(label, found, *found.output.splitlines()[-2:])
    model = dpcli.Model("life_cycle")
    coarse = dpcli.Model("life_cycle", {"grid.cash": {"points": 64, "spacing": "log"}})
    run, starts = model.solve(), np.ones((10_000, 1))
    show("life_cycle's value on 64 nodes", coarse.solve().value([1]))
    for label, job in (
        ("life_cycle solved again", lambda: model.solve({"parameters.safe": 1.021})),
        ("the same on 64 nodes", lambda: coarse.solve({"parameters.safe": 1.021})),
        ("10,000 lives", lambda: run.simulate(starts).paths),
    ):
        show(label, min(timeit.repeat(job, number=1, repeat=5)))
