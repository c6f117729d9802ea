"""The kernel that backs up a block of a grid's nodes or, given `Batch.states`, any states at all.

A sweep in place is cut into tiles that depend on the grid and the machine alone. A tile reads its own new values and
the last sweep's elsewhere, so the result is the same for any number of threads, and the update is still a contraction.
"""

from collections.abc import Callable
from functools import lru_cache, partial

from dpcli.bellman.arguments import Batch, Clock, Sweep, Written, in_sample
from dpcli.bellman.backup import BACKUP_ARGUMENTS, back_up
from dpcli.bellman.points import point_of
from dpcli.bellman.segment import STRIDE
from dpcli.grid.continuation import Fresh, GridContinuation, InPlace
from dpcli.grid.lanes import Axes
from dpcli.grid.scheme import Scheme, TableAxes
from dpcli.jit import maths
from dpcli.jit.arguments import Arguments, Bytes, Real
from dpcli.jit.flow import Variable, branch
from dpcli.jit.graph import on_lanes
from dpcli.jit.kernel import Kernel
from dpcli.jit.lanes import Lane, any_lane, clamp, minimum, select
from dpcli.jit.memory import Block, parameter
from dpcli.jit.trace import ACTIVE, I32, Target


class Strides(Arguments):
    """A long step of the integrator covers as many steps as take the state across `cells` cells, between two limits.
    `authority` is the square of the cells a step that the actions add to its speed."""

    least: Real = Real(default=1.0)
    most: Real = Real(default=1.0)
    cells: Real = Real(default=1.0)
    authority: Real = Real(default=1.0)


class Calm(Arguments):
    blocks: Bytes = Bytes(default=None)
    """For an adaptive schedule: 1 for each block that hardly changed."""


def _stride(scheme: Scheme, values: dict[str, Lane]) -> Lane:
    model = scheme.model
    problem, speed = model.problem, Strides.authority
    middle = on_lanes([(low + high) * 0.5 for low, high in model.action_bounds], values)
    rates = [model.timed(problem.derivatives[name]) for name in problem.state_names]
    for k, rate in enumerate(on_lanes(rates, values | dict(zip(problem.action_names, middle, strict=True)))):
        cells = rate * (parameter(problem.dt) / scheme.nodes.width(k))
        speed = speed + cells * cells
    return clamp(Strides.cells / maths.sqrt(speed), Strides.least, Strides.most)


def _in_place(scheme: Scheme, walk: Block) -> tuple[Block, Fresh]:
    """The block to work on, which in a backward sweep counts from its tile's end, and the nodes done before it."""
    width, tile, backward = ACTIVE.get().target.width, InPlace.tile, Sweep.backward
    first = walk.start / tile * tile
    last = minimum(first + tile, (walk.end + (width - 1)) / width * width)
    block = Block(select(backward, first + last - width - walk.start, walk.start), walk.end)
    low = select(backward, block.start + width, first)
    count = select(backward, minimum(last, block.end), block.start) - low
    return block, Fresh(low.to(scheme.index), count.to(scheme.index))


def _states(scheme: Scheme, block: Block) -> dict[str, Lane]:
    names = scheme.model.problem.state_names
    state = [Variable(0) for _ in names]
    with branch(Batch.states.is_given):
        for x, given in zip(state, point_of(scheme.model, block)[0], strict=True):
            x.set(given)
    with branch(~Batch.states.is_given):
        for x, node in zip(state, scheme.nodes.node(scheme.nodes.digits(block.start)), strict=True):
            x.set(node)
    values = {name: x.get() for name, x in zip(names, state, strict=True)} | {"step": Clock.step}
    return values | {STRIDE: _stride(scheme, values)} if scheme.settings.strides else values


def _sweep(scheme: Scheme, walk: Block) -> None:
    settings, whole = scheme.settings, Block(walk.start, Batch.count)
    block, fresh = _in_place(scheme, whole) if scheme.in_place else (whole, None)
    continuation = GridContinuation(
        scheme.model,
        scheme.table,
        settings.interpolation,
        fresh,
        settings.regulated,
        scheme.exact_terminal,
        settings.dips,
        scheme.zooms,
        scheme.stages_can_fail,
    )
    position = block.start / ACTIVE.get().target.width
    skipped = Variable(~in_sample(block.start.to(I32), Sweep.salt, Sweep.thinning), varying=False)
    with branch(Sweep.skips_calm):
        skipped.set(Calm.blocks[position] > 0)
    with branch(skipped.get()):
        Written.after.store(block, Written.before.load(block))
    with branch(~skipped.get()):
        moving = back_up(scheme.segment, continuation, block, _states(scheme, block), settings.random)
        with branch(Sweep.calm_below > 0):
            Calm.blocks.put(position, ~any_lane(moving))


@lru_cache(maxsize=4)
def _compiled(scheme: Scheme, target: Target, kernel_class: Callable[..., Kernel]) -> Kernel:
    takes = *BACKUP_ARGUMENTS, Axes, TableAxes, InPlace, Strides, Calm
    return kernel_class(partial(_sweep, scheme), takes, target)


def sweep_kernel(scheme: Scheme, target: Target, kernel_class: Callable[..., Kernel] = Kernel) -> Kernel:
    """With arguments of its own."""
    return _compiled(scheme, target, kernel_class).copy()
