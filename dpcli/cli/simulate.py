"""dp simulate"""

from __future__ import annotations

import math
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcli.cli import options, output
from dpcli.cli.output import number, point
from dpcli.spec.errors import BadInput

if TYPE_CHECKING:
    from dpcli.spec.problem import Problem

MOST_PLANTS = 1000


def simulate(
    folder: options.RunArgument,
    starts: options.Starts = None,
    file: options.StartsFile = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Take at most this many steps.")] = None,
    step: Annotated[int, typer.Option(metavar="N", help="Begin at this step of the horizon or period.")] = 0,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="Episodes from each start, under noise.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the noise.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="parameters.NAME=VALUE", help="Change the plant, not the policy. Repeatable."),
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=v1,v2", help="Run on a plant with each value. Repeatable.")
    ] = None,
    policy: options.Policy = None,
    actions: Annotated[
        list[str] | None,
        typer.Option("--action", metavar="NAME=EXPRESSION", help="A hand-written policy for one action. Repeatable."),
    ] = None,
    noise: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Replay this history of the noise.")] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Improve each path by trajectory optimization.")] = False,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Record a violation, and go on.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every step to this file.")] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Run a saved policy on the stated system."""
    from dpcli import api
    from dpcli.runs.simulation import inputs_of, plant_of
    from dpcli.spec.points import split_at_commas

    run, overrides, varied = api.load(folder), options.overrides(assignments), options.varied(vary)
    if not 0 < math.prod(map(len, varied.values())) <= MOST_PLANTS:
        raise BadInput(f"--vary takes from 1 to {MOST_PLANTS:,} combinations of values")
    if csv and varied:
        raise BadInput("--csv writes the paths of one plant; use --set in place of --vary")
    if csv:
        inputs_of(run, plant_of(run, overrides), noise).protect(csv)
        if file:
            run.inputs([file]).protect(csv)
    rows = options.starts(run.problem, starts, file)
    formulas = [part for text in actions or () for part in split_at_commas(text) or [text]]
    trajectories, warnings = [], []
    for plant in (dict(zip(varied, values, strict=True)) for values in product(*varied.values())):
        simulation = run.simulate(
            rows,
            steps=steps,
            step=step,
            episodes=episodes,
            seed=seed,
            set=overrides | plant,
            policy=policy,
            actions=dict(options.named_parts(text, "NAME=EXPRESSION") for text in formulas),
            noise=noise,
            refine=refine,
            keep_going=keep_going,
            record=csv is not None,
            threads=threads,
        )
        trajectories += [{"set": plant} | entry if plant else entry for entry in simulation.trajectories]
        warnings += simulation.warnings
    if csv:
        simulation.write_csv(csv)
    result = {"run": run.summary["run"], "trajectories": trajectories, "warnings": list(dict.fromkeys(warnings))}
    output.finish(result, as_json, output.table([_row(run.problem, entry) for entry in trajectories]))


def _row(problem: Problem, entry: dict[str, Any]) -> dict[str, str]:
    from dpcli.model.violation import Violation

    row = {key: output.fact(value) for key, value in entry.get("set", {}).items()}
    row["start"] = point(entry["start"], problem.states)
    row[problem.objective] = number(entry["cost"], entry.get("cost_error"))
    if entry["episodes"] == 1:
        row["refined"] = number(entry["refined_cost"]) if "refined_cost" in entry else ""
        row |= {"steps": str(entry["steps"]), "ended": entry["ended"], "final": point(entry["final"], problem.states)}
        row["violations"] = str(entry["violations"]) if "violation" in entry and entry["ended"] != "violation" else ""
    else:
        row |= {f"{float(share):.0%}": number(entry["quantiles"][share]) for share in ("0.05", "0.5", "0.95")}
        row |= {"violations": f"{entry['violation_rate']:.2%}", "episodes": str(entry["episodes"])}
        row["mean steps"] = number(entry["mean_steps"])
    return row | {"first broken": str(Violation(**entry["violation"])) if "violation" in entry else ""}
