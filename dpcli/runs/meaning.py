"""What a problem file means and what solving it would take, as the plain data that `dp check` prints."""

from typing import Any

from dpcli.expr.graph import Node
from dpcli.iterate.method import Plan
from dpcli.spec.problem import Action, Noise, Problem, State

_SHOWN_VALUES = 8


def meaning(problem: Problem, plan: Plan) -> dict[str, Any]:
    choices = dict(plan.choices)
    return {
        "status": "valid",
        "name": problem.name,
        "description": problem.description,
        "objective": problem.objective,
        "running": "rate" if problem.derivatives and problem.criterion != "worst-step" else "per step",
        "dt": problem.dt,
        "integrator": problem.integrator if problem.derivatives else None,
        "horizon": problem.horizon,
        "period": problem.period,
        "criterion": problem.criterion,
        "risk": problem.source.document.get("risk"),
        "taste_shock": problem.taste_shock,
        "discount": _text(problem.discount),
        "variables": {
            "states": {state.name: _state(problem, state) for state in problem.states},
            "actions": {action.name: _action(problem, action) for action in problem.actions},
            "disturbances": {each.name: _disturbance(each) for each in problem.disturbances},
            "noise": _noises(problem),
        },
        "counts": {key: len(getattr(problem, key)) for key in ("constraints", "final", "events", "stops", "starts")},
        "method": choices.pop("method", problem.options.method),
        "states": plan.states,
        "memory_bytes": plan.memory_bytes,
        "seconds": plan.seconds,
        "seconds_range": plan.seconds and [plan.seconds / 3, plan.most_seconds],
        "choices": choices,
    }


def _text(node: Node) -> str:
    """A constant, or what an expression depends on."""
    return f"{node.data:.6g}" if node.is_constant else f"f({', '.join(sorted(node.names))})"


def _listed(variable: State | Action) -> str:
    assert variable.values is not None
    labels = variable.words[:_SHOWN_VALUES] or [f"{value:.6g}" for value in variable.values[:_SHOWN_VALUES]]
    more = f", ... ({len(variable.values):,} values)" if len(variable.values) > _SHOWN_VALUES else ""
    return f"one of {', '.join(labels)}{more}"


def _points(problem: Problem, name: str, otherwise: str) -> str:
    points = problem.grid.get(name)
    if not points:
        return otherwise
    return f"{points.count:,} points" + (
        "" if points.spacing in ("uniform", "values") else f", {points.spacing} spacing"
    )


def _state(problem: Problem, state: State) -> str:
    if state.kind == "listed":
        return _listed(state) + ("" if state.transition is None else "; a Markov chain")
    points = "integer" if state.kind == "integer" else _points(problem, state.name, "resolution chosen by dp")
    return f"{state.low:.6g} to {state.high:.6g}, edge {' / '.join(dict.fromkeys(state.edges))}, {points}"


def _action(problem: Problem, action: Action) -> str:
    if action.kind == "listed":
        return _listed(action)
    points = _points(problem, action.name, action.kind)
    return f"{_text(action.low)} to {_text(action.high)}, {points}"


def _disturbance(noise: Noise) -> str:
    return f"one of {noise.count:,} values" if noise.count else " to ".join(map(_text, noise.parameters.values()))


def _noises(problem: Problem) -> dict[str, str]:
    found = {}
    for noise in problem.noises[len(problem.disturbances) :]:
        name = noise.name.partition(".")[0]
        together = f"one of {noise.count:,} listed rows" if noise.count else "correlated"
        elements = problem.joint_noises.get(name)
        found[name] = f"{len(elements)} elements, {together}" if elements else _noise(noise)
    return found


def _noise(noise: Noise) -> str:
    if noise.distribution == "listed":
        return f"{noise.count:,} listed outcomes"
    return ", ".join([noise.distribution, *(f"{key} {_text(node)}" for key, node in noise.parameters.items())])
