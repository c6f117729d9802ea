"""Running a policy on the stated problem, in double precision, many episodes at once.

Arrays here hold one row a variable and one column an episode. Costs are minimised costs, as in the model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, maximum, number, select
from dpcli.jit.memory import Block, buffer, scalar, total
from dpcli.jit.threads import run_shared
from dpcli.jit.trace import BOOL, I64
from dpcli.model.diagnosis import diagnose
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.sampling import random_draws, sampled
from dpcli.model.step import Model
from dpcli.model.transition import transition, with_slack

Controller = Callable[[Array, int], Array]
"""States (one row a state variable) and the step to actions (one row an action). It may reuse the array it returns."""

ENDINGS = ("steps", "stop", "violation", "horizon", "settled")
RUNNING, STOP, VIOLATION, HORIZON, SETTLED = range(5)
COST, WEIGHT, ENDED, STEPS, STEP_COST = range(5)

MOST_STEPS = 20_000
AVERAGED_STEPS = 2_000
NEGLIGIBLE = 1e-5
"""A run with no end is cut where what is left is about this share of its cost."""


@dataclass(frozen=True)
class Paths:
    """Step by step, each with a last axis for the episode. Entries past an episode's own `steps` mean nothing."""

    states: Array
    """(steps + 1, states, episodes)"""
    actions: Array
    noises: Array
    """In the order of `Model.noises`: the problem's own, then the next value of each Markov chain."""
    costs: Array
    """(steps, episodes): undiscounted; a step that reaches a stop includes the stop's cost, discounted by one step."""


@dataclass(frozen=True)
class Episodes:
    cost: Array
    """Discounted and summed, or the mean a step under `criterion: average`."""
    steps: Array
    ended: Array
    """Positions in ENDINGS."""
    final: Array
    least: Array
    greatest: Array
    """With `least`, the range that each state variable covered, over all episodes."""
    paths: Paths | None
    weight: Array | None = None
    """The discount that what comes after `final` would carry."""


def _advance(model: Model, block: Block) -> None:
    """Test the present state and then, if `moving`, take one step."""
    problem, count = model.problem, scalar("count", I64)

    def row(name: str, position: int) -> Lane:
        return buffer(name).shifted(count * position).load(block)

    def put(name: str, position: int, value: Lane) -> None:
        buffer(name).shifted(count * position).store(block, value)

    values = {name: row("states", i) for i, name in enumerate(problem.state_names)}
    values |= {name: row("actions", i) for i, name in enumerate(problem.action_names)} | {"step": scalar("step")}
    for i, noise in enumerate(model.noises):
        draw = row("draws", i)
        given = (scalar("replay", I64) > 0) & (i < len(problem.noises))
        values[noise.name] = select(given, draw, sampled(model, noise, draw, values))
        put("noises", i, values[noise.name])
    cost, weight, ended, steps = (row("ledger", i) for i in (COST, WEIGHT, ENDED, STEPS))
    moving, at_horizon = scalar("moving", I64) > 0, scalar("at horizon", I64) > 0

    tests = [model.stopped, model.stop_cost, model.state_margin, model.final_margin, model.terminal]
    stopped, stop_cost, margin, final_margin, terminal = on_lanes(tests, with_slack(values))
    stops = (ended == RUNNING) & stopped.to(BOOL)
    fails = (ended == RUNNING) & ~stops & (select(at_horizon, maximum(margin, final_margin), margin) > 2 * DOUBLE_SLACK)
    finishes = (ended == RUNNING) & ~stops & at_horizon
    cost = cost + select(stops, weight * stop_cost, select(finishes, weight * terminal, 0))
    ended = select(stops, STOP, select(fails, VIOLATION, select(finishes, HORIZON, ended)))

    live, taken = (ended == RUNNING) & moving, transition(model, model.motion, values)
    violates = taken.margin > 2 * DOUBLE_SLACK
    for name, ends in zip(problem.action_names, model.action_bounds, strict=True):
        low, high = on_lanes(ends, values)
        room = 1e-6 * (abs(low) + abs(high))
        violates = violates | ~((values[name] >= low - room) & (values[name] <= high + room))
        live = live & (values[name] == values[name])
    ended = select((ended == RUNNING) & moving & violates, VIOLATION, select(live & taken.ends, STOP, ended))
    moved, steps_on = on_lanes(model.motion.moved, with_slack(values)), live & ~taken.quits & ~taken.broken
    for i, name in enumerate(problem.state_names):
        put("states", i, select(steps_on, select(ended == RUNNING, taken.next[i], moved[i]), values[name]))
    put("ledger", COST, cost + select(live, weight * taken.cost, 0))
    put("ledger", WEIGHT, select(live, weight * taken.discount, weight))
    put("ledger", ENDED, ended)
    put("ledger", STEPS, steps + number(steps_on))
    put("ledger", STEP_COST, select(live, taken.cost, 0))
    total("running", "sum", number(block.active & (ended == RUNNING)))
    total("broken", "max", select(block.active & live & taken.broken, number(block.index), -1))


@lru_cache(maxsize=8)
def _plant(model: Model) -> Kernel:
    return Kernel(lambda block: _advance(model, block))


def expected_steps(model: Model) -> int:
    """About how long an episode under noise runs."""
    problem = model.problem
    if problem.horizon is None and model.discount.is_constant and model.discount.data < 1:
        return min(MOST_STEPS, 1 + int(math.log(NEGLIGIBLE) / math.log(max(model.discount.data, 1e-9))))
    return problem.horizon or AVERAGED_STEPS


def roll_out(
    model: Model,
    controller: Controller,
    starts: Array,
    *,
    episodes: int = 1,
    steps: int | None = None,
    first_step: int = 0,
    seed: int = 0,
    history: Array | None = None,
    record: bool = False,
    threads: int | None = None,
) -> Episodes:
    """`episodes` runs from each column of `starts`, start by start. Every start meets the same draws, which depend only
    on `seed` and `episodes`. `history` (one row a step) replays the problem's own noises. With `steps` a run takes
    that many unless it ends first; without, one that has no end is cut when it has settled."""
    problem, kernel = model.problem, _plant(model)
    states = np.repeat(np.asarray(starts, float), episodes, axis=1)
    count, average = states.shape[1], problem.criterion == "average"
    ledger, actions = np.zeros((5, count)), np.zeros((len(problem.actions), count))
    draws, noises = np.zeros((2, len(model.noises), count))
    ledger[WEIGHT] = 1
    kernel.bind({"states": states, "actions": actions, "draws": draws, "noises": noises, "ledger": ledger})
    kernel.bind({"count": count, "replay": history is not None})
    generator = np.random.default_rng(seed) if model.noises else None
    limits = [steps, None if history is None else len(history), problem.horizon and problem.horizon - first_step]
    stated = min((limit for limit in limits if limit is not None), default=None)
    cycles = -(-AVERAGED_STEPS // (5 * (problem.period or 1))) * (problem.period or 1)
    limit = stated if stated is not None else 5 * cycles if average else MOST_STEPS
    settling = _Settling(model, states) if stated is None and not average else None
    log: list[tuple[Array, ...]] = []
    least, greatest = states.copy(), states.copy()

    def advance(taken: int, moving: bool) -> bool:
        step = (first_step + taken) % problem.period if problem.period else first_step + taken
        step = step if problem.period or problem.horizon else 0
        if moving:
            actions[:] = controller(states, step)
            if generator:
                draws.reshape(len(draws), -1, episodes)[:] = random_draws(model, generator, episodes)[:, None]
            if history is not None:
                draws[: len(problem.noises)] = history[taken][:, None]
        before = states.copy() if record else states
        kernel.bind({"step": step, "moving": moving, "at horizon": step == problem.horizon})
        run_shared(kernel, count, threads)
        totals = kernel.take_totals()
        if totals["broken"] >= 0:
            names = (*problem.state_names, *problem.action_names, *model.noise_names)
            column = np.concatenate([states, actions, noises])[:, int(totals["broken"])]
            raise diagnose(model, {**dict(zip(names, column.tolist(), strict=True)), "step": step})
        if record and moving:
            log.append((before, actions.copy(), noises.copy(), ledger[STEP_COST].copy()))
        np.fmin(least, states, out=least)
        np.fmax(greatest, states, out=greatest)
        return totals["running"] > 0

    taken, running, warm_up = 0, count > 0, np.zeros((2, count))
    while running and taken < limit:
        running, taken = advance(taken, True), taken + 1
        if settling and running:
            running = settling.goes_on(taken, states, ledger)
        if average and stated is None and taken == cycles:
            warm_up = ledger[[COST, STEPS]] * (ledger[ENDED] == RUNNING)
    if running:
        advance(taken, False)
    cost = (ledger[COST] - warm_up[0]) / np.maximum(ledger[STEPS] - warm_up[1], 1) if average else ledger[COST]
    paths = None
    if record:
        blanks = (states, actions, noises, cost)
        past = [np.array([row[i] for row in log]).reshape(len(log), *blank.shape) for i, blank in enumerate(blanks)]
        paths = Paths(np.concatenate([past[0], states[None]]), *past[1:])
    ranges = least.min(axis=1, initial=np.inf), greatest.max(axis=1, initial=-np.inf)
    return Episodes(cost, ledger[STEPS].astype(int), ledger[ENDED].astype(int), states, *ranges, paths, ledger[WEIGHT])


class _Settling:
    """Ends the runs that have nothing more to tell, judging them over windows that grow with the run.

    Under a discount, a run ends when its weight is negligible. Without noise it also ends once it has stayed in one
    small place for a whole window, if that window cost next to nothing or, under a discount, the same as the last
    would have; the discounted cost of staying there for ever is then added. A policy that dithers about its goal at
    a small cost for ever is cut when it has dithered for three times as long as it took to get there.
    """

    def __init__(self, model: Model, states: Array) -> None:
        self._random = bool(model.noises)
        self._cycle = model.problem.period or 1
        self._spans = np.array([[max(state.high - state.low, 1e-300)] for state in model.problem.states])
        self._circles = np.array([[state.wraps] for state in model.problem.states])
        self._endless = not model.problem.stops
        self._still_since = np.zeros(states.shape[1])
        self._rate = np.full(states.shape[1], np.nan)
        self._open_window(0, states, np.array([[0.0], [1.0]]))

    def _open_window(self, taken: int, states: Array, ledger: Array) -> None:
        self._opened, self._closes = taken, taken + -(-max(24, taken // 96 * 12) // self._cycle) * self._cycle
        self._anchor, self._reach = states.copy(), np.zeros_like(states)
        self._cost, self._weight = ledger[COST].copy(), ledger[WEIGHT].copy()

    def goes_on(self, taken: int, states: Array, ledger: Array) -> bool:
        if not self._random and taken % 4 == 0:
            away = np.abs(states - self._anchor) / self._spans
            np.maximum(self._reach, np.where(self._circles, np.minimum(away, 1 - away), away), out=self._reach)
        if taken < self._closes:
            return True
        settled = ledger[WEIGHT] < NEGLIGIBLE
        if not self._random:
            settled |= self._at_rest(taken, ledger)
        elif self._endless and taken >= AVERAGED_STEPS:
            settled |= ledger[WEIGHT] == 1
        ledger[ENDED, settled & (ledger[ENDED] == RUNNING)] = SETTLED
        self._open_window(taken, states, ledger)
        return bool((ledger[ENDED] == RUNNING).any())

    def _at_rest(self, taken: int, ledger: Array) -> Array:
        reach, spent = self._reach.max(axis=0), ledger[COST] - self._cost
        self._still_since = np.where(reach < 0.02, self._still_since, taken)
        with np.errstate(all="ignore"):
            rate = spent / (self._weight - ledger[WEIGHT])
            tail = np.where(self._weight > ledger[WEIGHT], rate * ledger[WEIGHT], 0)
            doubt = np.where(self._weight > ledger[WEIGHT], (rate - self._rate) * ledger[WEIGHT], spent)
        self._rate, scale = rate, np.abs(ledger[COST] + tail)
        quiet = (reach < (1e-4 if self._endless else 1e-12)) & (np.abs(doubt) <= NEGLIGIBLE * scale)
        dithers = (taken >= 4 * self._still_since + 400) & (np.abs(doubt) <= 0.003 * scale) & (scale > 0)
        rests = (ledger[ENDED] == RUNNING) & (quiet | (dithers & self._endless))
        ledger[COST] += np.where(rests, tail, 0)
        return rests
