"""The keys of a problem file, with their kinds and defaults. What a value means is checked where it is compiled."""

# ruff: noqa: RUF012 - no default is ever changed

from typing import Annotated, Any, Literal

NUMBER = {"type": ["number", "string", "boolean"]}
_FILE = {
    "type": "object",
    "properties": {"file": {"type": "string"}, "column": {"type": "string"}},
    "required": ["file"],
    "additionalProperties": False,
}
_LIST = {"anyOf": [{"type": ["array", "string"]}, _FILE]}
_TABLE = {"type": "object", "properties": {"at": _LIST, "values": _LIST}, "required": ["at", "values"]}
_EDGE = {"enum": ["forbid", "wrap", "clip", "extend"]}

# A value of any type, with the JSON Schema that editors are given for it.
Expression = Annotated[Any, NUMBER]
List = Annotated[Any, _LIST]
Parameter = Annotated[Any, {"anyOf": [NUMBER, _LIST, _TABLE]}]
Edges = Annotated[Any, {"anyOf": [_EDGE, {"type": "array", "items": _EDGE, "maxItems": 2}]}]


class Section:
    """The class holds the defaults, so `vars` of a section holds just the keys that the file gives."""

    def __init__(self, **given: Any) -> None:
        vars(self).update(given)

    @classmethod
    def kinds(cls) -> dict[str, Any]:
        return {name: kind for owner in cls.__mro__[-3::-1] for name, kind in owner.__annotations__.items()}


class Ar1(Section):
    rho: Expression = None
    std: Expression = None
    mean: Expression = 0
    points: Expression = None


class ActionEntry(Section):
    range: List = None
    integer: bool = False
    values: List = None


class StateEntry(ActionEntry):
    edge: Edges = None
    transition: List = None
    ar1: Ar1 | None = None


class NoiseEntry(Section):
    distribution: Literal["normal", "uniform", "lognormal", "poisson"] | None = None
    mean: Expression = None
    std: Expression = None
    low: Expression = None
    high: Expression = None
    values: List = None
    probabilities: List = None


class EventEntry(Section):
    when: Expression = None
    set: dict[str, Expression] = {}


class System(Section):
    dt: Expression = None
    states: dict[str, StateEntry] = {}
    actions: dict[str, ActionEntry] = {}
    noise: dict[str, NoiseEntry] = {}
    let: dict[str, Expression] = {}
    next: dict[str, Expression] = {}
    derivatives: dict[str, Expression] = {}
    integrator: Literal["rk4", "euler"] = "rk4"
    events: list[EventEntry] = []
    constraints: list[Expression] = []
    final: list[Expression] = []


class StopEntry(Section):
    when: Expression = None
    value: Expression = 0


class Objective(Section):
    running: Expression = None
    per_step: Expression = None
    terminal: Expression = None
    stop: list[StopEntry] = []


class GridEntry(Section):
    points: Expression = None
    spacing: Literal["uniform", "log", "power"] | None = None
    power: Expression = None
    values: List = None


class Solver(Section):
    method: Literal[
        "auto",
        "value-iteration",
        "policy-iteration",
        "monte-carlo",
        "random-actions",
        "adaptive-grid",
        "random-states",
        "lqr",
    ] = "auto"
    tolerance: Expression = None
    accuracy: Expression = None
    interpolation: Literal["auto", "nearest", "multilinear", "simplex", "cubic"] = "auto"
    segment: Expression = None
    segment_actions: Expression = None
    expectation: Literal["auto", "quadrature", "monte-carlo", "gaussian"] = "auto"
    samples: Expression = None
    policy: Literal["auto", "nearest", "linear", "cubic"] = "auto"
    levels: Expression = None
    schedule: Literal["auto", "synchronous", "in-place", "adaptive"] = "auto"
    candidates: Expression = None
    proposal: Literal["auto", "uniform", "local"] = "auto"
    polish: bool | None = None
    split: Literal["auto", "value", "nonlinearity", "policy", "influence"] = "auto"
    max_states: Expression = None
    keep: Literal["auto", "surprise", "coverage"] = "auto"
    initial_value: Expression = None
    initial_policy: Annotated[Any, {"anyOf": [NUMBER, {"type": "object"}]}] = None
    precision: Literal["auto", "single", "double"] = "auto"
    seed: Expression = None
    max_sweeps: Expression = None
    max_seconds: Expression = None


class ProblemFile(Section):
    """A dynamic-programming problem for dp."""

    name: str = "problem"
    description: str = ""
    parameters: dict[str, Parameter] = {}
    system: System = System()
    cost: Objective | None = None
    reward: Objective | None = None
    horizon: Expression = None
    period: Expression = None
    discount: Expression = None
    criterion: Literal["total", "average"] = "total"
    grid: dict[str, GridEntry] = {}
    solver: Solver = Solver()
    starts: list[dict[str, Expression]] = []
