"""Where the best policy comes to rest, and the quadratic model of the value around that place.

With step cost c, motion f and discount b, an equilibrium is a root of f(x, u) = x, c_x + b f_x'p = p and c_u + b f_u'p
= 0, found by Newton's method within the ranges. Without a discount its cost must also be 0. Where a kink defeats that,
Gauss-Newton looks for f(x, u) = x and c = 0. The model solves the Riccati equation for the Hessian of c + b p'f.
"""

import numpy as np

from dpcli.expr.derive import Taylor
from dpcli.expr.graph import Node, evaluate, ordered
from dpcli.expr.operations import JUMPS, KINKS, Array
from dpcli.model.circles import periods, shortest
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.numpy_step import FIXED, action_limits
from dpcli.model.step import Model
from dpcli.records import record, unique_record
from dpcli.trajectory.quadratic_models import Models
from dpcli.trajectory.riccati import spectral_radius, stationary
from dpcli.trajectory.steady_state import SteadySearch

MOST_GUESSES = 8
ROUGH = (*KINKS, *JUMPS, "sqrt", "hypot")
"""Operations at which a cost may have no derivatives."""


@unique_record
class LocalRegulator:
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


@record
class Equilibrium:
    """`value` is the cost of staying for ever or, under `criterion: average`, for one step."""

    state: Array
    action: Array
    value: float
    local: LocalRegulator | None


def can_have_equilibrium(model: Model) -> bool:
    problem = model.problem
    timeless = problem.horizon is None and problem.period is None and model.discount.is_constant
    return timeless and not model.noises and all(state.kind == "continuous" for state in problem.states)


def find_equilibria(model: Model, guesses: Array | None = None) -> list[Equilibrium]:
    """The equilibria near the columns of `guesses` (by default, near the cheapest sampled states), perhaps with
    repeats. The first is the cheapest that has a local model, or else the cheapest."""
    if not can_have_equilibrium(model) or (model.motion.cost.is_constant and model.problem.stops):
        return []
    search = _Search(model)
    guesses = search.cheap_states() if guesses is None else np.asarray(guesses, float)
    points = search.first_points(guesses[:, :MOST_GUESSES])
    if not len(points):
        return []
    with np.errstate(all="ignore"):
        equilibria = search.equilibria(*search.stationary_points(points))
        if (
            not any(equilibrium.local or equilibrium.value == 0 for equilibrium in equilibria)
            and search.cost_floor >= 0
        ):
            equilibria = search.equilibria(search.free_points(points), None) or equilibria
    return sorted(equilibria, key=lambda equilibrium: equilibrium.local is None)


def distinct_equilibria(model: Model) -> list[Equilibrium]:
    """From a wider search than `find_equilibria`: each equilibrium once, and each with its local model if it has
    one."""
    if not can_have_equilibrium(model):
        return []
    search = _Search(model, thorough=True)
    guesses = np.hstack([search.cheap_states(), model.problem.starts[1:MOST_GUESSES].T, search.scattered_states()])
    points = search.first_points(guesses)
    with np.errstate(all="ignore"):
        equilibria = search.equilibria(*search.stationary_points(points))
        if search.cost_floor >= 0 and (not equilibria or any(node.op in ROUGH for node in ordered(search.roots[-1:]))):
            kinked = search.equilibria(search.free_points(points), None)
            equilibria += [
                equilibrium
                for equilibrium in kinked
                if not any(search.coincide(equilibrium.state, old.state) for old in equilibria)
            ]
    return sorted(equilibria, key=lambda equilibrium: equilibrium.local is None)


def find_equilibrium(model: Model, guesses: Array | None = None) -> Equilibrium | None:
    return next(iter(find_equilibria(model, guesses)), None)


class _Search(SteadySearch):
    """Judges the steady states that it finds."""

    def equilibria(self, points: Array, gradients: Array | None) -> list[Equilibrium]:
        """Those of the steady `points` that are allowed and worth staying at, cheapest first."""
        model, n = self.model, self.n
        found: list[Equilibrium] = []
        if not len(points):
            return []
        points = np.hstack([points[:, :n], self.evaluated(self.actions, points)])
        points[np.abs(points) < 1e-14 * self.span] = 0
        margins = [model.state_margin, model.action_margin, model.motion.landing_margin]
        tests = self.evaluated([model.motion.cost, model.stopped, model.quits, *margins], points)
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
            if self.thorough and any(self.coincide(points[i, :n], equilibrium.state) for equilibrium in found):
                continue
            local = None
            if gradients is not None and (self.thorough or not any(equilibrium.local for equilibrium in found)):
                local = self._local(points[i], value, gradients[i], margins)
            found.append(Equilibrium(points[i, :n], points[i, n:], value, local))
        keeps_costly = self.thorough or self.cost_floor < 0
        return [equilibrium for equilibrium in found if equilibrium.value <= 0 or found[0].value != 0 or keeps_costly]

    def coincide(self, state: Array, other: Array) -> bool:
        return bool((np.abs(shortest(state - other, self.circles)) <= 1e-4 * self.span[: self.n]).all())

    def _local(self, point: Array, value: float, gradient: Array, margins: list[Node]) -> LocalRegulator | None:
        model, n = self.model, self.n
        if not self.movable.all() or any(name in model.problem.grid for name in self.names[n:]):
            return None
        taylor = self.taylor if self.in_box == self.roots else Taylor(self.roots, self.names)
        results, slopes, curves = (part[0] for part in taylor(self.values_at(point[None])))
        if not (np.isfinite(slopes).all() and np.isfinite(curves).all()):
            return None
        # Small steps along each axis show a kink, or a limit that binds.
        reach = 1e-5
        steps = np.vstack([np.diag(self.span), -np.diag(self.span)]) * reach
        probes = point + steps
        seen = self.evaluated([*self.roots, *margins], probes)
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
        local = LocalRegulator(model, point[:n], point[n:], value, gradient, *solved, contraction)
        return local if contraction < 1 - 1e-9 else None
