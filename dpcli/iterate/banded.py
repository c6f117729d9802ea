"""Solving a linear equation directly, given only products with its matrix, where that has a narrow band.

Chains that mix slowly are those that take small steps, so their entries lie within some width w of the diagonal.
Columns 2w + 1 apart then share no row, and one product gives them all. In blocks of w the matrix is tridiagonal, and
cyclic reduction eliminates every other block until one is left. A full matrix is the case of one block.
"""

from collections.abc import Callable

import numpy as np

from dpcli.expr.operations import Array

Product = Callable[[Array], Array]
CUTS = (1 / 32, 1 / 2, 31 / 32)
NARROWEST = 2


def band_width(product: Product, size: int) -> int:
    """The farthest that an entry reaches across a few cuts, and a quarter more for what lies between them."""
    positions, farthest = np.arange(size), 0.0
    for cut in (int(share * size) + 0.5 for share in CUTS):
        for side in (positions < cut, positions > cut):
            reached = positions[(product(side * 1.0) != 0) & ~side]
            farthest = max(farthest, np.abs(reached - cut).max(initial=0))
    width = int(1.25 * farthest) + NARROWEST
    return width if 4 * width < size else size


def blocks_of(product: Product, size: int, width: int) -> Array:
    """Those below, on and above the diagonal, as (3, blocks, width, width), with ones on the diagonal past the end."""
    period, rows = min(2 * width + 1, size), np.arange(size)
    blocks = np.zeros((3, -(-size // width), width, width))
    blocks[1, -1] = np.eye(width)
    for colour in range(period):
        entries = product((rows % period == colour) * 1.0)
        columns = rows + (colour - rows + width) % period - width if period < size else np.full(size, colour)
        inside = (columns >= 0) & (columns < size)
        (down, row), (across, column) = divmod(rows[inside], width), divmod(columns[inside], width)
        blocks[1 + across - down, down, row, column] = entries[inside]
    return blocks


class Elimination:
    """Of a block-tridiagonal matrix of `size` rows. Raises LinAlgError where a block is singular."""

    def __init__(self, blocks: Array, size: int) -> None:
        self.blocks, self.size, self._levels = blocks, size, list[tuple[Array, ...]]()
        below, on, above = blocks
        while len(on) > 1:
            inverse, odd = np.linalg.inv(on[1::2]), len(on) // 2
            # Each even row takes in the odd row before it, and the one after it.
            before, after = below[2::2] @ inverse[: len(on) - odd - 1], above[: 2 * odd : 2] @ inverse
            back, forth, count = below[1::2], above[1::2], len(before)
            self._levels.append((inverse, before, after, back, forth[:count]))
            below, on, above = np.zeros_like(on[::2]), on[::2].copy(), np.zeros_like(on[::2])
            on[1:] -= before @ forth[:count]
            on[:odd] -= after @ back
            below[1:], above[:odd] = -before @ back[:count], -after @ forth
        self._last = np.linalg.inv(on)

    def solve(self, right: Array) -> Array:
        count, width = self.blocks.shape[1:3]
        rest, set_aside = np.append(right, np.zeros(count * width - len(right))).reshape(count, width, 1), []
        for _, before, after, _, _ in self._levels:
            odd, rest = rest[1::2], rest[::2].copy()
            rest[1:] -= before @ odd[: len(before)]
            rest[: len(after)] -= after @ odd
            set_aside.append(odd)
        x = self._last @ rest
        for (inverse, _, _, back, forth), odd in zip(self._levels[::-1], set_aside[::-1], strict=True):
            odd = odd - back @ x[: len(odd)]
            odd[: len(forth)] -= forth @ x[1:]
            even, x = x, np.empty((len(x) + len(odd), width, 1))
            x[::2], x[1::2] = even, inverse @ odd
        return x.ravel()[: len(right)]
