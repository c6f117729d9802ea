"""Reading a solution's files. Kernels trust their arguments, so damaged ones must not reach them."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.expr.operations import Array


def sealed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with a checksum of the rest."""
    rest = {key: value for key, value in settings.items() if key != "checksum"}
    return rest | {"checksum": zlib.crc32(json.dumps(rest, sort_keys=True).encode())}


def unsealed(settings: Mapping[str, Any]) -> dict[str, Any]:
    if settings["checksum"] != sealed(settings)["checksum"]:
        raise ValueError("the solution's settings in summary.json have been changed")
    return {key: value for key, value in settings.items() if key != "checksum"}


def shaped_arrays(file: Path, **shapes: tuple[int | str, ...]) -> dict[str, Array]:
    """The named arrays of an archive. A word in a shape is any length but 0, the same wherever it stands."""
    with np.load(file) as archive:
        arrays = {name: archive[name].astype(float) for name in shapes}
    lengths: dict[str, int] = {}
    for name, shape in shapes.items():
        found = arrays[name].shape
        pairs = zip(shape, found, strict=False)
        wanted = tuple(lengths.setdefault(size, max(n, 1)) if isinstance(size, str) else size for size, n in pairs)
        if len(found) != len(shape) or found != wanted:
            raise ValueError(f"{name} in {file.name} has the shape {found}, which does not fit the problem")
    return arrays
