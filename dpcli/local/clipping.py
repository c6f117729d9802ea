"""Whether running into an edge that clips pays, which a regulator cannot see."""

import numpy as np

from dpcli.audit.accuracy import watched_states
from dpcli.expr.graph import evaluate
from dpcli.expr.operations import Array
from dpcli.local.regulator import LqrSolution
from dpcli.model.moments import moments
from dpcli.model.numpy_step import action_limits, following_step, named, take_step

TRIES, MOST_STEPS = 2048, 32


def clipping_gain(solution: LqrSolution) -> Array:
    """At each watched state, by how much the best of some rival paths beats the regulator. A rival holds a random
    action for a while, with the noise at its mean, and then follows the regulator."""
    model, problem, starts = solution.model, solution.model.problem, watched_states(solution.model)
    gains, count = np.zeros(starts.shape[1]), max(TRIES // starts.shape[1], 16)
    if not any("clip" in state.edges for state in problem.states) or problem.criterion == "average":
        return gains
    generator, states = np.random.default_rng(problem.options.seed), starts.repeat(count, axis=1)
    shares = generator.random((len(problem.actions), states.shape[1]))
    low, high = action_limits(model, states)
    # Scaled toward the regulator's own action, since bounds are often far wider than what is any use.
    own = solution.controller()(states, 0)
    actions = own + (low + shares * (high - low) - own) * 10 ** generator.uniform(-3, 0, states.shape[1])
    value, spent, weight, step = solution.values(states), np.zeros(states.shape[1]), np.ones(1), 0
    for _ in range(min(MOST_STEPS, problem.horizon or MOST_STEPS)):
        total = spent + weight * solution.relative_q(states, actions, step)
        gain = np.where(value - total > 1e-6 * np.abs(value), value - total, 0)
        gains = np.maximum(gains, gain.reshape(-1, count).max(axis=1))
        means = evaluate([moments(noise)[0] for noise in model.noises], named(model, states, actions, step))
        taken = take_step(model, states, actions, step, dict(zip(model.noise_names, means, strict=True)))
        step = following_step(problem, step)
        weight, states = weight * taken.weight, taken.next
        spent = total - weight * solution.continuation(states, step)
    return gains
