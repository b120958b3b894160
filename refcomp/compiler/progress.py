"""A bar that shows how far a long compile has come, if there is a terminal to show it on."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BEFORE_PROGRESS = 1.0

Report = Callable[..., None]  # takes what is being done, and perhaps how many of how many are


def silent(*_: object) -> None:
    """The report that nobody reads."""


@contextmanager
def progress_bar() -> Iterator[Report]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Compiling", total=None)

    def report(doing: str, done: int = 0, total: int | None = None) -> None:
        bar.update(task, description=doing, completed=done, total=total)

    timer = threading.Timer(_SECONDS_BEFORE_PROGRESS, bar.start)
    timer.start()
    try:
        yield report
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
