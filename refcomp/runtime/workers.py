"""Calls in another process, with limits on time and memory: a crash or a hang costs one call."""

import subprocess
import threading
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, Self

from refcomp.runtime import system
from refcomp.runtime.processes import Process, Result, WorkerError

SETUP_SECONDS = 300.0


class WorkerCrash(WorkerError):
    """The worker's process ended during a call."""


class WorkerTimeout(WorkerError):
    """A call ran past its time limit, and the worker was killed."""


class Worker:
    """A process that serves one call at a time. It starts on demand, and again after it dies.

    `setup` is called at each start, outside any call's time limit: the place for slow imports.
    `memory` limits the bytes that it may allocate. `environment` adds to this process's.
    """

    def __init__(
        self,
        setup: Callable[[], object] | None = None,
        memory: int | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._setup, self._memory, self._environment = setup, memory, dict(environment or {})
        self._process: Process | None = None

    def call(
        self, function: Callable[..., Result], *arguments: Any, seconds: float | None = None
    ) -> Result:
        """`function(*arguments)`. A `RefcompError` is raised as it is, others as `WorkerError`."""
        self.start()
        return self._exchange(function, arguments, seconds)

    def start(self) -> None:
        """Make sure that the process is running and set up."""
        if self._process is not None and self._process.popen.poll() is None:
            return
        self.close()
        self._process = Process(self._memory, self._environment)
        try:
            self._exchange(_set_up, (self._setup,), SETUP_SECONDS)
        except BaseException:
            self.close()
            raise

    def kill(self) -> None:
        """End the process and all that it started. Any thread may; a call in progress fails."""
        if (process := self._process) is not None:
            process.kill()

    def close(self) -> None:
        """End the process, and release what it held."""
        process, self._process = self._process, None
        if process is not None:
            process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, function: Any, arguments: Any, seconds: float | None) -> Any:
        process = self._process
        assert process is not None
        process.forget_output()
        try:
            reply = process.submit(function, *arguments)
            if not wait([reply], seconds).done:
                raise WorkerTimeout(f"no answer within {seconds:g} s", process.last_output())
            if isinstance(reply.exception(), EOFError):
                with suppress(subprocess.TimeoutExpired):
                    process.popen.wait(5)
                ending = describe_exit(process.popen.returncode)
                raise WorkerCrash(f"the process {ending}", process.last_output())
        except BaseException:  # an interrupt too, or the next call would wait for this one
            self.close()
            raise
        return reply.result()


def describe_exit(status: int | None) -> str:
    """A return code of `subprocess` in words, such as "died of SIGSEGV"."""
    if status is None:
        return "stopped answering"
    cause = system.cause_of_death(status)
    return f"died of {cause}" if cause else f"exited with status {status}"


_kept = threading.local()


def kept_worker(key: Hashable, create: Callable[[], Worker]) -> Worker:
    """This thread's worker, so that an executor's tasks can share one. A new `key` replaces it."""
    if not hasattr(_kept, "worker") or _kept.key != key:
        if hasattr(_kept, "worker"):
            _kept.worker.close()
        _kept.worker, _kept.key = create(), key
    return _kept.worker


def _set_up(setup: Callable[[], object] | None) -> None:
    if setup is not None:
        setup()
