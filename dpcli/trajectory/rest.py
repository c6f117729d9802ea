"""Where the best policy comes to rest, and the quadratic model of the value around that place.

With step cost c, motion f and discount b, a rest is a root of f(x, u) = x, c_x + b f_x'p = p and c_u + b f_u'p = 0,
found by Newton's method within the ranges. Without a discount its cost must also be 0. Where a kink defeats that,
Gauss-Newton looks for f(x, u) = x and c = 0. The model solves the Riccati equation for the Hessian of c + b p'f.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from dpcli.bellman.quadrature import JUMPS, KINKS
from dpcli.expr.derive import Taylor
from dpcli.expr.graph import Node, evaluate, ordered, substitute, variable
from dpcli.expr.operations import Array
from dpcli.model.margins import DOUBLE_SLACK, SLACK
from dpcli.model.step import Model
from dpcli.tables.local_models import Models, periods, shortest
from dpcli.trajectory.riccati import spectral_radius, stationary
from dpcli.trajectory.rollout import Controller

MOST_GUESSES, MOST_CHOICES = 8, 64
SCATTERED, MOST_SCANNED = 12, 8192
ROUGH = (*KINKS, *JUMPS, "sqrt", "hypot")
"""Operations at which a cost may have no derivatives."""
FIXED = {"step": 0.0, SLACK.data: DOUBLE_SLACK}


def action_limits(model: Model, states: Array, step: int = 0) -> Array:
    """(2, actions, points): the least and the greatest action allowed at each column of `states`."""
    values = dict(zip(model.problem.state_names, states, strict=True)) | FIXED | {"step": step}
    ends = evaluate([end for pair in model.action_bounds for end in pair], values)
    return np.array(ends).reshape(len(model.action_bounds), 2, states.shape[1]).swapaxes(0, 1)


def bounded(model: Model, controller: Controller) -> Controller:
    """`controller` with its actions clipped to their bounds."""
    if all(end.is_constant for ends in model.action_bounds for end in ends):
        low, high = action_limits(model, np.zeros((len(model.problem.states), 1)))
        return lambda states, step: np.minimum(np.maximum(controller(states, step), low), high)
    return lambda states, step: np.clip(controller(states, step), *action_limits(model, states, step))


@dataclass(frozen=True)
class LocalModel:
    """With d = x - state: the value is value + gradient'd + d'hessian d / 2, and the action is action + gain d."""

    model: Model
    state: Array
    action: Array
    value: float
    gradient: Array
    hessian: Array
    gain: Array
    contraction: float
    """The share of a gap that a step of this policy leaves, in the long run."""

    @property
    def point(self) -> Array:
        return np.append(self.state, self.action)

    def as_models(self) -> Models:
        parts = (self.state, self.action, self.value, self.gradient, self.hessian, self.gain)
        return Models(*(np.array(part)[None] for part in parts))

    def offsets(self, states: Array) -> Array:
        return shortest(states - self.state[:, None], periods(self.model.problem)[:, None])

    def values(self, states: Array) -> Array:
        away = self.offsets(states)
        return self.value + (away * (self.gradient[:, None] + 0.5 * self.hessian @ away)).sum(axis=0)

    def actions(self, states: Array) -> Array:
        return np.clip(self.action[:, None] + self.gain @ self.offsets(states), *action_limits(self.model, states))


@dataclass(frozen=True)
class Rest:
    """`value` is the cost of staying for ever or, under `criterion: average`, for one step."""

    state: Array
    action: Array
    value: float
    local: LocalModel | None


def can_rest(model: Model) -> bool:
    problem = model.problem
    timeless = problem.horizon is None and problem.period is None and model.discount.is_constant
    return timeless and not model.noises and all(state.kind == "continuous" for state in problem.states)


def find_rests(model: Model, guesses: Array | None = None) -> list[Rest]:
    """The rests near the columns of `guesses` (by default, near the cheapest sampled states), perhaps with repeats.
    The first is the cheapest that has a local model, or else the cheapest."""
    if not can_rest(model) or (model.motion.cost.is_constant and model.problem.stops):
        return []
    search = _Search(model)
    guesses = search.cheap_states() if guesses is None else np.asarray(guesses, float)
    points = search.first_points(guesses[:, :MOST_GUESSES])
    if not len(points):
        return []
    with np.errstate(all="ignore"):
        rests = search.rests(*search.stationary_points(points))
        if not any(rest.local or rest.value == 0 for rest in rests) and search.cost_floor >= 0:
            rests = search.rests(search.free_points(points), None) or rests
    return sorted(rests, key=lambda rest: rest.local is None)


def distinct_rests(model: Model) -> list[Rest]:
    """From a wider search than `find_rests`: each rest once, and each with its local model if it has one."""
    if not can_rest(model):
        return []
    search = _Search(model, thorough=True)
    guesses = np.hstack([search.cheap_states(), model.problem.starts[1:MOST_GUESSES].T, search.scattered_states()])
    points = search.first_points(guesses)
    with np.errstate(all="ignore"):
        rests = search.rests(*search.stationary_points(points))
        if search.cost_floor >= 0 and (not rests or any(node.op in ROUGH for node in ordered(search.roots[-1:]))):
            kinked = search.rests(search.free_points(points), None)
            rests += [rest for rest in kinked if not any(search.coincide(rest.state, old.state) for old in rests)]
    return sorted(rests, key=lambda rest: rest.local is None)


def find_rest(model: Model, guesses: Array | None = None) -> Rest | None:
    return next(iter(find_rests(model, guesses)), None)


class _Search:
    """A point is a row: the states, then the actions. An action whose bounds move is held as a share of its range."""

    def __init__(self, model: Model, thorough: bool = False) -> None:
        problem = model.problem
        self.model, self.n, self.thorough = model, len(problem.states), thorough
        self.names = (*problem.state_names, *problem.action_names)
        self.discount, self.circles = float(model.discount.data), periods(problem)
        self.must_be_free = self.discount == 1 and problem.criterion == "total"
        self.movable = np.array([True] * self.n + [action.kind == "continuous" for action in problem.actions])
        self.roots = [*model.motion.next, model.motion.cost]
        self.actions: list[Node] = []
        box = [(state.low, state.high) for state in problem.states]
        for action, (low, high) in zip(problem.actions, model.action_bounds, strict=True):
            fixed = low.is_constant and high.is_constant
            shared = action.kind == "continuous" and not fixed
            self.actions.append(low + (high - low) * variable(action.name) if shared else variable(action.name))
            seen = model.samples[action.name]
            box.append((0, 1) if shared else (low.data, high.data) if fixed else (seen.min(), seen.max()))
        self.low, self.high = np.array(box, float).T
        self.span = np.where(np.isfinite(self.high - self.low) & (self.high > self.low), self.high - self.low, 1)
        self.in_box = substitute(self.roots, dict(zip(problem.action_names, self.actions, strict=True)))
        self.taylor = Taylor(self.in_box, self.names)
        self.costs = evaluate([model.motion.cost], model.samples | FIXED)[0]
        finite = np.sort(self.costs[np.isfinite(self.costs)])
        self.cost_floor = finite[0] if len(finite) else 0.0
        self.cost_scale = float(np.sort(np.abs(finite))[len(finite) // 2] or 1) if len(finite) else 1.0

    def cheap_states(self) -> Array:
        problem = self.model.problem
        sampled = np.array([self.model.samples[name] for name in problem.state_names])[:, np.argsort(self.costs)[:5]]
        low, high = self.low[: self.n], self.high[: self.n]
        return np.column_stack([np.clip(0, low, high), (low + high) / 2, sampled, problem.starts[:1].T])

    def scattered_states(self) -> Array:
        """Some states from all over the ranges, and the cheapest of many, which may lie in a narrow dip."""
        points = np.random.default_rng(0).uniform(
            self.low[: self.n], self.high[: self.n], (MOST_SCANNED // self.n, self.n)
        )
        actions = np.tile(self.first_points(points[:1].T)[0, self.n :], (len(points), 1))
        costs = self._at(self.in_box[-1:], np.hstack([points, actions]))[:, 0]
        return np.vstack([points[:SCATTERED], points[np.argsort(costs)[:4]]]).T

    def first_points(self, guesses: Array) -> Array:
        choices = []
        for action, low, high in zip(self.model.problem.actions, self.low[self.n :], self.high[self.n :], strict=True):
            if action.kind == "continuous":
                choices.append([0 if low < 0 < high else (low + high) / 2])
            else:
                whole = np.clip(np.rint(np.clip(0, low, high)) + np.arange(-16, 17), np.ceil(low), np.floor(high))
                choices.append(sorted(set((whole if action.values is None else action.values).tolist()), key=abs))
        actions = list(islice(product(*choices), MOST_CHOICES))
        rows = [[*guess, *action] for guess in guesses.T for action in actions]
        return np.array(rows, float).reshape(-1, len(self.names))

    def _values(self, points: Array) -> dict[str, Array | float]:
        return dict(zip(self.names, points.T, strict=True)) | FIXED

    def _at(self, roots: Sequence[Node], points: Array) -> Array:
        return np.array(evaluate(roots, self._values(points))).reshape(len(roots), len(points)).T

    def _drift(self, points: Array, results: Array) -> Array:
        return shortest(results[:, : self.n] - points[:, : self.n], self.circles) / self.span[: self.n]

    def _moved(self, points: Array, change: Array) -> Array:
        """`change` is in spans, and is cut to a quarter of one."""
        change = change / np.maximum(1, 4 * np.abs(change).max(axis=1, keepdims=True))
        points = points + change * self.span * self.movable
        wraps = np.append(self.circles > 0, np.zeros(len(self.actions), bool))
        outside = wraps & ((points < self.low) | (points >= self.high))
        return np.clip(np.where(outside, self.low + (points - self.low) % self.span, points), self.low, self.high)

    def stationary_points(self, points: Array) -> tuple[Array, Array]:
        """The points at which Newton's method ends well, and the value's gradient at each."""
        n, size = self.n, len(self.names)
        # With nothing to adjust, every steady state meets the discounted conditions: look for the cheapest.
        discount = self.discount if self.movable[n:].any() else 1.0
        scale, select = np.append(self.span[:n], self.cost_scale), np.eye(n, size)
        bounded = np.append(self.circles == 0, np.ones(size - n, bool))
        prices, done = None, np.zeros(len(points), bool)
        for attempt in range(30):
            results, slopes, curves = self.taylor(self._values(points))
            slopes = np.nan_to_num(slopes * self.span / scale[:, None], posinf=0, neginf=0)
            curves = np.nan_to_num(curves * np.outer(self.span, self.span) / scale[:, None, None], posinf=0, neginf=0)
            balance = (discount * slopes[:, :n] - select).swapaxes(1, 2)
            if prices is None:
                prices = -_least_squares(balance * self.movable[:, None], slopes[:, n]) * (not self.must_be_free)
            pull = slopes[:, n] + (balance @ prices[..., None])[..., 0]
            pressed = ((points <= self.low) & (pull > 0)) | ((points >= self.high) & (pull < 0))
            free = self.movable & ~(pressed & bounded)
            residual = np.hstack([pull * free, np.nan_to_num(self._drift(points, results), nan=1)])
            done = (np.abs(residual).max(axis=1) < 1e-12) & np.isfinite(results).all(axis=1)
            costless = done & (np.abs(results[:, n]) <= 1e-12 * self.cost_scale)
            enough = costless.any() and (self.must_be_free or self.cost_floor >= 0)
            if done.all() or (enough and attempt > (14 if self.thorough else 5)):
                break
            system = np.zeros((len(points), size + n, size + n))
            hessian = curves[:, n] + discount * np.einsum("pi,pijk->pjk", prices, curves[:, :n])
            system[:, :size] = np.concatenate([hessian, balance], axis=2) * free[:, :, None]
            system[:, size:, :size] = slopes[:, :n] - select
            system[:, :, :size] *= free[:, None]
            change = -_least_squares(system, residual)
            points, prices = self._moved(points, change[:, :size]), prices + change[:, size:]
        assert prices is not None
        return points[done], prices[done] * self.cost_scale / self.span[:n]

    def free_points(self, points: Array) -> Array:
        """The points at which Gauss-Newton finds a steady state that costs nothing."""
        taylor, scale = Taylor(self.in_box, self.names, 1), np.append(self.span[: self.n], self.cost_scale)
        best, stalled = np.full(len(points), np.inf), np.zeros(len(points))
        while True:
            results, slopes = taylor(self._values(points))
            residual = np.column_stack([self._drift(points, results), results[:, -1] / self.cost_scale])
            residual = np.nan_to_num(residual, nan=1, posinf=1, neginf=1)
            worst = np.abs(residual).max(axis=1)
            falls = worst < 0.8 * best
            best, stalled = np.where(falls, worst, best), np.where(falls, 0, stalled + 1)
            arrived = best < 1e-13
            if (arrived | (stalled > 6)).all() or (arrived.any() and not self.thorough):
                return points[worst < 1e-12]
            slopes = np.nan_to_num(slopes * self.span / scale[:, None], posinf=0, neginf=0)
            slopes[:, : self.n] -= np.eye(self.n, len(self.names))
            points = self._moved(points, -_least_squares(slopes * self.movable, residual))

    def rests(self, points: Array, gradients: Array | None) -> list[Rest]:
        """Those of the steady `points` that are allowed and worth staying at, cheapest first."""
        model, n = self.model, self.n
        found: list[Rest] = []
        if not len(points):
            return []
        points = np.hstack([points[:, :n], self._at(self.actions, points)])
        points[np.abs(points) < 1e-14 * self.span] = 0
        margins = [model.state_margin, model.action_margin, model.motion.landing_margin]
        tests = self._at([model.motion.cost, model.stopped, model.quits, *margins], points)
        low, high = action_limits(model, points[:, :n].T)
        allowed = ((points[:, n:] >= low.T - 1e-12) & (points[:, n:] <= high.T + 1e-12)).all(axis=1)
        allowed &= (tests[:, 1:] <= DOUBLE_SLACK).all(axis=1)
        costs = np.where(np.abs(tests[:, 0]) <= 1e-12 * self.cost_scale, 0, tests[:, 0])
        leaving = np.inf
        if model.problem.stops:
            leaving = np.nanmin(evaluate([model.stop_cost, model.quit_cost], model.samples | FIXED))
        for i in np.argsort(costs, kind="stable"):
            value = float(costs[i] / (1 - self.discount) if self.discount < 1 else costs[i])
            if not allowed[i] or (self.must_be_free and value) or value > leaving:
                continue
            if self.thorough and any(self.coincide(points[i, :n], rest.state) for rest in found):
                continue
            local = None
            if gradients is not None and (self.thorough or not any(rest.local for rest in found)):
                local = self._local(points[i], value, gradients[i], margins)
            found.append(Rest(points[i, :n], points[i, n:], value, local))
        keeps_costly = self.thorough or self.cost_floor < 0
        return [rest for rest in found if rest.value <= 0 or found[0].value != 0 or keeps_costly]

    def coincide(self, state: Array, other: Array) -> bool:
        return bool((np.abs(shortest(state - other, self.circles)) <= 1e-4 * self.span[: self.n]).all())

    def _local(self, point: Array, value: float, gradient: Array, margins: list[Node]) -> LocalModel | None:
        model, n = self.model, self.n
        if not self.movable.all() or any(name in model.problem.grid for name in self.names[n:]):
            return None
        taylor = self.taylor if self.in_box == self.roots else Taylor(self.roots, self.names)
        results, slopes, curves = (part[0] for part in taylor(self._values(point[None])))
        if not (np.isfinite(slopes).all() and np.isfinite(curves).all()):
            return None
        # Small steps along each axis show a kink, or a limit that binds.
        reach = 1e-5
        steps = np.vstack([np.diag(self.span), -np.diag(self.span)]) * reach
        probes = point + steps
        seen = self._at([*self.roots, *margins], probes)
        low, high = action_limits(model, probes[:, :n].T)
        missed = seen[:, : n + 1] - results - steps @ slopes.T - np.einsum("pj,ijk,pk->pi", steps, curves, steps) / 2
        bend = np.abs(np.einsum("pj,jk,pk->p", steps, curves[n], steps))
        if not (
            (np.abs(shortest(missed[:, :n], self.circles)) <= 1e-3 * reach * self.span[:n]).all()
            and (np.abs(missed[:, n]) <= 0.01 * (bend + reach**2 * self.cost_scale)).all()
            and (seen[:, n + 1 :] <= DOUBLE_SLACK).all()
            and ((probes[:, n:] >= low.T) & (probes[:, n:] <= high.T)).all()
        ):
            return None
        solved = stationary(
            slopes[:n], curves[n] + self.discount * np.tensordot(gradient, curves[:n], 1), self.discount
        )
        if solved is None:
            return None
        contraction = spectral_radius(slopes[:n, :n] + slopes[:n, n:] @ solved[1])
        local = LocalModel(model, point[:n], point[n:], value, gradient, *solved, contraction)
        return local if contraction < 1 - 1e-9 else None


def _least_squares(matrices: Array, targets: Array) -> Array:
    return (np.linalg.pinv(matrices, 1e-13) @ targets[..., None])[..., 0]
