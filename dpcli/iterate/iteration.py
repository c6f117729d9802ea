"""What refinement knows of the loop at one resolution, be it `FixedPoint` or `Backward`."""

from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dpcli.audit.solution import NodeTables
from dpcli.expr.operations import Array
from dpcli.iterate.banded import Elimination
from dpcli.iterate.method import Checkpoint
from dpcli.iterate.operator import Operator
from dpcli.iterate.stopping import Stop
from dpcli.iterate.tolerance import Tolerance


class Iteration(ABC):
    operator: Operator
    state: Any
    stop: Stop | None = None
    """Set once it has ended."""
    final: bool = True
    """Whether its tolerance is that of an answer."""

    @abstractmethod
    def sweep(self) -> None:
        """If Ctrl-C cuts it short, a checkpoint is still whole and the next call finishes it."""

    @abstractmethod
    def tables(self) -> NodeTables: ...

    @abstractmethod
    def parts(self) -> dict[str, Any]:
        """The objects whose `state`, a dataclass, holds all that changes outside the operator."""

    @property
    @abstractmethod
    def residual(self) -> float:
        """The largest change of a value in the last sweep."""

    @property
    @abstractmethod
    def tries(self) -> float:
        """The plans tried at each node so far."""

    @property
    @abstractmethod
    def share_done(self) -> float: ...

    @property
    def layer(self) -> int:
        """Of the operator's tables, the one that holds the first step's values."""
        return 0

    @property
    def error(self) -> float:
        """How far any node may be from the discretised problem's answer."""
        return 0.0

    @property
    def error_left(self) -> float:
        """The same at the starts."""
        return 0.0

    @property
    def fails_to_contract(self) -> bool:
        return False

    @property
    def elimination(self) -> Elimination | None:
        """As in `Context`."""
        return None

    @property
    def evaluates_next(self) -> bool:
        return False

    def drifting(self) -> Array:
        """The nodes that owe a good part of their value to a drift that is still going on."""
        return np.zeros(self.operator.size, bool)

    def tighten(self, tolerance: Tolerance) -> None:  # noqa: B027
        """Go on, from an end that was not final."""

    def checkpoint(self) -> Checkpoint:
        saved, facts = self.operator.checkpoint(), dict[str, Any]()
        arrays = dict(saved.arrays)
        for name, part in self.parts().items():
            facts[name] = {key: x for key, x in vars(part.state).items() if not isinstance(x, np.ndarray)}
            arrays |= {f"{name}.{key}": x for key, x in vars(part.state).items() if isinstance(x, np.ndarray)}
        return Checkpoint({"operator": saved.facts, "parts": facts, "stop": self.stop and asdict(self.stop)}, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        """A part that the checkpoint does not mention begins afresh."""
        facts, arrays = checkpoint.facts, checkpoint.arrays
        self.operator.restore(Checkpoint(facts["operator"], arrays))
        for name, part in self.parts().items():
            own = {key.removeprefix(f"{name}."): x for key, x in arrays.items() if key.startswith(f"{name}.")}
            part.state = replace(part.state, **facts["parts"].get(name, {}), **own)
        self.stop = facts["stop"] and Stop(**facts["stop"])
