"""How hard the backups of a model try. A solve raises the levels where its audit finds that they fall short."""

from collections.abc import Mapping, Sequence
from dataclasses import field

from dpcli.records import record


@record
class Rigour:
    """Plain data, saved with the run, since its policy decides by it."""

    outcomes: int = 0
    """Above 0, continuous noise is summed on a lattice, with OUTCOME_GROWTH times the points for each level."""
    search: int = 0
    """Each level has SEARCH_GROWTH times the plans in a scan, and more rounds of the local optimizer."""
    hints: Sequence[Sequence[float]] = ()
    """Actions that an audit found to be better somewhere. Every scan tries them."""
    monotone: bool = False
    """Whether values are read linearly between nodes. That is less exact than a cubic, but its backups contract."""
    reads_expressions: bool = True
    """Whether the search tries the switches in the expressions, listed noise is summed exactly beside sampled noise,
    and `samples` counts a noise's nodes over all its pieces. Without it, only the plainest post-decision states are
    found."""
    focus: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For some states of a grid, the centre and the spread of nodes that crowd where the paths are."""
    refocused: int = 0
    """How often that has been chosen."""


OUTCOME_GROWTH, SEARCH_GROWTH, ROUNDS_A_LEVEL = 4, 8, 3
