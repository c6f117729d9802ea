"""Simulating a saved run: on another plant, with hand-written actions, over many episodes or a replayed history."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dpcli.audit.assessment import FEWEST_EPISODES, episode_count, standard_error
from dpcli.audit.choices import players_of
from dpcli.audit.safety import safe_actions
from dpcli.expr.operations import Array
from dpcli.expr.parse import shown
from dpcli.model.step import Model
from dpcli.model.violation import violation_of
from dpcli.records import record
from dpcli.runs.actions import written_controller, written_opponent
from dpcli.runs.paths import path_columns, read_history, write_paths
from dpcli.runs.protection import Inputs
from dpcli.simulate.plant import VIOLATION
from dpcli.simulate.rollout import ENDINGS, Controller, Episodes, Players, expected_steps, roll_out
from dpcli.spec.elements import vectors_among
from dpcli.spec.errors import BadInput
from dpcli.spec.load import for_replay, reload
from dpcli.spec.points import checked_states
from dpcli.spec.problem import Problem

if TYPE_CHECKING:
    from dpcli.runs.run import Run

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
FEW_STARTS = 1000
"""More starts are a panel, of one episode each."""
MOST_EPISODES = 10_000_000
MOST_STEPS = 10_000_000
MOST_RECORDED = 200_000_000
"""Numbers in all recorded paths together."""


@record
class Request:
    """The options of `Run.simulate`."""

    steps: int | None
    first_step: int
    episodes: int | None
    seed: int | None
    overrides: Mapping[str, Any] | None
    policy: str | None
    actions: Mapping[str, str | float] | None
    noise: str | Path | Mapping[str, Sequence[float]] | None
    refine: bool
    keep_going: bool
    record: bool | None


@record
class Simulation:
    """What a policy did from each start. Costs carry the user's sign."""

    model: Model
    """The simulated plant."""
    starts: Array
    """One row a start."""
    first_step: int
    episodes: int
    """How many from each start."""
    outcome: Episodes
    again: Callable[[], Episodes]
    """The same episodes, with their paths."""
    refined: list[Episodes] | None
    warnings: list[str]
    inputs: Inputs
    lines: Mapping[str, int]
    """Of the constraints, in the file that was solved."""

    @property
    def costs(self) -> Array:
        """(starts, episodes). An episode that breaks a constraint counts what it had cost by then."""
        return self.model.problem.sign * self.outcome.cost.reshape(-1, self.episodes) + 0.0

    @property
    def trajectories(self) -> list[dict[str, Any]]:
        """One entry a start, as `dp simulate --json` gives it."""
        return [self._trajectory(i, costs) for i, costs in enumerate(self.costs)]

    def path(self, start: int = 0, episode: int = 0) -> dict[str, Array]:
        """The columns of the CSV file for one episode, by name; the refined path if there is one."""
        start, episode = range(len(self.starts))[start], range(self.episodes)[episode]
        found, column = (
            (self.refined[start], 0) if self.refined else (self._recorded[0], start * self.episodes + episode)
        )
        return path_columns(self.model, found, np.array([column]), self.first_step)

    @cached_property
    def paths(self) -> dict[str, Array]:
        """Each column of the CSV file as an array of (starts, episodes, steps + 1), with NaN after an episode's end."""
        outcomes = self._recorded
        lengths = np.concatenate([each.steps for each in outcomes]) + 1
        parts = [path_columns(self.model, each, np.arange(len(each.steps)), self.first_step) for each in outcomes]
        lived, found = np.arange(lengths.max()) < lengths[:, None], {}
        for name in parts[0]:
            column = np.full(lived.shape, np.nan)
            column[lived] = np.concatenate([part[name] for part in parts])
            found[name] = column.reshape(len(self.starts), self.episodes, -1)
        return found

    def write_csv(self, file: str | Path) -> None:
        self.inputs.protect(Path(file))
        write_paths(Path(file), self.model, self._recorded, self.episodes, self.first_step)

    @cached_property
    def _recorded(self) -> list[Episodes]:
        return self.refined or [self.outcome if self.outcome.paths else self.again()]

    def _trajectory(self, i: int, costs: Array) -> dict[str, Any]:
        problem, outcome, count = self.model.problem, self.outcome, self.episodes
        own = slice(i * count, (i + 1) * count)
        typical = own.start + int(np.argpartition(costs, count // 2)[count // 2])
        shown, column = (self.refined[i], 0) if self.refined else (outcome, typical)
        entry: dict[str, Any] = {
            "start": dict(zip(problem.state_names, self.starts[i].tolist(), strict=True)),
            "cost": float(costs.mean()),
            "steps": int(shown.steps[column]),
            "final": dict(zip(problem.state_names, shown.final[:, column].tolist(), strict=True)),
            "ended": ENDINGS[shown.ended[column]],
            "episodes": count,
        }
        failing = slice(1) if self.refined else own
        for first in np.flatnonzero(shown.violations[failing])[:1]:
            entry["violation"] = vars(violation_of(self.model, shown.breaches[:, failing][:, first], self.lines))
            entry["violations"] = (
                float(shown.violations[failing].mean()) if count > 1 else int(shown.violations[column])
            )
        if count > 1:
            endings = np.bincount(outcome.ended[own], minlength=len(ENDINGS)).tolist()
            entry["cost_error"] = float(standard_error(costs))
            entry["quantiles"] = dict(zip(map(str, QUANTILES), np.quantile(costs, QUANTILES).tolist(), strict=True))
            entry["violation_rate"] = float((outcome.violations[own] > 0).mean())
            entry["mean_steps"] = float(outcome.steps[own].mean())
            entry["endings"] = {name: times for name, times in zip(ENDINGS, endings, strict=True) if times}
        elif outcome.ended[typical] == VIOLATION:
            entry |= {"cost": problem.sign * np.inf, "cost_until_violation": entry["cost"]}
        if self.refined:
            better = self.refined[i]
            cost = np.inf if better.ended[0] == VIOLATION else float(better.cost[0])
            entry["refined_cost"] = problem.sign * cost + 0.0
        return entry


def whole(name: str, value: Any, least: int, most: int) -> int:
    try:
        if least <= operator.index(value) <= most:
            return operator.index(value)
    except TypeError:
        pass
    raise BadInput(f"{name} is a whole number from {least} to {most:,}, not {shown(value)}")


def simulate(run: Run, starts: ArrayLike | None, request: Request, threads: int | None) -> Simulation:
    model = Model(plant_of(run, request.overrides)) if request.overrides else run.model
    problem, warnings = model.problem, run.cautions
    rows = problem.starts if starts is None else checked_states(problem, starts).reshape(-1, len(problem.states))
    if not len(rows):
        raise BadInput("there is no start to simulate from; give one with --from, or list starts in the file")
    if problem.horizon is not None:
        whole("the first step", request.first_step, 0, problem.horizon - 1)
    steps = None if request.steps is None else whole("steps", request.steps, 0, MOST_STEPS)
    seed = problem.options.seed if request.seed is None else whole("the seed", request.seed, 0, 2**63 - 1)
    history = None if request.noise is None else read_history(problem, request.noise)
    if request.refine and problem.beyond_the_mean:
        raise BadInput(f"--refine lowers one path's total cost, so it cannot take this {problem.beyond_the_mean}")
    if history is not None and problem.joint_noises:
        model = Model(for_replay(problem, history))
    if request.refine and model.noises:
        raise BadInput("--refine optimises one path, so it needs a problem without noise")
    count = _episode_count(run, model, request, len(rows), warnings)
    record = count == 1 if request.record is None else request.record
    length = min(expected_steps(model) if steps is None else steps, problem.horizon or MOST_STEPS)
    size = count * len(rows) * length * (len(problem.states) + len(problem.actions) + len(model.noises) + 1)
    controller, players = _players(run, model, request)
    common: dict[str, Any] = {"steps": steps, "first_step": request.first_step, "threads": threads}
    options: dict[str, Any] = common | {"episodes": count, "seed": seed, "history": history}
    options |= {"keep_going": request.keep_going, "players": players}

    def recorded() -> Episodes:
        if size > MOST_RECORDED:
            raise BadInput(
                f"these paths would hold {size:,} numbers, above {MOST_RECORDED:,}; take fewer episodes or steps"
            )
        with run.lock:
            return roll_out(model, controller, rows.T, record=True, **options)

    keeps = request.record or (record and size <= MOST_RECORDED)
    outcome = recorded() if keeps else roll_out(model, controller, rows.T, **options)
    refined = None
    if request.refine:
        from dpcli.trajectory.refine import refine

        refined = [refine(model, controller, start, **common) for start in rows]
    wanted = problem.horizon - request.first_step if steps is None and problem.horizon else steps or 0
    if history is not None and outcome.steps.max() == len(history) < wanted:
        warnings.append(f"the noise history ends after {len(history)} of {wanted} steps")
    if request.actions and outcome.violations.any():
        warnings.append("an action outside its range or list is a violation too; bound it with clip(a, low, high)")
    inputs = inputs_of(run, problem, request.noise)
    return Simulation(
        model, rows, request.first_step, count, outcome, recorded, refined, warnings, inputs, run.constraint_lines
    )


def inputs_of(run: Run, plant: Problem, noise: str | Path | Mapping[str, Sequence[float]] | None) -> Inputs:
    history = [Path(noise)] if isinstance(noise, str | Path) else []
    return run.inputs([*plant.source.inputs, *history])


def plant_of(run: Run, overrides: Mapping[str, Any] | None) -> Problem:
    """The problem that is simulated."""
    if not overrides:
        return run.problem
    for key in overrides:
        if key.partition(".")[0] in ("grid", "solver"):
            raise BadInput(f"{shown(key)} is no part of the plant; solve again to change it")
    solved, plant = run.problem, reload(run.problem, overrides)
    if (plant.state_names, plant.action_names) != (solved.state_names, solved.action_names):
        raise BadInput("the simulated plant must have the states and actions that the policy was solved for")
    if [each.name for each in plant.disturbances] != [each.name for each in solved.disturbances]:
        raise BadInput("the simulated plant must have the disturbances that the policy was solved for")
    if solved.horizon is not None and (plant.horizon is None or plant.horizon > solved.horizon):
        raise BadInput(f"the policy covers {solved.horizon} steps, so the plant's horizon cannot be longer")
    if plant.period != solved.period:
        raise BadInput("the simulated plant must have the period that the policy was solved for")
    return plant


def _players(run: Run, plant: Model, request: Request) -> tuple[Controller, Players]:
    timeless = run.problem.horizon is None and run.problem.period is None

    def solved(states: Array, step: int) -> Array:
        step = 0 if timeless else step  # a plant may have a horizon that the policy has not
        actions = run.controller(request.policy)(states, step)
        if request.keep_going and (lost := run.has_no_way_on(states, step)).any():
            actions = actions.copy()
            actions[:, lost] = safe_actions(run.solution, states[:, lost], np.nan_to_num(actions[:, lost]), step)
        return actions

    if request.policy:
        run.controller(request.policy)
    formulas, opposed = dict(request.actions or {}), [each.name for each in run.problem.disturbances]
    replies = {name: formulas.pop(name) for name in (*vectors_among(opposed), *opposed) if name in formulas}
    players = players_of(run.solution) if run.problem.beyond_the_mean else Players()
    if replies and players.reply:
        players = replace(players, reply=written_opponent(plant, replies, players.reply))
    if not formulas:
        return solved, players
    return written_controller(run.model, formulas, solved), replace(players, choose=None)


def _episode_count(run: Run, model: Model, request: Request, starts: int, warnings: list[str]) -> int:
    if request.episodes is None:
        many = model.problem.is_random and request.noise is None and not request.record and starts <= FEW_STARTS
        return max(episode_count(run.solution, starts), FEWEST_EPISODES) if many else 1
    count = whole("episodes", request.episodes, 1, max(1, MOST_EPISODES // starts))
    given = model.problem.disturbances if request.noise is None else model.problem.noises
    drawn = len(model.noises) > len(given) or bool(run.problem.taste_shock)
    if count > 1 and not drawn:
        warnings.append("nothing here is random, so one episode from each start tells all")
    return count if drawn else 1
