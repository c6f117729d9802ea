"""A Python function as expression text. It is called once, with stand-ins that write down what is done to them."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dpcli.expr.graph import constant
from dpcli.expr.values import ExpressionError, List, Value, shape_of

Reader = Callable[[str, Mapping[str, Value]], Value]
"""Gives the value of a text in which these names stand beside the problem's."""

DEEPEST_INLINE = 20

_SAME_NAME = "sin cos tan sinh cosh tanh exp log log10 sqrt sign floor ceil erf erfc"
_SIGNS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "remainder": "%", "matmul": "@"},
    **{"power": "^", "float_power": "^", "equal": "==", "not_equal": "!="},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"logical_and": "and", "bitwise_and": "and", "logical_or": "or", "bitwise_or": "or"},
}
_OPERATORS = {name: f"{{}} {sign} {{}}" for name, sign in _SIGNS.items()} | {
    **{"negative": "-{}", "positive": "+{}", "square": "{}^2", "reciprocal": "1 / {}", "exp2": "2^{}"},
    **{"logical_not": "not {}", "invert": "not {}", "expm1": "exp({}) - 1", "log2": "log({}) / log(2)"},
    **{"deg2rad": "{} * pi / 180", "rad2deg": "{} * 180 / pi", "expit": "1 / (1 + exp(-{}))"},
    **{"floor_divide": "floor({} / {})", "log1p": "log(1 + {})", "where": "{1} if {0} else {2}", "dot": "{} @ {}"},
}
_CALLS = {name: name for name in (*_SAME_NAME.split(), "hypot", "clip", "solve", "transpose", "diag")} | {
    **{"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "ndtr": "normcdf"},
    **{"absolute": "abs", "fabs": "abs", "rint": "round", "round": "round", "minimum": "min", "maximum": "max"},
}
_REDUCTIONS = {"sum": "sum", "prod": "prod", "all": "all", "any": "any", "min": "min", "max": "max"}
_REDUCTIONS |= {"amin": "min", "amax": "max"}


class Traced(NDArrayOperatorsMixin):
    """A number. `form` is its text, with a place for each of `parts`; `value` tells its shape."""

    def __init__(self, read: Reader, form: str, parts: Sequence[Traced], value: Value, is_atom: bool) -> None:
        self.read, self.form, self.parts, self.value, self.is_atom = read, form, parts, value, is_atom

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or not all(isinstance(out, Traced) for out in options.pop("out", ())):
            raise ExpressionError(f"np.{ufunc.__name__} cannot be traced in this form; write a = a + b, or np.sum(a)")
        if options.get("axes") and ufunc is np.matmul:  # as NumPy writes a @= b
            del options["axes"]
        return _numpy(self.read, ufunc.__name__, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return _numpy(self.read, function.__name__, args, options)

    def __getattr__(self, name: str) -> Any:
        """NumPy's methods, which is also how it applies a function to an array of objects."""
        if name not in (*_CALLS, *_REDUCTIONS, "dot", "mean"):
            raise AttributeError(f"a traced value has no {name!r}")
        return lambda *args, **options: _numpy(self.read, name, (self, *args), options)

    def __call__(self, *args: Any) -> Traced:
        """Of a table or a function of the problem."""
        return _call(self.read, self.form, args)

    def __bool__(self) -> bool:
        raise ExpressionError(
            "Python's if, and, or, min and max cannot be traced on a variable or a parameter; "
            "use np.where(condition, a, b), & and |, np.minimum and np.maximum"
        )

    def __float__(self) -> float:
        raise ExpressionError(
            "a traced value is no plain number; write np.sin for math.sin, and build an array as np.array([a, b])"
        )

    def __index__(self) -> int:
        raise ExpressionError("a traced value can index only a list of the problem; put the list under parameters")


class TracedList(Traced):
    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Traced:
        if isinstance(key, list):
            return _lifted(self.read, [self[item] for item in key])
        items, forms, parts = key if isinstance(key, tuple) else (key,), [], [self]
        for axis, item in enumerate(items):
            if isinstance(item, numbers.Integral) and axis < self.ndim and -self.shape[axis] <= int(item) < 0:
                item = int(item) + self.shape[axis]
            ends = [item.start, item.stop, item.step][: 2 + (item.step is not None)] if isinstance(item, slice) else []
            forms.append(":".join("" if end is None else "{}" for end in ends) or "{}")
            parts += [end for end in ends if end is not None] if ends else [item]
        return _formed(self.read, f"{{}}[{', '.join(forms)}]", parts, True)

    @property
    def T(self) -> Traced:
        return self if self.ndim == 1 else _call(self.read, "transpose", [self])


def traced_text(function: Callable[..., Any], arguments: Mapping[str, Value], read: Reader) -> str:
    """What `function` returns for these arguments, as an expression of their names."""
    stand_ins = {name: _made(read, name, (), value, True) for name, value in arguments.items()}
    return _text(_lifted(read, _with_traced_numpy(function, read, {})(**stand_ins)), list(arguments))


def _made(read: Reader, form: str, parts: Sequence[Traced], value: Value, is_atom: bool) -> Traced:
    return (TracedList if isinstance(value, List) else Traced)(read, form, parts, value, is_atom)


def _formed(read: Reader, form: str, given: Sequence[Any], is_atom: bool = False) -> Traced:
    """Reading each step at once finds its shape, and raises a fault at the line of Python that made it."""
    parts = [_lifted(read, part) for part in given]
    values = {f"_{i}": part.value for i, part in enumerate(parts)}
    return _made(read, form, parts, read(form.format(*values), values), is_atom)


def _call(read: Reader, name: str, args: Sequence[Any]) -> Traced:
    return _formed(read, f"{name}({', '.join(['{}'] * len(args))})", args, True)


def _lifted(read: Reader, given: Any) -> Traced:
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, Traced):
        return given
    if isinstance(given, list | tuple):
        return _formed(read, f"[{', '.join(['{}'] * len(given))}]", given, True)
    if not isinstance(given, numbers.Real):
        raise ExpressionError(f"a number, a list or an array is needed, not a value of type {type(given).__name__}")
    text = "0 / 0" if math.isnan(given) else repr(float(given)).removesuffix(".0")
    return Traced(read, text, (), constant(float(given)), text[0] != "-" and not math.isnan(given))


def _numpy(read: Reader, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if name in ("stack", "array", "asarray") and options.get("axis", 0) == 0:
        return _lifted(read, args[0])
    if name in (*_REDUCTIONS, "mean") and len(args) <= 2 and set(options) <= {"axis"}:
        return _reduced(read, name, _lifted(read, args[0]), args[1] if args[1:] else options.get("axis"))
    if options:
        raise ExpressionError(f"np.{name} cannot be traced with {', '.join(options)}")
    if name in ("concatenate", "hstack", "append") and len(args) == 1 + (name == "append"):
        parts = [_lifted(read, part) for part in (args if name == "append" else args[0])]
        if name == "concatenate" or all(part.ndim <= 1 for part in parts):
            return _call(read, "concat", parts) if parts[1:] else parts[0]
    if name in ("zeros_like", "ones_like", "shape", "ndim", "size"):
        return getattr(np, name)(np.zeros(args[0].shape))
    if name == "norm" and len(args) == 1:
        return _call(read, "sqrt", [_call(read, "sum", [_lifted(read, args[0]) ** 2])])
    if name == "inv":
        return _call(read, "solve", [args[0], np.eye(len(args[0]))])
    if name == "clip" and len(args) == 3 and any(end is None for end in args[1:]):
        ends = [(op, end) for op, end in zip(("max", "min"), args[1:], strict=True) if end is not None]
        return reduce(lambda x, pair: _call(read, pair[0], [x, pair[1]]), ends, args[0])
    if name in _CALLS:
        return _call(read, _CALLS[name], args)
    if name in _OPERATORS:
        return _formed(read, _OPERATORS[name], args)
    raise ExpressionError(f"np.{name} cannot be traced; write it with simpler functions, or as a table in parameters")


def _reduced(read: Reader, name: str, given: Traced, axis: int | None) -> Traced:
    if axis is not None and isinstance(given, TracedList) and given.ndim > 1:
        rows: Any = given.T if axis % given.ndim == 0 or given.ndim > 2 else given
        return _lifted(read, [_reduced(read, name, row, None) for row in rows])
    if name == "mean":
        return _formed(read, "sum({}) / {}", [given, given.size])
    return _call(read, _REDUCTIONS[name], [given]) if given.ndim else given


def _holds_traced(given: Any) -> bool:
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    return any(map(_holds_traced, given)) if isinstance(given, list | tuple) else isinstance(given, Traced)


class _Numpy:
    """Stands for the module. NumPy itself hands over a call only if an argument is traced, and not if a list holds
    traced values, as in np.array([[a, b], [b, c]])."""

    def __init__(self, module: ModuleType, read: Reader) -> None:
        self._module, self._read = module, read

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if isinstance(found, ModuleType):
            return _Numpy(found, self._read)
        if isinstance(found, type) or not callable(found):
            return found

        def call(*args: Any, **options: Any) -> Any:
            if not _holds_traced(args):
                return found(*args, **options)
            return _numpy(self._read, found.__name__, args, options)

        return call


def _with_traced_numpy(function: Any, read: Reader, done: dict[int, dict[str, Any]]) -> Any:
    """A copy of a plain function, in which NumPy is `_Numpy`, as it is in the functions of its module that it calls."""
    if not isinstance(function, FunctionType):
        return function
    if id(function.__globals__) not in done:
        done[id(function.__globals__)] = names = dict(function.__globals__)
        for name, value in function.__globals__.copy().items():
            if value is np:
                names[name] = _Numpy(np, read)
            elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
                names[name] = _with_traced_numpy(value, read, done)
    names = done[id(function.__globals__)]
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _text(result: Traced, taken: Sequence[str]) -> str:
    """A part that is used twice or lies deep gets a name, so that the text grows only as the work does."""
    order, uses, stack = dict[int, Traced](), Counter[int](), [result]
    while stack:
        if waiting := [part for part in stack[-1].parts if id(part) not in order]:
            stack += reversed(waiting)
        elif id(top := stack.pop()) not in order:
            order[id(top)] = top
            uses.update(map(id, top.parts))
    prefix = "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in taken), default=0))
    texts, depths, lines = dict[int, str](), dict[int, int](), list[str]()
    for key, item in order.items():
        text = item.form.format(*(texts[id(part)] for part in item.parts))
        depths[key] = 1 + max((depths[id(part)] for part in item.parts), default=0)
        if item is result:
            lines.append(text)
        elif item.parts and (uses[key] > 1 or depths[key] > DEEPEST_INLINE):
            texts[key], depths[key] = f"{prefix}{len(lines) + 1}", 0
            lines.append(f"{texts[key]} := {text}")
        else:
            texts[key] = text if item.is_atom else f"({text})"
    return "; ".join(lines)
