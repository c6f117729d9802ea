"""Whether a regulator's paths from the starts keep clear of every limit, so that ignoring the limits lost nothing.

The mean and covariance of the state follow exactly from the closed loop. Under noise a limit must be linear, and must
lie TAIL standard deviations from the mean at every step (twice as many where a noise is not normal or uniform).
"""

import numpy as np

from dpcli.expr.derive import Taylor, degrees
from dpcli.expr.graph import Node, apply, variable
from dpcli.expr.operations import Array
from dpcli.trajectory.limits import conjuncts, edge_conditions
from dpcli.trajectory.linear import STEPS_AT_ONCE, Expansion, Regulator

TAIL = 4.5
MOST_STEPS = 100_000


def keeps_clear(expansion: Expansion, regulator: Regulator) -> bool:
    model, problem = expansion.model, expansion.model.problem
    always = [*problem.constraints, *edge_conditions(model, ("forbid", "clip"))]
    bounds = [
        apply("le", *sides)
        for name, (low, high) in zip(problem.action_names, model.action_bounds, strict=True)
        for sides in ((low, variable(name)), (variable(name), high))
    ]
    last = [*problem.final, *(c for c in always if not c.uses(expansion.names[expansion.n :]))]
    along, at_end = _Limits(expansion, always + bounds), _Limits(expansion, last)
    starts = problem.starts if len(problem.starts) else np.array([[(s.low + s.high) / 2 for s in problem.states]])
    mean = np.vstack([np.ones(len(starts)), (starts - regulator.state).T])
    spread, spans = np.zeros((len(mean), len(mean))), np.array([1, *(s.high - s.low for s in problem.states)])[:, None]
    cycle, end = expansion.steps, problem.horizon or MOST_STEPS
    stride = STEPS_AT_ONCE if problem.horizon else cycle * max(1, STEPS_AT_ONCE // cycle)
    for first in range(0, end, stride):
        steps, means, spreads = np.arange(first, min(first + stride, end)) % cycle, [], []
        for step in steps.tolist():
            means.append(mean)
            spreads.append(spread)
            stage = expansion.stage(step)
            closed = stage.closed(regulator.gains[step])
            mean = closed @ mean
            spread = closed @ spread @ closed.T + stage.shocks @ stage.shocks.T if model.noises else spread
        if not along.hold(steps, np.array(means), np.array(spreads), regulator.gains[steps]):
            return False
        moved = max(np.abs((mean - means[0]) / spans).max(), np.abs((spread - spreads[0]) / spans / spans.T).max())
        if not problem.horizon and not 1e-9 < moved < 1e30:
            return True
    return not problem.horizon or at_end.hold(np.array([end]), mean[None], spread[None], regulator.gains[-1:])


class _Limits:
    def __init__(self, expansion: Expansion, conditions: list[Node]) -> None:
        self._expansion, model = expansion, expansion.model
        parts = [model.timed(part) for part in conjuncts(conditions)]
        excesses = [part.args[0] - part.args[1] if part.op in ("le", "lt") else apply("not", part) for part in parts]
        self._usable = not model.noises or max(degrees(excesses, expansion.names), default=0) <= 1
        self._taylor = Taylor(excesses, expansion.names, 1 if model.noises else 0) if excesses else None

    def hold(self, steps: Array, means: Array, spreads: Array, gains: Array) -> bool:
        expansion, starts = self._expansion, means.shape[2]
        if self._taylor is None or not self._usable:
            return self._usable
        n, m, (noise, deviations) = expansion.n, expansion.m, expansion.noise(steps % expansion.steps)
        rows = [
            *(means[:, 1:] + expansion.state[:, None]).swapaxes(0, 1),
            *(gains @ means + expansion.action[:, None]).swapaxes(0, 1),
            *noise[:, :, None],
            steps[:, None],
        ]
        flat = (np.broadcast_to(row, (len(steps), starts)).ravel() for row in rows)
        excess, *sloped = self._taylor(dict(zip((*expansion.names, "step"), flat, strict=True)))
        if sloped:
            slopes = sloped[0][::starts]
            on_state = slopes[:, :, :n] + slopes[:, :, n : n + m] @ gains[:, :, 1:]
            variance = ((on_state @ spreads[:, 1:, 1:]) * on_state).sum(axis=2)
            variance += ((slopes[:, :, n + m :] * deviations.T[:, None]) ** 2).sum(axis=2)
            light = all(noise.distribution in ("normal", "uniform") for noise in expansion.model.noises)
            excess = excess + np.repeat(TAIL * (1 if light else 2) * np.sqrt(np.abs(variance)), starts, axis=0)
        return bool((excess <= 1e-12).all())
