"""Finding out, after a kernel has met something that is not a number, which expression made it."""

from collections.abc import Mapping, Sequence

import numpy as np

from dpcli.expr.graph import Node, evaluate, ordered
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.noise import ROUNDING
from dpcli.spec.problem import OUTCOME, Problem

Values = Mapping[str, float]


class NotANumber(ArithmeticError):
    """Ends a solve with the status `not-a-number`."""


def diagnose(model: Model, point: Values) -> BadInput | NotANumber:
    """The error for a broken step at `point`, which holds the state, the action, the noise and `step`."""
    problem, place = model.problem, _place(model.problem, point)
    values = {**point, **_clock(problem, point["step"]), SLACK.data: DOUBLE_SLACK}
    before_events, landed = (
        values | dict(zip(problem.state_names, map(float, evaluate(nodes, values)), strict=True))
        for nodes in (model.before_events, model.motion.moved)
    )
    at, after, aim = f"at {place}", f"after the step from {place}", problem.objective
    of_step = ("system.actions", "system.constraints", "system.next", "system.derivatives", "discount")
    return (
        _blame(problem, ("system.noise",), values, at)
        or _bad_chances(model, values, at)
        or _blame(problem, (*of_step, f"{aim}.running", f"{aim}.per_step", f"{aim}.stop"), values, at)
        or _blame(problem, ("system.events",), before_events, after)
        or _negative_utility(model, values, at)
        or _lost_state(problem, values, landed, place)
        or _blame(problem, (f"{aim}.stop",), landed | _clock(problem, point["step"] + 1), after)
        or NotANumber(f"the {aim} is not a finite number for the step from {place}")
    )


def diagnose_end(model: Model, state: Sequence[float]) -> BadInput | NotANumber:
    """The error for a state whose value at the horizon is not a number."""
    problem, place = model.problem, f"at the horizon, at state {model.problem.place(np.array(state))}"
    values = dict(zip(problem.state_names, state, strict=True)) | _clock(problem, problem.horizon or 0)
    keys = ("system.constraints", "system.final", f"{problem.objective}.stop", f"{problem.objective}.terminal")
    return _blame(problem, keys, values, place) or NotANumber(f"the terminal or stop value is not a number {place}")


def _clock(problem: Problem, step: float) -> dict[str, float]:
    step = step % problem.period if problem.period else step
    return {"step": step, "time": step * problem.dt}


def _place(problem: Problem, point: Values) -> str:
    groups = {"state": problem.state_names, "action": problem.action_names, "noise": problem.noise_names}
    parts = [
        f"{label} " + ", ".join(f"{name}={point[name]:.6g}" for name in names)
        for label, names in groups.items()
        if names
    ]
    return "; ".join(parts + [f"step {point['step']:.0f}"] * bool(problem.horizon or problem.period))


def _bad_chances(model: Model, values: Values, place: str) -> BadInput | None:
    for noise in model.noises:
        key = f"system.noise.{noise.name}"
        if noise.distribution == "listed":
            chances = evaluate([noise.parameters["probability"]], {**values, OUTCOME: np.arange(noise.count)})[0]
            if not (abs(chances.sum() - 1) <= ROUNDING and chances.min() >= 0):
                fault = f"sum to {chances.sum():.6g}, not 1" if chances.min() >= 0 else "hold a negative number or none"
                return model.problem.refuse(
                    f"{key}.probabilities", f"the probabilities of {noise.name} {fault}, {place}"
                )
        elif noise.distribution == "poisson" and not evaluate([noise.parameters["mean"]], values)[0] >= 0:
            return model.problem.refuse(key, f"the mean of {noise.name} is negative {place}")
    return None


def _negative_utility(model: Model, values: Values, place: str) -> BadInput | None:
    risk = model.problem.risk
    if risk and risk.measure == "epstein-zin" and (cost := evaluate([model.motion.cost], values)[0]) > 0:
        return model.problem.refuse("reward", f"epstein-zin needs a positive reward, but it is {-cost:.6g} {place}")
    return None


def _lost_state(problem: Problem, values: Values, landed: Values, place: str) -> BadInput | NotANumber | None:
    state = next((state for state in problem.states if np.isnan(landed[state.name])), None)
    if state is None:
        return None
    if state.kind == "continuous":
        return NotANumber(f"system.derivatives: the next {state.name} is not a number inside the step from {place}")
    key, wanted = f"system.next.{state.name}", "an integer" if state.kind == "integer" else "a listed value"
    reached = float(evaluate([problem.next[state.name]], values)[0])
    return problem.refuse(key, f"{key} gives {reached:.6g}, which is not {wanted}, at {place}")


def _blame(problem: Problem, keys: tuple[str, ...], values: Values, place: str) -> BadInput | NotANumber | None:
    """The error for the first expression under `keys` that is NaN, naming the `let` or list where that began."""
    known = {name for name, value in values.items() if not np.isnan(value)}

    def is_nan(node: Node) -> bool:
        return node.names <= known and bool(np.isnan(evaluate([node], values)[0]))

    # A `let` that is only read in a branch not taken is harmless, so start from an expression that is really used.
    used = next((each for each in problem.formulas if each.key.startswith(keys) and is_nan(each.node)), None)
    if not used:
        return None
    inner = set(ordered([used.node]))
    lets = (each for each in problem.formulas if each.is_let and each.node in inner)
    culprit = next((each for each in lets if is_nan(each.node)), used)
    for node in ordered([culprit.node]):
        if node.op == "index" and is_nan(node) and not any(map(is_nan, node.args)):
            indices = "".join(f"[{index:.6g}]" for index in evaluate(node.args, values))
            message = f"{culprit.key}: {node.data.name}{indices} is not an entry of that list, {place}"
            return problem.refuse(culprit.key, message)
    return NotANumber(f"{culprit.key} = {culprit.text} is not a number {place}")
