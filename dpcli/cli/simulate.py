"""dp simulate"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dpcli.cli import options, output
from dpcli.cli.output import number, point
from dpcli.spec.errors import BadInput, Fault

if TYPE_CHECKING:
    from dpcli.spec.problem import Problem


@click.command(epilog=options.RUN)
@options.run
@options.repeatable("--from", "starts", "a=1,b=2", "A start, in place of those of the file.")
@options.count("--steps", "Take at most this many steps.")
@options.count("--step", "Begin at this step of the horizon or period.", default=0)
@options.count("--episodes", "Episodes from each start, under noise.")
@options.count("--seed", "The seed of the noise.")
@options.repeatable("--set", "assignments", "parameters.NAME=VALUE", "Change the plant, not the policy.")
@options.policy
@options.repeatable("--action", "actions", "NAME=EXPRESSION", "A hand-written policy for one action.")
@click.option("--noise", type=options.PATH, metavar="FILE.csv", help="Replay this history of the noise.")
@click.option("--refine", is_flag=True, help="Improve each path by trajectory optimization.")
@click.option("--csv", type=options.PATH, metavar="FILE", help="Write every step to this file.")
@options.threads
@options.as_json
def simulate(
    folder: Path,
    starts: Sequence[str],
    assignments: Sequence[str],
    actions: Sequence[str],
    noise: Path | None,
    csv: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a saved policy on the stated system."""
    from dpcli import api
    from dpcli.spec.points import parse_point, split_at_commas

    run = api.load(folder)
    if csv:
        run.protect(csv)
        if noise and csv.resolve() == noise.resolve():
            raise BadInput(Fault(str(csv), None, "--csv would overwrite the history that --noise reads"))
    formulas = [part for text in actions for part in split_at_commas(text) or [text]]
    simulation = run.simulate(
        [parse_point(run.problem.states, text, run.problem) for text in starts] if starts else None,
        set=options.overrides(assignments),
        actions=dict(options.named_parts(text, "NAME=EXPRESSION") for text in formulas),
        noise=noise,
        record=csv is not None,
        **settings,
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
