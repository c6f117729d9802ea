"""What the trajectory optimizer minimises, and its derivatives, as graphs.

The merit of a path is its cost plus a barrier on each constraint's slack s: WEIGHT * (-log r + (r - 1) - (r - 1)^2 / 2)
for r = s / REACH below 1, and 0 beyond. Below a slack of FLOOR it goes on as a parabola, so that a path which breaks a
constraint has a merit too. The merit also rounds off each `min`, `max` and `abs` in the cost, over SOFTNESS times the
spread of what it compares, since Newton's method stalls at a kink. All three settings fall together.

Derivatives are exact, but that the curvature of a constraint's own surface is left out.
"""

from collections.abc import Iterable, Sequence

from dpcli.expr.derive import along, derivatives, gradient
from dpcli.expr.graph import ZERO, Node, apply, combine, evaluate, fold, ordered, variable, where
from dpcli.model.margins import margin_of, spread_between, worst_of
from dpcli.model.numpy_step import FIXED
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.ranges import HUGE
from dpcli.trajectory.limits import conjuncts, edge_conditions

WEIGHT, FLOOR, SOFTNESS = (variable(f"#{name}") for name in ("barrier weight", "floor", "softness"))
LATER, ENDING = variable("#later"), variable("#ending")
REACH = 0.1

AT_HORIZON, IN_TAIL, FIRST_STOP = range(3)
"""How a path ends: with the terminal cost, in a quadratic model of what follows, or in stop `ending - FIRST_STOP`."""


@record
class Terms:
    cost: Node
    barrier: Node
    margin: Node
    curvature: dict[tuple[int, int], Node]
    """Entries (i, j) with j <= i, less the zeros. A step's holds only the barrier's share."""


class Objective:
    def __init__(self, model: Model) -> None:
        problem = model.problem
        self.model, self.n, self.m = model, len(problem.states), len(problem.actions)
        self.names = (*problem.state_names, *problem.action_names)
        self.adjustable = [a.kind == "continuous" and a.name not in problem.grid for a in problem.actions]
        self._smooth = [state.name for state in problem.states if state.kind == "continuous"]
        self._smooth += [action.name for action in problem.actions if action.kind == "continuous"]
        self.next = list(model.motion.moved)
        for i, state in enumerate(problem.states):
            for op, edge, end in zip(("max", "min"), state.edges, (state.low, state.high), strict=True):
                self.next[i] = apply(op, self.next[i], end) if edge == "clip" else self.next[i]

        always = [*problem.constraints, *edge_conditions(model, ("forbid",))]
        going = self._margins([*always, *(apply("not", stop.when) for stop in problem.stops)])
        # Nothing can be done about the first state.
        going = [margin if margin.uses(problem.action_names) else where(LATER, margin, -1) for margin in going]
        rounded = self._rounded(model.motion.cost)
        self.step = _terms(model.motion.cost, rounded, ZERO, going, self.names)

        held = [condition for condition in always if not condition.uses(problem.action_names)]
        endings = [(model.terminal, [*held, *problem.final]), (ZERO, held)]
        endings += [(model.timed(stop.value * problem.sign), [stop.when]) for stop in problem.stops]
        cost = combine("add", [where(apply("eq", ENDING, i), value, 0) for i, (value, _) in enumerate(endings)], 0)
        margins = [
            where(apply("eq", ENDING, i), margin, -1)
            for i, (_, conditions) in enumerate(endings)
            for margin in self._margins(conditions)
        ]
        self.end = _terms(cost, self._rounded(cost), self._rounded(cost), margins, problem.state_names)
        self.end_gradient = derivatives([self.end.cost + self.end.barrier], problem.state_names)[0]

        self.direction = [f"#along {name}" for name in self.names]
        self.bounds = [end for ends in model.action_bounds for end in ends]
        roots = [*self.next, self.step.cost + self.step.barrier, model.discount, *self.bounds]
        self.prices = [f"#price {name}" for name in problem.state_names]
        priced = [variable(price) * x for price, x in zip(self.prices, self.next, strict=True)]
        roots += gradient(combine("add", [rounded, *priced], 0), self.names)
        self.rates = along(roots, dict(zip(self.names, map(variable, self.direction), strict=True)))
        """Along `direction`: of the next state, the step's merit, the discount, the action bounds, and the gradient
        of the cost plus `prices` times the next state."""
        nodes = ordered(self.rates)
        self.size = len(nodes)
        self.seconds_a_step = 6e-11 * (self.size + 12 * self.n**2) * len(self.names)
        """Of one core, for one path in an iteration."""
        self.shared = [arg for n in nodes if n.uses(self.direction) for arg in n.args if not arg.uses(self.direction)]
        """What every direction has in common."""

    def _rounded(self, cost: Node) -> Node:
        """By |x| = sqrt(x^2 + e^2), which is never below it."""

        def visit(node: Node, args: list[Node]) -> Node:
            if node.op not in ("min", "max", "abs") or not node.uses(self._smooth):
                return apply(node.op, *args, data=node.data) if args else node
            sides = evaluate([*node.args, ZERO][:2], self.model.samples | FIXED)
            gap = args[0] if node.op == "abs" else args[0] - args[1]
            size = apply("hypot", gap, SOFTNESS * spread_between(*sides))
            if node.op == "abs":
                return size
            smooth = (args[0] + args[1] + (size if node.op == "max" else -size)) * 0.5
            return where(apply("lt", size, HUGE), smooth, apply(node.op, *args))

        return fold([cost], visit)[0]

    def _margins(self, conditions: Iterable[Node]) -> list[Node]:
        model = self.model
        return [model.timed(margin_of([part], self._smooth, model.samples, HUGE)) for part in conjuncts(conditions)]


def _terms(cost: Node, rounded: Node, curved: Node, margins: Sequence[Node], names: Sequence[str]) -> Terms:
    hessian = derivatives(derivatives([curved], names)[0], names)
    curvature = {(i, j): row[j] for i, row in enumerate(hessian) for j in range(i + 1) if row[j] is not ZERO}
    barrier = ZERO if rounded is cost else rounded - cost
    for margin, row in zip(margins, derivatives(margins, names), strict=True):
        slopes = [(i, slope) for i, slope in enumerate(row) if slope is not ZERO]
        height, bend = _barrier(-margin)
        barrier = barrier + height if slopes else barrier
        for place, (i, slope) in enumerate(slopes):
            for j, other in slopes[: place + 1]:
                curvature[i, j] = curvature.get((i, j), ZERO) + bend * slope * other
    return Terms(cost, barrier, worst_of(margins), curvature)


def _barrier(slack: Node) -> tuple[Node, Node]:
    """With its second derivative."""
    held = apply("min", apply("max", slack, FLOOR), REACH)
    r, below = held * (1 / REACH), apply("min", slack - FLOOR, 0) * (1 / REACH)
    inverse = 1 / r
    bend = inverse * inverse - 1
    height = (r - 1) - apply("log", r) - (r - 1) * (r - 1) * 0.5
    parabola = below * (bend * below * 0.5 - (1 - r) * (1 - r) * inverse)
    return WEIGHT * (height + parabola), WEIGHT * bend * (1 / REACH**2)
