"""Which noises a backup sums and which it draws."""

from collections.abc import Sequence

import numpy as np

from dpcli.bellman.expectation import MOST_ROWS, Expectation, Paths, quadrature
from dpcli.bellman.opponent import reply_search
from dpcli.bellman.risk import MOST_RANKED
from dpcli.expr.graph import Node, evaluate
from dpcli.model.rigour import OUTCOME_GROWTH
from dpcli.model.sampling import as_listed, is_discrete
from dpcli.model.step import Model, Motion
from dpcli.spec.problem import OUTCOME, Noise

LEAST_LATTICE = 32
"""Times the growth of each level."""
MOST_SUMMED_BESIDE_DRAWS = 4096


def summed_noises(model: Model, rule: str, one_step: bool) -> list[Noise]:
    """Those whose expectation is a sum over their outcomes. Beside drawn noises these are the Markov chains and, the
    rarest outcomes first, as many of the other discrete noises as can be afforded: draws can miss a rare outcome."""
    if rule not in ("monte-carlo", "gaussian"):
        return list(model.averaged)
    discrete = [noise for noise in model.averaged if one_step and is_discrete(noise)]
    if rule == "gaussian":
        return discrete
    own, rows = [noise for noise in discrete if noise.name in model.problem.noise_names], 1
    for noise in sorted(own, key=lambda noise: _rarest(model, noise)):
        rows *= as_listed(model, noise).count
        if rows > MOST_SUMMED_BESIDE_DRAWS or not model.rigour.reads_expressions:
            discrete.remove(noise)
    return discrete


def _rarest(model: Model, noise: Noise) -> float:
    """Of a listed noise's probabilities. The tails of a Poisson noise are rare, but no surprise."""
    if noise.distribution != "listed":
        return 1.0
    chances = evaluate(
        [noise.parameters["probability"]], model.few_samples() | {OUTCOME: np.arange(noise.count)[:, None]}
    )[0]
    return float(chances[chances > 0].min(initial=1))


def expectation_for(
    model: Model, motion: Motion, rule: str, samples: int | None, legs: int, later: Sequence[Node] = ()
) -> Expectation:
    """For the noises of `motion`, along segments of `legs` steps. `later` is what else a backup computes from them
    exactly."""
    summed = summed_noises(model, rule, legs == 1)
    uses, level = (
        [*motion.moved, motion.cost, motion.discount, motion.arrives, motion.arrival_cost, *later],
        model.rigour.outcomes,
    )
    needed = [noise for noise in summed if any(noise.name in node.names for node in (*uses, model.action_margin))]
    drawn = tuple(noise for noise in model.averaged if noise not in summed)
    risk = model.problem.risk
    most = MOST_RANKED if risk and risk.measure == "cvar" else MOST_ROWS
    expectation: Expectation
    if rule not in ("monte-carlo", "gaussian"):
        whole = None if level else quadrature(model, needed, uses, samples)
        if whole and (whole.rows <= most or samples):
            drawn, expectation = (), whole
        else:
            drawn = tuple(noise for noise in needed if not is_discrete(noise))
            expectation = product = quadrature(model, [noise for noise in needed if noise not in drawn], uses, samples)
        if drawn:
            points = LEAST_LATTICE * OUTCOME_GROWTH ** (level + (len(drawn) > 1))
            expectation = Paths(model, drawn, product, 1, points, lattice=True)
    else:
        expectation = product = quadrature(model, needed, uses)
        if drawn:
            count = samples and samples * OUTCOME_GROWTH**level if rule == "monte-carlo" else None
            expectation = Paths(model, drawn, product, legs, count)
    replies = reply_search(model).tries
    if replies > MOST_ROWS:
        message = f"the opponent has {replies:,} combinations, and the limit is {MOST_ROWS:,}"
        raise model.problem.refuse("system.disturbances" if model.problem.disturbances else "risk", message)
    if expectation.rows > most:
        raise model.problem.refuse(
            "system.noise",
            f"the noises have {expectation.rows:,} joint outcomes, and the limit is {most:,}; "
            "set solver.expectation to monte-carlo",
        )
    return expectation


def rule_name(expectation: Expectation) -> str:
    if not isinstance(expectation, Paths):
        return "quadrature"
    return "lattice" if expectation.lattice else "monte-carlo" if expectation.samples else "gaussian"
