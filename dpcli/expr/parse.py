"""Expression text to a graph, by a Pratt parser. The text is data: nothing in it is ever run."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce

import numpy as np

from dpcli.expr.algebra import Algebra
from dpcli.expr.graph import NAN, Node, constant, fold, variable
from dpcli.expr.operations import Data
from dpcli.expr.values import (
    ExpressionError,
    Function,
    List,
    Listing,
    Value,
    as_number,
    from_nodes,
    nodes_of,
    strictly,
)

KEYWORDS = frozenset({"and", "or", "not", "if", "else"})
_UNARY = "sin cos tan asin acos atan sinh cosh tanh exp log log10 sqrt abs sign floor ceil round wrap len"
_FOLDED = ("min", "max", "hypot")
_REDUCTIONS = {"sum": "add", "prod": "mul", "all": "and", "any": "or"}
FUNCTIONS = {
    **dict.fromkeys([*_UNARY.split(), *_REDUCTIONS, "transpose", "diag", "erf", "erfc", "normcdf"], 1),
    **dict.fromkeys([*_FOLDED, "atan2", "solve", "concat"], 2),
    "clip": 3,
}
"""How many arguments each takes, or the fewest."""

NAME = re.compile(r"[^\W\d]\w*")
NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"{NUMBER}|{NAME.pattern}|\*\*|[<>=!:]=|&&|\|\||\S")
_NUMBER = re.compile(NUMBER)

_IF, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 10)
_COMPARISONS = {"<": "lt", "<=": "le", ">": "lt", ">=": "le", "==": "eq", "!=": "ne"}
_BINARY = {
    "or": ("or", _OR),
    "and": ("and", _AND),
    "+": ("add", _SUM),
    "-": ("sub", _SUM),
    "*": ("mul", _PRODUCT),
    "/": ("div", _PRODUCT),
    "@": ("@", _PRODUCT),
    "%": ("mod", _PRODUCT),
    "^": ("pow", _POWER),
    "**": ("pow", _POWER),
}
_HINTS = {
    "=": "write == to compare",
    "&": "write 'and'",
    "&&": "write 'and'",
    "|": "write 'or'",
    "||": "write 'or'",
    "!": "write 'not'",
    "?": "write 'a if condition else b'",
    ",": "a decimal takes a point, and a list is written [a, b]",
    "−": "type a plain minus sign, -",
    "–": "type a plain minus sign, -",
    "×": "write * to multiply",
    ".": "a point belongs only in a number, so write sin(x), not np.sin(x)",
}


def parse(
    text: str,
    lookup: Callable[[str], Value],
    max_depth: int,
    algebra: Algebra | None = None,
    callables: Collection[str] = (),
) -> Value:
    """`lookup` gives the meaning of a name, or raises `ExpressionError`. `callables` are the user's tables and
    functions, which go before built-in functions of the same name."""
    return _Parser(text, lookup, max_depth, algebra or Algebra(), callables).whole()


def free_names(text: str) -> list[str]:
    """The names that it uses, less those that it has set with `:=`."""
    tokens, own, found = _TOKEN.findall(text), set[str](), []
    setting = None
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if following == ":=":
            setting = token
        elif token == ";" and setting:
            own.add(setting)
        elif NAME.match(token) and token not in own:
            found.append(token)
    return found


def closest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    lowered = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), list(lowered)[:2000], n=1, cutoff=likeness)
    return lowered[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    match = closest(word, choices)
    return f"; did you mean {match!r}?" if match else ""


def shown(value: object) -> str:
    """A user's value for a message: quoted, short and free of control characters."""
    text = repr(value)
    return text if len(text) <= 70 else text[:67] + "..."


def index_fault(name: str, size: int, index: float) -> str | None:
    if 0 <= index < size and index == int(index):
        return None
    return f"{name} has {size} entries, numbered 0 to {size - 1}, but is read at index {index:g}"


def _tokens(text: str) -> list[str]:
    return ["", *reversed(_TOKEN.findall(text))]


class _Parser:
    def __init__(
        self, text: str, lookup: Callable[[str], Value], max_depth: int, algebra: Algebra, callables: Collection[str]
    ) -> None:
        self.tokens, self.algebra, self.callables = _tokens(text), algebra, callables
        self.lookup, self.max_depth, self.depth = lookup, max_depth, 0
        self.locals: dict[str, Value] = {}
        # A bad constant index is a fault only outside a dead branch, so a marker stands for it until the end.
        self.bad_reads: dict[str, str] = {}

    def whole(self) -> Value:
        value = self.body()
        if not self.bad_reads or not isinstance(value, Node | List):
            return value
        nodes = np.array(value.indices, object) if isinstance(value, Listing) else nodes_of(value)
        for marker, message in self.bad_reads.items():
            if any(marker in node.names and _always_reads(node, marker) for node in nodes.flat):
                raise ExpressionError(message)
        if not any(node.uses(self.bad_reads) for node in nodes.flat):
            return value
        nodes = self.algebra.nodes(value)
        return from_nodes(np.array(fold(list(nodes.flat), self.without_markers), object).reshape(nodes.shape))

    def body(self) -> Value:
        """Any number of `name := expression;`, and then the result."""
        while self.tokens[-2:-1] == [":="] and NAME.match(name := self.tokens[-1]):
            del self.tokens[-2:]
            self.locals[name] = self.expression(0)
            self.expect(";")
        value = self.expression(0)
        if self.tokens[-1]:
            raise self.unexpected("an operator")
        return value

    def without_markers(self, node: Node, args: list[Node]) -> Node:
        if not node.uses(self.bad_reads):
            return node
        return strictly(node.op, *args, data=node.data) if args else NAN

    def take(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.tokens.pop())

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected(repr(token))

    def unexpected(self, wanted: str) -> ExpressionError:
        token = self.tokens[-1]
        if not token:
            return ExpressionError(f"the expression ends where {wanted} is needed")
        hint = _HINTS.get(token)
        if wanted == "an operator" and (token == "(" or token[0].isalnum()) and token not in KEYWORDS:
            hint = "write * to multiply"
        return ExpressionError(f"found {shown(token)} where {wanted} is needed" + (f"; {hint}" if hint else ""))

    def expression(self, binding: int) -> Value:
        """Everything ahead that binds more tightly than `binding`."""
        self.depth += 1
        if self.depth > self.max_depth:
            raise ExpressionError(f"the expression is nested more than {self.max_depth} deep; name parts of it in let")
        left = self.operand()
        while True:
            token = self.tokens[-1]
            if token in _BINARY and _BINARY[token][1] > binding:
                op, strength = _BINARY[self.tokens.pop()]
                right = self.expression(_SIGN if op == "pow" else strength)
                left = self.algebra.product(left, right) if op == "@" else self.algebra.apply(op, left, right)
            elif token in _COMPARISONS and binding < _COMPARE:
                left = self.chain(left)
            elif binding < _IF and self.take("if"):
                condition = self.expression(_IF)
                self.expect("else")
                left = self.algebra.apply("where", condition, left, self.expression(0))
            else:
                self.depth -= 1
                return left

    def chain(self, left: Value) -> Value:
        links = []
        while self.tokens[-1] in _COMPARISONS:
            token = self.tokens.pop()
            right = self.expression(_COMPARE)
            links.append(
                self.algebra.apply(_COMPARISONS[token], *((right, left) if token[0] == ">" else (left, right)))
            )
            left = right
        return reduce(partial(self.algebra.apply, "and"), links)

    def operand(self) -> Value:
        if self.take("-"):
            return self.algebra.apply("neg", self.expression(_SIGN))
        if self.take("+"):
            return self.expression(_SIGN)
        if self.take("not"):
            return self.algebra.apply("not", self.expression(_NOT))
        token = self.tokens[-1]
        value: Value
        if self.take("("):
            value = self.expression(0)
            self.expect(")")
        elif self.take("["):
            value = self.algebra.stack(self.items("]"))
        elif _NUMBER.match(token):
            value = constant(float(self.tokens.pop()))
        elif NAME.match(token) and token not in KEYWORDS:
            self.tokens.pop()
            value = self.call(token) if self.take("(") else self.meaning(token)
        else:
            raise self.unexpected("a number or a name")
        while self.take("["):
            value = self.subscript(value)
        return value

    def meaning(self, name: str) -> Value:
        return self.locals[name] if name in self.locals else self.lookup(name)

    def items(self, closing: str) -> list[Value]:
        values = [self.expression(0)]
        while self.take(",") and (closing, self.tokens[-1]) != ("]", "]"):
            values.append(self.expression(0))
        self.expect(closing)
        return values

    def subscript(self, value: Value) -> Value:
        """An index or a slice for each of the first axes."""
        axis = 0
        while True:
            if not isinstance(value, List) or axis >= len(value.shape):
                raise ExpressionError("[ ] follows something that is not a list, or a list has too many indices")
            value, ends = self.algebra.moved(value, axis, 0), list[Node | None]()
            while not ends or (len(ends) < 3 and self.take(":")):
                is_left_out = self.tokens[-1] in ((":", ",", "]") if ends else (":",))
                ends.append(None if is_left_out else as_number(self.expression(0)))
            if len(ends) == 1 and ends[0] is not None:
                value = self.entry(value, ends[0])
            else:
                value, axis = self.algebra.moved(self.algebra.part(value, *[*ends, None][:3]), 0, axis), axis + 1
            if not self.take(","):
                self.expect("]")
                return value

    def entry(self, value: List, index: Node) -> Value:
        fault = index_fault(value.name, value.shape[0], index.data) if index.is_constant else None
        if fault:
            index = variable(f"#bad{len(self.bad_reads)}")
            self.bad_reads[index.data] = fault
        return self.algebra.entry(value, index)

    def call(self, name: str) -> Value:
        own = None if name in FUNCTIONS and name not in self.callables else self.callee(name)
        values = self.items(")")
        if own is None:
            return _built_in(name, values, self.algebra)
        _check_count(name, values, len(own.axes if isinstance(own, Data) else own.arguments))
        if isinstance(own, Data):
            return self.algebra.apply("table", *values, data=own)
        outer = self.tokens, self.locals
        self.tokens, self.locals = _tokens(own.body), dict(zip(own.arguments, values, strict=True))
        self.algebra.spend(len(self.tokens))
        try:
            return self.body()
        except ExpressionError as error:
            raise ExpressionError(f"in {name}: {error}"[-1000:]) from None
        finally:
            self.tokens, self.locals = outer

    def callee(self, name: str) -> Data | Function:
        try:
            value = self.meaning(name)
        except ExpressionError:
            hint = "; write log" if name == "ln" else did_you_mean(name, [*FUNCTIONS, *self.callables])
            raise ExpressionError(f"unknown function or table {shown(name)}{hint}") from None
        if not isinstance(value, Data | Function):
            hint = f"read a list as {name}[i]" if isinstance(value, List) else "write * to multiply"
            raise ExpressionError(f"{name} is not a function or a table; {hint}")
        return value


def _check_count(name: str, values: list[Value], wanted: int, or_more: bool = False) -> None:
    if len(values) < wanted or (len(values) > wanted and not or_more):
        count = f"{wanted} or more arguments" if or_more else f"{wanted} argument{'s' * (wanted > 1)}"
        raise ExpressionError(f"{name} takes {count}, not {len(values)}")


def _built_in(name: str, values: list[Value], algebra: Algebra) -> Value:
    first = values[0]
    if name in ("min", "max") and len(values) == 1 and isinstance(first, List):
        return algebra.reduce(name, first)
    _check_count(name, values, FUNCTIONS[name], name in (*_FOLDED, "concat"))
    if name in _REDUCTIONS:
        return algebra.reduce(_REDUCTIONS[name], first)
    match name:
        case "len":
            if not isinstance(first, List):
                raise ExpressionError("len takes a list")
            return constant(first.shape[0])
        case "solve":
            return algebra.solve(*values)
        case "concat":
            return algebra.concat(values)
        case "transpose":
            return algebra.transposed(first)
        case "diag":
            return algebra.diagonal(first)
        case "erf":
            return algebra.apply("sub", constant(1), algebra.apply("erfc", first))
        case "normcdf":
            doubled = algebra.apply("erfc", algebra.apply("mul", first, constant(-math.sqrt(0.5))))
            return algebra.apply("mul", constant(0.5), doubled)
        case "wrap":
            return algebra.apply(name, first, constant(-math.pi), constant(math.pi))
        case "clip":
            return algebra.apply("min", algebra.apply("max", *values[:2]), values[2])
    return reduce(partial(algebra.apply, name), values) if name in _FOLDED else algebra.apply(name, *values)


def _always_reads(root: Node, name: str) -> bool:
    """Whether the variable is reached through no branch of `if`, `and` or `or`."""
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        if node.op == "var" and node.data == name:
            return True
        fresh = set(node.args[:1] if node.op in ("where", "and", "or") else node.args) - seen
        seen |= fresh
        stack.extend(fresh)
    return False
