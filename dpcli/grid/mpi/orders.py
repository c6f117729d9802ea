"""Giving work to other processes. Nothing here needs MPI itself."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from dpcli.jit.threads import deferred_interrupt
from dpcli.spec.errors import BadInput
from dpcli.spec.load import load_problem, save_problem
from dpcli.spec.problem import Problem


class Helpers(Protocol):
    """At the order ("do", function, arguments), each answers (None, function(its rank, size, *arguments))."""

    size: int
    """With the process that gives the orders."""

    def order(self, *order: Any) -> None: ...

    def answers(self) -> list[Any]: ...


def together(helpers: Helpers, work: Callable[[], Any], *order: Any) -> list[Any]:
    """Give an order, do rank 0's share, and wait for the others whatever happens, so that none falls a step behind."""
    with deferred_interrupt():
        helpers.order(*order)
        try:
            own = work()
        finally:
            answers = helpers.answers()
    for rank, (failure, _) in enumerate(answers, 1):
        if failure:
            raise BadInput(f"rank {rank}: {failure}")
    return [own, *(answer for _, answer in answers)]


def files_of(problem: Problem) -> dict[str, bytes]:
    """For a process that reads no file of rank 0's."""
    with TemporaryDirectory() as folder:
        save_problem(problem, folder)
        return {f.relative_to(folder).as_posix(): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()}


def problem_in(files: dict[str, bytes]) -> Problem:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        return load_problem(Path(folder, "problem.yaml"))
