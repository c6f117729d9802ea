"""Finding out, after a kernel has met something that is not a number, which expression made it."""

from collections.abc import Mapping

import numpy as np

from dpcli.expr.graph import Node, evaluate, ordered
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import OUTCOME


class NotANumber(ArithmeticError):
    """Ends a solve with the status `not-a-number`."""


def diagnose(model: Model, point: Mapping[str, float]) -> BadInput | NotANumber:
    """The error for a broken step at `point`, which holds the state, the action, the noise and `step`."""
    problem = model.problem
    values = {**point, "time": point["step"] * problem.dt, SLACK.data: DOUBLE_SLACK}

    def at(node: Node) -> float:
        return float(evaluate([node], values)[0])

    def listed(names: tuple[str, ...]) -> str:
        return ", ".join(f"{name}={point[name]:.6g}" for name in names)

    groups = {"state": problem.state_names, "action": problem.action_names, "noise": problem.noise_names}
    place = "; ".join(f"{label} {listed(names)}" for label, names in groups.items() if names)
    if problem.horizon or problem.period:
        place += f"; step {point['step']:.0f}"

    for noise in model.noises:
        if noise.distribution == "listed":
            chances = evaluate([noise.parameters["probability"]], values | {OUTCOME: np.arange(noise.count)})[0]
            if not (abs(chances.sum() - 1) <= 1e-3 and chances.min() >= 0):
                fault = f"sum to {chances.sum():.6g}, not 1" if chances.min() >= 0 else "hold a negative number or none"
                key = f"system.noise.{noise.name}.probabilities"
                return problem.refuse(key, f"the probabilities of {noise.name} {fault}, at {place}")
        elif noise.distribution == "poisson" and not at(noise.parameters["mean"]) >= 0:
            return problem.refuse(f"system.noise.{noise.name}", f"the mean of {noise.name} is negative at {place}")

    # A `let` that is only read in a branch not taken is harmless, so start from an expression that is really used.
    broken = [formula for formula in problem.formulas if np.isnan(at(formula.node))]
    used = next((formula for formula in broken if not formula.key.startswith("system.let")), None)
    if used:
        inner = set(ordered([used.node]))
        culprit = next(formula for formula in broken if formula.node in inner)
        for node in ordered([culprit.node]):
            if node.op == "index" and np.isnan(at(node)) and not any(np.isnan(at(arg)) for arg in node.args):
                indices = "".join(f"[{at(arg):.6g}]" for arg in node.args)
                message = f"{culprit.key}: {node.data.name}{indices} is not an entry of that list, at {place}"
                return problem.refuse(culprit.key, message)
        return NotANumber(f"{culprit.key} = {culprit.text} is not a number at {place}")
    for state, moved in zip(problem.states, model.motion.moved, strict=True):
        if np.isnan(at(moved)) and state.kind != "continuous":
            key, wanted = f"system.next.{state.name}", "an integer" if state.kind == "integer" else "a listed value"
            reached = at(problem.next[state.name])
            return problem.refuse(key, f"{key} gives {reached:.6g}, which is not {wanted}, at {place}")
        if np.isnan(at(moved)):
            return NotANumber(f"system.derivatives: the next {state.name} is not a number inside the step from {place}")
    section = "cost" if problem.sign > 0 else "reward"
    return NotANumber(f"the {section} is not a finite number for the step from {place}")
