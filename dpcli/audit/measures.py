"""The measures of risk in NumPy, as the audit's own check on those of `bellman.risk`."""

import numpy as np

from dpcli.expr.operations import Array
from dpcli.model.aggregators import LEAST_UTILITY
from dpcli.spec.problem import Risk


def measured(risk: Risk | None, costs: Array, chances: Array) -> Array:
    """Along the last axis. The costs are finite, and the chances sum to 1."""
    mean = (chances * costs).sum(axis=-1)
    if risk is None:
        return mean
    if risk.measure == "worst":
        return np.where(chances > 0, costs, -np.inf).max(axis=-1)
    if risk.measure == "cvar":
        order = np.argsort(-costs, axis=-1)
        ranked, shares = (np.take_along_axis(each, order, -1) for each in (costs, chances))
        in_tail = np.diff(shares.cumsum(axis=-1).clip(max=risk.tail), axis=-1, prepend=0)
        return mean + risk.weight * ((in_tail * ranked).sum(axis=-1) / risk.tail - mean)
    if risk.measure == "entropic":
        return _entropic(risk.aversion, costs, chances)
    return -np.exp(-_entropic(risk.aversion - 1, -np.log(np.maximum(-costs, LEAST_UTILITY)), chances))


def _entropic(aversion: float, costs: Array, chances: Array) -> Array:
    if not aversion:
        return (chances * costs).sum(axis=-1)
    exponents = aversion * costs + np.log(chances)
    top = exponents.max(axis=-1)
    return (top + np.log(np.exp(exponents - top[..., None]).sum(axis=-1))) / aversion
