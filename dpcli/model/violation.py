"""Which constraint a path broke, where it is written, at which step and by how much."""

import math
import re
from collections.abc import Mapping

from dpcli.expr.breach import amount_broken
from dpcli.expr.graph import Node, apply, evaluate, variable
from dpcli.expr.operations import Array
from dpcli.model.edges import oversteps
from dpcli.model.margins import DOUBLE_SLACK, SLACK, margin_of
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import Formula, Problem

_KEY = re.compile(r"system\.(constraints|final|states|actions)\.[^.]+")


@record
class Violation:
    constraint: str
    line: int | None
    step: int
    by: float

    def __str__(self) -> str:
        line = f" (line {self.line})" if self.line else ""
        return f"{self.constraint}{line} by {self.by:.3g} at step {self.step}"


def constraint_lines(problem: Problem) -> dict[str, int]:
    """Of all that can be broken. A run keeps them, since its own copy of the file is laid out anew."""
    keys = [each.key for each in (*problem.formulas, *_action_ranges(problem), *_forbidding_ranges(problem))]
    return {key: line for key in keys if _KEY.fullmatch(key) and (line := problem.line_of(key))}


def violation_of(model: Model, breach: Array, lines: Mapping[str, int]) -> Violation:
    """`breach` holds the states, actions and noises of the step that broke something, and then that step."""
    problem, step = model.problem, int(breach[-1])
    names = (*problem.state_names, *problem.action_names, *model.noise_names, "step")
    before = dict(zip(names, breach.tolist(), strict=True)) | {SLACK.data: DOUBLE_SLACK}
    following = (step + 1) % problem.period if problem.period else step + 1
    moved, landed = (
        before | dict(zip(problem.state_names, map(float, evaluate(nodes, before)), strict=True)) | {"step": following}
        for nodes in (model.motion.moved, model.motion.next)
    )
    stated = [each for each in problem.formulas if _KEY.fullmatch(each.key)]
    always = [each for each in stated if each.key.startswith("system.constraints")]
    of_state = [each for each in always if not each.node.uses(names[len(problem.states) : -1])]
    final = [each for each in stated if each.key.startswith("system.final") and step == problem.horizon]
    tests = [(of_state + final, before, step)]
    if step != problem.horizon:
        tests += [(_action_ranges(problem) + always, before, step)]
        tests += [(_forbidding_ranges(problem), moved, step + 1), (of_state, landed, step + 1)]
    smooth = [*problem.names_of("continuous"), *problem.noise_names]
    for formulas, values, when in tests:
        for each in formulas:
            graphs = margin_of([each.node], smooth, model.samples), amount_broken(each.node)
            margin, by = evaluate([model.timed(graph) for graph in graphs], values)
            if margin > DOUBLE_SLACK:
                return Violation(each.text, lines.get(each.key), when, float(by))
    return Violation(f"a finite {problem.objective}", None, step, math.inf)


def _action_ranges(problem: Problem) -> list[Formula]:
    ends = [
        (a.name, apply("le", a.low, variable(a.name)), apply("le", variable(a.name), a.high)) for a in problem.actions
    ]
    return [_range(problem, "actions", name, apply("and", low, high)) for name, low, high in ends]


def _forbidding_ranges(problem: Problem) -> list[Formula]:
    return [
        _range(problem, "states", state.name, apply("le", gap, 0))
        for state in problem.states
        for gap in oversteps(state, variable(state.name))
        if state.kind != "listed"
    ]


def _range(problem: Problem, section: str, name: str, condition: Node) -> Formula:
    entry = problem.source.document["system"][section][name.partition("[")[0]]
    written = entry.get("range") or entry.get("values")
    text = f"[{', '.join(map(str, written))}]" if isinstance(written, list) and len(written) <= 8 else "its range"
    return Formula(f"system.{section}.{name}", f"{name} in {text}", condition)
