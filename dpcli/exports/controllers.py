"""Exporting a controller: try each design in closed loop, and write the one that really does best."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from dpcli import __version__
from dpcli.exports.designs import Designs, designs, with_regulators
from dpcli.exports.programs import CProgram, PythonProgram
from dpcli.exports.safety_filter import safety_filter
from dpcli.exports.trial import Outcome, Trial
from dpcli.expr.graph import Node
from dpcli.runs.run import Run
from dpcli.spec.errors import BadInput
from dpcli.spec.points import words_by_value
from dpcli.spec.problem import Action, State


def write_controller(run: Run, to: str, stream: BinaryIO, policy: str | None, dtype: str) -> dict[str, Any]:
    problem, real = run.problem, np.float32 if to == "c" else np.float64
    if not problem.actions:
        raise BadInput("this problem has no actions, so there is no controller; --to csv exports its values")
    warnings: list[str] = []
    trial, tried, ranked = Trial(run, warnings), {}, list[tuple[str, list[Node], Outcome]]()

    def judge(candidates: Designs) -> None:
        for name, actions in candidates.items():
            outcome = trial.outcome(PythonProgram(problem, actions, real=real).controller())
            if not ranked or trial.beats(outcome, ranked[-1][2]):
                ranked.append((name, actions, outcome))
            if name not in tried or ranked[-1][2] is outcome:
                tried[name] = trial.mean(outcome)

    for candidates in designs(run, policy, dtype, to == "c", warnings):
        judge(candidates)
        if not trial.violates(ranked[-1][2]).any():
            break
    if (policy or problem.options.policy) == "auto":
        for candidates in with_regulators(run, *ranked[-1][:2], to == "c"):
            judge(candidates)
    name, actions, outcome = ranked[-1]
    warnings += trial.doubts(outcome)
    program = (CProgram if to == "c" else PythonProgram)(problem, actions, safety_filter(run, actions, dtype, warnings))
    facts: dict[str, Any] = {
        "table_bytes": sum(array.nbytes for array in program.source.arrays.values()),
        "function": program.function,
        "policy": name,
        "dtype": "float" if "gains" in name else dtype,
        "simulated": trial.mean(outcome),
        "run_simulated": trial.mean(trial.reference),
        "violates": trial.is_unsafe(outcome),
    }
    if len(tried) > 1:
        facts["tried"] = tried
    stream.writelines(piece.encode() for piece in program.text(list(_notes(run, to, facts, warnings))))
    return facts | {"starts": trial.told(outcome), "warnings": warnings}


def _notes(run: Run, to: str, facts: dict[str, Any], warnings: list[str]) -> Iterator[str]:
    problem, function = run.problem, facts["function"]
    yield f"{problem.name}, exported by dp {__version__}. {problem.description}"
    yield ""
    yield from (f"x[{k}]  {_described(state)}" for k, state in enumerate(problem.states))
    yield from (f"u[{k}]  {_described(action)}" for k, action in enumerate(problem.actions))
    yield ""
    if problem.derivatives:
        yield f"Hold each action for dt = {problem.dt:g}."
    if steps := problem.horizon or problem.period:
        repeats = " and repeats" * bool(problem.period)
        yield f"The policy changes with the step, which counts from 0 to {steps - 1}{repeats}."
        if to == "c":
            yield f"Call {function}_at; {function} is step 0 alone."
    yield f"Policy: {facts['policy']}, stored as {facts['dtype']} in {facts['table_bytes']:,} bytes."
    costs = f"{facts['simulated']:.6g}; the run's own policy gives {facts['run_simulated']:.6g}"
    yield f"Mean simulated {run.summary['objective']} from the starts: {costs}."
    yield from (f"Warning: {warning}." for warning in (*run.cautions, *warnings))


def _described(variable: State | Action) -> str:
    if variable.words:
        return f"{variable.name}: {', '.join(f'{i} is {word}' for i, word in words_by_value(variable).items())}"
    if isinstance(variable, State):
        return f"{variable.name}, from {variable.low:g} to {variable.high:g}{', wrapping' * variable.wraps}"
    return variable.name
