"""dp examples"""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli import options, output
from dpcli.runs.examples import data_files
from dpcli.runs.examples import examples as shipped
from dpcli.spec.errors import BadInput, Fault


def _names() -> list[str]:
    return list(shipped())


def examples(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Print this example's file.", autocompletion=_names)
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="Copy the example, or all of them, here with their data."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the example problems, or print or copy one."""
    from dpcli.expr.parse import did_you_mean, shown
    from dpcli.spec.yamlfile import read_yaml_file

    files = shipped()
    if name is not None:
        if (stem := name.removesuffix(".yaml").replace("-", "_").lower()) not in files:
            raise BadInput(f"there is no example {shown(name)}{did_you_mean(stem, files)}; dp examples lists them")
        files = {stem: files[stem]}
    contents = {stem: read_yaml_file(path).data for stem, path in files.items()}
    needs = {stem: data_files(content) for stem, content in contents.items()}
    if folder:
        sources = {part: path.parent / part for stem, path in files.items() for part in (path.name, *needs[stem])}
        copies = _copy(sources, folder)
        output.finish({"files": copies}, as_json, copies)
    elif name is not None:
        text = files[stem].read_text(encoding="utf-8")
        warnings = [f"it reads {part}; dp examples {stem} -o . copies that too" for part in needs[stem]]
        output.finish({"name": stem, "text": text, "warnings": warnings}, as_json, text.splitlines())
    else:
        rows = [(stem, " ".join(str(content.get("description", "")).split())) for stem, content in contents.items()]
        hint = "dp solve NAME solves one, dp examples NAME prints it, and dp examples NAME -o . copies it here."
        listed = [{"name": stem, "description": text} for stem, text in rows]
        output.finish({"examples": listed}, as_json, [*output.aligned(rows), "", hint])


def _copy(sources: dict[str, Path], folder: Path) -> list[str]:
    """Copy all or, if that would change a file, none."""
    from dpcli.runs.atomic import Batch
    from dpcli.runs.protection import Inputs

    contents = {folder / name: source.read_bytes() for name, source in sources.items()}
    if changed := [path for path, content in contents.items() if path.exists() and path.read_bytes() != content]:
        raise BadInput(
            *(Fault(str(path), None, "this file exists and differs; nothing was copied") for path in changed)
        )
    new = [path for path in contents if not path.exists()]
    Inputs().protect(*new)
    with Batch() as batch:
        for path in new:
            with batch.replacing(path) as stream:
                stream.write(contents[path])
    return list(map(str, contents))
