"""A grid's tables as files. `value.npy` and `policy.npy` are the user's view; where some nodes are infeasible, the
finite tables that interpolation needs and the margins are saved beside them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dpcli.audit.solution import NodeTables, Solution
from dpcli.expr.graph import constant, where
from dpcli.expr.operations import Array
from dpcli.grid.grid import Axis, Grid
from dpcli.grid.scheme import Scheme
from dpcli.iterate.saved import shaped_arrays
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.model.margins import DOUBLE_SLACK, SLACK, worst_of


@contextmanager
def _npy(file: Path, shape: tuple[int, ...], dtype: Any) -> Iterator[BinaryIO]:
    """A stream for an array's entries in order, so that no whole copy is ever held."""
    with file.open("wb", buffering=1 << 20) as stream:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        yield stream


def _shapes(scheme: Scheme, grid: Grid) -> tuple[tuple[int, ...], tuple[int, ...]]:
    problem = scheme.model.problem
    steps = problem.horizon or problem.period
    return (steps + 1,) * bool(steps) + grid.shape if steps else grid.shape, (
        *([steps] if steps else []),
        *grid.shape,
        len(problem.actions),
    )


def save_tables(scheme: Scheme, grid: Grid, stored: NodeTables, folder: Path, solution: Solution) -> dict[str, Any]:
    """At a step whose grid has closed in, the user's view of the whole grid is read from the `solution`."""
    model, dtype = scheme.model, stored.values.dtype
    problem, (value_shape, policy_shape) = model.problem, _shapes(scheme, grid)
    own = where(model.stopped, -1, model.state_margin)
    holes = stored.margins is not None or not own.is_constant

    def infeasible(step: int, rows: slice, flat: slice) -> Array:
        tested = worst_of([own, where(model.stopped, -1, model.final_margin)]) if step == problem.horizon else own
        now, fails = step % problem.period if problem.period else step, np.zeros(1, bool)
        if tested is not constant(-1):
            fails = grid.evaluate([tested], rows, step=now, **{SLACK.data: DOUBLE_SLACK})[0] > DOUBLE_SLACK
        return (
            fails if stored.margins is None else fails | (stored.margins[step, flat] > scheme.slack - solution.back_off)
        )

    def layer(step: int, rows: slice, flat: slice, masked: bool) -> tuple[Array, Array, Array]:
        """The values, the actions by node, and which nodes are infeasible."""
        if masked and stored.boxes is not None and (stored.boxes[step] != stored.boxes[-1]).any():
            states = grid.states(np.arange(flat.start, flat.stop))
            values = solution.values(states, step)
            return values * problem.sign, solution.controller("auto")(states, step).T, np.isinf(values)
        actions = stored.policy[min(step, len(stored.policy) - 1), : len(problem.actions), flat].T
        mask = infeasible(step, rows, flat) if masked and (holes or step == problem.horizon) else nowhere
        return stored.values[step, flat] * (stored.sign * problem.sign), actions, mask

    found, slabs, nowhere = stored.boxes is not None, list(grid.slabs()), np.zeros(0, bool)
    for prefix in ("", "finite_"):
        with _npy(folder / f"{prefix}value.npy", value_shape, dtype) as values:
            with _npy(folder / f"{prefix}policy.npy", policy_shape, dtype) as policy:
                for step in range(len(stored.values)):
                    for rows, flat in slabs:
                        value, actions, mask = layer(step, rows, flat, masked=not prefix)
                        value, masked = value.astype(dtype, copy=False), mask.nonzero()[0]
                        value += 0.0
                        value[masked], found = problem.sign * np.inf, found or len(masked) > 0
                        values.write(value.data)
                        if step < len(stored.policy):
                            actions = np.array(actions, dtype, order="C")
                            actions[masked] = np.nan
                            policy.write(actions.ravel().data)
        if not found:
            break
    if stored.margins is not None:
        np.save(folder / "margin.npy", stored.margins.reshape(value_shape))
    if stored.gain is not None:
        np.save(folder / "gain.npy", problem.sign * stored.gain.reshape(grid.shape if stored.gain.ndim else ()))
    if stored.boxes is not None:
        np.savez(folder / "boxes.npz", boxes=stored.boxes)
    _save_axes(folder / "axes.npz", {axis.state.name: axis.nodes for axis in grid.axes})
    return {"finite": found} | {name: getattr(stored, name) is not None for name in ("margins", "gain", "boxes")}


def _save_axes(file: Path, axes: Mapping[str, Array]) -> None:
    """As `np.savez`, whose own parameters would clash with a state called `file`."""
    from zipfile import ZipFile

    with ZipFile(file, "w") as archive:
        for name, nodes in axes.items():
            with archive.open(f"{name}.npy", "w") as stream:
                np.save(stream, nodes)


def load_tables(scheme: Scheme, folder: Path, facts: Mapping[str, Any]) -> tuple[Grid, NodeTables]:
    """Memory-mapped. Kernels trust the shapes, so these are checked."""
    axes = []
    with np.load(folder / "axes.npz") as saved:
        for axis in scheme.grid.axes:
            count = len(saved[axis.state.name])
            if count != axis.count and (not axis.points or axis.state.name in scheme.model.problem.grid or count < 4):
                raise ValueError(f"axes.npz has {count} nodes for {axis.state.name}")
            axes.append(Axis(axis.state, axis.points and replace(axis.points, count=count)))
    grid, sign, prefix = Grid(tuple(axes)), scheme.model.problem.sign, "finite_" * facts["finite"]
    value_shape, policy_shape = _shapes(scheme, grid)

    def mapped(name: str, shape: tuple[int, ...]) -> Array:
        table = np.load(folder / name, mmap_mode="r")
        if table.shape != shape or table.dtype != NUMPY_TYPES[scheme.settings.real] or not table.flags.c_contiguous:
            raise ValueError(f"{name} holds {table.dtype} of shape {table.shape}, not {shape}")
        return np.asarray(table)

    values = mapped(f"{prefix}value.npy", value_shape).reshape(-1, grid.size)
    policy = mapped(f"{prefix}policy.npy", policy_shape).reshape(max(len(values) - 1, 1), grid.size, policy_shape[-1])
    margins = mapped("margin.npy", value_shape).reshape(values.shape) if facts["margins"] else None
    gain = sign * np.load(folder / "gain.npy") if facts["gain"] else None
    if gain is not None and np.shape(gain) not in ((), grid.shape):
        raise ValueError(f"gain.npy has shape {np.shape(gain)}, not {grid.shape}")
    gain = gain if gain is None else gain.ravel() if np.ndim(gain) else np.asarray(gain)
    shape = len(values), 2, len(axes)
    boxes = shaped_arrays(folder / "boxes.npz", boxes=shape)["boxes"] if facts["boxes"] else None
    return grid, NodeTables(values, policy.swapaxes(1, 2), margins, gain, sign, boxes)
