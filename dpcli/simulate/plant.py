"""The stated problem as a simulator: many episodes that take each step together, in double precision."""

from functools import lru_cache

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.arguments import Arguments, Flag, Long, Real, Reals
from dpcli.jit.flow import branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, clamp, maximum, number, select
from dpcli.jit.memory import Block, Buffer, total
from dpcli.jit.threads import available_threads, run_shared
from dpcli.jit.trace import BOOL
from dpcli.model.diagnosis import diagnose
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.sampling import sampled
from dpcli.model.step import Model
from dpcli.model.transition import transition, with_slack

RUNNING, STOP, VIOLATION, HORIZON, SETTLED = range(5)
COST, WEIGHT, ENDED, STEPS, STEP_COST, VIOLATIONS = range(6)
"""The rows of the ledger."""
FEW_EPISODES = 256
"""A step of this many is over before another thread would wake."""


class Running(Arguments):
    """Arrays with one row a variable and `count` columns. The first `replayed` draws are the noises themselves."""

    count: Long = Long()
    states: Reals = Reals()
    actions: Reals = Reals()
    draws: Reals = Reals()
    noises: Reals = Reals()
    ledger: Reals = Reals()
    breaches: Reals = Reals()
    """The states, actions, noises and step of each episode's first violation."""
    replayed: Long = Long()
    keeps_going: Flag = Flag()
    explores: Flag = Flag()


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
        values[noise.name] = select(Running.replayed > i, draw, sampled(model, noise, draw, values))
        put(Running.noises, i, values[noise.name])
    cost, weight, ended, steps = (row(Running.ledger, i) for i in (COST, WEIGHT, ENDED, STEPS))
    moving, at_horizon = Tick.moving, Tick.at_horizon

    tests = [model.stopped, model.stop_cost, model.state_margin, model.final_margin, model.terminal]
    stopped, stop_cost, margin, final_margin, terminal = on_lanes(tests, with_slack(values))
    stops = (ended == RUNNING) & stopped.to(BOOL)
    runs, strict = (ended == RUNNING) & ~stops, ~Running.keeps_going
    # A later state was tested when the step landed on it.
    margin = maximum(select(steps == 0, margin, -1), select(at_horizon, final_margin, -1))
    fails, finishes = runs & (margin > 2 * DOUBLE_SLACK), runs & at_horizon
    is_worst_step = problem.criterion == "worst-step"

    def charged(so_far: Lane, applies: Lane, amount: Lane) -> Lane:
        return select(applies, maximum(amount, so_far) if is_worst_step else so_far + weight * amount, so_far)

    cost = charged(cost, stops | finishes, select(stops, stop_cost, terminal))
    ended = select(stops, STOP, select(fails & strict, VIOLATION, select(finishes, HORIZON, ended)))
    tested = [values[name] for name in (*problem.state_names, *problem.action_names, *model.noise_names, "step")]

    acts, violates, acted = (ended == RUNNING) & moving, number(False, BOOL), number(True, BOOL)
    for i, (name, ends) in enumerate(zip(problem.action_names, model.action_bounds, strict=True)):
        (low, high), wanted = on_lanes(ends, values), values[name]
        room = 1e-6 * (abs(low) + abs(high))
        violates, acted = violates | ~((wanted >= low - room) & (wanted <= high + room)), acted & (wanted == wanted)
        values[name] = select(strict, wanted, clamp(wanted, low, high))
        put(Running.actions, i, values[name])
    live, taken = acts & acted, transition(model, model.backed_up if is_worst_step else model.motion, values)
    step_cost = taken.cost
    if is_worst_step:
        here = number(on_lanes([model.motion.cost], values)[0])
        step_cost = select(taken.ends, maximum(here, taken.cost), here)
        if not model.motion.cost.uses(problem.action_names):  # so a path that is cut counts its last state too
            cost = charged(cost, runs, here)
    violates, goes_on = (
        acts & (violates | (taken.margin > 2 * DOUBLE_SLACK) | (taken.broken & Running.explores)),
        acted & ~strict,
    )
    for x in taken.next:
        goes_on = goes_on & (x == x)
    ended = select(violates & ~goes_on, VIOLATION, select(live & taken.ends, STOP, ended))
    with branch(fails | violates):
        earlier = row(Running.ledger, VIOLATIONS)
        for i, lane in enumerate(tested):
            put(Running.breaches, i, select((fails | violates) & (earlier == 0), lane, row(Running.breaches, i)))
        put(Running.ledger, VIOLATIONS, earlier + number(fails) + number(violates))
    moved, steps_on = on_lanes(model.motion.moved, with_slack(values)), live & ~taken.quits & ~taken.broken
    for i, name in enumerate(problem.state_names):
        put(Running.states, i, select(steps_on, select(ended == RUNNING, taken.next[i], moved[i]), values[name]))
    put(Running.ledger, COST, charged(cost, live, step_cost))
    put(Running.ledger, WEIGHT, select(live, weight * taken.discount, weight))
    put(Running.ledger, ENDED, ended)
    put(Running.ledger, STEPS, steps + number(steps_on))
    put(Running.ledger, STEP_COST, select(live, step_cost, 0))
    total("running", "sum", number(block.active & (ended == RUNNING)))
    total("broken", "max", select(block.active & live & taken.broken & ~Running.explores, number(block.index), -1))


@lru_cache(maxsize=8)
def _kernel(model: Model) -> Kernel:
    return Kernel(lambda block: _advance(model, block), (Running, Tick))


class Plant:
    """Arrays hold one row a variable and one column an episode. The caller fills `actions` and `draws` before a step.
    The draws of the first `replayed` noises are their values. With `keeps_going` a violation ends no episode: an action
    is held to its bounds, and a state is put back on a forbidding edge. With `explores` a step that is not a number
    is a violation, and no error."""

    def __init__(
        self, model: Model, states: Array, replayed: int, threads: int | None, *, keeps_going: bool, explores: bool
    ) -> None:
        self.model, self.states, self.count = model, states, states.shape[1]
        self.ledger, self.actions = np.zeros((6, self.count)), np.zeros((len(model.problem.actions), self.count))
        self.draws, self.noises = np.zeros((2, len(model.noises), self.count))
        self.ledger[WEIGHT] = 1
        self.ledger[COST] = -np.inf if model.problem.criterion == "worst-step" else 0
        self.breaches = np.zeros((len(states) + len(self.actions) + len(self.noises) + 1, self.count))
        self.least, self.greatest = states.copy(), states.copy()
        self._kernel, self._threads = _kernel(model).copy(), threads or available_threads()
        arrays = {name: getattr(self, name) for name in ("states", "actions", "draws", "noises", "ledger", "breaches")}
        self._kernel.bind(
            Running(count=self.count, replayed=replayed, keeps_going=keeps_going, explores=explores, **arrays)
        )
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
