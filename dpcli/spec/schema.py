"""The keys of a problem file, as pydantic models. What the values mean is checked where they are compiled."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema
from pydantic.json_schema import GenerateJsonSchema

from dpcli.expr.parse import closest, did_you_mean, shown
from dpcli.spec.faults import Faults, Refusal
from dpcli.spec.gaps import RULES

_NUMBER = {"type": ["number", "string", "boolean"]}
_ELEMENTS = {"type": ["number", "string", "boolean", "array"]}
_FILE = {
    "type": "object",
    "properties": {
        "file": {"type": "string"},
        "column": {"type": ["string", "number"]},
        "position": {"type": "integer", "minimum": 0},
        "missing": {"anyOf": [{"enum": list(RULES)}, {"type": "number"}]},
    },
    "not": {"required": ["column", "position"]},
    "required": ["file"],
    "additionalProperties": False,
}
_LIST = {"anyOf": [{"type": ["array", "string"]}, _FILE]}
_TABLE = {"type": "object", "properties": {"at": _LIST, "values": _LIST}, "required": ["at", "values"]}
_SOFT = {
    "type": "object",
    "properties": {"holds": _ELEMENTS, "price": _ELEMENTS},
    "required": ["holds", "price"],
    "additionalProperties": False,
}
_EDGE = {"enum": ["forbid", "wrap", "clip", "extend"]}

Expression = Annotated[Any, WithJsonSchema(_NUMBER)]
Elements = Annotated[Any, WithJsonSchema(_ELEMENTS)]
Condition = Annotated[Any, WithJsonSchema({"anyOf": [_ELEMENTS, _SOFT]})]
List = Annotated[Any, WithJsonSchema(_LIST)]
Parameter = Annotated[Any, WithJsonSchema({"anyOf": [_NUMBER, _LIST, _TABLE]})]
Numbers = Annotated[Any, WithJsonSchema({"anyOf": [_ELEMENTS, _FILE]})]
Edges = Annotated[Any, WithJsonSchema({"anyOf": [_EDGE, {"type": "array", "items": _EDGE, "maxItems": 2}]})]


class Section(BaseModel):
    # Only the outermost model needs a validator, and building the others costs start-up time.
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Ar1(Section):
    rho: Expression = None
    std: Expression = None
    mean: Expression = 0
    points: Expression = None


class ActionEntry(Section):
    size: Expression = None
    range: List = None
    integer: bool = False
    values: List = None


class StateEntry(ActionEntry):
    edge: Edges = None
    transition: List = None
    ar1: Ar1 | None = None


class NoiseEntry(Section):
    distribution: (
        Literal["normal", "uniform", "lognormal", "poisson", "exponential", "gamma", "beta", "binomial"] | None
    ) = None
    size: Expression = None
    mean: Numbers = None
    std: Numbers = None
    covariance: List = None
    low: Numbers = None
    high: Numbers = None
    scale: Numbers = None
    shape: Numbers = None
    a: Numbers = None
    b: Numbers = None
    n: Numbers = None
    p: Numbers = None
    values: List = None
    probabilities: List = None


class EventEntry(Section):
    when: Expression = None
    set: dict[str, Elements] = {}


class System(Section):
    dt: Expression = None
    states: dict[str, StateEntry] = {}
    actions: dict[str, ActionEntry] = {}
    disturbances: dict[str, ActionEntry] = {}
    noise: dict[str, NoiseEntry] = {}
    let: dict[str, Elements] = {}
    next: dict[str, Elements] = {}
    derivatives: dict[str, Elements] = {}
    integrator: Literal["rk4", "euler"] = "rk4"
    events: list[EventEntry] = []
    constraints: list[Condition] = []
    final: list[Condition] = []


class StopEntry(Section):
    when: Expression = None
    value: Expression = 0


class Objective(Section):
    running: Expression = None
    per_step: Expression = None
    terminal: Expression = None
    stop: list[StopEntry] = []


class RiskEntry(Section):
    measure: Literal["worst", "cvar", "entropic", "epstein-zin"] | None = None
    tail: Expression = None
    weight: Expression = None
    aversion: Expression = None
    elasticity: Expression = None


class GridEntry(Section):
    points: Elements = None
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
        "sddp",
    ] = "auto"
    tolerance: Expression = None
    accuracy: Expression = None
    interpolation: Literal["auto", "nearest", "multilinear", "simplex", "cubic"] = "auto"
    segment: Expression = None
    segment_actions: Expression = None
    expectation: Literal["auto", "quadrature", "monte-carlo", "gaussian"] = "auto"
    samples: Expression = None
    policy: Literal["auto", "nearest", "linear", "cubic", "plan"] = "auto"
    levels: Expression = None
    schedule: Literal["auto", "synchronous", "in-place", "adaptive"] = "auto"
    candidates: Expression = None
    proposal: Literal["auto", "uniform", "local"] = "auto"
    polish: bool | None = None
    split: Literal["auto", "value", "nonlinearity", "policy", "influence"] = "auto"
    max_states: Expression = None
    keep: Literal["auto", "surprise", "coverage"] = "auto"
    initial_value: Expression = None
    initial_policy: Annotated[Any, WithJsonSchema({"anyOf": [_ELEMENTS, {"type": "object"}]})] = None
    precision: Literal["auto", "single", "double"] = "auto"
    seed: Expression = None
    max_sweeps: Expression = None
    max_seconds: Expression = None


def _with_short_forms(schema: dict[str, Any]) -> None:
    schema["additionalProperties"] = {"anyOf": [_NUMBER, {"type": "array"}, schema["additionalProperties"]]}


class ProblemFile(Section):
    """A dynamic-programming problem for dp."""

    name: str = "problem"
    description: str = ""
    parameters: dict[str, Parameter] = {}
    functions: dict[str, Elements] = {}
    system: System = Field(default_factory=lambda: System.model_construct())
    cost: Objective | None = None
    reward: Objective | None = None
    horizon: Expression = None
    period: Expression = None
    discount: Expression = None
    criterion: Literal["total", "average", "worst-step"] = "total"
    risk: RiskEntry | None = None
    taste_shock: Expression = None
    grid: Annotated[dict[str, GridEntry], Field(json_schema_extra=_with_short_forms)] = {}
    solver: Solver | None = None
    starts: list[dict[str, Elements]] = []


class _AsWritten(GenerateJsonSchema):
    """A file may give one item in place of a list, and leave a section empty."""

    def list_schema(self, schema: Any) -> dict[str, Any]:
        listed = super().list_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return super().model_schema(schema) | {"type": ["object", "null"]}


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a problem file, for editors."""
    return {"$schema": _AsWritten.schema_dialect, **ProblemFile.model_json_schema(schema_generator=_AsWritten)}


_HOLDS_NAMES: tuple[str, ...] = (
    "system",
    "parameters",
    "functions",
    "system.states",
    "system.actions",
    "system.disturbances",
    "system.noise",
    "system.let",
)
_WANTED = {"model": "a mapping", "dict": "a mapping", "list": "a list", "bool": "true or false", "string": "text"}


def validated(document: dict[str, Any], faults: Faults) -> ProblemFile:
    """The document as models. Each faulty key is noted and then mended or left out, so that the rest is checked too."""
    data = _tidied(document, ProblemFile)
    while True:
        try:
            return ProblemFile.model_validate(data)
        except ValidationError as error:
            can_go_on = [_mend(data, detail, faults) for detail in error.errors()]
        if not all(can_go_on):
            faults.check()


def grid_entry(raw: Any, key: str) -> GridEntry | None:
    """Of one element of a vector."""
    try:
        return None if _is_unset(raw, GridEntry) else GridEntry.model_validate(_tidied(raw, GridEntry))
    except ValidationError:
        raise Refusal(key, f"{shown(raw)} is no grid entry; its keys are {', '.join(GridEntry.model_fields)}") from None


def _model_in(annotation: Any) -> type[Section] | None:
    models = (kind for kind in (annotation, *get_args(annotation)) if isinstance(kind, type))
    return next((kind for kind in models if issubclass(kind, Section)), None)


def _is_unset(entry: Any, model: type[Section]) -> bool:
    return model is GridEntry and entry in (None, "auto")


def _tidied(data: Any, model: type[Section]) -> Any:
    """A copy without empty keys, and with the short forms written out."""
    if model is GridEntry and not isinstance(data, dict):
        return {"values" if isinstance(data, list) else "points": data}
    if not isinstance(data, dict):
        return data
    result = {}
    for name, value in data.items():
        if name not in model.model_fields:
            result[name] = value
            continue
        annotation = model.model_fields[name].annotation
        inner, container = _model_in(annotation), getattr(annotation, "__origin__", None)
        if value is None or (model is Solver and value == "auto"):
            continue
        if container is list and not isinstance(value, list):
            value = [value]
        if inner and container is list:
            value = [_tidied(item, inner) for item in value]
        elif inner and container is dict and isinstance(value, dict):
            value = {key: _tidied(item, inner) for key, item in value.items() if not _is_unset(item, inner)}
        elif inner and container is None:
            value = _tidied(value, inner)
        result[name] = value.copy() if isinstance(value, list) else value
    return result


def _model_at(location: tuple[Any, ...]) -> type[Section]:
    model: type[Section] = ProblemFile
    is_entry_name = False
    for part in location:
        if is_entry_name:
            is_entry_name = False
            continue
        annotation = model.model_fields[part].annotation
        model = _model_in(annotation) or model
        is_entry_name = getattr(annotation, "__origin__", None) in (list, dict)
    return model


def _mend(data: Any, detail: Any, faults: Faults) -> bool:
    """Note one validation error and take it out of `data`. False if the rest cannot be checked without it."""
    *path, name = detail["loc"]
    key, outer, kind = ".".join(map(str, detail["loc"])), ".".join(map(str, path)), detail["type"]
    for part in path:
        data = data[part]
    if kind == "extra_forbidden":
        return _mend_unknown_key(data, name, key, _model_at(tuple(path)), faults)
    if kind == "literal_error":
        choices = detail["ctx"]["expected"]
        hint = did_you_mean(str(detail["input"]), choices.split("'")[1::2])
        faults.add(key, f"{shown(detail['input'])} is not one of {choices}{hint}")
    else:
        faults.add(key, f"{_WANTED.get(kind.split('_')[0], 'something else')} is needed, not {shown(detail['input'])}")
    faults.muted |= {key, outer} - {""}
    if kind in ("model_type", "dict_type"):
        data[name] = {}
    else:
        del data[name]
    return key not in _HOLDS_NAMES


def _mend_unknown_key(data: dict[str, Any], name: str, key: str, model: type[Section], faults: Faults) -> bool:
    value, meant = data.pop(name), closest(name, model.model_fields)
    homes: dict[str, type[Section]] = {
        "system": System,
        "cost": Objective,
        "solver": Solver,
        "the top level": ProblemFile,
    }
    home = next((place for place, other in homes.items() if name in other.model_fields), None)
    if home and model in homes.values():
        faults.add(key, f"unknown key {shown(name)} here; it belongs under {home}")
        return False
    hint = f"did you mean {meant!r}?" if meant else "the keys here are " + ", ".join(model.model_fields)
    faults.add(key, f"unknown key {shown(name)}; {hint}")
    outer = key[: len(key) - len(name)]
    if meant and meant not in data:
        data.update(_tidied({meant: value}, model))
        faults.rename(key, outer + meant)
    elif outer:
        faults.muted.add(outer[:-1])
    return bool(meant) or not isinstance(value, dict)
