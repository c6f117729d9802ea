"""The two kernels of differential dynamic programming, one path a lane.

Every array is (blocks, rows, lanes). `path` and `trial` have, for each step, rows for the state and the action;
`policy` for the change of action and then the gain, state by state; `models` for the value, gradient and Hessian.
`ends` holds the start, then the centre, value, gradient and Hessian of the tail. Matrices are looped over, not
unrolled, and so are the directions of the derivatives, which keeps the code small in any dimension.
"""

from __future__ import annotations

from collections.abc import Iterable

from dpcli.expr.graph import ZERO
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Each, Flag, Long, Real, Reals
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.graph import on_lanes
from dpcli.jit.lanes import Lane, Value, across, clamp, maximum, number, select
from dpcli.jit.memory import Block, Buffer, parameter
from dpcli.jit.trace import ACTIVE, BOOL, I32, I64
from dpcli.model.transition import with_slack
from dpcli.records import record
from dpcli.trajectory.box_qp import Vector, dot, solve_box
from dpcli.trajectory.objective import ENDING, FLOOR, LATER, SOFTNESS, WEIGHT, Objective

UNROLLED = 8


class PathArrays(Arguments):
    """`rows` holds each array's number of rows, in the order of these fields."""

    path: Reals = Reals()
    trial: Reals = Reals()
    policy: Reals = Reals()
    models: Reals = Reals()
    ends: Reals = Reals()
    scratch: Reals = Reals()
    rows: Each[int, Lane] = Each(Long())


class PathNumbers(Arguments):
    """One number a path: first what a pass is told, then what it finds. `exact` is 0 to leave out the curvature of the
    dynamics."""

    length: Reals = Reals()
    ending: Reals = Reals()
    weight: Reals = Reals()
    floor: Reals = Reals()
    softness: Reals = Reals()
    damping: Reals = Reals()
    exact: Reals = Reals()
    size: Reals = Reals()
    needed: Reals = Reals()
    active: Reals = Reals()
    cost: Reals = Reals()
    barrier: Reals = Reals()
    margin: Reals = Reals()
    slope: Reals = Reals()
    bend: Reals = Reals()
    succeeded: Reals = Reals()


class PassOptions(Arguments):
    first_step: Real = Real()
    record: Flag = Flag()
    stiffness: Reals = Reals()


PASS_ARGUMENTS = PathArrays, PathNumbers, PassOptions


def scratch_rows(n: int, m: int) -> int:
    return 2 * n + n * n + (n + m) * (n + 2 * m + 1 + n + m)


@record
class Rows:
    memory: Buffer

    @staticmethod
    def of(name: str, block: Block) -> Rows:
        return Rows(
            getattr(PathArrays, name).shifted(block.start * PathArrays.rows(list(PathArrays.defaults).index(name)))
        )

    def __add__(self, rows: Lane | int) -> Rows:
        return Rows(self.memory.shifted(number(rows, I64) * ACTIVE.get().target.width))

    def __getitem__(self, row: Lane | int) -> Lane:
        return (self + row).memory.load(_whole())

    def __setitem__(self, row: Lane | int, value: Value) -> None:
        (self + row).memory.store(_whole(), value)

    def read(self, count: int) -> list[Lane]:
        return [self[row] for row in range(count)]

    def write(self, values: Iterable[Value]) -> None:
        for row, value in enumerate(values):
            self[row] = value


def _whole() -> Block:
    return Block(number(0, I64), number(ACTIVE.get().target.width, I64))


class _Pass:
    def __init__(self, objective: Objective, block: Block) -> None:
        self.objective, self.block, self.n, self.m = objective, block, objective.n, objective.m
        self.path, self.trial, self.policy, self.ends = (Rows.of(x, block) for x in ("path", "trial", "policy", "ends"))
        self.spare = Rows.of("scratch", block)
        self.active, self.length = self.told("active") > 0, self.told("length")
        self.longest = across("smax", select(self.active, self.length, 0).to(I32))

    def told(self, name: str) -> Lane:
        return getattr(PathNumbers, name).load(self.block)

    def tell(self, **found: Value) -> None:
        for name, value in found.items():
            getattr(PathNumbers, name).store(self.block, select(self.active, number(value), self.told(name)))

    def values(self, point: Vector, taken: Lane) -> dict[str, Value]:
        period, step = self.objective.model.problem.period, PassOptions.first_step + taken
        settings = {WEIGHT.data: self.told("weight"), FLOOR.data: self.told("floor"), ENDING.data: self.told("ending")}
        settings[SOFTNESS.data] = self.told("softness")
        clock = {"step": maths.modulo(step, parameter(period)) if period else step, LATER.data: number(taken > 0)}
        return with_slack(dict(zip(self.objective.names, point, strict=True)) | settings | clock)

    def offsets(self, state: Vector, reference: Vector) -> list[Lane]:
        offsets = [x - y for x, y in zip(state, reference, strict=True)]
        for i, variable in enumerate(self.objective.model.problem.states):
            if variable.wraps:
                circle = parameter(variable.high - variable.low)
                offsets[i] = offsets[i] - circle * maths.rint(offsets[i] * (1 / circle))
        return offsets

    def times(self, matrix: Rows, vector: Vector) -> list[Lane]:
        if self.n <= UNROLLED:
            return [dot((matrix + i * self.n).read(self.n), vector) for i in range(self.n)]
        with loop(self.n) as i:
            self.spare[i] = dot((matrix + i * self.n).read(self.n), vector)
        return self.spare.read(self.n)

    def tail(self, state: Vector) -> tuple[Lane, list[Lane]]:
        n = self.n
        away, gradient = self.offsets(state, (self.ends + n).read(n)), (self.ends + (2 * n + 1)).read(n)
        bent = self.times(self.ends + (3 * n + 1), away)
        value = dot(gradient, away, self.ends[2 * n]) + 0.5 * dot(bent, away)
        return value, [a + b for a, b in zip(gradient, bent, strict=True)]

    def limits(self, values: dict[str, Value], action: Vector) -> tuple[list[Lane], list[Lane]]:
        ends, free = on_lanes(self.objective.bounds, values), self.objective.adjustable
        low, high = ([ends[2 * i + side] if free[i] else action[i] for i in range(self.m)] for side in (0, 1))
        return low, high


def forward(objective: Objective, block: Block) -> None:
    """Follow the policy from the start with its change scaled by `size`; keep a merit below `needed`."""
    it = _Pass(objective, block)
    n, m, step, end = it.n, it.m, objective.step, objective.end
    with branch(it.active):
        state, size = [Variable(x) for x in it.ends.read(n)], it.told("size")
        cost, barrier, margin, weight = Variable(0), Variable(0), Variable(-1), Variable(1)
        with loop(it.longest) as t:
            live, x = number(t) < it.length, [entry.get() for entry in state]
            old, policy = (it.path + t * (n + m)).read(n + m), it.policy + t * (m + m * n)
            away, (low, high) = it.offsets(x, old[:n]), it.limits(it.values(x + old[n:], number(t)), old[n:])
            action = []
            for a in range(m):
                wanted = dot([policy[m + i * m + a] for i in range(n)], away, old[n + a] + size * policy[a])
                action.append(select(live, clamp(wanted, low[a], high[a]), old[n + a]))
                margin.set(1, where=live & (low[a] > high[a]))
            (it.trial + t * (n + m)).write(x + action)
            roots = [step.cost, step.barrier, step.margin, objective.model.discount, *objective.next]
            paid, pressed, worst, discount, *following = on_lanes(roots, it.values(x + action, number(t)))
            cost.set(cost.get() + weight.get() * paid, where=live)
            barrier.set(barrier.get() + weight.get() * pressed, where=live)
            margin.set(maximum(worst, margin.get()), where=live)
            weight.set(weight.get() * discount, where=live)
            for entry, value in zip(state, following, strict=True):
                entry.set(value, where=live)
        last = [entry.get() for entry in state] + (it.path + (it.longest * (n + m) + n)).read(m)
        (it.trial + it.longest * (n + m)).write(last)
        paid, pressed, worst = on_lanes([end.cost, end.barrier, end.margin], it.values(last, it.length))
        cost.add(weight.get() * (paid + it.tail(last[:n])[0]))
        barrier.add(weight.get() * pressed)
        merit = cost.get() + barrier.get()
        better = it.active & (merit < it.told("needed")) & (merit > -float("inf"))
        it.tell(succeeded=number(better), margin=select(better, maximum(worst, margin.get()), it.told("margin")))
        it.tell(cost=select(better, cost.get(), it.told("cost")))
        it.tell(barrier=select(better, barrier.get(), it.told("barrier")))
        # Past its own length a path repeats its last row, up to the block's longest.
        with branch(better), loop((across("smax", it.length.to(I32)) + 1) * (n + m)) as row:
            source = select(row < it.longest * (n + m), row, it.longest * (n + m) + row - row / (n + m) * (n + m))
            it.path[row] = select(better, it.trial[source], it.path[row])


class _Backward(_Pass):
    """Scratch holds the value's gradient and Hessian, the rates along each direction, and Q's derivatives."""

    def __init__(self, objective: Objective, block: Block) -> None:
        super().__init__(objective, block)
        n, m = self.n, self.m
        self.gradient = self.spare + n
        self.hessian = self.gradient + n
        self.rates = self.hessian + n * n
        self.q_slope = self.rates + (n + m) * (n + 2 * m)
        self.q = self.q_slope + (n + m)

    def begin(self) -> tuple[Lane, Lane]:
        n, end = self.n, self.objective.end
        last = (self.path + self.longest * (n + self.m)).read(n + self.m)
        values, (value, gradient) = self.values(last, self.length), self.tail(last[:n])
        self.gradient.write(a + b for a, b in zip(gradient, on_lanes(self.objective.end_gradient, values), strict=True))
        with loop(n * n) as row:
            self.hessian[row] = self.ends[3 * n + 1 + row]
        for (i, j), entry in zip(end.curvature, on_lanes(list(end.curvature.values()), values), strict=True):
            self.hessian[i * n + j] = self.hessian[j * n + i] = self.hessian[i * n + j] + entry
        cost, barrier = on_lanes([end.cost, end.barrier], values)
        return cost + value, barrier

    def expand(self, values: dict[str, Value], discount: Lane, following: Lane) -> None:
        """Q around this step, given the merit of what follows it."""
        objective, n, size = self.objective, self.n, self.n + self.m
        curvature, stride = objective.step.curvature, n + 2 * self.m
        with loop(size * size) as row:
            self.q[row] = 0
        for (down, right), entry in zip(curvature, on_lanes(list(curvature.values()), values), strict=True):
            self.q[down * size + right] = entry
        prices = [entry * (discount * self.told("exact")) for entry in self.gradient.read(n)]
        values = values | dict(zip(objective.prices, prices, strict=True))
        on_lanes(objective.shared, values)
        with loop(size) as j:
            direction = {name: number(j == i) for i, name in enumerate(objective.direction)}
            rates = on_lanes(objective.rates, values | direction)
            moves = rates[:n]
            curve = self.q + j * size
            curve.write([a + b for a, b in zip(curve.read(size), rates[-size:], strict=True)])
            (self.rates + j * stride).write(moves + rates[n + 2 : -size] * self.bounds_move)
            slope = rates[n] + discount * dot(self.gradient.read(n), moves)
            self.q_slope[j] = slope if objective.rates[n + 1] is ZERO else slope + rates[n + 1] * following
            self.q[j * (size + 1)] += self.told("damping") * PassOptions.stiffness[j]
            bent = [discount * entry for entry in self.times(self.hessian, moves)]
            with loop(j + 1) as i:
                entry = dot((self.rates + i * stride).read(n), bent, self.q[j * size + i])
                self.q[j * size + i] = self.q[i * size + j] = entry

    @property
    def bounds_move(self) -> bool:
        return any(rate is not ZERO for rate in self.objective.rates[self.n + 2 : -self.n - self.m])

    def minimise(self, policy: Rows, low: Vector, high: Vector, live: Lane) -> tuple[Lane, Lane, Lane]:
        """Write the policy and the new model. Returns Q's slope and bend along the change, and its convexity."""
        n, m, size = self.n, self.m, self.n + self.m
        curvature, slope = [(self.q + ((n + a) * size + n)).read(m) for a in range(m)], (self.q_slope + n).read(m)
        change, face = solve_box(curvature, slope, low, high)
        policy.write(change)
        bent = [dot(row, change) for row in curvature]
        with loop(n) as i:
            coupling, limits = (self.q + (i * size + n)).read(m), [number(0)] * (2 * m)
            if self.bounds_move:
                limits = (self.rates + (i * (n + 2 * m) + n)).read(2 * m)
            gain = face.minimum(coupling, *self.held(limits))
            (policy + (m + i * m)).write(gain)
            gradient = dot(coupling, change, dot(gain, slope, dot(gain, bent, self.q_slope[i])))
            self.gradient[i] = select(live, gradient, self.gradient[i])
            left = [dot(row, gain, entry) for row, entry in zip(curvature, coupling, strict=True)]
            with loop(i + 1) as j:
                entry = dot((policy + (m + j * m)).read(m), left, self.q[i * size + j])
                entry = select(live, dot((self.q + (j * size + n)).read(m), gain, entry), self.hessian[i * n + j])
                self.hessian[i * n + j] = self.hessian[j * n + i] = entry
        return dot(slope, change), dot(bent, change), face.convex

    def held(self, limits: Vector) -> tuple[list[Lane], list[Lane]]:
        free = self.objective.adjustable
        low, high = ([limits[2 * a + side] if free[a] else number(0) for a in range(self.m)] for side in (0, 1))
        return low, high


def backward(objective: Objective, block: Block) -> None:
    """Carry a quadratic model of the value back along the path. A change of `size` is then expected to add
    size * slope + size^2 * bend / 2 to the merit."""
    it = _Backward(objective, block)
    n, m = it.n, it.m
    with branch(it.active):
        cost, barrier = (Variable(part) for part in it.begin())
        slope, bend, convex = Variable(0), Variable(0), Variable(True, BOOL)
        with loop(it.longest) as back:
            t = it.longest - 1 - back
            live, point = number(t) < it.length, (it.path + t * (n + m)).read(n + m)
            values = it.values(point, number(t))
            roots = [objective.step.cost, objective.step.barrier, objective.model.discount]
            paid, pressed, discount = on_lanes(roots, values)
            it.expand(values, discount, cost.get() + barrier.get())
            low, high = ([a - b for a, b in zip(ends, point[n:], strict=True)] for ends in it.limits(values, point[n:]))
            sloped, bent, is_convex = it.minimise(it.policy + t * (m + m * n), low, high, live)
            for total, part in ((cost, paid), (barrier, pressed), (slope, sloped), (bend, bent)):
                total.set(part + discount * total.get(), where=live)
            convex.set(convex.get() & is_convex, where=live)
            with branch(PassOptions.record):
                model = Rows.of("models", block) + t * (1 + n + n * n)
                model[0] = cost.get()
                with loop(n + n * n) as row:
                    model[row + 1] = it.gradient[row]
        it.tell(cost=cost.get(), barrier=barrier.get(), slope=slope.get(), bend=bend.get())
        it.tell(succeeded=number(convex.get() & (abs(slope.get() + bend.get()) < float("inf"))))
