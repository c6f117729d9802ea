"""How large a grid's tables are, and the pieces that they are worked on in."""

import os

import numpy as np

from dpcli.grid.scheme import Scheme, Settings
from dpcli.jit.trace import NUMPY_TYPES
from dpcli.model.step import Model

TILE_NODES, FEWEST_TILES, TILES_A_CORE = 1 << 16, 4, 2


def tile_size(nodes: int, workers: int = 1) -> int:
    """News crosses a tile in one sweep in place, so the fewer the better, provided that every core has work. They
    follow the machine and not `--threads`, which must not change the result."""
    tiles = max(min(nodes // TILE_NODES, TILES_A_CORE * max(os.cpu_count() or 1, workers)), FEWEST_TILES)
    return -(-nodes // (16 * tiles)) * 16


def node_bytes(
    model: Model, settings: Settings, post_decision: bool, held: float = 1, owned: float = 1
) -> tuple[float, float]:
    """For one step's backup, and for all the tables, with the shares `held` of the values and `owned` of the rest."""
    problem, size = model.problem, np.dtype(NUMPY_TYPES[settings.real]).itemsize
    layer = held * size * (1 + model.can_fail)
    plan = owned * (size * len(problem.actions) * settings.pieces + (settings.length == "ladder"))
    working = 2 * layer + plan + owned * size * model.can_fail + 4 * layer * post_decision
    return working, working + ((problem.horizon or problem.period or 1) - 1) * (layer + plan)


def bytes_a_node(scheme: Scheme, held: float = 1, owned: float = 1) -> tuple[float, float]:
    return node_bytes(scheme.model, scheme.settings, bool(scheme.post_decision), held, owned)
