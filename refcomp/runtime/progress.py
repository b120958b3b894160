"""A bar that shows how far a long compile has come, if there is a terminal to show it on."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BEFORE_PROGRESS = 1.0
_SECONDS_BETWEEN_FRAMES = 0.1
_UNOBTRUSIVE: dict[str, Any] = {
    "transient": True,
    **dict.fromkeys(("auto_refresh", "redirect_stdout", "redirect_stderr"), False),
}
_terminal = threading.Lock()

Report = Callable[..., None]  # takes what is being done, and perhaps how many of how many are


def silent(*_: object) -> None:
    """The report that nobody reads."""


@contextmanager
def progress_bar() -> Iterator[Report]:
    """Of compiles that run at once, or one inside another, only the first has a bar."""
    if not (sys.stderr and sys.stderr.isatty() and _terminal.acquire(blocking=False)):
        yield silent
        return
    latest: dict[str, Any] = {"description": "Compiling", "total": None}
    ended = threading.Event()

    def report(doing: str, done: int = 0, total: int | None = None) -> None:
        latest.update(description=doing, completed=done, total=total)

    def show() -> None:
        if ended.wait(_SECONDS_BEFORE_PROGRESS):
            return
        from rich.console import Console  # only now: it takes longer than a short compile
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), **_UNOBTRUSIVE) as bar:
            task = bar.add_task(**latest)
            while not ended.wait(_SECONDS_BETWEEN_FRAMES):
                bar.update(task, **latest, refresh=True)

    thread = threading.Thread(target=show, daemon=True)
    try:
        thread.start()
        yield report
    finally:
        ended.set()
        _terminal.release()
        if thread.is_alive():
            thread.join()
