"""A sparse matrix that multiplies vectors. Importing SciPy's would take as long as a small solve."""

from functools import cache

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel
from dpcli.jit.memory import Block, buffer
from dpcli.jit.trace import F64, I32, Target


class Sparse:
    """`rows`, `columns` and `entries` broadcast together. Entries at one place add up."""

    def __init__(self, rows: Array, columns: Array, entries: Array, height: int) -> None:
        rows, columns, entries = np.broadcast_arrays(rows, columns, entries)
        used = entries != 0
        self._height, self._count, self._kernel = height, int(used.sum()), _compiled().copy()
        self._kernel.bind({"rows": rows[used].astype(np.int32), "columns": columns[used].astype(np.int32)})
        self._kernel.bind({"entries": entries[used].astype(float, copy=False)})

    def __matmul__(self, vector: Array) -> Array:
        product = np.zeros(self._height)
        self._kernel.bind({"vector": np.ascontiguousarray(vector, float), "product": product})
        self._kernel.run(0, self._count)
        return product


@cache
def _compiled() -> Kernel:
    def add_entry(block: Block) -> None:
        row, column = (buffer(name, I32)[block.start] for name in ("rows", "columns"))
        buffer("product").put(row, buffer("product")[row] + buffer("entries")[block.start] * buffer("vector")[column])

    return Kernel(add_entry, Target(F64, 1))
