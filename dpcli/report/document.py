"""One HTML file that needs nothing outside itself, and the pieces of markup that the pages share."""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from dpcli import __version__
from dpcli.expr.operations import Array
from dpcli.runs.summary import plain

ASSETS = Path(__file__).parent / "assets"
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"


class Markup(str):
    """Text that is already HTML. Any other text is escaped where it enters an element."""


def tag(name: str, *children: object, **attributes: str) -> Markup:
    """None is left out. `class_` stands for `class`."""
    listed = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inside = (child if isinstance(child, Markup) else escape(str(child)) for child in children if child is not None)
    return Markup(f"<{name}{listed}>{''.join(inside)}</{name}>")


def number(value: float | None, error: float | None = None, digits: int = 6) -> str:
    return "–" if value is None else f"{value:.{digits}g}" + (f" ± {error:.2g}" if error else "")


def even_picks(count: int, most: int) -> Array:
    """At most `most` positions among `count`, with both ends."""
    return np.rint(np.linspace(0, count - 1, min(count, most))).astype(int)


def table(rows: Sequence[Mapping[str, object]]) -> Markup:
    """A column that is empty in every row is left out."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if any(r.get(name) for r in rows)]
    body = (tag("tr", *(tag("td", row.get(name), **{"data-heading": name}) for name in names)) for row in rows)
    head = tag("tr", *(tag("th", name) for name in names))
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scrolls")


def facts(pairs: Mapping[str, object], style: str = "facts") -> Markup:
    return tag("dl", *(tag("div", tag("dt", key), tag("dd", value)) for key, value in pairs.items()), class_=style)


def notices(texts: Iterable[str], style: str = "warnings") -> Markup:
    return tag("ul", *(tag("li", text) for text in texts), class_=style)


def section(title: str, *children: object, note: str | None = None, place: str | None = None) -> Markup:
    """`place` is the id of an empty element for a script to draw in."""
    remark = tag("p", note, class_="note") if note else None
    return tag("section", tag("h2", title), remark, *children, tag("div", id=place) if place else None)


def packed(numbers: ArrayLike, dtype: str = "<f4") -> dict[str, str]:
    """An array as the page's scripts revive it: flat, with infinities and NaN intact."""
    with np.errstate(over="ignore"):
        return {dtype: b64encode(np.ascontiguousarray(numbers, dtype).tobytes()).decode()}


def _plotly() -> bytes:
    """The wheel's plotly.js, read as a data file: importing the package would take longer than the whole page."""
    found = PathFinder.find_spec("plotly")
    if found is None or found.origin is None:
        raise ModuleNotFoundError("No module named 'plotly'")
    return (Path(found.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def write_page(stream: BinaryIO, title: str, body: Iterable[Markup | None], data: dict[str, Any], script: str) -> None:
    """`script` names the asset that draws `data`."""
    style, *own = ((ASSETS / name).read_bytes() for name in ("page.css", "charts.js", "atlas.js", script))
    head = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"{tag('title', title)}<style>{style.decode()}</style></head>\n<body>"
    )
    main = tag("main", *body, tag("footer", f"dp {__version__}"))
    numbers = json.dumps(plain(data), separators=(",", ":")).replace("<", "\\u003c")
    text = f'{head}{main}\n<script id="data" type="application/json">{numbers}</script>\n'
    stream.write(text.encode(errors="replace"))
    for source in (_plotly(), *own):
        stream.writelines([b"<script>", source, b"</script>\n"])
    stream.write(b"</body></html>\n")
