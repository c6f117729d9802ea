"""`summary.json`: the `solve` object, and what it takes to load and compare the run."""

import json
import math
from pathlib import Path
from typing import Any

from dpcli.records import record
from dpcli.spec.errors import BadInput, Fault

FORMAT = 2
SUMMARY = "summary.json"


@record
class _Optional:
    shape: Any


_NUMBER = (int, float, type(None))
_ABSENT = type(...)
_EVERY_KEY = "*"
_START = {
    "state": {_EVERY_KEY: (int, float)},
    "value": _NUMBER,
    "action": {_EVERY_KEY: _NUMBER},
    "simulated": _NUMBER,
    **dict.fromkeys(("simulated_error", "violation_rate", "error_estimate", "sampling_error"), (*_NUMBER, _ABSENT)),
    "bound": (*_NUMBER, _ABSENT),
    "error_parts": _Optional({_EVERY_KEY: _NUMBER}),
}
_SHAPE = {
    "status": str,
    "name": str,
    "objective": str,
    "method": str,
    "stopped_by": (str, type(None)),
    "device": str,
    "choices": dict,
    "states": int,
    "sweeps": int,
    "residual": _NUMBER,
    "seconds": {"total": (int, float), "compile": (int, float), "solve": (int, float)},
    "warnings": [str],
    "starts": [_START],
    "simulation": {"seed": int, "episodes": int},
    "fingerprint": dict,
    "machine": dict,
    "lines": (dict, _ABSENT),
    "files": [str],
}


def plain(data: Any) -> Any:
    """`data` as strict JSON holds it: no NumPy types, and None for a number that is not finite."""
    if isinstance(data, float):
        return float(data) if math.isfinite(data) else None
    if isinstance(data, dict):
        return {str(key): plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [plain(item) for item in data]
    return plain(data.tolist()) if hasattr(data, "tolist") else data


def to_json(data: Any) -> str:
    return json.dumps(plain(data), indent=2, allow_nan=False) + "\n"


def damaged(path: Path, cause: object) -> BadInput:
    return BadInput(Fault(str(path), None, f"this run is damaged: {cause}"))


def read_summary(path: Path) -> dict[str, Any]:
    try:
        summary = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not JSON ({error})") from None
    found = summary.get("format") if isinstance(summary, dict) else None
    if not isinstance(found, int):
        raise BadInput(Fault(str(path), None, "this is not the summary of a run: it has no format number"))
    if found > FORMAT:
        message = f"this run has format {found}, and this dp reads up to format {FORMAT}; install a newer dp"
        raise BadInput(Fault(str(path), None, message))
    summary = summary | {"stopped_by": None} if found == 1 else summary
    if key := _misfit(summary, _SHAPE, ""):
        raise damaged(path, f"{key.lstrip('.')} is missing or of the wrong type")
    return dict(summary)


def _misfit(data: Any, shape: Any, key: str) -> str | None:
    """The dotted key of the first entry that does not have its shape."""
    if isinstance(shape, _Optional):
        return None if data in (..., None) else _misfit(data, shape.shape, key)
    kind: Any = type(shape) if isinstance(shape, dict | list) else shape
    if not isinstance(data, kind):
        return key
    if kind is shape:
        return None
    if kind is dict:
        shape = dict.fromkeys(data, shape[_EVERY_KEY]) if _EVERY_KEY in shape else shape
        found = (_misfit(data.get(name, ...), inner, f"{key}.{name}") for name, inner in shape.items())
    else:
        found = (_misfit(item, shape[0], f"{key}.{i}") for i, item in enumerate(data))
    return next(filter(None, found), None)
