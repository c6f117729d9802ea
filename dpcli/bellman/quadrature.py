"""One noise as a list of outcomes with probabilities.

A discrete noise is summed exactly. A continuous one gets Gauss's rule where it enters smoothly. Gauss nodes are wrong
across a jump and slow across a kink, so where the noise meets a comparison, `min`, `max` or `abs` at points that can
be solved for, its range is cut there, for each state and action, and each piece has its own rule. Any other rough use
gets many equally spaced nodes. A uniform noise that is turned into one with a tail, as by `-log(u)`, has its nodes
crowded toward both ends.

Constraints must hold at every `binding` outcome: all but a tail of at most TAIL on each side of an unbounded noise.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dpcli.bellman.crossings import solutions
from dpcli.bellman.lattice_rule import RIM, lattice_rule
from dpcli.expr.graph import ONE, ZERO, Node, apply, clip, constant, element, evaluate, ordered, variable, where
from dpcli.expr.operations import COMPARISONS, JUMPS, KINKS, Array
from dpcli.model.rigour import OUTCOME_GROWTH
from dpcli.model.sampling import as_listed, continuous_value, is_discrete, is_gaussian, standard_draw
from dpcli.model.step import Model
from dpcli.records import record
from dpcli.spec.problem import OUTCOME, Noise

TAIL, TAIL_DEVIATIONS = 1e-3, 3.090232306167813
FAR_DEVIATIONS = 6.0
MOST_CUTS, GUARDS = 6, 2
STEEP = ("log", "log10", "pow", "sqrt", "div", "tan", "asin", "acos")


@record
class Outcomes:
    """Graphs over OUTCOME, which counts from 0. Probabilities need only be right up to a common factor."""

    name: str
    count: int
    value: Node
    probability: Node
    binding: Node
    coarsest: int = 0
    """If positive, this many outcomes after the first GUARDS are a rule by themselves, and so are twice as many."""


def exact(model: Model, noise: Noise) -> Outcomes:
    listed = as_listed(model, noise)
    value, probability = listed.parameters["value"], listed.parameters["probability"]
    least = constant(0)
    if noise.distribution == "poisson":
        least = TAIL / 2 / apply("sqrt", apply("max", noise.parameters["mean"], 1))
    return Outcomes(noise.name, listed.count, value, probability, apply("lt", least, probability))


def gauss(gaussian: bool, count: int) -> tuple[Array, Array]:
    """Nodes and weights for a standard normal, or for a uniform on [0, 1], by Golub and Welsch's eigenproblem."""
    k = np.arange(1, count)
    nodes, vectors = np.linalg.eigh(np.diag(np.sqrt(k) if gaussian else k / np.sqrt(4 * k**2 - 1), -1))
    nodes = (nodes - nodes[::-1]) / 2
    return nodes if gaussian else (nodes + 1) / 2, vectors[0] ** 2


def evenly(gaussian: bool, count: int) -> tuple[Array, Array]:
    middles = (np.arange(count) + 0.5) / count
    if not gaussian:
        return middles, np.full(count, 1 / count)
    nodes = (2 * middles - 1) * FAR_DEVIATIONS
    return nodes, np.exp(-0.5 * nodes**2) / np.exp(-0.5 * nodes**2).sum()


def extreme_draws(noise: Noise) -> list[float]:
    return [-TAIL_DEVIATIONS, TAIL_DEVIATIONS] if is_gaussian(noise) else [RIM, 1 - RIM]


def at_nodes(noise: Noise, draws: Array, weights: Array, guarded: bool) -> Outcomes:
    outcome = variable(OUTCOME)
    return _from_draws(noise, len(draws), element(draws, outcome), element(weights, outcome), guarded)


def _from_draws(noise: Noise, count: int, draw: Node, weight: Node, guarded: bool) -> Outcomes:
    """`guarded` adds the two extreme draws with no weight, so that constraints are tested there under any rule."""
    outcome, binding = variable(OUTCOME), ONE
    if guarded:
        extra, (low, high) = apply("le", count, outcome), extreme_draws(noise)
        draw, weight = where(extra, where(outcome - count, high, low), draw), where(extra, 0, weight)
    if is_gaussian(noise):
        binding = apply("le", apply("abs", draw), TAIL_DEVIATIONS)
    count += GUARDS * guarded

    def listed(graph: Node) -> Node:
        """What is the same at every state is worked out here, and not in each backup."""
        return (
            element(evaluate([graph], {OUTCOME: np.arange(count)})[0], outcome) if graph.names == {OUTCOME} else graph
        )

    return Outcomes(noise.name, count, listed(continuous_value(noise, listed(draw))), listed(weight), listed(binding))


def for_uses(
    model: Model, noise: Noise, uses: Sequence[Node], later: Sequence[str], share: int, count: int | None, guarded: bool
) -> Outcomes:
    """The rule for a noise that enters the graphs `uses`. The noises `later` are drawn after it, `share` continuous
    noises divide the work among them, and `count` is the user's number of nodes."""
    if is_discrete(noise):
        return exact(model, noise)
    gaussian = is_gaussian(noise)
    if count and model.rigour.reads_expressions:
        return at_nodes(noise, *gauss(gaussian, count), guarded)
    cuts, unknown, felt = dict[Node, None](), set[str](), {variable(noise.name)}
    for node in ordered(uses):
        if felt.isdisjoint(node.args):
            continue
        # A later noise smooths what it enters, and what follows a known jump is constant on each side of it.
        rough = node.op in (*JUMPS, *KINKS) and not node.uses(later)
        found = _crossings(noise, node) if rough and len(cuts) < MOST_CUTS else []
        cuts |= dict.fromkeys(found)
        if rough and not found:
            unknown.add(node.op)
        if not found or node.op in KINKS:
            felt.add(node)
    crowded, by_share = _has_a_tail(noise, uses), min(share, 4) - 1
    if unknown and count is None:
        count = ([1024, 96, 24, 12] if unknown.intersection(JUMPS) else [48, 24, 12, 8])[by_share]
        if not cuts:
            return at_nodes(noise, *_crowded(*evenly(gaussian, count), crowded), guarded)
    count = count or ([32, 16, 10, 6][by_share] if crowded else None)
    if cuts:
        return _in_pieces(noise, list(cuts), count, crowded, guarded)
    return at_nodes(noise, *_crowded(*gauss(gaussian, count or [13, 7, 5, 3][by_share]), crowded), guarded)


def finely(noise: Noise, uses: Sequence[Node], count: int, level: int) -> Outcomes:
    """A rule that is the same at every state, and assumes little of what it averages. `level` is that of `Rigour`."""
    if level:
        points = 1 << (count * OUTCOME_GROWTH**level).bit_length()
        draws, weights = lattice_rule([is_gaussian(noise)], points, np.array([[0.5 / points]]))
        return at_nodes(noise, draws[0, 0], weights[0], guarded=True)
    return at_nodes(noise, *_crowded(*evenly(is_gaussian(noise), count), _has_a_tail(noise, uses)), guarded=True)


def nested(noise: Noise, count: int) -> Outcomes:
    """The even rule of `finely` for a Gaussian noise, in the order in which halving the spacing adds its nodes. It
    converges faster than any power of the spacing where what it averages is smooth."""
    (nodes, weights), stride = evenly(True, count), 1 << (count // 8).bit_length() - 1
    order = np.argsort(-np.gcd(np.arange(count), stride), kind="stable")
    draws, weights = np.append(extreme_draws(noise), nodes[order]), np.append(np.zeros(GUARDS), weights[order])
    return replace(at_nodes(noise, draws, weights, guarded=False), coarsest=count // stride)


def _has_a_tail(noise: Noise, uses: Sequence[Node]) -> bool:
    """Whether some function of this uniform noise alone has an infinite slope at an end of its range, as a beta
    noise has by itself."""
    if noise.distribution == "beta":
        return True
    if noise.distribution != "uniform" or not all(end.is_constant for end in noise.parameters.values()):
        return False
    own = [node for node in ordered(uses) if node.names == {noise.name} and node.op in STEEP]
    shares = np.array([[1e-12, 1e-8, 1e-4], [1 - 1e-12, 1 - 1e-8, 1 - 1e-4]])
    near_ends = evaluate([continuous_value(noise, variable("#draw"))], {"#draw": shares})[0]
    slopes = (np.abs(np.diff(values) / np.diff(shares)) for values in evaluate(own, {noise.name: near_ends}))
    return any((slope[:, 0] > 10 * slope[:, 1] + 1).any() for slope in slopes)


def _crowded(nodes: Array, weights: Array, crowded: bool) -> tuple[Array, Array]:
    """A rule on [0, 1] after the substitution t -> t^3 (10 - 15 t + 6 t^2), which flattens a singular end."""
    if not crowded:
        return nodes, weights
    return nodes**3 * (10 - 15 * nodes + 6 * nodes**2), weights * 30 * (nodes * (1 - nodes)) ** 2


def _crossings(noise: Noise, node: Node) -> list[Node]:
    """The standard draws at which `node` switches, if they can be written down."""
    if node.op not in (*COMPARISONS, "min", "max", "abs", "sign"):
        return []
    gap = node.args[0] - node.args[1] if len(node.args) == 2 else node.args[0]
    low, high = (-FAR_DEVIATIONS, FAR_DEVIATIONS) if is_gaussian(noise) else (RIM, 1 - RIM)
    draws = []
    for value in solutions(gap, ZERO, noise.name) or []:
        if (draw := standard_draw(noise, value)) is None:
            return []
        draws.append(where(apply("eq", draw, draw), clip(draw, low, high), low))
    return draws


def _in_pieces(noise: Noise, cuts: list[Node], count: int | None, crowded: bool, guarded: bool) -> Outcomes:
    gaussian = is_gaussian(noise)
    ends = list(map(constant, [-FAR_DEVIATIONS, -2.7, 0, 2.7, FAR_DEVIATIONS] if gaussian else [RIM, 1 - RIM]))
    for cut in cuts:  # insertion into a sorted list, without branches
        middle = [apply("max", a, apply("min", b, cut)) for a, b in pairwise(ends)]
        ends = [ends[0], *middle, ends[-1]]
    pieces = len(ends) - 1
    nodes, weights = _crowded(*gauss(False, max(5, (count or 0) // (1 if crowded else pieces))), crowded)
    outcome, start, stop = variable(OUTCOME), ends[0], ends[1]
    for piece in range(1, pieces):
        reached = apply("le", piece * len(nodes), outcome)
        start, stop = where(reached, ends[piece], start), where(reached, ends[piece + 1], stop)
    draw = start + (stop - start) * element(np.tile(nodes, pieces), outcome)
    weight = (stop - start) * element(np.tile(weights, pieces), outcome)
    if gaussian:
        weight = weight * apply("exp", -0.5 * draw * draw) / math.sqrt(math.tau)
    return _from_draws(noise, pieces * len(nodes), draw, weight, guarded)
