"""What each way of combining outcomes, steps and actions preserves. All are monotone. Shortcuts and stopping rules ask
here, so that none is used where it does not hold."""

from dataclasses import astuple

from dpcli.records import record
from dpcli.spec.problem import Problem


@record
class Preserves:
    mean: bool = True
    """Q is a mean of the next values, so a noise can be summed before the action is chosen."""
    affinity: bool = True
    """With the policy fixed, the backup is affine in the values."""
    shifts: bool = True
    """T(V + c) = T(V) + discount c. With monotonicity, that makes a discounted backup a contraction."""
    one_fixed_point: bool = True
    """Without it the answer is the least of many, which iteration reaches only from below."""


_NONLINEAR = Preserves(mean=False, affinity=False)
PARTS = {
    "opponent": _NONLINEAR,
    "worst": _NONLINEAR,
    "cvar": _NONLINEAR,
    "entropic": _NONLINEAR,
    "epstein-zin": Preserves(mean=False, affinity=False, shifts=False),
    "worst-step": Preserves(mean=False, affinity=False, shifts=False, one_fixed_point=False),
    "taste shock": Preserves(affinity=False),
}


def preserved_by(problem: Problem) -> Preserves:
    names: list[str] = [problem.criterion, problem.risk.measure if problem.risk else "mean"]
    names += ["opponent"] * bool(problem.disturbances) + ["taste shock"] * bool(problem.taste_shock)
    parts = [Preserves(), *(part for name, part in PARTS.items() if name in names)]
    return Preserves(*map(all, zip(*map(astuple, parts), strict=True)))
