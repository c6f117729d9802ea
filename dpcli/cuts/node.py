"""A stage as one block of a larger linear program, with the cost and the next state under each of its outcomes.

The columns are those of the stage's own program, the post-decision state, and one for each outcome of each atom that
follows the noise. The atom is its first part plus that column. Where it is the larger of two parts whose difference the
noise only shifts, the columns are instead the stretches between the outcomes' kinks, and one row serves them all.
A square counts as 0, which is below it.
"""

from dataclasses import replace

import numpy as np

from dpcli.cuts.stages import Affine, After, Before
from dpcli.expr.operations import Array
from dpcli.records import record

MOST_OUTCOMES, MOST_COLUMNS = 100, 1000
"""Outcomes are merged past these. The columns are those of the atoms."""


@record
class Node:
    """Each of `rows` is at most 0, or 0 in the first `balances`. The last column is fixed at 1, for the constants.
    `landed` is by outcome and next state."""

    cost: Array
    late_cost: Array
    """The part of `cost` that follows the post-decision state."""
    low: Array
    high: Array
    sizes: Array
    rows: Array
    balances: int
    landed: Array


def merged(after: After) -> After | None:
    """With few outcomes, all possible. Like ones give way to their mean, which by Jensen's inequality costs no more.
    None where there are too many, and noise multiplies what the atoms need."""
    parts, count = [after.results, *(atom[1] for atom in after.atoms)], len(after.chances)
    most, ranks = min(MOST_OUTCOMES, max(MOST_COLUMNS // max(len(after.atoms), 1), 1)), np.arange(count)
    if count > most:
        if after.atoms and any(len(part.slopes) > 1 for part in parts):
            return None
        shifts = np.hstack([np.broadcast_to(part.constants, (count, part.constants.shape[1])) for part in parts])
        shifts = (shifts - shifts.mean(axis=0)) / np.where(np.ptp(shifts, axis=0), np.ptp(shifts, axis=0), 1)
        ranks = np.linalg.svd(shifts, full_matrices=False)[0][:, 0].argsort().argsort() * most // count
    possible = np.flatnonzero(after.chances)
    keys = np.column_stack([ranks, after.modes, after.discounts])[possible]
    keys, groups = np.unique(keys, axis=0, return_inverse=True)
    shares = np.zeros((len(keys), count))
    shares[groups, possible] = after.chances[possible]
    chances = shares.sum(axis=1)

    def mean(part: Affine) -> Affine:
        return Affine(
            *(np.tensordot(shares / chances[:, None], x, 1) if len(x) > 1 else x for x in vars(part).values())
        )

    atoms = [(is_square, mean(part)) for is_square, part in after.atoms]
    modes, discounts = keys[:, 1].astype(int), keys[:, 2]
    return replace(after, atoms=atoms, results=mean(after.results), chances=chances, discounts=discounts, modes=modes)


def _kinks(shifts: Array, typical: float | None) -> tuple[Array, Array, Array]:
    """For max(s + shift, 0) by outcome: the shifts that are kept, falling; which each outcome takes; and what it adds.

    Far from a `typical` s, an outcome takes the next kink outwards. That is exact at s, and never too high."""
    kept = np.unique(shifts)[::-1]
    if typical is None:
        return kept, np.searchsorted(-kept, -shifts), np.zeros(len(shifts))
    steps, active = 2 ** np.arange(len(kept).bit_length() + 1) - 1, np.count_nonzero(kept + typical > 0)
    kept = kept[np.unique(np.append(active + steps, active - 1 - steps).clip(0, len(kept) - 1))]
    is_active = shifts + typical > 0
    taken = np.where(is_active, np.searchsorted(-kept, -shifts, "right") - 1, np.searchsorted(-kept, -shifts))
    return kept, taken, np.where(is_active, shifts - kept[taken], 0)


def node_of(before: Before, after: After, typical: Array | None) -> Node:
    """`typical` is a post-decision state near which it is to be tightest."""
    own, posts, count = len(before.sizes), len(before.post), len(after.chances)
    width = own + posts + count * len(after.atoms)
    inner = np.zeros((count, posts + len(after.atoms), width + 1))  # y and the atoms, by outcome
    inner[:, :posts, own : own + posts] = np.eye(posts)

    def over_columns(forms: Affine) -> Array:
        used = np.flatnonzero(forms.slopes.any(axis=(0, 1)))
        found = forms.slopes[..., used] @ inner[:, used]
        found[..., -1] += forms.constants
        return found

    def widened(slopes: Array, constants: Array) -> Array:
        return np.column_stack([slopes, np.zeros((len(slopes), width - own)), constants])

    low, high = np.append(before.low, np.zeros(width - own)), np.append(before.high, np.full(width - own, np.inf))
    for free in (slice(before.states), slice(own, own + posts)):
        low[free], high[free] = -np.inf, np.inf
    sizes = np.concatenate([before.sizes, np.abs(before.post * before.sizes).max(axis=1), np.ones(width - own - posts)])
    rows = [widened(before.post, np.zeros(posts)) - inner[0, :posts], widened(before.rows, -before.limits)]
    for j, (is_square, forms) in enumerate(after.atoms):
        columns = own + posts + j * count + np.arange(count)
        if is_square:
            high[columns] = 0
            continue
        parts, added = over_columns(forms), np.zeros((count, width + 1))
        excess = parts[:, 1:] - parts[:, :1]
        sizes[columns] = np.abs(parts[..., :-1] * sizes).max() or 1
        if excess.shape[1] == 1 and (excess[..., :-1] == excess[:1, :, :-1]).all():
            at = None if typical is None else excess[0, 0, own : own + posts] @ typical
            kept, taken, added[:, -1] = _kinks(excess[:, 0, -1], at)
            added[:, columns[: len(kept)]] = np.arange(len(kept)) >= taken[:, None]
            high[columns] = np.concatenate([-np.diff(kept), [np.inf], np.zeros(count - len(kept))])
            rows.append(np.append(excess[0, 0, :-1], kept[0])[None])
            rows[-1][0, columns[: len(kept)]] = -1
        else:
            added[np.arange(count), columns] = 1
            rows += list(excess - added[:, None])
        inner[:, posts + j] = parts[:, 0] + added
    results = over_columns(after.results)
    late = after.chances @ results[:, 0]
    cost = widened(before.cost.slopes[0], before.cost.constants[0])[0] + late
    used = np.append((np.arange(width) < own + posts) | (high > 0), True)
    low, high, sizes = (np.append(each, 1)[used] for each in (low, high, sizes))
    rows_used, balances = np.vstack(rows)[:, used], posts + before.balances
    return Node(cost[used], late[used], low, high, sizes, rows_used, balances, results[:, 1:, used])
