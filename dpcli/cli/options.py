"""Arguments and options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcli.spec.errors import BadInput

if TYPE_CHECKING:
    from dpcli.spec.problem import Problem

METHOD_NAMES = "auto value-iteration policy-iteration monte-carlo random-actions adaptive-grid random-states lqr sddp"


def choice(name: str, words: str, help: str, metavar: str | None = None) -> Any:
    """An option that the shell completes to one of `words`. Whoever uses the value checks it."""
    complete: Callable[[], list[str]] = lambda: words.split()  # noqa: E731
    return typer.Option(name, help=help, metavar=metavar or words.replace(" ", "|"), autocompletion=complete)


SpecArgument = Annotated[
    Path,
    typer.Argument(
        metavar="SPEC", help="A problem file. A bare NAME means NAME.yaml, or else the example of that name."
    ),
]
RunArgument = Annotated[
    Path,
    typer.Argument(metavar="RUN", help="A run's folder; outputs/NAME, or just NAME, means the newest finished run."),
]
Starts = Annotated[
    list[str] | None,
    typer.Option("--from", metavar="a=1,b=2", help="A start, in place of those of the file. Repeatable."),
]
StartsFile = Annotated[
    Path | None, typer.Option("--states", metavar="FILE.csv", help="Starts, one a row, under their names.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key, as grid.x=200. Repeatable.")
]
Method = Annotated[str | None, choice("--method", METHOD_NAMES, f"One of {METHOD_NAMES.replace(' ', ', ')}.", "METHOD")]
Device = Annotated[str, choice("--device", "auto cpu gpu", "Where to sweep.")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=4096, metavar="N", help="CPU threads; by default, one for each core.")
]
Policy = Annotated[
    str | None, choice("--policy", "auto nearest linear cubic plan", "How to read the policy between nodes.")
]


def overrides(assignments: Sequence[str] | None) -> dict[str, Any]:
    from dpcli.spec.load import parse_assignment

    return dict(map(parse_assignment, assignments or ()))


def starts(problem: "Problem", texts: Sequence[str] | None, file: Path | None) -> Any:
    """Those of --from or --states, a row each, or None."""
    from dpcli.spec.points import parse_point, read_states

    if texts and file:
        raise BadInput("give the starts with --from or with --states, and not with both")
    return (
        read_states(problem, file)
        if file
        else [parse_point(problem.states, text, problem) for text in texts or ()] or None
    )


def varied(texts: Sequence[str] | None) -> dict[str, list[Any]]:
    """The values that each KEY=v1,v2 gives its key."""
    from dpcli.spec.points import split_at_commas

    found: dict[str, list[Any]] = {}
    for key, values in (named_parts(text, "KEY=v1,v2") for text in texts or ()):
        found.setdefault(key, []).extend(overrides([f"{key}={value}"])[key] for value in split_at_commas(values))
    return found


def named_parts(text: str, form: str) -> tuple[str, str]:
    """The two sides of NAME=TEXT."""
    name, equals, rest = (part.strip() for part in text.partition("="))
    if not (name and equals and rest):
        raise BadInput(f"{text[:70]!r} is not {form}")
    return name, rest
