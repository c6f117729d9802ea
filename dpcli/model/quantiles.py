"""Gamma and beta noise from a standard draw, by a table of quantiles.

The logarithm of a gamma quantile is a smooth function of a normal draw, and the log-odds of a beta quantile are one of
the log-odds of a uniform draw. Both are nearly straight, so the tables are right to about six digits.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from dpcli.expr.graph import Node, apply
from dpcli.expr.interval import possible_values
from dpcli.expr.operations import Array, Data
from dpcli.spec import limits

Quantiles = Callable[..., tuple[Array, Array]]
"""For the shapes, the points of a table and its values."""

POINTS = 8193
MOST_DEVIATIONS, MOST_LOG_ODDS = 8.0, 37.0
_TINY = 1e-100
"""Below this a distribution function is its leading power, to within rounding."""


def gamma_value(shape: Node, draw: Node) -> Node:
    """Of scale 1."""
    return apply("exp", _read(_gamma, [shape], draw))


def gamma_draw(shape: Node, value: Node) -> Node | None:
    return apply("table", apply("log", value), data=_inverse(_gamma, shape.data)) if shape.is_constant else None


def beta_value(a: Node, b: Node, draw: Node) -> Node:
    return _from_log_odds(_read(_beta, [a, b], _log_odds(draw)))


def beta_draw(a: Node, b: Node, value: Node) -> Node | None:
    if not (a.is_constant and b.is_constant):
        return None
    return _from_log_odds(apply("table", _log_odds(value), data=_inverse(_beta, a.data, b.data)))


def _log_odds(share: Node) -> Node:
    return apply("log", share / (1 - share))


def _from_log_odds(odds: Node) -> Node:
    return 1 / (1 + apply("exp", -odds))


def _read(quantiles: Quantiles, shapes: Sequence[Node], draw: Node) -> Node:
    """A shape that varies is one more argument of the table, which has a point at each value that it can take."""
    choices = tuple(possible_values(shape, limits.SHAPES) or () for shape in shapes)
    varying = [shape for shape, values in zip(shapes, choices, strict=True) if len(values) > 1]
    return apply("table", *varying, draw, data=_table(quantiles, choices))


@lru_cache(maxsize=64)
def _table(quantiles: Quantiles, choices: tuple[tuple[float, ...], ...]) -> Data:
    rows = [quantiles(*shapes) for shapes in product(*choices)]
    axes = (*(np.array(values) for values in choices if len(values) > 1), rows[0][0])
    return Data("#quantile", np.reshape([values for _, values in rows], list(map(len, axes))), axes)


@lru_cache(maxsize=64)
def _inverse(quantiles: Quantiles, *shapes: float) -> Data:
    table = _table(quantiles, tuple((shape,) for shape in shapes))
    return Data("#draw", table.axes[0], (table.values,))


def _gamma(shape: float) -> tuple[Array, Array]:
    from scipy.special import gammainccinv, gammaincinv, log_ndtr, ndtr

    draws = np.linspace(-MOST_DEVIATIONS, MOST_DEVIATIONS, POINTS)
    values = np.where(draws < 0, gammaincinv(shape, ndtr(draws)), gammainccinv(shape, ndtr(-draws)))
    leading = (log_ndtr(draws) + math.lgamma(shape + 1)) / shape
    return draws, np.where(values > _TINY, np.log(values.clip(_TINY)), leading)


def _beta(a: float, b: float) -> tuple[Array, Array]:
    from scipy.special import betainccinv, betaincinv, betaln, expit, log_expit

    def log_quantiles(a: float, b: float, odds: Array) -> Array:
        values = np.where(odds < 0, betaincinv(a, b, expit(odds)), betainccinv(a, b, expit(-odds)))
        leading = (log_expit(odds) + math.log(a) + betaln(a, b)) / a
        return np.where(values > _TINY, np.log(values.clip(_TINY)), leading)

    reach = math.asinh(MOST_LOG_ODDS)
    odds = np.sinh(np.linspace(-reach, reach, POINTS))
    return odds, log_quantiles(a, b, odds) - log_quantiles(b, a, -odds)
