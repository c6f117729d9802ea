"""Values for the infeasible nodes that border the feasible set, which interpolation reads.

A backup gives such a node the cost of its least infeasible action. That is the value's natural continuation where the
system can recover, but it can be too low, and a policy would then gain by leaning on the boundary at every step. So
the node is raised to the mean of its feasible neighbours, or to their straight-line continuation where that is safe:
with a horizon, or where the node has no cost of its own. Without a discount or a horizon it may exceed that mean
by a fixed penalty at most, since a node that never recovers would grow for ever.
"""

from dpcli.bellman.singular_ends import barely_failing
from dpcli.grid.scheme import Scheme
from dpcli.jit.arguments import Arguments, Real, Reals
from dpcli.jit.flow import Variable, branch, loop
from dpcli.jit.lanes import Lane, maximum, minimum, number, select
from dpcli.jit.memory import Block
from dpcli.jit.trace import BOOL
from dpcli.model.transition import slack


class Ghosts(Arguments):
    values: Reals = Reals()
    margins: Reals = Reals()
    backups: Reals = Reals()
    """What the sweep gave the infeasible nodes."""
    penalty: Real = Real()


def fill_ghosts(scheme: Scheme, block: Block) -> None:
    """In place: it reads only feasible nodes and changes only infeasible ones."""
    grid, values, margins = scheme.nodes, Ghosts.values, Ghosts.margins
    own_margin = margins.load(block)
    with branch(block.active & (own_margin > slack())):
        digits = grid.digits(block.start)
        level, rise, count, lines = (Variable(0) for _ in range(4))

        def neighbour(direction: Lane, distance: int) -> tuple[Lane, Lane]:
            offset, exists = number(0, grid.index), number(True, BOOL)
            for k, (axis, digit) in enumerate(zip(scheme.grid.axes, digits, strict=True)):
                if axis.points:
                    rest, size = direction / 3, grid.count(k)
                    digit, direction = digit + (direction - rest * 3 - 1) * distance, rest
                    exists = exists if axis.state.wraps else exists & (digit >= 0) & (digit < size)
                    digit = select(digit < 0, digit + size, select(digit >= size, digit - size, digit))
                offset = offset + digit.to(grid.index) * grid.stride(k)
            return values[offset], exists & (margins[offset] <= slack())

        with loop(3 ** len(scheme.grid.continuous)) as direction:
            near, feasible = neighbour(direction, 1)
            with branch(feasible & (own_margin > slack())):
                far, in_line = neighbour(direction, 2)
                level.add(select(feasible, near, 0))
                count.add(number(feasible))
                rise.add(select(feasible & in_line, 2 * near - far, 0))
                lines.add(number(feasible & in_line))
        own, hard = Ghosts.backups.load(block), (own_margin >= 1) | (own_margin == barely_failing())
        flat = level.get() / count.get()
        straight = select(lines.get() > 0, rise.get() / lines.get(), flat)
        if scheme.model.problem.horizon is not None:
            ghost = select(hard, straight, select(lines.get() > 0, maximum(own, straight), own))
        else:
            ghost = maximum(flat, minimum(select(hard, straight, own), flat + Ghosts.penalty))
        values.store(block, select(own_margin > slack(), select(count.get() > 0, ghost, own), values.load(block)))
