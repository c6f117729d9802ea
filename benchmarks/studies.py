"""The classic studies of random action search on the two-link arm, each one `dp compare` command.

Every run gets the same seconds on the same grid. The pages go into outputs/studies/.
"""

import argparse
import shlex

from timing import dp, show

STUDIES = {
    "action-grids": "--methods random-actions,value-iteration "
    "--vary 'grid={GRID},{GRID, tau1: 3, tau2: 3},{GRID, tau1: 9, tau2: 9}'",
    "seeds": "--repeats 8",
    "candidates": "--vary solver.candidates=1,2,4",
    "proposals": "--vary solver.proposal=auto,uniform,local",
    "polish": "--vary solver.polish=false,true",
    "schedules": "--vary solver.schedule=adaptive,in-place,synchronous",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--side", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("-o", default="outputs/studies")
    arguments = parser.parse_args()
    side = arguments.side
    grid = f"q1: {side}, q2: {side}, v1: {side + 1}, v2: {side + 1}"
    common = (
        f"compare two_link --set 'grid={{GRID}}' --set solver.levels=1 --set solver.max_seconds={arguments.seconds:g}"
    )
    for name in arguments.studies:
        command = [*shlex.split(f"{common} {STUDIES[name]}".replace("GRID", grid)), "-o", f"{arguments.o}/{name}"]
        print(f"\ndp {shlex.join(command)}")
        for run in dp(*command).json["runs"]:
            start = run["starts"][0]
            show(run["label"], run["sweeps"], f"{run['seconds']['solve']:.1f} s", start["value"], start["simulated"])
