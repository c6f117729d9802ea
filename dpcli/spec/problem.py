"""A validated problem. Parameters are folded and `let` names are inlined, so every expression is a graph over the
states, the actions, the noises, `step` and `time`. Costs keep the user's sign."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dpcli.expr.graph import Node, variable
from dpcli.expr.operations import Array
from dpcli.expr.values import List, Value
from dpcli.records import record, unique_record
from dpcli.spec.errors import BadInput, Fault
from dpcli.spec.faults import line_of

Edge = Literal["forbid", "wrap", "clip", "extend"]

OUTCOME = "#outcome"
"""The variable that numbers the outcomes of a listed noise, from 0."""


@unique_record
class Points:
    """One entry of `grid`. `values` is set, increasing, exactly where `spacing` is "values". Only dp chooses "sinh",
    whose points are even in asinh((x - centre) / spread): about even within `spread` of `centre`, and geometric
    beyond."""

    count: int
    spacing: Literal["uniform", "log", "power", "values", "sinh"] = "uniform"
    power: float = 1.0
    values: Array | None = None
    centre: float = 0.0
    spread: float = 1.0

    def unfolded(self, x: Any) -> Any:
        """The coordinate in which "sinh" points are even."""
        return np.arcsinh((x - self.centre) / self.spread)

    def between(self, low: float, high: float) -> Array:
        """The points, both ends included."""
        if self.values is not None:
            return self.values
        if self.spacing == "log":
            return np.geomspace(low, high, self.count)
        if self.spacing == "sinh":
            inner = np.sinh(np.linspace(self.unfolded(low), self.unfolded(high), self.count)[1:-1])
            return np.concatenate([[low], self.centre + self.spread * inner, [high]])
        if self.spacing == "power":
            return low + (high - low) * np.linspace(0, 1, self.count) ** self.power
        return np.linspace(low, high, self.count)


@unique_record
class State:
    """A listed state has `values` in file order (a word stands for its position), with `low` and `high` their least
    and greatest; a Markov chain is a listed state with a `transition` matrix whose rows sum to exactly 1. Where the
    step or other states change that matrix, `transition` is a value of the expression language instead."""

    name: str
    kind: Literal["continuous", "integer", "listed"]
    low: float
    high: float
    edges: tuple[Edge, Edge] = ("forbid", "forbid")
    values: Array | None = None
    words: tuple[str, ...] = ()
    transition: Array | List | None = None

    @property
    def wraps(self) -> bool:
        return self.edges[0] == "wrap"


@unique_record
class Action:
    """`low` and `high` may use states, `step` and `time`. For a listed action they are its extreme values."""

    name: str
    kind: Literal["continuous", "integer", "listed"]
    low: Node
    high: Node
    values: Array | None = None
    words: tuple[str, ...] = ()


@unique_record
class Noise:
    """`parameters` holds `mean` and `std` (normal, lognormal), `low` and `high` (uniform), `mean` (poisson), `shape`
    and `scale` (gamma, and so exponential), `a` and `b` (beta), or, for a listed noise of `count` outcomes, `value` and
    `probability` as graphs over OUTCOME, summing to 1 within rounding. A binomial noise has been listed by the time the
    problem is read."""

    name: str
    distribution: Literal["normal", "uniform", "lognormal", "poisson", "gamma", "beta", "binomial", "listed"]
    parameters: Mapping[str, Node]
    count: int = 0
    words: tuple[str, ...] = ()
    """For each outcome its word, or an empty text, where any has one."""
    is_disturbance: bool = False
    """Whether an opponent picks it, among the values that this uniform or listed noise can take."""

    @property
    def is_bounded(self) -> bool:
        return self.distribution in ("listed", "uniform", "beta")


@record
class Risk:
    """What takes the place of the mean over noise, at every step."""

    measure: Literal["worst", "cvar", "entropic", "epstein-zin"]
    tail: float = 1.0
    weight: float = 1.0
    aversion: float = 0.0
    elasticity: float = 1.0


@record
class Event:
    when: Node
    assignments: Mapping[str, Node]


@record
class Stop:
    when: Node
    value: Node


@record
class Formula:
    """An expression as the user wrote it, for messages. `key` is dotted, as `system.next.x`."""

    key: str
    text: str
    node: Node

    @property
    def is_let(self) -> bool:
        return self.key.startswith("system.let.")


@record
class Options:
    """The `solver` section. None and "auto" leave the choice to dp."""

    method: str = "auto"
    tolerance: float | None = None
    accuracy: float = 0.01
    interpolation: str = "auto"
    segment: int | Literal["auto", "cell"] = "auto"
    segment_actions: int = 1
    expectation: str = "auto"
    samples: int | None = None
    policy: str = "auto"
    levels: int | Literal["auto"] = "auto"
    schedule: str = "auto"
    candidates: int | None = None
    proposal: str = "auto"
    polish: bool | None = None
    split: str = "auto"
    max_states: int | None = None
    initial_value: Node | None = None
    initial_policy: Mapping[str, Node] | None = None
    precision: str = "auto"
    seed: int = 0
    max_sweeps: int | None = None
    max_seconds: float | None = None
    keep: str = "auto"


@unique_record
class Source:
    """Where a problem came from. `document` is the file's content as plain data after `--set`, with every `{file}`
    pointing at a key of `arrays`; `lines` maps each dotted key (list items by position) to its line. `inputs`
    are the resolved paths of the problem file and of every data file that was read."""

    file: str | None
    lines: Mapping[str, int]
    document: Mapping[str, Any]
    arrays: Mapping[str, Array]
    inputs: tuple[Path, ...] = ()


@unique_record
class Problem:
    name: str
    description: str
    dt: float
    states: tuple[State, ...]
    actions: tuple[Action, ...]
    noises: tuple[Noise, ...]
    """The disturbances come first."""
    lets: Mapping[str, Node]
    next: Mapping[str, Node]
    derivatives: Mapping[str, Node]
    integrator: Literal["rk4", "euler"]
    events: tuple[Event, ...]
    constraints: tuple[Node, ...]
    final: tuple[Node, ...]
    sign: int
    """1 for a cost and -1 for a reward: the product minimises `sign` times what the user wrote."""
    running: Node
    per_step: Node
    terminal: Node
    stops: tuple[Stop, ...]
    horizon: int | None
    period: int | None
    discount: Node
    criterion: Literal["total", "average", "worst-step"]
    """Under worst-step, `terminal` and each stop's value already count the running cost of the last state."""
    risk: Risk | None
    taste_shock: float | None
    grid: Mapping[str, Points]
    starts: Array
    """One row a start, in the order of `states`, wrapped into range."""
    options: Options
    formulas: tuple[Formula, ...]
    """Every expression of `system`, `cost` and `discount`, each after the `let` names that it uses."""
    source: Source
    names: Mapping[str, Value | str] = field(default_factory=dict)
    """What each name means in an expression; text says why a name cannot be used."""
    joint_noises: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    """The elements of each noise of rows or with a covariance, as graphs of the `noises` that stand for it: the row's
    number `NAME.row`, or independent standard normals `NAME.draw0` and so on."""

    @property
    def state_names(self) -> tuple[str, ...]:
        return tuple(state.name for state in self.states)

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(action.name for action in self.actions)

    @property
    def noise_names(self) -> tuple[str, ...]:
        return tuple(noise.name for noise in self.noises)

    @property
    def noise_elements(self) -> dict[str, Node]:
        """The noises as the user knows them, each as a graph of `noises`."""
        found: dict[str, Node] = {}
        for name in dict.fromkeys(name.partition(".")[0] for name in self.noise_names):
            elements = {f"{name}[{i}]": node for i, node in enumerate(self.joint_noises.get(name, ()))}
            found |= elements or {name: variable(name)}
        return found

    @property
    def disturbances(self) -> tuple[Noise, ...]:
        return tuple(noise for noise in self.noises if noise.is_disturbance)

    @property
    def beyond_the_mean(self) -> str | None:
        """The first key that makes the objective more than the mean of a sum."""
        stated = {
            "system.disturbances": self.disturbances,
            "criterion": self.criterion == "worst-step",
            "risk": self.risk,
            "taste_shock": self.taste_shock,
        }
        return next((key for key, given in stated.items() if given), None)

    @property
    def dimensions(self) -> int:
        """How many states are continuous."""
        return sum(state.kind == "continuous" for state in self.states)

    @property
    def ranges(self) -> Array:
        """The low ends of the states and the high ends, as two rows."""
        return np.array([(state.low, state.high) for state in self.states]).T

    @property
    def objective(self) -> str:
        return "cost" if self.sign > 0 else "reward"

    def place(self, state: Array) -> str:
        """A state, for a message."""
        return ", ".join(f"{name}={x:.6g}" for name, x in zip(self.state_names, state, strict=True))

    def names_of(self, kind: str) -> list[str]:
        """The states and actions of one kind."""
        variables: list[State | Action] = [*self.states, *self.actions]
        return [variable.name for variable in variables if variable.kind == kind]

    @property
    def whole_names(self) -> list[str]:
        """The states and actions that take only whole numbers."""
        variables: list[State | Action] = [*self.states, *self.actions]
        listed = [each.name for each in variables if each.values is not None and not (each.values % 1).any()]
        return [*self.names_of("integer"), *listed]

    @property
    def is_random(self) -> bool:
        """Whether there is noise, a Markov chain or a taste shock."""
        chains = any(state.transition is not None for state in self.states)
        return len(self.noises) > len(self.disturbances) or chains or bool(self.taste_shock)

    def states_option(self, name: str) -> bool:
        """Whether the `solver` section has it, even at its default."""
        return (self.source.document.get("solver") or {}).get(name) not in (None, "auto")

    def refuse(self, key: str, message: str) -> BadInput:
        return BadInput(Fault(self.source.file, self.line_of(key), message))

    def line_of(self, key: str) -> int | None:
        return line_of(key, self.source.lines)
