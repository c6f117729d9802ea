"""Reading what makes an objective more than the mean of a sum: opponents, the worst step, risk and taste shocks."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dpcli.expr.graph import ONE, ZERO, Node, apply, clip, constant, element, variable
from dpcli.expr.interval import bounds
from dpcli.spec import limits
from dpcli.spec.faults import Faults, Refusal
from dpcli.spec.problem import OUTCOME, Action, Noise, Points, Problem, Risk, State, Stop
from dpcli.spec.schema import RiskEntry
from dpcli.spec.scope import Scope

_RISK_KEYS = {
    "worst": (),
    "cvar": ("tail", "weight"),
    "entropic": ("aversion",),
    "epstein-zin": ("aversion", "elasticity"),
}


def read_risk(entry: RiskEntry | None, scope: Scope) -> Risk | None:
    if entry is None:
        return None
    if entry.measure is None:
        raise Refusal("risk", f"give a measure: {', '.join(_RISK_KEYS)}")
    keys = _RISK_KEYS[entry.measure]
    for extra in sorted(entry.model_fields_set - {"measure", *keys}):
        raise Refusal(f"risk.{extra}", f"{entry.measure} takes {' and '.join(keys) or 'no other key'}, not {extra}")
    given = {key: getattr(entry, key) for key in keys if key != "weight" or entry.weight is not None}
    read = {"tail": scope.positive, "elasticity": scope.positive}
    risk = Risk(entry.measure, **{key: read.get(key, scope.number)(raw, f"risk.{key}") for key, raw in given.items()})
    for key in ("tail", "weight"):
        if not 0 <= getattr(risk, key) <= 1:
            raise Refusal(f"risk.{key}", f"a share lies in [0, 1], not {getattr(risk, key):g}")
    return risk


def as_noise(choice: Action, points: Points | None, states: Mapping[str, State], steps: int) -> Noise:
    """A disturbance as the noise that can take just its values."""
    low, high, outcome = choice.low, choice.high, variable(OUTCOME)
    if choice.values is not None:
        value, count = element(choice.values, outcome), len(choice.values)
    elif points:
        value, count = _on_points(choice, points), points.count
    elif choice.kind == "integer":
        low, high = apply("ceil", low - 1e-6), apply("floor", high + 1e-6)
        ranges = {name: (state.low, state.high) for name, state in states.items()}
        widest = bounds([high - low], ranges | {"step": (0, steps), "time": (0, math.inf)})[0][1]
        value, count = apply("min", low + outcome, high), int(np.clip(np.nan_to_num(widest), 0, 1e15)) + 1
    else:
        return Noise(choice.name, "uniform", {"low": low, "high": high}, is_disturbance=True)
    if count > limits.NOISE_OUTCOMES:
        message = f"a disturbance takes at most {limits.NOISE_OUTCOMES:,} values; give it fewer points in grid"
        raise Refusal(f"system.disturbances.{choice.name}", message)
    parameters = {"value": value, "probability": constant(1 / count)}
    return Noise(choice.name, "listed", parameters, count, choice.words, is_disturbance=True)


def _on_points(choice: Action, points: Points) -> Node:
    low, high, outcome = choice.low, choice.high, variable(OUTCOME)
    if points.values is not None:
        return clip(element(points.values, outcome), low, high)
    if points.spacing == "log":
        value = low * (high / low) ** element(np.linspace(0, 1, points.count), outcome)
    else:
        value = low + (high - low) * element(points.between(0, 1), outcome)
    return apply("round", value) if choice.kind == "integer" else value


def with_last_states(problem: Problem, states_terminal: bool) -> Problem:
    """Under worst-step, the state that a path ends at counts too."""
    if problem.criterion != "worst-step":
        return problem
    worse, running = "max" if problem.sign > 0 else "min", problem.running
    terminal = apply(worse, running, problem.terminal) if states_terminal else running
    stops = tuple(Stop(stop.when, apply(worse, running, stop.value)) for stop in problem.stops)
    return replace(problem, terminal=terminal if problem.horizon else ZERO, stops=stops)


def check_preferences(problem: Problem, faults: Faults) -> None:
    """Note each combination that has no meaning."""
    measure, aim, options = problem.risk and problem.risk.measure, problem.objective, problem.options
    worst_step, recursive = problem.criterion == "worst-step", measure == "epstein-zin"
    has_noise = replace(problem, taste_shock=None).is_random
    unbounded = [noise.name for noise in problem.noises if not noise.is_bounded]
    stage_is_drawn = (problem.running + problem.per_step + problem.discount).uses(problem.noise_names)
    is_discounted = problem.discount is not ONE
    rules = [
        (measure == "worst" and unbounded, "risk", f"{', '.join(unbounded)} has no worst outcome; bound the noise"),
        (worst_step and is_discounted, "discount", "worst-step takes no discount, since no steps are added up"),
        (worst_step and problem.per_step is not ZERO, aim, "worst-step adds no per_step and no soft constraint"),
        (worst_step and stage_is_drawn, f"{aim}.running", "under worst-step it may use no noise or disturbance"),
        (
            worst_step and has_noise and measure != "worst",
            "criterion",
            "the mean of a path's worst step depends on the worst so far; add risk: {measure: worst}, or keep that in "
            "a state and make it the terminal cost",
        ),
        (worst_step and problem.taste_shock, "taste_shock", "a taste shock adds to a sum, and worst-step has none"),
        (recursive and problem.sign > 0, "risk", "epstein-zin needs a positive reward, not a cost"),
        (recursive and problem.criterion != "total", "criterion", "epstein-zin has its own way to join steps"),
        (recursive and stage_is_drawn, "risk", "under epstein-zin the reward and discount may use no noise"),
        (
            recursive and problem.discount.is_constant and problem.discount.data >= 1,
            "discount",
            "epstein-zin needs a discount below 1",
        ),
        (
            problem.risk
            and recursive
            and problem.risk.elasticity <= 1
            and problem.horizon
            and problem.terminal is ZERO,
            "risk",
            "with an elasticity of at most 1 and no positive terminal reward, every value is 0",
        ),
        (recursive and problem.taste_shock, "taste_shock", "a taste shock adds to a sum, and epstein-zin has none"),
        (
            problem.taste_shock and all(action.kind == "continuous" for action in problem.actions),
            "taste_shock",
            "a taste shock needs a listed or an integer action",
        ),
    ]
    for is_broken, key, message in rules:
        if is_broken:
            faults.add(key, message)
    if beyond := problem.beyond_the_mean:
        needs_every_action = bool(problem.taste_shock) or worst_step
        unable = ["lqr", "random-states", *["random-actions"] * needs_every_action]
        if options.method in unable:
            faults.add("solver.method", f"{options.method} cannot take this {beyond}; method: value-iteration can")
        if options.segment not in ("auto", 1) and options.method != "adaptive-grid":
            faults.add("solver.segment", f"this {beyond} applies at every step, so a segment is one step")
