"""dp report"""

from dpcli.cli import options, output


def report(folder: options.RunArgument, as_json: options.Json = False) -> None:
    """Write a run's report.html, and print its path."""
    from dpcli import api

    path = str(api.write_report(folder))
    output.finish({"report": path}, as_json, [path])
