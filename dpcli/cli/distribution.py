"""dp distribution"""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli import options, output

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def distribution(
    folder: options.RunArgument,
    expressions: Annotated[
        list[str] | None, typer.Option("--of", metavar="EXPRESSION", help="Of states, actions and let. Repeatable.")
    ] = None,
    starts: options.Starts = None,
    file: options.StartsFile = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Follow the mass for this many steps.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the mass at every node to this file.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compute where the policy takes the states, without sampling."""
    import numpy as np

    from dpcli import api
    from dpcli.runs.paths import write_mass

    run = api.load(folder)
    if csv:
        run.inputs([file] if file else []).protect(csv)
    found, names = (
        run.distribution(options.starts(run.problem, starts, file), steps=steps),
        expressions or run.problem.state_names,
    )
    means = {name: found.mean(name) for name in names}
    quantiles = {name: {str(q): found.quantile(name, q) for q in QUANTILES} for name in names}
    if csv:
        write_mass(csv, found, expressions or [])
    rows = [
        {"of": name, "step": str(step) * found.by_step, "mean": output.number(np.ravel(means[name])[step])}
        | {f"{float(q):.0%}": output.number(np.ravel(each)[step]) for q, each in quantiles[name].items()}
        for name in names
        for step in range(len(found.rows))
    ]
    result = {"run": run.summary["run"], "means": means, "quantiles": quantiles, "warnings": run.cautions}
    output.finish(result, as_json, output.table(rows))
