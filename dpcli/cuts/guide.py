"""A smooth estimate of the cost after a post-decision state y, for a policy to follow while the cuts are too few.

The highest of some planes is flat between them. In many dimensions a policy that trusts it runs to the ends of its
ranges, since a sum of one curve for each state takes exponentially many planes. The guide is such a sum:

    W(y) = sum over j of f_j(y_j) + f(p y),

where p is the mean slope, so that the last curve prices all the states together. The curves are convex and piecewise
linear. Their slopes are fitted by least squares to those that the guide's own passes find. It bounds nothing.
"""

from dataclasses import replace

import numpy as np

from dpcli.cuts.stages import Affine, Before
from dpcli.expr.operations import Array

KEPT, PIECES = 1024, 12
"""Samples of a stage, and pieces of a curve."""
SMOOTHING = 0.1
"""What a change of slope from one piece to the next weighs, against the latest sample."""
MARGIN = 0.1
"""The pieces reach beyond the recent samples by this share of their spread, and of a tenth of the range."""


class Guide:
    """`rows` has a row a sample, the latest last: a state, its post-decision state, and the slopes of W there."""

    def __init__(self, before: Before) -> None:
        self._before, self.rows = before, np.empty((0, before.states + 2 * len(before.post)))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_ready(self) -> bool:
        """Whether it has a sample, and anything to price."""
        return bool(len(self) and len(self._before.post))

    def add(self, rows: Array) -> None:
        self.rows = np.concatenate([self.rows, rows])[-KEPT:]

    def _split(self, rows: Array) -> list[Array]:
        return np.split(rows, [self._before.states, self._before.states + len(self._before.post)], axis=1)

    def recent(self) -> list[Array]:
        """The three parts of the later half of the samples."""
        return self._split(self.rows[len(self) // 2 :])

    def curves(self) -> tuple[Array, Array, Array]:
        """By curve: its direction in y, its knots, and its slopes below, between and above them."""
        from scipy.optimize import isotonic_regression

        (_, posts, slopes), recent = self._split(self.rows), self.recent()[1]
        weights = (np.arange(1, len(self) + 1) / len(self)) ** 3  # earlier samples came from a worse guide
        ranges = np.abs(self._before.post * self._before.sizes).max(axis=1)
        spans = np.ptp(recent, axis=0) + MARGIN * np.where(ranges > 0, ranges, 1)
        slopes = slopes * spans
        prices = weights @ slopes
        prices = prices / np.linalg.norm(prices) if prices.any() else np.eye(len(spans))[0]
        directions = np.vstack([np.eye(len(spans)), prices]) / spans
        places, even = posts @ directions.T, np.linspace(0, 1, PIECES + 1)
        knots = np.quantile(recent @ directions.T, even, axis=0).T
        low, high = knots[:, :1] - 2 * MARGIN, knots[:, -1:] + 2 * MARGIN
        knots = (knots + low + (high - low) * even) / 2
        middles = (knots[:, 1:] + knots[:, :-1]) / 2
        at = np.array([np.interp(x, own, np.arange(PIECES)) for x, own in zip(places.T, middles, strict=True)])
        hats = (1 - np.abs(at[:, None] - np.arange(PIECES)[:, None])).clip(0)  # by curve, piece and sample
        fitted, trust = _fitted(hats, weights, slopes, prices)
        fitted = np.array([isotonic_regression(own, weights=each).x for own, each in zip(fitted, trust, strict=True)])
        # Beyond its samples the guide is pessimistic by the spread of their slopes, and more while they are few.
        late = slopes[len(self) // 2 :]
        doubt = np.append(late.std(axis=0) + np.abs(late.mean(axis=0)) / len(late) ** 0.5, 0)[:, None]
        return directions, knots, np.hstack([fitted[:, :1] - doubt, fitted, fitted[:, -1:] + doubt])

    def program(self) -> Before:
        """The stage's program, with a column for each piece. A curve's argument is its first knot plus its pieces."""
        before, (directions, knots, slopes) = self._before, self.curves()
        count, endless = slopes.size, np.full((len(knots), 1), np.inf)
        low = np.hstack([-endless, np.zeros((len(knots), PIECES + 1))])
        high = np.hstack([np.zeros_like(endless), np.diff(knots), endless])
        sums = np.hstack([directions @ before.post, -np.eye(len(knots)).repeat(PIECES + 2, axis=1)])

        def widened(rows: Array) -> Array:
            return np.concatenate([rows, np.zeros((*rows.shape[:-1], count))], axis=-1)

        return replace(
            before,
            cost=Affine(np.append(before.cost.slopes, slopes)[None, None], before.cost.constants),
            low=np.append(before.low, low),
            high=np.append(before.high, high),
            rows=np.vstack([sums, widened(before.rows)]),
            limits=np.append(knots[:, 0], before.limits),
            balances=len(sums) + before.balances,
            roots=Affine(widened(before.roots.slopes), before.roots.constants),
            post=widened(before.post),
            sizes=np.append(before.sizes, np.ones(count)),
        )


def _fitted(hats: Array, weights: Array, slopes: Array, prices: Array) -> tuple[Array, Array]:
    """The pieces' slopes, and the weight behind each. The curves meet only in the last, which is solved for first."""
    weighted, steps = hats * weights, np.diff(np.eye(PIECES), axis=0)
    squares = weighted @ hats.mT + SMOOTHING * steps.T @ steps
    sums = weighted @ np.vstack([slopes.T, slopes @ prices])[..., None]
    shared = prices[:, None, None] * (weighted[:-1] @ hats[-1].T)
    alone, moved = np.split(np.linalg.solve(squares[:-1], np.concatenate([sums[:-1], shared], axis=2)), [1], axis=2)
    left = squares[-1] - (shared.mT @ moved).sum(axis=0) + 1e-6 * np.eye(PIECES)  # a constant could go to either side
    last = np.linalg.solve(left, sums[-1] - (shared.mT @ alone).sum(axis=0))
    return np.vstack([(alone - moved @ last)[..., 0], last.T]), np.diagonal(squares, axis1=1, axis2=2)
