"""Expression text to a graph, by a Pratt parser. The text is data: nothing in it is ever run."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

from dpcli.expr.graph import NAN, ZERO, Node, apply, clip, combine, constant, fold, variable
from dpcli.expr.operations import CONDITIONS, Data


class ExpressionError(ValueError):
    """A fault in one expression. The caller knows its file and line."""


@dataclass(frozen=True)
class Listing:
    """A list, or the part of it that is left after some `indices`."""

    data: Data
    indices: tuple[Node, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.values.shape[len(self.indices) :]


Value = Node | Listing | Data
"""What a name stands for: a number, a list or a look-up table."""

KEYWORDS = frozenset({"and", "or", "not", "if", "else"})
_UNARY = "sin cos tan asin acos atan sinh cosh tanh exp log log10 sqrt abs sign floor ceil round wrap len"
_FOLDED = ("min", "max", "hypot")
FUNCTIONS = {**dict.fromkeys(_UNARY.split(), 1), "atan2": 2, "clip": 3, **dict.fromkeys(_FOLDED, 2)}

NAME = re.compile(r"[^\W\d]\w*")
NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"{NUMBER}|{NAME.pattern}|\*\*|[<>=!]=|&&|\|\||\S")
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
    ",": "a decimal takes a point, and a list entry is read as a[i][j]",
    "−": "type a plain minus sign, -",
    "–": "type a plain minus sign, -",
    "×": "write * to multiply",
    ".": "a point belongs only in a number, so write sin(x), not np.sin(x)",
}


def parse(text: str, lookup: Callable[[str], Value], max_depth: int) -> Value:
    """`lookup` gives the meaning of a name, or raises `ExpressionError`."""
    return _Parser(text, lookup, max_depth).whole()


def names_in(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if NAME.match(token)]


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


def as_number(value: Value) -> Node:
    if isinstance(value, Listing):
        name, depth = value.data.name, value.data.values.ndim
        raise ExpressionError(f"{name} is a list where a number is needed; read one entry, as {name}{'[i]' * depth}")
    if isinstance(value, Data):
        raise ExpressionError(f"{value.name} is a table where a number is needed; read it as {value.name}(x)")
    return value


def index_fault(data: Data, axis: int, index: float) -> str | None:
    size = data.values.shape[axis]
    if 0 <= index < size and index == int(index):
        return None
    return f"{data.name} has {size} entries, numbered 0 to {size - 1}, but is read at index {index:g}"


class _Parser:
    def __init__(self, text: str, lookup: Callable[[str], Value], max_depth: int) -> None:
        self.tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self.lookup, self.max_depth, self.depth = lookup, max_depth, 0
        # A bad constant index is a fault only outside a dead branch, so a marker stands for it until the end.
        self.bad_reads: dict[str, str] = {}

    def whole(self) -> Value:
        value = self.expression(0)
        if self.tokens[-1]:
            raise self.unexpected("an operator")
        if isinstance(value, Node) and self.bad_reads:
            for marker, message in self.bad_reads.items():
                if marker in value.names and _always_reads(value, marker):
                    raise ExpressionError(message)
            return fold([value], self.without_markers)[0]
        if isinstance(value, Listing) and self.bad_reads:
            raise ExpressionError(next(iter(self.bad_reads.values())))
        return value

    def without_markers(self, node: Node, args: list[Node]) -> Node:
        if not node.uses(self.bad_reads):
            return node
        return _strictly(node.op, *args, data=node.data) if args else NAN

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

    def number(self, binding: int) -> Node:
        return as_number(self.expression(binding))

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
                left = _strictly(op, as_number(left), self.number(_SIGN if op == "pow" else strength))
            elif token in _COMPARISONS and binding < _COMPARE:
                left = self.chain(as_number(left))
            elif binding < _IF and self.take("if"):
                condition = self.number(_IF)
                self.expect("else")
                left = _strictly("where", condition, as_number(left), self.number(0))
            else:
                self.depth -= 1
                return left

    def chain(self, left: Node) -> Node:
        links = []
        while self.tokens[-1] in _COMPARISONS:
            token = self.tokens.pop()
            right = self.number(_COMPARE)
            links.append(_strictly(_COMPARISONS[token], *((right, left) if token[0] == ">" else (left, right))))
            left = right
        return reduce(lambda first, second: _strictly("and", first, second), links)

    def operand(self) -> Value:
        if self.take("-"):
            return -self.number(_SIGN)
        if self.take("+"):
            return self.number(_SIGN)
        if self.take("not"):
            return _strictly("not", self.number(_NOT))
        token = self.tokens[-1]
        value: Value
        if self.take("("):
            value = self.expression(0)
            self.expect(")")
        elif _NUMBER.match(token):
            value = constant(float(self.tokens.pop()))
        elif NAME.match(token) and token not in KEYWORDS:
            self.tokens.pop()
            value = self.call(token) if self.take("(") else self.lookup(token)
        else:
            raise self.unexpected("a number or a name")
        while self.take("["):
            value = self.entry(value, self.number(0))
            self.expect("]")
        return value

    def entry(self, value: Value, index: Node) -> Value:
        if not isinstance(value, Listing):
            raise ExpressionError("[ ] follows something that is not a list, or a list has too many indices")
        fault = index_fault(value.data, len(value.indices), index.data) if index.is_constant else None
        if fault:
            index = variable(f"#bad{len(self.bad_reads)}")
            self.bad_reads[index.data] = fault
        part = Listing(value.data, (*value.indices, index))
        return part if part.shape else apply("index", *part.indices, data=part.data)

    def call(self, name: str) -> Node:
        table = None if name in FUNCTIONS else self.table(name)
        values = [self.expression(0)]
        while self.take(","):
            values.append(self.expression(0))
        self.expect(")")
        first = values[0]
        if isinstance(first, Listing) and len(values) == 1:
            if name == "len":
                return constant(first.shape[0])
            if name in ("min", "max") and not first.indices:
                return constant(first.data.values.min() if name == "min" else first.data.values.max())
        args = [as_number(value) for value in values]
        wanted = len(table.axes) if table else FUNCTIONS[name]
        if name in _FOLDED and len(args) >= wanted:
            return combine(name, args, 0)
        if len(args) != wanted:
            count = f"{wanted} or more arguments" if name in _FOLDED else f"{wanted} argument{'s' * (wanted > 1)}"
            raise ExpressionError(f"{name} takes {count}, not {len(args)}")
        if table:
            return apply("table", *args, data=table)
        if name == "len":
            raise ExpressionError("len takes a list")
        if name == "wrap":
            return apply("wrap", args[0], -math.pi, math.pi)
        return clip(*args) if name == "clip" else apply(name, *args)

    def table(self, name: str) -> Data:
        try:
            value = self.lookup(name)
        except ExpressionError:
            hint = "; write log" if name == "ln" else did_you_mean(name, FUNCTIONS)
            raise ExpressionError(f"unknown function or table {shown(name)}{hint}") from None
        if not isinstance(value, Data):
            hint = f"read a list as {name}[i]" if isinstance(value, Listing) else "write * to multiply"
            raise ExpressionError(f"{name} is not a function or a table; {hint}")
        return value


def _strictly(op: str, *args: Node, data: Data | None = None) -> Node:
    """As `apply`, but a condition on a constant that is not a number is none either, where folding would hide it."""
    first = args[0]
    is_settled = op in ("and", "or") and (not first.is_constant or (first is ZERO) == (op == "and"))
    tested = args[:1] if op == "where" or is_settled else args if op in CONDITIONS else ()
    return NAN if NAN in tested else apply(op, *args, data=data)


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
