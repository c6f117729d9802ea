"""dp simulate"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcli.cli import options, output
from dpcli.cli.output import number, point

if TYPE_CHECKING:
    from dpcli.spec.problem import Problem


def simulate(
    folder: options.RunArgument,
    starts: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="a=1,b=2", help="A start, in place of those of the file. Repeatable."),
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Take at most this many steps.")] = None,
    step: Annotated[int, typer.Option(metavar="N", help="Begin at this step of the horizon or period.")] = 0,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="Episodes from each start, under noise.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the noise.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="parameters.NAME=VALUE", help="Change the plant, not the policy. Repeatable."),
    ] = None,
    policy: options.Policy = None,
    actions: Annotated[
        list[str] | None,
        typer.Option("--action", metavar="NAME=EXPRESSION", help="A hand-written policy for one action. Repeatable."),
    ] = None,
    noise: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Replay this history of the noise.")] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Improve each path by trajectory optimization.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every step to this file.")] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Run a saved policy on the stated system."""
    from dpcli import api
    from dpcli.runs.simulation import inputs_of, plant_of
    from dpcli.spec.points import parse_point, split_at_commas

    run, overrides = api.load(folder), options.overrides(assignments)
    if csv:
        inputs_of(run, plant_of(run, overrides), noise).protect(csv)
    formulas = [part for text in actions or () for part in split_at_commas(text) or [text]]
    simulation = run.simulate(
        [parse_point(run.problem.states, text, run.problem) for text in starts] if starts else None,
        steps=steps,
        step=step,
        episodes=episodes,
        seed=seed,
        set=overrides,
        policy=policy,
        actions=dict(options.named_parts(text, "NAME=EXPRESSION") for text in formulas),
        noise=noise,
        refine=refine,
        record=csv is not None,
        threads=threads,
    )
    if csv:
        simulation.write_csv(csv)
    trajectories = simulation.trajectories
    result = {"run": run.summary["run"], "trajectories": trajectories, "warnings": simulation.warnings}
    output.finish(result, as_json, output.table([_row(run.problem, entry) for entry in trajectories]))


def _row(problem: Problem, entry: dict[str, Any]) -> dict[str, str]:
    row = {
        "start": point(entry["start"], problem.states),
        problem.objective: number(entry["cost"], entry.get("cost_error")),
    }
    if entry["episodes"] == 1:
        row["refined"] = number(entry["refined_cost"]) if "refined_cost" in entry else ""
        return row | {
            "steps": str(entry["steps"]),
            "ended": entry["ended"],
            "final": point(entry["final"], problem.states),
        }
    row |= {f"{float(share):.0%}": number(entry["quantiles"][share]) for share in ("0.05", "0.5", "0.95")}
    row |= {"violations": f"{entry['violation_rate']:.2%}", "episodes": str(entry["episodes"])}
    return row | {"mean steps": number(entry["mean_steps"])}
