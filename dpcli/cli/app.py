"""The commands joined into one program, and the one place where a failure becomes a message and an exit code."""

import time
from collections.abc import Sequence

import click

from dpcli import __version__
from dpcli.cli import check, compare, examples, export, output, query, report, schema, simulate, solve
from dpcli.spec.errors import BadInput, Fault

COMMANDS = [solve.solve, simulate.simulate, query.query, compare.compare, export.export]
COMMANDS += [check.check, examples.examples, report.report, schema.schema]


@click.group(commands=COMMANDS, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="dp %(version)s")
@click.pass_context
def dp(context: click.Context) -> None:
    """Dynamic programming: a YAML file in, the best feedback policy out.

    To begin: dp solve pendulum, then dp examples.
    """
    if not context.invoked_subcommand:
        output.write(context.get_help())


def run(arguments: Sequence[str], began: float | None = None) -> int:
    """Run one command line, and return its exit code."""
    as_json = "--json" in arguments
    try:
        return dp.main(arguments, "dp", standalone_mode=False, obj=began or time.perf_counter()) or 0
    except click.Abort:
        return output.INTERRUPTED
    except click.ClickException as error:
        hint = " ".join(["dp", *(name for name in arguments[:1] if name in dp.commands), "--help"])
        return _refuse(error, [Fault(None, None, f"{error.format_message()} (see {hint})")], as_json)
    except BadInput as error:
        return _refuse(error, error.faults, as_json)
    except OSError as error:
        file = None if error.filename is None else str(error.filename)
        return _refuse(error, [Fault(file, None, error.strerror or str(error))], as_json)
    except MemoryError as error:
        return _refuse(error, [Fault(None, None, f"there is not enough memory for this. {error}".strip())], as_json)
    except ArithmeticError as error:
        from dpcli.model.diagnosis import NotANumber

        if not isinstance(error, NotANumber):
            raise
        output.finish({"status": "not-a-number", "warnings": [str(error)]}, as_json, ["not-a-number"])
        return output.UNTRUSTED


def _refuse(error: Exception, faults: Sequence[Fault], as_json: bool) -> int:
    for fault in faults:
        output.tell(str(fault), "error")
    for note in getattr(error, "__notes__", ()):
        output.tell(note)
    if as_json:
        output.finish({"status": "invalid", "errors": [vars(fault) for fault in faults]}, as_json, [])
    return output.BAD_INPUT
