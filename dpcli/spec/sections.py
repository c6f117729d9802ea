"""Reading a document into the sections that `schema` declares, and stating those sections as a JSON Schema.

A faulty key is noted and then mended or left out, so that the rest of the file is checked too. A validation library
stops short of that, and importing one would take a tenth of a small solve's time.
"""

from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from dpcli.expr.parse import closest, did_you_mean, shown
from dpcli.spec.faults import Faults
from dpcli.spec.schema import NUMBER, GridEntry, Objective, ProblemFile, Section, Solver, System

_HOLDS_NAMES = ("system", "parameters", "system.states", "system.actions", "system.noise", "system.let")
_HOMES = {"system": System, "cost": Objective, "solver": Solver, "the top level": ProblemFile}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def validated(document: dict[str, Any], faults: Faults) -> ProblemFile:
    reader = _Reader(faults)
    file = reader.read(document, ProblemFile, "")
    if not reader.can_go_on:
        faults.check()
    return file


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a problem file, for editors."""
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "description": ProblemFile.__doc__}
    return head | _described(ProblemFile)


def _stated(kind: Any) -> Any:
    """The kind of an optional key that is given."""
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


def _described(kind: Any) -> dict[str, Any]:
    kind = _stated(kind)
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return inner[1]
    if origin is Literal:
        return {"enum": list(inner)}
    if origin is list:
        return {"anyOf": [{"type": "array", "items": _described(inner[0])}, _described(inner[0])]}
    if origin is dict:
        return {"type": "object", "additionalProperties": _described(inner[1])}
    if kind in (bool, str):
        return {"type": "boolean" if kind is bool else "string"}
    keys = {name: _described(part) for name, part in kind.kinds().items()}
    section = {"type": ["object", "null"], "properties": keys, "additionalProperties": False}
    return {"anyOf": [NUMBER, {"type": "array"}, section]} if kind is GridEntry else section


class _Reader:
    def __init__(self, faults: Faults) -> None:
        self.faults, self.can_go_on = faults, True

    def read(self, raw: Any, kind: Any, key: str) -> Any:
        """`raw` as `kind`, with its short forms written out. A faulty value gives None; a faulty mapping is empty."""
        kind = _stated(kind)
        origin, inner = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return raw
        if origin is Literal:
            choices = ", ".join(map(repr, inner[:-1])) + f" or {inner[-1]!r}"
            if isinstance(raw, str) and raw in inner:
                return raw
            return self.note(key, f"{shown(raw)} is not one of {choices}{did_you_mean(str(raw), inner)}")
        if origin is list:
            items = raw if isinstance(raw, list) else [raw]
            return [self.read(item, inner[0], f"{key}.{i}") for i, item in enumerate(items)]
        if kind is str:
            return raw if isinstance(raw, str) else self.note(key, f"text is needed, not {shown(raw)}")
        if kind is bool:
            truth = _TRUTHS.get(str(raw).lower())
            return self.note(key, f"true or false is needed, not {shown(raw)}") if truth is None else truth
        if kind is GridEntry and not isinstance(raw, dict):
            raw = {"values" if isinstance(raw, list) else "points": raw}
        if not isinstance(raw, dict):
            self.note(key, f"a mapping is needed, not {shown(raw)}")
            raw = {}
        if origin is not dict:
            return self.section(raw, kind, key)
        given = {name: item for name, item in raw.items() if not (inner[1] is GridEntry and item in (None, "auto"))}
        return {name: self.read(item, inner[1], f"{key}.{name}") for name, item in given.items()}

    def section(self, raw: dict[str, Any], kind: type[Section], key: str) -> Section:
        keys, prefix, given = kind.kinds(), f"{key}." * bool(key), {}
        for written, value in raw.items():
            name = written if written in keys else self.meant(written, raw, kind, prefix)
            if name and value is not None and not (kind is Solver and value == "auto"):
                given[name] = self.read(value, keys[name], prefix + name)
        return kind(**{name: value for name, value in given.items() if value is not None})

    def meant(self, name: str, raw: dict[str, Any], kind: type[Section], prefix: str) -> str | None:
        """Note an unknown key, and give the one that it can stand for."""
        key, meant = prefix + name, closest(name, kind.kinds())
        home = next((place for place, other in _HOMES.items() if name in other.kinds()), None)
        if home and kind in _HOMES.values():
            self.faults.add(key, f"unknown key {shown(name)} here; it belongs under {home}")
            self.can_go_on = False
            return None
        hint = f"did you mean {meant!r}?" if meant else "the keys here are " + ", ".join(kind.kinds())
        self.faults.add(key, f"unknown key {shown(name)}; {hint}")
        if meant and meant not in raw:
            self.faults.rename(key, prefix + meant)
            return meant
        self.faults.muted |= {prefix[:-1]} - {""}
        self.can_go_on &= bool(meant) or not isinstance(raw[name], dict)
        return None

    def note(self, key: str, message: str) -> Any:
        self.faults.add(key, message)
        self.faults.muted |= {key, key.rpartition(".")[0]} - {""}
        self.can_go_on &= key not in _HOLDS_NAMES
