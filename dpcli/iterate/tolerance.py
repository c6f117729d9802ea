"""How closely the tables at one resolution must approach their fixed point.

A finite problem is solved to a millionth. Any other has a discretisation error, and iterating far below that buys
nothing; so the dearer a sweep, the nearer to that error the iteration may stop.
"""

from dpcli.bellman.action_values import continuous_actions
from dpcli.iterate.traits import Recipe, Traits
from dpcli.records import record

EXACT, FINE, ROUGH = 1e-6, 1e-5, 2e-3
"""Default tolerances, as shares of the values' scale."""
MOST_DISCRETISATION = 0.12
LEAST_SWEEPS = 50
"""At a new resolution values first rise, while the inherited policy is improved."""


@record
class Tolerance:
    final: bool = True
    """If not, the tables only have to give a finer resolution its first guess and its error estimate."""
    stated: float | None = None
    """The user's, in units of cost."""
    mean_share: float | None = None
    """The share of the scale that the mean error may be; None where every node must meet the tolerance."""
    least_sweeps: int = 0
    """Before these, the mean change says little about what is still to come."""

    finest: float = 1.0
    """The most that the target may be, as a share of the scale."""

    def target(self, scale: float) -> float:
        """For the largest error."""
        return self.stated or min(FINE if self.mean_share else EXACT, self.finest) * scale


def tolerance_for(traits: Traits, recipe: Recipe, final: bool, discretisation: float) -> Tolerance:
    """`discretisation` is the relative error that the resolution is expected to make."""
    share, hidden = _mean_share(traits, recipe, final, discretisation), _hidden_share(traits, final, discretisation)
    least = 0
    if traits.costliness >= 1 or (share is not None and hidden > share):
        least = int(min(LEAST_SWEEPS * (1 if final or traits.costliness < 1 else 2), 2 / (1 - traits.discount + 1e-9)))
    options = traits.model.problem.options
    finest = options.accuracy / 5
    return Tolerance(final, options.tolerance, share and max(min(share, finest), hidden), least, finest)


def _mean_share(traits: Traits, recipe: Recipe, final: bool, discretisation: float) -> float | None:
    model = traits.model
    if not final:  # with noise or a textbook scheme the next resolution differs so little that this error would show
        return min(ROUGH, max(0.1 * discretisation, FINE)) if traits.textbook else EXACT if model.averaged else ROUGH
    if model.problem.options.tolerance is not None or (traits.textbook and traits.is_exact(recipe)):
        return None
    rough = (traits.costliness >= 1 and not traits.textbook) or (recipe.random and continuous_actions(model) > 0)
    return ROUGH if rough else 10 * FINE


def _hidden_share(traits: Traits, final: bool, discretisation: float) -> float:
    """The share of the scale that the discretisation error hides, and that costly sweeps need not remove."""
    weight = traits.costliness
    if traits.textbook or traits.model.noises:
        return 0.0
    if not final:
        return min(discretisation, MOST_DISCRETISATION) * min(weight, 1) ** 1.3
    return min(discretisation * min(0.1 * weight ** (0.5 if weight >= 1 else 0.8), 1), MOST_DISCRETISATION)
