"""What tells two problems, or two machines, apart."""

import hashlib
import json
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit import native
from dpcli.jit.threads import available_threads
from dpcli.spec.problem import Problem

_NOT_THE_MODEL = ("grid", "solver", "starts")
_LIMITS = ("max_sweeps", "max_seconds")


def fingerprint(problem: Problem) -> dict[str, str]:
    """A hash of each section of the file with its data, less the name, the description and the limits."""
    arrays = problem.source.arrays

    def canonical(value: Any) -> Any:
        if isinstance(value, Mapping):
            if isinstance(value.get("file"), str) and value["file"] in arrays:
                return _digest(arrays[value["file"]])
            return {key: canonical(item) for key, item in value.items() if item is not None}
        if isinstance(value, list):
            items = [canonical(item) for item in value]
            return _digest(np.array(items)) if all(isinstance(item, float) for item in items) else items
        try:
            return float(value)
        except (TypeError, ValueError):
            return "".join(str(value).split())

    sections = {key: value for key, value in problem.source.document.items() if key not in ("name", "description")}
    solver = sections.get("solver") or {}
    sections["solver"] = {key: value for key, value in solver.items() if key not in _LIMITS and value != "auto"}
    # Keys are sorted, but the order of the variables lays out the tables.
    sections["system"] = [sections["system"], list(problem.state_names), list(problem.action_names)]
    return {
        key: hashlib.sha256(json.dumps(canonical(value), sort_keys=True).encode()).hexdigest()[:16]
        for key, value in sections.items()
        if value not in (None, {}, [])
    }


def _digest(numbers: Array) -> str:
    return f"{numbers.shape} {hashlib.sha256(numbers.data).hexdigest()}"


def differences(one: Mapping[str, str], other: Mapping[str, str], model_only: bool = False) -> list[str]:
    """The sections in which two fingerprints differ."""
    differing = [key for key in {**one, **other} if one.get(key) != other.get(key)]
    return [key for key in differing if not (model_only and key in _NOT_THE_MODEL)]


def machine(threads: int | None) -> dict[str, Any]:
    """What a timing depends on. It holds no host or user name, since a summary is often committed."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": native.processor(),
        "threads": threads or available_threads(),
    }
