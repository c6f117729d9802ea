"""How a problem is discretised on a grid: everything that its kernels are compiled from."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from dpcli.bellman.expectation import Expectation, Product
from dpcli.bellman.noise_rules import expectation_for, rule_name, summed_noises
from dpcli.bellman.opponent import reply_search
from dpcli.bellman.segment import STRIDE, Segment
from dpcli.expr.graph import ONE, Node, ordered, substitute, variable
from dpcli.expr.operations import JUMPS
from dpcli.grid.elimination import action_stages, eliminated
from dpcli.grid.grid import Grid
from dpcli.grid.lanes import Axes, GridLanes
from dpcli.grid.post_decision import PostDecision, grids_after
from dpcli.jit.trace import F32, I32, I64
from dpcli.model.margins import DOUBLE_SLACK, SINGLE_SLACK
from dpcli.model.sampling import is_discrete
from dpcli.model.step import Model, Motion
from dpcli.records import record


@record
class Settings:
    """The solver's options with every `auto` decided. Plain data, saved with the run."""

    interpolation: str
    length: Literal["step", "fixed", "cell", "ladder"]
    longest: int
    """The most steps in a segment that the user asked for, or 0 where it follows the grid."""
    strides: bool
    """Whether a leg is one long step of the integrator, as long as suits the state."""
    pieces: int
    expectation: str
    samples: int | None
    real: str
    in_place: bool
    random: bool
    regulated: bool
    """Whether local regulators take over from the table near the equilibria."""
    dips: bool
    """Whether cubic interpolation may go below all the corners of a cell."""
    textbook: bool
    """Whether the user fixed the interpolation, so that nothing may be read exactly instead of from the table."""
    wide: bool
    """Whether offsets need 64 bits."""

    def expectation_of(self, model: Model, motion: Motion, later: Sequence[Node] = ()) -> Expectation:
        legs = 1 if self.length == "step" else max(self.longest, 2)
        return expectation_for(model, motion, self.expectation, self.samples, legs, later)


class TableAxes(Axes):
    """Of the table that backups read."""


class Scheme:
    """`grid` stands for every grid with the same kinds of axes."""

    def __init__(self, model: Model, settings: Settings, grid: Grid) -> None:
        self.model, self.settings, self.grid = model, settings, grid
        self.index = I64 if settings.wide else I32
        motion: Motion = model.motion_over(variable(STRIDE)) if settings.strides else model.backed_up
        self.post_decision: tuple[PostDecision, ...] = ()
        summed = summed_noises(model, settings.expectation, settings.length == "step")
        if summed and model.preserves.mean:
            smooth = settings.expectation == "auto" and not settings.textbook and settings.samples is None
            exact = [noise for noise in summed if smooth or is_discrete(noise)]
            motion, self.post_decision = eliminated(model, grid, exact, continuous=not settings.textbook)
        later: list[Node] = []
        jumps = any(node.op in JUMPS for node in ordered([model.terminal]))
        if model.problem.horizon and self.exact_terminal and jumps:
            later = substitute([model.terminal], dict(zip(model.problem.state_names, motion.moved, strict=True)))
        expectation = settings.expectation_of(model, motion, later)
        undiscounted = model.discount is ONE and model.problem.criterion == "total" and model.preserves.affinity
        may_idle = undiscounted and not (model.problem.horizon or model.problem.period or self.post_decision)
        self.segment = Segment(model, motion, expectation, settings.length, settings.pieces, may_idle)

    @property
    def slots(self) -> int:
        """The actions in a plan."""
        return len(self.model.problem.actions) * self.settings.pieces

    @property
    def in_place(self) -> bool:
        """The expectation at post-decision states is taken of the whole last sweep."""
        return self.settings.in_place and not self.post_decision

    @property
    def slack(self) -> float:
        return SINGLE_SLACK if self.settings.real == F32 else DOUBLE_SLACK

    def describe(self, longest: int, strides: tuple[float, float] = (1, 1)) -> dict[str, Any]:
        """What was chosen, for the user. A segment has up to `longest` legs, each of between `strides` steps."""
        settings, expectation = self.settings, self.segment.expectation
        segment = {"step": "1 step", "fixed": f"{longest} steps", "cell": "cell", "ladder": f"1 to {longest} steps"}
        if settings.strides:
            segment["fixed"] = "{:.3g} to {:.3g} steps".format(*(longest * end for end in strides))
        chosen = {"interpolation": settings.interpolation} if self.grid.continuous else {}
        chosen |= {"segment": segment[settings.length], "precision": "single" if settings.real == F32 else "double"}
        chosen["schedule"] = "in-place" if self.in_place else "synchronous"
        if self.model.opposed:
            chosen["opponent"] = f"{reply_search(self.model).tries} tries"
        if self.model.averaged:
            rule = rule_name(expectation)
            once = ", then ".join(each.describe() for each in self.post_decision)
            parts = [f"{rule}, {expectation.rows} outcomes"] * (expectation.rows > 1 or not once)
            chosen["expectation"] = "; ".join(parts + [f"once a sweep: {once}"] * bool(once))
        return chosen | ({"near rest": "local model"} if settings.regulated else {})

    @property
    def exact_terminal(self) -> bool:
        averaged = self.model.terminal.uses(state.name for each in self.post_decision for state in each.states)
        return not (
            self.settings.textbook
            or averaged
            or any(each.cost.names or each.factor.names for each in self.post_decision)
        )

    @cached_property
    def action_stages(self) -> tuple[PostDecision, ...]:
        """Those of a `staged_search`, which the audit ends by asking for a denser scan."""
        model, segment, problem = self.model, self.segment, self.model.problem
        plain = problem.horizon and segment.length == "step" and not (problem.stops or problem.beyond_the_mean)
        # The values of a gridded action move with its bounds, so those at a nearby node may not be allowed.
        gridded = [model.action_bounds[k] for k, name in enumerate(problem.action_names) if name in problem.grid]
        steady = all(end.is_constant for ends in gridded for end in ends)
        unasked = not (self.settings.textbook and self.grid.continuous) and model.rigour.reads_expressions
        if (
            not (plain and steady and unasked and isinstance(segment.expectation, Product))
            or model.rigour.search
            or self.zooms
        ):
            return ()
        return action_stages(model, self.grid, segment.motion, self.post_decision, segment.expectation.outcomes)

    def stages_to(self, place: int) -> tuple[PostDecision, ...]:
        """Those of the noise and then those of the actions, up to the one at `place`."""
        return (*self.post_decision, *(self.action_stages if place >= len(self.post_decision) else ()))[: place + 1]

    @cached_property
    def stages_can_fail(self) -> bool:
        return any(each.can_fail for each in self.post_decision)

    @cached_property
    def zooms(self) -> bool:
        """Whether the last steps may have grids of their own; see `zoom`."""
        narrowed = self.model.final_margin.uses(axis.state.name for axis in self.grid.axes if axis.is_even)
        bounded = all(noise.is_bounded for noise in self.model.noises)
        return narrowed and bounded and not (self.settings.textbook or self.post_decision)

    @cached_property
    def nodes(self) -> GridLanes:
        return GridLanes(self.grid, Axes, self.index)

    @cached_property
    def table(self) -> GridLanes:
        """The grid that backups read: the states' own, but for its post-decision axes."""
        return GridLanes(grids_after(self.post_decision, self.grid)[-1], TableAxes, self.index)
