"""A progress bar on standard error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from dpcli.iterate.method import Snapshot
from dpcli.methods.driver import Result
from dpcli.runs.solving import Watch

DELAY_SECONDS = 0.7
"""A solve that ends sooner shows no bar, and is spared the import of rich."""


@contextmanager
def progress_bar(title: str) -> Iterator[Watch]:
    latest: dict[str, Any] = {"completed": 0, "facts": "starting"}
    ended = threading.Event()

    def watch(snapshot: Snapshot, result: Result) -> None:
        done, seconds = min(max(snapshot.done, 0.0), 1.0), result.history[-1][1]
        left = f", {timedelta(seconds=round(seconds * (1 - done) / done))} left" if done > 1e-4 else ""
        facts = f"sweep {len(result.history)}, {snapshot.states:,} states, residual {snapshot.residual:.2g}{left}"
        latest.update(completed=done, facts="simulating and saving" if snapshot.verdict else facts)

    def draw() -> None:
        if ended.wait(DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        name, facts = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[facts]}"))
        columns, console = (name, BarColumn(20), TimeElapsedColumn(), facts), Console(stderr=True)
        with Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=1.0001, **latest)
            while not ended.wait(0.2):
                bar.update(task, refresh=True, **latest)

    drawer = threading.Thread(target=draw, name="dp-progress", daemon=True)
    drawer.start()
    try:
        yield watch
    finally:
        ended.set()
        drawer.join()
