"""dp schema"""

from dpcli.cli import options, output


def schema(as_json: options.Json = True) -> None:
    """Print the JSON Schema of a problem file, for editors."""
    from dpcli.spec.schema import json_schema

    output.finish(json_schema(), True, [])
