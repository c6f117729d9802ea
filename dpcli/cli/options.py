"""Arguments and options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from dpcli.spec.errors import BadInput

METHOD_NAMES = "auto value-iteration policy-iteration monte-carlo random-actions adaptive-grid random-states lqr"
PATH = click.Path(readable=False, path_type=Path)
"""Whoever opens it says what is wrong with it."""


def choice(name: str, words: str, help: str, **settings: Any) -> Any:
    """An option that the shell completes to one of `words`. Whoever uses the value checks it."""

    def complete(context: click.Context, option: click.Parameter, begun: str) -> list[str]:
        return [word for word in words.split() if word.startswith(begun)]

    settings.setdefault("metavar", words.replace(" ", "|"))
    return click.option(name, help=help, shell_complete=complete, **settings)


def count(name: str, help: str, default: int | None = None, type: Any = int) -> Any:
    return click.option(name, metavar="N", help=help, default=default, type=type)


def repeatable(name: str, parameter: str, metavar: str, help: str) -> Any:
    return click.option(name, parameter, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def folder(help: str) -> Any:
    return click.option("-o", "--output", "folder", type=PATH, metavar="DIR", help=help)


spec = click.argument("spec", type=PATH)
run = click.argument("folder", type=PATH, metavar="RUN")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
assignments = repeatable("--set", "assignments", "KEY=VALUE", "Change a dotted key, as grid.x=200.")
method = choice("--method", METHOD_NAMES, f"One of {METHOD_NAMES.replace(' ', ', ')}.", metavar="METHOD")
device = choice("--device", "auto cpu gpu", "Where to sweep.", default="auto")
threads = count("--threads", "CPU threads; by default, one for each core.", type=click.IntRange(1, 4096))
policy = choice("--policy", "auto nearest linear cubic", "How to read the policy between nodes.")

SPEC = "SPEC is a problem file. A bare NAME means NAME.yaml, or else the example of that name."
RUN = "RUN is a run's folder; outputs/NAME, or just NAME, means the newest finished run."


def overrides(given: Sequence[str]) -> dict[str, Any]:
    from dpcli.spec.load import parse_assignment

    return dict(map(parse_assignment, given))


def named_parts(text: str, form: str) -> tuple[str, str]:
    """The two sides of NAME=TEXT."""
    name, equals, rest = (part.strip() for part in text.partition("="))
    if not (name and equals and rest):
        raise BadInput(f"{text[:70]!r} is not {form}")
    return name, rest
