"""Compiling many sources at once, each as soon as it is written.

Numba holds the GIL and llvmlite a lock of its own, so the work is spread over processes. When this
process has written the last source it compiles too, and it takes back a job that a worker fails.
For a large model one more worker takes its place, since Numba would never give its memory back.
"""

import gc
import os
import sys
import threading
from bisect import insort
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.target import Target
from refcomp.runtime import host
from refcomp.runtime.processes import Process


class CompileJob(NamedTuple):
    """A source whose entry is to be compiled under the name `symbol`."""

    source: PythonSource
    symbol: str
    target: Target


Deliver = Callable[[CompileJob, bytes], object]

_TEXT_FOR_A_WORKER = 12_000  # characters of source that take as long as importing Numba
_MOST_WORKERS = 7
_LARGE_MODEL = 16  # in workers that it is worth; its passes outlast the start of one more
_ALLOCATIONS = 500_000  # between a worker's collections of cycles: most are ended before the first
_JOBS_IN_HAND = 2  # so that a worker goes on while its answer waits for this process's GIL


class _Queue:
    """Workers take the longest waiting job. `finished` has no code for one that they failed."""

    def __init__(self, spares_numba: bool = False) -> None:
        self.spares_numba = spares_numba  # whether this process is not to load it
        self.finished: SimpleQueue[tuple[CompileJob, bytes | None]] = SimpleQueue()
        self.waiting: list[CompileJob] = []
        self._workers: list[Process] = []
        self._in_hand: dict[Process, int] = {}  # of the workers that are ready
        self._lock = threading.RLock()

    @property
    def backlog(self) -> int:
        """How many more workers the waiting jobs would be worth."""
        with self._lock:
            return sum(map(_length, self.waiting)) // _TEXT_FOR_A_WORKER

    def grow(self, count: int) -> None:
        """Start workers until there are `count`, as far as there are cores for them."""
        cores = host.thread_count() - (not self.spares_numba)
        for _ in range(len(self._workers), min(count, cores, _MOST_WORKERS)):
            with suppress(OSError):  # no process to be had: this one does the work
                self._workers.append(worker := Process(None, {"OPENBLAS_NUM_THREADS": "1"}))
                worker.submit(_load_compiler).add_done_callback(partial(self._answered, worker))

    def add(self, job: CompileJob) -> None:
        with self._lock:
            insort(self.waiting, job, key=_length)
            self._hand_out()

    def take(self) -> CompileJob | None:
        with self._lock:
            return self.waiting.pop() if self.waiting else None

    def close(self) -> None:
        with self._lock:
            self.waiting.clear()
        while self._workers:
            self._workers.pop().close()

    def _answered(
        self, worker: Process, answer: Future[Any], job: CompileJob | None = None
    ) -> None:
        with self._lock:
            if answer.exception():
                self._in_hand.pop(worker, None)
            elif job is None or worker in self._in_hand:
                self._in_hand[worker] = self._in_hand.get(worker, 1) - 1
            if job:
                self.finished.put((job, None if answer.exception() else answer.result()))
            self._hand_out()

    def _hand_out(self) -> None:
        while self.waiting and min(self._in_hand.values(), default=_JOBS_IN_HAND) < _JOBS_IN_HAND:
            worker, job = min(self._in_hand, key=self._in_hand.__getitem__), self.waiting.pop()
            self._in_hand[worker] += 1
            answer = worker.submit(_compile, job)
            answer.add_done_callback(partial(self._answered, worker, job=job))


_ready: ContextVar[list[_Queue] | None] = ContextVar("ready", default=None)


@contextmanager
def workers_ahead(count: int) -> Iterator[None]:
    """Start workers now, to load Numba in time for the first `compile_all` in this block."""
    with closing(_Queue(count >= _LARGE_MODEL and "numba" not in sys.modules)) as queue:
        token = _ready.set([queue])
        try:
            queue.grow(count)
            yield
        finally:
            _ready.reset(token)


def compile_all(jobs: Iterable[CompileJob], deliver: Deliver) -> None:
    """Give `deliver` each job with its object code, in the order in which they are finished."""
    with closing(ready.pop() if (ready := _ready.get()) else _Queue()) as queue:
        owed = 0

        def finish(job: CompileJob, code: bytes | None) -> None:
            nonlocal owed
            owed -= 1
            deliver(job, code or _compile(job))

        for job in jobs:
            owed += 1
            queue.add(job)
            queue.grow(min(queue.backlog, owed - 1))
            while not queue.finished.empty():
                finish(*queue.finished.get())
        while owed:
            is_busy_elsewhere = owed > len(queue.waiting)
            is_worth_loading = queue.backlog and not queue.spares_numba
            would_help = not is_busy_elsewhere or "numba" in sys.modules or is_worth_loading
            own = queue.take() if would_help and queue.finished.empty() else None
            finish(*((own, None) if own else queue.finished.get()))


def settings() -> str:
    """What else decides the code of a source."""
    return ascii(sorted((k, os.environ[k]) for k in os.environ if k.startswith("NUMBA_")))


def _length(job: CompileJob) -> int:
    return len(job.source.text)


def _load_compiler() -> None:
    gc.set_threshold(_ALLOCATIONS)
    import refcomp.lowering.codegen.native  # noqa: F401


def _compile(job: CompileJob) -> bytes:
    from refcomp.lowering.codegen.native import emit

    return emit(*job)
