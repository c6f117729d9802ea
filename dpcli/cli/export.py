"""dp export"""

from pathlib import Path

import click

from dpcli.cli import options, output


@click.command(epilog=options.RUN)
@options.run
@options.choice("--to", "csv npz python c", "A table, or a stand-alone controller.", required=True)
@click.option("-o", "--output", "path", type=options.PATH, required=True, metavar="PATH", help="Where to write it.")
@options.policy
@options.choice("--dtype", "float int16 int8", "How a controller stores actions.", default="float")
@options.as_json
def export(folder: Path, to: str, path: Path, policy: str | None, dtype: str, as_json: bool) -> None:
    """Write a run as a table, or as a controller in Python or C."""
    from dpcli import api

    run = api.load(folder)
    facts = api.export(run, to, path, policy=policy, dtype=dtype)
    starts = [{key.replace("_", " "): output.fact(x) for key, x in start.items()} for start in facts.get("starts", ())]
    rows = [(key.replace("_", " "), output.fact(x)) for key, x in facts.items() if key not in ("starts", "warnings")]
    warnings = [*run.cautions, *facts.get("warnings", ())]
    output.finish(facts | {"warnings": warnings}, as_json, [*output.aligned(rows), *output.table(starts)])
