"""Searching for steady states: the roots that `equilibrium` describes, from many guesses at once."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from dpcli.expr.derive import Taylor
from dpcli.expr.graph import Node, evaluate, substitute, variable
from dpcli.expr.operations import Array
from dpcli.model.circles import periods, shortest
from dpcli.model.margins import sample_points
from dpcli.model.numpy_step import FIXED
from dpcli.model.step import Model

MOST_CHOICES = 64
SCATTERED, MOST_SCANNED = 12, 8192


class SteadySearch:
    """A point is a row: the states, then the actions. An action whose bounds move is held as a share of its range.
    A `thorough` search goes on after it has found a point that nothing can beat."""

    def __init__(self, model: Model, thorough: bool = False) -> None:
        problem = model.problem
        self.model, self.n, self.thorough = model, len(problem.states), thorough
        self.names = (*problem.state_names, *problem.action_names)
        self.discount, self.circles = float(model.discount.data), periods(problem)
        self.must_be_free = self.discount >= 1 and problem.criterion == "total"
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
        sampled = self.model.sampled_states[:, np.argsort(self.costs)[:5]]
        low, high = self.low[: self.n], self.high[: self.n]
        return np.column_stack([np.clip(0, low, high), (low + high) / 2, sampled, problem.starts[:1].T])

    def scattered_states(self) -> Array:
        """Some states from all over the ranges, and the cheapest of many, which may lie in a narrow dip."""
        samples = sample_points(self.model.problem, MOST_SCANNED // self.n)
        points = np.array([samples[name] for name in self.names[: self.n]]).T
        actions = np.tile(self.first_points(points[:1].T)[0, self.n :], (len(points), 1))
        costs = self.evaluated(self.in_box[-1:], np.hstack([points, actions]))[:, 0]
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

    def values_at(self, points: Array) -> dict[str, Array | float]:
        return dict(zip(self.names, points.T, strict=True)) | FIXED

    def evaluated(self, roots: Sequence[Node], points: Array) -> Array:
        return np.array(evaluate(roots, self.values_at(points))).reshape(len(roots), len(points)).T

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
            results, slopes, curves = self.taylor(self.values_at(points))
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
            results, slopes = taylor(self.values_at(points))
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


def _least_squares(matrices: Array, targets: Array) -> Array:
    return (np.linalg.pinv(matrices, 1e-13) @ targets[..., None])[..., 0]
