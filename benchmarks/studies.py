"""The classic studies of random action search on the two-link arm, each one `dp compare` command. Needs matplotlib.

Every run starts from high values on one grid, so a lower value after the same seconds is a better search. The
comparison pages go into outputs/studies/, and the figures into docs/images/.
"""

import argparse
import re
import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from timing import HERE, dp, show

STUDIES = {
    "action-grids": "--set solver.segment=8 --methods random-actions,value-iteration "
    "--vary 'grid={GRID},{GRID, tau1: 3, tau2: 3},{GRID, tau1: 5, tau2: 5},{GRID, tau1: 9, tau2: 9}'",
    "seeds": "--repeats 8",
    "candidates": "--vary solver.candidates=1,2,4",
    "proposals": "--vary solver.proposal=auto,uniform,local",
    "polish": "--vary solver.polish=false,true",
    "schedules": "--vary solver.schedule=in-place,adaptive,synchronous",
}

Curves = dict[str, list[tuple[float, float, float]]]
"""By variant: the seconds, the value at the start and the policy's real cost."""


def variant_of(run: dict[str, Any]) -> str:
    label = re.sub(r" ?solver.max_seconds=\S+|solver\.", "", run["label"])
    torques = re.search(r"tau1: (\d+)", label)
    return re.sub(r"grid=\{.*\}", f"{torques[1]} x {torques[1]}" if torques else "continuous", label).strip()


def curves_of(runs: list[dict[str, Any]]) -> Curves:
    curves: Curves = defaultdict(list)
    for run in runs:
        seconds = np.loadtxt(Path(run["run"], "history.csv"), delimiter=",", skiprows=1, ndmin=2)[-1, 1]
        point = float(seconds), run["starts"][0]["value"], run["starts"][0]["simulated"]
        curves[variant_of(run)].append(point)
        show(variant_of(run), run["sweeps"], *point)
    return curves


def draw(curves: Curves, file: Path) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 2), ("value", "real cost"), strict=True), 1):
        for variant, points in curves.items():
            axes.plot([point[0] for point in points], [point[column] for point in points], "o-", label=variant)
        wide = max(point[column] for points in curves.values() for point in points) > 500
        axes.set(yscale="log" if wide else "linear", xlabel="seconds of sweeps", title=f"{title} from hanging down")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(file, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--side", type=int, default=24, help="nodes along each axis; 60 suits a GPU")
    parser.add_argument("--seconds", default="2,5,12", help="the budgets that each variant gets")
    parser.add_argument("-o", default="outputs/studies")
    parser.add_argument("--figures", type=Path, default=HERE.parent / "docs/images")
    arguments = parser.parse_args()
    side = arguments.side
    grid = f"q1: {side}, q2: {side}, v1: {side + 1}, v2: {side + 1}"
    common = "compare two_link --set 'grid={GRID}' --set solver.levels=1 --set solver.initial_value=60"
    for name in arguments.studies:
        text = f"{common} {STUDIES[name]} --vary solver.max_seconds={arguments.seconds} -o {arguments.o}/{name}"
        print(f"\ndp {text.replace('GRID', grid)}")
        runs = dp(*shlex.split(text.replace("GRID", grid))).json["runs"]
        draw(curves_of(runs), arguments.figures / f"study-{name}.png")
