"""The `functions` section."""

import re
from dataclasses import replace
from typing import Any

from dpcli.expr.parse import FUNCTIONS, KEYWORDS, NAME, free_names, shown
from dpcli.expr.values import Function
from dpcli.spec import limits
from dpcli.spec.faults import Refusal
from dpcli.spec.python_functions import PythonFunction
from dpcli.spec.scope import Scope

_HEADING = re.compile(rf"\s*({NAME.pattern})\s*\((.*)\)\s*")


def read_function(heading: str, body: Any) -> Function:
    key, match = f"functions.{heading}", _HEADING.fullmatch(heading)
    arguments = tuple(part.strip() for part in match[2].split(",")) if match else ()
    if not match or not all(NAME.fullmatch(name) and name not in KEYWORDS for name in arguments):
        raise Refusal(key, "a function is named with its arguments, as in utility(c) or drag(v, h)")
    if len(set(arguments)) < len(arguments):
        raise Refusal(key, "an argument is named twice")
    if match[1] in FUNCTIONS:
        raise Refusal(key, f"{match[1]!r} is a built-in function; choose another name")
    if len(text := body if isinstance(body, str) else _written(body, key)) > limits.EXPRESSION_LENGTH:
        raise Refusal(key, f"the expression is longer than {limits.EXPRESSION_LENGTH:,} characters")
    return Function(match[1], arguments, text)


def checked(function: Function, key: str, scope: Scope) -> Function:
    """Its shapes are known only at a call, but an unknown name is a fault of its own line."""
    if isinstance(function.body, PythonFunction):
        function = replace(function, body=scope.traced(function.body, key, function.arguments))
    needed = [name for name in free_names(function.body) if name not in function.arguments]
    for name in needed:
        if name not in FUNCTIONS and name not in KEYWORDS and name not in scope.names:
            scope.lookup(name)
    scope.used.update(needed)
    return function


def _written(body: Any, key: str) -> str:
    if isinstance(body, list):
        return f"[{', '.join(_written(item, key) for item in body)}]"
    if not isinstance(body, str | int | float) or isinstance(body, PythonFunction):
        raise Refusal(
            key, "an expression is needed, " + ("but it is missing" if body is None else f"not {shown(body)}")
        )
    return str(body)
