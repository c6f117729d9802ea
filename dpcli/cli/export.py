"""dp export"""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli import options, output


def export(
    folder: options.RunArgument,
    to: Annotated[str, options.choice("--to", "csv npz python c", "A table, or a stand-alone controller.")],
    path: Annotated[Path, typer.Option("-o", "--output", metavar="PATH", help="Where to write it.")],
    policy: options.Policy = None,
    dtype: Annotated[str, options.choice("--dtype", "float int16 int8", "How a controller stores actions.")] = "float",
    as_json: options.Json = False,
) -> int:
    """Write a run as a table, or as a controller in Python or C."""
    from dpcli import api

    run = api.load(folder)
    facts = api.export(run, to, path, policy=policy, dtype=dtype)
    starts = [{key.replace("_", " "): output.fact(x) for key, x in start.items()} for start in facts.get("starts", ())]
    rows = [
        (key.replace("_", " "), output.fact(x))
        for key, x in facts.items()
        if key not in ("starts", "warnings", "violates")
    ]
    warnings = [*run.cautions, *facts.get("warnings", ())]
    output.finish(facts | {"warnings": warnings}, as_json, [*output.aligned(rows), *output.table(starts)])
    return output.UNTRUSTED if facts.get("violates") else 0
