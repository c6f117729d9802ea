"""From the validated keys of a file to a `Problem`: compiling each expression under the scope rules of its place."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dpcli.expr.graph import NAN, ONE, ZERO, Node, combine
from dpcli.expr.operations import Array
from dpcli.expr.parse import did_you_mean, shown
from dpcli.expr.values import Listing, Value, Vector, as_number, nodes_of
from dpcli.spec import limits
from dpcli.spec.binomial import with_binomials_listed
from dpcli.spec.conditions import read_conditions
from dpcli.spec.definitions import ACTION, LET, STATE, define_names
from dpcli.spec.elements import by_element, count_variables, element_names, grid_entries, scalar_entries, vectors_among
from dpcli.spec.errors import BadRow
from dpcli.spec.faults import AlreadyReported
from dpcli.spec.noise import read_noise
from dpcli.spec.options import read_options
from dpcli.spec.points import checked_column, read_point
from dpcli.spec.preferences import as_noise, read_risk, with_last_states
from dpcli.spec.problem import Action, Event, Noise, Points, Problem, Source, State, Stop
from dpcli.spec.ranges import HUGE
from dpcli.spec.schema import NoiseEntry, Objective, ProblemFile
from dpcli.spec.scope import CLOCK, Scope
from dpcli.spec.variables import read_action, read_points, read_state

T = TypeVar("T")


def build_problem(file: ProblemFile, source: Source, scope: Scope, dropped: dict[str, str] | None) -> Problem:
    """Raises `BadInput` with every fault found, here and earlier."""
    system, faults = file.system, scope.faults
    if not system.states:
        faults.add("system.states", "a problem needs at least one state")
        faults.check()
    count = len(system.states) + len(system.actions) + len(system.disturbances) + len(system.noise)
    count_variables(count, "system", scope)
    drawn: dict[str, list[Noise]] = {}

    def draw(name: str, entry: NoiseEntry) -> Value:
        drawn[name], value = read_noise(name, entry, scope)
        return value

    define_names(file, scope, draw)
    of_state = scope.named(STATE).union(CLOCK)
    states = _each(system.states, "states", read_state, scope)
    actions = _each(system.actions, "actions", read_action, scope)
    opposed = _each(system.disturbances, "disturbances", partial(read_action, section="disturbances"), scope)
    noises = {noise.name: noise for name in system.noise for noise in drawn.get(name, ())}
    moves = {
        section: _assignments(entries, f"system.{section}", states, scope)
        for section, entries in (("next", system.next), ("derivatives", system.derivatives))
    }
    _check_motion(file, moves["next"], moves["derivatives"], states, scope)
    events = _events(file, states, scope)
    constraints, charges = read_conditions(system.constraints, "constraints", scope)
    final, last_charges = read_conditions(system.final, "final", scope, of_state)
    goal, objective = _objective(file, scope)
    running, per_step, terminal = (
        ZERO if getattr(objective, part) is None else scope.formula(getattr(objective, part), f"{goal}.{part}", allowed)
        for part, allowed in (("running", None), ("per_step", None), ("terminal", of_state))
    )
    sign = 1 if goal == "cost" else -1
    last_charges += [charge for charge in charges if charge.names <= of_state and file.horizon is not None]
    per_step, terminal = per_step + sign * combine("add", charges, 0), terminal + sign * combine("add", last_charges, 0)
    of_choice = of_state | scope.named(ACTION)
    stops = tuple(
        Stop(
            scope.condition(stop.when, f"{goal}.stop.{i}.when", of_choice),
            scope.formula(stop.value, f"{goal}.stop.{i}.value", of_choice),
        )
        for i, stop in enumerate(objective.stop)
    )
    discount = ONE if file.discount is None else scope.formula(file.discount, "discount")
    _check_time(file, goal, objective, discount, scope)
    horizon, period = _steps(file.horizon, "horizon", scope), _steps(file.period, "period", scope)
    grid, disturbances = _grid(file, source, states | actions | opposed, scope), []
    for name, choice in opposed.items():
        with faults.at(f"system.disturbances.{name}"):
            disturbances.append(as_noise(choice, grid.pop(name, None), states, horizon or period or 1))
    with faults.at("risk"):
        risk = read_risk(file.risk, scope)
    with faults.at("taste_shock"):
        taste_shock = None if file.taste_shock is None else scope.positive(file.taste_shock, "taste_shock")
    starts = _starts(file, states, scope)
    options = read_options(file.solver, scope, dropped)
    faults.check()
    problem = Problem(
        name=file.name,
        description=file.description,
        dt=as_number(scope.lookup("dt")).data,
        states=tuple(states.values()),
        actions=tuple(actions.values()),
        noises=(*disturbances, *noises.values()),
        lets=_shown_lets(file, scope),
        next=_in_state_order(moves["next"], states),
        derivatives=_in_state_order(moves["derivatives"], states),
        integrator=system.integrator,
        events=events,
        constraints=constraints,
        final=final,
        sign=sign,
        running=running,
        per_step=per_step,
        terminal=terminal,
        stops=stops,
        horizon=horizon,
        period=period,
        discount=discount,
        criterion=file.criterion,
        risk=risk,
        taste_shock=taste_shock,
        grid=grid,
        starts=starts,
        options=options,
        formulas=tuple(scope.formulas),
        source=source,
        names=scope.names,
        joint_noises={name: tuple(nodes_of(scope.lookup(name))) for name in system.noise if "." in drawn[name][0].name},
    )
    return with_last_states(with_binomials_listed(problem), objective.terminal is not None)


def _each(entries: Mapping[str, Any], section: str, read: Callable[[str, Any, Scope], T], scope: Scope) -> dict[str, T]:
    results: dict[str, T] = {}
    for name, entry in entries.items():
        with scope.faults.at(f"system.{section}.{name}"):
            known, elements = len(scope.faults.found), {}
            for element, own in scalar_entries(name, entry, f"system.{section}.{name}", scope):
                elements[element] = read(element, own, scope)
                if entry.size is not None and len(scope.faults.found) > known:
                    raise AlreadyReported  # one element's fault speaks for the rest
            results |= elements
    return results


def _shown_lets(file: ProblemFile, scope: Scope) -> dict[str, Node]:
    """The numbers, and the elements of the vectors that vary."""
    lets = {}
    for name in file.system.let:
        value = scope.names[name]
        if isinstance(value, Node):
            lets[name] = value
        elif isinstance(value, Vector) or (isinstance(value, Listing) and not value.is_fixed):
            is_shown = len(value.shape) == 1 and value.shape[0] <= limits.VARIABLES
            lets |= zip(element_names(name, value.shape[0]), nodes_of(value), strict=True) if is_shown else ()
    return lets


def _assignments(entries: Mapping[str, Any], key: str, states: Mapping[str, State], scope: Scope) -> dict[str, Node]:
    """The new value or the rate of each state. NaN stands in after a fault."""
    nodes, vectors = dict[str, Node](), vectors_among(name for name, kind in scope.kinds.items() if kind == STATE)
    for name in sorted(entries, key=lambda name: name not in vectors):
        _check_target(vectors.get(name, [name])[0], f"{key}.{name}", states, scope)
        nodes |= dict.fromkeys(vectors.get(name, [name]), NAN)
        if scope.kinds.get(name) == STATE and not name.endswith("]") and name not in scope.names:
            continue  # its size is at fault
        with scope.faults.at(f"{key}.{name}"):
            given = by_element({name: entries[name]}, vectors.get(name, ()), key, scope)
            nodes |= {element: scope.formula(raw, f"{key}.{element}") for element, raw in given.items()}
    return nodes


def _in_state_order(nodes: Mapping[str, Node], states: Mapping[str, State]) -> dict[str, Node]:
    return {name: nodes[name] for name in states if name in nodes}


def _check_target(name: str, key: str, states: Mapping[str, State], scope: Scope) -> None:
    if scope.kinds.get(name) != STATE and name not in states:
        hint = "; define it only in let" if scope.kinds.get(name) == LET else did_you_mean(name, states)
        scope.faults.add(key, f"{shown(name)} is not a state{hint}")
    elif name in states and states[name].transition is not None:
        scope.faults.add(key, f"{name} is a Markov chain, which moves by itself; leave it out here")


def _check_motion(
    file: ProblemFile, jumps: Collection[str], flows: Collection[str], states: Mapping[str, State], scope: Scope
) -> None:
    system, add, moved_in_part = file.system, scope.faults.add, vectors_among([*jumps, *flows])
    for name, state in states.items():
        if state.transition is not None:
            continue
        if name not in flows:
            if name not in jumps:
                name = name if (vector := name.partition("[")[0]) in moved_in_part else vector
                add(f"system.states.{name}", f"{name} stands in neither next nor derivatives")
        elif name in jumps:
            add(f"system.derivatives.{name}", f"{name} stands in both next and derivatives; keep one")
        elif state.kind != "continuous":
            add(f"system.derivatives.{name}", f"{name} is {state.kind}, so it has no derivative; move it to next")
    if system.derivatives and system.dt is None:
        add("system.derivatives", "derivatives need a time step; set system.dt")


def _events(file: ProblemFile, states: Mapping[str, State], scope: Scope) -> tuple[Event, ...]:
    events = []
    for i, event in enumerate(file.system.events):
        key = f"system.events.{i}"
        if not event.set:
            scope.faults.add(key, "an event needs set: {state: expression}")
        events.append(
            Event(scope.condition(event.when, f"{key}.when"), _assignments(event.set, f"{key}.set", states, scope))
        )
    return tuple(events)


def _objective(file: ProblemFile, scope: Scope) -> tuple[str, Objective]:
    if file.cost and file.reward:
        scope.faults.add("reward", "give cost or reward, not both")
    elif not file.cost and not file.reward:
        scope.faults.add("cost", "a problem needs a cost to minimise or a reward to maximise")
    return ("reward", file.reward) if file.reward else ("cost", file.cost or Objective.model_construct())


def _steps(raw: Any, key: str, scope: Scope) -> int | None:
    with scope.faults.at(key):
        return None if raw is None else scope.whole(raw, key, 1, limits.STEPS)
    return None


def _check_time(file: ProblemFile, goal: str, objective: Objective, discount: Node, scope: Scope) -> None:
    ends, is_average = file.horizon is not None, file.criterion == "average"
    is_fixed = discount.is_constant and not np.isnan(discount.data)
    most, allowed = (HUGE, "be at least 0") if ends or objective.stop else (1, "lie in [0, 1] with no horizon or stop")
    rules = [
        (ends and file.period is not None, "period", "a period goes with no horizon; use step % n in its place"),
        (not ends and file.system.final, "system.final", "final needs a horizon; without one, use a stop"),
        (not ends and objective.terminal is not None, f"{goal}.terminal", "terminal needs a horizon"),
        (is_fixed and not 0 <= discount.data <= most, "discount", f"must {allowed}, not {discount.data}"),
        (is_average and ends, "horizon", "criterion: average takes no horizon"),
        (is_average and discount is not ONE, "discount", "criterion: average takes no discount"),
        (is_average and objective.stop, f"{goal}.stop", "criterion: average takes no stop"),
    ]
    for is_broken, key, message in rules:
        if is_broken:
            scope.faults.add(key, message)


def _grid(
    file: ProblemFile, source: Source, variables: Mapping[str, State | Action], scope: Scope
) -> dict[str, Points]:
    grid, vectors = dict[str, Points](), vectors_among(variables)
    for name, entry in file.grid.items():
        with scope.faults.at(f"grid.{name}"):
            if name in vectors:
                entries = grid_entries(
                    name, entry, source.document.get("grid", {}).get(name), len(vectors[name]), scope
                )
                for element, own in zip(vectors[name], entries, strict=True):
                    if own is not None and element not in file.grid:
                        grid[element] = read_points(variables[element], own, scope)
            elif name in variables:
                grid[name] = read_points(variables[name], entry, scope)
            elif name.partition("[")[0] in vectors:
                vector = name.partition("[")[0]
                scope.faults.add(f"grid.{name}", f"the elements of {vector} are {vector}[0] to {vectors[vector][-1]}")
            elif name not in (*file.system.states, *file.system.actions, *file.system.disturbances):
                hint = did_you_mean(name, variables)
                scope.faults.add(f"grid.{name}", f"{shown(name)} is not a state or an action{hint}")
    return grid


def _starts(file: ProblemFile, states: Mapping[str, State], scope: Scope) -> Array:
    rows = np.zeros((len(file.starts), len(states)))
    is_whole = all(name in states or f"{name}[0]" in states for name in file.system.states)
    for i, given in enumerate(file.starts if is_whole else ()):
        with scope.faults.at(f"starts.{i}"):
            point = read_point(list(states.values()), given, f"starts.{i}", scope)
            for j, state in enumerate(states.values()):
                try:
                    rows[i, j] = checked_column(state, point[j])
                except BadRow as error:
                    scope.faults.add(f"starts.{i}.{state.name}", error.cause)
    return rows
