"""The standing decisions for iterating on one grid: what it must meet, how hard it searches, what it may skip."""

from dataclasses import dataclass

import numpy as np

from dpcli.bellman.search import Effort, is_even
from dpcli.expr.graph import ONE
from dpcli.expr.interval import bounds
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.solvers.choices import LARGE, Recipe, continuous_actions, discount_bound, scan_points, scanned_plans
from dpcli.solvers.convergence import EXACT, FINE, ROUGH, Standard
from dpcli.sweep.scheme import Scheme
from dpcli.tables.grid import Grid

FULL_EVERY = 7
"""An adaptive schedule updates every node once in this many sweeps; odd, so that it does so in both directions."""
CALM = 0.3
"""Between those it skips the blocks that last changed by less than this share of the mean change."""
FOCUS = 1.4
"""Where no cost is negative, a best path never visits a state dearer than its start. Beyond this many times the
dearest start, nodes count as settled."""
NEAR = 1
LOCAL_SHARE = 0.75
MOST_BLUR = 0.12
"""A costly grid is iterated until its error is about what its resolution adds anyway, or this share of the scale."""
LEAST_SWEEPS = 50
COSTLY = 5e6
"""Nodes times corners from which a sweep takes long enough for that to matter."""
VERY_COSTLY = 50
"""In units of COSTLY. A finer grid lowers all values by nearly one amount, which takes hundreds of sweeps to spread
from the goal and hardly changes the policy; on such a grid that is not worth waiting for."""
TRIAL_EVERY, TRIAL_GAIN = 2 * FULL_EVERY, 0.02
COARSE_SWEEPS = (-2.5, -1.5, 0, 1, 2), (2000, 300, 250, 150, 60)
"""The most sweeps on a grid that is not final, by the logarithm of its cost relative to COSTLY."""
FINAL_SWEEPS = (-2.5, -1, 0), (50_000, 3000, 1000)
"""The same for the final grid, where nothing guarantees an end and the user has set no limit."""
PROOF_BUDGET = 3e8
"""Evaluations of Q that random actions will spend unasked on a search that proves convergence."""
LAUNCH_NODES = 8000
"""Launching a sweep costs about as much as evaluating this many nodes."""


@dataclass(frozen=True)
class Pace:
    scheme: Scheme
    recipe: Recipe
    final: bool
    """A grid that is not final only has to give the next a good first guess."""
    standard: Standard
    first_kind: str
    in_place: bool
    adaptive: bool
    focuses: bool
    tolerant: bool
    """Whether some nodes may go on moving for ever."""
    proves: bool
    """Whether a search must confirm what random sweeps suggest."""
    searches_near: bool
    """Whether most searches try only the actions next to the kept one, so that a full one must confirm them too."""
    cold: int
    """How many full searches come before those."""
    evaluations: int
    most_sweeps: float
    judged_by_policy: bool
    """Whether the iteration also ends once the policy's real cost has stopped improving."""
    scan: int

    def effort(self, kind: str, searches: int, settling: bool) -> Effort:
        """`searches` have been done on this grid; `settling` margins need the same plans tried every sweep."""
        model = self.scheme.model
        options = model.problem.options
        local = {"uniform": 0.0, "local": 1.0}.get(options.proposal, LOCAL_SHARE)
        if kind == "evaluate":
            return Effort(keep=True)
        if kind == "random":
            draws = options.candidates or 1
            return Effort(keep=True, draws=draws, local=local, polish=int(bool(options.polish)), reach=0.03)
        if kind == "near":
            return Effort(keep=True, scan=1, near=NEAR)
        draws = 32 if self.scan == 1 and continuous_actions(model) else 0
        if settling:
            return Effort(scan=self.scan, draws=draws, polish=2)
        # The optimizer's first step cycles through scales, so that it also closes in on a minimum at a kink.
        reach = 0.5 / max(self.scan - 1, 1) * (1, 0.11, 0.013)[searches % 3] if searches > 2 else 0.0
        return Effort(searches > 0 or options.initial_policy is not None, self.scan, draws, local, 3, reach)


def pace_for(scheme: Scheme, grid: Grid, recipe: Recipe, final: bool, warm: bool, blur: float) -> Pace:
    """A `warm` grid has had a first guess. `blur` is the relative error that its resolution is expected to make."""
    model, settings = scheme.model, scheme.settings
    problem, options, bound = model.problem, model.problem.options, discount_bound(model)
    average, smooth, large = problem.criterion == "average", continuous_actions(model) > 0, grid.size >= LARGE
    in_place = settings.in_place and not scheme.shared
    adaptive = options.schedule == "adaptive" or (options.schedule == "auto" and large and in_place)
    adaptive = adaptive and not (problem.period or average)

    weight = grid.size * 2 ** len(grid.continuous) / COSTLY
    costly, blurred = weight >= 1, False
    inexact = settings.interpolation == "cubic" or smooth or (recipe.random and bool(grid.continuous))
    loose = None
    if not final or (inexact and options.tolerance is None):
        loose = ROUGH if not final or (costly and not settings.textbook) or (recipe.random and smooth) else 10 * FINE
        if not final and (settings.textbook or model.noises):  # here the next grid differs so little that it shows
            loose = min(loose, max(0.1 * blur, FINE)) if settings.textbook else EXACT
        affordable = min(blur, MOST_BLUR) * min(weight, 1) ** 1.3
        if final:  # its error is the user's, so only a very costly grid stops that early
            affordable = min(blur * min(0.1 * weight ** (0.5 if costly else 0.8), 1), MOST_BLUR)
        affordable *= not (settings.textbook or model.noises)
        loose, blurred = max(loose, affordable), affordable > loose
    endless = not (problem.stops or settings.near_rest or settings.strides) and settings.length == "step"
    standard = Standard(
        tolerance=options.tolerance,
        bound=bound,
        epsilon=float(np.finfo(NUMPY_TYPES[settings.real]).eps),
        nodes=grid.size,
        patience=2 * sum(grid.shape) if problem.stops else 0,
        least_sweeps=int(min(LEAST_SWEEPS, 2 / (1 - bound + 1e-9))) if costly or blurred else 0,
        average=average,
        shifts=endless and model.discount.is_constant and bound < 1 and not (in_place or adaptive),
        loose=loose,
        lag=1 / bound if problem.period and bound else 1.0,
    )

    work, plans = grid.size * scheme.segment.expectation.rows, scanned_plans(model)
    evaluations, near_plans = recipe.evaluations, (2 * NEAR + 1) ** len(problem.actions)
    searches_near = options.method == "auto" and all(is_even(model, action) for action in problem.actions)
    searches_near = (
        searches_near and settings.pieces == 1 and plans > 4 * near_plans and work * plans > 1e6 and bound < 1
    )
    if options.method == "auto":  # for about as long as a search takes
        tries = (near_plans if searches_near else plans) + 9 * continuous_actions(model)
        evaluations = min(evaluations, int(3 + 1.5 * tries * work / (work + LAUNCH_NODES)))
    if bound == 1 and not (grid.continuous or average) and bounds([model.motion.cost], model.ranges)[0][0] <= 0:
        evaluations = 0  # around a cycle that costs nothing, a policy's own values can pass for the best ones
    first_kind = "random" if recipe.random and (warm or options.method != "auto") else "search"
    first_kind = "search" if model.can_fail else "near" if searches_near and warm else first_kind
    capped = not final or (loose is not None and bound == 1 and not (options.max_sweeps or options.max_seconds))
    cheap_proof = work * plans < PROOF_BUDGET and (bound < 1 or not smooth)
    return Pace(
        scheme=scheme,
        recipe=recipe,
        final=final,
        standard=standard,
        first_kind=first_kind,
        in_place=in_place,
        adaptive=adaptive,
        focuses=adaptive and loose is not None and model.cost_range[0] >= 0 and model.discount is ONE,
        tolerant=bool(grid.continuous)
        and not average
        and (loose is not None or (bound == 1 and not options.tolerance)),
        proves=final and (options.tolerance is not None or cheap_proof),
        searches_near=searches_near,
        cold=-1 if warm else 1,
        evaluations=evaluations,
        most_sweeps=np.interp(np.log10(weight), *(FINAL_SWEEPS if final else COARSE_SWEEPS)) if capped else np.inf,
        judged_by_policy=final
        and weight > VERY_COSTLY
        and settings.strides
        and not options.tolerance
        and len(problem.starts) > 0,
        scan=scan_points(model, settings.pieces),
    )
