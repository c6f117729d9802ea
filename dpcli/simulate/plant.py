"""The stated problem as a simulator: many episodes that take each step together, in double precision."""

from functools import lru_cache

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.arguments import Arguments, Flag, Long, Real, Reals
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, maximum, number, select
from dpcli.jit.memory import Block, Buffer, total
from dpcli.jit.threads import available_threads, run_shared
from dpcli.jit.trace import BOOL
from dpcli.model.diagnosis import diagnose
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.sampling import sampled
from dpcli.model.step import Model
from dpcli.model.transition import transition, with_slack

RUNNING, STOP, VIOLATION, HORIZON, SETTLED = range(5)
COST, WEIGHT, ENDED, STEPS, STEP_COST = range(5)
"""The rows of the ledger."""
FEW_EPISODES = 256
"""A step of this many is over before another thread would wake."""


class Running(Arguments):
    """Arrays with one row a variable and `count` columns. With `replay`, the problem's own draws are its noises."""

    count: Long = Long()
    states: Reals = Reals()
    actions: Reals = Reals()
    draws: Reals = Reals()
    noises: Reals = Reals()
    ledger: Reals = Reals()
    replay: Flag = Flag()


class Tick(Arguments):
    step: Real = Real()
    moving: Flag = Flag()
    at_horizon: Flag = Flag()


def _advance(model: Model, block: Block) -> None:
    """Test the present state and then, if `moving`, take one step."""
    problem, count = model.problem, Running.count

    def row(array: Buffer, position: int) -> Lane:
        return array.shifted(count * position).load(block)

    def put(array: Buffer, position: int, value: Lane) -> None:
        array.shifted(count * position).store(block, value)

    values = {name: row(Running.states, i) for i, name in enumerate(problem.state_names)}
    values |= {name: row(Running.actions, i) for i, name in enumerate(problem.action_names)} | {"step": Tick.step}
    for i, noise in enumerate(model.noises):
        draw = row(Running.draws, i)
        given = Running.replay & (i < len(problem.noises))
        values[noise.name] = select(given, draw, sampled(model, noise, draw, values))
        put(Running.noises, i, values[noise.name])
    cost, weight, ended, steps = (row(Running.ledger, i) for i in (COST, WEIGHT, ENDED, STEPS))
    moving, at_horizon = Tick.moving, Tick.at_horizon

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
        put(Running.states, i, select(steps_on, select(ended == RUNNING, taken.next[i], moved[i]), values[name]))
    put(Running.ledger, COST, cost + select(live, weight * taken.cost, 0))
    put(Running.ledger, WEIGHT, select(live, weight * taken.discount, weight))
    put(Running.ledger, ENDED, ended)
    put(Running.ledger, STEPS, steps + number(steps_on))
    put(Running.ledger, STEP_COST, select(live, taken.cost, 0))
    total("running", "sum", number(block.active & (ended == RUNNING)))
    total("broken", "max", select(block.active & live & taken.broken, number(block.index), -1))


@lru_cache(maxsize=8)
def _kernel(model: Model) -> Kernel:
    return Kernel(lambda block: _advance(model, block), (Running, Tick))


class Plant:
    """Arrays hold one row a variable and one column an episode. The caller fills `actions` and `draws` before a step.
    With `replay`, the draws of the problem's own noises are their values."""

    def __init__(self, model: Model, states: Array, replay: bool, threads: int | None) -> None:
        self.model, self.states, self.count = model, states, states.shape[1]
        self.ledger, self.actions = np.zeros((5, self.count)), np.zeros((len(model.problem.actions), self.count))
        self.draws, self.noises = np.zeros((2, len(model.noises), self.count))
        self.ledger[WEIGHT] = 1
        self.least, self.greatest = states.copy(), states.copy()
        self._kernel, self._threads = _kernel(model).copy(), threads or available_threads()
        arrays = {name: getattr(self, name) for name in ("states", "actions", "draws", "noises", "ledger")}
        self._kernel.bind(Running(count=self.count, replay=replay, **arrays))
        self._bound: tuple[int, bool] | None = None

    def advance(self, step: int, moving: bool = True) -> int:
        """Test the present states and, if `moving`, take a step. Returns how many episodes still run."""
        kernel, problem = self._kernel, self.model.problem
        if self._bound != (step, moving):
            self._bound = step, moving
            kernel.bind(Tick(step=step, moving=moving, at_horizon=step == problem.horizon))
        if self.count <= FEW_EPISODES:
            kernel.run(0, self.count)
        else:
            run_shared(kernel, self.count, self._threads)
        totals = kernel.take_totals()
        if totals["broken"] >= 0:
            names = (*problem.state_names, *problem.action_names, *self.model.noise_names)
            column = np.concatenate([self.states, self.actions, self.noises])[:, int(totals["broken"])]
            raise diagnose(self.model, {**dict(zip(names, column.tolist(), strict=True)), "step": step})
        np.fmin(self.least, self.states, out=self.least)
        np.fmax(self.greatest, self.states, out=self.greatest)
        return int(totals["running"])
