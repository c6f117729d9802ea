"""Reading and saving a problem."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dpcli.expr.operations import Array
from dpcli.expr.parse import did_you_mean, shown
from dpcli.spec import limits
from dpcli.spec.build import build_problem
from dpcli.spec.checks import check_problem
from dpcli.spec.document import ArrayStore, Copier, override
from dpcli.spec.errors import BadInput, Fault
from dpcli.spec.faults import Faults
from dpcli.spec.guards import guarded
from dpcli.spec.origins import save_origins
from dpcli.spec.problem import Problem, Source
from dpcli.spec.python_functions import as_text
from dpcli.spec.schema import validated
from dpcli.spec.scope import Scope
from dpcli.spec.yamlfile import read_yaml, read_yaml_file, write_yaml

_NOT_IN_A_FOLDER_NAME = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f-\x9f\ud800-\udfff]|^[. ]|[. ]$')


def load_problem(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    drop_unusable: list[str] | None = None,
) -> Problem:
    """The problem in a file, or in a mapping that may hold arrays. `overrides` maps dotted keys to values.

    With `drop_unusable`, solver options that the method cannot use are left out, each with a warning in that list.
    """
    if isinstance(source, Mapping):
        return _load(Source(None, {}, source, {}), overrides or {}, drop_unusable)
    path = Path(source)
    parsed = read_yaml_file(path)
    if not isinstance(parsed.data, dict):
        found = "it is empty" if parsed.data is None else f"it holds {shown(parsed.data)}"
        raise BadInput(Fault(str(path), 1, f"a problem file is a mapping with keys such as system, but {found}"))
    name = parsed.data.pop("name", None)
    stem = _NOT_IN_A_FOLDER_NAME.sub("_", path.stem[: limits.NAME_LENGTH])
    document = {"name": stem if name is None else name, **parsed.data}
    read = Source(str(path), parsed.lines, document, {}, (path.resolve(),))
    return _load(read, overrides or {}, drop_unusable, parsed.faults)


def reload(problem: Problem, overrides: Mapping[str, Any], *, drop_unusable: list[str] | None = None) -> Problem:
    """The same problem with some keys changed. It reads no file but those that `overrides` names."""
    return _load(problem.source, overrides, drop_unusable)


def for_replay(problem: Problem, history: Array) -> Problem:
    """The problem with a noise for each column of `history`, so that any rows can be replayed, listed or not."""
    names, entries = list(problem.noise_elements)[len(problem.disturbances) :], {}
    for name, elements in problem.joint_noises.items():
        own = history[:, names.index(f"{name}[0]") :][:, : len(elements)]
        entries[f"system.noise.{name}"] = {"distribution": "uniform", "low": own.min(axis=0), "high": own.max(axis=0)}
    return reload(problem, entries) if entries else problem


def save_problem(problem: Problem, folder: str | Path) -> None:
    """Write `problem.yaml`, with its arrays under `data/`, so that the folder needs nothing outside itself."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in problem.source.arrays.items():
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(folder / name, array, allow_pickle=False)
    (folder / "problem.yaml").write_text(write_yaml(problem.source.document), encoding="utf-8")
    save_origins(problem.source.inputs, folder)


def parse_assignment(text: str) -> tuple[str, Any]:
    """The key and the value of a `--set KEY=VALUE`, with the value read as it would be in a file."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise BadInput(f"{shown(text)} is not KEY=VALUE, as in grid.x=200; KEY=null removes a key")
    try:
        parsed = read_yaml(value.encode(errors="replace"), None, key)
        if parsed.faults:
            raise BadInput(*parsed.faults)
    except BadInput as error:
        raise BadInput(*(f"{shown(text)}: {fault.message}" for fault in error.faults)) from None
    return key, parsed.data


def _load(
    source: Source, overrides: Mapping[str, Any], warnings: list[str] | None, earlier: list[Fault] | None = None
) -> Problem:
    faults = Faults(source.file, source.lines, tuple(overrides))
    faults.extend(*earlier or ())
    copier = Copier(faults)
    document = copier.copy(source.document)
    parameters = document.get("parameters")
    stated = set(parameters) if isinstance(parameters, dict) else set()
    for key, value in overrides.items():
        override(document, key, copier.copy(value, key, key.count(".")))
    store = ArrayStore(Path(source.file or ".").parent, source.arrays, faults)
    document = store.take_in(document)
    file = validated(document, faults)
    if _NOT_IN_A_FOLDER_NAME.search(file.name) or not 0 < len(file.name.encode()) <= 2 * limits.NAME_LENGTH:
        rule = 'keep it short, with none of / \\ : * ? " < > | and no dot or space at either end'
        faults.add("name", f"{shown(file.name)} names a folder, so {rule}")
    document["name"] = file.name
    scope = Scope(faults, store.arrays, {})
    dropped: dict[str, str] | None = None if warnings is None else {}
    inputs = tuple(dict.fromkeys([*source.inputs, *store.files]))
    problem = build_problem(file, Source(source.file, source.lines, document, store.arrays, inputs), scope, dropped)
    for name in file.parameters:
        if name not in stated and name not in scope.used and f"parameters.{name}" in overrides:
            faults.add(f"parameters.{name}", f"the problem has no such parameter{did_you_mean(name, stated)}")
    edges = {name: file.system.states[name.partition("[")[0]].edge for name in problem.state_names}
    check_problem(problem, {name for name, edge in edges.items() if edge is not None}, faults)
    faults.check()
    document |= as_text(document)
    if warnings is not None and dropped:
        warnings.extend(dropped.values())
        document["solver"] = {name: raw for name, raw in document["solver"].items() if name not in dropped}
    return guarded(problem)
