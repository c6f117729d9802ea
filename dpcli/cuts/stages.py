"""A step in numbers, split where the noise is drawn.

Before the noise stands a linear program over the states, the actions and the atoms that no noise enters. All that comes
after depends on them only through a few linear forms, the post-decision state y. From y, each outcome's own cost and
next state are computed directly, with their slopes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dpcli.cuts.convexity import Steps, chains, convex_steps, mode_values
from dpcli.cuts.forms import Form, column, is_random, known
from dpcli.expr.operations import Array
from dpcli.model.diagnosis import NotANumber
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import Problem


@record
class Affine:
    """Rows of slopes and constants. Each has a first axis for the outcome, of length 1 where that changes nothing."""

    slopes: Array
    constants: Array

    def __call__(self, points: Array) -> Array:
        """(points, outcomes or 1, columns) to (points, outcomes or 1, rows). Columns that it lacks count as 0."""
        slopes = self.slopes[..., : points.shape[2]]
        return (
            points @ slopes[0].T if len(slopes) == 1 else np.einsum("...c,...rc->...r", points, slopes)
        ) + self.constants

    def pulled_back(self, weights: Array) -> Array:
        """The slope of a weighted sum of the rows: (points, outcomes, rows) to (points, outcomes, columns)."""
        return weights @ self.slopes[0] if len(self.slopes) == 1 else np.einsum("pkr,krc->pkc", weights, self.slopes)


class _Table:
    """Some forms at every step and mode, with their columns at `places`."""

    def __init__(self, forms: Sequence[Form], places: Mapping[int, int], width: int) -> None:
        entries = [(row, places[k], each) for row, form in enumerate(forms) for k, each in form.terms.items()]
        self._shape, self._where = (len(forms), width), np.array([entry[:2] for entry in entries], int).reshape(-1, 2).T
        self._slopes, self._constants = _stacked([entry[2] for entry in entries]), _stacked([f.constant for f in forms])

    def at(self, step: int, mode: int, kept: Array) -> Affine:
        entries = _at(self._slopes, step, mode, kept)
        slopes = np.zeros((len(entries), *self._shape))
        slopes[:, self._where[0], self._where[1]] = entries
        return Affine(slopes, _at(self._constants, step, mode, kept))


def _stacked(coefficients: Sequence[Any]) -> Array:
    found = np.empty((*np.broadcast_shapes((1, 1, 1), *{np.shape(each) for each in coefficients}), len(coefficients)))
    for k, each in enumerate(coefficients):
        found[..., k] = each
    return found


def _at(table: Array, step: int, mode: int, kept: Array) -> Array:
    found = table[step % table.shape[0], mode % table.shape[1]]
    return found[kept] if len(found) > 1 else found


@record
class Before:
    """Minimise cost v subject to low <= v <= high, and rows v = limits in the first `balances` rows and <= in the rest.
    The columns of v are the states, the actions and the atoms. Those at `squares` lie above the squares of `roots`."""

    cost: Affine
    low: Array
    high: Array
    rows: Array
    limits: Array
    balances: int
    squares: Array
    roots: Affine
    post: Array
    """The post-decision state is post v."""
    sizes: Array
    """Of each column, for scaling."""
    states: int
    actions: int


@record
class Landing:
    """Arrays are by post-decision state and outcome."""

    cost: Array
    next: Array
    turns: list[Array]
    """The slope of each atom in each of its parts."""


@record
class After:
    atoms: list[tuple[bool, Affine]]
    """Whether each is a square, and its parts. Its column follows y and the earlier atoms."""
    results: Affine
    """The cost, and then the next states."""
    chances: Array
    discounts: Array
    modes: Array
    """The next mode, by outcome."""
    picks: dict[str, Array]

    def landing(self, posts: Array) -> Landing:
        points, turns = posts[:, None], []
        for is_square, parts in self.atoms:
            values = parts(points)
            value = values**2 if is_square else values.max(axis=2, keepdims=True)
            turns.append(2 * values if is_square else np.arange(values.shape[2]) == values.argmax(axis=2)[..., None])
            shape = (len(posts), len(self.chances))
            points = np.concatenate([np.broadcast_to(each, (*shape, each.shape[2])) for each in (points, value)], 2)
        results = self.results(points)
        if results.shape[1] < len(self.chances):
            results = results.repeat(len(self.chances), axis=1)
        return Landing(results[..., 0], results[..., 1:], turns)

    def slopes(self, landing: Landing, of_cost: float, of_next: Array) -> Array:
        """In y, of the cost and the next states with these weights."""
        found = self.results.pulled_back(np.concatenate([np.full((*of_next.shape[:2], 1), of_cost), of_next], axis=2))
        size = found.shape[2] - len(self.atoms)
        for k in reversed(range(len(self.atoms))):
            found += self.atoms[k][1].pulled_back(found[..., size + k, None] * landing.turns[k])
        return found[..., :size]


class _Split:
    def __init__(self, steps: Steps) -> None:
        columns, problem = steps.columns, steps.model.problem
        self._steps, self._posts = steps, list[Form]()
        self._variables = len(steps.states) + len(problem.actions)
        cost, chances = steps.cost, steps.outcomes.chances
        late = {k for k, each in cost.terms.items() if problem.risk and is_random(each)} | {*columns.random_atoms(cost)}
        early = {k: _mean(each, chances) for k, each in cost.terms.items() if k not in late}
        constant = 0.0 if problem.risk else _mean(cost.constant, chances)
        results = [Form({k: cost.terms[k] for k in sorted(late)}, cost.constant if problem.risk else 0.0)]
        results += [] if steps.is_last else steps.next
        gaps = [piece for gap in steps.gaps for piece in columns.pieces(gap, random_only=True)]
        atoms = columns.atoms_under([cost, *results, *gaps])
        fixed = {k: columns.atoms[k] for k in atoms if not columns.atoms[k].is_random}
        random = [k for k in columns.atoms_under(results) if k not in fixed]
        gaps += [part - column(k) for k, atom in fixed.items() if atom.kind == "max" for part in atom.parts]
        squares = {k: atom.parts[0] for k, atom in fixed.items() if atom.kind == "square"}
        places = {k: place for place, k in enumerate([*range(self._variables), *fixed])}

        lifted = [
            [self._lifted(form) for form in forms] for forms in (results, *(columns.atoms[k].parts for k in random))
        ]
        later = {k: place for place, k in enumerate([*(~j for j in range(len(self._posts))), *random])}
        self._results, *self._atoms = (_Table(forms, later, len(later)) for forms in lifted)
        self._are_squares = [columns.atoms[k].kind == "square" for k in random]
        varying = [gap for gap in gaps if any(map(is_random, gap.terms.values()))]
        groups = [Form(early, constant)], steps.balances, [gap for gap in gaps if gap not in varying], varying
        self._tables = [_Table(forms, places, len(places)) for forms in (*groups, [*squares.values()], self._posts)]
        self._squares = np.array([places[k] for k in squares], int)
        self._ends = [_stacked([columns.spans[k][side] for k in places]) for side in (0, 1)]
        self._sizes = self._column_sizes(list(places))
        modes = modes_of(problem, steps.next_chains)
        self._outcomes = _stacked(
            [chances, steps.outcomes.binds, steps.discount, modes, *steps.outcomes.picks.values()]
        )
        self.least_cost = float(np.min(columns.least(cost)))

    def _column_sizes(self, used: list[int]) -> Array:
        columns, sizes = self._steps.columns, dict[int, float]()
        for k in used:
            if k < len(self._steps.states):
                size = self._steps.states[k].high - self._steps.states[k].low
            elif atom := columns.atoms.get(k):
                size = max(sum(np.abs(a).max() * sizes[j] for j, a in part.terms.items()) for part in atom.parts)
                size = size**2 if atom.kind == "square" else size
            else:
                size = np.max(columns.spans[k][1] - columns.spans[k][0])
            sizes[k] = size if 0 < size < np.inf else 1.0
        return np.array(list(sizes.values()))

    def _lifted(self, form: Form) -> Form:
        """Over the random atoms and the post-decision state, whose j-th entry is the column ~j."""
        random = self._steps.columns.random_atoms(form)
        found = Form({k: form.terms[k] for k in random}, form.constant)
        steady = {k: each for k, each in form.terms.items() if k not in random and not is_random(each)}
        for k in (k for k in form.terms if k not in random and k not in steady):
            found += self._post(column(k)) * form.terms[k]
        if len(steady) == 1:
            return found + self._post(column(*steady)) * next(iter(steady.values()))
        return found + (self._post(Form(steady)) if steady else known(0.0))

    def _post(self, form: Form) -> Form:
        for j, earlier in enumerate(self._posts):
            if (factor := form.multiple_of(earlier)) is not None:
                return column(~j) * factor
        self._posts.append(form)
        return column(~(len(self._posts) - 1))

    def at(self, step: int, mode: int) -> tuple[Before, After]:
        outcomes = _at(self._outcomes, step, mode, np.arange(self._outcomes.shape[2]))
        kept = np.flatnonzero(outcomes[:, 1])
        chances, _, discounts, modes, *picks = outcomes[kept].T
        cost, balances, steady, varying, roots, post = (table.at(step, mode, kept) for table in self._tables)
        atoms = [
            (square, table.at(step, mode, kept)) for square, table in zip(self._are_squares, self._atoms, strict=True)
        ]
        named = dict(zip(self._steps.outcomes.picks, picks, strict=True))
        after = After(atoms, self._results.at(step, mode, kept), chances, discounts, modes.astype(int), named)
        each = np.broadcast_to(varying.constants, varying.slopes.shape[:2])
        rows = np.vstack([balances.slopes[0], steady.slopes[0], *varying.slopes])
        limits = -np.concatenate([balances.constants[0], steady.constants.max(axis=0), each.ravel()])
        low, high = (_at(ends, step, mode, kept)[0].copy() for ends in self._ends)
        low[self._variables :], high[self._variables :] = -np.inf, np.inf
        low[self._squares] = 0
        numbers = [
            x for part in (cost, roots, post, after.results, *(a[1] for a in atoms)) for x in vars(part).values()
        ]
        if (
            not all(np.isfinite(x).all() for x in (rows, chances, discounts, *numbers))
            or np.isnan([*limits, *low, *high]).any()
        ):
            raise NotANumber(
                f"the dynamics, a constraint or the cost is not a number at step {self._steps.steps[step]}"
            )
        states = len(self._steps.states)
        parts = rows, limits, balances.slopes.shape[1], self._squares, roots, post.slopes[0], self._sizes
        return Before(cost, low, high, *parts, states, self._variables - states), after


def _mean(coefficient: Any, chances: Array) -> Any:
    if not is_random(coefficient):
        return coefficient
    return np.where(chances > 0, coefficient * chances, 0).sum(axis=-1, keepdims=True)


def modes_of(problem: Problem, values: Sequence[Any]) -> Any:
    """The mode in which the chains have these values."""
    mode = 0
    for state, value in zip(chains(problem), values, strict=True):
        assert state.values is not None
        mode = mode * len(state.values) + np.abs(np.asarray(value)[..., None] - state.values).argmin(axis=-1)
    return mode


class Stages:
    """Every step in every mode."""

    def __init__(self, model: Model, samples: int) -> None:
        self.model, self.samples, self.modes = model, samples, len(mode_values(model.problem))
        with np.errstate(all="ignore"):
            self._splits = [(_Split(steps), len(steps.steps)) for steps in convex_steps(model, samples)]
        self.least_costs = [split.least_cost for split, steps in self._splits for _ in range(steps)]
        """What each step cannot cost less than."""

    def __iter__(self) -> Iterator[list[tuple[Before, After]]]:
        for split, steps in self._splits:
            for step in range(steps):
                yield [split.at(step, mode) for mode in range(self.modes)]
