"""YAML text to plain data with line numbers, and back.

The data is built from the parser's events, which keeps tags inert, bounds nesting and aliases before they cost
anything, and lets `1e-3` be a number while `on` and `no` stay names.
"""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dpcli.expr.parse import NUMBER, shown
from dpcli.spec import limits
from dpcli.spec.errors import BadInput, Fault

_NUMBER = re.compile(rf"[-+]?{NUMBER}")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS_AND_INFINITIES = {**_WORDS, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_TEXT_KEYS = ("name", "description", "file", "column")


@dataclass
class Parsed:
    """`faults` are those that left the rest of the file readable."""

    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)


def read_yaml_file(path: Path) -> Parsed:
    try:
        with path.open("rb") as stream:
            content = stream.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadInput(Fault(str(path), None, f"cannot be read: {getattr(error, 'strerror', error)}")) from None
    if len(content) > limits.FILE_BYTES:
        message = f"the file is larger than {limits.FILE_BYTES:,} bytes; move long lists to a CSV or .npy {{file}}"
        raise BadInput(Fault(str(path), None, message))
    return read_yaml(content, str(path))


def read_yaml(content: bytes, file: str | None, key: str = "") -> Parsed:
    return _Reader(content, file).document(key)


def write_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def _plain_value(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return int(text) if len(text) < 20 and text.lstrip("+-").isdigit() else float(text)
    return _WORDS_AND_INFINITIES.get(text.lower(), text)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_safe = isinstance(_plain_value(text), str) and text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_safe else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


class _Reader:
    def __init__(self, content: bytes, file: str | None) -> None:
        self.content, self.file = content, file
        self.next_event: Any = yaml.CBaseLoader(content).get_event
        self.parsed = Parsed()
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.count = 0
        self.last_in_flow: Any = None

    def document(self, key: str) -> Parsed:
        try:
            self.next_event()
            while isinstance(self.next_event(), yaml.DocumentStartEvent):
                event = self.next_event()
                data = self.value(event, key, 0, False)
                if data is not None and self.parsed.data is not None:
                    raise self.fatal(event, "a second YAML document starts here; a file holds one problem")
                self.parsed.data = self.parsed.data if data is None else data
                self.next_event()
        except yaml.MarkedYAMLError as error:
            raise BadInput(*self.parsed.faults, self.syntax_fault(error)) from None
        except yaml.reader.ReaderError as error:
            line = self.content.count(b"\n", 0, error.position) + 1
            raise BadInput(Fault(self.file, line, f"not UTF-8 text ({error.reason}); save it as UTF-8")) from None
        return self.parsed

    def fault(self, event: Any, message: str) -> Fault:
        return Fault(self.file, event.start_mark.line + 1, message)

    def fatal(self, event: Any, message: str) -> BadInput:
        return BadInput(*self.parsed.faults, self.fault(event, message))

    def value(self, event: Any, key: str, depth: int, in_flow: bool) -> Any:
        before = self.count
        self.count += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fatal(event, f"the alias *{event.anchor} has no finished anchor above it")
            value, size = self.anchors[str(event.anchor)]
            self.count += size
        elif event.tag is not None:
            raise self.fatal(event, f"YAML tags such as {shown(event.tag)} are not allowed")
        elif isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event, key, in_flow)
        elif depth >= limits.NESTING:
            raise self.fatal(event, f"lists and mappings are nested more than {limits.NESTING} deep")
        else:
            read = self.mapping if isinstance(event, yaml.MappingStartEvent) else self.sequence
            value = read(event, f"{key}." if key else "", depth + 1)
        if self.count > limits.VALUES:
            limit = f"more than {limits.VALUES:,} values, with aliases expanded"
            raise self.fatal(event, f"the file holds {limit}; move long lists to a CSV or .npy {{file}}")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = value, self.count - before
        return value

    def scalar(self, event: Any, key: str, in_flow: bool) -> Any:
        text = event.value
        self.last_in_flow = event if in_flow and not event.style else None
        if event.style:
            return text
        if in_flow and text.count("(") > text.count(")"):
            raise BadInput(*self.parsed.faults, self.split_expression(event))
        value = _plain_value(text)
        return text if value is not None and key.endswith(_TEXT_KEYS) and key.split(".")[-1] in _TEXT_KEYS else value

    def sequence(self, start: Any, prefix: str, depth: int) -> list[Any]:
        items: list[Any] = []
        own_line = self.parsed.lines.get(prefix[:-1])  # Items on the line of their list need no entry of their own.
        while not isinstance(event := self.next_event(), yaml.SequenceEndEvent):
            key = f"{prefix}{len(items)}"
            if event.start_mark.line + 1 != own_line:
                self.parsed.lines[key] = event.start_mark.line + 1
            items.append(self.value(event, key, depth, start.flow_style))
        self.last_in_flow = None
        return items

    def mapping(self, start: Any, prefix: str, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self.next_event(), yaml.MappingEndEvent):
            if not hasattr(event, "value") or len(event.value) > limits.NAME_LENGTH:
                raise self.fatal(event, f"a key must be a plain name of at most {limits.NAME_LENGTH} characters")
            self.value(event, "", depth, start.flow_style)
            name, key = event.value, prefix + event.value
            if name in entries:
                message = f"the key {shown(name)} is repeated; it is first given on line {self.parsed.lines[key]}"
                self.parsed.faults.append(self.fault(event, message))
                if len(self.parsed.faults) >= limits.FAULTS:
                    raise BadInput(*self.parsed.faults)
                self.value(self.next_event(), "#repeated", depth, start.flow_style)
                continue
            self.parsed.lines[key] = event.start_mark.line + 1
            value = self.value(self.next_event(), key, depth, start.flow_style)
            if name != "<<":
                entries[name] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self.fatal(event, "<< merges mappings only")
                merged.update({name: entry for name, entry in part.items() if name not in merged})
        self.last_in_flow = None
        return merged | entries

    def split_expression(self, event: Any) -> Fault:
        """The fault for an unquoted expression inside {} or [] that YAML cut at a comma or a bracket."""
        mark = event.start_mark
        line = b"".join(self.content.splitlines()[mark.line : mark.line + 1]).decode("utf-8-sig", "replace")
        text, depth = line[mark.column :][: limits.EXPRESSION_LENGTH], 0
        for end, character in enumerate(text):
            if depth == 0 and (character in ",]}" or text.startswith(": ", end)):
                text = text[:end]
                break
            depth += (character in "([") - (character in ")]")
        if depth or not text.isprintable() or text.strip() == event.value:
            return self.fault(event, f"{shown(event.value)} has unbalanced brackets; inside {{}} or [], quote commas")
        return self.fault(event, f'YAML splits this expression at a comma or a bracket; quote it: "{text.strip()}"')

    def syntax_fault(self, error: yaml.MarkedYAMLError) -> Fault:
        mark, last = error.problem_mark, self.last_in_flow
        if mark is None:
            return Fault(self.file, None, f"not valid YAML: {error.problem}")
        line = b"".join(self.content.splitlines()[mark.line : mark.line + 1]).decode("utf-8-sig", "replace")
        at_bracket = line[mark.column : mark.column + 1] == "["
        if at_bracket and last and last.start_mark.line == mark.line:
            return self.split_expression(last)
        message = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        if "\t" in line[: mark.column + 1]:
            message += "; indent with spaces, not tabs"
        if "\xa0".encode() in self.content:
            message += "; the file holds no-break spaces, which YAML does not count as spaces"
        return Fault(self.file, mark.line + 1, message)
