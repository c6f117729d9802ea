"""Iterating one grid's tables to their fixed point, for a problem with no horizon.

Each sweep is one of three kinds. A *search* minimises over all actions; only a search can prove convergence. A
*random* sweep tries the present action against a few random ones. An *evaluation* keeps the policy. Where actions can
be forbidden, searches first move the margins until their signs settle; they are then frozen, which leaves a fixed
set of allowed actions and so a contraction.

A period is swept backward through its steps, from the last sweep's first step. The average criterion is relative
value iteration, damped so that a periodic chain converges too.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from dpcli.bellman.search import Effort
from dpcli.expr.graph import ONE, ZERO
from dpcli.expr.operations import Array
from dpcli.solvers.choices import LARGE, Recipe, continuous_actions, discount_bound, scan_points, scanned_plans
from dpcli.solvers.convergence import FINE, ROUGH, Convergence, Standard
from dpcli.solvers.grid_files import Stored
from dpcli.solvers.restless import MOST_WATCHED, is_done, window_end
from dpcli.solvers.solution import Checkpoint
from dpcli.sweep.tables import Change, Tables
from dpcli.tables.grid import Grid

import os


def E(n, d):
    return float(os.environ.get(n, d))


DAMPING = 0.3
FAR_AHEAD = 1e7
PROBES = 1024
FULL_EVERY = 4
"""An adaptive schedule updates every node once in this many sweeps."""
FOCUS = E("FO", 2.5)
"""Where no cost is negative, a best path never visits a state dearer than its start; beyond this many times the
dearest start, nodes count as settled."""
LEAP_EVERY, MOST_LEAPT = 8, 20_000_000
MOST_COARSE_SWEEPS, MOST_SETTLING_SWEEPS = 2000, 5000
PROOF_BUDGET = 3e8
"""Without a discount, random actions end with a full search only if it takes fewer evaluations of Q than this."""


@dataclass
class Progress:
    """Plain data, so that a checkpoint can hold it."""

    sweep: int = 0
    searches: int = 0
    layer: int = 0
    step: int | None = None
    """The next step of a period that is part done."""
    kind: str = "search"
    settling: bool = True
    unsettled: int = 0
    evaluations: int = 0
    searched: float = 0.0
    """The size of the last search's change."""
    mean: float = 0.0
    middle: float = 0.0
    lowering: float = 0.0
    focus: float | None = None
    opened: int = 0
    leaps: int = 0
    trend: list[float] = field(default_factory=list)
    ending: str | None = None


class Stationary:
    def __init__(self, tables: Tables, recipe: Recipe, final: bool, salt: int, warm: bool) -> None:
        """A grid that is not `final` only has to give the next a good first guess; a `warm` one has had one."""
        self.tables, self.recipe, self.final, self.salt = tables, recipe, final, salt
        scheme, grid = tables.scheme, tables.grid
        self.model = model = scheme.model
        problem, settings, options = model.problem, scheme.settings, model.problem.options
        self.progress, self.convergence = Progress(settling=model.can_fail), Convergence()
        if recipe.random and not model.can_fail and (warm or options.method == "random-actions"):
            self.progress.kind = "random"
        tables.margins[0] = -1
        self.earlier: Any = None
        """The values LEAP_EVERY sweeps ago."""
        self.window: Array | None = None
        """For a sample of nodes and then the starts: their values when the window opened, and their drift in the last."""
        starts = grid.nearest(problem.starts.T)
        self._starts, probes = len(starts), (np.arange(PROBES) * 0.6180339887498949 % 1 * grid.size).astype(np.intp)
        self._probes = tables.device.xp.asarray(
            np.concatenate([starts, probes if grid.size > PROBES else np.arange(grid.size)])
        )
        self._in_place = settings.in_place and not scheme.shared
        self._adaptive = options.schedule == "adaptive" or (
            options.schedule == "auto" and grid.size >= LARGE and self._in_place
        )
        self._adaptive = self._adaptive and not problem.period and problem.criterion == "total"
        self._smooth = continuous_actions(model) > 0
        endless = not (problem.stops or settings.near_rest or settings.strides) and settings.length in ("step", "fixed")
        steady = model.discount.is_constant and not (self._in_place or self._adaptive) and settings.longest <= 1
        inexact = settings.interpolation == "cubic" or self._smooth or recipe.random
        rough = not final or grid.size >= LARGE and not settings.textbook or recipe.random and self._smooth
        loose = (ROUGH if rough else 10 * FINE) if not final or (inexact and options.tolerance is None) else None
        bound = discount_bound(model)
        self._tolerant = bool(grid.continuous) and (options.tolerance is None or not final) and (inexact or bound == 1)
        self._tolerant = self._tolerant and problem.criterion == "total"
        self.standard = Standard(
            tolerance=options.tolerance,
            bound=bound,
            epsilon=float(np.finfo(tables.real).eps),
            nodes=grid.size,
            patience=2 * sum(grid.shape) if problem.stops else 0,
            average=problem.criterion == "average",
            shifts=endless and steady and bound < 1,
            loose=loose and loose * E("LO", 1),
            lag=1 / bound if problem.period and bound else 1.0,
        )
        # With cycles that cost nothing and no discount, a policy's own values can pass for the best ones.
        free_cycles = model.discount is ONE and not grid.continuous and not self.standard.average
        self._evaluations = 0 if free_cycles and _least_cost(tables) <= 0 else recipe.evaluations
        if options.method == "auto":  # about as long as a search takes; on a small grid, launching is most of either
            tries = scanned_plans(model) + 9 * continuous_actions(model)
            work = grid.size * scheme.segment.expectation.rows
            self._evaluations = min(self._evaluations, int(3 + E("EF", 1.5) * tries * work / (work + 8000)))

    @property
    def values(self) -> Any:
        return self.tables.values[self.progress.layer]

    def sweep(self) -> Change:
        progress, tables = self.progress, self.tables
        partial = self._adaptive and progress.kind != "search" and progress.sweep % FULL_EVERY != 0
        switches = {
            "in place": self._in_place,
            "backward": self._in_place and progress.sweep % 2,
            "salt": hash((self.salt, progress.sweep)) & 0x7FFFFFFF,
            "margins move": progress.settling,
            "per unit": 2.0**10 / (progress.mean or 1e-3 * self.convergence.scale or 1e-3),
            "skipping": partial,
            "calm below": max(E("CB", 0.1) * progress.mean, 1e-300) if self._adaptive else 0,
            "focus": np.inf if progress.focus is None else progress.focus,
        }
        if tables.scheme.settings.length == "ladder":
            # Margins grow from below, by the shortest segment a sweep, and long ones add nothing to them.
            rung = tables.tuning["margin rung"]
            settling = progress.settling and tables.margins_active
            switches |= {
                "shortest": rung if settling else 1,
                "longest": min(2 * rung, tables.tuning["longest"]) if settling else tables.tuning["longest"],
            }
        progress.lowering = (1 - DAMPING) * progress.middle
        relative = {"damping": DAMPING, "lowering": progress.lowering} if self.standard.average else {}
        period = self.model.problem.period
        if period:
            if progress.step is None:
                tables.values[period], tables.margins[period], progress.step = (
                    tables.values[0],
                    tables.margins[0],
                    period - 1,
                )
            for step in range(progress.step, -1, -1):
                own = {"compare": step, "damping": 0, "lowering": 0} | (relative if step == 0 else {})
                ahead = min(step + max(tables.scheme.settings.longest, 1), period)
                change = tables.back_up(step, ahead, step, self._effort(), switches | own)
                progress.step, progress.unsettled = step - 1 if step else None, progress.unsettled + change.unsettled
        else:
            change = tables.back_up(0, progress.layer, 1 - progress.layer, self._effort(), switches | relative)
            progress.layer, progress.unsettled = 1 - progress.layer, change.unsettled
        progress.sweep += 1
        progress.middle = (change.least + change.greatest) / 2
        if partial:
            progress.evaluations += progress.kind == "evaluate"
        else:
            progress.mean = change.mean
            self._plan_next(change)
        if self.recipe.extrapolates and not progress.ending and progress.sweep % LEAP_EVERY == 0:
            self._leap()
        if progress.ending:
            self._finish()
        return change

    def _effort(self) -> Effort:
        progress, options, settings = self.progress, self.model.problem.options, self.tables.scheme.settings
        if progress.kind == "evaluate":
            return Effort(keep=True)
        local = {"uniform": 0.0, "local": 1.0}.get(options.proposal, E("LP", 0.75))
        if progress.kind == "random":
            candidates = options.candidates or int(E("CA", 1))
            return Effort(keep=True, draws=candidates, local=local, polish=int(bool(options.polish)), reach=0.03)
        scan = scan_points(self.model, settings.pieces)
        # The optimizer's first step cycles through scales, so that it also closes in on a minimum at a kink.
        reach = 0.5 / max(scan - 1, 1) * (1, 0.11, 0.013)[progress.searches % 3] if progress.searches > 2 else 0.0
        if progress.settling and self.tables.margins_active:
            return Effort(scan=scan, draws=32 * (scan == 1 and self._smooth), polish=2)
        first = progress.sweep == 0 and options.initial_policy is None
        return Effort(not first, scan, draws=32 * (scan == 1 and self._smooth), local=local, polish=3, reach=reach)

    def _plan_next(self, change: Change) -> None:
        progress, recipe, standard = self.progress, self.recipe, self.standard
        spread = (change.greatest - change.least) / 2
        size = spread if standard.shifts or standard.average else change.mean if standard.loose else change.residual
        if progress.kind == "evaluate":
            progress.evaluations += 1
            allowed = self._evaluations if standard.bound < 1 else min(self._evaluations, 4 + progress.sweep // 4)
            if progress.evaluations >= allowed or not size > recipe.reduction * progress.searched:
                progress.kind = "search"
            return
        progress.searches += progress.kind == "search"
        if progress.settling:
            self._settle_margins()
        ending = self._judge(change)
        if progress.settling and ending != "unbounded":
            return
        if ending == "converged" and progress.kind == "random" and self._needs_proof():
            progress.kind, ending = "search", None
        elif recipe.random:
            progress.kind = "random"
        elif self._evaluations:
            progress.kind, progress.evaluations, progress.searched = "evaluate", 0, size
        progress.ending = ending or ("converged" if not self.final and progress.sweep >= MOST_COARSE_SWEEPS else None)

    def _settle_margins(self) -> None:
        progress, tables = self.progress, self.tables
        few = progress.unsettled <= 1e-4 * tables.grid.size and progress.sweep > 2
        if few or not tables.margins_active or progress.sweep >= MOST_SETTLING_SWEEPS:
            progress.settling = False
            period = self.model.problem.period
            tables.margins[period or 1 - progress.layer] = tables.margins[progress.layer]
        progress.unsettled = 0

    def _judge(self, change: Change) -> str | None:
        probed, feasible = self._probe()
        starts, sample = probed[: self._starts], probed[self._starts :][feasible[self._starts :]]
        starts = (
            starts[feasible[: self._starts]]
            if self.progress.settling
            else np.where(feasible[: self._starts], starts, 0)
        )
        self.convergence.measure(starts, sample)
        if self.progress.settling:
            return None if np.isfinite(change.residual) else "unbounded"
        if (
            self._adaptive
            and self._starts
            and self.standard.loose
            and self.model.cost_range[0] >= 0
            and self.model.discount is ONE
        ):
            self.progress.focus = FOCUS * float(starts.max()) or None
        watched = starts if self._starts else np.median(sample, keepdims=True) if len(sample) else sample
        largest = np.abs(sample).max(initial=0)
        ending = self.convergence.judge(self.standard, self.progress.sweep, change, watched, largest)
        if self._worth_skipping_ahead(ending):
            self.progress.leaps += 1
            self.values[:] += FAR_AHEAD * self.tables.device.xp.asarray(self._last_change())
            self.convergence, ending = Convergence(resumed=self.progress.sweep), None
        if ending is None and self._tolerant and self.progress.sweep >= window_end(self.progress.opened):
            return self._close_window(probed[: self._starts], feasible[: self._starts])
        return ending

    def _worth_skipping_ahead(self, ending: str | None) -> bool:
        """A steady drift can end: at a dear way out, or at a dear way into states with a lower long-run cost."""
        drifts = ending == "stuck" if self.standard.average else ending in ("unbounded", "drifting")
        exact = self.standard.loose is None and self.standard.epsilon < 1e-10 and np.isfinite(self.progress.middle)
        return drifts and not self.progress.leaps and (exact or self.standard.average)

    def _close_window(self, starts: Array, feasible: Array) -> str | None:
        tables, progress, every = self.tables, self.progress, self.tables.grid.size // MOST_WATCHED | 1
        values = np.concatenate([tables.device.host(self.values[::every]), starts])
        watched = values[: len(values) - len(starts)] <= (np.inf if progress.focus is None else progress.focus)
        if tables.margins_active:
            watched &= tables.device.host(tables.margins[progress.layer][::every]) <= tables.scheme.slack
        last, sweeps, progress.opened = self.window, progress.sweep - progress.opened, progress.sweep
        self.window = np.array([values, np.abs(values - last[0]) if last is not None else values * np.nan])
        if last is None or np.isnan(last[1, 0]):
            return None
        tolerance, count = (self.standard.loose or FINE) * self.convergence.scale, len(watched)
        drift, earlier = self.window[1, :count][watched], last[1, :count][watched]
        at_starts = (
            self.window[1, count:][feasible].max(initial=0) if len(starts) else np.median(drift) if len(drift) else 0
        )
        memory = 1 / max(1 - self.standard.bound, 1e-3)
        return "converged" if is_done(drift, earlier, at_starts * self.final, tolerance, memory / sweeps) else None

    def _probe(self) -> tuple[Array, Array]:
        tables = self.tables
        values = tables.device.host(self.values[self._probes]).astype(float)
        if not tables.margins_active:
            return values, np.ones(len(values), bool)
        return values, tables.device.host(tables.margins[self.progress.layer][self._probes]) <= tables.scheme.slack

    def _needs_proof(self) -> bool:
        work = self.tables.grid.size * scanned_plans(self.model) * self.tables.scheme.segment.expectation.rows
        options = self.model.problem.options
        return self.final and (
            options.tolerance is not None
            or not self._smooth
            and work < PROOF_BUDGET
            or self.standard.bound < 1
            and work < PROOF_BUDGET
        )

    def _leap(self) -> None:
        """Aitken's extrapolation: once the values move along one direction by shrinking amounts, go to the limit."""
        progress, values = self.progress, self.values
        if progress.settling or self.standard.average or self.tables.grid.size > MOST_LEAPT:
            return
        if self.earlier is None:
            self.earlier = values.copy()
            return
        probed, feasible = self._probe()
        trend, last = (
            (probed - self.tables.device.host(self.earlier[self._probes])) * feasible,
            np.array(progress.trend),
        )
        progress.trend = trend.tolist()
        overlap = (trend * last).sum() if len(last) else 0
        alignment = overlap**2 / ((trend**2).sum() * (last**2).sum()) if overlap > 0 else 0
        if alignment > 0.998:
            ratio = min(overlap / (last**2).sum(), self.standard.bound**LEAP_EVERY)
            if 0.5 < ratio < (1 if self.standard.bound < 1 else 1 - 1e-6 if alignment > 1 - 1e-9 else 0.97):
                self.earlier -= values
                self.earlier *= ratio / (1 - ratio)
                values -= self.earlier
                progress.trend, self.convergence.recent = [], []
        self.earlier[:] = values

    def _finish(self) -> None:
        """Apply MacQueen's shift."""
        shift, period = self.convergence.shift, self.model.problem.period or 0
        if self.standard.shifts:
            self.values[:] += shift
            for step in range(1, period):
                self.tables.values[step] += self.model.discount.data ** (period - step) * (shift + self.progress.middle)

    @property
    def ending(self) -> str | None:
        return self.progress.ending

    @property
    def error(self) -> float:
        return self.convergence.error / (self.model.problem.period or 1 if self.standard.average else 1)

    @property
    def proven(self) -> bool:
        """Whether `error` is what ended the iteration."""
        return self.convergence.error <= self.convergence.target

    @property
    def share_done(self) -> float:
        return self.convergence.share_done

    def verdict(self, warnings: list[str]) -> Literal["converged", "limit"]:
        if self.ending == "drifting" and self._drifting().any():
            warnings.append(
                "from some states, though not from the starts, the total is unbounded; they count as infeasible"
            )
        if self.ending in ("stuck", "drifting") and self.standard.tolerance and not self.standard.average:
            if self.ending == "stuck" or not self._drifting().any():
                warnings.append(
                    f"the error stopped falling at {self.error:.3g}, above solver.tolerance: rounding or cubic "
                    "interpolation allows no less; try precision: double or interpolation: multilinear"
                )
                return "limit"
        return "converged"

    def _last_change(self) -> Array:
        before = self.tables.values[self.model.problem.period or 1 - self.progress.layer]
        return self.tables.device.host(self.values - before)

    def _drifting(self) -> Array:
        return (
            np.abs(self._last_change()) * self.progress.sweep
            > 0.1 * np.abs(self.tables.device.host(self.values)) + self.convergence.scale * ROUGH
        )

    def legacy(self, release: bool) -> tuple[Grid, Array, Array] | None:
        """A finer grid's first guess. `release` frees the other tables, after which this iteration cannot go on."""
        tables, host = self.tables, self.tables.device.host
        kept = tables.grid, np.array(host(self.values)), host(tables.policy)
        if release:
            del self.tables, self.earlier
        return None if self.ending == "unbounded" else kept

    def stored(self) -> Stored:
        tables, host, period = self.tables, self.tables.device.host, self.model.problem.period
        layers, gain = slice(None) if period else slice(self.progress.layer, self.progress.layer + 1), None
        margins = host(tables.margins[layers]) if tables.margins_active else None
        if self.standard.average:
            gain = np.asarray(self.progress.middle)
            if self.ending == "stuck":  # the long-run cost differs from state to state
                gain = (self._last_change() + self.progress.lowering) / (1 - DAMPING)
            gain = np.asarray(gain / (period or 1))
        if self.ending == "drifting" and (drifting := self._drifting()).any():
            margins = np.where(
                drifting, 1, np.full_like(host(tables.values[layers]), -1) if margins is None else margins
            )
        values = host(tables.values[layers])
        if period:
            values = np.concatenate([values[:-1], values[:1]])
        return Stored(tables.grid, values, host(tables.policy), margins, gain)

    def checkpoint(self) -> Checkpoint:
        facts, arrays = self.tables.state()
        facts |= {"progress": asdict(self.progress), "convergence": asdict(self.convergence)}
        optional = {"earlier": self.earlier, "window": self.window}
        return Checkpoint(facts, arrays | {name: array for name, array in optional.items() if array is not None})

    def restore(self, checkpoint: Checkpoint) -> None:
        facts, arrays = checkpoint.facts, checkpoint.arrays
        self.tables.restore(facts, arrays)
        self.progress, self.convergence = Progress(**facts["progress"]), Convergence(**facts["convergence"])
        self.earlier = self.tables.device.xp.asarray(arrays["earlier"]) if "earlier" in arrays else None
        self.window = arrays.get("window")


def _least_cost(tables: Tables) -> float:
    from dpcli.expr.interval import bounds

    model = tables.scheme.model
    return bounds([model.motion.cost], model.ranges)[0][0] if model.motion.cost is not ZERO else 0
