"""Calls in another process, with limits on time and memory: a crash or a hang costs one call.

`multiprocessing` would either fork a process that has threads or run the user's main script again,
so a worker is a fresh interpreter. Functions travel by name, and must be importable.
"""

import fcntl
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self, TypeVar

from refcomp.errors import RefcompError

Result = TypeVar("Result")

SETUP_SECONDS = 300.0
_OUTPUT_KEPT = 2000
_BOOTSTRAP = (
    f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; "
    "serve(*map(int, sys.argv[1:4]))"
)


class WorkerError(RefcompError):
    """A call failed in a worker. `output` is its traceback, or the end of what it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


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
        self._process: subprocess.Popen[bytes] | None = None

    def call(
        self, function: Callable[..., Result], *arguments: Any, seconds: float | None = None
    ) -> Result:
        """`function(*arguments)`. A `RefcompError` is raised as it is, others as `WorkerError`."""
        self.start()
        return self._exchange(function, arguments, seconds)

    def start(self) -> None:
        """Make sure that the process is running and set up."""
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        self._channel, channel = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with channel, lifeline:
            handles = (channel.fileno(), lifeline.fileno())
            settings = [*map(str, (*handles, self._memory or 0)), *map(os.path.abspath, sys.path)]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *settings],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=handles,
                env={**os.environ, **self._environment},
                process_group=0,
            )
        try:
            self._exchange(_set_up, (self._setup,), SETUP_SECONDS)
        except BaseException:
            self.close()
            raise

    def kill(self) -> None:
        """End the process and all that it started. Any thread may; a call in progress fails."""
        if (process := self._process) is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        """End the process, and release what it held."""
        if self._process is not None:
            self.kill()
            self._process.wait()
            self._process = None
            for handle in (self._channel, self._lifeline, self._output):
                handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, function: Any, arguments: Any, seconds: float | None) -> Any:
        assert self._process is not None
        self._output.seek(0)
        self._output.truncate()
        try:
            try:
                self._channel.send((function, arguments))
                if not self._channel.poll(seconds):
                    raise WorkerTimeout(f"no answer within {seconds:g} s", self._last_output())
                error, result = self._channel.recv()
            except (EOFError, ConnectionError):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(5)
                ending = describe_exit(self._process.returncode)
                raise WorkerCrash(f"the process {ending}", self._last_output()) from None
        except BaseException:  # an interrupt too, or the next call would get this one's answer
            self.close()
            raise
        if error is not None:
            raise error
        return result

    def _last_output(self) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
        return self._output.read(_OUTPUT_KEPT).decode(errors="replace").strip()


def describe_exit(status: int | None) -> str:
    """A return code of `subprocess` in words, such as "died of SIGSEGV"."""
    if status is None:
        return "stopped answering"
    names = {number.value: number.name for number in signal.Signals}
    return (
        f"died of {names.get(-status, -status)}" if status < 0 else f"exited with status {status}"
    )


_kept = threading.local()


def kept_worker(key: Hashable, create: Callable[[], Worker]) -> Worker:
    """This thread's worker, so that an executor's tasks can share one. A new `key` replaces it."""
    if not hasattr(_kept, "worker") or _kept.key != key:
        if hasattr(_kept, "worker"):
            _kept.worker.close()
        _kept.worker, _kept.key = create(), key
    return _kept.worker


def serve(channel_handle: int, lifeline_handle: int, memory: int) -> None:
    """The main loop of a worker's process."""
    # When the parent dies, however it does, the lifeline closes and the kernel sends this whole
    # group a fatal SIGIO. A watching thread could not act while native code held the GIL.
    fcntl.fcntl(lifeline_handle, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline_handle, fcntl.F_SETFL, os.O_ASYNC)
    os.set_inheritable(channel_handle, False)  # or a surviving child would hide a crash
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if memory:
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    channel = Connection(channel_handle)
    while True:
        try:
            function, arguments = channel.recv()
            channel.send((None, function(*arguments)))
        except RefcompError as error:
            channel.send((error, None))
        except Exception as error:  # as text: the parent may be unable to import its class
            message = f"{type(error).__name__}: {error}"
            channel.send((WorkerError(message, traceback.format_exc()), None))


def _set_up(setup: Callable[[], object] | None) -> None:
    if setup is not None:
        setup()
