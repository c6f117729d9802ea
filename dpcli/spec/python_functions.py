"""Python functions in a problem that is given as a dict. Only their traced text is kept."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any, Self

from dpcli.expr.values import ExpressionError, Value
from dpcli.spec.faults import AlreadyReported


class PythonFunction(str):
    """Until it is traced, it passes for an expression that uses each of its arguments."""

    function: Callable[..., Any]
    needs: dict[str, bool]
    """For each argument, whether it has no default."""
    text: str | None = None

    def __new__(cls, function: Callable[..., Any]) -> Self:
        """Raises ValueError unless each argument can be given by its name."""
        arguments = inspect.signature(function).parameters.values()
        if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in arguments):
            raise ValueError
        self = super().__new__(cls, f"({', '.join(each.name for each in arguments)})")
        self.function, self.needs = function, {each.name: each.default is each.empty for each in arguments}
        return self

    def __str__(self) -> str:
        return self.text or "a Python function"

    def __repr__(self) -> str:
        return repr(str(self))

    def traced(self, arguments: Mapping[str, Value], read: Callable[[str, Mapping[str, Value]], Value]) -> str:
        from dpcli.expr.tracing import traced_text

        try:
            self.text = traced_text(self.function, arguments, read)
        except AlreadyReported:
            raise
        except Exception as error:  # the user's code may raise anything
            # NumPy reports a refusal to become a number as an error of its own.
            cause = error.__cause__ if isinstance(error.__cause__, ExpressionError) else error
            message = str(cause) if isinstance(cause, ExpressionError) else f"{type(cause).__name__}: {cause}"
            file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            raise ExpressionError(f"{file}:{lines[-1]}: {message}" if lines else message) from None
        return self.text


def as_text(document: Any) -> Any:
    """A copy in which each traced function is its text."""
    if isinstance(document, dict):
        return {name: as_text(item) for name, item in document.items()}
    if isinstance(document, list):
        return list(map(as_text, document))
    return str(document) if isinstance(document, PythonFunction) else document
