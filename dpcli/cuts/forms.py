"""Sums of columns times numbers, and the convex functions of such sums that get columns of their own.

The columns are the continuous states, the actions, and then the atoms. A coefficient is one number, or an array with an
axis each for the step, the values of the Markov chains, and the outcome of the noise.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from dpcli.expr.graph import Node
from dpcli.records import record, unique_record

MOST_PIECES = 1024


def is_random(coefficient: Any) -> bool:
    return np.ndim(coefficient) > 0 and coefficient.shape[-1] > 1


def _is_zero(coefficient: Any) -> bool:
    return not (coefficient.any() if isinstance(coefficient, np.ndarray) else coefficient)


@unique_record
class Form:
    terms: Mapping[int, Any]
    constant: Any = 0.0

    def __add__(self, other: Form) -> Form:
        terms = dict(self.terms)
        for column, coefficient in other.terms.items():
            terms[column] = terms[column] + coefficient if column in terms else coefficient
            if _is_zero(terms[column]):
                del terms[column]
        return Form(terms, self.constant + other.constant)

    def __mul__(self, factor: Any) -> Form:
        terms = {column: coefficient * factor for column, coefficient in self.terms.items()}
        return Form({column: each for column, each in terms.items() if not _is_zero(each)}, self.constant * factor)

    def __neg__(self) -> Form:
        return self * -1.0

    def __sub__(self, other: Form) -> Form:
        return self + -other

    def without(self, columns: Iterable[int]) -> Form:
        dropped = set(columns)
        return Form({column: each for column, each in self.terms.items() if column not in dropped}, self.constant)

    def multiple_of(self, other: Form) -> Any:
        """The factor by which it is `other`, or None."""
        if not other.terms or self.terms.keys() != other.terms.keys():
            return None
        first = next(iter(other.terms))
        factor = self.terms[first] / other.terms[first]
        pairs = [(self.constant, other.constant), *((self.terms[k], other.terms[k]) for k in other.terms)]
        return factor if all(np.allclose(own, factor * theirs, rtol=1e-12, atol=0) for own, theirs in pairs) else None


def known(value: Any) -> Form:
    return Form({}, value)


def column(position: int) -> Form:
    return Form({position: 1.0})


def chosen(condition: Any, then: Form, otherwise: Form) -> Form:
    """By a condition that no decision changes."""
    terms = {
        k: np.where(condition, then.terms.get(k, 0.0), otherwise.terms.get(k, 0.0))
        for k in {**then.terms, **otherwise.terms}
    }
    return Form(terms, np.where(condition, then.constant, otherwise.constant)) * 1.0


class NotConvex(Exception):
    """`node` is the part of the graph at fault, where one is."""

    def __init__(self, node: Node | None, cause: str) -> None:
        self.node, self.cause = node, cause


@record
class Atom:
    """The largest of its `parts`, the square of its one part, or the product of its two."""

    kind: Literal["max", "square", "product"]
    parts: tuple[Form, ...]
    node: Node | None
    is_random: bool


class Columns:
    def __init__(self) -> None:
        self.atoms: dict[int, Atom] = {}
        self.spans: list[tuple[Any, Any]] = []
        self.limits: dict[int, tuple[list[Form], list[Form]]] = {}
        """For an action whose bounds use the states: affine forms that it lies above, and others that it lies below."""

    def add(self, low: Any, high: Any) -> int:
        self.spans.append((low, high))
        return len(self.spans) - 1

    def atom(self, kind: Literal["max", "square", "product"], parts: Iterable[Form], node: Node | None) -> Form:
        listed, low, high = tuple(parts), -math.inf, math.inf
        if kind == "max":
            for part in listed:
                low = np.maximum(low, self.least(part))
            high = np.max(np.broadcast_arrays(*map(self.most, listed)), axis=0)
        elif kind == "square":
            low, high = 0.0, np.maximum(self.least(listed[0]) ** 2, self.most(listed[0]) ** 2)
        position = self.add(low, high)
        self.atoms[position] = Atom(kind, listed, node, any(map(self.is_random, listed)))
        return column(position)

    def is_random(self, form: Form) -> bool:
        return is_random(form.constant) or any(map(is_random, form.terms.values())) or bool(self.random_atoms(form))

    def random_atoms(self, form: Form) -> list[int]:
        return [k for k in form.terms if k in self.atoms and self.atoms[k].is_random]

    def is_affine(self, form: Form) -> bool:
        return self.atoms.keys().isdisjoint(form.terms)

    def most(self, form: Form) -> Any:
        """What it cannot exceed while the states are in their ranges and the actions in their bounds."""
        found, limited = self._most_in_spans(form), [k for k in form.terms if k in self.limits]
        for turn in range(max((len(side) for k in limited for side in self.limits[k]), default=0)):
            at_limits = form.without(limited)
            for k in limited:
                low, high = (side[turn % len(side)] for side in self.limits[k])
                at_limits += chosen(form.terms[k] > 0, high, low) * form.terms[k]
            found = np.fmin(found, self._most_in_spans(at_limits))
        return found

    def least(self, form: Form) -> Any:
        return -self.most(-form)

    def _most_in_spans(self, form: Form) -> Any:
        total = form.constant
        for k, coefficient in form.terms.items():
            low, high = self.spans[k]
            total = total + coefficient * np.where(coefficient > 0, high, np.where(coefficient < 0, low, 0))
        return total

    def atoms_under(self, forms: Iterable[Form]) -> list[int]:
        """In the order in which they can be computed."""
        found = {k for form in forms for k in form.terms}
        for k in reversed(self.atoms):
            if k in found:
                found.update(inner for part in self.atoms[k].parts for inner in part.terms)
        return [k for k in self.atoms if k in found]

    def require_convex(self, form: Form, squares: bool = False) -> None:
        """A sum of convex atoms with weights of at least 0 is convex, and so is the largest of such sums."""
        under = self.atoms_under([form])
        for k in under:
            if self.atoms[k].kind == "product" or (self.atoms[k].kind == "square" and not squares):
                raise NotConvex(self.atoms[k].node, "multiplies states or actions together")
        for part in (form, *(part for k in under for part in self.atoms[k].parts)):
            for k, coefficient in part.terms.items():
                if k in self.atoms and np.any(coefficient < 0):
                    raise NotConvex(self.atoms[k].node, "bends the wrong way there")

    def pieces(self, form: Form, random_only: bool = False) -> list[Form]:
        """Forms with no atoms, or no random ones, whose largest is the convex `form`."""
        waiting, found = [form], list[Form]()
        while waiting:
            part = waiting.pop()
            atoms = self.random_atoms(part) if random_only else [k for k in part.terms if k in self.atoms]
            if not atoms:
                found.append(part)
                continue
            k = max(atoms)
            waiting += [part.without([k]) + piece * part.terms[k] for piece in self.atoms[k].parts]
            if len(waiting) + len(found) > MOST_PIECES:
                raise NotConvex(self.atoms[k].node, f"makes a constraint of more than {MOST_PIECES:,} linear pieces")
        return found

    def trends(self, form: Form) -> set[tuple[int, int]]:
        """Each state or action with each sign that the slope in it may have."""
        inner: dict[int, set[tuple[int, int]]] = {}

        def of(part: Form) -> set[tuple[int, int]]:
            return {
                (variable, sign * own)
                for k, coefficient in part.terms.items()
                for sign in (1, -1)
                if np.any(sign * coefficient > 0)
                for variable, own in inner.get(k, {(k, 1)})
            }

        for k in self.atoms_under([form]):
            parts = self.atoms[k].parts
            if self.atoms[k].kind == "square":
                parts = tuple(side for side in (parts[0], -parts[0]) if np.any(self.most(side) > 0))
            inner[k] = set().union(*map(of, parts))
        return of(form)

    def as_squares(self, form: Form) -> Form:
        """`form` with its products of affine forms gathered into a matrix, and that split along its eigenvectors."""
        quadratic = {
            k: atom
            for k in form.terms
            if (atom := self.atoms.get(k)) and atom.kind != "max" and all(map(self.is_affine, atom.parts))
        }
        doubtful = [atom for k, atom in quadratic.items() if atom.kind == "product" or np.any(form.terms[k] < 0)]
        if not doubtful:
            return form
        rest, entries = form.without(quadratic), dict[tuple[int, int], Any]()
        for k, atom in quadratic.items():
            first, second = atom.parts[0] * form.terms[k], atom.parts[-1]
            rest += first * second.constant + Form(second.terms) * first.constant
            for i, a in first.terms.items():
                for j, b in second.terms.items():
                    for pair in ((i, j), (j, i)):
                        entries[pair] = entries.get(pair, 0.0) + a * b / 2
        used = sorted({i for i, _ in entries})
        matrix = np.zeros((*np.broadcast_shapes(*map(np.shape, entries.values())), len(used), len(used)))
        for (i, j), entry in entries.items():
            matrix[..., used.index(i), used.index(j)] = entry
        scales = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))  # so that units cannot hide a negative one
        scales[scales == 0] = 1
        sizes, axes = np.linalg.eigh(np.nan_to_num(matrix / scales[..., None] / scales[..., None, :]))
        if (sizes < -1e-10).any():
            raise NotConvex(doubtful[0].node, "has a quadratic part that bends the wrong way")
        for j in range(len(used)):
            if (sizes[..., j] > 1e-10).any():
                along = Form({k: axes[..., i, j] * scales[..., i] for i, k in enumerate(used)}) * 1.0
                rest += self.atom("square", [along], doubtful[0].node) * sizes[..., j].clip(0)
        return rest
