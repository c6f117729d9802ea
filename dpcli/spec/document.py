"""The content of a problem as plain data: copying it in, overriding keys, and taking in the arrays that it names."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.expr.parse import did_you_mean, shown
from dpcli.spec import limits
from dpcli.spec.errors import BadInput
from dpcli.spec.faults import AlreadyReported, Faults, Refusal
from dpcli.spec.gaps import CHOICES, RULES, Missing
from dpcli.spec.python_functions import PythonFunction

FILE_KEYS = ("file", "column", "position", "missing")

_INLINE = 256
"""An array of at most this many numbers is written into the saved file, and a larger one beside it."""

_INDEX = re.compile(r"\[(\d+)\]")

_NPY_HEADER = 10_000

_LIST_DEPTH = {"parameters": 2, "system": 4, "grid": 3}
"""How many keys deep, in each section, a list of numbers may first stand."""


class Copier:
    """Copies Python data as the YAML reader would have given it, within the same limits. Large arrays stay arrays."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.values = self.text = 0

    def copy(self, value: Any, key: str = "", depth: int = 0) -> Any:
        self.values += 1
        if isinstance(value, str):
            self.text += len(value)
            if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
                self.give_up(key, "this text holds half of a Unicode surrogate pair, which no file can store")
        if depth > limits.NESTING:
            self.give_up(key, f"lists and mappings are nested more than {limits.NESTING} deep")
        if self.values > limits.VALUES:
            self.give_up(key, f"the problem holds more than {limits.VALUES:,} values; give long lists as arrays")
        if self.text > limits.EXPRESSION_TEXT:
            self.give_up(key, f"the problem holds more than {limits.EXPRESSION_TEXT:,} characters of expressions")
        if value is None or type(value) in (bool, float, str):
            return value
        if isinstance(value, int) and abs(value) < 2**63:
            return int(value)
        prefix = f"{key}." if key else ""
        if isinstance(value, Mapping):
            return {str(name): self.copy(item, f"{prefix}{name}", depth + 1) for name, item in value.items()}
        if isinstance(value, list | tuple | range):
            if len(value) > _INLINE and all(type(item) is float or isinstance(item, np.number) for item in value):
                return np.array(value)
            return [self.copy(item, f"{prefix}{i}", depth + 1) for i, item in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.dtype.kind in "biuf" and array.size > _INLINE:
                return array
            return self.copy(
                float(array) if array.dtype == np.longdouble and not array.ndim else array.tolist(), key, depth + 1
            )
        if callable(value):
            try:
                return PythonFunction(value)
            except (TypeError, ValueError):
                self.give_up(key, "a function takes the problem's names as its arguments, as in lambda x: np.sin(x)")
        self.give_up(key, f"a value of type {type(value).__name__} is not a number, text, a list or a mapping")

    def give_up(self, key: str, message: str) -> None:
        self.faults.muted.clear()
        self.faults.add(key, message)
        self.faults.check()


def override(document: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. None removes it, and the position one past the end of a list adds to the list."""
    parts = (_INDEX.sub(r".\1", key) if key.startswith("parameters.") else key).split(".")
    if not all(parts) or len(parts) > limits.NESTING:
        raise BadInput(f"{shown(key)} is not a dotted key such as grid.x or starts.0.x")
    holder: Any = document
    for depth, part in enumerate(parts, 1):
        slot: str | int = part
        if isinstance(holder, list):
            if not (part.isdecimal() and len(part) < 10 and int(part) <= len(holder)):
                outer = ".".join(parts[: depth - 1])
                raise BadInput(f"cannot set {shown(key)}: {outer} is a list, with positions 0 to {len(holder) - 1}")
            slot = int(part)
            holder.extend([None] * (slot == len(holder)))
        else:
            holder.setdefault(part, None)
        if depth == len(parts):
            holder[slot] = value
            if value is None:
                del holder[slot]
            return
        if parts[0] == "grid" and depth == 2 and isinstance(holder[slot], int | float | str):
            holder[slot] = {"points": holder[slot]}
        elif holder[slot] is None:
            holder[slot] = [] if parts[depth] == "0" else {}
        elif not isinstance(holder[slot], dict | list):
            raise BadInput(f"cannot set {shown(key)}: {'.'.join(parts[:depth])} is one value; set it as a whole")
        holder = holder[slot]


def _too_many(key: str) -> Refusal:
    return Refusal(key, f"the arrays of a problem hold at most {limits.LIST_ENTRIES:,} entries in all")


def _column(entry: dict[str, Any], key: str) -> str | int | None:
    """A heading as text, or a position as a number."""
    column, position = entry.get("column"), entry.get("position")
    if position is None:
        return None if column is None else str(column)
    if column is not None:
        raise Refusal(f"{key}.position", "give column or position, not both")
    if type(position) is not int or position < 0:
        raise Refusal(f"{key}.position", f"a whole number from 0 is needed, not {shown(position)}")
    return position


def _missing(given: Any, key: str) -> Missing | None:
    if given is None or (isinstance(given, str) and given in RULES):
        return given
    if type(given) not in (int, float) or math.isnan(given):
        raise Refusal(key, f"{CHOICES} is needed, not {shown(given)}{did_you_mean(str(given), RULES)}")
    return float(given)


class ArrayStore:
    """Replaces each `{file}` and array of a document by a `{file}` that names an entry of `arrays`."""

    def __init__(self, folder: Path, known: Mapping[str, Array], faults: Faults) -> None:
        self.folder, self.known, self.faults = folder, known, faults
        self.arrays: dict[str, Array] = {}
        self.files: list[Path] = []
        self.entries = 0

    def take_in(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        may_be_list = bool(path) and len(path) >= _LIST_DEPTH.get(path[0], limits.NESTING)
        may_be_list = may_be_list and path[:2] != ("system", "events")
        if may_be_list and (isinstance(value, np.ndarray) or (isinstance(value, dict) and "file" in value)):
            key = ".".join(path)
            with self.faults.at(key):
                array = self._checked(value if isinstance(value, np.ndarray) else self._read(value, key), key)
                label = "".join(c if c.isascii() and c.isalnum() else "_" for c in "_".join(path[1:]))
                name = f"data/{len(self.arrays)}_{label[:60]}.npy"
                self.arrays[name] = array
                return {"file": name}
            return {"file": None}
        if isinstance(value, dict):
            return {name: self.take_in(item, (*path, name)) for name, item in value.items()}
        if isinstance(value, list):
            is_nested = any(isinstance(item, dict | list | np.ndarray) for item in value)
            return [self.take_in(item, (*path, str(i))) for i, item in enumerate(value)] if is_nested else value
        return value.tolist() if isinstance(value, np.ndarray) else value

    def _read(self, entry: dict[str, Any], key: str) -> Array:
        for name in (name for name in entry if name not in FILE_KEYS):
            raise Refusal(f"{key}.{name}", f"unknown key {shown(name)}{did_you_mean(name, FILE_KEYS)}")
        name, options = entry["file"], [option for option in FILE_KEYS[1:] if entry.get(option) is not None]
        if not isinstance(name, str) or not name.isprintable():
            raise Refusal(f"{key}.file", f"the name of a file is needed, not {shown(name)}")
        if name in self.known:
            if options:
                raise Refusal(f"{key}.{options[0]}", f"only the numbers of this file were kept; set {key} as a whole")
            return self.known[name]
        path = self.folder / name
        if not os.path.isfile(path):
            raise Refusal(f"{key}.file", f"there is no file {path}; the path is relative to the problem file")
        self.files.append(path.resolve())
        if path.suffix.lower() == ".npy":
            if options:
                raise Refusal(f"{key}.{options[0]}", f"{options[0]} goes with a CSV file")
            if path.stat().st_size > 8 * limits.LIST_ENTRIES + _NPY_HEADER:
                raise _too_many(key)
            try:
                return np.lib.format.open_memmap(path, mode="r")
            except Exception:  # NumPy reads the header as Python literals, so damage raises many kinds of error.
                raise Refusal(f"{key}.file", f"{path} is not a .npy array of numbers") from None
        from dpcli.spec import csvfile

        column, missing = _column(entry, key), _missing(entry.get("missing"), f"{key}.missing")
        try:
            return csvfile.read_matrix(path, missing) if column is None else csvfile.read_series(path, column, missing)
        except BadInput as error:
            self.faults.extend(*error.faults)
            raise AlreadyReported from None

    def _checked(self, array: Array, key: str) -> Array:
        self.entries += array.size
        if self.entries > limits.LIST_ENTRIES:
            raise _too_many(key)
        if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
            raise Refusal(key, f"a list of numbers is needed, not an array of {array.dtype} with shape {array.shape}")
        if any(array is known for known in self.known.values()):
            return array
        array = np.array(array, dtype=float, order="C")
        if np.isnan(array.min()):
            place = np.unravel_index(array.argmin(), array.shape)
            raise Refusal(key, f"the entry {''.join(f'[{i}]' for i in place)} is not a number")
        return array
