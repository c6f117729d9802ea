"""The example problems that ship with dp."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

Spec = str | Path | Mapping[str, Any]
"""A problem file, the name of an example, or the content of a file."""

_PACKAGE = Path(__file__).parent.parent


def examples() -> dict[str, Path]:
    """By name. A wheel holds them inside the package, and a checkout beside it."""
    folder = _PACKAGE / "problems" if (_PACKAGE / "problems").is_dir() else _PACKAGE.parent / "problems"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_spec(spec: Spec) -> Spec:
    """A bare name that is no file means NAME.yaml here, which may be an edited copy, or else the example."""
    if isinstance(spec, Mapping) or Path(spec).is_file() or len(Path(spec).parts) != 1:
        return spec
    own = Path(f"{spec}.yaml")
    return own if own.is_file() else examples().get(str(spec), spec)


def data_files(content: Any) -> list[str]:
    """The files that a problem file's content names."""
    if isinstance(content, dict) and isinstance(content.get("file"), str):
        return [content["file"]]
    inner = content.values() if isinstance(content, dict) else content if isinstance(content, list) else ()
    return sorted({name for item in inner for name in data_files(item)})
