"""Dynamic programming for continuous states. The names below load on first use, so that `import dpcli` is instant."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpcli.api import Model, check, compare, export, load, solve, write_report
    from dpcli.comparison.outcome import Comparison
    from dpcli.runs.run import Run
    from dpcli.spec.errors import BadInput

__all__ = ["BadInput", "Comparison", "Model", "Run", "check", "compare", "export", "load", "solve", "write_report"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'dpcli' has no attribute {name!r}")
    from dpcli import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
