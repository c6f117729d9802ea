"""A controller as a file of Python or C. The user's text appears only in comments and quoted strings."""

import re
import textwrap
import zlib
from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpcli.expr.c_source import CSource
from dpcli.expr.graph import Node
from dpcli.expr.numpy_source import NumpySource
from dpcli.expr.operations import Array
from dpcli.expr.source import Source
from dpcli.simulate.rollout import Controller
from dpcli.spec.problem import Problem

_PYTHON_HEAD = '''"""A controller that needs only NumPy: `action(state{step})`."""

{notes}

import base64
import zlib

import numpy as np

STATES = {states!r}
ACTIONS = {actions!r}
real = np.float64


def action(state, step=0):
    """The action at one state, as an (m,) array, or at each row of an (n, d) array of states, as (n, m)."""
    x = np.asarray(state, real)
    if x.ndim not in (1, 2) or x.shape[-1] != len(STATES):
        raise ValueError(f"give {{len(STATES)}} numbers, or rows of as many, in the order {{STATES}}")
    u = np.empty((*x.shape[:-1], len(ACTIONS)))
    with np.errstate(all="ignore"):
        _decide(x.T, real({clock}), u.T)
    return u


def _array(dtype, shape, text):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape)

'''


_PYTHON_FILTER = '''

def safe_action(state, wanted, step=0):
    """The wanted action if it is safe, and else one nearer to `action`. It takes one state and action, or rows."""
    x, u = np.asarray(state, real), action(state, step)
    with np.errstate(all="ignore"):
        _filter(x.T, np.broadcast_to(np.asarray(wanted, real), u.shape).T, real({clock}), u.T)
    return u


def _filter(x, wanted, step, u):
{body}
'''


class PythonProgram:
    """With `real` as float32 it does what the C does, operation for operation."""

    function = "action"

    def __init__(
        self,
        problem: Problem,
        actions: Sequence[Node],
        filtered: Sequence[Node] = (),
        real: type[np.floating] = np.float64,
    ) -> None:
        self._problem, self.source = problem, NumpySource(real, "_")
        body, self._filter = (_body(self.source, problem, each, "step", "") for each in (actions, filtered))
        self._code = f"{self.source.helpers()}\n\ndef _decide(x, step, u):\n{_indented(body)}\n"

    def controller(self) -> Controller:
        """Runs the file's own code, which holds nothing but numbers and dp's templates, on its own tables."""
        real, count = self.source.real, len(self._problem.actions)
        namespace: dict[str, Any] = {"np": np, "real": real, **self.source.arrays}
        exec(compile(self._code, "<exported controller>", "exec"), namespace)

        def control(states: Array, step: int) -> Array:
            actions = np.empty((count, states.shape[1]))
            column = 0 if states.shape[1] == 1 else slice(None)  # NumPy's scalars are quicker than its arrays.
            with np.errstate(all="ignore"):
                namespace["_decide"](states[:, column].astype(real), real(step), actions[:, column])
            return actions

        return control

    def text(self, notes: Sequence[str]) -> Iterator[str]:
        problem = self._problem
        clock = f"min(max(int(step), 0), {problem.horizon - 1})" if problem.horizon else "0"
        clock = f"int(step) % {problem.period}" if problem.period else clock
        yield _PYTHON_HEAD.format(
            step=", step" * bool(problem.horizon or problem.period),
            notes="\n".join(f"# {line}".rstrip() for line in _lines(notes)),
            states=problem.state_names,
            actions=problem.action_names,
            clock=clock,
        )
        yield self._code
        if self._filter:
            yield _PYTHON_FILTER.format(clock=clock, body=_indented(self._filter))
        for name, array in self.source.arrays.items():
            little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            text = b64encode(zlib.compress(little.data, 3)).decode()
            yield f'\n\n{name} = _array("{little.dtype.str}", {array.shape}, """\n'
            yield from (f"{text[i : i + 116]}\n" for i in range(0, len(text), 116))
            yield '""")\n'


class CProgram:
    def __init__(self, problem: Problem, actions: Sequence[Node], filtered: Sequence[Node] = ()) -> None:
        name = re.sub(r"[^A-Za-z0-9_]", "_", problem.name)
        prefix = f"{name}_" if name[:1].isalpha() else f"dp_{name}_"
        self._problem, self.source, self.function = problem, CSource(prefix), f"{prefix}action"
        self._body, self._filter = (_body(self.source, problem, x, "(float)step", ";") for x in (actions, filtered))

    def text(self, notes: Sequence[str]) -> Iterator[str]:
        problem, steps = self._problem, self._problem.horizon or self._problem.period
        plain = f"void {self.function}(const float *x, float *u)"
        timed = f"void {self.function}_at(const float *x, long step, float *u)"
        filters = f"void {self.source.prefix}safe_action(const float *x, const float *wanted, long step, float *u)"
        # What would end the comment, open another, or join lines, also by a trigraph.
        safe = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|\\", " ", line) for line in _lines(notes))
        yield "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in safe) + " */\n\n"
        yield f"#include <math.h>\n#include <stdint.h>\n\n{plain};\n" + f"{timed};\n" * bool(steps)
        yield f"{filters};\n" * bool(self._filter)
        yield from self.source.definitions()
        yield self.source.helpers()
        body = ["(void)x;"]
        if problem.horizon:
            body.append(f"step = step < 0 ? 0 : step < {steps} ? step : {problem.horizon - 1};")
        elif problem.period:
            body.append(f"step = (step % {steps} + {steps}) % {steps};")
        yield f"\n{timed if steps else plain}\n{{\n{_indented(body + self._body)}\n}}\n"
        if self._filter:
            yield f"\n{filters}\n{{\n{_indented([*body, '(void)step;', *self._filter])}\n}}\n"
        if steps:
            yield f"\n{plain}\n{{\n    {self.function}_at(x, 0, u);\n}}\n"


def _body(source: Source, problem: Problem, actions: Sequence[Node], step: str, end: str) -> list[str]:
    variables = {name: f"x[{k}]" for k, name in enumerate(problem.state_names)} | {"step": step}
    results = source.results(actions, variables | {name: f"wanted[{k}]" for k, name in enumerate(problem.action_names)})
    return [*source.take_lines(), *(f"u[{k}] = {result}{end}" for k, result in enumerate(results))]


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _lines(notes: Sequence[str]) -> Iterator[str]:
    for note in notes:
        yield from textwrap.wrap("".join(c if c.isprintable() else " " for c in note), 110) or [""]
