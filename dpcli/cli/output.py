"""All that the commands print goes through `write` and `tell`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from dpcli.runs.summary import to_json

if TYPE_CHECKING:
    from dpcli.spec.problem import Action, State

FAILED, BAD_INPUT, UNTRUSTED = 1, 2, 3
_COLOURS = {"error": "red", "warning": "yellow"}


def _harmless(text: str) -> str:
    """`text` with whatever could steer a terminal spelt out."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def write(text: str) -> None:
    """A result, on standard output."""
    typer.echo(_harmless(text), color=True)  # It holds no colours to look for.


def tell(text: str, kind: str | None = None) -> None:
    """A remark, on standard error."""
    typer.echo((typer.style(f"{kind}: ", _COLOURS[kind], bold=True) if kind else "") + _harmless(text), err=True)


def shows_progress() -> bool:
    return sys.stderr.isatty()


def finish(result: Mapping[str, Any], as_json: bool, lines: Iterable[str]) -> None:
    """A command's result, as JSON or as `lines`, and its warnings."""
    write(to_json(result).rstrip() if as_json else "\n".join(lines))
    warn(result.get("warnings", ()))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(warning, "warning")


@contextmanager
def telling_of_interruption() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interruption:
        tell("; ".join(["interrupted", *getattr(interruption, "__notes__", ())]))
        raise


def number(value: float | None, error: float | None = None) -> str:
    if value is None or value != value:
        return "-"
    return f"{value:.6g}" + ("" if error is None else f" +- {error:.2g}")


def cells(values: Sequence[float], variable: State | Action | None) -> list[str]:
    """A value that has a word is given as that."""
    from dpcli.spec.points import words_by_value

    words = words_by_value(variable) if variable else {}
    return [words.get(x) or number(x) for x in values] if words else [f"{x:.6g}" if x == x else "-" for x in values]


def point(values: Mapping[str, Any], variables: Sequence[State | Action] = ()) -> str:
    """As `--at` and `--from` take it."""
    named = {variable.name: variable for variable in variables}
    return (
        ",".join(
            f"{name}={'-' if value is None else cells([value], named.get(name))[0]}" for name, value in values.items()
        )
        or "-"
    )


def fact(value: Any) -> str:
    """Any JSON value, briefly."""
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {fact(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(fact, value))}]"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if value is None or isinstance(value, float) else str(value)


def choices(chosen: Mapping[str, Any]) -> str:
    return "; ".join(fact({key: value}) for key, value in chosen.items())


def table(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Rows of cells by heading. A column that is empty throughout is left out."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    headings = {heading: None for heading in headings if any(row.get(heading) for row in rows)}
    return aligned([list(headings), *([row.get(heading, "") for heading in headings] for row in rows)]) if rows else []


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    return padded(map(tuple, rows), [max(map(len, column)) for column in zip(*rows, strict=True)])


def padded(rows: Iterable[tuple[str, ...]], widths: Sequence[int]) -> list[str]:
    line = "  ".join(f"%-{width}s" for width in widths)
    return [(line % row).rstrip() for row in rows]
