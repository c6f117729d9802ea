"""A sparse matrix that multiplies vectors. Importing SciPy's would take as long as a small solve."""

from functools import cache

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.arguments import Arguments, Ints, Reals
from dpcli.jit.kernel import Kernel
from dpcli.jit.memory import Block
from dpcli.jit.trace import F64, Target


class Entries(Arguments):
    rows: Ints = Ints()
    columns: Ints = Ints()
    entries: Reals = Reals()


class Vectors(Arguments):
    factor: Reals = Reals()
    product: Reals = Reals()


class Sparse:
    """`rows`, `columns` and `entries` broadcast together. Entries at one place add up."""

    def __init__(self, rows: Array, columns: Array, entries: Array, height: int) -> None:
        rows, columns, entries = np.broadcast_arrays(rows, columns, entries)
        used = entries != 0
        self._height, self._count, self._kernel = height, int(used.sum()), _compiled().copy()
        rows, columns = rows[used].astype(np.int32), columns[used].astype(np.int32)
        self._kernel.bind(Entries(rows=rows, columns=columns, entries=entries[used].astype(float, copy=False)))

    def __matmul__(self, vector: Array) -> Array:
        product = np.zeros(self._height)
        self._kernel.bind(Vectors(factor=np.ascontiguousarray(vector, float), product=product))
        self._kernel.run(0, self._count)
        return product


@cache
def _compiled() -> Kernel:
    def add_entry(block: Block) -> None:
        row, column = Entries.rows[block.start], Entries.columns[block.start]
        Vectors.product.put(row, Vectors.product[row] + Entries.entries[block.start] * Vectors.factor[column])

    return Kernel(add_entry, (Entries, Vectors), Target(F64, 1))
