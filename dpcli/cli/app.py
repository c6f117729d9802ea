"""The commands joined into one program, and the one place where a failure becomes a message and an exit code."""

import time
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from dpcli import __version__
from dpcli.cli import output
from dpcli.spec.errors import BadInput, Fault

COMMANDS = ("solve", "simulate", "query", "distribution", "compare", "export", "check", "examples", "report", "schema")
"""Each is the function of that name in the module of that name."""


def application(commands: Sequence[str] = COMMANDS) -> typer.Typer:
    # Without markup, typer prints help and errors without importing rich.
    app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback(invoke_without_command=True)(dp)
    for name in commands:
        app.command()(getattr(import_module(f"dpcli.cli.{name}"), name))
    return app


def dp(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Dynamic programming: a YAML file in, the best feedback policy out.

    To begin: dp solve pendulum, then dp examples.
    """
    if version or not context.invoked_subcommand:
        output.write(f"dp {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str], began: float | None = None) -> int:
    """Run one command line, and return its exit code."""
    as_json = "--json" in arguments
    invoked = [name for name in arguments[:1] if name in COMMANDS]
    try:
        program = typer.main.get_command(application(invoked or COMMANDS))
        return program.main(arguments, "dp", standalone_mode=False, obj=began or time.perf_counter()) or 0
    except typer.TyperException as error:
        hint = " ".join(["dp", *invoked, "--help"])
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
