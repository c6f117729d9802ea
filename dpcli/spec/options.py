"""The solver section: reading it, and which method takes which option."""

from collections.abc import Mapping
from typing import Any

from dpcli.expr.graph import Node
from dpcli.expr.parse import did_you_mean, shown
from dpcli.spec import limits
from dpcli.spec.definitions import ACTION, STATE
from dpcli.spec.elements import by_element, vectors_among
from dpcli.spec.errors import BadInput
from dpcli.spec.faults import Refusal
from dpcli.spec.problem import Options, Problem
from dpcli.spec.schema import Solver
from dpcli.spec.scope import CLOCK, Scope

_ANY: tuple[str, ...] = ()
_EVERY_METHOD = dict.fromkeys(
    ("method", "tolerance", "accuracy", "seed", "precision", "max_sweeps", "max_seconds"), _ANY
)
_TABLE = dict.fromkeys(("expectation", "samples", "policy", "initial_value"), _ANY)
_GRID = _TABLE | dict.fromkeys(
    ("interpolation", "segment", "segment_actions", "levels", "schedule", "initial_policy"), _ANY
)

METHOD_OPTIONS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "value-iteration": _GRID,
    "policy-iteration": _GRID,
    "monte-carlo": _GRID | {"expectation": ("monte-carlo",)},
    "random-actions": _GRID | dict.fromkeys(("candidates", "proposal", "polish"), _ANY),
    "adaptive-grid": _TABLE
    | dict.fromkeys(("split", "max_states"), _ANY)
    | {"policy": ("nearest", "linear"), "interpolation": ("simplex",), "segment": ("cell",)},
    "random-states": dict.fromkeys(("max_states", "samples", "keep"), _ANY),
    "lqr": {},
    "sddp": dict.fromkeys(("samples", "max_states"), _ANY),
}
"""The options of each method beyond those that all take, each with the values allowed where not all are."""

_POSITIVE = ("tolerance", "accuracy", "max_seconds")
_COUNTS = ("segment", "segment_actions", "samples", "levels", "candidates", "max_states", "max_sweeps")


def takes(method: str, option: str, value: Any) -> bool:
    allowed = {**_EVERY_METHOD, **METHOD_OPTIONS[method]}.get(option)
    return allowed is not None and (allowed is _ANY or value in allowed)


def methods_for(options: Options) -> list[str]:
    """The methods that can use every option that differs from its default."""
    given = {name: value for name, value in vars(options).items() if value != getattr(Options, name)}
    return [method for method in METHOD_OPTIONS if all(takes(method, *option) for option in given.items())]


def read_options(solver: Solver | None, scope: Scope, dropped: dict[str, str] | None) -> Options:
    """With `dropped`, an option that the method cannot use goes there with its warning, and is no fault."""
    given = {name: raw for name, raw in solver or () if raw not in (None, "auto")}
    method = given.get("method")
    able = [method] if method else list(METHOD_OPTIONS)
    values: dict[str, Any] = {}
    for name, raw in given.items():
        with scope.faults.at(f"solver.{name}"):
            value = _option(name, raw, scope)
            if any(takes(other, name, value) for other in able):
                able = [other for other in able if takes(other, name, value)]
                values[name] = value
                continue
            users = ", ".join(other for other in METHOD_OPTIONS if takes(other, name, value))
            option = f"{name}: {raw}" if isinstance(value, str | int) else name
            if method:
                message = f"{method} cannot use '{option}'"
            else:
                others = ", ".join(other for other in values if other not in _EVERY_METHOD)
                message = f"no single method takes '{option}' together with {others}"
            if dropped is None:
                raise Refusal(f"solver.{name}", f"{message}; it goes with {users}")
            dropped[name] = f"{message}, so it is left out"
    with scope.faults.at("solver.samples"):
        sampled = "monte-carlo" in (method, values.get("expectation"))
        if not sampled and values.get("samples", 0) > limits.QUADRATURE_NODES:
            most = f"quadrature takes at most {limits.QUADRATURE_NODES:,} samples"
            raise Refusal("solver.samples", f"{most}; expectation: monte-carlo takes more")
    return Options(**values)


def _option(name: str, raw: Any, scope: Scope) -> Any:
    key = f"solver.{name}"
    if name in _POSITIVE:
        return scope.positive(raw, key)
    if name in _COUNTS and (name, raw) != ("segment", "cell"):
        return scope.whole(raw, key, 1)
    if name == "seed":
        return scope.whole(raw, key, 0)
    if name == "initial_value":
        return scope.expression(raw, key, scope.named(STATE).union(CLOCK))
    return _initial_policy(raw, key, scope) if name == "initial_policy" else raw


def _initial_policy(raw: Any, key: str, scope: Scope) -> dict[str, Node]:
    actions = [name for name, kind in scope.kinds.items() if kind == ACTION]
    vectors, stated = vectors_among(actions), [name for name in actions if not name.endswith("]")]
    actions = [element for name in stated for element in vectors.get(name, [name])]
    if not isinstance(raw, dict):
        listed = raw if isinstance(raw, list) else [raw]
        if len(listed) not in (len(actions), len(stated)):
            raise Refusal(key, "give one expression for each action, as {action: expression}")
        raw = dict(zip(stated if len(listed) == len(stated) else actions, listed, strict=True))
    raw = by_element(raw, actions, key, scope)
    for name in raw:
        if name not in actions:
            raise Refusal(f"{key}.{name}", f"{shown(name)} is not an action{did_you_mean(name, actions)}")
    allowed = scope.named(STATE).union(CLOCK)
    return {name: scope.expression(raw.get(name), f"{key}.{name}", allowed) for name in actions}


def idle_options(problem: Problem) -> dict[str, str]:
    """The stated options that do nothing for this problem and method, each with a message that says so."""
    method, reasons = problem.options.method, dict[str, str]()
    if problem.is_random or problem.noises:
        reasons["schedule"] = "under noise"
    else:
        reasons |= dict.fromkeys(("expectation", "samples"), "with no noise")
    if problem.horizon:
        idle = ("tolerance", "schedule", "initial_value", "initial_policy", "proposal", "polish")
        reasons |= dict.fromkeys(idle, "with a horizon")
    if method == "lqr":
        reasons |= dict.fromkeys(("tolerance", "precision", "max_sweeps", "max_seconds"), "under lqr")
    if method == "sddp":
        reasons |= dict.fromkeys(("tolerance", "precision"), "under sddp")
    if method == "random-states":
        reasons["precision"] = "under random-states"
    return {name: f"'{name}' does nothing {why}" for name, why in reasons.items() if problem.states_option(name)}


def refuse_idle_options(problem: Problem) -> None:
    if idle := idle_options(problem):
        refusals = (problem.refuse(f"solver.{name}", f"{message}; remove it") for name, message in idle.items())
        raise BadInput(*(fault for refusal in refusals for fault in refusal.faults))
