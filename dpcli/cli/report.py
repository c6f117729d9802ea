"""dp report"""

from pathlib import Path

import click

from dpcli.cli import options, output


@click.command(epilog=options.RUN)
@options.run
@options.as_json
def report(folder: Path, as_json: bool) -> None:
    """Write a run's report.html, and print its path."""
    from dpcli import api

    path = str(api.write_report(folder))
    output.finish({"report": path}, as_json, [path])
