"""Improving many paths at once by differential dynamic programming.

An iteration carries a quadratic model back along each path, then halves its step until the merit falls by a tenth of
what the model expects. Damping, on states and actions alike, grows when that fails. The first iterations leave out
the curvature of the dynamics (Gauss-Newton), which is safer far from an optimum. A path is finished when the
expected fall is below `tolerance` of its cost and, if it presses on a constraint, its barrier has been lowered so far
that it costs about as little. No path's result depends on the others or on the number of threads.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from dpcli.expr.operations import Array
from dpcli.jit.kernel import Kernel, cpu_target
from dpcli.jit.threads import run_shared
from dpcli.model.margins import DOUBLE_SLACK
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.trajectory.objective import IN_TAIL, Objective
from dpcli.trajectory.passes import (
    PASS_ARGUMENTS,
    PassOptions,
    PathArrays,
    PathNumbers,
    backward,
    forward,
    scratch_rows,
)
from dpcli.trajectory.quadratic_models import Models

LEAST_DAMPING, MOST_DAMPING = 1e-6, 1e10
BARRIER_LEVELS = 6
STATE_DAMPING = 30
HALVINGS = 7
SECONDS_AN_ITERATION = 6e-4
FRESH = (0.0, 1.0, 1.0, 2.0, BARRIER_LEVELS - 1)


@record
class Tail:
    """The cost of what follows a path's last state x: value + gradient'd + d'hessian d / 2, with d = x - centre."""

    centre: Array
    value: float
    gradient: Array
    hessian: Array


@record
class Path:
    """As a seed, `points` need not obey the dynamics or begin at `start`: they are followed with feedback."""

    start: Array
    points: Array
    """(steps + 1, states + actions). The last action counts only where it is what stops the run."""
    ending: int = IN_TAIL
    tail: Tail | None = None
    cost: float = np.inf
    """Infinite before it is known, and where the path breaks a constraint."""
    merit: float = np.inf
    """With the barrier, so that paths can be ranked before they keep to the constraints."""
    controls: tuple[float, ...] = FRESH
    """Where the optimizer left off: barrier level, damping, step size, and Gauss-Newton steps to go. Then the level
    below which the barrier is lowered only until the path keeps to the constraints."""

    @property
    def steps(self) -> int:
        return len(self.points) - 1

    def held_off(self, level: int) -> "Path":
        """As a seed whose barrier stays at this level, and so keeps it clear of the constraints."""
        return replace(self, controls=(level, *FRESH[1:-1], level))


@lru_cache(maxsize=4)
def _compiled(model: Model) -> tuple[Objective, Kernel, Kernel]:
    objective, target = Objective(model), cpu_target()
    return (
        objective,
        Kernel(partial(forward, objective), PASS_ARGUMENTS, target),
        Kernel(partial(backward, objective), PASS_ARGUMENTS, target),
    )


class Optimizer:
    """`scale` is the size of a typical cost."""

    def __init__(self, model: Model, scale: float, first_step: int = 0, threads: int | None = None) -> None:
        self.objective, *kernels = _compiled(model)
        self.forward, self.backward = (kernel.copy() for kernel in kernels)
        self.scale, self.first_step, self.threads = scale or 1.0, first_step, threads
        seen = [np.ptp(model.samples[name]) for name in model.problem.action_names]
        spans = np.array([*(state.high - state.low for state in model.problem.states), *seen], float)
        self.interrupt = threading.Event()
        self.seconds = 0.0
        """Of one core, that its iterations have taken. It is a formula, so that nothing decided by it depends on the
        load."""
        self.spans = np.where(np.isfinite(spans) & (spans > 0), spans, 1)

    def improve(self, seeds: Sequence[Path], iterations: int, tolerance: float = 1e-6) -> list[Path]:
        """Each seed followed from its start, then improved for at most `iterations`."""
        paths = list(seeds)
        controls = np.array([path.controls for path in paths], float).reshape(len(paths), len(FRESH))
        going, followed = np.argsort([path.steps for path in paths], kind="stable"), False
        while len(going) and (iterations or not followed):
            batch = _Batch(self, [paths[i] for i in going], controls[going])
            if not followed:
                batch.follow()
            # Packing anew whenever that frees enough blocks keeps the lanes full.
            while iterations and batch.blocks(batch.going.sum()) > batch.blocks(len(going)) * 0.85:
                batch.iterate(tolerance)
                iterations -= 1
            for i, path in zip(going, batch.unpacked(), strict=True):
                paths[i], controls[i] = path, path.controls
            going, followed = going[batch.going], True
        return paths

    def models(self, paths: Sequence[Path], damping: float | None = None) -> list[Models]:
        """The local model at every step of each path. With `damping`, that of following the path where straying from
        it has a price too, which makes the feedback firmer."""
        if not paths:
            return []
        controls = np.array([(path.controls[0], damping or LEAST_DAMPING, 1, 0, 0) for path in paths], float)
        return _Batch(self, paths, controls, record=True).models(exact=damping is None)


class _Batch:
    def __init__(self, owner: Optimizer, paths: Sequence[Path], controls: Array, record: bool = False) -> None:
        n, m, count = owner.objective.n, owner.objective.m, len(paths)
        self.owner, self.paths, self.width = owner, paths, owner.forward.target.width
        self.controls, self.going, self.lost = controls, np.ones(count, bool), np.zeros(count, bool)
        self.level, self.damping, self.size, self.caution, self.last_level = controls.T
        steps, blocks = max(path.steps for path in paths) + 1, self.blocks(count)
        shapes = {"path": (steps, n + m), "trial": (steps, n + m), "policy": (steps, m + m * n)}
        shapes |= {"models": (steps * record, 1 + n + n * n), "ends": (1, 1 + 3 * n + n * n)}
        shapes |= {"scratch": (1, scratch_rows(n, m))}
        self.arrays = {name: np.zeros((blocks, *shape, self.width)) for name, shape in shapes.items()}
        registers = {name: np.zeros(blocks * self.width) for name in PathNumbers.defaults}
        self.at = {name: row[:count] for name, row in registers.items()}
        for i, path in enumerate(paths):
            points, tail = self.lane("path", i), path.tail
            points[: path.steps], points[path.steps :] = path.points[:-1], path.points[-1]
            self.lane("ends", i)[0, :n] = path.start
            if tail:
                self.lane("ends", i)[0, n:] = np.hstack([tail.centre, tail.value, tail.gradient, tail.hessian.ravel()])
            self.at["length"][i], self.at["ending"][i] = path.steps, path.ending
            self.at["margin"][i] = not np.isfinite(path.cost)
        self.unit = owner.scale / np.maximum(self.at["length"], 1)
        stiffness = np.repeat([STATE_DAMPING, 1], [n, m]) / owner.spans**2
        options = PassOptions(first_step=owner.first_step, record=record, stiffness=stiffness)
        arrays = PathArrays(rows=[a * b for a, b in shapes.values()], **self.arrays)
        for kernel in (owner.forward, owner.backward):
            kernel.bind(options, arrays, PathNumbers(**registers))

    def blocks(self, count: int) -> int:
        return -(-count // self.width)

    def lane(self, name: str, i: int) -> Array:
        return self.arrays[name][i // self.width, ..., i % self.width]

    def run(self, kernel: Kernel, active: Array) -> Array:
        """Which of the active paths the pass succeeded for."""
        at = self.at
        at["active"][:], at["damping"][:] = active, self.damping * self.unit
        at["weight"][:], at["floor"][:] = 1e-2 * self.unit / 5**self.level, 1e-4 / 20**self.level
        at["softness"][:] = 1e-2 / 5**self.level
        kernel.seconds_an_item = 5e-8 * at["length"][-1]
        run_shared(kernel, self.blocks(len(active)) * self.width, self.owner.threads)
        return active & (at["succeeded"] > 0)

    def expand(self) -> None:
        """The backward pass, by Gauss-Newton where Newton fails, and with as much damping as that takes."""
        failed = self.going
        while (failed := failed & ~self.run(self.owner.backward, failed)).any():
            self.damping[failed] = np.maximum(self.damping[failed] * 30, 1e-2)
            self.at["exact"][failed] = 0
            self.going = self.going & (self.damping < MOST_DAMPING)
            failed = failed & self.going

    def follow(self) -> None:
        self.expand()
        self.at["size"][:], self.at["needed"][:], self.at["margin"][:] = 0, np.inf, 1
        self.going = self.run(self.owner.forward, self.going)
        self.lost = ~self.going

    def iterate(self, tolerance: float) -> None:
        at, going = self.at, self.going
        if self.owner.interrupt.is_set():
            raise KeyboardInterrupt
        at["exact"][:] = self.caution <= 0
        self.owner.seconds += SECONDS_AN_ITERATION + self.owner.objective.seconds_a_step * at["length"][going].sum()
        convex = self.run(self.owner.backward, going)
        merit, slope, bend = at["cost"] + at["barrier"], at["slope"], at["bend"]
        small = tolerance * np.maximum(np.abs(at["cost"]), 1e-3 * self.owner.scale)
        enough = np.where(at["barrier"] != 0, np.maximum(small, 0.03 * at["weight"] * at["length"]), small)
        with np.errstate(all="ignore"):
            expected = -(slope + bend / 2)
            settled = convex & (expected * np.maximum(self.damping, 1) <= enough)
            searching = tried = convex & (expected > 0)
            at["size"][:] = self.size
            for _ in range(HALVINGS):
                at["needed"][:] = merit + 0.1 * at["size"] * (slope + at["size"] * bend / 2)
                searching = searching & ~self.run(self.owner.forward, searching) & ~settled
                if not searching.any():
                    break
                at["size"][searching] /= 2
        stuck = convex & ~settled & (searching | ~tried)
        self.size[tried] = np.where(stuck, 1, np.minimum(1, 4 * at["size"]))[tried]
        eased = self.damping * np.where(at["size"] == 1, 0.5, np.where(at["size"] < 0.2, 3, 0.8))
        raised = np.maximum(self.damping * np.where(stuck, 10, 5), 0.1)
        self.damping[going] = np.where(stuck | ~convex, raised, np.maximum(eased, LEAST_DAMPING))[going]
        # Gauss-Newton is kept while it gains much, and for a while after Newton's method has led nowhere.
        gained = merit - (at["cost"] + at["barrier"])
        self.caution[going & ~(gained > 0.01 * np.abs(merit))] -= 1
        self.caution[stuck & (at["exact"] > 0)] = 3
        settled |= going & (self.damping >= MOST_DAMPING)
        light = (at["weight"] * at["length"] <= 10 * small) | (self.level >= self.last_level)
        light &= at["margin"] <= DOUBLE_SLACK
        self.going = going & ~(settled & ((at["barrier"] == 0) | light | (self.level == BARRIER_LEVELS - 1)))
        self.level[settled & self.going] += 1
        self.damping[settled] = np.minimum(self.damping[settled], 1)

    def unpacked(self) -> list[Path]:
        sound = (self.at["margin"] <= DOUBLE_SLACK) & np.isfinite(self.at["cost"])
        costs = np.where(sound, self.at["cost"], np.inf)
        merits = np.where(self.lost, np.inf, np.nan_to_num(self.at["cost"] + self.at["barrier"], nan=np.inf))
        paths = []
        for i, path in enumerate(self.paths):
            points, controls = self.lane("path", i)[: path.steps + 1].copy(), tuple(self.controls[i])
            paths.append(Path(path.start, points, path.ending, path.tail, float(costs[i]), float(merits[i]), controls))
        return paths

    def models(self, exact: bool) -> list[Models]:
        self.at["exact"][:] = exact
        self.expand()
        n, m, found = self.owner.objective.n, self.owner.objective.m, []
        for i, path in enumerate(self.paths):
            steps = path.steps * int(self.going[i])
            points, rows, policy = (self.lane(name, i)[:steps] for name in ("path", "models", "policy"))
            hessians, gains = rows[:, 1 + n :].reshape(steps, n, n), policy[:, m:].reshape(steps, n, m).swapaxes(1, 2)
            found.append(Models(points[:, :n], points[:, n:], rows[:, 0], rows[:, 1 : 1 + n], hessians, gains))
        return found
