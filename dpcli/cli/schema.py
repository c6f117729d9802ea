"""dp schema"""

import click

from dpcli.cli import options, output


@click.command()
@options.as_json
def schema(as_json: bool) -> None:
    """Print the JSON Schema of a problem file, for editors."""
    from dpcli.spec.sections import json_schema

    output.finish(json_schema(), True, [])
