"""Running a policy on the stated problem, in double precision, many episodes at once.

Arrays here hold one row a variable and one column an episode. Costs are minimised costs, as in the model.
"""

import math
from collections.abc import Callable

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.numpy_step import action_limits
from dpcli.model.sampling import random_draws
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.simulate.plant import (
    COST,
    ENDED,
    RUNNING,
    SETTLED,
    STEP_COST,
    STEPS,
    VIOLATIONS,
    WEIGHT,
    Plant,
)
from dpcli.spec.problem import Problem

Controller = Callable[[Array, int], Array]
"""States (one row a state variable) and the step to actions (one row an action). It may reuse the array it returns."""
Enough = Callable[[int, Array, Array, Array], bool]
"""The steps taken, the states, the costs so far and the discounts on what is left, to whether to cut all runs there."""
Visit = Callable[[int, int, Array, Array, Array], None]
"""Takes the steps so far, the clock, the states, the actions, and each run's discount or, once it has ended, 0."""

Opponent = Callable[[Array, Array, int], Array]
"""The states, the actions and the step to the value of each noise."""


@record
class Players:
    """Who acts beside a controller."""

    reply: Opponent | None = None
    """Gives the disturbances. Without it they are drawn, as noise is."""
    choose: Callable[[Array, int, "np.random.Generator"], tuple[Array, Array]] | None = None
    """Takes the controller's place under a taste shock: the actions drawn, and the mean cost of their shocks."""


ENDINGS = ("steps", "stop", "violation", "horizon", "settled")

MOST_STEPS = 20_000
AVERAGED_STEPS = 2_000
NEGLIGIBLE = 1e-5
"""A run with no end is cut where what is left is about this share of its cost."""


@record
class Paths:
    """Step by step, each with a last axis for the episode. Entries past an episode's own `steps` mean nothing."""

    states: Array
    """(steps + 1, states, episodes)"""
    actions: Array
    noises: Array
    """In the order of `Model.noises`: the problem's own, then the next value of each Markov chain."""
    costs: Array
    """(steps, episodes): undiscounted; a step that reaches a stop includes the stop's cost, discounted by one step."""


@record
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
    weight: Array
    """The discount that what comes after `final` would carry."""
    violations: Array
    """How many each episode had."""
    breaches: Array
    """Of each episode's first violation, as `violation_of` takes it."""


def expected_steps(model: Model) -> int:
    """About how long an episode under noise runs."""
    problem = model.problem
    if problem.horizon is None and model.discount.is_constant and model.discount.data < 1:
        return min(MOST_STEPS, 1 + int(math.log(NEGLIGIBLE) / math.log(max(model.discount.data, 1e-9))))
    return problem.horizon or AVERAGED_STEPS


def warm_up_steps(problem: Problem) -> int:
    """Left out of a long-run average: whole periods, and a fifth of the run."""
    return -(-AVERAGED_STEPS // (5 * (problem.period or 1))) * (problem.period or 1)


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
    enough: Enough | None = None,
    visit: Visit | None = None,
    opponent: Opponent | None = None,
    players: Players | None = None,
    keep_going: bool = False,
    explore: bool = False,
    shared_draws: bool = False,
) -> Episodes:
    """`episodes` runs from each column of `starts`, start by start. With `shared_draws` every start meets the same
    noise. `history` (one row a step) replays the problem's own noises, and an `opponent` picks them all. With `steps`
    a run takes that many unless it ends first; without, one that has no end is cut when it has settled, or when
    `enough` says so. `visit` sees every step before it is taken."""
    problem, average = model.problem, model.problem.criterion == "average"
    reply, choose = (players.reply, players.choose) if players else (None, None)
    opposed = len(problem.disturbances)
    replayed = len(model.noises) if opponent else opposed * bool(reply) if history is None else len(problem.noises)
    plant = Plant(
        model,
        np.repeat(np.asarray(starts, float), episodes, axis=1),
        replayed,
        threads,
        keeps_going=keep_going,
        explores=explore,
    )
    drawn = episodes if shared_draws else plant.count
    states, ledger = plant.states, plant.ledger
    generator = np.random.default_rng(seed) if model.noises or choose else None
    limits = [steps, None if history is None else len(history), problem.horizon and problem.horizon - first_step]
    stated = min((limit for limit in limits if limit is not None), default=None)
    cycles = warm_up_steps(problem)
    limit = stated if stated is not None else 5 * cycles if average else MOST_STEPS
    settling = _Settling(model, states, enough) if stated is None and not average else None
    log = _Log(plant) if record else None

    def clock(taken: int) -> int:
        return first_step + taken if problem.horizon else (first_step + taken) % (problem.period or 1)

    taken, running, warm_up = 0, plant.count, np.zeros((2, plant.count))
    midway: Array | None = None
    while running and taken < limit:
        step, live = clock(taken), ledger[ENDED] == RUNNING
        if choose and generator:
            plant.actions[:, live], shocks = choose(states.compress(live, axis=1), step, generator)
            ledger[COST, live] += ledger[WEIGHT, live] * shocks
        elif generator and running < plant.count:  # chance can leave a few episodes running long after the rest
            plant.actions[:, live] = controller(states.compress(live, axis=1), step)
        else:
            plant.actions[:] = controller(states, step)
        if visit:
            visit(taken, step, states, plant.actions, ledger[WEIGHT] * live)
        if opponent:
            plant.draws[:] = opponent(states, plant.actions, step)
        elif generator and model.noises:
            plant.draws.reshape(len(model.noises), -1, drawn)[:] = random_draws(model, generator, drawn)[:, None]
        if history is not None:
            plant.draws[opposed : len(problem.noises)] = history[taken][:, None]
        if reply:
            plant.draws[:opposed, live] = reply(states[:, live], plant.actions[:, live], step)[:opposed]
        if log:
            log.before_a_step()
        running, taken = plant.advance(step), taken + 1
        if choose:
            ledger[STEP_COST, live] += shocks
        if log:
            log.after_a_step()
        if settling and running and not settling.goes_on(taken, states, ledger):
            running = 0
        if average and stated is None and taken == cycles:
            warm_up = ledger[[COST, STEPS]] * (ledger[ENDED] == RUNNING)
        if average and stated is None and not generator and taken == 3 * cycles:
            midway = ledger[COST].copy()
        if midway is not None and taken == limit and 5 * limit <= MOST_STEPS:
            first, second = midway - warm_up[0], ledger[COST] - midway
            if (np.abs(first - second) > 0.1 * np.abs(second)).any():  # the way to the long run is longer than that
                cycles, limit, warm_up = limit, 5 * limit, ledger[[COST, STEPS]] * (ledger[ENDED] == RUNNING)
    if running:
        plant.advance(clock(taken), moving=False)
    cost = (ledger[COST] - warm_up[0]) / np.maximum(ledger[STEPS] - warm_up[1], 1) if average else ledger[COST]
    ranges = plant.least.min(axis=1, initial=np.inf), plant.greatest.max(axis=1, initial=-np.inf)
    paths = log.paths() if log else None
    lengths, ended, violations = ledger[[STEPS, ENDED, VIOLATIONS]].astype(int)
    return Episodes(cost, lengths, ended, states, *ranges, paths, ledger[WEIGHT], violations, plant.breaches)


class _Log:
    """The bytes of each step, which take less room and time than as many small arrays."""

    def __init__(self, plant: Plant) -> None:
        self._now = plant.states, plant.actions, plant.noises, plant.ledger[STEP_COST]
        self._past, self._steps = [bytearray() for _ in self._now], 0

    def before_a_step(self) -> None:
        self._past[0] += self._now[0].tobytes()

    def after_a_step(self) -> None:
        self._steps += 1
        for past, now in zip(self._past[1:], self._now[1:], strict=True):
            past += now.tobytes()

    def paths(self) -> Paths:
        self.before_a_step()
        parts = zip(self._past, self._now, (1, 0, 0, 0), strict=True)
        return Paths(*(np.frombuffer(past).reshape(self._steps + more, *now.shape) for past, now, more in parts))


class _Settling:
    """Ends the runs that have nothing more to tell, judging them over windows that grow with the run.

    Under a discount, a run ends when its weight is negligible. Without noise it also ends once it has stayed in one
    small place for a whole window, if that window cost next to nothing or, under a discount, the same as the last
    would have; the discounted cost of staying there for ever is then added. A policy that dithers about its goal at
    a small cost for ever is cut when it has dithered for three times as long as it took to get there.
    """

    def __init__(self, model: Model, states: Array, enough: Enough | None) -> None:
        self._enough = enough
        self._random = model.problem.is_random or model.problem.criterion == "worst-step"
        self._cycle = model.problem.period or 1
        self._spans = np.array([[max(state.high - state.low, 1e-300)] for state in model.problem.states])
        self._circles = np.array([[state.wraps] for state in model.problem.states])
        self._endless = not model.problem.stops or model.problem.criterion == "worst-step"
        self._still_since, self._still_at = np.zeros(states.shape[1]), states.copy()
        self._rate = np.full(states.shape[1], np.nan)
        self._open_window(0, states, np.array([[0.0], [1.0]]))

    def _open_window(self, taken: int, states: Array, ledger: Array) -> None:
        self._opened, self._closes = taken, taken + -(-max(24, taken // 96 * 12) // self._cycle) * self._cycle
        self._anchor, self._reach = states.copy(), np.zeros_like(states)
        self._cost, self._weight = ledger[COST].copy(), ledger[WEIGHT].copy()

    def _distances(self, states: Array, origin: Array) -> Array:
        away = np.abs(states - origin) / self._spans
        return np.where(self._circles, np.minimum(away, 1 - away), away)

    def goes_on(self, taken: int, states: Array, ledger: Array) -> bool:
        if not self._random and taken % 4 == 0:
            np.maximum(self._reach, self._distances(states, self._anchor), out=self._reach)
        if taken < self._closes:
            return True
        settled = ledger[WEIGHT] < NEGLIGIBLE
        if not self._random:
            settled |= self._at_rest(taken, states, ledger)
        elif self._endless and taken >= AVERAGED_STEPS:
            settled |= ledger[WEIGHT] >= 1
        ledger[ENDED, settled & (ledger[ENDED] == RUNNING)] = SETTLED
        self._open_window(taken, states, ledger)
        running = ledger[ENDED] == RUNNING
        if self._enough and self._enough(taken, states, ledger[COST], ledger[WEIGHT] * running):
            return False
        return bool(running.any())

    def _at_rest(self, taken: int, states: Array, ledger: Array) -> Array:
        reach, spent = self._reach.max(axis=0), ledger[COST] - self._cost
        wandered = self._distances(states, self._still_at).max(axis=0)  # a slow drift adds up over the windows
        still = np.maximum(reach, wandered) < 0.02
        self._still_since, self._still_at = (
            np.where(still, self._still_since, taken),
            np.where(still, self._still_at, states),
        )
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


def bounded(model: Model, controller: Controller) -> Controller:
    """`controller` with its actions clipped to their bounds."""
    if all(end.is_constant for ends in model.action_bounds for end in ends):
        low, high = action_limits(model, np.zeros((len(model.problem.states), 1)))
        return lambda states, step: np.minimum(np.maximum(controller(states, step), low), high)
    return lambda states, step: np.clip(controller(states, step), *action_limits(model, states, step))
