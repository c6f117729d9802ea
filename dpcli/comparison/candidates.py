"""What `dp compare` was given, as labelled runs and problems still to solve. Nothing here solves or writes."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from dpcli.comparison.outcome import Entry
from dpcli.runs.examples import Spec, find_spec
from dpcli.runs.folders import OUTPUTS, find_run
from dpcli.runs.protection import is_json_problem
from dpcli.runs.run import Run
from dpcli.runs.simulation import whole
from dpcli.runs.summary import SUMMARY, plain, read_summary
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem, reload
from dpcli.spec.options import idle_options
from dpcli.spec.problem import Problem

MOST_SOLVES = 1000


@dataclass
class Candidate:
    """`entry.summary` is empty until `problem` is solved."""

    entry: Entry
    problem: Problem | None = None
    warnings: list[str] = field(default_factory=list)
    summary_file: Path | None = None
    """Where a summary that has no run was read."""
    item: Spec | None = None
    """What `problem` is a variant of."""

    @property
    def starts(self) -> list[dict[str, float]]:
        if not self.problem:
            return [start["state"] for start in self.entry.summary["starts"]]
        return [dict(zip(self.problem.state_names, start, strict=True)) for start in self.problem.starts.tolist()]


def gather(
    items: Sequence[Spec | Run], overrides: Mapping[str, Any], vary: Mapping[str, Sequence[Any]], repeats: int
) -> list[Candidate]:
    varies = whole("--repeats", repeats, 1, MOST_SOLVES) > 1 or bool(overrides or vary)
    saved = [_saved(item, varies) for item in items]
    solves = saved.count(None) * math.prod(map(len, vary.values())) * repeats
    if not items or not all(map(len, vary.values())):
        raise BadInput("there is nothing to compare: give runs or problem files, and a value for each varied key")
    if varies and not solves:
        raise BadInput("--methods, --vary, --repeats and --set apply to a problem file, and none was given")
    if solves > MOST_SOLVES:
        raise BadInput(f"this comparison would take {solves:,} solves, and the limit is {MOST_SOLVES:,}")
    found: list[Candidate] = []
    for item, entry in zip(items, saved, strict=True):
        if entry:
            found.append(Candidate(entry, summary_file=None if entry.run else Path(entry.label)))
        elif not isinstance(item, Run):
            found += _variants(item, overrides, vary, repeats, named=len(items) > 1)
    seen: Counter[str] = Counter()
    for entry in (candidate.entry for candidate in found):
        seen[entry.label] += 1
        if (times := seen[entry.label]) > 1:
            entry.label, entry.group = f"{entry.label} #{times}", f"{entry.group} #{times}"
    return found


def _saved(item: Spec | Run, varies: bool) -> Entry | None:
    """None for a problem. The name of a problem that has been solved means its run, unless something `varies`."""
    if isinstance(item, Mapping):
        return None
    if not isinstance(item, Run):
        path = Path(item)
        is_name = find_spec(path) != path and (varies or not (path.exists() or (OUTPUTS / path).is_dir()))
        if path.suffix.lower() == ".json" and path.is_file() and not is_json_problem(path):
            summary = read_summary(path)
            if path.name != SUMMARY or not all((path.parent / name).is_file() for name in summary["files"]):
                return Entry(str(path), str(path), summary)
        elif path.is_file() or path.suffix.lower() in (".yaml", ".yml") or is_name:
            return None
        item = Run(find_run(path))
    return Entry(item.summary["run"], item.summary["run"], item.summary, item)


def _variants(
    spec: Spec, overrides: Mapping[str, Any], vary: Mapping[str, Sequence[Any]], repeats: int, named: bool
) -> list[Candidate]:
    found = []
    for values in product(*vary.values()):
        chosen = dict(zip(vary, values, strict=True))
        dropped: list[str] = []
        lenient = dropped if "solver.method" in chosen else None
        problem = load_problem(find_spec(spec), {**overrides, **chosen}, drop_unusable=lenient)
        if idle := idle_options(problem):
            dropped += [f"{message}, so it is left out" for message in idle.values()]
            problem = reload(problem, {f"solver.{name}": None for name in idle})
        parts = [str(value) if key == "solver.method" else f"{key}={_text(value)}" for key, value in chosen.items()]
        if named or not parts:
            parts.insert(0, problem.name if isinstance(spec, Mapping) else str(spec))
        group = " ".join(parts)
        for seed in range(problem.options.seed, problem.options.seed + repeats):
            seeded = problem if seed == problem.options.seed else reload(problem, {"solver.seed": seed})
            found.append(
                Candidate(
                    Entry(group if repeats == 1 else f"{group} seed={seed}", group, {}), seeded, dropped, item=spec
                )
            )
    return found


def _text(value: Any) -> str:
    return json.dumps(plain(value)).replace('"', "") if isinstance(value, dict | list) else str(value)
