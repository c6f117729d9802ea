"""Recognising a convex problem, and stating its steps as forms.

The value is convex in the continuous states if the cost and the constraints are convex and the dynamics affine. A next
state may also be concave, as under an edge that clips from above, where the value provably falls as that state grows;
and convex where it rises. The last step of a horizon takes in the terminal cost and the final constraints.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np

from dpcli.cuts.forms import Columns, Form, NotConvex, column, known
from dpcli.cuts.outcomes import Outcomes, drawn_noises, outcomes, value_of
from dpcli.cuts.reading import Reader
from dpcli.expr.graph import Node, ordered
from dpcli.expr.operations import Array
from dpcli.expr.parse import shown
from dpcli.model.properties import discount_bound
from dpcli.model.sampling import as_listed, is_discrete
from dpcli.model.step import Model
from dpcli.spec.errors import BadInput
from dpcli.spec.problem import Problem, State

MOST_STAGES = 20_000
"""Steps times combinations of the chains' values: each has a linear program."""
MOST_OUTCOMES = 20_000_000
"""Of all stages together."""
NEEDS = "sddp needs affine dynamics and constraints and a convex piecewise-linear or quadratic cost"


def chains(problem: Problem) -> list[State]:
    return [state for state in problem.states if state.transition is not None]


def mode_values(problem: Problem) -> Array:
    """One row a mode, which is a combination of the chains' values, and one column a chain."""
    return np.array(list(product(*(np.asarray(state.values) for state in chains(problem)))))


def require_plain(model: Model, samples: int) -> None:
    """Refuse what cuts cannot hold, whatever the expressions."""
    problem, risk = model.problem, model.problem.risk
    decisions = problem.names_of("continuous")
    steps, drawn = problem.horizon or problem.period or 1, drawn_noises(model)
    stages = steps * math.prod(len(np.asarray(state.values)) for state in chains(problem))
    count = math.prod(as_listed(model, n).count for n in model.noises if n not in drawn) * (samples if drawn else 1)
    faults = {
        f"system.states.{s.name}": f"states that are continuous and do not wrap, or Markov chains, unlike {s.name}"
        for s in problem.states
        if s.wraps or (s.kind != "continuous" and s.transition is None)
    }
    faults |= {
        f"system.actions.{a.name}": f"continuous actions with no grid, unlike {a.name}"
        for a in problem.actions
        if a.kind != "continuous" or a.name in problem.grid
    }
    faults |= {
        f"system.noise.{n.name.lstrip('#')}": f"chances that no state or action changes, but those of {n.name} change"
        for n in model.noises
        if is_discrete(n) and as_listed(model, n).parameters["probability"].uses(decisions)
    }
    rules = [
        (not problem.dimensions, "system.states", "a continuous state"),
        (problem.events, "system.events", "a problem with no events"),
        (problem.stops, f"{problem.objective}.stop", "a problem with no stop"),
        (problem.disturbances, "system.disturbances", "a problem with no disturbances"),
        (problem.taste_shock, "taste_shock", "a problem with no taste_shock"),
        (problem.criterion != "total", "criterion", "criterion: total"),
        (risk and risk.measure not in ("cvar", "worst"), "risk", "the mean, cvar or worst as its measure"),
        (risk and risk.measure == "worst" and drawn, "risk", "listed noise to take the worst of"),
        (model.discount.uses(decisions), "discount", "a discount that no continuous state or action changes"),
        (not problem.horizon and discount_bound(model) >= 1, "discount", "a horizon, or a discount below 1"),
        (stages > MOST_STAGES, "horizon", f"at most {MOST_STAGES:,} steps times chain values, not {stages:,}"),
        (stages * count > MOST_OUTCOMES, "system.noise", f"at most {MOST_OUTCOMES:,} outcomes over all steps"),
    ]
    for key, need in [*faults.items(), *((key, need) for is_broken, key, need in rules if is_broken)]:
        raise problem.refuse(key, f"sddp needs {need}")


class Steps:
    """Steps that have the same expressions. `gaps` must be at most 0, and `balances` 0, under every outcome."""

    def __init__(self, model: Model, steps: Array, samples: int) -> None:
        problem = model.problem
        self.model, self.steps, self.columns = model, steps, Columns()
        self.states = [state for state in problem.states if state.kind == "continuous"]
        self.is_last = int(steps[0]) + 1 == problem.horizon
        self.gaps: list[Form] = []
        self.balances: list[Form] = []
        given = {"step": steps.reshape(-1, 1, 1).astype(float)}
        given |= {s.name: x.reshape(1, -1, 1) for s, x in zip(chains(problem), mode_values(problem).T, strict=True)}
        generator = np.random.default_rng([problem.options.seed, samples, self.is_last])
        self.outcomes: Outcomes = outcomes(model, given, samples, generator)
        read = Reader(self.columns, {name: known(value) for name, value in (given | self.outcomes.picks).items()})
        with np.errstate(all="ignore"):
            self._declare(read)
            self._state(read)

    @contextmanager
    def _blaming(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except NotConvex as fault:
            raise _refusal(self.model, fault, keys) from None

    def _declare(self, read: Reader) -> None:
        model, problem, columns = self.model, self.model.problem, self.columns
        for state in self.states:
            starts = problem.starts[:, problem.states.index(state)]
            ends = starts.min(initial=state.low), starts.max(initial=state.high)
            span = (
                sign * math.inf if edge == "extend" else x
                for sign, edge, x in zip((-1, 1), state.edges, ends, strict=True)
            )
            read.variables[state.name] = column(columns.add(*span))
        for name in problem.action_names:
            read.variables[name] = column(columns.add(-math.inf, math.inf))
        for k, (name, ends) in enumerate(zip(problem.action_names, model.action_bounds, strict=True), len(self.states)):
            with self._blaming(f"system.actions.{name}"):
                low, high = map(read, ends)
                for end, gap in ((low, low - column(k)), (high, column(k) - high)):
                    if end.terms:
                        columns.require_convex(gap)
                        self.gaps.append(gap)
                columns.spans[k] = columns.least(low), columns.most(high)
                if low.terms or high.terms:
                    columns.limits[k] = columns.pieces(low), [-piece for piece in columns.pieces(-high)]
        for noise in model.noises:
            with self._blaming(f"system.noise.{noise.name}"):
                read.variables[noise.name] = read(value_of(model, noise))

    def _state(self, read: Reader) -> None:
        model, problem, columns = self.model, self.model.problem, self.columns
        moved = dict(zip(problem.state_names, model.before_events, strict=True))
        self.next = [self._landing(read, state, moved[state.name]) for state in self.states]
        self.next_chains = [read(moved[state.name]).constant for state in chains(problem)]
        following = read.variables["step"].constant + 1
        landed = {state.name: form for state, form in zip(self.states, self.next, strict=True)}
        landed |= {state.name: known(x) for state, x in zip(chains(problem), self.next_chains, strict=True)}
        ahead = Reader(
            columns, landed | {"step": known(following if problem.horizon else following % (problem.period or 1))}
        )
        with self._blaming("system.constraints"):
            for condition in problem.constraints:
                self._require(read if condition.uses(problem.action_names + problem.noise_names) else ahead, condition)
        with self._blaming("system.final"):
            for condition in problem.final if self.is_last else ():
                self._require(ahead, condition)
        with self._blaming(problem.objective, "system.constraints", "system.final"):
            self.discount = read(model.discount).constant
            cost = read(model.motion.cost)
            self.cost = columns.as_squares(cost + ahead(model.terminal) * self.discount if self.is_last else cost)
            columns.require_convex(self.cost, squares=True)
        if np.any(self.discount < 0):
            raise problem.refuse("discount", f"discount must be at least 0, but reaches {np.min(self.discount):.6g}")

    def _landing(self, read: Reader, state: State, moved: Node) -> Form:
        with self._blaming(f"system.next.{state.name}", f"system.derivatives.{state.name}"):
            form = read(moved)
            for sign, end, edge in zip((-1.0, 1.0), (state.low, state.high), state.edges, strict=True):
                if edge == "forbid":
                    self._keep((form - known(end)) * sign, False)
            for op, end, edge in zip(("max", "min"), (state.low, state.high), state.edges, strict=True):
                form = read.extreme(op, [form, known(end)], None) if edge == "clip" else form
            return form

    def _require(self, read: Reader, condition: Node) -> None:
        for gap, is_exact in read.gaps(self.model.timed(condition)):
            self._keep(gap, is_exact)

    def _keep(self, gap: Form, is_exact: bool) -> None:
        if is_exact and self.columns.is_affine(gap) and not self.columns.is_random(gap):
            self.balances.append(gap)
            return
        for side in (gap, -gap) if is_exact else (gap,):
            if not np.all(self.columns.most(side) <= 0):
                self.columns.require_convex(side)
                self.gaps.append(side)

    def trends(self, ahead: set[tuple[int, int]]) -> set[tuple[int, int]]:
        """The signs that the value's slope in each state may have, given those of the next step's value."""
        forms = [self.cost, *self.gaps, *self.balances, *(-form for form in self.balances)]
        forms += [] if self.is_last else [self.next[k] * float(sign) for k, sign in ahead]
        return {trend for form in forms for trend in self.columns.trends(form) if trend[0] < len(self.states)}

    def require_monotone(self, ahead: set[tuple[int, int]]) -> None:
        for k, sign in sorted(ahead):
            name = self.states[k].name
            try:
                self.columns.require_convex(self.next[k] * float(sign))
            except NotConvex as fault:
                if fault.node:
                    raise _refusal(self.model, fault, (f"system.next.{name}", f"system.derivatives.{name}")) from None
                raise self.model.problem.refuse(
                    f"system.states.{name}",
                    f"{NEEDS}, but {name} can reach an edge that clips, and dp cannot prove that "
                    f"{'more' if sign < 0 else 'less'} of it never does harm; "
                    "use edge: forbid, with an action for what is spilt or made up",
                ) from None


def convex_steps(model: Model, samples: int) -> list[Steps]:
    """In their order. Raises BadInput, naming the expression, where the problem is not seen to be convex."""
    require_plain(model, samples)
    problem = model.problem
    steps = np.arange(problem.horizon or problem.period or 1)
    groups = [
        Steps(model, part, samples) for part in (np.split(steps, [-1]) if problem.horizon else [steps]) if len(part)
    ]
    if not (groups[0].is_last or all(map(groups[0].columns.is_affine, groups[0].next))):
        trends: set[tuple[int, int]] = set()
        with np.errstate(all="ignore"):
            while (found := trends.union(*(group.trends(trends) for group in groups))) != trends:
                trends = found
        groups[0].require_monotone(trends)
    return groups


def _refusal(model: Model, fault: NotConvex, keys: tuple[str, ...]) -> BadInput:
    """It names the first formula that holds the node, of those that the formulas under `keys` use."""
    problem = model.problem
    graphs = {formula: model.timed(formula.node) for formula in problem.formulas}
    holders = [formula for formula, graph in graphs.items() if fault.node in ordered([graph])]
    own = [formula for formula in graphs if formula.key.startswith(tuple(key.partition("[")[0] for key in keys))]
    users = [formula for formula in holders if formula in own]
    # A kink is no fault until it is used with the wrong sign.
    blamed = next(iter((users or holders or own) if "bends" in fault.cause else (holders or own)), None)
    if blamed is None:
        return problem.refuse(keys[0], f"{NEEDS}, but {keys[0]} {fault.cause}")
    cause = fault.cause
    if cause.endswith("there") and fault.node:
        what = {"mul": "square", "pow": "square"}.get(fault.node.op, fault.node.op)
        cause = f"has {'an' if what == 'abs' else 'a'} {what} that bends the wrong way"
    return problem.refuse(blamed.key, f"{NEEDS}, but {shown(blamed.text)} in {blamed.key} {cause}")
